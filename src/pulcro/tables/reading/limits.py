"""Size limits for input files, set well above realistic sizes."""

import polars as pl

from pulcro.errors import PulcroError

MAX_COLUMNS = 100_000
MAX_CELL_LENGTH = 10_000_000  # characters
# for formats that can describe more cells than they have bytes
MAX_CELLS = 200_000_000
MIN_SHEET_EXTENT_LIMIT = 5_000_000  # rows times columns allowed for a sheet at any sparsity
MAX_SHEET_SPARSITY = 100  # rows times columns, per nonempty cell
MAX_LINE_BYTES = 2**28
MAX_JSON_DEPTH = 100
MIN_DECOMPRESSED_LIMIT = 256 * 2**20  # bytes allowed at any compression ratio
MAX_COMPRESSION_RATIO = 500
MAX_DECOMPRESSED_BYTES = 16 * 2**30


def check_shape(row_count: int, column_count: int, byte_count: int = 0) -> None:
    """Raise before allocating a table that is too large. `byte_count` is the size of its text."""
    if column_count > MAX_COLUMNS:
        raise PulcroError(
            f"It has {column_count:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Check its line ends, or keep fewer columns."
        )
    if row_count * column_count > max(MAX_CELLS, byte_count):
        raise PulcroError(
            f"It unpacks to {row_count:,} rows by {column_count:,} columns, and the limit is "
            f"{MAX_CELLS:,} cells. Keep fewer rows or columns."
        )


def check_cell_length(length: int) -> None:
    if length > MAX_CELL_LENGTH:
        raise PulcroError(
            f"It has a cell of {length:,} characters, and the limit is {MAX_CELL_LENGTH:,}. "
            "Shorten the cell, or look for a quote that is never closed."
        )


def validate_cells(cells: dict[str, pl.Series]) -> dict[str, pl.Series]:
    for column in cells.values():
        if column.dtype == pl.String and column.estimated_size() > MAX_CELL_LENGTH:
            check_cell_length(column.str.len_chars().fill_null(0).to_numpy().max())
    return cells


def check_line_length(length: int) -> None:
    if length > MAX_LINE_BYTES:
        raise PulcroError(
            f"It has a line of more than {MAX_LINE_BYTES // 2**20} MiB. Check its line ends."
        )


def check_decompressed_size(decompressed_size: int, compressed_size: int) -> None:
    limit = min(
        max(MIN_DECOMPRESSED_LIMIT, MAX_COMPRESSION_RATIO * compressed_size), MAX_DECOMPRESSED_BYTES
    )
    if decompressed_size > limit:
        raise PulcroError(
            f"It unpacks to more than {limit // 2**20:,} MiB, the limit for a file of its size. "
            "If the file is valid, save it as plain CSV."
        )
