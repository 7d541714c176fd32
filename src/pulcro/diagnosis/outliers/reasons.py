"""The cells that make an outlier unusual, in words."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from pulcro.algorithms.rounding import to_numbers
from pulcro.core.table import FloatArray, IntArray, Table
from pulcro.diagnosis.outliers.model import THRESHOLD, OutlierModel, RowScores, fill_missing
from pulcro.errors import join_phrases

_MAX_CELLS = 3
_MIN_FRACTION = 0.4  # of the largest effect, for another cell to be named
_TYPICAL_QUANTILES = (0.05, 0.95)
_MAX_TEXT_LENGTH = 40


@dataclass(frozen=True)
class OutlierExplainer:
    """Explains the outliers `rows`. Each value that it quotes is a cell of the table."""

    model: OutlierModel
    rows: Table

    def explain_rows(self) -> Iterator[tuple[str, str]]:
        """Yield each row's most unusual column, and the reason."""
        for row in range(len(self.rows)):
            extreme, unexpected = self.scores.extreme[row], self.scores.unexpected[row]
            if (extreme > THRESHOLD).any():
                yield self.explain_extreme(row)
            elif (unexpected > THRESHOLD).any():
                yield self.explain_unexpected(row, int(np.nanargmax(unexpected)))
            else:
                yield self.explain_isolated(row)

    def explain_extreme(self, row: int) -> tuple[str, str]:
        scores, numeric_names = (
            np.nan_to_num(self.scores.extreme[row]),
            [*self.model.encoder.scales],
        )
        names = [
            numeric_names[i] for i in np.argsort(-scores, kind="stable") if scores[i] > THRESHOLD
        ]
        sentences = []
        for name in names[:_MAX_CELLS]:
            positions, _ = self.sort_sample(name)
            typical_rows = positions[[int(q * len(positions)) for q in _TYPICAL_QUANTILES]]
            typical_range = self.format_range(name, typical_rows)
            sentences.append(
                f"{self.format_cell(name, row)}, while most rows have {typical_range}."
            )
        if len(names) > _MAX_CELLS:
            sentences.append(f"In all, {len(names):,} of its cells are extreme.")
        return names[0], " ".join(sentences)

    def explain_unexpected(self, row: int, index: int) -> tuple[str, str]:
        name, regression = self.design_names[index], self.model.regression
        design, prediction = self.scores.design[row], self.scores.predictions[row, index]
        # A predictor counts by its usual effect, or by its effect in this row if that is larger.
        sizes = np.maximum(np.abs(design - regression.means), np.sqrt(regression.variances))
        predictors = self.rank_columns(sizes * np.abs(regression.coefficients[:, index]))
        positions, sorted_scores = self.sort_sample(name)
        expected_row = positions[np.abs(sorted_scores - prediction).argmin()]
        context = join_phrases([self.format_cell(other, row) for other in predictors])
        return name, (
            f"{self.format_cell(name, row)}, but about "
            f"{_format_value(self.model.sample, name, expected_row)} is expected where {context}."
        )

    def explain_isolated(self, row: int) -> tuple[str, str]:
        neighbors = self.neighbors[row]
        differences = self.scores.design[row] - self.model.reference.points[neighbors]
        # Mostly by how far each cell lies outside the range of the neighbors.
        gaps = np.maximum(differences.min(axis=0), -differences.max(axis=0)).clip(0)
        names = self.rank_columns(gaps + 0.2 * np.abs(differences).mean(axis=0))
        cells = join_phrases([self.format_cell(name, row) for name in names])
        ranges = join_phrases([self.format_range(name, neighbors) for name in names])
        return names[0], f"{cells}, while the most similar rows have {ranges}."

    @cached_property
    def scores(self) -> RowScores:
        return self.model.score_rows(self.rows)

    @cached_property
    def neighbors(self) -> IntArray:
        points = fill_missing(self.scores.design, self.scores.predictions)
        return self.model.reference.find_neighbors(points, self.rows.ids)[0]

    @cached_property
    def design_names(self) -> list[str]:
        return self.model.encoder.list_design_names()

    def rank_columns(self, effects: FloatArray) -> list[str]:
        """Return the table columns with the largest `effects`, which are by design column."""
        effects = np.nan_to_num(effects, nan=-1)
        indices = np.argsort(-effects, kind="stable")
        indices = indices[effects[indices] >= min(_MIN_FRACTION * effects.max(), effects.max())]
        return list(dict.fromkeys(self.design_names[index] for index in indices))[:_MAX_CELLS]

    def sort_sample(self, name: str) -> tuple[IntArray, FloatArray]:
        """Return the sample's rows that have column `name`, sorted by it, and their z-scores."""

        def sort_column() -> tuple[IntArray, FloatArray]:
            values = to_numbers(self.model.sample[name])
            positions = np.argsort(values, kind="stable")[: self.model.sample[name].count()]
            return positions, self.model.encoder.scales[name].transform(values[positions])

        return self.model.sample.get_cached(("sorted", name), sort_column)

    def format_cell(self, name: str, row: int) -> str:
        return f'"{name}" is {_format_value(self.rows, name, row)}'

    def format_range(self, name: str, positions: IntArray) -> str:
        """Format the range or the most frequent category of the sample's cells at `positions`."""
        sample = self.model.sample
        cells = [(sample[name][int(p)], p) for p in positions]
        cells = sorted(cell for cell in cells if cell[0] is not None)
        if not cells:
            return "no value"
        if name in self.model.encoder.categories:
            values = [value for value, _ in cells]
            return _format_value(sample, name, max(cells, key=lambda c: values.count(c[0]))[1])
        return " to ".join(dict.fromkeys(_format_value(sample, name, cells[i][1]) for i in (0, -1)))


def _format_value(table: Table, name: str, row: int) -> str:
    value = table[name][int(row)]
    if value is None:
        return "missing"
    if isinstance(value, float):
        return f"{value:.6g}" if abs(value) < 1e6 else f"{value:.15g}"
    if table[name].dtype == pl.String:
        return f'"{value[:_MAX_TEXT_LENGTH]}{"..." * (len(value) > _MAX_TEXT_LENGTH)}"'
    return str(value)
