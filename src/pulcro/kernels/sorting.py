"""Sorting with indices."""

import numpy as np
from numpy.typing import NDArray


def sort_with_indices(values: NDArray[np.float64]) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """Return `values` sorted, as float64, and their original indices. Ties are in any order."""
    values = np.asarray(values, np.float64)
    order = np.argsort(values)
    return values.take(order), order
