"""Opinions weighed into answers. Learning does this with held-out opinions, and prediction with fresh ones."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from srcis.reasoning.fast import Opinion

_RUNNER_UP = 0.2


def together(opinions: Mapping[int, Opinion], weights: Mapping[int, float], near: Sequence[float] = ()) -> Opinion:
    """Views that know every class. The scores are now log-probabilities. `near` has other weights for nearness."""
    shares = {view: near[view] for view in weights} if near else weights
    scores, nearness = (
        torch.stack([weight * opinions[view][part] for view, weight in own.items()]).sum(0)
        for part, own in enumerate((weights, shares))
    )
    return Opinion(scores.log_softmax(1), nearness / sum(shares.values()))


def having_a_say(answers: Tensor, known: Tensor) -> Tensor:
    """(N, C): the classes among which a step that knows only some, (C,), may choose.

    It has no say where the answer is a class that it lacks, so it can never take a right answer from such a class.
    """
    return known & known[answers.argmax(1), None]


def top(answers: Tensor, count: int) -> Tensor:
    """(N, K): the likeliest classes, best first."""
    return answers.topk(min(count, answers.shape[1])).indices


def refined(answers: Tensor, scores: Tensor, among: Tensor, weights: Sequence[float]) -> Tensor:
    """Shares the probability of the classes `among` anew, with one weight for the answers and one for the scores.

    All are (N, C), and the answers are log-probabilities. The other classes keep theirs.
    """
    logits = (weights[0] * answers + weights[1] * scores).masked_fill(~among, -math.inf)
    mass = answers.masked_fill(~among, -math.inf).logsumexp(1, keepdim=True)
    return torch.where(among, logits.log_softmax(1) + mass, answers)


def nearness_of_the_best(opinion: Opinion) -> Tensor:
    """(N,). An input of no known class tends to be about as near to the runner-up."""
    nearness = opinion.nearness.gather(1, top(opinion.scores, 2))
    return nearness[:, 0] - _RUNNER_UP * nearness[:, 1:].sum(1)
