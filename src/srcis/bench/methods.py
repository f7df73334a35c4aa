"""The methods that `bench` compares. All but the two frozen heads are settings of `Classifier`."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from srcis.bench.specs import variations
from srcis.settings import NONE, Settings
from srcis.settings.abstraction import AbstractionSettings
from srcis.settings.classifier import VIT

Evaluate = Literal["matrix", "slow-matrix", "last"]

REAL_IMAGES = "<real images>"
"""The generator behind `generator = "real"`, which only a benchmark has."""


@dataclass(frozen=True)
class _Kind:
    settings: Mapping[str, Any] = field(default_factory=dict)
    fast: bool = False
    joint: bool = False
    head: str | None = None


_PAPER = {"recipe": "paper"}
_FINE_TUNING = {**_PAPER, "adapters": "running", "temperature": "off", "prototype_start": "random"}
KINDS = {
    "default": _Kind(),
    "paper": _Kind(_PAPER),
    "paper-no-restructuring": _Kind({**_PAPER, "generator": NONE}),
    "paper-no-temperature": _Kind({**_PAPER, "temperature": "off"}),
    "paper-no-slow": _Kind(_PAPER, fast=True),
    "paper-no-lora": _Kind({**_PAPER, "lora_rank": 0}),
    "sequential": _Kind(_FINE_TUNING, fast=True),
    "joint": _Kind(_FINE_TUNING, fast=True, joint=True),
    "ncm": _Kind(fast=True, head="ncm"),
    "ranpac": _Kind(fast=True, head="ranpac"),
}
USUAL = ("default", "paper-no-restructuring", "ncm", "ranpac")
_PAPER_PARTS = ("prototypes", "lora_rank", "descriptions", "generator", *AbstractionSettings.model_fields)


@dataclass(frozen=True)
class Method:
    name: str
    settings: Settings
    fast: bool
    joint: bool
    head: str | None

    @property
    def upper_bound(self) -> bool:
        """Whether it replays real old images, which the paper's system does not have."""
        return self.settings.replays_scenarios and self.settings.generator == REAL_IMAGES

    @property
    def title(self) -> str:
        return self.name + " (upper bound: real images replayed)" * self.upper_bound


def parse_methods(specs: Iterable[str], shared: Mapping[str, Any]) -> list[Method]:
    """`shared` settings apply where a method leaves them open."""
    named = {name: (KINDS[kind], changes) for name, kind, changes in variations(specs, KINDS, Settings)}
    return [_method(name, kind, shared, changes) for name, (kind, changes) in named.items()]


def _method(name: str, kind: _Kind, shared: Mapping[str, Any], changes: Mapping[str, Any]) -> Method:
    given = {key: value for key, value in shared.items() if "recipe" in kind.settings or key not in _PAPER_PARTS}
    given |= {**kind.settings, **changes}
    if given.get("generator") == "real":
        given["generator"] = REAL_IMAGES
    if kind.head:
        given = ({} if given.get("inputs") == "texts" else {"backbone": VIT}) | given | {"other_backbones": ()}
    # Descriptions that no generator will read would only take time.
    settings = Settings.of({**given, "descriptions": 0, "generator": NONE})
    if settings.lora_rank and settings.adapters == "per-task" and given.get("generator") != NONE:
        settings = Settings.of(given)
    return Method(name, settings, kind.fast, kind.joint, kind.head)
