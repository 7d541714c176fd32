"""Feature selection by the distance between class means."""

from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from pulcro.core import splits
from pulcro.core.costs import Cost
from pulcro.core.registry import register_method
from pulcro.core.steps import RandomizedStep
from pulcro.core.table import FloatArray, IntArray, Table
from pulcro.methods.features.base import FeatureSelector, MaxFeatures
from pulcro.methods.features.design_matrix import DesignMatrix, SampleSize
from pulcro.methods.features.discrete import discretize_target, safe_divide
from pulcro.methods.features.search import Subset, SubsetCriterion, search_forward

# added to each within-class variance; numeric inputs have unit variance
_REGULARIZATION = 1e-3


class ClassMeanDistance(SubsetCriterion):
    """The distance between class means, averaged over class pairs and weighted by their sizes."""

    def __init__(self, design: DesignMatrix, classes: IntArray, whiten: bool) -> None:
        self.design, self.columns, self.whiten = design, design.columns, whiten
        class_sizes = np.bincount(classes)
        one_hot = classes == np.flatnonzero(class_sizes)[:, None]
        class_sizes = class_sizes[class_sizes > 0]
        self.means = one_hot @ design.matrix / class_sizes[:, None]
        scatter = design.matrix.T @ design.matrix - self.means.T * class_sizes @ self.means
        self.within_covariance = scatter / max(len(classes) - len(class_sizes), 1)
        self.first_classes, self.second_classes = np.triu_indices(len(class_sizes), 1)
        pair_counts = class_sizes[self.first_classes] * class_sizes[self.second_classes]
        self.weights, self.inverse_sizes = pair_counts / max(pair_counts.sum(), 1), 1 / class_sizes

    def score_subset(self, subset: Subset) -> float:
        inputs = np.flatnonzero(self.design.make_subset_mask(subset))
        covariance, means = self.within_covariance[inputs[:, None], inputs], self.means[:, inputs]
        metric = np.eye(len(inputs))
        if self.whiten:
            metric = np.linalg.inv(covariance + _REGULARIZATION * metric)
        products = means @ metric @ means.T
        # Subtract the sampling bias of the distance, which grows with the number of inputs.
        squared_norms = products.diagonal() - (metric * covariance).sum() * self.inverse_sizes
        squared_distances = (
            squared_norms[self.first_classes]
            + squared_norms[self.second_classes]
            - 2 * products[self.first_classes, self.second_classes]
        )
        return float(self.weights @ np.sqrt(squared_distances.clip(0)))


class RelativeCriterion(SubsetCriterion):
    """Expresses gains as a fraction of the larger of the two scores."""

    def __init__(self, criterion: SubsetCriterion) -> None:
        self.criterion, self.columns = criterion, criterion.columns

    def compute_gains(self, subset: Subset, columns: Sequence[int]) -> FloatArray:
        gains = self.criterion.compute_gains(subset, columns)
        return safe_divide(gains, self.criterion.score_subset(subset) + gains.clip(0))


@register_method("features.separability", approach="SubsetFilter")
class Separability(RandomizedStep, FeatureSelector):
    """Select features greedily by the distance between class means (Devijver & Kittler 1982).

    A numeric target is binned into quintiles. Avoid it if classes differ in shape or variance
    rather than in their means.

    >>> from pulcro import examples, steps
    >>> len(steps.FeaturesSeparability().fit_transform(*examples.plants()).columns)
    2
    """

    cost = Cost(15, column_exponent=1.3)
    reason_template = "It adds little class separation to the kept columns: {:.1%}."

    distance: Annotated[
        Literal["mahalanobis", "euclidean"],
        Field(description="Distance metric; Mahalanobis discounts redundant columns"),
    ] = "mahalanobis"
    min_gain: Annotated[
        float, Field(ge=0, lt=1, description="Minimum relative gain in distance to add a column")
    ] = 0.01
    top: MaxFeatures = None
    sample: SampleSize = 100_000

    def estimate_seconds(self, row_count: float, column_count: int) -> float:
        subset_count = column_count * min(self.top or 25, column_count)
        return (
            self.cost.estimate_seconds(min(row_count, self.sample), column_count)
            + 5e-5 * subset_count
        )

    def select_features(self, train: Table) -> tuple[FloatArray, list[int]]:
        train = splits.sample_stratified(train, self.sample, self.make_rng())
        design = DesignMatrix.from_table(train, self.columns)
        criterion = RelativeCriterion(
            ClassMeanDistance(design, discretize_target(train), self.distance == "mahalanobis")
        )
        subset = search_forward(criterion, self.min_gain, self.top)
        return criterion.compute_contributions(subset, len(self.columns)), list(subset)
