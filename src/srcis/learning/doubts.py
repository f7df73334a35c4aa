"""Examples that look mislabelled."""

import math
from collections.abc import Sequence

from torch import Tensor
from torch.nn.functional import normalize

from srcis.memory.statistics import Statistics
from srcis.results import Suspect

# An example is pointed out where another class is so likely, and so many times likelier than its own.
_LEAST_CONFIDENCE, _LEAST_ODDS = 0.5, 30


def strangeness(statistics: Statistics, features: Tensor, classes: Tensor) -> Tensor:
    """(N,): how much nearer examples that were just added are to the mean of another class than of their own.

    It is rough, but needs no solving. So it picks, from a lesson of any size, those that are worth a proper look.
    """
    means, present = statistics.means.float(), statistics.counts > 0
    centre, left = means[present].mean(0), statistics.counts[classes, None] - 1
    units = normalize(features - centre)
    own = (units * normalize((statistics.sums[classes].float() - features) / left.clamp_min(1) - centre)).sum(1)
    others = (units @ normalize(means - centre).T).masked_fill_(~present, -1).scatter_(1, classes[:, None], -1)
    return others.amax(1) - own


def suspects(answers: Tensor, classes: Tensor, inputs: Sequence[str], labels: Sequence[str]) -> tuple[Suspect, ...]:
    """From (N, C) held-out log-probabilities, the worst first."""
    best, choices = answers.max(1)
    odds = best - answers.gather(1, classes[:, None])[:, 0]
    found = (odds > math.log(_LEAST_ODDS)) & (best > math.log(_LEAST_CONFIDENCE))
    return tuple(
        Suspect(inputs[at], labels[int(classes[at])], labels[int(choices[at])], round(float(best[at].exp()), 6))
        for at in odds.argsort(descending=True).tolist()
        if found[at]
    )
