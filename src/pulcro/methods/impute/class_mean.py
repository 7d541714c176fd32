import polars as pl

from pulcro.core.columns import Task
from pulcro.core.costs import Cost
from pulcro.core.registry import register_method
from pulcro.core.steps import DistributedMode
from pulcro.core.table import Table
from pulcro.methods.impute.base import CellValue, Imputer, compute_mean, compute_mode, fill_missing
from pulcro.methods.impute.simple import ImputedValues


@register_method("impute.class_mean", approach="MissingAttributes")
class ClassMeanImputer(Imputer[ImputedValues]):
    """Impute a training row with the mean or mode of its class (Herrera).

    Other rows get the overall mean or mode, since their class is unknown at prediction time.
    The imputed training values leak the target, so avoid it if you will cross-validate the result.

    >>> import polars as pl
    >>> from pulcro import steps
    >>> X, y = pl.DataFrame({"stem": [10, None, 40, None]}), ["short", "short", "tall", "tall"]
    >>> fill = steps.ImputeClassMean()
    >>> fill.fit_transform(X, y)["stem"].to_list(), fill.transform(X)["stem"].to_list()
    ([10, 10, 40, 40], [10, 25, 40, 25])
    """

    tasks = frozenset({Task.CLASSIFICATION})
    reads_labels = True
    distributed_mode = DistributedMode.UNSUPPORTED
    cost = Cost(50)

    def fit(self, train: Table) -> ImputedValues:
        return {name: self._compute_center(train[name], train[name]) for name in self.columns}

    def _compute_center(self, values: pl.Series, column: pl.Series) -> CellValue | None:
        return (
            self.round_like_column(column, compute_mean(values))
            if values.dtype.is_numeric()
            else compute_mode(values)
        )

    def transform(self, means: ImputedValues, rows: Table, /) -> Table:
        return fill_missing(rows, means)

    def transform_training(self, means: ImputedValues, train: Table, /) -> Table:
        names, classes = train.classes

        def impute_by_class(values: pl.Series) -> pl.Series:
            centers = [
                self._compute_center(values.filter(classes == class_index), values)
                for class_index in range(len(names))
            ]
            dtype = pl.Float64 if values.dtype.is_numeric() else values.dtype
            return pl.Series(centers, dtype=dtype, strict=False).gather(classes)

        incomplete_names = [name for name in self.columns if train[name].has_nulls()]
        return self.transform(
            means,
            fill_missing(train, {name: impute_by_class(train[name]) for name in incomplete_names}),
        )

    def explain_change(self, means: ImputedValues, name: str, rows: Table, /) -> str:
        return "Filled with the mean or mode: of its class in a training row, else of all classes."
