"""Reader for JSON Lines and JSON documents. A column of mixed types becomes text."""

import json
import math
import re
from collections.abc import Iterator
from functools import partial
from typing import Any

import polars as pl

from pulcro.errors import PulcroError
from pulcro.runtime.parallel import raise_if_cancelled
from pulcro.tables.raw_table import RawTable
from pulcro.tables.reading import limits
from pulcro.tables.reading.byte_source import ByteSource
from pulcro.tables.reading.json_layouts import (
    NESTED_TABLE_MESSAGE,
    JsonTable,
    extract_table,
    parse_epoch_timestamps,
)
from pulcro.tables.reading.names import make_unique_names
from pulcro.tables.reading.partitions import Cells, PartitionedFile
from pulcro.tables.reading.read_context import ReadContext
from pulcro.tables.reading.records import count_lines, find_line_end
from pulcro.tables.reading.skipped_lines import SkippedLines

START_PATTERN = re.compile(rb'\s*+(?:\[\s*+)?\{\s*+"(?:[^"\\\r\n]|\\.)*+"\s*+:')
# An array, the only line, or a first line that leaves an object open.
_DOCUMENT_PATTERN = re.compile(rb"\s*+(?:\[|[^\r\n]*+\s*+\Z|\{(?![^\r\n]*\}[ \t,]*+[\r\n]))")
SUFFIXES = (".jsonl", ".ndjson", ".json")
TOO_DEEP_MESSAGE = f"Its JSON is nested more than {limits.MAX_JSON_DEPTH} levels deep. Flatten it."
SURROGATE_PATTERN = re.compile(rb"\\u[dD][89a-fA-F]")

JsonObject = dict[str, Any]


class _DuplicateKeyError(ValueError):
    """A JSON object repeats a key."""


def partition_json(byte_source: ByteSource, context: ReadContext) -> PartitionedFile:
    document: Any = None
    hint = "Write one JSON array of objects, or one JSON object per line."
    try:
        document = _parse_document(byte_source)
    except json.JSONDecodeError as error:  # the lines may still be valid one by one
        hint = f"As one JSON document, it fails at line {error.lineno}: {error.msg}."
    if table := extract_table(document, context.expected_names):
        return PartitionedFile.from_table(_build_table(table, context))
    records = document if isinstance(document, list) else [document]
    is_document = bool(records) and all(isinstance(record, dict) for record in records)
    skipped_lines = context.create_skipped_lines()
    chunks = (
        [(0, len(byte_source.get_view()), records)]
        if is_document
        else _iter_chunks(byte_source, context, skipped_lines)
    )
    samples_by_key: dict[str, list[Any]] = {}  # representative values, which determine the dtype
    byte_ranges: list[tuple[int, int, int]] = []
    for start, stop, records in chunks:
        keys = dict.fromkeys(key for record in records for key in record)
        limits.check_shape(len(records), len(samples_by_key | keys), stop - start)
        for key in keys:
            samples_by_key[key] = _select_representatives(
                [*samples_by_key.get(key, ()), *(record.get(key) for record in records)]
            )
        byte_ranges.append((start, stop, len(records)))
    row_count = sum(record_count for _, _, record_count in byte_ranges)
    skipped_lines.raise_if_majority(row_count, hint)
    if not samples_by_key:
        raise PulcroError("It contains no JSON object with a key. Write one object per line.")
    if row_count == 1 and _wraps_table(
        {key: values[0] for key, values in samples_by_key.items()}, context
    ):
        raise PulcroError(NESTED_TABLE_MESSAGE)
    dtypes = {key: _infer_dtype(values) for key, values in samples_by_key.items()}
    schema = RawTable(
        _build_columns([], dtypes),
        file_row_counts={context.file: row_count},
        skipped_lines=skipped_lines.close(),
    )
    if is_document or not context.partition_options:
        return PartitionedFile(
            schema, ((row_count, partial(dict, _build_columns(records, dtypes))),)
        )
    return PartitionedFile(
        schema,
        tuple(
            (record_count, partial(_load_partition, byte_source, range_start, range_stop, dtypes))
            for range_start, range_stop, record_count in byte_ranges
        ),
    )


def _build_table(table: JsonTable, context: ReadContext) -> RawTable:
    limits.check_shape(0, len(table.names))
    columns = [_build_column(values, _infer_dtype(values)) for values in table.columns]
    cells = dict(zip(make_unique_names(table.names), columns, strict=True))
    return RawTable(
        limits.validate_cells(parse_epoch_timestamps(cells)),
        file_row_counts={context.file: len(columns[0])},
        passthrough_names=tuple(cells)[: table.has_index],
    )


def _wraps_table(record: JsonObject, context: ReadContext) -> bool:
    """Whether a file's only `record` contains a table's columns or rows, rather than one row."""
    if all(isinstance(value, dict | list) for value in record.values()):
        return True
    return any(
        isinstance(value, list) and any(isinstance(item, dict | list) for item in value)
        for key, value in record.items()
        if key not in context.expected_names
    )


def _iter_chunks(
    byte_source: ByteSource, context: ReadContext, skipped_lines: SkippedLines
) -> Iterator[tuple[int, int, list[JsonObject]]]:
    """Yield the start offset, the stop offset and the records of each chunk."""
    if not context.partition_options:
        data = byte_source.read_all()
        yield 0, len(data), list(_parse_lines(data, skipped_lines))
        return
    start, line = 0, 1
    while start < (
        stop := find_line_end(
            byte_source.get_view(), start + context.partition_options.partition_bytes
        )
    ):
        raise_if_cancelled()
        data = byte_source.read(start, stop)
        yield start, stop, list(_parse_lines(data, skipped_lines, line))
        start, line = stop, line + count_lines(data) - 1


def _load_partition(
    byte_source: ByteSource, start: int, stop: int, dtypes: dict[str, pl.DataType]
) -> Cells:
    return _build_columns(
        list(_parse_lines(byte_source.read(start, stop), SkippedLines(""))), dtypes
    )


def _build_columns(records: list[JsonObject], dtypes: dict[str, pl.DataType]) -> Cells:
    columns = (
        _build_column([record.get(key) for record in records], dtype)
        for key, dtype in dtypes.items()
    )
    return limits.validate_cells(dict(zip(make_unique_names(list(dtypes)), columns, strict=True)))


def _build_object(pairs: list[tuple[str, Any]]) -> JsonObject:
    record = dict(pairs)
    if len(record) < len(pairs):
        raise _DuplicateKeyError
    return record


def _parse_float(text: str) -> float | str:
    """Parse `text` as a float, or return it unchanged if a float would lose precision."""
    number = float(text)
    if len(text) < 16 and "e" not in text and "E" not in text:
        return number
    digits = re.sub(r"[eE].*|\D", "", text).strip("0")
    return (
        number if len(digits) <= 17 and math.isfinite(number) and (number or not digits) else text
    )


_DECODER = json.JSONDecoder(object_pairs_hook=_build_object, parse_float=_parse_float, strict=False)


def _parse_json(text: bytes) -> Any:
    try:
        value = _DECODER.decode(text.decode())
        if SURROGATE_PATTERN.search(text):  # encoding raises on an unpaired surrogate
            json.dumps(value, ensure_ascii=False).encode()
    except RecursionError:
        raise PulcroError(TOO_DEEP_MESSAGE) from None
    return value


def _parse_document(byte_source: ByteSource) -> Any:
    """Return the file's only JSON value, or None if it must be parsed line by line."""
    if not _DOCUMENT_PATTERN.match(byte_source.get_view()):
        return None
    try:
        return _parse_json(byte_source.read_all())
    except PulcroError, json.JSONDecodeError:
        raise
    except ValueError:
        return None  # line-by-line parsing will locate the error


def _parse_lines(
    data: bytes, skipped_lines: SkippedLines, first_line: int = 1
) -> Iterator[JsonObject]:
    for line_number, line in enumerate(data.splitlines(), first_line):
        if not line.strip():
            continue
        issue = "is not a JSON object"
        try:
            record = _parse_json(line.rstrip().removesuffix(b","))
            if isinstance(record, dict):
                yield record
                continue
        except PulcroError:
            raise
        except _DuplicateKeyError:
            issue = "has a duplicate key"
        except ValueError:
            issue = "is not valid JSON"
        skipped_lines.add_line(line_number, line.decode(), issue)


def _select_representatives(values: list[Any]) -> list[Any]:
    """Reduce `values` to one per type, with the largest integer, preserving the inferred dtype."""
    values_by_type = {type(value): value for value in values}
    if int in values_by_type:
        values_by_type[int] = max(abs(value) for value in values if type(value) is int)
    return list(values_by_type.values())


def _infer_dtype(values: list[Any]) -> pl.DataType:
    value_types = set(map(type, values)) - {type(None)}
    if value_types == {bool}:
        return pl.Boolean()
    if value_types and value_types <= {int, float}:
        max_magnitude = max((abs(value) for value in values if type(value) is int), default=0)
        if max_magnitude < (2**63 if value_types == {int} else 2**53):
            return pl.Int64() if value_types == {int} else pl.Float64()
    return pl.String()


def _build_column(values: list[Any], dtype: pl.DataType) -> pl.Series:
    return pl.Series("", list(map(_to_text, values)) if dtype == pl.String else values, dtype=dtype)


def _to_text(value: Any) -> str | None:
    """Return a string as it is, or None if it is empty, and serialize other values as JSON."""
    if value is None or isinstance(value, str):
        return value or None
    containers, depth = [value], 1
    while containers := [
        container for container in containers if isinstance(container, dict | list)
    ]:
        if (depth := depth + 1) > limits.MAX_JSON_DEPTH:
            raise PulcroError(TOO_DEEP_MESSAGE)
        containers = [
            child
            for container in containers
            for child in (container.values() if type(container) is dict else container)
        ]
    return json.dumps(value, ensure_ascii=False)
