"""Random oversampling and undersampling."""

from typing import Self

import numpy as np

from pulcro.core.columns import ANY_KIND
from pulcro.core.costs import Cost
from pulcro.core.registry import register_method
from pulcro.core.steps import AddRows, DropRows, RowEdits
from pulcro.core.table import Table
from pulcro.methods.balance.base import (
    OverSampler,
    Resampler,
    compute_max_class_size,
    group_rows_by_class,
)

MIN_MINORITY_ROWS = 50  # below this, the search does not try random undersampling


@register_method("balance.random_over", approach="OverSampling")
class RandomOverSampler(OverSampler):
    """Oversample by duplicating random minority rows (Batista, Prati & Monard 2004).

    Avoid it for models that memorize rows, such as deep trees and nearest neighbors.

    >>> from pulcro import examples, steps
    >>> X, y = examples.plants()  # 150 are short, and 50 tall
    >>> (steps.BalanceRandomOver(ratio=0.8).fit_resample(X, y)[1] == "tall").sum()
    120
    """

    accepted_kinds = ANY_KIND
    cost = Cost(10)

    def propose_edits(self, train: Table) -> RowEdits:
        rng = self.make_rng()
        copies = [rng.choice(rows, deficit) for rows, deficit in self.iterate_deficits(train)]
        if not copies:
            return RowEdits()
        return RowEdits(add=AddRows(np.concatenate(copies)[:, None], reason="A copy of"))


@register_method("balance.random_under", approach="UnderSampling")
class RandomUnderSampler(Resampler):
    """Undersample by dropping random majority rows (Batista, Prati & Monard 2004).

    Avoid it unless the minority class is large: it discards data.

    >>> from pulcro import examples, steps
    >>> X, y = examples.plants()  # 150 are short, and 50 tall
    >>> (steps.BalanceRandomUnder(ratio=0.5).fit_resample(X, y)[1] == "short").sum()
    100
    """

    accepted_kinds = ANY_KIND
    cost = Cost(5)

    @classmethod
    def list_candidates(cls, train: Table) -> list[Self]:
        has_enough_rows = min(map(len, group_rows_by_class(train))) >= MIN_MINORITY_ROWS
        return super().list_candidates(train) if has_enough_rows else []

    def propose_edits(self, train: Table) -> RowEdits:
        rng, class_rows = self.make_rng(), group_rows_by_class(train)
        max_size = compute_max_class_size(np.bincount(train.classes[1]), self.ratio)
        surplus_rows = np.concatenate([rng.permutation(rows)[max_size:] for rows in class_rows])
        return RowEdits(
            drop=DropRows(np.sort(surplus_rows), "Randomly selected from a majority class.")
        )
