"""The one learning loop. The settings select its parts."""

from collections.abc import Iterable, Iterator
from random import Random

from srcis.aat.abstraction import Abstracter
from srcis.aat.objective import Objective
from srcis.data.images import Picture, Unreadable
from srcis.data.labels import Vocabulary
from srcis.data.samples import Sample
from srcis.data.streams import count
from srcis.errors import DataError, SettingsError, some_of
from srcis.learning import solved, trained
from srcis.learning.adaptation import try_adapter
from srcis.learning.consolidation import consolidate
from srcis.learning.intake import Intake
from srcis.learning.reflection import Reflection
from srcis.learning.task import Example, Task
from srcis.memory.manifest import Manifest, ViewRecord
from srcis.memory.parts import check_fit
from srcis.memory.state import Memory, View, nothing_seen
from srcis.models.encoder import Encoder
from srcis.models.shelf import Models
from srcis.progress import log, track
from srcis.results import Findings, Lesson
from srcis.settings import Settings
from srcis.settings.classifier import ONLY_ADAPTERS
from srcis.team import Team

_NO_EXAMPLES = "There are no examples to learn. Give at least one with a label."


def learn(
    memory: Memory | None,
    samples: Iterable[Sample],
    settings: Settings,
    models: Models,
    team: Team,
    *,
    abstraction: Abstracter | None = None,
    skip_unreadable: bool = False,
) -> tuple[Memory, Lesson]:
    """Adds one task to `memory`, in place, or to a new one. Only the team's leader ends with the whole of it."""
    known = list(memory.manifest.classes if memory else ())
    random = Random(f"{settings.seed}/{memory.manifest.lessons if memory else 0}")

    # Whatever can be refused is refused before the long work.
    listed, labels = samples if isinstance(samples, list) else [], Vocabulary(known, settings.case_variants)
    classes = {labels.add(sample.label) for sample in listed}
    if samples == []:
        raise DataError(_NO_EXAMPLES)
    if settings.prototypes == "trained":
        trained.check(samples, len(classes))
    if abstraction and not settings.abstracts:
        raise SettingsError(f"An abstraction has no effect here. {ONLY_ADAPTERS}")
    intake = Intake(
        Vocabulary(known, settings.case_variants),
        memory.seen if memory else nothing_seen(),
        Unreadable(skip=skip_unreadable),
    )
    examined: Iterable[tuple[Sample, int]] = intake.examined(samples, models.runtime, team)
    if listed:
        examined = list(track(examined, "Reading", len(listed), settings.inputs))
        for (_, label), own in examined:
            if not intake.classes_of(own):  # New classes keep the order and the spelling in which they came.
                intake.vocabulary.add(label)
        examined = random.sample(examined, len(examined))
    examples: Iterable[Example] = list(intake.examples(examined)) if listed else intake.examples(examined)

    findings = Findings()
    if examples:
        # All that the memory has learned counts, as a sign of the use that it gets.
        models.expect(len(listed) + sum(memory.manifest.classes.values() if memory else ()) if listed else None)
        if settings.replays_scenarios:
            models.generator(settings.generator)
        memory = memory or _new(settings, models)
        findings = _fit(memory, examples, intake, settings, models, team, random, abstraction)
    if not memory or not (intake.added or intake.skipped):
        raise DataError(_NO_EXAMPLES)
    manifest = memory.manifest
    manifest.settings = settings
    manifest.buffer = manifest.buffer.model_copy(update={"texts": manifest.buffer.texts[: settings.buffer_size]})
    if intake.disputed and team.leads:
        log.warning(
            f"Skipped {len(intake.disputed)} that the memory has under another label: "
            f"{some_of(sorted(intake.disputed))}. `relabel` with the same data moves them."
        )
    return memory, Lesson(
        examples=intake.added.total(),
        skipped=intake.skipped,
        disputed=tuple(sorted(intake.disputed)),
        unreadable=tuple(intake.unreadable.names),
        new_classes=tuple(sorted(intake.added.keys() - known)),
        extended_classes=tuple(sorted(intake.added.keys() & known)),
        findings=findings,
    )


def encoders_of(memory: Memory | None, settings: Settings, models: Models) -> list[Encoder]:
    """One for each bare view."""
    encoders = [
        models.encoder(settings, view, memory.manifest.views[view].encoder if memory else None)
        for view in range(len(settings.encoders))
    ]
    for index, view in enumerate(memory.views) if memory and memory.manifest.classes else ():
        assert memory
        check_fit(view, encoders[memory.manifest.backbone_of(index)])
    return encoders


def _new(settings: Settings, models: Models) -> Memory:
    records = [ViewRecord(encoder=e.record, prototypes="solved") for e in encoders_of(None, settings, models)]
    records[0].prototypes = settings.prototypes
    return Memory(Manifest(settings=settings, views=records), [View() for _ in records])


def _fit(
    memory: Memory,
    examples: Iterable[Example],
    intake: Intake,
    settings: Settings,
    models: Models,
    team: Team,
    random: Random,
    abstraction: Abstracter | None,
) -> Findings:
    manifest, labels, known = memory.manifest, intake.vocabulary.names, len(memory.manifest.classes)
    manifest.settings, objective = settings, None
    if settings.abstracts:
        seed = f"{settings.seed}/{manifest.lessons}"
        objective = Objective.resumed(settings, abstraction, manifest.buffer, seed, models)

    def described() -> Iterator[Example]:
        for example in track(examples, "Describing", count(examples)):
            item, label = example.item, labels[example.category]
            if isinstance(item, Picture) and len(manifest.scenarios.get(label, ())) < settings.descriptions:
                manifest.scenarios.setdefault(label, []).append(models.describe(settings, item, label))
            yield example

    if settings.prototypes == "trained":
        trained.check([], len(intake.added))
    stream = examples
    if settings.descriptions and team.leads:
        stream = list(described()) if isinstance(examples, list) else described()
    task = Task(stream, count(stream), encoders_of(memory, settings, models), random, objective, team)
    held = solved.fit(memory, task)
    if not (intake.added and team.leads):
        return Findings()
    if settings.prototypes == "trained":  # Each step needs the one before, so the leader takes them all.
        trained.fit(memory, task)
    if objective:
        manifest.buffer = objective.stored_buffer()
    memory.seen = intake.seen()
    manifest.classes = {label: manifest.classes.get(label, 0) + intake.added[label] for label in labels}
    manifest.lessons += 1
    consolidate(memory, task, models)
    if held is None or settings.prototypes == "trained":
        return Findings()
    reflection = Reflection(memory, task, held, known)
    trial = try_adapter(memory, task, held, reflection, known)
    return reflection.findings(trial, reflection.audition(models))
