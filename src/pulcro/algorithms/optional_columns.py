"""Access to columns that new rows may lack."""

import polars as pl

from pulcro.core.table import Table
from pulcro.runtime.notices import emit_notice


def get_column_or_nulls(rows: Table, name: str, dtype: type[pl.DataType]) -> pl.Series:
    """Return column `name`, or nulls of `dtype` if `rows` lacks it, as with a time column."""
    if name in rows.columns:
        return rows[name]
    emit_notice(f'The new rows have no column "{name}"; its values were treated as missing.')
    return pl.Series("", dtype=dtype).clear(len(rows))
