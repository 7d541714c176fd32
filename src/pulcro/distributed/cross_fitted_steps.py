"""Cross-fitted steps, which know the sample's rows by their ids within the sample."""

from dataclasses import dataclass, replace

import numpy as np

from pulcro.core.table import IntArray, Table
from pulcro.distributed.hashing import search_keys
from pulcro.recipe.fitting import FittedStep


@dataclass(frozen=True)
class CrossFittedStep(FittedStep):
    """Gives a partition's sampled rows their out-of-fold values. No other label was fitted."""

    sample_ids: IntArray  # the global id of each row of the sample
    row_offset: int = 0  # the global id of the partition's first row

    def transform_training(self, train: Table) -> Table:
        positions, is_sampled = search_keys(train.ids + self.row_offset, self.sample_ids)
        renumbered = replace(train, ids=np.where(is_sampled, positions, -1))
        return replace(super().transform_training(renumbered), ids=train.ids)
