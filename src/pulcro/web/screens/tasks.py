"""The Clean screen. Every choice of steps is saved at once, so it is the one that runs."""

from itertools import takewhile
from typing import Any

from pulcro.core.steps import Step
from pulcro.errors import PulcroError
from pulcro.methods import get_method
from pulcro.pipeline.interactive import TaskResult
from pulcro.pipeline.policy import configure_steps
from pulcro.pipeline.step_adaptation import get_option_parameters, to_choice_entry
from pulcro.web import forms
from pulcro.web.endpoints import Context, Query
from pulcro.web.form_data import Form
from pulcro.web.pagination import TablePage
from pulcro.web.project_state import ProjectState

CHANGES_PER_PAGE = 8


def show_tasks(state: ProjectState, query: Query) -> Context | str:
    if state.plan is not None:
        return "plan"
    index = state.project.task_index
    cleaner = state.run_tasks(index + 1)
    history = cleaner.history[:index]
    noop_results = list(takewhile(lambda result: result.is_noop, reversed(history)))
    context: Context = {
        "cleaner": cleaner,
        "history": history,
        "noop_tasks": [result.task for result in reversed(noop_results)],
        "task_result": None,
    }
    if index >= len(cleaner.tasks):
        return context
    task_result = cleaner.history[index]
    train, options = task_result.planner_before.state.train, cleaner.context.options
    methods = {method.key: method for method in cleaner.list_methods(task_result.task)}
    if method := methods.get(query.get("method", "")):
        same_step = next((step for step in task_result.steps if step.key == method.key), None)
        context |= {
            "fields": forms.build_fields(method, get_option_parameters(method, train, options)),
            "step_values": forms.format_form_values(same_step) if same_step else {},
        }
    return context | {
        "task_result": task_result,
        "trial": state.get_gain(index),
        "train": train,
        "table_page": _build_changes_page(task_result, query),
        "methods": [(item, _estimate_seconds(item, task_result)) for item in methods.values()],
        "selected_method": method,
    }


def show_plan(state: ProjectState, query: Query) -> Context | str:
    if state.plan is None:
        return "tasks"
    [task_result] = state.run_tasks().history
    return {"task_result": task_result, "table_page": _build_changes_page(task_result, query)}


def choose_steps(state: ProjectState, form: Form) -> ProjectState:
    """Replace, add or remove one step of the open task, or return to the advice."""
    task_result = _get_open_task(state)
    train, options = task_result.planner_before.state.train, task_result.planner_before.options
    entries = [to_choice_entry(step, train, options) for step in task_result.steps]
    if form.get_text("method"):
        step = forms.parse_step(get_method(form.get_text("method")), form.values)
        if not configure_steps([step], train, options):
            raise PulcroError(f"{step.key} is turned off by --exclude or --impute none.")
        index = (
            len(entries) if form.get_text("how") == "add" else _find_replaced_index(entries, form)
        )
        entries[index : index + 1] = [to_choice_entry(step, train, options)]
    elif form.get_text("without"):
        index = form.get_int("without")
        entries[index : index + 1] = []
    else:
        return _set_choice(state, task_result.task, None)
    state = _set_choice(state, task_result.task, entries)
    if failures := _get_open_task(state).failures:
        raise PulcroError(failures[0])
    return state


def continue_tasks(state: ProjectState, form: Form) -> ProjectState:
    """Go to the next task that has changes to show, after skipping the open one if requested."""
    task, index = _get_open_task(state).task, state.project.task_index + 1
    if form.get_text("how") == "skip":
        state = _set_choice(state, task, [])
    task_count = len(state.get_cleaner().tasks)
    while index < task_count and state.run_tasks(index + 1).history[index].is_noop:
        index += 1
    return state.with_changes(task_index=index)


def open_task(state: ProjectState, form: Form) -> ProjectState:
    """Return to an earlier task. The choices of the later ones are kept."""
    return state.with_changes(task_index=min(form.get_int("index"), state.project.task_index))


def _get_open_task(state: ProjectState) -> TaskResult:
    index = state.project.task_index
    if state.plan is not None or index >= len(state.get_cleaner().tasks):
        raise PulcroError("No task is open. Open one in the list first.")
    return state.run_tasks(index + 1).history[index]


def _set_choice(
    state: ProjectState, task: str, entries: list[dict[str, Any]] | None
) -> ProjectState:
    choices = {name: steps for name, steps in state.project.choices.items() if name != task}
    return state.with_changes(choices=choices | ({} if entries is None else {task: tuple(entries)}))


def _find_replaced_index(entries: list[dict[str, Any]], form: Form) -> int:
    """Return the index of the step to replace: as selected, of the same method, or the only one."""
    if form.get_text("replace"):
        return form.get_int("replace")
    keys = [entry["method"] for entry in entries]
    if form.get_text("method") in keys:
        return keys.index(form.get_text("method"))
    return 0 if len(keys) == 1 else len(keys)


def _estimate_seconds(method: type[Step], task_result: TaskResult) -> float:
    """Estimate the run time of `method`, with default parameters, on the task's input."""
    train = task_result.planner_before.state.train
    column_count = len(train.get_feature_names(method.accepted_kinds))
    return method().estimate_total_seconds(len(train), column_count)


def _build_changes_page(task_result: TaskResult, query: Query) -> TablePage:
    """Return a page of the change log of `task_result`, without its uninformative columns."""
    records = task_result.changes.drop("step" if len(task_result.step_summaries) == 1 else [])
    records = records.select(column for column in records if column.count())
    return TablePage.from_table(records, query, CHANGES_PER_PAGE)
