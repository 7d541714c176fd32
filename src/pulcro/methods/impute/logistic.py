from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np
from pydantic import Field
lazy from sklearn.linear_model import LogisticRegression

from pulcro.core.columns import CATEGORIES
from pulcro.core.costs import Cost
from pulcro.core.registry import register_method
from pulcro.core.table import FloatArray, Table
from pulcro.methods.impute.array_serialization import decode_array, encode_array
from pulcro.methods.impute.encoding import CategoricalEncoding, ColumnEncoding, encode_rows
from pulcro.methods.impute.model_based import (
    LinearGroup,
    ModelBasedImputer,
    ModelBasedState,
    explain_imputation,
    impute_with_models,
)
from pulcro.methods.impute.regressions import DEFAULT_CYCLES, GaussianModel
from pulcro.runtime.workers import map_parallel


@dataclass(frozen=True)
class LogisticGroup(LinearGroup):
    """A column group with a logistic regression for each categorical column."""

    weights: dict[str, str]  # one row per encoded feature, then one for the intercept

    def __post_init__(self) -> None:
        super().__post_init__()
        if not all(isinstance(self.encodings[name], CategoricalEncoding) for name in self._weights):
            raise ValueError("a logistic model does not match its columns")

    @cached_property
    def _weights(self) -> dict[str, FloatArray]:
        row_count = len(self.regressions.means) + 1
        return {
            name: decode_array(text, "<f8").reshape(row_count, self.encodings[name].width)
            for name, text in self.weights.items()
        }

    def predict_encoded(self, name: str, X_complete: FloatArray) -> FloatArray:
        if (weights := self._weights.get(name)) is None:
            return super().predict_encoded(name, X_complete)
        # Feature by feature, since a matrix product's rounding depends on the batch size.
        return np.asarray(sum(map(np.outer, X_complete.T, weights[:-1], strict=True), weights[-1]))


@register_method("impute.logistic", approach="NonMissingAttributes")
class LogisticImputer(ModelBasedImputer[ModelBasedState[LogisticGroup]]):
    """Impute categorical columns by logistic regression on the other features (van Buuren 2007).

    The row's other missing values are first estimated jointly, as in impute.linear. Avoid it where
    a category depends on an interval of values, or on interactions between columns.

    >>> import polars as pl
    >>> from pulcro import examples, steps
    >>> X, size = examples.plants()
    >>> incomplete = X.with_columns(size.clone().scatter([0, 1], None))
    >>> steps.ImputeLogistic().fit_transform(incomplete)["size"][:2].to_list()
    ['tall', 'short']
    """

    accepted_kinds = CATEGORIES
    cost = Cost(2000, column_exponent=2)

    cycles: Annotated[
        int, Field(ge=1, le=1000, description="Maximum EM iterations for the other missing values")
    ] = DEFAULT_CYCLES

    def estimate_seconds(self, row_count: float, column_count: int) -> float:
        return self.estimate_fit_seconds(row_count, column_count) + Cost(200).estimate_seconds(
            row_count, column_count
        )

    def fit(self, train: Table) -> ModelBasedState[LogisticGroup]:
        sample = self.sample_features(train, self.make_rng())
        groups = [
            self._fit_group(encodings, sample)
            for encodings in self.iter_group_encodings(sample, train)
        ]
        return ModelBasedState(groups, self.fit_fallbacks(train))

    def _fit_group(self, encodings: dict[str, ColumnEncoding], sample: Table) -> LogisticGroup:
        X = encode_rows(encodings, sample)
        linear_group = LinearGroup(encodings, GaussianModel.fit(X, self.cycles))

        def fit_weights(name: str) -> str:
            encoding, span = encodings[name], linear_group.feature_slices[name]
            assert isinstance(encoding, CategoricalEncoding)
            labels = encoding.get_indices(sample[name])
            X_observed, labels = X[labels >= 0], labels[labels >= 0]
            # the other imputed values must not leak the category
            X_observed[:, span] = np.nan
            predictors = linear_group.regressions.impute_matrix(X_observed).astype(np.float32)
            predictors[:, span] = 0
            coefficients = np.zeros((X.shape[1] + 1, len(encoding.categories)))
            if len(encoding.categories) > 1:
                model = LogisticRegression(max_iter=1000, tol=1e-3).fit(predictors, labels)
                coefficients[:, -len(model.coef_) :] = np.vstack([model.coef_.T, model.intercept_])
            if encoding.is_binary:  # its single feature is above 1 for the first category
                coefficients = -coefficients[:, 1:]
                coefficients[-1] += 1
            return encode_array(coefficients, "<f8")

        names = [name for name in encodings if name in self.columns]
        weights_by_name = dict(zip(names, map_parallel(fit_weights, names), strict=True))
        return LogisticGroup(encodings, linear_group.regressions, weights_by_name)

    def transform(self, model: ModelBasedState[LogisticGroup], rows: Table, /) -> Table:
        return impute_with_models(rows, model.groups, model.fallbacks)

    def explain_change(
        self, model: ModelBasedState[LogisticGroup], name: str, rows: Table, /
    ) -> str:
        return explain_imputation(
            model.groups, name, "most frequent category", method_text="logistic regression"
        )
