"""Imputation from a column that determines the value, as a town determines its province."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from pulcro.core.table import IntArray, Table, is_integer_valued, to_strings
from pulcro.methods.impute.base import CellValue

_MIN_SUPPORT = 5  # rows that must agree on an entry, so that it exposes no single row
_MIN_AGREEMENT = 0.8  # the fraction of an entry's rows that must have its value
_MISMATCH_PENALTY = 10  # a key must reduce mismatches by this factor, relative to chance
_MAX_ENTRIES = 1000
# The keys of highest cardinality are tried, since the models handle them worst.
_MAX_KEYS = 24


@dataclass(frozen=True)
class LookupTable:
    key: str
    entries: dict[str, CellValue]

    @classmethod
    def fit(cls, rows: Table, key: str, name: str) -> Self:
        pairs = pl.DataFrame({"key": to_strings(rows[key]), "value": rows[name]}).drop_nulls()
        has_agreement = pl.col("len") >= _MIN_AGREEMENT * pl.col("len").sum().over("key")
        value_counts = (
            pairs.group_by("key", "value")
            .len()
            .filter(has_agreement, pl.col("len") >= _MIN_SUPPORT)
        )
        top_entries = value_counts.sort("len", "key", descending=True).head(_MAX_ENTRIES)
        return cls(key, dict(top_entries.select("key", "value").iter_rows()))

    @cached_property
    def _columns(self) -> tuple[pl.Series, pl.Series]:
        return pl.Series(list(self.entries)), pl.Series(list(self.entries.values()), strict=False)

    def look_up_values(self, rows: Table) -> pl.Series | None:
        """Return a value for each of `rows`, null where the key has no entry."""
        if self.key not in rows.columns or not self.entries:
            return None
        return to_strings(rows[self.key]).replace_strict(*self._columns, default=None)


def find_lookup_keys(rows: Table, names: Sequence[str]) -> dict[str, str]:
    """Map each of `names` to the column that best determines it, if there is one."""
    counts = {key: rows[key].n_unique() for key in rows.columns}
    keys = [
        key
        for key in sorted(counts, key=counts.__getitem__, reverse=True)
        if 1 < counts[key] <= len(rows) / 3
        and (rows[key].dtype == pl.String or is_integer_valued(rows[key]))
    ][:_MAX_KEYS]
    if not (keys and names):
        return {}
    cells = np.column_stack([_compute_dense_ranks(rows[name]) for name in names])
    column_counts = [np.bincount(column)[1:] for column in cells.T]
    # The probability that two random rows differ.
    mismatch_probability = np.array(
        [
            1 - (value_counts**2).sum() / max(int(value_counts.sum()) ** 2, 1)
            for value_counts in column_counts
        ]
    )
    scores = np.empty((len(keys), len(names)))
    for index, key in enumerate(keys):
        # Compare each row with the next that has the same key.
        ranks = _compute_dense_ranks(rows[key])
        order = ranks.argsort(kind="stable")
        pair_indices = np.flatnonzero((np.diff(ranks[order]) == 0) & (ranks[order[1:]] > 0))
        first, second = cells[order[pair_indices]], cells[order[pair_indices + 1]]
        is_observed = (first > 0) & (second > 0)
        mismatch_counts = (is_observed & (first != second)).sum(axis=0)
        scores[index] = (
            mismatch_probability * is_observed.sum(axis=0) - _MISMATCH_PENALTY * mismatch_counts
        ) * (np.array(names) != key)
    return {
        name: keys[column.argmax()]
        for name, column in zip(names, scores.T, strict=True)
        if column.max() > _MIN_SUPPORT
    }


def _compute_dense_ranks(values: pl.Series) -> IntArray:
    """Return the dense rank of each value, from 1, with 0 for missing."""
    return values.rank("dense").fill_null(0).cast(pl.Int32).to_numpy()
