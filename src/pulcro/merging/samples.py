"""Deterministic samples of a source's cells, for type inference."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import polars as pl

from pulcro.core.table import Table
from pulcro.runtime.notices import collect_notices
from pulcro.tables.raw_table import RawTable
from pulcro.tables.type_inference import infer_types

SAMPLE_SIZE = 2000  # cells per column and source
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # Fibonacci hashing


def sample_partitions(partitions: Iterable[RawTable]) -> dict[str, pl.Series]:
    """Sample non-null cells of each column, padded with nulls, regardless of the partitioning."""
    samples: dict[str, pl.DataFrame] = {}
    start = 0
    for partition in partitions:
        hashes = (
            np.arange(start, start := start + partition.row_count, dtype=np.uint64)
            * _HASH_MULTIPLIER
        )
        for name, cells in partition.cells.items():
            sample = pl.DataFrame({"cell": cells, "hash": hashes}).filter(cells.is_not_null())
            sample = pl.concat([samples[name], sample]) if name in samples else sample
            if len(sample) > SAMPLE_SIZE:
                max_hash = np.partition(sample["hash"].to_numpy(), SAMPLE_SIZE - 1)[SAMPLE_SIZE - 1]
                sample = sample.filter(sample["hash"].to_numpy() <= max_hash)
            # copy, to release the partition's buffers
            if sample["cell"].dtype == pl.String:
                sample = sample.with_columns(
                    cell=pl.Series(sample["cell"].to_list(), dtype=pl.String)
                )
            samples[name] = sample.rechunk()
    max_length = max(map(len, samples.values()))
    columns = {name: sample["cell"].rename("") for name, sample in samples.items()}
    return {
        name: column.extend_constant(None, max_length - len(column))
        for name, column in columns.items()
    }


def infer_sample_types(source: RawTable) -> Table:
    """Return a typed sample of `source`, in its own formats unless the user's options set them."""
    options, sample = (
        source.read_options.merging,
        replace(source, cells=sample_partitions([source])),
    )
    with collect_notices():
        return infer_types(sample, decimal=options.decimal, day_first=options.day_first)
