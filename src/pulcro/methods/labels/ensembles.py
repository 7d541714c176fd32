"""Label noise filters based on the votes of several classifiers."""

from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field

from pulcro.algorithms.voting import VoteMatrix, Voter, VoteResult
from pulcro.core.costs import Cost
from pulcro.core.registry import register_method
from pulcro.core.steps import DropRows, RowEdits
from pulcro.core.table import Table, to_strings
from pulcro.methods.labels import voters
from pulcro.methods.labels.filters import (
    CrossValidatedFilter,
    FoldCount,
    PruningConfidence,
    merge_drops,
)

VoteRuleField = Annotated[
    Literal["consensus", "majority"],
    Field(description="Drop a row if all models misclassify it, or if more than half do"),
]


class TreeVotingFilter(CrossValidatedFilter):
    vote: VoteRuleField = "majority"
    confidence: PruningConfidence = 0.25

    @classmethod
    def list_candidates(cls, train: Table) -> list[Self]:
        return [cls(vote="consensus"), cls(vote="majority")]

    def make_voters(self, train: Table) -> list[Voter]:
        return [voters.make_tree_voter(train, self.columns, self.confidence)]


@register_method("labels.ef", approach="EnsembleFilter")
class EnsembleFilter(TreeVotingFilter):
    """Drop rows that an ensemble of three classifiers misclassifies (Brodley & Friedl 1999).

    A pruned tree, 1-NN and linear discriminant analysis each vote out-of-fold. Avoid the majority
    vote with few rows or a rare class: it drops many correctly labeled rows.

    >>> from pulcro import examples, steps
    >>> X, y = examples.plants(wrong=4)
    >>> len(steps.LabelsEf().fit_resample(X, y)[0])
    196
    """

    cost = Cost(20, row_exponent=1.35)
    faster_method = "labels.cvcf"

    folds: FoldCount = 4
    vote: VoteRuleField = "consensus"

    def make_voters(self, train: Table) -> list[Voter]:
        return [
            *super().make_voters(train),
            voters.make_nearest_neighbor_voter(train, self.columns),
            voters.make_lda_voter(train, self.columns),
        ]

    def propose_edits(self, train: Table) -> RowEdits:
        result = self.collect_votes(train).apply_rule(self.vote)
        return RowEdits(drop=_make_drop(train, result, "models trained on other rows"))


@register_method("labels.cvcf", approach="EnsembleFilter")
class CommitteeFilter(TreeVotingFilter):
    """Drop rows that a committee of pruned trees misclassifies (Verbaeten & Van Assche 2003).

    Each tree is trained without one fold, and votes on every row. Avoid it with a rare class:
    pruning assigns its rows to the majority classes.

    >>> from pulcro import examples, steps
    >>> X, y = examples.plants(wrong=4)
    >>> kept, _ = steps.LabelsCvcf(vote="consensus").fit_resample(X, y)
    >>> kept.row(0) == X.row(4)  # the four mislabeled rows were dropped
    True
    """

    scheme = "all_rows"
    cost = Cost(150, row_exponent=1.15)

    def make_search_variant(self) -> Self:
        return self.model_copy(update={"folds": min(self.folds, 5)})

    def propose_edits(self, train: Table) -> RowEdits:
        return RowEdits(
            drop=_make_drop(
                train, self.collect_votes(train).apply_rule(self.vote), "decision trees"
            )
        )


@register_method("labels.ipf", approach="EnsembleFilter")
class IterativePartitioningFilter(TreeVotingFilter):
    """Drop rows that trees misclassify, over repeated rounds (Khoshgoftaar & Rebours 2007).

    Each round of this iterative partitioning filter runs `labels.cvcf` on the remaining rows. Avoid
    it with class overlap or a rare class: each round removes more of the decision boundary.

    >>> from pulcro import examples, steps
    >>> X, y = examples.plants(wrong=4)
    >>> kept, _ = steps.LabelsIpf().fit_resample(X, y)
    >>> kept.row(0) == X.row(4)  # the four mislabeled rows were dropped
    True
    """

    scheme = "all_rows"
    cost = Cost(250, row_exponent=1.15)
    faster_method = "labels.cvcf"

    folds: FoldCount = 5
    share: Annotated[
        float,
        Field(
            gt=0,
            le=1,
            description="A round counts as converged below this fraction of dropped rows",
        ),
    ] = 0.01
    quiet_rounds: Annotated[
        int, Field(ge=1, le=100, description="Consecutive converged rounds before stopping")
    ] = 3

    def estimate_seconds(self, row_count: float, column_count: int) -> float:
        return super().estimate_seconds(row_count, column_count) * (self.quiet_rounds + 2) / 5

    def make_search_variant(self) -> Self:
        return self.model_copy(update={"quiet_rounds": 1})

    def propose_edits(self, train: Table) -> RowEdits:
        rng, trees, labels = self.make_rng(), self.make_voters(train), train.classes[1]
        is_dropped, quiet_count = np.zeros(len(train), np.bool_), 0
        round_drops: list[DropRows] = []
        while quiet_count < self.quiet_rounds and not is_dropped.all():
            votes = VoteMatrix.collect_votes(
                trees, labels, self.scheme, np.where(is_dropped, -1, self.assign_folds(train, rng))
            )
            if not round_drops:
                self.report_skipped_classes(train, votes.find_skipped_classes())
            result = votes.apply_rule(self.vote)
            round_drops.append(
                _make_drop(train, result, f"decision trees in round {len(round_drops) + 1}")
            )
            is_dropped[result.rows] = True
            quiet_count = quiet_count + 1 if len(result.rows) < self.share * len(train) else 0
        return RowEdits(drop=merge_drops(round_drops), metrics={"rounds": len(round_drops)})


def _make_drop(train: Table, result: VoteResult, models: str) -> DropRows:
    labels = to_strings(train.classes[0].gather(result.suggested_class))
    reason = result.format_counts() + f' {models} reject its label and predict "' + labels + '".'
    return DropRows(result.rows, reason, result.score)
