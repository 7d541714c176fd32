"""New rows in this process. Files are read one partition at a time."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple, override

import polars as pl

from pulcro.merging import chunked_join, chunked_merge, merge_tables
from pulcro.pipeline.dataset import extract_paths, extract_records, read_dataset
from pulcro.pipeline.engine import Batch
from pulcro.recipe.batch_scan import BatchScan, ScanAccumulator, drop_rejected_rows, scan_partition
from pulcro.recipe.fitted_pipeline import FittedPipeline
from pulcro.recipe.partition_boundaries import PartitionOrderError
from pulcro.recipe.streaming import PartitionReader, SpooledLog, prefetch_items, transform_stream
from pulcro.recipe.transform import transform_table
from pulcro.runtime.progress import Stage, report_progress
from pulcro.runtime.temp_directories import LockedTempDirectory
from pulcro.tables import writing
from pulcro.tables.frame_adapter import FrameAdapter
from pulcro.tables.model_frames import with_schema
from pulcro.tables.raw_table import RawTable, ReadOptions
from pulcro.tables.reading import PartitionOptions, partition_files, partitions


class _Partitions(NamedTuple):
    readers: list[PartitionReader]
    read_all: PartitionReader
    file_row_counts: dict[str, int]


@dataclass
class LocalBatch(Batch):
    pipeline: FittedPipeline
    data: Any
    read_options: ReadOptions
    temp_parent: Path | None
    resources: ExitStack

    @override
    def scan_rows(self, quarantine_path: Path | None) -> BatchScan:
        readers, _, file_row_counts = self._partitions
        accumulator = ScanAccumulator()

        def iter_rejected_rows() -> Iterator[pl.DataFrame]:
            row_offset = 0
            for index, raw_table in enumerate(prefetch_items(read() for read in readers)):
                report_progress(Stage.VALIDATION, index / len(readers))
                row_count = sum(file_row_counts.values()) if readers[1:] else raw_table.row_count
                scan = scan_partition(
                    self.pipeline,
                    raw_table,
                    row_offset,
                    file_row_counts,
                    row_count,
                    has_quarantine=quarantine_path is not None,
                )
                accumulator.add_scan(scan)
                row_offset += raw_table.row_count
                if scan.rejected_rows is not None:
                    yield scan.rejected_rows

        if quarantine_path:
            format = writing.infer_format(quarantine_path)
            writing.write_partitions(iter_rejected_rows(), quarantine_path, format)
        else:
            list(iter_rejected_rows())
        return accumulator.get_result()

    @override
    def transform_rows(self, is_rejected: pl.Series | None) -> Any:
        adapter = with_schema(self._adapter, self.pipeline.frame_schema)
        report_progress(Stage.TRANSFORM)
        rows = drop_rejected_rows(self.pipeline.parse_table(adapter.raw_table), is_rejected, 0)
        table = transform_table(self.pipeline, rows)
        if not extract_records(self.data):
            return adapter.to_frame(table)
        records = adapter.to_records(table)
        return next(iter(records), None) if isinstance(self.data, Mapping) else records

    @override
    def write_rows(self, path: Path, log_path: Path | None, is_rejected: pl.Series | None) -> int:
        log = None
        if log_path:
            log = SpooledLog(self.resources.enter_context((self._directory / "log").open("w+b")))
        write = partial(
            writing.write_partitions,
            path=path,
            format=writing.infer_format(path),
            build_arff_header=self.pipeline.build_arff_header,
        )
        readers, read_all, file_row_counts = self._partitions
        arguments = file_row_counts, write, log, is_rejected
        try:
            row_count = transform_stream(self.pipeline, readers, *arguments)
        except PartitionOrderError as method_key:
            report_progress(
                f"Reading all rows at once, as they are not in the order that {method_key} needs"
            )
            row_count = transform_stream(self.pipeline, [read_all], *arguments)
        if log and log_path:
            log.write(log_path)
        return row_count

    @cached_property
    def _adapter(self) -> FrameAdapter:
        names, training_options = list(self.pipeline.columns), self.pipeline.read_options
        return read_dataset(self.data, self.read_options, names, training_options).adapter

    @cached_property
    def _directory(self) -> Path:
        parent = self.temp_parent or Path(tempfile.gettempdir())
        return self.resources.enter_context(LockedTempDirectory(parent))

    @cached_property
    def _partitions(self) -> _Partitions:
        if not (paths := extract_paths(self.data)):
            raw_table = self._adapter.raw_table
            return _Partitions([lambda: raw_table], lambda: raw_table, raw_table.file_row_counts)
        report_progress(Stage.READING)
        training_options = self.pipeline.read_options
        files = partition_files(
            paths,
            self.read_options,
            PartitionOptions(self._directory, partitions.PARTITION_BYTES),
            expected_names=list(self.pipeline.columns),
            template=training_options,
        )

        def read_all() -> RawTable:
            raw_tables = [file.read_all() for file in files]
            return merge_tables(raw_tables, training_options.merging, replay=True)

        if chunked_join.needs_join(files, merging := training_options.merging):
            schema, joined = chunked_join.join_files(files, merging, self._directory)
            return _Partitions([part.read for part in joined], read_all, schema.file_row_counts)
        row_counts = {
            name: count for file in files for name, count in file.schema.file_row_counts.items()
        }
        return _Partitions(
            chunked_merge.make_partition_readers(files, merging), read_all, row_counts
        )
