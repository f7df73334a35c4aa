"""The JSON half of a memory. Reading it needs neither torch nor the tensors."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt, StringConstraints, model_validator

from srcis.memory.buffer import Buffer
from srcis.memory.evidence import Evidence, Usual
from srcis.memory.experience import Experience
from srcis.models.record import EncoderRecord, ModelRecord
from srcis.settings import NONE, LanguageSettings, Settings

FORMAT_VERSION = 1
TENSOR_FILE = r"[0-9a-f]{64}\.safetensors"
"""Named after its SHA-256, so the name is also the checksum."""


class ViewRecord(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, defer_build=True)

    encoder: EncoderRecord
    prototypes: Literal["solved", "trained"]
    adapts: NonNegativeInt | None = None
    """For an adapter that passed its trial, the view whose encoder it is on."""
    first_class: NonNegativeInt = 0
    """Such an adapter lacks the classes that came before it."""
    evidence: Evidence = Evidence()
    """The weight of a bare view that answers alone, or those of the answer so far and of an adapter's view."""
    usual: Usual = Usual()


class BaseManifest(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, defer_build=True)

    format_version: int = FORMAT_VERSION
    lessons: int = Field(default=0, ge=0)
    buffer: Buffer = Buffer()
    files: dict[str, Annotated[str, StringConstraints(pattern=f"^{TENSOR_FILE}$")]] = {}
    """The file of each part."""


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
    together: Evidence = Evidence()
    """A weight for each bare view."""
    names: Evidence = Evidence()
    reasoner: Evidence = Evidence()
    auditioned: str = ""
    """The multimodal model that the evidence is about."""
    usual: Usual = Usual()
    """After the other views and the names."""
    next_trial: NonNegativeInt = 0
    """After an adapter has failed its trial, no other is tried until the memory has so many examples."""
    classes: dict[str, PositiveInt] = {}
    """Label to number of examples, in the order of the prototypes."""
    confidence: Experience = Experience()
    """Of trained prototypes."""
    scenarios: dict[str, list[str]] = {}
    short_term_adapters: int = Field(default=0, ge=0)
    merge_weights: list[float] = []
    """α of the latest restructuring."""

    @model_validator(mode="after")
    def _views_fit(self) -> Self:
        bare = len(self.settings.encoders)
        if [view.adapts is None for view in self.views].count(True) != bare or any(
            view.adapts is None or view.adapts >= bare for view in self.views[bare:]
        ):
            raise ValueError("its views and its encoders differ")
        if self.lead >= bare or len(self.together.weights) not in (0, bare):
            raise ValueError("its weights and its encoders differ")
        return self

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
