from typing import Annotated

from pydantic import Field

from pulcro.core.columns import NUMBERS
from pulcro.core.costs import Cost
from pulcro.core.registry import register_method
from pulcro.core.table import Table
from pulcro.methods.impute.encoding import encode_rows
from pulcro.methods.impute.model_based import (
    LinearGroup,
    ModelBasedImputer,
    ModelBasedState,
    explain_imputation,
    impute_with_models,
)
from pulcro.methods.impute.regressions import DEFAULT_CYCLES, GaussianModel


@register_method("impute.linear", approach="NonMissingAttributes")
class LinearImputer(ModelBasedImputer[ModelBasedState[LinearGroup]]):
    """Impute numeric columns by linear regression on the other features (Buck 1960).

    It starts from the means, and alternates imputing and refitting. Avoid it where relations are
    strongly nonlinear.

    >>> from pulcro import examples, steps
    >>> X, _ = examples.plants()
    >>> incomplete = X.with_columns(X["stem"].scatter(0, None))
    >>> round(steps.ImputeLinear().fit_transform(incomplete)["stem"][0], 1), X["stem"][0]
    (44.4, 44.5)
    """

    accepted_kinds = NUMBERS
    cost = Cost(120)

    cycles: Annotated[int, Field(ge=1, le=1000, description="Maximum number of EM iterations")] = (
        DEFAULT_CYCLES
    )

    def fit(self, train: Table) -> ModelBasedState[LinearGroup]:
        sample = self.sample_features(train, self.make_rng())
        groups = [
            LinearGroup(encodings, GaussianModel.fit(encode_rows(encodings, sample), self.cycles))
            for encodings in self.iter_group_encodings(sample, train)
        ]
        return ModelBasedState(groups, self.fit_fallbacks(train))

    def transform(self, model: ModelBasedState[LinearGroup], rows: Table, /) -> Table:
        return impute_with_models(rows, model.groups, model.fallbacks)

    def explain_change(self, model: ModelBasedState[LinearGroup], name: str, rows: Table, /) -> str:
        return explain_imputation(model.groups, name)
