from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np
from pydantic import Field
lazy from scipy.special import ndtri

from pulcro.core.columns import NUMBERS
from pulcro.core.costs import Cost
from pulcro.core.registry import register_method
from pulcro.core.stored_names import stored_as
from pulcro.core.table import FloatArray, Table
from pulcro.methods.impute.array_serialization import decode_array, encode_array
from pulcro.methods.impute.encoding import encode_rows
from pulcro.methods.impute.model_based import (
    LinearGroup,
    ModelBasedImputer,
    ModelBasedState,
    explain_imputation,
    impute_with_models,
)
from pulcro.methods.impute.regressions import DEFAULT_CYCLES, GaussianModel
from pulcro.methods.impute.row_random import draw_row_uniforms


@dataclass(frozen=True)
class SamplingGroup(LinearGroup):
    """A column group whose imputed values have the same residual variance as the observed ones."""

    # the lower Cholesky factor of the covariance
    cholesky_factor: Annotated[str, stored_as("root")]
    salt: int

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self._cholesky_matrix) != len(self.regressions.means):
            raise ValueError("a linear model's covariance does not match its columns")

    @cached_property
    def _cholesky_matrix(self) -> FloatArray:
        return decode_array(self.cholesky_factor, "<f8").reshape(-1, len(self.regressions.means))

    def complete_rows(self, rows: Table) -> FloatArray:
        """Sample by Matheron's rule: add the regression residual of a row of pure noise."""
        normal_draws = ndtri(
            draw_row_uniforms(rows, self.encodings, self.salt, len(self._cholesky_matrix))
        )
        noise = np.zeros(normal_draws.shape[::-1])
        # a matrix product's rounding depends on the batch size
        for feature_index, draws in enumerate(normal_draws.T.copy()):
            noise[feature_index:] += (
                self._cholesky_matrix[feature_index:, feature_index, None] * draws
            )
        return self.regressions.impute_matrix(encode_rows(self.encodings, rows) - noise.T) + noise.T


@register_method("impute.bayesian", approach="NonMissingAttributes")
class BayesianImputer(ModelBasedImputer[ModelBasedState[SamplingGroup]]):
    """Impute numeric columns with draws from a Bayesian linear regression (Rubin 1987).

    The regressions are fitted on a bootstrap sample, which approximates a draw of their
    coefficients (Honaker & King 2010). The imputed values preserve variances and correlations, and
    each seed gives one table of a multiple imputation. Equal rows get equal draws. Avoid it where
    each value should be accurate: a draw has twice the squared error of impute.linear.

    >>> import polars as pl
    >>> from pulcro import examples, steps
    >>> X, _ = examples.plants()
    >>> incomplete = X.with_columns(pot=X["pot"].scatter(range(100), None))
    >>> [round(step.fit_transform(incomplete)["pot"][:100].std())  # about 1 among the known values
    ...  for step in (steps.ImputeBayesian(), steps.ImputeLinear())]
    [1, 0]
    """

    accepted_kinds = NUMBERS
    cost = Cost(200)

    cycles: Annotated[int, Field(ge=1, le=1000, description="Maximum number of EM iterations")] = (
        DEFAULT_CYCLES
    )

    def fit(self, train: Table) -> ModelBasedState[SamplingGroup]:
        rng = self.make_rng()
        sample, groups = self.sample_features(train, rng), []
        for encodings in self.iter_group_encodings(sample, train):
            X = encode_rows(encodings, sample)[rng.integers(len(sample), size=len(sample))]
            regressions = GaussianModel.fit(X, self.cycles)
            cholesky_factor = encode_array(
                np.linalg.cholesky(regressions.compute_covariance()), "<f8"
            )
            groups.append(
                SamplingGroup(encodings, regressions, cholesky_factor, int(rng.integers(2**53)))
            )
        return ModelBasedState(groups, self.fit_fallbacks(train))

    def transform(self, model: ModelBasedState[SamplingGroup], rows: Table, /) -> Table:
        return impute_with_models(rows, model.groups, model.fallbacks)

    def explain_change(
        self, model: ModelBasedState[SamplingGroup], name: str, rows: Table, /
    ) -> str:
        return explain_imputation(
            model.groups, name, method_text="a random draw from a linear regression"
        )
