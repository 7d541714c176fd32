"""A two-sample test of whether two sets of rows differ in the other columns."""

from dataclasses import dataclass
from functools import cached_property
from math import comb

import numpy as np
import polars as pl

from pulcro.core.columns import MIXED, NUMBERS, ColumnKind, Role
from pulcro.core.table import FloatArray, Mask, Table
from pulcro.tables.type_inference.cells import count_values, is_missing_marker, map_unique

MAX_ROWS, MAX_COLUMNS, MAX_CATEGORIES = 20_000, 100, 12
SIGNIFICANCE_LEVEL = 1e-4  # the probability of reporting two random sets of rows as different


@dataclass(frozen=True)
class TwoSampleTest:
    """Compares two sets of rows by a G-test on binary features.

    A binary feature is a threshold at a quantile or the indicator of a category.
    """

    table: Table

    @cached_property
    def sample(self) -> Table:
        """The sampled rows. All masks refer to these."""
        return self.table.sample_rows(MAX_ROWS, np.random.default_rng(0))

    def are_different(
        self, name: str, first_mask: Mask, second_mask: Mask, min_difference: float = 0.2
    ) -> bool:
        """Return whether a column other than `name` differs significantly between the two sets.

        The proportions must differ by at least `min_difference`.
        """
        source_columns, indicators, is_observed = self._binary_features
        return _run_g_test(
            indicators, is_observed, source_columns != name, first_mask, second_mask, min_difference
        )

    def are_separated(self, first_mask: Mask, second_mask: Mask) -> bool:
        """Return whether a numeric feature separates the sets significantly, even a tiny set."""
        names = self.sample.get_feature_names(NUMBERS)[:MAX_COLUMNS]
        for values in self.sample.to_matrix(names).T:
            first, second = (values[mask & ~np.isnan(values)] for mask in (first_mask, second_mask))
            # Only two of the possible arrangements put one set entirely below the other.
            is_rare = 2 * len(names) < 0.01 * comb(len(first) + len(second), min(len(first), 20))
            if (
                is_rare
                and len(second)
                and (first.min() > second.max() or first.max() < second.min())
            ):
                return True
        return False

    def predicts_target(self, mask: Mask) -> bool:
        if self.sample.target is None or self.sample.columns[self.sample.target].kind not in MIXED:
            return False
        source_columns, indicators, is_observed = self._binary_features
        return _run_g_test(
            indicators, is_observed, source_columns == self.sample.target, mask, ~mask, 0.02
        )

    @cached_property
    def _binary_features(self) -> tuple[np.ndarray, Mask, Mask]:
        """Each binary feature's source column, its value per row, and where it is observed."""
        names = [
            *self.sample.get_columns_by_role(Role.TARGET),
            *self.sample.get_feature_names(MIXED),
        ][:MAX_COLUMNS]
        source_columns, indicators, is_observed = [], [], []
        for name in names:
            values = self.sample[name]
            if self.sample.columns[name].kind is ColumnKind.NUMBER:
                thresholds = {
                    values.quantile(quantile, "lower") for quantile in (0, 0.25, 0.5, 0.75)
                }
                conditions = [
                    values > threshold for threshold in thresholds if threshold is not None
                ]
            elif self.sample.columns[name].kind is ColumnKind.CATEGORY:
                values = map_unique(values, _normalize_categories)
                conditions = [
                    values == category
                    for category in count_values(values)["cell"].head(MAX_CATEGORIES)
                ]
            else:
                continue
            source_columns += [name] * len(conditions)
            indicators += [indicator.fill_null(False).to_numpy() for indicator in conditions]
            is_observed += [values.is_not_null().to_numpy()] * len(conditions)
        shape = (len(source_columns), len(self.sample))
        return (
            np.array(source_columns, object),
            np.array(indicators, bool).reshape(shape).T.copy(),
            np.array(is_observed, bool).reshape(shape).T.copy(),
        )


def _normalize_categories(categories: pl.Series) -> pl.Series:
    """Normalize case, spaces and markers, so that errors shared by rows are not a difference."""
    return categories.str.strip_chars().str.to_lowercase().set(is_missing_marker(categories), None)


def _run_g_test(
    indicators: Mask,
    is_observed: Mask,
    feature_mask: Mask,
    first_mask: Mask,
    second_mask: Mask,
    min_difference: float,
) -> bool:
    if not feature_mask.any():
        return False
    indicators, is_observed = indicators[:, feature_mask], is_observed[:, feature_mask]
    positive_counts = np.array(
        [indicators[mask].sum(axis=0) for mask in (first_mask, second_mask)], float
    )
    total_counts = np.array(
        [is_observed[mask].sum(axis=0) for mask in (first_mask, second_mask)], float
    )
    half_g = _compute_log_likelihood(positive_counts, total_counts).sum(
        axis=0
    ) - _compute_log_likelihood(positive_counts.sum(0), total_counts.sum(0))
    proportions = positive_counts / np.maximum(total_counts, 1)
    # the chi-square tail, with a Bonferroni correction
    is_significant = half_g > np.log(feature_mask.sum() / SIGNIFICANCE_LEVEL) - 1.5
    return bool(
        (is_significant & (np.abs(proportions[0] - proportions[1]) >= min_difference)).any()
    )


def _compute_log_likelihood(positive_counts: FloatArray, total_counts: FloatArray) -> FloatArray:
    counts = np.array([positive_counts, total_counts - positive_counts])
    terms = counts * np.log(np.maximum(counts, 1) / np.maximum(total_counts, 1))
    return np.asarray(terms.sum(axis=0))
