"""Parsing of cells into values, using only their `Column` description."""

import math
from collections.abc import Mapping
from typing import cast

import numpy as np
import polars as pl

from pulcro.core.columns import Column, ColumnKind
from pulcro.core.table import Table, set_missing, to_strings
from pulcro.runtime.workers import map_columns
from pulcro.tables.raw_table import RawTable
from pulcro.tables.type_inference import dates
from pulcro.tables.type_inference.cells import map_unique

MAX_EXACT_INTEGER = 2**53  # a float represents every integer up to this one


def parse_columns(raw_table: RawTable, columns: Mapping[str, Column]) -> Table:
    """Parse the `columns` of `raw_table`. Cells that do not match are kept as unparsed text."""
    values, unparsed, stored_columns = {}, {}, {}
    row_count = raw_table.row_count

    def parse_by_name(name: str) -> tuple[pl.Series, pl.Series | None]:
        parsed, unparsed_text = _parse_column(raw_table.cells[name], columns[name])
        # In one chunk, so that gathering is fast and NumPy can share the memory.
        return parsed.rechunk(), None if unparsed_text is None else unparsed_text.rechunk()

    results = map_columns(parse_by_name, columns, raw_table.rows_to_parse)
    for name, (parsed, unparsed_text) in results.items():
        values[name], stored_columns[name] = parsed.rename(""), widen_column(columns[name], parsed)
        if unparsed_text is not None and unparsed_text.count():
            unparsed[name] = unparsed_text.rename("")
    return Table(np.arange(row_count), row_count, stored_columns, values, unparsed)


def widen_column(column: Column, values: pl.Series) -> Column:
    """Return `column`, widened if `values` have decimals or a time of day."""
    if column.is_integer and values.dtype.is_float():
        return column.model_copy(update={"is_integer": False})
    if column.kind is ColumnKind.DATE and not column.time_unit and values.dtype != pl.Date:
        return column.model_copy(update={"time_unit": "us"})
    return column


def fill_numbers(values: pl.Series, fill_values: pl.Series) -> pl.Series:
    """Fill the nulls in `values` from `fill_values`, keeping integers if that is lossless."""
    if values.dtype.is_integer() and fill_values.dtype.is_float():
        non_missing = fill_values.drop_nulls()
        if ((non_missing == non_missing.round()) & (non_missing.abs() <= MAX_EXACT_INTEGER)).all():
            fill_values = fill_values.cast(pl.Int64)
        else:
            values = values.cast(pl.Float64)
    return values.fill_null(fill_values)


def _parse_column(cells: pl.Series, column: Column) -> tuple[pl.Series, pl.Series | None]:
    """Return the parsed values, and the text of any cells that could not be parsed."""
    if column.parser is None or cells.dtype.is_temporal():
        return _parse_standard_formats(cells, column)
    parser = column.parser
    parsed = map_unique(to_strings(cells), lambda texts: parser.parse_texts(texts, column))
    if not parsed.count():
        return _parse_standard_formats(cells, column)
    values, unparsed_text = _parse_standard_formats(
        set_missing(cells, parsed.is_not_null()), column
    )
    if column.kind is ColumnKind.NUMBER:
        return fill_numbers(values, parsed), unparsed_text
    if column.kind is ColumnKind.DATE:
        values, parsed = (
            dates.convert_time_zone(
                part.cast(pl.Datetime) if part.dtype == pl.Date else part, column
            )
            for part in (values, parsed)
        )
        return dates.narrow_to_dates(values.fill_null(parsed), column), unparsed_text
    return values.fill_null(parsed), unparsed_text


def _parse_standard_formats(cells: pl.Series, column: Column) -> tuple[pl.Series, pl.Series | None]:
    if column.kind is ColumnKind.NUMBER and column.is_integer and cells.dtype == pl.Int64:
        return cells, None
    if cells.dtype == pl.Float64 and math.isfinite(cells.sum()):  # so no cell is NaN or infinite
        if column.kind is ColumnKind.NUMBER and not column.is_integer:
            return cells, None
        # pandas stores integers with missing values as floats
        if column.kind is ColumnKind.NUMBER:
            integers = cells.cast(pl.Int64, strict=False)
            extremes = cast(tuple[float | None, ...], (cells.min(), cells.max()))
            if all(
                abs(extreme or 0) <= MAX_EXACT_INTEGER for extreme in extremes
            ) and integers.cast(pl.Float64).equals(cells):
                return integers, None
    elif cells.dtype.is_float():
        cells = _to_float64(cells)
    if column.kind is ColumnKind.NUMBER:
        return _parse_numbers(cells, column)
    if column.kind is ColumnKind.DATE:
        return _parse_dates(cells, column)
    if column.kind is ColumnKind.TEXT:
        return (cells.cast(pl.String) if cells.dtype == pl.Null else cells), None
    text = to_strings(cells)
    # spreadsheets strip leading zeros
    if column.width and (text.str.len_bytes() < column.width).any():
        text = text.str.zfill(column.width).zip_with(text.str.contains("^[0-9]+$"), text)
    return text, None


def _to_float64(floats: pl.Series) -> pl.Series:
    if floats.dtype != pl.Float64:  # through text, or 0.1 would become 0.10000000149
        floats = floats.cast(pl.String).cast(pl.Float64)
    return floats.fill_nan(None)


def _parse_numbers(cells: pl.Series, column: Column) -> tuple[pl.Series, pl.Series | None]:
    dtype = pl.Int64 if column.is_integer else pl.Float64
    is_text = cells.dtype == pl.String
    if cells.dtype == pl.Boolean:
        cells = cells.cast(pl.Int64)
    if not (cells.dtype.is_integer() or cells.dtype == dtype):
        cells = to_strings(cells)
    values = cells.cast(dtype, strict=False)
    if not column.is_integer and not values.is_finite().all():
        values = set_missing(values, ~values.is_finite())
    if column.decimal == "," and cells.dtype == pl.String and not column.is_integer:
        values = set_missing(values, cells.str.contains(".", literal=True))
    if values.null_count() == cells.null_count():
        return values, None

    indices = (values.is_null() & cells.is_not_null()).arg_true()
    raw_text = to_strings(cells.gather(indices))
    text = raw_text.str.strip_chars()
    if is_text and (column.is_integer or column.decimal == ","):  # 1.200 may have thousands
        text = set_missing(text, text.str.contains(r"^[-+]?[1-9][0-9]{0,2}\.[0-9]{3}$"))
    if is_text and column.decimal == ",":
        text = text.str.replace(",", ".", literal=True)
    if column.is_integer:
        values = values.scatter(indices, text.cast(pl.Int64, strict=False))
        # already parsed, or too long
        text = set_missing(text, text.str.contains("^[-+]?[0-9]+$"))
    floats = text.cast(pl.Float64, strict=False)
    values = fill_numbers(
        values, _scatter_values(set_missing(floats, ~floats.is_finite()), indices, len(cells))
    )
    unparsed_text = set_missing(raw_text, values.gather(indices).is_not_null() | floats.is_nan())
    return values, _scatter_values(unparsed_text, indices, len(cells))


def _scatter_values(values: pl.Series, indices: pl.Series, length: int) -> pl.Series:
    """Return a series of `length` nulls, with `values` at `indices`."""
    index = pl.Series(dtype=indices.dtype).clear(length)
    return values.gather(index.scatter(indices, pl.int_range(len(values), eager=True)))


def _parse_dates(cells: pl.Series, column: Column) -> tuple[pl.Series, pl.Series | None]:
    if cells.dtype == dates.get_dtype(column):
        return cells, None
    if cells.dtype == pl.Date:
        cells = cells.cast(pl.Datetime)
    if cells.dtype == pl.Datetime:
        timestamps = dates.convert_time_zone(cells, column)
    else:
        cells = to_strings(cells)
        timestamps = dates.parse_with_format(cells, column.date_format or "%Y-%m-%d", column)
        if timestamps.null_count() > cells.null_count():
            unparsed_cells = set_missing(cells, timestamps.is_not_null())
            timestamps = timestamps.fill_null(
                map_unique(unparsed_cells, lambda text: _parse_plain_dates(text, column))
            )
    values = dates.narrow_to_dates(timestamps, column)
    if values.null_count() == cells.null_count():
        return values, None
    return values, set_missing(to_strings(cells), values.is_not_null())


def _parse_plain_dates(text: pl.Series, column: Column) -> pl.Series:
    """Parse dates in the column's format with surrounding whitespace, or in ISO 8601."""
    parsed = dates.parse_with_format(
        text.str.strip_chars(), column.date_format or "%Y-%m-%d", column
    )
    return parsed.fill_null(
        dates.parse_any_format(set_missing(text, ~text.str.contains(dates.ISO_PATTERN)), column)
    )
