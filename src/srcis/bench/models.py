"""The models of a benchmark: frozen features are computed once, and real images can be replayed."""

import sqlite3
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import torch
from torch import Tensor

from srcis.bench.datasets import Dataset
from srcis.bench.methods import REAL_IMAGES
from srcis.data.images import Picture
from srcis.data.readers import Item
from srcis.data.streams import batched
from srcis.models.encoder import Encoder
from srcis.models.generator import Generator
from srcis.models.lora import Adapter
from srcis.models.shelf import Models
from srcis.settings import Settings

_CHUNK = 64


class BenchModels(Models):
    def __init__(self, dataset: Dataset, folder: Path) -> None:
        super().__init__()
        self.expect(None)
        self._real = _RealImages(dataset)
        self.saved_seconds = 0.0
        """The time that the features taken from the cache took when they were computed."""
        self.features = sqlite3.connect(folder / "features.sqlite")
        self.features.execute("CREATE TABLE IF NOT EXISTS features (key TEXT PRIMARY KEY, row BLOB, seconds REAL)")

    def close(self) -> None:
        self.features.close()

    def clock(self) -> float:
        """Runs as if nothing were cached, so that a method's time does not depend on those before it."""
        return time.perf_counter() + self.saved_seconds

    def describe(self, settings: Settings, picture: Picture, label: str) -> str:
        return picture.name if settings.generator == REAL_IMAGES else super().describe(settings, picture, label)

    def generator(self, name: str) -> Generator:
        return self._real if name == REAL_IMAGES else super().generator(name)

    def _loaded(self, encoder: Encoder) -> Encoder:
        encoder.embed = _Cache(encoder, self).embed  # type: ignore[method-assign]
        return encoder


class _RealImages(Generator):
    """A perfect generator: the description is an image's name, and it draws that very image."""

    def __init__(self, dataset: Dataset) -> None:
        self._pictures = {item.name: item for item, _ in dataset.train if isinstance(item, Picture)}

    def draw(self, description: str, steps: int, seed: int) -> Picture:
        return self._pictures[description]


class _Cache:
    def __init__(self, encoder: Encoder, models: BenchModels) -> None:
        self._embed, self._width, self._models = encoder.embed, encoder.width, models
        self._view = f"{encoder.record.model_dump_json()} {encoder.runtime} {encoder.runtime.compiles}"
        self._chunk = max(_CHUNK, encoder.together)

    def embed(self, items: Iterable[Item], adapter: Adapter | None = None, *, apart: bool = True) -> Iterator[Tensor]:
        return self._embed(items, adapter, apart=apart) if adapter else self._cached(items)

    def _cached(self, items: Iterable[Item]) -> Iterator[Tensor]:
        database = self._models.features
        named = ((f"{self._view} {item.name if isinstance(item, Picture) else item.whole!a}", item) for item in items)
        for chunk in batched(named, self._chunk):
            rows, missing = {}, {}
            for key, item in chunk:
                if found := database.execute("SELECT row, seconds FROM features WHERE key = ?", [key]).fetchone():
                    rows[key] = torch.frombuffer(bytearray(found[0]), dtype=torch.float32).view(-1, self._width)
                    self._models.saved_seconds += found[1]
                else:
                    missing[key] = item
            if missing:
                started = time.perf_counter()
                rows |= dict(zip(missing, self._embed(missing.values()), strict=True))
                each = (time.perf_counter() - started) / len(missing)
                with database:
                    new = [(key, rows[key].numpy().tobytes(), each) for key in missing]
                    database.executemany("INSERT OR REPLACE INTO features VALUES (?, ?, ?)", new)
            yield from (rows[key] for key, _ in chunk)
