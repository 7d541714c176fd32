"""One queue of all changes and suggestions, and the decisions that answers to them imply.

A group is the findings of one column, kind and status. An item is one finding, or all cells of a
column with the same text if they share their finding.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import polars as pl

from pulcro.core.columns import Task
from pulcro.core.findings import CELL_KEY, FindingStatus, IssueKind
from pulcro.core.table import IntArray, Mask, Table, to_strings
from pulcro.errors import PulcroError
from pulcro.pipeline.decision_set import DecisionSet
from pulcro.pipeline.review_findings import RepairFindings
from pulcro.pipeline.review_learning import SuggestionLearner
from pulcro.recipe.change_log import add_source_column
from pulcro.recipe.decision_records import IS_RETENTION
from pulcro.recipe.review import check_class_labels
from pulcro.recipe.value_replacement import parse_values
from pulcro.tables.raw_table import RawTable

type Answer = Literal["accept", "reject", "set"]
SECTIONS = ("leak", "suggested", "applied", "reported", "lossless")  # in display order

_ROW, _COLUMN, _KIND, _STATUS, _SCOPE = map(pl.col, ("row", "column", "kind", "status", "scope"))
_VALUE, _SUGGESTION = pl.col("value"), pl.col("suggestion")
_IS_APPLIED, _IS_REPORTED = _STATUS == FindingStatus.APPLIED, _STATUS == FindingStatus.REPORTED
_ROW_KINDS = [IssueKind.OUTLIER, IssueKind.DUPLICATE, IssueKind.LABEL, IssueKind.CONTRADICTION]
_SCOPES, _ANSWERS = pl.Enum(["cell", "row", "column"]), pl.Enum(["accept", "reject", "set"])
_GROUP_KEY = ["section", "kind", "column"]


@dataclass(frozen=True)
class ReviewQueue:
    """`findings` has the columns of a finding, and those that `build_review_queue` describes."""

    source: RepairFindings
    findings: pl.DataFrame
    skipped_checks: Mapping[IssueKind, str]  # with the reason for each

    @property
    def table(self) -> Table:
        return self.source.state.cleaned

    @cached_property
    def groups(self) -> pl.DataFrame:
        """The first finding of each group, and its `size`. A group's findings are adjacent."""
        findings = self.findings.with_columns(size=pl.len().over("group"))
        return findings.filter(pl.col("index") == pl.col("group"))

    @cached_property
    def learner(self) -> SuggestionLearner:
        return SuggestionLearner(self.findings)

    def mark_answers(self, decisions: DecisionSet) -> pl.DataFrame:
        """Return `findings` with the `answer` to each, if it has one.

        `decided_value`, `decision_index` and `decides_value` (by a match) describe its decision.
        """
        records = decisions.table.with_row_index("decision_index")
        indices = self._find_decision_indices(records)
        decision, value = pl.col("decision"), pl.col("decided_value")
        accept, reject, assign = (pl.lit(name, _ANSWERS) for name in _ANSWERS.categories)
        # A decision with a value is an acceptance or a rejection if the value is one on screen.
        matched_records = records.select(
            answer=pl.when((decision == "set") | _VALUE.is_not_null())
            .then(assign)
            .when(decision.is_in(["accept", "drop"]))
            .then(accept)
            .otherwise(reject),
            decided_value="value",
            decides_value=pl.col("match").is_not_null(),
        ).select(pl.all().gather(indices))
        is_assignment = pl.col("answer") == "set"
        marked = self.findings.with_columns(*matched_records, decision_index=indices)
        return marked.with_columns(
            answer=pl.when(is_assignment & value.eq_missing(_SUGGESTION) & (_SCOPE == "cell"))
            .then(accept)
            .when(is_assignment & value.eq_missing(_VALUE))
            .then(reject)
            .otherwise("answer")
        )

    def make_decisions(
        self, findings: pl.DataFrame, answer: Answer, value: str | None = None
    ) -> DecisionSet:
        """Return the decisions that give `answer` to `findings`. "set" assigns `value`.

        `is_whole_item` marks the findings that are decided by their text, in new rows too.
        """
        is_cell = _SCOPE == "cell"
        if answer == "set":
            for name in findings["column"].unique():
                self.validate_value(name, value)
            decision, new_value = pl.lit("set"), pl.lit(value, pl.String)
            is_cell = pl.lit(True)
        elif answer == "accept":
            # The value is stored, so that the result is the one on screen whatever else changes.
            decision = pl.when(_SUGGESTION.is_null()).then(pl.lit("set")).otherwise(pl.lit(answer))
            new_value = _SUGGESTION
        else:
            # "reject" would also undo an earlier repair of the cell.
            is_repaired = pl.col("is_repaired") & ~pl.col("is_whole_item")
            decision = pl.when(is_repaired).then(pl.lit("set")).otherwise(pl.lit(answer))
            new_value = pl.when(is_repaired).then(_VALUE)
        is_match = pl.col("is_whole_item") & is_cell
        is_first = pl.when(is_match).then("item").otherwise("cell").is_first_distinct()
        records = (
            findings.lazy()
            .filter(is_first)
            .select(
                row=pl.when(~is_match).then(_ROW),
                column=pl.when(is_cell | (_SCOPE == "column")).then(_COLUMN),
                match=pl.when(is_match).then(_VALUE),
                decision=pl.when(is_cell)
                .then(decision)
                .otherwise(pl.lit("drop" if answer == "accept" else "keep")),
                value=pl.when(is_cell).then(new_value),
            )
        )
        return DecisionSet(records.collect())

    def validate_value(self, name: str | None, text: str | None) -> None:
        """Raise `PulcroError` if a cell of column `name` cannot be set to `text`."""
        if name is None or name not in self.table.columns:
            raise PulcroError("Choose the column that the value belongs in.")
        values = parse_values(pl.Series([text], dtype=pl.String), self.table, name)
        if name == self.table.target and self.table.task is Task.CLASSIFICATION:
            check_class_labels(to_strings(values).drop_nulls(), self.table)

    @cached_property
    def _keys_by_column(self) -> dict[str | None, pl.DataFrame]:
        """The fields by which decisions refer to findings. The entry for None has all findings."""
        keys = self.findings.select("index", *CELL_KEY, "value", "scope")
        return {name: part for (name,), part in keys.group_by("column")} | {None: keys}

    def _find_decision_indices(self, records: pl.DataFrame) -> pl.Series:
        """Return the index of the most specific decision in `records` on each finding."""
        has_row, has_match = _ROW.is_not_null(), pl.col("match").is_not_null()
        # Each entry overrides the earlier ones, for findings of its scopes.
        lookups = [
            (~IS_RETENTION & ~has_row & ~has_match, ["cell", "column"]),
            (~IS_RETENTION & _COLUMN.is_null(), ["cell", "row"]),
            (has_match, ["cell"]),
            (has_row & _COLUMN.is_not_null(), ["cell", "row"]),
            (IS_RETENTION & ~has_row, ["column"]),
            (IS_RETENTION & has_row, ["row"]),
        ]
        indices, keys_by_column = np.full(len(self.findings), -1), self._keys_by_column
        for condition, scopes in lookups:
            selected = records.lazy().filter(condition)
            selected = selected.select("decision_index", *CELL_KEY, "match")
            for (name,), part in selected.collect().group_by("column"):
                if (keys := keys_by_column.get(name)) is not None:
                    keys = keys.filter(_SCOPE.is_in(scopes))
                    found = self._look_up_decisions(keys, part)
                    indices[keys["index"].to_numpy()[found >= 0]] = found[found >= 0]
        return pl.Series(indices).cast(pl.get_index_type(), strict=False)  # -1 becomes null

    def _look_up_decisions(self, keys: pl.DataFrame, records: pl.DataFrame) -> IntArray:
        """Return the decision on each of `keys`, or -1. `records` all have one kind of scope."""
        indices = records["decision_index"].cast(pl.Int64)
        if records["match"].count():
            return keys["value"].replace_strict(records["match"], indices, default=-1).to_numpy()
        if not records["row"].count():
            return np.full(len(keys), indices[0])
        by_row = np.full(len(self.table), -1)  # several times faster than a join
        by_row[records["row"].to_numpy()] = indices.to_numpy()
        return np.asarray(by_row[keys["row"].to_numpy()])


def build_review_queue(source: RepairFindings, excluded_names: list[str]) -> ReviewQueue:
    """Return the queue of all findings, most serious first, with these further columns.

    - `scope`: "cell", or "row" or "column" if accepting drops that from the training table.
    - `section`: one of `SECTIONS`.
    - `index`: its position. `group`, `item`, `cell`: that of the first finding of each.
    - `is_repaired`: whether `value` comes from an earlier repair of the cell.
    - `match_count`: the size of an item that covers all cells with its text, and otherwise null.
    """
    row_findings, skipped_checks = source.check_training_rows(excluded_names)
    findings = pl.concat([source.findings, row_findings]).with_columns(
        scope=pl.when(_ROW.is_null())
        .then(pl.lit("column"))
        .when(_IS_REPORTED & _KIND.is_in(_ROW_KINDS))
        .then(pl.lit("row"))
        .otherwise(pl.lit("cell")),
        section=pl.when(_KIND.is_in([IssueKind.LEAK, IssueKind.SUSPECTED_LEAK]))
        .then(pl.lit("leak"))
        .when(_IS_APPLIED & (_KIND == IssueKind.MALFORMED))
        .then(pl.lit("lossless"))
        .otherwise(_STATUS)
        .cast(pl.Enum(SECTIONS)),
    )
    table = source.state.cleaned
    findings = _add_match_counts(findings, table).sort(
        "section",
        _COLUMN.cast(pl.Enum(list(table.columns))),
        _KIND.cast(pl.Enum([kind.value for kind in IssueKind])),
        -pl.col("score"),
        "row",
        nulls_last=True,
        maintain_order=True,
    )
    index = pl.col("index")
    findings = findings.with_row_index().with_columns(
        group=index.first().over(_GROUP_KEY),
        scope=_SCOPE.cast(_SCOPES),
        cell=index.first().over(CELL_KEY),
        is_repaired=_mask_repaired_cells(findings, source.raw_table),
        item=pl.when(pl.col("match_count").is_null())
        .then(index)
        .otherwise(index.first().over("column", "value")),
        search_text=pl.concat_str(
            _COLUMN, _VALUE, _SUGGESTION, separator="\n", ignore_nulls=True
        ).str.to_lowercase(),
        **_format_rows(findings["row"], table),
    )
    return ReviewQueue(source, findings.rechunk(), skipped_checks)


def _format_rows(rows: pl.Series, table: Table) -> dict[str, pl.Series]:
    """Return each row's index within its file as `row_name`, and any `source` file."""
    records = add_source_column(rows.to_frame(), table)
    return {"row_name": records["row"].cast(pl.String), **records.drop("row").to_dict()}


def _add_match_counts(findings: pl.DataFrame, table: Table) -> pl.DataFrame:
    """Add `match_count`. The target has none, because a match would change held-out labels."""
    candidates = (
        findings.filter(_SCOPE == "cell", _COLUMN.ne_missing(table.target or ""))
        .drop_nulls("value")
        .group_by("column", "value")
        .agg(
            match_count=pl.len(),
            unchanged_count=(~_IS_APPLIED).sum(),
            is_uniform=pl.struct("section", "kind", "suggestion").n_unique() == 1,
            kind=_KIND.first(),
            section=pl.col("section").first(),
        )
        .filter(
            "is_uniform",
            pl.col("section") != "lossless",
            (pl.col("match_count") > 1) | (_KIND == IssueKind.VARIANT),
        )
    )
    frames = [candidates.clear()]
    for (name,), part in candidates.group_by("column"):
        counts = table.get_strings(name).rename("value").value_counts(name="remaining_count")
        is_covered = pl.col("remaining_count").fill_null(0) == pl.col("unchanged_count")
        part = part.join(counts, on="value", how="left").filter(is_covered)
        frames.append(part.drop("remaining_count"))
    counts = pl.concat(frames).select("column", "value", "match_count", scope=pl.lit("cell"))
    return findings.join(counts, on=["column", "value", "scope"], how="left", maintain_order="left")


def _mask_repaired_cells(findings: pl.DataFrame, raw_table: RawTable) -> Mask:
    """Return whether each finding's `value` comes from an earlier repair of its cell."""
    is_repaired = np.zeros(len(findings), bool)
    cells = findings.with_row_index("position").filter(scope="cell")
    for (name,), part in cells.select("position", *CELL_KEY, "value").group_by("column"):
        texts, values = to_strings(raw_table.cells[name].gather(part["row"])), part["value"]
        numbers = texts.cast(pl.Float64, strict=False)
        is_same_number = (numbers == values.cast(pl.Float64, strict=False)).fill_null(False)
        is_repaired[part["position"].to_numpy()] = texts.ne_missing(values) & ~is_same_number
    return is_repaired
