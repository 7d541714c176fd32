"""Rank transforms."""

import numpy as np

from pulcro.core.table import FloatArray


def compute_quantiles(values: FloatArray) -> FloatArray:
    """Return each value's midrank as a fraction, strictly between 0 and 1.

    >>> compute_quantiles(np.array([7.0, 1.0, 7.0, 3.0])).tolist()
    [0.75, 0.125, 0.75, 0.375]
    """
    _, indices, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray((np.cumsum(counts) - counts / 2)[indices] / len(values))
