from typing import Annotated

import numpy as np
import polars as pl
from pydantic import Field

from pulcro.core.columns import Task
from pulcro.core.costs import NEIGHBOR_SEARCH_COST
from pulcro.core.findings import IssueKind
from pulcro.core.registry import register_method
from pulcro.core.steps import RowEdits, RowStep
from pulcro.core.table import Table, to_strings
from pulcro.kernels.voting import find_majority
from pulcro.methods.labels.actions import LabelAction, make_label_edits
from pulcro.neighbors import search


@register_method("labels.knn", approach="Classification")
class KnnRelabeler(RowStep):
    """Relabel or drop rows that their k nearest neighbors misclassify (Miranda 2009).

    The vote is leave-one-out. Avoid it if classes overlap: it treats the overlap as label noise.

    >>> from pulcro import examples, steps
    >>> X, y = examples.plants(wrong=4)
    >>> steps.LabelsKnn().fit_resample(X, y)[1][:4].to_list()
    ['tall', 'short', 'short', 'short']
    """

    tasks = frozenset({Task.CLASSIFICATION})
    needs_complete_rows = True
    issue_kind = IssueKind.LABEL
    cost = NEIGHBOR_SEARCH_COST
    faster_method = "labels.posterior"

    k: Annotated[int, Field(ge=1, le=1000, description="Number of voting neighbors")] = 3
    action: LabelAction = "relabel"

    def propose_edits(self, train: Table) -> RowEdits:
        class_names, classes = train.classes
        if len(train) < 2:
            return RowEdits()
        neighbor_classes = classes[
            search.find_neighbors(search.make_points(train, self.columns), self.k)[0]
        ]
        majority_classes, votes = find_majority(neighbor_classes)
        neighbor_count = neighbor_classes.shape[1]
        is_small_class = np.bincount(classes) - 1 < neighbor_count / 2
        self.report_small_classes(
            train, is_small_class, "could never win a vote, and was left unchanged"
        )
        label_votes = (neighbor_classes == classes[:, None]).sum(axis=1)
        rows = np.flatnonzero((votes > label_votes) & ~is_small_class[classes])
        labels = class_names.gather(majority_classes[rows])
        vote_text = pl.Series(votes[rows]).cast(pl.String)
        reason = (
            vote_text + f' of its {neighbor_count} nearest rows are "' + to_strings(labels) + '".'
        )
        return make_label_edits(self.action, rows, labels, reason, votes[rows] / neighbor_count)
