"""A column's format: how probable a value is that no other row has."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from string import ascii_letters, digits

import numpy as np
import polars as pl

from pulcro.core.table import FloatArray, IntArray, Mask, encode_categories
from pulcro.methods.repair.cell_model.lexicon import (
    WordMixture,
    Words,
    compute_symbol_offsets,
    propose_spellings,
)
lazy from pulcro.kernels import char_ngrams

MAX_TEXT_LENGTH = 200  # longer texts are scored by this prefix, and never edited
MAX_TRAINING_SYMBOLS, MAX_PROBE_SYMBOLS = 100_000, 20_000
MAX_ALPHABET_SIZE, MAX_EDITS_PER_TEXT = 80, 4
MAX_SPELLED_TEXTS, MIN_LEXICON_WEIGHT = 3000, 0.05  # in one column
MIN_LOG_PROBABILITY = -500.0  # keeps products of probabilities above zero
MIN_SHAPE_SHARE = 0.03  # of a column's cells, for a shape to be common
_SHAPE_TABLE = str.maketrans(ascii_letters + digits, "a" * 52 + "9" * 10)


@dataclass(frozen=True)
class FormatScores:
    probabilities: FloatArray  # of each text, by a model that has not seen it
    # the index of a text, a more probable text that is one edit away, and its probability
    alternatives: list[tuple[int, str, float]]


def extract_shapes(texts: Sequence[str]) -> list[str]:
    """Return `texts` with each digit replaced by 9 and each ASCII letter by a.

    >>> extract_shapes(["K3-47b"])
    ['a9-99a']
    """
    return [text.translate(_SHAPE_TABLE) for text in texts]


def find_fixed_shape(texts: Sequence[str], counts: FloatArray) -> str | None:
    """Return the shape of a column of fixed-width codes or dates, or None for other columns."""
    stride = 1 + len(texts) // 1000
    totals: Counter[str] = Counter()
    for shape, count in zip(
        extract_shapes(texts[::stride]), counts[::stride].tolist(), strict=True
    ):
        totals[shape] += int(count)
    shape, count = max(totals.items(), key=lambda item: item[1], default=("", 0))
    return shape if shape.count("9") >= 3 and count >= 0.6 * totals.total() else None


def mask_rare_shapes(texts: Sequence[str], counts: FloatArray) -> Mask:
    """Mask the `texts` of a rare shape, if a few shapes with digits fill their column."""
    shapes = pl.Series(extract_shapes(texts), dtype=pl.String)
    codes = encode_categories(shapes)
    shares = np.bincount(codes, counts)[codes] / max(counts.sum(), 1)
    is_common = (shares >= MIN_SHAPE_SHARE) & shapes.str.contains("9").to_numpy()
    return np.asarray((shares < MIN_SHAPE_SHARE) & (counts[is_common].sum() > 0.6 * counts.sum()))


class _CharacterModel:
    """Character n-grams of the `texts` in `is_training`."""

    def __init__(
        self, texts: list[str], is_training: Mask, is_positional: bool, max_symbols: int
    ) -> None:
        self.texts, self.is_positional = texts, int(is_positional)
        symbols, offsets = _encode_texts(texts)
        sizes = np.diff(offsets) + 1
        stride = 1 + int(sizes[is_training].sum()) // max_symbols
        self.is_training = is_training & (np.arange(len(texts)) % stride == 0)
        entry_count = 2 * (char_ngrams.ORDER + 1) * int(sizes[self.is_training].sum())
        self.table = np.zeros((1 << (entry_count + entry_count // 8).bit_length(), 3), np.int64)
        self.alphabet = _list_frequent_symbols(symbols[:max_symbols])
        flags = self.is_training.astype(np.int64)
        char_ngrams.count_ngrams(self.table, symbols, offsets, flags, self.is_positional)

    def score_texts(
        self, efforts: IntArray, alternatives: Sequence[tuple[int, str]] = ()
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the log probabilities by text and by symbol, and the edits of each text.

        The `alternatives` follow the model's texts. Each is scored without the text at its index.
        """
        symbols, offsets = _encode_texts([*self.texts, *(text for _, text in alternatives)])
        rows = np.array([*range(len(self.texts)), *(row for row, _ in alternatives)], np.int64)
        symbol_logs = np.zeros(len(symbols) + len(rows))
        edits = np.zeros((len(rows), MAX_EDITS_PER_TEXT, 5))
        char_ngrams.score_texts(
            *(self.table, symbols, offsets, np.where(self.is_training[rows], rows, -1)),
            *(self.is_positional, efforts, self.alphabet, np.empty(MAX_TEXT_LENGTH + 2, np.int64)),
            *(symbol_logs, edits),
        )
        return np.add.reduceat(symbol_logs, offsets[:-1] + np.arange(len(rows))), symbol_logs, edits


def score_formats(
    texts: Sequence[str],
    is_training: Mask,
    is_scored: Mask,
    is_searched: Mask,
    is_positional: bool,
    uses_lexicon: bool = False,
) -> FormatScores:
    """Fit a character model on the training `texts`, and edit the searched ones.

    Texts outside `is_scored` get the median probability.
    """
    prefixes = [text[:MAX_TEXT_LENGTH] for text in texts]
    is_searched = is_searched & np.array([len(text) < MAX_TEXT_LENGTH for text in texts], bool)
    max_symbols = MAX_TRAINING_SYMBOLS if is_scored.all() else MAX_PROBE_SYMBOLS
    model = _CharacterModel(prefixes, is_training, is_positional, max_symbols)
    logs, symbol_logs, edits = model.score_texts(is_scored.astype(np.int64) + is_searched)
    rows, slots = np.nonzero(edits[:, :, 0])
    alternative_logs = logs[rows] + edits[rows, slots, 1]
    alternatives = [
        (row, _apply_edit(texts[row], *edit))
        for row, edit in zip(
            rows.tolist(), edits[rows, slots, 2:].astype(int).tolist(), strict=True
        )
    ]
    if uses_lexicon:
        words = Words.from_texts(prefixes, is_scored, symbol_logs)
        if (mixture := WordMixture.fit(words, is_training)).weight >= MIN_LEXICON_WEIGHT:
            logs += mixture.compute_log_gains(words, len(texts))
            # The least probable characters mark the texts that are likeliest to hold a typo.
            starts = compute_symbol_offsets(prefixes)
            order = np.argsort(np.minimum.reduceat(symbol_logs, starts), kind="stable")
            for row in order[is_searched[order]][:MAX_SPELLED_TEXTS].tolist():
                alternatives += [(row, text) for text in propose_spellings(texts[row])]
            alternatives, alternative_logs = _select_alternatives(
                model, mixture, alternatives, logs
            )
    if is_scored.any():
        logs[~is_scored] = np.median(logs[is_scored])
    probabilities = np.exp(alternative_logs.clip(MIN_LOG_PROBABILITY, 0)).tolist()
    return FormatScores(
        np.exp(logs.clip(MIN_LOG_PROBABILITY, 0)),
        [(*item, value) for item, value in zip(alternatives, probabilities, strict=True)],
    )


def _select_alternatives(
    model: _CharacterModel, mixture: WordMixture, proposals: list[tuple[int, str]], logs: FloatArray
) -> tuple[list[tuple[int, str]], FloatArray]:
    """Return the `proposals` that are far more probable than their texts, and their logs."""
    proposals, text_count = list(dict.fromkeys(proposals)), len(model.texts)
    is_proposal = np.arange(text_count + len(proposals)) >= text_count
    all_logs, symbol_logs, _ = model.score_texts(is_proposal.astype(np.int64), proposals)
    words = Words.from_texts(
        [*model.texts, *(text for _, text in proposals)], is_proposal, symbol_logs
    )
    proposal_logs = (all_logs + mixture.compute_log_gains(words, len(all_logs)))[is_proposal]
    gains = proposal_logs - logs[[row for row, _ in proposals]]
    indices = np.flatnonzero(gains > char_ngrams.MIN_GAIN)
    return [proposals[index] for index in indices], proposal_logs[indices]


def _encode_texts(texts: Sequence[str]) -> tuple[IntArray, IntArray]:
    """Return the code points of all `texts`, and the offsets between texts."""
    symbols = np.frombuffer("".join(texts).encode("utf-32-le"), np.uint32).astype(np.int64)
    return symbols, np.cumsum([0, *map(len, texts)], dtype=np.int64)


def _list_frequent_symbols(symbols: IntArray) -> IntArray:
    alphabet, counts = np.unique_counts(symbols)
    return alphabet[np.argsort(-counts, kind="stable")[:MAX_ALPHABET_SIZE]]


def _apply_edit(text: str, edit: int, index: int, symbol: int) -> str:
    if edit == char_ngrams.TRANSPOSE:
        return text[:index] + text[index + 1] + text[index] + text[index + 2 :]
    inserted = "" if edit == char_ngrams.DELETE else chr(symbol)
    return text[:index] + inserted + text[index + (edit != char_ngrams.INSERT) :]
