"""Repair of dates whose format differs from their column's."""

import polars as pl

from pulcro.core.columns import Column, ColumnKind, Role
from pulcro.core.costs import Cost
from pulcro.core.findings import IssueKind
from pulcro.core.registry import register_method
from pulcro.core.table import Table, set_missing
from pulcro.methods.repair.base import ColumnRepair, replace_column_values
from pulcro.tables.type_inference.cells import count_values, map_unique
from pulcro.tables.type_inference.date_parsers import (
    NAMED_DATE_PATTERN,
    DateParser,
    infer_date_languages,
)
from pulcro.tables.type_inference.dates import narrow_to_dates, parse_any_format
from pulcro.tables.type_inference.month_names import LANGUAGES, translate_dates
from pulcro.tables.type_inference.serial_dates import SERIAL_PATTERN, infer_from_dates, read_serials


@register_method("repair.dates", approach="Repair")
class DateRepair(ColumnRepair[DateParser | None]):
    """Parse dates whose format differs from the rest of their column, such as 3 Feb 2021.

    That includes month names in other languages, and spreadsheet serials in the column's years.
    The column's day-month order resolves 03/04/2021; if it has none, the cell is left unchanged.
    Avoid it where one column mixes both orders in the same format.

    >>> import polars as pl
    >>> from pulcro import steps
    >>> X = pl.DataFrame({"day": ["2021-01-30", "2021-02-01", "3 Feb 2021"]})
    >>> steps.RepairDates().fit_transform(X)["day"][2]
    datetime.date(2021, 2, 3)
    """

    accepted_kinds = frozenset({ColumnKind.DATE})
    unparsed_only = True
    roles = frozenset({Role.FEATURE, Role.TIME, Role.GROUP})
    issue_kind = IssueKind.MALFORMED
    cost = Cost(30)

    def fit(self, train: Table) -> dict[str, DateParser | None]:
        return {name: _fit_parser(train, name) for name in self.list_supported_columns(train)}

    def repair_column(self, column_state: DateParser | None, name: str, column: Table) -> Table:
        column_metadata = column.columns[name]
        timestamps = map_unique(
            column.unparsed[name], lambda text: _parse_dates(text, column_state, column_metadata)
        )
        if not timestamps.count():
            return column
        values = column[name] if column_metadata.time_unit else column[name].cast(pl.Datetime)
        return replace_column_values(
            column, name, narrow_to_dates(values.fill_null(timestamps), column_metadata)
        )

    def explain_change(
        self, state: dict[str, DateParser | None], name: str, rows: Table
    ) -> pl.Series:
        is_serial = rows.get_strings(name).str.contains(SERIAL_PATTERN)
        return is_serial.replace_strict(
            {True: "It is a spreadsheet serial for a date in the column's years."},
            default="It is a date in a different format from the rest of the column.",
        )


def _fit_parser(train: Table, name: str) -> DateParser:
    """Infer the language and the serials of column `name`, even if only new rows will have any."""
    if name not in train.unparsed:
        return DateParser(serials=infer_from_dates(pl.Series(dtype=pl.Float64), train[name]))
    return DateParser(
        languages=infer_date_languages(count_values(train.unparsed[name])),
        serials=infer_from_dates(read_serials(train.unparsed[name]), train[name]),
    )


def _parse_dates(text: pl.Series, parser: DateParser | None, column: Column) -> pl.Series:
    if parser is None:  # older recipes
        return parse_any_format(text, column)
    timestamps = parser.parse_texts(text, column)
    named_dates = set_missing(
        text, timestamps.is_not_null() | ~text.str.contains(NAMED_DATE_PATTERN)
    )
    if not named_dates.count():
        return timestamps
    # A month name of another language counts if it has only one meaning.
    return timestamps.fill_null(parse_any_format(translate_dates(named_dates, LANGUAGES), column))
