"""Base classes for feature selectors. A selector never drops every column."""

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import Annotated, ClassVar, Self

import numpy as np
import polars as pl
from pydantic import Field

from pulcro.core.columns import SUPERVISED_TASKS
from pulcro.core.steps import ColumnStep
from pulcro.core.stored_names import stored_as
from pulcro.core.table import FloatArray, Mask, Table
from pulcro.errors import format_count
from pulcro.runtime.notices import emit_notice

MaxFeatures = Annotated[int | None, Field(ge=1, description="Maximum number of columns to keep")]

SIGNIFICANCE_LEVEL = 0.05  # the probability that a pure-noise column tests as informative


@dataclass(frozen=True)
class Ranking:
    scores: dict[str, float]  # higher is better
    dropped: list[str]
    # dropped column -> the column that makes it redundant
    correlated_with: Annotated[dict[str, str], stored_as("twins")] = field(default_factory=dict)


def is_high_cardinality(values: pl.Series) -> bool:
    """Return whether a categorical column has so few rows per category that it overfits."""
    return not values.dtype.is_numeric() and values.n_unique() > max(5, len(values) / 20)


class FeatureSelector(ColumnStep[Ranking]):
    """Scores the features and drops some of them."""

    tasks = SUPERVISED_TASKS
    reason_template: ClassVar[str]  # explains a dropped column; `{}` is its score

    @abstractmethod
    def select_features(self, train: Table) -> tuple[FloatArray, list[int]]:
        """Return a score for each of `columns`, and the indices of those to keep."""

    def get_max_features(self) -> int | None:
        """Return the maximum number of columns to keep, or None if unlimited."""
        return getattr(self, "top", None)

    def fit(self, train: Table) -> Ranking:
        scores, indices = self.select_features(train.filter_labeled() if self.tasks else train)
        if not indices:
            emit_notice(f"{self.key} found no informative column, so it cannot choose.")
            indices = np.argsort(-scores, kind="stable")[: getattr(self, "top", None)].tolist()
        selected_names = {self.columns[index] for index in indices}
        if len(selected_names) < len(self.columns) and all(
            is_high_cardinality(train[name]) for name in selected_names
        ):
            emit_notice(
                f'{self.key} kept "{self.columns[indices[0]]}", which has few rows per category, '
                "and no column with fewer categories. If it is an identifier, ignore it or "
                "make it the group column."
            )
        return Ranking(
            dict(zip(self.columns, scores.tolist(), strict=True)),
            [name for name in self.columns if name not in selected_names],
        )

    def transform(self, ranking: Ranking, rows: Table, /) -> Table:
        return rows.drop_columns(ranking.dropped)

    def get_metrics(self, ranking: Ranking, /) -> dict[str, float]:
        return ranking.scores

    def explain_change(self, ranking: Ranking, name: str, rows: Table, /) -> str:
        score, selected_count = ranking.scores[name], len(ranking.scores) - len(ranking.dropped)
        if selected_count == self.get_max_features() and score > 0:  # it may still be informative
            return (
                f'The limit is {format_count(selected_count, "column")} ("top"). It scores '
                f"{score:.3g}."
            )
        return self.reason_template.format(score)


class TopKSelector(FeatureSelector):
    """A selector with a `top` parameter that limits the number of columns."""

    top: MaxFeatures = None

    @classmethod
    def list_candidates(cls, train: Table) -> list[Self]:
        feature_count = len(train.get_feature_names(cls.accepted_kinds))
        return [cls(), *(cls(top=n) for n in (feature_count // 2, feature_count // 4) if n >= 3)]


class FeatureRanker(TopKSelector):
    """Keeps the columns with the highest scores."""

    threshold: Annotated[
        float | None,
        Field(
            description="Drop columns that score this or less; by default, those that are not "
            "statistically significant"
        ),
    ] = None

    @abstractmethod
    def score_features(self, train: Table) -> tuple[FloatArray, Mask]:
        """Return each column's score, and a mask of the statistically significant ones."""

    def select_features(self, train: Table) -> tuple[FloatArray, list[int]]:
        # Candidates that differ only in `top` and `threshold` share their scores.
        cache_key = self.model_copy(update={"top": None, "threshold": None})
        scores, is_significant = train.get_cached(cache_key, lambda: self.score_features(train))
        is_selected = is_significant if self.threshold is None else scores > self.threshold
        order = np.argsort(-scores, kind="stable")
        return scores, order[is_selected[order]][: self.top].tolist()

    def explain_change(self, ranking: Ranking, name: str, rows: Table, /) -> str:
        if self.threshold and (score := ranking.scores[name]) <= self.threshold:
            return (
                f'It scores {score:.3g}, which is not above the "threshold" of {self.threshold:g}.'
            )
        return super().explain_change(ranking, name, rows)
