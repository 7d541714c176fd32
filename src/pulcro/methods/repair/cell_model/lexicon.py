"""Dictionary words: they tell a typo from a valid word that no other row of its column has.

Each word of a text is a mixture of the column's character model and an English word list. The
mixture weight is fitted by column, so codes and other languages get little from the list.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from math import log
from string import ascii_lowercase
from typing import Self

import numpy as np
lazy import wordfreq
lazy from rapidfuzz.distance import OSA

from pulcro.core.table import FloatArray, IntArray, Mask

MAX_WORD_LENGTH, MAX_NEIGHBORS = 20, 4
_WORD = re.compile(r"[^\W\d_]{3,}")
_EM_ITERATIONS, _MAX_WEIGHT = 8, 0.9
# Names and technical terms are more frequent in tables than in the list's sources.
_FREQUENCY_EXPONENT = 0.7
_UNLISTED_PROBABILITY = 1e-9
_RARE_PROBABILITY = 1e-6  # the list has frequent misspellings too

type Style = tuple[bool, bool, bool, str]  # a word's letter case, and the character after it


@cache
def _load_frequencies() -> tuple[dict[str, float], float]:
    """Return the word list, and the sum of its flattened frequencies."""
    frequencies = wordfreq.get_frequency_dict("en")
    weights = np.fromiter(frequencies.values(), float) ** _FREQUENCY_EXPONENT
    return frequencies, float(weights.sum())


def _get_word_probability(word: str) -> float:
    frequencies, total = _load_frequencies()
    return float(frequencies.get(word.lower(), 0) ** _FREQUENCY_EXPONENT / total)


def compute_symbol_offsets(texts: Sequence[str]) -> IntArray:
    """Return where each text starts among the symbols, which include each end of text."""
    return np.cumsum([0, *(len(text) + 1 for text in texts)], dtype=np.int64)[:-1]


@dataclass(frozen=True)
class Words:
    """The words of some texts, each with the character after it."""

    rows: IntArray
    styles: list[Style]
    list_probabilities: FloatArray
    character_probabilities: FloatArray

    @classmethod
    def from_texts(cls, texts: Sequence[str], is_scored: Mask, symbol_logs: FloatArray) -> Self:
        """`symbol_logs` has the log probability of each character and of each end of text."""
        offsets = compute_symbol_offsets(texts)
        matches = [
            (row, match)
            for row in np.flatnonzero(is_scored).tolist()
            for match in _WORD.finditer(texts[row])
        ]
        rows, starts, ends = (
            np.array([(row, *match.span()) for row, match in matches], int).reshape(-1, 3).T
        )
        totals = np.append(0, np.cumsum(symbol_logs))
        logs = totals[offsets[rows] + ends + 1] - totals[offsets[rows] + starts]
        styles = [_get_style(match) for _, match in matches]
        probabilities = np.array([_get_word_probability(match[0]) for _, match in matches])
        return cls(rows, styles, probabilities, np.exp(logs.clip(-300)))


def _get_style(match: re.Match[str]) -> Style:
    word = match[0]
    return word.islower(), word.isupper(), word.istitle(), match.string[match.end() :][:1]


@dataclass(frozen=True)
class WordMixture:
    weight: float  # of the word list
    style_shares: dict[Style, float]

    @classmethod
    def fit(cls, words: Words, is_training: Mask) -> Self:
        is_used = is_training[words.rows]
        counts = Counter(style for style, used in zip(words.styles, is_used, strict=True) if used)
        shares = {
            style: count / counts.total() for style, count in counts.items() if any(style[:3])
        }
        ratios, weight = cls(1, shares)._compute_ratios(words)[is_used], 0.5
        for _ in range(_EM_ITERATIONS):
            weight = (weight * ratios / (weight * ratios + 1 - weight)).sum() / (len(ratios) + 5)
        return cls(min(float(weight), _MAX_WEIGHT), shares)

    def _compute_ratios(self, words: Words) -> FloatArray:
        shares = np.array([self.style_shares.get(style, 0.0) for style in words.styles])
        return np.asarray(words.list_probabilities * shares / words.character_probabilities)

    def compute_log_gains(self, words: Words, text_count: int) -> FloatArray:
        """Return, by text, the log ratio of the mixture to the character model."""
        gains = np.log1p(self.weight * (self._compute_ratios(words) - 1))
        return np.bincount(words.rows, gains, text_count).astype(float)


def measure_listed_share(texts: Sequence[str]) -> float:
    """Return the fraction of the words of `texts` that the list has."""
    words = _WORD.findall(" ".join(texts))
    return sum(_get_word_probability(word) > 0 for word in words) / (len(words) + 1)


def measure_word_rarity(text: str, other: str) -> float:
    """Return the surprisal of the rarest word of `text` that `other` lacks, or 0 if it has none."""
    words = set(_WORD.findall(text)).difference(_WORD.findall(other))
    return -log(min(map(_get_word_probability, words), default=1) or _UNLISTED_PROBABILITY)


def propose_spellings(text: str) -> Iterator[str]:
    """Yield `text` with one edit that may turn an unlisted word into listed ones.

    >>> "High School" in propose_spellings("High Shcool")
    True
    """
    for match in _WORD.finditer(text):
        if len(word := match[0]) > MAX_WORD_LENGTH or not word.isascii():
            continue
        if _get_word_probability(word) > _RARE_PROBABILITY:
            continue
        before, after = text[: match.start()], text[match.end() :]
        yield from (before + spelling + after for spelling in _list_neighbors(word))
        # A space or a punctuation mark may have moved by one character.
        for index in match.start() - 1, match.start(), match.end() - 1, match.end():
            if 0 < index < len(text) - 1:
                yield text[: index - 1] + text[index] + text[index - 1] + text[index + 1 :]
                yield text[:index] + text[index + 1] + text[index] + text[index + 2 :]


def _list_neighbors(word: str) -> list[str]:
    parts = [(word[:index].lower(), word[index:].lower()) for index in range(len(word) + 1)]
    edited = {head + tail[1:2] + tail[:1] + tail[2:] for head, tail in parts} | {
        head + letter + rest
        for head, tail in parts
        for rest in (tail, tail[1:])
        for letter in ("", *ascii_lowercase)
    }
    listed = sorted(filter(_load_frequencies()[0].__contains__, edited - {word.lower()}))
    neighbors = [
        spelling
        for item in sorted(listed, key=_get_word_probability, reverse=True)[:MAX_NEIGHBORS]
        for spelling in (item, item.upper(), item.title())
        if OSA.distance(spelling, word) == 1
    ]
    splits = ((word[:index], word[index:]) for index in range(2, len(word) - 1))
    return neighbors + [" ".join(pair) for pair in splits if all(map(_get_word_probability, pair))]
