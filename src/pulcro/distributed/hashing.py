"""Hashes and random numbers that depend only on the row, never on the partitioning."""

from collections.abc import Sequence

import numpy as np
import polars as pl
lazy from pandas.util import hash_array

from pulcro.algorithms.splitmix import apply_splitmix
from pulcro.core.columns import ColumnKind
from pulcro.core.table import FloatArray, IntArray, Mask, Table, to_strings


def mix_bits(keys: IntArray, salt: int = 0) -> IntArray:
    """Return a bijective hash of `keys`, which differs for each `salt`."""
    bits = keys.astype(np.uint64) + np.uint64((2 * salt + 1) * 0x9E3779B97F4A7C15 % 2**64)
    return apply_splitmix(bits).view(np.int64)


def hash_to_uniform(keys: IntArray, seed: int, salt: int) -> FloatArray:
    """Return a deterministic uniform number in [0, 1) for each key."""
    bits = mix_bits(mix_bits(keys, salt), seed).view(np.uint64)
    return (bits >> np.uint64(11)) / 2.0**53


def to_comparable_floats(values: pl.Series) -> pl.Series:
    """Convert numbers or dates to floats that do not depend on the partition's dtype."""
    if values.dtype == pl.Date:
        values = values.cast(pl.Datetime("us"))
    return values.to_physical().cast(pl.Float64) + 0.0  # Adding 0.0 normalizes -0.0.


def hash_values(values: pl.Series) -> IntArray:
    """Hash `values`, stably across Polars versions. The caller must mask missing values."""
    if values.dtype in (pl.Date, pl.Datetime):
        values = to_comparable_floats(values)
    if values.dtype.is_integer():
        return mix_bits(values.fill_null(0).cast(pl.Int64, wrap_numerical=True).to_numpy())
    if values.dtype.is_float():  # An integer-valued float hashes like the integer.
        floats = to_comparable_floats(values).fill_null(0).to_numpy()
        is_integer = (floats == floats.round()) & (np.abs(floats) < 2.0**63)
        integers = np.where(is_integer, floats, 0).astype(np.int64)
        return mix_bits(np.where(is_integer, integers, floats.view(np.int64)))
    return np.asarray(hash_array(to_strings(values).fill_null("").to_numpy()).view(np.int64))


def assign_buckets(table: Table, names: Sequence[str], bucket_count: int) -> IntArray:
    """Return a bucket index for each row. Rows that are equal in `names` share a bucket."""

    def normalize_column(name: str) -> pl.Series:
        kind = table.columns[name].kind
        return (
            to_comparable_floats(table[name])
            if kind in (ColumnKind.NUMBER, ColumnKind.DATE)
            else table.get_strings(name)
        )

    frame = pl.DataFrame({str(index): normalize_column(name) for index, name in enumerate(names)})
    return (frame.hash_rows() % bucket_count).cast(pl.Int64).to_numpy()


def search_keys(keys: IntArray, sorted_keys: IntArray) -> tuple[IntArray, Mask]:
    """Return each key's index in `sorted_keys`, and a mask of the keys that were found."""
    if not len(sorted_keys):
        return np.zeros(len(keys), np.int64), np.zeros(len(keys), bool)
    indices = np.minimum(np.searchsorted(sorted_keys, keys), len(sorted_keys) - 1)
    return indices, sorted_keys[indices] == keys
