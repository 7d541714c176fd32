"""Tests whether another column explains a set of rows: errors are random, real values cluster."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from pulcro.core.columns import ColumnKind, Role
from pulcro.core.table import IntArray, Mask, Table, drop_missing, encode_categories

MAX_ROWS, MAX_COLUMNS = 20_000, 100
BIN_COUNT = 8  # quantile bins of a numeric column, a date column or the row order
MIN_PAIR_RATIO = 3  # observed to expected pairs of selected rows that share a value
# a smaller excess may only reflect where errors are easier to detect
MIN_CLUSTER_EXCESS = 0.2
FALSE_POSITIVE_RATE = 0.01  # for a random set of rows, over all columns and values


@dataclass(frozen=True)
class ConcentrationTest:
    """Tests whether some rows concentrate in one value or one range of any other column."""

    table: Table

    @cached_property
    def sample(self) -> Table:
        """The rows that are tested. All masks index this sample."""
        return self.table.sample_rows(MAX_ROWS, np.random.default_rng(0))

    def is_clustered(self, name: str, selected: Mask, min_excess: float = 0.0) -> bool:
        """Return whether the `selected` rows cluster in row order or a column other than `name`.

        A value's fraction of the selected rows must exceed its fraction of all rows by
        `min_excess`.
        """
        groupings = [codes for column_name, codes in self._groupings if column_name != name]
        return any(
            _is_concentrated(codes, selected, min_excess, len(groupings)) for codes in groupings
        )

    def predicts_target(self, selected: Mask) -> bool:
        """Return whether the target is distributed differently in the `selected` rows."""
        groupings = self._target_groupings
        return any(_is_concentrated(codes, selected, 0, len(groupings)) for codes in groupings)

    @cached_property
    def _target_groupings(self) -> list[IntArray]:
        return _list_groupings(self.sample, self.table.target) if self.table.target else []

    @cached_property
    def _groupings(self) -> list[tuple[str | None, IntArray]]:
        """Partitions of the sample, each with its column."""
        rows = self.sample
        names = sorted(rows.columns, key=lambda name: rows.columns[name].role is Role.FEATURE)
        return [(None, _compute_bins(rows.ids, np.sort(rows.ids)))] + [
            (name, codes) for name in names[:MAX_COLUMNS] for codes in _list_groupings(rows, name)
        ]


def _list_groupings(rows: Table, name: str) -> list[IntArray]:
    """Return the codes of column `name` by value, and by quantile bin. Code 0 is missing."""
    column = rows[name]
    if rows.columns[name].kind not in (ColumnKind.NUMBER, ColumnKind.DATE):
        is_usable = column.dtype == pl.String and drop_missing(column).n_unique() <= len(rows) / 2
        return [encode_categories(column) + 1] if is_usable else []
    values, is_present = drop_missing(column).to_physical().to_numpy(), column.is_not_null()
    sorted_values = np.sort(values)
    distinct_values = np.append(
        sorted_values[:1], sorted_values[1:][sorted_values[1:] != sorted_values[:-1]]
    )
    groupings = []
    if len(distinct_values) <= len(rows) / 2:
        groupings.append(distinct_values.searchsorted(values) + 1)
    if len(distinct_values) > BIN_COUNT:
        groupings.append(_compute_bins(values, sorted_values))
    codes = np.zeros((len(groupings), len(rows)), np.int64)
    for all_codes, present_codes in zip(codes, groupings, strict=True):
        all_codes[is_present.to_numpy()] = present_codes
    return list(codes)


def _compute_bins(values: NDArray[Any], sorted_values: NDArray[Any]) -> IntArray:
    """Return the quantile bin of each of `values`, from 1. Ties go to the lowest bin."""
    last_positions = (np.arange(1, BIN_COUNT) * len(values) - 1) // BIN_COUNT
    return sorted_values[last_positions].searchsorted(values) + 1 if len(values) else values


def _is_concentrated(codes: IntArray, selected: Mask, min_excess: float, test_count: int) -> bool:
    """Test each code's count, then the equal pairs, with Bonferroni-corrected Chernoff bounds."""
    sizes = np.bincount(codes)
    counts = np.bincount(codes[selected], minlength=len(sizes))
    selected_count = max(int(counts.sum()), 1)
    observed, expected = counts / selected_count, sizes / max(len(codes), 1)
    is_enriched = observed > expected + min_excess
    observed, expected = observed[is_enriched], expected[is_enriched]
    complement = np.maximum(1 - observed, 1e-12)
    divergence = observed * np.log(observed / expected) + complement * np.log(
        complement / (1 - expected)
    )
    limit = np.log(max(len(sizes), 1) * test_count / FALSE_POSITIVE_RATE)
    if (selected_count * divergence > limit).any():
        return True
    # The rows may be spread over several small groups, none of them significant alone.
    pair_count = float(counts @ (counts - 1)) / 2
    match_probability = float(sizes @ (sizes - 1)) / max(len(codes) * (len(codes) - 1), 1)
    expected_count = selected_count * (selected_count - 1) / 2 * match_probability
    if pair_count < max(MIN_PAIR_RATIO * expected_count, selected_count / 2):
        return False
    return bool(pair_count * (np.log(pair_count / expected_count) - 1) + expected_count > limit)
