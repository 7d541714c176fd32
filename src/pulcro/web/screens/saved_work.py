"""The list of all decisions, and the loading of a decisions file or a plan."""

import polars as pl

from pulcro.core.steps import Step
from pulcro.errors import PulcroError
from pulcro.pipeline.decision_file import read_decisions
from pulcro.pipeline.decision_set import DecisionSet
from pulcro.pipeline.decisions import make_overrides
from pulcro.recipe.decision_step import DecisionStep
from pulcro.recipe.overrides import Overrides
from pulcro.recipe.plan import read_plan, to_plan_entry
from pulcro.recipe.review import Review
from pulcro.runtime.notices import emit_notice
from pulcro.web.endpoints import Context, Query
from pulcro.web.form_data import Form
from pulcro.web.pagination import ROWS_PER_PAGE, PageRange
from pulcro.web.project_state import ProjectState
from pulcro.web.reconciliation import reconcile_state


def show_decisions(state: ProjectState, query: Query) -> Context | str:
    decisions, table = state.project.decisions, state.get_cleaner().context.analysis.table
    page_range = PageRange.from_query(query.get("page"), ROWS_PER_PAGE, len(decisions))
    records = decisions.table.with_row_index().reverse()[page_range.start : page_range.stop]
    row_names = table.format_row_names(records["row"].fill_null(0).to_numpy())
    return {
        "records": records.with_columns(row_name=row_names).to_dicts(),
        "page_range": page_range,
    }


def remove_decision(state: ProjectState, form: Form) -> ProjectState:
    indices = pl.Series([form.get_int("index")])
    return state.with_changes(decisions=state.project.decisions.remove_indices(indices))


def load_decisions(state: ProjectState, form: Form) -> ProjectState:
    """Add the decisions of a file. They replace earlier ones on the same cells."""
    cleaner, raw_table = state.get_cleaner(), state.get_source().dataset.raw_table
    file_decisions = read_decisions(form.get_file("decisions").get_path(state.directory))
    if not file_decisions:
        raise PulcroError('The file has no decisions: its column "decision" is empty.')
    overrides = make_overrides(file_decisions, None, raw_table, cleaner.base_planner.state)
    return _add_decisions(state, DecisionSet(overrides.table) if overrides else DecisionSet())


def load_plan(state: ProjectState, form: Form) -> ProjectState:
    """Use a plan instead of the tasks, and add its decisions to the project's."""
    entries, decisions = [], DecisionSet()
    for step in read_plan(form.get_file("plan").get_path(state.directory)):
        if not isinstance(step, DecisionStep):
            entries.append(to_plan_entry(step))
        else:
            decisions = decisions.merge_decisions(_extract_decisions(step, state))
            # The empty step marks the position at which the project's decisions apply.
            entries += [{"method": Overrides.key}] * ({"method": Overrides.key} not in entries)
    return _add_decisions(state.with_changes(plan=tuple(entries)), decisions)


def edit_plan(state: ProjectState, form: Form) -> ProjectState:
    """Remove one step of the loaded plan, or the whole plan."""
    if not (form.get_text("without") and state.project.plan):
        return state.with_changes(plan=None)
    entries = list(state.project.plan)
    entries[form.get_int("without") : form.get_int("without") + 1] = []
    (state := state.with_changes(plan=tuple(entries))).run_tasks()
    return state


def _extract_decisions(step: Step, state: ProjectState) -> DecisionSet:
    assert isinstance(step, Overrides | Review)
    if step.source != state.project.checksum:
        emit_notice(
            "The plan's decisions were made on other data, or on this file read in another way, "
            "so only its steps were loaded."
        )
        return DecisionSet()
    if isinstance(step, Review):
        target = state.get_cleaner().context.analysis.table.target
        return DecisionSet.from_overrides(item.to_override(target) for item in step.decisions)
    return DecisionSet(step.table)


def _add_decisions(state: ProjectState, decisions: DecisionSet) -> ProjectState:
    state = state.with_changes(decisions=state.project.decisions.merge_decisions(decisions))
    state.run_tasks(1)  # raises if a value does not fit its column
    return reconcile_state(state)
