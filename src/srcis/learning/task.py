"""What a way of learning prototypes is given."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from random import Random
from typing import NamedTuple

from torch import Tensor

from srcis.aat.objective import Objective
from srcis.data.readers import Item
from srcis.data.streams import alongside
from srcis.data.texts import Text
from srcis.models.encoder import Encoder
from srcis.team import Team


class Example(NamedTuple):
    item: Item
    category: int
    """The index of its class."""

    @classmethod
    def of(cls, item: Item, category: int) -> Example:
        """A text carries its class with it, through the abstraction and the buffer."""
        return cls(replace(item, label=category) if isinstance(item, Text) else item, category)


@dataclass(frozen=True)
class Task:
    examples: Iterable[Example]
    size: int | None
    encoders: list[Encoder]
    """One for each bare view."""
    random: Random
    objective: Objective | None
    """For texts."""
    team: Team

    @property
    def encoder(self) -> Encoder:
        return self.encoders[0]

    @property
    def listed(self) -> list[Example]:
        """The examples, if they can be gone through again. An iterator's can't."""
        return self.examples if isinstance(self.examples, list) else []

    def frozen_features(self, examples: Iterable[Example]) -> Iterator[tuple[Example, Tensor]]:
        """Each example with its (R, W) features from the bare encoder."""
        return alongside(examples, lambda stream: self.encoder.embed((e.item for e in stream), apart=False))

    def steps(self, batch: list[Example], *, again: bool) -> list[list[tuple[float, list[Example]]]]:
        """The optimiser steps for a batch, each as weighted groups of examples."""
        if not self.objective:
            return [[(1.0, batch)]]
        steps = self.objective.steps([example.item for example in batch if isinstance(example.item, Text)], again=again)
        return [[(weight, as_examples(texts)) for weight, texts in terms] for terms in steps]


def as_examples(texts: Iterable[Text]) -> list[Example]:
    return [Example(text, text.label) for text in texts if text.label is not None]
