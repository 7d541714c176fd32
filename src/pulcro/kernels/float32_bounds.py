"""Float32 sketches of numeric rows, which prune distant rows cheaply and never a near one.

A sketch is the row centered, scaled by a power of two and clipped. Clipping never increases a
distance, and `compute_square_bound` allows for all rounding error.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pulcro.kernels.compilation import compile_inline

_MAX_MAGNITUDE = 1e15  # so that sums of squares stay finite in float32
_SAMPLE_SIZE = 256
_CHUNK_ROWS = 8192


class SketchScaling(NamedTuple):
    """The center and scale of the sketches in one search."""

    center: NDArray[np.float64]
    scale: float


def fit_scaling(numbers: NDArray[np.float64], has_codes: bool) -> SketchScaling:
    """Fit a scaling that suits 90% of the rows, however extreme the others are."""
    sample = numbers[:: len(numbers) // _SAMPLE_SIZE + 1]
    center = np.sort(sample, axis=0)[len(sample) // 2]
    with np.errstate(over="ignore"):
        magnitudes = np.abs(sample - center).max(axis=1, initial=0)
    exponent = np.frexp(np.sort(magnitudes)[len(sample) * 9 // 10])[1]
    # With codes, a distance of 1 must also stay in range.
    return SketchScaling(center, 2.0 ** -min(max(int(exponent), 0 if has_codes else -400), 400))


def make_sketches(scaling: SketchScaling, numbers: NDArray[np.float64]) -> NDArray[np.float32]:
    sketches = np.empty(numbers.shape, np.float32)
    with np.errstate(over="ignore", under="ignore"):
        for start in range(0, len(numbers), _CHUNK_ROWS):
            rows = slice(start, start + _CHUNK_ROWS)
            np.multiply(numbers[rows] - scaling.center, scaling.scale, out=sketches[rows])
    return np.clip(sketches, -_MAX_MAGNITUDE, _MAX_MAGNITUDE, out=sketches)


@compile_inline
def compute_rounding_error(sketch: Any) -> float:
    """Return the most that rounding to float32 can add to a distance from `sketch`.

    Rounding moves a sketch by at most 2**-24 of its norm, and the other point's norm is at most
    this one plus the distance. The factor is twice their sum, and the last term covers underflow.
    """
    total = 0.0
    for column in range(len(sketch)):
        total += np.float64(sketch[column]) ** 2
    return float(np.sqrt(total) * 2.0**-22 + 1e-18)


@compile_inline
def compute_square_bound(distance: float, rounding_error: float, column_count: int) -> float:
    """Return an upper bound on the float32 square of a scaled `distance`.

    Each column's rounding adds at most 2**-24 of the sum. The factor is twice that.
    """
    return (distance + rounding_error) ** 2 * (1 + (column_count + 16) * 2.0**-23)
