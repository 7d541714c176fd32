"""A z-score that adapts to skewed and heavy tails."""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Self

import numpy as np

from pulcro.core.table import FloatArray

_TAIL_FRACTION = 0.06  # of the values on one side of the median; this many may be outliers
_MIN_TAIL_VALUES = 3
_MIN_SIDE_VALUES = 6
_NORMAL_QUARTILE = 0.674
_TAIL_MARGIN = 1.15  # a tail up to this much longer than a normal one is not compressed
# Where the scale turns from linear to logarithmic, relative to the start of the tail.
_KNEES = np.geomspace(50, 0.01, 40)
_MAX_VALUE = 1e300


@dataclass(frozen=True)
class _Side:
    """The transform `gain * log1p(deviation / knee)` on one side of the median."""

    knee: float
    gain: float

    @classmethod
    def fit(cls, deviations: FloatArray) -> Self:
        """Match the median and the tail of the sorted `deviations` to a normal distribution's."""
        count = len(deviations)
        rank = (
            max(int(_TAIL_FRACTION * count), _MIN_TAIL_VALUES) if count >= _MIN_SIDE_VALUES else 1
        )
        tail, tail_score = deviations[-rank], NormalDist().inv_cdf(1 - rank / (2 * count + 2))
        ratios = np.log1p(1 / _KNEES) / np.log1p(deviations[count // 2] / tail / _KNEES)
        is_too_long = ratios > _TAIL_MARGIN * tail_score / _NORMAL_QUARTILE
        knee = _KNEES[min(is_too_long.sum(), len(_KNEES) - 1)]
        return cls(knee * tail, tail_score / np.log1p(1 / knee))


@dataclass(frozen=True)
class TailScale:
    """Maps normal values to their z-scores, and compresses each tail that is longer.

    Values equal to the median are ignored, so a column that is mostly 0 is scaled by the others.

    >>> incomes = np.random.default_rng(0).lognormal(10, 1, 5_000)
    >>> scale = TailScale.fit(incomes)
    >>> bool(scale.transform(incomes).max() < 6 < scale.transform(np.array([1e7]))[0])
    True
    """

    median: float
    lower: _Side
    upper: _Side

    @classmethod
    def fit(cls, values: FloatArray) -> Self:
        values = np.sort(values[~np.isnan(values)].clip(-_MAX_VALUE, _MAX_VALUE))
        median = float(values[len(values) // 2]) if len(values) else 0.0
        sides = median - values[values < median][::-1], values[values > median] - median
        both_sides = np.sort(np.concatenate(sides))
        if not len(both_sides):
            return cls(median, _Side(1, 0), _Side(1, 0))
        return cls(
            median, *(_Side.fit(s if len(s) >= _MIN_SIDE_VALUES else both_sides) for s in sides)
        )

    def transform(self, values: FloatArray) -> FloatArray:
        deviations = values - self.median
        # Without `np.where`, which is several times slower on a random mask.
        ratios = np.maximum(deviations / self.upper.knee, deviations / -self.lower.knee)
        gains = (deviations > 0) * (self.upper.gain + self.lower.gain) - self.lower.gain
        return np.asarray(gains * np.log1p(np.minimum(ratios, _MAX_VALUE)))
