"""The search for pairs of columns in which one never exceeds the other.

Columns with different typical values are ordered in most rows by chance. A true order shows as a
boundary: many rows come close to equality, and almost none cross it.
"""

import re

import numpy as np

from pulcro.algorithms.column_relations.relation import ColumnRelation
from pulcro.algorithms.column_relations.sample import ColumnSample
from pulcro.core.table import FloatArray

_SCREENING_ROWS = 200
_MIN_ROWS = 30
_MAX_VIOLATION_RATE = 0.08
_MIN_CHANCE_VIOLATIONS = 10  # among rows paired at random
_MIN_CHANCE_RATE = 0.03
_MAX_CHANCE_FRACTION = 0.2  # the violation rate, as a fraction of that among those rows
_MIN_BOUNDARY_ROWS = 25
_MAX_CANDIDATES = 200
_BOUND_PATTERNS = (
    re.compile(r"min(imum)?|low(e(r|st))?|start|begin|first"),
    re.compile(r"max(imum)?|high(e(r|st))?|upper|end|finish|last"),
)


def find_orders(sample: ColumnSample) -> list[ColumnRelation]:
    """Return the orders between the columns, without those that follow from two others."""
    orders = {}
    for low, high in _screen_pairs(sample):
        values = sample.values[:, [low, high]]
        values = values[~np.isnan(values).any(axis=1)]
        names, is_date = (sample.names[low], sample.names[high]), bool(sample.is_date[low])
        if _is_ordered(values[:, 0], values[:, 1], is_date or _are_named_as_bounds(*names)):
            orders[low, high] = ColumnRelation(
                "order",
                names,
                date_columns=names * is_date,
                violation_rate=round(float(np.mean(values[:, 0] > values[:, 1])), 4),
                row_count=len(values),
            )
    return [
        order
        for (low, high), order in orders.items()
        if not any((low, k) in orders and (k, high) in orders for k in range(len(sample.names)))
    ]


def _screen_pairs(sample: ColumnSample) -> list[list[int]]:
    """Return the index pairs that the first rows order more often than chance does."""
    values = sample.values[:_SCREENING_ROWS]
    counts = (values[:, :, None] > values[:, None, :]).sum(axis=0)
    chance_counts = (values[:, :, None] > np.roll(values, 1, axis=0)[:, None, :]).sum(axis=0)
    is_candidate = (counts <= 0.2 * counts.T) & (2 * counts < chance_counts) & (counts.T > 0)
    is_candidate &= sample.is_date[:, None] == sample.is_date
    pairs = np.argwhere(is_candidate)
    nearest = np.argsort(np.abs(pairs[:, 0] - pairs[:, 1]), kind="stable")[:_MAX_CANDIDATES]
    return list(pairs[np.sort(nearest)].tolist())


def _are_named_as_bounds(low_name: str, high_name: str) -> bool:
    """Return whether the names differ only in a pair of words such as "min" and "max".

    >>> _are_named_as_bounds("TempMin", "TempMax"), _are_named_as_bounds("min_age", "max_pay")
    (True, False)
    """
    (low_stem, low_count), (high_stem, high_count) = (
        pattern.subn("", name.lower())
        for pattern, name in zip(_BOUND_PATTERNS, (low_name, high_name), strict=True)
    )
    return bool(low_count and high_count) and low_stem == high_stem


def _is_ordered(low: FloatArray, high: FloatArray, is_expected: bool) -> bool:
    """Return whether `low <= high` is a rule. One that `is_expected` needs no visible boundary."""
    if len(low) < _MIN_ROWS:
        return False
    violation_count, ordered_count = np.sum(low > high), np.sum(low < high)
    chance_count = np.searchsorted(np.sort(high), low).mean()
    if (
        violation_count > _MAX_VIOLATION_RATE * ordered_count
        or violation_count > _MAX_CHANCE_FRACTION * chance_count
        or chance_count < max(_MIN_CHANCE_VIOLATIONS, _MIN_CHANCE_RATE * len(low))
    ):
        return False
    return is_expected or _has_boundary(low, high)


def _has_boundary(low: FloatArray, high: FloatArray) -> bool:
    """Return whether the density of the rows drops abruptly at `low == high`."""
    # Relative differences, since skewed columns are all close to each other near 0.
    is_informative = (low != 0) & (high != 0)
    low, high = low[is_informative], high[is_informative]
    if min(len(np.unique(low)), len(np.unique(high))) < 5:
        return False
    gaps, chance_gaps = ((v - low) / (np.abs(v) + np.abs(low)) for v in (high, np.roll(high, 1)))
    positive_gaps = np.sort(gaps[gaps > 0])
    if len(positive_gaps) < _MIN_BOUNDARY_ROWS:
        return False
    width = positive_gaps[max(_MIN_BOUNDARY_ROWS, len(positive_gaps) // 10) - 1]
    inner_count = np.sum((gaps >= 0) & (gaps <= width / 2))
    outer_count = np.sum((gaps > width / 2) & (gaps <= width))
    crossing_count = np.sum((gaps < 0) & (gaps >= -width))
    # Wrong cells cross by as much as rows paired at random, but the tail of a trend crosses barely.
    chance_fraction = np.sum((chance_gaps < 0) & (chance_gaps >= -width)) / np.sum(chance_gaps < 0)
    max_crossing_count = 0.02 * inner_count + 1.5 * chance_fraction * np.sum(gaps < -width)
    return bool(inner_count >= 0.6 * outer_count and crossing_count <= max_crossing_count)
