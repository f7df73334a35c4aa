"""The settings of a classifier's memory."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import model_validator

from srcis.errors import SettingsError
from srcis.settings.abstraction import AbstractionSettings
from srcis.settings.base import NONE, Commas, ModelName, setting

Step = Literal["views", "names", "adapters", "reasoner"]
STEPS = get_args(Step)
VIT = "google/vit-base-patch16-224"
"""The backbone of the papers."""
LARGEST_SIZE = 1036
ONLY_ADAPTERS = "Abstraction and the buffer are for training on texts: pass `--recipe paper`."


class Settings(AbstractionSettings):
    """How a memory learns and answers. The defaults here are the `default` recipe's, for images."""

    recipe: Literal["default", "paper"] = setting(
        "default", "General", "The set of defaults for all other settings.", fixed=True
    )
    inputs: Literal["images", "texts"] = setting(
        "images",
        "General",
        "What the memory classifies. The first lesson's data decides, unless this does.",
        fixed=True,
    )
    backbone: ModelName = setting(
        "facebook/dinov2-with-registers-base",
        "General",
        "A ViT, DINOv2, SigLIP or sentence encoder, by name or folder. Name one to use only that.",
    )
    other_backbones: Annotated[tuple[ModelName, ...], Commas] = setting(
        ("google/siglip-base-patch16-224",),
        "General",
        "More encoders, comma-separated, or 'none'. Each learns every example, and looks at hard cases.",
        max_length=7,
    )
    lead: Literal["evidence", "backbone"] = setting(
        "evidence", "General", "Which encoder answers first: the best on held-out examples, or the backbone."
    )
    effort: float = setting(
        0.8, "General", "Solved: speed (0) or accuracy (1). An answer less sure than this is checked.", ge=0, le=1
    )
    unknown_share: float = setting(
        0.005, "General", "Flag an input that is less familiar than all but this share of known ones.", ge=0, le=1
    )
    framing: Literal["whole", "crop"] = setting(
        "whole", "General", "Show the encoder the whole frame, or its central 7/8.", fixed=True
    )
    dinov2_size: int = setting(
        196, "General", "The side, in pixels, at which DINOv2 sees an image.", fixed=True, ge=14, le=LARGEST_SIZE
    )
    case_variants: Literal["refuse", "merge", "keep"] = setting(
        "refuse", "General", "What to do with labels that differ only in letter case."
    )
    seed: int = setting(0, "General", "Seed of every random choice.", ge=0, lt=2**32)

    prototypes: Literal["solved", "trained"] = setting(
        "solved", "Learning", "Solve prototypes in closed form, or train them online.", fixed=True
    )
    shrinkage: float = setting(
        2.0, "Learning", "Solved: examples' worth of spherical prior for each direction of variation.", ge=0.001
    )
    adapt_below: float = setting(
        0.85, "Learning", "Solved: try an adapter where new classes are told apart less often than this.", ge=0, le=1
    )
    features: int = setting(
        0, "Learning", "Solved: random features make up the encoder's to this number.", fixed=True, ge=0, le=16384
    )
    prototype_start: Literal["mean", "random"] = setting(
        "mean", "Learning", "Trained: a new prototype starts at its class's mean direction, or at random."
    )
    lora_rank: int = setting(0, "Learning", "Trained: rank of the LoRA; 0 for none.", fixed=True, ge=0, le=1024)
    lora_targets: Annotated[tuple[str, ...], Commas] = setting(
        ("q_proj", "v_proj"), "Learning", "Layers that get LoRA, comma-separated; empty for all.", fixed=True
    )
    adapters: Literal["per-task", "running"] = setting(
        "per-task", "Learning", "A new LoRA for each task, or one that goes on training.", fixed=True
    )
    learning_rate: float = setting(1e-3, "Learning", "Trained: Adam's step size.", gt=0)
    batch_size: int = setting(10, "Learning", "Trained: examples in a step.", ge=2)
    epochs: int = setting(1, "Learning", "Trained: passes over a task.", ge=1)
    temperature: Literal["formula", "prose", "off"] = setting(
        "formula",
        "Learning",
        "Trained: adapt class temperatures as Eq. 8 is printed, as it is described, or not.",
    )
    kappa: float = setting(1.2, "Learning", "Trained: the highest class temperature (κ).", gt=1)

    descriptions: int = setting(0, "Restructuring", "Images of each class to describe in words (m).", ge=0)
    generator: ModelName = setting(
        NONE, "Restructuring", "A diffusers text-to-image pipeline, by name or folder, or 'none'."
    )
    generator_steps: int = setting(30, "Restructuring", "Denoising steps for a replayed image.", ge=1)
    replays: int = setting(100, "Restructuring", "Images or stored texts replayed after each task (N).", ge=2)
    merge_epochs: int = setting(1, "Restructuring", "Passes over the replayed images to fit α.", ge=0)
    merge_learning_rate: float = setting(0.05, "Restructuring", "Adam's step size for α.", gt=0)
    period: int = setting(3, "Restructuring", "Short-term memory resets at this many adapters (e).", ge=2)

    beta: float = setting(0.01, "Switch", "Trained: rate of the moving averages of experience (β).", gt=0, le=1)
    experience_start: Literal["average", "first-batch"] = setting(
        "first-batch", "Switch", "Trained: experience starts as a plain average of 1/β batches, or as the first batch."
    )
    gamma: float = setting(
        1.28, "Switch", "Trained: escalate this many deviations below the usual confidence (γ).", ge=0
    )

    steps: Annotated[tuple[Step, ...], Commas] = setting(
        STEPS, "Slow path", "The steps that may be taken, where they help, comma-separated."
    )
    reasoner: ModelName = setting(
        "HuggingFaceTB/SmolVLM-500M-Instruct", "Slow path", "A multimodal chat model, by name or folder, or 'none'."
    )
    top_k: int = setting(5, "Slow path", "Classes offered to the multimodal model (K).", ge=2, le=26)
    auditions: int = setting(
        6, "Slow path", "Solved: the most hard cases of a lesson on which the multimodal model is tested.", ge=0
    )

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        if self.backbone == NONE:
            raise ValueError("a memory needs a backbone")
        if self.lora_rank and self.prototypes != "trained":
            raise ValueError("lora_rank needs prototypes = 'trained', as in the paper recipe")
        if self.generator != NONE and self.prototypes != "trained":
            raise ValueError("a generator merges adapters, which only the paper recipe has: set recipe = 'paper'")
        if self.replays_scenarios and not self.descriptions:
            raise ValueError("a generator needs descriptions: set descriptions above 0, or generator = 'none'")
        if self.inputs == "texts" and (self.reasoner, self.generator, self.descriptions) != (NONE, NONE, 0):
            raise ValueError("reasoner, generator and descriptions are for images; texts have other_backbones")
        usual = AbstractionSettings().model_dump() | _PRESETS.get(self.inputs, {})
        changed = [name for name in AbstractionSettings.model_fields if getattr(self, name) != usual[name]]
        if changed and not self.abstracts:
            raise ValueError(f"{changed[0]} has no effect here. {ONLY_ADAPTERS.rstrip('.')}")
        return self

    @property
    def abstracts(self) -> bool:
        """Whether training follows the abstraction objective."""
        return self.inputs == "texts" and self.prototypes == "trained"

    @property
    def encoders(self) -> tuple[str, ...]:
        return tuple(name for name in dict.fromkeys((self.backbone, *self.other_backbones)) if name != NONE)

    @property
    def replays_scenarios(self) -> bool:
        """Whether there are adapters to merge, and a generator to merge them with."""
        return bool(self.lora_rank) and self.adapters == "per-task" and self.generator != NONE

    @classmethod
    def presets(cls) -> Mapping[str, Mapping[str, Any]]:
        return _PRESETS

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        presets = [_PRESETS.get(str(given.get(name)), {}) for name in ("recipe", "inputs")]
        if "backbone" in given:
            presets.append({"other_backbones": (), "lead": "backbone"})
        return super().of({name: value for layer in (*presets, given) for name, value in layer.items()})

    def revised(self, given: Mapping[str, Any]) -> Self:
        new = super().revised(given)
        if len(new.encoders) != len(self.encoders):
            raise SettingsError(
                f"This memory was learned with {len(self.encoders)} encoder(s), and other_backbones can't be added or "
                "taken away. Pass --fast to answer with one, or start another memory."
            )
        return new


_PRESETS: dict[str, dict[str, Any]] = {
    "paper": {
        "backbone": VIT,
        "other_backbones": (),
        "lead": "backbone",
        "framing": "crop",
        "prototypes": "trained",
        "lora_rank": 32,
        "descriptions": 3,
        "generator": "stabilityai/stable-diffusion-xl-base-1.0",
    },
    "texts": {
        "backbone": "sentence-transformers/all-MiniLM-L6-v2",
        "other_backbones": ("sentence-transformers/all-mpnet-base-v2",),
        "lead": "backbone",
        "features": 4096,
        "lora_targets": (),
        "local_replay": 1,
        "descriptions": 0,
        "generator": NONE,
        "reasoner": NONE,
    },
}
