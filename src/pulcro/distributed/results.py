"""The output tables of a run on Dask, which stay in the temporary storage until saved."""

import shutil
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, override

import polars as pl
lazy import dask.dataframe as dd

from pulcro.core.columns import Column
from pulcro.distributed.temp_storage import TempStorage
from pulcro.pipeline.engine import LOG_NAMES, TABLE_NAMES, OutputTables
from pulcro.tables.atomic_output import FileWriter
from pulcro.tables.frame_schema import FrameSchema
from pulcro.tables.model_frames import encode_partition

# A lazy frame may outlive its result, so these are kept until the process exits.
_retained_storages: set[TempStorage] = set()


def read_dask_frame(storage: TempStorage, name: str) -> Any:
    _retained_storages.add(storage)
    return dd.read_parquet(storage.path / name, dtype_backend="numpy_nullable")


def encode_dask_frame(
    frame: Any, schema: FrameSchema | None, source_columns: Mapping[str, Column]
) -> Any:
    """Return `frame` as model input with known categories, or unchanged if `schema` is None."""
    if schema is None:
        return frame
    encode = partial(encode_partition, schema=schema, source_columns=source_columns)
    empty_frame = dd.utils.make_meta(frame)  # type: ignore[attr-defined, no-untyped-call]
    return frame.map_partitions(encode, meta=encode(empty_frame))


def make_directory_writer(directory: Path) -> FileWriter:
    """Return a writer that copies `directory`, with hard links where the file system allows."""

    def link_or_copy(source: str, destination: str) -> None:
        # Two saved copies must not share an inode.
        if Path(source).stat().st_nlink == 1:
            with suppress(OSError):
                return Path(destination).hardlink_to(source)
        shutil.copyfile(source, destination)
        return None

    return partial(shutil.copytree, directory, copy_function=link_or_copy)


class ParquetOutputTables(OutputTables):
    """Directories of Parquet parts in the temporary storage."""

    def __init__(
        self,
        storage: TempStorage,
        schema: FrameSchema | None = None,
        source_columns: Mapping[str, Column] = frozendict(),
    ) -> None:
        self._storage, self._schema, self._source_columns = storage, schema, source_columns

    @override
    def get_frame(self, name: str) -> Any:
        schema = self._schema if name in ("train", "test") else None
        return encode_dask_frame(read_dask_frame(self._storage, name), schema, self._source_columns)

    @override
    def get_polars_frames(self) -> dict[str, pl.LazyFrame]:
        return {
            path.name: pl.scan_parquet(sorted(path.iterdir()), glob=False)
            for path in self._list_directories()
        }

    @override
    def get_writers(self, format: str) -> dict[str, FileWriter]:
        return {
            f"{path.name}.parquet": make_directory_writer(path) for path in self._list_directories()
        }

    def _list_directories(self) -> list[Path]:
        paths = (self._storage.path / name for name in (*TABLE_NAMES, *LOG_NAMES))
        return [path for path in paths if path.is_dir() and any(path.iterdir())]
