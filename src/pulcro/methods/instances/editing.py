"""Editing methods: drop rows that disagree with their neighbors, and keep most rows."""

from functools import partial
from typing import Annotated

import numpy as np
from pydantic import Field

from pulcro.algorithms.instance_selection.labeled_points import LabeledPoints
from pulcro.algorithms.instance_selection.rules import OUTVOTED_REASON, apply_enn, find_outvoted
from pulcro.algorithms.instance_selection.step import NeighborCount, SelectionStage
from pulcro.core.costs import NEIGHBOR_SEARCH_COST
from pulcro.core.registry import register_method
from pulcro.core.table import Mask
from pulcro.methods.instances.base import InstanceSelector


@register_method("instances.enn", approach="Edition")
class EditedNearestNeighbors(InstanceSelector):
    """Drop rows that their k nearest neighbors misclassify (ENN, Wilson 1972).

    Avoid it if a minority class overlaps a majority class: the minority loses most of its rows.
    `balance.enn` protects it.

    >>> from pulcro import examples, steps
    >>> X, y = examples.plants(wrong=4)  # 200 rows
    >>> len(steps.InstancesEnn().fit_resample(X, y)[0])
    190
    """

    cost = NEIGHBOR_SEARCH_COST

    k: NeighborCount = 3

    def list_stages(self) -> list[SelectionStage]:
        return [(partial(apply_enn, k=self.k), OUTVOTED_REASON)]


@register_method("instances.allknn", approach="Edition")
class AllKnn(InstanceSelector):
    """Drop rows misclassified by their nearest neighbors for any size from 1 to k (Tomek 1976).

    Every vote uses the original table. Avoid it if a minority class overlaps a majority class: it
    drops even more rows than `instances.enn`.

    >>> from pulcro import examples, steps
    >>> X, y = examples.plants(wrong=4)  # 200 rows
    >>> len(steps.InstancesAllknn().fit_resample(X, y)[0])
    182
    """

    cost = NEIGHBOR_SEARCH_COST

    k: Annotated[int, Field(ge=1, le=100, description="Maximum number of voting neighbors")] = 3

    def list_stages(self) -> list[SelectionStage]:
        return [(self._edit_for_all_k, OUTVOTED_REASON)]

    def _edit_for_all_k(self, rows: LabeledPoints) -> Mask:
        neighbor_indices = rows.get_neighbors(self.k)
        outvoted = [find_outvoted(rows, neighbor_indices[:, :k]) for k in range(1, self.k + 1)]
        return np.asarray(~np.any(outvoted, axis=0))
