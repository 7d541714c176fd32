"""Histograms whose range excludes extreme outliers, which would flatten the bars."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from pulcro.core.table import FloatArray

BIN_COUNT = 20
IQR_MULTIPLIER = 3  # Tukey's "far out" fences


def compute_quartiles(values: FloatArray) -> tuple[float, float, float]:
    """Return the quartiles. Values are halved, here and below, so that no difference overflows."""
    q1, median, q3 = (2 * np.quantile(values / 2, [0.25, 0.5, 0.75])).tolist()
    return q1, median, q3


@dataclass(frozen=True)
class HistogramBins:
    """Equal-width bins. Values outside `low` to `high` are counted separately."""

    low: float
    high: float
    count: int = BIN_COUNT

    @classmethod
    def from_quartiles(cls, values: FloatArray, q1: float, q3: float) -> Self:
        """Return bins for the values within the fences, or for all values if `q1` equals `q3`."""
        margin = IQR_MULTIPLIER * (q3 - q1) or math.inf
        inliers = values[(values >= q1 - margin) & (values <= q3 + margin)]
        low, high = float(inliers.min()), float(inliers.max())
        if (
            max(-low, high) > 1e15
            or high - low > 10 * BIN_COUNT
            or (inliers != inliers.round()).any()
        ):
            return cls(low, high)
        # Give each bin the same number of integers, to avoid aliasing.
        width = math.ceil((high - low + 1) / BIN_COUNT)
        count = math.ceil((high - low + 1) / width)
        return cls(low - 0.5, low - 0.5 + count * width, count)

    def count_values(self, values: FloatArray) -> list[int]:
        in_range = values[(values >= self.low) & (values <= self.high)]
        fractions = (in_range / 2 - self.low / 2) / (self.high / 2 - self.low / 2 or 1)
        indices = np.minimum((fractions * self.count).astype(int), self.count - 1)
        return list(np.bincount(indices, minlength=self.count).tolist())

    def build_histogram(self, sample: FloatArray, all_values: FloatArray) -> dict[str, Any]:
        """Count the bins on `sample`, and the rare out-of-range values on `all_values`."""
        return {
            "from": self.low,
            "to": self.high,
            "counts": self.count_values(sample),
            "below": int(np.count_nonzero(all_values < self.low)),
            "above": int(np.count_nonzero(all_values > self.high)),
        }
