"""The imputer base class. Imputed values keep the column's kind, and integers stay integers."""

from collections.abc import Mapping
from typing import Annotated

import numpy as np
import polars as pl
from pydantic import Field

from pulcro.core.steps import CellStep
from pulcro.core.table import Table, drop_missing, is_integer_valued

CellValue = int | float | str


class Imputer[State](CellStep[State]):
    """Imputes missing values. It fits every supported column, since new rows may lack any value."""

    whole: Annotated[bool, Field(description="Round imputed values in integer columns")] = True

    def should_round(self, values: pl.Series) -> bool:
        """Return whether imputed values for the training column `values` are to be rounded."""
        return self.whole and is_integer_valued(values)

    def compute_median_or_mode(self, values: pl.Series) -> CellValue | None:
        """Return the median of numeric `values`, or the mode of any others."""
        if not values.dtype.is_numeric():
            return compute_mode(values)
        return self.round_like_column(values, values.median())

    def round_like_column(self, values: pl.Series, value: object) -> CellValue | None:
        """Return `value`, rounded if the training column `values` holds integers."""
        if not isinstance(value, int | float):
            return None
        return round(value) if self.should_round(values) and abs(value) < 2**53 else value


def compute_mean(values: pl.Series) -> float | None:
    """Return the mean of the observed `values`, kept in range despite overflow or rounding."""
    observed = drop_missing(values).to_numpy()
    if not len(observed):
        return None
    with np.errstate(over="ignore", invalid="ignore"):
        direct_mean = observed.mean()
        finite_mean = direct_mean if np.isfinite(direct_mean) else (observed / len(observed)).sum()
    return float(min(max(finite_mean, observed.min()), observed.max()))


def compute_mode(values: pl.Series) -> CellValue | None:
    """Return the most frequent of `values`; on a tie, the first in sorted order."""
    return drop_missing(values).mode().min()  # type: ignore[return-value]


def fill_missing(rows: Table, imputed_values: Mapping[str, CellValue | pl.Series | None]) -> Table:
    """Return `rows` with missing cells set from `imputed_values`: a scalar or series per column."""

    def build_expression(
        index: int, values: pl.Series, replacement: CellValue | pl.Series
    ) -> pl.Expr:
        if isinstance(replacement, float) and values.dtype == pl.Float64:
            return pl.col(str(index)).fill_null(replacement)
        source = replacement if isinstance(replacement, pl.Series) else pl.Series([replacement])
        # Cast to keep an integer column integer, so that large values lose no precision.
        if values.dtype.is_integer() and is_integer_valued(source):
            source = source.cast(values.dtype)
        return pl.col(str(index)).fill_null(source)

    replacements = {
        name: replacement
        for name, replacement in imputed_values.items()
        if replacement is not None and name in rows.columns and rows[name].has_nulls()
    }
    if not replacements:
        return rows
    # One query for all columns, since planning it takes longer than filling a short column.
    expressions = [
        build_expression(index, rows[name], replacements[name])
        for index, name in enumerate(replacements)
    ]
    return rows.with_values(
        dict(
            zip(replacements, rows.to_numbered_frame(replacements).select(expressions), strict=True)
        )
    )
