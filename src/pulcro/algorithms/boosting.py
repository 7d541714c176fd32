"""Gradient-boosted trees that follow LightGBM's rules, at a fraction of its time on small data."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pulcro.algorithms.softmax import apply_softmax
from pulcro.core.table import FloatArray, IntArray
lazy from pulcro.kernels.leafwise_boosting import MAX_BINS, find_bins, predict_raw_scores
lazy from pulcro.kernels.sketch_boosting import predict_class_scores

MAX_ONE_VS_REST_CLASSES = 13  # with more, all classes share each tree
_NUMERIC_BIN_COUNT = 63
_MAX_FULL_COLUMNS, _MIN_BIN_COUNT = 200, 15
_MIN_BIN_ROWS = 3
_MAX_ONE_HOT_CATEGORIES = 3


def compute_min_leaf_rows(row_count: int) -> int:
    """Return LightGBM's default of 20 rows per leaf, or fewer if a small table could not split."""
    return int(np.clip(row_count // 20, 2, 20))


def limit_bin_count(bin_count: int, column_count: int) -> int:
    """Return `bin_count`, or fewer on a wide table, where scanning the histograms dominates.

    >>> limit_bin_count(255, 200), limit_bin_count(255, 2000), limit_bin_count(63, 2000)
    (255, 25, 15)
    """
    scaled_count = bin_count * _MAX_FULL_COLUMNS // max(column_count, _MAX_FULL_COLUMNS)
    return max(scaled_count, _MIN_BIN_COUNT)


def compute_standardization(y_train: NDArray[Any], class_count: int) -> tuple[float, float]:
    """Return the center and scale with which a numeric target fits in single precision."""
    return (0, 1) if class_count else (y_train.mean(), y_train.std() or 1)


def fit_predict_boosting(
    train: FloatArray,
    test: FloatArray,
    categorical_indices: Sequence[int],
    y_train: NDArray[Any],
    class_count: int,
    round_count: int,
    learning_rate: float,
) -> FloatArray:
    """Return the class probabilities of `test`, or its values if `class_count` is 0.

    NaN is a missing value. Columns at `categorical_indices` hold non-negative integer codes.
    Above `MAX_ONE_VS_REST_CLASSES`, the number of rounds and the learning rate are fixed.
    """
    bins, offsets, numeric_count = _bin_matrix(train, test, categorical_indices)
    if class_count > MAX_ONE_VS_REST_CLASSES:
        scores = predict_class_scores(bins, offsets, numeric_count, y_train).astype(float)
        return np.asarray(apply_softmax(scores).T)
    center, scale = compute_standardization(y_train, class_count)
    if class_count:
        targets = y_train == np.arange(int(class_count == 2), class_count)[:, None]
    else:
        targets = (y_train[None] - center) / scale
    scores = predict_raw_scores(
        bins,
        offsets,
        numeric_count,
        targets.astype(np.float32),
        not class_count,
        round_count,
        learning_rate,
        compute_min_leaf_rows(len(train)),
    ).astype(float)
    if not class_count:
        return np.asarray(scores[0] * scale + center)
    if class_count == 2:
        scores = np.vstack([np.zeros_like(scores), scores])
    return np.asarray(apply_softmax(scores).T)


def _bin_matrix(
    train: FloatArray, test: FloatArray, categorical_indices: Sequence[int]
) -> tuple[NDArray[np.uint32], IntArray, int]:
    """Return the `bins`, `offsets` and `numeric_count` of `predict_raw_scores`."""
    numeric: list[IntArray] = []
    categorical: list[IntArray] = []
    bin_count = limit_bin_count(_NUMERIC_BIN_COUNT, train.shape[1])
    for index, values in enumerate(np.hstack([train.T, test.T])):
        if index not in categorical_indices:
            numeric += _bin_numbers(values, len(train), bin_count)
        elif (codes := _bin_categories(values, len(train))).max() > _MAX_ONE_HOT_CATEGORIES:
            categorical.append(codes)
        else:
            numeric += [codes == code for code in range(1, codes.max() + 1)]
    numeric = numeric or [np.zeros(len(train) + len(test), np.int64)]
    bins = np.array(numeric + categorical, np.uint32)
    offsets = np.append(0, np.cumsum(bins.max(axis=1) + 1, dtype=np.int64))
    bins += offsets[:-1, None].astype(np.uint32)
    return np.ascontiguousarray(bins.T), offsets, len(numeric)


def _bin_numbers(values: FloatArray, train_count: int, bin_count: int) -> Iterator[IntArray]:
    """Yield quantile bins. With missing values, yield them once as lowest and once as highest."""
    is_missing = np.isnan(values)
    known_values = values[:train_count][~is_missing[:train_count]]
    distinct_values, counts = np.unique(known_values, return_counts=True)
    if not len(counts):
        return
    # A frequent value takes one bin, and leaves the other bins to the rarer values.
    bin_rows = len(known_values) / bin_count
    is_frequent = counts >= bin_rows
    rare_bin_count = max(bin_count - int(is_frequent.sum()), 1)
    bin_rows = max(counts[~is_frequent].sum() / rare_bin_count, _MIN_BIN_ROWS)
    has_own_bin = counts >= (_MIN_BIN_ROWS if len(counts) <= bin_count else bin_rows)
    quantiles = (np.cumsum(counts * ~has_own_bin) - 1) // bin_rows
    is_boundary = (np.diff(quantiles) > 0) | has_own_bin[:-1] | has_own_bin[1:]
    edges = (distinct_values[:-1] / 2 + distinct_values[1:] / 2)[is_boundary]
    bins = np.empty(len(values), np.int64)
    find_bins(np.where(is_missing, 0, values), edges, bins)
    if len(known_values) < train_count:
        yield np.where(is_missing, 0, bins + 1)
        yield np.where(is_missing, len(edges) + 1, bins)
    elif len(edges):  # without missing values in training, LightGBM reads one as 0
        yield bins


def _bin_categories(values: FloatArray, train_count: int) -> IntArray:
    """Number the frequent categories from 1. Rare ones and missing values are 0."""
    codes = np.nan_to_num(values + 1).astype(np.int64)
    counts = np.bincount(codes[:train_count], minlength=codes.max() + 1)
    counts[0] = 0
    frequent_codes = np.argsort(-counts, kind="stable")[: MAX_BINS - 1]
    frequent_codes = frequent_codes[counts[frequent_codes] >= _MIN_BIN_ROWS]
    bins = np.zeros(len(counts), np.int64)
    bins[frequent_codes] = np.arange(1, len(frequent_codes) + 1)
    return bins[codes]
