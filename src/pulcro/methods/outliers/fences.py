"""Unsupervised rules for outlier thresholds."""

import numpy as np

from pulcro.core.table import FloatArray


def compute_tukey_fences(values: FloatArray, iqr_multiplier: float) -> tuple[float, float]:
    """Return the quartiles, extended outward by `iqr_multiplier` interquartile ranges.

    >>> compute_tukey_fences(np.array([1.0, 2, 3, 4, np.inf]), 1.5)
    (-1.0, 7.0)
    """
    sorted_values = np.sort(values)  # several times faster than np.quantile
    q1, q3 = _compute_quantile(sorted_values, 0.25), _compute_quantile(sorted_values, 0.75)
    return q1 - iqr_multiplier * (q3 - q1), q3 + iqr_multiplier * (q3 - q1)


def _compute_quantile(sorted_values: FloatArray, probability: float) -> float:
    index, fraction = divmod(probability * (len(sorted_values) - 1), 1)
    low, high = sorted_values[int(index) : int(index) + 2].clip(-1e300, 1e300)[[0, -1]].tolist()
    return float(
        low + (high - low) * fraction if fraction < 0.5 else high - (high - low) * (1 - fraction)
    )


def compute_distance_fence(distances: FloatArray, iqr_multiplier: float) -> float:
    """Return Tukey's upper fence of `distances`, ignoring the zeros of duplicate rows.

    >>> compute_distance_fence(np.array([0, 0, 0, 1.0, 2, 3, 4, 50]), 1.5)
    7.0
    """
    positive_distances = distances[distances > 0]
    return (
        compute_tukey_fences(positive_distances, iqr_multiplier)[1]
        if len(positive_distances)
        else 0.0
    )


def find_knee(values: FloatArray) -> float:
    """Return the sorted value that lies farthest below the chord from the first to the last.

    >>> find_knee(np.array([1.0, 2, 3, 4, 5, 20, 40]))
    5.0
    """
    sorted_values = np.sort(values)
    chord_distances = (
        np.linspace(sorted_values[0], sorted_values[-1], len(sorted_values)) - sorted_values
    )
    # the last value if there is no knee
    return float(sorted_values[::-1][chord_distances[::-1].argmax()])
