from typing import Annotated

import numpy as np
import polars as pl
from pydantic import Field

from pulcro.core.costs import Cost
from pulcro.core.registry import register_method
from pulcro.core.steps import DistributedMode, DropRows, RowEdits, RowStep
from pulcro.core.table import Table


@register_method("delete.rows", approach="RowDeletion")
class DeleteRows(RowStep):
    """Drop training rows with mostly missing values (DQF4CT); `share = 0` is listwise deletion.

    Avoid a low `share` on a wide table, where few rows are complete.

    >>> import polars as pl
    >>> from pulcro import steps
    >>> X = pl.DataFrame({"age": [31, None, None], "town": ["Faro", "Beja", None]})
    >>> steps.DeleteRows().fit_resample(X)[0].rows()
    [(31, 'Faro'), (None, 'Beja')]
    """

    cost = Cost(2)
    distributed_mode = DistributedMode.EXACT

    share: Annotated[
        float, Field(ge=0, lt=1, description="Maximum fraction of missing values in a row")
    ] = 0.65

    def propose_edits(self, train: Table) -> RowEdits:
        missing_counts = train.count_missing(self.columns)
        rows = np.flatnonzero(missing_counts / len(self.columns) > self.share)
        reason = (
            pl.Series(missing_counts[rows]).cast(pl.String)
            + f" of its {len(self.columns)} cells are missing."
        )
        return RowEdits(drop=DropRows(rows, reason))
