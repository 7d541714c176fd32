"""Transform a table one partition at a time, with the same result as all at once."""

from collections import defaultdict
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from contextvars import copy_context
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO

import polars as pl

from pulcro.core.table import Table
from pulcro.recipe import change_log, partition_boundaries
from pulcro.recipe.batch_scan import drop_rejected_rows
from pulcro.recipe.fitted_pipeline import FittedPipeline
from pulcro.recipe.fitting import FittedStep
from pulcro.recipe.schema import SchemaTracker
from pulcro.recipe.transform import transform_partition
from pulcro.recipe.transform_warnings import TransformWarnings
from pulcro.runtime.parallel import get_thread_count
from pulcro.runtime.progress import Stage, report_progress
from pulcro.tables import writing
from pulcro.tables.raw_table import RawTable

PartitionReader = Callable[[], RawTable]

_ACTIONS = ("drop_column", "add_column", "rewrite_column", "edit")  # in the order of the log


class SpooledLog:
    """The change log of all partitions, spooled to disk and sorted by step, column and row."""

    def __init__(self, spool: IO[bytes]) -> None:
        self.spool = spool
        self.template: Table  # set by `reset`; it names the source files
        self.segments: dict[tuple[int, ...], list[tuple[int, int]]] = defaultdict(list)

    def reset_log(self, rows: Table) -> None:
        self.spool.truncate(self.spool.seek(0))
        self.segments.clear()
        self.template = rows.select([])

    def add_records(self, step_index: int, names: list[str], frames: list[pl.DataFrame]) -> None:
        column_indices = {name: index for index, name in enumerate(names)}
        for frame in frames:
            is_cell_edit = frame["action"][0] == "edit"
            for records in [frame] if is_cell_edit else frame.iter_slices(1):
                action, name = records["action"][0], records["column"][0]
                key = step_index, _ACTIONS.index(action), column_indices[name]
                if is_cell_edit or key not in self.segments:  # partitions repeat column records
                    text = self._encode_records(records, header=False)
                    self.segments[key].append((self.spool.tell(), self.spool.write(text)))

    def _encode_records(self, records: pl.DataFrame, header: bool) -> bytes:
        return writing.serialize_log(change_log.export_log(records, self.template), header=header)

    def write(self, path: Path) -> None:
        with path.open("wb") as file:
            file.write(self._encode_records(change_log.concat_logs([]), header=True))
            for offset, size in (
                segment for key in sorted(self.segments) for segment in self.segments[key]
            ):
                self.spool.seek(offset)
                file.write(self.spool.read(size))


@dataclass
class _StreamingPass:
    pipeline: FittedPipeline
    file_row_counts: Mapping[str, int]
    schema: SchemaTracker
    log: SpooledLog | None
    is_rejected: pl.Series | None
    warnings: TransformWarnings = field(default_factory=TransformWarnings)
    boundary_rows: dict[int, Table] = field(default_factory=dict)  # by step index
    row_count: int = 0
    is_valid: bool = True  # false once a partition after the first widens a type

    def iter_frames(self, readers: Sequence[PartitionReader]) -> Iterator[pl.DataFrame]:
        for index, read in enumerate(readers):
            report_progress(Stage.TRANSFORM, index / len(readers))
            fingerprint = self.schema.fingerprint
            frame = self._transform_partition(read(), is_first=not index)
            self.is_valid &= not index or fingerprint == self.schema.fingerprint
            if self.is_valid:
                yield frame

    def _transform_partition(self, raw_table: RawTable, is_first: bool) -> pl.DataFrame:
        with self.warnings.collect_notices():
            rows = self.pipeline.parse_table(raw_table)

        rows = replace(
            rows,
            ids=rows.ids + self.row_count,
            source_row_count=max(sum(self.file_row_counts.values()), len(rows)),
            file_row_counts=self.file_row_counts,
        )
        rows = drop_rejected_rows(rows, self.is_rejected, self.row_count)
        self.row_count += raw_table.row_count
        if self.log and is_first:
            self.log.reset_log(rows)
        rows = transform_partition(
            self.pipeline,
            rows,
            self.warnings,
            on_changes=self.log.add_records if self.log and self.is_valid else None,
            schema=self.schema,
            transform_step=self._transform_step,
        )
        return self.schema.to_frame(rows, raw_table)

    def _transform_step(self, step_index: int, fitted_step: FittedStep, before: Table) -> Table:
        after = partition_boundaries.transform_with_boundary(
            fitted_step, self.boundary_rows.get(step_index), before
        )
        if fitted_step.step.depends_on_order and self.row_count < before.source_row_count:
            self.boundary_rows[step_index] = partition_boundaries.update_boundary_rows(
                fitted_step, self.boundary_rows.get(step_index), before
            )
        return after


def prefetch_items[Item](items: Iterator[Item]) -> Generator[Item]:
    """Compute the next item in a background thread while the caller handles the current one."""
    if get_thread_count() == 1:
        yield from items
        return
    context = copy_context()
    with ThreadPoolExecutor(1) as executor:
        item = next(items, None)
        while item is not None:
            future = executor.submit(context.run, lambda: next(items, None))
            yield item
            item = future.result()


def transform_stream(
    pipeline: FittedPipeline,
    readers: Sequence[PartitionReader],
    file_row_counts: Mapping[str, int],
    write: Callable[[Iterator[pl.DataFrame]], None],
    log: SpooledLog | None,
    is_rejected: pl.Series | None = None,
) -> int:
    """Pass the transformed partitions to `write`, and return the number of input rows.

    The rows in the mask `is_rejected` are left out.
    If a partition widens a data type, `write` is called again and must overwrite its output.
    """
    schema = SchemaTracker()
    while True:
        attempt = _StreamingPass(pipeline, file_row_counts, schema, log, is_rejected)
        with closing(prefetch_items(attempt.iter_frames(readers))) as frames:
            write(frames)
        if attempt.is_valid:
            attempt.warnings.emit_notices(pipeline)
            return attempt.row_count
