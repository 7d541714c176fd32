"""Nearest neighbor search over numeric and categorical columns.

The distance is HEOM (Wilson & Martinez 1997): the square root of the squared numeric differences,
summed in column order, plus the number of mismatched categories. Ties go to the earlier row.
The search is exact unless that would take minutes. It is then approximate if faiss is installed,
and reports its recall.
"""

from importlib.util import find_spec

import numpy as np

from pulcro.core.costs import MAX_EXACT_SEARCH_SECONDS
from pulcro.core.table import FloatArray, IntArray
from pulcro.errors import PulcroError
from pulcro.neighbors.approximate import MIN_RECALL, SAMPLE_SIZE, ApproximateSearch, tune_search
from pulcro.neighbors.exact import (
    ExactSearch,
    estimate_exact_seconds,
    estimate_worst_case_seconds,
    make_tie_limit_error,
)
from pulcro.neighbors.points import Points, find_unique_rows, make_points
from pulcro.runtime.notices import emit_notice
from pulcro.runtime.parallel import map_chunks
lazy from pulcro.kernels.donors import fill_donor_lists, to_simd_blocks
lazy from pulcro.kernels.top_k import NO_NEIGHBOR, make_neighbor_lists

__all__ = [
    "Points",
    "find_donors",
    "find_neighborhoods",
    "find_neighbors",
    "find_row_neighbors",
    "find_unique_rows",
    "make_points",
]

# The limit on ties in all neighborhoods: over 1 GB, plus an allowance per row.
_MAX_TIES, _MAX_TIES_PER_ROW = 80_000_000, 20
_PARTLY_APPROXIMATE_NOTICE = (
    "Exact searches for neighbors would together have taken too long, so some were approximate. "
    f"On a sample of {SAMPLE_SIZE} rows, each found at least {MIN_RECALL:.0%} of the nearest (its "
    "recall)."
)
_NO_FAISS_NOTICE = (
    "The search for neighbors was exact and slow, because approximate search needs faiss. On Linux "
    'or macOS 15 and later, install it with "pip install faiss-cpu".'
)


def find_neighbors(
    points: Points, k: int, queries: Points | None = None, budget_fraction: float = 1
) -> tuple[IntArray, FloatArray]:
    """Return the positions of each query's `k` nearest points and their distances, nearest first.

    Without `queries`, each point is a query and is excluded from its own neighbors. `k` is capped
    at the number of available points. Numbers must not be missing, and a query's code of -1 differs
    from every code. A step that runs several searches gives each a `budget_fraction` of
    `MAX_EXACT_SEARCH_SECONDS`.

    >>> line = Points(np.array([[0.0], [1.0], [2.0], [5.0]]), np.empty((4, 0), int))
    >>> indices, distances = find_neighbors(line, 2)
    >>> indices[1], distances[3]
    (array([0, 2]), array([3., 4.]))
    """
    query_points = points if queries is None else queries
    _check_shapes(points, query_points)
    k = max(0, min(k, len(points) - (queries is None)))
    if not k or not len(query_points):
        return np.empty((len(query_points), k), np.int64), np.empty((len(query_points), k))
    representatives = _find_representatives(points, k + 1) if len(points) > 1000 else None
    if representatives is None:
        return _select_search(points, k, queries, budget_fraction).find_neighbors(k)
    is_kept = representatives == np.arange(len(points))
    indices, distances = _select_search(
        points.take(is_kept), k, queries, budget_fraction
    ).find_neighbors(k)
    indices = np.flatnonzero(is_kept)[indices]
    if queries is not None:
        return indices, distances
    positions = (np.cumsum(is_kept) - 1)[representatives]
    return indices[positions], distances[positions]


def find_row_neighbors(
    points: Points, k: int, rows: IntArray, budget_fraction: float = 1
) -> IntArray:
    """Return `find_neighbors(points, k)[0][rows]`, without searching for the other rows.

    >>> find_row_neighbors(Points(np.zeros((4, 1)), np.empty((4, 0), int)), 2, np.array([1, 3]))
    array([[0, 2],
           [0, 1]])
    """
    indices = find_neighbors(points, k + 1, points.take(rows), budget_fraction)[0]
    is_other = indices != rows[:, None]
    # A row with over `k` earlier duplicates is not in its own list.
    is_other[is_other.all(axis=1), -1] = False
    return np.asarray(indices[is_other]).reshape(len(rows), indices.shape[1] - 1)


def _find_representatives(points: Points, max_copies: int) -> IntArray | None:
    """Map each row to itself, or to its `max_copies`-th duplicate if it comes after that one.

    Later duplicates lose every tie, so a search can omit them. Return None if duplicates are few.
    """
    _, inverse = find_unique_rows(points)
    counts = np.bincount(inverse)
    if counts.max() <= 4 * max_copies:
        return None
    order = np.argsort(inverse, kind="stable")
    last_copies = order[np.cumsum(counts) - counts + np.minimum(counts, max_copies) - 1]
    representatives: IntArray = np.minimum(np.arange(len(points)), last_copies[inverse])
    return representatives


def find_neighborhoods(points: Points, k: int) -> tuple[IntArray, IntArray, FloatArray]:
    """Return all other rows within each row's k-th distance, as starts, indices and distances.

    Ties are included. The neighbors of row i are `indices[starts[i]:starts[i + 1]]`, ordered as by
    `find_neighbors`.
    """
    _check_shapes(points, points)
    if not 0 < k < len(points) - 1:
        indices, distances = find_neighbors(points, k)
        return np.arange(len(points) + 1) * indices.shape[1], indices.ravel(), distances.ravel()
    max_ties = _MAX_TIES + _MAX_TIES_PER_ROW * len(points)
    copy_counts = np.bincount(find_unique_rows(points)[1])
    if (copy_counts * np.maximum(copy_counts - k - 2, 0)).sum() > max_ties:
        raise make_tie_limit_error()
    search = _select_search(points, k, include_ties=True)
    indices, distances = search.find_neighbors(k + 1)
    # If neighbor k + 1 ties with neighbor k, any number of further rows may tie too.
    radii = distances[:, k - 1]
    is_tied = distances[:, k] == radii
    if not is_tied.any():
        return np.arange(len(points) + 1) * k, indices[:, :k].ravel(), distances[:, :k].ravel()
    ties = search.find_ties(indices[:, k], np.where(is_tied, radii, np.nan), max_ties)
    del search
    listed_counts = k + is_tied
    starts = np.append(0, np.cumsum(listed_counts))
    starts += np.searchsorted(ties, np.arange(len(points) + 1) << 32)
    is_listed = np.arange(k + 1) < listed_counts[:, None]
    is_tie = np.ones(starts[-1], np.bool_)
    is_tie[(starts[:-1, None] + np.arange(k + 1))[is_listed]] = False
    ties &= 2**32 - 1
    all_indices = np.empty(starts[-1], np.int64)
    all_indices[is_tie], all_indices[~is_tie] = ties, indices[is_listed]
    del ties
    all_distances = radii.repeat(np.diff(starts))
    all_distances[~is_tie] = distances[is_listed]
    return starts, all_indices, all_distances


def find_donors(pool: Points, queries: Points, k: int) -> tuple[IntArray, IntArray, IntArray]:
    """Return the row, the column and the `k` nearest donors of each missing cell in `queries`.

    A donor is a row of `pool` with a value in that column, and -1 pads a short list. Numeric
    columns are counted before categorical ones. Distance is measured over the columns observed in
    both rows and rescaled to all columns, so a row with no such column is not a donor.

    >>> pool = Points(np.array([[0, 1], [5, np.nan], [9, 3]]), np.empty((3, 0), int))
    >>> find_donors(pool, pool, 3)
    (array([1]), array([1]), array([[ 2,  0, -1]]))
    """
    _check_shapes(pool, queries)
    is_missing = np.hstack([np.isnan(queries.numbers), queries.codes < 0])
    rows, columns = np.divmod(np.flatnonzero(is_missing), is_missing.shape[1] or 1)
    if not len(rows) or not len(pool) or k < 1:
        return rows, columns, np.full((len(rows), max(k, 0)), -1)
    pool_blocks, numeric_count = to_simd_blocks(pool.to_matrix()), pool.numbers.shape[1]
    first_cells = np.flatnonzero(np.diff(rows, prepend=-1))
    starts = np.append(first_cells, len(rows))
    indices, distances = make_neighbor_lists(len(rows), k)

    def search_chunk(start: int, stop: int) -> None:
        query_matrix = queries.take(rows[first_cells[start:stop]]).to_matrix()
        fill_donor_lists(
            pool_blocks, query_matrix, numeric_count, starts[start:], columns, indices, distances
        )

    map_chunks(search_chunk, len(first_cells), cost=pool_blocks.size)
    indices[indices == NO_NEIGHBOR] = -1
    return rows, columns, indices


def _select_search(
    points: Points,
    k: int,
    queries: Points | None = None,
    budget_fraction: float = 1,
    include_ties: bool = False,
) -> ExactSearch | ApproximateSearch:
    """Return the exact search, unless it is over budget and an approximate one is twice as fast."""
    if not all(
        np.isfinite(point_set.numbers).all() for point_set in (points, queries) if point_set
    ):
        raise PulcroError(
            "Distances need finite numbers in every row. Impute missing values first."
        )
    query_points, time_budget = queries or points, budget_fraction * MAX_EXACT_SEARCH_SECONDS
    if estimate_worst_case_seconds(points, query_points) > time_budget:
        seconds = estimate_exact_seconds(points, k, query_points)
        if seconds > time_budget and find_spec("faiss") is None:
            emit_notice(_NO_FAISS_NOTICE)
        elif seconds > time_budget and (
            tuning_result := tune_search(points, k, queries, seconds / 2, include_ties)
        ):
            search, recall = tuning_result
            emit_notice(
                _format_recall_notice(len(points), k, recall)
                if budget_fraction == 1
                else _PARTLY_APPROXIMATE_NOTICE
            )
            return search
    return ExactSearch(points, queries)


def _format_recall_notice(row_count: int, k: int, recall: float) -> str:
    return (
        f"An exact search for neighbors among {row_count:,} rows would have taken too long, so it "
        f"was approximate. On a sample of {SAMPLE_SIZE} rows it found {recall:.1%} of the {k} "
        "nearest (its recall)."
    )


def _check_shapes(points: Points, queries: Points) -> None:
    """Raise `ValueError` if the shapes differ, because kernels do not check bounds."""
    for point_set in (points, queries):
        expected_shapes = (
            (len(point_set), points.numbers.shape[1]),
            (len(point_set), points.codes.shape[1]),
        )
        if (point_set.numbers.shape, point_set.codes.shape) != expected_shapes:
            raise ValueError("points and queries need the same columns, and codes for every row.")
