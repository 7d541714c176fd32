"""Chart data for the target: class counts, and each feature's mutual information with it."""

from typing import Any

import numpy as np
import polars as pl

from pulcro.core.columns import MIXED, Task
from pulcro.core.table import IntArray, Table, to_strings
from pulcro.diagnosis.identifiers import sample_row_indices

SAMPLE_SIZE = 5000
MAX_CELLS = 500_000
MIN_ROWS = 30
MAX_BINS = 10


def count_classes(labels: pl.Series) -> dict[str, int]:
    """Return the row count of each class, in descending order."""
    counts = labels.drop_nulls().rename("class").value_counts()
    counts = counts.sort("count", "class", descending=[True, False])
    return dict(zip(to_strings(counts["class"]), counts["count"], strict=True))


def compute_relevance(table: Table) -> dict[str, Any] | None:
    """Return each feature's bias-corrected mutual information, divided by the target's entropy."""
    names = table.get_feature_names(MIXED)
    if table.target is None or not names or table.labels.count() < MIN_ROWS:
        return None
    rows = np.flatnonzero(table.labels.is_not_null().to_numpy())
    max_rows = int(np.clip(MAX_CELLS // len(names), 500, SAMPLE_SIZE))
    rows = rows[sample_row_indices(len(rows), max_rows)]
    sample, bin_count = table.take_lazily(rows), int(np.clip((len(rows) / 5) ** 0.5, 2, MAX_BINS))
    labels = sample.labels
    target = _discretize_column(
        to_strings(labels) if table.task is Task.CLASSIFICATION else labels, bin_count
    )
    target_entropy, class_count = _compute_entropy(target)
    if class_count < 2:
        return None
    scores = {}
    for name in names:
        codes = _discretize_column(sample[name], bin_count)
        feature_entropy, category_count = _compute_entropy(codes)
        mutual_information = (
            feature_entropy
            + target_entropy
            - _compute_entropy(codes * (target.max() + 1) + target)[0]
        )
        bias = (category_count - 1) * (class_count - 1) / (2 * len(rows))  # Miller 1955
        scores[name] = round(max(mutual_information - bias, 0) / target_entropy, 4)
    return {"rows": len(rows), "shares": dict(sorted(scores.items(), key=lambda item: -item[1]))}


def _discretize_column(column: pl.Series, bin_count: int) -> IntArray:
    """Encode numbers as equal-frequency bins, and categories with the rare ones pooled.

    Missing values get code 0.
    """
    if not column.dtype.is_numeric():
        codes = column.rank("dense").fill_null(0).cast(pl.Int64).to_numpy()
        frequency_ranks = np.argsort(np.argsort(-np.bincount(codes)[1:], kind="stable"))
        return np.asarray(np.append(0, 1 + np.minimum(frequency_ranks, 2 * bin_count))[codes])
    values = column.cast(pl.Float64).to_numpy()
    sorted_values = np.sort(values)[: column.count()]
    quantiles = (
        sorted_values[len(sorted_values) * np.arange(bin_count) // bin_count]
        if len(sorted_values)
        else sorted_values
    )
    # A value that spans several quantiles gets its own bin.
    tied_quantiles = quantiles[1:][quantiles[1:] == quantiles[:-1]]
    edges = np.union1d(quantiles, np.nextafter(tied_quantiles, np.inf))
    return np.where(np.isnan(values), 0, np.searchsorted(edges, values, "right"))


def _compute_entropy(codes: IntArray) -> tuple[float, int]:
    """Return the entropy of `codes` in nats, and the number of distinct codes."""
    counts = np.bincount(codes)
    probabilities = counts[counts > 0] / len(codes)
    return float(-probabilities @ np.log(probabilities)), len(probabilities)
