"""The data types of a table that is transformed in partitions.

A column's type depends on all its rows: one fraction makes it Float64, and one unparsed cell makes
it text. So each partition is cast to the widest types seen so far, and is transformed again if a
later partition widens one.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

import polars as pl

from pulcro.core.columns import Column
from pulcro.core.table import Table
from pulcro.tables.frame_adapter import restore_dtype
from pulcro.tables.raw_table import RawTable


def find_common_dtype(dtypes: Iterable[pl.DataType]) -> pl.DataType:
    """Return the narrowest type that holds the values of all `dtypes`."""
    unique = set(dtypes)
    if len(unique) == 1:
        return unique.pop()
    if all(dtype.is_numeric() for dtype in unique) or all(dtype.is_temporal() for dtype in unique):
        frames = [pl.DataFrame(schema={"values": dtype}) for dtype in unique]
        return pl.concat(frames, how="vertical_relaxed").dtypes[0]
    return pl.String()


@dataclass
class SchemaTracker:
    """The widest types that any partition has needed."""

    # Keyed by the number of steps applied and the column name.
    dtypes: dict[tuple[int, str], tuple[pl.DataType, Column]] = field(default_factory=dict)
    text_columns: set[str] = field(default_factory=set)  # these end with unparsed cells
    lossy_casts: set[tuple[str, pl.DataType]] = field(default_factory=set)  # to the input's type

    @property
    def fingerprint(self) -> int:
        """A value that changes whenever a type is widened."""
        dtypes = frozenset((key, str(dtype)) for key, (dtype, _) in self.dtypes.items())
        return hash((dtypes, frozenset(self.text_columns), frozenset(self.lossy_casts)))

    def widen_table(self, step_count: int, rows: Table) -> Table:
        """Record the types of `rows` after `step_count` steps, and cast them to the widest."""
        for name, values in rows.values.items():
            dtype, column = self._record_dtype((step_count, name), values.dtype, rows.columns[name])
            if dtype != values.dtype:
                rows = rows.with_values({name: values.cast(dtype)})
                rows = rows.with_column(name, **dict(column))
        return rows

    def merge_schema(self, other: SchemaTracker) -> None:
        for key, entry in other.dtypes.items():
            self._record_dtype(key, *entry)
        self.text_columns |= other.text_columns
        self.lossy_casts |= other.lossy_casts

    def to_frame(self, rows: Table, raw_table: RawTable) -> pl.DataFrame:
        """Export `rows` with the data types that exporting the full table would produce."""
        self.text_columns |= rows.unparsed.keys()
        columns = {}
        for name in rows.columns:
            columns[name] = values = rows.export_column(name, name in self.text_columns)
            if name in raw_table.cells and (name, values.dtype) not in self.lossy_casts:
                columns[name] = restore_dtype(values, raw_table.cells[name].dtype)
                if columns[name].dtype != raw_table.cells[name].dtype:
                    self.lossy_casts.add((name, values.dtype))
        return pl.DataFrame(columns)

    def _record_dtype(
        self, key: tuple[int, str], dtype: pl.DataType, column: Column
    ) -> tuple[pl.DataType, Column]:
        current, _ = self.dtypes.setdefault(key, (dtype, column))
        if current != dtype and (widest := find_common_dtype([current, dtype])) != current:
            self.dtypes[key] = widest, column
        return self.dtypes[key]
