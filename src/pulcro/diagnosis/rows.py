"""Row-level and cell-level checks, implemented as dry runs of the cleaning methods."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from pulcro.core.columns import NUMBERS, ColumnKind
from pulcro.core.findings import IssueKind, make_findings
from pulcro.core.steps import DropRows, RelabelRows, RowEdits, RowStep
from pulcro.core.table import FloatArray, Table, drop_missing, to_float_array, to_strings
from pulcro.diagnosis.chart_data.outliers import build_outlier_overview
from pulcro.methods.impute.simple import MedianImputer, ModeImputer
from pulcro.methods.labels.posterior import PosteriorLabelFilter
from pulcro.methods.outliers.base import OutlierEdits
from pulcro.recipe.fitting import bind_step
from pulcro.recipe.resource_limits import propose_edits
from pulcro.recipe.runner import PipelineState, StepResult
from pulcro.runtime.notices import collect_notices
from pulcro.tables.raw_table import SkippedLine

MIN_IQR_DISTANCE = 3  # from the median, for a cell to be reported as the cause of an outlier


def find_unparsed_cells(table: Table) -> Iterator[pl.DataFrame]:
    for name, text in table.unparsed.items():
        noun = "date" if table.columns[name].kind is ColumnKind.DATE else "number"
        yield make_findings(
            IssueKind.MALFORMED,
            row=table.ids[text.is_not_null().to_numpy()],
            column=name,
            score=1.0,
            value=text.drop_nulls(),
            reason=f"It cannot be read as a {noun}, so models treat it as a missing value.",
        )


def report_unreadable_lines(lines: Sequence[SkippedLine], has_multiple_files: bool) -> pl.DataFrame:
    return make_findings(
        IssueKind.MALFORMED,
        score=1.0,
        value=pl.Series([line.text for line in lines], dtype=pl.String),
        reason=pl.Series(
            [
                f"Line {line.line}{f' of {line.file}' * has_multiple_files}: {line.reason}"
                for line in lines
            ],
            dtype=pl.String,
        ),
    )


@dataclass(frozen=True)
class DryRun:
    """The edits that a step proposes for a table, without applying them."""

    step: RowStep  # bound to its columns
    table: Table
    input_table: Table  # `table`, imputed if the step needs complete rows
    edits: RowEdits


def dry_run_step(
    step: RowStep, table: Table, seed: int, results: Sequence[StepResult] = ()
) -> DryRun | None:
    """Propose the edits of `step`. `results` of the cleaning may already hold its scores."""
    with collect_notices():  # discard notices, because a dry run changes nothing
        input_table = _impute_missing(table) if step.needs_complete_rows else table
        # The step may name columns that an earlier plan step would create.
        if not set(step.columns) <= set(input_table.columns):
            step = step.model_copy(update={"columns": ()})
        if not (bound_step := bind_step(step, input_table, seed, step.key)):
            return None
        known_scores = filter(None, (result.outlier_scores for result in results))
        edits = propose_edits(bound_step, input_table, known_scores)
        return DryRun(bound_step, table, input_table, edits)


def find_flagged_rows(dry_run: DryRun) -> Iterator[pl.DataFrame]:
    """Yield findings for the rows that the step would drop or relabel."""
    step, table, edits, kind = dry_run.step, dry_run.table, dry_run.edits, dry_run.step.issue_kind
    assert kind is not None
    row_edits: list[DropRows | RelabelRows] = [edits.drop, edits.relabel]
    for edit in (row_edit for row_edit in row_edits if len(row_edit.rows)):
        fields: dict[str, object] = {}
        if step.tasks:
            fields = {"column": table.target, "value": to_strings(table.labels.gather(edit.rows))}
        elif kind is IssueKind.OUTLIER:
            fields = _find_extreme_cells(table, table.take(edit.rows))
        if isinstance(edit, RelabelRows):
            fields["suggestion"] = to_strings(edit.labels)
        yield make_findings(
            kind, row=table.ids[edit.rows], score=edit.score, reason=edit.reason, **fields
        )


def summarize_outliers(dry_run: DryRun) -> dict[str, Any]:
    """Return a projection of the rows, and a score histogram if the step has fences."""
    step, input_table, edits = dry_run.step, dry_run.input_table, dry_run.edits
    scores, fences = np.zeros(len(input_table)), None
    if isinstance(edits, OutlierEdits):
        scores, fences = edits.scores.values, edits.metrics
    elif edits.drop.score is not None:
        scores[edits.drop.rows] = edits.drop.score
    return build_outlier_overview(
        input_table, step.columns, step.key, scores, edits.drop.rows, fences
    )


def summarize_label_noise(
    step: PosteriorLabelFilter, table: Table, seed: int
) -> dict[str, Any] | None:
    """Return each class's safe, borderline and noisy row counts, and the label noise matrix."""
    with collect_notices():
        bound_step = bind_step(step.model_copy(update={"columns": ()}), table, seed, step.key)
        if bound_step is None:
            return None
        assessment = bound_step.assess_labels(table)
    regions = dict(
        zip(("safe", "borderline", "noisy"), assessment.region_counts.T.tolist(), strict=True)
    )
    return {
        "classes": to_strings(table.classes[0]).to_list(),
        **regions,
        "noise": assessment.noise_matrix.tolist(),
    }


def _impute_missing(table: Table) -> Table:
    empty_columns = [name for name in table.get_feature_names() if not table[name].count()]
    nonempty_table = table.drop_columns(empty_columns)
    state = PipelineState.from_split(nonempty_table, nonempty_table.take(np.empty(0, np.int64)), 0)
    return state.run_steps([MedianImputer(), ModeImputer()]).train


def _find_extreme_cells(table: Table, outliers: Table) -> dict[str, object]:
    """Return each outlier's most extreme cell, if any exceeds `MIN_IQR_DISTANCE`."""
    column, value = (pl.Series("", dtype=pl.String).clear(len(outliers)) for _ in range(2))
    max_distances = np.full(len(outliers), float(MIN_IQR_DISTANCE))
    for name in table.get_feature_names(NUMBERS):
        distances = _compute_iqr_distances(table[name], outliers[name])
        farther_rows = np.flatnonzero(distances > max_distances)
        max_distances[farther_rows] = distances[farther_rows]
        column.scatter(farther_rows, name)
        value.scatter(farther_rows, to_strings(outliers[name].gather(farther_rows)))
    return {"column": column, "value": value}


def _compute_iqr_distances(column: pl.Series, cells: pl.Series) -> FloatArray:
    """Return the distance of `cells` from the median of `column`, in interquartile ranges."""
    values = np.sort(to_float_array(drop_missing(column)))  # faster than NumPy's selection
    q1, median, q3 = np.quantile(values, [0.25, 0.5, 0.75]) if len(values) else (0, 0, 0)
    with np.errstate(over="ignore"):
        distances = np.abs(cells.cast(pl.Float64).to_numpy() - median) / (q3 - q1 or np.inf)
    return np.asarray(np.nan_to_num(distances))
