"""Neighbor-based undersampling: drops noisy or redundant rows of the majority classes."""

from functools import partial
from typing import Annotated, ClassVar, Self

import numpy as np
import polars as pl
from pydantic import Field

from pulcro.algorithms.instance_selection.labeled_points import LabeledPoints
from pulcro.algorithms.instance_selection.rules import (
    OUTVOTED_REASON,
    REDUNDANT_REASON,
    apply_cnn,
    apply_enn,
    find_outvoted,
)
from pulcro.algorithms.instance_selection.step import (
    InstanceSelectionStep,
    NeighborCount,
    SelectionStage,
)
from pulcro.core.costs import NEIGHBOR_SEARCH_COST, Cost
from pulcro.core.registry import register_method
from pulcro.core.steps import DropRows, RowEdits
from pulcro.core.table import IntArray, Mask, Table
from pulcro.methods.balance.base import compute_max_class_size
from pulcro.runtime.notices import emit_notice

TOMEK_LINK_REASON = (
    "It and a row of another class are each other's nearest neighbors (a Tomek link)."
)


class NeighborUndersampler(InstanceSelectionStep):
    cost: ClassVar[Cost] = NEIGHBOR_SEARCH_COST
    faster_method = "balance.random_under"

    ratio: Annotated[
        float | None,
        Field(
            gt=0,
            le=1,
            description="Keep in each class at least the minority class size divided by this; "
            "by default, there is no limit",
        ),
    ] = None

    @classmethod
    def list_candidates(cls, train: Table) -> list[Self]:
        return [cls(ratio=1.0)]

    def find_protected_rows(self, train: Table) -> Mask:
        """Return a mask of the minority class, or of all classes tied for smallest."""
        classes = train.classes[1]
        class_sizes = np.bincount(classes)
        return np.asarray((class_sizes == class_sizes.min())[classes])

    def propose_edits(self, train: Table) -> RowEdits:
        if (is_protected := self.find_protected_rows(train)).all():
            emit_notice(f"{self.key} dropped nothing: no class is larger than another.")
            return RowEdits()
        drop = self.run_stages(train, self.make_labeled_points(train, is_protected))
        return RowEdits(drop=self._limit_drops(drop, train))

    def compute_min_sizes(self, class_sizes: IntArray) -> IntArray:
        """Return the minimum size of each class after undersampling."""
        return np.full(
            len(class_sizes), compute_max_class_size(class_sizes, self.ratio) if self.ratio else 0
        )

    def _limit_drops(self, drop: DropRows, train: Table) -> DropRows:
        """Randomly subsample `drop` for each class that would fall below its minimum size."""
        classes = train.classes[1]
        class_sizes, rng = np.bincount(classes), self.make_rng()
        if not (min_sizes := self.compute_min_sizes(class_sizes)).any():
            return drop
        samples = [
            rng.permutation(np.flatnonzero(classes[drop.rows] == label))[:max_drops]
            for label, max_drops in enumerate(np.maximum(class_sizes - min_sizes, 0))
        ]
        positions = np.sort(np.concatenate(samples))
        return DropRows(drop.rows[positions], pl.Series(drop.reason).gather(positions))


class VotingUndersampler(NeighborUndersampler):
    """Keeps rare classes from shrinking: they lose most votes, which would worsen imbalance."""

    k: NeighborCount = 3

    def compute_min_sizes(self, class_sizes: IntArray) -> IntArray:
        min_sizes: IntArray = class_sizes.min() * (class_sizes < class_sizes.max())
        return min_sizes.clip(super().compute_min_sizes(class_sizes))


@register_method("balance.cnn", approach="UnderSampling")
class CondensedMajority(NeighborUndersampler):
    """Undersample with the condensed nearest neighbor rule (Hart 1968).

    It keeps the minority class, and the majority rows that 1-NN needs to classify all majority rows
    correctly. Avoid it with label noise: mislabeled rows are exactly those it keeps. Without
    `ratio`, a majority class can end up smaller than the minority class.

    >>> from pulcro import examples, steps
    >>> X, y = examples.plants()
    >>> kept = steps.BalanceCnn(ratio=1).fit_resample(X, y)[1]
    >>> (kept == "short").sum(), (kept == "tall").sum()
    (50, 50)
    """

    cost = Cost(0.013, row_exponent=2)

    def list_stages(self) -> list[SelectionStage]:
        return [(partial(apply_cnn, rng=self.make_rng()), REDUNDANT_REASON)]


@register_method("balance.enn", approach="UnderSampling")
class EditedMajority(VotingUndersampler):
    """Undersample with edited nearest neighbors (Wilson 1972).

    It drops majority rows whose nearest neighbors vote for another class, and keeps the minority
    class. Avoid it if you need balanced classes: it only cleans the decision boundary.

    >>> from pulcro import examples, steps
    >>> X, y = examples.plants(wrong=9)  # of 200 rows, three tall plants are labelled short
    >>> len(steps.BalanceEnn().fit_resample(X, y)[0])
    194
    """

    def list_stages(self) -> list[SelectionStage]:
        return [(partial(apply_enn, k=self.k), OUTVOTED_REASON)]


@register_method("balance.tomek", approach="UnderSampling")
class TomekLinks(NeighborUndersampler):
    """Undersample by removing Tomek links (Tomek 1976).

    A link is a pair of mutual nearest neighbors of different classes. Minority rows are kept unless
    `both` is set, as is usual after SMOTE. Avoid it if you need balanced classes: it drops very few
    rows.

    >>> from pulcro import steps
    >>> X, y = [[1.0], [2.0], [5.0], [5.5], [9.0]], ["no", "no", "no", "yes", "yes"]
    >>> steps.BalanceTomek().fit_resample(X, y)[0].ravel()
    array([1. , 2. , 5.5, 9. ])
    """

    both: Annotated[bool, Field(description="Also drop the minority row of each link")] = False

    def find_protected_rows(self, train: Table) -> Mask:
        return np.zeros(len(train), np.bool_) if self.both else super().find_protected_rows(train)

    def list_stages(self) -> list[SelectionStage]:
        return [(find_rows_without_links, TOMEK_LINK_REASON)]


@register_method("balance.oss", approach="UnderSampling")
class OneSidedSelection(NeighborUndersampler):
    """Undersample with one-sided selection (Kubat & Matwin 1997).

    It condenses the majority classes in one pass, drops their Tomek links, and keeps the minority
    class. Avoid it if you need calibrated probabilities. Without `ratio`, a majority class can end
    up smaller than the minority class.

    >>> from pulcro import examples, steps
    >>> X, y = examples.plants()
    >>> kept = steps.BalanceOss(ratio=0.5).fit_resample(X, y)[1]
    >>> (kept == "short").sum(), (kept == "tall").sum()
    (100, 50)
    """

    cost = Cost(0.01, row_exponent=2)

    def list_stages(self) -> list[SelectionStage]:
        return [
            (partial(apply_cnn, rng=self.make_rng(), single_pass=True), REDUNDANT_REASON),
            (find_rows_without_links, TOMEK_LINK_REASON),
        ]


@register_method("balance.ncr", approach="UnderSampling")
class NeighborhoodCleaning(VotingUndersampler):
    """Undersample with the neighborhood cleaning rule (Laurikkala 2001).

    It drops majority rows that their neighbors misclassify, or that cause a minority row to be
    misclassified. The minority class is kept. Avoid it if that class has label noise: each
    mislabeled row removes its valid neighbors.

    >>> from pulcro import examples, steps
    >>> X, y = examples.plants(wrong=9)  # 200 rows
    >>> len(steps.BalanceNcr().fit_resample(X, y)[0])
    176
    """

    def list_stages(self) -> list[SelectionStage]:
        reason = "Its neighbors misclassify it, or it helps to misclassify a minority-class row."
        return [(self._clean_neighborhoods, reason)]

    def _clean_neighborhoods(self, rows: LabeledPoints) -> Mask:
        neighbor_indices = rows.get_neighbors(self.k)
        keep_mask = ~find_outvoted(rows, neighbor_indices)
        keep_mask[neighbor_indices[~keep_mask & rows.is_protected]] = False
        return keep_mask


def find_rows_without_links(rows: LabeledPoints) -> Mask:
    """Return a mask of the rows that are in no Tomek link."""
    if len(rows) < 2:
        return np.ones(len(rows), np.bool_)
    nearest = rows.get_neighbors(1)[:, 0]
    is_mutual = nearest[nearest] == np.arange(len(rows))
    return np.asarray(~is_mutual | (rows.classes[nearest] == rows.classes))
