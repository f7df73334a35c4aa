"""The one prediction path: a fast answer, the switch, and for hard cases each step that has been found to help."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from srcis.data.images import Picture
from srcis.data.readers import Item, shown
from srcis.data.streams import alongside, batched
from srcis.errors import DataError
from srcis.memory.parts import check_fit
from srcis.memory.state import Memory
from srcis.models.encoder import Encoder
from srcis.models.lora import Adapter
from srcis.models.reasoner import Reasoner
from srcis.models.shelf import Models
from srcis.reasoning.fast import Head, Opinion, of_names
from srcis.reasoning.fusion import having_a_say, nearness_of_the_best, refined, together, top
from srcis.reasoning.slow import judged, valid_choice
from srcis.reasoning.switch import familiarity, is_for_the_reasoner, is_hard
from srcis.results import Alternative, Prediction
from srcis.settings import NONE

_REMEDY = "Pass --fast (`fast=True` in Python) to answer without it, or give --reasoner another name or a folder."
_MOST_SCORES = 2**22


class _Cases:
    """Inputs on their way to answers. Each tensor has a row for each."""

    def __init__(
        self, items: Sequence[Item], features: Tensor, answers: Tensor, familiar: Tensor, hard: Tensor
    ) -> None:
        self.items, self.features, self.familiar, self.hard = items, features, familiar, hard
        self.answers = answers
        """Log-probabilities."""
        self.fast_choices = answers.argmax(1)
        self.replaced: dict[int, int] = {}
        """The paper's slow answers, which need not be the likeliest."""
        self.escalated = torch.zeros(len(items), dtype=torch.bool)


class Reasoning:
    """Each prediction depends on its own input and the memory alone."""

    def __init__(self, memory: Memory, models: Models, dtype: torch.dtype = torch.float64) -> None:
        self._views, self._models, self.runtime = memory.views, models, models.runtime
        self.manifest, self._settings = memory.manifest, memory.manifest.settings
        self._labels = list(memory.manifest.classes)
        records, steps = list(enumerate(self.manifest.views)), self._settings.steps
        self._heads = [Head(memory.views[index], record.first_class, dtype) for index, record in records]
        reads = self.manifest.names.helps and "names" in steps
        self._names = {i: v.names for i, v in enumerate(self._views) if reads and v.names and v.names.meaningful.any()}
        self._adapters = [i for i, r in records if r.adapts is not None and r.evidence.helps and "adapters" in steps]

    def predictions(self, items: Iterable[Item], *, fast: bool) -> Iterator[Prediction | DataError]:
        """One for each input, in order. For an image that can't be read, the fault."""
        lenient = (replace(item, faults=[]) if isinstance(item, Picture) else item for item in items)
        for cases in self._cases(lenient, fast):
            for item, prediction in zip(cases.items, self._predictions(cases), strict=True):
                yield item.faults[0] if isinstance(item, Picture) and item.faults else prediction

    def probabilities(self, items: Iterable[Item], *, fast: bool) -> Tensor:
        """(N, C)"""
        cases = self._cases(items, fast)
        return torch.cat([torch.zeros(0, len(self._labels)), *(self._hedged(c.answers) for c in cases)])

    @property
    def views_consulted(self) -> list[int]:
        """Those that have a say in the hardest case, and the one that answers first."""
        if self._settings.prototypes == "trained":
            return [self.manifest.lead]
        return list(dict.fromkeys([self.manifest.lead, *self.manifest.panel, *self._names, *self._adapters]))

    def answers(self, features: Mapping[int, Tensor], *, slow: bool) -> Tensor:
        """(N, C) probabilities from the features of `views_consulted`, with no step that depends on a value."""
        if not slow or self._settings.prototypes == "trained":
            return self._hedged(self._first(features[self.manifest.lead]).scores)
        answers = self._together(features).scores
        for index in self._adapters:
            answers = self._with_adapter(index, answers, features[index])
        return self._hedged(answers)

    def encoder(self, view: int) -> Encoder:
        encoder = self._models.encoder(
            self._settings, self.manifest.backbone_of(view), self.manifest.views[view].encoder
        )
        check_fit(self._views[view], encoder)
        return encoder

    def adapter(self, view: int) -> Adapter | None:
        return self._views[view].adapter

    def _cases(self, items: Iterable[Item], fast: bool) -> Iterator[_Cases]:
        manifest, lead = self.manifest, self.manifest.lead
        encoder = self.encoder(lead)
        shared = items if fast else map(encoder.shared, items)
        looked = alongside(shared, lambda stream: encoder.embed(stream, self.adapter(lead)))
        for group in batched(looked, max(1, min(encoder.together, _MOST_SCORES // len(self._labels)))):
            opinion = self._first(features := torch.stack([rows for _, rows in group]))
            familiar = familiarity(nearness_of_the_best(opinion), manifest.views[lead].usual)
            hard = is_hard(self._hedged(opinion.scores.amax(1)), familiar, manifest.confidence, self._settings)
            cases = _Cases([item for item, _ in group], features, opinion.scores, familiar, hard)
            if not fast and hard.any():
                slow = self._replace if self._settings.prototypes == "trained" else self._weigh
                slow(cases, hard.nonzero()[:, 0])
            yield cases

    def _first(self, features: Tensor) -> Opinion:
        lead = self.manifest.lead
        return together({lead: self._heads[lead](features)}, self.manifest.alone(lead))

    def _hedged(self, answers: Tensor) -> Tensor:
        """Probabilities from log-probabilities. Labels that nothing explained may be real errors, so they count."""
        chance = self.manifest.together.chance
        return (1 - chance) * answers.exp() + chance / len(self._labels)

    def _look(self, view: int, cases: _Cases, some: Tensor) -> Tensor:
        """The features of some cases, through one view."""
        if view == self.manifest.lead:
            return cases.features[some]
        cases.escalated[some] = True
        items = [cases.items[at] for at in some.tolist()]
        return torch.stack(list(self.encoder(view).embed(items, self.adapter(view))))

    def _weigh(self, cases: _Cases, hard: Tensor) -> None:
        manifest = self.manifest
        opinion = self._together({view: self._look(view, cases, hard) for view in {*manifest.panel, *self._names}})
        cases.answers[hard] = opinion.scores
        cases.escalated[hard] |= bool(self._names)
        if cases.escalated.any() and manifest.usual.kernel:
            cases.familiar[hard] = familiarity(nearness_of_the_best(opinion), manifest.usual)
        for index in self._adapters:
            if len(some := hard[cases.answers[hard].argmax(1) >= manifest.views[index].first_class]):
                cases.answers[some] = self._with_adapter(index, cases.answers[some], self._look(index, cases, some))
        very_hard = hard[is_for_the_reasoner(cases.answers[hard], self._views, self._settings)]
        if manifest.trusts_reasoner and (asked := self._for_the_reasoner(cases, very_hard)):
            answers = cases.answers[very_hard]
            own_scores, among = judged(*asked, top(answers, self._settings.top_k), self._labels)
            cases.answers[very_hard] = refined(answers, own_scores, among, manifest.reasoner.weights)

    def _together(self, features: Mapping[int, Tensor]) -> Opinion:
        """The bare views, and then the names."""
        panel, near = self.manifest.panel, self.manifest.nearness.weights
        opinion = together({view: self._heads[view](features[view]) for view in panel}, panel, near)
        for view, names in self._names.items():
            own = of_names(features[view].to(opinion.scores.dtype), names)
            among = having_a_say(opinion.scores, names.meaningful)
            answers = refined(opinion.scores, own.scores, among, self.manifest.names.weights)
            opinion = Opinion(answers, opinion.nearness + own.nearness)
        return opinion

    def _with_adapter(self, view: int, answers: Tensor, features: Tensor) -> Tensor:
        record = self.manifest.views[view]
        among = having_a_say(answers, torch.arange(len(self._labels)) >= record.first_class)
        return refined(answers, self._heads[view](features).scores, among, record.evidence.weights)

    def _replace(self, cases: _Cases, hard: Tensor) -> None:
        """The other encoders, and then the multimodal model, pick from the top K."""
        offered = top(cases.answers[hard], self._settings.top_k)
        others = [view for view in range(len(self._settings.encoders)) if view != self.manifest.lead]
        if others and "views" in self._settings.steps:
            opinions = {view: self._heads[view](self._look(view, cases, hard)) for view in others}
            picks = together(opinions, dict.fromkeys(others, 1.0)).scores.gather(1, offered).argmax(1, keepdim=True)
            cases.replaced |= zip(hard.tolist(), offered.gather(1, picks)[:, 0].tolist(), strict=True)
        if asked := self._for_the_reasoner(cases, hard):
            for at, picture, classes in zip(hard.tolist(), asked[1], offered.tolist(), strict=True):
                options = [self._labels[index] for index in classes]
                if (pick := valid_choice(asked[0].answer(picture, options), options)) is not None:
                    cases.replaced[at] = classes[pick]

    def _for_the_reasoner(self, cases: _Cases, some: Tensor) -> tuple[Reasoner, list[Picture]] | None:
        """The model and the pictures, if it is to be asked. It is not loaded before."""
        pictures = [item for at in some.tolist() if isinstance(item := cases.items[at], Picture)]
        if not pictures or self._settings.reasoner == NONE or "reasoner" not in self._settings.steps:
            return None
        cases.escalated[some] = True
        return self._models.reasoner(self._settings.reasoner, _REMEDY), pictures

    def _predictions(self, cases: _Cases) -> Iterator[Prediction]:
        ranked = top(cases.answers, self._settings.top_k)
        columns = (
            ranked,
            self._hedged(cases.answers.gather(1, ranked)),
            cases.familiar,
            cases.escalated,
            cases.fast_choices,
            cases.hard,
        )
        for at, row in enumerate(zip(cases.items, *(column.tolist() for column in columns), strict=True)):
            item, classes, confidences, familiar, escalated, fast_choice, is_hard_case = row
            offered = [Alternative(self._labels[c], round(p, 6)) for c, p in zip(classes, confidences, strict=True)]
            best = offered.pop(classes.index(cases.replaced.get(at, classes[0])))
            yield Prediction(
                label=best.label,
                confidence=best.confidence,
                route="slow" if escalated else "fast",
                unknown=familiar < self._settings.unknown_share,
                alternatives=tuple(offered),
                input=shown(item),
                fast_label=self._labels[fast_choice],
                hard=is_hard_case,
                familiarity=None if math.isnan(familiar) else round(familiar, 6),
            )
