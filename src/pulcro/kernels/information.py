"""Entropy and MDLP discretization."""

from functools import lru_cache
from typing import Literal

import numpy as np

from pulcro.kernels.array_types import FloatArray, IntArray
from pulcro.kernels.sorting import sort_with_indices
lazy from pulcro.kernels.mdlp import find_cut_points


def compute_entropy(counts: IntArray) -> FloatArray:
    """Compute the entropy in bits along the last axis of `counts`."""
    probabilities = counts / np.maximum(counts.sum(axis=-1, keepdims=True), 1)
    return np.asarray(
        -(probabilities * np.log2(np.where(probabilities > 0, probabilities, 1))).sum(axis=-1)
    )


def find_mdlp_cuts(
    values: FloatArray, classes: IntArray, penalty: Literal["rows", "candidates"] = "candidates"
) -> FloatArray:
    """Return the sorted cut points of Fayyad and Irani (1993). Intervals are closed on the right.

    The paper's `penalty` counts all `"rows"` as possible cut points. Weka's feature scorers count
    only the `"candidates"` between distinct values. `values` and `classes` must have no missing
    values.

    >>> find_mdlp_cuts(np.arange(20.0), np.arange(20) // 10)
    array([9.5])
    """
    if len(values) != len(classes) or classes.min(initial=0) < 0:
        raise ValueError("classes must have one non-negative code for each of values.")
    if len(values) < 2:
        return np.empty(0)
    values, order = sort_with_indices(values)
    classes, xlogx_deltas = (
        np.asarray(classes, np.int64).take(order),
        _compute_xlogx_deltas(len(values).bit_length()),
    )
    count_buffers, buffers = (
        np.zeros((3, classes.max() + 1), np.int64),
        np.empty((2, len(order)), np.int64),
    )
    cut_indices = buffers[
        0,
        : find_cut_points(values, classes, xlogx_deltas, penalty == "rows", count_buffers, buffers),
    ]
    below, above = values[cut_indices - 1], values[cut_indices]
    midpoints = below / 2 + above / 2
    # Adjacent floats have no midpoint.
    return np.where(midpoints < above, midpoints, below)


@lru_cache(maxsize=2)
def _compute_xlogx_deltas(bit_length: int) -> IntArray:
    """Return the increments of n·log(n) for n up to `2**bit_length`, in int64 fixed point."""
    counts = np.arange(2.0**bit_length + 1)
    bits = counts * np.log2(counts.clip(1)) * 2.0 ** (56 - bit_length)
    return np.asarray(np.diff(bits.astype(np.int64)))
