"""Work on streams that may be too long to hold."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from itertools import islice


def count(items: Iterable[object]) -> int | None:
    """The length of a stream, where that is known before it ends."""
    return len(items) if isinstance(items, Sized) else None


def batched[T](items: Iterable[T], size: int) -> Iterator[list[T]]:
    stream = iter(items)
    while batch := list(islice(stream, size)):
        yield batch


def alongside[T, R](items: Iterable[T], work: Callable[[Iterator[T]], Iterable[R]]) -> Iterator[tuple[T, R]]:
    """Each item with its result, where `work` maps a stream and reads ahead. Only those in flight are held."""
    in_flight: deque[T] = deque()

    def noted() -> Iterator[T]:
        for item in items:
            in_flight.append(item)
            yield item

    for result in work(noted()):
        yield in_flight.popleft(), result
