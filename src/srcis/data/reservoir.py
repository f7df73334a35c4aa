"""A uniform sample of a stream of unknown length."""

from collections.abc import Iterable, Sequence
from random import Random


class Reservoir[T]:
    def __init__(self, size: int, random: Random) -> None:
        self.items: list[T] = []
        self.seen = 0
        self._size, self._random = size, random

    def resume(self, items: Sequence[T], seen: int) -> None:
        """Goes on from an earlier sample of `seen` items, which may have been of another size."""
        self.items = list(items) if len(items) <= self._size else self._random.sample(items, self._size)
        self.seen = seen

    def offer(self, items: Iterable[T]) -> None:
        for item in items:
            self.seen += 1
            if len(self.items) < self._size:
                self.items.append(item)
            elif (slot := self._random.randrange(self.seen)) < self._size:
                self.items[slot] = item
