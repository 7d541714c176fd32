"""Approximate nearest neighbor search: faiss retrieves candidates, and exact distances rerank them.

A configuration is used only after its recall has been measured against the exact search.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from pulcro.core.table import FloatArray, IntArray
from pulcro.neighbors.exact import compute_exact_distances, make_tie_limit_error
from pulcro.neighbors.ivf_index import IvfIndex, map_blocks
from pulcro.neighbors.points import Points
from pulcro.runtime.progress import report_progress
lazy from pulcro.kernels.reranking import rerank_candidates
lazy from pulcro.kernels.top_k import NO_NEIGHBOR, make_neighbor_lists

MIN_RECALL = 0.95  # guaranteed with a margin of three standard errors
_TUNING_RECALL = 0.97  # on the tuning sample, so that validation rarely fails
SAMPLE_SIZE = 500  # queries
# A shortlist has `k * factor + margin` candidates.
_SHORTLIST_FACTORS, _SHORTLIST_MARGIN = (2, 6, 20), 16
_SECONDS_PER_CANDIDATE_CELL = 4e-9  # per column of one candidate
_MAX_UNQUANTIZED_CELLS = 500_000_000  # 2 GB of float32
_PROGRESS_STAGES = 10  # number of progress reports


class _RecallSample(NamedTuple):
    """Query rows with their exact search results, for measuring recall."""

    rows: IntArray
    radii: FloatArray  # distance to the k-th neighbor
    expected_counts: FloatArray  # number of rows to find within the radius


@dataclass(frozen=True)
class ApproximateSearch:
    """The interface of `ExactSearch`. Distances are exact, but neighbors can be missed."""

    index: IvfIndex
    queries: Points | None
    probe_count: int
    shortlist_size: int
    is_quantized: bool

    @property
    def seconds_per_query(self) -> float:
        """The estimated time of one query."""
        column_count: int = self.index.points.numbers.shape[1] + self.index.points.codes.shape[1]
        rerank_seconds = self.shortlist_size * (column_count + 20) * _SECONDS_PER_CANDIDATE_CELL
        return (
            self.index.estimate_query_seconds(self.probe_count, self.is_quantized) + rerank_seconds
        )

    def find_neighbors(self, k: int) -> tuple[IntArray, FloatArray]:
        order = self.index.order_by_cluster(self.queries or self.index.points)
        indices, distances = make_neighbor_lists(len(order), k)

        def search_block(rows: IntArray) -> None:
            indices[rows], distances[rows] = self._search_rows(rows, k)

        for stage, rows in enumerate(np.array_split(order, _PROGRESS_STAGES)):
            report_progress(
                f"Searching for the neighbors of {len(order):,} rows: "
                f"{stage / _PROGRESS_STAGES:.0%}"
            )
            map_blocks(search_block, rows, self.seconds_per_query)
        return indices, distances

    def find_ties(self, last_indices: IntArray, radii: FloatArray, max_ties: int) -> IntArray:
        """Return the candidates after `last_indices` at exactly `radii`, as `query << 32 | row`."""

        def search_block(rows: IntArray) -> IntArray:
            indices, distances = self._search_rows(rows, self.shortlist_size - 1)
            is_tie = (distances == radii[rows, None]) & (indices > last_indices[rows, None])
            return np.asarray((rows[:, None] << 32 | indices)[is_tie])

        block_ties = map_blocks(
            search_block, np.flatnonzero(~np.isnan(radii)), self.seconds_per_query
        )
        if sum(map(len, block_ties)) > max_ties:
            raise make_tie_limit_error()
        return np.sort(np.concatenate([np.empty(0, np.int64), *block_ties]))

    def compute_recalls(self, sample: _RecallSample) -> FloatArray:
        """Return the recall of each query in `sample`."""
        self.index.get_faiss_index(self.is_quantized)
        block_distances = map_blocks(
            lambda rows: self._search_rows(rows, self.shortlist_size - 1)[1],
            sample.rows,
            self.seconds_per_query,
        )
        hit_counts = (np.vstack(block_distances) <= sample.radii[:, None]).sum(axis=1)
        return np.asarray(np.minimum(hit_counts / sample.expected_counts, 1))

    def _search_rows(self, rows: IntArray, k: int) -> tuple[IntArray, FloatArray]:
        """Return `k` neighbors for each of `rows`, and their distances.

        If the probed clusters hold too few, probe all clusters, and then scan all rows.
        """
        index, query_points = self.index, self.queries or self.index.points
        indices, distances = np.full((len(rows), k), NO_NEIGHBOR), np.empty((len(rows), k))
        for probe_count in (self.probe_count, index.cluster_count):
            if len(incomplete_rows := np.flatnonzero(indices[:, -1] == NO_NEIGHBOR)):
                candidates = index.find_candidates(
                    query_points.take(rows[incomplete_rows]),
                    self.shortlist_size,
                    probe_count,
                    self.is_quantized,
                )
                indices[incomplete_rows], distances[incomplete_rows] = self._rerank_candidates(
                    rows[incomplete_rows], candidates, k
                )
        for position in np.flatnonzero(indices[:, -1] == NO_NEIGHBOR):
            all_rows = np.arange(len(index.points))[None]
            indices[[position]], distances[[position]] = self._rerank_candidates(
                rows[[position]], all_rows, k
            )
        return indices, distances

    def _rerank_candidates(
        self, rows: IntArray, candidates: IntArray, k: int
    ) -> tuple[IntArray, FloatArray]:
        points, neighbor_lists = self.index.points, make_neighbor_lists(len(rows), k)
        query_points = _to_row_major((self.queries or points).take(rows))
        self_indices = np.full(len(rows), -1) if self.queries else rows
        rerank_candidates(
            points.numbers,
            points.codes,
            query_points.numbers,
            query_points.codes,
            self_indices,
            candidates,
            *neighbor_lists,
        )
        return neighbor_lists


def tune_search(
    points: Points, k: int, queries: Points | None, max_seconds: float, include_ties: bool = False
) -> tuple[ApproximateSearch, float] | None:
    """Return the fastest search that reaches `MIN_RECALL` on two samples, and its recall.

    Return None if no such search takes less than `max_seconds`. With `include_ties`, recall also
    counts the rows that tie with the k-th neighbor.
    """
    import pulcro.kernels.reranking  # noqa: F401

    index, query_points = IvfIndex(_to_row_major(points)), queries or points
    max_query_seconds = (
        max_seconds - (2 * len(points) + len(query_points)) * index.assignment_seconds
    ) / len(query_points)
    searches = [
        candidate
        for candidate in _list_searches(index, k, queries)
        if candidate.seconds_per_query < max_query_seconds
    ]
    if not searches or len(query_points) < 2 * SAMPLE_SIZE:
        return None
    report_progress(f"Preparing an approximate search among {len(points):,} rows")
    tuning_sample, validation_sample = _draw_recall_samples(index.points, k, queries, include_ties)
    for search in sorted(searches, key=lambda candidate: candidate.seconds_per_query):
        if search.compute_recalls(tuning_sample).mean() < _TUNING_RECALL:
            continue
        recalls = search.compute_recalls(validation_sample)
        if recalls.mean() - 3 * recalls.std() / SAMPLE_SIZE**0.5 >= MIN_RECALL:
            return search, float(recalls.mean())
    report_progress("No approximate search reached the required recall. Using the exact search")
    return None


def _draw_recall_samples(
    points: Points, k: int, queries: Points | None, include_ties: bool
) -> list[_RecallSample]:
    # A point is its own nearest neighbor.
    query_points, self_count = queries or points, int(queries is None)
    rows = np.random.default_rng(1).choice(len(query_points), 2 * SAMPLE_SIZE, replace=False)
    distances = compute_exact_distances(
        points, k + self_count + include_ties, query_points.take(rows)
    )[:, self_count:]
    radii, expected_counts = distances[:, k - 1], np.full(len(rows), float(k))
    if include_ties and len(tied_rows := np.flatnonzero(distances[:, k] == radii)):
        max_neighbors = 2 * _SHORTLIST_FACTORS[-1] * k
        distances = compute_exact_distances(
            points, max_neighbors + self_count, query_points.take(rows[tied_rows])
        )[:, self_count:]
        expected_counts[tied_rows] = (distances <= radii[tied_rows, None]).sum(axis=1)
        # The true number of ties is unknown, so the query counts as missed.
        expected_counts[expected_counts == max_neighbors] = np.inf
    return [
        _RecallSample(rows[offset::2], radii[offset::2], expected_counts[offset::2])
        for offset in range(2)
    ]


def _list_searches(index: IvfIndex, k: int, queries: Points | None) -> Iterator[ApproximateSearch]:
    probe_counts = np.unique(np.geomspace(1, index.cluster_count, 24).round().astype(int)).tolist()
    fits_unquantized = len(index.points) * index.embedding.dimension <= _MAX_UNQUANTIZED_CELLS
    for probe_count, factor, is_quantized in product(
        probe_counts, _SHORTLIST_FACTORS, (True, False)
    ):
        if (shortlist_size := factor * k + _SHORTLIST_MARGIN) < len(index.points) and (
            is_quantized or fits_unquantized
        ):
            yield ApproximateSearch(index, queries, probe_count, shortlist_size, is_quantized)


def _to_row_major(points: Points) -> Points:
    numbers = np.ascontiguousarray(points.numbers, np.float64)
    return Points(numbers, np.ascontiguousarray(points.codes, np.int64))
