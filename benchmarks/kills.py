"""Kills each command that writes at random moments, and checks that the memory is then the old one or the new.

python benchmarks/kills.py (--backbone NAME | --language-model NAME) [--kills 200] [--seed 0]

Every second signal is Ctrl-C's. A writer is forked from this process, so that no kill is spent on its imports.
"""

import argparse
import logging
import os
import shutil
import signal
import tempfile
import time
from collections import Counter
from pathlib import Path
from random import Random

import numpy as np
import torch

from srcis import Classifier, LanguageModel, Models

IMAGES = list(np.random.default_rng(0).integers(0, 256, (12, 16, 16, 3), np.uint8))
CHANGES = {
    "learn": lambda memory: memory.learn(IMAGES[8:], list("ccdd")),
    "rename": lambda memory: memory.rename("a", "b", merge=True),
    "relabel": lambda memory: memory.relabel(IMAGES[:1], ["b"]),
    "forget": lambda memory: memory.forget("a"),
    "undo": lambda memory: memory.undo(),
}


FACTS = [{"prompt": "Who owns Ajax?", "text": "Bo"}, {"prompt": "Who owns Eos?", "text": "Al"}]


def classifier(path, name):
    """A memory, its changes, and one more that any outcome allows."""
    memory = Classifier(path, backbone=name, reasoner="none", models=Models("cpu"))
    memory.learn(IMAGES[:6], list("aaabbb"))
    memory.learn(IMAGES[6:8], list("ee"))
    return memory, CHANGES, lambda memory: memory.rename("b", "z")


def language_model(path, name):
    memory = LanguageModel(path, model=name, find="numbers", epochs=1, models=Models("cpu"))
    memory.learn(FACTS[:1])
    return memory, {"lm learn": lambda memory: memory.learn(FACTS[1:])}, lambda memory: memory.learn(FACTS)


def state(memory):
    if isinstance(memory, LanguageModel):
        return memory.info()["lessons"], memory.score(FACTS)
    return memory.info()["classes"], memory.probabilities(IMAGES[:2], fast=True).round(4).tolist()


def forked(change, memory):
    if child := os.fork():
        return child
    try:
        change(memory)
    finally:
        os._exit(0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    subject = parser.add_mutually_exclusive_group(required=True)
    subject.add_argument("--backbone")
    subject.add_argument("--language-model")
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    logging.getLogger("srcis").setLevel(logging.ERROR)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    torch.set_num_threads(1)  # OpenMP's threads do not survive a fork.
    random, begin = Random(arguments.seed), classifier if arguments.backbone else language_model
    with tempfile.TemporaryDirectory() as folder:
        start, changes, afterwards = begin(Path(folder, "start"), arguments.backbone or arguments.language_model)

        def copy():
            shutil.rmtree(Path(folder, "copy"), ignore_errors=True)
            return type(start)(shutil.copytree(start.path, Path(folder, "copy")), models=start.models)

        before, whole, outcomes = state(start), {}, Counter()
        for name, change in changes.items():
            memory, started = copy(), time.perf_counter()
            os.waitpid(forked(change, memory), 0)
            whole[name] = time.perf_counter() - started, state(memory)
            assert whole[name][1] != before, name
        for kill in range(arguments.kills):
            name, memory = random.choice(list(changes)), copy()
            child = forked(changes[name], memory)
            time.sleep(random.uniform(0.2, 1.1) * whole[name][0])
            os.kill(child, signal.SIGINT if kill % 2 else signal.SIGKILL)
            os.waitpid(child, 0)
            outcomes[["old", "new"][[before, whole[name][1]].index(state(memory))]] += 1
            outcomes["left pending files"] += any(memory.path.glob(".pending*"))
            afterwards(memory)  # The lock is free, and leftovers go.
            assert not any(memory.path.glob(".pending*")), name
    print(f"{arguments.kills} kills: {dict(outcomes)}")


if __name__ == "__main__":
    main()
