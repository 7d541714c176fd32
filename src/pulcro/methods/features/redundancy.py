"""Selectors that trade relevance to the target against redundancy with other columns."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import cache
from math import inf
from typing import Annotated, Self

import numpy as np
from pydantic import Field

from pulcro.core.costs import Cost
from pulcro.core.registry import register_method
from pulcro.core.table import FloatArray, Table
from pulcro.methods.features.base import FeatureSelector, TopKSelector
from pulcro.methods.features.discrete import DiscretizedTable
from pulcro.methods.features.info_gain import DISCRETIZATION_COST
from pulcro.methods.features.search import (
    Subset,
    SubsetCriterion,
    search_best_first,
    search_forward,
)

_PAIRWISE_COST = Cost(1, column_exponent=2)


class RedundancyCriterion(SubsetCriterion):
    """A criterion based on each column's relevance and its pairwise redundancy."""

    def __init__(self, relevance: FloatArray, get_redundancy: Callable[[int], FloatArray]) -> None:
        self.relevance, self.get_redundancy = relevance, cache(get_redundancy)
        self.columns = tuple(np.flatnonzero(relevance > 0).tolist())

    def sum_redundancy(self, subset: Subset) -> FloatArray:
        """Return each column's total redundancy with the other columns of `subset`."""
        total = np.zeros(len(self.relevance))
        for column in subset:
            total += self.get_redundancy(column)
            total[column] -= self.get_redundancy(column)[column]
        return total


class CfsMerit(RedundancyCriterion):
    """Σ SU(X, Y) / √(m + 2·Σ SU(Xi, Xj)), where SU is symmetrical uncertainty."""

    def __init__(self, discretized: DiscretizedTable) -> None:
        relevance = discretized.target_association.symmetrical_uncertainty
        super().__init__(
            relevance,
            lambda index: discretized.compute_column_association(index).symmetrical_uncertainty,
        )

    def compute_gains(self, subset: Subset, columns: Sequence[int]) -> FloatArray:
        redundancy, members, columns = self.sum_redundancy(subset), list(subset), list(columns)
        numerator = self.relevance[members].sum()
        denominator = len(members) + redundancy[members].sum()
        sign = np.where(np.isin(columns, members), -1, 1)
        new_merit = (numerator + sign * self.relevance[columns]) / np.sqrt(
            (denominator + sign * (1 + 2 * redundancy[columns])).clip(1)
        )
        return np.asarray(new_merit - numerator / np.sqrt(max(denominator, 1)))


class InformationCriterion(RedundancyCriterion):
    """A column's information gain, minus its weighted mutual information with the subset."""

    def __init__(self, discretized: DiscretizedTable, get_weight: Callable[[int], float]) -> None:
        super().__init__(
            discretized.target_association.gain,
            lambda index: discretized.compute_column_association(index).gain,
        )
        # Exclude uninformative columns: with no redundancy, they would outrank informative ones.
        self.columns = tuple(
            np.flatnonzero(discretized.target_association.is_significant()).tolist()
        )
        self.get_weight = get_weight

    def compute_gains(self, subset: Subset, columns: Sequence[int]) -> FloatArray:
        columns, in_subset = list(columns), np.isin(columns, subset)
        weights = np.where(
            in_subset, self.get_weight(len(subset) - 1), self.get_weight(len(subset))
        )
        net_gain = self.relevance[columns] - weights * self.sum_redundancy(subset)[columns]
        return np.where(in_subset, -net_gain, net_gain)


@register_method("features.cfs", approach="SubsetFilter")
class CorrelationBasedSelector(FeatureSelector):
    """Select relevant, non-redundant features by correlation-based selection (CFS, Hall 1999).

    It determines the number of columns itself, and keeps few. Avoid it if features matter only in
    interaction, or if many weak features add up.

    >>> from pulcro import examples, steps
    >>> X, y = examples.plants()
    >>> X = X.drop("stem_inches")
    >>> steps.FeaturesCfs().fit_transform(X, y).columns
    ['stem']
    >>> steps.FeaturesCfs(locally_predictive=True).fit_transform(X, y).columns
    ['stem', 'root']
    """

    cost = DISCRETIZATION_COST
    reason_template = (
        "It adds nothing to the kept columns. Its association with the target is {:.3f} out of 1."
    )

    patience: Annotated[
        int, Field(ge=1, description="Consecutive non-improving expansions before stopping")
    ] = 5
    locally_predictive: Annotated[
        bool,
        Field(
            description="Also add columns more correlated with the target than with any kept one"
        ),
    ] = False

    @classmethod
    def list_candidates(cls, train: Table) -> list[Self]:
        return [cls(locally_predictive=True)]

    def estimate_seconds(self, row_count: float, column_count: int) -> float:
        return (
            self.cost.estimate_seconds(row_count, column_count)
            + _PAIRWISE_COST.estimate_seconds(row_count, column_count) / 2
        )

    def select_features(self, train: Table) -> tuple[FloatArray, list[int]]:
        criterion = CfsMerit(DiscretizedTable.from_table(train, self.columns))
        relevance = criterion.relevance
        subset = list(search_best_first(criterion, self.patience, min_gain=1e-5))
        if self.locally_predictive:
            for i in sorted(set(criterion.columns) - set(subset), key=lambda i: (-relevance[i], i)):
                if all(criterion.get_redundancy(other)[i] < relevance[i] for other in subset):
                    subset.append(i)
        return relevance, subset


class GreedyInformationSelector(TopKSelector):
    """Greedily adds the column with the most new information, up to `top` columns."""

    cost = DISCRETIZATION_COST
    reason_template = (
        "It adds little information about the target to the kept columns: a score of {:.3f} bits."
    )

    top: Annotated[
        int | None, Field(ge=1, description="Maximum number of columns to keep; by default, half")
    ] = None

    @classmethod
    def list_candidates(cls, train: Table) -> list[Self]:
        default_step, *top_k_steps = super().list_candidates(train)
        return [default_step, *top_k_steps[1:]]

    @abstractmethod
    def get_redundancy_weight(self, selected_count: int) -> float:
        """Return the weight of the redundancy term for a subset of `selected_count` columns."""

    def get_max_features(self) -> int:
        return self.top or (len(self.columns) + 1) // 2

    def estimate_seconds(self, row_count: float, column_count: int) -> float:
        fraction = min(self.top / column_count, 1) if self.top else 0.5
        return (
            self.cost.estimate_seconds(row_count, column_count)
            + _PAIRWISE_COST.estimate_seconds(row_count, column_count) * fraction
        )

    def select_features(self, train: Table) -> tuple[FloatArray, list[int]]:
        criterion = InformationCriterion(
            DiscretizedTable.from_table(train, self.columns), self.get_redundancy_weight
        )
        order = search_forward(criterion, -inf, self.get_max_features())
        scores = criterion.compute_contributions(order, len(self.columns))
        # A selected column reports its score at the time of selection.
        for rank, index in enumerate(order):
            scores[index] = criterion.compute_gains(order[:rank], [index])[0]
        return scores, list(order)


@register_method("features.mifs", approach="SubsetFilter")
class MutualInformationSelector(GreedyInformationSelector):
    """Select features greedily by mutual information (MIFS, Battiti 1994).

    A column scores its information gain, minus `beta` times its mutual information with the
    selected columns. Avoid it for large subsets: the penalty grows with each column until it
    outweighs the gain.

    >>> from pulcro import examples, steps
    >>> steps.FeaturesMifs(top=2).fit_transform(*examples.plants()).columns
    ['stem', 'root']
    """

    beta: Annotated[float, Field(ge=0, description="Weight of the redundancy penalty")] = 0.5

    def get_redundancy_weight(self, selected_count: int) -> float:
        return self.beta


@register_method("features.mrmr", approach="SubsetFilter")
class MinimumRedundancy(GreedyInformationSelector):
    """Select features by minimum redundancy and maximum relevance (mRMR, Peng et al. 2005).

    A column scores its information gain, minus its mean mutual information with the selected
    columns. It suits wide tables with many correlated columns. Avoid it if features matter only in
    interaction.

    >>> from pulcro import examples, steps
    >>> steps.FeaturesMrmr(top=2).fit_transform(*examples.plants()).columns
    ['stem', 'root']
    """

    def get_redundancy_weight(self, selected_count: int) -> float:
        return 1 / max(selected_count, 1)
