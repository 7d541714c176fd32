"""Validation of the user's decisions against a table, and their resolution to cell edits."""

from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from pulcro.core.columns import Task
from pulcro.core.exclusions import Exclusion
from pulcro.core.findings import CELL_KEY, FindingStatus, IssueKind
from pulcro.core.steps import Step
from pulcro.core.table import Table, to_strings
from pulcro.diagnosis.roles import resolve_column_name
from pulcro.errors import PulcroError, format_count
from pulcro.pipeline.analysis import DatasetAnalysis
from pulcro.pipeline.cell_findings import CleanedEdits, list_analysis_findings
from pulcro.pipeline.checks import check_rows, select_detectors
from pulcro.pipeline.decision_file import FileDecision, read_decisions
from pulcro.pipeline.options import Options
from pulcro.recipe.audit import AuditedState
from pulcro.recipe.overrides import CELL_EDITS, Override, Overrides, ResolvedEdits, parse_values
from pulcro.recipe.review import Review, check_class_labels, compute_checksum
from pulcro.runtime.notices import emit_notice
from pulcro.tables.raw_table import RawTable


def load_decisions(
    options: Options, plan: Sequence[Step] | None
) -> tuple[Options, list[FileDecision]]:
    """Read `options.decisions`. Columns that they or `plan` reject are added to `keep`."""
    decisions = [] if options.decisions is None else read_decisions(options.decisions)
    overrides = [decision.override for decision in decisions] + _list_plan_overrides(plan)
    rejected_names = [str(override.column) for override in overrides if override.rejects_column]
    return options.model_copy(update={"keep": (*options.keep, *rejected_names)}), decisions


def attach_decisions(
    state: AuditedState,
    analysis: DatasetAnalysis,
    raw_table: RawTable | None,
    decisions: Sequence[FileDecision],
    plan: Sequence[Step] | None,
) -> AuditedState:
    """Validate `decisions` and those in `plan`. Return `state` with them as its constraints."""
    overrides, review = make_overrides(decisions, plan, raw_table, state), None
    if overrides:
        assert raw_table is not None
        train = _attach_corrections(_attach_exclusions(state.train, overrides), overrides, analysis)
        cleaned = overrides.restore_source_text(state.cleaned, raw_table)
        state = replace(state, train=train, cleaned=cleaned)
    for step in plan or ():
        if isinstance(step, Review):
            review = step.validate_against(raw_table, analysis.repaired_table, state.held_out.ids)
    return replace(state, decision_steps=tuple(filter(None, [review, overrides])))


def make_overrides(
    decisions: Sequence[FileDecision],
    plan: Sequence[Step] | None,
    raw_table: RawTable | None,
    state: AuditedState,
) -> Overrides | None:
    """Return the step that holds the decisions of `plan` and `decisions`, which take precedence."""
    table, plan_overrides = state.cleaned, _list_plan_overrides(plan)
    if not (decisions or plan_overrides):
        return None
    digest = compute_checksum(raw_table) if raw_table else None
    if any(isinstance(step, Overrides) and step.source != digest for step in plan or ()):
        raise PulcroError(
            "The plan holds decisions that were made on other data, or on this file read in "
            "another way, so they would apply to the wrong rows. To continue without them, delete "
            f'the step with method = "{Overrides.key}" from the plan.'
        )
    assert digest is not None
    file_overrides = (decision.to_override(table.file_row_counts) for decision in decisions)
    overrides_by_scope = _index_by_scope(plan_overrides, table) | _index_by_scope(
        file_overrides, table
    )
    held_out_ids = set(state.held_out.ids.tolist())
    allowed_overrides = [
        override
        for override in overrides_by_scope.values()
        if not (table.target and override.column == table.target)
        or (override.row not in held_out_ids and override.match is None)
    ]
    if skipped_count := len(overrides_by_scope) - len(allowed_overrides):
        emit_notice(
            f"{format_count(skipped_count, 'decision')} had no effect: held-out labels never "
            "change."
        )
    return (
        Overrides(source=digest, decisions=tuple(allowed_overrides)) if allowed_overrides else None
    )


def _list_plan_overrides(plan: Sequence[Step] | None) -> list[Override]:
    return [
        override
        for step in plan or ()
        if isinstance(step, Overrides)
        for override in step.decisions
    ]


def _index_by_scope(overrides: Iterable[Override], table: Table) -> dict[Hashable, Override]:
    overrides_by_scope: dict[Hashable, Override] = {}
    for override in overrides:
        row, column = override.row, override.column
        if row is not None and row >= table.source_row_count:
            raise PulcroError(
                f"A decision names row {row}, but the table's rows are 0 to {len(table) - 1}."
            )
        if column is not None and column not in table.columns:
            column = resolve_column_name(table, column, "--decisions")
            override = override.model_copy(update={"column": column})
        if overrides_by_scope.setdefault(override.scope, override) != override:
            scope = [f"row {row}"] * (row is not None) + [f'"{column}"'] * (column is not None)
            raise PulcroError(f"Two decisions on {' of '.join(scope)} disagree. Keep one.")
    rejected_names = {item.column for item in overrides_by_scope.values() if item.rejects_column}
    for override in overrides_by_scope.values():
        is_unresolved = override.decision == "accept" and override.value is None
        if is_unresolved and override.column in rejected_names:
            raise PulcroError(
                f'"{override.column}" is rejected as a whole, so row {override.row} has no '
                'suggestion to accept there. Use "set" with the value.'
            )
    return overrides_by_scope


def _attach_exclusions(train: Table, overrides: Overrides) -> Table:
    """Return `train` with the exclusions and the unimputed columns that `overrides` imply."""
    rejected_names = overrides.frame.filter(decision="reject")["column"]
    unimputed_names = train.columns if rejected_names.has_nulls() else rejected_names
    exclusions = {Exclusion("delete", name) for name in overrides.list_columns("keep")}
    if any(item.rejects_column and item.column == train.target for item in overrides.decisions):
        exclusions.add(Exclusion("labels"))
    return replace(
        train,
        unimputed_columns=train.unimputed_columns.union(unimputed_names),
        exclusions=train.exclusions | exclusions,
    )


def _attach_corrections(train: Table, overrides: Overrides, analysis: DatasetAnalysis) -> Table:
    """Return `train` with the correct values of the decided cells, for the repairs to learn from.

    Only decisions on its own rows count, so no held-out cell reaches a fitted step.
    """
    decisions = overrides.frame.filter(pl.col("row").is_in(pl.Series(train.ids).implode()))
    suggestions = list_analysis_findings(analysis).filter(status=FindingStatus.SUGGESTED.value)
    matched_cells = (
        suggestions.filter(pl.col("row").is_in(pl.Series(train.ids).implode()))
        .select(*CELL_KEY, match="value")
        .join(overrides.table.drop("row"), on=["column", "match"], maintain_order="left")
    )
    matched_value = pl.when(decision="reject").then("match").otherwise("value")
    corrections = pl.concat(
        [
            decisions.filter(decision="set").select(CELL_EDITS.names()),
            _select_decided(suggestions, decisions).select(*CELL_KEY, value="suggestion"),
            _select_decided(suggestions, decisions, "reject").select(CELL_EDITS.names()),
            matched_cells.select(*CELL_KEY, value=matched_value),
        ]
    )
    return replace(
        train, corrections=corrections.unique(CELL_KEY, keep="first", maintain_order=True)
    )


def resolve_edits(
    overrides: Overrides,
    state: AuditedState,
    analysis: DatasetAnalysis,
    leak_names: Collection[str],
) -> ResolvedEdits:
    """Return the cells to edit and the training rows to drop. `state` follows the repair steps."""
    decisions, target = overrides.frame, analysis.table.target
    # The decisions may refer to the output of `diagnose`, whose findings are those of `analysis`.
    findings = pl.concat(
        [CleanedEdits(state).list_findings(analysis), list_analysis_findings(analysis)]
    )
    accepted_findings = _select_decided(
        findings.filter(status=FindingStatus.SUGGESTED.value), decisions
    )
    # Row checks are expensive, so they run only if an acceptance may refer to one of them.
    unmatched_decisions = decisions.filter(decision="accept").join(
        findings, on=CELL_KEY, how="anti"
    )
    dropped_ids = np.empty(0, np.int64)
    if (
        unmatched_decisions["row"].count()
        or (unmatched_decisions["column"] == (target or "")).any()
    ):
        table = analysis.repaired_table.drop_columns(
            set(leak_names) & set(analysis.repaired_table.get_feature_names())
        )
        row_findings = check_rows(
            table, select_detectors(table.task, None).values(), True, state.seed
        ).findings
        # An outlier is dropped only if its row was accepted, and no repair in that row was.
        droppable_ids = unmatched_decisions.join(accepted_findings, on="row", how="anti")["row"]
        row_findings = row_findings.filter(
            (pl.col("kind") != IssueKind.OUTLIER) | pl.col("row").is_in(droppable_ids.implode())
        )
        row_findings = _select_decided(row_findings, decisions)
        dropped_ids = row_findings.filter(status=FindingStatus.REPORTED.value)["row"].to_numpy()
        accepted_findings = pl.concat(
            [accepted_findings, row_findings.filter(status=FindingStatus.SUGGESTED.value)]
        )
    cell_edits = pl.concat(
        [
            decisions.filter(decision="set").select(CELL_EDITS.names()),
            accepted_findings.select(*CELL_KEY, value="suggestion"),
        ]
    ).unique(CELL_KEY, keep="first", maintain_order=True)
    if target is not None:
        is_held_out = pl.col("row").is_in(pl.Series(state.held_out.ids).implode())
        cell_edits = cell_edits.filter(~(is_held_out & (pl.col("column") == target)))
        if (table := analysis.repaired_table).task is Task.CLASSIFICATION:
            labels = parse_values(cell_edits.filter(column=target)["value"], table, target)
            check_class_labels(to_strings(labels).drop_nulls(), table)
    return ResolvedEdits(cell_edits, dropped_ids)


def _select_decided(
    findings: pl.DataFrame, decisions: pl.DataFrame, decision: str = "accept"
) -> pl.DataFrame:
    """Return the `findings` whose most specific decision (cell, row, then column) is `decision`."""
    row, column = pl.col("row"), pl.col("column")
    scopes = {
        "by_cell": (decisions.drop_nulls(CELL_KEY), CELL_KEY),
        "by_row": (decisions.filter(column.is_null()), ["row"]),
        "by_column": (decisions.filter(row.is_null()), ["column"]),
    }
    for name, (scope_decisions, keys) in scopes.items():
        scope_decisions = scope_decisions.select(*keys, pl.col("decision").alias(name))
        findings = findings.join(scope_decisions, on=keys, how="left", maintain_order="left")
    return findings.filter(pl.coalesce(*scopes) == decision).drop(*scopes)
