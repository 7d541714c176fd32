"""Base classes for outlier detectors: score the rows, and drop those outside the fences."""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np
import polars as pl
from pydantic import Field

from pulcro.core.findings import IssueKind
from pulcro.core.steps import DropRows, RowEdits, RowStep
from pulcro.core.table import FloatArray, IntArray, Table
from pulcro.runtime.notices import emit_notice

IqrMultiplier = Annotated[float, Field(gt=0, description="IQR multiplier for the outlier fences")]
RangeScaling = Annotated[bool, Field(description="Scale each numeric column by its range")]


@dataclass(frozen=True)
class RowScores:
    """The outlier scores of a table, with the step and the rows that they were computed from."""

    step: OutlierStep
    row_hashes: pl.Series
    values: FloatArray


@dataclass(frozen=True, kw_only=True)
class OutlierEdits(RowEdits):
    scores: RowScores


class OutlierStep(RowStep):
    """Drops the rows whose score is outside the fences."""

    issue_kind = IssueKind.OUTLIER
    # how far a score may exceed a fence through rounding
    fence_tolerance: ClassVar[float] = 0.0

    @abstractmethod
    def score_rows(self, train: Table) -> FloatArray:
        """Return an outlier score for each row; higher is more anomalous."""

    @abstractmethod
    def compute_fences(self, train: Table, scores: FloatArray) -> tuple[float, float]:
        """Return the minimum and maximum score of an inlier."""

    @abstractmethod
    def explain_drops(
        self, train: Table, rows: IntArray, scores: FloatArray, *fences: float
    ) -> pl.Series:
        """Return the reason for dropping each of `rows`, given their `scores`."""

    @abstractmethod
    def get_skip_limit(self) -> int:
        """Return the row count up to which a table is too small to score."""

    def propose_edits(self, train: Table, known_scores: Iterable[RowScores] = ()) -> RowEdits:
        """Reuse any of `known_scores` that an equal step computed from equal rows."""
        if len(train) <= self.get_skip_limit():
            emit_notice(f"{self.key} was skipped: it needs more than {self.get_skip_limit()} rows.")
            return RowEdits()
        row_scores = self._get_scores(train, known_scores)
        scores = row_scores.values
        lower, upper = self.compute_fences(train, scores)
        rows = np.flatnonzero(
            (scores < lower - self.fence_tolerance) | (scores > upper + self.fence_tolerance)
        )
        drop = DropRows(
            rows, self.explain_drops(train, rows, scores[rows], lower, upper), scores[rows]
        )
        metrics = {"lower_fence": lower, "upper_fence": upper}
        return OutlierEdits(drop=drop, metrics=metrics, scores=row_scores)

    def _get_scores(self, train: Table, known_scores: Iterable[RowScores]) -> RowScores:
        row_hashes = train.to_numbered_frame(self.columns).hash_rows()
        for scores in known_scores:
            if scores.step == self and scores.row_hashes.equals(row_hashes):
                return scores
        return RowScores(self, row_hashes, self.score_rows(train))


class ThresholdDetector(OutlierStep):
    """Drops the rows that score above `threshold`, which is estimated if not given."""

    score_description: ClassVar[str]  # the reason for a drop, before the score and threshold

    threshold: Annotated[
        float | None, Field(description="Drop rows that score above this; by default, estimated")
    ] = None
    most: Annotated[
        float,
        Field(gt=0, le=1, description="Maximum fraction of rows that an estimated threshold drops"),
    ] = 0.05

    @abstractmethod
    def suggest_threshold(self, train: Table, scores: FloatArray) -> float:
        """Return the threshold given by the method's own rule."""

    def compute_fences(self, train: Table, scores: FloatArray) -> tuple[float, float]:
        upper = self.threshold
        if upper is None:
            # Categories and rounded values produce tied scores, and a rule may cut off a large
            # group of ties. That many rows are structure, not outliers, so `most` caps them.
            index = max(len(scores) - 1 - max(int(self.most * len(scores)), 1), 0)
            upper = max(
                self.suggest_threshold(train, scores), float(np.partition(scores, index)[index])
            )
        return min(float(scores.min()), upper), upper

    def explain_drops(
        self, train: Table, rows: IntArray, scores: FloatArray, *fences: float
    ) -> pl.Series:
        return self.describe_scores(train, rows) + (
            " It scores "
            + pl.Series(scores).round_sig_figs(3).cast(pl.String)
            + f", and the limit is {fences[1]:.3g}."
        )

    def describe_scores(self, train: Table, rows: IntArray) -> str | pl.Series:
        return self.score_description


def clip_to_finite(scores: FloatArray) -> FloatArray:
    """Make `scores` finite, even if unscaled distances overflowed."""
    return np.nan_to_num(scores).clip(-1e300, 1e300)
