"""What held-out examples have shown, in a form that holds none of them."""

import statistics
from collections.abc import Sequence
from functools import cached_property
from typing import Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

COMPARABLE = 0.7
"""Nearness among less than this share of the classes is on another scale."""
MOST_CHANCE, _TRUSTED_EXAMPLES = 0.2, 10
_MOST_VALUES, _FEWEST_VALUES = 400, 10
_NARROWEST_KERNEL = 0.005


class Evidence(BaseModel):
    """The weights w of one step's opinions. The held-out loss so far is about ½ wᵀ curvature w − pullᵀ w."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    weights: list[float] = []
    """0 for an opinion that is not worth asking for."""
    curvature: list[list[float]] = []
    pull: list[float] = []
    loss: float = 0.0
    wrong: float = Field(default=0.0, ge=0)
    """The number of labels that no weights explain, as if they were drawn at random."""
    examples: float = Field(default=0.0, ge=0)
    """Like the four above, it fades as later lessons come."""

    @model_validator(mode="after")
    def _square(self) -> Self:
        if {len(self.curvature), len(self.pull), *map(len, self.curvature)} != {len(self.weights)}:
            raise ValueError("the weights and their evidence differ in number")
        return self

    @property
    def chance(self) -> float:
        """The share of such labels."""
        return min(self.wrong / (self.examples + _TRUSTED_EXAMPLES), MOST_CHANCE)

    def mended(self, share: float) -> Self:
        """After that share of all labels was put right."""
        return self.model_copy(update={"wrong": max(self.wrong - share * self.examples, 0)})

    @property
    def helps(self) -> bool:
        """Of a step that refines an answer: whether its own opinion, which comes last, has any weight."""
        return any(self.weights[-1:])


class Usual(BaseModel):
    """How near the latest held-out examples were to the class that was chosen for them."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    values: tuple[float, ...] = Field(default=(), max_length=_MOST_VALUES)

    def after(self, values: Sequence[float], kept: float = 1.0) -> Usual:
        """With more values, and only the latest share `kept` of the earlier ones."""
        earlier = self.values[round((1 - kept) * len(self.values)) :]
        return Usual(values=(*earlier, *(round(value, 3) for value in values))[-_MOST_VALUES:])

    @cached_property
    def kernel(self) -> float | None:
        """The width to which each value is blurred (Scott's rule), to make no sharp edge. None while too few."""
        if len(self.values) < _FEWEST_VALUES:
            return None
        return max(statistics.stdev(self.values) * len(self.values) ** -0.2, _NARROWEST_KERNEL)
