"""The folds and the regression targets of a cross-fitted target encoding.

Arrays have one "fit" per fold, which omits that fold's labels, and a last fit on all rows.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
lazy from scipy.special import ndtri

from pulcro.algorithms.encoding import DenseEncoder
from pulcro.algorithms.ranks import compute_quantiles
from pulcro.core import splits
from pulcro.core.columns import MIXED, Task
from pulcro.core.duplicates import find_first_duplicate
from pulcro.core.privacy import MIN_SHARED_ROWS
from pulcro.core.table import FloatArray, IntArray, Mask, Table, to_strings
from pulcro.methods.transform.strings import list_string_columns

FOLD_COUNT = 5
MAX_CLASSES = 8  # rarer classes get no feature
_MAX_COVARIATES = 40
_MAX_COVARIATE_ROWS = 10_000
_COVARIATE_PENALTY = 10


@dataclass(frozen=True)
class CrossFit:
    train: Table
    folds: IntArray

    @classmethod
    def from_table(cls, train: Table, rng: np.random.Generator) -> Self:
        """Assign folds that keep duplicates, groups and periods together, regardless of labels."""
        first_duplicates = find_first_duplicate(train, train.get_equality_key())
        # Where most rows repeat another's features, equal rows are a coincidence, not copies.
        is_coarse = 2 * len(np.unique(first_duplicates)) < len(train)
        if is_coarse and not (splits.list_group_keys(train) or splits.is_temporal(train)):
            return cls(train, rng.permutation(len(train)) % FOLD_COUNT)
        return cls(train, splits.assign_folds(replace(train, task=None), FOLD_COUNT, rng))

    @cached_property
    def is_fitted(self) -> Mask:
        """Whether each fit uses a row's label. Shape: (rows, fits)."""
        return np.asarray(self.folds[:, None] != np.arange(FOLD_COUNT + 1))

    @cached_property
    def class_indices(self) -> IntArray:
        """The classes that get a feature. Of two, the second suffices."""
        counts = np.bincount(self.train.classes[1])
        indices = np.sort(np.argsort(-counts, kind="stable")[:MAX_CLASSES])
        indices = indices[1:] if len(counts) == 2 else indices
        return indices[counts[indices] >= MIN_SHARED_ROWS]

    def list_class_names(self) -> list[str | None]:
        """Return the class of each target, or one None for regression."""
        if self.train.task is Task.REGRESSION:
            return [None]
        return to_strings(self.train.classes[0].gather(self.class_indices)).to_list()

    @cached_property
    def deviations(self) -> FloatArray:
        """Each target minus its mean, or 0 outside a fit. Shape: (rows, fits, targets)."""
        if self.train.task is Task.REGRESSION:
            targets = self.train.to_matrix([self.train.target or ""]).clip(-1e150, 1e150)
        else:
            targets = self.train.classes[1][:, None] == self.class_indices
        return self._center_targets(targets[:, None, :].astype(float))

    @cached_property
    def residuals(self) -> FloatArray:
        """The part of `deviations` that a linear model of the other features leaves unexplained.

        A numeric target is first replaced by its normal scores, which makes multiplicative
        effects additive and bounds the influence of extreme values.
        """
        residuals = self.deviations.copy()
        if self.train.task is Task.REGRESSION:
            labels = self.train.labels.to_numpy()
            for fit, is_fitted in enumerate(self.is_fitted.T):
                residuals[is_fitted, fit, 0] = ndtri(compute_quantiles(labels[is_fitted]))
            residuals = self._center_targets(residuals)
        covariates = _build_covariates(self.train)
        stride = -(-len(self.train) // _MAX_COVARIATE_ROWS)
        penalty = _COVARIATE_PENALTY * np.eye(covariates.shape[1])
        for fit, is_fitted in enumerate(self.is_fitted.T):
            rows = np.flatnonzero(is_fitted)[::stride]
            X = covariates[rows]
            weights = np.linalg.solve(X.T @ X + penalty, X.T @ residuals[rows, fit])
            residuals[:, fit] -= covariates @ weights
        return self._center_targets(residuals)

    def _center_targets(self, targets: FloatArray) -> FloatArray:
        is_fitted = self.is_fitted[:, :, None]
        means = (targets * is_fitted).sum(axis=0) / np.maximum(is_fitted.sum(axis=0), 1)
        return np.asarray((targets - means) * is_fitted)


def _build_covariates(train: Table) -> FloatArray:
    """Encode the numeric and few-valued features. Polynomials of ranks allow for curves."""
    many_valued_names = set(list_string_columns(train))
    names = [name for name in train.get_feature_names(MIXED) if name not in many_valued_names]
    features = train.select(names[:_MAX_COVARIATES])
    encoder = DenseEncoder.fit(features)
    matrix = encoder.transform(features).clip(-5, 5)
    numbers = matrix[:, : len(encoder.numeric_columns)].T
    ranks = [4 * compute_quantiles(column) - 2 for column in numbers]
    return np.column_stack([matrix, *ranks, *(r * r for r in ranks), np.ones(len(train))])
