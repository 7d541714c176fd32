"""Summary statistics of each column: raw, repaired and after cleaning."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from pulcro.core.columns import ColumnKind
from pulcro.core.table import FloatArray, IntArray, Mask, Table, to_strings
from pulcro.diagnosis.chart_data.histogram import HistogramBins, compute_quartiles
from pulcro.diagnosis.identifiers import sample_row_indices

# Distributions use a sample. Missing counts, extremes and out-of-range counts are exact.
SAMPLE_SIZE = 100_000
TOP_CATEGORY_COUNT = 5
MAX_VALUE_LENGTH = 60  # in characters

ColumnStatistics = dict[str, Any]


def profile_columns(
    repaired_table: Table, raw_table: Table, missing_counts: Mapping[str, int]
) -> list[ColumnStatistics]:
    """Return statistics of each repaired column, with `as_read` on the same bins if it changed."""
    rows, columns = sample_row_indices(len(repaired_table), SAMPLE_SIZE), []
    for name, column in repaired_table.columns.items():
        statistics: ColumnStatistics = {
            "name": name,
            "type": column.kind,
            "role": column.role,
            "missing": missing_counts[name],
            "infinite": count_infinite_cells(raw_table.unparsed.get(name)),
        } | _describe_column(repaired_table, name, rows)
        if name in raw_table.unparsed or (
            column.kind is not ColumnKind.TEXT
            and _is_column_changed(raw_table, repaired_table, name)
        ):
            histogram = statistics.get("histogram")
            bins = histogram and HistogramBins(
                histogram["from"], histogram["to"], len(histogram["counts"])
            )
            statistics["as_read"] = count_missing_and_unparsed(raw_table, name) | _describe_column(
                raw_table, name, rows, bins
            )
        columns.append(statistics)
    return columns


def profile_cleaned_columns(
    cleaned_table: Table, imputed_rows: Mapping[str, IntArray]
) -> dict[str, ColumnStatistics]:
    """Return statistics of the columns in `imputed_rows`, which maps each to its imputed rows."""
    rows, columns = sample_row_indices(len(cleaned_table), SAMPLE_SIZE), {}
    for name, indices in imputed_rows.items():
        is_imputed = np.zeros(len(cleaned_table), bool)
        is_imputed[indices] = True
        statistics = _describe_column(
            cleaned_table, name, rows, is_imputed=is_imputed if len(indices) else None
        )
        columns[name] = (
            count_missing_and_unparsed(cleaned_table, name)
            | {"filled": int(is_imputed.sum())}
            | statistics
        )
    return columns


def _is_column_changed(raw_table: Table, repaired_table: Table, name: str) -> bool:
    return raw_table[name] is not repaired_table[name] and not raw_table[name].equals(
        repaired_table[name]
    )


def count_missing_and_unparsed(table: Table, name: str) -> ColumnStatistics:
    unparsed_count = table.unparsed[name].count() if name in table.unparsed else 0
    return {"missing": table[name].null_count() - unparsed_count, "unread": unparsed_count}


def count_infinite_cells(unparsed: pl.Series | None) -> int:
    if unparsed is None:
        return 0
    return int(unparsed.str.strip_chars().cast(pl.Float64, strict=False).is_infinite().sum())


def _describe_column(
    table: Table,
    name: str,
    rows: IntArray,
    bins: HistogramBins | None = None,
    is_imputed: Mask | None = None,
) -> ColumnStatistics:
    """Return statistics of column `name` on the sample `rows`. `is_imputed` covers all rows."""
    column, kind = table[name], table.columns[name].kind
    if not column.count():
        return {}
    if kind is ColumnKind.NUMBER:
        return _describe_numbers(column.cast(pl.Float64).to_numpy(), rows, bins, is_imputed)
    if kind is ColumnKind.DATE:
        return _describe_dates(column, rows)
    if kind is ColumnKind.CATEGORY:
        return _describe_categories(column[rows], None if is_imputed is None else is_imputed[rows])
    return {"first": to_strings(column.drop_nulls().head(3)).str.head(MAX_VALUE_LENGTH).to_list()}


def _describe_numbers(
    column: FloatArray, rows: IntArray, bins: HistogramBins | None, is_imputed: Mask | None
) -> ColumnStatistics:
    sample = column[rows]
    is_present = ~np.isnan(sample)
    values = sample[is_present]
    if not len(values):
        return {}
    q1, median, q3 = compute_quartiles(values)
    statistics: ColumnStatistics = {
        "minimum": np.nanmin(column),
        "median": median,
        "maximum": np.nanmax(column),
    }
    statistics |= {"quartiles": [q1, q3], "values": len(values)} | _compute_moments(values, median)
    if (
        is_imputed is not None
        and (imputed_mask := is_imputed[rows][is_present]).any()
        and not imputed_mask.all()
    ):
        observed_values, imputed_values = values[~imputed_mask], values[imputed_mask]
        q1, median, q3 = compute_quartiles(observed_values)
        # Use the observed quartiles, because imputed values would narrow the range.
        bins = HistogramBins.from_quartiles(column, q1, q3)
        statistics["fills"] = {
            "values": len(imputed_values),
            "counts": bins.count_values(imputed_values),
            "median": compute_quartiles(imputed_values)[1],
            "observed_median": median,
        }
    bins = bins or HistogramBins.from_quartiles(column, q1, q3)
    return statistics | {"histogram": bins.build_histogram(values, column)}


def _compute_moments(values: FloatArray, median: float) -> ColumnStatistics:
    """Return the moments, with skewness and excess kurtosis bias-corrected as in Excel."""
    deviations = values / 2 - median / 2
    n, scale = len(values), float(np.abs(deviations).max())
    if not scale:
        return {"mean": median, "deviation": 0.0, "skewness": None, "kurtosis": None}
    deviations /= scale  # avoid overflow in fourth powers
    center = float(deviations.mean())
    deviations -= center
    squares = deviations * deviations
    variance = float(squares.mean())
    skew = float((squares * deviations).mean()) / variance**1.5
    excess_kurtosis = float((squares * squares).mean()) / variance**2 - 3
    return {
        "mean": 2 * (median / 2 + scale * center),
        "deviation": 2 * (scale * (variance * n / (n - 1)) ** 0.5),
        "skewness": skew * (n * (n - 1)) ** 0.5 / (n - 2) if n > 2 else None,
        "kurtosis": ((n + 1) * excess_kurtosis + 6) * (n - 1) / ((n - 2) * (n - 3))
        if n > 3
        else None,
    }


def _describe_dates(column: pl.Series, rows: IntArray) -> ColumnStatistics:
    timestamps = column.to_physical().cast(pl.Float64).to_numpy()
    extreme_indices = np.array([np.nanargmin(timestamps), np.nanargmax(timestamps)])
    earliest, latest = to_strings(column[extreme_indices])
    return {
        "minimum": earliest,
        "maximum": latest,
        "timeline": HistogramBins(*timestamps[extreme_indices]).count_values(timestamps[rows]),
    }


def _describe_categories(column: pl.Series, is_imputed: Mask | None) -> ColumnStatistics:
    counts = column.drop_nulls().rename("level").value_counts()
    top_categories = counts.sort("count", "level", descending=[True, False]).head(
        TOP_CATEGORY_COUNT
    )
    statistics: ColumnStatistics = {
        "levels": len(counts),
        "values": column.count(),
        "commonest": top_categories.with_columns(
            pl.col("level").str.head(MAX_VALUE_LENGTH)
        ).to_dicts(),
    }
    if (
        is_imputed is not None
        and 0 < len(imputed_values := column.filter(is_imputed).drop_nulls()) < column.count()
    ):
        imputed_counts = [
            int((imputed_values == category).sum()) for category in top_categories["level"]
        ]
        statistics["fills"] = {"values": len(imputed_values), "counts": imputed_counts}
    return statistics
