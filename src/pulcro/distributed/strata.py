"""Assign rows to strata that each have the class distribution of the full table."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import accumulate

import numpy as np
import polars as pl

from pulcro.core.columns import Task
from pulcro.core.table import IntArray, Table, to_strings
from pulcro.distributed.hashing import mix_bits
from pulcro.distributed.sampling import ClassCounts

ClassOffsets = Mapping[str | None, int]


def count_strata(class_counts: Sequence[ClassCounts], stratum_size: int) -> int:
    return max(
        -(-sum(partition_counts.total() for partition_counts in class_counts) // stratum_size), 1
    )


def compute_class_offsets(class_counts: Sequence[ClassCounts]) -> list[ClassOffsets]:
    """Return each partition's offset per class, with all rows sorted by class and id."""
    total_counts: ClassCounts = sum(class_counts, Counter())
    names = sorted(total_counts, key=lambda name: (name is None, name))
    offsets = dict(
        zip(names, accumulate((total_counts[name] for name in names), initial=0), strict=False)
    )
    partition_offsets: list[ClassOffsets] = []
    for partition_counts in class_counts:
        partition_offsets.append(
            {name: offsets[name] for name in partition_counts if name in offsets}
        )
        offsets = {name: offset + partition_counts[name] for name, offset in offsets.items()}
    return partition_offsets


def get_class_keys(table: Table) -> pl.Series:
    """Return each row's key in `ClassCounts`."""
    if table.task is Task.CLASSIFICATION:
        return to_strings(table.labels)
    return pl.Series("", dtype=pl.String).clear(len(table))


def assign_strata(table: Table, offsets: ClassOffsets, stratum_count: int, seed: int) -> IntArray:
    """Return each row's stratum, assigned round-robin.

    Each round starts at a random stratum, so periodic patterns in the rows cause no bias.
    """
    if not len(table):
        return table.ids
    names = get_class_keys(table).to_frame("name")
    class_keys = pl.Series(list(offsets), dtype=pl.String)
    offset = pl.col("name").replace_strict(
        class_keys, list(offsets.values()), return_dtype=pl.Int64
    )
    ranks = names.select(offset + pl.int_range(pl.len()).over("name")).to_series().to_numpy()
    return np.asarray(
        (ranks + mix_bits(ranks // stratum_count, seed) % stratum_count) % stratum_count
    )
