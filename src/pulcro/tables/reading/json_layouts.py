"""Tables in one JSON document, in the layouts that pandas calls orients."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from types import UnionType
from typing import Any

import polars as pl

from pulcro.core.date_precision import MILLISECONDS_PER_DAY
from pulcro.core.names import make_unique_name
from pulcro.errors import PulcroError, format_names
from pulcro.runtime.notices import emit_notice
from pulcro.tables.reading import limits
from pulcro.tables.reading.partitions import Cells
from pulcro.tables.reading.table_extraction import ROW_NAME_COLUMN

_RECORDS_HINT = (
    'Write an array of objects or one object per line; in pandas, use to_json(orient="records").'
)
NESTED_TABLE_MESSAGE = f"It is one JSON object with the table nested inside. {_RECORDS_HINT}"

_INTEGER_PATTERN = re.compile(r"0|-?[1-9][0-9]{0,17}")
_YEARS = range(1800, 2200)
_MAX_EPOCH_MS = 10**13  # the year 2286
_MIN_NAMED_EPOCH_MS = 10**11  # 1973; a smaller timestamp may be in seconds
_TIMESTAMP_NAME_PATTERN = re.compile(r"(?i)^(date|datetime|modified)$|_(at|date|time)$|^timestamp")


@dataclass(frozen=True)
class JsonTable:
    names: list[Any]
    columns: list[list[Any]]
    has_index: bool = False  # whether the first column holds the row labels


def extract_table(document: Any, expected_names: Sequence[str]) -> JsonTable | None:
    """Return the table in `document`, or None if it is records or has no known layout."""
    match document:
        case {"columns": list(names), "data": list(rows)} if names and _are_rows(rows, len(names)):
            index = document.get("index", [])
            if isinstance(index, list) and len(index) in (0, len(rows)):
                return _add_index(_transpose_rows(names, rows), index, expected_names)
        case {"schema": {"fields": list(fields)} as schema, "data": list(records)}:
            if _have_type([*fields, *records], dict):
                return _extract_schema_table(schema, records)
        case [list(first_row), *_] if first_row and _are_rows(document, len(first_row)):
            names = [f"column_{number}" for number in range(1, len(first_row) + 1)]
            return _transpose_rows(names, document)
        case dict() if document and _have_type(document.values(), dict):
            return _extract_nested_objects(document, expected_names)
        case dict() if document and _have_type(document.values(), list):
            columns = list(document.values())
            has_cells = not any(
                isinstance(cell, dict | list) for column in columns for cell in column
            )
            if has_cells and _are_rows(columns, len(columns[0])):
                return JsonTable(list(document), columns)
    return None


def parse_epoch_timestamps(cells: Cells) -> Cells:
    """Convert the integer columns that are dates as pandas writes them: milliseconds since 1970."""
    converted: Cells = {}
    for name, values in cells.items():
        if values.dtype != pl.Int64 or not (values != 0).any():
            continue
        if not values.is_between(-_MAX_EPOCH_MS, _MAX_EPOCH_MS).all():
            continue
        is_large = values.abs() >= _MIN_NAMED_EPOCH_MS
        if is_large.any() and (values % MILLISECONDS_PER_DAY == 0).all():
            converted[name] = values.cast(pl.Datetime("ms")).cast(pl.Date)
        elif is_large.all() and _TIMESTAMP_NAME_PATTERN.search(name):
            converted[name] = values.cast(pl.Datetime("ms"))
    if converted:
        emit_notice(
            f"The integers in {format_names(converted)} were read as milliseconds since 1970, "
            "which is how pandas writes dates."
        )
    return cells | converted


def _have_type(values: Iterable[Any], value_type: type | UnionType) -> bool:
    return all(isinstance(value, value_type) for value in values)


def _are_rows(rows: list[Any], width: int) -> bool:
    return all(isinstance(row, list) and len(row) == width for row in rows)


def _transpose_rows(names: list[Any], rows: list[list[Any]]) -> JsonTable:
    return JsonTable(names, [[row[index] for row in rows] for index in range(len(names))])


def _extract_schema_table(schema: dict[str, Any], records: list[Any]) -> JsonTable | None:
    names = [field.get("name") for field in schema["fields"]]
    if not (names and _have_type(names, str | int)):
        return None
    keys = list(dict.fromkeys([*map(str, names), *(key for record in records for key in record)]))
    limits.check_shape(len(records), len(keys))
    columns = [[record.get(key) for record in records] for key in keys]
    if keys[0] == "index" and len(keys) > 1 and schema.get("primaryKey") == ["index"]:
        return _add_index(JsonTable(keys[1:], columns[1:]), columns[0], ())
    return JsonTable(keys, columns)


def _extract_nested_objects(
    document: dict[str, dict[str, Any]], expected_names: Sequence[str]
) -> JsonTable | None:
    """Read the orient "columns" or "index". They differ only in which keys are the column names."""
    outer_keys, first_object = list(document), next(iter(document.values()))
    if any(inner.keys() != first_object.keys() for inner in document.values()):
        return None
    inner_keys = list(first_object)
    rows = [[inner[key] for key in inner_keys] for inner in document.values()]
    columns_orient = JsonTable(outer_keys, rows)
    index_orient = _transpose_rows(inner_keys, rows)
    # In order of strength. Each pair is the evidence for "columns" and for "index".
    for is_columns_orient, is_index_orient in (
        (not inner_keys, False),
        (_has_any_name(outer_keys, expected_names), _has_any_name(inner_keys, expected_names)),
        (_are_row_numbers(inner_keys), _are_row_numbers(outer_keys)),
        (_has_uniform_columns(columns_orient), _has_uniform_columns(index_orient)),
    ):
        if is_columns_orient != is_index_orient:
            if is_columns_orient:
                return _add_index(columns_orient, inner_keys, expected_names)
            return _add_index(index_orient, outer_keys, expected_names)
    raise PulcroError(
        f"Its columns could be {format_names(outer_keys, 2)} or else "
        f"{format_names(inner_keys, 2)}. {_RECORDS_HINT}"
    )


def _has_any_name(keys: list[str], names: Sequence[str]) -> bool:
    return not set(keys).isdisjoint(names)


def _are_row_numbers(labels: list[Any]) -> bool:
    """Whether all `labels` are integers, and not all of them years."""
    are_integers = all(_INTEGER_PATTERN.fullmatch(str(label)) for label in labels)
    return are_integers and not all(int(label) in _YEARS for label in labels)


def _has_uniform_columns(table: JsonTable) -> bool:
    """Whether each column has one JSON type, counting integers and floats as different types."""
    return all(len(set(map(type, column)) - {type(None)}) <= 1 for column in table.columns)


def _add_index(table: JsonTable, labels: list[Any], expected_names: Sequence[str]) -> JsonTable:
    """Prepend the row `labels` as a column, unless they are consecutive row numbers."""
    is_range = _are_row_numbers(labels) and all(
        int(label) == number for number, label in enumerate(labels, int(labels[0]))
    )
    name = make_unique_name(ROW_NAME_COLUMN, table.names)
    if not labels or (is_range and name not in expected_names):
        return table
    return JsonTable([name, *table.names], [labels, *table.columns], has_index=True)
