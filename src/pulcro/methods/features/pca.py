from dataclasses import dataclass
from typing import Annotated

import numpy as np
import polars as pl
from pydantic import Field
lazy from sklearn.decomposition import PCA

from pulcro.algorithms.optional_columns import get_column_or_nulls
from pulcro.core.columns import NUMBERS
from pulcro.core.costs import Cost
from pulcro.core.registry import register_method
from pulcro.core.steps import ColumnStep
from pulcro.core.stored_names import stored_as
from pulcro.core.table import Table
from pulcro.runtime.notices import emit_notice


@dataclass(frozen=True)
class Projection:
    means: dict[str, float]
    scales: Annotated[dict[str, float], stored_as("spreads")]
    # each component's weights on the standardized inputs
    components: Annotated[dict[str, list[float]], stored_as("axes")]
    variance: dict[str, float]


@register_method("features.pca", approach="Projection")
class PrincipalComponents(ColumnStep[Projection]):
    """Replace the numeric columns with their leading principal components (Hotelling 1933).

    The columns are standardized first. Avoid it if the features must stay interpretable.

    >>> from pulcro import examples, steps
    >>> X, _ = examples.plants()
    >>> steps.FeaturesPca().fit_transform(X).columns
    ['soil', 'pc1', 'pc2', 'pc3']
    """

    accepted_kinds = NUMBERS
    needs_complete_rows = True
    cost = Cost(2, column_exponent=1.5)

    variance: Annotated[float, Field(gt=0, lt=1, description="Fraction of variance to keep")] = 0.95

    def fit(self, train: Table) -> Projection:
        values = train.to_matrix(self.columns)
        magnitude = np.abs(values).max(axis=0).clip(np.finfo(float).tiny)
        values /= magnitude  # prevents overflow in the squares
        centers = values.mean(axis=0)
        values -= centers
        deviations = np.sqrt(np.einsum("ij,ij->j", values, values) / len(values))
        means, scales = centers * magnitude, deviations * magnitude
        has_variance = scales > 1e-14 * magnitude
        if not has_variance.any():
            emit_notice(f"{self.key} changed nothing: all numeric columns are constant.")
            return Projection({}, {}, {}, {})
        scales[~has_variance] = magnitude[~has_variance].clip(1)
        values *= magnitude / scales
        pca = PCA(self.variance).fit(values)
        names = [train.make_unique_name(f"pc{index + 1}") for index in range(pca.n_components_)]
        return Projection(
            dict(zip(self.columns, means.tolist(), strict=True)),
            dict(zip(self.columns, scales.tolist(), strict=True)),
            dict(zip(names, (pca.components_ * has_variance).tolist(), strict=True)),
            dict(zip(names, pca.explained_variance_ratio_.tolist(), strict=True)),
        )

    def transform(self, projection: Projection, rows: Table, /) -> Table:
        sums = np.zeros((len(projection.components), len(rows)))
        # Sum column by column, because the rounding of a matrix product depends on the batch size.
        for index, (name, scale) in enumerate(projection.scales.items()):
            standardized = (
                get_column_or_nulls(rows, name, pl.Float64).cast(pl.Float64).to_numpy() / scale
            )
            standardized -= projection.means[name] / scale
            if not np.isfinite(standardized).all():
                standardized = np.nan_to_num(standardized)
            for component_sum, weights in zip(sums, projection.components.values(), strict=True):
                component_sum += weights[index] * standardized
        component_columns = dict(zip(projection.components, map(pl.Series, sums), strict=True))
        return rows.drop_columns(projection.means).with_values(component_columns)

    def explain_change(self, projection: Projection, name: str, rows: Table, /) -> str:
        if name in projection.components:
            return f"A principal component, with {projection.variance[name]:.1%} of the variance."
        return "Replaced by principal components."
