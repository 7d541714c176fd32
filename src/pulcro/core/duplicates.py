"""Duplicate row detection."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from pulcro.core.columns import ColumnKind
from pulcro.core.table import IntArray, Table

_FIRST_HASH_COLUMNS = 6


def find_first_duplicate(table: Table, names: Sequence[str]) -> IntArray:
    """Return, for each row, the position of the first row that equals it in the columns `names`.

    Missing values are equal to each other.
    """
    first_indices = np.arange(len(table))
    if not names:
        return np.zeros_like(first_indices)
    frame = pl.DataFrame(
        {
            str(index): table.get_strings(name)
            if table.columns[name].kind is ColumnKind.TEXT
            else table[name]
            for index, name in enumerate(names)
        }
    )
    # Hashes exclude most rows cheaply, often by a few columns. The others are compared by value.
    keys, candidates = frame.columns, frame.with_row_index("row")
    for hashed_keys in dict.fromkeys([tuple(keys[:_FIRST_HASH_COLUMNS]), tuple(keys)]):
        if len(rows := _find_repeated(candidates[list(hashed_keys)].hash_rows().to_numpy())) == 0:
            return first_indices
        candidates = candidates[rows]
    first_rows = candidates.select(pl.col("row").first().over(keys))["row"]
    first_indices[candidates["row"].to_numpy()] = first_rows
    return first_indices


def _find_repeated(hashes: NDArray[np.uint64]) -> IntArray:
    """Return the ascending positions of the `hashes` that occur more than once."""
    ordered = np.sort(hashes)
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    if not len(repeated):
        return np.empty(0, np.int64)
    return np.flatnonzero(pl.Series(hashes).is_in(pl.Series(repeated).implode()).to_numpy())
