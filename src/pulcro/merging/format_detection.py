"""Detection of each source's decimal separator and day-month order."""

from collections import defaultdict
from collections.abc import Sequence

import polars as pl

from pulcro.core.columns import Column, ColumnKind
from pulcro.core.table import to_strings
from pulcro.errors import PulcroError
from pulcro.merging.names import get_source_name
from pulcro.tables.raw_table import RawTable
from pulcro.tables.type_inference.cells import sample_cells
from pulcro.tables.type_inference.numbers import (
    AMBIGUOUS_PATTERN,
    DecimalSeparator,
)

# Number and date formats that depend on the locale.
_LOCALE_PATTERN = r"\d,\d|\d\.\d{3}(\D|$)|^\s*\d\d?[/.-]\d\d?[/.-]\d"
_NON_DEFAULT_FORMAT_PATTERN = r"\d,\d|\d\.\d{3}\.\d|^\s*\d\d?[/.-]\d\d?[/.-]\d"
# The decimal separator, or whether the day comes first.
LocaleFormat = DecimalSeparator | bool | None


def may_depend_on_locale(cells: pl.Series) -> bool:
    return cells.dtype == pl.String and sample_cells(cells, 200).str.contains(_LOCALE_PATTERN).any()


def have_one_format(sources: Sequence[RawTable]) -> bool:
    """Whether nothing suggests a decimal comma or a day-month order, so no inference is needed."""
    separators = {source.read_options.separator for source in sources}
    if len(separators) > 1 or ";" in separators or sources[0].read_options.merging.decimal == ",":
        return False
    return not any(
        cells.str.contains(_NON_DEFAULT_FORMAT_PATTERN).any()
        for source in sources
        for cells in source.cells.values()
        if cells.dtype == pl.String
    )


def detect_formats(
    sources: Sequence[RawTable], name: str, columns: dict[int, Column]
) -> dict[int, LocaleFormat]:
    """Return each source's format for column `name`.

    An ambiguous source takes the format of the sources that have the same field separator.
    """
    detected_formats = {
        i: detect_format(sources[i].cells[name], column) for i, column in columns.items()
    }
    formats: dict[int, LocaleFormat] = {
        i: locale_format
        for i, locale_format in detected_formats.items()
        if locale_format is not None
    }
    formats_by_separator = defaultdict(set)
    for index, locale_format in formats.items():
        formats_by_separator[sources[index].read_options.separator].add(locale_format)
    has_decimals = any(isinstance(locale_format, str) for locale_format in formats.values())
    for index in (i for i, column in columns.items() if column.kind is ColumnKind.TEXT):
        source, cells = sources[index], to_strings(sources[index].cells[name])
        if len(peer_formats := formats_by_separator[source.read_options.separator]) == 1:
            [formats[index]] = peer_formats
        elif has_decimals and len(
            ambiguous_cells := cells.filter(cells.str.contains(AMBIGUOUS_PATTERN))
        ):
            raise PulcroError(
                f'In "{get_source_name(source)}", "{ambiguous_cells[0]}" in "{name}" may have '
                "thousands or decimals, and no other file resolves it. Save it with their "
                "separator and decimal mark."
            )
    return formats


def detect_format(cells: pl.Series, column: Column) -> LocaleFormat:
    if column.kind is ColumnKind.NUMBER and cells.dtype == pl.String:
        return column.decimal if cells.str.contains(r"\d[.,]\d").any() else None
    if column.kind is ColumnKind.NUMBER:
        return "." if cells.dtype.is_float() else None
    is_iso = (column.date_format or "%Y").startswith("%Y")
    return column.day_first if column.kind is ColumnKind.DATE and not is_iso else None
