"""Subset criteria based on a model's cross-validated error."""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
lazy from sklearn.tree import DecisionTreeRegressor

from pulcro.core.table import FloatArray, Mask
from pulcro.methods.features.design_matrix import DesignMatrix
from pulcro.methods.features.search import Subset, SubsetCriterion
from pulcro.neighbors import search
from pulcro.runtime.workers import map_parallel

FoldMasks = list[tuple[Mask, Mask]]  # (train mask, test mask) per fold
# (train inputs, train targets, test inputs) -> predictions
FitPredict = Callable[[FloatArray, FloatArray, FloatArray], FloatArray]

RIDGE_ALPHA = 1.0


def _score_errors(errors: FloatArray | float, targets: FloatArray) -> FloatArray:
    """Return the negative log squared error, so that gains are relative to the remaining error."""
    error_floor = 1e-9 * targets.size  # smaller errors are rounding noise
    return np.asarray(-np.log(np.maximum(errors, 0) + error_floor))


def predict_knn(inputs: FloatArray, targets: FloatArray, test_inputs: FloatArray) -> FloatArray:
    train_points, test_points = (
        search.Points(rows, np.empty((len(rows), 0), int)) for rows in (inputs, test_inputs)
    )
    return np.asarray(targets[search.find_neighbors(train_points, 10, test_points)[0]].mean(axis=1))


def predict_tree(inputs: FloatArray, targets: FloatArray, test_inputs: FloatArray) -> FloatArray:
    """Fit a regression tree and predict. On one-hot classes this equals the Gini criterion."""
    model = DecisionTreeRegressor(
        min_samples_leaf=max(int(len(inputs) ** 0.5 / 2), 1), random_state=0
    )
    return np.asarray(model.fit(inputs, targets).predict(test_inputs)).reshape(len(test_inputs), -1)


class RefitCriterion(SubsetCriterion):
    """Refits an arbitrary model for every subset and fold."""

    def __init__(
        self, model: FitPredict, design: DesignMatrix, targets: FloatArray, folds: FoldMasks
    ) -> None:
        self.columns = design.columns

        @cache
        def cross_validate(subset: frozenset[int]) -> float:
            inputs = design.matrix[:, design.make_subset_mask(tuple(subset))]

            def compute_fold_error(fold: tuple[Mask, Mask]) -> float:
                train_mask, test_mask = fold
                predictions = (
                    model(inputs[train_mask], targets[train_mask], inputs[test_mask])
                    if inputs.size
                    else targets[train_mask].mean(0)
                )
                return float(((predictions - targets[test_mask]) ** 2).sum())

            return float(_score_errors(sum(map_parallel(compute_fold_error, folds)), targets))

        self.cross_validate = cross_validate

    def score_subset(self, subset: Subset) -> float:
        return self.cross_validate(frozenset(subset))


class RidgeCriterion(SubsetCriterion):
    """Ridge regression, with all fits and errors computed from per-fold Gram matrices."""

    def __init__(self, design: DesignMatrix, targets: FloatArray, folds: FoldMasks) -> None:
        self.design, self.targets, self.columns = design, targets, design.columns
        width = len(design.source_indices)
        stacked = np.hstack([design.matrix, targets])
        gram_matrices = np.empty((2, len(folds), stacked.shape[1], stacked.shape[1]))
        for index, (train_mask, test_mask) in enumerate(folds):
            train_rows, test_rows = stacked[train_mask], stacked[test_mask]
            center = np.ones(len(train_rows)) @ train_rows / len(train_rows)
            for split_index, rows in enumerate((train_rows, test_rows)):
                rows -= center
                gram_matrices[split_index, index] = rows.T @ rows
        self.train_gram, self.test_gram = gram_matrices[:, :, :width, :width]
        self.train_moments, self.test_moments = gram_matrices[:, :, :width, width:]
        self.train_gram += RIDGE_ALPHA * np.eye(width)
        self.baseline = np.einsum("fii", gram_matrices[1, :, width:, width:]).sum()

    def score_subset(self, subset: Subset) -> float:
        active = np.flatnonzero(self.design.make_subset_mask(subset))
        weights = np.linalg.solve(
            self.train_gram[:, active[:, None], active],
            self.train_moments[:, active],
        )
        change = (
            self.test_gram[:, active[:, None], active] @ weights - 2 * self.test_moments[:, active]
        )
        return float(_score_errors(self.baseline + (weights * change).sum(), self.targets))

    def compute_gains(self, subset: Subset, columns: Sequence[int]) -> FloatArray:
        """Compute all gains at once: toggling a column moves the weights in known directions."""
        is_excluded = ~self.design.make_subset_mask(subset)
        active = np.flatnonzero(~is_excluded)
        inverse = np.linalg.inv(self.train_gram[:, active[:, None], active])
        weights = inverse @ self.train_moments[:, active]
        # Each input's direction changes the active weights by this, and an added input's own weight
        # by 1.
        directions = -inverse @ self.train_gram[:, active]
        directions[:, :, active] = inverse

        def project_values(values: FloatArray) -> FloatArray:
            return np.asarray(directions.mT @ values[:, active] + values * is_excluded[:, None])

        # A removed column must end with zero weight; an added column fits the residual.
        residual_moments = self.train_moments - self.train_gram[:, :, active] @ weights
        residual_moments[:, active] = -weights
        gradient = self.test_gram[:, :, active] @ weights - self.test_moments
        error = self.baseline + (weights * (gradient - self.test_moments)[:, active]).sum()
        train_curvature, test_curvature = (
            project_values(project_values(gram_matrices).mT)
            for gram_matrices in (self.train_gram, self.test_gram)
        )
        gradient, changes = project_values(gradient), np.zeros(len(is_excluded))
        for inputs in self.design.blocks:
            block_index = np.s_[:, inputs[:, :, None], inputs[:, None]]
            steps = np.linalg.solve(train_curvature[block_index], residual_moments[:, inputs])
            changes[inputs] = (
                steps * (2 * gradient[:, inputs] + test_curvature[block_index] @ steps)
            ).sum((0, 3))
        new_errors = error + self.design.sum_by_feature(changes, max(columns) + 1)[list(columns)]
        return _score_errors(new_errors, self.targets) - _score_errors(error, self.targets)
