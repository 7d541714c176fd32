"""Exact nearest neighbor search, and estimates of its run time."""

from functools import partial

import numpy as np

from pulcro.core.table import FloatArray, IntArray
from pulcro.errors import PulcroError
from pulcro.neighbors.points import Points
from pulcro.runtime.parallel import map_chunks, raise_if_cancelled
from pulcro.runtime.workers import map_parallel
lazy from pulcro.kernels.brute_force import BruteForceSearch
lazy from pulcro.kernels.top_k import make_neighbor_lists
lazy from pulcro.kernels.tree_search import TreeSearch

# With fewer numeric columns or rows, matrix products gain little over the tree.
_MIN_BRUTE_FORCE_COLUMNS, _MIN_BRUTE_FORCE_ROWS = 200, 200
# Of each row that a query cannot prune, with AVX2. AVX-512 takes about 1.5e-11, but a constant
# gives every processor the same choice between exact and approximate search.
_SECONDS_PER_CELL = 4e-11
_MAX_TREE_CELLS = 8_000_000  # a tree of this size builds quickly
_TRIAL_QUERY_COUNT = 128


class ExactSearch:
    """A search with one k-d tree for `points` and one for `queries`. Neither may be empty."""

    def __init__(self, points: Points, queries: Points | None = None) -> None:
        self.query_count = len(queries or points)
        query_arrays = (queries.numbers, queries.codes) if queries else None
        self.tree_search = TreeSearch.from_points(points.numbers, points.codes, query_arrays)

    def find_neighbors(self, k: int) -> tuple[IntArray, FloatArray]:
        neighbor_lists, search = make_neighbor_lists(self.query_count, k), self._select_algorithm(k)
        map_chunks(
            partial(search.fill_neighbors, *neighbor_lists), search.packet_count, search.packet_cost
        )
        return neighbor_lists

    def _select_algorithm(self, k: int) -> TreeSearch | BruteForceSearch:
        """Return the tree search, or brute force if the tree prunes little. Results are equal."""
        row_count, column_count = self.tree_search.tree.numbers.shape
        if (
            column_count < _MIN_BRUTE_FORCE_COLUMNS
            or min(row_count, self.query_count) < _MIN_BRUTE_FORCE_ROWS
        ):
            return self.tree_search
        brute_force = BruteForceSearch.from_tree_search(self.tree_search)
        return brute_force if brute_force.is_faster_than_tree(k) else self.tree_search

    def find_ties(self, last_indices: IntArray, radii: FloatArray, max_ties: int) -> IntArray:
        """Return rows after `last_indices` at exactly `radii`, as sorted `query << 32 | row`."""
        last_indices, radii = last_indices[:, None].copy(), radii[:, None].copy()
        tie_counts: list[int] = []

        def find_chunk_ties(start: int, stop: int) -> IntArray:
            ties = self.tree_search.find_ties(
                last_indices, radii, start, stop, max_ties - sum(tie_counts)
            )
            if ties is None:
                raise make_tie_limit_error()
            tie_counts.append(len(ties))
            return ties

        ties = np.concatenate(
            map_chunks(find_chunk_ties, self.tree_search.packet_count, self.tree_search.packet_cost)
        )
        # Threads can exceed the limit together, and the outcome must not depend on their timing.
        if len(ties) > max_ties:
            raise make_tie_limit_error()
        ties.sort()
        return ties


def estimate_exact_seconds(points: Points, k: int, queries: Points) -> float:
    """Estimate the seconds of an exact search on one core, from operation counts and not timings.

    Count the rows that trial queries cannot prune in two samples of `points`, and extrapolate the
    growth between the samples to all points.
    """
    rng = np.random.default_rng(0)
    trial_queries = queries.take(rng.integers(len(queries), size=_TRIAL_QUERY_COUNT))
    sample_size = min(len(points), max(_MAX_TREE_CELLS // 2 // _compute_row_cost(points), 16 * k))
    sample_rows = rng.choice(len(points), sample_size, replace=False)

    def count_visited_rows(rows: IntArray) -> float:
        raise_if_cancelled()
        search = ExactSearch(points.take(rows), trial_queries)
        radii = search.find_neighbors(min(k, len(rows)))[1][search.tree_search.get_query_rows(), -1]
        return max(search.tree_search.count_visited_rows(np.arange(_TRIAL_QUERY_COUNT), radii), 1)

    small_count, large_count = (
        count_visited_rows(sample_rows[: sample_size // 4 + 1]),
        count_visited_rows(sample_rows),
    )
    growth_exponent = np.clip(np.log(large_count / small_count) / np.log(4), 0, 1)
    return float(
        estimate_worst_case_seconds(points, queries)
        * large_count
        / sample_size
        * (sample_size / len(points)) ** (1 - growth_exponent)
    )


def estimate_worst_case_seconds(points: Points, queries: Points) -> float:
    """Estimate the seconds of an exact search that prunes no rows."""
    return len(queries) * len(points) * _compute_row_cost(points) * _SECONDS_PER_CELL


def compute_exact_distances(points: Points, k: int, queries: Points) -> FloatArray:
    """Return the distances from a few `queries` to their `k` nearest points, chunk by chunk."""
    chunk_size = max(_MAX_TREE_CELLS // _compute_row_cost(points), 1)

    def search_chunk(start: int) -> FloatArray:
        chunk = points.take(slice(start, start + chunk_size))
        return ExactSearch(chunk, queries).find_neighbors(min(k, len(chunk)))[1]

    return np.sort(np.hstack(map_parallel(search_chunk, range(0, len(points), chunk_size))))[:, :k]


def _compute_row_cost(points: Points) -> int:
    """Return the cost of one row in cells, including a fixed overhead."""
    return int(points.numbers.shape[1] + 2 * points.codes.shape[1] + 8)


def make_tie_limit_error() -> PulcroError:
    return PulcroError(
        "Thousands of rows are identical or equally far apart, so their neighborhoods are too "
        "large to list. Remove duplicates first, add a column that distinguishes the rows, or "
        "choose another method."
    )
