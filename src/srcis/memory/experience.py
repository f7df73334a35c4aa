"""Online experience: what values of a score are usual."""

import math
import statistics
from collections.abc import Sequence

from pydantic import BaseModel, ConfigDict, Field

_SMALLEST_DEVIATION = 0.01


class Experience(BaseModel):
    """Moving averages of the mean and of the standard deviation of batches (Eq. 1-3)."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    mean: float = 0.0
    deviation: float = Field(default=0.0, ge=0)
    batches: int = Field(default=0, ge=0)
    waiting: tuple[float, ...] = ()
    """Values too few to have a deviation. They join the next batch."""

    def after(self, values: Sequence[float], beta: float, start: str) -> Experience:
        """With one more batch. The first counts in full: an average that starts at zero means nothing."""
        batch = (*self.waiting, *values)
        if len(batch) < 2:
            return self.model_copy(update={"waiting": batch})
        rate = max(beta, 1 / (self.batches + 1)) if start == "average" or not self.batches else beta
        return Experience(
            mean=rate * statistics.fmean(batch) + (1 - rate) * self.mean,
            deviation=rate * statistics.pstdev(batch) + (1 - rate) * self.deviation,
            batches=self.batches + 1,
        )

    def standardised(self, value: float) -> float:
        """Deviations above the usual value (c̃ in Eq. 4-7). NaN without experience, so no threshold is met."""
        return (value - self.mean) / max(self.deviation, _SMALLEST_DEVIATION) if self.batches else math.nan
