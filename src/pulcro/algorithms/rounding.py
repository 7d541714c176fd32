"""Numbers and dates on a linear or log scale, and the error that their rounding causes there."""

from collections.abc import Callable

import numpy as np
import polars as pl

from pulcro.core.date_precision import MILLISECONDS_PER_DAY
from pulcro.core.table import FloatArray

ScaleFunction = Callable[[FloatArray], FloatArray]

HALF_UNIT = 0.55  # the maximum rounding error in units, with a 10% margin for the fit
_MAX_UNIT_ROWS = 600


def apply_identity(values: FloatArray) -> FloatArray:
    return values


def apply_log(values: FloatArray) -> FloatArray:
    return np.log(np.abs(values))


def to_numbers(values: pl.Series) -> FloatArray:
    """Return `values` as floats, with dates as days since 1970."""
    if values.dtype.is_temporal():
        values = values.dt.epoch("ms") / MILLISECONDS_PER_DAY
    return values.cast(pl.Float64).to_numpy()


def mask_non_finite(values: FloatArray) -> FloatArray:
    return np.where(np.isfinite(values), values, np.nan)


def infer_rounding_unit(values: FloatArray) -> float:
    """Return the unit to which nearly all `values` were rounded, or 0."""
    values = np.unique(values[:_MAX_UNIT_ROWS])
    max_exponent = np.ceil(np.log10(np.abs(values).max()))
    units = np.outer(10 ** (max_exponent - np.arange(10)), [1, 0.5]).ravel()
    multiples = values[:, None] / units
    is_multiple = ((np.abs(multiples - np.round(multiples)) < 1e-4) & (np.abs(multiples) > 0.5)) | (
        multiples == 0
    )
    return float(units[is_multiple.mean(axis=0) >= 0.8].max(initial=0))


def estimate_rounding_error(values: FloatArray, scale: ScaleFunction) -> FloatArray:
    """Return each value's maximum rounding error under `scale`."""
    half_unit = HALF_UNIT * infer_rounding_unit(values)
    return np.nan_to_num(np.abs(scale(values + half_unit) - scale(values - half_unit)) / 2)
