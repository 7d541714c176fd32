"""A Gaussian mixture: one linear model per cluster of rows (Ghahramani & Jordan 1994)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import isfinite, log, sqrt
from typing import Self

import numpy as np

from pulcro.core.table import FloatArray, IntArray
from pulcro.methods.impute.model_based import LinearGroup
from pulcro.methods.impute.regressions import GaussianModel
lazy from pulcro.kernels.gaussian import invert_matrix

_MAX_COMPONENTS = 16
_ROWS_PER_COMPONENT = 20  # on average, at least
_MIN_COMPONENT_ROWS = 10  # so that no component describes a single row
_PRIOR_ROWS = 10  # the weight of the pooled covariance in each component's covariance
_GLOBAL_WEIGHT = 0.1  # the weight of the whole table's covariance in the pooled one
_NOISE_FLOOR = 0.1  # the fraction of each feature's residual variance that is added to it
_TEMPERATURE = 2.0  # flattens the posterior, since a few rows give overconfident densities
_CYCLES = 2
# Each component costs as much as the single model, so only small tables get a mixture.
_MAX_FEATURES, _MAX_CELLS = 24, 30_000
_MAX_VALIDATION_CELLS = 1_500
_MAX_ERROR_RATIO = 0.92  # relative to the single model, which wins a near tie


@dataclass(frozen=True)
class MixtureModel:
    components: list[GaussianModel]
    log_weights: list[float]  # each includes its density's normalizing constant

    def __post_init__(self) -> None:
        if not 0 < len(self.components) == len(self.log_weights) <= _MAX_COMPONENTS:
            raise ValueError("a mixture's weights do not match its components")
        if not all(map(isfinite, self.log_weights)):
            raise ValueError("a mixture's weights are invalid")

    @classmethod
    def fit(
        cls, X: FloatArray, gaussian: GaussianModel, component_count: int, rng: np.random.Generator
    ) -> Self:
        """Fit by EM with hard assignments, from k-means on the imputations of `gaussian`."""
        X_complete, table_covariance = gaussian.impute_matrix(X), gaussian.compute_covariance()
        labels = _cluster_rows(X_complete, component_count, rng)
        for cycle in range(_CYCLES):
            clusters = [
                np.flatnonzero(labels == label)
                for label in np.flatnonzero(np.bincount(labels) >= _MIN_COMPONENT_ROWS)
            ]
            means = [X_complete[rows].mean(axis=0) for rows in clusters]
            scatters = [
                _compute_scatter(X_complete[rows] - mean)
                + np.diag(np.isnan(X[rows]).sum(axis=0) * gaussian.residual_variances)
                for rows, mean in zip(clusters, means, strict=True)
            ]
            pooled = sum(scatters) / sum(map(len, clusters))
            prior = _PRIOR_ROWS * (pooled + _GLOBAL_WEIGHT * (table_covariance - pooled))
            noise = np.diag(_NOISE_FLOOR * gaussian.residual_variances)
            components, log_weights = [], []
            for rows, mean, scatter in zip(clusters, means, scatters, strict=True):
                covariance = (scatter + prior) / (len(rows) + _PRIOR_ROWS) + noise
                precision, log_determinant = invert_matrix(covariance, 0)
                components.append(GaussianModel.from_arrays(mean, precision))
                log_weights.append(log(len(rows)) - log_determinant / 2)
            mixture = cls(components, log_weights)
            if cycle + 1 < _CYCLES:
                X_complete, labels = mixture._condition_rows(X)
        return mixture

    def impute_matrix(self, X: FloatArray) -> FloatArray:
        """Return `X` with every NaN replaced by its conditional mean."""
        return self._condition_rows(X)[0]

    def _condition_rows(self, X: FloatArray) -> tuple[FloatArray, IntArray]:
        """Return the imputed `X`, and the index of each row's most likely component."""
        is_missing = np.isnan(X)
        missing_rows = np.nonzero(is_missing)[0]
        estimates, scores = [], []
        for component, log_weight in zip(self.components, self.log_weights, strict=True):
            X_complete, log_densities = component.impute_and_score(X)
            estimates.append(X_complete[is_missing])
            scores.append((log_weight + log_densities) / _TEMPERATURE)
        weights = np.exp(scores - np.max(scores, axis=0))[:, missing_rows]
        # Python's sum, since NumPy's order of additions depends on the number of rows.
        X_complete[is_missing] = sum(weights * estimates) / sum(weights)
        return X_complete, np.argmax(scores, axis=0)


@dataclass(frozen=True)
class MixtureGroup(LinearGroup):
    """A column group whose `mixture`, if it has one, replaces the single linear model."""

    mixture: MixtureModel | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        components = self.mixture.components if self.mixture else []
        if any(len(component.means) != len(self.regressions.means) for component in components):
            raise ValueError("a mixture does not match its columns")

    def impute_matrix(self, X: FloatArray) -> FloatArray:
        return (self.mixture or self.regressions).impute_matrix(X)

    def with_mixture(self, X: FloatArray, rng: np.random.Generator) -> Self:
        """Return this group with a mixture that is fitted on the encoded rows `X`."""
        component_count = min(len(X) // _ROWS_PER_COMPONENT, _MAX_COMPONENTS)
        return replace(self, mixture=MixtureModel.fit(X, self.regressions, component_count, rng))

    def select_mixture(
        self,
        X_fit: FloatArray,
        X_validation: FloatArray,
        names: Sequence[str],
        rng: np.random.Generator,
    ) -> Self:
        """Return this group, with a mixture if that imputes the columns `names` clearly better."""
        if len(X_fit) < 2 * _ROWS_PER_COMPONENT:
            return self
        # Each copy of a row has another of the columns masked.
        row_count, spans = len(X_validation), [self.feature_slices[name] for name in names]
        copies, rows = np.divmod(
            np.arange(min(len(names) * row_count, _MAX_VALIDATION_CELLS)), row_count
        )
        X_true, X_masked = X_validation[rows], X_validation[rows]
        for index, span in enumerate(spans):
            X_masked[(copies + rows) % len(spans) == index, span] = np.nan

        def compute_error(group: Self) -> float:
            squared_errors = np.nansum((group.impute_matrix(X_masked) - X_true) ** 2, axis=0)
            return sum(sqrt(squared_errors[span].sum()) for span in spans)

        candidate = self.with_mixture(X_fit, rng)
        is_better = compute_error(candidate) < _MAX_ERROR_RATIO * compute_error(self)
        return candidate if is_better else self


def can_afford_mixture(X: FloatArray) -> bool:
    """Return whether the encoded table `X` is small enough for a mixture."""
    return X.shape[1] <= _MAX_FEATURES and X.size <= _MAX_CELLS


def _cluster_rows(X: FloatArray, cluster_count: int, rng: np.random.Generator) -> IntArray:
    """Return each row's cluster after two k-means iterations from random rows."""

    def assign_rows(centers: FloatArray) -> IntArray:
        products = np.einsum("if,kf->ik", X, centers)
        return np.asarray(((centers * centers).sum(axis=1) - 2 * products).argmin(axis=1))

    labels = assign_rows(X[rng.choice(len(X), cluster_count, replace=False)])
    return assign_rows(np.array([X[labels == label].mean(axis=0) for label in np.unique(labels)]))


def _compute_scatter(deviations: FloatArray) -> FloatArray:
    """Return the sum of the rows' outer products. BLAS's rounding depends on its thread count."""
    return np.asarray(np.einsum("ij,ik->jk", deviations, deviations))
