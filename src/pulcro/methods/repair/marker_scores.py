"""The probability that a word or a number stands for a missing value."""

from collections.abc import Collection, Mapping
from functools import lru_cache

import numpy as np
import polars as pl

from pulcro.algorithms.concentration import MIN_CLUSTER_EXCESS, ConcentrationTest
from pulcro.algorithms.scored_repair import DECISIVE_SCORE
from pulcro.core.columns import ColumnKind
from pulcro.core.table import FloatArray, to_float_array
from pulcro.methods.repair import name_hints
from pulcro.methods.repair.sentinels import COMMON_SENTINELS
from pulcro.tables.type_inference.cells import is_missing_marker

LIKELY_SCORE, POSSIBLE_SCORE, UNLIKELY_SCORE = 0.9, 0.6, 0.3
MIN_SENTINEL_ROWS = 3  # fewer could be isolated outliers

# Markers that programs write for a missing value. These are never category names.
_PROGRAM_MARKER = r"^(|\?|nan|<na>|\\n|[(<\[]?null[)>\]]?|#[a-z].*)$"
# These mean "not available" in one table, and "does not apply" or "control group" in another.
_NOT_AVAILABLE = r"^(na|n[/.\\] ?a\.?)$"
# In a numeric column, these mean that the value is zero, undetected or withheld.
_QUANTITY_WORD = r"^(none|nil|nd|n[/.\\] ?d\.?|x+|\*+|tb[ad])$"


def score_markers(text: pl.Series, kind: ColumnKind, word_scores: Mapping[str, float]) -> pl.Series:
    """Return the score of each marker in `text`, in a column of this `kind`.

    >>> score_markers(pl.Series(["?", "N/A", "unknown"]), ColumnKind.CATEGORY, {}).to_list()
    [1.0, 0.6, 0.6]
    >>> score_markers(pl.Series(["?", "N/A", "ND"]), ColumnKind.NUMBER, {}).to_list()
    [1.0, 1.0, 0.6]
    """
    texts = text.to_list()
    distinct_texts = frozenset(texts) - {None}
    compute_priors = _compute_priors_cached if len(distinct_texts) < 10 else _compute_priors
    scores = {
        marker: word_scores.get(word, prior)
        for marker, word, prior in compute_priors(distinct_texts, kind)
    }
    return pl.Series(list(map(scores.get, texts)), dtype=pl.Float64)


def _compute_priors(texts: frozenset[str], kind: ColumnKind) -> list[tuple[str, str, float]]:
    """Return each of `texts` with its trimmed, lower-case form and its prior score."""
    text = pl.Series(list(texts), dtype=pl.String)
    words = text.str.strip_chars().str.to_lowercase()
    if kind is ColumnKind.CATEGORY:
        # "Nan" is a name
        is_decisive = words.str.contains(_PROGRAM_MARKER) & (text != "Nan")
    else:
        is_decisive = is_missing_marker(text) & ~words.str.contains(_QUANTITY_WORD)
    priors = np.where(is_decisive.to_numpy(), DECISIVE_SCORE, POSSIBLE_SCORE)
    return list(zip(text, words, priors.tolist(), strict=True))


# Many columns share the same few markers.
_compute_priors_cached = lru_cache(maxsize=256)(_compute_priors)


def score_words(words: Collection[str], name: str, test: ConcentrationTest) -> dict[str, float]:
    """Score those lower-case `words` of categorical column `name` for which there is evidence.

    A word that another column explains may be a category: the control group, a null allele. "N/A"
    is decisive in a feature if the table's numeric columns use it too, or if its rows are not
    clustered. "NA" needs the former, since it is also a common code.
    """
    rows, scores = test.sample, {}
    candidates = pl.Series(sorted(words), dtype=pl.String)
    for word in candidates.filter(candidates.str.contains(f"{_NOT_AVAILABLE}|^(nan|null)$")):
        is_word = _match_word(rows[name], word)
        # In the target it could be a class, whose rows would all leave training.
        is_convention = name != rows.target and word not in ("nan", "null")
        if is_convention and any(_match_word(text, word).any() for text in rows.unparsed.values()):
            scores[word] = DECISIVE_SCORE
        elif test.is_clustered(name, is_word.to_numpy(), MIN_CLUSTER_EXCESS):
            scores[word] = UNLIKELY_SCORE
        elif word not in ("nan", "null") and is_word.sum() >= MIN_SENTINEL_ROWS:
            scores[word] = LIKELY_SCORE if word == "na" or name == rows.target else DECISIVE_SCORE
    return scores


def _match_word(text: pl.Series, word: str) -> pl.Series:
    return (text.str.strip_chars().str.to_lowercase() == word).fill_null(False)


@np.errstate(over="ignore")  # an infinite range makes no code decisive
def score_sentinels(
    codes: Collection[float], numbers: FloatArray, name: str, test: ConcentrationTest
) -> dict[float, float]:
    """Return the score of each of `codes` among the `numbers` of column `name`.

    Only a conventional code is decisive: -999 where no value is negative, or 9999 scattered far
    beyond all values. 0, -1 and 99 can be valid in any column.
    """
    if not codes:
        return {}
    minimum, maximum = float(numbers.min(initial=np.inf)), float(numbers.max(initial=-np.inf))
    is_code = np.isin(numbers, [code for code in codes if minimum <= code <= maximum])
    counts = dict(zip(*np.unique(numbers[is_code], return_counts=True), strict=True))
    other_values = numbers[~is_code]
    low, high = (other_values.min(), other_values.max()) if len(other_values) else (-np.inf, np.inf)
    is_signed, is_amount = name_hints.is_signed(name), name_hints.is_amount(name)

    def score_code(code: float) -> float:
        if code not in COMMON_SENTINELS:
            return (
                POSSIBLE_SCORE
                if abs(code) > 1 or name_hints.is_never_zero(name)
                else UNLIKELY_SCORE
            )
        if code <= -99 and low >= 0 and not is_signed:
            return DECISIVE_SCORE
        is_repeated = counts.get(code, 0) >= MIN_SENTINEL_ROWS
        is_far = abs(code) >= 999 and abs(code) > 3 * max(-low, high)
        is_price = code > 0 and is_amount
        if not (is_repeated and is_far) or is_price:
            return LIKELY_SCORE
        has_code = to_float_array(test.sample[name]) == code
        return (
            POSSIBLE_SCORE
            if test.is_clustered(name, has_code, MIN_CLUSTER_EXCESS)
            else DECISIVE_SCORE
        )

    return {code: score_code(code) for code in codes}
