"""Progress of long work, on standard error: a bar on a terminal, an occasional line in a log."""

import logging
from collections.abc import Iterable, Iterator
from datetime import timedelta
from functools import cache
from time import monotonic
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console


log = logging.getLogger("srcis")

_QUIET_SECONDS = 1.0
_SECONDS_BETWEEN_LINES = 10.0


@cache
def console() -> "Console":
    from rich.console import Console

    return Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def track[T](items: Iterable[T], doing: str, total: int | None, unit: str = "images") -> Iterator[T]:
    """Pass `items` on. Work that lasts over a second shows its count, rate and time left.

    Nothing is shown where the `srcis` logger has been set to a level above INFO.
    """
    if log.level > logging.INFO:
        yield from items
        return
    from rich.progress import BarColumn, Progress, TextColumn

    bar = Progress(
        TextColumn(doing),
        BarColumn(),
        TextColumn("{task.description}"),
        console=console(),
        transient=True,
        redirect_stdout=False,
    )
    task = bar.add_task("", total=total)
    started = last_line = monotonic()
    try:
        for done, item in enumerate(items, 1):
            yield item
            now = monotonic()
            if now - started < _QUIET_SECONDS:
                continue
            rate = done / (now - started)
            status = f"{done}{f'/{total}' * bool(total)} {unit}, {rate:.1f}/s"
            if total:
                status += f", {timedelta(seconds=round((total - done) / rate))} left"
            if console().is_terminal:
                bar.update(task, completed=done, description=status)
                bar.start()
            elif now - last_line > _SECONDS_BETWEEN_LINES:
                console().print(f"{doing}: {status}")
                last_line = now
    finally:
        if bar.live.is_started:
            bar.stop()
