"""How much each opinion counts: logistic regression on held-out examples, one lesson at a time.

A lesson's loss is kept as the parabola that fits it at its best weights, so it still counts without its examples.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from srcis.memory.evidence import Evidence

_REMEMBERED_EXAMPLES = 1000
_LEAST_WEIGHT = 0.05
_NEWTON_STEPS = 30
_MOST_WRONG, _WRONG_BY_CHANCE = 0.2, 2


class Prior(NamedTuple):
    """What is expected of one opinion's weight."""

    mean: float
    deviation: float
    bar: float | None = None
    """The opinion is left out unless its weight is so many deviations above zero. None to keep it always."""


def weighed(
    evidence: Evidence, priors: Sequence[Prior], opinions: Tensor, among: Tensor, classes: Tensor, kept: float
) -> Evidence:
    """With (N, C, K) more opinions on the classes `among` (N, C). The share `kept` of the earlier evidence stays.

    An example whose class is not among them, or has no rival there, says nothing about the weights.
    """
    telling = among[torch.arange(len(classes)), classes] & (among.sum(1) > 1)
    opinions, among, classes = opinions[telling], among[telling], classes[telling]
    opinions = (opinions - opinions[torch.arange(len(classes)), classes, None]).where(among[..., None], 0)
    kept *= math.exp(-len(classes) / _REMEMBERED_EXAMPLES)
    means, deviations = torch.tensor([prior[:2] for prior in priors], dtype=torch.float64).T
    curvature = kept * torch.tensor(evidence.curvature or 0, dtype=torch.float64)
    pull = kept * torch.tensor(evidence.pull or 0, dtype=torch.float64)
    known_curvature, known_pull = curvature + torch.diag(deviations**-2), pull + means / deviations**2

    def logits(weights: Tensor) -> Tensor:
        return (opinions @ weights).masked_fill(~among, -math.inf)

    def total(weights: Tensor) -> float:
        return float(trust @ logits(weights).logsumexp(1) + weights @ (known_curvature @ weights / 2 - known_pull))

    def parabola(weights: Tensor) -> tuple[Tensor, Tensor]:
        shares = logits(weights).softmax(1)[..., None] * opinions
        expected = shares.sum(1)
        bend = (shares * trust[:, None, None]).flatten(0, 1).T @ opinions.flatten(0, 1) - expected.T * trust @ expected
        return bend, bend @ weights - trust @ expected

    weights = means
    for _ in range(_NEWTON_STEPS):
        trust, _ = _doubted(logits(weights).logsumexp(1), among.sum(1))
        bend, draw = parabola(weights)
        step = torch.linalg.solve(known_curvature + bend, known_pull + draw) - weights
        while total(weights + step) > total(weights):
            step /= 2
        weights = weights + step
        if step.abs().max() < 1e-3:
            break
    trust, loss = _doubted(logits(weights).logsumexp(1), among.sum(1))
    bend, draw = parabola(weights)
    return Evidence(
        weights=_worth_asking(known_curvature + bend, known_pull + draw, priors),
        curvature=(curvature + bend).tolist(),
        pull=(pull + draw).tolist(),
        loss=kept * evidence.loss + loss,
        examples=kept * evidence.examples + len(classes),
    )


def _doubted(losses: Tensor, choices: Tensor) -> tuple[Tensor, float]:
    """(N,): the probability that each label is right, where some share are drawn at random. Also the loss of all.

    The share is estimated too (by EM). Otherwise a few wrong labels would make every answer unsure.
    """
    wrong = losses.new_tensor(_MOST_WRONG)
    for _ in range(_NEWTON_STEPS):
        right = (1 - wrong).log() - losses
        either = torch.logaddexp(right, (wrong / choices).log())
        trust = (right - either).exp()
        wrong = (((1 - trust).sum() - _WRONG_BY_CHANCE) / max(len(losses), 1)).clamp(0, _MOST_WRONG)
    return trust, -float(either.sum())


def _worth_asking(curvature: Tensor, pull: Tensor, priors: Sequence[Prior]) -> list[float]:
    """The best weights, after leaving out one by one the opinions that miss their bar."""
    asked = list(range(len(priors)))
    while asked:
        covariance = torch.linalg.inv(curvature[asked][:, asked])
        weights = dict(zip(asked, (covariance @ pull[asked]).tolist(), strict=True))
        margins = [
            (weights[index] - max(bar * deviation, _LEAST_WEIGHT), index)
            for index, deviation in zip(asked, covariance.diagonal().sqrt().tolist(), strict=True)
            if (bar := priors[index].bar) is not None
        ]
        if not margins or min(margins)[0] > 0:
            break
        asked.remove(min(margins)[1])
    return [max(weights[index], _LEAST_WEIGHT) if index in asked else 0.0 for index in range(len(priors))]
