"""The cells of a row, in the order that helps the user judge a finding on it."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from pulcro.core.columns import NUMBERS, Role
from pulcro.core.table import Table
from pulcro.report.messages import LONG_FRACTION_PATTERN

IDENTIFYING_ROLES = (Role.IDENTIFIER, Role.GROUP, Role.TIME)
QUARTILE_SAMPLE_SIZE = 20_000  # rows from which each column's quartiles are computed


@dataclass(frozen=True)
class ContextCell:
    column: str
    text: str | None
    # the quartiles of a numeric column, if the value is beyond its Tukey fences
    typical_range: tuple[float, float] | None


def list_row_cells(table: Table, positions: list[int]) -> list[list[ContextCell]]:
    """Return each row's cells: identifying ones, then outliers by deviation, then the rest."""
    quartiles = table.get_cached("row context quartiles", lambda: _compute_quartiles(table))
    rows, names = table.take(np.array(positions, np.int64)), list(table.columns)
    deviations = np.zeros((len(rows), len(names)))
    for index, name in enumerate(names):
        if name in quartiles:
            (low, high), values = quartiles[name], rows.to_matrix([name])[:, 0]
            iqr_distances = np.nan_to_num(np.maximum(low - values, values - high) / (high - low))
            deviations[:, index] = np.where(iqr_distances > 1.5, iqr_distances, 0)
    is_identifying = np.array([table.columns[name].role in IDENTIFYING_ROLES for name in names])
    texts = [abbreviate_values(rows, name).to_list() for name in names]
    return [
        [
            ContextCell(
                names[index],
                texts[index][row_index],
                quartiles[names[index]] if row_deviations[index] else None,
            )
            for index in np.lexsort((-row_deviations, ~is_identifying))
        ]
        for row_index, row_deviations in enumerate(deviations)
    ]


def abbreviate_values(table: Table, name: str) -> pl.Series:
    """Return column `name` as strings for display, with long decimal fractions truncated."""
    strings = table.get_strings(name)
    if not table[name].dtype.is_float():
        return strings
    return strings.str.replace(LONG_FRACTION_PATTERN, "${1}\N{HORIZONTAL ELLIPSIS}")


def _compute_quartiles(table: Table) -> dict[str, tuple[float, float]]:
    sample = table.sample_rows(QUARTILE_SAMPLE_SIZE, np.random.default_rng(0))
    quartiles = {
        name: (float(sample[name].quantile(0.25) or 0), float(sample[name].quantile(0.75) or 0))
        for name in sample.get_feature_names(NUMBERS)
    }
    return {name: (low, high) for name, (low, high) in quartiles.items() if low < high}
