"""Min-max and z-score scaling of numeric columns."""

from abc import abstractmethod
from dataclasses import dataclass
from math import frexp, isfinite, ldexp
from typing import Annotated

import numpy as np
import polars as pl

from pulcro.core.columns import NUMBERS
from pulcro.core.costs import Cost
from pulcro.core.registry import register_method
from pulcro.core.steps import ColumnStep
from pulcro.core.stored_names import stored_as
from pulcro.core.table import FloatArray, Table, drop_missing, to_float_array
from pulcro.runtime.workers import map_columns

_MAX_FLOAT = float(np.finfo(float).max)


@dataclass(frozen=True)
class AffineScale:
    """Maps a value to (value / divisor - offset) / width, or to 0 if `width` is 0."""

    # 1, unless the column's squares would overflow or underflow
    divisor: Annotated[float, stored_as("unit")]
    offset: Annotated[float, stored_as("origin")]
    width: Annotated[float, stored_as("spread")]

    def __post_init__(self) -> None:
        if not (
            isfinite(self.divisor + self.offset + self.width) and self.divisor > 0 <= self.width
        ):
            raise ValueError("a column's scale is invalid")

    def scale_values(self, values: pl.Series) -> pl.Series:
        cells = to_float_array(values)
        if not self.width:
            return pl.Series(cells * 0 + 0.0, nan_to_null=True)
        with np.errstate(over="ignore"):
            cells = (cells if self.divisor == 1 else cells / self.divisor) - self.offset
            cells /= self.width
        return pl.Series(
            cells.clip(-_MAX_FLOAT, _MAX_FLOAT, out=cells), nan_to_null=values.has_nulls()
        )


class Scaler(ColumnStep[dict[str, AffineScale]]):
    accepted_kinds = NUMBERS
    rewrites_columns = True
    cost = Cost(10)

    @abstractmethod
    def compute_offset_and_width(
        self, observed: FloatArray, low: float, high: float
    ) -> tuple[float, float]:
        """Return the offset and width for the non-constant `observed` values."""

    def fit(self, train: Table) -> dict[str, AffineScale]:
        names = [name for name in self.columns if train[name].null_count() < len(train)]
        return map_columns(lambda name: self._fit_scale(train[name]), names, len(train))

    def _fit_scale(self, values: pl.Series) -> AffineScale:
        observed = to_float_array(drop_missing(values))
        low, high = float(observed.min()), float(observed.max())
        if low == high:
            return AffineScale(1, low, 0)
        if abs(exponent := frexp(max(-low, high))[1]) < 300:
            return AffineScale(1, *self.compute_offset_and_width(observed, low, high))
        divisor = ldexp(1, exponent - 1)
        return AffineScale(
            divisor,
            *self.compute_offset_and_width(observed / divisor, low / divisor, high / divisor),
        )

    def transform(self, scales: dict[str, AffineScale], rows: Table, /) -> Table:
        names = [name for name in scales if name in rows.columns]
        scaled = map_columns(lambda name: scales[name].scale_values(rows[name]), names, len(rows))
        for name in names:
            if rows.columns[name].is_integer:
                rows = rows.with_column(name, is_integer=False)
        return rows.with_values(scaled)

    def explain_change(self, scales: dict[str, AffineScale], name: str, rows: Table, /) -> str:
        scale = scales[name]
        if not scale.width:
            return "Set to 0, since it has one value in the training rows."
        return self.explain_scaling(scale.offset * scale.divisor, scale.width * scale.divisor)

    @abstractmethod
    def explain_scaling(self, offset: float, width: float) -> str: ...


@register_method("transform.minmax", approach="Scaling")
class MinMaxScaling(Scaler):
    """Scale numeric columns so that the training rows range from 0 to 1 (Herrera).

    New values may fall outside that range, a constant column becomes 0, and missing values stay
    missing. Avoid it where a column has outliers: they compress the other values.

    >>> import polars as pl
    >>> from pulcro import steps
    >>> scale = steps.TransformMinmax().fit(pl.DataFrame({"age": [20, 30, 60]}))
    >>> scale.transform(pl.DataFrame({"age": [20, 30, 70]}))["age"].to_list()
    [0.0, 0.25, 1.25]
    """

    def compute_offset_and_width(
        self, observed: FloatArray, low: float, high: float
    ) -> tuple[float, float]:
        return low, high - low

    def explain_scaling(self, offset: float, width: float) -> str:
        return f"Rescaled so that {offset:.6g} is 0 and {offset + width:.6g} is 1."


@register_method("transform.zscore", approach="Scaling")
class ZScoreScaling(Scaler):
    """Standardize numeric columns to mean 0 and standard deviation 1 (Herrera).

    The mean and the population variance come from the training rows. A constant column becomes 0,
    and missing values stay missing. Avoid it where people must read the values; tree models do not
    need it.

    >>> import polars as pl
    >>> from pulcro import steps
    >>> X = pl.DataFrame({"age": [20.5, None, 60.5]})
    >>> steps.TransformZscore().fit_transform(X)["age"].to_list()
    [-1.0, None, 1.0]
    """

    def compute_offset_and_width(
        self, observed: FloatArray, low: float, high: float
    ) -> tuple[float, float]:
        return float(observed.mean()), float(observed.std())

    def explain_scaling(self, offset: float, width: float) -> str:
        return f"Rescaled to standard deviations ({width:.6g}) from the mean ({offset:.6g})."
