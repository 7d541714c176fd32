"""Every column's linear regression on the others, stored as one multivariate normal model.

The model is fitted by EM (Dempster, Laird & Rubin 1977). It conditions on whichever cells a row
has, so the row's missing values are solved jointly and never predict each other.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from pulcro.core.table import FloatArray
from pulcro.methods.impute.array_serialization import decode_array, encode_array
from pulcro.methods.impute.encoding import MAX_ENCODED_FEATURES
from pulcro.runtime.parallel import map_chunks
lazy from pulcro.kernels.gaussian import fill_conditional_means, invert_matrix

DEFAULT_CYCLES = 10
_TOLERANCE = 1e-4  # the change in covariance at which EM stops
_MIN_VARIANCE = 1e-6  # keeps collinear columns solvable
_BLOCK_SIZE = 512  # rows; fixed, so that sums are the same at any number of threads


@dataclass(frozen=True)
class GaussianModel:
    means: list[float]
    precision: str  # the upper triangle of the inverse covariance

    def __post_init__(self) -> None:
        if not 0 < len(self.means) <= 2 * MAX_ENCODED_FEATURES or not np.isfinite(self.means).all():
            raise ValueError("a linear model's means are invalid")
        if (self._matrix.diagonal() <= 0).any():
            raise ValueError("a linear model's variances are invalid")

    @cached_property
    def _matrix(self) -> FloatArray:
        matrix = np.empty((len(self.means), len(self.means)))
        upper = np.triu_indices(len(matrix))
        matrix[upper] = matrix.T[upper] = decode_array(self.precision, "<f8").reshape(len(upper[0]))
        return matrix

    @classmethod
    def fit(
        cls, X: FloatArray, cycles: int = DEFAULT_CYCLES, initial_model: Self | None = None
    ) -> Self:
        """Fit by EM for up to `cycles` iterations, from `initial_model` or the column means."""
        observed_counts = np.maximum(np.isfinite(X).sum(axis=0), 1)
        means = (
            np.array(initial_model.means)
            if initial_model
            else np.nansum(X, axis=0) / observed_counts
        )
        precision = initial_model._matrix if initial_model else np.eye(len(means))
        previous_covariance = np.zeros_like(precision)
        # The complete rows' statistics do not change between cycles, so they are summed once.
        has_missing = np.isnan(X).any(axis=1)
        constant_statistics = _sum_statistics(X[~has_missing], means, precision)
        for _ in range(cycles if has_missing.any() else 1):
            statistics = _sum_statistics(X[has_missing], means, precision)
            sums, products = map(np.add, constant_statistics, statistics, strict=True)
            means = sums / len(X)
            covariance = products / len(X) - np.outer(means, means)
            precision = _compute_ridge_inverse(covariance, observed_counts)
            if np.abs(covariance - previous_covariance).max() < _TOLERANCE:
                break
            previous_covariance = covariance
        return cls.from_arrays(means, precision)

    @classmethod
    def from_arrays(cls, means: FloatArray, precision: FloatArray) -> Self:
        return cls(means.tolist(), encode_array(precision[np.triu_indices(len(means))], "<f8"))

    @property
    def residual_variances(self) -> FloatArray:
        """Each feature's variance, given all the others."""
        return 1 / self._matrix.diagonal()

    def compute_covariance(self) -> FloatArray:
        return invert_matrix(self._matrix, min_pivot=0)[0]

    def impute_matrix(self, X: FloatArray) -> FloatArray:
        """Return `X` with every NaN replaced by its conditional mean."""
        X_complete = X.copy()
        _apply_conditioning(X_complete, np.array(self.means), self._matrix, with_scatter=False)
        return X_complete

    def impute_and_score(self, X: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the imputed `X`, and the unnormalized log density of each row's observed cells."""
        X_complete, log_densities = X.copy(), np.empty(len(X))
        fill_conditional_means(
            X_complete, np.array(self.means), self._matrix, log_densities=log_densities
        )
        return X_complete, log_densities


def _sum_statistics(
    X: FloatArray, means: FloatArray, precision: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Impute `X` in place, and return the sums of its rows and their expected outer products."""
    scatter = _apply_conditioning(X, means, precision, with_scatter=True)
    sums = X.sum(axis=0)
    cross_products = np.outer(sums - len(X) * means / 2, means)  # the scatter is about `means`
    return sums, scatter + np.tril(scatter, -1).T + (cross_products + cross_products.T)


def _apply_conditioning(
    X: FloatArray, means: FloatArray, precision: FloatArray, with_scatter: bool
) -> FloatArray:
    size = len(means) * with_scatter

    def condition_chunk(start: int, stop: int) -> list[FloatArray]:
        sums = [np.zeros((size, size)) for _ in range(start, stop)]
        for block, scatter in enumerate(sums, start):
            fill_conditional_means(
                X[block * _BLOCK_SIZE : (block + 1) * _BLOCK_SIZE], means, precision, scatter
            )
        return sums

    chunks = map_chunks(
        condition_chunk, -(-len(X) // _BLOCK_SIZE), cost=_BLOCK_SIZE * len(means) ** 2 / 4
    )
    return sum((scatter for chunk in chunks for scatter in chunk), np.zeros((size, size)))


def _compute_ridge_inverse(covariance: FloatArray, observed_counts: FloatArray) -> FloatArray:
    """Invert `covariance` with a ridge that grows for fewer rows and preserves exact relations."""
    feature_row_ratio = len(observed_counts) / observed_counts
    ridge = _MIN_VARIANCE + 0.01 * feature_row_ratio * feature_row_ratio * covariance.diagonal()
    min_pivot = _MIN_VARIANCE / 2
    residual_variance = 1 / invert_matrix(covariance + np.diag(ridge), min_pivot)[0].diagonal()
    ridge += 2 * feature_row_ratio * residual_variance
    return invert_matrix(covariance + np.diag(ridge), min_pivot)[0]
