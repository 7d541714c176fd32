"""Embedded feature selection: importances from a fitted model."""

import warnings
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field
lazy from sklearn.ensemble import RandomForestRegressor
lazy from sklearn.exceptions import ConvergenceWarning
lazy from sklearn.linear_model import lars_path_gram

from pulcro.core import splits
from pulcro.core.costs import Cost
from pulcro.core.registry import register_method
from pulcro.core.steps import RandomizedStep
from pulcro.core.table import FloatArray, Mask, Table
from pulcro.methods.features.base import FeatureRanker
from pulcro.methods.features.design_matrix import DesignMatrix, SampleSize, encode_target
from pulcro.methods.features.discrete import safe_divide
from pulcro.runtime.parallel import get_thread_count

_TREE_COUNT, _MAX_ROWS_PER_TREE = 60, 5000
_GRAM_COST = Cost(10, column_exponent=1.3)


@register_method("features.embedded", approach="Embedded")
class EmbeddedSelector(RandomizedStep, FeatureRanker):
    """Select features by random forest (Breiman 2001) or lasso (Tibshirani 1996) importance.

    In the forest, a column must be clearly more important than a shuffled copy of itself. Avoid the
    forest for removing redundant columns, which share their importance, and the lasso if
    relationships are not monotonic.

    >>> from pulcro import examples, steps
    >>> steps.FeaturesEmbedded().fit_transform(*examples.plants(80)).columns
    ['stem', 'stem_inches', 'root']
    """

    cost = Cost(9000, max_rows=_MAX_ROWS_PER_TREE)
    faster_method = "features.mrmr"
    reason_template = "The model made little use of it: {:.1%} of the importance of all columns."

    model: Annotated[
        Literal["forest", "l1"],
        Field(description="A random forest, or the lasso with its penalty chosen by BIC"),
    ] = "forest"
    sample: SampleSize = 100_000

    @classmethod
    def list_candidates(cls, train: Table) -> list[Self]:
        return [cls(), cls(model="l1")]

    def estimate_seconds(self, row_count: float, column_count: int) -> float:
        if self.model == "forest":
            return self.cost.estimate_seconds(row_count, column_count)
        return (
            _GRAM_COST.estimate_seconds(min(row_count, self.sample), column_count)
            + 1e-9 * column_count**3
        )

    def score_features(self, train: Table) -> tuple[FloatArray, Mask]:
        rng, feature_count = self.make_rng(), len(self.columns)
        train = splits.sample_stratified(train, self.sample, rng)
        design, targets = DesignMatrix.from_table(train, self.columns), encode_target(train)
        scores = noise_scores = np.zeros(feature_count)
        if design.columns and self.model == "forest":
            scores, noise_scores = (
                design.sum_by_feature(importances, feature_count)
                for importances in _compute_forest_importances(design, targets, rng)
            )
        elif design.columns:
            scores = design.sum_by_feature(
                _compute_lasso_importances(design.matrix, targets), feature_count
            )
        return safe_divide(scores, np.full(feature_count, scores.sum())), scores > noise_scores


def _compute_forest_importances(
    design: DesignMatrix, targets: FloatArray, rng: np.random.Generator
) -> tuple[FloatArray, FloatArray]:
    """Return the importances and their noise thresholds, which offset high-cardinality bias."""
    inputs, sample_size = design.matrix.astype(np.float32), min(len(targets), _MAX_ROWS_PER_TREE)
    forest = RandomForestRegressor(
        _TREE_COUNT,
        max_features=0.3,
        max_samples=sample_size,
        min_samples_leaf=max(int(sample_size**0.5 / 3), 1),
        n_jobs=get_thread_count(),
        random_state=int(rng.integers(2**31)),
    )
    forest.fit(np.hstack([inputs, rng.permutation(inputs)]), targets.squeeze())
    real_importances, shuffled_importances = forest.feature_importances_.reshape(2, -1)
    return real_importances, 2 * np.maximum(shuffled_importances, shuffled_importances.mean())


def _compute_lasso_importances(inputs: FloatArray, targets: FloatArray) -> FloatArray:
    """Return each input's absolute lasso coefficient, summed over the target columns."""
    row_count, means = len(inputs), np.ones(len(inputs)) @ inputs / len(inputs)
    gram, importances = inputs.T @ inputs - row_count * np.outer(means, means), np.zeros(len(means))
    for output in (targets - targets.mean(axis=0)).T:
        products = output @ inputs
        # Collinear inputs trigger this warning.
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            path = lars_path_gram(products, gram, n_samples=row_count, method="lasso")[2]
        errors = output @ output + (path * (gram @ path - 2 * products[:, None])).sum(axis=0)
        nonzero_counts = np.count_nonzero(path, axis=0)
        bic = row_count * np.log(errors.clip(1e-9 * row_count)) + np.log(row_count) * nonzero_counts
        importances += np.abs(
            path[:, np.where(nonzero_counts <= row_count / 2, bic, np.inf).argmin()]
        )
    return importances
