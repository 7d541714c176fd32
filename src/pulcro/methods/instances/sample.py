from typing import Annotated, Self

import numpy as np
from pydantic import Field

from pulcro.algorithms.instance_selection.labeled_points import LabeledPoints
from pulcro.core.columns import ANY_KIND, MIXED, Task
from pulcro.core.costs import Cost
from pulcro.core.registry import register_method
from pulcro.core.steps import AddRows, DropRows, RandomizedStep, RowEdits, RowStep
from pulcro.core.table import IntArray, Mask, Table
from pulcro.methods.instances.base import compute_accuracies
from pulcro.neighbors import search


@register_method("instances.sample", approach="Sampling")
class RandomSampler(RandomizedStep, RowStep):
    """Keep a random sample of the rows (Cochran 1977).

    It needs no target. In classification, each class keeps at least one row. Avoid it if a class is
    rare: `balance.random_under` samples only the majority classes.

    >>> from pulcro import examples, steps
    >>> X, y = examples.plants()
    >>> kept = steps.InstancesSample(rows=40).fit_resample(X, y)[1]
    >>> (kept == "short").sum(), (kept == "tall").sum()
    (30, 10)
    """

    accepted_kinds = ANY_KIND
    cost = Cost(100)

    share: Annotated[float, Field(gt=0, le=1, description="Fraction of rows to sample")] = 0.5
    rows: Annotated[
        int | None, Field(ge=1, description="Maximum number of rows to sample; overrides share")
    ] = None
    replace: Annotated[bool, Field(description="Sample with replacement")] = False
    per_class: Annotated[bool, Field(description="Stratify the sample by class")] = True

    def make_stratum_step(self, stratum_index: int, stratum_count: int) -> Self:
        rows = self.rows and max(
            self.rows * (stratum_index + 1) // stratum_count
            - self.rows * stratum_index // stratum_count,
            1,
        )
        return (
            super()
            .make_stratum_step(stratum_index, stratum_count)
            .model_copy(update={"rows": rows})
        )

    def propose_edits(self, train: Table) -> RowEdits:
        if not len(train):
            return RowEdits()
        draw_counts = self._draw_counts(train)
        metrics = {"removed": 1 - int(draw_counts.sum()) / len(train)}
        if train.task is Task.CLASSIFICATION:
            metrics |= self._compute_accuracies(train, draw_counts > 0)
        repeated_rows = np.flatnonzero(draw_counts > 1)
        return RowEdits(
            drop=DropRows(
                np.flatnonzero(draw_counts == 0), "It was not drawn for the random sample."
            ),
            add=AddRows(
                repeated_rows.repeat(draw_counts[repeated_rows] - 1)[:, None], reason="A copy of"
            ),
            metrics=metrics,
        )

    def _draw_counts(self, train: Table) -> IntArray:
        """Return the number of times that each row is drawn."""
        rng, row_count = self.make_rng(), len(train)
        sample_size = (
            min(self.rows, row_count) if self.rows else max(round(self.share * row_count), 1)
        )
        if train.task is not Task.CLASSIFICATION:
            return np.bincount(
                rng.choice(row_count, sample_size, self.replace), minlength=row_count
            )
        class_sizes = np.bincount(train.classes[1])
        if self.per_class:  # rounding the cumulative sum makes the quotas add up
            quotas = np.diff(
                np.round(class_sizes.cumsum() * sample_size / row_count).astype(int), prepend=0
            )
        else:
            drawn_classes = rng.choice(train.classes[1], sample_size, self.replace)
            quotas = np.bincount(drawn_classes, minlength=len(class_sizes))
        class_rows = np.split(
            np.argsort(train.classes[1], kind="stable"), class_sizes.cumsum()[:-1]
        )
        draws = [
            rng.choice(rows, np.clip(quota, 1, None if self.replace else len(rows)), self.replace)
            for rows, quota in zip(class_rows, quotas, strict=True)
        ]
        return np.bincount(np.concatenate(draws), minlength=row_count)

    def _compute_accuracies(self, train: Table, keep_mask: Mask) -> dict[str, float]:
        """Compute the accuracies, imputing means: only this selector accepts missing values."""
        names = [n for n in self.columns if train.columns[n].kind in MIXED and train[n].count()]
        if not names:
            return {}
        points = search.make_points(train, names)
        for column in points.numbers.T:
            column[np.isnan(column)] = np.nanmean(column)
        return compute_accuracies(
            LabeledPoints(points, train.classes[1], np.zeros_like(keep_mask)),
            keep_mask,
            self.make_rng(),
        )
