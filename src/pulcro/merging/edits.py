"""Elementwise edits of a source's cells, which are recorded for its further partitions."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from pulcro.core.columns import Column
from pulcro.core.table import set_missing, to_strings
from pulcro.knowledge.name_matching import normalize_category
from pulcro.merging.names import get_source_name
from pulcro.runtime.notices import emit_notice
from pulcro.tables.raw_table import CellEdit, ColumnAdjustment, RawTable
from pulcro.tables.type_inference import dates
from pulcro.tables.type_inference.cells import map_unique
from pulcro.tables.type_inference.numbers import (
    DecimalSeparator,
    is_well_formed,
    parse_quantities,
)
from pulcro.tables.type_inference.units import (
    CURRENCIES,
    convert_values,
    find_conversion,
    find_known_unit,
)

# A decimal such as 1.250 could be parsed as thousands, unless a zero is appended.
_AMBIGUOUS_DECIMAL = r"^(-?[1-9]\d{0,2}\.\d{3})$"


def apply_edits(
    cells: dict[str, pl.Series], edits: Sequence[tuple[str, CellEdit]]
) -> dict[str, pl.Series]:
    for name, edit in edits:
        cells = {**cells, name: edit(cells[name]).rename("")}
    return cells


def with_edit(source: RawTable, name: str, edit: CellEdit) -> RawTable:
    edits = ((name, edit),)
    return replace(source, cells=apply_edits(source.cells, edits), edits=source.edits + edits)


def decode_categories(cells: pl.Series, codes: dict[str, str]) -> pl.Series:
    canonical = {normalize_category(code): category for code, category in codes.items()}
    return map_unique(
        to_strings(cells),
        lambda text: pl.Series(
            [canonical.get(normalize_category(item), item) for item in text], dtype=pl.String
        ),
    )


def convert_units(cells: pl.Series, adjustment: ColumnAdjustment) -> pl.Series:
    numbers = parse_source_numbers(cells, adjustment)
    numbers = set_missing(numbers, numbers.is_in(adjustment.missing_markers))
    converted_numbers = convert_values(numbers, adjustment.factor, adjustment.offset)
    return (
        converted_numbers.fill_null(cells)
        if cells.dtype.is_numeric()
        else _format_values(cells, converted_numbers)
    )


def parse_source_numbers(cells: pl.Series, adjustment: ColumnAdjustment) -> pl.Series:
    """Parse the cells in the source's unit. Cells in another unit are left to the repair steps."""
    if cells.dtype.is_numeric():
        return cells.cast(pl.Float64).fill_nan(None)

    def parse_text(text: pl.Series) -> pl.Series:
        quantities = parse_quantities(text, adjustment.decimal)
        source_unit = adjustment.unit or ""
        # "90 EUR" also matches EUR/month
        source_units = (source_unit, source_unit.replace(" per ", "/").partition("/")[0])
        foreign_units = [
            unit
            for unit in quantities["unit"].drop_nulls().unique()
            if unit and source_unit
            if {find_conversion(unit, item) for item in source_units} - {None, (1, 0)}
            or (unit in CURRENCIES and find_known_unit(source_units[1].strip()) not in (unit, None))
        ]
        return set_missing(quantities["value"], quantities["unit"].is_in(foreign_units))

    return map_unique(to_strings(cells), parse_text).cast(pl.Float64)


def _format_values(cells: pl.Series, values: pl.Series) -> pl.Series:
    """Format `values` unambiguously in any locale, and fall back to `cells` where they are null."""
    text = to_strings(values)
    if values.dtype.is_numeric():
        text = text.str.replace(_AMBIGUOUS_DECIMAL, "${1}0")
    return text.fill_null(to_strings(cells))


def log_rewrite(source: RawTable, name: str, action: str) -> RawTable:
    location = f'In "{get_source_name(source)}", ' if source.file_row_counts else "In the table, "
    emit_notice(reason := f'{location}"{name}" was harmonized: {action}.')
    return replace(source, rewrites=(*source.rewrites, (name, reason)))


def to_decimal_point(cells: pl.Series, decimal_separator: DecimalSeparator) -> pl.Series:
    """Rewrite numbers with a decimal point and no thousands separator, keeping sign and unit."""

    def reformat_text(text: pl.Series) -> pl.Series:
        digits = pl.col("digits")
        normalized = digits.str.replace_all(f"[^0-9{decimal_separator}]", "").str.replace(
            ",", ".", literal=True
        )
        normalized = normalized.str.replace(_AMBIGUOUS_DECIMAL, "${1}0")
        quantities = parse_quantities(text, decimal_separator)
        pairs = quantities.select(
            digits, normalized=pl.when(is_well_formed(digits, decimal_separator)).then(normalized)
        ).rows()
        cells = zip(text, pairs, strict=True)
        return pl.Series([item.replace(old, new, 1) if new else item for item, (old, new) in cells])

    return map_unique(cells, reformat_text) if cells.dtype == pl.String else cells


def to_iso_dates(cells: pl.Series, column: Column) -> pl.Series:
    """Rewrite dates of any format in ISO 8601."""

    def parse_text(text: pl.Series) -> pl.Series:
        return dates.narrow_to_dates(dates.parse_any_format(text, column), column)

    return _format_values(cells, map_unique(to_strings(cells), parse_text))
