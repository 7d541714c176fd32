"""The result type of leakage detection."""

from dataclasses import dataclass

MIN_COPY_AGREEMENT = 0.98  # for a column to count as a copy of the classes
# a numeric target with at most this many values is treated like classes
MAX_ORDINAL_VALUES = 12


@dataclass(frozen=True)
class Leak:
    """Columns that leak the target. A certain leak is excluded, and a suspected one is kept.

    Without `columns`, it is the order of the rows that predicts the target.
    """

    columns: tuple[str, ...]
    certain: bool
    score: float  # from 0 to 1: how well the columns predict the target
    reason: str


def format_support(hit_count: int, row_count: int) -> str:
    """Format the number of rows that support a finding.

    >>> format_support(40, 40), format_support(1990, 2000)
    ('all 40 rows checked', '1,990 of the 2,000 rows checked')
    """
    return (
        f"{'all' if hit_count == row_count else f'{hit_count:,} of the'} {row_count:,} rows checked"
    )
