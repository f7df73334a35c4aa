"""A whole memory in RAM."""

from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from srcis.memory.manifest import Manifest
from srcis.memory.statistics import Statistics
from srcis.models.lora import Adapter


class Prototypes(NamedTuple):
    """Representation memory as the paper trains it: a class's score is ⟨ξ, weight⟩ + bias."""

    weight: Tensor
    """(C, D)"""
    bias: Tensor
    """(C,)"""
    temperature: Tensor
    """(C,): τ, which only training uses."""

    @classmethod
    def none(cls) -> Prototypes:
        return cls(*(torch.zeros(0) for _ in cls._fields))


class Directions(NamedTuple):
    """Solved prototypes: the cosine of x with a class is (⟨x, weight⟩ + bias) / |sketch x + sketch_bias|."""

    weight: Tensor
    """(C, D)"""
    bias: Tensor
    """(C,)"""
    sketch: Tensor
    """(S, D)"""
    sketch_bias: Tensor
    """(S,)"""
    centre: Tensor
    """(D,): the mean of the class means."""
    plain: Tensor
    """(C, D): the direction from there to each class, without whitening."""
    usual_plain: Tensor
    """(): the cosine that an example is expected to have with its own."""
    sharpness: Tensor
    """(): turns cosines into logits."""


class Names(NamedTuple):
    """What an encoder makes of the class names: a name's score is ⟨unit summary, weight⟩ + bias."""

    weight: Tensor
    """(C, W)"""
    bias: Tensor
    """(C,)"""
    usual: Tensor
    """(C,): the mean score of a class's own examples."""
    meaningful: Tensor
    """(C,): whether the name describes those examples."""


@dataclass
class View:
    """What has been learned through one encoder, bare or with one adapter."""

    prototypes: Prototypes | Directions = field(default_factory=Prototypes.none)
    statistics: Statistics | None = None
    projection: Tensor | None = None
    """(features, random features). It is stored, because a seed does not give the same numbers everywhere."""
    names: Names | None = None
    adapter: Adapter | None = None
    """Long-term memory."""


def nothing_seen() -> dict[str, Tensor]:
    return {"hashes": torch.zeros(0, dtype=torch.int64), "classes": torch.zeros(0, dtype=torch.int32)}


@dataclass
class Memory:
    manifest: Manifest
    views: list[View]
    """One for each encoder, and then one for each adapter that passed its trial."""
    short_term: list[Adapter] = field(default_factory=list)
    seen: dict[str, Tensor] = field(default_factory=nothing_seen)
    """The fingerprint and the class of each example."""
