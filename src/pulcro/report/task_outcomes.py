"""Text and chart layouts for clustering, association rules and a knowledge file's relations."""

from collections.abc import Iterator

from pulcro.errors import format_count, format_names
from pulcro.report import messages
from pulcro.report.geometry import AxisScale, build_scatter_path
from pulcro.report.summary import ChartData, Summary

MAX_CHARTED_ITEMS = 5
MAX_PRINTED_CHAINS = 5
_STABILITY_VERDICTS = {
    "good": "The clusters are more stable after cleaning.",
    "quiet": "The clusters are about as stable as before cleaning.",
    "warn": "The clusters are less stable than before cleaning.",
}


def describe_outcome(summary: Summary) -> tuple[str, list[str]]:
    """Return the title and the sentences of the section on the result. The first is the verdict."""
    row_changes = messages.describe_row_changes(summary)
    if "clustering" in summary:
        return "Stability of the clusters", [*_describe_stability(summary), row_changes]
    if "association" in summary:
        return "Items", [*_describe_items(summary["association"]), row_changes]
    return "Effect on the test score", messages.describe_outcome(summary)


def classify_stability(summary: Summary) -> str:
    """Return the CSS class for the change in stability."""
    low, high = (summary.get("clustering") or {}).get("interval", (0, 0))
    return "good" if low > 0 else "warn" if high < 0 else "quiet"


def _describe_stability(summary: Summary) -> Iterator[str]:
    if not (clustering := summary["clustering"]):
        yield from ("Not measured.", "The notices say why.")
        return
    counts = [entry["clusters"] for entry in clustering["by_count"]]
    yield _STABILITY_VERDICTS[tone := classify_stability(summary)]
    yield (
        f"Two runs of k-means on different rows agree with an adjusted Rand index of "
        f"{clustering['after']:.2f}, against {clustering['before']:.2f} on the raw table "
        f"(mean over {counts[0]} to {counts[-1]} clusters; 1 is full agreement)."
    )
    if tone == "warn":
        yield (
            "Errors, outliers and repeated columns can form stable clusters of their own, so "
            "compare the two projections in the report."
        )


def _describe_items(items: list[ChartData]) -> Iterator[str]:
    known_fractions = {item["column"]: item["known"] for item in items}
    yield f"{format_count(len(items), 'item')} from {format_count(len(known_fractions), 'column')}."
    incomplete_names = sorted(
        (name for name, fraction in known_fractions.items() if fraction < 1),
        key=known_fractions.__getitem__,
    )
    if incomplete_names:
        yield (
            "A missing cell gives no item, which lowers the support of itemsets from "
            f"{format_names(incomplete_names, max_count=3)}."
        )


def describe_chains(summary: Summary) -> Iterator[tuple[str, str]]:
    """Yield (label, text) pairs on the features that are closest to the target."""
    entries = [entry for entry in summary.get("chains", ()) if entry["length"]]
    for entry in entries[:MAX_PRINTED_CHAINS]:
        yield "", f"{entry['column']}: {entry['chain']}."
    if omitted_count := len(entries[MAX_PRINTED_CHAINS:]):
        yield "", f"The report has {omitted_count:,} more."


def build_cluster_scatter(projection: ChartData, labels: list[int]) -> dict[int, str]:
    """Return an SVG path for each cluster. The axes span all points, so that outliers show."""
    x_scale, y_scale = (AxisScale.from_values(projection[axis], 0.03) for axis in "xy")
    points = list(zip(projection["x"], projection["y"], labels, strict=True))
    return {
        cluster: build_scatter_path(
            ((x, y) for x, y, label in points if label == cluster), x_scale, y_scale
        )
        for cluster in sorted(set(labels))
    }


def list_frequent_items(summary: Summary) -> list[ChartData]:
    return sorted(summary["association"], key=lambda item: -item["support"])[:MAX_CHARTED_ITEMS]
