"""Correlated columns. A valid large value is large in all of them; a scale error, in only one."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from pulcro.core.table import FloatArray, Table

MAX_CORRELATED_COLUMNS, MIN_CORRELATION = 5, 0.4  # per column; the correlation is by rank
MIN_ROWS = 60


@dataclass(frozen=True)
class CorrelatedColumn:
    """A linear fit from the log magnitude of column `name` to that of the modeled column."""

    name: str
    floor: float  # added to the magnitudes, so that zero has a logarithm
    slope: float
    offset: float


def find_correlated_columns(
    train: Table, names: list[str], query_names: list[str]
) -> dict[str, list[CorrelatedColumn]]:
    """Return, for each of `query_names`, the columns in `names` that best predict its magnitude."""
    if not query_names or len(train) < MIN_ROWS:
        return {}
    rows = train.select(names).sample_rows(2000, np.random.default_rng(0))
    magnitudes = np.abs(rows.to_matrix(names))
    ranks = rows.to_numbered_frame(names).select(pl.all().abs().rank()).to_numpy()
    is_observed = ~np.isnan(ranks)
    ranks = np.where(is_observed, ranks - (is_observed.sum(axis=0) + 1) / 2, 0)
    ranks /= np.maximum(np.linalg.norm(ranks, axis=0), 1e-9)
    index_by_name = {name: index for index, name in enumerate(names)}
    # Rounded, so that the order of summation cannot break a tie.
    correlation_matrix = (ranks[:, [index_by_name[name] for name in query_names]].T @ ranks).round(
        6
    )
    correlated_by_name = {}
    for name, correlations in zip(query_names, correlation_matrix, strict=True):
        correlations[index_by_name[name]] = 0
        top_indices = np.argsort(-correlations, kind="stable")[:MAX_CORRELATED_COLUMNS]
        top_indices = top_indices[
            correlations[top_indices]
            >= max(MIN_CORRELATION, 1 - 3 * (1 - correlations[top_indices[0]]))
        ]
        fits = (
            _fit_quantile_line(
                names[index], magnitudes[:, index], magnitudes[:, index_by_name[name]]
            )
            for index in top_indices
        )
        correlated_by_name[name] = [column for column in fits if column]
    return correlated_by_name


def _fit_quantile_line(
    name: str, predictor: FloatArray, response: FloatArray
) -> CorrelatedColumn | None:
    """Fit a line through matching quantiles, which is robust to scale errors and noise."""
    is_positive = (response > 0) & (predictor > 0)
    if is_positive.sum() < MIN_ROWS / 2:
        return None
    quantile_indices = np.rint(np.array([0.05, 0.3, 0.6, 0.95]) * (is_positive.sum() - 1)).astype(
        int
    )
    floor, *predictor_quantiles = np.sort(predictor[is_positive])[quantile_indices]
    x = np.log10(np.add(predictor_quantiles, floor))
    y = np.log10(np.sort(response[is_positive])[quantile_indices[1:]])
    if x[-1] - x[0] < 0.1:
        return None
    slope = (y[-1] - y[0]) / (x[-1] - x[0])
    return CorrelatedColumn(name, float(floor), float(slope), float(y[1] - slope * x[1]))


def predict_log_magnitudes(
    correlated_columns: Sequence[CorrelatedColumn], rows: Table, indices: np.ndarray
) -> FloatArray:
    """Return the log magnitudes that `correlated_columns` predict at `indices`, or NaN."""
    available_columns = [column for column in correlated_columns if column.name in rows.columns]
    if not available_columns:
        return np.full(len(indices), np.nan)
    magnitudes = np.abs(
        rows.select(column.name for column in available_columns)
        .take(indices)
        .to_matrix(column.name for column in available_columns)
    )
    floors, slopes, offsets = np.array(
        [(column.floor, column.slope, column.offset) for column in available_columns]
    ).T
    predictions = np.sort(slopes * np.log10(magnitudes + floors) + offsets, axis=1)
    # The upper median, so that an error in one correlated column cannot flag a valid value.
    median_indices = (~np.isnan(predictions)).sum(axis=1) // 2
    return np.asarray(predictions[np.arange(len(predictions)), median_indices])
