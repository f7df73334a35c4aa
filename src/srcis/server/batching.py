"""Requests that wait together are answered together."""

import asyncio
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from srcis.classifier import Classifier
from srcis.data.readers import Item
from srcis.errors import UnreadableError

# While one batch drains, the next keeps the cores busy. And a long one does not hold up all the short ones.
_WORKERS = 2
_ENOUGH = 2048


class _Job(NamedTuple):
    items: Sequence[Item]
    fast: bool
    done: asyncio.Future[Sequence[Any]]


class Batcher:
    """A batch is answered from one state of the memory, and no answer depends on its batch."""

    def __init__(self, classifier: Classifier) -> None:
        self._classifier, self._waiting = classifier, deque[_Job]()
        self._pool = ThreadPoolExecutor(_WORKERS)

    async def outcomes(self, items: Sequence[Item], fast: bool) -> Sequence[Any]:
        """A `Prediction` for each, or the `DataError` of an image that can't be read."""
        job = _Job(items, fast, asyncio.get_running_loop().create_future())
        self._waiting.append(job)
        self._pool.submit(self._work)
        return await job.done

    def _work(self) -> None:
        jobs, size = list[_Job](), 0
        try:
            while size < _ENOUGH:
                jobs.append(self._waiting.popleft())
                size += len(jobs[-1].items)
        except IndexError:
            pass
        for fast in (True, False):
            if alike := [job for job in jobs if job.fast == fast]:
                self._answer(alike, fast)

    def _answer(self, jobs: list[_Job], fast: bool) -> None:
        results: Sequence[Any] | Exception
        try:
            results = self._classifier.predict([item for job in jobs for item in job.items], fast=fast)
        except UnreadableError as error:
            results = error.results
        except Exception as error:
            results = error
        start = 0
        for items, _, done in jobs:
            own = results if isinstance(results, Exception) else results[start : start + len(items)]
            done.get_loop().call_soon_threadsafe(_settle, done, own)
            start += len(items)


def _settle(done: asyncio.Future[Sequence[Any]], outcome: Sequence[Any] | Exception) -> None:
    if done.cancelled():
        return
    if isinstance(outcome, Exception):
        done.set_exception(outcome)
    else:
        done.set_result(outcome)
