"""A short-term adapter for new classes that the frozen views confuse, and its trial for long-term memory.

One that passes becomes a view of its own, which never changes again. It has no say in an answer that names an
earlier class, so whatever an earlier class got right stays right.
"""

import math
from itertools import islice

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize

from srcis.data.streams import batched
from srcis.learning import solved
from srcis.learning.reflection import Reflection
from srcis.learning.task import Example, Task
from srcis.memory.evidence import Evidence
from srcis.memory.manifest import ViewRecord
from srcis.memory.state import Memory, View
from srcis.models.encoder import MOST_ADAPTERS, Encoder
from srcis.models.lora import Adapter, moved
from srcis.progress import track
from srcis.reasoning.fast import joined
from srcis.results import AdapterTrial
from srcis.settings import Settings
from srcis.team import Team

_FEWEST_JUDGES, _FEWEST_OF_A_CLASS = 40, 30
_RANK, _BATCH, _STEPS, _WARM_UP, _LEARNING_RATE, _SHARPNESS = 8, 8, 80, 5, 1e-3, 12
_DEVIATIONS = 1.65


def try_adapter(
    memory: Memory, task: Task, held: solved.HeldOut, reflection: Reflection, first_class: int
) -> AdapterTrial | None:
    """None where the rule asks for no trial. The lesson's new classes start at `first_class`."""
    manifest, settings = memory.manifest, memory.manifest.settings
    counts, of_new = torch.tensor(list(manifest.classes.values())), held.classes >= first_class
    # Up to a third of each new class is kept from the adapter, to judge it by.
    judges = of_new & ((held.classes[:, None] == held.classes).tril().sum(1) <= counts[held.classes] // 3)
    allowed = "adapters" in settings.steps and task.listed and len(manifest.views) < len(task.encoders) + MOST_ADAPTERS
    enough = judges.sum() >= _FEWEST_JUDGES and counts[first_class:].double().mean() >= _FEWEST_OF_A_CLASS
    if not (allowed and enough and counts.sum() >= manifest.next_trial):
        return None
    if (
        _right(reflection.answers[of_new, first_class:], held.classes[of_new] - first_class).mean()
        >= settings.adapt_below
    ):
        return None

    base = min(range(len(task.encoders)), key=lambda index: task.encoders[index].size)
    encoder, statistics = task.encoders[base], memory.views[base].statistics
    assert statistics
    new = {at: Example(item, c - first_class) for at, (item, c) in enumerate(task.listed) if c >= first_class}
    hidden = held.groups[judges].any(0)
    if hidden.sum() > 2 / 3 * len(new):  # Twins are the rule in this data.
        hidden = judges
    places = {place for place, hide in zip(held.places, hidden.tolist(), strict=True) if hide}
    seen = [example for place, example in new.items() if place not in places]
    means = statistics.means[first_class:, : encoder.rows * encoder.width].float()
    view = View(adapter=_trained(encoder, seen, normalize(means), task, settings.seed))
    solved.open_view(view, encoder, settings)
    rows = _learned(view, encoder, new, held.places, settings)

    opinion = solved.solve(view, first_class, rows, held.classes, held.groups, settings)
    evidence, answers = reflection.with_adapter(Evidence(), opinion, first_class, judges)
    before, after = (_right(some, held.classes)[judges] for some in (reflection.answers, answers))
    # A sign test: the answers that it mends must outnumber those that it spoils by more than chance would.
    accepted = bool((after - before).sum() > _DEVIATIONS * (after != before).sum().sqrt())
    if accepted:
        memory.views.append(view)
        manifest.views.append(
            ViewRecord(
                encoder=encoder.record,
                prototypes="solved",
                adapts=base,
                first_class=first_class,
                evidence=evidence,
                trained_on=list(range(first_class, len(counts))),
            )
        )
    else:
        manifest.next_trial = 2 * int(counts.sum())
    return AdapterTrial(accepted, int(judges.sum()), float(before.mean()), float(after.mean()))


def _right(answers: Tensor, classes: Tensor) -> Tensor:
    return (answers.argmax(1) == classes).double()


def _trained(encoder: Encoder, examples: list[Example], means: Tensor, task: Task, seed: int) -> Adapter:
    """LoRA on every linear layer, under a cosine classifier that starts at the (C, RW) means of the bare encoder."""
    network = encoder.trainable(_RANK, (), seed)
    adapter = moved(network.blank(), network.device, trainable=True)
    weight = normalize(means - means.mean(0)).requires_grad_()
    factors = [factor for pair in adapter.values() for factor in pair]
    optimiser = torch.optim.Adam([*factors, weight], _LEARNING_RATE)
    order = (example for _ in range(_STEPS) for example in task.random.sample(examples, len(examples)))
    for step, batch in enumerate(track(islice(batched(order, _BATCH), _STEPS), "Trying an adapter", _STEPS, "steps")):
        share = min((step + 1) / _WARM_UP, (1 + math.cos(math.pi * step / _STEPS)) / 2)
        optimiser.param_groups[0]["lr"] = share * _LEARNING_RATE
        features = joined(network(encoder.collated([encoder.prepared(example.item) for example in batch]), adapter))
        cosines = normalize(features - means.mean(0)) @ normalize(weight).T
        optimiser.zero_grad()
        cross_entropy(_SHARPNESS * cosines, torch.tensor([example.category for example in batch])).backward()
        optimiser.step()
    return moved(adapter, "cpu")


def _learned(
    view: View, encoder: Encoder, examples: dict[int, Example], sample: list[int], settings: Settings
) -> Tensor:
    """Takes the examples, by place, into the view. Returns the features of the `sample`: zeros for old classes."""
    rows, sampled = (
        torch.zeros(len(sample), encoder.rows, encoder.width),
        {place: at for at, place in enumerate(sample)},
    )
    stream = track(
        solved.embedded(examples.values(), [view], [encoder], Team()), "Judging it", len(examples), settings.inputs
    )
    for batch in batched(zip(examples, stream, strict=True), solved.BATCH):
        features = torch.stack([seen.rows[0] for _, seen in batch])
        solved.take_in(view, features, torch.tensor([seen.category for _, seen in batch]))
        for (place, _), own in zip(batch, features, strict=True):
            if place in sampled:
                rows[sampled[place]] = own
    return rows
