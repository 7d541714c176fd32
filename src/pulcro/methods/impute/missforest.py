from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
import polars as pl
from pydantic import Field

from pulcro.core.costs import Cost
from pulcro.core.registry import register_method
from pulcro.core.stored_names import stored_as
from pulcro.core.table import FloatArray, Table
from pulcro.methods.impute.encoding import ColumnEncoding
from pulcro.methods.impute.forests import ColumnQuantizer, ImputationMatrix, PackedForest
from pulcro.methods.impute.model_based import (
    ModelBasedImputer,
    ModelBasedState,
    explain_imputation,
    impute_with_models,
)

_MAX_NODES = 4_000_000  # in a recipe, at two bytes each
_MIN_TREE_NODES = 31  # the limit per tree is never lower
_TREE_REDUCTION = 4  # for the first sweep, and for columns that are complete in training
_BATCH_SIZE = 50_000  # rows


@dataclass(frozen=True)
class ForestGroup:
    """Columns that predict each other, and their forests in sweep order.

    The final forests treat every cell as accurate, so starting from the means they would reinforce
    each other's errors. The initial forests were fitted on mean-imputed data, and so initialize new
    rows.
    """

    quantizers: Annotated[dict[str, ColumnQuantizer], stored_as("axes")]
    initial_forests: Annotated[dict[str, PackedForest], stored_as("first")]
    final_forests: Annotated[dict[str, PackedForest], stored_as("last")]

    def __post_init__(self) -> None:
        # The kernel does no bounds checks, so validate the trees of a loaded recipe here.
        consistency_checks = (
            name in self.quantizers
            and forest.is_compatible(len(self.quantizers), self.quantizers[name])
            for name, forest in [*self.initial_forests.items(), *self.final_forests.items()]
        )
        if not all(consistency_checks):
            raise ValueError("a model's forests do not match its columns")

    @property
    def encodings(self) -> dict[str, ColumnEncoding]:
        return {name: quantizer.encoding for name, quantizer in self.quantizers.items()}

    def impute_columns(self, rows: Table, names: Sequence[str]) -> dict[str, pl.Series]:
        """Return, for each of `names`, a series with a prediction wherever `rows` has a null."""
        batches = np.array_split(np.arange(len(rows)), -(-len(rows) // _BATCH_SIZE))
        values = np.hstack([self._run_sweeps(rows.take(batch)) for batch in batches])
        values_by_name = dict(zip(self.quantizers, values, strict=True))
        return {
            name: self.quantizers[name].decode_values(
                np.where(rows[name].is_null().to_numpy(), values_by_name[name], 0)
            )
            for name in names
        }

    def _run_sweeps(self, rows: Table) -> FloatArray:
        matrix = ImputationMatrix(self.quantizers, rows)
        indices = {name: index for index, name in enumerate(self.quantizers)}
        for name, forest in self.initial_forests.items():
            matrix.impute_column(indices[name], forest, matrix.is_missing[indices[name]])
        # missing cells whose row has changed since their last prediction
        is_stale = matrix.is_missing.copy()
        for name, forest in [*self.final_forests.items()] * 2:
            is_stale |= matrix.is_missing & matrix.impute_column(
                indices[name], forest, is_stale[indices[name]]
            )
            is_stale[indices[name]] = False
        return matrix.values


@register_method("impute.missforest", approach="NonMissingAttributes")
class MissForestImputer(ModelBasedImputer[ModelBasedState[ForestGroup]]):
    """Impute each column iteratively with a random forest (Stekhoven & Bühlmann 2012).

    Fitting repeats until convergence. Any row, training or new, is then imputed by one sweep of the
    initial forests and two of the final ones. Their leaves can contain single training values.
    Avoid it where time or the recipe's size (up to about 11 MB) matters: impute.best is about as
    accurate, and far cheaper.

    >>> from pulcro import examples, steps
    >>> X, size = examples.plants()
    >>> incomplete = X.with_columns(size.clone().scatter([0, 1], None))
    >>> steps.ImputeMissforest(trees=10).fit_transform(incomplete)["size"][:2].to_list()
    ['tall', 'short']
    """

    stores_rows = True
    cost = Cost(45_000, column_exponent=1.3)
    faster_method = "impute.best"

    trees: Annotated[int, Field(ge=1, le=1000, description="Trees in each forest")] = 100
    sweeps: Annotated[int, Field(ge=1, le=100, description="Maximum passes over the columns")] = 10

    def make_search_variant(self) -> Self:
        return self.model_copy(update={"trees": min(self.trees, 16), "sweeps": min(self.sweeps, 3)})

    def estimate_seconds(self, row_count: float, column_count: int) -> float:
        transform_seconds = Cost(2000).estimate_seconds(row_count, column_count)
        base_seconds = self.estimate_fit_seconds(row_count, column_count) + transform_seconds
        return base_seconds * self.trees / 100 * min(self.sweeps / 5, 1)

    def fit(self, train: Table) -> ModelBasedState[ForestGroup]:
        rng = self.make_rng()
        sample = self.sample_features(train, rng)
        groups = list(self.iter_group_encodings(sample, train))
        incomplete_names = {name for name in sample.columns if train[name].has_nulls()}
        tree_counts = {
            name: self.trees if name in incomplete_names else self._get_reduced_tree_count()
            for encodings in groups
            for name in encodings
            if name in incomplete_names or name in self.columns
        }
        stored_tree_count = (
            sum(tree_counts.values()) + len(incomplete_names) * self._get_reduced_tree_count()
        )
        max_nodes = max(_MAX_NODES // max(stored_tree_count, 1), _MIN_TREE_NODES)
        forest_groups = [
            self._fit_group(encodings, sample, tree_counts, max_nodes, rng) for encodings in groups
        ]
        return ModelBasedState(forest_groups, self.fit_fallbacks(train))

    def _get_reduced_tree_count(self) -> int:
        return -(-self.trees // _TREE_REDUCTION)

    def _fit_group(
        self,
        encodings: dict[str, ColumnEncoding],
        sample: Table,
        tree_counts: dict[str, int],
        max_nodes: int,
        rng: np.random.Generator,
    ) -> ForestGroup:
        quantizers = {
            name: ColumnQuantizer.fit(encoding, sample[name])
            for name, encoding in encodings.items()
        }
        matrix = ImputationMatrix(quantizers, sample)
        indices = {name: index for index, name in enumerate(quantizers)}
        order = sorted(
            tree_counts.keys() & quantizers,
            key=lambda n: (sample[n].null_count(), indices[n]),
        )
        incomplete_names = [name for name in order if sample[name].has_nulls()]

        def fit_and_impute(name: str) -> PackedForest:
            forest = PackedForest.fit(matrix, indices[name], tree_counts[name], max_nodes, rng)
            matrix.impute_column(indices[name], forest, matrix.is_missing[indices[name]])
            return forest

        initial_forests: dict[str, PackedForest] = {}
        final_forests: dict[str, PackedForest] = {}
        previous_change = np.full(2, np.inf)
        for _ in range(self.sweeps if len(incomplete_names) > 1 else 1):
            previous_values = matrix.values.copy()
            forests = {name: fit_and_impute(name) for name in incomplete_names}
            initial_forests = initial_forests or {
                name: forests[name].take_trees(self._get_reduced_tree_count())
                for name in incomplete_names
            }
            if not ((change := _measure_change(previous_values, matrix)) < previous_change).any():
                break
            final_forests, previous_change = forests, change
        return ForestGroup(
            quantizers,
            initial_forests,
            {n: final_forests.get(n) or fit_and_impute(n) for n in order},
        )

    def transform(self, model: ModelBasedState[ForestGroup], rows: Table, /) -> Table:
        return impute_with_models(rows, model.groups, model.fallbacks)

    def explain_change(self, model: ModelBasedState[ForestGroup], name: str, rows: Table, /) -> str:
        return explain_imputation(
            model.groups, name, "median or mode", method_text="a random forest"
        )


def _measure_change(previous_values: FloatArray, matrix: ImputationMatrix) -> FloatArray:
    """Return a sweep's relative change in the z-scores, and its number of changed categories."""
    differences = matrix.values - previous_values
    squared_norm = np.square(matrix.values[~matrix.is_categorical]).sum() or 1
    return np.array(
        [
            np.square(differences[~matrix.is_categorical]).sum() / squared_norm,
            (differences[matrix.is_categorical] != 0).sum(),
        ]
    )
