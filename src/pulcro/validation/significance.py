"""Bounds on sampling noise. A check fails only if an effect is both large and beyond them."""

import math
from statistics import NormalDist

from pulcro.validation.distributions import Distribution

MIN_BATCH_ROWS = 20  # a smaller batch gets only the schema and row checks
MAX_FAILURE_RATE = 0.05  # of rows that fail a row check, above the training rate
MIN_FAILURE_RATE = 0.005  # assumed for a row check that no training row fails
FALSE_ALARM_RATE = 0.002  # of one kind of check, over all columns of a batch
_DISTANCE_DEVIATION = 0.4  # bounds the tail of a distance, times the root of the sample size


def compute_z_score(test_count: int, error_rate: float = FALSE_ALARM_RATE) -> float:
    """Return the one-sided normal quantile for `error_rate` over `test_count` tests."""
    return -NormalDist().inv_cdf(error_rate / max(test_count, 1))


def compute_noise(distribution: Distribution, sample_size: float, z_score: float) -> float:
    """Return the largest distance of a random sample that `z_score` allows."""
    scale = math.sqrt(1 / max(sample_size, 1) + 1 / distribution.count)
    return (distribution.mean_noise + _DISTANCE_DEVIATION * z_score) * scale


def compute_max_failure_rate(
    training_rate: float, row_count: int, effect: float = MAX_FAILURE_RATE
) -> float:
    """Return the highest rate of failing rows that passes. A lone failing row exceeds it.

    >>> [round(compute_max_failure_rate(0, row_count), 2) for row_count in (1, 200, 10**6)]
    [0.26, 0.07, 0.05]
    """
    noise = 3 * math.sqrt(max(training_rate, MIN_FAILURE_RATE) / row_count)
    return min(training_rate + effect + noise, 0.999)


def compute_max_rate(rate: float, sample_size: float, training_size: int, z_score: float) -> float:
    """Return the largest rate that `z_score` allows a sample, if the training rows have `rate`.

    >>> round(compute_max_rate(0.5, 100, 10**9, z_score=2), 2)
    0.6
    """
    # The arcsine transform makes the variance independent of the rate.
    margin = z_score / 2 * math.sqrt(1 / max(sample_size, 1) + 1 / max(training_size, 1))
    angle = math.asin(math.sqrt(min(max(rate, 0), 1)))
    return math.sin(min(angle + margin, math.pi / 2)) ** 2
