"""Times `srcis serve` beside Python on a copy of a memory, and then keeps it under load while it learns.

python benchmarks/serving.py MEMORY DATA [--each 1] [--inputs 64] [--minutes 10]

DATA is a folder of class folders, or a CSV table whose first two columns are text and label. Eight clients each send
--each inputs a request. The clients run on the same cores as the server.
"""

import argparse
import csv
import http.client
import json
import logging
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import cycle
from pathlib import Path
from random import Random

import httpx
from speed import timed

from srcis import Classifier
from srcis.data.streams import batched

CLIENTS = 8


def encoded(pairs):
    inputs, labels = map(list, zip(*pairs, strict=True))
    parts = {"json": {"texts": inputs, "labels": labels}}
    if isinstance(inputs[0], Path):
        parts = {"files": [("files", (file.name, file.read_bytes())) for file in inputs], "data": {"labels": labels}}
    request = httpx.Request("POST", "http://localhost", **parts)
    return request.read(), {"content-type": request.headers["content-type"]}


def post(port, path, request):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=600)
    connection.request("POST", path, *request)
    response = connection.getresponse()
    return response.status, json.loads(response.read())


def throughput(port, classifier, pairs, each):
    inputs, requests = [pair[0] for pair in pairs], list(map(encoded, batched(pairs, each)))

    def over_http():
        with ThreadPoolExecutor(CLIENTS) as pool:
            assert {status for status, _ in pool.map(partial(post, port, "/predict?fast=1"), requests)} == {200}

    classifier.predict(inputs[:2], fast=True)
    python, served = timed(partial(classifier.predict, inputs, fast=True), over_http, turns=5)
    print(f"Python {len(inputs) / python:.1f}/s, HTTP {len(inputs) / served:.1f}/s: {python / served:.0%}", flush=True)


def load(port, process, pairs, each, minutes):
    end = time.monotonic() + 60 * minutes

    def send(path, size, seed, pause=0):
        statuses = Counter()
        for some in batched(cycle(Random(seed).sample(pairs, len(pairs))), size):
            statuses[path, post(port, path, encoded(some))[0]] += 1
            time.sleep(pause)
            if time.monotonic() > end:
                break
        return statuses

    with ThreadPoolExecutor(CLIENTS + 1) as pool:
        clients = [pool.submit(send, "/predict", each, seed) for seed in range(CLIENTS)]
        clients.append(pool.submit(send, "/learn", 8, "lessons", pause=5))
        peaks = []
        while time.monotonic() < end - 59:
            samples = []
            for _ in range(12):
                time.sleep(5)
                samples.append(int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(process.pid)])))
            peaks.append(f"{max(samples) / 1e6:.2f}")
    print(f"Responses: {dict(sum((client.result() for client in clients), Counter()))}")
    print(f"Peak memory of each minute, GB: {' '.join(peaks)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("memory")
    parser.add_argument("data", type=Path)
    parser.add_argument("--each", type=int, default=1)
    parser.add_argument("--inputs", type=int, default=64)
    parser.add_argument("--minutes", type=int, default=10)
    arguments = parser.parse_args()
    logging.getLogger("srcis").setLevel(logging.WARNING)
    if arguments.data.is_dir():
        pairs = [(file, file.parent.name) for file in sorted(arguments.data.glob("*/*"))]
    else:
        with arguments.data.open(encoding="utf-8") as table:
            pairs = [tuple(row[:2]) for row in csv.reader(table)][1:]
    with tempfile.TemporaryDirectory() as folder:
        memory, log = shutil.copytree(arguments.memory, Path(folder, "memory")), Path(folder, "log")
        command = [sys.executable, "-m", "srcis", "serve", memory, "--port", "0"]
        with log.open("w") as errors, subprocess.Popen(command, stderr=errors) as process:
            try:
                while not (found := re.search(r":(\d+)/ ", log.read_text())):
                    assert process.poll() is None, log.read_text()
                    time.sleep(0.5)
                port = int(found[1])
                throughput(port, Classifier(memory), Random(0).sample(pairs, arguments.inputs), arguments.each)
                if arguments.minutes:
                    load(port, process, pairs, arguments.each, arguments.minutes)
            finally:
                process.terminate()


if __name__ == "__main__":
    main()
