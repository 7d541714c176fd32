"""Unification of the spellings in a boolean column: Yes, Y, TRUE, 1, oui."""

from dataclasses import dataclass

import polars as pl

from pulcro.algorithms.scored_repair import DECISIVE_SCORE
from pulcro.core.privacy import MIN_SHARED_ROWS
from pulcro.methods.repair.marker_scores import LIKELY_SCORE, POSSIBLE_SCORE
from pulcro.tables.type_inference.booleans import (
    BOOLEAN_PAIRS,
    count_spellings,
    find_boolean_pairs,
    get_truth_value,
    normalize_spelling,
)
from pulcro.tables.type_inference.cells import is_missing_marker

MAX_SPELLINGS = 60
MAX_STRAY_FRACTION = 0.02  # of rows with other words, such as typos, in a decisive column
MAX_OTHER_FRACTION = 0.4  # of rows with other answers, such as Maybe


@dataclass(frozen=True)
class BooleanSpellings:
    """The canonical spellings of a boolean column."""

    true_text: str
    false_text: str
    pair_indices: tuple[int, ...]  # of the `BOOLEAN_PAIRS` that the column uses
    score: float = DECISIVE_SCORE

    def match_text(self, text: str) -> tuple[str, float] | None:
        """Return the canonical spelling of `text` and its score, or None if it is no boolean."""
        word, score = normalize_spelling(text), self.score
        value = get_truth_value(word, self.pair_indices)
        if value is None and word in ("0", "1"):  # a 0 with no 1 may be a filled missing value
            value, score = word == "1", POSSIBLE_SCORE
        return None if value is None else (self.true_text if value else self.false_text, score)


def detect_boolean_spellings(counts: pl.DataFrame) -> BooleanSpellings | None:
    """Return the spellings of the column with these cell `counts`, or None if it is not boolean."""
    if len(counts) > MAX_SPELLINGS:
        return None
    text_counts = dict(counts.filter(~is_missing_marker(counts["cell"])).rows())
    word_counts = count_spellings(text_counts)
    if not (pair_indices := find_boolean_pairs(word_counts)):
        return None
    other_words = {
        word
        for word in word_counts
        if get_truth_value(word, pair_indices) is None and word not in ("0", "1")
    }
    other_fraction = sum(word_counts[word] for word in other_words) / word_counts.total()
    # With another code or number, as in Y, N and M, the letters and digits are codes too.
    if other_fraction > MAX_OTHER_FRACTION or any(
        len(word) <= 2 or not any(map(str.isalpha, word)) for word in other_words
    ):
        return None
    pair = max(
        (BOOLEAN_PAIRS[index] for index in pair_indices),
        key=lambda pair: (all(map(word_counts.get, pair)), sum(word_counts[word] for word in pair)),
    )
    true_text, false_text = _select_texts(pair, text_counts)
    row_counts = [
        sum(
            count
            for word, count in word_counts.items()
            if get_truth_value(word, pair_indices) is value
        )
        for value in (True, False)
    ]
    if min(row_counts) < MIN_SHARED_ROWS:
        return None
    score = DECISIVE_SCORE if other_fraction <= MAX_STRAY_FRACTION else LIKELY_SCORE
    return BooleanSpellings(true_text, false_text, pair_indices, score)


def _select_texts(pair: tuple[str, str], text_counts: dict[str, int]) -> list[str]:
    """Return the most frequent trimmed text of each word in `pair`, favoring one letter case."""
    texts = sorted(text_counts, key=lambda text: -text_counts[text] * (1 + 3 * _is_plain(text)))
    first_text = next(text for text in texts if normalize_spelling(text) in pair)

    def compute_weight(text: str) -> float:
        has_same_case = (text.islower(), text.isupper()) == (
            first_text.islower(),
            first_text.isupper(),
        )
        return text_counts[text] * (1 + 3 * _is_plain(text)) * (1 + 1.5 * has_same_case)

    return [
        max((text for text in texts if normalize_spelling(text) == word), key=compute_weight)
        for word in pair
    ]


def _is_plain(text: str) -> bool:
    return text.lower() == normalize_spelling(text)
