"""Screen constructed features against a model's out-of-fold residuals, without refitting it."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np
lazy from scipy.sparse import csr_array
lazy from scipy.special import chdtrc

from pulcro.algorithms.membership import build_membership_matrix
from pulcro.algorithms.ranks import compute_quantiles
from pulcro.core import splits
from pulcro.core.steps import Step
from pulcro.core.table import FloatArray, Table
from pulcro.evaluation.folds import FOLD_COUNT, CrossValidation
from pulcro.recipe.runner import PipelineState
from pulcro.runtime.notices import collect_notices

_MAX_CLASSES = 8
_BIN_COUNT = 5
_CLIPPED_FRACTION = 0.01  # of the regression residuals at each end, so that no few rows decide


@dataclass(frozen=True)
class ResidualScreen:
    rows: Table
    residuals: FloatArray  # one column per class, or one for a numeric target
    seed: int

    @classmethod
    def from_folds(cls, folds: CrossValidation, train: Table) -> Self:
        """Pair the rows of `train` with the primary model's residuals in `folds`."""
        evaluator = folds.evaluator.select_models([folds.evaluator.primary_model])
        ids, y_true, y_pred = folds.take_first(FOLD_COUNT).list_predictions(evaluator)
        _, positions, indices = np.intersect1d(train.ids, ids, return_indices=True)
        y_true, y_pred = y_true[indices], y_pred[indices]
        if evaluator.classes is None:
            errors = y_true - y_pred
            bounds = np.quantile(errors, [_CLIPPED_FRACTION, 1 - _CLIPPED_FRACTION])
            residuals = errors.clip(*bounds)[:, None] / (np.abs(bounds).max() or 1)
        else:
            class_count = min(len(evaluator.classes) - 1, _MAX_CLASSES)
            classes = np.argsort(-np.bincount(y_true), kind="stable")[:class_count]
            residuals = (y_true[:, None] == classes) - y_pred[:, classes]
        return cls(train.take(positions), residuals - residuals.mean(axis=0), evaluator.seed)

    @cached_property
    def _group_matrix(self) -> csr_array:
        return build_membership_matrix(splits.get_split_groups(self.rows))

    def compute_features(self, step: Step) -> Table:
        """Return the columns that `step` adds to `rows`."""
        return self.rows.get_cached(("features", step), partial(self._run_step, step))

    def _run_step(self, step: Step) -> Table:
        state = PipelineState.from_split(self.rows, self.rows.take(self.rows.ids[:0]), self.seed)
        with collect_notices():
            return state.run_step(step).train.drop_columns(self.rows.columns)

    def compute_p_value(self, step: Step) -> float:
        """Test whether the columns that `step` adds are independent of the residuals.

        One test takes the ranks of all columns together, and finds many weak monotonic effects.
        The others take the quantile bins of each column, and find one effect of any shape.
        """
        features = self.compute_features(step)
        if not features.columns:
            return 1.0
        columns = np.nan_to_num(features.to_matrix(features.columns).T, nan=-np.inf)
        ranks = np.array([compute_quantiles(column) for column in columns])
        bins = (ranks * _BIN_COUNT).astype(int)[:, None, :] == np.arange(_BIN_COUNT)[:, None]
        bin_p_value = min(map(self._run_score_test, bins)) * len(columns)
        return min(1.0, 2 * self.residuals.shape[1] * min(self._run_score_test(ranks), bin_p_value))

    def _run_score_test(self, regressors: FloatArray) -> float:
        """Return the smallest p-value of any residual column. `regressors` has one per row.

        The covariance is the cluster-robust estimate (Liang & Zeger 1986): the residuals' variances
        differ, and the rows of one split group are not independent.
        """
        centered = regressors - regressors.mean(axis=1, keepdims=True)
        p_value = 1.0
        for residuals in self.residuals.T:
            scores = (self._group_matrix @ (centered * residuals).T).T
            variances, axes = np.linalg.eigh(scores @ scores.T)
            is_used = variances > max(1e-8 * variances[-1], 1e-12)
            if is_used.any():
                statistic = (
                    (scores.sum(axis=1) @ axes[:, is_used]) ** 2 / variances[is_used]
                ).sum()
                p_value = min(p_value, float(chdtrc(is_used.sum(), statistic)))
        return p_value
