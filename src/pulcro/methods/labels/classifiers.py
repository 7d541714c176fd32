"""Relabeling from the out-of-fold predictions of one classifier."""

from typing import Annotated, ClassVar, Self

from pydantic import Field

from pulcro.algorithms.voting import Voter
from pulcro.core.costs import Cost
from pulcro.core.registry import register_method
from pulcro.core.steps import RowEdits
from pulcro.core.table import Table, to_strings
from pulcro.methods.labels import voters
from pulcro.methods.labels.actions import LabelAction, make_label_edits
from pulcro.methods.labels.filters import BoundedStrataStep, CrossValidatedFilter, PruningConfidence


class ClassifierRelabeler(CrossValidatedFilter):
    classifier_name: ClassVar[str]

    action: LabelAction = "relabel"

    @classmethod
    def list_candidates(cls, train: Table) -> list[Self]:
        return [cls(action="drop"), cls()]

    def make_search_variant(self) -> Self:
        return self.model_copy(update={"folds": min(self.folds, 4)})

    def propose_edits(self, train: Table) -> RowEdits:
        vote_result = self.collect_votes(train).apply_rule("consensus")
        labels = train.classes[0].gather(vote_result.suggested_class)
        reason = (
            f'{self.classifier_name} trained on other rows predicts "' + to_strings(labels) + '".'
        )
        return make_label_edits(self.action, vote_result.rows, labels, reason, vote_result.score)


@register_method("labels.tree", approach="Classification")
class TreeRelabeler(ClassifierRelabeler):
    """Relabel or drop rows that a pruned decision tree misclassifies (Miranda 2009).

    The tree approximates C4.5, and its predictions are out-of-fold. Avoid it with class overlap or
    a rare class: every error of the tree is treated as label noise.

    >>> from pulcro import examples, steps
    >>> X, y = examples.plants(wrong=4)
    >>> y[:4].to_list(), steps.LabelsTree().fit_resample(X, y)[1][:4].to_list()
    (['short', 'tall', 'tall', 'tall'], ['tall', 'short', 'short', 'short'])
    """

    classifier_name = "A decision tree"
    cost = Cost(150, row_exponent=1.15)

    confidence: PruningConfidence = 0.25

    def make_voters(self, train: Table) -> list[Voter]:
        return [voters.make_tree_voter(train, self.columns, self.confidence)]


@register_method("labels.svm", approach="Classification")
class SvmRelabeler(BoundedStrataStep, ClassifierRelabeler):
    """Relabel or drop rows that a support vector machine misclassifies (Miranda 2009).

    It uses an RBF kernel and out-of-fold predictions. Tables of over 10,000 rows are processed in
    strata. Avoid it with a rare class or many rows.

    >>> from pulcro import examples, steps
    >>> X, y = examples.plants(wrong=4)
    >>> steps.LabelsSvm().fit_resample(X, y)[1][:4].to_list()
    ['tall', 'short', 'short', 'short']
    """

    classifier_name = "A support vector machine"
    cost = Cost(15, row_exponent=2, column_exponent=0.5)
    faster_method = "labels.tree"
    max_stratum_rows = 10_000

    c: Annotated[
        float, Field(gt=0, le=1000, description="Error penalty C; higher values regularize less")
    ] = 1.0

    def make_voters(self, train: Table) -> list[Voter]:
        return [voters.make_svm_voter(train, self.columns, self.c)]


@register_method("labels.entropy", approach="Threshold")
class EntropyRelabeler(ClassifierRelabeler):
    """Relabel or drop rows that naive Bayes confidently assigns another class (after Sun 2007).

    This is a reconstruction of the published method. A prediction is confident if its class
    probabilities have low entropy. Avoid it with redundant or very skewed columns, which make naive
    Bayes overconfident.

    >>> from pulcro import examples, steps
    >>> X, y = examples.plants(wrong=4)
    >>> steps.LabelsEntropy().fit_resample(X, y)[1][:4].to_list()
    ['tall', 'short', 'short', 'short']
    """

    classifier_name = "With high confidence, a naive Bayes model"
    cost = Cost(90)

    threshold: Annotated[
        float, Field(gt=0, le=1, description="Act if the normalized entropy is below this")
    ] = 0.3

    @classmethod
    def list_candidates(cls, train: Table) -> list[Self]:
        return [cls(action="drop"), cls(action="drop", threshold=0.05), cls()]

    def make_voters(self, train: Table) -> list[Voter]:
        return [voters.make_naive_bayes_voter(train, self.columns, self.threshold)]
