"""The public object. Heavy libraries are imported by the verbs that need them, so `info` stays quick."""

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from srcis.errors import DataError, SettingsError
from srcis.memory.manifest import Change, LanguageManifest
from srcis.memory.store import Store
from srcis.results import LanguageLesson, Likelihood
from srcis.settings import LanguageSettings
from srcis.team import Team

if TYPE_CHECKING:
    from srcis.aat.abstraction import Abstracter
    from srcis.data.texts import Example
    from srcis.lm.pupil import Pupil
    from srcis.models.shelf import Models


class LanguageModel:
    """Opens the memory in the directory `memory`. A new one is written by the first `learn`.

    `settings` and the TOML file `config` override the defaults or the stored settings; `learn` stores them.
    `models` chooses the device and precision.
    """

    def __init__(
        self,
        memory: str | os.PathLike[str],
        *,
        config: str | Path | None = None,
        models: "Models | None" = None,
        **settings: Any,
    ) -> None:
        self._store = Store(memory, LanguageManifest)
        self.path = self._store.path
        self._given = LanguageSettings.given(config, settings)
        self._models = models
        self._loaded: tuple[Pupil, dict[str, str]] | None = None
        """With the files that it holds the content of."""
        _ = self.settings  # A wrong directory or setting is refused at once.

    @property
    def settings(self) -> LanguageSettings:
        manifest = self._store.manifest()
        return manifest.settings.revised(self._given) if manifest else LanguageSettings.of(self._given)

    @property
    def models(self) -> "Models":
        from srcis.models.shelf import Models

        self._models = self._models or Models()
        return self._models

    def learn(
        self,
        data: "str | os.PathLike[str] | Iterable[Example]",
        *,
        text_column: str | None = None,
        prompt_column: str | None = None,
        abstraction: "Abstracter | None" = None,
    ) -> LanguageLesson:
        """Trains on texts, in their order. If it fails, the memory stays as it was.

        `data` is a table, a folder of `.txt` files, or a list of examples. `abstraction` takes the place of the
        one in the settings.
        """
        from srcis.data.texts import as_texts, read_texts

        started, team = time.perf_counter(), Team.launched()
        if isinstance(data, str | os.PathLike):
            texts = read_texts(data, text_column, prompt_column=prompt_column)
        elif not (texts := [text.parted() for text in as_texts(data, text_column, prompt_column)]):
            raise DataError("There are no texts to learn. Give at least one.")

        import torch

        from srcis.aat.objective import Objective
        from srcis.lm.lesson import teach

        with team.at_work():
            writing = self._store.writing() if team.leads else nullcontext()
            with writing, torch.inference_mode(False), torch.enable_grad():
                team.everyone(None)  # The leader has the lock.
                team.agree((self._store.stamp(), [text.whole for text in texts]), "memory and data")
                settings = self.settings
                with self._changing() as pupil:
                    manifest = self._store.manifest() or LanguageManifest(settings=settings, model=pupil.model.record)
                    seed = f"{settings.seed}/{manifest.steps}"
                    objective = Objective.resumed(settings, abstraction, manifest.buffer, seed, self.models)
                    outcome = teach(pupil, objective, texts, settings, team)
                    if team.leads:
                        manifest.settings, manifest.buffer = settings, objective.stored_buffer()
                        self._commit(manifest, pupil, len(texts), outcome.steps)
            return LanguageLesson(len(texts), *team.leader_has(outcome), seconds=time.perf_counter() - started)

    def _commit(self, manifest: LanguageManifest, pupil: "Pupil", texts: int, steps: int) -> None:
        from srcis.lm.publishing import published

        manifest.lessons += 1
        manifest.texts += texts
        manifest.steps += steps
        parts, change = pupil.to_parts(), Change(action="learn", examples=texts)
        self._store.commit(manifest, parts, change, undoable=False, publish=partial(published, pupil, parts["weights"]))
        self._loaded = pupil, manifest.files

    def ask(self, prompt: str, *, max_tokens: int = 64) -> str:
        """The model's answer to a question, or its continuation of a text."""
        from srcis.data.texts import Text

        self._store.existing_manifest()
        if not isinstance(prompt, str) or not prompt.strip():
            raise DataError(f"The prompt is {prompt!r:.80}. Give a question, or the start of a text.")
        if max_tokens < 1:
            raise SettingsError("The answer needs at least one token. Raise --max-tokens.")
        pupil = self._pupil()
        return pupil.model.continuation(pupil.framed(Text("", prompt)).prompt, max_tokens)

    def score(self, examples: "Iterable[Example]") -> list[Likelihood]:
        """How likely each example's `text` is after its `prompt`. Before any `learn`, under the pretrained model."""
        from srcis.data.texts import as_texts

        texts = as_texts(examples)
        return list(self._pupil().likelihoods(texts, end=False))

    def loss_surface(self, examples: "Iterable[Example]", size: int = 5) -> list[list[float]]:
        """The examples' mean loss on a `size` × `size` plane from the pretrained weights (left) to the learned."""
        from srcis.data.texts import as_texts
        from srcis.lm.pupil import Pupil
        from srcis.lm.surface import loss_surface

        manifest, settings = self._store.existing_manifest(), self.settings
        if size < 2 or not (texts := as_texts(examples)):
            raise SettingsError("A loss surface needs at least one text, and at least two points a side.")
        with self._changing() as pupil:
            if settings.tuning == "full":
                start = Pupil(settings, manifest.model, self.models.runtime).weights
            else:  # With A as it is, the weights are linear in B.
                start = {name: 0 * weight for name, weight in pupil.weights.items() if ".lora_B." in name}
            return loss_surface(pupil, start, pupil.tokens(texts, end=True), size, settings.seed)

    def info(self) -> dict[str, Any]:
        """What the memory holds, as plain data."""
        manifest, size = self._store.checked()
        return {
            **manifest.model_dump(mode="json", exclude={"files", "buffer", "previous", "serial"}),
            "bytes": size,
            "stored_texts": len(manifest.buffer.texts),
        }

    @contextmanager
    def _changing(self) -> "Iterator[Pupil]":
        """A pupil whose weights will no longer be the stored ones."""
        pupil, self._loaded = self._pupil(to_learn=True), None
        yield pupil

    def _pupil(self, *, to_learn: bool = False) -> "Pupil":
        """The model in its stored state, read again if that has changed."""
        from srcis.lm.pupil import Pupil

        def wanted(manifest: LanguageManifest | None) -> dict[str, str]:
            files = manifest.files if manifest else {}
            return {part: file for part, file in files.items() if to_learn or part == "weights"}

        def restored(manifest: LanguageManifest | None, read: Any) -> tuple[Pupil, dict[str, str]]:
            pupil = Pupil(self.settings, manifest.model if manifest else None, self.models.runtime)
            if manifest:
                pupil.restore(read, to_learn=to_learn)
            return pupil, wanted(manifest)

        manifest = self._store.manifest()
        held = self._loaded[1] if self._loaded else None
        if not self._loaded or held is None or bool(held) != bool(manifest) or wanted(manifest).items() - held.items():
            self._loaded = None  # Frees the old model first.
            self._loaded = self._store.read(restored) if manifest else restored(None, None)
        return self._loaded[0]
