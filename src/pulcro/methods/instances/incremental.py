"""Incremental instance selection: start nearly empty, and add misclassified rows."""

from functools import partial

import numpy as np

from pulcro.algorithms.instance_selection.labeled_points import LabeledPoints, run_chunks_serially
from pulcro.algorithms.instance_selection.rules import REDUNDANT_REASON, apply_cnn
from pulcro.algorithms.instance_selection.step import SelectionStage
from pulcro.core.costs import Cost
from pulcro.core.registry import register_method
from pulcro.core.table import Mask
from pulcro.methods.instances.base import InstanceSelector
lazy from pulcro.kernels.incremental_selection import run_ib3_pass


@register_method("instances.cnn", approach="Condensation")
class CondensedNearestNeighbor(InstanceSelector):
    """Keep just enough rows for 1-NN to classify all others correctly (CNN, Hart 1968).

    The kept rows lie along the decision boundary. Avoid it with label noise, since it keeps every
    mislabeled row, and for models that depend on the data density.

    >>> from pulcro import examples, steps
    >>> X, y = examples.plants()  # 200 rows
    >>> len(steps.InstancesCnn().fit_resample(X, y)[0])
    19
    """

    cost = Cost(0.02, row_exponent=2)

    def list_stages(self) -> list[SelectionStage]:
        return [(partial(apply_cnn, rng=self.make_rng()), REDUNDANT_REASON)]


@register_method("instances.ib2", approach="Condensation")
class Ib2(InstanceSelector):
    """In one pass, keep each row that the kept rows misclassify (IB2, Aha, Kibler & Albert 1991).

    It is the first pass of `instances.cnn`. Avoid it with label noise: it keeps mislabeled rows.

    >>> from pulcro import examples, steps
    >>> X, y = examples.plants()  # 200 rows
    >>> len(steps.InstancesIb2().fit_resample(X, y)[0])
    10
    """

    cost = Cost(0.01, row_exponent=2)

    def list_stages(self) -> list[SelectionStage]:
        return [(partial(apply_cnn, rng=self.make_rng(), single_pass=True), REDUNDANT_REASON)]


@register_method("instances.ib3", approach="HybridSelection")
class Ib3(InstanceSelector):
    """Like IB2, but keep only rows that classify others well (IB3, Aha, Kibler & Albert 1991).

    A row is accepted if its accuracy significantly exceeds the frequency of its class. A class with
    no accepted row keeps its undecided rows. Avoid it under extreme class imbalance: majority rows
    can rarely exceed their class frequency.

    >>> from pulcro import examples, steps
    >>> X, y = examples.plants(wrong=4)  # 200 rows
    >>> len(steps.InstancesIb3().fit_resample(X, y)[0])
    14
    """

    cost = Cost(0.01, row_exponent=2)

    def list_stages(self) -> list[SelectionStage]:
        return [
            (
                self._select_accepted,
                "It was not needed, or did not classify other rows well enough.",
            )
        ]

    def _select_accepted(self, rows: LabeledPoints) -> Mask:
        rng, index, row_count = self.make_rng(), rows.make_dynamic_index(full=False), len(rows)
        order, draws = rng.permutation(row_count), rng.random(row_count)
        records, counts = np.zeros((row_count, 2), np.int64), np.zeros(row_count, np.int64)
        squared_distances = np.empty(index.member_blocks[:, 0].size)
        is_accepted = np.zeros(row_count, np.bool_)
        process_chunk = partial(
            run_ib3_pass, index, order, draws, records, counts, squared_distances, is_accepted
        )
        run_chunks_serially(process_chunk, row_count, cost=index.matrix.size / 4 + 4 * row_count)
        is_fallback = rows.find_lost_class_rows(is_accepted) & (index.positions >= 0)
        return np.asarray(is_accepted | is_fallback)
