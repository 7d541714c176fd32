"""Columns whose type the user declares."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import polars as pl

from pulcro.core.columns import Column, ColumnKind
from pulcro.core.table import Table, to_strings
from pulcro.errors import PulcroError
from pulcro.tables.raw_table import RawTable
from pulcro.tables.type_inference.cells import count_values, sample_cells
from pulcro.tables.type_inference.date_columns import profile_dates
from pulcro.tables.type_inference.evidence import ColumnEvidence
from pulcro.tables.type_inference.inference import SAMPLE_SIZE, collect_evidence
from pulcro.tables.type_inference.numbers import DecimalSeparator
from pulcro.tables.type_inference.parser_registry import detect_parser
from pulcro.tables.type_inference.parsing import parse_columns


def apply_kinds(
    table: Table,
    raw_table: RawTable,
    kinds: Mapping[str, ColumnKind],
    decimal: DecimalSeparator | None = None,
    day_first: bool | None = None,
) -> Table:
    """Parse again each column of `raw_table` whose entry in `kinds` is not the inferred one."""
    columns = {}
    for name, kind in kinds.items():
        inferred = table.columns[name]
        if kind is inferred.kind and not (inferred.parser and kind is ColumnKind.CATEGORY):
            continue
        cells = raw_table.cells[name]
        if cells.dtype.is_nested() or cells.dtype == pl.Object:
            raise PulcroError(f'"{name}" contains objects, so it cannot be a {kind} column.')
        is_integer = kind is ColumnKind.NUMBER and not to_strings(cells).str.contains("[.,]").any()
        columns[name] = Column(
            kind=kind, is_integer=is_integer, decimal=decimal or ".", day_first=day_first
        )
        if kind is ColumnKind.DATE and cells.dtype == pl.String and cells.count():
            profile = profile_dates(name, count_values(sample_cells(cells, SAMPLE_SIZE)), cells)
            # the profile has the format, the order and the century
            if profile is not None:
                columns[name] = profile.to_column(
                    profile.day_first if day_first is None else day_first
                )
        if kind in (ColumnKind.NUMBER, ColumnKind.DATE):
            evidence = ColumnEvidence(name, cells, columns[name], kind, decimal, day_first)
            columns[name] = detect_parser(evidence) or columns[name]
    return table.concat_columns(parse_columns(raw_table, columns)) if columns else table


def disable_parsers(table: Table, raw_table: RawTable, names: Collection[str]) -> Table:
    """Parse the columns `names` of `raw_table` again, without their value parsers."""
    if not names:
        return table
    columns = {}
    for name in names:
        column = table.columns[name]
        source = replace(raw_table, cells={name: raw_table.cells[name]})
        decimal = column.decimal if column.kind is ColumnKind.NUMBER else None
        fallback = collect_evidence(source, decimal, column.day_first)[name].column
        columns[name] = fallback.model_copy(update={"role": column.role, "keep": column.keep})
    return table.concat_columns(parse_columns(raw_table, columns))
