"""Supervised discretization: cut points where the class distribution changes."""

from abc import abstractmethod
from math import ceil
from typing import Annotated, Literal

import numpy as np
from pydantic import Field
lazy from scipy.special import chdtri

from pulcro.core.columns import Task
from pulcro.core.costs import Cost
from pulcro.core.registry import register_method
from pulcro.core.table import FloatArray, IntArray, Table, to_float_array
from pulcro.methods.discretize.base import Discretizer
lazy from pulcro.kernels.chimerge import merge_intervals
lazy from pulcro.kernels.information import find_mdlp_cuts

_MAX_CONTINGENCY_CELLS = 2_000_000  # intervals times classes in ChiMerge's initial table


class SupervisedDiscretizer(Discretizer):
    tasks = frozenset({Task.CLASSIFICATION})
    closed = "right"
    min_digits = 12

    @abstractmethod
    def find_class_cuts(self, values: FloatArray, classes: IntArray) -> FloatArray:
        """Return the cut points for the non-missing `values` and their `classes`."""

    def find_cuts(self, sorted_values: FloatArray, name: str, train: Table) -> FloatArray:
        values = to_float_array(train[name])
        is_observed = ~np.isnan(values)
        return self.find_class_cuts(values[is_observed], train.classes[1][is_observed])


@register_method("discretize.mdlp", approach="SupervisedBinning")
class Mdlp(SupervisedDiscretizer):
    """Bin numeric columns by entropy, with the MDL stopping rule (Fayyad & Irani 1993).

    A column with no information about the class becomes a single bin. Avoid it on small tables, and
    if features matter only in interaction: it then collapses useful columns.

    >>> from pulcro import examples, steps
    >>> binned = steps.DiscretizeMdlp().fit_transform(*examples.plants())
    >>> binned["stem"].n_unique() > 1, binned["pot"].unique().to_list()
    (True, ['(-inf, inf)'])
    """

    cost = Cost(80)

    penalty: Annotated[
        Literal["rows", "candidates"],
        Field(
            description="Base the MDL penalty on the row count, or (weaker) on the candidate cuts"
        ),
    ] = "rows"

    def find_class_cuts(self, values: FloatArray, classes: IntArray) -> FloatArray:
        return find_mdlp_cuts(values, classes, penalty=self.penalty)


@register_method("discretize.chimerge", approach="SupervisedBinning")
class ChiMerge(SupervisedDiscretizer):
    """Bin numeric columns by merging adjacent intervals with chi-squared tests (Kerber 1992).

    It starts with one interval per distinct value, and merges until adjacent class distributions
    differ. Avoid it if many columns are noise: unlike discretize.mdlp, it finds intervals in those
    too.

    >>> import polars as pl
    >>> from pulcro import steps
    >>> X, y = pl.DataFrame({"dose": [1, 2, 3, 4, 6, 7, 8, 9]}), ["ill"] * 4 + ["well"] * 4
    >>> steps.DiscretizeChimerge().fit_transform(X, y)["dose"].unique().sort().to_list()
    ['(-inf, 5]', '(5, inf)']
    """

    cost = Cost(300)

    confidence: Annotated[
        float, Field(gt=0, lt=1, description="Confidence level of the chi-squared test")
    ] = 0.95
    bins: Annotated[int, Field(ge=2, description="Maximum bins per column")] = 10

    def find_class_cuts(self, values: FloatArray, classes: IntArray) -> FloatArray:
        has_rows = np.bincount(classes) > 0
        if (class_count := int(has_rows.sum())) < 2:
            return np.empty(0)
        unique_values, inverse = np.unique(values, return_inverse=True)
        values_per_interval = ceil(len(unique_values) * class_count / _MAX_CONTINGENCY_CELLS)
        interval_count = ceil(len(unique_values) / values_per_interval)
        cell_indices = (
            inverse // values_per_interval * class_count + (has_rows.cumsum() - 1)[classes]
        )
        counts = np.bincount(cell_indices, minlength=interval_count * class_count).reshape(
            interval_count, class_count
        )
        starts = (
            merge_intervals(counts, chdtri(class_count - 1, 1 - self.confidence), self.bins)[1:]
            * values_per_interval
        )
        midpoints = unique_values[starts - 1] / 2 + unique_values[starts] / 2
        return np.where(midpoints < unique_values[starts], midpoints, unique_values[starts - 1])
