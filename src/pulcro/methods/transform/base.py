"""Helpers for steps that create columns: unique names, and a limit on their number."""

from collections.abc import Iterable, Mapping

import polars as pl

from pulcro.core.columns import Role
from pulcro.core.names import make_unique_name
from pulcro.core.table import Table
from pulcro.errors import PulcroError

_MAX_CELLS = 500_000_000  # new cells: 4 GB


class NameAllocator:
    """Allocates names that neither the table nor an earlier new column uses."""

    def __init__(self, train: Table) -> None:
        self._used_names = set(train.columns)

    def allocate_name(self, name: str) -> str:
        name = make_unique_name(name, self._used_names)
        self._used_names.add(name)
        return name


def check_column_limit(
    key: str, column_count: int, max_columns: int, row_count: int, hint: str
) -> None:
    if column_count > max_columns:
        raise PulcroError(
            f'{key} would make {column_count:,} columns, and "most_columns" is {max_columns:,}. '
            f'Name fewer "columns", {hint}, or raise "most_columns".'
        )
    if column_count * row_count > _MAX_CELLS:
        raise PulcroError(
            f"{key} would make {column_count:,} columns of {row_count:,} rows, which take "
            f'{column_count * row_count * 8 / 1e9:,.0f} GB. Name fewer "columns", or {hint}.'
        )


def replace_features(
    rows: Table, names: Iterable[str], new_columns: Mapping[str, pl.Series]
) -> Table:
    """Replace the features `names` with `new_columns`. Time and group columns stay, for splits."""
    return rows.drop_columns(set(names) & set(rows.get_columns_by_role(Role.FEATURE))).with_values(
        new_columns
    )
