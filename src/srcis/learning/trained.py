"""Short-term memory as the paper learns it: a LoRA and the task's prototypes, trained online (§3.2)."""

import math
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor
from torch.nn.functional import normalize

from srcis.data.samples import Sample
from srcis.data.streams import batched
from srcis.data.texts import Text
from srcis.errors import DataError
from srcis.learning.alignment import alignment_loss, check_finite, next_temperature, pre_detect
from srcis.learning.task import Example, Task
from srcis.memory.state import Memory, Prototypes
from srcis.models.lora import AdaptedNetwork, Adapter, moved
from srcis.progress import track
from srcis.reasoning.fast import Opinion, class_token, scores
from srcis.reasoning.fusion import nearness_of_the_best
from srcis.settings import Settings


def check(samples: Iterable[Sample], classes: int) -> None:
    """Refuses a task that can't be trained on."""
    if not isinstance(samples, list):
        raise DataError(
            "Trained prototypes need the examples in random order, which an iterator can't give. "
            "Give a folder, a table or a list."
        )
    if classes < 2:
        raise DataError(
            "The paper recipe trains on the differences between a task's classes, and this task has new examples of "
            "only one. Learn two classes or more at once, or use the default recipe."
        )


def fit(memory: Memory, task: Task) -> None:
    """Trains the task's prototypes, and adds its adapter to short-term memory."""
    manifest, settings = memory.manifest, memory.manifest.settings
    examples = task.listed.copy()
    if task.objective:
        task.objective.check([example.item for example in examples if isinstance(example.item, Text)])
    weight, bias, temperature, totals = _starting_point(memory, examples, task)
    network, adapter = None, {}
    if settings.lora_rank:
        network = task.encoder.trainable(settings.lora_rank, settings.lora_targets, settings.seed)
        start = memory.short_term.pop() if settings.adapters == "running" and memory.short_term else network.blank()
        adapter = moved(start, network.device, trainable=True)
    factors = [factor for layer in adapter.values() for factor in layer]
    optimiser = torch.optim.Adam([weight.requires_grad_(), bias.requires_grad_(), *factors], settings.learning_rate)

    for epoch in range(settings.epochs):
        task.random.shuffle(examples)
        for batch, features in _batches(examples, task, settings, network, adapter):
            classes = _classes(batch)
            present = classes.unique()
            check_finite("--learning-rate", features, scores(features, weight, bias))
            with torch.no_grad():
                confidence, right, nearness = _before_the_step(features, classes, weight, bias, totals)
            detection = pre_detect(confidence, right, manifest.confidence, settings.gamma)
            temperature[present] = next_temperature(
                temperature[present], detection, settings.kappa, settings.temperature
            )
            if not epoch:  # Later passes are no longer out of sample.
                manifest.confidence = manifest.confidence.after(confidence, settings.beta, settings.experience_start)
                manifest.views[0].usual = manifest.views[0].usual.after(nearness)
            for step, terms in enumerate(task.steps(batch, again=epoch > 0)):
                among = _classes([example for _, some in terms for example in some]).unique()
                loss = torch.zeros(())
                for share, some in terms:
                    still_true = some == batch and not (step and network)
                    rows = features if still_true else _features(some, task, network, adapter)
                    loss += share * alignment_loss(scores(rows, weight, bias), _classes(some), temperature, among)
                optimiser.zero_grad()
                loss.backward()
                optimiser.step()

    check_finite("--learning-rate", weight, bias, *factors)
    memory.views[0].prototypes = Prototypes(weight.detach(), bias.detach(), temperature)
    if adapter:
        memory.short_term.append(moved(adapter, "cpu"))


def _starting_point(memory: Memory, examples: list[Example], task: Task) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Weights, biases and temperatures with the new classes, and the (C, W) sums that the new weights came from."""
    old, width = memory.views[0].prototypes, task.encoder.width
    assert isinstance(old, Prototypes)
    known = len(old.bias)
    new = max(known, 1 + max(example.category for example in examples)) - known
    totals = torch.zeros(known + new, width)
    if memory.manifest.settings.prototype_start == "mean":
        newcomers = [example for example in examples if example.category >= known]
        for example, features in track(
            task.frozen_features(newcomers), "Starting prototypes", len(newcomers), memory.manifest.settings.inputs
        ):
            totals[example.category] += class_token(features)
        start = normalize(totals[known:], dim=1)
    else:
        random = torch.Generator().manual_seed(task.random.getrandbits(63))
        start = (2 * torch.rand(new, width, generator=random) - 1) / math.sqrt(width)
    weight = torch.cat([old.weight.reshape(known, width), start])
    return (
        weight,
        torch.cat([old.bias, torch.zeros(new)]),
        torch.cat([old.temperature, torch.ones(new)]),
        totals,
    )


def _batches(
    examples: list[Example], task: Task, settings: Settings, network: AdaptedNetwork | None, adapter: Adapter
) -> Iterator[tuple[list[Example], Tensor]]:
    """Batches with their (B, W) features, under the adapter as it is at that moment. Loading runs ahead."""
    items, encoder, size = (example.item for example in examples), task.encoder, settings.batch_size
    loaded = encoder.runtime.overlapped(encoder.prepared, items, 2 * size) if network else encoder.embed(items)
    for batch in batched(track(zip(examples, loaded, strict=True), "Training", len(examples), settings.inputs), size):
        rows = [row for _, row in batch]
        features = network(encoder.collated(rows), adapter) if network else torch.stack(rows)
        yield [example for example, _ in batch], class_token(features)


def _features(examples: list[Example], task: Task, network: AdaptedNetwork | None, adapter: Adapter) -> Tensor:
    encoder, items = task.encoder, [example.item for example in examples]
    if network:
        return class_token(network(encoder.collated(list(map(encoder.prepared, items))), adapter))
    return class_token(torch.stack(list(encoder.embed(items, apart=False))))


def _classes(examples: list[Example]) -> Tensor:
    return torch.tensor([example.category for example in examples])


def _before_the_step(
    features: Tensor, classes: Tensor, weight: Tensor, bias: Tensor, totals: Tensor
) -> tuple[list[float], list[bool], list[float]]:
    """Confidence, correctness and nearness of a batch, among all classes so far and without τ.

    A prototype that started at its class's mean has seen the example, so the example's part is taken out.
    """
    total = totals[classes]
    unseen = normalize(total - features, dim=1) - normalize(total, dim=1)
    own = weight[classes] + unseen * total.any(1, keepdim=True)
    logits = scores(features, weight, bias)
    logits[torch.arange(len(classes)), classes] = (features * own).sum(1) + bias[classes]
    confidence, winners = torch.softmax(logits, dim=1).max(1)
    right = winners == classes
    nearness = normalize(features) @ normalize(weight).T
    nearness[torch.arange(len(classes)), classes] = torch.cosine_similarity(features, own)
    return confidence.tolist(), right.tolist(), nearness_of_the_best(Opinion(logits, nearness)).tolist()
