"""The context of a distributed job: the workers, the temporary storage and the partitions."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pulcro.core.table import IntArray
from pulcro.distributed.partitions import PartitionedSource
from pulcro.distributed.temp_storage import TempStorage
from pulcro.distributed.workers import WorkerPool, connect_workers
from pulcro.errors import PulcroError

# Size limits of a sample, and of a stratum.
MAX_SAMPLE_ROWS, MAX_SAMPLE_CELLS, MIN_SAMPLE_ROWS = 100_000, 4_000_000, 5000


@dataclass(frozen=True)
class ClusterContext:
    workers: WorkerPool
    storage: TempStorage
    source: PartitionedSource
    seed: int = 0

    @property
    def partition_indices(self) -> range:
        return range(len(self.source.partitions))

    @property
    def row_offsets(self) -> IntArray:
        return np.array([partition.row_offset for partition in self.source.partitions], np.int64)

    @property
    def sample_size(self) -> int:
        """The target row count of a sample.

        Strata have the same size, so a step sees the point density on which it was evaluated.
        """
        return min(
            max(MAX_SAMPLE_CELLS // len(self.source.schema.cells), MIN_SAMPLE_ROWS), MAX_SAMPLE_ROWS
        )

    @property
    def sample_fraction(self) -> float:
        """The fraction of all rows that a sample includes."""
        return min(self.sample_size / max(self.source.row_count, 1), 1.0)


def find_partition_indices(ids: IntArray, row_offsets: IntArray) -> IntArray:
    """Return the index of the partition that contains each of `ids`."""
    return np.searchsorted(row_offsets, ids, side="right") - 1


@contextmanager
def open_cluster(
    scheduler: str | None, parent_directory: Path | None
) -> Iterator[tuple[WorkerPool, TempStorage]]:
    """Yield the workers and a temporary storage, which is removed if the block raises."""
    with connect_workers(scheduler) as workers:
        storage = TempStorage(parent_directory)
        try:
            workers.require_paths(
                [storage.path],
                "Write to storage that they share; in Python, name a directory there in Dask's "
                'setting "temporary-directory".',
            )
            yield workers, storage
        except BaseException as error:
            storage.remove_directory()
            if isinstance(error, OSError) and error.strerror:
                raise PulcroError(
                    f'The job failed in "{storage.path.parent}": {error.strerror}. Check that the '
                    "workers may write there, and that it has free space."
                ) from error
            raise
