"""Server-side pagination of tables."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import polars as pl

from pulcro.core.table import to_strings

ROWS_PER_PAGE, COLUMNS_PER_PAGE = 20, 40


@dataclass(frozen=True)
class PageRange:
    """One page of `total` items. `number` is 1-based; `from_query` clamps it to the range."""

    number: int
    size: int
    total: int

    @classmethod
    def from_query(cls, query_value: str | None, size: int, total: int) -> Self:
        number = (
            int(query_value)
            if query_value and query_value.isdecimal() and len(query_value) < 19
            else 1
        )
        return cls(min(max(number, 1), cls(1, size, total).page_count), size, total)

    @property
    def page_count(self) -> int:
        return max(-(-self.total // self.size), 1)

    @property
    def start(self) -> int:
        return (self.number - 1) * self.size

    @property
    def stop(self) -> int:
        return min(self.start + self.size, self.total)


@dataclass(frozen=True)
class TablePage:
    rows: PageRange
    columns: PageRange
    names: list[str]
    is_numeric: list[bool]
    cells: list[tuple[str | None, ...]]

    @classmethod
    def from_table(
        cls,
        table: pl.DataFrame | Mapping[str, pl.Series],
        query: Mapping[str, str],
        size: int = ROWS_PER_PAGE,
    ) -> Self:
        series = table.to_dict() if isinstance(table, pl.DataFrame) else table
        rows = PageRange.from_query(
            query.get("page"), size, max(map(len, series.values()), default=0)
        )
        columns = PageRange.from_query(query.get("columns"), COLUMNS_PER_PAGE, len(series))
        names = list(series)[columns.start : columns.stop]
        texts = [to_strings(series[name][rows.start : rows.stop]).to_list() for name in names]
        cells = list(zip(*texts, strict=True))
        return cls(rows, columns, names, [series[n].dtype.is_numeric() for n in names], cells)
