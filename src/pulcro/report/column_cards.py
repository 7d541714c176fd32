"""The column cards: statistics before and after cleaning, and a badge for each issue."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from pulcro.errors import format_count
from pulcro.report import narrative
from pulcro.report.geometry import AxisScale, build_histogram_path
from pulcro.report.issue_descriptions import ISSUE_DESCRIPTIONS
from pulcro.report.messages import format_percent
from pulcro.report.summary import ChartData, Summary

MAX_CARDS = 500  # limits the page size; further columns get one table row each
MAX_TABLE_ROWS = 3000


@dataclass(frozen=True)
class ColumnCard:
    column: ChartData
    versions: dict[str, ChartData]  # by title; a single untitled one if nothing changed
    badges: list[tuple[str, str]]  # (CSS class, text)

    @property
    def scale(self) -> AxisScale | None:
        """The axis that all the column's histograms share."""
        histograms = [
            version["histogram"] for version in self.versions.values() if "histogram" in version
        ]
        return (
            AxisScale(
                min(histogram["from"] for histogram in histograms),
                max(histogram["to"] for histogram in histograms),
            )
            if histograms
            else None
        )

    def build_paths(self, version: ChartData) -> tuple[str, str]:
        """Return the SVG paths of the observed values and of the imputed values stacked on them."""
        histogram, counts, scale = version["histogram"], version["histogram"]["counts"], self.scale
        assert scale is not None
        start, stop = scale.to_position(histogram["from"]), scale.to_position(histogram["to"])
        imputed_counts = version.get("fills", {}).get("counts") or [0] * len(counts)
        observed_counts = [
            count - imputed_count
            for count, imputed_count in zip(counts, imputed_counts, strict=True)
        ]
        return (
            build_histogram_path(observed_counts, max(counts), start, stop),
            build_histogram_path(imputed_counts, max(counts), start, stop, observed_counts),
        )

    def iter_statistics(self) -> Iterator[tuple[str, list[str]]]:
        """Yield the title and the text per version of each statistic that any version has."""
        statistics = [_format_statistics(item) for item in self.versions.values()]
        for title in statistics[0]:
            if any(cells := [item[title] for item in statistics]):
                yield title, [cell or "\N{EN DASH}" for cell in cells]


def _format_statistics(version: ChartData) -> dict[str, str]:
    def format_count_field(name: str) -> str:
        return f"{version[name]:,}" if version.get(name) else ""

    def format_statistic(value: float | str | None) -> str:
        if value is None or isinstance(value, str):
            return value or ""
        return format_column_value(value, version)

    def format_rounded_field(name: str) -> str:
        return "" if version.get(name) is None else f"{version[name]:z,.2f}"

    lower_quartile, upper_quartile = version.get("quartiles", (None, None))
    return {
        "Missing": format_count_field("missing") or "0",
        "Unparsed": format_count_field("unread"),
        "Distinct values": format_count_field("levels"),
        "Mean": format_statistic(version.get("mean")),
        "Minimum": format_statistic(version.get("minimum")),
        "Lower quartile": format_statistic(lower_quartile),
        "Median": format_statistic(version.get("median")),
        "Upper quartile": format_statistic(upper_quartile),
        "Maximum": format_statistic(version.get("maximum")),
        "Skewness": format_rounded_field("skewness"),
        "Kurtosis": format_rounded_field("kurtosis"),
    }


def format_column_value(value: float, column: ChartData) -> str:
    """Format `value` with four digits, or more if the column's range is too narrow for four.

    >>> column = {"minimum": 0, "maximum": 7e5}
    >>> [format_column_value(value, column) for value in (1973.2, 180796.06, 0.123456)]
    ['1973', '180,796', '0.1235']
    >>> format_column_value(41.123456, {"minimum": 41.11, "maximum": 41.13})
    '41.1235'
    """
    magnitude, value_range = abs(value), column["maximum"] - column["minimum"]
    digits = 4 + (
        max(math.floor(math.log10(magnitude / value_range)) - 1, 0)
        if magnitude > value_range > 0
        else 0
    )
    if 10_000 <= magnitude < 1e13:
        return f"{value:,.{max(digits, len(f'{magnitude:.0f}'))}g}"
    return f"{value + 0.0:.{digits}g}"


def build_cards(summary: Summary) -> tuple[dict[str, list[ColumnCard]], list[ColumnCard]]:
    """Return the cards to draw, by column type, and the cards to list in a table.

    The target and the columns with badges have priority for the first `MAX_CARDS` cards.
    """
    badges = _build_badges(summary)
    columns = sorted(summary["columns"], key=lambda column: column["role"] != "target")
    all_cards = [
        ColumnCard(profile, _get_versions(profile, summary), badges[profile["name"]])
        for profile in columns
    ]
    priority_order = sorted(
        range(len(all_cards)), key=lambda index: index > 0 and not all_cards[index].badges
    )
    cards_by_type = defaultdict(list)
    for index in sorted(priority_order[:MAX_CARDS]):
        cards_by_type[all_cards[index].column["type"]].append(all_cards[index])
    return dict(cards_by_type), [
        all_cards[index] for index in sorted(priority_order[MAX_CARDS:])[:MAX_TABLE_ROWS]
    ]


def _get_versions(column: ChartData, summary: Summary) -> dict[str, ChartData]:
    raw_profile = column.get("as_read")
    if "cleaned" not in summary:
        return {"As read": raw_profile, "If repaired": column} if raw_profile else {"": column}
    cleaned_profile = summary["cleaned"].get(column["name"])
    return (
        {"Before": raw_profile or column, "After": cleaned_profile}
        if cleaned_profile
        else {"": raw_profile or column}
    )


def _build_badges(summary: Summary) -> dict[str, list[tuple[str, str]]]:
    badges = defaultdict(list)
    missing_counts = {column["name"]: column["missing"] for column in summary["columns"]}
    for check in narrative.list_issues(summary):
        description = ISSUE_DESCRIPTIONS[check["kind"]]
        for name, count in check["by_column"].items():
            text = (
                format_count(count, *description.badge_label)
                if description.unit in ("cell", "row")
                else ""
            )
            if check["kind"] == "missing":
                text = f"{format_percent(missing_counts[name] / summary['rows'])} missing"
            badges[name].append((description.severity, text or description.badge_label[0]))
    for name, column in summary.get("cleaned", {}).items():
        if column["filled"]:
            badges[name].append(("good", f"{column['filled']:,} imputed"))
    for action, text in (("drop_column", "excluded from"), ("rewrite_column", "transformed for")):
        for name in narrative.list_changed_columns(summary["steps"], action):
            badges[name].append(("quiet", f"{text} training"))
    return badges
