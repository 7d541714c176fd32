"""The distinct values of a column, and the values that each may be an error for."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Self

import numpy as np
import polars as pl
lazy from rapidfuzz import process
lazy from rapidfuzz.distance import OSA

from pulcro.core.table import FloatArray, IntArray, Mask
from pulcro.methods.repair.cell_model.edits import (
    Edit,
    EditKind,
    classify_edit,
    estimate_sibling_rate,
)
from pulcro.methods.repair.cell_model.formats import extract_shapes, mask_rare_shapes, score_formats

MAX_COMPARISONS = 4_000_000  # of rare values with frequent ones, in one column
MIN_COMPARED_VALUES, MAX_NEAREST = 500, 4
MIN_AFFIX_VALUES = 3  # an affix is removed from any value once this many values show it
MAX_AFFIXES = 20
MIN_GARBLED_COUNT = 10  # only the keys suggest a rarer value that is several edits away
_RARE_SHAPE_FACTOR = 0.1  # of the sibling rate, if only the intended value has a common shape
_WORD_END = re.compile(r"(?<=\S)[\W_]")

type Affixes = frozenset[tuple[EditKind, str]]
type Proposal = tuple[int, str, str]  # a suspect, a value for it, and how that value was spelled


@dataclass(frozen=True)
class Vocabulary:
    """The distinct texts of a column, most frequent first."""

    texts: list[str]
    counts: FloatArray

    @classmethod
    def from_cells(cls, cells: pl.Series) -> Self:
        counts = cells.drop_nulls().rename("text").value_counts()
        counts = counts.sort("count", "text", descending=[True, False])
        return cls(counts["text"].to_list(), counts["count"].cast(pl.Float64).to_numpy())

    @cached_property
    def series(self) -> pl.Series:
        return pl.Series(self.texts, dtype=pl.String)


@dataclass(frozen=True)
class ValueGraph:
    """Values, and one edge from each suspect value to each value that it may be an error for.

    `texts` starts with the vocabulary. The rest are values that only the format suggests.
    """

    texts: list[str]
    counts: FloatArray
    format_probabilities: FloatArray
    observed: IntArray  # by edge
    intended: IntArray
    edits: list[Edit]
    sibling_rates: FloatArray
    searched_fraction: float = 1.0  # of the suspect cells


@dataclass(frozen=True)
class SearchOptions:
    shape: str | None  # the column's fixed shape
    searches_format: bool = True
    is_dirty: bool = False  # the table is known to have errors
    affixes: Affixes = frozenset()  # that errors are known to add
    max_suspects: int | None = None  # only an even sample of this many is linked


def build_value_graph(
    vocabulary: Vocabulary,
    suspects: IntArray,
    is_training: Mask,
    options: SearchOptions,
    proposals: Sequence[Proposal] = (),
) -> ValueGraph:
    """Link the `suspects` to similar frequent values, to edits that fit the format, and to
    `proposals`. The format is learned from the values in `is_training`.
    """
    texts, counts = list(vocabulary.texts), vocabulary.counts
    indices = {text: index for index, text in enumerate(texts)}

    def add_text(text: str) -> int:
        if text not in indices:
            indices[text] = len(texts)
            texts.append(text)
        return indices[text]

    # For each edge, the spelling of the intended value that the error was made in.
    spellings = {pair: texts[pair[1]] for pair in _find_similar_values(vocabulary, suspects)}
    for index in suspects.tolist():
        if (text := texts[index][::-1]) in indices:
            spellings[index, indices[text]] = text
    is_explained = np.zeros(len(texts), bool)
    is_explained[[first for first, second in spellings if counts[second] >= 20 * counts[first]]] = 1
    for observed, text in _strip_affixes(vocabulary, suspects, options.affixes):
        spellings[observed, add_text(text)] = text
        is_explained[observed] |= options.is_dirty
    spellings |= {(observed, add_text(text)): spelling for observed, text, spelling in proposals}
    is_fitted, is_searched = np.zeros((2, len(texts)), bool)
    is_fitted[: len(counts)] = is_training & ~is_explained
    is_searched[suspects] = options.searches_format & ~is_explained[suspects]
    is_scored = np.full(len(texts), options.max_suspects is None)
    is_scored[suspects] = is_scored[: 2 * len(suspects) + 100] = True
    is_scored[[intended for _, intended in spellings]] = True
    is_positional = options.shape is not None
    uses_lexicon = options.is_dirty and options.searches_format and len(suspects) > 0
    formats = score_formats(texts, is_fitted, is_scored, is_searched, is_positional, uses_lexicon)
    probabilities = formats.probabilities.tolist()
    for observed, text, probability in formats.alternatives:
        spellings.setdefault((observed, add_text(text)), text)
        probabilities += [probability] * (len(texts) - len(probabilities))

    counts = np.concatenate([counts, np.zeros(len(texts) - len(counts))])
    edges = [
        (first, second, spelling, edit)
        for (first, second), spelling in spellings.items()
        if not 0 < counts[second] < counts[first]
        and (edit := classify_edit(texts[first], spelling))
    ]
    sibling_rates = []
    for first, second, spelling, edit in edges:
        shapes = extract_shapes([texts[first], texts[second]])
        breaks_shape = shapes[0] != shapes[1] == options.shape
        sibling_rates.append(estimate_sibling_rate(texts[first], spelling, edit, breaks_shape))
    sources, targets = (np.array([edge[index] for edge in edges], np.int64) for index in (0, 1))
    rates = np.array(sibling_rates)
    if options.is_dirty and edges:
        is_rare = mask_rare_shapes(texts, counts)
        rates[is_rare[sources] & ~is_rare[targets]] *= _RARE_SHAPE_FACTOR
    edits = [edge[3] for edge in edges]
    return ValueGraph(texts, counts, np.array(probabilities), sources, targets, edits, rates)


def _find_similar_values(vocabulary: Vocabulary, suspects: IntArray) -> list[tuple[int, int]]:
    """Return the pairs of a suspect and a near, more frequent value."""
    texts, counts = vocabulary.texts, vocabulary.counts
    max_choices = max(MAX_COMPARISONS // max(len(suspects), 1), MIN_COMPARED_VALUES)
    choices = np.flatnonzero(counts >= 2)[:max_choices]
    if not (len(choices) and len(suspects)):
        return []
    distances = process.cdist(
        [texts[index] for index in suspects],
        [texts[index] for index in choices],
        scorer=OSA.distance,
        score_cutoff=20,
        dtype=np.uint8,
    )
    limits = np.array([min(max(len(texts[index]) // 3, 1), 20) for index in choices], np.uint8)
    limits[counts[choices] < MIN_GARBLED_COUNT] = 1
    rows, columns = np.nonzero(distances <= limits)
    is_rarer = counts[suspects[rows]] * 1.5 <= counts[choices[columns]]
    rows, columns = rows[is_rarer], columns[is_rarer]
    # By row and then by distance. The choices are in descending order of count.
    order = np.lexsort((distances[rows, columns], rows))
    rows, columns = rows[order], columns[order]
    starts, found = np.searchsorted(rows, rows), distances[rows, columns]
    is_nearest = (np.arange(len(rows)) - starts < MAX_NEAREST) & (found <= found[starts] + 1)
    pairs = np.column_stack([suspects[rows], choices[columns]])[is_nearest]
    return [(first, second) for first, second in pairs.tolist()]


def _strip_affixes(
    vocabulary: Vocabulary, suspects: IntArray, affixes: Affixes
) -> list[tuple[int, str]]:
    """Return each suspect without one of `affixes`, or cut to a more frequent value."""
    texts, counts = vocabulary.texts, vocabulary.counts
    frequent_counts = dict(
        zip(texts[: np.count_nonzero(counts >= 2)], counts.tolist(), strict=False)
    )
    results = []
    for index in suspects.tolist():
        text = texts[index]
        if text.isalnum():
            continue
        for boundary in islice(_WORD_END.finditer(text, max(len(text) // 3, 2)), 8):
            if frequent_counts.get(head := text[: boundary.start()], 0) > counts[index]:
                results.append((index, head))
    for kind, affix in sorted(affixes)[:MAX_AFFIXES]:
        strip = str.removesuffix if kind == EditKind.SUFFIX else str.removeprefix
        stripped = ((index, strip(texts[index], affix)) for index in suspects.tolist())
        results += [(index, text) for index, text in stripped if text and text != texts[index]]
    return results
