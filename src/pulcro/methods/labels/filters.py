"""Base classes for label noise filters that use classifier votes."""

from abc import abstractmethod
from collections.abc import Sequence
from math import ceil
from typing import Annotated, ClassVar

import numpy as np
import polars as pl
from pydantic import Field

from pulcro.algorithms.voting import VoteMatrix, Voter, VotingScheme
from pulcro.core import splits
from pulcro.core.columns import Task
from pulcro.core.findings import IssueKind
from pulcro.core.steps import DropRows, RandomizedStep, RowStep, StratifiedStep
from pulcro.core.table import IntArray, Mask, Table

FoldCount = Annotated[int, Field(ge=2, le=100, description="Cross-validation folds")]
PruningConfidence = Annotated[
    float, Field(gt=0, le=0.5, description="C4.5's confidence factor; a lower one prunes more")
]


class LabelFilter(RandomizedStep, RowStep):
    tasks = frozenset({Task.CLASSIFICATION})
    issue_kind = IssueKind.LABEL

    def report_skipped_classes(self, train: Table, is_small_class: Mask) -> None:
        self.report_small_classes(
            train, is_small_class, "cannot be checked, and was left unchanged"
        )


class BoundedStrataStep(StratifiedStep):
    """A step whose cost grows so fast that large tables are always split into strata."""

    max_stratum_rows: ClassVar[int]  # applies unless `strata` is set

    def count_strata(self, row_count: int, column_count: int) -> int:
        stratum_count = super().count_strata(row_count, column_count)
        return (
            stratum_count
            if self.strata
            else max(stratum_count, ceil(row_count / self.max_stratum_rows))
        )


class CrossValidatedFilter(LabelFilter):
    """Trains each classifier without one fold. Duplicate rows and groups share a fold."""

    scheme: ClassVar[VotingScheme] = "held_out"

    folds: FoldCount = 10

    @abstractmethod
    def make_voters(self, train: Table) -> list[Voter]: ...

    def estimate_seconds(self, row_count: float, column_count: int) -> float:
        default_folds = type(self).model_fields["folds"].default
        return float(
            super().estimate_seconds(row_count, column_count)
            * (self.folds - 1)
            / (default_folds - 1)
        )

    def assign_folds(self, train: Table, rng: np.random.Generator) -> IntArray:
        # Ignore time order: rows that are close in time are good evidence for each other's labels.
        return splits.assign_folds(
            splits.drop_time_order(train) if train.split_constraints else train, self.folds, rng
        )

    def collect_votes(self, train: Table) -> VoteMatrix:
        fold = self.assign_folds(train, self.make_rng())
        votes = VoteMatrix.collect_votes(
            self.make_voters(train), train.classes[1], self.scheme, fold
        )
        self.report_skipped_classes(train, votes.find_skipped_classes())
        return votes


def merge_drops(drops: Sequence[DropRows]) -> DropRows:
    """Merge `drops` in row order, keeping the first reason and score of each row."""
    drops = [drop for drop in drops if len(drop.rows)]
    if not drops:
        return DropRows()
    rows, first_indices = np.unique(
        np.concatenate([drop.rows for drop in drops]), return_index=True
    )
    reasons = pl.concat(pl.Series(drop.reason) for drop in drops)
    scores = np.concatenate([np.asarray(drop.score) for drop in drops])
    return DropRows(rows, reasons.gather(first_indices), scores[first_indices])
