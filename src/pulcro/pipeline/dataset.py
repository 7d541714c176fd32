"""The input dataset, read from files, data frames or records."""

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import polars as pl

from pulcro.merging import merge_tables
from pulcro.pipeline.file_names import rename_source_files
from pulcro.runtime.progress import Stage, report_progress
from pulcro.tables import reading
from pulcro.tables.arrow import is_arrow
from pulcro.tables.frame_adapter import FrameAdapter
from pulcro.tables.frames import from_frame, from_records, is_frame, is_pandas
from pulcro.tables.parquet import convert_non_arrow_column
from pulcro.tables.raw_table import RawTable, ReadOptions


@dataclass(frozen=True)
class Dataset:
    adapter: FrameAdapter
    input_paths: tuple[Path, ...] = ()  # files and directories that no output may overwrite

    @property
    def raw_table(self) -> RawTable:
        return self.adapter.raw_table

    def drop_cells(self) -> Self:
        """Return a copy with only the names and types of the raw columns."""
        cells = {name: values.clear() for name, values in self.raw_table.cells.items()}
        return replace(
            self, adapter=replace(self.adapter, raw_table=replace(self.raw_table, cells=cells))
        )


def read_dataset(
    data: Any,
    read_options: ReadOptions,
    expected_names: Sequence[str] = (),
    training_options: ReadOptions | None = None,
) -> Dataset:
    """Read `data`. Pass `training_options` if these are new rows for a fitted recipe."""
    is_replay = training_options is not None

    def merge_inputs(raw_tables: Sequence[RawTable]) -> RawTable:
        merge_options = (training_options or read_options).merging
        return merge_tables(raw_tables, merge_options, replay=is_replay)

    if paths := extract_paths(data):
        report_progress(Stage.READING)
        raw_tables = reading.read_files(
            paths, read_options, expected_names=expected_names, template=training_options
        )
        raw_table = merge_inputs(list(map(rename_source_files, raw_tables)))
        return Dataset(FrameAdapter(raw_table), resolve_input_paths(paths))
    if is_replay and (records := extract_records(data)):
        return Dataset(FrameAdapter(merge_inputs([from_records(records)])))
    if not (frames := _extract_frames(data)):
        raw_table = merge_inputs([from_frame(data)])
        if is_pandas(data) and raw_table.original_names:
            data = data.set_axis(list(raw_table.cells), axis="columns")
        return Dataset(FrameAdapter(raw_table, data))
    raw_table = merge_inputs(
        [
            replace(from_frame(frame), file_row_counts={name: len(frame)})
            for name, frame in frames.items()
        ]
    )
    return Dataset(FrameAdapter(raw_table, _build_merged_frame(raw_table, list(frames.values()))))


def _build_merged_frame(raw_table: RawTable, frames: list[Any]) -> Any:
    """Return `raw_table` as pandas or Arrow if all `frames` are, and otherwise None."""
    if all(map(is_pandas, frames)):
        return pl.DataFrame(raw_table.cells).to_pandas()
    if all(map(is_arrow, frames)):
        cells = {name: convert_non_arrow_column(values) for name, values in raw_table.cells.items()}
        return pl.DataFrame(cells).to_arrow()
    return None


def is_dask(data: object) -> bool:
    module = sys.modules.get("dask.dataframe")
    return module is not None and isinstance(data, module.DataFrame)


def extract_paths(data: Any) -> list[Path]:
    """Return the paths in `data`, or an empty list unless it consists of paths."""
    items = data if isinstance(data, list | tuple) else [data]
    are_paths = all(isinstance(item, str | os.PathLike) for item in items)
    return [Path(item).expanduser() for item in items] if are_paths else []


def resolve_input_paths(paths: Sequence[Path]) -> tuple[Path, ...]:
    return tuple(path.resolve() for path in [*paths, *reading.list_files(paths)])


def extract_records(data: Any) -> list[Mapping[Any, Any]]:
    """Return the records in `data` if it is a mapping of values or a list of such mappings."""
    items = data if isinstance(data, list | tuple) else [data]
    are_records = all(isinstance(item, Mapping) for item in items) and not _extract_frames(data)
    return list(items) if are_records else []


def _extract_frames(data: Any) -> dict[str, Any]:
    """Return the frames in a list or mapping by name, or an empty dict for other `data`."""
    if isinstance(data, list | tuple):
        data = {f"table {number}": item for number, item in enumerate(data, 1)}
    if isinstance(data, Mapping) and all(map(is_frame, data.values())):
        return {str(name): item for name, item in data.items()}
    return {}
