"""The cases that users bring, for the default recipe and for RanPAC's head on ViT-B/16 and on our encoders.

python benchmarks/cases.py DATA [--cases all] [--work srcis-bench] [--many FOLDER] [SETTING=VALUE ...]

DATA has train/CLASS/ and test/CLASS/. Features are cached in --work, as `srcis bench` does. The peer learns all tasks
at once and picks its ridge by leave-one-out on all of them, which a continual learner could not do.
--many has the same layout, with two classes of 500 images or more. It serves the case `uneven`.
"""

import argparse
import io
import logging
import tempfile
from collections import Counter
from functools import cache, partial
from pathlib import Path
from random import Random

import numpy as np
import torch
from PIL import ImageFilter
from sklearn.linear_model import RidgeCV
from sklearn.metrics import roc_auc_score

from srcis import Classifier, Settings
from srcis.bench.datasets import first_of_each_class, load_dataset
from srcis.bench.models import BenchModels
from srcis.data.images import Picture
from srcis.data.samples import Sample
from srcis.evaluation import Tally
from srcis.settings.classifier import VIT

ENCODERS = Settings().encoders


def in_tasks(samples, count):
    order = np.random.RandomState(0).permutation(sorted({sample.label for sample in samples}))
    return [
        [s for s in samples if s.label in group] for group in map(set, np.array_split(order, min(count, len(order))))
    ]


def other_camera(sample):
    """Closer, softer, warmer, darker, and more compressed."""

    def shot(picture):
        image = (
            picture.open().resize((256, 256)).rotate(12).crop((32, 32, 224, 224)).filter(ImageFilter.GaussianBlur(1.5))
        )
        image.convert("RGB", (0.85, 0.1, 0, 0, 0.05, 0.7, 0, 0, 0, 0.05, 0.45, 0)).save(
            file := io.BytesIO(), "JPEG", quality=30
        )
        return file.getvalue()

    return Sample(Picture(partial(shot, sample.item), f"other camera {sample.item.name}"), sample.label)


def cases(data, many):
    """Each case's name, its lessons, and its test sets."""
    train, test, random = data.train, {"": data.test}, Random(0)
    yield "usual", in_tasks(train, 10), test
    yield "withheld", in_tasks([s for s in train if s.label in data.classes[::2]], 10), test
    yield "single", in_tasks(train, len(data.classes)), test
    yield "fifty", in_tasks(train, 50), test
    for shots in (1, 5):
        yield f"{shots}-shot", in_tasks(first_of_each_class(train, shots), 10), test
    tasks = in_tasks(train, 10)
    for task in tasks:
        labels = sorted({sample.label for sample in task})
        for at in random.sample(range(len(task)), len(task) // 10):
            task[at] = Sample(task[at].item, random.choice([label for label in labels if label != task[at].label]))
    yield "mislabelled", tasks, test
    some, tasks = data.classes[::5], in_tasks(train, 10)
    more = [other_camera(s) for s in first_of_each_class(train[::-1], 5) if s.label in some]
    own = [sample for sample in data.test if sample.label in some]
    tests = {
        "first": own,
        "second": list(map(other_camera, own)),
        "rest": [s for s in data.test if s.label not in some],
    }
    yield "camera, before", tasks, tests
    yield "camera, after", [*tasks, more], tests
    if many:
        large, small = ([s for s in many.train if s.label == label] for label in many.classes)
        tests = {label: [s for s in many.test if s.label == label] for label in many.classes}
        for draw in range(3):
            yield f"uneven, {draw}", [large[:500], small[5 * draw : 5 * draw + 5]], tests


def ours(lessons, tests, models, settings):
    with tempfile.TemporaryDirectory() as memory:
        classifier = Classifier(memory, models=models, **settings)
        for lesson in lessons:
            classifier.learn(lesson)
        for name, test in tests.items():
            answers, tally = classifier.predict([sample.item for sample in test]), Tally()
            known = [sample.label in classifier.classes for sample in test]
            for answer, sample, learned in zip(answers, test, known, strict=True):
                if learned:
                    tally.add(answer, sample.label)
            result = tally.evaluation(0)
            figures = {"accuracy": result.accuracy, "fast": result.fast_accuracy, "slow": result.slow_share}
            figures |= {"ECE": result.ece, "unknown": result.unknown_share}
            if not all(known):
                figures["AUROC"] = roc_auc_score(known, [answer.familiarity for answer in answers])
                figures["caught"] = Counter(a.unknown for a, k in zip(answers, known, strict=True) if not k)[
                    True
                ] / known.count(False)
            yield name, figures


def peer(lessons, tests, models, backbone):
    encoder, train = models.encoder(Settings(backbone=backbone)), [sample for lesson in lessons for sample in lesson]
    projection = torch.randn(encoder.width, 10_000, generator=torch.Generator().manual_seed(0))

    def lifted(samples):
        return (torch.stack(list(encoder.embed(s.item for s in samples)))[:, 0] @ projection).relu().numpy()

    labels, classes = np.unique([sample.label for sample in train], return_inverse=True)
    head = RidgeCV(10.0 ** np.arange(2, 10), fit_intercept=False).fit(lifted(train), np.eye(len(labels))[classes])
    for name, test in tests.items():
        scores, truth = head.predict(lifted(test)), np.array([sample.label for sample in test])
        known = np.isin(truth, labels)
        figures = {"accuracy": np.mean((labels[scores.argmax(1)] == truth)[known])}
        yield name, figures | ({} if known.all() else {"AUROC": roc_auc_score(known, scores.max(1))})


def names_once(read, labels):
    return torch.cat([read((label,)) for label in labels])


def cached(data, work):
    """Models that compute each feature and each name once."""
    (folder := work / data.fingerprint()).mkdir(parents=True, exist_ok=True)
    models = BenchModels(data, folder)
    for reader in (models.encoder(Settings(), view) for view in range(len(ENCODERS))):
        reader.names = partial(names_once, cache(reader.names))
    return models


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("settings", nargs="*")
    parser.add_argument("--cases", default="all", help="comma-separated starts of names")
    parser.add_argument("--work", type=Path, default=Path("srcis-bench"))
    parser.add_argument("--many", type=Path)
    arguments = parser.parse_intermixed_args()
    logging.getLogger("srcis").setLevel(logging.WARNING)
    data, many = (path and load_dataset(path, arguments.work / "unpacked") for path in (arguments.data, arguments.many))
    models, settings = cached(data, arguments.work), dict(setting.split("=") for setting in arguments.settings)
    for case, lessons, tests in cases(data, many):
        if arguments.cases != "all" and not case.startswith(tuple(arguments.cases.split(","))):
            continue
        methods = {"srcis": ours(lessons, tests, models, settings)}
        for name in (VIT, *ENCODERS) if case == "usual" else [VIT]:
            methods[f"peer, {name}"] = peer(lessons, tests, models, name)
            if case == "usual":
                methods[f"srcis, {name}"] = ours(lessons, tests, models, {"backbone": name, "steps": ()})
        for method, results in methods.items():
            for test, figures in results:
                cells = "  ".join(f"{key} {100 * value:.2f}" for key, value in figures.items())
                print(f"{case} {test}".ljust(24) + method.ljust(48) + cells, flush=True)


if __name__ == "__main__":
    main()
