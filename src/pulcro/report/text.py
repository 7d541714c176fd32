"""The short summary that the terminal prints."""

from collections.abc import Iterator

from pulcro.errors import format_count
from pulcro.report import messages, recommendations, task_outcomes
from pulcro.report.issue_descriptions import ISSUE_DESCRIPTIONS
from pulcro.report.summary import Summary
from pulcro.report.text_layout import escape_control_characters, format_section

MAX_LEAK_REASONS = 3
MAX_NOTICES = 8


def render_summary(summary: Summary, width: int = 100) -> str:
    lines = [
        escape_control_characters(messages.describe_dataset(summary)),
        *format_section("Data quality issues", _describe_issues(summary), width),
        *format_section("Related to the target", task_outcomes.describe_chains(summary), width),
    ]
    if "train" in summary:
        lines += format_section("Cleaning steps", _describe_steps(summary), width)
        title, sentences = task_outcomes.describe_outcome(summary)
        lines += format_section(title, [("", text) for text in sentences], width)
    cases = summary.get("cases")
    if cases and summary.get("mode") != "auto":  # the search has measured what they estimate
        advice_lines = recommendations.iter_text_lines(cases)
        lines += format_section("Advice from past cases", advice_lines, width)
    notices = summary["notices"]
    if len(notices) > MAX_NOTICES:
        notices = [*notices[:MAX_NOTICES], f"The report has {len(notices) - MAX_NOTICES} more."]
    return "\n".join(lines + format_section("Notices", [("", text) for text in notices], width))


def _describe_issues(summary: Summary) -> Iterator[tuple[str, str]]:
    issues = [check for check in summary["checks"] if check["status"] == "found"]
    for check in issues:
        description = ISSUE_DESCRIPTIONS[check["kind"]]
        yield (
            description.title,
            messages.describe_findings(check)
            + f". {description.advice}" * (check["kind"] == "suspected_leak"),
        )
        if check["kind"] == "suspected_leak":
            # The evidence, with the score with and without. Several columns may share one reason.
            columns_by_reason = {item["reason"]: item["column"] for item in check["examples"][::-1]}
            for reason, name in list(reversed(columns_by_reason.items()))[:MAX_LEAK_REASONS]:
                yield "", f"{name}: {reason}"
    if not issues:
        yield "", "The checks that ran found no issues."
    skipped_kinds = [
        check["kind"]
        for check in summary["checks"]
        if check["status"] == "not run" and check["applies"]
    ]
    if skipped_kinds:
        yield (
            "Not checked",
            "; ".join(ISSUE_DESCRIPTIONS[kind].title.lower() for kind in skipped_kinds),
        )


def _describe_steps(summary: Summary) -> Iterator[tuple[str, str]]:
    kept_gains = [step["gain"] for step in summary["steps"] if step["kept"]]
    for step in summary["steps"]:
        if changes := messages.describe_changes(step):
            label = "joint gain" if kept_gains.count(step["gain"]) > 1 else "gain"
            gain = (
                f" ({label} {messages.format_score(step['gain'], signed=True)})"
                if step["gain"]
                else ""
            )
            yield step["method"], changes + gain
    applied_methods = {step["method"] for step in summary["steps"] if step["kept"]}
    if rejected_methods := dict.fromkeys(
        step["method"] for step in summary["steps"] if step["method"] not in applied_methods
    ):
        yield "Tried, rejected", ", ".join(rejected_methods)
    if suggestions := messages.describe_suggestions(summary):
        yield "Suggested", suggestions
    train = summary["train"]
    shape = f"{format_count(train['rows'], 'row')} and {format_count(train['columns'], 'column')}"
    yield "Training set", shape
