from typing import Annotated

import numpy as np
import polars as pl
from pydantic import Field

from pulcro.core.columns import ColumnKind
from pulcro.core.costs import NeighborSearchCost
from pulcro.core.registry import register_method
from pulcro.core.steps import AddRows, RowEdits
from pulcro.core.table import FloatArray, IntArray, Table, is_integer_valued
from pulcro.methods.balance.base import OverSampler
from pulcro.neighbors import search


@register_method("balance.smote", approach="OverSampling")
class Smote(OverSampler):
    """Oversample minority classes with synthetic rows (SMOTE, Chawla 2002).

    Each new row is interpolated at a random point between a row and one of its `k` nearest
    same-class neighbors. Integer columns are rounded, and non-numeric values come from the nearer
    parent. Avoid it if classes overlap, or if you need calibrated probabilities.

    >>> from pulcro import examples, steps
    >>> X, y = examples.plants()  # 150 are short, and 50 tall
    >>> (steps.BalanceSmote().fit_resample(X, y)[1] == "tall").sum()
    150
    """

    needs_complete_rows = True
    cost = NeighborSearchCost(0.3)  # only the minority classes are searched
    faster_method = "balance.random_over"

    k: Annotated[int, Field(ge=1, le=1000, description="Same-class neighbors to sample from")] = 5

    def propose_edits(self, train: Table) -> RowEdits:
        rng, points = self.make_rng(), search.make_points(train, self.columns)
        if not (deficits := list(self.iterate_deficits(train))):
            return RowEdits()
        class_costs = np.array([len(rows) * min(len(rows), deficit) for rows, deficit in deficits])
        pairs = [
            self._draw_parents(points, rows, deficit, work_fraction, rng)
            for (rows, deficit), work_fraction in zip(
                deficits, class_costs / class_costs.sum(), strict=True
            )
        ]
        class_sizes = np.bincount(train.classes[1])
        is_minority = class_sizes < round(self.ratio * class_sizes.max())
        self.report_small_classes(
            train, is_minority & (class_sizes == 1), "has one row, which was copied"
        )
        has_few_neighbors = is_minority & (class_sizes > 1) & (class_sizes <= self.k)
        self.report_small_classes(
            train, has_few_neighbors, f"used fewer than k = {self.k} neighbors"
        )

        parents, fractions = np.concatenate(pairs), rng.random(sum(map(len, pairs)))
        parents[fractions > 0.5] = parents[fractions > 0.5, ::-1]  # the nearer parent comes first
        fractions = np.minimum(fractions, 1 - fractions)
        values = {
            name: _interpolate_values(train[name], parents, fractions)
            for name in self.columns
            if train.columns[name].kind is ColumnKind.NUMBER
        }
        return RowEdits(add=AddRows(parents, values, "Made between"))

    def _draw_parents(
        self,
        points: search.Points,
        rows: IntArray,
        count: int,
        work_fraction: float,
        rng: np.random.Generator,
    ) -> IntArray:
        base_indices = rng.integers(len(rows), size=count)
        if len(rows) == 1:
            return np.column_stack([rows[base_indices], rows[base_indices]])
        query_indices, inverse = np.unique(base_indices, return_inverse=True)
        neighbor_indices = search.find_row_neighbors(
            points.take(rows), self.k, query_indices, work_fraction
        )
        partners = neighbor_indices[inverse, rng.integers(neighbor_indices.shape[1], size=count)]
        return np.column_stack([rows[base_indices], rows[partners]])


def _interpolate_values(values: pl.Series, parents: IntArray, fractions: FloatArray) -> pl.Series:
    start, end = values.to_numpy()[parents.T]
    offset = fractions * end - fractions * start
    return pl.Series(
        start + (offset.round().astype(start.dtype) if is_integer_valued(values) else offset)
    )
