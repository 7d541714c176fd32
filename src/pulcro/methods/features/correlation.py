"""Correlation-based selection: ranking against the target, and pruning redundant columns."""

from dataclasses import replace
from typing import Annotated, ClassVar, Literal, Self

import numpy as np
import polars as pl
from pydantic import Field
lazy from scipy.special import betainc

from pulcro.core.columns import Task
from pulcro.core.costs import Cost
from pulcro.core.registry import register_method
from pulcro.core.steps import Step
from pulcro.core.table import FloatArray, IntArray, Mask, Table, drop_missing, encode_categories
from pulcro.errors import PulcroError
from pulcro.kernels.sorting import sort_with_indices
from pulcro.methods.features.base import SIGNIFICANCE_LEVEL, FeatureRanker, FeatureSelector, Ranking
from pulcro.methods.features.discrete import (
    compute_association,
    is_identifier_like,
    safe_divide,
    to_category_codes,
)
from pulcro.runtime.workers import map_columns

CorrelationOperand = FloatArray | IntArray  # numeric values or category codes


class CorrelationStep(Step):
    """A step that handles missing values by pairwise or listwise deletion."""

    gaps: Annotated[
        Literal["pairwise", "listwise"],
        Field(description="Handle missing values by pairwise or listwise deletion"),
    ] = "pairwise"

    def select_usable_rows(self, train: Table) -> Table:
        if self.gaps == "listwise":
            train = train.take(train.count_missing(self.columns) == 0)
            if len(train) < 3:
                raise PulcroError(
                    f'{self.key} has fewer than 3 complete rows. Set gaps = "pairwise", or put an '
                    "impute step before it."
                )
        return train


def _compute_ranks(values: FloatArray) -> FloatArray:
    """Return the ranks of `values`. Ties get their average rank."""
    values, order = sort_with_indices(values)
    edges = np.flatnonzero(np.concatenate([[True], values[1:] != values[:-1], [True]]))
    ranks = np.empty(len(values))
    ranks[order] = np.repeat((edges[:-1] + edges[1:]) / 2, np.diff(edges))
    return ranks


def _normalize_vector(values: FloatArray, use_ranks: bool) -> FloatArray:
    """Center non-missing `values` and scale them to unit norm. A constant gives zeros."""
    if not len(values):
        return values
    values = _compute_ranks(values) if use_ranks else values
    with np.errstate(all="ignore"):
        centered = values - values[0]  # exactly 0 for a constant column
        centered -= centered.sum() / len(values)
        norm = np.sqrt(centered @ centered)
    if 1e-140 < norm < 1e140:
        centered *= 1 / norm
    elif centered.any():  # the squares overflowed or underflowed
        return _normalize_vector(values / np.abs(values).max(), use_ranks=False)
    return np.asarray(centered)


def _to_operand(values: pl.Series, use_ranks: bool) -> CorrelationOperand:
    if values.dtype.is_numeric():
        return _normalize_vector(values.cast(pl.Float64).to_numpy(), use_ranks)
    return to_category_codes(values).astype(np.int64) - 1


def _compute_correlation(
    first: CorrelationOperand, second: CorrelationOperand
) -> tuple[float, float]:
    """Return the strength of association, from 0 to 1, and its p-value.

    Two numeric columns give |r|, a numeric and a categorical column the correlation ratio, and two
    categorical columns Cramér's V. All three agree for binary categories.
    """
    if first.dtype.kind == "i":
        first, second = second, first
    if first.dtype.kind == "i":
        association = compute_association(
            first.astype(np.int32) + 1, second.astype(np.int32)[None] + 1
        )
        return association.cramers_v[0], 0.0 if association.is_significant()[0] else 1.0
    if second.dtype.kind == "i":
        groups = second.astype(np.int64, copy=False)
        sizes = np.bincount(groups).astype(float)
        r_squared = safe_divide(np.bincount(groups, first).astype(float) ** 2, sizes).sum()
        dof = int(np.count_nonzero(sizes)) - 1
    else:
        r_squared, dof = np.dot(first, second) ** 2, 1
    return _run_f_test(r_squared, dof, len(first))


def _correlate_uncentered(
    values: pl.Series, target: CorrelationOperand
) -> tuple[float, float] | None:
    """Return |r| and its p-value for floats without copying, or None if precision would be lost."""
    if values.dtype != pl.Float64:
        return None
    numbers = values.to_numpy()
    with np.errstate(all="ignore"):
        sum_of_squares = numbers @ numbers
        centered_squares = sum_of_squares - numbers.sum() ** 2 / len(numbers)
    if not 1e-200 < sum_of_squares / 1e4 < centered_squares < 1e200:
        return None
    return _run_f_test((numbers @ target) ** 2 / centered_squares, 1, len(numbers))


def _run_f_test(r_squared: float, dof: int, row_count: int) -> tuple[float, float]:
    """Return the square root of `r_squared` and its F-test p-value."""
    residual_dof, r_squared = row_count - dof - 1, min(r_squared, 1)
    if dof < 1:
        return 0, 1
    p_value = betainc(residual_dof / 2, dof / 2, 1 - r_squared) if residual_dof > 0 else 1
    return r_squared**0.5, p_value


class TargetCorrelation(CorrelationStep, FeatureRanker):
    use_ranks: ClassVar[bool]
    reason_template = "It is weakly related to the target: a correlation of {:.3f}."

    def score_features(self, train: Table) -> tuple[FloatArray, Mask]:
        train = self.select_usable_rows(train)
        is_number = train.task is Task.REGRESSION
        target = _to_operand(train.labels, self.use_ranks) if is_number else train.classes[1]
        identifier_names = {name for name in self.columns if is_identifier_like(train, name)}

        def score_column(name: str) -> tuple[float, float]:
            values, paired_target = train[name], target
            if name in identifier_names or values.count() < 2:
                return 0, 1
            if values.has_nulls():
                is_observed = values.is_not_null()
                values, paired_target = values.filter(is_observed), target[is_observed.to_numpy()]
                if is_number:  # ranks and the mean are computed on the complete pairs
                    paired_target = _to_operand(train.labels.filter(is_observed), self.use_ranks)
            if (
                is_number
                and not self.use_ranks
                and (result := _correlate_uncentered(values, paired_target))
            ):
                return result
            return _compute_correlation(_to_operand(values, self.use_ranks), paired_target)

        # Pearson's sums are too fast to benefit from threads.
        effective_rows = len(train) if self.use_ranks else len(train) // 20
        result = np.array(
            list(map_columns(score_column, self.columns, effective_rows).values()), float
        )
        return result[:, 0], result[:, 1] < SIGNIFICANCE_LEVEL


@register_method("features.pearson", approach="Filter")
class Pearson(TargetCorrelation):
    """Rank features by absolute linear correlation with the target (Pearson 1895).

    With one categorical variable it uses the correlation ratio, and with two Cramér's V. Avoid it
    if relationships are nonlinear or outliers dominate.

    >>> from pulcro import examples, steps
    >>> steps.FeaturesPearson(threshold=0.2).fit_transform(*examples.plants()).columns
    ['stem', 'stem_inches', 'root']
    """

    cost = Cost(10)
    use_ranks = False


@register_method("features.spearman", approach="Filter")
class Spearman(TargetCorrelation):
    """Rank features by absolute rank correlation with the target (Spearman 1904).

    It is robust to outliers and skew. Avoid it if relationships are not monotonic.

    >>> from pulcro import examples, steps
    >>> steps.FeaturesSpearman(threshold=0.2).fit_transform(*examples.plants()).columns
    ['stem', 'stem_inches', 'root']
    """

    cost = Cost(25)
    use_ranks = True


def _compute_correlation_matrix(
    train: Table, names: tuple[str, ...], use_ranks: bool
) -> tuple[FloatArray, FloatArray]:
    """Return the absolute correlation and the complete row count of each pair of columns.

    Columns with over two categories are compared only to each other.
    """
    is_multiclass = np.array(
        [not train[n].dtype.is_numeric() and train[n].drop_nulls().n_unique() > 2 for n in names]
    )
    values = np.zeros((len(names), len(train)))
    for index in np.flatnonzero(~is_multiclass):
        column = train[names[index]]
        observed_rows = column.is_not_null().to_numpy() if column.has_nulls() else slice(None)
        column = drop_missing(column)
        numbers = column.to_numpy() if column.dtype.is_numeric() else encode_categories(column)
        values[index, observed_rows] = _normalize_vector(
            numbers.astype(float, copy=False), use_ranks
        )
    products, pair_counts = values @ values.T, np.full((len(names),) * 2, float(len(train)))
    if any(train[name].has_nulls() for name in names):
        is_observed = np.array([train[name].is_not_null().to_numpy() for name in names], float)
        pair_counts = is_observed @ is_observed.T
        sums, squares = values @ is_observed.T, values**2 @ is_observed.T
        centered_squares = squares - safe_divide(sums**2, pair_counts)
        # constant on this pair's complete rows
        centered_squares[centered_squares < 1e-10 * squares] = 0
        products = safe_divide(
            products - safe_divide(sums * sums.T, pair_counts),
            np.sqrt(centered_squares * centered_squares.T),
        )
    correlations = np.abs(products).clip(max=1)
    multiclass_indices = np.flatnonzero(is_multiclass)
    category_matrix = np.array(
        [to_category_codes(train[names[index]]) for index in multiclass_indices]
    )
    for index, column_codes in zip(multiclass_indices, category_matrix, strict=True):
        association = compute_association(column_codes, category_matrix)
        # Normalize by the larger category count, so that a town, which determines its country,
        # is not redundant with it.
        max_dof = np.maximum(association.reference_category_count, association.category_count) - 1
        correlations[index, multiclass_indices] = (
            np.sqrt(safe_divide(association.chi2, association.row_count * max_dof))
            * association.is_significant()
        )
        pair_counts[index, multiclass_indices] = association.row_count
    np.fill_diagonal(correlations, 1)
    return correlations, pair_counts


@register_method("features.correlation", approach="SubsetFilter")
class CorrelationPruning(CorrelationStep, FeatureSelector):
    """Drop one column of each highly correlated pair (Kuhn 2008).

    It drops the one that is more correlated with the other columns, and needs no target. Avoid it
    if the small difference between two columns carries the signal.

    >>> from pulcro import examples, steps
    >>> X, _ = examples.plants()
    >>> len(steps.FeaturesCorrelation().fit_transform(X).columns)  # one stem column is dropped
    4
    """

    tasks = frozenset()
    cost = Cost(1, column_exponent=1.5)
    reason_template = (
        "It is highly correlated with {}. Its mean correlation with all others is {:.2f}."
    )

    threshold: Annotated[
        float, Field(gt=0, lt=1, description="Correlation above which a column is redundant")
    ] = 0.9
    ranks: Annotated[bool, Field(description="Use Spearman rank correlation")] = False
    chains: Annotated[
        bool,
        Field(description="Also drop a column correlated only with dropped columns, as caret does"),
    ] = False

    @classmethod
    def list_candidates(cls, train: Table) -> list[Self]:
        return [cls(), cls(threshold=0.98)]

    def fit(self, train: Table) -> Ranking:
        return replace(super().fit(train), correlated_with=self._get_pruning(train)[1])

    def select_features(self, train: Table) -> tuple[FloatArray, list[int]]:
        scores, correlated_with = self._get_pruning(train)
        return scores, [
            index for index, name in enumerate(self.columns) if name not in correlated_with
        ]

    def _get_pruning(self, train: Table) -> tuple[FloatArray, dict[str, str]]:
        """Return the scores, and a map from each dropped column to its most correlated column."""
        return train.get_cached(self, lambda: self._prune_columns(self.select_usable_rows(train)))

    def _prune_columns(self, train: Table) -> tuple[FloatArray, dict[str, str]]:
        matrix, pair_counts = _compute_correlation_matrix(train, self.columns, self.ranks)
        observed_counts = np.array([train[name].count() for name in self.columns])
        means = (matrix.sum(axis=1) - 1) / max(len(observed_counts) - 1, 1)
        # A small overlap can correlate by chance, and is no evidence about the other rows.
        is_redundant = (matrix > self.threshold) & (
            pair_counts >= (observed_counts[:, None] / 2).clip(3)
        )
        order = np.lexsort((-np.arange(len(observed_counts)), means.round(12), -observed_counts))
        correlated_with, is_representative = {}, np.zeros(len(observed_counts), bool)
        for index in order.tolist():
            correlations = matrix[index] * (is_redundant[index] & is_representative)
            if correlations.any():
                correlated_with[self.columns[index]] = self.columns[correlations.argmax()]
            is_representative[index] = self.chains or not correlations.any()
        return 1 - means, correlated_with

    def explain_change(self, ranking: Ranking, name: str, rows: Table, /) -> str:
        other = ranking.correlated_with.get(name)
        return self.reason_template.format(
            "another column" if other is None else f'"{other}"', 1 - ranking.scores[name]
        )
