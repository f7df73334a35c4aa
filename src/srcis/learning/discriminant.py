"""Prototypes in closed form: cosines in the space where every class is a round cloud.

The features are centred between the classes, and whitened by the shrunken scatter within them. A linear
discriminant would go on to measure distances there. Angles do better, because a new example, and above all one from
another day or camera, lies in its class's direction but not as far out as the examples that were learned.
"""

import math
from functools import cached_property, lru_cache

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from srcis.memory.state import Directions
from srcis.memory.statistics import CONDITION, Statistics

# Counts as one example's squared distance from its class mean, so that one example a class can be solved.
_PRIOR_SPREAD = 0.3
_SKETCH = 256
# With many classes and examples, logits of about this many times the cosine are calibrated. Fewer want less.
_SHARPNESS, _HALF_AT_CLASSES, _HALF_AT_EXAMPLES = 38.0, 3.0, 1.0
_LEAST_TRUE_SHARE = 0.5
_LONE_SHARE = 0.2
_LEAST_NOISE = 1e-3
_BLOCK = 1024


class Discriminant:
    """With scatter W, m degrees of freedom and mean variance σ², the metric is the inverse of W + νσ²I.

    ν is `shrinkage` times the number of directions in which the examples really vary, tr(W)² / tr(W²).
    """

    def __init__(self, statistics: Statistics, shrinkage: float) -> None:
        self._statistics, self._centre = statistics, statistics.means.mean(0)
        scatter = statistics.scatter.clone()
        width, freedom = len(scatter), float(statistics.freedom)
        lone, observed = (statistics.means - self._centre)[statistics.counts == 1].float(), freedom
        if len(lone) > freedom:  # With hardly any scatter yet, lone examples are the best sign of how examples vary.
            share = _LONE_SHARE * (1 - freedom / len(lone))
            scatter.addmm_(lone.T, lone, alpha=share).triu_()
            freedom, observed = freedom + share * len(lone), freedom + len(lone)
        diagonal = scatter.diagonal().double()
        spread = float(diagonal.sum())
        squares = 2 * float(scatter.norm(dim=1).double().square().sum()) - float(diagonal.square().sum())
        # m examples give tr(W²) a part tr(W)² / m by chance.
        directions = 1 / max(squares / spread**2 - 1 / observed, 1 / width) if spread > 1e-12 else width
        floor = max(shrinkage * directions * (spread + _PRIOR_SPREAD) / (freedom + 1) / width, spread / CONDITION)
        scatter.diagonal().add_(floor)
        self._factor = torch.linalg.cholesky(scatter.T)

        self._means = self._whitened(statistics.means - self._centre)
        self._sketch = self._pulled_back(_probes(width))
        leverage = min((width - floor * float(self._sketch.square().sum())) / max(freedom, 1), 0.95)
        self._noise = leverage / (1 - leverage) if observed else _PRIOR_SPREAD / floor
        """The squared distance of a new example from the mean of its class."""
        self._squares = self._means.square().sum(1)
        # One more coordinate, the same for all. Without it a class between two others would have no direction.
        self._lift = (float(self._squares.mean()) + max(self._noise, _LEAST_NOISE)) / len(self._means)

    def _whitened(self, rows: Tensor) -> Tensor:
        result: Tensor = torch.linalg.solve_triangular(self._factor.T, rows.float(), upper=True, left=False)
        return result.double()

    def _pulled_back(self, rows: Tensor) -> Tensor:
        """The rows whose products with features are those of `rows` with whitened features."""
        result: Tensor = torch.linalg.solve_triangular(self._factor, rows.float(), upper=False, left=False)
        return result.double()

    def _corrected(self, squares: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
        """What to add to a product with each class, and its length. All are (..., C).

        The mean of n examples is itself off by noise / n. That lengthens it, and draws the centre its way, and both
        would put a small class at a disadvantage.
        """
        errors, classes = self._noise / counts, counts.shape[-1]
        drawn = (errors - errors.mean(-1, keepdim=True)) / classes
        true = squares - errors * (1 - 1 / classes) + drawn
        lengths = (torch.maximum(true, _LEAST_TRUE_SHARE * squares) + self._lift).sqrt()
        return self._lift + drawn, torch.maximum(lengths, self._shortest * (squares + self._lift).sqrt())

    @cached_property
    def _shortest(self) -> Tensor:
        """(C,): the share of its length that a class keeps at least, so that it can't swallow a larger neighbour.

        Its cosine with that neighbour's mean may rise halfway to 1.
        """
        counts = self._statistics.counts
        units = normalize(pad(self._means, (0, 1), value=math.sqrt(self._lift))).float()
        nearest = torch.zeros(len(counts), dtype=torch.float64)
        for some in (counts < counts.max()).nonzero()[:, 0].split(_BLOCK):
            nearest[some] = (units[some] @ units.T * (counts > counts[some, None])).amax(1).double().clamp_min(0)
        return 2 * nearest / (1 + nearest)

    @cached_property
    def directions(self) -> Directions:
        counts, means = self._statistics.counts.double(), self._statistics.means
        (added, lengths), weight = self._corrected(self._squares, counts), self._pulled_back(self._means)
        classes, examples = len(counts), 1 / float((1 / counts).mean())
        apart = (means - self._centre).square().sum(1).mean()
        spread = (self._statistics.scatter.trace() + _PRIOR_SPREAD) / (self._statistics.freedom + 1)
        return Directions(
            weight=(weight / lengths[:, None]).float(),
            bias=((added - weight @ self._centre) / lengths).float(),
            sketch=pad(self._sketch, (0, 0, 0, 1)).float(),
            sketch_bias=pad(-self._sketch @ self._centre, (0, 1), value=math.sqrt(self._lift)).float(),
            centre=self._centre.float(),
            plain=normalize(means - self._centre).float(),
            usual_plain=(apart / (apart + spread)).sqrt().float(),
            sharpness=torch.tensor(_SHARPNESS / (1 + _HALF_AT_CLASSES / classes) / (1 + _HALF_AT_EXAMPLES / examples)),
        )

    def held_out_plain(self, features: Tensor, classes: Tensor, groups: Tensor) -> Tensor:
        """(N, C): like `held_out`, without whitening. Only the mean of the example's own class moves."""
        statistics, members = self._statistics, groups.float()
        if len(statistics.counts) == 1:  # It lies at the centre, in no direction.
            return torch.zeros(len(classes), 1, dtype=torch.float64)
        left = statistics.counts[classes] - members.sum(1)
        own = (statistics.sums[classes] - members @ features.float()) / left[:, None] - self._centre
        units = normalize(features - self._centre)
        cosines = units @ self.directions.plain.double().T
        return cosines.scatter(1, classes[:, None], (units * normalize(own)).sum(1, keepdim=True))

    def held_out(self, features: Tensor, classes: Tensor, groups: Tensor) -> Tensor:
        """(N, C): the cosines of learned examples, had each been left out with its row of the (N, N) `groups`.

        A group has the example itself, and perhaps others of its class, but never all. The means, the centre and the
        scatter are exact, by Woodbury's formula. νσ², the noise, the lift and the shortest lengths stay as they are.
        """
        residuals = self._whitened(features - self._statistics.means[classes])
        cross, between = residuals @ self._means.T, self._means[classes] @ self._means.T
        cosines = torch.zeros_like(cross)
        for category in classes.unique().tolist():
            own = classes == category
            gram = residuals[own] @ residuals[own].T
            cosines[own] = self._of_class(category, gram, cross[own], between[own][0], groups[own][:, own].double())
        # They get the error that the sketch gives to prediction, or known inputs would seem less usual than they are.
        exact = (residuals + self._means[classes]).square().sum(1) + self._lift
        sketched = ((features - self._centre) @ self._sketch.T).square().sum(1) + self._lift
        return cosines * (exact / sketched).sqrt()[:, None]

    def _of_class(self, category: int, gram: Tensor, cross: Tensor, between: Tensor, groups: Tensor) -> Tensor:
        """Every vector here is a class mean plus a mix of the S residuals, so only products are needed.

        `gram` (S, S) is of the residuals, `cross` (S, C) of those with the means, and `between` (C,) of its mean.
        """
        counts, classes = self._statistics.counts.double(), len(between)
        left = counts[category] - groups.sum(1, keepdim=True)
        shift = -groups / left  # The mix by which the class's mean moves.
        follows = (torch.arange(classes) == category).double() - 1 / classes  # The centre moves too.
        mix = torch.eye(len(groups)) - shift / classes  # The example, less its class's mean and the centre's move.

        at_example, at_shift = cross[:, category] + mix @ gram, shift @ gram
        products = between + mix @ cross + follows * (at_example * shift).sum(1, keepdim=True)
        example = between[category] + (mix * (cross[:, category] + at_example)).sum(1)
        squares = self._squares + 2 * follows * (shift @ cross) + follows**2 * (shift * at_shift).sum(1, keepdim=True)

        # The scatter loses the group, which lengthens every vector along its residuals.
        member, places = groups.topk(int(groups.sum(1).max()))
        pairs = member[:, :, None] * member[:, None, :]
        lost = pairs * (gram[places[:, :, None], places[:, None, :]] + 1 / counts[category])
        gain = torch.linalg.inv(torch.eye(places.shape[1]) - lost) * pairs
        at_example, at_means = (
            at_example.gather(1, places),
            cross[places] + at_shift.gather(1, places)[..., None] * follows,
        )
        stretched = gain @ at_means
        products += (at_example[:, :, None] * stretched).sum(1)
        example += torch.einsum("ij,ijk,ik->i", at_example, gain, at_example)
        squares += (at_means * stretched).sum(1)
        added, lengths = self._corrected(squares, torch.where(follows > 0, left, counts))
        return (products + added) / lengths / (example[:, None] + self._lift).sqrt()


@lru_cache(8)
def _probes(width: int) -> Tensor:
    """Rows that keep a vector's length to about 4%, so that prediction needs no (D, D) matrix."""
    rows = min(_SKETCH, width)
    basis: Tensor = torch.linalg.qr(torch.randn(width, rows, generator=torch.Generator().manual_seed(0))).Q
    return basis.T * math.sqrt(width / rows)
