"""Cell-level findings, each with a status that agrees with the cleaned table."""

from collections.abc import Collection
from itertools import chain

import polars as pl

from pulcro.algorithms.scored_repair import DECISIVE_SCORE
from pulcro.core.findings import CELL_KEY, FINDINGS_SCHEMA, FindingStatus, IssueKind
from pulcro.diagnosis import rows
from pulcro.methods.repair.cells import CellRepair
from pulcro.pipeline.analysis import DatasetAnalysis
from pulcro.recipe import change_log
from pulcro.recipe.audit import AuditedState
lazy from pulcro.recipe.overrides import Overrides

_STATUS = pl.col("status")


def list_analysis_findings(
    analysis: DatasetAnalysis, planned_keys: Collection[str] | None = None
) -> pl.DataFrame:
    """Return the cell findings of `analysis`. A repair outside `planned_keys` is a suggestion."""
    repair_edits = analysis.repair_log.drop_nulls("kind")
    is_planned = pl.lit(True) if planned_keys is None else pl.col("step").is_in(list(planned_keys))
    return _select_findings(
        _convert_edits(repair_edits.filter(is_planned), FindingStatus.APPLIED),
        _convert_edits(repair_edits.filter(~is_planned), FindingStatus.SUGGESTED),
        *chain.from_iterable(analysis.unrepaired_findings.values()),
        *rows.find_unparsed_cells(analysis.repaired_table),
    )


class CleanedEdits:
    """The edits that the steps of a finished `AuditedState` made to the cleaned table."""

    def __init__(self, state: AuditedState) -> None:
        self._state = state
        results = (
            result
            for result in state.results
            if not result.fitted_step or result.fitted_step.step.updates_cleaned
        )
        self._log = change_log.concat_logs(result.log for result in results).filter(action="edit")
        if overrides := state.get_decision_step(Overrides):
            is_rejected = pl.col("row").is_in(pl.Series(overrides.rejected_row_ids).implode())
            is_label = pl.col("column") == (state.train.target or "")
            self._log = self._log.filter(
                ~is_rejected | is_label | (pl.col("step") == Overrides.key)
            )

    def list_findings(self, analysis: DatasetAnalysis) -> pl.DataFrame:
        """Return the findings of the repairs that ran, and those of `analysis` for the others."""
        results = [
            result
            for result in self._state.results
            if result.fitted_step and result.fitted_step.step.updates_cleaned
        ]
        keys = [result.step.key for result in results]
        skipped_edits = analysis.repair_log.drop_nulls("kind").filter(~pl.col("step").is_in(keys))
        return _select_findings(
            _convert_edits(self._log, FindingStatus.APPLIED),
            _convert_edits(skipped_edits, FindingStatus.SUGGESTED),
            *chain.from_iterable(result.findings for result in results),
            *chain.from_iterable(
                frames for key, frames in analysis.unrepaired_findings.items() if key not in keys
            ),
            *self._list_untrained_findings(analysis),
            *rows.find_unparsed_cells(self._state.cleaned),
            *rows.find_unparsed_cells(analysis.repaired_table),
        )

    def _list_untrained_findings(self, analysis: DatasetAnalysis) -> list[pl.DataFrame]:
        """Return what the cell model of all rows finds outside the training rows.

        The recipe's model has no rare values, so it finds less. Only it learns from decisions.
        """
        if self._state.decision_steps:
            return []
        is_trained = pl.col("row").is_in(pl.Series(self._state.train.ids).implode())
        frames = analysis.unrepaired_findings.get(CellRepair.key, ())
        return [frame.filter(~is_trained) for frame in frames]

    def mark_applied(self, findings: pl.DataFrame) -> pl.DataFrame:
        """Mark the `findings` on cells that a decision or an imputer changed."""
        edits = self._log.filter(pl.col("kind").is_null())
        if edits.is_empty():
            return findings
        edits = edits.select(*CELL_KEY, "after", is_edited=True).unique(CELL_KEY, keep="last")
        is_edited = pl.col("is_edited") & (FindingStatus.APPLIED.value != _STATUS)
        marked_findings = findings.join(
            edits, on=CELL_KEY, how="left", maintain_order="left"
        ).with_columns(
            suggestion=pl.when(is_edited).then("after").otherwise("suggestion"),
            status=pl.when(is_edited).then(pl.lit(FindingStatus.APPLIED.value)).otherwise(_STATUS),
        )
        return marked_findings.select(FINDINGS_SCHEMA.names())


def _convert_edits(log: pl.DataFrame, status: FindingStatus) -> pl.DataFrame:
    return (
        log.drop_nulls("kind")
        .rename({"before": "value", "after": "suggestion"})
        .with_columns(score=DECISIVE_SCORE, status=pl.lit(status.value))
        .select(FINDINGS_SCHEMA.names())
    )


def _select_findings(applied_findings: pl.DataFrame, *other_frames: pl.DataFrame) -> pl.DataFrame:
    """Keep `applied_findings`, and for each cell its most probable suggestion, or else a report."""
    sort_keys = [
        pl.col("kind") == IssueKind.OUTLIER,
        FindingStatus.SUGGESTED.value != _STATUS,
        -pl.col("score"),
    ]
    unapplied_findings = pl.concat(other_frames).sort(sort_keys, maintain_order=True)
    unapplied_findings = unapplied_findings.unique(CELL_KEY, keep="first", maintain_order=True)
    if unapplied_findings.is_empty():
        return applied_findings
    # A cell can need two repairs, such as a unit and then a scale, so a suggestion is kept.
    remaining_findings = unapplied_findings.join(
        applied_findings, on=[*CELL_KEY, "value"], how="anti", maintain_order="left"
    )
    return pl.concat([applied_findings, remaining_findings])
