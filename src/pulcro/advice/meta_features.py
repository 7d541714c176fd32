"""Computation of a training table's meta-features, which the rules read."""

from functools import cache, partial

import numpy as np
import polars as pl

from pulcro.advice.facts import Attribute, Facts
from pulcro.core.columns import MIXED, ColumnKind, Role, Task
from pulcro.core.duplicates import find_first_duplicate
from pulcro.core.table import Table, to_strings
from pulcro.kernels.information import compute_entropy
from pulcro.methods.transform.codes import list_code_columns
from pulcro.methods.transform.date_parts import list_date_columns
from pulcro.methods.transform.strings import STRINGS

SPARSE_ROW_THRESHOLD = 0.65  # part of the definition of the ontology's `ins_mv_65PP`


def compute_facts(table: Table) -> Facts:
    """Return the facts of the labeled `table`, with default values for the user's preferences."""
    return table.get_cached("facts", lambda: _measure_table(table))


def _measure_table(table: Table) -> Facts:
    feature_names, row_count = table.get_feature_names(MIXED), max(len(table), 1)
    missing_fractions = table.count_missing(feature_names) / max(len(feature_names), 1)
    # Only rows with equal features can be duplicates or contradictions.
    first_indices = find_first_duplicate(table, table.get_equality_key())
    positions = np.flatnonzero(np.bincount(first_indices)[first_indices] > 1)
    repeated = table.take_lazily(positions)
    first_by_features = positions.searchsorted(first_indices[positions])
    target_names = table.get_columns_by_role(Role.TARGET)
    first_by_row, first_record = (
        find_first_duplicate(repeated, [*names, *target_names])
        for names in (table.get_equality_key(), table.get_duplicate_key())
    )
    is_classification = table.task is Task.CLASSIFICATION
    class_counts = np.bincount(table.classes[1]) if is_classification else np.array([row_count])
    is_contradictory = (
        np.isin(first_by_features, first_by_features[first_by_features != first_by_row])
        if is_classification and feature_names
        else np.zeros(0)
    )
    return Facts(
        task=table.task,
        rows=len(table),
        columns=len(feature_names),
        date_columns=len(list_date_columns(table)),
        string_columns=len(table.get_feature_names(STRINGS)) + len(list_code_columns(table)),
        related_columns=sum(bool(table.knowledge.chains.get(name)) for name in feature_names),
        classes=len(class_counts) * is_classification,
        smallest_class=int(class_counts.min()) * is_classification,
        imbalance_ratio=class_counts.max() / class_counts.min(),
        class_entropy=float(compute_entropy(class_counts) / np.log2(len(class_counts)))
        if len(class_counts) > 1
        else 1,
        missing_percent=100 * missing_fractions.sum() / row_count,
        sparse_rows_percent=100 * np.sum(missing_fractions > SPARSE_ROW_THRESHOLD) / row_count,
        duplicate_rows=int(np.sum((first_record != np.arange(len(repeated))) & ~repeated.is_added)),
        contradictory_rows=int(is_contradictory.sum()),
        ordered=bool(table.get_columns_by_role(Role.TIME)),
        attributes=[
            Attribute(
                name,
                column.kind is ColumnKind.NUMBER,
                100 * table.count_empty_cells(name) / row_count,
                cache(partial(_compute_statistics, table[name])),
            )
            for name, column in table.columns.items()
            if column.role is Role.FEATURE and not column.keep
        ],
    )


def _compute_statistics(values: pl.Series) -> dict[str, float]:
    if not values.dtype.is_numeric():
        return {"labelCount": to_strings(values).drop_nulls().n_unique()}
    numbers = values.cast(pl.Float64)
    statistics = {
        "mean": numbers.mean(),
        "median": numbers.median(),
        "minimum": numbers.min(),
        "maximum": numbers.max(),
        "standardDeviation": numbers.std(),
        "firstQuartile": numbers.quantile(0.25, "linear"),
        "thirdQuartile": numbers.quantile(0.75, "linear"),
    }
    return {
        name: value
        for name, value in statistics.items()
        if isinstance(value, float) and np.isfinite(value)
    }
