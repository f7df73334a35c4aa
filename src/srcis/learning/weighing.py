"""How much each opinion counts: logistic regression on held-out examples, one lesson at a time.

A lesson's loss is kept as the parabola that fits it at its best weights, so it still counts without its examples.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from srcis.memory.evidence import MOST_CHANCE, Evidence

_REMEMBERED_EXAMPLES = 1000
_LEAST_WEIGHT = 0.05
_NEWTON_STEPS, _HALVINGS = 30, 12
_LEAST_CHANCE = 1e-3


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

    earlier = Evidence(loss=kept * evidence.loss, wrong=kept * evidence.wrong, examples=kept * evidence.examples)
    weights = means
    for _ in range(_NEWTON_STEPS):
        trust, _ = _doubted(earlier, logits(weights).logsumexp(1), among.sum(1))
        bend, draw = parabola(weights)
        step = torch.linalg.solve(known_curvature + bend, known_pull + draw) - weights
        while total(weights + step) > total(weights):
            step /= 2
        weights = weights + step
        if step.abs().max() < 1e-3:
            break
    trust, counts = _doubted(earlier, logits(weights).logsumexp(1), among.sum(1))
    bend, draw = parabola(weights)
    return Evidence(
        weights=_worth_asking(known_curvature + bend, known_pull + draw, priors),
        curvature=(curvature + bend).tolist(),
        pull=(pull + draw).tolist(),
        loss=counts.loss,
        wrong=counts.wrong,
        examples=counts.examples,
    )


def _doubted(earlier: Evidence, losses: Tensor, choices: Tensor) -> tuple[Tensor, Evidence]:
    """(N,): the probability that each label was not drawn at random. Also the `earlier` counts, with these added.

    Their share is the one that gives itself back. Without it, one wrong label would flatten every answer.
    """
    low, high, examples = _LEAST_CHANCE, MOST_CHANCE, earlier.examples + len(losses)
    for _ in range(_HALVINGS):
        chance = math.sqrt(low * high)
        explained = math.log(1 - chance) - losses
        either = torch.logaddexp(explained, math.log(chance) - choices.double().log())
        trust = (explained - either).exp()
        wrong = earlier.wrong + float((1 - trust).sum())
        counts = Evidence(loss=earlier.loss - float(either.sum()), wrong=wrong, examples=examples)
        low, high = (chance, high) if counts.chance > chance else (low, chance)
    return trust, counts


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
