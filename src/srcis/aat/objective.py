"""The training objective: the abstract loss, local replay, and an optional buffer."""

from collections.abc import Iterable, Iterator
from random import Random
from typing import Any

from torch import Tensor

from srcis.aat.abstraction import Abstracter, Abstraction, Column, Masking, Rewrite
from srcis.aat.tokens import Term, encode, weighted_loss
from srcis.data.reservoir import Reservoir
from srcis.data.texts import Example, Text, as_texts
from srcis.errors import SettingsError
from srcis.memory.buffer import Buffer
from srcis.models.shelf import Models
from srcis.settings.abstraction import AbstractionSettings, ObjectiveSettings


class Objective:
    """Each batch is seen once, and gets `local_replay` optimiser steps.

    The first minimises w·NLL(abstract) + (1 − w)·NLL(concrete), where w is `abstract_weight`; the others the
    concrete loss alone. Nothing is kept, unless `buffer_size` is above 0: then the first step also has
    `buffer_weight`·NLL of `buffer_batch` earlier examples, from a uniform sample of the stream.

    `abstraction` is an `Abstraction`, a function from string to string, or None for plain fine-tuning.
    """

    def __init__(self, abstraction: Abstracter | None, *, seed: int | str = 0, **settings: float) -> None:
        if abstraction is not None and not callable(abstraction):
            raise SettingsError(f"{abstraction!r} is no abstraction. Give Masking(), Column(NAME) or a function.")
        if unknown := sorted(settings.keys() - ObjectiveSettings.model_fields):
            raise SettingsError(f"There is no option '{unknown[0]}'. Use: {', '.join(ObjectiveSettings.model_fields)}.")
        self.abstraction = abstraction if isinstance(abstraction, Abstraction | None) else Rewrite(abstraction)
        self.settings = ObjectiveSettings.of(settings if abstraction else {**settings, "abstract_weight": 0})
        self._random = Random(seed)
        self._reservoir = Reservoir[Text](self.settings.buffer_size, self._random)

    @classmethod
    def resumed(
        cls, settings: AbstractionSettings, own: Abstracter | None, buffer: Buffer, seed: str, models: Models
    ) -> Objective:
        """As a memory's settings have it, with its buffer. `own` takes the place of their abstraction."""
        abstraction = own or (
            Column(settings.abstract_column)
            if settings.abstract_column
            else Masking(settings.find, settings.placeholder, ner=settings.ner, models=models)
        )
        objective = cls(abstraction, seed=seed, **settings.model_dump(include=set(ObjectiveSettings.model_fields)))
        objective._reservoir.resume([Text(*kept) for kept in buffer.texts], buffer.seen)
        return objective

    @property
    def buffer(self) -> list[Text]:
        return self._reservoir.items

    def stored_buffer(self) -> Buffer:
        texts = [(text.text, text.prompt, text.label) for text in self.buffer]
        return Buffer(texts=texts, seen=self._reservoir.seen if texts else 0)

    def check(self, texts: list[Text]) -> None:
        """Refuses, before any long work, texts that `steps` would refuse."""
        if self.abstraction and self.settings.abstract_weight:
            self.abstraction.check(texts)

    def steps(self, batch: Iterable[Example], *, again: bool = False) -> list[list[Term]]:
        """The terms of each optimiser step for the next batch. One that comes `again` stays out of the buffer."""
        settings, texts = self.settings, as_texts(batch)
        if not texts:
            return []
        first = [
            Term(1 - settings.abstract_weight, texts),
            Term(
                settings.abstract_weight,
                self.abstraction(texts) if self.abstraction and settings.abstract_weight else [],
            ),
            Term(
                settings.buffer_weight, self._random.sample(self.buffer, min(settings.buffer_batch, len(self.buffer)))
            ),
        ]
        self._reservoir.offer([] if again else texts)
        later = [[Term(1.0, texts)]] * (settings.local_replay - 1)
        return [[term for term in first if term.weight and term.texts], *later]

    def losses(self, model: Any, tokenizer: Any, batch: Iterable[Example]) -> Iterator[Tensor]:
        """The loss of each step, for a transformers model. Take an optimiser step before asking for the next."""
        for terms in self.steps(batch):
            encoded = encode(terms, tokenizer, model)
            yield weighted_loss(model, {name: tensor.to(model.device) for name, tensor in encoded.items()})
