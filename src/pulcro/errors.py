"""The public exception and warning, and helpers that format their messages."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any


class PulcroError(ValueError):
    """Invalid input or usage. The message gives the cause and how to fix it."""


class ValidationError(PulcroError):
    """A batch failed the checks of `apply(validate=True)`. `validation` holds the result."""

    def __init__(self, message: str, validation: Any = None) -> None:
        super().__init__(message)
        self.validation = validation


class PulcroWarning(UserWarning):
    """A notice about something assumed or skipped, where no summary can hold it."""


def format_names(names: Iterable[object], max_count: int = 6) -> str:
    """Format up to `max_count` of `names` as a quoted list.

    >>> format_names("abcd", max_count=2)
    '"a", "b" and 2 more'
    """
    quoted_names = [f'"{name}"' for name in names]
    if len(quoted_names) > max_count:
        quoted_names[max_count:] = [f"{len(quoted_names) - max_count:,} more"]
    return join_phrases(quoted_names)


def join_phrases(phrases: list[str]) -> str:
    """Join `phrases` with commas, and the last two with "and"."""
    return " and ".join(filter(None, [", ".join(phrases[:-1]), *phrases[-1:]]))


def format_count(count: int, noun: str, plural: str | None = None) -> str:
    """Format `count` with the singular or plural of `noun`.

    >>> format_count(1, "row"), format_count(1200, "class", "classes")
    ('1 row', '1,200 classes')
    """
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def suggest_name(unknown_name: str, valid_names: Iterable[str]) -> str:
    """Return a hint for `unknown_name`: its close matches, or else the `valid_names`.

    >>> suggest_name("survivd", ["age", "Survived"])
    'Did you mean "Survived"?'
    """
    names = {name.casefold(): name for name in valid_names}
    matches = get_close_matches(unknown_name.casefold(), names, n=3)
    if matches:
        return "Did you mean " + " or ".join(f'"{names[name]}"' for name in matches) + "?"
    return f"Choose from {format_names(names.values(), max_count=12)}."
