"""The report of a validation: text for the terminal, a section for the app, and a page."""

from typing import Any

from markupsafe import Markup

from pulcro.errors import format_count, format_names
from pulcro.report import html
from pulcro.report.geometry import AxisScale, build_histogram_path
from pulcro.report.text_layout import escape_control_characters, format_section
from pulcro.report.validation_summary import ValidationSummary
from pulcro.validation.findings import Severity, format_number, format_rate

MAX_TEXT_FINDINGS = 12
MAX_TEXT_CHARTS = 4
MAX_TEXT_ROW_CHECKS = 5
MAX_LISTED_FINDINGS = 100
MAX_CARDS = 60
MAX_TEXT_CATEGORY_LENGTH = 16
_BLOCKS = " ▁▂▃▄▅▆▇█"


def describe_verdict(summary: ValidationSummary) -> str:
    errors = [item for item in summary["findings"] if item["severity"] == Severity.ERROR]
    warning_count, rows = (
        len(summary["findings"]) - len(errors),
        format_count(summary["rows"], "row"),
    )
    if not errors:
        suffix = f", with {format_count(warning_count, 'warning')}" * bool(warning_count)
        return f"Passed: {rows}{suffix}."
    names = dict.fromkeys(item["column"] for item in errors if item["column"] is not None)
    suffix = f" in {format_names(names, max_count=4)}" * bool(names)
    return f"Failed: {rows}, with {format_count(len(errors), 'error')}{suffix}."


def describe_rejected_rows(summary: ValidationSummary) -> str:
    count = summary["rejected_rows"]
    return (
        f"{format_count(count, 'row')} ({format_rate(count / summary['rows'])}) "
        f"{'fails' if count == 1 else 'fail'} a row check"
    )


def render_text(summary: ValidationSummary, width: int = 100) -> str:
    lines = [escape_control_characters(describe_verdict(summary))]
    for severity, title in (Severity.ERROR, "Errors"), (Severity.WARNING, "Warnings"):
        pairs = [
            (f["kind"], f["message"]) for f in summary["findings"] if f["severity"] == severity
        ]
        lines += format_section(title, _truncate_pairs(pairs, MAX_TEXT_FINDINGS), width)
    changed_columns = [column for column in summary["columns"] if column["severity"]]
    for column in changed_columns[:MAX_TEXT_CHARTS]:
        lines += _format_distributions(column)
    if summary["rejected_rows"]:
        pairs = [
            (format_count(check["rows"], "row"), f"{check['column']}: {check['reason']}")
            for check in summary["row_checks"]
        ]
        title = describe_rejected_rows(summary)
        lines += format_section(title, _truncate_pairs(pairs, MAX_TEXT_ROW_CHECKS), width)
    skipped = [f"{', '.join(s['kinds'])}. {s['reason']}" for s in summary["skipped_checks"]]
    lines += format_section("Not checked", [("", text) for text in skipped], width)
    lines += format_section("Notices", [("", text) for text in summary["notices"]], width)
    return "\n".join(lines)


def _truncate_pairs(pairs: list[tuple[str, str]], max_count: int) -> list[tuple[str, str]]:
    omitted_count = len(pairs) - max_count
    return pairs[:max_count] + [("", f"The report has {omitted_count:,} more.")] * (
        omitted_count > 0
    )


def _format_distributions(column: dict[str, Any]) -> list[str]:
    """Return one line for the training rows and one for the batch, on a common scale."""
    lines = ["", column["name"]]
    for side in ("training", "batch"):
        parts = []
        if histogram := column.get("histogram"):
            max_share = max(histogram[side]) or 1
            blocks = (_BLOCKS[-int(-8 * share // max_share)] for share in histogram[side])
            parts += [f"|{''.join(blocks)}|", f"median {format_median(column, side)}"]
        for item in column.get("categories") or column.get("formats") or ():
            parts.append(f"{item['value'][:MAX_TEXT_CATEGORY_LENGTH]} {item[side]:>4.0%}")
        if (rate := column["missing"][side]) is not None:
            parts.append(f"missing {format_rate(rate)}")
        lines += [f"  {side:<10}{'  '.join(parts)}"] * bool(parts)
    if histogram := column.get("histogram"):
        low, high = format_bounds(column)
        lines.append(f"{'':<12}{low} {high:>{max(len(histogram['batch']) + 1 - len(low), 0)}}")
    return [escape_control_characters(line) for line in lines]


def format_median(column: dict[str, Any], side: str) -> str:
    median = column["median"][side]
    return "none" if median is None else format_number(median, column["kind"] == "date")


def format_bounds(column: dict[str, Any]) -> tuple[str, str]:
    low, high = column["histogram"]["from"], column["histogram"]["to"]
    if low % 1 == 0.5 == high % 1:  # bin edges of an integer column
        low, high = low + 0.5, high - 0.5
    is_date = column["kind"] == "date"
    return format_number(low, is_date), format_number(high, is_date)


def build_histogram_chart(column: dict[str, Any]) -> dict[str, Any]:
    histogram = column["histogram"]
    return {
        "scale": AxisScale(histogram["from"], histogram["to"]),
        **{
            side: build_histogram_path(histogram[side], max(histogram[side]) or 1)
            for side in ("training", "batch")
        },
    }


def render_section(summary: ValidationSummary) -> Markup:
    """Render `summary` with its own h2 headings, and no script, link or inline style."""
    return html.render_template(
        "validation.html",
        summary=summary,
        verdict=describe_verdict(summary),
        describe_rejected_rows=describe_rejected_rows,
        build_histogram_chart=build_histogram_chart,
        format_bounds=format_bounds,
        format_median=format_median,
        format_rate=format_rate,
        max_findings=MAX_LISTED_FINDINGS,
        max_cards=MAX_CARDS,
    )


def render_page(summary: ValidationSummary) -> str:
    """Render `summary` as a complete HTML page."""
    return str(
        html.render_template(
            "validation_page.html",
            summary=summary,
            section=render_section(summary),
            stylesheet=Markup(html.stylesheet()),
        )
    )
