"""Parsing of the columns that a rollup reads. Each cell is parsed regardless of the others."""

from dataclasses import replace

import polars as pl

from pulcro.core.columns import Column, ColumnKind
from pulcro.core.table import set_missing, to_strings
from pulcro.errors import PulcroError, format_count, format_names
from pulcro.knowledge.name_matching import match_name
from pulcro.merging.keys import normalize_text, strip_leading_zeros
from pulcro.merging.names import get_synonyms
from pulcro.runtime.notices import emit_notice
from pulcro.tables.join_plan import ColumnFormat
from pulcro.tables.raw_table import MergeOptions, RawTable
from pulcro.tables.type_inference import parse_columns
from pulcro.tables.type_inference.cells import is_missing_marker, map_unique
from pulcro.tables.type_inference.numbers import parse_quantities
from pulcro.tables.type_inference.quantity_parsers import QuantityParser
from pulcro.tables.type_inference.units import convert_values, find_conversion


def get_cells(table: RawTable, name: str) -> pl.Series:
    """Return column `name`, which new rows may spell in another case or spacing."""
    if (matched_name := match_name([name], table.cells)) is None:
        raise PulcroError(
            f'{format_names(table.file_row_counts, 2)} has no column "{name}", which the join '
            "needs. Add it."
        )
    return table.cells[matched_name]


def parse_values(table: RawTable, column_format: ColumnFormat, options: MergeOptions) -> pl.Series:
    """Return floats, dates or normalized text, with null for missing and unparsed cells."""
    name, column = column_format.name, column_format.column
    cells = get_cells(table, name)
    if column.kind not in (ColumnKind.NUMBER, ColumnKind.DATE):
        return normalize_text(to_strings(cells), name, options)
    parsed = parse_columns(replace(table, cells={name: cells}), {name: column})
    values, unparsed = parsed[name], parsed.unparsed.get(name)
    if column.kind is ColumnKind.NUMBER:
        values = values.cast(pl.Float64)
        if unparsed is not None:
            values = values.fill_null(
                map_unique(unparsed, lambda text: _parse_other_units(text, column))
            )
    if unparsed is not None:
        _report_unparsed(table, name, unparsed.filter(values.is_null()).drop_nulls())
    if column.kind is ColumnKind.DATE:
        return values
    declared_codes = [code for code, value in get_synonyms(name, options).items() if not value]
    codes = pl.Series(declared_codes, dtype=pl.String).cast(pl.Float64, strict=False).drop_nulls()
    return set_missing(values, values.is_in([*column_format.sentinels, *codes]))


def _parse_other_units(text: pl.Series, column: Column) -> pl.Series:
    """Parse the numbers in a rare format, or in a unit that converts to that of `column`."""
    quantities = parse_quantities(text, column.decimal)
    column_unit = column.parser.unit if isinstance(column.parser, QuantityParser) else None
    values = pl.Series(dtype=pl.Float64).clear(len(text))
    for unit in quantities["unit"].drop_nulls().unique():
        converted = quantities["value"]
        if unit and unit != column_unit:
            if not (conversion := column_unit and find_conversion(unit, column_unit)):
                continue
            converted = convert_values(converted, *conversion)
        values = converted.zip_with(quantities["unit"].eq_missing(unit), values)
    return values


def _report_unparsed(table: RawTable, name: str, unparsed: pl.Series) -> None:
    if len(unparsed := unparsed.filter(~is_missing_marker(unparsed))):
        emit_notice(
            f"In {format_names(table.file_row_counts, 2)}, {format_count(len(unparsed), 'value')} "
            f'of "{name}" could not be parsed, such as "{unparsed[0]}", and the join left them out.'
        )


def parse_keys(
    table: RawTable, formats: list[ColumnFormat], is_exact: bool, options: MergeOptions
) -> pl.DataFrame:
    """Return the comparable form of each key column, named by its position."""

    def parse_key(column_format: ColumnFormat) -> pl.Series:
        name, column = column_format.name, column_format.column
        cells = get_cells(table, name)
        if column.kind is ColumnKind.DATE:
            parsed = parse_columns(replace(table, cells={name: cells}), {name: column})
            return to_strings(to_time_axis(parsed[name])).fill_null(to_strings(cells))
        normalized = normalize_text(to_strings(cells), name, options)
        if is_exact:
            return set_missing(to_strings(cells).str.strip_chars(), normalized.is_null())
        return strip_leading_zeros(normalized)

    return pl.DataFrame({str(index): parse_key(item) for index, item in enumerate(formats)})


def to_time_axis(values: pl.Series) -> pl.Series:
    """Return dates as microseconds since 1970 in UTC, and numbers unchanged."""
    return (values.dt.epoch("us") if values.dtype.is_temporal() else values).cast(pl.Float64)
