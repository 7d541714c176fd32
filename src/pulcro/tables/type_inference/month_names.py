"""Translation of month names into English, with the names in Babel's CLDR data."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Literal, get_args

import polars as pl
lazy import babel

from pulcro.core.table import set_missing

# fmt: off
Language = Literal[
    "ar", "bg", "ca", "cs", "da", "de", "de_AT", "el", "en", "es", "es_PE", "et", "fi", "fr", "hi",
    "hr", "hu", "id", "it", "lt", "ms", "nb", "nl", "pl", "pt", "ro", "ru", "sk", "sl", "sr",
    "sr_Latn", "sv", "tr", "uk",
]
ENGLISH_MONTHS = (
    "January", "February", "March", "April", "May", "June", "July", "August", "September",
    "October", "November", "December",
)
# fmt: on
LANGUAGES: tuple[Language, ...] = get_args(Language)

_WORD = r"[\p{L}\p{M}]+"
_DIACRITIC = r"[\u0300-\u036f]"  # not every mark: Devanagari vowel signs distinguish months
_MIN_NAME_LENGTH = 3
# The names that need no translation.
ENGLISH_NAMES = {"sept": "September"} | {
    form.lower(): name for name in ENGLISH_MONTHS for form in (name, name[:3])
}
_NON_CLDR_NAMES = {"de": {"mrz": "March", "maerz": "March"}}  # as Excel and ASCII write them
_TIME = r"[0-9]{1,2}:[0-9]{2}.*$"
# Applied in order to folded text, before it is split into words and numbers.
_CLEANUPS = {
    r"([0-9])(er|o|°|st|nd|rd|th)\b": "$1",  # ordinal suffixes
    r"^\p{L}{2}\.?,": "",  # a two-letter weekday
}
_EAST_ASIAN_DATE = r"^\s*([0-9]{4}) ?[年년] ?([0-9]{1,2}) ?[月월](?: ?([0-9]{1,2}) ?[日일])?"


@dataclass(frozen=True)
class _Vocabulary:
    months: dict[str, str]  # English names by folded name
    fillers: frozenset[str]  # weekdays, and the literals of date patterns, such as "de"
    is_year_first: bool


def _fold_text(text: pl.Series) -> pl.Series:
    """Convert `text` to lower case without diacritics."""
    folded = text.str.normalize("NFKD").str.to_lowercase().str.replace_all(_DIACRITIC, "")
    return folded.str.replace_all("\N{LATIN SMALL LETTER DOTLESS I}", "i", literal=True)


def _split_words(texts: Iterable[str]) -> list[list[str]]:
    return _fold_text(pl.Series(list(texts), dtype=pl.String)).str.extract_all(_WORD).to_list()


@cache
def _load_vocabulary(language: Language) -> _Vocabulary:
    locale = babel.Locale.parse(language)
    styles = [
        (context, width)
        for context in ("format", "stand-alone")
        for width in ("wide", "abbreviated")
    ]
    forms = _split_words(
        locale.months[context][width][number]
        for context, width in styles
        for number in range(1, 13)
    )
    names = _keep_unanimous(
        (words[-1], ENGLISH_MONTHS[index % 12]) for index, words in enumerate(forms) if words
    )
    # Writers truncate names at will, so a prefix counts unless it could be another month.
    prefixes = _keep_unanimous(
        (name[:length], month)
        for name, month in names.items()
        for length in range(_MIN_NAME_LENGTH, len(name))
    )
    prefixes = {
        name: month for name, month in prefixes.items() if ENGLISH_NAMES.get(name, month) == month
    }
    date_pattern = locale.date_formats["full"].pattern
    literals = re.findall("'(.*?)'", f"{date_pattern} {locale.datetime_formats['long']}")
    weekdays = (name for context, width in styles for name in locale.days[context][width].values())
    fillers = {
        *(word for words in forms for word in words[:-1]),
        *(word for words in _split_words(literals) for word in words),
        *(word for words in _split_words(weekdays) for word in words if len(word) > 2),
    }
    return _Vocabulary(
        prefixes | names | _NON_CLDR_NAMES.get(language, {}),
        frozenset(fillers),
        date_pattern.startswith("y"),
    )


def _keep_unanimous(pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Map each name in `pairs` to its month, omitting the names that have several."""
    months_by_name = defaultdict(set)
    for name, month in pairs:
        months_by_name[name].add(month)
    return {name: months.pop() for name, months in months_by_name.items() if len(months) == 1}


@lru_cache(maxsize=64)
def _build_translations(languages: tuple[Language, ...]) -> dict[str, str]:
    """Map month names to English, and fillers to an empty string."""
    vocabularies = [_load_vocabulary(language) for language in languages]
    fillers = {word: "" for vocabulary in vocabularies for word in vocabulary.fillers}
    months = _keep_unanimous(pair for item in vocabularies for pair in item.months.items())
    return fillers | ENGLISH_NAMES | months


def infer_languages(counts: pl.DataFrame) -> tuple[Language, ...]:
    """Return the languages whose month names cover the most rows of `counts`, with any ties.

    The result is empty if no language covers more rows than English.

    >>> infer_languages(pl.DataFrame({"cell": ["1 lipca 2021", "2 listopada 2021"], "count": 1}))
    ('pl',)
    """
    words = _fold_text(counts["cell"]).str.extract_all(_WORD)
    word_counts = counts.select("count", word=words).explode("word").drop_nulls()
    rows = word_counts.group_by("word").agg(pl.col("count").sum()).rows()
    rows = [(word, count) for word, count in rows if len(word) >= _MIN_NAME_LENGTH]
    if all(word in ENGLISH_NAMES for word, _ in rows):
        return ()
    coverage = {
        language: sum(count for word, count in rows if word in _load_vocabulary(language).months)
        for language in LANGUAGES
    }
    best_coverage = max(coverage.values())
    if sum(count for word, count in rows if word in ENGLISH_NAMES) >= best_coverage:
        return ()
    return tuple(language for language in LANGUAGES if coverage[language] == best_coverage)


def translate_dates(text: pl.Series, languages: tuple[Language, ...]) -> pl.Series:
    """Rewrite the full and partial dates in `text` in English; return other cells unchanged.

    A name is translated only if all of `languages` that have it agree on the month.

    >>> cells = pl.Series(["martes, 2 de marzo de 2021", "dic. 2020", "2021年3月4日", "12 kg"])
    >>> translate_dates(cells, ("es",)).to_list()
    ['2 March 2021', 'December 2020', '2021-3-4', '12 kg']
    """
    text = text.str.replace(_EAST_ASIAN_DATE, "$1-$2-$3").zip_with(
        text.str.contains(_EAST_ASIAN_DATE).fill_null(False), text
    )
    text = text.str.replace(r"^([0-9]{4}-[0-9]{1,2})-$", "$1")
    if not languages:
        return text
    date_part = _fold_text(text.str.replace(_TIME, "")).str.strip_chars()
    for pattern, replacement in _CLEANUPS.items():
        date_part = date_part.str.replace(pattern, replacement)
    # Any other character, as in "<3 mai 2021", may change the meaning.
    date_part = set_missing(date_part, date_part.str.contains(r"[^\w\s.,/'\u2019\u060c\u0970-]"))
    tokens = date_part.str.extract_all(f"{_WORD}|[0-9]+")
    translated_tokens = tokens.list.eval(pl.element().replace(_build_translations(languages)))
    english = translated_tokens.list.join(" ").str.replace_all(" +", " ").str.strip_chars()
    month = "[A-Z][a-z]+"
    # "mar" is both Tuesday and March
    english = english.str.replace(f"^March ([0-9]+ {month})", "$1")
    is_year_first = all(_load_vocabulary(language).is_year_first for language in languages)
    year = "[0-9]{4}" if is_year_first else "([0-9]{2}|[0-9]{4})"
    day = "[0-9]{1,2}"
    english = english.str.extract(
        f"^(({day} {month}|{month}( {day})?) {year}|[0-9]{{4}} {month}( {day})?)$"
    )
    return (english + (" " + text.str.extract(f"({_TIME})")).fill_null("")).fill_null(text)
