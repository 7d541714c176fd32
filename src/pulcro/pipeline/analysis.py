"""Analysis of the full table: column types, roles and split constraints.

It builds a repaired table, so that formatting cannot hide a label or a duplicate row. That table
is used for the split and the findings. The recipe reuses its repairs only if all rows are training
rows.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import polars as pl

from pulcro.advice.meta_features import compute_facts
from pulcro.core import splits
from pulcro.core.columns import UNSUPERVISED_TASKS, Column, ColumnKind, Role, Task
from pulcro.core.findings import IssueKind
from pulcro.core.table import Table
from pulcro.diagnosis.code_columns import revise_kinds
from pulcro.diagnosis.dependence import Dependence, find_dependence, find_entities
from pulcro.diagnosis.identifiers import find_identifiers
from pulcro.diagnosis.leaks.screening import SourceSuspects, screen_source
from pulcro.diagnosis.roles import check_target, with_roles, with_task
from pulcro.errors import PulcroError, format_names
from pulcro.evaluation.entity_check import find_scored_entities
from pulcro.evaluation.evaluator import Evaluator
from pulcro.knowledge.name_matching import match_name
from pulcro.pipeline.candidates import make_advised_steps
from pulcro.pipeline.options import Options
from pulcro.pipeline.policy import (
    apply_declared_types,
    apply_exclusions,
    configure_steps,
    get_declared_names,
    restrict_parsers,
)
from pulcro.recipe.audit import AuditedState
from pulcro.recipe.fitting import FittedStep
from pulcro.runtime.notices import collect_notices, emit_notice
from pulcro.runtime.progress import observe_progress, report_progress
from pulcro.tables.raw_table import RawTable
from pulcro.tables.type_inference import infer_types, parse_columns
from pulcro.tables.type_inference.declared_types import apply_kinds
lazy from pulcro.advice.cases.export import format_cases
lazy from pulcro.knowledge.binding import attach_knowledge
lazy from pulcro.knowledge.files import add_error_context
lazy from pulcro.knowledge.relevance import attach_chains


@dataclass(frozen=True)
class DatasetAnalysis:
    table: Table  # typed, before any repair
    repaired_table: Table
    repair_log: pl.DataFrame  # the change log of `repaired_table`
    # by method key, findings on the cells that it did not change
    unrepaired_findings: Mapping[str, Sequence[pl.DataFrame]]
    identifiers: Mapping[str, str]  # with the reason for each
    options: Options
    fitted_repairs: Sequence[FittedStep]  # the steps that produced `repaired_table`
    dependence: Dependence | None  # the group or time column, if it was detected
    source_suspects: SourceSuspects | None  # number formats and target shifts, for the leak audit
    repair_input: Table | None = None  # the table on which `fitted_repairs` were fitted

    def list_reusable_repairs(self, train: Table) -> Sequence[FittedStep]:
        """Return `fitted_repairs` if `train` has exactly the rows and roles of their input."""
        source = self.repair_input
        # With knowledge, a fit may emit notices, which the analysis discards.
        if source is None or train.knowledge or source.ids is not train.ids:
            return ()
        return self.fitted_repairs if source.columns == train.columns else ()

    @property
    def unlabeled_count(self) -> int:
        return self.repaired_table.labels.null_count()

    def export_ontology(self) -> str:
        facts = self.options.apply_preferences(compute_facts(self.repaired_table.filter_labeled()))
        return self.options.ontology.to_turtle(facts) + format_cases(self.options.case_base)

    @cached_property
    def missing_counts(self) -> dict[str, int]:
        """The number of explicit or disguised missing values by column, without invalid values."""
        invalidated_cells = self.repair_log.filter(
            pl.col("after").is_null(), pl.col("kind") != IssueKind.DISGUISED
        )
        invalidated_counts = dict(invalidated_cells["column"].value_counts().rows())
        return {
            name: values.null_count() - invalidated_counts.get(name, 0)
            for name, values in self.repaired_table.values.items()
        }


def analyze_dataset(
    raw_table: RawTable, options: Options, dependence: Dependence | None = None
) -> DatasetAnalysis:
    """Analyze `raw_table`. Pass `dependence` if it was detected on other rows of the table."""
    if not raw_table.row_count:
        raise PulcroError(
            "The table is empty: it has no data rows. Check that it is the right one."
        )
    report_progress("Inferring column types and roles")
    table = infer_types(raw_table, decimal=options.decimal, day_first=options.day_first)
    if options.knowledge_document:
        with add_error_context(options.knowledge):
            table = attach_knowledge(table, raw_table, options.knowledge_document)
    table = apply_declared_types(table, raw_table, options)
    table = apply_exclusions(table, options, raw_table.rollup_names)
    table = with_roles(table, _list_declared_roles(table, options, raw_table), options.keep)
    table = restrict_parsers(table, raw_table)
    declared_identifiers = dict.fromkeys(
        table.get_columns_by_role(Role.IDENTIFIER), "The knowledge file says so."
    )
    table = with_task(replace(table, file_row_counts=raw_table.file_row_counts), options.task)
    if options.knowledge_document:
        table = attach_chains(table, options.knowledge_document)
    if table.task is None and raw_table.target:
        emit_notice(
            f'The file names "{raw_table.target}" as its target. Pass it to --target to use it.'
        )
    table = _preserve_original_text(table, raw_table)
    identifiers = _omit_declared_columns(table, find_identifiers(table), options)
    if table.target and len(identifiers) == len(table.get_feature_names()):
        # the only feature is never an identifier, even if it counts days
        identifiers = {}
    table = _assign_role(table, identifiers, Role.IDENTIFIER)

    kinds = revise_kinds(table)
    kinds = {
        name: kinds[name]
        for name in _omit_declared_columns(table, kinds, options)
        if table.knowledge.get_column(name).kind is None
    }
    table = apply_kinds(table, raw_table, kinds)

    state = _run_repairs(table, options)
    if (target := table.target) and target in table.unparsed and table.task is Task.CLASSIFICATION:
        # Among numeric class labels, a string that is not a missing-value marker is another class.
        categorical_target = Column(
            kind=ColumnKind.CATEGORY, role=Role.TARGET, keep=table.columns[target].keep
        )
        categorical_table = table.concat_columns(
            parse_columns(raw_table, {target: categorical_target})
        )
        categorical_state = _run_repairs(categorical_table, options)
        if categorical_state.train.labels.count() > state.train.labels.count():
            table, state = categorical_table, categorical_state
    repair_input, repaired_table = table, state.cleaned
    check_target(repaired_table)

    entities = (
        _omit_declared_columns(repaired_table, find_entities(repaired_table), options)
        if options.group is None and not table.get_columns_by_role(Role.GROUP)
        else {}
    )
    if table.target and not (
        dependence or table.get_columns_by_role(Role.GROUP) or table.get_columns_by_role(Role.TIME)
    ):
        dependence = find_dependence(
            repaired_table, groups=options.group is None, times=options.time is None
        )
        if dependence is None and options.group is None:
            dependence = find_scored_entities(repaired_table)
    table = _assign_role(table, entities, Role.IDENTIFIER)
    if dependence:
        table = dependence.mark_column(table)
        report_dependence(dependence)
    repaired_table = replace(repaired_table, columns=table.columns)
    constraints = splits.find_split_constraints(repaired_table) if table.target else None
    repaired_table = replace(repaired_table, split_constraints=constraints)
    return DatasetAnalysis(
        table=replace(table, split_constraints=constraints),
        repaired_table=repaired_table,
        repair_log=state.log,
        unrepaired_findings={result.step.key: result.findings for result in state.results},
        identifiers=declared_identifiers | identifiers | entities,
        options=options,
        fitted_repairs=state.fitted_steps,
        dependence=dependence,
        source_suspects=screen_source(repaired_table, raw_table.cells),
        repair_input=repair_input,
    )


def report_dependence(dependence: Dependence) -> None:
    effect = "keep each group together" if dependence.role is Role.GROUP else "test on later rows"
    emit_notice(
        f"Splits follow {format_names(dependence.columns)}, and {effect}. {dependence.reason} "
        f"--{dependence.role} none turns this off."
    )


def check_evaluator(analysis: DatasetAnalysis) -> None:
    """Raise early if the model or the metric is unknown, or has no target to score."""
    options = analysis.options
    if analysis.table.target:
        Evaluator.from_table(analysis.repaired_table, options.model, options.metric, 0)
    elif options.model is not None or options.metric is not None:
        hint = (
            f"--task {options.task} has none, so omit --model and --metric."
            if options.task
            else "Name one with --target."
        )
        raise PulcroError(f"A model or metric needs a target to score. {hint}")


def _preserve_original_text(table: Table, raw_table: RawTable) -> Table:
    """Keep ignored columns and kept dates as text if parsing would change their formatting."""
    text_columns = {
        name: Column(kind=ColumnKind.TEXT, role=column.role, keep=column.keep)
        for name, column in table.columns.items()
        if column.role is Role.IGNORED
        or (column.keep and column.role is Role.FEATURE and column.kind is ColumnKind.DATE)
        if raw_table.cells[name].dtype == pl.String
        and not table.get_strings(name).equals(raw_table.cells[name])
    }
    return table.concat_columns(parse_columns(raw_table, text_columns)) if text_columns else table


def _run_repairs(table: Table, options: Options) -> AuditedState:
    report_progress("Detecting cells to repair")
    repair_advice = options.ontology.get_repair_advice(table.task)
    with collect_notices(), observe_progress(lambda _: None):
        steps = configure_steps(
            make_advised_steps(repair_advice, table) if repair_advice else (), table, options
        )
        return AuditedState.from_table(table).run_steps(steps)


def _list_declared_roles(
    table: Table, options: Options, raw_table: RawTable
) -> list[tuple[Role, str]]:
    """Return the (role, column) pairs from `options`, or else from the knowledge file."""
    requested_names = {
        Role.TARGET: options.target,
        Role.GROUP: options.group,
        Role.TIME: options.time,
    }
    roles = [
        (role, name)
        for role, name in requested_names.items()
        if name is not None
        # "none" disables the group or time role, unless a column has that name.
        if role is Role.TARGET or name.lower() != "none" or name in table.columns
    ]
    roles += [(Role.IGNORED, name) for name in (*options.ignore, *raw_table.passthrough_names)]
    assigned_names = {match_name([name], table.columns) for _, name in roles}
    for name, column_knowledge in table.knowledge.columns.items():
        role = column_knowledge.role
        if role is Role.TARGET and options.task in UNSUPERVISED_TASKS:
            role = Role.IGNORED  # one file can then serve every task
        if role and name not in assigned_names and requested_names.get(role) is None:
            if role in requested_names and (conflicting_name := dict(roles).get(role)):
                raise PulcroError(
                    f'The knowledge file gives both "{conflicting_name}" and "{name}" the role '
                    f"{role}. Keep one."
                )
            roles.append((role, name))
    return roles


def _omit_declared_columns(
    table: Table, reasons: Mapping[str, str], options: Options
) -> dict[str, str]:
    """Return `reasons` without the columns that the user keeps or gave a role or type."""
    declared_names = get_declared_names(table, options)
    return {
        name: reason
        for name, reason in reasons.items()
        if not table.columns[name].keep and table.knowledge.get_column(name).role is None
        if name not in declared_names
    }


def _assign_role(table: Table, names: Mapping[str, str], role: Role) -> Table:
    for name in names:
        table = table.with_column(name, role=role)
    return table
