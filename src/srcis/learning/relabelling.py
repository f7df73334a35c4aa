"""Examples that were learned under a wrong label: taken out of that class, and learned again."""

from collections import Counter, defaultdict
from collections.abc import Iterable

import torch

from srcis.data.images import Unreadable
from srcis.data.labels import Vocabulary
from srcis.data.samples import Sample
from srcis.data.streams import batched, count
from srcis.errors import DataError, SettingsError
from srcis.learning import solved
from srcis.learning.intake import Intake
from srcis.learning.loop import encoders_of, learn
from srcis.learning.revision import regroup
from srcis.learning.task import Example
from srcis.memory.state import Memory
from srcis.models.shelf import Models
from srcis.progress import track
from srcis.reasoning.fast import readout
from srcis.results import Relabelling
from srcis.team import Team


def relabel(memory: Memory, samples: Iterable[Sample], models: Models, *, learn_new: bool) -> Relabelling:
    """In place. With `learn_new`, examples that the memory has not had are learned too."""
    manifest, settings, before = memory.manifest, memory.manifest.settings, set(memory.manifest.classes)
    if settings.prototypes == "trained":
        raise SettingsError("Trained prototypes can't unlearn an example. Use `undo`, or `forget` the class.")
    vocabulary = Vocabulary(manifest.classes, settings.case_variants)
    intake = Intake(vocabulary, memory.seen, Unreadable(skip=False))
    given: dict[int, dict[int, Sample]] = defaultdict(dict)
    examined = intake.examined(samples, models.runtime, Team())
    for sample, own in track(examined, "Reading", count(samples), settings.inputs):
        given[own][vocabulary.add(sample.label)] = sample

    wrong: list[tuple[int, Example]] = []
    again, new, moved, unchanged, routes = [], [], 0, 0, set()
    for own, wanted in given.items():
        earlier, (sample, *others) = intake.classes_of(own), wanted.values()
        stale = [category for category in earlier if category not in wanted]
        if stale and others:
            raise DataError(f"{sample.item.name} is given as both '{sample.label}' and '{others[0].label}'. Keep one.")
        if stale:  # All its copies go and come again, since a known input would be skipped.
            wrong += [(own, Example(sample.item, category)) for category in earlier]
            again += [sample] * len(earlier)
            routes |= {(category, sample.label) for category in stale}
        new += [sample, *others] * (not earlier)
        moved, unchanged = moved + len(stale), unchanged + (bool(earlier) and not stale)
    for category, _ in routes:  # Nothing tells which image a description is of.
        manifest.scenarios.pop(vocabulary.names[category], None)
    trained_on = [(record, {label for old, label in routes if old in record.trained_on}) for record in manifest.views]
    if wrong:
        manifest.together = manifest.together.mended(moved / sum(manifest.classes.values()))
        _take_out(memory, wrong, models)
    if lesson := again + new * learn_new:
        learn(memory, lesson, settings, models, Team())
    vocabulary = Vocabulary(manifest.classes, settings.case_variants)
    for record, heirs in trained_on:  # To forget an example's new class is to forget that example.
        record.trained_on = sorted({*record.trained_on, *(c for h in heirs if (c := vocabulary.find(h)) is not None)})
    return Relabelling(
        moved=moved,
        unchanged=unchanged,
        learned=len(new) * learn_new,
        unseen=() if learn_new else tuple(sample.item.name for sample in new),
        new_classes=tuple(sorted(manifest.classes.keys() - before)),
        emptied_classes=tuple(sorted(before - manifest.classes.keys())),
    )


def _take_out(memory: Memory, wrong: list[tuple[int, Example]], models: Models) -> None:
    manifest, settings = memory.manifest, memory.manifest.settings
    bare = encoders_of(memory, settings, models)
    encoders = [bare[manifest.backbone_of(index)] for index in range(len(memory.views))]
    stream = solved.embedded((example for _, example in wrong), memory.views, encoders, Team())
    for batch in batched(track(stream, "Unlearning", len(wrong), settings.inputs), solved.BATCH):
        for at, (view, record) in enumerate(zip(memory.views, manifest.views, strict=True)):
            assert view.statistics
            if own := [seen for seen in batch if seen.category >= record.first_class]:
                features = readout(torch.stack([seen.rows[at] for seen in own]), view.projection)
                view.statistics.remove(features, torch.tensor([seen.category for seen in own]) - record.first_class)
    for view in memory.views:
        assert view.statistics
        view.statistics.mend()

    kept = ~torch.isin(memory.seen["hashes"], torch.tensor([own for own, _ in wrong]))
    memory.seen = {name: column[kept] for name, column in memory.seen.items()}
    lost = Counter(example.category for _, example in wrong)
    manifest.classes = {label: n - lost[index] for index, (label, n) in enumerate(manifest.classes.items())}
    regroup(memory, {label: None for label, n in manifest.classes.items() if not n})
