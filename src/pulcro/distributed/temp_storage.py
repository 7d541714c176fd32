"""Temporary storage shared by the tasks, and a file-based shuffle on top of it."""

import math
import os
import pickle
import secrets
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dask
import numpy as np
import polars as pl
import pyarrow as pa  # type: ignore[import-untyped]

from pulcro.core.table import IntArray
from pulcro.distributed.workers import WorkerPool
from pulcro.errors import PulcroError
from pulcro.runtime.temp_directories import LockedTempDirectory, sweep_temp_directories

# With more buckets a shuffle takes two stages, so that its record batches do not get too small.
MAX_SINGLE_STAGE_BUCKETS = 400


class TempStorage:
    """A private directory that is removed when this object is collected or the process exits."""

    def __init__(self, parent_directory: Path | None = None) -> None:
        parent_directory = parent_directory or Path(
            dask.config.get("temporary-directory") or tempfile.gettempdir()
        )
        # A killed run used an ancestor if its output directory did not exist yet.
        for ancestor in parent_directory.absolute().parents:
            sweep_temp_directories(ancestor)
        try:
            directory = LockedTempDirectory(parent_directory.resolve())
        except OSError as error:
            raise PulcroError(
                f'Could not write to "{parent_directory}": {error.strerror}.'
            ) from error
        self.path = directory.path
        self.remove_directory = weakref.finalize(self, directory.remove_directory)

    def make_directory(self, name: str | None = None) -> TempDirectory:
        """Create a subdirectory: an output if it has a `name`, otherwise an intermediate."""
        path = self.path / (name or f".{secrets.token_hex(6)}")
        path.mkdir(exist_ok=True)
        return TempDirectory(path)

    def remove_intermediates(self) -> None:
        """Remove all subdirectories except the outputs."""
        for path in self.path.glob(".*/"):
            TempDirectory(path).remove_files()

    def make_shuffle(self, bucket_count: int) -> Shuffle:
        buckets_per_slot = (
            1 if bucket_count <= MAX_SINGLE_STAGE_BUCKETS else math.isqrt(bucket_count)
        )
        return Shuffle(self.make_directory(), self.make_directory(), bucket_count, buckets_per_slot)


@dataclass(frozen=True)
class TempDirectory:
    """A directory with atomic writes: an interrupted writer leaves no partial file in it."""

    path: Path

    def write(self, name: str, writer: Callable[[Path], object]) -> None:
        temp_path = self.path.parent / f"{secrets.token_hex(8)}.tmp"
        writer(temp_path)
        temp_path.replace(self.path / name)

    def store_value(self, key: int, value: object) -> None:
        def write_pickle(path: Path) -> None:
            with path.open("wb") as file:
                pickle.dump(value, file, pickle.HIGHEST_PROTOCOL)

        self.write(str(key), write_pickle)

    def load_value(self, key: int) -> Any:
        """Load the value that a task of this job stored. User files are never unpickled."""
        with (self.path / str(key)).open("rb") as file:
            return pickle.load(file)

    def remove_files(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)


@dataclass(frozen=True)
class Shuffle:
    """Routes rows from any task to numbered buckets. Each sender writes one file, sorted by bucket.

    With many buckets, `buckets_per_slot` consecutive buckets share a slot (an Arrow record batch),
    and `finalize_buckets` splits the slots in a second stage.
    """

    block_directory: TempDirectory
    regrouped_directory: TempDirectory
    bucket_count: int
    buckets_per_slot: int

    def send_rows(self, sender_index: int, rows: pl.DataFrame, buckets: IntArray) -> None:
        if len(rows):
            rows = rows.with_columns(_bucket=pl.Series(buckets))
            slot_count = -(-self.bucket_count // self.buckets_per_slot)
            _write_slots(
                self.block_directory,
                f"{sender_index:08}",
                rows,
                buckets // self.buckets_per_slot,
                slot_count,
            )

    def finalize_buckets(self, workers: WorkerPool) -> None:
        """Run the second stage, if any. Call after all `send_rows` and before `receive_rows`."""
        if self.buckets_per_slot > 1:
            slot_count = -(-self.bucket_count // self.buckets_per_slot)
            batch_count = -(-len(os.listdir(self.block_directory.path)) // slot_count)  # noqa: PTH208
            for slot in range(slot_count):
                (self.regrouped_directory.path / str(slot)).mkdir()
            workers.map_tasks(_split_slot, range(slot_count * batch_count), self, slot_count)
            self.block_directory.remove_files()

    def receive_rows(self, bucket: int) -> pl.DataFrame | None:
        """Return the rows of `bucket` in unspecified order, or None if it is empty."""
        slot, offset = divmod(bucket, self.buckets_per_slot)
        if self.buckets_per_slot == 1:
            rows = _read_slot(sorted(self.block_directory.path.iterdir()), slot)
        else:
            rows = _read_slot(sorted((self.regrouped_directory.path / str(slot)).iterdir()), offset)
        return None if rows is None else rows.drop("_bucket")

    def remove_files(self) -> None:
        self.block_directory.remove_files()
        self.regrouped_directory.remove_files()


def _split_slot(task_index: int, shuffle: Shuffle, slot_count: int) -> None:
    batch_index, slot = divmod(task_index, slot_count)
    files = sorted(shuffle.block_directory.path.iterdir())[
        batch_index * slot_count : (batch_index + 1) * slot_count
    ]
    if (rows := _read_slot(files, slot)) is not None:
        offsets = rows["_bucket"].to_numpy() % shuffle.buckets_per_slot
        _write_slots(
            shuffle.regrouped_directory,
            f"{slot}/{batch_index:08}",
            rows,
            offsets,
            shuffle.buckets_per_slot,
        )


def _write_slots(
    directory: TempDirectory, name: str, rows: pl.DataFrame, slots: IntArray, slot_count: int
) -> None:
    end_offsets = np.bincount(slots, minlength=slot_count).cumsum()
    table = rows[np.argsort(slots, kind="stable")].rechunk().to_arrow()
    batch = table.combine_chunks().to_batches()[0]

    def write_batches(path: Path) -> None:
        with pa.OSFile(str(path), "wb") as file, pa.ipc.new_file(file, batch.schema) as writer:
            for start, end in zip([0, *end_offsets], end_offsets, strict=False):
                writer.write_batch(batch.slice(start, end - start))

    directory.write(name, write_batches)


def _read_slot(files: Iterable[Path], slot: int) -> pl.DataFrame | None:
    # Dtypes can differ between partitions, such as integer and float.
    schema_groups: list[list[pa.RecordBatch]] = []
    for path in files:
        with pa.OSFile(str(path)) as file:
            batch = pa.ipc.open_file(file).get_batch(slot)
        if len(batch):
            if group := next((g for g in schema_groups if g[0].schema == batch.schema), None):
                group.append(batch)
            else:
                schema_groups.append([batch])
    frames = [
        pl.DataFrame(pa.Table.from_batches(group).combine_chunks()) for group in schema_groups
    ]
    return pl.concat(frames, how="diagonal_relaxed", rechunk=True) if frames else None
