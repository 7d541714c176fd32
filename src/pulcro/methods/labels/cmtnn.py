from typing import Self

from pulcro.algorithms.cmtnn import CMTNN_COST, CombineRule, collect_network_votes, explain_votes
from pulcro.core.registry import register_method
from pulcro.core.steps import DropRows, RowEdits
from pulcro.core.table import Table
from pulcro.methods.labels.filters import LabelFilter


@register_method("labels.cmtnn", approach="Complementary")
class ComplementaryNetworks(LabelFilter):
    """Drop rows that complementary neural networks misclassify (after Jeatrakul et al. 2010).

    This is a reconstruction of the method of Jeatrakul, Wong & Fung. A truth network is trained on
    the labels and a falsity network on their complement. Both predict their own training rows.
    Avoid it on a short, wide table, where they memorize the wrong labels, and with a rare class.

    >>> from pulcro import examples, steps
    >>> X, y = examples.plants(wrong=4)
    >>> kept, _ = steps.LabelsCmtnn().fit_resample(X, y)
    >>> kept.row(0) == X.row(4)  # the four mislabeled rows were dropped
    True
    """

    cost = CMTNN_COST

    combine: CombineRule = "intersection"

    @classmethod
    def list_candidates(cls, train: Table) -> list[Self]:
        return [cls(), cls(combine="union")]

    def propose_edits(self, train: Table) -> RowEdits:
        votes = collect_network_votes(train, self.columns, self.make_rng())
        self.report_skipped_classes(train, votes.find_skipped_classes())
        vote = votes.apply_rule(self.combine)
        return RowEdits(drop=DropRows(vote.rows, explain_votes(vote, train.classes[0]), vote.score))
