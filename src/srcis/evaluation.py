"""Predictions scored against their labels, as they come, so that only the worst mistakes are kept."""

import heapq
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from srcis.data.images import Unreadable, fault_in
from srcis.data.labels import Vocabulary
from srcis.data.samples import Sample
from srcis.data.streams import count
from srcis.errors import DataError, some_of
from srcis.progress import log, track
from srcis.reasoning.path import Reasoning
from srcis.results import CalibrationBin, Confusion, Evaluation, Mistake, Prediction
from srcis.team import Team

_BINS, _WORST, _PAIRS = 15, 24, 20


@dataclass
class Tally:
    counts: Counter[str] = field(default_factory=Counter)
    seen: Counter[str] = field(default_factory=Counter)
    right: Counter[str] = field(default_factory=Counter)
    right_fast: Counter[str] = field(default_factory=Counter)
    pairs: Counter[tuple[str, str]] = field(default_factory=Counter)
    bins: list[list[float]] = field(default_factory=lambda: [[0, 0, 0] for _ in range(_BINS)])
    """The number of answers in each, the sum of their confidences, and the number that were right."""
    _worst: list[tuple[float, int, Mistake, Any]] = field(default_factory=list)

    def add(self, prediction: Prediction, truth: str, item: Any = None) -> None:
        right, right_fast = prediction.label == truth, prediction.fast_label == truth
        self.seen[truth] += 1
        self.right[truth] += right
        self.right_fast[truth] += right_fast
        self.counts.update(all=1, unknown=int(prediction.unknown))
        if prediction.hard:
            self.counts.update(hard=1, hard_wrong=int(not right_fast))
        if prediction.route == "slow":
            self.counts.update(slow=1, before=int(right_fast), after=int(right))
        place = min(int(prediction.confidence * _BINS), _BINS - 1)
        self.bins[place] = [a + b for a, b in zip(self.bins[place], (1, prediction.confidence, right), strict=True)]
        if not right:
            self.pairs[truth, prediction.label] += 1
            mistake = Mistake(prediction.input, truth, prediction.label, prediction.confidence)
            keep = heapq.heappushpop if len(self._worst) == _WORST else heapq.heappush
            keep(self._worst, (prediction.confidence, -self.counts["all"], mistake, item))

    @property
    def worst(self) -> list[tuple[Mistake, Any]]:
        """The most confident mistakes, each with its item."""
        return [entry[2:] for entry in sorted(self._worst, reverse=True)]

    def evaluation(self, seconds: float) -> Evaluation:
        total, counts, labels = self.counts["all"], self.counts, sorted(self.seen)

        def share(part: str, whole: str) -> float | None:
            return counts[part] / counts[whole] if counts[whole] else None

        return Evaluation(
            examples=total,
            accuracy=self.right.total() / total,
            fast_accuracy=self.right_fast.total() / total,
            slow_share=counts["slow"] / total,
            slow_accuracy_before=share("before", "slow"),
            slow_accuracy_after=share("after", "slow"),
            hard_share=counts["hard"] / total,
            switch_precision=share("hard_wrong", "hard"),
            unknown_share=counts["unknown"] / total,
            ece=sum(abs(confidence - right) for _, confidence, right in self.bins) / total,
            per_class={label: self.right[label] / self.seen[label] for label in labels},
            per_class_fast={label: self.right_fast[label] / self.seen[label] for label in labels},
            confusions=tuple(Confusion(*pair, n / self.seen[pair[0]]) for pair, n in self.pairs.most_common(_PAIRS)),
            mistakes=tuple(mistake for mistake, _ in self.worst),
            calibration=tuple(CalibrationBin(int(n), total / n, right / n) for n, total, right in self.bins if n),
            seconds=seconds,
        )


def tallied(reasoning: Reasoning, samples: Iterable[Sample], team: Team, *, fast: bool, skip_unreadable: bool) -> Tally:
    """Each process predicts a shard. Images that can't be read are found first, where the samples are a list."""
    manifest, tally, unreadable = reasoning.manifest, Tally(), Unreadable(skip=skip_unreadable)
    team.agree(manifest.files, "memory")
    if isinstance(samples, list) and not skip_unreadable:
        faults = team.mapped(samples, partial(reasoning.runtime.overlapped, lambda s: fault_in(s.item)), Sample.key)
        for _, fault in track(faults, "Reading", len(samples)) if manifest.settings.inputs == "images" else ():
            if fault:
                unreadable.note(fault)
        unreadable.settle()
    vocabulary = Vocabulary(manifest.classes, manifest.settings.case_variants)
    answers = team.mapped(samples, lambda some: reasoning.predictions((s.item for s in some), fast=fast), Sample.key)
    for (item, label), outcome in track(answers, "Evaluating", count(samples), manifest.settings.inputs):
        if isinstance(outcome, DataError):
            unreadable.note(outcome, last=True)
        else:
            index = vocabulary.find(label)
            tally.add(outcome, label if index is None else vocabulary.names[index], item)
    if not tally.seen:
        raise DataError("There are no examples to evaluate. Give at least one with a label.")
    if strangers := sorted(tally.seen.keys() - manifest.classes):
        log.warning(f"Counted as wrong, because the memory has not learned them: {some_of(strangers)}.")
    return tally
