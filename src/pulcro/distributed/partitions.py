"""Split files or a Dask DataFrame into partitions that any worker reads with the same schema."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

import polars as pl

from pulcro.core.table import to_strings
from pulcro.distributed.temp_storage import TempDirectory, TempStorage
from pulcro.distributed.workers import WorkerPool
from pulcro.errors import PulcroError, format_names
from pulcro.merging import merge_tables
from pulcro.merging.chunked_join import join_files, needs_join
from pulcro.merging.concatenation import concatenate_tables
from pulcro.merging.harmonization import harmonize_tables
from pulcro.merging.names import unify_column_names
from pulcro.merging.samples import SAMPLE_SIZE
from pulcro.pipeline.dataset import extract_paths, is_dask, resolve_input_paths
from pulcro.runtime.notices import collect_notices, emit_notice
from pulcro.runtime.progress import Stage, report_progress
from pulcro.tables import reading
from pulcro.tables.frames import from_frame
from pulcro.tables.raw_table import MergeOptions, RawTable, ReadOptions

PARTITION_BYTES = 12_000_000


@dataclass(frozen=True)
class Partition:
    """A partition and its position in the full table."""

    index: int
    row_offset: int  # The global id of its first row.
    file_partition: reading.FilePartition


@dataclass(frozen=True)
class PartitionReader:
    """Reads a partition with the columns and dtypes that the concatenated files would have."""

    schema: RawTable  # The full table without rows.
    # The head of the first file, if there are several files.
    reference: RawTable | None = None
    # The common dtypes, if those of the partitions differ.
    dtypes: Mapping[str, pl.DataType] | None = None

    def __call__(self, partition: Partition) -> RawTable:
        raw_table, merge_options = partition.file_partition.read(), self.schema.read_options.merging
        with collect_notices():  # Reading the schema already emitted these notices.
            if self.reference is None:
                raw_table = merge_tables([raw_table], merge_options, replay=True)
            else:
                reference, raw_table = unify_column_names(
                    [self.reference, raw_table], merge_options
                )
                if not partition.file_partition.start_row:
                    _require_same_formats(reference, raw_table)
                (raw_table,), _ = harmonize_tables([raw_table], merge_options, replay=True)
                raw_table = concatenate_tables([_take_head(reference, 0), raw_table], merge_options)
        nulls = pl.Series("", dtype=pl.Null).clear(raw_table.row_count)
        cells = {name: raw_table.cells.get(name, nulls) for name in self.schema.cells}
        for name, dtype in (self.dtypes or {}).items():
            if cells[name].dtype != dtype:
                typed_nulls = pl.Series("", dtype=dtype).clear(raw_table.row_count)
                cells[name] = to_strings(cells[name]) if cells[name].count() else typed_nulls
        return replace(self.schema, cells=cells, file_row_counts={})


@dataclass(frozen=True)
class PartitionedSource:
    partitions: list[Partition]
    reader: PartitionReader
    schema: RawTable  # The reader's schema, plus the skipped lines.
    input_paths: tuple[Path, ...]  # No output may overwrite these.

    @property
    def row_count(self) -> int:
        return self.partitions[-1].row_offset + self.partitions[-1].file_partition.row_count


def read_partitions(
    workers: WorkerPool,
    storage: TempStorage,
    data: Any,
    read_options: ReadOptions,
    expected_names: Sequence[str] = (),
    training_options: ReadOptions | None = None,
) -> PartitionedSource:
    """Partition `data` and infer its schema, without loading its rows on the client."""
    report_progress(Stage.READING)
    input_paths: tuple[Path, ...] = ()
    merge_options = (training_options or read_options).merging
    if is_dask(data):
        file_partitions, schemas = _persist_dask_frame(workers, storage.make_directory(), data)
        labels = [f"partition {index}" for index in range(len(schemas))]
        schema = merge_tables(
            schemas[:1],
            merge_options,
            replay=training_options is not None,
        )
        reader = PartitionReader(schema)
    else:
        if not (paths := extract_paths(data)):
            raise PulcroError(
                f"A cluster reads files or a Dask DataFrame, not a {type(data).__name__}. "
                'A table that is in memory already needs no engine="dask".'
            )
        input_paths = resolve_input_paths(paths)
        workers.require_paths(
            input_paths, "Put the files on storage that all workers reach by the same path."
        )
        partition_options = reading.PartitionOptions(storage.make_directory().path, PARTITION_BYTES)
        files = reading.partition_files(
            paths,
            read_options,
            partition_options,
            expected_names=expected_names,
            template=training_options,
        )
        if needs_join(files, merge_options):
            schema, file_partitions = join_files(
                files, merge_options, partition_options.temp_directory
            )
            # These partitions are already merged.
            schema, reference = replace(schema, read_options=ReadOptions()), None
            schemas = [schema]
        else:
            file_partitions = [partition for file in files for partition in file.partitions]
            schemas = [file.schema for file in files]
            schema = merge_tables(schemas, merge_options, replay=training_options is not None)
            reference = (
                _take_head(file_partitions[0].read(), SAMPLE_SIZE) if len(files) > 1 else None
            )
        labels = [file_partition.file for file_partition in file_partitions]
        reader = PartitionReader(replace(schema, skipped_lines=(), findings=()), reference)
    row_offsets = accumulate(
        (file_partition.row_count for file_partition in file_partitions), initial=0
    )
    partitions = [
        Partition(index, *pair)
        for index, pair in enumerate(zip(row_offsets, file_partitions, strict=False))
    ]
    if (
        len({tuple(cells.dtype for cells in file_schema.cells.values()) for file_schema in schemas})
        > 1
    ):
        dtypes = _unify_dtypes(
            workers.stream_tasks(_read_dtypes, partitions, reader), labels, schema
        )
        cells = {name: pl.Series("", dtype=dtype) for name, dtype in dtypes.items()}
        schema = replace(schema, cells=cells)
        reader = replace(reader, schema=replace(reader.schema, cells=cells), dtypes=dtypes)
    return PartitionedSource(partitions, reader, schema, input_paths)


def _persist_dask_frame(
    workers: WorkerPool, directory: TempDirectory, frame: Any
) -> tuple[list[reading.FilePartition], list[RawTable]]:
    """Compute each partition of `frame` once, and store its cells in `directory`."""
    results = workers.map_tasks(_persist_partition, list(enumerate(frame.to_delayed())), directory)
    schemas = [schema for schema, _ in results]
    for index, schema in enumerate(schemas):
        if list(schema.cells) != list(schemas[0].cells):
            raise PulcroError(
                f"Partition {index} has the columns {format_names(schema.cells)}, unlike the "
                "first. Give all partitions the same columns."
            )
    return [
        reading.FilePartition(
            "",
            0,
            row_count,
            partial(directory.load_value, index),
            ReadOptions(),
            schema.categorical_names,
        )
        for index, (schema, row_count) in enumerate(results)
    ], schemas


def _persist_partition(item: tuple[int, Any], directory: TempDirectory) -> tuple[RawTable, int]:
    index, raw_table = item[0], from_frame(item[1])
    # Polars cannot serialize Python objects.
    string_columns = {
        name: to_strings(values)
        for name, values in raw_table.cells.items()
        if values.dtype == pl.Object
    }
    raw_table = replace(raw_table, cells=raw_table.cells | string_columns)
    directory.store_value(index, raw_table.cells)
    return _take_head(raw_table, 0), raw_table.row_count


def _take_head(raw_table: RawTable, row_count: int) -> RawTable:
    indices = pl.int_range(min(row_count, raw_table.row_count), eager=True)
    cells = {name: values.gather(indices) for name, values in raw_table.cells.items()}
    return replace(
        raw_table,
        cells=cells,
        file_row_counts=dict.fromkeys(raw_table.file_row_counts, len(indices)),
    )


def _read_dtypes(partition: Partition, reader: PartitionReader) -> dict[str, pl.DataType]:
    return {name: cells.dtype for name, cells in reader(partition).cells.items() if cells.count()}


def _unify_dtypes(
    partition_dtypes: Any, labels: Sequence[str], schema: RawTable
) -> dict[str, pl.DataType]:
    """Return one dtype per column. Mixed dtypes become strings, which is lossless."""
    labels_by_column: dict[str, dict[pl.DataType, str]] = {name: {} for name in schema.cells}
    for label, dtypes in zip(labels, partition_dtypes, strict=True):
        for name, dtype in dtypes.items():
            labels_by_column[name].setdefault(dtype, label)
    common_dtypes = {
        name: next(iter(labels_by_column[name]), cells.dtype)
        for name, cells in schema.cells.items()
    }
    for name, labels_by_dtype in labels_by_column.items():
        if len(labels_by_dtype) > 1:
            common_dtypes[name] = pl.String()
            description = " and ".join(
                f"{dtype} in {label}" for dtype, label in labels_by_dtype.items()
            )
            emit_notice(
                f'"{name}" is stored as {description}, so its type was inferred from its values.'
            )
    return common_dtypes


def _require_same_formats(reference: RawTable, raw_table: RawTable) -> None:
    if reference.file_row_counts.keys() != raw_table.file_row_counts.keys():
        harmonized_tables, _ = harmonize_tables(
            [reference, _take_head(raw_table, SAMPLE_SIZE)], MergeOptions(), replay=True
        )
        if names := [name for table in harmonized_tables for name, _ in table.rewrites]:
            raise PulcroError(
                f"{format_names([*reference.file_row_counts, *raw_table.file_row_counts])} differ "
                "in their decimal separator, or their order of day and month, in "
                f"{format_names(dict.fromkeys(names))}. Use one format."
            )
