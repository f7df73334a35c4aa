"""The public object. Heavy libraries are imported by the verbs that need them, so `info` stays quick."""

import os
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from copy import copy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from srcis.data.labels import Vocabulary, clean_label
from srcis.data.streams import count
from srcis.errors import DataError, SettingsError, StoreError, UnreadableError
from srcis.memory.manifest import Change, Manifest
from srcis.memory.sharing import for_sharing
from srcis.memory.store import Store
from srcis.paths import replacing, writable
from srcis.progress import log, track
from srcis.results import Evaluation, Lesson, Prediction, Relabelling
from srcis.settings import NONE, Settings
from srcis.team import Team

if TYPE_CHECKING:
    import numpy as np

    from srcis.aat.abstraction import Abstracter
    from srcis.data.readers import Item
    from srcis.data.samples import Sample
    from srcis.memory.state import Memory
    from srcis.models.shelf import Models
    from srcis.reasoning.path import Reasoning


class Classifier:
    """Opens the memory in the directory `memory`, or at `hf://OWNER/NAME`. A new one is written by the first `learn`.

    `settings` and the TOML file `config` override the recipe's settings or the stored ones; `learn` stores
    them. `models` chooses the device and precision, and can be shared between classifiers.
    """

    def __init__(
        self,
        memory: str | os.PathLike[str],
        *,
        config: str | Path | None = None,
        models: "Models | None" = None,
        **settings: Any,
    ) -> None:
        self._store = Store(memory, Manifest)
        self.path = self._store.path
        self._given = Settings.given(config, settings)
        self._models, self._loading = models, threading.RLock()
        self._loaded: tuple[bytes | None, Reasoning] | None = None
        _ = self.settings  # A wrong directory or setting is refused at once.

    @property
    def settings(self) -> Settings:
        """Until the first `learn` has seen the data, they are for images unless they only suit texts."""
        try:
            return self._settings()
        except SettingsError as for_images:
            with suppress(SettingsError):
                return self._settings(inputs="texts")
            raise for_images from None

    def _settings(self, **found: str) -> Settings:
        manifest, given = self._store.manifest(), found | self._given
        return manifest.settings.revised(given) if manifest else Settings.of(given)

    @property
    def classes(self) -> dict[str, int]:
        """Label to number of examples learned."""
        manifest = self._store.manifest()
        return manifest.classes if manifest else {}

    @property
    def models(self) -> "Models":
        from srcis.models.shelf import Models

        with self._loading:
            self._models = self._models or Models()
        return self._models

    def learn(
        self,
        data: Any,
        labels: Iterable[Any] | None = None,
        *,
        text_column: str | None = None,
        label_column: str | None = None,
        abstraction: "Abstracter | None" = None,
        skip_unreadable: bool = False,
    ) -> Lesson:
        """Adds new classes, more examples of old ones, or both. If it fails, the memory stays as it was.

        `data` is a folder of class folders, a table, a data set, (input, label) pairs, or inputs beside `labels`. An
        image is a path, a Pillow image, an array or encoded bytes, and a text is a string. `abstraction` takes the
        place of the one in the settings.
        """
        started, team = time.perf_counter(), Team.launched()
        with team.at_work():
            inputs, samples = self._samples(data, labels, text_column, label_column)
            self._settings(inputs=inputs)
            from srcis.learning.loop import learn

            with self._changing(team) as stored:
                before, settings = stored and stored.manifest.settings, self._settings(inputs=inputs)
                options: dict[str, Any] = {"abstraction": abstraction, "skip_unreadable": skip_unreadable}
                memory, lesson = learn(stored, samples, settings, self.models, team, **options)
                if team.leads and (lesson.examples or settings != before):
                    taught = lesson.new_classes + lesson.extended_classes
                    change = Change.of("learn" if taught else "settings", lesson.examples, taught)
                    # Whoever turns the buffer down wants the texts gone, from the state before too.
                    self._commit(memory, change, undoable=not before or settings.buffer_size >= before.buffer_size)
            return replace(
                team.leader_has(replace(lesson, serial=memory.manifest.serial)), seconds=time.perf_counter() - started
            )

    def relabel(
        self,
        data: Any,
        labels: Iterable[Any] | None = None,
        *,
        text_column: str | None = None,
        label_column: str | None = None,
        learn_new: bool = False,
    ) -> Relabelling:
        """Moves examples that were learned under another label. They are given as to `learn`, with the right ones.

        With `learn_new`, those that the memory has not had are learned in the same change.
        """
        self._store.existing_manifest()
        _, samples = self._samples(data, labels, text_column, label_column)
        from srcis.learning.relabelling import relabel

        with self._changing() as memory:
            assert memory
            before, memory.manifest.settings = memory.manifest.classes, self.as_stored().settings
            outcome = relabel(memory, samples, self.models, learn_new=learn_new)
            if outcome.moved or outcome.learned:
                grown = [label for label, n in memory.manifest.classes.items() if n > before.get(label, 0)]
                action = "relabel" if outcome.moved else "learn"
                self._commit(memory, Change.of(action, outcome.moved + outcome.learned, grown))
        return replace(outcome, serial=memory.manifest.serial)

    def rename(self, old: object, new: object, *, merge: bool = False) -> None:
        """Gives a class another label. One that exists needs `merge`, and makes the two one class."""
        self.label(old)
        from srcis.learning.revision import rename

        with self._changing() as memory:
            assert memory
            old, (new, exists) = self.label(old), self.renamed(old, new)
            if exists and not merge:
                raise DataError(f"'{new}' is a class already. Pass `merge=True` to make it one with '{old}'.")
            if new != old:
                memory.manifest.settings = self.as_stored().settings
                rename(memory, old, new, self.models)
                self._commit(memory, Change(action="merge" if exists else "rename", labels=(old, new)))

    def forget(self, label: object) -> None:
        """Removes a class, with its descriptions, any adapter trained on it, and the state before. It is final.

        It may also be a class that only the state before has.
        """
        self._store.existing_manifest()
        from srcis.learning.revision import forget

        with self._changing() as memory:
            assert memory
            label = self.label(label, or_earlier=True)
            examples = memory.manifest.classes.get(label, 0)
            if list(memory.manifest.classes) == [label]:
                raise DataError(f"'{label}' is the only class. To forget it, delete the directory {self.path}.")
            change = Change(action="forget", examples=examples, classes=1)
            forget(memory, label, self.models)
            if examples:
                self._commit(memory, change, undoable=False)
            else:
                self._store.drop_earlier(memory.manifest, change)

    def undo(self, serial: int | None = None) -> Change:
        """Takes back the last change, and returns it. That is a change too, so a second `undo` restores it.

        With the `serial` of a lesson or a relabelling, it refuses if another change has come since.
        """
        return self._store.undo(serial)

    def as_stored(self) -> "Classifier":
        """The same memory without this object's overrides, but for where the encoders are. A new one keeps them."""
        other = copy(self)
        other._given = {
            k: v for k, v in self._given.items() if k in ("backbone", "other_backbones") or not self.classes
        }
        other._models, other._loaded = self.models, None
        return other

    def label(self, label: object, *, or_earlier: bool = False) -> str:
        """The learned class that `label` names, in any letter case unless the cases are kept apart."""
        manifest = self._store.existing_manifest()
        earlier = (or_earlier and self._store.earlier(manifest)) or manifest
        known = Vocabulary({**earlier.classes, **manifest.classes}, manifest.settings.case_variants)
        return known.existing(clean_label(label, "the class"))

    def renamed(self, old: object, new: object) -> tuple[str, bool]:
        """The label that `rename` would give, and whether another class has it."""
        others = Vocabulary(self.classes.keys() - {self.label(old)}, self.settings.case_variants)
        found = others.find(new := clean_label(new, "the class"))
        return (new, False) if found is None else (others.names[found], True)

    def predict(
        self, inputs: Any, *, fast: bool = False, text_column: str | None = None, skip_unreadable: bool = False
    ) -> Any:
        """A `Prediction` for one image or text, or a list of them for a list, a folder, a table or a data set.

        To a memory of texts a string is a text, and a file or folder is given as a `Path`. With `fast`, hard
        cases are not escalated. An image that can't be read raises `UnreadableError` once the others are answered.
        """
        results: list[Prediction | DataError] = []
        items, one = self._items(inputs, text_column)
        try:
            results += self._outcomes(items, fast, skip_unreadable)
        except UnreadableError as error:
            error.results = results
            raise
        answers = [result for result in results if isinstance(result, Prediction)]
        return next(iter(answers), None) if one else answers

    def stream(
        self, inputs: Any, *, fast: bool = False, text_column: str | None = None, skip_unreadable: bool = False
    ) -> Iterator[Prediction]:
        """Like `predict`, but yields each prediction when it is ready."""
        outcomes = self._outcomes(self._items(inputs, text_column)[0], fast, skip_unreadable)
        return (outcome for outcome in outcomes if isinstance(outcome, Prediction))

    def probabilities(self, inputs: Any, *, fast: bool = False, text_column: str | None = None) -> "np.ndarray":
        """(N, C): of every class for each input, in the order of `classes`."""
        items, _ = self._items(inputs, text_column)
        return self._reasoning().probabilities(items, fast=fast).numpy()

    def evaluate(
        self,
        data: Any,
        labels: Iterable[Any] | None = None,
        *,
        fast: bool = False,
        text_column: str | None = None,
        label_column: str | None = None,
        report: str | os.PathLike[str] | None = None,
        skip_unreadable: bool = False,
    ) -> Evaluation:
        """Scores the predictions for labelled data, given as to `learn`. A label never learned counts as wrong.

        `report` is an HTML file to write.
        """
        started, team = time.perf_counter(), Team.launched()
        with team.at_work():
            self._store.existing_manifest()
            file = writable(report) if report and team.leads else None
            _, samples = self._samples(data, labels, text_column, label_column)
            from srcis.evaluation import tallied

            self.models.expect(count(samples))
            tally = tallied(self._reasoning(), samples, team, fast=fast, skip_unreadable=skip_unreadable)
            result = tally.evaluation(time.perf_counter() - started)
            if file:
                from srcis.report import render

                with replacing(file) as draft:
                    draft.write_text(render(result, tally, self.path.name), encoding="utf-8", errors="replace")
            return team.leader_has(result)

    def export(self, file: str | os.PathLike[str], *, all_encoders: bool = False) -> dict[str, Any]:
        """Writes an ONNX model of the fast path, or of every step but the multimodal model. Returns its record."""
        self._store.existing_manifest()
        if (path := writable(file)).suffix.lower() != ".onnx":
            raise SettingsError(f"{path} does not end in .onnx. Name such a file.")
        from srcis.export import export

        return export(self._answering(), path, all_encoders=all_encoders)

    def share(self, folder: str | os.PathLike[str]) -> None:
        """Writes a new memory that gives the same answers, has only what they need, and can't learn."""

        def read(manifest: Manifest, part: Any) -> tuple[Manifest, dict[str, bytes]]:
            shared = for_sharing(manifest)
            return shared, {name: part(name) for name in shared.files}

        (manifest, parts), store = self._store.read(read), Store(folder, Manifest)
        with store.writing():
            if store.manifest():
                raise StoreError(f"{store.path} is a memory already. Name a new directory for the copy.")
            store.commit(manifest, parts, Change(action="share"), undoable=False)

    def info(self) -> dict[str, Any]:
        """What the memory holds, as plain data. Every file's checksum is checked."""
        manifest, size = self._store.checked()
        return manifest.summary(size)

    @contextmanager
    def _changing(self, team: Team = Team()) -> "Iterator[Memory | None]":  # noqa: B008
        """The stored memory, while nobody else can write."""
        import torch

        from srcis.memory.parts import from_parts

        with self._store.writing() if team.leads else nullcontext(), torch.inference_mode(False), torch.enable_grad():
            team.everyone(None)  # The leader has the lock.
            team.agree(self._store.stamp(), "memory")
            if (manifest := self._store.manifest()) and manifest.for_sharing:
                raise StoreError(f"{self.path} is a copy for sharing, which only predicts. Change the original.")
            yield self._store.read(partial(from_parts, to_learn=True)) if manifest else None

    def _commit(self, memory: "Memory", change: Change, *, undoable: bool = True) -> None:
        from srcis.memory.parts import to_parts

        self._store.commit(memory.manifest, to_parts(memory), change, undoable=undoable)

    def _samples(
        self, data: Any, labels: Iterable[Any] | None, text_column: str | None, label_column: str | None
    ) -> "tuple[str, Iterable[Sample]]":
        """Whether the data is of `images` or of `texts`, and its samples."""
        from srcis.data.given import samples_of

        expected = self.settings.inputs if self.classes or "inputs" in self._given else None
        return samples_of(data, labels, text_column, label_column, expected)

    def _items(self, inputs: Any, text_column: str | None) -> "tuple[Iterable[Item], bool]":
        from srcis.data.given import items_of

        manifest = self._reasoning().manifest if self._loaded else self._store.existing_manifest()
        items, one = items_of(inputs, text_column, manifest.settings.inputs)
        self.models.expect(count(items))
        return items, one

    def _outcomes(self, items: "Iterable[Item]", fast: bool, skip: bool) -> Iterator[Prediction | DataError]:
        from srcis.data.images import Unreadable

        reasoning = self._reasoning()
        outcomes = reasoning.predictions(items, fast=fast)
        return Unreadable(skip=skip).watched(
            track(outcomes, "Predicting", count(items), reasoning.manifest.settings.inputs)
        )

    def _answering(self) -> "Memory":
        """What prediction needs of the stored state, under this object's settings."""
        from srcis.memory.parts import from_parts

        memory = self._store.read(partial(from_parts, to_learn=False))
        stored = memory.manifest
        settings = stored.settings.revised(self._given)
        lead = stored.lead if settings.lead == "evidence" else 0
        memory.manifest = stored.model_copy(update={"settings": settings, "lead": lead})
        if settings.reasoner not in (stored.settings.reasoner, NONE) and settings.prototypes == "solved":
            log.warning(f"{settings.reasoner} is not asked, because no lesson has tested it. Give it to `learn`.")
        return memory

    def _reasoning(self) -> "Reasoning":
        """On one whole state, which is read again if it has changed."""
        from srcis.reasoning.path import Reasoning

        with self._loading:
            stamp = self._store.stamp()
            if self._loaded is None or self._loaded[0] != stamp:
                self._loaded = stamp, Reasoning(self._answering(), self.models)
            return self._loaded[1]
