"""A lesson's samples, turned into the examples that are new to the memory."""

from array import array
from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import Tensor

from srcis.data.fingerprints import fingerprint
from srcis.data.images import Picture, Unreadable, fault_in
from srcis.data.labels import Vocabulary
from srcis.data.samples import Sample
from srcis.errors import DataError
from srcis.learning.task import Example
from srcis.models.runtime import Runtime
from srcis.team import Team


class Intake:
    """An input that an earlier lesson had is skipped: it would vouch for its own copy, or contradict it."""

    def __init__(self, vocabulary: Vocabulary, seen: dict[str, Tensor], unreadable: Unreadable) -> None:
        self.vocabulary, self.unreadable, self._before = vocabulary, unreadable, seen
        self._known = seen["hashes"].numpy(), seen["classes"].numpy()
        self.added, self.skipped = Counter[str](), 0
        self.disputed: list[str] = []
        """The skipped inputs that were learned under another label."""
        self._hashes, self._classes = array("q"), array("i")

    def classes_of(self, own: int) -> list[int]:
        """Each class under which an input with this fingerprint was learned, as often as it was."""
        hashes, classes = self._known
        found: list[int] = classes[hashes.searchsorted(own) : hashes.searchsorted(own, "right")].tolist()
        return found

    def examined(self, samples: Iterable[Sample], runtime: Runtime, team: Team) -> Iterator[tuple[Sample, int]]:
        """Each readable sample with its fingerprint. A new image is decoded, so that damage shows before long work."""

        def examine(sample: Sample) -> int | DataError:
            try:
                own = fingerprint(sample.item)
            except DataError as error:
                return error
            return own if self.classes_of(own) else fault_in(sample.item) or own

        def work(some: Iterator[Sample]) -> Iterator[int | DataError]:
            for first in some:
                yield examine(first)
                yield from (runtime.overlapped if isinstance(first.item, Picture) else map)(examine, some)

        for sample, outcome in team.mapped(samples, work, Sample.key):
            if isinstance(outcome, DataError):
                self.unreadable.note(outcome, last=not isinstance(samples, list))
            else:
                yield sample, outcome
        self.unreadable.settle()

    def examples(self, examined: Iterable[tuple[Sample, int]]) -> Iterator[Example]:
        for (item, label), own in examined:
            if earlier := self.classes_of(own):
                self.skipped += 1
                self.disputed += [item.name] * (self.vocabulary.find(label) not in earlier)
                continue
            category = self.vocabulary.add(label)
            self.added[self.vocabulary.names[category]] += 1
            self._hashes.append(own)
            self._classes.append(category)
            yield Example.of(item, category)

    def seen(self) -> dict[str, Tensor]:
        """With this lesson's, in the order of the hashes."""
        hashes, order = torch.cat([self._before["hashes"], torch.from_numpy(np.array(self._hashes))]).sort(stable=True)
        classes = torch.cat([self._before["classes"], torch.from_numpy(np.array(self._classes))])
        return {"hashes": hashes, "classes": classes[order]}
