"""Repair of cell errors by one probabilistic model of the table."""

from collections.abc import Iterator

import polars as pl

from pulcro.algorithms.scored_repair import DECISIVE_SCORE, ThresholdedRepair
from pulcro.core.columns import ANY_KIND, Role
from pulcro.core.costs import Cost
from pulcro.core.exclusions import is_excluded
from pulcro.core.findings import FINDINGS_SCHEMA, FindingStatus, IssueKind, make_records
from pulcro.core.registry import register_method
from pulcro.core.table import Table
from pulcro.methods.repair.cell_model.columns import parse_cells
from pulcro.methods.repair.cell_model.model import CellModel

DEFAULT_THRESHOLD = 0.5  # used when `accept_above` is not set
# Excluding one of these methods also excludes its kinds of error from this one.
_KINDS_BY_METHOD = {
    "repair.variants": (IssueKind.VARIANT,),
    "repair.dependencies": (IssueKind.INCONSISTENT,),
    "repair.slips": (IssueKind.INVALID,),
}


@register_method("repair.cells", approach="Repair")
class CellRepair(ThresholdedRepair[CellModel]):
    """Repair typos, broken formats and contradictions, each by its posterior probability.

    A noisy-channel model weighs each candidate value by the rest of its row, the column's format,
    the relations between numeric columns, and the errors that recur in this table. So a table with
    no sign of errors is left unchanged. It learns from decisions. Avoid it where rare exceptions
    are what you are looking for, as in fraud detection.

    >>> import polars as pl
    >>> from pulcro import steps
    >>> X = pl.DataFrame({"city": ["Lisbno", *["Lisbon", "Oslo"] * 20]})
    >>> steps.RepairCells().fit_transform(X)["city"][0]
    'Lisbon'
    """

    accepted_kinds = ANY_KIND
    normalizes_target = True
    issue_kind = IssueKind.INCONSISTENT
    cost = Cost(60)

    def select_columns(self, train: Table) -> list[str]:
        return [*train.get_feature_names(), *train.get_columns_by_role(Role.IDENTIFIER)]

    def fit(self, train: Table) -> CellModel:
        model = CellModel.fit(train, self.columns)
        model.excluded_kinds = [
            (name, kind)
            for method, kinds in _KINDS_BY_METHOD.items()
            for name in self.columns
            if is_excluded(train.exclusions, method, name)
            for kind in kinds
        ]
        return model

    def _select_suggestions(self, state: CellModel, rows: Table, is_applied: bool) -> pl.DataFrame:
        """Return the suggestions for `rows` that are applied, or those that are not."""
        suggestions = state.score_rows(rows)
        for name, kind in state.excluded_kinds:
            suggestions = suggestions.remove(column=name, kind=kind)
        for name, values in state.declared_values.items():
            is_misspelled = pl.col("kind") != IssueKind.INCONSISTENT
            suggestions = suggestions.remove(
                pl.col("value").is_in(values), is_misspelled, column=name
            )
        is_likely = pl.col("score") >= (self.accept_above or DEFAULT_THRESHOLD)
        is_identifier = pl.col("column").is_in(rows.get_columns_by_role(Role.IDENTIFIER))
        return suggestions.filter(
            (pl.col("has_suggestion") & is_likely & ~is_identifier) == is_applied
        )

    def transform_training(self, state: CellModel, train: Table, /) -> Table:
        return self.transform(state, train)

    def transform(self, state: CellModel, rows: Table, /) -> Table:
        if self.accept_above == DECISIVE_SCORE:
            return rows
        suggestions = self._select_suggestions(state, rows, is_applied=True)
        for (name,), group in suggestions.group_by("column", maintain_order=True):
            values = parse_cells(group["suggestion"], rows, name)[name]
            rows = rows.with_cells(name, group["position"].to_numpy(), values)
            if rows.columns[name].is_integer and rows[name].dtype.is_float():
                rows = rows.with_column(name, is_integer=False)
        return rows

    def explain_change(self, state: CellModel, name: str, rows: Table, /) -> pl.Series:
        return state.look_up_cells(rows, name)["reason"]

    def classify_change(self, state: CellModel, name: str, rows: Table, /) -> pl.Series:
        return state.look_up_cells(rows, name)["kind"]

    def find_unrepaired(self, state: CellModel, table: Table, /) -> Iterator[pl.DataFrame]:
        suggestions = self._select_suggestions(state, table, is_applied=False)
        statuses = {True: FindingStatus.SUGGESTED.value, False: FindingStatus.REPORTED.value}
        yield make_records(
            FINDINGS_SCHEMA,
            row=table.ids[suggestions["position"].to_numpy()],
            status=suggestions["has_suggestion"].replace_strict(statuses, return_dtype=pl.String),
            **suggestions.drop("position", "has_suggestion").to_dict(),
        )
