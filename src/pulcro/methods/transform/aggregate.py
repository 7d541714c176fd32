from typing import Annotated, Literal

import numpy as np
import polars as pl
from pydantic import Field

from pulcro.core.columns import NUMBERS
from pulcro.core.registry import register_method
from pulcro.core.steps import ColumnStep
from pulcro.core.table import Table
from pulcro.errors import PulcroError, format_names

_REDUCERS = {"sum": np.add, "mean": np.add, "min": np.fmin, "max": np.fmax}


@register_method("transform.aggregate", approach="Construction")
class Aggregate(ColumnStep[str]):
    """Aggregate several numeric columns into one, such as months into a year (Herrera's course).

    Name the `columns`. If one of them is missing in a row, so is the result, since a sum of eleven
    months is not a year. Avoid it where the pattern across the columns is predictive.

    >>> import polars as pl
    >>> from pulcro import steps
    >>> sales = pl.DataFrame({"spring": [1.5, 2.0], "autumn": [3.0, None]})
    >>> step = steps.TransformAggregate(columns=["spring", "autumn"], into="year")
    >>> step.fit_transform(sales).to_dicts()
    [{'year': 4.5}, {'year': None}]
    """

    accepted_kinds = NUMBERS
    rewrites_columns = True
    needs_columns = True

    into: Annotated[
        str | None, Field(min_length=1, description="The new column; by default, named as `how`")
    ] = None
    how: Annotated[
        Literal["sum", "mean", "min", "max"], Field(description="What the new column holds")
    ] = "sum"
    skip_gaps: Annotated[bool, Field(description="Ignore missing values")] = False
    replace: Annotated[bool, Field(description="Remove the aggregated columns")] = True

    def fit(self, train: Table) -> str:
        if self.into in train.columns and not (self.replace and self.into in self.columns):
            raise PulcroError(
                f'{self.key} would overwrite the column "{self.into}". Choose another "into".'
            )
        return self.into or train.make_unique_name(self.how)

    def transform(self, into: str, rows: Table, /) -> Table:
        cells = rows.to_matrix(self.columns)
        observed_counts = np.isfinite(cells).sum(axis=1)
        reducer = _REDUCERS[self.how]
        values = np.full(len(rows), 0.0 if reducer is np.add else np.nan)
        with np.errstate(over="ignore", invalid="ignore"):
            # in a fixed order, so that rounding is the same in any batch
            for column in cells.T:
                values = reducer(values, np.nan_to_num(column) if reducer is np.add else column)
            values /= observed_counts if self.how == "mean" else 1
        values[
            (observed_counts < (1 if self.skip_gaps else len(self.columns))) | np.isinf(values)
        ] = np.nan
        rows = rows.drop_columns(self.columns) if self.replace else rows
        return rows.with_values({into: pl.Series(values, nan_to_null=True).round_sig_figs(15)})

    def explain_change(self, into: str, name: str, rows: Table, /) -> str:
        if name == into:
            return f"The {self.how} of {format_names(self.columns)}."
        return f'It is part of "{into}" now.'
