"""Lookup-table models that predict the target from one column."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np
import polars as pl

from pulcro.core.columns import ColumnKind
from pulcro.core.table import FloatArray, IntArray, Mask, Table

MISSING_CODE = 0


def rank_dense(values: pl.Series) -> IntArray:
    """Return the dense rank of each value, from 1, or `MISSING_CODE` for a null."""
    if values.dtype.is_numeric() and not values.has_nulls():  # NumPy plans no query
        return np.unique(values.to_numpy(), return_inverse=True)[1] + 1
    return np.asarray(np.nan_to_num(values.rank("dense").to_numpy(), nan=MISSING_CODE), np.int64)


def find_present(values: pl.Series) -> Mask:
    """Return a mask of the non-null `values`, without a query if there is no null."""
    return values.is_not_null().to_numpy() if values.has_nulls() else np.ones(len(values), bool)


def bin_codes(codes: IntArray) -> IntArray:
    """Group ordered `codes` into bins of about equal frequency. Equal codes share a bin."""
    bin_count = max(4, int(np.sqrt(len(codes))))
    if codes.max() <= bin_count:
        return codes
    counts = np.bincount(codes)[1:]
    midpoints = (np.cumsum(counts) - counts / 2) / counts.sum()
    return np.concatenate([[MISSING_CODE], 1 + (midpoints * bin_count).astype(np.int64)])[codes]


def iter_encodings(
    table: Table, name: str, codes: IntArray | None
) -> Iterator[tuple[str, IntArray, Mask]]:
    """Yield each encoding of column `name` to test, as (description, bins, row mask)."""
    is_present = find_present(table[name])
    all_rows = np.ones(len(table), bool)
    if 0 < is_present.sum() < len(table):
        yield "Whether it is missing", is_present.astype(np.int64), all_rows
    if codes is None or not is_present.any():
        return
    bins = bin_codes(codes) if table.columns[name].kind is ColumnKind.NUMBER else codes
    if is_present.mean() >= 0.3:
        yield "This column alone", bins, is_present
    if is_present.mean() < 0.9:
        yield "This column alone, with its missing values,", bins, all_rows


@lru_cache(maxsize=8)
def assign_folds(row_count: int) -> IntArray:
    """Assign each row to fold 0 or 1, with a fixed seed."""
    return np.random.default_rng(0).permutation(row_count) % 2


def cross_tabulate(bins: IntArray, labels: IntArray, class_count: int) -> IntArray:
    """Return the contingency table of `bins` and `labels`."""
    size = (int(bins.max()) + 1) * class_count
    return np.bincount(bins * class_count + labels, minlength=size).reshape(-1, class_count)


def cross_predict_classes(bins: IntArray, labels: IntArray, weights: FloatArray) -> IntArray:
    """Predict each row's class from its bin, by two-fold cross-validation."""
    folds = assign_folds(len(bins))
    votes = cross_tabulate(2 * bins + folds, labels, len(weights)) * weights
    # An empty bin falls back to the majority class.
    votes = np.vstack([votes, np.zeros(len(weights))]) + 1e-9 * np.bincount(
        labels, minlength=len(weights)
    )
    return np.asarray(votes.argmax(axis=1)[2 * bins + 1 - folds])


def cross_predict_values(bins: IntArray, targets: FloatArray) -> FloatArray:
    """Predict each row's numeric target from its bin, by two-fold cross-validation."""
    folds, size = assign_folds(len(bins)), 2 * int(bins.max()) + 2
    counts = np.bincount(2 * bins + folds, minlength=size)
    sums = np.bincount(2 * bins + folds, targets, minlength=size)
    means = np.where(counts > 0, sums / np.maximum(counts, 1), np.median(targets))
    return np.asarray(means[2 * bins + 1 - folds])


def compute_total_entropy(counts: IntArray) -> float:
    """Return the entropy of the class `counts` times their sum, in bits."""
    counts = counts[counts > 0]
    return float(-(counts * np.log2(counts / counts.sum())).sum())
