"""What a recipe stores of one column's model, and the scores that it gives to new rows.

It has only the values, and the pairs of a key and a value, that enough rows share.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from pulcro.core.privacy import MIN_SHARED_ROWS
from pulcro.core.table import Table, encode_categories, to_float_array
from pulcro.methods.repair.cell_model.channel import Channel, weigh_unseen_values
from pulcro.methods.repair.cell_model.columns import (
    CodedColumn,
    format_cells,
    link_values,
    mask_blanked,
)
from pulcro.methods.repair.cell_model.contexts import GroupTable, Key, Votes
from pulcro.methods.repair.cell_model.edits import EditKind
from pulcro.methods.repair.cell_model.posterior import Context
from pulcro.methods.repair.cell_model.ranker import ColumnEvidence
from pulcro.methods.repair.cell_model.regression import NumberModel, Scale
from pulcro.methods.repair.cell_model.values import SearchOptions, Vocabulary

MAX_STORED_VALUES, MAX_STORED_ENTRIES = 2000, 10_000
MIN_FORMAT_VALUES = 20  # fewer do not show a format
_KEY_SEPARATOR = "\x1f"


@dataclass(frozen=True)
class KeyEntries:
    """The frequent values of each group of one key, as parallel lists."""

    groups: list[str]
    values: list[int]  # indices of the column's stored values
    counts: list[int]
    sizes: list[int]  # of the groups

    def gather_votes(self, groups: pl.Series) -> Votes:
        names = pl.Series(self.groups, dtype=pl.String)
        distinct_names = names.unique(maintain_order=True)
        codes = encode_categories(names, distinct_names)
        table = GroupTable.from_rows(
            codes, np.array(self.values, int), np.array(self.counts, float)
        )
        table.sizes[codes] = self.sizes
        return table.gather_votes(encode_categories(groups, distinct_names))


@dataclass(frozen=True)
class StoredColumn:
    counts: dict[str, int]  # of the frequent valid values, in descending order
    cell_count: float
    shape: str | None
    noise_odds: float  # of an unseen value outside `valid_range`
    valid_range: tuple[float, float] | None  # of a numeric column with a noise floor
    context: Context
    entries: list[KeyEntries]  # by key
    evidence: ColumnEvidence | None = None  # None if it only serves as a key
    scale: Scale | None = None  # of a numeric column

    @classmethod
    def from_fit(
        cls,
        name: str,
        columns: Mapping[str, CodedColumn],
        context: Context,
        shape: str | None,
        is_number: bool,
    ) -> Self:
        column = columns[name]
        counts, is_noise = column.graph.counts, column.noise_odds > 1
        is_valid = (column.weights.validity > 0.5) & ~is_noise
        stored = np.flatnonzero(is_valid & (counts >= MIN_SHARED_ROWS))[:MAX_STORED_VALUES]
        texts = column.texts.gather(stored)
        valid_range = None
        if is_number and is_noise.any():
            numbers = column.texts.filter(is_valid).cast(pl.Float64, strict=False).drop_nulls()
            valid_range = (min(numbers), max(numbers)) if len(numbers) else None
        entries = [
            _count_entries(join_key(key, columns), encode_categories(column.resolved_cells, texts))
            for key in context.keys
        ]
        return cls(
            dict(zip(texts, counts[stored].astype(int).tolist(), strict=True)),
            column.total_weight,
            shape if len(stored) >= MIN_FORMAT_VALUES else None,
            float(np.median(column.noise_odds[is_noise])) if valid_range else 0.0,
            valid_range,
            context,
            entries,
        )

    def make_number_model(self, values: pl.Series) -> NumberModel | None:
        if self.scale is None:
            return None
        known = pl.Series(list(self.counts)).cast(pl.Float64, strict=False).drop_nulls().sort()
        return NumberModel(to_float_array(values), self.scale, known.to_numpy())

    def code_cells(self, rows: Table, name: str, channel: Channel, is_dirty: bool) -> CodedColumn:
        """Weigh the values of new `rows`. The result for a row does not depend on the others."""
        cells = format_cells(rows, name)
        unseen = [text for text in cells.drop_nulls().unique().sort() if text not in self.counts]
        counts = np.array([*self.counts.values(), *[0] * len(unseen)], float)
        affixes = frozenset(
            (kind, text)
            for kind in (EditKind.SUFFIX, EditKind.PREFIX)
            for text in channel.texts[kind]
            if text
        )
        searches_format = is_dirty and len(self.counts) >= MIN_FORMAT_VALUES
        options = SearchOptions(self.shape, searches_format, is_dirty, affixes)
        vocabulary = Vocabulary([*self.counts, *unseen], counts)
        graph = link_values(vocabulary, rows, name, counts == 0, counts > 0, options)
        is_noise = graph.counts == 0
        if self.valid_range:
            numbers = pl.Series(graph.texts, dtype=pl.String).cast(pl.Float64, strict=False)
            is_noise &= ~numbers.is_between(*self.valid_range).fill_null(True).to_numpy()
        weights = weigh_unseen_values(graph, name, channel)
        noise_odds, is_blanked = is_noise * self.noise_odds, mask_blanked(rows, name)
        is_foreign = np.zeros(len(graph.texts), bool)
        return CodedColumn(
            cells, graph, weights, noise_odds, is_foreign, self.cell_count, is_blanked
        )


def join_key(key: Key, columns: Mapping[str, CodedColumn]) -> pl.Series:
    """Return each row's value of `key` as one text, with its probable errors repaired."""
    parts = [columns[name].resolved_cells for name in key]
    return parts[0] if len(parts) == 1 else parts[0] + _KEY_SEPARATOR + parts[1]


def _count_entries(groups: pl.Series, values: np.ndarray) -> KeyEntries:
    entries = (
        pl.DataFrame({"group": groups, "value": values})
        .drop_nulls()
        .group_by("group", "value")
        .len("count")
        .with_columns(size=pl.col("count").sum().over("group"))
        .filter(pl.col("value") >= 0, pl.col("count") >= MIN_SHARED_ROWS)
        .sort("count", "group", "value", descending=True)
        .head(MAX_STORED_ENTRIES)
    )
    return KeyEntries(*(series.to_list() for series in entries))
