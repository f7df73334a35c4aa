"""Classes renamed, merged or forgotten, without any example."""

from collections.abc import Mapping, Sequence
from functools import partial

import torch
from torch import Tensor

from srcis.learning.discriminant import Discriminant
from srcis.learning.naming import with_names
from srcis.memory.buffer import Buffer
from srcis.memory.evidence import COMPARABLE, Usual
from srcis.memory.state import Memory, Prototypes
from srcis.models.shelf import Models


def rename(memory: Memory, old: str, new: str, models: Models) -> None:
    """Onto an existing label, it merges the two."""
    regroup(memory, {old: new})
    _solve_again(memory, models)


def forget(memory: Memory, label: str, models: Models) -> None:
    """`label` may be one that only an earlier state had."""
    manifest = memory.manifest
    # The class may have had other names before.
    manifest.history = [earlier.model_copy(update={"labels": ()}) for earlier in manifest.history]
    if label not in manifest.classes:
        return
    category = list(manifest.classes).index(label)
    _drop_views(memory, [category in record.trained_on for record in manifest.views])
    if manifest.views[0].prototypes == "trained":  # Its one long-term adapter is a blend of every lesson.
        memory.views[0].adapter, memory.short_term = None, []
        manifest.short_term_adapters, manifest.merge_weights = 0, []
    regroup(memory, {label: None})
    _solve_again(memory, models)


def regroup(memory: Memory, changes: Mapping[str, str | None]) -> None:
    """Gives classes other labels, or none. A merged class takes the earlier place. Nothing is solved yet."""
    manifest, before = memory.manifest, memory.manifest.classes
    labels = [changes.get(label, label) for label in before]
    places = {label: place for place, label in enumerate(dict.fromkeys(filter(None, labels)))}
    homes = torch.tensor([places[label] if label else -1 for label in labels])
    counts, unchanged = torch.tensor(list(before.values())), torch.tensor([label not in changes for label in before])

    for view, record in zip(memory.views, manifest.views, strict=True):
        first = 1 + max(homes[: record.first_class].tolist(), default=-1)
        if view.statistics:
            view.statistics.regroup(homes[record.first_class :] - first)
        elif isinstance(view.prototypes, Prototypes):
            view.prototypes = Prototypes(*(_averaged(part, homes, counts) for part in view.prototypes))
        if view.names:  # A row of zeros is read again.
            view.names = view.names._replace(weight=_averaged(view.names.weight, homes, unchanged))
        record.first_class = first
        record.trained_on = sorted(set(homes[record.trained_on].tolist()) - {-1})
    _drop_views(memory, [r.adapts is not None and r.first_class == len(places) for r in manifest.views])

    classes = homes[memory.seen["classes"].long()].int()
    memory.seen = {"hashes": memory.seen["hashes"][classes >= 0], "classes": classes[classes >= 0]}
    texts = [(text, prompt, int(homes[c])) for text, prompt, c in manifest.buffer.texts if c is not None]
    manifest.buffer = Buffer(texts=[text for text in texts if text[2] >= 0], seen=manifest.buffer.seen)
    scenarios, manifest.scenarios, manifest.classes = manifest.scenarios, {}, dict.fromkeys(places, 0)
    for old, new in zip(before, labels, strict=True):
        if new:
            manifest.classes[new] += before[old]
            if old in scenarios:
                manifest.scenarios.setdefault(new, []).extend(scenarios[old])
    if len(places) < COMPARABLE * len(before):
        manifest.usual = Usual()
        for record in manifest.views:
            record.usual = Usual()


def _solve_again(memory: Memory, models: Models) -> None:
    """A model is loaded only to read a new name."""
    manifest = memory.manifest

    def read(view: int, labels: Sequence[str]) -> Tensor:
        return models.encoder(manifest.settings, view, manifest.views[view].encoder).names(labels)

    for index, view in enumerate(memory.views):
        if view.statistics:
            view.prototypes = Discriminant(view.statistics, manifest.settings.shrinkage).directions
        if view.names:
            view.names = with_names(view, list(manifest.classes), partial(read, index))


def _drop_views(memory: Memory, dropped: list[bool]) -> None:
    memory.views = [view for view, gone in zip(memory.views, dropped, strict=True) if not gone]
    memory.manifest.views = [record for record, gone in zip(memory.manifest.views, dropped, strict=True) if not gone]


def _averaged(rows: Tensor, homes: Tensor, weights: Tensor) -> Tensor:
    """The weighted mean of the rows that share a home."""
    kept, size = homes >= 0, int(homes.max()) + 1
    totals = torch.zeros(size).index_add_(0, homes[kept], weights[kept].float())
    shares = (weights[kept] / totals[homes[kept]].clamp_min(1)).view(-1, *[1] * (rows.ndim - 1))
    return rows.new_zeros(size, *rows.shape[1:]).index_add_(0, homes[kept], rows[kept] * shares)
