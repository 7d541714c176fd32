"""Single columns that almost determine a numeric target. `formulas` finds the exact cases."""

import numpy as np

from pulcro.core.columns import MIXED
from pulcro.core.table import FloatArray, IntArray, Table
from pulcro.diagnosis.leaks.leak import Leak
from pulcro.diagnosis.leaks.lookup import (
    MISSING_CODE,
    compute_total_entropy,
    cross_predict_values,
    iter_encodings,
    rank_dense,
)

_MIN_ERROR_REDUCTION = 0.8  # equivalent to a correlation of 0.98


def find_numeric_leaks(table: Table) -> list[Leak]:
    # Ranks are robust to heavy tails and to a few wrong targets.
    ranks = table.labels.rank().cast(float).to_numpy()
    leaks = (_find_suspected_leak(table, name, ranks) for name in table.get_feature_names())
    return [leak for leak in leaks if leak]


def _find_suspected_leak(table: Table, name: str, ranks: FloatArray) -> Leak | None:
    codes = rank_dense(table[name]) if table.columns[name].kind in MIXED else None
    for description, bins, mask in iter_encodings(table, name, codes):
        y_true = ranks[mask]
        baseline_errors = np.abs(y_true - np.median(y_true))
        if np.count_nonzero(baseline_errors) < 20:
            continue
        reduction = (
            1
            - np.abs(y_true - cross_predict_values(bins[mask], y_true)).sum()
            / baseline_errors.sum()
        )
        if reduction >= _MIN_ERROR_REDUCTION:
            reason = (
                f'{description} nearly predicts "{table.target}": it removes {reduction:.0%} of '
                f"the error in ranking {len(y_true):,} rows that it had not seen."
            )
            return Leak((name,), False, float(reduction), reason)
    if codes is not None and (
        bin_count := _count_target_bins(codes[codes != MISSING_CODE], ranks[codes != MISSING_CODE])
    ):
        reason = (
            f'Its {bin_count:,} values cut "{table.target}" into ranges that do not overlap in '
            f"any of the {np.count_nonzero(codes):,} rows checked, as if it had been derived from "
            "it."
        )
        return Leak((name,), False, 1 - 1 / bin_count, reason)
    return None


def _count_target_bins(codes: IntArray, ranks: FloatArray) -> int:
    """Return the number of disjoint target ranges that `codes` represent, or 0 if they overlap."""
    counts = np.bincount(codes)[1:]
    if not 2 <= len(counts) <= len(codes) / 10 or compute_total_entropy(counts) < 100:
        return 0
    low, high = np.full(len(counts), np.inf), np.full(len(counts), -np.inf)
    np.minimum.at(low, codes - 1, ranks)
    np.maximum.at(high, codes - 1, ranks)
    order = np.argsort(low)
    return len(counts) * bool((high[order][:-1] < low[order][1:]).all())
