"""Learns Banking77 in ten tasks through Python, and then gives adaptive-classifier the same stream and encoder.

python benchmarks/intents.py DATA [--no-peer]

DATA has train.csv and test.csv, with the columns text and category. Learning includes loading the encoders.
"""

import argparse
import csv
import tempfile
import time
from pathlib import Path

import numpy as np

from srcis import Classifier, Models, Settings
from srcis.evaluation import Tally

MINILM = Settings.of({"inputs": "texts"}).backbone


def rows(file):
    with file.open(encoding="utf-8", newline="") as opened:
        return [(row["text"].strip(), row["category"]) for row in csv.DictReader(opened)]


def timed(work, *arguments, **keywords):
    started = time.perf_counter()
    return work(*arguments, **keywords), time.perf_counter() - started


def report(name, test, answers, learning, answering):
    accuracy = np.mean([answer == label for answer, (_, label) in zip(answers, test, strict=True)])
    print(f"{name:28}{100 * accuracy:10.2f}{learning:10.1f}{answering:10.1f}", flush=True)


def ours(title, tasks, test, **settings):
    with tempfile.TemporaryDirectory() as memory:
        classifier = Classifier(memory, models=Models(), **settings)
        learning = sum(timed(classifier.learn, task)[1] for task in tasks)
        for name, fast in ((title, False), (f"{title}, fast", True)):
            answers, answering = timed(classifier.predict, [text for text, _ in test], fast=fast)
            report(name, test, [answer.label for answer in answers], learning, answering)
            if not fast:
                tally = Tally()
                for answer, (_, label) in zip(answers, test, strict=True):
                    tally.add(answer, label)
                result, size = tally.evaluation(0), classifier.info()["bytes"] // 10**6
                shares = f"slow {result.slow_share:.1%}, unknown {result.unknown_share:.1%}"
                print(f"  {shares}, ECE {result.ece:.1%}, {size} MB")


def peer(tasks, test):
    from adaptive_classifier import AdaptiveClassifier

    classifier, learning = timed(AdaptiveClassifier, MINILM)
    learning += sum(timed(classifier.add_examples, *map(list, zip(*task, strict=True)))[1] for task in tasks)
    answers, answering = timed(classifier.predict_batch, [text for text, _ in test], k=1)
    name = f"adaptive-classifier, {'ONNX' if classifier.use_onnx else 'torch'}"
    report(name, test, [answer[0][0] for answer in answers], learning, answering)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--no-peer", action="store_true")
    arguments = parser.parse_args()
    train, test = rows(arguments.data / "train.csv"), rows(arguments.data / "test.csv")
    order = np.random.default_rng(0).permutation(sorted({label for _, label in train}))
    tasks = [[row for row in train if row[1] in group] for group in map(set, np.array_split(order, 10))]
    print(f"{'':28}{'accuracy':>10}{'learn s':>10}{'test s':>10}")
    ours("srcis", tasks, test)
    ours("srcis, MiniLM alone", tasks, test, backbone=MINILM)
    if not arguments.no_peer:
        peer(tasks, test)


if __name__ == "__main__":
    main()
