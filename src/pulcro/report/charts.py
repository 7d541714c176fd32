"""Chart layouts computed from the summary for the templates. `None` omits a chart."""

from typing import Any

from pulcro.report import narrative
from pulcro.report.geometry import AxisScale, build_histogram_path, build_scatter_path
from pulcro.report.summary import ChartData, Summary

ChartLayout = dict[str, Any]

MAX_CLASSES = 12
MAX_NOISE_CLASSES = 8
MAX_RANKED_FEATURES = 15
MAX_IMPUTED_COLUMNS = 6
SHADE_THRESHOLDS = (0.005, 0.02, 0.05, 0.15)  # thresholds of the noise matrix's color scale


def build_score_chart(score: dict[str, Any]) -> ChartLayout:
    """Lay out bars for the dummy baseline, and for gradient boosting before and after cleaning."""
    values = {
        "Dummy baseline": score["guessing"],
        "Before": score["boosting"]["before"],
        "After": score["boosting"]["after"],
        "Without leak": score.get("without_suspected_leaks", {}).get("boosting"),
    }
    values = {name: value for name, value in values.items() if value is not None}
    return {"bars": values, "scale": AxisScale.from_values([0, *values.values()], 0)}


def build_gain_chart(summary: Summary) -> ChartLayout | None:
    steps = [
        step
        for step in summary["steps"]
        if step["gain"] is not None and None not in (step["interval"] or [None])
    ]
    bounds = [bound for step in steps for bound in step["interval"] or ()]
    return {"steps": steps, "scale": AxisScale.from_values([0, *bounds])} if steps else None


def build_outlier_histogram(distribution: ChartData) -> ChartLayout:
    scale = AxisScale(distribution["from"], distribution["to"])
    counts, outlier_counts = distribution["counts"], distribution["flagged"]
    inlier_counts = [
        count - outlier_count for count, outlier_count in zip(counts, outlier_counts, strict=True)
    ]
    fences = [distribution[name] for name in ("lower_fence", "upper_fence")]
    if fences[0] is not None and fences[0] <= scale.low and not distribution["below"]:
        fences[0] = None  # no score is below the lower fence
    return {
        "scale": scale,
        "primary_path": build_histogram_path(inlier_counts, max(counts)),
        "highlight_path": build_histogram_path(
            outlier_counts, max(counts), base_counts=inlier_counts
        ),
        "fences": [fence for fence in fences if fence is not None],
    }


def build_outlier_scatter(projection: ChartData) -> ChartLayout:
    points, outlier_indices = (
        list(zip(projection["x"], projection["y"], strict=True)),
        set(projection["flagged"]),
    )
    x_scale, y_scale = _make_trimmed_scale(projection["x"]), _make_trimmed_scale(projection["y"])
    is_in_range = (
        x_scale.low <= x <= x_scale.high and y_scale.low <= y <= y_scale.high for x, y in points
    )
    return {
        "primary_path": build_scatter_path(
            (point for index, point in enumerate(points) if index not in outlier_indices),
            x_scale,
            y_scale,
        ),
        "highlight_path": build_scatter_path(
            (points[index] for index in projection["flagged"]), x_scale, y_scale
        ),
        "clipped_count": len(points) - sum(is_in_range),
    }


def _make_trimmed_scale(values: list[float]) -> AxisScale:
    """Return a scale that excludes the extreme `values`, which would compress all others."""
    sorted_values, trim_count = sorted(values), len(values) // 50
    low, high = sorted_values[trim_count], sorted_values[-1 - trim_count]
    margin = (high - low) or float("inf")
    return AxisScale.from_values(
        [value for value in sorted_values if low - margin <= value <= high + margin], 0.03
    )


def build_class_chart(summary: Summary) -> ChartLayout | None:
    """Lay out the sizes of the largest and smallest classes, which show the class imbalance."""
    sizes = summary.get("split", {}).get("classes") or {"before": summary["classes"] or {}}
    before, after = sizes["before"], sizes.get("after")
    if not before:
        return None
    names, half = list(before), MAX_CLASSES // 2
    visible_names = names if len(names) <= MAX_CLASSES else names[:half] + names[-half:]
    return {
        "names": visible_names,
        "omitted_count": len(names) - len(visible_names),
        "before": before,
        "after": None if after == before else after,
        "scale": AxisScale(0, max([*before.values(), *(after or {}).values()])),
    }


def build_noise_matrix(labels: ChartData) -> ChartLayout | None:
    """Lay out the label noise matrix for the classes with the highest noise rates."""
    matrix, class_count = labels["noise"], len(labels["classes"])
    if all(matrix[index][index] in (1, None) for index in range(class_count)):
        return None
    indices = sorted(
        sorted(range(class_count), key=lambda index: matrix[index][index])[:MAX_NOISE_CLASSES]
    )
    return {
        "indices": indices,
        "omitted_count": class_count - len(indices),
        "shades": {
            (i, j): sum(matrix[i][j] >= threshold for threshold in SHADE_THRESHOLDS)
            for i in indices
            for j in indices
        },
    }


def build_feature_ranking(summary: Summary) -> ChartLayout | None:
    """Lay out the scores of the last feature selection step, or else the mutual information."""
    column_names = {column["name"] for column in summary["columns"]}
    column_names.update(narrative.list_changed_columns(summary["steps"], "add_column"))
    step, values = None, (summary["relevance"] or {}).get("shares")
    for candidate in summary["steps"]:
        scores = {
            name: value
            for name, value in candidate.get("measures", {}).items()
            if name in column_names and value is not None
        }
        if narrative.get_family(candidate) == "features" and len(scores) > 1:
            step, values = candidate, scores
    if not values:
        return None
    order = sorted(values, key=lambda name: -values[name])
    return {
        "step": step,
        "bars": {name: values[name] for name in order[:MAX_RANKED_FEATURES]},
        "omitted_count": len(order[MAX_RANKED_FEATURES:]),
        "scale": AxisScale.from_values([0, *values.values()], 0),
        "notes": dict.fromkeys(
            narrative.list_changed_columns(summary["steps"], "drop_column"), "dropped"
        )
        | dict.fromkeys(narrative.list_flagged_columns(summary, "suspected_leak"), "leak?")
        | dict.fromkeys(narrative.list_flagged_columns(summary, "leak"), "leak"),
    }


def build_imputation_charts(summary: Summary) -> list[ChartLayout]:
    """Lay out observed and imputed distributions, each normalized, for the most imputed columns."""
    imputed_columns = sorted(
        (
            (name, column)
            for name, column in summary.get("cleaned", {}).items()
            if "fills" in column
        ),
        key=lambda pair: -pair[1]["filled"],
    )
    charts = []
    for name, column in imputed_columns[:MAX_IMPUTED_COLUMNS]:
        imputed, histogram = column["fills"], column.get("histogram")
        counts = (
            histogram["counts"] if histogram else [item["count"] for item in column["commonest"]]
        )
        observed_total = column["values"] - imputed["values"]
        observed_fractions = [
            (total - count) / observed_total
            for total, count in zip(counts, imputed["counts"], strict=True)
        ]
        imputed_fractions = [count / imputed["values"] for count in imputed["counts"]]
        chart: ChartLayout = {
            "name": name,
            "column": column,
            "observed": observed_fractions,
            "imputed": imputed_fractions,
        }
        if histogram:
            chart |= {
                "primary_path": build_histogram_path(observed_fractions, max(observed_fractions)),
                "highlight_path": build_histogram_path(imputed_fractions, max(imputed_fractions)),
                "scale": AxisScale(histogram["from"], histogram["to"]),
            }
        charts.append(chart)
    return charts
