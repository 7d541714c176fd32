"""The rows below the header, in lazily loaded blocks with a small LRU cache."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from pulcro.core.table import IntArray, Mask
from pulcro.runtime.parallel import raise_if_cancelled
from pulcro.tables.reading.cell_types import TextRow

MAX_CACHED_BLOCKS = 3


@dataclass(frozen=True)
class RowBlock:
    """Rows in memory, excluding blank rows."""

    cells: pl.DataFrame  # strings, in columns named "0", "1" and so on
    line_numbers: IntArray  # the line on which each row starts
    get_text: Callable[[int], str]  # returns the raw record for a line number
    # rows of another width, by line number
    ragged_rows: dict[int, list[str]] = field(default_factory=dict)

    def get_row(self, row_index: int) -> TextRow:
        line_number = int(self.line_numbers[row_index])
        return TextRow(
            line_number,
            [cell or "" for cell in self.cells.row(row_index)],
            self.get_text(line_number),
        )

    def filter(self, mask: Mask) -> RowBlock:
        if mask.all():
            return self
        return replace(
            self, cells=self.cells.filter(pl.Series(mask)), line_numbers=self.line_numbers[mask]
        )

    def take_first(self, row_count: int) -> RowBlock:
        if row_count == len(self.line_numbers):
            return self
        return replace(
            self, cells=self.cells.head(row_count), line_numbers=self.line_numbers[:row_count]
        )


@dataclass(frozen=True)
class BlockInfo:
    """Metadata of a block, available without loading it."""

    load: Callable[[], RowBlock]
    first_line: int  # separates the line numbers of this block from those of earlier blocks
    row_count: int  # leading rows in use, after removing `dropped_lines`
    may_have_non_data: bool = True  # may contain a total or a repeated header
    has_ragged_rows: bool = False
    dropped_lines: IntArray = field(default_factory=lambda: np.empty(0, np.int64))

    def load_remaining(self) -> RowBlock:
        block = self.load()
        return (
            block.filter(~np.isin(block.line_numbers, self.dropped_lines))
            if len(self.dropped_lines)
            else block
        )


@dataclass(frozen=True)
class CellGrid:
    """All rows of a table. No result depends on how they are divided into blocks."""

    block_infos: tuple[BlockInfo, ...]
    width: int
    blank_lines: IntArray
    # recently used blocks, by first line
    cache: dict[int, RowBlock] = field(default_factory=dict)

    @classmethod
    def from_block(cls, block: RowBlock, blank_lines: IntArray) -> CellGrid:
        return cls(
            (BlockInfo(lambda: block, 0, len(block.line_numbers)),), block.cells.width, blank_lines
        )

    @cached_property
    def _row_offsets(self) -> list[int]:
        return [0, *accumulate(info.row_count for info in self.block_infos)]

    def __len__(self) -> int:
        return self._row_offsets[-1]

    def get_block(self, info: BlockInfo) -> RowBlock:
        raise_if_cancelled()
        key = info.first_line
        self.cache[key] = self.cache.pop(key) if key in self.cache else info.load_remaining()
        if len(self.cache) > MAX_CACHED_BLOCKS:
            del self.cache[next(iter(self.cache))]
        return self.cache[key].take_first(info.row_count)

    def iter_blocks(self, predicate: Callable[[BlockInfo], bool]) -> Iterator[tuple[int, RowBlock]]:
        """Yield the first row index and the block for each block that satisfies `predicate`."""
        for start, info in zip(self._row_offsets, self.block_infos, strict=False):
            if info.row_count and predicate(info):
                yield start, self.get_block(info)

    def get_row(self, row_index: int) -> TextRow:
        index = bisect_right(self._row_offsets, row_index) - 1
        return self.get_block(self.block_infos[index]).get_row(row_index - self._row_offsets[index])

    def count_rows_before(self, line: int) -> int:
        """Count the rows that start before `line`."""
        index = bisect_right(self.block_infos, line, key=lambda info: info.first_line) - 1
        if index < 0:
            return 0
        return self._row_offsets[index] + int(
            self.get_block(self.block_infos[index]).line_numbers.searchsorted(line)
        )

    def iter_frames(self, start: int = 0, stop: int | None = None) -> Iterator[pl.DataFrame]:
        """Yield the cells of the rows from `start` to `stop`, one frame per block."""
        start, stop = max(start, 0), len(self) if stop is None else stop
        for index in range(bisect_right(self._row_offsets, start) - 1, len(self.block_infos)):
            if (offset := self._row_offsets[index]) >= stop:
                break
            yield self.get_block(self.block_infos[index]).cells[
                max(start - offset, 0) : stop - offset
            ]

    def iter_column(self, column_index: int) -> Iterator[pl.Series]:
        return (cells.to_series(column_index) for cells in self.iter_frames())

    def contains_text(self, column_index: int, text: str, min_count: int = 1) -> bool:
        """Whether the column contains `text` at least `min_count` times."""
        counts = accumulate((cells == text).sum() for cells in self.iter_column(column_index))
        return any(count >= min_count for count in counts)

    def has_missing(self, column_index: int) -> bool:
        return any(cells.has_nulls() for cells in self.iter_column(column_index))

    @cached_property
    def nonempty_columns(self) -> frozenset[int]:
        """The indices of the columns that have at least one value."""
        indices: set[int] = set()
        for cells in self.iter_frames():
            indices.update(
                column_index for column_index, column in enumerate(cells) if column.count()
            )
            if len(indices) == self.width:
                break
        return frozenset(indices)

    def drop_lines(self, lines: ArrayLike) -> CellGrid:
        """Drop the rows that start on `lines`, which must be sorted."""
        lines = np.asarray(lines, np.int64)
        if not len(lines):
            return self
        lines_by_block = np.split(
            lines, lines.searchsorted([info.first_line for info in self.block_infos[1:]])
        )
        block_infos = (
            replace(
                info,
                row_count=info.row_count - len(block_lines),
                dropped_lines=np.append(info.dropped_lines, block_lines),
            )
            for info, block_lines in zip(self.block_infos, lines_by_block, strict=True)
        )
        return replace(self, block_infos=tuple(block_infos), cache={})

    def take_first(self, row_count: int) -> CellGrid:
        block_infos = (
            replace(info, row_count=min(info.row_count, row_count - start))
            for start, info in zip(self._row_offsets, self.block_infos, strict=False)
            if start < row_count
        )
        return self if row_count == len(self) else replace(self, block_infos=tuple(block_infos))
