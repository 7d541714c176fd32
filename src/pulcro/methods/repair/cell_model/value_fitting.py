"""Fit each column's values and the error channel, without the rest of the row."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from pulcro.core.columns import ColumnKind, Role
from pulcro.core.table import FloatArray, Table
from pulcro.methods.repair.cell_model.channel import Channel, ValueWeights, fit_channel
from pulcro.methods.repair.cell_model.columns import (
    CodedColumn,
    format_cells,
    link_values,
    mask_blanked,
)
from pulcro.methods.repair.cell_model.edits import Edit, EditKind
from pulcro.methods.repair.cell_model.formats import (
    extract_shapes,
    find_fixed_shape,
)
from pulcro.methods.repair.cell_model.noise import (
    estimate_foreign_values,
    estimate_numeric_noise,
    estimate_rare_categories,
)
from pulcro.methods.repair.cell_model.values import (
    MIN_AFFIX_VALUES,
    Affixes,
    SearchOptions,
    ValueGraph,
    Vocabulary,
)

MAX_KEY_COLUMNS = 40
MIN_DIRTINESS = 0.1  # below it, only near-exact keys are modeled


class ValueFitter:
    """Fits the value graphs and the channel. A later pass learns formats without the errors."""

    def __init__(self, train: Table, known_edits: Mapping[str, Sequence[Edit]]) -> None:
        self.train, self.known_edits = train, known_edits
        self.cells: dict[str, pl.Series] = {}
        self.vocabularies: dict[str, Vocabulary] = {}
        self.shapes: dict[str, str | None] = {}
        self.graphs: dict[str, ValueGraph] = {}
        self.weights: dict[str, ValueWeights] = {}
        self.channel, self.dirtiness = Channel({}), 0.0

    def fit_columns(
        self, names: list[str], max_suspects: int | None, is_refit: bool = True
    ) -> None:
        affixes = self._list_affixes() if is_refit else frozenset()
        for name in names:
            if is_refit or name not in self.graphs:
                self.graphs[name] = self._build_graph(name, affixes, max_suspects)
        self.channel, self.weights = fit_channel(self.graphs, self.known_edits, self.dirtiness)

    def _list_affixes(self) -> Affixes:
        """Return the affixes that several distinct errors show."""
        counts = Counter(
            edit[:2]
            for name, graph in self.graphs.items()
            for edit, observed in zip(graph.edits, graph.observed, strict=True)
            if edit.kind in (EditKind.SUFFIX, EditKind.PREFIX)
            and self.weights[name].validity[observed] < 0.5
        )
        return frozenset(affix for affix, count in counts.items() if count >= MIN_AFFIX_VALUES)

    def _build_graph(self, name: str, affixes: Affixes, max_suspects: int | None) -> ValueGraph:
        if name not in self.cells:
            self.cells[name] = format_cells(self.train, name)
            self.vocabularies[name] = vocabulary = Vocabulary.from_cells(self.cells[name])
            self.shapes[name] = find_fixed_shape(vocabulary.texts, vocabulary.counts)
        vocabulary = self.vocabularies[name]
        is_training = np.ones(len(vocabulary.texts), bool)
        if name in self.weights:
            is_training = self.weights[name].validity[: len(is_training)] > 0.3
        is_rare = vocabulary.counts <= max(vocabulary.counts.max(initial=0) / 3, 2)
        is_dirty = self.dirtiness >= MIN_DIRTINESS
        options = SearchOptions(self.shapes[name], True, is_dirty, affixes, max_suspects)
        return link_values(vocabulary, self.train, name, is_rare, is_training, options)

    def code_column(self, name: str, dirtiness: float) -> CodedColumn:
        graph, weights = self.graphs[name], self.weights[name]
        noise, foreign = np.zeros((2, len(graph.texts)))
        if dirtiness >= MIN_DIRTINESS:
            if self.train[name].dtype == pl.String:
                foreign[: len(self.vocabularies[name].texts)] = self._estimate_foreign_values(name)
            noise = dirtiness * np.maximum(
                foreign, self._estimate_noise(name, graph.counts * weights.validity)
            )
        cells, odds = self.cells[name], noise / (1.001 - noise)
        return CodedColumn(
            cells,
            graph,
            weights,
            odds,
            foreign > 0.5,
            max(cells.count(), 1),
            mask_blanked(self.train, name),
        )

    def _estimate_foreign_values(self, name: str) -> FloatArray:
        others = [
            (cells, self.vocabularies[other])
            for other, cells in self.cells.items()
            if other != name and self.train[other].dtype == pl.String
            if self.train.columns[other].role is not Role.TARGET
        ]
        return estimate_foreign_values(
            self.cells[name], self.vocabularies[name], others[:MAX_KEY_COLUMNS]
        )

    def _estimate_noise(self, name: str, counts: FloatArray) -> FloatArray:
        """Return the probability that each value is unrelated to the column's valid values."""
        probabilities = np.zeros(len(counts))
        if self.train.columns[name].kind is ColumnKind.NUMBER:
            probabilities = estimate_numeric_noise(self.graphs[name].texts, counts)
        elif self.train.columns[name].kind is ColumnKind.CATEGORY:
            probabilities = estimate_rare_categories(counts)
        # In a column of codes with typos, a rare code of another shape lost or gained a character.
        if (shape := self.shapes[name]) and self.channel.columns[name].error_count >= 5:
            is_odd = np.array(extract_shapes(self.graphs[name].texts)) != shape
            expected_count = self.channel.columns[name].error_count
            share = min(expected_count / max(counts[is_odd].sum(), 1), 0.8)
            is_odd &= self.graphs[name].counts <= 2
            probabilities[is_odd] = np.maximum(probabilities[is_odd], share)
        return probabilities


def estimate_dirtiness(fitter: ValueFitter, known_error_count: int) -> float:
    """Return the probability that the table is dirty, from how many errors it plainly has."""
    counts = np.array([column.error_count for column in fitter.channel.columns.values()])
    rates = np.array([sum(column.rates) for column in fitter.channel.columns.values()])
    # A large table has a few odd values by chance, so they count only at a notable rate.
    error_count = float(counts @ np.minimum(rates / 0.001, 1)) + 2 * known_error_count
    return 0.98 * error_count**3 / (error_count**3 + 12**3)
