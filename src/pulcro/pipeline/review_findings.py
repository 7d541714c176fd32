"""The findings that the user can decide on. No label or row check involves a held-out row."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
import polars as pl

from pulcro.core.findings import CELL_KEY, FindingStatus, IssueKind, make_findings, rank_findings
from pulcro.core.table import Table, to_strings
from pulcro.diagnosis.columns import find_constant_columns
from pulcro.diagnosis.leaks import Leak
from pulcro.evaluation.leak_audit import audit_leaks
from pulcro.pipeline.analysis import DatasetAnalysis
from pulcro.pipeline.cell_findings import CleanedEdits
from pulcro.pipeline.checks import CheckRequest, run_checks
from pulcro.recipe.audit import AuditedState
from pulcro.recipe.change_log import describe_conversion
from pulcro.runtime.progress import report_progress
from pulcro.tables.raw_table import RawTable

_APPLIED = FindingStatus.APPLIED.value


@dataclass(frozen=True)
class RepairFindings:
    """The findings on cells and columns after the repairs, as if nothing had been decided."""

    raw_table: RawTable
    analysis: DatasetAnalysis
    state: AuditedState  # after the repairs
    findings: pl.DataFrame
    target_shifts: list[str]  # leaks by the row order, which name no column to decide on

    @classmethod
    def from_state(
        cls, raw_table: RawTable, analysis: DatasetAnalysis, state: AuditedState
    ) -> RepairFindings:
        state = state.filter_labeled()
        report_progress("Checking for target leakage")
        leaks = audit_leaks(state.train, analysis.source_suspects)
        cell_findings = CleanedEdits(state).list_findings(analysis)
        conversions = rank_findings(_list_conversions(raw_table, analysis.table))
        is_held_out_label = pl.col("column").eq_missing(state.train.target or "") & (
            pl.col("row").is_in(pl.Series(state.held_out.ids).implode())
        )
        cell_findings = pl.concat([cell_findings, conversions]).filter(~is_held_out_label)
        column_findings = rank_findings(_list_column_findings(leaks, analysis, state.train))
        column_findings = column_findings.unique("column", keep="first", maintain_order=True)
        findings = pl.concat([column_findings, cell_findings])
        target_shifts = [leak.reason for leak in leaks if not leak.columns]
        return cls(raw_table, analysis, state, findings, target_shifts)

    def list_excluded_leaks(self, column_decisions: Mapping[str, bool]) -> list[str]:
        """Return the leaking columns that are dropped. They would hide label noise."""
        leaks = self.findings.filter(
            pl.col("kind").is_in([IssueKind.LEAK, IssueKind.SUSPECTED_LEAK])
        )
        return [
            name
            for name, status in leaks["column", "status"].rows()
            if column_decisions.get(name, status == _APPLIED)
        ]

    def check_training_rows(
        self, excluded_names: Collection[str]
    ) -> tuple[pl.DataFrame, dict[IssueKind, str]]:
        """Return the further findings of the row checks, and why each skipped check is skipped."""
        analysis = replace(
            self.analysis,
            repaired_table=self.state.cleaned.take(self.state.train.ids),
            repair_log=self.analysis.repair_log.clear(),
            unrepaired_findings={},
        )
        results = run_checks(self.raw_table, analysis, CheckRequest([], excluded_names))
        is_training = pl.col("row").is_in(pl.Series(self.state.train.ids).implode())
        findings = results.findings.filter(is_training).join(
            self.findings, on=[*CELL_KEY, "kind"], how="anti", maintain_order="left"
        )
        return findings, results.skipped_checks


def _list_conversions(raw_table: RawTable, table: Table) -> Iterator[pl.DataFrame]:
    """Yield a finding for each cell whose notation was converted by parsing."""
    for name, column in table.columns.items():
        if (reason := describe_conversion(column)) and name != table.target:
            texts, parsed_texts = to_strings(raw_table.cells[name]), table.get_strings(name)
            is_converted = texts.ne_missing(parsed_texts)
            yield make_findings(
                IssueKind.MALFORMED,
                row=np.flatnonzero(is_converted.to_numpy()),
                column=name,
                value=texts.filter(is_converted),
                suggestion=parsed_texts.filter(is_converted),
                reason=reason,
                status=_APPLIED,
            )


def _list_column_findings(
    leaks: Sequence[Leak], analysis: DatasetAnalysis, train: Table
) -> Iterator[pl.DataFrame]:
    """Yield a finding for each column that is dropped ("applied") or may need to be."""
    records = chain(
        (
            (IssueKind.LEAK if leak.certain else IssueKind.SUSPECTED_LEAK, name, leak.reason)
            for leak in leaks
            for name in leak.columns
        ),
        ((IssueKind.IDENTIFIER, *item) for item in analysis.identifiers.items()),
        ((IssueKind.CONSTANT, *item) for item in find_constant_columns(train).items()),
    )
    certain_names = {name for leak in leaks if leak.certain for name in leak.columns}
    for kind, name, reason in records:
        is_suspected = kind is IssueKind.SUSPECTED_LEAK
        if not (train.columns[name].keep or (is_suspected and name in certain_names)):
            status = FindingStatus.SUGGESTED.value if is_suspected else _APPLIED
            yield make_findings(kind, column=name, reason=reason, status=status)
