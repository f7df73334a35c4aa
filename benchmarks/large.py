"""Time, peak memory, size and numerical drift of large jobs, on synthetic features of ViT-B/16's width.

python benchmarks/large.py [classes examples lessons]

Everything but the encoder is the product's: inputs are short texts, which a stand-in turns into features at once.
Each job is also run at a tenth of its size, and in a process of its own.
"""

import logging
import resource
import subprocess
import sys
import tempfile
import time
from functools import partial

import torch

from srcis import Classifier, Models
from srcis.data.streams import batched
from srcis.memory.manifest import Manifest
from srcis.memory.parts import from_parts
from srcis.memory.store import Store
from srcis.models.encoder import Encoder
from srcis.models.record import TextRecord
from srcis.reasoning.fast import joined

WIDTH = 768
# Classes, examples and lessons.
JOBS = {
    "classes": [(1000, 5000, 1), (10_000, 50_000, 1)],
    "examples": [(100, 100_000, 1), (100, 1_000_000, 1)],
    "lessons": [(100, 2000, 20), (100, 20_000, 200)],
}
TABLE = torch.randn(3, 10_007, 2, WIDTH, generator=torch.Generator().manual_seed(0))


def features(classes, numbers):
    """The product of two rows is noise that no other example shares."""
    return 0.3 * TABLE[0, classes] + TABLE[1, numbers % 10_007] * TABLE[2, numbers % 9973] + 1


class Synthetic(Encoder):
    width, together, reads_names, size = WIDTH, 2048, False, 0
    record = TextRecord(revision="", digest="", window=4, pooling="mean", lower_case=False, inner_layer=1)

    def __init__(self, runtime):
        self.name, self.runtime = "synthetic", runtime

    def embed(self, items, adapter=None, *, apart=True):
        for some in batched(items, self.together):
            yield from features(*torch.tensor([list(map(int, item.text.split())) for item in some]).T)


Synthetic.__abstractmethods__ = frozenset()


class SyntheticModels(Models):
    def encoder(self, settings, view=0, recorded=None):
        return Synthetic(self.runtime)


def drift(folder, classes, examples):
    """The largest relative error of the stored sums and scatter, against one pass in float64."""
    stored = Store(folder, Manifest).read(partial(from_parts, to_learn=True)).views[0].statistics
    sums, squares = torch.zeros_like(stored.sums), torch.zeros(2 * WIDTH, 2 * WIDTH, dtype=torch.float64)
    for numbers in torch.arange(examples).split(2048):
        rows = joined(features(numbers % classes, numbers)).double()
        sums.index_add_(0, numbers % classes, rows)
        squares.addmm_(rows.T, rows)
    scatter = (squares - sums.T @ (sums / stored.counts[:, None])).triu()
    sums = sums[[int(label) for label in Classifier(folder).classes]]
    return max(
        float((ours - exact).norm() / exact.norm()) for ours, exact in ((stored.sums, sums), (stored.scatter, scatter))
    )


def job(classes, examples, lessons):
    logging.getLogger("srcis").setLevel(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        options = {"inputs": "texts", "backbone": "synthetic", "features": 0, "steps": ()}
        classifier, started = Classifier(folder, models=SyntheticModels("cpu"), **options), time.perf_counter()
        for numbers in batched(range(examples), examples // lessons) if lessons > 1 else [range(examples)]:
            classifier.learn((f"{number % classes} {number}", number % classes) for number in numbers)
        seconds, started = time.perf_counter() - started, time.perf_counter()
        test = [(f"{number % classes} {number}", number % classes) for number in range(examples, examples + 2000)]
        accuracy, rate = classifier.evaluate(test).accuracy, len(test) / (time.perf_counter() - started)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)
        print(
            f"{classes} classes, {examples} examples, {lessons} lesson(s): {seconds:.1f} s, {peak:.2f} GB, "
            f"{classifier.info()['bytes'] / 1e6:.0f} MB on disk, drift {drift(folder, classes, examples):.0e}, "
            f"{rate:.0f} answers/s, {accuracy:.1%} right",
            flush=True,
        )


if __name__ == "__main__":
    if sys.argv[1:2] == ["--job"]:
        job(*map(int, sys.argv[2:]))
    else:
        for sizes in (sizes for name in sys.argv[1:] or JOBS for sizes in JOBS[name]):
            subprocess.run([sys.executable, __file__, "--job", *map(str, sizes)], check=True)
