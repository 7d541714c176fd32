"""Number formats and summary messages that the terminal and the HTML report share."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from pulcro.errors import format_count, format_names
from pulcro.report.issue_descriptions import ISSUE_DESCRIPTIONS
from pulcro.report.summary import CheckSummary, StepSummary, Summary

LONG_FRACTION_PATTERN = r"(\.0*\d{4})\d{3,}"
_ACTION_PHRASES = {
    "edit": ("changed", "cell"),
    "relabel": ("relabelled", "row"),
    "drop_row": ("dropped", "row"),
    "add_row": ("added", "row"),
    "drop_column": ("dropped", "column"),
    "add_column": ("added", "column"),
    "rewrite_column": ("transformed", "column"),
}
VERDICT_MESSAGES = {
    "helped": "Cleaning helped.",
    "no clear change": "No clear change.",
    "mixed": "Mixed result: gradient boosting got worse.",
    "hurt": "Cleaning hurt.",
}
# The reason shown for dropped or relabelled rows, by method family.
_ROW_REASONS = {
    "outliers": "as outliers",
    "labels": "as probable label noise",
    "duplicates": "as duplicates",
    "delete": "for missing values",
    "balance": "to balance the classes",
    "instances": "by instance selection",
    "review": "by your decisions",
    "decisions": "by your decisions",
}

CLUSTER_SUPPORT_DESCRIPTIONS = {
    "exact": "Computed on all rows",
    "sample": "Fitted on a sample, and applied to every row",
    "strata": "Computed within partitions that each have the table's class proportions",
    "unsupported": "Not supported, because it needs all rows at once",
}


def format_score(value: float | None, signed: bool = False) -> str:
    """Format a score with at least two significant digits.

    >>> format_score(0.71234), format_score(23456.7), format_score(None)
    ('0.712', '23,457', '?')
    >>> format_score(0.0004, signed=True)
    '+0.00040'
    """
    if value is None:
        return "?"
    magnitude, sign = abs(value), "+" * signed
    if magnitude and not 1e-6 <= magnitude < 1e12:
        return f"{value:{sign}.2g}"
    leading_zeros = -math.floor(math.log10(magnitude or 1))
    decimals = 0 if magnitude >= 1000 else 1 if magnitude >= 100 else max(3, leading_zeros + 1)
    return f"{value:{sign},.{decimals}f}"


def format_value(value: float | None) -> str:
    """Format a data value with about four significant digits.

    >>> [format_value(value) for value in (29.0, 0.123456, 180796.06, 2207, 3e-9)]
    ['29', '0.1235', '180,796', '2,207', '3e-09']
    """
    if value is None:
        return "?"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e10 else f"{value + 0.0:.4g}"


def truncate_number(text: str | None) -> str | None:
    """Truncate the fraction of a long number in `text`, preserving its exponent.

    >>> [truncate_number(text) for text in ("-3.723304481052696e-06", "12.5", "v1.23456789")]
    ['-3.7233…e-06', '12.5', 'v1.23456789']
    """
    if text and re.fullmatch(r"[-+]?\d*\.\d+(?:[eE][-+]?\d+)?", text):
        return re.sub(LONG_FRACTION_PATTERN, r"\1…", text)
    return text


def format_range(low: float, high: float) -> str:
    """Format a range with enough digits to distinguish `low` from `high`.

    >>> format_range(5, 6), format_range(99.9981, 99.9996), format_range(2001.2, 2001.4)
    ('5 to 6', '99.998 to 100', '2001.2 to 2001.4')
    """
    candidates = [
        (format_value(low), format_value(high)),
        *((f"{low:.{precision}g}", f"{high:.{precision}g}") for precision in range(5, 18)),
    ]
    return " to ".join(next((pair for pair in candidates if pair[0] != pair[1]), candidates[0]))


def format_percent(fraction: float) -> str:
    """Format `fraction` as a percentage, without rounding it to 0% or 100%.

    >>> [format_percent(value) for value in (0.25, 0.064, 0.0001, 0.9999, 0)]
    ['25%', '6.4%', '<0.1%', '>99.9%', '0%']
    """
    if 0 < fraction < 0.001 or 0.999 < fraction < 1:
        return "<0.1%" if fraction < 0.5 else ">99.9%"
    return f"{fraction:.1%}".replace(".0%", "%")


def format_gain(value: float, all_gains: Iterable[float]) -> str:
    """Format `value` with the precision that suits `all_gains`, so that the digits align.

    >>> [format_gain(value, [0.013, -0.00002]) for value in (0.013, -0.00002)]
    ['+0.0130', '+0.0000']
    >>> format_gain(-1520.4, [1520.4])
    '-1,520'
    """
    max_magnitude = max(map(abs, all_gains)) or 1
    return f"{value:+z,.{max(2 - math.floor(math.log10(max_magnitude)), 0)}f}"


def format_interval(interval: list[float | None]) -> str:
    return " to ".join(format_score(bound, signed=True) for bound in interval)


def get_dataset_name(summary: Summary) -> str:
    files = summary["files"]
    return "The table" if not files else files[0] if len(files) == 1 else f"{len(files)} files"


def describe_dataset(summary: Summary) -> str:
    shape = (
        f"{format_count(summary['rows'], 'row')}, {format_count(len(summary['columns']), 'column')}"
    )
    task_description = (
        f'{summary["task"]} of "{summary["target"]}"'
        if summary["target"]
        else summary["task"] or "no target"
    )
    return f"{get_dataset_name(summary)}: {shape}; {task_description}."


def describe_findings(check: CheckSummary) -> str:
    """Describe the count and the columns of the findings in `check`."""
    unit = ISSUE_DESCRIPTIONS[check["kind"]].unit
    if not unit:
        return str(check["examples"][0]["reason"])
    if unit == "column":
        return format_names(check["columns"], max_count=4)
    if unit == "cell" and not check["columns"]:
        return format_count(check["count"], "line")
    location = f" in {format_names(check['columns'], max_count=3)}" if unit == "cell" else ""
    return format_count(check["count"], unit) + location


def describe_suggestions(summary: Summary) -> str:
    """Describe the suggested repairs that await review; empty if there are none."""
    count = sum(check.get("statuses", {}).get("suggested", 0) for check in summary["checks"])
    if not count:
        return ""
    return (
        f"The findings have {format_count(count, 'suggested repair')} that the cleaned table "
        "lacks. To apply any, use --decisions or --accept-above."
    )


def describe_changes(step: StepSummary) -> str:
    """Describe the changes that `step` made; empty if there are none."""
    changes = step.get("changes") or {}
    column_names = step["parameters"].get("columns")
    if column_names and set(changes) == {"drop_column"}:
        return f"dropped {format_names(column_names, max_count=4)}"
    is_imputer = step["method"].startswith("impute.")
    phrases = _ACTION_PHRASES | ({"edit": ("imputed", "missing value")} if is_imputer else {})
    text = ", ".join(
        f"{phrases[action][0]} {format_count(count, phrases[action][1])}"
        for action, count in changes.items()
    )
    return text + describe_scope(step)


def describe_scope(step: StepSummary) -> str:
    is_model_only = step["parameters"].get("model_only") and step.get("changes")
    return " (not in the cleaned table)" if is_model_only else ""


def format_parameters(step: StepSummary) -> str:
    parameters = {key: value for key, value in step["parameters"].items() if key != "columns"}
    if "columns" in step["parameters"] and step["method"] == "delete.columns":
        return format_names(step["parameters"]["columns"])
    return ", ".join(f"{name} = {str(value).lower()}" for name, value in parameters.items())


def describe_outcome(summary: Summary) -> list[str]:
    """Return the verdict, followed by the sentences that support it."""
    score = summary["score"]
    if score is None:
        explanation = "The notices say why." if summary["test"] else "There is no test set."
        return ["Not measured.", explanation, describe_row_changes(summary)]
    sentences = [VERDICT_MESSAGES[score["verdict"]], *_describe_scores(score)]
    if leak_free_score := score.get("without_suspected_leaks"):
        columns, value = leak_free_score["columns"], format_score(leak_free_score["boosting"])
        sentences.append(f"Without {format_names(columns)}, the {score['title']} is {value}.")
    return [*sentences, describe_row_changes(summary), *_suggest_threshold(summary, score)]


def _describe_scores(score: dict[str, Any]) -> Iterator[str]:
    """Describe the test scores: gradient boosting, then any other models behind the verdict."""
    boosting, model_names = score["boosting"], list(score["models"])
    direction = "higher" if score["higher_is_better"] else "lower"
    yield (
        f"On {format_count(score['rows'], 'test row')}, gradient boosting's {score['title']} "
        f"{_describe_change(boosting)} ({direction} is better; a dummy baseline scores "
        f"{format_score(score['guessing'])}).{_describe_interval(boosting)}"
    )
    if (log_loss := boosting.get("log_loss")) and score["metric"] != "log_loss":
        yield f"Its log loss {_describe_change(log_loss)} (lower is better)."
    yield (
        "Before is LightGBM on the raw table, with numbers and dates parsed. After is the same "
        "model on the cleaned training set."
    )
    if model_names != ["boosting"]:
        subject = (
            f"The mean {score['title']} of {len(model_names)} models"
            if len(model_names) > 1
            else f"With {model_names[0]}, the {score['title']}"
        )
        yield f"{subject} {_describe_change(score)}.{_describe_interval(score)}"


def _describe_interval(score: dict[str, Any]) -> str:
    if not any(score["interval"]):  # the predictions are the same before and after
        return ""
    return f" The 95% confidence interval of the change is {format_interval(score['interval'])}."


def _describe_change(score: dict[str, Any]) -> str:
    before, after = format_score(score["before"]), format_score(score["after"])
    return f"stayed at {before}" if before == after else f"went from {before} to {after}"


def describe_row_changes(summary: Summary) -> str:
    """Describe how many training rows were removed or relabelled, and why."""
    counts: Counter[tuple[str, str]] = Counter()
    for step in summary["steps"]:
        reason = _ROW_REASONS.get(step["method"].partition(".")[0], f"by {step['method']}")
        for action, verb in (("drop_row", "removed"), ("relabel", "relabelled")):
            counts[verb, reason] += (step.get("changes") or {}).get(action, 0)
    counts["removed", "for a missing label"] = summary.get("split", {}).get("unlabelled", 0)
    phrases = [f"{count:,} {verb} {reason}" for (verb, reason), count in counts.items() if count]
    if not phrases:
        return "No training row was removed or relabelled."
    return f"Training rows: {', '.join(phrases)}."


def _suggest_threshold(summary: Summary, score: dict[str, Any]) -> Iterator[str]:
    """Suggest a decision threshold if the classes are imbalanced and were not resampled."""
    is_imbalanced = any(
        check["kind"] == "imbalance" and check["count"] for check in summary["checks"]
    )
    is_resampled = any(
        step["method"].startswith("balance.") and step["kept"] for step in summary["steps"]
    )
    classes = [class_scores for class_scores in score.get("classes", ()) if class_scores["rows"]]
    if is_resampled or not (is_imbalanced and classes):
        return
    minority_class = min(classes, key=lambda class_scores: class_scores["rows"])
    instruction = (
        f"Predict it from a probability of {format_score(minority_class['threshold'])}"
        if len(score["classes"]) == 2
        else "Use the class thresholds in the report"
    )
    yield (
        f"Class {format_names([minority_class['class']])} is rare, and was not resampled. "
        f"{instruction}: its recall is then "
        f"{format_percent(minority_class['recall_at_threshold'])} instead of "
        f"{format_percent(minority_class['recall_after'])}."
    )
