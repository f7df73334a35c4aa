"""A train/test folder, or one of the paper's three data sets as its publisher distributes it."""

import hashlib
import pickle
import re
import shutil
import tarfile
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random
from typing import Any

import numpy as np

from srcis.data import tables
from srcis.data.folders import labelled_files
from srcis.data.images import Picture, Unreadable, fault_in
from srcis.data.kinds import kind_of
from srcis.data.readers import READERS, ImageReader
from srcis.data.samples import Sample, read_samples
from srcis.data.texts import Text
from srcis.errors import DataError, some_of
from srcis.progress import log

_PAPER_TRIALS = 5
_DOMAINS = ("clipart", "infograph", "painting", "quickdraw", "real", "sketch")


@dataclass(frozen=True)
class Dataset:
    name: str
    train: list[Sample]
    test: list[Sample]
    tasks: int = 10
    seeds: int = 1

    @property
    def inputs(self) -> str:
        return "texts" if isinstance(self.train[0].item, Text) else "images"

    @property
    def classes(self) -> list[str]:
        return sorted({sample.label for sample in self.train})

    def fingerprint(self) -> str:
        """Changes when an input or a label does, so that nothing cached outlives its data."""
        digest = hashlib.sha256()
        for item, label in (*self.train, *self.test):
            source = item.source if isinstance(item, Picture) else None
            state = (source.stat().st_size, source.stat().st_mtime_ns) if isinstance(source, Path) else None
            digest.update(ascii((item.name if isinstance(item, Picture) else item, label, state)).encode())
            digest.update(source.tobytes() if isinstance(source, np.ndarray) else b"")
        digest.update(str(len(self.train)).encode())
        return digest.hexdigest()[:16]


def first_of_each_class(samples: Iterable[Sample], most: int) -> list[Sample]:
    seen: Counter[str] = Counter()
    kept = []
    for sample in samples:
        seen[sample.label] += 1
        if seen[sample.label] <= most:
            kept.append(sample)
    return kept


def load_dataset(path: Path, scratch: Path, text_column: str | None = None, label_column: str | None = None) -> Dataset:
    """Recognises the layout at `path`. Archives are unpacked into `scratch`, once."""
    if not path.exists():
        raise DataError(f"'{path}' does not exist. Check the path.")
    root = path.resolve() if path.is_dir() else _unpacked(path, scratch)
    try:
        for folder in (root, *(entry for entry in sorted(root.iterdir()) if entry.is_dir())):
            if dataset := _splits(folder, text_column, label_column) or _published(folder, scratch):
                return _checked(dataset, path)
    except (OSError, ValueError, KeyError, IndexError, EOFError, pickle.UnpicklingError) as error:
        raise DataError(f"Can't read the data set in {path}: {error}. Download or unpack it again.") from error
    raise DataError(
        f"{path} has no `train` and `test` folders or tables, and is not CIFAR-100, ImageNet-R or DomainNet. "
        "Name a folder that has both."
    )


def _splits(root: Path, text_column: str | None, label_column: str | None) -> Dataset | None:
    found = {
        entry.stem.lower(): entry
        for entry in sorted(root.iterdir(), key=lambda entry: (entry.is_dir(), entry))
        if (entry.is_dir() and not entry.suffix) or entry.suffix.lower() in tables.SUFFIXES - {".txt"}
    }
    if not {"train", "test"} <= found.keys():
        return None
    reader = READERS[kind_of(found["train"], True, text_column, label_column, None)[0]](text_column)
    train, test = (list(read_samples(reader, found[split], None, label_column)) for split in ("train", "test"))
    return Dataset(root.name, train, test)


def _published(root: Path, scratch: Path) -> Dataset | None:
    entries = {entry.name.lower(): entry for entry in root.iterdir()}
    if {"train", "test", "meta"} <= entries.keys():
        names = _unpickled(entries["meta"])["fine_label_names"]
        splits = [_unpickled(entries[split]) for split in ("train", "test")]
        return _cifar(names, [(split["data"], split["fine_labels"]) for split in splits])
    if {"train.bin", "test.bin", "fine_label_names.txt"} <= entries.keys():
        # A record is the coarse label, the fine label and the pixels.
        records = [np.fromfile(entries[f"{split}.bin"], np.uint8).reshape(-1, 3074) for split in ("train", "test")]
        names = entries["fine_label_names.txt"].read_text(encoding="utf-8").split()
        return _cifar(names, [(rows[:, 2:], rows[:, 1]) for rows in records])
    if any(f"{domain}_train.txt" in entries for domain in _DOMAINS):
        return _domainnet(root, scratch)
    if "readme.txt" in entries and any(re.fullmatch(r"n\d{8}", name) for name in entries):
        return _imagenet_r(root, entries["readme.txt"])
    return None


def _checked(dataset: Dataset, path: Path) -> Dataset:
    trained, tested = set(dataset.classes), {sample.label for sample in dataset.test}
    if untested := sorted(trained - tested):
        raise DataError(
            f"{path} has no test {dataset.inputs} of {some_of(untested)}. Give both splits the same classes."
        )
    if untrained := sorted(tested - trained):
        raise DataError(
            f"{path} has no training {dataset.inputs} of {some_of(untrained)}. Give both splits the same classes."
        )
    list(Unreadable(skip=False).watched(fault_in(item) for item, _ in (*dataset.train, *dataset.test)))
    return replace(dataset, tasks=min(dataset.tasks, max(1, len(trained) // 2)))


def _unpacked(archive: Path, scratch: Path) -> Path:
    folder = scratch / f"{archive.name}-{archive.stat().st_size}-{archive.stat().st_mtime_ns}"
    if not folder.exists():
        log.info(f"Unpacking {archive} into {scratch}.")
        unfinished = folder.with_name(folder.name + ".part")
        try:
            if archive.suffix.lower() == ".zip":
                shutil.unpack_archive(archive, unfinished, "zip")
            else:
                shutil.unpack_archive(archive, unfinished, filter="data")
        except (OSError, EOFError, tarfile.TarError) as error:
            raise DataError(f"Can't unpack {archive}: {error}. Name a folder, or a zip or tar archive.") from error
        unfinished.rename(folder)
    return folder.resolve()


class _ArraysOnly(pickle.Unpickler):
    """CIFAR-100's Python version is a pickle. This one can build arrays, and call nothing else."""

    def find_class(self, module: str, name: str) -> Any:
        place = f"{module}.{name}".replace("numpy.core.", "numpy._core.")
        if place not in ("numpy._core.multiarray._reconstruct", "numpy.ndarray", "numpy.dtype"):
            raise pickle.UnpicklingError(f"it asks to run {module}.{name}, which CIFAR-100 does not")
        return super().find_class(*place.rsplit(".", 1))


def _unpickled(path: Path) -> Any:
    with path.open("rb") as file:
        return _ArraysOnly(file, encoding="latin1").load()


def _cifar(names: list[str], splits: list[tuple[np.ndarray, Iterable[int]]]) -> Dataset:
    train, test = (
        [
            Sample(Picture(row.reshape(3, 32, 32).transpose(1, 2, 0), f"{split}#{index}"), names[label])
            for index, (row, label) in enumerate(zip(rows, labels, strict=True))
        ]
        for split, (rows, labels) in zip(("train", "test"), splits, strict=True)
    )
    return Dataset("CIFAR-100", train, test, tasks=10, seeds=_PAPER_TRIALS)


def _imagenet_r(root: Path, readme: Path) -> Dataset:
    """It comes unsplit. A fixed random fifth of each class is the test set; the README names the classes."""
    names = dict(re.findall(r"^(n\d{8}) +(\S+)", readme.read_text(encoding="utf-8"), re.MULTILINE))
    by_class = defaultdict(list)
    for file, wordnet_id in labelled_files(root, ImageReader.kind, beside=(readme.name,)):
        by_class[wordnet_id].append(Sample(Picture(file, str(file)), names.get(wordnet_id, wordnet_id)))
    train, test = [], []
    for wordnet_id, samples in by_class.items():
        held = set(Random(wordnet_id).sample(range(len(samples)), round(len(samples) / 5)))
        train += [sample for index, sample in enumerate(samples) if index not in held]
        test += [samples[index] for index in sorted(held)]
    return Dataset("ImageNet-R", train, test, tasks=10, seeds=_PAPER_TRIALS)


def _domainnet(root: Path, scratch: Path) -> Dataset:
    """The first 200 training and 100 test images of each class (§4.1), with the domains in name order."""
    domains = [domain for domain in _DOMAINS if (root / f"{domain}_train.txt").exists()]
    if missing := sorted(set(_DOMAINS) - set(domains)):
        log.warning(f"{root} lacks the domains {some_of(missing)}, so this is not the paper's DomainNet.")
    homes = {
        domain: _unpacked(root / f"{domain}.zip", scratch)
        if not (root / domain).is_dir() and (root / f"{domain}.zip").exists()
        else root
        for domain in domains
    }

    def listed(split: str) -> Iterable[Sample]:
        for domain, home in homes.items():
            for line in filter(str.strip, (root / f"{domain}_{split}.txt").read_text(encoding="utf-8").splitlines()):
                file = home / line.rsplit(maxsplit=1)[0]  # `domain/class/image.jpg 17`
                yield Sample(Picture(file, str(file)), file.parent.name)

    train, test = first_of_each_class(listed("train"), 200), first_of_each_class(listed("test"), 100)
    if lost := [picture.name for picture, _ in (*train, *test) if not Path(picture.name).is_file()]:
        raise DataError(f"The lists in {root} name missing images: {some_of(lost, 3)}. Put each domain's zip there.")
    return Dataset("DomainNet", train, test, tasks=5, seeds=_PAPER_TRIALS)
