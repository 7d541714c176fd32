"""Time and memory limits for steps, and stratification (Cano, Herrera & Lozano 2005)."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol, runtime_checkable

import numpy as np
import polars as pl

from pulcro.core import splits
from pulcro.core.costs import MAX_STEP_SECONDS, format_duration
from pulcro.core.steps import DropRows, RelabelRows, RowEdits, RowStep, Step, StratifiedStep
from pulcro.core.table import IntArray, Table
from pulcro.errors import PulcroError
from pulcro.methods.outliers.base import OutlierStep, RowScores
from pulcro.recipe.fitting import FittedStep
from pulcro.runtime import memory
from pulcro.runtime.notices import collect_notices, emit_notice
from pulcro.runtime.workers import map_parallel

_MIN_CHECKED_ROWS = 1000


@runtime_checkable
class SupportsMergedMetrics(Protocol):
    """A step whose metrics cannot be computed by averaging those of its strata."""

    def compute_merged_metrics(self, train: Table, drop: DropRows) -> dict[str, float]: ...


def check_time_limit(step: Step, row_count: int, title: str) -> None:
    """Raise PulcroError if the bound `step` is estimated to exceed `MAX_STEP_SECONDS`."""
    if (seconds := step.estimate_total_seconds(row_count, len(step.columns))) > MAX_STEP_SECONDS:
        suggestions = [f"use {step.faster_method} instead"] if step.faster_method else []
        if _has_too_few_strata(step, row_count):
            suggestions.insert(0, 'raise "strata" or leave it out')
        hint = ", or ".join([*suggestions, "put instances.sample or a features step before it"])
        raise PulcroError(
            f"{title} would take {format_duration(seconds)} on {row_count:,} rows and "
            f"{len(step.columns):,} columns. {hint[0].upper()}{hint[1:]}."
        )


def check_output_memory(fitted_step: FittedStep, train: Table, row_count: int) -> None:
    """Raise PulcroError if the new columns would not fit in memory for `row_count` rows.

    Their data types are found by transforming one row of `train`.
    """
    if fitted_step.step.repairs_cells or len(train) < _MIN_CHECKED_ROWS:
        return
    with collect_notices():
        sample_output = fitted_step.transform(train.take(np.arange(1)))
    new_dtypes = [
        sample_output[name].dtype for name in sample_output.columns if name not in train.columns
    ]
    description = (
        f"{fitted_step.step.key}, to make {len(new_dtypes):,} columns of {row_count:,} rows,"
    )
    memory.require_memory(
        row_count * memory.estimate_row_bytes(new_dtypes),
        description,
        'Name fewer "columns", or use --engine dask.',
    )


def _has_too_few_strata(step: Step, row_count: int) -> bool:
    """Return whether `step` would meet the time limit with an automatic stratum count."""
    if not (isinstance(step, StratifiedStep) and step.strata):
        return False
    auto_strata_step = step.model_copy(update={"strata": None})
    return auto_strata_step.estimate_total_seconds(row_count, len(step.columns)) <= MAX_STEP_SECONDS


def propose_edits(step: RowStep, train: Table, known_scores: Iterable[RowScores] = ()) -> RowEdits:
    """Return the edits of `step` for `train`, merged across strata if it uses several."""
    if (
        not isinstance(step, StratifiedStep)
        or (stratum_count := step.count_strata(len(train), len(step.columns))) == 1
    ):
        if isinstance(step, OutlierStep):
            return step.propose_edits(train, known_scores)
        return step.propose_edits(train)
    emit_notice(
        f"{step.key} worked in {stratum_count:,} strata of about {len(train) // stratum_count:,} "
        "rows each."
    )
    strata = splits.partition_stratified(train, stratum_count, step.make_rng())

    def propose_for_stratum(rows: IntArray) -> RowEdits:
        # discard notices about classes that are small in one stratum
        with collect_notices():
            return step.propose_edits(train.take(rows))

    edits = map_parallel(propose_for_stratum, strata)
    metrics = average_metrics([edit.metrics for edit in edits], [len(rows) for rows in strata])
    drop = _merge_edits([edit.drop for edit in edits], strata)
    if isinstance(step, SupportsMergedMetrics):
        metrics |= step.compute_merged_metrics(train, drop)
    return RowEdits(
        drop=drop,
        relabel=_merge_edits([edit.relabel for edit in edits], strata),
        metrics=metrics | {"strata": stratum_count},
        is_conclusive=all(edit.is_conclusive for edit in edits),
    )


def average_metrics(
    metrics: Sequence[Mapping[str, float]], row_counts: Sequence[int]
) -> dict[str, float]:
    """Average the values that every stratum reports, weighted by `row_counts`."""
    return {
        name: float(np.average([stratum[name] for stratum in metrics], weights=row_counts))
        for name in metrics[0]
        if all(name in stratum for stratum in metrics)
    }


def _merge_edits[Edit: (DropRows, RelabelRows)](
    edits: Sequence[Edit], strata: Sequence[IntArray]
) -> Edit:
    reindexed_edits = [
        replace(edit, rows=rows[edit.rows])
        for edit, rows in zip(edits, strata, strict=True)
        if len(edit.rows)
    ]
    if not reindexed_edits:
        return edits[0]
    order = np.argsort(np.concatenate([edit.rows for edit in reindexed_edits]))

    def concat_field(name: str) -> Any:
        values = [getattr(edit, name) for edit in reindexed_edits]
        if any(value is None for value in values):
            return None
        if isinstance(values[0], np.ndarray):
            return np.concatenate(values)[order]
        return pl.concat(
            pl.repeat(value, len(edit.rows), eager=True) if isinstance(value, str) else value
            for value, edit in zip(values, reindexed_edits, strict=True)
        )[order]

    return replace(
        reindexed_edits[0], **{name: concat_field(name) for name in vars(reindexed_edits[0])}
    )
