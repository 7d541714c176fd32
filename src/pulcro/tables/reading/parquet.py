"""Parquet reader, for entire files or partitions aligned with row groups."""

import io
from base64 import b64decode
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import polars as pl
lazy import pyarrow as pa  # type: ignore[import-untyped]
lazy from pyarrow import parquet

from pulcro.core.table import to_strings
from pulcro.errors import PulcroError, format_names
from pulcro.runtime import memory
from pulcro.runtime.notices import emit_notice
from pulcro.tables import arrow
from pulcro.tables.raw_table import RawTable
from pulcro.tables.reading import limits
from pulcro.tables.reading.byte_source import ByteSource
from pulcro.tables.reading.names import make_unique_names
from pulcro.tables.reading.partitions import Cells, PartitionedFile
from pulcro.tables.reading.read_context import ReadContext

_NANOSECOND_LIMIT_MS = 2**63 // 10**6  # of a timestamp's distance from 1970
_BATCH_ROWS = 2**16

RowReader = Callable[[int, int], list[pl.Series]]  # takes the first row and the row count


def partition_parquet(byte_source: ByteSource, context: ReadContext) -> PartitionedFile:
    storage = byte_source.storage
    with _translate_errors():
        with parquet.ParquetFile(_open_storage(storage)) as file:
            metadata, fields = file.metadata, list(file.schema_arrow)
        limits.check_shape(0, len(fields))
        if not fields:
            raise PulcroError("It has no columns. Export it again.")
        names = make_unique_names([field.name for field in fields])
        if utc_names := [f.name for f in fields if arrow.has_unsupported_time_zone(f.type)]:
            emit_notice(
                f"The timestamps in {format_names(utc_names)} were converted to UTC, because "
                "their time zone is neither an IANA name nor an offset of whole hours."
            )
        load = partial(_load_cells, names, _select_reader(storage, metadata, fields))
        if not (context.partition_options and isinstance(storage, Path)):
            cells = load(0, metadata.num_rows)
            return PartitionedFile.from_table(
                RawTable(cells, file_row_counts={context.file: RawTable(cells).row_count})
            )
        boundaries = [0, *_iter_partition_ends(metadata, context.partition_options.partition_bytes)]
    loaders = [
        (stop - start, partial(load, start, stop - start)) for start, stop in pairwise(boundaries)
    ]
    return PartitionedFile(
        RawTable(load(0, 0), file_row_counts={context.file: boundaries[-1]}), tuple(loaders)
    )


def estimate_parquet_bytes(path: Path) -> float:
    """Return a lower bound on the memory of the cells of `path`, or 0 if it is damaged."""
    with suppress(PulcroError), _translate_errors(), parquet.ParquetFile(path) as file:
        fields = [field for field in file.schema_arrow if not arrow.needs_conversion(field)]
        dtypes = [arrow.from_arrow(pa.nulls(0, field.type)).dtype for field in fields]
        return float(file.metadata.num_rows * memory.estimate_row_bytes(dtypes))
    return 0


def _iter_partition_ends(metadata: Any, partition_bytes: int) -> Iterator[int]:
    """Yield the end row of each partition, merging small row groups and splitting large ones."""
    start = stop = 0
    for row_group in map(metadata.row_group, range(metadata.num_row_groups)):
        row_bytes = max(
            8 * metadata.num_columns, row_group.total_byte_size // max(row_group.num_rows, 1)
        )
        row_count = max(partition_bytes // row_bytes, 1)
        stop += row_group.num_rows
        if partition_count := (stop - start) // row_count:
            yield from (
                start + (stop - start) * n // partition_count for n in range(1, partition_count + 1)
            )
            start = stop
    yield stop


def _open_storage(storage: bytes | Path) -> io.BytesIO | Path:
    return io.BytesIO(storage) if isinstance(storage, bytes) else storage


def _select_reader(storage: bytes | Path, metadata: Any, fields: list[Any]) -> RowReader:
    """Return a Polars reader, which is faster, unless it would misread one of the `fields`."""
    int96_names = {column.path for column in metadata.schema if column.physical_type == "INT96"}
    microsecond_names: set[str] = set()
    decimal_dtypes: dict[str, pl.DataType] = {}
    # These dtypes depend on all rows, and every partition must have the same.
    with parquet.ParquetFile(_open_storage(storage), coerce_int96_timestamp_unit="ms") as file:
        for field in fields:
            if field.name in int96_names:
                milliseconds = pl.Series(file.read([field.name])[0].cast(pa.int64()))
                if (milliseconds.abs() >= _NANOSECOND_LIMIT_MS).any():
                    microsecond_names.add(field.name)
            elif arrow.is_wide_decimal(field.type):
                texts = arrow.format_decimals(file.read([field.name])[0])
                decimal_dtypes[field.name] = arrow.find_decimal_dtype(texts)
    has_unique_names = len({field.name for field in fields}) == len(fields)
    # Polars uses the writer's Arrow schema, even for a type that Parquet did not preserve.
    if stored_schema := (metadata.metadata or {}).get(b"ARROW:schema"):
        fields = [*fields, *pa.ipc.read_schema(pa.py_buffer(b64decode(stored_schema)))]
    if has_unique_names and not (microsecond_names or any(map(arrow.needs_conversion, fields))):
        return partial(_read_with_polars, storage)
    return partial(_read_with_arrow, storage, microsecond_names, decimal_dtypes)


def _read_with_polars(storage: bytes | Path, start: int, row_count: int) -> list[pl.Series]:
    scan = pl.scan_parquet(_open_storage(storage), glob=False, hive_partitioning=False)
    return scan.slice(start, row_count).collect().get_columns()


def _read_with_arrow(
    storage: bytes | Path,
    microsecond_names: set[str],
    decimal_dtypes: dict[str, pl.DataType],
    start: int,
    row_count: int,
) -> list[pl.Series]:
    table = _read_arrow_rows(storage, "ns", start, row_count)
    microsecond_table = (
        _read_arrow_rows(storage, "us", start, row_count) if microsecond_names else table
    )
    columns = []
    for index, field in enumerate(table.schema):
        if field.name in decimal_dtypes:
            column = arrow.format_decimals(table[index]).cast(decimal_dtypes[field.name])
        elif field.name in microsecond_names:
            column = arrow.from_arrow(microsecond_table[index])
        else:
            column = arrow.from_arrow(table[index], field)
        # Polars cannot send Python objects to another process.
        columns.append(to_strings(column) if column.dtype == pl.Object else column)
    return columns


def _read_arrow_rows(storage: bytes | Path, int96_unit: str, start: int, row_count: int) -> Any:
    """Read `row_count` rows from row `start`, decoding only the row groups that contain them."""
    stop, group_start, batches = start + row_count, 0, []
    with parquet.ParquetFile(
        _open_storage(storage), coerce_int96_timestamp_unit=int96_unit
    ) as file:
        for group in range(file.num_row_groups):
            offset = group_start
            group_start += file.metadata.row_group(group).num_rows
            if offset >= stop or group_start <= start:
                continue
            for batch in file.iter_batches(_BATCH_ROWS, [group]):
                if offset + len(batch) > start:
                    batches.append(batch[max(start - offset, 0) : stop - offset])
                if (offset := offset + len(batch)) >= stop:
                    break
        return pa.Table.from_batches(batches, file.schema_arrow)


def _load_cells(names: list[str], read_rows: RowReader, start: int, row_count: int) -> Cells:
    with _translate_errors():
        columns = [column.rename("") for column in read_rows(start, row_count)]
        return limits.validate_cells(dict(zip(names, columns, strict=True)))


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except PulcroError:
        raise
    except (
        pl.exceptions.PolarsError,
        pl.exceptions.PanicException,
        pa.ArrowException,
        OSError,
        ValueError,
        KeyError,
    ) as error:
        raise PulcroError("It is a damaged Parquet file. Download or export it again.") from error
