"""How near `forget` comes to never having learned, which wrong labels `learn` finds, and whether an export agrees.

python benchmarks/care.py DATA [--work srcis-bench] [--export]

DATA has train/CLASS/ and test/CLASS/. Features are cached as in cases.py. --export needs onnxruntime.
"""

import argparse
import json
import logging
import tempfile
from pathlib import Path
from random import Random

import numpy as np
from cases import cached

from srcis import Classifier
from srcis.bench.datasets import load_dataset


def forgetting(data, learned):
    labels = Random(0).sample(sorted({sample.label for sample in data.train}), 50)
    for gone, kept in ((1, 49), (10, 40), (1, 4), (5, 5)):
        stay = labels[gone : gone + kept]
        forgot, never = (
            learned([s for s in data.train if s.label in some])[0] for some in (labels[: gone + kept], stay)
        )
        for label in labels[:gone]:
            forgot.forget(label)
        test = [sample.item for sample in data.test if sample.label in stay]
        one, other = (memory.probabilities(test) for memory in (forgot, never))
        same, apart = np.mean(one.argmax(1) == other.argmax(1)), abs(one - other).max(1).mean()
        print(f"forget {gone} of {gone + kept}: {same:.1%} of {len(test)} the same, probabilities {apart:.3f} apart")


def wrong_labels(data, learned):
    random, labels = Random(0), sorted({sample.label for sample in data.train})
    for share in (0, 0.02):
        wrong = {sample.item.name for sample in random.sample(data.train, round(share * len(data.train)))}
        samples = [
            sample._replace(label=random.choice([label for label in labels if label != sample.label]))
            if sample.item.name in wrong
            else sample
            for sample in data.train
        ]
        found = {suspect.input for suspect in learned(samples)[1].findings.suspects}
        print(f"{len(wrong)} wrong labels: {len(found & wrong)} pointed out, and {len(found - wrong)} right ones")


def agreement(data, memory, file):
    import onnxruntime

    memory.export(file)
    session = onnxruntime.InferenceSession(file)
    recorded, pictures = session.get_modelmeta().custom_metadata_map, [sample.item for sample in data.test]
    labels, (own,) = json.loads(recorded["labels"]), json.loads(recorded["inputs"])
    pixels = (np.array(picture.open().resize((own["size"],) * 2, own["resample"]))[None] for picture in pictures)
    answers = [labels[session.run(None, {"pixels": one})[0].argmax()] for one in pixels]
    same = np.mean([answer == p.label for answer, p in zip(answers, memory.predict(pictures, fast=True), strict=True)])
    right = np.mean([answer == sample.label for answer, sample in zip(answers, data.test, strict=True)])
    print(f"export of {own['encoder']}: {same:.2%} as `predict --fast` in {memory.models.runtime}, {right:.2%} right")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--work", type=Path, default=Path("srcis-bench"))
    parser.add_argument("--export", action="store_true")
    arguments = parser.parse_args()
    logging.getLogger("srcis").setLevel(logging.WARNING)
    data = load_dataset(arguments.data, arguments.work / "unpacked")
    models = cached(data, arguments.work)
    with tempfile.TemporaryDirectory() as folder:

        def learned(samples):
            memory = Classifier(tempfile.mkdtemp(dir=folder), models=models, reasoner="none")
            return memory, memory.learn(samples)

        forgetting(data, learned)
        wrong_labels(data, learned)
        if arguments.export:
            agreement(data, learned(data.train)[0], Path(folder, "model.onnx"))


if __name__ == "__main__":
    main()
