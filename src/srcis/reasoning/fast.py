"""Fast reasoning: features scored against prototypes."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from srcis.memory.state import Directions, Names, View

_LINEAR_SHARE = 0.3
# Whitening takes out the ways in which known classes vary. So it brings their own inputs nearer, and strangers less.
# That gain over the plain cosine counts towards nearness, once there are enough classes to have a centre.
_PLAIN_SHARE, _HALF_AT_CLASSES = 0.55, 10
# An input unlike everything gains no nearness by its low plain cosine, which counts as this share of the usual.
_LEAST_PLAIN = 0.6
_NEARNESS_OF_A_NAME = 0.013


class Opinion(NamedTuple):
    """Both are (N, C)."""

    scores: Tensor
    """Logits."""
    nearness: Tensor
    """How much each input looks like each class, whatever the other classes are."""


def joined(features: Tensor) -> Tensor:
    """(..., R, W) to unit vectors (..., RW), in which every row weighs the same."""
    return normalize(features, dim=-1).flatten(-2) / math.sqrt(features.shape[-2])


def class_token(features: Tensor) -> Tensor:
    """(..., R, W) to the paper's ξ (..., W)."""
    return features[..., 0, :]


def readout(embedded: Tensor, projection: Tensor | None) -> Tensor:
    """(N, R, W) to the unit vectors (N, D) that prototypes are solved on.

    With a projection, the sizes of random projections come after the features. They let a border bend.
    """
    features = joined(embedded)
    if projection is None:
        return features
    sizes = (
        (features @ projection.to(features)).abs_().sub_(math.sqrt(2 / math.pi / len(projection)))
    )  # Less the usual.
    return torch.cat([features * math.sqrt(_LINEAR_SHARE), normalize(sizes, dim=-1) * math.sqrt(1 - _LINEAR_SHARE)], -1)


def summaries(features: Tensor, rows: int, width: int, *, lifted: bool) -> Tensor:
    """The encoder's own summary, at unit length, out of a `readout`. It is linear, so it also serves for means."""
    return features[..., :width] * math.sqrt(rows / (_LINEAR_SHARE if lifted else 1))


def scores(features: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """⟨ξ, p_w⟩ + p_b: (..., D) to (..., C)."""
    return features @ weight.T + bias


def of_cosines(cosines: Tensor, plain: Tensor, directions: Directions, first_class: int) -> Opinion:
    """The classes before `first_class`, which the view lacks, get zeros."""
    plain = plain.clamp_min(_LEAST_PLAIN * directions.usual_plain)
    parts = directions.sharpness * cosines, cosines - _PLAIN_SHARE / (1 + _HALF_AT_CLASSES / plain.shape[1]) * plain
    return Opinion(*(pad(part, (first_class, 0)) for part in parts))


def of_names(embedded: Tensor, names: Names) -> Opinion:
    """An input is nearer to a class if its name fits the input better than it fits the class's own examples."""
    fit = scores(normalize(class_token(embedded), dim=1), names.weight.to(embedded), names.bias)
    return Opinion(fit, _NEARNESS_OF_A_NAME * (fit - names.usual) * names.meaningful)


class Head:
    """From an encoder's features to a view's opinion. In float64, no answer depends on its batch."""

    def __init__(self, view: View, first_class: int, dtype: torch.dtype) -> None:
        self._prototypes = type(view.prototypes)(*(part.to(dtype) for part in view.prototypes))
        self._projection = None if view.projection is None else view.projection.to(dtype)
        self._first_class, self._dtype = first_class, dtype

    def __call__(self, embedded: Tensor) -> Opinion:
        own, embedded = self._prototypes, embedded.to(self._dtype)
        if isinstance(own, Directions):
            features = readout(embedded, self._projection)
            lengths = scores(features, own.sketch, own.sketch_bias).norm(dim=1, keepdim=True)
            plain = normalize(features - own.centre) @ own.plain.T
            return of_cosines(scores(features, own.weight, own.bias) / lengths, plain, own, self._first_class)
        features = class_token(embedded)
        return Opinion(scores(features, own.weight, own.bias), normalize(features) @ normalize(own.weight).T)
