"""Discovery of arithmetic and order relations between numeric and date columns."""

from collections.abc import Iterable

import numpy as np

from pulcro.algorithms.column_relations.relation import RELATED_KINDS, ColumnRelation
from pulcro.core.table import Table
lazy from pulcro.algorithms.column_relations.equations import EquationSearch
lazy from pulcro.algorithms.column_relations.orders import find_orders
lazy from pulcro.algorithms.column_relations.sample import ColumnSample

__all__ = ["ColumnRelation", "find_column_relations"]

_MIN_ROWS = 20
_MAX_ROWS = 2_000
# The cost is cubic in the columns, and related columns are usually adjacent. So a wide table is
# searched in overlapping windows.
_WINDOW_WIDTH = 48
_WINDOW_STRIDE = 36
_MAX_WINDOWS = 8


def find_column_relations(table: Table, names: Iterable[str] | None = None) -> list[ColumnRelation]:
    """Return the equations, then the orders, that nearly all rows satisfy.

    `names` defaults to the features. Columns other than numbers and dates are skipped.

    >>> import polars as pl
    >>> net, tax = np.random.default_rng(0).integers(1, 500, (2, 50))
    >>> columns = {"net": net, "tax": tax, "total": net + tax}
    >>> table = Table(np.arange(50), 50, {}, {}).with_values(pl.DataFrame(columns).to_dict())
    >>> find_column_relations(table)[0].format_sentence()
    '"total" equals "net" + "tax".'
    """
    names = table.get_feature_names() if names is None else names
    names = tuple(name for name in names if table.columns[name].kind in RELATED_KINDS)
    if len(names) < 2 or len(table) < _MIN_ROWS:
        return []
    return list(
        table.get_cached(("column_relations", names), lambda: _search_windows(table, names))
    )


@np.errstate(all="ignore")
def _search_windows(table: Table, names: tuple[str, ...]) -> list[ColumnRelation]:
    # Shuffled, so that the first rows are a sample too.
    indices = np.random.default_rng(0).choice(len(table), min(len(table), _MAX_ROWS), replace=False)
    rows = table.take_lazily(indices)
    equations: list[ColumnRelation] = []
    orders: dict[tuple[str, ...], ColumnRelation] = {}
    starts = range(0, max(len(names) - _WINDOW_WIDTH + _WINDOW_STRIDE, 1), _WINDOW_STRIDE)
    # Totals often come last, so the last window is always searched.
    for start in sorted({*starts[: _MAX_WINDOWS - 1], starts[-1]}):
        sample = ColumnSample.from_table(rows, names[start : start + _WINDOW_WIDTH])
        if len(sample.names) > 1:
            for form in ("sum", "product"):
                equations += EquationSearch(sample, form).find_equations(equations)
            orders |= {order.columns: order for order in find_orders(sample)}
    return [*equations, *orders.values()]
