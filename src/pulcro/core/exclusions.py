"""The methods that the user has excluded, for all columns or for single ones."""

from collections.abc import Collection
from dataclasses import dataclass


@dataclass(frozen=True)
class Exclusion:
    method: str  # a key such as "repair.slips", or a family such as "repair"
    column: str | None = None  # None for all columns


def is_excluded(exclusions: Collection[Exclusion], key: str, column: str | None = None) -> bool:
    """Return whether method `key` is excluded for `column`, or for all columns if that is None.

    >>> exclusions = [Exclusion("repair", "age")]
    >>> is_excluded(exclusions, "repair.slips", "age"), is_excluded(exclusions, "repair.slips")
    (True, False)
    """
    return any(
        exclusion.method in (key, key.partition(".")[0]) and exclusion.column in (None, column)
        for exclusion in exclusions
    )
