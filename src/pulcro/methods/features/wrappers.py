"""Wrapper feature selection: cross-validates a model on feature subsets."""

from abc import abstractmethod
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field

from pulcro.core import splits
from pulcro.core.costs import NEIGHBOR_SEARCH_COST, Cost
from pulcro.core.registry import register_method
from pulcro.core.steps import RandomizedStep
from pulcro.core.table import FloatArray, Table
from pulcro.methods.features import validation
from pulcro.methods.features.base import FeatureSelector, MaxFeatures
from pulcro.methods.features.design_matrix import DesignMatrix, SampleSize, encode_target
from pulcro.methods.features.search import (
    Subset,
    SubsetCriterion,
    search_backward,
    search_forward,
    search_randomly,
)

_REFIT_MODELS = {
    "knn": (validation.predict_knn, NEIGHBOR_SEARCH_COST),
    "tree": (validation.predict_tree, Cost(500)),
}


class WrapperSelector(RandomizedStep, FeatureSelector):
    cost = Cost(25, column_exponent=1.3)  # of one pass over the rows
    faster_method = "features.mrmr"
    reason_template = "It does little or nothing for the cross-validated model: a gain of {:.1%}."

    model: Annotated[
        Literal["linear", "knn", "tree"],
        Field(description="Model to cross-validate; knn and tree are nonlinear and much slower"),
    ] = "linear"
    folds: Annotated[int, Field(ge=2, le=20, description="Cross-validation folds")] = 5
    min_gain: Annotated[
        float | None,
        Field(
            ge=0,
            description="Fraction of the squared error that a column must remove; by default, "
            "2 divided by the row count, which noise rarely reaches",
        ),
    ] = None
    sample: SampleSize = 50_000

    @abstractmethod
    def search_subset(self, criterion: SubsetCriterion, min_gain: float) -> Subset: ...

    @abstractmethod
    def estimate_search_size(self, column_count: int) -> tuple[float, float]:
        """Return the approximate number of search rounds, and of subsets per round."""

    def make_search_variant(self) -> Self:
        return self.model_copy(update={"model": "linear"})

    def estimate_seconds(self, row_count: float, column_count: int) -> float:
        row_count = min(row_count, self.sample)
        round_count, subset_count = self.estimate_search_size(column_count)
        if self.model == "linear":  # a vectorized round costs about as much as 20 subsets
            round_seconds = min(subset_count, 20) * (3e-6 + 1.5e-11 * column_count**3)
        else:
            round_seconds = subset_count * (
                1e-3 + _REFIT_MODELS[self.model][1].estimate_seconds(row_count, column_count / 2)
            )
        return (
            self.cost.estimate_seconds(row_count, column_count)
            + self.folds * round_count * round_seconds
        )

    def select_features(self, train: Table) -> tuple[FloatArray, list[int]]:
        rng = self.make_rng()
        train = splits.sample_stratified(train, self.sample, rng)
        design, targets = DesignMatrix.from_table(train, self.columns), encode_target(train)
        folds = [
            (np.isin(train.ids, train_fold.ids), np.isin(train.ids, test_fold.ids))
            for train_fold, test_fold in splits.make_cv_splits(train, self.folds, rng)
        ]
        if not folds or not design.columns:
            return np.zeros(len(self.columns)), []
        criterion = (
            validation.RidgeCriterion(design, targets, folds)
            if self.model == "linear"
            else validation.RefitCriterion(_REFIT_MODELS[self.model][0], design, targets, folds)
        )
        min_fraction = 2 / len(train) if self.min_gain is None else self.min_gain
        subset = self.search_subset(criterion, min_gain=-np.log1p(-min(min_fraction, 0.999)))
        return -np.expm1(-criterion.compute_contributions(subset, len(self.columns))), list(subset)


@register_method("features.sfs", approach="Wrapper")
class ForwardSelection(WrapperSelector):
    """Select features by sequential forward selection (Whitney 1971).

    Each round adds the column that most reduces a model's cross-validated error. Avoid it if
    features matter only in interaction, and avoid the linear model if relationships are not
    monotonic.

    >>> from pulcro import examples, steps
    >>> len(steps.FeaturesSfs().fit_transform(*examples.plants()).columns)  # the root, and one stem
    2
    """

    top: MaxFeatures = None

    def estimate_search_size(self, column_count: int) -> tuple[float, float]:
        return min(self.top or 30, column_count), column_count

    def search_subset(self, criterion: SubsetCriterion, min_gain: float) -> Subset:
        return search_forward(criterion, min_gain, self.top)


@register_method("features.sbe", approach="Wrapper")
class BackwardElimination(WrapperSelector):
    """Select features by sequential backward elimination (Marill & Green 1963).

    Each round removes the column whose removal least increases a model's cross-validated error. It
    keeps interacting features if the model can use them. Avoid it on very wide tables, and avoid
    the linear model if relationships are not monotonic.

    >>> from pulcro import examples, steps
    >>> len(steps.FeaturesSbe().fit_transform(*examples.plants()).columns)  # the root, and one stem
    2
    """

    top: MaxFeatures = None

    def estimate_search_size(self, column_count: int) -> tuple[float, float]:
        return column_count, column_count / 2

    def search_subset(self, criterion: SubsetCriterion, min_gain: float) -> Subset:
        return search_backward(criterion, min_gain, self.top)


@register_method("features.lvw", approach="Wrapper")
class LasVegasWrapper(WrapperSelector):
    """Select the random feature subset with the lowest cross-validated error (Liu & Setiono 1996).

    This Las Vegas wrapper can find subsets that a stepwise search misses. Avoid it beyond about
    twenty columns, where a random subset rarely beats the full set.

    >>> from pulcro import examples, steps
    >>> len(steps.FeaturesLvw().fit_transform(*examples.plants()).columns)  # the root, and one stem
    2
    """

    patience: Annotated[
        int, Field(ge=1, description="Consecutive failed draws before stopping")
    ] = 300

    def estimate_search_size(self, column_count: int) -> tuple[float, float]:
        return min(2 * self.patience, 2 ** min(column_count, 40)), 1

    def search_subset(self, criterion: SubsetCriterion, min_gain: float) -> Subset:
        return search_randomly(criterion, min_gain, self.make_rng(), self.patience)
