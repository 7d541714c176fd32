import polars as pl

from pulcro.core.columns import Role
from pulcro.core.costs import Cost
from pulcro.core.registry import register_method
from pulcro.core.table import IntArray, Table
from pulcro.methods.impute.base import Imputer, fill_missing
from pulcro.methods.impute.simple import ImputedValues
from pulcro.runtime.workers import map_columns


@register_method("impute.locf", approach="HotDeck")
class LocfImputer(Imputer[ImputedValues]):
    """Impute with the previous observed value (last observation carried forward).

    Within each group, rows are ordered by the time column, or else as in the file. A missing value
    with no earlier observation gets the training median or mode. The result depends on the other
    rows in the batch, so avoid it where new rows arrive one at a time or unordered.

    >>> import polars as pl
    >>> from pulcro import steps
    >>> X = pl.DataFrame({"level": [3, None, None, 8, None]})
    >>> steps.ImputeLocf().fit_transform(X)["level"].to_list()
    [3, 3, 3, 8, 8]
    """

    depends_on_order = True
    cost = Cost(50)

    def fit(self, train: Table) -> ImputedValues:
        return map_columns(
            lambda name: self.compute_median_or_mode(train[name]), self.columns, len(train)
        )

    def transform(self, fallbacks: ImputedValues, rows: Table, /) -> Table:
        incomplete_names = [
            name for name in self._list_available_columns(rows) if rows[name].has_nulls()
        ]
        if not incomplete_names:
            return rows
        forward_fill = _over_time_order(pl.all().forward_fill(), rows)
        filled_columns = rows.to_numbered_frame(incomplete_names).select(forward_fill)
        return fill_missing(
            rows.with_values(dict(zip(incomplete_names, filled_columns, strict=True))), fallbacks
        )

    def _list_available_columns(self, rows: Table) -> list[str]:
        return [name for name in self.columns if name in rows.columns]

    def select_boundary_rows(self, fallbacks: ImputedValues, rows: Table, /) -> IntArray:
        """Return, per group, the last row and each column's last row with an observed value."""
        is_observed = pl.all().is_not_null()
        is_last_observed = is_observed & (is_observed.cum_sum(reverse=True) == 1)
        cells = rows.to_numbered_frame(self._list_available_columns(rows)).with_columns(
            row=pl.Series(rows.ids)
        )
        is_needed = cells.select(_over_time_order(is_last_observed, rows)).select(
            pl.any_horizontal(pl.all())
        )
        return is_needed.to_series().arg_true().cast(pl.Int64).to_numpy()

    def can_follow(self, fallbacks: ImputedValues, boundary_rows: Table, rows: Table, /) -> bool:
        keys = [*rows.get_columns_by_role(Role.TIME), *rows.get_columns_by_role(Role.GROUP)]
        combined = boundary_rows.select(keys).concat_rows(rows.select(keys))
        is_new = pl.int_range(len(combined), eager=True) >= len(boundary_rows)
        is_in_order = _over_time_order(pl.col("new") == pl.col("new").cum_max(), combined)
        return is_new.to_frame("new").select(is_in_order).to_series().all()

    def explain_change(self, fallbacks: ImputedValues, name: str, rows: Table, /) -> str:
        return "Filled with the last value before it, or with none before, the median or mode."


def _over_time_order(expression: pl.Expr, rows: Table) -> pl.Expr:
    order = [pl.lit(rows[name]) for name in rows.get_columns_by_role(Role.TIME)] + [
        pl.lit(rows.ids)
    ]
    groups = [pl.lit(rows[name]) for name in rows.get_columns_by_role(Role.GROUP)]
    return expression.over(groups or None, order_by=order, nulls_last=True)
