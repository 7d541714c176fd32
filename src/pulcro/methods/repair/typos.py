"""Scoring of whether a category is a typo for another or a distinct word."""

import re
from enum import IntEnum

from rapidfuzz.distance import OSA


class TypoScore(IntEnum):
    """How strongly a difference between two strings suggests a typo."""

    NONE = 0  # typical of distinct categories: A11 and A12, Type A and Type B
    WEAK = 1  # a typo only in a column with many typos
    FAIR = 2  # a typo, unless the column is an open list of names
    STRONG = 3  # rarely a word: two letters transposed, or one doubled


# Words a letter or two apart that often share a column.
_VALID_WORDS_TEXT = """
iran iraq iceland ireland gambia zambia niger nigeria austria australia slovakia slovenia mali bali
malawi malaysia guinea guiana guyana india indian columbia colombia kansas arkansas male female man
men woman women mr mrs ms miss june july east west north south not now non nor hypertension
hypotension increase decrease import export inbound outbound upper supper employee employer employed
trainee trainer lessee lessor payee payer buyer black blank read lead dead sold cold gold bold fair
fail hair sent rent lost cost last least trial trail house horse mouse beer bear wine pine bike hike
bus car cat cab van table tablet contact contract shirt skirt short shirts skirts shorts dairy
printer painter police policy nitrate nitrite sulfate sulfite sulfide abduction adduction
microscopic macroscopic maria mario christian christina
"""
_VALID_WORDS = frozenset(_VALID_WORDS_TEXT.split())
_KEYBOARD_ROWS = ("qwertyuiop", "asdfghjkl", "zxcvbnm")
_KEY_POSITIONS = {
    key: (row, index + row / 2)
    for row, keys in enumerate(_KEYBOARD_ROWS)
    for index, key in enumerate(keys)
}
_SIGNS = re.compile(r"[\d+<>=≤≥%#&$/*]|-$|^-")
# II, XXL and AAA, where repetition is meaningful
_NUMERAL = re.compile(r"(?i)[ivx]+|x*[sl]|(.)\1*")


def extract_signature(category: str) -> str:
    """Return the digits and signs in `category`. A typo never changes them."""
    return "".join(_SIGNS.findall(category))


def get_max_edits(length: int) -> int:
    return 1 if length < 10 else 2 if length < 30 else 4


def score_typo(rare_value: str, common_value: str) -> TypoScore:
    """Score `rare_value` as a typo for `common_value`. Both must be trimmed.

    >>> pairs = ("Femlae", "Female"), ("Mle", "Male"), ("Mals", "Male"), ("GasW", "GasA")
    >>> [score_typo(*pair).name for pair in pairs]
    ['STRONG', 'FAIR', 'WEAK', 'NONE']
    """
    observed, intended = rare_value.lower(), common_value.lower()
    edits = OSA.distance(observed, intended)
    if edits > get_max_edits(len(intended)) or extract_signature(observed) != extract_signature(
        intended
    ):
        return TypoScore.NONE
    if len(observed) != len(rare_value) or len(intended) != len(common_value) or edits == 0:
        return TypoScore.NONE
    start, end = _count_common_affixes(observed, intended)
    word, intended_word = _get_word_at(rare_value, start), _get_word_at(common_value, start)
    if (
        word.lower() in _VALID_WORDS
        and word.lower() != intended_word.lower()
        and len(word) > 2 < len(intended_word)
    ):
        return TypoScore.NONE
    if (
        _NUMERAL.fullmatch(word)
        and _NUMERAL.fullmatch(intended_word)
        and not common_value[-1].isdigit()
    ):
        return TypoScore.NONE
    if edits > 1:
        return (
            TypoScore.WEAK
            if len(observed) == len(intended) and len(intended_word) > 3
            else TypoScore.NONE
        )
    inserted, deleted = (text[start : len(text) - end] for text in (rare_value, common_value))
    return _score_edit(inserted, deleted, common_value, start, intended_word)


def _score_edit(inserted: str, deleted: str, common_value: str, index: int, word: str) -> TypoScore:
    """Score typing `inserted` instead of `deleted` at `index` of `common_value`, within `word`."""
    is_at_start, is_at_end = index == 0, index + len(deleted) == len(common_value)
    is_code = len(word) <= 2 or (len(word) <= 4 and word.isupper())
    is_doubled = not deleted and index > 0 and inserted.lower() == common_value[index - 1].lower()
    if len(inserted) == 2 or is_doubled:
        return (
            TypoScore.WEAK
            if is_code
            else TypoScore.STRONG
            if len(common_value) > 3
            else TypoScore.FAIR
        )
    if (inserted + deleted).lower() == "a" and is_at_start:  # typical and atypical
        return TypoScore.WEAK if deleted and len(common_value) > 2 else TypoScore.NONE
    # as in GasW and TwnhsE
    has_capital_suffix = inserted.isupper() and not is_at_start and not common_value.isupper()
    if has_capital_suffix or (len(word) == 1 and inserted and deleted):
        return TypoScore.NONE
    if (
        is_code
        or len(common_value) < 4
        or (deleted.isupper() and not common_value.isupper() and not is_at_start)
    ):
        return TypoScore.WEAK
    is_inside_word = (
        not (is_at_start or is_at_end)
        and common_value[index - 1].isalpha()
        and common_value[index + len(deleted)].isalpha()
    )
    if len(word) >= 9 and is_inside_word:
        return TypoScore.STRONG
    if not inserted:
        is_plausible = len(common_value) >= 6 or not (is_at_start or is_at_end)
    elif not deleted:
        is_plausible = inserted == "s" if is_at_end else len(common_value) >= 5 and not is_at_start
    else:
        is_plausible = (
            len(common_value) >= 5
            and not is_at_start
            and (_is_likely_substitution(deleted, inserted) or len(word) >= 6)
        )
    return TypoScore.FAIR if is_plausible else TypoScore.WEAK


def _count_common_affixes(text: str, other: str) -> tuple[int, int]:
    """Return the lengths of the common prefix and of the common suffix of the remainders."""
    min_length = min(len(text), len(other))
    start = next((index for index in range(min_length) if text[index] != other[index]), min_length)
    end = next(
        (index for index in range(min_length - start) if text[~index] != other[~index]),
        min_length - start,
    )
    return start, end


def _get_word_at(text: str, index: int) -> str:
    words = re.finditer(r"[^\W\d_]+", text)
    return next((word[0] for word in words if word.start() <= index <= word.end()), "")


def _is_likely_substitution(key: str, other: str) -> bool:
    """Return whether two letters are adjacent on a keyboard, or both vowels."""
    key, other = key.lower(), other.lower()
    if key not in _KEY_POSITIONS or other not in _KEY_POSITIONS:
        return False
    (row, index), (other_row, other_index) = _KEY_POSITIONS[key], _KEY_POSITIONS[other]
    return {key, other} <= set("aeiou") or max(abs(row - other_row), abs(index - other_index)) <= 1
