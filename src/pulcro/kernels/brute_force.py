"""Brute-force neighbor search by blocked matrix products, for data that a tree cannot prune.

Float32 products give a lower bound on each distance, in any order of summation. The remaining rows
are ranked in float64, as in the tree search, so both searches return the same neighbors.
"""

from dataclasses import dataclass
from typing import Any, Self

import numba
import numpy as np
from numpy.typing import NDArray

from pulcro.kernels.array_types import FloatArray, IntArray
from pulcro.kernels.compilation import (
    compile_inline,
    compile_kernel,
    make_input_type,
    make_output_type,
)
from pulcro.kernels.distances import compute_exact_distance, count_leaf_mismatches
from pulcro.kernels.float32_bounds import compute_rounding_error, compute_square_bound
from pulcro.kernels.kd_tree import KD_TREE_TYPE, KdTree
from pulcro.kernels.simd import (
    LANE_COUNT,
    broadcast_scalar,
    find_first_lane,
    load_vector,
    materialize_mask,
    reduce_min,
    select_lanes,
    store_vector,
)
from pulcro.kernels.top_k import insert_neighbor, make_neighbor_lists
from pulcro.kernels.tree_search import TreeSearch

_BLOCK_QUERIES, _BLOCK_LEAVES = 256, 48
_TRIAL_QUERY_COUNT = 16  # to choose between the two searches
# The cost per column of one pair, relative to that in a leaf of the tree.
_PRODUCT_COST, _EXACT_COST = 0.6, 40.0
_SCAN_COST = 30.0  # the cost of testing one pair's product


@dataclass(frozen=True)
class BruteForceSearch:
    """A search of all rows that runs over ranges of packets. A packet is a block of queries."""

    tree_search: TreeSearch
    # Lower bounds on the sketches' squared norms, padded for the last vector load.
    squared_norms: NDArray[np.float32]
    query_rows: IntArray  # each query's row, in tree order

    @classmethod
    def from_tree_search(cls, tree_search: TreeSearch) -> Self:
        squared_norms = np.pad(
            _compute_norm_lower_bounds(tree_search.tree.sketches), (0, LANE_COUNT)
        )
        return cls(tree_search, squared_norms, tree_search.get_query_rows())

    @property
    def packet_count(self) -> int:
        return -(-len(self.query_rows) // _BLOCK_QUERIES)

    @property
    def packet_cost(self) -> float:
        return self.tree_search.packet_cost * self.tree_search.packet_count / self.packet_count / 8

    def fill_neighbors(self, rows: IntArray, distances: FloatArray, start: int, stop: int) -> None:
        """Fill the empty neighbor lists of the packets from `start` to `stop`."""
        for first in range(start * _BLOCK_QUERIES, stop * _BLOCK_QUERIES, _BLOCK_QUERIES):
            query_positions = np.arange(first, min(first + _BLOCK_QUERIES, len(self.query_rows)))
            block_result = self._search_block(query_positions, rows.shape[1])
            (
                rows[self.query_rows[query_positions]],
                distances[self.query_rows[query_positions]],
                _,
            ) = block_result

    def is_faster_than_tree(self, k: int) -> bool:
        """Return whether this beats the tree search, by operation counts on trial queries."""
        tree = self.tree_search.tree
        query_positions = np.linspace(0, len(self.query_rows) - 1, _TRIAL_QUERY_COUNT).astype(
            np.int64
        )
        _, distances, exact_count = self._search_block(query_positions, k)
        visited_rows = self.tree_search.count_visited_rows(query_positions, distances[:, -1])
        row_count, width = tree.numbers.shape
        # Only the exact distances beyond those that the tree also computes.
        extra_exact_count = max(exact_count / _TRIAL_QUERY_COUNT - 8 * k, 0)
        scan_cost = row_count * (width * _PRODUCT_COST + _SCAN_COST + tree.codes.shape[1])
        return bool(
            scan_cost + extra_exact_count * width * _EXACT_COST
            < visited_rows * (width + tree.codes.shape[1])
        )

    def _search_block(self, query_positions: IntArray, k: int) -> tuple[IntArray, FloatArray, int]:
        """Return the neighbors and distances of these queries, and the count of exact distances."""
        tree, queries = self.tree_search.tree, self.tree_search.queries
        neighbor_lists, exact_count, sketches = (
            make_neighbor_lists(len(query_positions), k),
            0,
            queries.sketches[query_positions],
        )
        query_norms, scaled_queries = _compute_norm_lower_bounds(sketches), -2 * sketches
        rounding_errors, filled_counts = (
            np.empty(len(query_positions)),
            np.zeros(len(query_positions), np.int64),
        )
        buffer = np.empty(
            len(query_positions) * _BLOCK_LEAVES * LANE_COUNT + LANE_COUNT, np.float32
        )
        bounds = np.empty((_BLOCK_LEAVES, LANE_COUNT), np.float32)
        for first in range(0, len(tree.row_lanes), _BLOCK_LEAVES):
            last = min(first + _BLOCK_LEAVES, len(tree.row_lanes))
            block = tree.sketches[tree.starts[first] : tree.starts[last]]
            products = buffer[: len(query_positions) * len(block)].reshape(len(query_positions), -1)
            with np.errstate(under="ignore"):
                np.matmul(scaled_queries, block.T, out=products)
            arguments = tree, queries, self.tree_search.scale, queries is tree, first, last
            exact_count += _scan_leaves(
                *arguments,
                query_positions,
                query_norms,
                self.squared_norms,
                buffer,
                *neighbor_lists,
                filled_counts,
                rounding_errors,
                bounds,
            )
        return *neighbor_lists, exact_count


def _compute_norm_lower_bounds(sketches: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return squared norms, minus the maximum rounding error of |a|² + |b|² - 2a·b.

    Each column adds at most 2**-24 of 2|a||b| to the product, and 2**-24 of a square to that
    square. The factor is twice their sum, and the last term covers underflow.
    """
    with np.errstate(under="ignore"):
        squares = np.einsum("ij,ij->i", sketches, sketches)
        return np.asarray(squares * (1 - (sketches.shape[1] + 16) * 2.0**-22) - 1e-30, np.float32)


@compile_inline
def _estimate_kth_smallest(lane_minima: Any, count: int) -> Any:
    """Return a value that about `count` lanes are below."""
    lane_minima = select_lanes(lane_minima > 0, lane_minima, 0)
    for _ in range(min(count, LANE_COUNT // 2)):
        lane_minima = select_lanes(lane_minima > reduce_min(lane_minima), lane_minima, np.inf)
    return reduce_min(lane_minima)


@compile_kernel(
    *(KD_TREE_TYPE, KD_TREE_TYPE, numba.float64, numba.boolean, numba.int64, numba.int64),
    *(
        make_input_type("int64"),
        make_input_type("float32"),
        make_input_type("float32"),
        make_input_type("float32"),
    ),
    *(make_output_type("int64", 2), make_output_type("float64", 2), make_output_type("int64")),
    *(make_output_type("float64"), make_output_type("float32", 2)),
)
def _scan_leaves(
    tree: KdTree,
    queries: KdTree,
    scale: float,
    is_self_query: bool,
    first: int,
    last: int,
    query_positions: Any,
    query_norms: Any,
    squared_norms: Any,
    products: Any,
    rows: Any,
    distances: Any,
    filled_counts: Any,
    rounding_errors: Any,
    bounds: Any,
) -> int:
    """Update each neighbor list from leaves `first` to `last`. Count the exact distances."""
    base, width = tree.starts[first], tree.numbers.shape[1]
    end, exact_count, weight = rows.shape[1] - 1, 0, np.float32(min(scale, 1.0) ** 2)
    for i, query in enumerate(query_positions):
        offset, lane_minima = (
            i * (tree.starts[last] - base) - base,
            broadcast_scalar(np.float32(np.inf)),
        )
        for leaf in range(first, last):
            start = tree.starts[leaf]
            bound = (
                load_vector(products[offset + start :])
                + load_vector(squared_norms[start:])
                + query_norms[i]
            )
            bound = bound + count_leaf_mismatches(tree, leaf, queries, query) * weight
            bound = select_lanes(~(-2 << (tree.starts[leaf + 1] - start - 1)), bound, np.nan)
            store_vector(bounds[leaf - first], bound)
            lane_minima = select_lanes(bound < lane_minima, bound, lane_minima)
        # An empty list gets the best candidates first, so that its radius prunes the rest.
        priority_bound = np.float32(-np.inf)
        if not first:
            rounding_errors[i], priority_bound = (
                compute_rounding_error(queries.sketches[query]),
                _estimate_kth_smallest(lane_minima, end + 1),
            )
        max_square = compute_square_bound(distances[i, end] * scale, rounding_errors[i], width)
        for phase in range(first > 0, 2):
            for leaf in range(first, last):
                bound = load_vector(bounds[leaf - first])
                phase_mask = (
                    materialize_mask(bound > priority_bound)
                    if phase
                    else materialize_mask(bound <= priority_bound)
                )
                candidate_mask = phase_mask & materialize_mask(bound <= max_square)
                while candidate_mask:
                    lane = find_first_lane(candidate_mask)
                    candidate_mask &= ~(1 << lane)
                    position = tree.starts[leaf] + lane
                    if is_self_query and position == query:
                        continue
                    exact_count += 1
                    distance, row = (
                        compute_exact_distance(tree, position, queries, query),
                        tree.row_lanes[leaf, lane],
                    )
                    if insert_neighbor(rows[i], distances[i], filled_counts[i], row, distance):
                        filled_counts[i] = min(filled_counts[i] + 1, end)
                        max_square = compute_square_bound(
                            distances[i, end] * scale, rounding_errors[i], width
                        )
                        candidate_mask &= bound <= max_square
    return exact_count
