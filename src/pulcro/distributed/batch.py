"""New rows on a cluster: each worker checks and transforms whole partitions."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, override

import polars as pl

from pulcro.distributed.context import ClusterContext
from pulcro.distributed.parquet_parts import ParquetParts
from pulcro.distributed.partitions import Partition, PartitionReader
from pulcro.distributed.results import encode_dask_frame, make_directory_writer, read_dask_frame
from pulcro.distributed.transform import transform_partitions
from pulcro.pipeline.engine import Batch
from pulcro.recipe.batch_scan import BatchScan, PartitionScan, ScanAccumulator, scan_partition
from pulcro.recipe.fitted_pipeline import FittedPipeline
from pulcro.runtime.progress import Stage, report_progress


@dataclass(frozen=True)
class ClusterBatch(Batch):
    context: ClusterContext
    pipeline: FittedPipeline

    @override
    def scan_rows(self, quarantine_path: Path | None) -> BatchScan:
        report_progress(Stage.VALIDATION)
        source, accumulator = self.context.source, ScanAccumulator()
        parts = self._make_parts() if quarantine_path else None
        for scan in self.context.workers.stream_tasks(
            _scan_partition,
            source.partitions,
            self.pipeline,
            source.reader,
            source.schema.file_row_counts,
            source.row_count,
            parts,
        ):
            accumulator.add_scan(scan)
        _save_parts(parts, quarantine_path)
        return accumulator.get_result()

    @override
    def transform_rows(self, is_rejected: pl.Series | None) -> Any:
        parts = ParquetParts(self.context.storage.make_directory("rows"))
        transform_partitions(self.context, self.pipeline, parts, None, is_rejected)
        frame = read_dask_frame(self.context.storage, "rows")
        return encode_dask_frame(frame, self.pipeline.frame_schema, self.pipeline.columns)

    @override
    def write_rows(self, path: Path, log_path: Path | None, is_rejected: pl.Series | None) -> int:
        row_parts, log_parts = self._make_parts(), self._make_parts() if log_path else None
        transform_partitions(self.context, self.pipeline, row_parts, log_parts, is_rejected)
        _save_parts(row_parts, path)
        _save_parts(log_parts, log_path)
        return self.context.source.row_count

    def _make_parts(self) -> ParquetParts:
        return ParquetParts(self.context.storage.make_directory())


def _save_parts(parts: ParquetParts | None, path: Path | None) -> None:
    if parts and path:
        make_directory_writer(parts.directory.path)(path)


def _scan_partition(
    partition: Partition,
    pipeline: FittedPipeline,
    reader: PartitionReader,
    file_row_counts: Mapping[str, int],
    row_count: int,
    parts: ParquetParts | None,
) -> PartitionScan:
    scan = scan_partition(
        pipeline, reader(partition), partition.row_offset, file_row_counts, row_count, bool(parts)
    )
    if parts and scan.rejected_rows is not None:
        parts.write(scan.rejected_rows, partition.index)
    return replace(scan, rejected_rows=None)
