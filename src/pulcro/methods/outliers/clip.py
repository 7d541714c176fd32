from typing import Annotated, Self

import numpy as np
import polars as pl
from pydantic import Field

from pulcro.core.columns import NUMBERS
from pulcro.core.costs import Cost
from pulcro.core.registry import register_method
from pulcro.core.steps import ColumnStep
from pulcro.core.table import Table, drop_missing, is_integer_valued, to_float_array
from pulcro.methods.outliers.fences import compute_tukey_fences
from pulcro.runtime.workers import map_columns

ColumnFences = dict[str, tuple[float, float]]


@register_method("outliers.clip", approach="Fences")
class OutlierClipper(ColumnStep[ColumnFences]):
    """Clip outliers to Tukey's fences (Tukey 1977), in new rows too.

    A single extreme value then cannot dominate a linear model. If most of a column is one value,
    the fences come from its other values. Avoid it if the extreme values are predictive.

    >>> import polars as pl
    >>> from pulcro import steps
    >>> X = pl.DataFrame({"weight": [1.5, 2.0, 3.0, 4.0, 500.0]})
    >>> steps.OutliersClip().fit_transform(X)["weight"].to_list()
    [1.5, 2.0, 3.0, 4.0, 10.0]
    """

    cost = Cost(10)
    accepted_kinds = NUMBERS

    reach: Annotated[float, Field(gt=0, description="IQR multiplier for the outlier fences")] = 3.0
    max_fraction: Annotated[
        float, Field(gt=0, le=0.5, description="Maximum fraction of values to clip in each tail")
    ] = 0.5

    @classmethod
    def list_candidates(cls, train: Table) -> list[Self]:
        return [cls(), cls(reach=10)]

    def fit(self, train: Table) -> ColumnFences:
        names = [name for name in self.columns if train[name].count()]
        return map_columns(lambda name: self._compute_fences(train[name]), names, len(train))

    def _compute_fences(self, column: pl.Series) -> tuple[float, float]:
        values = to_float_array(drop_missing(column))
        lower, upper = compute_tukey_fences(values, self.reach)
        if lower == upper and (values != lower).any():
            other_fences = compute_tukey_fences(values[values != lower], self.reach)
            lower, upper = min(lower, other_fences[0]), max(upper, other_fences[1])
        if self.max_fraction < 0.5:
            tails = np.quantile(
                values, [self.max_fraction, 1 - self.max_fraction], method="nearest"
            )
            lower, upper = min(lower, float(tails[0])), max(upper, float(tails[1]))
        # the first test avoids a full pass for most columns
        is_integer = values[0] % 1 == 0 and is_integer_valued(column)
        return (np.floor(lower), np.ceil(upper)) if is_integer else (lower, upper)

    def transform(self, fences: ColumnFences, rows: Table, /) -> Table:
        for name, (lower, upper) in fences.items():
            values = to_float_array(rows[name])
            outside_rows = np.flatnonzero((values < lower) | (values > upper))
            if len(outside_rows):
                clipped_values = pl.Series(values[outside_rows].clip(lower, upper))
                is_integer = rows[name].dtype.is_integer() and is_integer_valued(clipped_values)
                rows = rows.with_cells(
                    name,
                    outside_rows,
                    clipped_values.cast(pl.Int64) if is_integer else clipped_values,
                )
        return rows

    def explain_change(self, fences: ColumnFences, name: str, rows: Table, /) -> str:
        return "Clipped to the usual range, {:g} to {:g}.".format(*fences[name])
