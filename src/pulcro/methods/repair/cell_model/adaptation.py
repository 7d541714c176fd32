"""Adapt the ranker to one table: the user's corrections label some of its candidates."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import polars as pl

from pulcro.core.table import FloatArray, IntArray
from pulcro.methods.repair.cell_model.posterior import MIN_ERROR_PROBABILITY
from pulcro.methods.repair.cell_model.ranker import (
    REPAIRED,
    VALID,
    WRONG,
    ColumnEvidence,
    classify_candidates,
    shift_probabilities,
)

_TABLE_VARIANCE, _COLUMN_VARIANCE = 0.2, 0.8  # of the Gaussian priors on the log-odds offsets
_ITERATIONS = 30


def adapt_evidence(
    candidates: Mapping[str, pl.DataFrame],
    evidence: Mapping[str, ColumnEvidence],
    corrections: pl.DataFrame,
) -> dict[str, ColumnEvidence]:
    """Return `evidence` with the `class_offsets` that best explain `corrections`."""
    examples = {
        name: _label_candidates(frame, evidence[name], corrections.filter(column=name))
        for name, all_rows in (candidates.items() if len(corrections) else ())
        if len(frame := all_rows.join(corrections, "position", "semi", maintain_order="left"))
    }
    if not examples:
        return dict(evidence)
    probabilities, labels = map(np.concatenate, zip(*examples.values(), strict=True))
    table_offsets = _fit_offsets(probabilities, labels, np.zeros(3), _TABLE_VARIANCE)
    offsets = {
        name: _fit_offsets(*example, table_offsets, _COLUMN_VARIANCE)
        for name, example in examples.items()
    }
    return {
        name: replace(item, class_offsets=tuple(offsets.get(name, table_offsets).tolist()))
        for name, item in evidence.items()
    }


def _label_candidates(
    candidates: pl.DataFrame, evidence: ColumnEvidence, corrections: pl.DataFrame
) -> tuple[FloatArray, IntArray]:
    """Return the probabilities and the classes of the `candidates`, which are in corrected rows."""
    probabilities = classify_candidates(candidates, evidence)
    decisions = corrections.unique("position").select("position", decision="value", is_decided=True)
    frame = candidates.join(decisions, "position", "left", maintain_order="left")
    is_decided = frame["is_decided"].is_not_null().to_numpy()
    is_wrong = is_decided & frame["decision"].ne_missing(frame["value"]).to_numpy()
    is_match = frame["decision"].eq_missing(frame["suggestion"]).to_numpy()
    labels = np.where(is_wrong, np.where(is_match, REPAIRED, WRONG), VALID)
    # A finding without a decision is still open. Any other cell that was left alone is valid.
    is_labeled = is_decided | (1 - probabilities[:, VALID] < MIN_ERROR_PROBABILITY)
    return probabilities[is_labeled], labels[is_labeled]


def _fit_offsets(
    probabilities: FloatArray, labels: IntArray, means: FloatArray, variance: float
) -> FloatArray:
    """Return the maximum a posteriori offsets, by damped Newton steps from the prior `means`."""
    offsets, counts = means, np.bincount(labels, minlength=len(means))
    for _ in range(_ITERATIONS):
        shifted = shift_probabilities(probabilities, offsets)
        gradients = counts - shifted.sum(axis=0) - (offsets - means) / variance
        curvatures = 2 * (shifted * (1 - shifted)).sum(axis=0) + 1 / variance
        offsets = offsets + (gradients / curvatures).clip(-0.5, 0.5)
    return offsets
