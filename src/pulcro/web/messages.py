"""User-facing text for tasks, review queues and gains."""

import inspect
import json
import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

from pulcro.algorithms.scored_repair import DECISIVE_SCORE
from pulcro.core.costs import format_duration
from pulcro.core.steps import Step
from pulcro.core.table import Table
from pulcro.errors import format_count, format_names
from pulcro.evaluation.search import Trial
from pulcro.pipeline.interactive import TaskResult
from pulcro.report.issue_descriptions import ISSUE_DESCRIPTIONS
from pulcro.report.narrative import describe_step, get_task_title

TASK_DESCRIPTIONS = {
    "repair": "Repair unambiguous errors: missing-value markers, units, dates, spellings.",
    "reasoning": "Fill in missing values that another column of the row determines.",
    "column deletion": "Drop columns that have too many missing values.",
    "row deletion": "Drop training rows that have too many missing values.",
    "imputation": "Most models reject missing values, so each is replaced by an estimate.",
    "outliers": "Extreme values can mislead a model, but a rare value may be correct.",
    "label correction": "Correct or drop training rows whose target looks wrong.",
    "feature construction": "Turn dates, text and many-valued categories into useful numbers.",
    "balancing": "A model may overlook a class that has few rows.",
    "duplicates": "A duplicate row counts twice in training.",
    "dimensionality": "A model may do as well, or better, with fewer columns.",
    "noisy columns": "A column without structure hides the clusters in the other columns.",
    "skew": "A long tail can take most of the clusters.",
    "instance selection": "Some models train faster, or better, on fewer rows.",
    "discretisation": "Some models need categories instead of numbers.",
    "transformation": "Scale, encode or derive columns, if a model needs it.",
}
SECTION_TITLES = {
    "leak": "Target leakage",
    "suggested": "Suggested",
    "applied": "Applied",
    "reported": "Reported",
    "lossless": "Lossless conversions",
}
# The question and what happens without an answer, by kind of finding or else by section.
_LEAK_QUESTION = (
    "Would you know this column's value before you know the target? If not, it is a leak: a "
    "model would look excellent here, and fail in real use."
)
_LABEL_QUESTION = (
    "Is this row's label wrong? Check the source if you can: a model made the suggestion.",
    "Without an answer the label stays, unless a later task changes it. A label that you correct "
    "changes in both the cleaned table and the training rows.",
)
_QUESTIONS = {
    "leak": (_LEAK_QUESTION, "Without an answer it is dropped from the training rows."),
    "suspected_leak": (_LEAK_QUESTION, "Without an answer it is kept."),
    "identifier": (
        "Does this column only name a row? A model would memorize it.",
        "Without an answer it is dropped. To let models use it, give it the role Feature on Read.",
    ),
    "constant": (
        "This column has one value, so a model can learn nothing from it.",
        "Without an answer it is dropped from the training rows.",
    ),
    "label": _LABEL_QUESTION,
    "contradiction": _LABEL_QUESTION,
    "outlier": (
        "Is this row a mistake, or only unusual? Keep rare cases that really happen.",
        "Without an answer the row stays, unless a later task drops it.",
    ),
    "duplicate": (
        "Is this row a copy, or a second case with the same values?",
        "Without an answer the task for duplicate rows decides.",
    ),
}
_SECTION_QUESTIONS = {
    "suggested": (
        "Is the suggested value right?",
        "Without an answer the cleaned table keeps the cell as it is. The training rows get a "
        "likely value only if that measurably helps.",
    ),
    "applied": (
        "These changes are certain enough to be made. Refuse any that is wrong.",
        "Without an answer they are made in every table.",
    ),
    "reported": (
        "These cells look wrong, but there is no value to offer. Do you know the right one?",
        "Without an answer the cleaned table keeps the cell as it is.",
    ),
    "lossless": (
        "Only the notation of these cells changes.",
        "Without an answer they are converted. A cell that you keep as typed stays text in the "
        "cleaned table.",
    ),
}
FILE_DESCRIPTIONS = {
    "cleaned": "Every row and column, with cells repaired",
    "train": "The rows to train a model on, after all steps",
    "test": "The held-out rows, to score that model on",
    "changes": "Every change and review decision, with its reason",
    "findings": "The data quality issues that were found",
    "test_changes": "The changes to your own test rows",
    "split": "The split that each row was assigned to",
    "plan": "The steps and your decisions, to reproduce the result",
    "recipe": "The fitted steps, to apply to new rows",
    "summary": "The statistics, in machine-readable form",
    "report": "The report of this run, as a standalone page",
    "cases": "Your cases with this run's measured gains, for advice on later tables",
}


def get_kind_title(kind: str) -> str:
    return ISSUE_DESCRIPTIONS[kind].title


def get_group_title(finding: Mapping[str, Any]) -> str:
    if finding["section"] == "lossless":
        return "Converted notation"
    return get_kind_title(finding["kind"])


def get_question(finding: Mapping[str, Any]) -> tuple[str, str]:
    """Return the question about `finding`, and what happens if it is not answered."""
    is_cell_outlier = finding["kind"] == "outlier" and finding["scope"] == "cell"
    if finding["kind"] in _QUESTIONS and not is_cell_outlier:
        return _QUESTIONS[finding["kind"]]
    return _SECTION_QUESTIONS[finding["section"]]


def get_answer_labels(finding: Mapping[str, Any]) -> dict[str, str]:
    """Return the labels of the buttons that accept and reject `finding`."""
    if (scope := finding["scope"]) != "cell":
        return {"accept": f"Drop the {scope}", "reject": f"Keep the {scope}"}
    if finding["section"] == "reported":
        return {"accept": "Make it missing", "reject": "Leave it"}
    if finding["section"] == "suggested":
        return {"accept": "Accept", "reject": "Reject"}
    return {"accept": "Confirm", "reject": "Keep as typed"}


def describe_task(name: str) -> tuple[str, str]:
    return get_task_title(name), TASK_DESCRIPTIONS.get(name, "")


def describe_method(method: type[Step] | Step) -> tuple[str, str]:
    """Return the summary line and the body of `method`'s docstring, without its examples."""
    text = inspect.cleandoc(method.__doc__ or "").partition(">>>")[0]
    summary, _, body = text.replace("`", "").partition("\n")
    return re.sub(r" \((?:[A-Z][^()]*|[^()]* \d{4}[^()]*)\)", "", summary), " ".join(body.split())


def format_parameters(step: Step) -> str:
    """Format the parameters of `step` that differ from their defaults."""
    parameters = step.model_dump(mode="json", exclude_defaults=True, exclude={"columns"})
    if parameters.get("accept_above") == DECISIVE_SCORE:  # every advised repair has it
        del parameters["accept_above"]
    phrases = [
        f"{name} = {json.dumps(value, ensure_ascii=False)}" for name, value in parameters.items()
    ]
    return ", ".join(
        phrases + [f"on {format_names(step.columns, max_count=4)}"] * bool(step.columns)
    )


def compute_axis_limit(trials: Iterable[Trial]) -> float:
    """Return the half-width of an axis that contains the gain intervals of all `trials`."""
    bounds = (abs(bound) for trial in trials for bound in trial.interval or ())
    return max(filter(math.isfinite, bounds), default=0) or 1


def summarize_task(task_result: TaskResult) -> str:
    if task_result.choice == ():
        return "Skipped"
    descriptions = list(filter(None, map(describe_step, task_result.step_summaries)))
    text = descriptions[0] + ", and more" * (len(descriptions) > 1) if descriptions else "No change"
    return text if task_result.follows_advice else f"Your choice. {text}"


def describe_shape_change(before: Table, after: Table) -> str:
    sizes = {"row": (len(before), len(after)), "column": (len(before.columns), len(after.columns))}
    phrases = [f"from {a:,} to {format_count(b, noun)}" for noun, (a, b) in sizes.items() if a != b]
    return f"The training table would go {', and '.join(phrases)}." if phrases else ""


def format_long_duration(seconds: float) -> str:
    return format_duration(seconds) if seconds >= 10 else ""


def classify_gain(trial: Trial) -> tuple[str, str]:
    """Return the CSS class and the label for the gain of `trial`."""
    if trial.gain is None or trial.interval is None:
        return "quiet", "Not measured"
    if trial.interval[0] > 0:
        return "good", "Helps"
    if trial.is_credible:
        return "good", "Probably helps"
    return ("bad", "Hurts") if trial.interval[1] < 0 else ("quiet", "No clear gain")


def format_size(byte_count: float) -> str:
    """Format `byte_count` with a decimal unit.

    >>> format_size(950), format_size(1_250_000)
    ('950 B', '1.2 MB')
    """
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if byte_count >= scale:
            return f"{byte_count / scale:.1f}".removesuffix(".0") + f" {unit}"
    return f"{byte_count:.0f} B"
