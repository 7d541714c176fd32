"""Compare pulcro's file-based shuffle with Dask's peer-to-peer (P2P) shuffle.

Both hash-shuffle the same Parquet partitions on one local cluster of two workers, and load every
output bucket. Run with `python benchmarks/shuffle.py [ROW_COUNT]`.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import polars as pl
from distributed import Client

from pulcro.distributed.temp_storage import Shuffle, TempStorage
from pulcro.distributed.workers import WorkerPool, start_local_cluster

WORKER_COUNT = 2
PARTITION_COUNT = 16
REPEAT_COUNT = 3
KEY_COLUMN = "key"


def write_partitions(directory: Path, row_count: int) -> list[Path]:
    """Write a table of integer, float, string and timestamp columns, and return its files."""
    rng = np.random.default_rng(0)
    frame = pl.DataFrame(
        {KEY_COLUMN: rng.integers(row_count, size=row_count)}
        | {f"float_{i}": rng.normal(size=row_count) for i in range(6)}
        | {f"integer_{i}": rng.integers(1000, size=row_count) for i in range(2)}
    ).with_columns(
        category=pl.format("category {}", pl.col("integer_0") % 20),
        name=pl.format("customer {}", KEY_COLUMN),
        timestamp=pl.from_epoch(KEY_COLUMN),
    )
    paths = [directory / f"{index:02}.parquet" for index in range(PARTITION_COUNT)]
    for index, path in enumerate(paths):
        frame.gather_every(PARTITION_COUNT, index).write_parquet(path)
    return paths


def send_partition(index: int, paths: list[Path], shuffle: Shuffle) -> None:
    frame = pl.read_parquet(paths[index])
    buckets = (frame[KEY_COLUMN].hash() % shuffle.bucket_count).cast(pl.Int64)
    shuffle.send_rows(index, frame, buckets.to_numpy())


def count_bucket_rows(bucket: int, shuffle: Shuffle) -> int:
    frame = shuffle.receive_rows(bucket)
    return 0 if frame is None else len(frame)


def run_file_shuffle(workers: WorkerPool, storage: TempStorage, paths: list[Path]) -> int:
    shuffle = storage.make_shuffle(len(paths))
    workers.map_tasks(send_partition, range(len(paths)), paths, shuffle)
    shuffle.finalize_buckets(workers)
    row_counts = workers.map_tasks(count_bucket_rows, range(shuffle.bucket_count), shuffle)
    shuffle.remove_files()
    return sum(row_counts)


def run_p2p_shuffle(client: Client, paths: list[Path]) -> int:
    frame = dd.read_parquet(paths, split_row_groups=False, dtype_backend="pyarrow")
    shuffled = frame.shuffle(KEY_COLUMN, npartitions=len(paths), shuffle_method="p2p")
    # An opaque function keeps the optimizer from pruning columns or removing the shuffle.
    row_counts = shuffled.map_partitions(lambda bucket: len(bucket), meta=(None, "int64"))
    return int(client.compute(row_counts).result().sum())


def measure_seconds(run_shuffle: Callable[[], int], expected_row_count: int) -> float:
    """Return the fastest of `REPEAT_COUNT` runs, which excludes the workers' import time."""
    durations = []
    for _ in range(REPEAT_COUNT):
        start = time.perf_counter()
        row_count = run_shuffle()
        durations.append(time.perf_counter() - start)
        assert row_count == expected_row_count, (row_count, expected_row_count)
    return min(durations)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("row_count", nargs="?", type=int, default=2_000_000)
    row_count = parser.parse_args().row_count
    storage = TempStorage()
    paths = write_partitions(storage.make_directory().path, row_count)
    with start_local_cluster(WORKER_COUNT) as cluster, Client(cluster) as client:
        workers = WorkerPool(client)
        file_seconds = measure_seconds(
            partial(run_file_shuffle, workers, storage, paths), row_count
        )
        p2p_seconds = measure_seconds(partial(run_p2p_shuffle, client, paths), row_count)
    print(f"{row_count:,} rows, {PARTITION_COUNT} partitions, {WORKER_COUNT} workers")
    print(f"pulcro: {file_seconds:.2f} s")
    print(f"Dask P2P: {p2p_seconds:.2f} s")
    print(f"Dask P2P / pulcro: {p2p_seconds / file_seconds:.2f}")


if __name__ == "__main__":
    main()
