"""Chart data for outliers: a histogram of scores, and a projection on two principal components."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pulcro.core.columns import ColumnKind
from pulcro.core.table import FloatArray, IntArray, Mask, Table
from pulcro.diagnosis.chart_data.histogram import HistogramBins, compute_quartiles

BIN_COUNT = 40
IQR_MULTIPLIER = 8  # well beyond the fences, so that the tail is visible
MAX_POINTS = 1500
MAX_COLUMNS = 200
TOP_OUTLIER_COUNT = 50  # flagged rows that the sample always includes


def build_outlier_overview(
    table: Table,
    names: Sequence[str],
    method: str | None,
    scores: FloatArray,
    flagged_rows: IntArray,
    fences: Mapping[str, float] | None,
    visible_score: float = -np.inf,
) -> dict[str, Any]:
    """Return the data of both charts. Without `fences`, only `flagged_rows` need `scores`.

    The histogram shows at least the scores up to `visible_score`.
    """
    is_flagged = np.zeros(len(table), bool)
    is_flagged[flagged_rows] = True
    return {
        "method": method,
        "rows": len(table),
        "flagged": len(flagged_rows),
        "scores": _build_score_histogram(scores, is_flagged, fences, visible_score)
        if fences
        else None,
        "components": project_rows(table, names, is_flagged, scores[is_flagged]),
    }


def _build_score_histogram(
    scores: FloatArray, is_flagged: Mask, metrics: Mapping[str, float], visible_score: float
) -> dict[str, Any]:
    scores = scores.clip(-1e300, 1e300)
    fences = {name: metrics[name] for name in ("lower_fence", "upper_fence")}
    q1, _, q3 = compute_quartiles(scores)
    margin = IQR_MULTIPLIER * (q3 - q1) or np.inf
    limits = [max(scores.min(), q1 - margin), min(scores.max(), max(q3 + margin, visible_score))]
    limits += [max(fence, scores.min()) for fence in fences.values() if np.isfinite(fence)]
    bins = HistogramBins(min(limits), max(limits), BIN_COUNT)
    return (
        bins.build_histogram(scores, scores)
        | {"flagged": bins.count_values(scores[is_flagged])}
        | fences
    )


def project_rows(
    table: Table, names: Sequence[str], is_flagged: Mask, outlier_scores: FloatArray
) -> dict[str, Any] | None:
    """Project rows on the first two principal components of the standardized numeric columns.

    `outlier_scores` ranks the flagged rows. Return None if fewer than two columns vary.
    """
    numeric_names = [name for name in names if table.columns[name].kind is ColumnKind.NUMBER]
    rows = np.arange(len(table))
    if len(rows) > MAX_POINTS:
        top_outliers = np.flatnonzero(is_flagged)[
            np.argsort(-outlier_scores, kind="stable")[:TOP_OUTLIER_COUNT]
        ]
        rows = np.union1d(np.random.default_rng(0).choice(rows, MAX_POINTS, False), top_outliers)
    values = _standardize_columns(table.take_lazily(rows).to_matrix(numeric_names[:MAX_COLUMNS]))
    if values.shape[1] < 2:
        return None
    return project_points(values) | {
        "flagged": np.flatnonzero(is_flagged[rows]).tolist(),
        "other_columns": len(numeric_names[MAX_COLUMNS:]),
    }


def project_points(values: FloatArray) -> dict[str, Any]:
    """Project the centered `values`, of at least two columns, on two principal components."""
    variances, axes = np.linalg.eigh(values.T @ values)
    axes = axes[:, :-3:-1]
    # make signs deterministic
    axes *= np.sign(axes[np.abs(axes).argmax(axis=0), [0, 1]])
    x, y = (values @ axes).round(3).T.tolist()
    return {
        "x": x,
        "y": y,
        "explained": (variances[:-3:-1].clip(0) / variances.sum()).round(4).tolist(),
        "columns": values.shape[1],
    }


def _standardize_columns(values: FloatArray) -> FloatArray:
    """Return z-scores of the non-constant columns, with 0 for missing values."""
    values = values[:, np.fmax.reduce(values) > np.fmin.reduce(values)]
    values /= np.fmax.reduce(np.abs(values))  # avoid overflow in squares
    values = np.nan_to_num(values - np.nanmean(values, axis=0))
    return np.asarray(values / np.maximum(values.std(axis=0), np.finfo(float).tiny))
