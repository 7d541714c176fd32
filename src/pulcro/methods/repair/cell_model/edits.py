"""The edit that turns an intended value into the observed one."""

from enum import IntEnum
from typing import NamedTuple

from rapidfuzz.distance import OSA, Postfix, Prefix

from pulcro.methods.repair.typos import TypoScore, score_typo


class EditKind(IntEnum):
    DELETION = 0
    INSERTION = 1
    TRANSPOSITION = 2
    SUBSTITUTION = 3  # of one character, or of all its occurrences by the same character
    SUFFIX = 4
    PREFIX = 5
    TRUNCATION = 6
    SEVERAL = 7


PRIOR_KIND_SHARES = (0.26, 0.2, 0.2, 0.24, 0.04, 0.01, 0.02, 0.03)  # by `EditKind`
CHARACTER_PROBABILITY = 1 / 40  # of one given wrong character
_REVERSAL_SHARE = 0.5  # of the edits of kind `SEVERAL`
# The fraction of a column's valid values that are such an edit away from another valid value.
_SIBLING_RATES = {
    TypoScore.NONE: 0.6,
    TypoScore.WEAK: 0.15,
    TypoScore.FAIR: 0.03,
    TypoScore.STRONG: 0.004,
}
UNRELATED_PATTERN = "a different value"
_DESCRIPTIONS = {
    EditKind.DELETION: "a missing character",
    EditKind.INSERTION: "an extra character",
    EditKind.TRANSPOSITION: "two swapped characters",
    EditKind.SUBSTITUTION: "a wrong character",
    EditKind.SUFFIX: "extra text at the end",
    EditKind.PREFIX: "extra text at the start",
    EditKind.TRUNCATION: "a missing end",
    EditKind.SEVERAL: "several wrong characters",
}


class Edit(NamedTuple):
    kind: EditKind
    text: str  # what the edit added
    text_probability: float  # of `text`, before the table shows which texts recur
    position_probability: float  # that an edit of this kind occurs where this one did


def compute_base_probability(edit: Edit) -> float:
    """Return the probability of `edit` among all edits, before any table is seen."""
    return PRIOR_KIND_SHARES[edit.kind] * edit.text_probability * edit.position_probability


def find_difference(observed: str, intended: str) -> tuple[int, str, str]:
    """Return the index of the first difference, the text added there, and the text removed.

    >>> find_difference("ak-1", "al-1")
    (1, 'k', 'l')
    """
    start = Prefix.similarity(observed, intended)
    end = Postfix.similarity(observed[start:], intended[start:])
    return start, observed[start : len(observed) - end], intended[start : len(intended) - end]


def classify_edit(observed: str, intended: str) -> Edit | None:
    """Return the edit that turns `intended` into `observed`, or None if they are unrelated.

    >>> [classify_edit(text, "Reno").kind.name for text in ("Rneo", "Rxno", "Reno NV")]
    ['TRANSPOSITION', 'SUBSTITUTION', 'SUFFIX']
    """
    _, added, removed = find_difference(observed, intended)
    per_position = 1 / (len(intended) + 1)
    if not (intended and observed and (added or removed)):
        return None
    if len(added) + len(removed) == 1:
        if added:
            return Edit(EditKind.INSERTION, added, CHARACTER_PROBABILITY, per_position)
        return Edit(EditKind.DELETION, "", 1, 1 / len(intended))
    if len(added) == 2 and added == removed[::-1]:
        return Edit(EditKind.TRANSPOSITION, "", 1, 1 / (len(intended) - 1))
    if len(added) == len(removed):
        pairs = {pair for pair in zip(added, removed, strict=True) if pair[0] != pair[1]}
        if len(pairs) == 1:
            return Edit(EditKind.SUBSTITUTION, added[0], CHARACTER_PROBABILITY, per_position)
    if is_reversed(observed, intended):
        return Edit(EditKind.SEVERAL, "", 1, _REVERSAL_SHARE)
    if observed.startswith(intended) or observed.endswith(intended):
        is_suffix = observed.startswith(intended)
        affix = observed[len(intended) :] if is_suffix else observed[: -len(intended)]
        kind = EditKind.SUFFIX if is_suffix else EditKind.PREFIX
        return Edit(kind, affix, 0.1 ** min(len(affix), 100), 1)
    if intended.startswith(observed) and 2 * len(observed) >= len(intended):
        return Edit(EditKind.TRUNCATION, "", 1, per_position)
    distance = OSA.distance(observed, intended)
    if 3 * distance > len(intended) or distance > 20:
        return None
    return Edit(EditKind.SEVERAL, "", 1, (4 * per_position * CHARACTER_PROBABILITY) ** distance)


def is_reversed(observed: str, intended: str) -> bool:
    """Return whether `observed` is `intended` backward, and too long to be so by chance."""
    return len(observed) > 3 and observed == intended[::-1] and any(map(str.isalpha, observed))


def is_rescaled(observed: str, intended: str) -> bool:
    """Return whether two different numbers have the same digits, as 1500 and 1.5 do."""
    digits = [text.replace(".", "").strip("-0") for text in (observed, intended)]
    return digits[0] == digits[1] and digits[0].isdigit() and (observed < "0") == (intended < "0")


def describe_pattern(observed: str | None, intended: str | None) -> str:
    """Return the kind of error in words. Errors of one kind in one column are similar.

    >>> [describe_pattern(text, "1.5") for text in ("1500", "1.55", "7")]
    ['a wrong power of ten', 'an extra character', 'a different value']
    """
    if observed is None or intended is None:
        return "a missing value"
    if is_rescaled(observed, intended):
        return "a wrong power of ten"
    if is_reversed(observed, intended):
        return "its characters in reverse order"
    edit = classify_edit(observed, intended) if len(intended) > 1 else None
    return _DESCRIPTIONS[edit.kind] if edit else UNRELATED_PATTERN


def estimate_sibling_rate(observed: str, intended: str, edit: Edit, breaks_shape: bool) -> float:
    """Return how often two valid values differ as these do, like A11 and A12 or Iran and Iraq.

    `breaks_shape` means that `intended` has the column's fixed shape and `observed` does not.
    """
    if is_reversed(observed, intended):
        return _SIBLING_RATES[TypoScore.FAIR]
    if len(intended) <= 3 and len(observed) == len(intended) and observed.isupper():
        return _SIBLING_RATES[TypoScore.NONE]  # short codes fill their alphabet
    is_single = edit.kind <= EditKind.SUBSTITUTION
    is_lowercase_intruder = edit.text.islower() and not any(map(str.islower, intended))
    is_between_ends = observed[0] == intended[0] and observed[-1] == intended[-1]
    if is_single and is_lowercase_intruder and is_between_ends:
        return _SIBLING_RATES[TypoScore.STRONG]
    is_small = is_single or edit.kind is EditKind.SEVERAL
    score = score_typo(observed.strip(), intended.strip()) if is_small else TypoScore.NONE
    if is_single:
        if breaks_shape and (edit.text.isalpha() or not intended.isalnum()):
            score = max(score, TypoScore.FAIR if is_between_ends else TypoScore.WEAK)
        elif breaks_shape or is_lowercase_intruder:
            score = max(score, TypoScore.WEAK)
    elif len(edit.text) > 1 and not any(char.isalnum() or char == "+" for char in edit.text):
        score = TypoScore.WEAK  # an affix of punctuation
    return _SIBLING_RATES[score]
