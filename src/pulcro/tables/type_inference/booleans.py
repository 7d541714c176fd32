"""The spellings of true and false, and the test of whether a column holds nothing else."""

import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping

# The (true, false) pairs. Recipes store their indices, so new pairs go at the end.
BOOLEAN_PAIRS: tuple[tuple[str, str], ...] = (
    ("yes", "no"),
    ("true", "false"),
    ("1", "0"),
    ("y", "n"),
    ("t", "f"),
    ("sí", "no"),
    ("si", "no"),
    ("sì", "no"),
    ("oui", "non"),
    ("ja", "nein"),
    ("ja", "nee"),
    ("ja", "nej"),
    ("ja", "nei"),
    ("sim", "não"),
    ("sim", "nao"),
    ("tak", "nie"),
    ("ano", "ne"),
    ("da", "ne"),
    ("da", "nu"),
    ("igen", "nem"),
    ("kyllä", "ei"),
    ("evet", "hayır"),  # noqa: RUF001
    ("ya", "tidak"),
    ("да", "нет"),
    ("так", "ні"),
    ("ναι", "όχι"),  # noqa: RUF001
    ("是", "否"),
    ("はい", "いいえ"),
    ("예", "아니요"),
    ("wahr", "falsch"),
    ("vrai", "faux"),
    ("verdadero", "falso"),
    ("verdadeiro", "falso"),
    ("vero", "falso"),
    ("waar", "onwaar"),
    ("истина", "ложь"),
    ("s", "n"),
    ("j", "n"),
    ("o", "n"),
    ("v", "f"),
)
TRUTH_VALUES = {word: word == pair[0] for pair in BOOLEAN_PAIRS for word in pair}
# These pairs are also south and north, or other codes, so each needs its word: s needs sí or sim.
_AMBIGUOUS_PAIRS = frozenset({("s", "n"), ("j", "n"), ("o", "n"), ("v", "f")})


def normalize_spelling(text: str) -> str:
    """Return the form of `text` to look up in `TRUTH_VALUES`.

    >>> [normalize_spelling(text) for text in (" YES ", "1.0", "No.")]
    ['yes', '1', 'no']
    """
    word = unicodedata.normalize("NFKC", text).strip().lower().removesuffix(".")
    return word[0] if word in ("1.0", "0.0") else word


def count_spellings(counts: Mapping[str, int]) -> Counter[str]:
    """Sum `counts` by normalized spelling."""
    totals: Counter[str] = Counter()
    for text, count in counts.items():
        totals[normalize_spelling(text)] += count
    return totals


def find_boolean_pairs(words: Collection[str]) -> tuple[int, ...]:
    """Return the indices of the `BOOLEAN_PAIRS` that a column with these normalized `words` uses.

    A pair is used if both its words occur. A pair of letters is also used if they are the initials
    of a pair of words that is.

    >>> [BOOLEAN_PAIRS[index] for index in find_boolean_pairs({"yes", "no", "1"})]
    [('yes', 'no'), ('y', 'n')]
    >>> find_boolean_pairs({"n", "s"})
    ()
    """
    pairs = {pair for pair in BOOLEAN_PAIRS if set(pair) <= set(words)} - _AMBIGUOUS_PAIRS
    pairs |= {(true_word[0], false_word[0]) for true_word, false_word in pairs}
    return tuple(index for index, pair in enumerate(BOOLEAN_PAIRS) if pair in pairs)


def get_truth_value(word: str, pair_indices: Collection[int]) -> bool | None:
    """Return the value of the normalized `word` in a column that uses these pairs, or None.

    A digit, a letter or a two-letter word may be another code, unless it is in one of the pairs.

    >>> get_truth_value("oui", [0]), get_truth_value("t", [0]), get_truth_value("t", [4])
    (True, None, True)
    """
    is_short = word.isascii() and len(word) <= 2 and word != "no"
    if is_short and not any(
        word in pair for index, pair in enumerate(BOOLEAN_PAIRS) if index in pair_indices
    ):
        return None
    return TRUTH_VALUES.get(word)
