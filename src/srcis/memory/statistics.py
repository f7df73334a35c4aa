"""Sums over examples. They add up in any order, and no example can be read back from a large class."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

CONDITION = 1e6
"""The most that float32 can factor, and well above the rounding in the scatter."""
_BLOCK = 512


@dataclass
class Statistics:
    counts: Tensor
    """(C,)"""
    sums: Tensor
    """(C, D), in float64."""
    scatter: Tensor
    """(D, D): the sum of (x − μ)(x − μ)ᵀ, each example about the mean of its class. Only the upper half is kept."""
    forgotten: int = 0
    """The degrees of freedom that classes which are gone have left in the scatter."""

    @classmethod
    def empty(cls, width: int) -> Statistics:
        return cls(
            torch.zeros(0, dtype=torch.int64), torch.zeros(0, width, dtype=torch.float64), torch.zeros(width, width)
        )

    @property
    def means(self) -> Tensor:
        return self.sums / self.counts[:, None].clamp_min(1)

    @property
    def freedom(self) -> int:
        return int((self.counts - 1).clamp_min(0).sum()) + self.forgotten

    def add(self, features: Tensor, classes: Tensor) -> Statistics:
        """Takes in (N, D) features of the (N,) classes. A class index may be a new one."""
        present, counts, sums, residuals = _grouped(features, classes)
        self._widen(int(present.max()) + 1)
        self._scatter_by(torch.cat([residuals, self._gaps(present, counts, sums)]), 1)
        self.counts[present] += counts
        self.sums[present] += sums
        return self

    def remove(self, features: Tensor, classes: Tensor) -> Statistics:
        """Takes out what `add` took in. Call `mend` after the last."""
        present, counts, sums, residuals = _grouped(features, classes)
        self.counts[present] -= counts
        self.sums[present] = (self.sums[present] - sums) * (self.counts[present, None] > 0)
        self._scatter_by(torch.cat([residuals, self._gaps(present, counts, sums)]), -1)
        return self

    def mend(self) -> None:
        """Features that were taken out at another precision leave negative variances, which become zero."""
        shifted = self.scatter.T + self.scatter.trace() / CONDITION / 2 * torch.eye(len(self.scatter))
        if not self.freedom:
            self.scatter.zero_()
        elif torch.linalg.cholesky_ex(shifted).info:
            values, vectors = torch.linalg.eigh(self.scatter.T)
            self.scatter = ((vectors * values.clamp_min(0)) @ vectors.T).triu_()

    def join(self, other: Statistics) -> Statistics:
        """Takes in the statistics of other examples."""
        self._widen(len(other.counts))
        present = torch.arange(len(other.counts))
        self.scatter += other.scatter
        self._scatter_by(self._gaps(present, other.counts, other.sums)[other.counts > 0], 1)
        self.counts[present] += other.counts
        self.sums[present] += other.sums
        return self

    def regroup(self, homes: Tensor) -> Statistics:
        """Class c becomes class `homes[c]`, or is dropped where that is negative.

        A dropped class's scatter about its own mean can't be told from that of the others, so it stays.
        """
        kept = homes >= 0
        self.forgotten += int((self.counts[~kept] - 1).clamp_min(0).sum())
        means, counts, homes = self.means[kept], self.counts[kept], homes[kept]
        size = int(homes.max()) + 1 if len(homes) else 0
        self.sums = self.sums.new_zeros(size, means.shape[1]).index_add_(0, homes, self.sums[kept])
        self.counts = counts.new_zeros(size).index_add_(0, homes, counts)
        merged = counts < self.counts[homes]
        self._scatter_by(((means - self.means[homes])[merged] * counts[merged, None].sqrt()).float(), 1)
        if self.freedom == self.forgotten:  # All of it is theirs.
            self.scatter, self.forgotten = torch.zeros_like(self.scatter), 0
        return self

    def _widen(self, classes: int) -> None:
        if (extra := classes - len(self.counts)) > 0:
            self.counts, self.sums = pad(self.counts, (0, extra)), pad(self.sums, (0, 0, 0, extra))

    def _gaps(self, present: Tensor, counts: Tensor, sums: Tensor) -> Tensor:
        """Two groups scatter as they did apart, and by the gap between their means (Chan, Golub and LeVeque)."""
        own, other = self.counts[present, None].double(), counts[:, None].double()
        gaps = sums / other.clamp_min(1) - self.sums[present] / own.clamp_min(1)
        return (gaps * (own * other / (own + other).clamp_min(1)).sqrt()).float()

    def _scatter_by(self, rows: Tensor, sign: int) -> None:
        rows = rows[rows.any(1)]
        for start in range(0, rows.shape[1], _BLOCK):
            block = self.scatter[start : start + _BLOCK, start:]
            block.addmm_(rows[:, start : start + _BLOCK].T, rows[:, start:], alpha=sign)
        self.scatter.triu_()

    def folded(self) -> dict[str, Tensor]:
        """All but the sums, with the scatter's upper half as one row."""
        upper = torch.cat([row[index:] for index, row in enumerate(self.scatter)])
        return {"counts": self.counts, "scatter": upper, "forgotten": torch.tensor(self.forgotten)}

    @classmethod
    def unfolded(cls, sums: Tensor, counts: Tensor, scatter: Tensor, forgotten: Tensor) -> Statistics:
        width = sums.shape[1]
        if (scatter.shape, counts.shape, forgotten.shape) != ((width * (width + 1) // 2,), (len(sums),), ()):
            raise ValueError("its statistics differ in size")
        square = torch.zeros(width, width)
        for index, row in enumerate(scatter.split(list(range(width, 0, -1)))):
            square[index, index:] = row
        return cls(counts.clone(), sums.double(), square, int(forgotten))


def _grouped(features: Tensor, classes: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The classes present, their counts and sums, and each feature less the mean of its class."""
    present, places, counts = classes.unique(return_inverse=True, return_counts=True)
    sums = torch.zeros(len(present), features.shape[1], dtype=torch.float64).index_add_(0, places, features.double())
    return present, counts, sums, (features - (sums / counts[:, None])[places]).float()
