"""A faiss inverted file (IVF) index: points are clustered, and a query probes the nearest clusters.

Every faiss call runs on one thread and on a block of fixed size, because its rounding depends on
both.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import faiss

from pulcro.core.table import FloatArray, IntArray
from pulcro.neighbors.points import Points
from pulcro.runtime.parallel import map_chunks, raise_if_cancelled
lazy from pulcro.kernels.float32_bounds import fit_scaling, make_sketches

Float32Array = NDArray[np.float32]

_MAX_CATEGORY_DIMENSIONS = 32  # per categorical column
_KMEANS_ITERATIONS, _ROWS_PER_CLUSTER = 8, 40
_QUANTIZER_TRAINING_ROWS = 4096  # to fit the 16 quantization levels of each dimension
_BLOCK_SECONDS, _MAX_BLOCK_ROWS = 0.2, 4096
# Seconds per dimension of a centroid, of a 4-bit quantized row, and of a float32 row.
_CENTROID_SECONDS, _QUANTIZED_SECONDS, _UNQUANTIZED_SECONDS = 5e-11, 1.6e-11, 1e-10


class Embedding:
    """Maps points to vectors whose Euclidean distances are roughly proportional to HEOM."""

    def __init__(self, points: Points) -> None:
        self.scaling = fit_scaling(points.numbers, has_codes=points.codes.size > 0)
        self.categories = [np.unique(column[column >= 0]) for column in points.codes.T]
        self.category_vectors = [
            (_make_category_vectors(len(categories)) * self.scaling.scale).astype(np.float32)
            for categories in self.categories
        ]
        self.dimension: int = points.numbers.shape[1] + sum(
            vectors.shape[1] for vectors in self.category_vectors
        )

    def __call__(self, points: Points) -> Float32Array:
        blocks = [make_sketches(self.scaling, points.numbers)]
        for column, categories, category_vectors in zip(
            points.codes.T, self.categories, self.category_vectors, strict=True
        ):
            indices = np.searchsorted(categories, column)
            is_known = np.searchsorted(categories, column, side="right") > indices
            blocks.append(category_vectors[np.where(is_known, indices, -1)])
        return np.hstack(blocks)


def _make_category_vectors(category_count: int) -> FloatArray:
    """Return one vector per category, 1 apart, and a last one equidistant from them all.

    Many categories get random hypercube vertices, which are 1 apart on average.
    """
    if category_count <= 2:
        return np.array([[-0.5], [0.5], [0]])
    if category_count <= _MAX_CATEGORY_DIMENSIONS:
        return np.eye(category_count + 1, category_count) / math.sqrt(2)
    signs = np.random.default_rng(0).choice([-1, 1], (category_count, _MAX_CATEGORY_DIMENSIONS))
    return np.asarray(
        np.vstack([signs, np.zeros(_MAX_CATEGORY_DIMENSIONS)])
        / math.sqrt(2 * _MAX_CATEGORY_DIMENSIONS)
    )


class IvfIndex:
    """An IVF index that is built lazily, so that its cost can be estimated first."""

    def __init__(self, points: Points) -> None:
        self.points, self.embedding = points, Embedding(points)
        self.cluster_count = max(
            min(int(1.3 * len(points) ** 0.5), len(points) // _ROWS_PER_CLUSTER), 1
        )
        # The time to assign one row to a cluster.
        self.assignment_seconds = (
            self.cluster_count * (self.embedding.dimension + 10) * _CENTROID_SECONDS
        )
        self._indexes: dict[bool, Any] = {}

    def estimate_query_seconds(self, probe_count: int, is_quantized: bool) -> float:
        """Estimate the seconds of one query."""
        cell_count = probe_count * len(self.points) / self.cluster_count * self.embedding.dimension
        return 2 * self.assignment_seconds + cell_count * (
            _QUANTIZED_SECONDS if is_quantized else _UNQUANTIZED_SECONDS
        )

    def find_candidates(
        self, queries: Points, count: int, probe_count: int, is_quantized: bool
    ) -> IntArray:
        """Return `count` candidates per query from its `probe_count` nearest clusters.

        Short lists are padded with -1. `is_quantized` stores each dimension in 4 bits, which is
        several times faster and less precise.
        """
        with _limit_faiss_threads():
            parameters = faiss.SearchParametersIVF()
            parameters.nprobe = probe_count
            indices: IntArray = self.get_faiss_index(is_quantized).search(
                self.embedding(queries), count, params=parameters
            )[1]
        return indices

    def order_by_cluster(self, queries: Points) -> IntArray:
        """Return the order that groups `queries` by cluster, for memory locality."""
        return np.argsort(self._assign_clusters(self._centroids, queries), kind="stable")

    def get_faiss_index(self, is_quantized: bool) -> Any:
        """Return the faiss index, building it on first use. The first call is not thread-safe."""
        if is_quantized in self._indexes:
            return self._indexes[is_quantized]
        arguments = self._centroids, self.embedding.dimension, self.cluster_count
        index: faiss.Index
        with _limit_faiss_threads():
            if is_quantized:
                index = faiss.IndexIVFPQFastScan(*arguments, self.embedding.dimension, 4)
                index.pq.cp.min_points_per_centroid = 1  # suppresses a faiss warning
                index.train(self.embedding(self._sample_points(_QUANTIZER_TRAINING_ROWS)))
            else:
                index = faiss.IndexIVFFlat(*arguments)
            block_size = max(int(_BLOCK_SECONDS / self.assignment_seconds), 1)
            for start in range(0, len(self.points), block_size):
                raise_if_cancelled()
                index.add(self.embedding(self.points.take(slice(start, start + block_size))))
        return self._indexes.setdefault(is_quantized, index)

    @cached_property
    def _centroids(self) -> Any:
        """The k-means centroids. faiss's own k-means cannot use our threads or be cancelled."""
        sample = self._sample_points(_ROWS_PER_CLUSTER * self.cluster_count)
        vectors = self.embedding(sample)
        means, centroids = (
            vectors[: self.cluster_count].copy(),
            faiss.IndexFlatL2(self.embedding.dimension),
        )
        centroids.add(means)
        for _ in range(_KMEANS_ITERATIONS):
            assignments = self._assign_clusters(centroids, sample)
            order = np.argsort(assignments, kind="stable")
            nonempty_clusters, starts, sizes = np.unique(
                assignments[order], return_index=True, return_counts=True
            )
            means[nonempty_clusters] = np.add.reduceat(vectors[order], starts) / sizes[:, None]
            centroids.reset()
            centroids.add(means)
        return centroids

    def _sample_points(self, max_rows: int) -> Points:
        size = min(max_rows, len(self.points))
        return self.points.take(np.random.default_rng(0).choice(len(self.points), size, False))

    def _assign_clusters(self, centroids: Any, points: Points) -> IntArray:
        def assign_block(rows: IntArray) -> IntArray:
            with _limit_faiss_threads():
                return np.asarray(centroids.assign(self.embedding(points.take(rows)), 1)[:, 0])

        return np.concatenate(
            map_blocks(assign_block, np.arange(len(points)), self.assignment_seconds)
        )


def map_blocks[Result](
    function: Callable[[IntArray], Result], rows: IntArray, seconds_per_row: float
) -> list[Result]:
    """Apply `function` to blocks of `rows`. The blocks do not depend on the thread count."""
    block_size = int(np.clip(_BLOCK_SECONDS / seconds_per_row, 1, _MAX_BLOCK_ROWS))
    blocks = [rows[start : start + block_size] for start in range(0, len(rows), block_size)]
    chunks = map_chunks(
        lambda start, stop: list(map(function, blocks[start:stop])), len(blocks), 1e9
    )
    return [result for chunk in chunks for result in chunk]


@contextmanager
def _limit_faiss_threads() -> Iterator[None]:
    """Restrict faiss to the calling thread."""
    thread_count = faiss.omp_get_max_threads()
    faiss.omp_set_num_threads(1)
    try:
        yield
    finally:
        faiss.omp_set_num_threads(thread_count)
