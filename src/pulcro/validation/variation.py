"""The variation of a column among the periods or the groups of the training rows."""

from functools import lru_cache

import numpy as np
import polars as pl

from pulcro.core.columns import ColumnKind, Role
from pulcro.core.splits import list_group_keys
from pulcro.core.table import FloatArray, IntArray, Mask, Table, drop_missing
from pulcro.validation.distributions import CategoryDistribution, Distribution, to_numbers
from pulcro.validation.profile import Variation
from pulcro.validation.significance import compute_max_rate, compute_noise, compute_z_score

WINDOW_SIZE = 100  # rows
LONG_WINDOW_COUNT = 6
MAX_DATE_ORDERS = 2  # if there is no time column
ERROR_RATE = 0.01  # of finding variation in a column of shuffled rows
MAX_CHANGE_RATIO = 0.6  # changes between consecutive rows, relative to shuffled rows
MIN_EXPECTED_CHANGES = 30
MIN_TREND_CORRELATION = 0.8


def list_row_orders(table: Table) -> tuple[list[IntArray], int]:
    """Return the orders in which a batch may be consecutive rows, and how many are chronological.

    The file order comes first, then those by time, and last those by group or by another date.
    """
    times = [table[name] for name in table.get_columns_by_role(Role.TIME)]
    date_names = [] if times else table.get_feature_names(frozenset({ColumnKind.DATE}))
    keys = [*times, *list_group_keys(table), *(table[n] for n in date_names[:MAX_DATE_ORDERS])]
    orders = [np.argsort(key.rank("dense").fill_null(0).to_numpy(), kind="stable") for key in keys]
    return [np.arange(len(table)), *orders], 1 + len(times)


def has_trend(values: pl.Series, order: IntArray) -> bool:
    """Return whether `values` are nearly in ascending order when taken in `order`."""
    numbers = to_numbers(values)[order]
    numbers = numbers[~np.isnan(numbers)]
    numbers = numbers[:: len(numbers) // 500 + 1]
    ranks = np.searchsorted(np.sort(numbers), numbers)
    if not ranks.any():
        return False
    return bool(np.corrcoef(ranks, np.arange(len(ranks)))[0, 1] > MIN_TREND_CORRELATION)


def measure_variations(
    values: pl.Series, distribution: Distribution | None, orders: list[IntArray]
) -> tuple[Variation, ...]:
    """Return the variation of `values` in each of `orders`."""
    if distribution is None:
        return (Variation(),) * len(orders)
    is_missing = values.is_null().to_numpy() if values.has_nulls() else np.zeros(len(values), bool)
    bins, value_ids = np.zeros((2, len(values)), np.int64)
    values = drop_missing(values)
    bins[~is_missing] = distribution.assign_bins(values)
    has_categories = isinstance(distribution, CategoryDistribution)
    if isinstance(distribution, CategoryDistribution):
        value_ids[~is_missing] = distribution.to_keys(values).rank("dense").to_numpy()
    else:
        value_ids[~is_missing] = np.unique(to_numbers(values), return_inverse=True)[1]
    variations = []
    for order in orders:
        present_order = order[~is_missing[order]]
        variations.append(
            Variation(
                round(_measure_distance(bins[present_order], distribution), 3),
                round(_measure_excess_rate(is_missing[order]), 3),
                round(_measure_unseen_rate(value_ids[present_order]), 3) if has_categories else 0,
                _is_persistent(value_ids[present_order]),
            )
        )
    return tuple(variations)


@lru_cache(maxsize=4)
def _list_windows(row_count: int) -> list[IntArray]:
    """Return each row's window index, for long windows and for short ones."""
    window_counts = {LONG_WINDOW_COUNT, max(row_count // WINDOW_SIZE, LONG_WINDOW_COUNT)}
    return [np.arange(row_count) * count // row_count for count in sorted(window_counts)]


def _measure_distance(bins: IntArray, distribution: Distribution) -> float:
    """Return the largest significant distance of a window from the other rows, less its noise."""
    bin_count, largest_distance = len(distribution.bin_shares), 0.0
    for windows in _list_windows(len(bins)):
        window_count = int(windows[-1]) + 1
        cells = windows * bin_count + bins
        counts = np.bincount(cells, minlength=window_count * bin_count).reshape(-1, bin_count)
        distance = distribution.compute_distance(
            _normalize_rows(counts), _normalize_rows(counts.sum(axis=0) - counts)
        ).max()
        size, z_score = len(bins) / window_count, compute_z_score(window_count, ERROR_RATE)
        if distance > compute_noise(distribution, size, z_score):
            excess = distance - compute_noise(distribution, size, 0)
            largest_distance = max(largest_distance, float(excess))
    return largest_distance


def _normalize_rows(counts: IntArray) -> FloatArray:
    return np.asarray(counts / counts.sum(axis=1, keepdims=True))


def _measure_excess_rate(is_flagged: Mask) -> float:
    """Return the largest significant excess of a window's rate, relative to the unflagged rows."""
    rate, largest_excess = float(is_flagged.mean()), 0.0
    for windows in _list_windows(len(is_flagged)) if rate else ():
        rates = np.bincount(windows, is_flagged) / np.bincount(windows)
        size, z_score = len(windows) / len(rates), compute_z_score(len(rates), ERROR_RATE)
        if rates.max() > compute_max_rate(rate, size, len(windows), z_score):
            largest_excess = max(largest_excess, float(rates.max() - rate) / (1 - rate))
    return largest_excess


def _measure_unseen_rate(value_ids: IntArray) -> float:
    """Return the largest fraction of a later window's values that no earlier window has."""
    windows = _list_windows(len(value_ids))[-1]
    first_windows = np.full(value_ids.max() + 1, len(value_ids))
    np.minimum.at(first_windows, value_ids, windows)
    rates = np.bincount(windows, first_windows[value_ids] == windows) / np.bincount(windows)
    return float(rates[len(rates) // 2 :].max())


def _is_persistent(value_ids: IntArray) -> bool:
    counts = np.bincount(value_ids)
    expected_changes = len(value_ids) - counts @ counts / len(value_ids)
    change_count = np.count_nonzero(np.diff(value_ids))
    return bool(
        expected_changes >= MIN_EXPECTED_CHANGES
        and change_count < MAX_CHANGE_RATIO * expected_changes
    )
