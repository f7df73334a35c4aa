"""The JSON half of a memory. Reading it needs neither torch nor the tensors."""

import time
from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt, StringConstraints, model_validator

from srcis.errors import some_of
from srcis.memory.buffer import Buffer
from srcis.memory.evidence import Evidence, Usual
from srcis.memory.experience import Experience
from srcis.models.record import EncoderRecord, ModelRecord
from srcis.settings import NONE, LanguageSettings, Settings

FORMAT_VERSION = 1
_LABELS_A_CHANGE = 3


class Change(BaseModel):
    """One line of the history."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    action: Literal["learn", "relabel", "rename", "merge", "forget", "settings", "undo", "repair", "share"]
    time: str = Field(default_factory=lambda: time.strftime("%Y-%m-%d %H:%M:%S %z"))
    examples: NonNegativeInt = 0
    classes: NonNegativeInt = 0
    labels: tuple[str, ...] = ()
    """The first few of those classes. For a renaming or a merge, the old label and the new."""

    @classmethod
    def of(cls, action: Any, examples: int, labels: Sequence[str]) -> Change:
        return cls(action=action, examples=examples, classes=len(labels), labels=tuple(labels[:_LABELS_A_CHANGE]))

    @property
    def details(self) -> str:
        if self.action in ("rename", "merge"):
            return " to ".join(self.labels)
        named = f" ({some_of(self.labels)}{', …' * (self.classes > len(self.labels))})" * bool(self.labels)
        return f"{self.examples} example(s)" * bool(self.examples) + f" of {self.classes} class(es){named}" * bool(
            self.classes
        )

    def __str__(self) -> str:
        return f"{self.action} {self.details}".strip() + f", at {self.time}"


class ViewRecord(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, defer_build=True)

    encoder: EncoderRecord
    prototypes: Literal["solved", "trained"]
    adapts: NonNegativeInt | None = None
    """For an adapter that passed its trial, the view whose encoder it is on."""
    first_class: NonNegativeInt = 0
    """Such an adapter lacks the classes that came before it."""
    trained_on: list[NonNegativeInt] = []
    """The classes whose examples trained it."""
    evidence: Evidence = Field(default_factory=Evidence)
    """The weight of a bare view that answers alone, or those of the answer so far and of an adapter's view."""
    usual: Usual = Field(default_factory=Usual)


class BaseManifest(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, defer_build=True)

    format_version: int = FORMAT_VERSION
    lessons: int = Field(default=0, ge=0)
    buffer: Buffer = Field(default_factory=Buffer)
    files: dict[str, Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}\.safetensors$")]] = {}
    """The file of each part. It is named after its SHA-256, so the name is also the checksum."""
    serial: NonNegativeInt = 0
    """The number of commits."""
    history: list[Change] = []
    previous: Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}\.json$")] | None = None
    """The manifest of the state before, if the last change can be undone."""


class LanguageManifest(BaseManifest):
    kind: Literal["language model"] = "language model"
    settings: LanguageSettings
    model: ModelRecord
    texts: int = Field(default=0, ge=0)
    steps: int = Field(default=0, ge=0)


class Manifest(BaseManifest):
    kind: Literal["classifier"] = "classifier"
    settings: Settings
    views: list[ViewRecord] = Field(min_length=1, max_length=16)
    lead: NonNegativeInt = 0
    """The view that answers first."""
    together: Evidence = Field(default_factory=Evidence)
    """A weight for each bare view."""
    nearness: Evidence = Field(default_factory=Evidence)
    """A weight for each bare view's nearness. The view that best tells classes apart need not best tell strangers."""
    names: Evidence = Field(default_factory=Evidence)
    reasoner: Evidence = Field(default_factory=Evidence)
    auditioned: str = ""
    """The multimodal model that the evidence is about."""
    usual: Usual = Field(default_factory=Usual)
    """After the other views and the names."""
    next_trial: NonNegativeInt = 0
    """After an adapter has failed its trial, no other is tried until the memory has so many examples."""
    classes: dict[str, PositiveInt] = {}
    """Label to number of examples, in the order of the prototypes."""
    confidence: Experience = Field(default_factory=Experience)
    """Of trained prototypes."""
    scenarios: dict[str, list[str]] = {}
    short_term_adapters: int = Field(default=0, ge=0)
    merge_weights: list[float] = []
    """α of the latest restructuring."""
    for_sharing: bool = False
    """It has only what prediction needs."""

    @model_validator(mode="after")
    def _views_fit(self) -> Self:
        bare = len(self.settings.encoders)
        if [view.adapts is None for view in self.views].count(True) != bare or any(
            view.adapts is None or view.adapts >= bare for view in self.views[bare:]
        ):
            raise ValueError("its views and its encoders differ")
        if self.lead >= bare or {len(self.together.weights), len(self.nearness.weights)} - {0, bare}:
            raise ValueError("its weights and its encoders differ")
        if min(self.nearness.weights, default=1) <= 0:
            raise ValueError("a weight of nearness is not above zero")
        if any(max([view.first_class, *view.trained_on]) > len(self.classes) for view in self.views):
            raise ValueError("its views and its classes differ")
        return self

    def summary(self, size: int) -> dict[str, Any]:
        """What `info` shows."""
        encoders = zip(self.settings.encoders, self.views, strict=False)
        return {
            "format_version": self.format_version,
            "kind": self.kind,
            "classes": self.classes,
            "bytes": size,
            "lessons": self.lessons,
            "history": [{**change.model_dump(mode="json"), "details": change.details} for change in self.history],
            "can_undo": self.previous is not None,
            "for_sharing": self.for_sharing,
            "encoders": [{"name": name, **view.encoder.model_dump(mode="json")} for name, view in encoders],
            "steps": self.steps,
            "stored_texts": len(self.buffer.texts),
            "experience": self.confidence.model_dump(),
            "adapters": {
                "short_term": self.short_term_adapters,
                "long_term": sum(part.startswith("long-term") for part in self.files),
                "alpha": self.merge_weights,
            },
            "scenarios": self.scenarios,
            "settings": self.settings.model_dump(mode="json"),
        }

    def backbone_of(self, view: int) -> int:
        """The place of a view's encoder in the settings."""
        adapts = self.views[view].adapts
        return view if adapts is None else adapts

    def alone(self, view: int) -> dict[int, float]:
        """The weight of a bare view that answers without the others."""
        return {view: next(iter(self.views[view].evidence.weights), 1.0)}

    @property
    def trusts_reasoner(self) -> bool:
        return self.reasoner.helps and self.auditioned == self.settings.reasoner

    @property
    def steps(self) -> dict[str, object]:
        """What takes part in an answer, in plain data."""
        names, allowed, total = self.settings.encoders, self.settings.steps, sum(self.panel.values())
        adapters = [view for view in self.views if view.adapts is not None and view.evidence.helps]
        asked = self.trusts_reasoner or self.settings.prototypes == "trained"
        return {
            "first": names[self.lead],
            "views": {names[view]: weight / total for view, weight in self.panel.items()},
            "names": "names" in allowed and self.names.helps,
            "adapters": len(adapters) * ("adapters" in allowed),
            "reasoner": "reasoner" in allowed and asked and self.settings.reasoner != NONE,
        }

    @property
    def panel(self) -> dict[int, float]:
        """The weight of each bare view that has a say in hard cases."""
        bare = len(self.settings.encoders)  # Trained prototypes give no held-out scores, so then all count alike.
        weights = {view: weight for view, weight in enumerate(self.together.weights or [1 / bare] * bare) if weight}
        return weights if weights.keys() - {self.lead} and "views" in self.settings.steps else self.alone(self.lead)
