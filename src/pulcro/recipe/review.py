"""The "review" step of plans from version 0.2.0. New decisions are stored as `Overrides`."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Annotated, Any, Literal, Self

import numpy as np
import polars as pl
from pydantic import BaseModel, ConfigDict, Field, model_validator

from pulcro.core.columns import Role, Task
from pulcro.core.findings import IssueKind
from pulcro.core.steps import ColumnStep, DropRows, RelabelRows, RowEdits, Step
from pulcro.core.table import IntArray, Mask, Table, to_strings
from pulcro.errors import PulcroError, format_count, suggest_name
from pulcro.methods.repair.variant_model import VariantModel
from pulcro.methods.repair.variants import VariantRepair
from pulcro.recipe.change_log import LOG_SCHEMA, list_cell_edits
from pulcro.recipe.decision_records import Override
from pulcro.recipe.decision_step import DecisionStep, EditableTables
from pulcro.recipe.fitting import FittedStep
from pulcro.recipe.value_replacement import parse_values
from pulcro.runtime.notices import emit_notice
from pulcro.tables.raw_table import RawTable

ReviewSubject = Literal["leak", "spelling", "label", "outlier"]

REMOVE_REVIEW_HINT = (
    'To continue without them, delete the step with method = "review" from the plan.'
)
KEY_FIELDS = {  # the fields that identify a finding
    "leak": ["column"],
    "spelling": ["column", "cell"],
    "label": ["row"],
    "outlier": ["row"],
}
_SUBJECT_BY_ISSUE = {
    IssueKind.LABEL: "label",
    IssueKind.CONTRADICTION: "label",
    IssueKind.OUTLIER: "outlier",
}
_DECISION_DESCRIPTIONS = {
    ("leak", "accept"): "The column is a leak.",
    ("leak", "reject"): "The column is not a leak.",
    ("spelling", "accept"): "The two spellings mean the same.",
    ("spelling", "reject"): "The spelling is a separate category.",
    ("spelling", "type"): "The right spelling was typed in.",
    ("label", "accept"): "The label is wrong.",
    ("label", "reject"): "The label is right.",
    ("label", "type"): "The right label was typed in.",
    ("outlier", "accept"): "The row does not belong in training.",
    ("outlier", "reject"): "The row is an outlier, but valid.",
    ("outlier", "type"): "The right value was typed in.",
}


class ReviewDecision(BaseModel):
    """One decision. Accepting a row's finding without a `value` drops the row."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    about: ReviewSubject
    answer: Literal["accept", "reject", "type"]
    # index across all input files
    row: Annotated[int, Field(ge=0, lt=2**62)] | None = None
    column: str | None = None
    cell: str | None = None  # the current value
    value: str | None = None  # the replacement

    @model_validator(mode="after")
    def _check_required_fields(self) -> Self:
        if (self.about, self.answer) not in _DECISION_DESCRIPTIONS:
            raise ValueError("a leak can only be accepted or rejected")
        required_fields = KEY_FIELDS[self.about] + ["value"] * (self.answer == "type")
        required_fields += ["column"] * (self.about == "outlier" and self.value is not None)
        if missing_fields := [name for name in required_fields if getattr(self, name) is None]:
            raise ValueError(f'this decision needs a "{missing_fields[0]}"')
        if self.row is not None and "row" not in required_fields:
            raise ValueError(f'a decision on a {self.about} takes no "row"')
        return self

    @property
    def finding_key(self) -> tuple[Any, ...]:
        """The key of the finding. Each finding has at most one decision."""
        return self.about, *(getattr(self, name) for name in KEY_FIELDS[self.about])

    def to_override(self, target: str | None) -> Override:
        """Return the equivalent decision. A label then changes in the cleaned table too."""
        is_accepted = self.answer != "reject"
        if self.about == "spelling":
            decision: Any = "set" if is_accepted and self.value is not None else "reject"
            return Override(
                column=self.column, match=self.cell, decision=decision, value=self.value
            )
        if is_accepted and self.row is not None and self.value is not None:
            column = target if self.about == "label" else self.column
            return Override(row=self.row, column=column, decision="set", value=self.value)
        column = self.column if self.row is None else None
        return Override(row=self.row, column=column, decision="drop" if is_accepted else "keep")

    @property
    def reason(self) -> str:
        return f"Decided in review: {_DECISION_DESCRIPTIONS[self.about, self.answer]}"


class Review(DecisionStep[ReviewDecision]):
    """Apply the decisions that were made in review.

    The step itself edits rows. Spelling decisions are applied within `repair.variants`, so that the
    recipe stores them. Leak decisions determine the columns of the plan's `delete.columns` steps.
    """

    key = "review"

    def filter_decisions(self, subject: str, *answers: str) -> list[ReviewDecision]:
        return [
            decision
            for decision in self.decisions
            if decision.about == subject and decision.answer in answers
        ]

    def validate_against(
        self, raw_table: RawTable | None, table: Table, held_out_ids: IntArray
    ) -> Self:
        """Validate the checksum and decisions, and return a copy without those on held-out rows."""
        if raw_table is None or self.source != compute_checksum(raw_table):
            raise PulcroError(
                "The plan holds review decisions that were made on other data, or on this file "
                f"read in another way, so they would change the wrong rows. {REMOVE_REVIEW_HINT}"
            )
        for decision in self.decisions:
            validate_decision(decision, table)
        held_out_set = set(held_out_ids.tolist())
        usable_decisions = {
            decision.finding_key: decision
            for decision in self.decisions
            if decision.row not in held_out_set
        }
        if skipped_count := sum(decision.row in held_out_set for decision in self.decisions):
            emit_notice(
                f"{format_count(skipped_count, 'review decision')} went unused: held-out rows are "
                "never edited. The plan was made with another --seed, --holdout, --group or "
                "--time."
            )
        return self.model_copy(update={"decisions": tuple(usable_decisions.values())})

    def list_log_records(self) -> pl.DataFrame:
        rows = [
            (
                self.key,
                decision.answer,
                decision.row,
                decision.column,
                decision.cell,
                decision.value,
                decision.reason,
                None,
            )
            for decision in self.decisions
        ]
        return pl.DataFrame(rows, LOG_SCHEMA, orient="row")

    def propose_edits(self, train: Table) -> RowEdits:
        positions = _map_row_positions(self, train)
        accepted = [
            *self.filter_decisions("label", "accept", "type"),
            *self.filter_decisions("outlier", "accept"),
        ]
        dropped = {
            positions[decision.row]: decision
            for decision in accepted
            if decision.row in positions and decision.value is None
        }
        relabeled = {
            positions[decision.row]: decision
            for decision in self.filter_decisions("label", "accept", "type")
            if decision.row in positions
            and decision.value is not None
            and positions[decision.row] not in dropped
        }
        drop = DropRows(_sort_positions(dropped), _list_reasons(dropped))
        if not relabeled:
            return RowEdits(drop)
        labels = _parse_values(relabeled, train, train.target or "")
        return RowEdits(
            drop, RelabelRows(_sort_positions(relabeled), labels, _list_reasons(relabeled))
        )

    def edit_cells(
        self, tables: EditableTables, rewritten_columns: Collection[str]
    ) -> tuple[EditableTables, list[pl.DataFrame]]:
        train, cleaned, records = tables.train, tables.cleaned, []
        positions = _map_row_positions(self, train)
        edits_by_column: dict[str, dict[int, ReviewDecision]] = defaultdict(dict)
        for decision in self.filter_decisions("outlier", "accept", "type"):
            row, column = decision.row, decision.column
            if row in positions and decision.value is not None and column in train.columns:
                edits_by_column[str(column)][positions[row]] = decision
        for name, edits in edits_by_column.items():
            rows, values = _sort_positions(edits), _parse_values(edits, train, name)
            before, train = train, train.with_cells(name, rows, values)
            records.append(
                list_cell_edits(self.key, before, train, name, rows, _list_reasons(edits))
            )
            if name in cleaned.columns and name not in rewritten_columns:
                cleaned = cleaned.with_cells(name, train.ids[rows], values)
        return tables._replace(train=train, cleaned=cleaned), records

    def find_editable_rows(self, step: Step, train: Table) -> Mask:
        """Exclude the rows that have a decision on the kind of issue that `step` detects."""
        subject = _SUBJECT_BY_ISSUE.get(step.issue_kind) if step.issue_kind else None
        decided_ids = [decision.row for decision in self.decisions if decision.about == subject]
        return ~np.isin(train.ids, np.array(decided_ids, np.int64))

    def get_column_decisions(self) -> dict[str, bool]:
        decisions = self.filter_decisions("leak", "accept", "reject")
        return {str(decision.column): decision.answer == "accept" for decision in decisions}

    def adjust_fitted_step(self, fitted_step: FittedStep) -> FittedStep:
        """Remove the rejected variant merges from the state, and add the other merges."""
        step, state = fitted_step.step, fitted_step.state
        if not isinstance(step, VariantRepair):
            return fitted_step
        for decision in self.filter_decisions("spelling", "accept", "reject", "type"):
            if decision.answer == "accept" and decision.value is None:
                continue
            if decision.column in step.columns and (variant := decision.cell) is not None:
                column_state = state.get(decision.column, VariantModel({}, {}))
                canonical = variant if decision.answer == "reject" else str(decision.value)
                categories = {
                    category: count
                    for category, count in column_state.categories.items()
                    if category != variant
                }
                variants = {**column_state.variants, variant: canonical}
                if canonical == variant:
                    del variants[variant]
                if canonical not in variants:
                    categories.setdefault(canonical, 1)
                evidence = column_state.evidence.with_confirmed(variant)
                column_state = replace(
                    column_state, categories=categories, variants=variants, evidence=evidence
                )
                state = state | {decision.column: column_state}
        return replace(fitted_step, state=state)

    def adjust_log(self, step: ColumnStep[Any], log: pl.DataFrame) -> pl.DataFrame:
        """Return `log` with the decision as the reason for each user-entered spelling."""
        for decision in (
            self.filter_decisions("spelling", "type") if isinstance(step, VariantRepair) else ()
        ):
            is_match = (pl.col("column") == decision.column) & (pl.col("before") == decision.cell)
            log = log.with_columns(
                reason=pl.when(is_match).then(pl.lit(decision.reason)).otherwise("reason")
            )
        return log


def compute_checksum(raw_table: RawTable) -> str:
    """Return the SHA-256 of the column names and raw cells. File names are not included."""
    digest = hashlib.sha256()
    for name, cells in raw_table.cells.items():
        text = pl.concat([pl.Series("", [name]), to_strings(cells).rename("")])
        lengths = text.str.len_bytes().cast(pl.Int64).fill_null(-1).to_numpy()
        digest.update(lengths.astype("<i8").tobytes())
        digest.update(text.str.join("").item().encode())
    return f"sha256:{digest.hexdigest()}"


def validate_decision(decision: ReviewDecision, table: Table) -> None:
    """Raise PulcroError if `decision` is not valid for `table`."""
    name = table.target if decision.about == "label" else decision.column
    if decision.row is not None and decision.row >= table.source_row_count:
        raise PulcroError(
            f"A review decision names row {decision.row}, past the end. {REMOVE_REVIEW_HINT}"
        )
    if decision.about == "label" and (name is None or decision.column not in (None, name)):
        raise PulcroError(
            f"The review's label decisions are about another --target. {REMOVE_REVIEW_HINT}"
        )
    if name is None:
        return
    if name not in table.columns:
        raise PulcroError(f'There is no column "{name}". {suggest_name(name, table.columns)}')
    column = table.columns[name]
    sets_value = decision.answer != "reject" and decision.value is not None
    if decision.about != "label" and column.role is Role.TARGET:
        raise PulcroError(
            f'Only a decision on a label may name the target "{name}". {REMOVE_REVIEW_HINT}'
        )
    if (
        decision.about == "outlier"
        and sets_value
        and (column.keep or column.role is not Role.FEATURE)
    ):
        raise PulcroError(f'"{name}" is kept as it is, or is not a feature. Choose another column.')
    if decision.row is not None and sets_value:
        _parse_values({0: decision}, table, name)


def _parse_values(decisions: dict[int, ReviewDecision], table: Table, name: str) -> pl.Series:
    """Return the values of `decisions` in row order, as the type of column `name`."""
    texts = pl.Series([str(decisions[position].value) for position in sorted(decisions)])
    values = parse_values(texts, table, name)
    if name == table.target and table.task is Task.CLASSIFICATION:
        check_class_labels(to_strings(values), table)
    return values


def check_class_labels(labels: Iterable[str], table: Table) -> None:
    """Raise PulcroError for the first of `labels` that is not a class of the target."""
    classes = to_strings(table.classes[0]).to_list()
    for label in labels:
        if label not in classes:
            raise PulcroError(
                f'"{label}" is not a class of "{table.target}". {suggest_name(label, classes)}'
            )


def _map_row_positions(review: Review, train: Table) -> dict[int | None, int]:
    """Map the id of each row in `train` that has a decision to its position."""
    decided_ids = np.array(
        [decision.row for decision in review.decisions if decision.row is not None], np.int64
    )
    positions = np.flatnonzero(np.isin(train.ids, decided_ids))
    return dict(zip(train.ids[positions].tolist(), positions.tolist(), strict=True))


def _sort_positions(decisions: dict[int, ReviewDecision]) -> IntArray:
    return np.array(sorted(decisions), np.int64)


def _list_reasons(decisions: dict[int, ReviewDecision]) -> pl.Series:
    return pl.Series(
        [decisions[position].reason for position in sorted(decisions)], dtype=pl.String
    )
