"""Learning in closed form: add the lesson to each view's statistics, solve, and score a sample of it out of sample."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from heapq import nlargest
from itertools import chain
from typing import NamedTuple

import torch
from torch import Tensor

from srcis.data.readers import shown
from srcis.data.reservoir import Reservoir
from srcis.data.streams import batched
from srcis.learning.discriminant import Discriminant
from srcis.learning.doubts import strangeness
from srcis.learning.task import Example, Task
from srcis.memory.state import Memory, View
from srcis.memory.statistics import Statistics
from srcis.models.encoder import Encoder
from srcis.progress import track
from srcis.reasoning.fast import Opinion, joined, of_cosines, readout
from srcis.settings import Settings
from srcis.team import Team

BATCH = 512
_RESERVOIR, _OF_A_CLASS, _OF_FEW_CLASSES = 1000, 32, 300
_STRANGEST = 300
# Two examples are twins when their squared distance is below this share of what is usual in their class.
# Larger groups than a burst of photos are a way that the class looks, and new examples will look so too.
_TWINS, _LARGEST_GROUP = 0.7, 8


class _Seen(NamedTuple):
    place: int
    category: int
    input: str
    rows: list[Tensor]
    """(R, W) from each view. None at all, if another process has the example."""

    def kept(self) -> _Seen:
        """Without the rest of its batch."""
        return self._replace(rows=list(map(torch.clone, self.rows)))


@dataclass
class HeldOut:
    """A sample of a lesson, and what each view would say had it not seen them. It lives until the lesson ends."""

    places: list[int]
    """Of each example in the lesson."""
    inputs: list[str]
    classes: Tensor
    """(N,)"""
    groups: Tensor
    """(N, N): each example and its twins, such as photos taken in a burst. They are left out together."""
    embedded: dict[int, Tensor]
    """(N, R, W) by view."""
    opinions: dict[int, Opinion] = field(default_factory=dict)
    looked_at: HeldOut | None = None
    """The same, followed by the strangest of the lesson's other examples. Those would bias the evidence."""

    def first(self, count: int) -> HeldOut:
        return HeldOut(
            self.places[:count],
            self.inputs[:count],
            self.classes[:count],
            self.groups[:count, :count],
            {view: rows[:count] for view, rows in self.embedded.items()},
            {view: Opinion(*(part[:count] for part in opinion)) for view, opinion in self.opinions.items()},
            self,
        )


def fit(memory: Memory, task: Task) -> HeldOut | None:
    """One pass over the examples, for all the solved views. Each process takes a shard, and the leader solves.

    None for the other processes, or if there are no such views or no examples.
    """
    manifest, settings, team = memory.manifest, memory.manifest.settings, task.team
    indices = [index for index, record in enumerate(manifest.views) if record.prototypes == "solved"]
    if not indices:
        return None
    views, firsts = [memory.views[i] for i in indices], [manifest.views[i].first_class for i in indices]
    encoders = [task.encoders[manifest.backbone_of(index)] for index in indices]
    for view, encoder in zip(views, encoders, strict=True):
        view.statistics = view.statistics if team.leads else None
        open_view(view, encoder, settings)
    reservoir, strangest = Reservoir[_Seen](_RESERVOIR, task.random), list[tuple[float, _Seen]]()
    each = partial(encoders[0].runtime.spread, items=range(len(views)))

    def add(batch: list[_Seen], at: int) -> Tensor:
        classes = torch.tensor([seen.category for seen in batch]) - firsts[at]
        features, statistics = take_in(views[at], torch.stack([seen.rows[at] for seen in batch]), classes)
        return torch.zeros(len(batch)) if firsts[at] else strangeness(statistics, features, classes)

    stream = track(embedded(task.examples, views, encoders, team), "Learning", task.size, settings.inputs)
    for batch in batched(stream, BATCH * team.size):
        if own := [seen for seen in batch if seen.rows]:
            scored = zip(torch.stack(list(each(partial(add, own)))).sum(0).tolist(), own, strict=True)
            strangest = [(score, seen.kept()) for score, seen in nlargest(_STRANGEST, [*strangest, *scored])]
        reservoir.offer(map(_Seen.kept, batch))
    sampled = {seen.place: seen for seen in reservoir.items if seen.rows}
    for statistics, their_sample, theirs in team.collected(([view.statistics for view in views], sampled, strangest)):
        for view, other in zip(views, statistics, strict=True):
            assert view.statistics and other
            view.statistics.join(other)
        sampled, strangest = sampled | their_sample, nlargest(_STRANGEST, strangest + theirs)
    if not (reservoir.items and team.leads):
        return None

    task.random.shuffle(reservoir.items)
    assert views[0].statistics
    counts = views[0].statistics.counts
    typical = _typical([sampled[seen.place] for seen in reservoir.items], counts)
    places = {seen.place for seen in typical}
    others = [seen for _, seen in strangest if seen.place not in places and counts[seen.category] > 1]
    held = _held_out(typical, others, dict(zip(indices, encoders, strict=True)), counts)
    opinions = each(
        lambda at: solve(views[at], firsts[at], held.embedded[indices[at]], held.classes, held.groups, settings)
    )
    held.opinions = dict(zip(indices, opinions, strict=True))
    return held.first(len(typical))


def embedded(
    examples: Iterable[Example], views: Sequence[View], encoders: Sequence[Encoder], team: Team
) -> Iterator[_Seen]:
    """Each example of this process's shard through each view. Its input is read once, and then let go."""
    for chunk in batched(enumerate(examples), encoders[0].together * team.size):
        items = {place: encoders[0].shared(example.item) for place, example in chunk if team.owns(place)}
        rows = [list(e.embed(items.values(), v.adapter, apart=False)) for v, e in zip(views, encoders, strict=True)]
        own = dict(zip(items, map(list, zip(*rows, strict=True)), strict=True))
        for place, example in chunk:
            yield _Seen(place, example.category, shown(example.item), own.get(place, []))


def open_view(view: View, encoder: Encoder, settings: Settings) -> None:
    """Gives a new view its empty statistics."""
    if view.statistics is None:
        own = encoder.rows * encoder.width
        view.statistics = Statistics.empty(max(own, settings.features))
        if settings.features > own and view.projection is None:
            view.projection = random_projection(own, settings.features - own, settings.seed)


def take_in(view: View, rows: Tensor, classes: Tensor) -> tuple[Tensor, Statistics]:
    """Adds (N, R, W) features to a view. Those of a negative class, which the view lacks, are passed over."""
    assert view.statistics
    features = readout(rows, view.projection)
    if (known := classes >= 0).any():
        view.statistics.add(features[known], classes[known])
    return features, view.statistics


def solve(view: View, first_class: int, rows: Tensor, classes: Tensor, groups: Tensor, settings: Settings) -> Opinion:
    """Sets a view's prototypes, and returns its held-out opinion of learned examples with (N, R, W) features."""
    assert view.statistics
    discriminant = Discriminant(view.statistics, settings.shrinkage)
    view.prototypes, known = discriminant.directions, classes >= first_class
    sample = readout(rows[known], view.projection), classes[known] - first_class, groups[known][:, known]
    cosines, plain = torch.zeros(2, len(classes), len(view.statistics.counts), dtype=torch.float64)
    cosines[known], plain[known] = discriminant.held_out(*sample), discriminant.held_out_plain(*sample)
    return of_cosines(cosines, plain, discriminant.directions, first_class)


def random_projection(inputs: int, outputs: int, seed: int) -> Tensor:
    """(inputs, outputs) of unit columns, as many at right angles as can be, which wastes fewer than chance does."""
    random = torch.Generator().manual_seed(seed)
    blocks = torch.randn(math.ceil(outputs / inputs), inputs, inputs, generator=random)
    return torch.cat(list(torch.linalg.qr(blocks).Q), dim=1)[:, :outputs].half()


def _typical(shuffled: list[_Seen], counts: Tensor) -> list[_Seen]:
    """No large class crowds out the others. The only example of a class can't be left out."""
    by_class: dict[int, list[int]] = {}
    for at, seen in enumerate(shuffled):
        by_class.setdefault(seen.category, []).append(at)
    each = max(_OF_A_CLASS, _OF_FEW_CLASSES // max(len(by_class), 2))
    return [shuffled[at] for at in sorted(chain(*(own[:each] for c, own in by_class.items() if counts[c] > 1)))]


def _held_out(typical: list[_Seen], others: list[_Seen], encoders: dict[int, Encoder], counts: Tensor) -> HeldOut:
    """Each of the `others` is left out alone."""
    chosen = typical + others
    classes = torch.tensor([seen.category for seen in chosen], dtype=torch.int64)
    rows = {
        view: torch.stack([seen.rows[at] for seen in chosen]) if chosen else torch.zeros(0, e.rows, e.width)
        for at, (view, e) in enumerate(encoders.items())
    }
    groups, count = torch.eye(len(chosen), dtype=torch.bool), len(typical)
    groups[:count, :count] = twins(
        torch.cat([joined(own[:count]) for own in rows.values()], 1), classes[:count], counts
    )
    return HeldOut([seen.place for seen in chosen], [seen.input for seen in chosen], classes, groups, rows)


def twins(features: Tensor, classes: Tensor, counts: Tensor) -> Tensor:
    """(N, N): each example with its twins, nearest first, up to half of the (C,) `counts` of its class."""
    same = classes[:, None] == classes
    distances = torch.cdist(features.double(), features.double()).square()
    usual = (distances * same).sum(1, keepdim=True) / (same.sum(1, keepdim=True) - 1).clamp_min(1)
    most = (counts[classes, None] // 2).clamp_max(_LARGEST_GROUP)
    distances = distances.masked_fill(~same, math.inf).fill_diagonal_(-1)
    return (distances <= _TWINS * usual + 1e-9) & (distances.argsort(1).argsort(1) < most)
