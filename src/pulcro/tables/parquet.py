"""Incremental Parquet writing. The bytes do not depend on how the rows are partitioned."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import IO

import polars as pl
lazy from pyarrow.parquet import ParquetWriter  # type: ignore[import-untyped]

from pulcro.core.table import to_strings

MAX_GROUP_ROWS, MAX_GROUP_CELLS = 2**17, 2**23  # the maximum size of a row group
_NON_ARROW_TYPES = pl.Object, pl.Int128, pl.UInt128  # written as text


def write_parquet(frames: Iterable[pl.DataFrame], file: IO[bytes]) -> None:
    """Write `frames`, which share one schema, to `file` as one table."""
    converted_frames = map(_convert_non_arrow_columns, frames)
    first_frame = next(converted_frames)
    group_size = max(min(MAX_GROUP_ROWS, MAX_GROUP_CELLS // max(first_frame.width, 1)), 1)
    with ParquetWriter(file, first_frame.clear().to_arrow().schema, compression="zstd") as writer:
        for row_group in _iter_row_groups(chain([first_frame], converted_frames), group_size):
            writer.write_table(row_group.rechunk().to_arrow())


def convert_non_arrow_column(column: pl.Series) -> pl.Series:
    """Return `column`, as text if Arrow has no type for it."""
    return to_strings(column.rename("")) if column.dtype in _NON_ARROW_TYPES else column


def _convert_non_arrow_columns(frame: pl.DataFrame) -> pl.DataFrame:
    return pl.DataFrame({column.name: convert_non_arrow_column(column) for column in frame})


def _iter_row_groups(frames: Iterable[pl.DataFrame], group_size: int) -> Iterator[pl.DataFrame]:
    buffer = None
    for frame in frames:
        buffer = frame if buffer is None else buffer.vstack(frame)
        while len(buffer) >= group_size:
            yield buffer.head(group_size)
            buffer = buffer.slice(group_size)
    if buffer is not None and len(buffer):
        yield buffer
