"""Times srcis beside plain PyTorch, from files on disk to answers, in one run.

python benchmarks/speed.py IMAGES TEXTS [--parts all] [--device cpu] [--work srcis-bench]

IMAGES has train/CLASS/ and test/CLASS/, and TEXTS has Banking77's train.csv and test.csv. The part `texts` needs
sentence-transformers. "command" is a whole process, with its imports and model loading, and "python" a call in a warm
one. The two sides take turns, and each time is the median of its turns. The memories are kept in --work.
"""

import argparse
import csv
import logging
import os
import shutil
import subprocess
import sys
import tempfile
import time
from functools import cached_property, partial
from itertools import cycle, islice
from pathlib import Path
from statistics import median

import numpy as np
import plain
import torch
from PIL import Image

from srcis import Classifier, Models, Settings
from srcis.data.images import Picture
from srcis.models import kernels
from srcis.models.reasoner import question
from srcis.settings.classifier import VIT

SRCIS = Path(sys.executable).with_name("srcis")
VIT_OPERATIONS = 35.1e9
MANY = {"cpu": 1, "cuda": 20}
"""A GPU gets this many times the inputs, where there are several."""
PARTS = ("ceiling", "learn", "fast", "default", "start", "lora", "judgement", "texts", "photos", "scale")


def timed(*sides, turns=3):
    seconds = [[] for _ in sides]
    for _ in range(turns):
        for own, side in zip(seconds, sides, strict=True):
            started = time.perf_counter()
            side()
            own.append(time.perf_counter() - started)
    return [median(own) for own in seconds]


def compare(title, count, baseline, ours, *, turns=3):
    theirs, own = timed(baseline, ours, turns=turns)
    print(f"{title:58}{count / theirs:9.2f}/s{count / own:9.2f}/s{theirs / own:7.2f}x", flush=True)


def run(*command):
    """Returns its peak memory in GB."""
    script = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True, capture_output=True);"
    script += "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"  # A child of this process would count ours.
    peak = subprocess.check_output([sys.executable, "-S", "-c", script, *map(str, command)])
    return int(peak) / (1e9 if sys.platform == "darwin" else 1e6)


def evenly(items, count):
    return [items[index * len(items) // count] for index in range(count)]


class Benchmark:
    def __init__(self, images, texts, work, device):
        self.images, self.tables, self.work, self.models = images, texts, work / f"speed-{images.name}", Models(device)
        self.device, self.many = device, MANY[device]
        self.train, self.test = (sorted(images.glob(f"{split}/*/*")) for split in ("train", "test"))
        self.models.expect(None)  # As on any machine that has had one large job.

    def memory(self, name, files, **settings):
        classifier = Classifier(self.work / name, models=self.models, **settings)
        if not classifier.classes:
            classifier.learn(files, [file.parent.name for file in files])
        return classifier

    @cached_property
    def vit(self):
        return self.memory("vit", evenly(self.train, 300), backbone=VIT, reasoner="none")

    @cached_property
    def fp32(self):
        return plain.classifier(self.device, VIT)

    def some(self, count):
        return evenly(self.test, count * self.many)

    def warm(self, title, files, baseline, ours, **keywords):
        baseline(files[:2]), ours(files[:2])
        compare(
            f"{title}, python, {len(files)}", len(files), partial(baseline, files), partial(ours, files), **keywords
        )

    def cold(self, title, files, *arguments, turns):
        theirs = partial(run, sys.executable, plain.__file__, self.device, VIT, *files)
        ours = partial(run, SRCIS, "predict", *arguments, *files)
        compare(f"{title}, command, {len(files)}", len(files), theirs, ours, turns=turns)

    def ceiling(self):
        """ViT-B/16's largest matrix product alone, on every core or for a whole batch."""
        weight, rows, runtime = torch.randn(3072, 768), torch.randn(197, 768), self.models.runtime
        if self.device == "cuda":
            rows, calls = torch.randn(len(rows) * runtime.batch, 768), 200

            def repeated(dtype):
                own, other = rows.to("cuda", dtype), weight.T.to("cuda", dtype)
                return lambda: (all(own @ other is not None for _ in range(calls)), torch.cuda.synchronize())

            sides = {"fp32": repeated(torch.float32), runtime.precision: repeated(runtime.encoder_dtype)}
        else:
            products = {"fp32": partial(kernels.floating(torch.float32, weight, None), rows)}
            if runtime.dtype == torch.bfloat16:
                products["bf16"] = partial(kernels.floating(torch.bfloat16, weight, None), rows.bfloat16())
            if runtime.precision == "int8":
                products["int8"] = partial(kernels.of_integers(weight.to(torch.int8), torch.ones(3072)), rows.byte())
            calls = 100 * runtime.threads
            sides = {
                name: lambda p=product: all(runtime.overlapped(lambda _: p() is not None, range(calls)))
                for name, product in products.items()
            }
        for name, seconds in zip(sides, timed(*sides.values()), strict=True):
            rate = calls * 2 * len(rows) * weight.numel() / seconds
            print(f"ceiling, {name}: {rate / 1e9:.0f} G operations/s, or {rate / VIT_OPERATIONS:.1f} whole images/s")

    def learn(self):
        """Ten tasks, each a command. LAMDA-PILOT is timed by hand, straight before or after."""
        shutil.rmtree(self.work / "default", ignore_errors=True)
        self.work.mkdir(parents=True, exist_ok=True)
        order, seconds = np.random.RandomState(0).permutation(sorted({file.parent.name for file in self.train})), []
        for classes in np.array_split(order, 10):
            with (self.work / "task.csv").open("w", newline="", encoding="utf-8") as table:
                rows = [(file.absolute(), file.parent.name) for file in self.train if file.parent.name in classes]
                csv.writer(table).writerows([("path", "label"), *rows])
            seconds += timed(partial(run, SRCIS, "learn", self.work / "default", self.work / "task.csv"), turns=1)
        each = " ".join(f"{own:.0f}" for own in seconds)
        print(f"learn, command: {sum(seconds):.0f} s in all, {median(seconds[1:]):.1f} s a later task ({each})")

    def fast(self):
        ours = partial(self.vit.predict, fast=True)
        self.warm("--fast / fp32", self.some(48), self.fp32, ours)
        if self.models.runtime.dtype == torch.bfloat16:
            self.warm("--fast / bf16", self.some(48), plain.classifier(self.device, VIT, torch.bfloat16), ours)
        self.warm("--fast / fp32", self.test[:1], self.fp32, ours, turns=9)

    def default(self):
        classifier = self.memory("default", self.train)
        classifier.predict(evenly(self.train, 20))  # Loads the slow path.
        self.warm("default recipe / fp32", self.some(100), self.fp32, classifier.predict, turns=2)
        self.cold("default recipe / fp32", self.some(300), classifier.path, turns=1)

    def start(self):
        commands = (
            partial(subprocess.check_output, [SRCIS, *words]) for words in (["--help"], ["info", self.vit.path])
        )
        print("--help {:.2f} s, info {:.2f} s".format(*timed(*commands, turns=9)))
        self.cold("--fast / fp32", self.test[:1], self.vit.path, "--fast", turns=3)
        self.cold("--fast / fp32", self.some(300), self.vit.path, "--fast", turns=1)

    def lora(self):
        """The paper's adapter. Ours is a whole `learn` (of four steps, on a CPU), with its set-up and its commit."""
        settings = {"recipe": "paper", "generator": "none", "descriptions": 0, "prototype_start": "random"}
        paper = Settings.of(settings)
        step, files = (
            plain.lora_step(self.device, VIT, paper.lora_rank, paper.lora_targets),
            evenly(self.train, 4 * paper.batch_size * self.many),
        )

        def theirs(files):
            for start in range(0, len(files), paper.batch_size):
                step(files[start : start + paper.batch_size])

        def ours(files):
            with tempfile.TemporaryDirectory() as folder:
                Classifier(folder, models=self.models, **settings).learn(files, np.arange(len(files)) % 10)

        self.warm("LoRA training / PEFT", files, theirs, ours, turns=2)

    def judgement(self):
        name, file, options = Settings().reasoner, self.test[0], [file.parent.name for file in evenly(self.test, 5)]
        ours = partial(self.models.reasoner(name, "").weigh, Picture(file, ""), options)
        theirs = partial(plain.judge(self.device, name), file, question(options))
        ours()
        compare("a judgement / generate", 1, theirs, ours, turns=self.many)

    def texts(self):
        classifier = Classifier(self.work / "texts", models=self.models, other_backbones="none")
        if not classifier.classes:
            classifier.learn(self.tables / "train.csv", label_column="category")
        with (self.tables / "test.csv").open(encoding="utf-8") as table:
            texts = [row["text"] for row in csv.DictReader(table)]
        theirs, ours = plain.sorter(self.device, classifier.settings.backbone), partial(classifier.predict, fast=True)
        self.warm("text --fast / sentence-transformers", texts[:1], theirs, ours, turns=51)
        self.warm("text --fast / sentence-transformers", texts, theirs, ours)

    def photos(self):
        """Test images at 12 megapixels, with a sensor's noise. A phone's HEIC has a copy of 320 pixels inside."""
        small, predict = self.some(32), partial(self.vit.predict, fast=True)
        for suffix, options in {"jpg": {"quality": 92}, "heic": {"quality": 40, "thumbnails": [320]}}.items():
            if not (file := self.work / f"photo.{suffix}").exists():
                pixels = np.asarray(Image.open(self.test[0]).convert("RGB").resize((4032, 3024)), np.float32)
                pixels += np.random.default_rng(0).normal(0, 6, (3024, 4032, 1))
                Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(file, **options)
            title = f"12 MP {suffix} of {file.stat().st_size / 1e6:.1f} MB / small images, ours both"
            compare(title, len(small), partial(predict, small), partial(predict, [file] * len(small)))

    def scale(self):
        """Time and peak memory of the command."""
        default = self.memory("default", self.train).path
        for title, arguments, count in (
            ("--fast", (self.vit.path, "--fast"), 100),
            ("--fast", (self.vit.path, "--fast"), 1000),
            ("every view", (default, "--effort", 1), 30),
        ):
            started = time.perf_counter()
            peak = run(SRCIS, "predict", *arguments, *islice(cycle(self.test), count))
            print(f"predict, {title}, {count} images: {time.perf_counter() - started:.1f} s, {peak:.2f} GB", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            peak = run(SRCIS, "learn", folder, self.two_images(), "--recipe", "paper", "--generator", "none")
        print(f"learn, with the multimodal model: {peak:.2f} GB")

    def two_images(self):
        table = self.work / "two.csv"
        table.write_text(f"path,label\n{self.train[0].absolute()},a\n{self.train[-1].absolute()},b\n", encoding="utf-8")
        return table


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path)
    parser.add_argument("texts", type=Path)
    parser.add_argument("--parts", default="all", help=f"Comma-separated, of: {', '.join(PARTS)}.")
    parser.add_argument("--device", default="cpu", choices=MANY)
    parser.add_argument("--work", type=Path, default=Path("srcis-bench"))
    arguments = parser.parse_args()
    os.environ["SRCIS_DEVICE"] = arguments.device
    logging.getLogger("srcis").setLevel(logging.WARNING)
    plain.transformers.logging.set_verbosity_error()
    plain.transformers.logging.disable_progress_bar()
    benchmark = Benchmark(arguments.images, arguments.texts, arguments.work, arguments.device)
    print(
        f"{benchmark.models.runtime}, {benchmark.models.runtime.threads} threads\n{'':58}{'baseline':>11}{'srcis':>11}"
    )
    for part in PARTS if arguments.parts == "all" else arguments.parts.split(","):
        getattr(benchmark, part)()


if __name__ == "__main__":
    main()
