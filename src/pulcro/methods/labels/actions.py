"""Parameters and edits shared by the steps that either relabel or drop a row."""

from dataclasses import replace
from typing import Annotated, Literal

import numpy as np
import polars as pl
from pydantic import Field

from pulcro.core.steps import DropRows, RelabelRows, RowEdits
from pulcro.core.table import FloatArray, IntArray

ErrorThreshold = Annotated[
    float, Field(gt=0, lt=1, description="Act if the probability of a wrong label exceeds this")
]
LabelAction = Annotated[
    Literal["relabel", "drop"], Field(description="Action for each flagged row")
]


def make_probability_edits(
    action: LabelAction,
    rows: IntArray,
    labels: pl.Series,
    explanation: pl.Series,
    error_probability: FloatArray,
    is_conclusive: bool,
) -> RowEdits:
    """Build edits that state `explanation` and `error_probability`, clipped to 1-99%."""
    percent = pl.Series(np.rint(100 * error_probability).clip(1, 99).astype(np.int64)).cast(
        pl.String
    )
    reason = explanation + ". The probability of an error is " + percent + "%."
    return replace(
        make_label_edits(action, rows, labels, reason, error_probability),
        is_conclusive=is_conclusive,
    )


def make_label_edits(
    action: LabelAction, rows: IntArray, labels: pl.Series, reason: pl.Series, score: FloatArray
) -> RowEdits:
    if action == "drop":
        return RowEdits(drop=DropRows(rows, reason, score))
    return RowEdits(relabel=RelabelRows(rows, labels, reason, score))
