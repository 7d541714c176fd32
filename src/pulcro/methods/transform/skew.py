"""Compression of the long tail of skewed numeric columns."""

from dataclasses import dataclass
from math import isfinite
from typing import Annotated

import numpy as np
import polars as pl
from pydantic import Field

from pulcro.core.columns import NUMBERS
from pulcro.core.registry import register_method
from pulcro.core.steps import ColumnStep
from pulcro.core.table import FloatArray, Table, drop_missing, to_float_array

_TAIL_FRACTION = 0.01  # ignored at each end, so that a few outliers are not taken for skew
_MAX_MAGNITUDE = 1e300


@dataclass(frozen=True)
class LogScale:
    """Maps a value to asinh((value - origin) / width), which is defined for every number."""

    origin: float  # the end of the short tail
    width: float
    skewness: float

    def __post_init__(self) -> None:  # a recipe file may hold any values
        if not (isfinite(self.origin) and self.width > 0):
            raise ValueError("a column's scale is invalid")

    def scale_values(self, values: pl.Series) -> pl.Series:
        with np.errstate(over="ignore"):
            ratios = (to_float_array(values) - self.origin) / self.width
        return pl.Series(np.arcsinh(ratios.clip(-_MAX_MAGNITUDE, _MAX_MAGNITUDE)), nan_to_null=True)


@register_method("transform.log", approach="TailCompression")
class LogScaling(ColumnStep[dict[str, LogScale]]):
    """Put skewed numeric columns on a logarithmic scale.

    It uses the inverse hyperbolic sine, which also takes zero and negative values. Avoid it where
    the long tail is a group of its own, since that group moves closer to the other rows.

    >>> import polars as pl
    >>> from pulcro import steps
    >>> X = pl.DataFrame({"spend": [0, 1, 1, 2, 2, 2, 5, 10, 100, 1000]})
    >>> steps.TransformLog().fit_transform(X)["spend"].round(1).to_list()
    [0.0, 0.9, 0.9, 1.4, 1.4, 1.4, 2.3, 3.0, 5.3, 7.6]
    """

    accepted_kinds = NUMBERS
    rewrites_columns = True

    min_skewness: Annotated[
        float, Field(ge=0, description="Absolute skewness above which a column is transformed")
    ] = 2.0

    def fit(self, train: Table) -> dict[str, LogScale]:
        scales = {
            name: _fit_scale(to_float_array(drop_missing(train[name]))) for name in self.columns
        }
        return {
            name: scale
            for name, scale in scales.items()
            if scale and abs(scale.skewness) > self.min_skewness
        }

    def transform(self, scales: dict[str, LogScale], rows: Table, /) -> Table:
        for name in scales:
            rows = rows.with_column(name, is_integer=False)
        return rows.with_values({name: scales[name].scale_values(rows[name]) for name in scales})

    def explain_change(self, scales: dict[str, LogScale], name: str, rows: Table, /) -> str:
        scale = scales[name]
        return (
            f"Its skewness is {scale.skewness:.3g}, so each value x became "
            f"asinh((x - {scale.origin:.6g}) / {scale.width:.6g})."
        )


def _fit_scale(values: FloatArray) -> LogScale | None:
    """Return None if `values` have no tail to compress, as a flag has none."""
    if not len(values):
        return None
    low, high = np.quantile(values, [_TAIL_FRACTION, 1 - _TAIL_FRACTION], method="nearest")
    values = values.clip(low, high).clip(-_MAX_MAGNITUDE, _MAX_MAGNITUDE)
    if not ((values > values.min()) & (values < values.max())).any():
        return None
    skewness = pl.Series((values - values.min()) / np.ptp(values)).skew() or 0
    origin = values.min() if skewness > 0 else values.max()
    width = np.median(np.abs(values[values != origin] - origin)) / 2
    return LogScale(float(origin), float(width), skewness) if width else None
