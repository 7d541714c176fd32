"""The probability that a category is a variant of a more frequent one."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from pulcro.algorithms.scored_repair import DECISIVE_SCORE
from pulcro.methods.repair.typos import TypoScore, score_typo

MAX_TYPO_PROBABILITY = 0.95
MAX_DECISIVE_CATEGORIES = 30
_FLAG_VALUES = frozenset({"y", "n", "yes", "no", "m", "f", "t"})
_WORD_PATTERN = re.compile(r"(?i)[^\W\d_]{3}|^no$")


@dataclass(frozen=True)
class VariantEvidence:
    """Evidence from the training rows about a column's variants."""

    category_count: int = 0  # without the typos
    typo_probabilities: tuple[float, ...] = (0.5,) * len(TypoScore)  # by `TypoScore`
    variant_counts: dict[str, int] = field(default_factory=dict)  # rows of the stored variants
    # Variants of a more frequent category whose rows differ from that category's.
    distinguishable: dict[str, str] = field(default_factory=dict)
    is_declared: bool = False  # a knowledge file lists all valid categories
    confirmed: tuple[str, ...] = ()  # variants that the user has decided on

    def with_confirmed(self, observed: str) -> VariantEvidence:
        remaining = {
            text: canonical for text, canonical in self.distinguishable.items() if text != observed
        }
        return replace(self, confirmed=(*self.confirmed, observed), distinguishable=remaining)

    def score_variant(
        self, observed: str, canonical: str, counts: Mapping[str, int], is_same_form: bool
    ) -> float:
        """Return the probability that `observed` is a variant of `canonical`.

        `is_same_form` means that the two differ only in case, spaces, accents or punctuation.

        >>> evidence, counts = VariantEvidence(), {"Male": 90, "s": 90}
        >>> evidence.score_variant(" MALE", "Male", counts, True)
        1.0
        >>> evidence.score_variant("S", "s", counts, True)
        0.8
        """
        if self.is_declared or observed in self.confirmed:
            return DECISIVE_SCORE
        if observed in self.distinguishable:
            return 0.6 if _is_same_word(observed, canonical) else 0.2
        ratio = counts.get(canonical, 1) / self.variant_counts.get(observed, 1)
        observed, canonical = normalize_spacing(observed), normalize_spacing(canonical)
        if observed == canonical:
            return DECISIVE_SCORE
        if observed.casefold() == canonical.casefold():
            is_flag = all(category.strip().casefold() in _FLAG_VALUES for category in counts)
            # In a long list, such as names or titles, two things can differ in case alone.
            is_short_list = self.category_count <= MAX_DECISIVE_CATEGORIES
            if is_flag or _is_same_word(observed, canonical):
                return DECISIVE_SCORE if is_short_list else 0.8
            return 0.8 if ratio >= 10 else 0.4
        if is_same_form:
            return 0.8
        # No typo is decisive, since a valid category can resemble one: Martial and Marital.
        probability = self.typo_probabilities[score_typo(observed, canonical)]
        return max(min(probability, MAX_TYPO_PROBABILITY), 0.01)


def normalize_spacing(text: str) -> str:
    """Return `text` in Unicode form NFC, trimmed and with single spaces."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def _is_same_word(observed: str, canonical: str) -> bool:
    """Return whether `observed` and `canonical` are one word in different case.

    Case is meaningful in symbols (mW, MW), short codes (p, P) and mixed forms (hid, hId).
    """
    is_regular = all(
        word in (word.lower(), word.upper(), word.title())
        for word in (*observed.split(), *canonical.split())
    )
    has_word = _WORD_PATTERN.search(canonical) is not None
    return has_word and (
        is_regular or (observed in (canonical.lower(), canonical.upper()) and len(canonical) > 4)
    )
