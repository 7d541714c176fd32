"""The size limit of a sheet. It is loaded densely, so one distant cell can cost gigabytes."""

import re
from collections.abc import Iterator

import polars as pl

from pulcro.errors import PulcroError, format_count
from pulcro.runtime.memory import require_memory
from pulcro.tables.reading import limits
from pulcro.tables.reading.sheet_xml import parse_column_letters

LOADED_CELL_BYTES = 48  # in fastexcel's range, and as a string
CHUNK_BYTES = 2**23
# From a cell's address to the end of its tag, if content follows. Formatting alone is not loaded.
NONEMPTY_CELL_PATTERN = r"""\sr\s*=\s*["'][A-Za-z]+[0-9]+["'](?:[^<>]*[^<>/])?>[^<]*<[^/]"""
UNADDRESSED_CELL_PATTERN = re.compile(rb"<c(?=[\s/>])(?![^<>]*\sr\s*=)")
ROW_PATTERN = re.compile(rb"""<row\b(?:[^<>]*\sr\s*=\s*["'](\d{1,18}))?""")


def check_extent(sheet_xml: bytes, sheet_name: str) -> None:
    """Raise if the range from A1 to the last used row and column is too large or too sparse."""
    cell_count = row_count = column_count = 0
    for count, last_row, last_column in _iter_chunk_extents(sheet_xml):
        cell_count += count
        row_count, column_count = max(row_count, last_row), max(column_count, last_column)
    if UNADDRESSED_CELL_PATTERN.search(sheet_xml):  # each such cell follows the previous one
        cell_count, row_count, column_count = _bound_extent(sheet_xml, row_count, column_count)
    extent = row_count * column_count
    if extent > max(limits.MIN_SHEET_EXTENT_LIMIT, limits.MAX_SHEET_SPARSITY * cell_count):
        raise PulcroError(
            f'The sheet "{sheet_name}" has only {format_count(cell_count, "cell")} in a range of '
            f"{row_count:,} rows by {column_count:,} columns. Delete the cells outside the table "
            "(Ctrl+End goes to the last one), save the sheet as CSV, or choose another with "
            "--sheet."
        )
    limits.check_shape(row_count, column_count)
    require_memory(
        extent * LOADED_CELL_BYTES, f'Reading the sheet "{sheet_name}"', "Save it as CSV."
    )


def _iter_chunk_extents(sheet_xml: bytes) -> Iterator[tuple[int, int, int]]:
    """Yield the count, last row number and last column number of each chunk's nonempty cells."""
    start = 0
    while start < len(sheet_xml):
        stop = sheet_xml.find(b"</c>", start + CHUNK_BYTES) % (len(sheet_xml) + 1)
        chunk = pl.Series([sheet_xml[start:stop].decode(errors="replace")])
        tags = chunk.str.extract_all(NONEMPTY_CELL_PATTERN)[0]
        if len(tags):
            letters = tags.str.extract("([A-Za-z]{1,9})[0-9]").unique()
            yield (
                len(tags),
                tags.str.extract("0*([0-9]{1,18})").cast(pl.Int64).max(),
                max(parse_column_letters(name.upper().encode()) for name in letters),
            )
        start = stop


def _bound_extent(sheet_xml: bytes, row_count: int, column_count: int) -> tuple[int, int, int]:
    """Return upper bounds for the cell, row and column counts if some cells have no address."""
    parts = ROW_PATTERN.split(sheet_xml)
    row_number = 0
    for explicit_number in parts[1::2]:
        row_number = int(explicit_number or row_number + 1)
        row_count = max(row_count, row_number)
    cell_counts = [len(UNADDRESSED_CELL_PATTERN.findall(row)) for row in parts[::2]]
    return sheet_xml.count(b"</c>"), row_count, column_count + max(cell_counts)
