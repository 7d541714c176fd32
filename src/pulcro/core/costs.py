"""Run time estimates. They use only the table's shape, so that the seed determines the result."""

from dataclasses import dataclass

# All limits are in seconds on one core.
# Advice proposes no slower step, and a slower `StratifiedStep` is divided into strata.
STEP_TIME_BUDGET = 300
MAX_STEP_SECONDS = 7200  # a slower step raises an error before it starts
MAX_EXACT_SEARCH_SECONDS = 100  # a slower neighbor search may be approximate


@dataclass(frozen=True)
class Cost:
    """The cost model `nanoseconds * row_count**row_exponent * column_count**column_exponent`.

    >>> Cost(2, row_exponent=2).estimate_seconds(100_000, 10)
    200.0
    """

    nanoseconds: float
    row_exponent: float = 1
    column_exponent: float = 1
    max_rows: float = float("inf")  # the method fits on a sample of this size

    def estimate_seconds(self, row_count: float, column_count: float) -> float:
        operation_count = (
            min(row_count, self.max_rows) ** self.row_exponent
            * max(column_count, 1) ** self.column_exponent
        )
        return float(self.nanoseconds * operation_count / 1e9)


@dataclass(frozen=True)
class NeighborSearchCost(Cost):
    """The cost model of a method whose time is dominated by a neighbor search.

    The k-d tree prunes less as the row count grows, until the approximate search replaces it.

    >>> cost = NeighborSearchCost(1.5)
    >>> [round(cost.estimate_seconds(rows, 50)) for rows in (50_000, 500_000, 5_000_000)]
    [1, 63, 895]
    """

    row_exponent: float = 1.5

    def estimate_seconds(self, row_count: float, column_count: float) -> float:
        exact_seconds = (
            super().estimate_seconds(row_count, column_count)
            * max(row_count / _TREE_DEGRADATION_ROWS, 1) ** 0.5
        )
        approximate_seconds = _APPROXIMATE_SEARCH_COST.estimate_seconds(row_count, column_count)
        return float(min(exact_seconds, max(approximate_seconds, MAX_EXACT_SEARCH_SECONDS)))


SINGLE_PASS_COST = Cost(30)
NEIGHBOR_SEARCH_COST = NeighborSearchCost(1.5)  # for typically correlated columns
_TREE_DEGRADATION_ROWS = 90_000
_APPROXIMATE_SEARCH_COST = Cost(35, row_exponent=1.3)  # with AVX2


def compute_time_budget(row_count: int, column_count: int) -> float:
    """Return the seconds that advice allows a step. On a huge table, one pass takes minutes."""
    return max(STEP_TIME_BUDGET, 100 * SINGLE_PASS_COST.estimate_seconds(row_count, column_count))


def format_duration(seconds: float) -> str:
    """Format `seconds` as an approximate duration.

    >>> format_duration(9000), format_duration(1e12)
    ('about 2 hours', 'over a year')
    """
    if seconds > 365 * 86_400:
        return "over a year"
    for unit, unit_seconds in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * unit_seconds:
            return f"about {seconds / unit_seconds:.0f} {unit}"
    return f"about {seconds:.0f} seconds" if seconds >= 1.5 else "a second or less"
