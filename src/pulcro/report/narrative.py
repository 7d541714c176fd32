"""Descriptions of the findings, the steps and the pipeline stages, for the HTML report."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

from pulcro.errors import format_count, format_names
from pulcro.report import messages
from pulcro.report.issue_descriptions import ISSUE_DESCRIPTIONS, SEVERITIES
from pulcro.report.messages import format_percent, format_value
from pulcro.report.summary import CheckSummary, StepSummary, Summary

MAX_METRICS = 12
CASE_RULE = "similar-cases"
USER_RULE = "your-choice"  # the rule of a step that the user chose or skipped
# For each task: its title, and the method family whose steps get that title in a plan.
_TASKS = {
    "repair": ("Repair cells", "repair"),
    "reasoning": ("Infer missing values", None),
    "column deletion": ("Drop incomplete columns", None),
    "row deletion": ("Drop incomplete rows", None),
    "imputation": ("Impute missing values", "impute"),
    "outliers": ("Handle outliers", "outliers"),
    "label correction": ("Correct label noise", "labels"),
    "feature construction": ("Construct features", None),
    "balancing": ("Balance the classes", "balance"),
    "duplicates": ("Remove duplicate rows", "duplicates"),
    "dimensionality": ("Select features", "features"),
    "noisy columns": ("Drop noisy columns", None),
    "skew": ("Compress skewed columns", None),
    "instance selection": ("Select instances", "instances"),
    "discretisation": ("Discretize numeric columns", "discretize"),
    "transformation": ("Transform columns", "transform"),
}
_FAMILY_TITLES = {name: title for title, name in _TASKS.values()} | {"delete": "Drop unusable data"}
_REPAIR_PHRASES = {
    "disguised": ("Marked", "disguised missing value"),
    "malformed": ("Converted", "unparsed value"),
    "variant": ("Merged", "category variant"),
    "invalid": ("Repaired", "invalid value"),
    "inconsistent": ("Repaired", "inconsistent value"),
    "outlier": ("Repaired", "extreme value"),
}
_DROPPED_ROW_ADJECTIVES = {
    "outliers": "outlier",
    "labels": "probably mislabelled",
    "duplicates": "duplicate",
    "delete": "incomplete",
}
METRIC_DESCRIPTIONS = {
    "roc_auc": "ROC AUC measures how well the models separate the classes; 1 is perfect.",
    "mae": "The mean absolute error is the average size of an error, in the target's unit.",
}
_METRIC_TITLES = {
    "impute.best": "Imputation error on masked cells, where 1 is that of simple imputation",
    "features": "Scores",
}


class StageSummary(NamedTuple):
    """Consecutive steps of one task, with the training table's shape before and after them."""

    title: str
    steps_by_rule: list[list[StepSummary]]
    has_changes: bool
    is_skipped: bool  # by the user
    input_shape: tuple[int, int]
    output_shape: tuple[int, int]


def list_issues(summary: Summary) -> list[CheckSummary]:
    """Return the checks that have findings, in descending order of severity."""
    checks = [check for check in summary["checks"] if check["status"] == "found"]
    return sorted(
        checks, key=lambda check: list(SEVERITIES).index(ISSUE_DESCRIPTIONS[check["kind"]].severity)
    )


def format_finding_count(check: CheckSummary, summary: Summary) -> str:
    """Format the number of findings in `check`; empty for a table-level finding."""
    if check["kind"] == "missing":
        return format_count(sum(column["missing"] for column in summary["columns"]), "cell")
    unit = ISSUE_DESCRIPTIONS[check["kind"]].unit
    return unit and format_count(
        check["count"], "line" if unit == "cell" and not check["columns"] else unit
    )


def describe_location(check: CheckSummary) -> str:
    unit = ISSUE_DESCRIPTIONS[check["kind"]].unit
    if not unit:
        return str(check["examples"][0]["reason"])
    return "" if unit == "row" else format_names(check["columns"], max_count=3)


def list_gain_bounds(summary: Summary) -> list[float]:
    return [
        bound for step in summary["steps"] for bound in step["interval"] or () if bound is not None
    ]


def list_skipped_tasks(summary: Summary) -> list[str]:
    """Return the titles of the tasks for which no rule proposed a step."""
    active_tasks = {step.get("task") for step in summary["steps"]}
    return [get_task_title(task).lower() for task in summary["tasks"] if task not in active_tasks]


def get_task_title(task: str) -> str:
    """Return the title of `task`, falling back to its name in the ontology."""
    return _TASKS[task][0] if task in _TASKS else task.capitalize()


def is_user_choice(step: StepSummary) -> bool:
    return step["rule"] == USER_RULE


def is_skipped(step: StepSummary) -> bool:
    return is_user_choice(step) and not step["kept"]


def list_flagged_columns(summary: Summary, kind: str) -> list[str]:
    return [
        name for check in list_issues(summary) if check["kind"] == kind for name in check["columns"]
    ]


def get_family(step: StepSummary) -> str:
    return step["method"].partition(".")[0]


def get_stage_title(step: StepSummary) -> str:
    if step.get("task") in _TASKS:
        return get_task_title(step["task"])
    return _FAMILY_TITLES.get(get_family(step), get_family(step).capitalize())


def list_changed_columns(steps: Iterable[StepSummary], action: str) -> list[str]:
    """Return the names of the columns to which any of `steps` applied `action`."""
    names = (name for step in steps for name in step.get("touched", {}).get(action, ()))
    return list(dict.fromkeys(names))


def describe_step(step: StepSummary) -> str:
    """Describe the changes that `step` made as a capitalized phrase; empty if there are none."""
    changes, repair_counts = step.get("changes", {}), step.get("mended", {})
    text = messages.describe_changes(step)
    if (
        get_family(step) == "repair"
        and repair_counts
        and set(repair_counts) <= set(_REPAIR_PHRASES)
    ):
        phrases = [
            f"{_REPAIR_PHRASES[kind][0].lower()} {format_count(count, _REPAIR_PHRASES[kind][1])}"
            for kind, count in repair_counts.items()
        ]
        other_counts = {action: count for action, count in changes.items() if action != "edit"}
        other_changes = messages.describe_changes(
            step | {"changes": other_counts, "parameters": {}}
        )
        text = ", ".join(filter(None, [*phrases, other_changes])) + messages.describe_scope(step)
    elif set(changes) == {"drop_column"}:
        text = f"dropped {format_names(step['touched']['drop_column'], max_count=3)}"
    elif set(changes) == {"drop_row"} and get_family(step) in _DROPPED_ROW_ADJECTIVES:
        noun = f"{_DROPPED_ROW_ADJECTIVES[get_family(step)]} row"
        text = f"dropped {format_count(changes['drop_row'], noun)}"
    elif set(changes) == {"add_column", "edit"} and get_family(step) == "impute":
        indicators = format_count(changes["add_column"], "missing indicator")
        text = f"imputed {format_count(changes['edit'], 'missing value')}, and added {indicators}"
        text += messages.describe_scope(step)
    elif set(changes) == {"add_row"} and get_family(step) == "balance":
        text += " to the minority classes"
    return text[:1].upper() + text[1:]


def describe_steps(summary: Summary) -> Iterator[tuple[str, StepSummary]]:
    """Yield (description, step) pairs. Consecutive column deletions share one description."""
    active_steps = (step for step in summary["steps"] if step.get("changes"))
    for is_column_deletion, group in groupby(
        active_steps, lambda step: step["method"] == "delete.columns"
    ):
        steps = list(group)
        if is_column_deletion:
            names = list_changed_columns(steps, "drop_column")
            yield f"Dropped {format_names(names, max_count=3)}", steps[0]
        else:
            yield from ((describe_step(step), step) for step in steps)


def describe_resolution(check: CheckSummary, summary: Summary) -> str:
    """Describe how cleaning handled the findings in `check`."""
    kind, steps = check["kind"], summary["steps"]
    related_steps = [
        step for step in steps if step["answers"] == kind or kind in step.get("mended", {})
    ]
    sentences = [describe_step(step) for step in related_steps if step.get("changes")]
    if ISSUE_DESCRIPTIONS[kind].unit == "column":
        dropped_columns = set(list_changed_columns(steps, "drop_column"))
        if excluded_columns := [name for name in check["columns"] if name in dropped_columns]:
            sentences.append(
                f"Excluded {format_names(excluded_columns, max_count=3)} from training"
            )
    if suggested_count := check.get("statuses", {}).get("suggested"):
        sentences.append(f"Suggested {format_count(suggested_count, 'change')} for you to review")
    if sentences:
        return ". ".join(sentences) + "."
    if any(not step["kept"] and step["gain"] is not None for step in related_steps):
        return "Nothing. Steps were tried, and none clearly improved the score."
    return "Nothing: this needs your review." if kind == "suspected_leak" else "Nothing."


def group_stages(summary: Summary) -> Iterator[StageSummary]:
    """Group consecutive steps of the same task into stages."""
    shape = (0, 0)
    if first_step := next((step for step in summary["steps"] if step["kept"]), None):
        shape = _compute_input_shape(first_step)
    elif "train" in summary:
        shape = summary["train"]["rows"], summary["train"]["columns"]
    for title, group in groupby(summary["steps"], get_stage_title):
        steps = list(group)
        applied_steps = [step for step in steps if step["kept"]]
        input_shape = _compute_input_shape(applied_steps[0]) if applied_steps else shape
        shape = (
            (applied_steps[-1]["rows"], applied_steps[-1]["columns"]) if applied_steps else shape
        )
        yield StageSummary(
            title=title,
            steps_by_rule=[
                list(rule_steps) for _, rule_steps in groupby(steps, lambda step: step["rule"])
            ],
            has_changes=any(step["changes"] for step in applied_steps),
            is_skipped=any(map(is_skipped, steps)),
            input_shape=input_shape,
            output_shape=shape,
        )


def _compute_input_shape(step: StepSummary) -> tuple[int, int]:
    def count_net_removed(unit: str) -> int:
        return int(step["changes"].get(f"drop_{unit}", 0) - step["changes"].get(f"add_{unit}", 0))

    return step["rows"] + count_net_removed("row"), step["columns"] + count_net_removed("column")


def format_metrics(step: StepSummary, summary: Summary) -> tuple[str, list[tuple[str, str]], int]:
    """Return a title, the first metrics of `step` as (name, text), and the omitted count."""
    column_names, metrics = {column["name"] for column in summary["columns"]}, []
    for name, value in list(step.get("measures", {}).items())[:MAX_METRICS]:
        is_metric_name = name.isidentifier() and name not in column_names
        is_fraction = (
            is_metric_name and name.startswith(("accuracy", "removed")) and 0 <= (value or 0) < 1
        )
        text = format_percent(value) if is_fraction and value is not None else format_value(value)
        metrics.append((name.replace("_", " ") if is_metric_name else name, text))
    title = _METRIC_TITLES.get(step["method"]) or _METRIC_TITLES.get(get_family(step), "Metrics")
    return title, metrics, len(step.get("measures", {})) - len(metrics)


def format_distinct_parameters(step: StepSummary, steps: list[StepSummary]) -> str:
    """Format the parameters that distinguish `step` from the `steps` of the same method."""
    parameter_sets = [
        other_step["parameters"] for other_step in steps if other_step["method"] == step["method"]
    ]
    distinct_parameters = {
        name: value
        for name, value in step["parameters"].items()
        if any(parameters.get(name) != value for parameters in parameter_sets)
    }
    return messages.format_parameters(step | {"parameters": distinct_parameters})
