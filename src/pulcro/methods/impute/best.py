from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Self, cast

import numpy as np
from pydantic import Field

from pulcro.algorithms.concentration import ConcentrationTest
from pulcro.core.costs import Cost
from pulcro.core.registry import register_method
from pulcro.core.table import Table
from pulcro.methods.impute.base import CellValue, fill_missing
from pulcro.methods.impute.boosted import (
    MAX_BOOSTED_FEATURES,
    MAX_DEPTH,
    BlendModel,
    MaskedTrainingSet,
)
from pulcro.methods.impute.concepts import ConceptFeatures
from pulcro.methods.impute.encoding import ColumnEncoding, encode_rows
from pulcro.methods.impute.indicators import select_indicators, with_indicators
from pulcro.methods.impute.lookups import LookupTable, find_lookup_keys
from pulcro.methods.impute.missingness import choose_placeholders, is_informative
from pulcro.methods.impute.mixtures import MixtureGroup, can_afford_mixture
from pulcro.methods.impute.model_based import (
    LinearGroup,
    ModelBasedImputer,
    explain_imputation,
    impute_with_models,
)
from pulcro.methods.impute.model_selection import (
    MIN_VALIDATION_CELLS,
    BlendChoice,
    ImputerComparison,
)
from pulcro.methods.impute.regressions import DEFAULT_CYCLES, GaussianModel
from pulcro.methods.impute.simple import ImputedValues
from pulcro.methods.impute.tuned_group import SelectedImputer, TunedGroup

_MAX_VALIDATION_ROWS = 1_000  # for comparing the imputers; at most a quarter of all rows
_SEARCH_CYCLES = 3
_MAX_TRIAL_ROWS = 2_000  # for fitting the imputers that are compared
_MAX_TREE_ROWS = 10_000  # for fitting the final trees
_TREE_BUDGET = 14e6  # rows times trees, over all columns
_ROWS_PER_LEAF = 4  # sets the depth; branches stop splitting at the minimum leaf size
_MAX_LEAVES = 100_000  # over all columns, to keep the recipe small


@dataclass(frozen=True)
class BestImputerState:
    groups: list[TunedGroup]
    fallbacks: ImputedValues
    indicators: dict[str, str]
    context: ConceptFeatures = field(default_factory=ConceptFeatures)
    # used instead of an estimate
    placeholders: dict[str, CellValue] = field(default_factory=dict)

    @cached_property
    def imputers(self) -> dict[str, SelectedImputer]:
        return {name: imputer for group in self.groups for name, imputer in group.imputers.items()}


@register_method("impute.best", approach="BestImputer")
class BestImputer(ModelBasedImputer[BestImputerState]):
    """Impute each column with the blend of imputers that best predicts masked cells.

    The candidates are the mean or mode, linear regression or a Gaussian mixture, boosted trees and
    a lookup from another column. The recipe stores no rows. Avoid it only where a simple imputer is
    easier to explain.

    >>> import polars as pl
    >>> from pulcro import examples, steps
    >>> X, _ = examples.plants()
    >>> incomplete = X.with_columns(stem=pl.when(pl.row_index() > 0).then("stem"))
    >>> round(steps.ImputeBest().fit_transform(incomplete)["stem"][0]), X["stem"][0]
    (44, 44.5)
    """

    cost = Cost(5e6, row_exponent=0.3)

    indicators: Annotated[
        bool, Field(description="Also add a 0/1 missing-value indicator for each column")
    ] = False
    least_gaps: Annotated[
        float, Field(ge=0, lt=1, description="Minimum fraction of missing values for an indicator")
    ] = 0.01
    keep_informative: Annotated[
        bool,
        Field(description="Keep informative missingness as a category or an indicator"),
    ] = False
    effort: Annotated[
        float,
        Field(ge=0, le=10, description="Multiplier for the number of trees; below 1, no mixture"),
    ] = 1.0
    context: Annotated[
        bool, Field(description="Also use a row's declared parent concepts as predictors")
    ] = True

    @classmethod
    def list_candidates(cls, train: Table) -> list[Self]:
        return [cls(keep_informative=True)]

    def make_search_variant(self) -> Self:
        parameters = {name: getattr(self, name) for name in self.model_fields_set}
        return cast(Self, _SearchImputer(**parameters))

    def fit(self, train: Table) -> BestImputerState:
        test = ConcentrationTest(train)
        informative_names = [
            name for name in self.columns if self.keep_informative and is_informative(name, test)
        ]
        placeholders = choose_placeholders(train, informative_names)
        train = fill_missing(train, placeholders)
        indicator_sources = select_indicators(train, informative_names, 0, is_required=True)
        if self.indicators:
            indicator_sources |= select_indicators(train, self.columns, self.least_gaps)
        context = ConceptFeatures.from_knowledge(train) if self.context else ConceptFeatures()
        groups = self._fit_groups(context.add_features(train))
        return BestImputerState(
            groups, self.fit_fallbacks(train), indicator_sources, context, placeholders
        )

    def _fit_groups(self, train: Table) -> list[TunedGroup]:
        rng = self.make_rng()
        sample = self.sample_features(train, rng)
        incomplete_names = {name for name in self.columns if train[name].has_nulls()}
        groups = list(self.iter_group_encodings(sample, train))
        boosted_feature_count = sum(
            min(encodings[name].width, MAX_BOOSTED_FEATURES)
            for encodings in groups
            for name in incomplete_names & {*encodings}
        )
        if boosted_feature_count:
            sample = sample.take(rng.permutation(len(sample)))
        tree_size = self._compute_tree_size(
            min(len(sample), _MAX_TREE_ROWS), max(boosted_feature_count, 1)
        )
        return [
            self._tune_group(
                encodings,
                [name for name in encodings if name in incomplete_names],
                sample,
                tree_size,
                rng,
            )
            for encodings in groups
        ]

    def _compute_tree_size(self, row_count: int, feature_count: int) -> tuple[int, int]:
        """Return the number of trees per encoded feature, and their depth."""
        tree_count = int(
            np.ceil(self.effort * np.clip(_TREE_BUDGET / feature_count / (row_count + 1000), 8, 64))
        )
        leaf_count = min(
            row_count / _ROWS_PER_LEAF,
            _MAX_LEAVES * max(self.effort, 1) / feature_count / max(tree_count, 1),
        )
        return tree_count, min(int(np.log2(max(leaf_count, 8))), MAX_DEPTH)

    def _tune_group(
        self,
        encodings: dict[str, ColumnEncoding],
        names: list[str],
        sample: Table,
        tree_size: tuple[int, int],
        rng: np.random.Generator,
    ) -> TunedGroup:
        """Compare the imputers for each of `names`, then refit the selected ones on all rows."""
        X = encode_rows(encodings, sample)
        if not names or len(sample) < 4 * MIN_VALIDATION_CELLS:
            return TunedGroup(encodings, GaussianModel.fit(X))
        validation_count = min(len(sample) // 4, _MAX_VALIDATION_ROWS)
        X_trial = X[: validation_count + _MAX_TRIAL_ROWS]
        trial_group = MixtureGroup(encodings, GaussianModel.fit(X_trial[validation_count:]))
        if self.effort >= 1 and can_afford_mixture(X):
            trial_group = trial_group.select_mixture(
                X_trial[validation_count:], X[:validation_count], names, rng
            )
        lookup_keys = find_lookup_keys(sample.take(np.arange(validation_count, len(sample))), names)
        comparisons = self._compare_imputers(
            MaskedTrainingSet(trial_group, X_trial, names, rng),
            sample,
            validation_count,
            lookup_keys,
            names,
            tree_size,
            rng,
        )
        group = MixtureGroup(
            encodings, GaussianModel.fit(X, DEFAULT_CYCLES // 2, trial_group.regressions)
        )
        if trial_group.mixture:
            group = group.with_mixture(X, rng)
        choices = {name: comparison.select_blend() for name, comparison in comparisons.items()}
        boosted_blends, bins = {}, None
        if boosted_names := [name for name, choice in choices.items() if choice.tree_weight]:
            training_set = MaskedTrainingSet(group, X[:_MAX_TREE_ROWS], boosted_names, rng)
            boosted_blends = training_set.fit_boosted_trees(boosted_names, 0, *tree_size, rng)
            bins = training_set.binner
        imputers = {
            name: SelectedImputer(
                _build_blends(group, name, choice, boosted_blends.get(name)),
                round(choice.tree_weight, 2),
                round(choice.linear_weight, 2),
                LookupTable.fit(sample, lookup_keys[name], name) if choice.uses_lookup else None,
                comparisons[name].compute_relative_error(),
            )
            for name, choice in choices.items()
        }
        return TunedGroup(encodings, group.regressions, group.mixture, imputers, bins)

    def _compare_imputers(
        self,
        training_set: MaskedTrainingSet,
        sample: Table,
        validation_count: int,
        lookup_keys: Mapping[str, str],
        names: list[str],
        tree_size: tuple[int, int],
        rng: np.random.Generator,
    ) -> dict[str, ImputerComparison]:
        """Validate on the first `validation_count` rows, fitting every imputer on the rest."""
        observed_rows = {name: training_set.get_observed_rows(name) for name in names}
        validation_rows = {
            name: rows[rows < validation_count] for name, rows in observed_rows.items()
        }
        names = [
            name
            for name in names
            if MIN_VALIDATION_CELLS
            <= len(validation_rows[name])
            <= len(observed_rows[name]) - MIN_VALIDATION_CELLS
        ]
        tree_count, depth = tree_size
        boosted_blends = (
            training_set.fit_boosted_trees(names, validation_count, -(-tree_count // 2), depth, rng)
            if tree_count
            else {}
        )
        fit_rows = sample.take(np.arange(validation_count, len(sample)))
        return {
            name: ImputerComparison.from_training_set(
                training_set,
                sample,
                name,
                validation_rows[name],
                self.compute_median_or_mode(fit_rows[name]),
                LookupTable.fit(fit_rows, lookup_keys[name], name) if name in lookup_keys else None,
                boosted_blends.get(name),
            )
            for name in names
        }

    def transform(self, model: BestImputerState, rows: Table, /) -> Table:
        rows = with_indicators(fill_missing(rows, model.placeholders), model.indicators)
        rows = model.context.add_features(rows)
        lookup_values = {
            name: imputer.lookup.look_up_values(rows)
            for name, imputer in model.imputers.items()
            if imputer.lookup and name in rows.columns and rows[name].has_nulls()
        }
        rows = impute_with_models(fill_missing(rows, lookup_values), model.groups, model.fallbacks)
        return rows.drop_columns(model.context.names.values())

    def get_metrics(self, model: BestImputerState, /) -> Mapping[str, float]:
        return {
            name: imputer.error
            for name, imputer in model.imputers.items()
            if imputer.error is not None
        }

    def get_source_columns(self, model: BestImputerState, /) -> dict[str, list[str]]:
        return {indicator: [name] for indicator, name in model.indicators.items()}

    def explain_change(self, model: BestImputerState, name: str, rows: Table, /) -> str:
        if name in model.indicators:
            return f'It is 1 where "{model.indicators[name]}" was missing.'
        if name in model.placeholders:
            return "Being empty carries meaning in this column, so it has a value of its own."
        is_numeric = rows[name].dtype.is_numeric()
        baseline_name = "median" if is_numeric else "mode"
        has_mixture = any(group.mixture and name in group.encodings for group in model.groups)
        linear_name = "linear regression within clusters" if has_mixture else "linear regression"
        if not (imputer := model.imputers.get(name)):
            return explain_imputation(model.groups, name, baseline_name, linear_name)
        mean_name = "the mean" if is_numeric else "the category frequencies"
        weights = {
            "boosted trees": imputer.tree_weight,
            linear_name: imputer.linear_weight,
            mean_name: 1 - imputer.tree_weight - imputer.linear_weight,
        }
        components_text = ", ".join(
            f"{component} {weight:.0%}" for component, weight in weights.items() if weight > 0.015
        )
        lookup_text = (
            f'from "{imputer.lookup.key}" where that determines it, else ' if imputer.lookup else ""
        )
        text = f"Filled {lookup_text}by a blend ({components_text})."
        if imputer.error is None:
            return text
        return (
            f"{text} On held-out cells, its error was {imputer.error:.0%} of the {baseline_name}'s."
        )


class _SearchImputer(BestImputer):
    """Only the linear candidate, roughly fitted, because the search repeats it in every fold."""

    def _fit_groups(self, train: Table) -> list[TunedGroup]:
        if not any(train[name].has_nulls() for name in self.columns):
            return []
        sample = self.sample_features(train, self.make_rng())
        return [
            TunedGroup(encodings, GaussianModel.fit(encode_rows(encodings, sample), _SEARCH_CYCLES))
            for encodings in self.iter_group_encodings(sample, train)
        ]


def _build_blends(
    group: LinearGroup, name: str, choice: BlendChoice, boosted_blends: Sequence[BlendModel] | None
) -> list[BlendModel]:
    mean_weight = 1 - choice.tree_weight - choice.linear_weight
    linear_blends = [
        BlendModel(mean_weight * mean, choice.linear_weight)
        for mean in group.regressions.means[group.feature_slices[name]]
    ]
    if not boosted_blends:
        return linear_blends
    return [
        boosted_blend.mix_with(choice.tree_weight, linear_blend)
        for boosted_blend, linear_blend in zip(boosted_blends, linear_blends, strict=True)
    ]
