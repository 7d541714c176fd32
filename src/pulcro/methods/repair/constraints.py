"""Enforcement of the constraints declared in a knowledge file."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import polars as pl

from pulcro.core.columns import ANY_KIND, ColumnKind, Role
from pulcro.core.findings import IssueKind, make_findings
from pulcro.core.knowledge import ColumnKnowledge, Rule
from pulcro.core.registry import register_method
from pulcro.core.steps import ColumnStep
from pulcro.core.table import Table, is_integer_valued, set_missing, to_strings
from pulcro.knowledge.expressions import Formula
from pulcro.knowledge.name_matching import normalize_categories, normalize_category
from pulcro.methods.repair.base import replace_column_values
from pulcro.runtime.notices import emit_notice
from pulcro.tables.raw_table import RawTable
from pulcro.tables.type_inference import parse_columns


@dataclass(frozen=True)
class ConstraintState:
    columns: dict[str, ColumnKnowledge]
    rules: list[Rule]  # a rule with no `suspect_columns` is only reported


@dataclass(frozen=True)
class Correction:
    """New values for the cells of `column` selected by `mask`, with the reason."""

    column: str
    mask: pl.Series
    values: pl.Series | None  # one per row; None sets the cells to missing
    issue_kind: IssueKind | None
    reason: str


@register_method("repair.constraints", approach="Repair")
class ConstraintRepair(ColumnStep[ConstraintState]):
    """Enforce the knowledge file's codes, synonyms, categories, ranges and rules (Kamkhad 2020).

    A value that violates a constraint is set to missing, unless an equation gives the correct
    value. Without `--knowledge` it does nothing. Avoid guessed limits: they also apply to new rows.

    >>> import polars as pl, pulcro
    >>> table = pl.DataFrame({"age": [34, 950, 61]})
    >>> known = {"columns": {"age": {"minimum": 0, "maximum": 120}}}
    >>> pulcro.clean(table, knowledge=known, plan=["repair.constraints"]).cleaned["age"].to_list()
    [34, None, 61]
    """

    accepted_kinds = ANY_KIND
    repairs_cells = True
    normalizes_target = True
    needs_knowledge = True

    def select_columns(self, train: Table) -> list[str]:
        if not (knowledge := train.knowledge):
            emit_notice(f"{self.key} has nothing to enforce. Give it a file with --knowledge.")
        declared_names = {
            *knowledge.columns,
            *(name for rule in knowledge.rules for name in rule.columns.values()),
        }
        return [
            name
            for name, column in train.columns.items()
            if name in declared_names and column.kind in self.accepted_kinds
            if column.role not in (Role.TARGET, Role.IGNORED)
        ]

    def fit(self, train: Table) -> ConstraintState:
        def restrict_suspects(rule: Rule) -> Rule:
            # New rows have no target, and repairing a feature from it would be target leakage.
            excludes_target = train.target not in rule.columns.values()
            return replace(
                rule,
                suspect_columns=tuple(
                    name
                    for name in rule.suspect_columns
                    if excludes_target and name in self.columns
                ),
            )

        knowledge = train.knowledge
        state = ConstraintState(
            {name: knowledge.columns[name] for name in self.columns if name in knowledge.columns},
            [restrict_suspects(rule) for rule in knowledge.rules],
        )
        for correction in _enforce_constraints(state, train)[1]:
            is_code = correction.issue_kind is IssueKind.DISGUISED
            max_count = max(train[correction.column].count() / 2, 5)
            if correction.values is None and not is_code and correction.mask.sum() > max_count:
                emit_notice(
                    f'Most of "{correction.column}" was set to missing, so check the knowledge: '
                    + correction.reason
                )
        return state

    def transform(self, state: ConstraintState, rows: Table, /) -> Table:
        return _enforce_constraints(state, rows)[0]

    def explain_change(self, state: ConstraintState, name: str, rows: Table, /) -> pl.Series:
        return _explain_corrections(state, name, rows)["reason"]

    def classify_change(self, state: ConstraintState, name: str, rows: Table, /) -> pl.Series:
        return _explain_corrections(state, name, rows)["issue_kind"]

    def find_unrepaired(self, state: ConstraintState, table: Table, /) -> Iterator[pl.DataFrame]:
        for rule in state.rules:
            if _is_applicable(rule, table) and (is_violated := _find_violations(rule, table)).any():
                name = next(iter(rule.columns.values()))
                yield make_findings(
                    IssueKind.INCONSISTENT,
                    row=table.ids[is_violated.to_numpy()],
                    column=name,
                    score=1.0,
                    value=table.get_strings(name).filter(is_violated),
                    reason=f"Its row breaks the rule {rule.check}, and was left as it is.",
                )


def _enforce_constraints(state: ConstraintState, rows: Table) -> tuple[Table, list[Correction]]:
    """Apply all checks in order, each to the output of the previous one."""
    corrections = []

    def apply_correction(correction: Correction) -> Table:
        if not correction.mask.any():
            return rows
        corrections.append(correction)
        name, values = correction.column, correction.values
        table = rows.with_missing(name, correction.mask)
        if values is None:
            return table
        indices = correction.mask.arg_true()
        values = values.gather(indices)
        if (
            rows[name].dtype.is_integer()
            and is_integer_valued(values)
            and (values.abs() < 2**53).all()
        ):
            values = values.cast(pl.Int64)
        return replace_column_values(
            table, name, table.with_cells(name, indices.to_numpy(), values)[name]
        )

    for name, column_knowledge in state.columns.items():
        checks = _check_missing_codes, _check_synonyms, _check_categories, _check_range
        for check in checks if name in rows.columns else ():
            if correction := check(column_knowledge, name, rows):
                rows = apply_correction(correction)
    for rule in state.rules:
        for correction in (
            list(_derive_corrections(rule, rows)) if _is_applicable(rule, rows) else ()
        ):
            rows = apply_correction(correction)
    return rows, corrections


def _explain_corrections(state: ConstraintState, name: str, rows: Table) -> pl.DataFrame:
    """Return, for each changed cell, the reasons of all corrections and the first issue kind."""
    reasons = issue_kinds = pl.Series(dtype=pl.String).clear(len(rows))
    for correction in _enforce_constraints(state, rows)[1]:
        if correction.column == name:
            extended_reasons = (reasons + " ").fill_null("") + correction.reason
            reasons = extended_reasons.zip_with(correction.mask, reasons)
            if correction.issue_kind:
                issue_kinds = issue_kinds.set(
                    correction.mask & issue_kinds.is_null(), correction.issue_kind.value
                )
    return pl.DataFrame({"reason": reasons, "issue_kind": issue_kinds})


def _add_parsed_forms(declared_values: tuple[str, ...], name: str, rows: Table) -> list[str]:
    """Return `declared_values` and their parsed forms, such as 99.9 for 99.90 or 01 for 1."""
    parsed = parse_columns(RawTable({name: pl.Series(declared_values)}), {name: rows.columns[name]})
    return [*declared_values, *to_strings(parsed[name]).drop_nulls()]


def _check_missing_codes(
    column_knowledge: ColumnKnowledge, name: str, rows: Table
) -> Correction | None:
    if not column_knowledge.missing_markers:
        return None
    codes = [
        normalize_category(code)
        for code in _add_parsed_forms(column_knowledge.missing_markers, name, rows)
    ]
    mask = normalize_categories(rows.get_strings(name)).is_in(codes).fill_null(False)
    return Correction(
        name, mask, None, IssueKind.DISGUISED, "It is a declared code for a missing value."
    )


def _check_synonyms(column_knowledge: ColumnKnowledge, name: str, rows: Table) -> Correction | None:
    if not column_knowledge.synonyms or rows.columns[name].kind is ColumnKind.DATE:
        return None
    canonical_values = normalize_categories(rows.get_strings(name)).replace_strict(
        column_knowledge.synonyms, default=None, return_dtype=pl.String
    )
    if rows.columns[name].kind is ColumnKind.NUMBER:
        canonical_values = canonical_values.cast(pl.Float64, strict=False)
    mask = canonical_values.is_not_null() & canonical_values.ne_missing(rows[name])
    return Correction(
        name, mask, canonical_values, IssueKind.VARIANT, "It is a synonym of a declared category."
    )


def _check_categories(
    column_knowledge: ColumnKnowledge, name: str, rows: Table
) -> Correction | None:
    if not column_knowledge.categories:
        return None
    mask = ~to_strings(rows[name]).is_in(
        _add_parsed_forms(column_knowledge.categories, name, rows)
    ).fill_null(True)
    return Correction(name, mask, None, IssueKind.INVALID, "It is not a declared category.")


def _check_range(column_knowledge: ColumnKnowledge, name: str, rows: Table) -> Correction | None:
    low, high = column_knowledge.minimum, column_knowledge.maximum
    if low is None and high is None:
        return None
    limits = [
        f"at {bound_label} {bound:.15g}"
        for bound_label, bound in (("least", low), ("most", high))
        if bound is not None
    ]
    bounds = -float("inf") if low is None else low, float("inf") if high is None else high
    mask = ~rows[name].cast(pl.Float64).is_between(*bounds).fill_null(True)
    return Correction(name, mask, None, IssueKind.INVALID, f"It must be {' and '.join(limits)}.")


def _is_applicable(rule: Rule, rows: Table) -> bool:
    return all(name in rows.columns for name in rule.columns.values())


def _find_violations(rule: Rule, rows: Table) -> pl.Series:
    is_satisfied = Formula.from_text(rule.check).evaluate_rows(
        rows, rule.columns, "condition", rule.tolerance
    )
    return ~is_satisfied.fill_null(True)


def _derive_corrections(rule: Rule, rows: Table) -> Iterator[Correction]:
    if not rule.suspect_columns:
        return
    is_violated, reason = _find_violations(rule, rows), f"It breaks the rule {rule.check}."
    issue_kind = IssueKind.INCONSISTENT if len(rule.columns) > 1 else IssueKind.INVALID
    formula = Formula.from_text(rule.check)
    for identifier, name in rule.columns.items():
        if name not in rule.suspect_columns:
            continue
        column, definition = rows.columns[name], formula.get_definition(identifier)
        is_derivable = column.kind is ColumnKind.NUMBER and column.role is Role.FEATURE
        if not (definition and is_derivable and len(rule.suspect_columns) == 1):
            yield Correction(name, is_violated & rows[name].is_not_null(), None, issue_kind, reason)
            continue
        derived_values = definition.evaluate_rows(rows, rule.columns, "number").round_sig_figs(15)
        derived_values = set_missing(derived_values, ~derived_values.is_finite())
        yield Correction(name, is_violated, derived_values, issue_kind, reason)
        is_imputable = rows[name].is_null() & derived_values.is_not_null()
        yield Correction(
            name, is_imputable, derived_values, None, f"It follows from the rule {rule.check}."
        )
