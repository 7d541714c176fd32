"""Imputers that use a single value per column."""

from abc import abstractmethod
from typing import Annotated, ClassVar

import numpy as np
import polars as pl
from pydantic import Field

from pulcro.core.columns import CATEGORIES, NUMBERS
from pulcro.core.costs import Cost
from pulcro.core.registry import register_method
from pulcro.core.table import Table, drop_missing
from pulcro.methods.impute.base import CellValue, Imputer, compute_mean, compute_mode, fill_missing
from pulcro.runtime.workers import map_columns

ImputedValues = dict[str, CellValue | None]


class SingleValueImputer(Imputer[ImputedValues]):
    statistic: ClassVar[str]
    cost = Cost(25)

    @abstractmethod
    def compute_value(self, values: pl.Series) -> CellValue | None: ...

    def fit(self, train: Table) -> ImputedValues:
        return map_columns(lambda name: self.compute_value(train[name]), self.columns, len(train))

    def transform(self, imputed_values: ImputedValues, rows: Table, /) -> Table:
        return fill_missing(rows, imputed_values)

    def explain_change(self, imputed_values: ImputedValues, name: str, rows: Table, /) -> str:
        return f"Filled with the {self.statistic} of the training rows."


@register_method("impute.constant", approach="MissingAttributes")
class ConstantImputer(SingleValueImputer):
    """Impute a fixed number or a dedicated category (Herrera).

    Avoid it for numbers, unless a missing value really means that number, as "none sold" means 0.

    >>> import polars as pl
    >>> from pulcro import steps
    >>> X = pl.DataFrame({"sold": [4, None], "shop": [None, "north"]})
    >>> steps.ImputeConstant().fit_transform(X).rows()
    [(4, 'missing'), (0, 'north')]
    """

    number: Annotated[
        float, Field(ge=-1e15, le=1e15, description="The value for numeric columns; never rounded")
    ] = 0
    level: Annotated[str, Field(min_length=1, description="The value for categorical columns")] = (
        "missing"
    )

    def compute_value(self, values: pl.Series) -> CellValue | None:
        return self.number if values.dtype.is_numeric() else self.level

    def explain_change(self, imputed_values: ImputedValues, name: str, rows: Table, /) -> str:
        return "Filled with a fixed value."


@register_method("impute.mean", approach="MissingAttributes")
class MeanImputer(SingleValueImputer):
    """Impute numeric columns with the mean (Wilks 1932).

    Avoid it where a column is skewed or has outliers: the mean is then not a typical value.

    >>> import polars as pl
    >>> from pulcro import steps
    >>> steps.ImputeMean().fit_transform(pl.DataFrame({"pay": [1, 2, 9, None]}))["pay"].to_list()
    [1, 2, 9, 4]
    """

    accepted_kinds = NUMBERS
    statistic = "mean"

    def compute_value(self, values: pl.Series) -> CellValue | None:
        return self.round_like_column(values, compute_mean(values))


@register_method("impute.trimmed_mean", approach="MissingAttributes")
class TrimmedMeanImputer(SingleValueImputer):
    """Impute numeric columns with the trimmed mean (Tukey 1962).

    Avoid it where many values are missing: it reduces the column's variance.

    >>> import polars as pl
    >>> from pulcro import steps
    >>> X = pl.DataFrame({"pay": [1, 2, 4, 6, 900, None]})
    >>> steps.ImputeTrimmedMean(trim=0.2).fit_transform(X)["pay"][-1]
    4
    """

    accepted_kinds = NUMBERS
    statistic = "trimmed mean"

    trim: Annotated[
        float, Field(ge=0, lt=0.5, description="Fraction of the values to exclude at each end")
    ] = 0.1

    def compute_value(self, values: pl.Series) -> CellValue | None:
        observed = np.sort(drop_missing(values).to_numpy())
        trim_count = int(self.trim * len(observed))
        return self.round_like_column(
            values, compute_mean(pl.Series(observed[trim_count : len(observed) - trim_count]))
        )


@register_method("impute.median", approach="MissingAttributes")
class MedianImputer(SingleValueImputer):
    """Impute numeric columns with the median (Herrera).

    Avoid it where many values are missing: it reduces the column's variance.

    >>> import polars as pl
    >>> from pulcro import steps
    >>> steps.ImputeMedian().fit_transform(pl.DataFrame({"pay": [1, 2, 9, None]}))["pay"].to_list()
    [1, 2, 9, 2]
    """

    accepted_kinds = NUMBERS
    statistic = "median"

    def compute_value(self, values: pl.Series) -> CellValue | None:
        return self.compute_median_or_mode(values)


@register_method("impute.mode", approach="MissingAttributes")
class ModeImputer(SingleValueImputer):
    """Impute categorical columns, and any named numeric columns, with the most frequent value.

    Avoid it where no category dominates.

    >>> import polars as pl
    >>> from pulcro import steps
    >>> X = pl.DataFrame({"soil": ["clay", "sand", "sand", None]})
    >>> steps.ImputeMode().fit_transform(X)["soil"][-1]
    'sand'
    """

    statistic = "most frequent value"

    def select_columns(self, train: Table) -> list[str]:
        return train.get_feature_names(CATEGORIES)

    def compute_value(self, values: pl.Series) -> CellValue | None:
        return compute_mode(values)
