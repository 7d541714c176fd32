from typing import Annotated

from pydantic import Field

from pulcro.core.columns import ANY_KIND
from pulcro.core.costs import Cost
from pulcro.core.registry import register_method
from pulcro.core.steps import ColumnStep
from pulcro.core.table import Table


@register_method("delete.columns", approach="ColumnDeletion")
class DeleteColumns(ColumnStep[dict[str, str]]):
    """Drop the named columns, or else those with mostly missing values (DQF4CT).

    Avoid it where missingness is informative about the target.

    >>> import polars as pl
    >>> from pulcro import steps
    >>> X = pl.DataFrame({"age": [31, None, 58], "fax": [None, None, 7]})
    >>> steps.DeleteColumns().fit_transform(X).columns
    ['age']
    """

    cost = Cost(1000, row_exponent=0)
    accepted_kinds = ANY_KIND

    share: Annotated[
        float, Field(ge=0, lt=1, description="Maximum missing fraction, if no columns are named")
    ] = 0.5
    because: Annotated[str | None, Field(description="The reason to give in the log")] = None

    def select_columns(self, train: Table) -> list[str]:
        max_missing_count = self.share * len(train)
        return [
            name
            for name in train.get_feature_names()
            if train[name].null_count() > max_missing_count
        ]

    def fit(self, train: Table) -> dict[str, str]:
        return {name: self.because or self._explain_deletion(train, name) for name in self.columns}

    def _explain_deletion(self, train: Table, name: str) -> str:
        missing_fraction = train[name].null_count() / len(train)
        if missing_fraction > self.share:
            return f"It is missing in {missing_fraction:.0%} of the training rows."
        return "The plan names it."

    def transform(self, reasons: dict[str, str], rows: Table, /) -> Table:
        return rows.drop_columns(reasons)

    def explain_change(self, reasons: dict[str, str], name: str, rows: Table, /) -> str:
        return reasons[name]
