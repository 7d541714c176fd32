"""A column as the model sees it: a code for each cell, and the weights of each value."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from string import digits

import numpy as np
import polars as pl

from pulcro.core.columns import ColumnKind
from pulcro.core.table import FloatArray, IntArray, Mask, Table, encode_categories, set_missing
from pulcro.methods.repair.cell_model.channel import ValueWeights
from pulcro.methods.repair.cell_model.values import (
    Proposal,
    SearchOptions,
    ValueGraph,
    Vocabulary,
    build_value_graph,
)
from pulcro.tables.raw_table import RawTable
from pulcro.tables.type_inference import parse_columns

MAX_REPARSED_VALUES, MAX_REPARSED_LENGTH = 3000, 30


def format_cells(table: Table, name: str) -> pl.Series:
    """Return column `name` as text. Dates have their source format, in which errors were typed."""
    column = table.columns[name]
    if table[name].dtype != pl.Date or not column.date_format or column.date_precision:
        return table.get_strings(name)
    cells = table[name].dt.to_string(column.date_format)
    return cells.fill_null(table.unparsed[name]) if name in table.unparsed else cells


def parse_cells(texts: pl.Series, table: Table, name: str) -> Table:
    """Return `texts` as a table with the one column `name`. It inverts `format_cells`."""
    column = table.columns[name].model_copy(update={"decimal": ".", "parser": None})
    if table[name].dtype == pl.String:
        return Table(np.arange(len(texts)), len(texts), {name: column}, {name: texts.rename("")})
    if column.is_integer and texts.str.contains(".", literal=True).any():
        column = column.model_copy(update={"is_integer": False})
    return parse_columns(RawTable({name: texts}), {name: column})


def mask_blanked(table: Table, name: str) -> Mask:
    return np.isin(table.ids, table.blanked_ids.get(name, []))


def is_modeled(table: Table, name: str) -> bool:
    return table.columns[name].kind is not ColumnKind.TEXT or table[name].dtype == pl.String


def locate_corrections(table: Table, names: Sequence[str]) -> pl.DataFrame:
    """Return the corrections of the rows of `table` in the columns `names`.

    Each has its row's `position`, the `observed` cell and the correct `value` as `format_cells`
    writes them, and the value as findings write it in `correct`.
    """
    schema = {"position": int, "column": str, "observed": str, "value": str, "correct": str}
    frames = [pl.DataFrame(schema=schema)]
    if table.corrections is not None:
        positions = pl.DataFrame({"row": table.ids, "position": np.arange(len(table))})
        located = table.corrections.join(positions, on="row", maintain_order="left")
        for name in names:
            if len(group := located.filter(column=name)):
                rows = table.select([name]).take(group["position"].to_numpy())
                corrected = parse_cells(group["value"], table, name)
                fields = {
                    "observed": format_cells(rows, name),
                    "value": format_cells(corrected, name),
                    "correct": corrected.get_strings(name),
                }
                frames.append(group.select("position", "column", **fields))
    return pl.concat(frames)


def link_values(
    vocabulary: Vocabulary,
    table: Table,
    name: str,
    is_suspect: Mask,
    is_training: Mask,
    options: SearchOptions,
) -> ValueGraph:
    """Build the value graph of column `name`. A parsed number is seldom an edit of another."""
    is_text = table[name].dtype == pl.String
    is_parsed = np.ones(len(vocabulary.texts), bool)
    if name in table.unparsed:
        is_parsed = ~vocabulary.series.is_in(table.unparsed[name].unique().implode()).to_numpy()
    is_bound = vocabulary.series.str.contains("[<>≤≥~]").to_numpy() & ~is_parsed
    # Typos that fail to parse show that other cells of the column have typos that parse.
    has_typos = options.is_dirty and options.shape is not None and not is_parsed.all()
    is_editable = (~is_parsed | is_text | has_typos | (table[name].dtype == pl.Date)) & ~is_bound
    suspects = np.flatnonzero(is_suspect & is_editable)
    stride = 1 + len(suspects) // options.max_suspects if options.max_suspects else 1
    suspects = suspects[::stride]
    proposals = _propose_parsable(vocabulary, suspects[~is_parsed[suspects]], table, name)
    graph = build_value_graph(vocabulary, suspects, is_training & is_parsed, options, proposals)
    graph = replace(graph, searched_fraction=1 / stride)
    if is_text or not len(graph.intended):
        return graph
    intended = pl.Series(graph.texts).gather(graph.intended)
    parsed = parse_cells(intended, table, name)
    edges = (parsed[name].is_not_null() & (format_cells(parsed, name) == intended)).arg_true()
    # Among errors, text that fails to parse is seldom a valid sibling of a value.
    factors = np.where(is_parsed[graph.observed] | (not options.is_dirty), 1, 0.02)
    return replace(
        graph,
        observed=graph.observed[edges],
        intended=graph.intended[edges],
        edits=[graph.edits[index] for index in edges],
        sibling_rates=(graph.sibling_rates * factors)[edges],
    )


def _propose_parsable(
    vocabulary: Vocabulary, suspects: IntArray, table: Table, name: str
) -> list[Proposal]:
    """Return the values that unparsed `suspects` give after one edit, such as a deleted letter."""
    trials = [
        (index, spelling)
        for index in suspects[:MAX_REPARSED_VALUES].tolist()
        if len(text := vocabulary.texts[index]) <= MAX_REPARSED_LENGTH
        if any(map(str.isdigit, text))
        for start, char in enumerate(text)
        for spelling in (
            text[:start] + text[start + 1 :],
            text[:start] + text[start + 1 : start + 2] + char + text[start + 2 :],
            *(text[:start] + digit + text[start + 1 :] for digit in digits * char.isalpha()),
        )
    ]
    if not trials:
        return []
    spellings = pl.Series([spelling for _, spelling in trials], dtype=pl.String)
    parsed = parse_columns(RawTable({name: spellings}), {name: table.columns[name]})
    values = set_missing(format_cells(parsed, name), parsed[name].is_null())
    return [
        (index, value, spelling)
        for (index, spelling), value in zip(trials, values, strict=True)
        if value is not None
    ]


@dataclass(frozen=True)
class CodedColumn:
    cells: pl.Series
    graph: ValueGraph
    weights: ValueWeights
    noise_odds: FloatArray  # by value, that it is unrelated to the true value
    is_foreign: Mask  # by value, that it probably belongs in another column
    total_weight: float  # the number of training cells
    is_blanked: Mask  # by row: an earlier repair made the cell missing

    @cached_property
    def texts(self) -> pl.Series:
        return pl.Series(self.graph.texts, dtype=pl.String)

    @cached_property
    def codes(self) -> IntArray:
        """Each cell's index in `texts`, or -1 if it is missing."""
        return encode_categories(self.cells, self.texts)

    @cached_property
    def priors(self) -> FloatArray:
        return np.asarray(self.weights.prior / self.total_weight).clip(1e-250)

    @cached_property
    def alternatives(self) -> IntArray:
        """By value, the values that it may be an error for, likeliest first and padded with -1."""
        graph = self.graph
        order = np.lexsort((-self._edge_weights, graph.observed))
        observed = graph.observed[order]
        ranks = np.arange(len(order)) - np.searchsorted(observed, observed)
        width = min(int(ranks.max(initial=0)) + 1, 4)
        result = np.full((len(graph.texts), width), -1)
        result[observed[ranks < width], ranks[ranks < width]] = graph.intended[order][ranks < width]
        return result

    @cached_property
    def _edge_weights(self) -> FloatArray:
        return np.asarray(self.weights.prior[self.graph.intended] * self.weights.likelihoods)

    @cached_property
    def error_odds(self) -> FloatArray:
        """By value, the odds that it is an edit of another value, whatever its row."""
        totals = np.bincount(self.graph.observed, self._edge_weights, len(self.graph.texts))
        return np.asarray(totals / np.maximum(self.weights.own, 1e-300))

    @cached_property
    def resolved_codes(self) -> IntArray:
        """`codes` with each probable error replaced by its likeliest value, and noise by -1."""
        indices = np.arange(len(self.graph.texts))
        resolved = np.where(self.error_odds > 1, self.alternatives[:, 0], indices)
        resolved[(self.noise_odds > 1) & (self.error_odds <= 1)] = -1
        return np.asarray(np.append(resolved, -1)[self.codes])

    @cached_property
    def resolved_cells(self) -> pl.Series:
        return self.texts.gather(pl.Series(self.resolved_codes).replace(-1, None))
