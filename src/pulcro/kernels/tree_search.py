"""Exact neighbor search by packet traversal of a k-d tree.

The queries in a leaf of the query tree traverse together, one per SIMD lane, so each node and leaf
is loaded once for all. Float32 bounds only prune rows, and float64 distances rank the rest.
"""

from dataclasses import dataclass
from typing import Any, Self

import numba
import numpy as np

from pulcro.kernels.array_types import FloatArray, IntArray
from pulcro.kernels.compilation import compile_inline, compile_kernel, make_output_type
from pulcro.kernels.distances import (
    compute_box_bounds,
    compute_exact_distance,
    compute_leaf_squares,
    count_leaf_mismatches,
)
from pulcro.kernels.float32_bounds import compute_rounding_error, compute_square_bound, fit_scaling
from pulcro.kernels.kd_tree import BUCKET_COUNT, KD_TREE_TYPE, KdTree, build_tree
from pulcro.kernels.simd import (
    LANE_COUNT,
    allocate_blocks,
    broadcast_scalar,
    count_lanes,
    find_first_lane,
    load_vector,
    materialize_mask,
    reduce_min,
    select_lanes,
    store_vector,
)
from pulcro.kernels.top_k import NO_NEIGHBOR, insert_neighbor

# The rows of `limits`, which determine the rows that can still enter a query's list. The squared
# radius is split into _MAX_MISMATCHES codes of _MISMATCH_COST each and a _REMAINDER, so that
# float32 does not lose a small remainder. A row with _TIE_MISMATCHES mismatches can only tie, so it
# must also precede the last row of the list.
_MAX_MISMATCHES, _MISMATCH_COST, _REMAINDER, _TIE_MISMATCHES, _ROUNDING_ERROR = range(5)


@dataclass(frozen=True)
class TreeSearch:
    """A search that runs over ranges of packets. A packet is a leaf of the query tree."""

    tree: KdTree
    queries: KdTree  # If this is `tree`, each row is excluded from its own neighbors.
    scale: float

    @classmethod
    def from_points(
        cls, numbers: FloatArray, codes: IntArray, queries: tuple[FloatArray, IntArray] | None
    ) -> Self:
        scaling = fit_scaling(numbers, has_codes=codes.size > 0)
        tree = build_tree(scaling, numbers, codes)
        if queries is None:
            return cls(tree, tree, scaling.scale)
        # Few queries are far apart, so a full packet would visit many irrelevant nodes.
        leaf_size = min(LANE_COUNT, 16 * LANE_COUNT * len(queries[0]) // len(numbers) + 1)
        return cls(tree, build_tree(scaling, *queries, leaf_size=leaf_size), scaling.scale)

    @property
    def packet_count(self) -> int:
        return len(self.queries.row_lanes)

    @property
    def packet_cost(self) -> float:
        """The operation count of one packet if no row is pruned."""
        cell_count = self.tree.numbers.size + self.tree.codes.size + 8 * len(self.tree.numbers)
        return cell_count / 2 * len(self.queries.numbers) / self.packet_count

    def get_query_rows(self) -> IntArray:
        """Return each query's row, in tree order."""
        is_used = np.arange(LANE_COUNT) < np.diff(self.queries.starts)[:, None]
        return self.queries.row_lanes[is_used].astype(np.int64)

    def count_visited_rows(self, positions: IntArray, radii: FloatArray) -> float:
        """Return the mean number of rows that the queries at `positions` cannot prune."""
        tree, queries, is_leaf, count = self.tree, self.queries, self.tree.child < 0, 0
        low, high, buckets = tree.low[is_leaf], tree.high[is_leaf], tree.buckets[is_leaf]
        with np.errstate(over="ignore"):
            for query, radius in zip(positions, radii, strict=True):
                differences = queries.sketches[query] - queries.sketches[query].clip(low, high)
                mismatches = (buckets >> queries.codes[query] % BUCKET_COUNT & 1 == 0).sum(axis=1)
                bounds = (differences * differences).sum(axis=1) + mismatches * self.scale**2
                count += int(np.count_nonzero(bounds <= (radius * self.scale) ** 2))
        return count * LANE_COUNT / len(positions)

    def fill_neighbors(self, rows: IntArray, distances: FloatArray, start: int, stop: int) -> None:
        """Fill the empty neighbor lists of the packets from `start` to `stop`."""
        self._run_kernel(start, stop, rows, distances, np.empty(0, np.int64))

    def find_ties(
        self, last_indices: IntArray, radii: FloatArray, start: int, stop: int, max_ties: int
    ) -> IntArray | None:
        """Return the rows after `last_indices` at exactly `radii`, as `query << 32 | row`.

        Queries with a NaN radius are skipped. Return None if there are more than `max_ties`.
        """
        buffer_size = 2**20
        while (
            count := self._run_kernel(
                start, stop, last_indices, radii, ties := np.empty(buffer_size, np.int64)
            )
        ) < 0:
            if buffer_size >= max_ties:
                return None
            buffer_size = min(8 * buffer_size, max_ties)
        return ties[:count].copy() if count <= max_ties else None

    def _run_kernel(
        self, start: int, stop: int, rows: IntArray, distances: FloatArray, ties: IntArray
    ) -> int:
        max_depth = len(self.tree.row_lanes) + 1
        return _search_packets(
            self.tree,
            self.queries,
            self.scale,
            self.queries is self.tree,
            start,
            stop,
            rows,
            distances,
            ties,
            np.empty((max_depth, 2), np.int64),
            np.empty((max_depth, 2, LANE_COUNT), np.float32),
            allocate_blocks((LANE_COUNT,), np.float32),
            allocate_blocks((5,), np.float32),
            allocate_blocks((2,), np.int32),
        )


@compile_inline
def _update_limits(limits: Any, lane: int, radius: float, scale: float, tree: KdTree) -> None:
    """Set the limits of the query in `lane` to exclude rows beyond `radius`."""
    square = radius * radius * (1 + 2.0**-48)  # allows for float64 rounding
    max_mismatches = min(np.floor(square), tree.codes.shape[1])
    limits[_MAX_MISMATCHES, lane] = max_mismatches
    remainder = np.sqrt(square - max_mismatches) * scale
    limits[_REMAINDER, lane] = compute_square_bound(
        remainder, limits[_ROUNDING_ERROR, lane], tree.numbers.shape[1]
    )
    limits[_TIE_MISMATCHES, lane] = max_mismatches + (np.sqrt(max_mismatches) < radius)


@compile_inline
def _test_limits(
    mismatches: Any, square: Any, max_mismatches: Any, mismatch_cost: Any, remainder: Any
) -> Any:
    """Return the mask of lanes whose `square` and `mismatches` are within the radius."""
    return materialize_mask(square + (mismatches - max_mismatches) * mismatch_cost <= remainder)


@compile_inline
def _push_node(
    stack: Any, bounds: Any, position: int, node: int, active_mask: int, box: Any
) -> None:
    stack[position, 0], stack[position, 1] = node, active_mask
    store_vector(bounds[position, 0], box[0])
    store_vector(bounds[position, 1], box[1])


@compile_inline
def _make_leaf_mask(starts: Any, leaf: int) -> int:
    """Return the mask of the lanes that `leaf` uses."""
    return int(~(-2 << (starts[leaf + 1] - starts[leaf] - 1)))


@compile_kernel(
    *(KD_TREE_TYPE, KD_TREE_TYPE, numba.float64, numba.boolean, numba.int64, numba.int64),
    *(make_output_type("int64", 2), make_output_type("float64", 2), make_output_type("int64")),
    *(make_output_type("int64", 2), make_output_type("float32", 3), make_output_type("float32", 2)),
    *(make_output_type("float32", 2), make_output_type("int32", 2)),
)
def _search_packets(
    tree: KdTree,
    queries: KdTree,
    scale: float,
    is_self_query: bool,
    start: int,
    stop: int,
    rows: Any,
    distances: Any,
    ties: Any,
    stack: Any,
    bounds: Any,
    squares: Any,
    limits: Any,
    list_states: Any,
) -> int:
    """Fill the neighbor lists of some packets or, if `ties` is not empty, collect ties in it.

    Return the tie count, or -1 if `ties` overflows. The arguments after `ties` are buffers.
    """
    last_rows, filled_counts = list_states[0], list_states[1]
    # A mismatch in sketch units. The scale exceeds 1 only when there are no codes.
    mismatch_distance = min(scale, 1.0)
    weight, end, tie_count = np.float32(mismatch_distance * mismatch_distance), rows.shape[1] - 1, 0
    for packet in range(start, stop):
        base = queries.starts[packet]
        for lane in range(queries.starts[packet + 1] - base):
            limits[_ROUNDING_ERROR, lane] = compute_rounding_error(queries.sketches[base + lane])
            limits[_MISMATCH_COST, lane] = compute_square_bound(
                mismatch_distance, limits[_ROUNDING_ERROR, lane], tree.numbers.shape[1]
            )
            _update_limits(
                limits, lane, distances[queries.row_lanes[packet, lane], end], scale, tree
            )
            last_rows[lane], filled_counts[lane] = NO_NEIGHBOR, 0
        stack[0, 0], stack[0, 1] = 0, _make_leaf_mask(queries.starts, packet)
        for i in range(2):
            store_vector(bounds[0, i], broadcast_scalar(np.float32(0)))
        top = 1
        while top:
            top -= 1
            node, active_mask = stack[top, 0], stack[top, 1]
            mismatches, square = load_vector(bounds[top, 0]), load_vector(bounds[top, 1])
            max_mismatches, mismatch_costs, remainders = (
                load_vector(limits[_MAX_MISMATCHES]),
                load_vector(limits[_MISMATCH_COST]),
                load_vector(limits[_REMAINDER]),
            )
            active_mask &= _test_limits(
                mismatches, square, max_mismatches, mismatch_costs, remainders
            )
            active_mask &= (mismatches < load_vector(limits[_TIE_MISMATCHES])) | (
                load_vector(last_rows) > tree.min_row[node]
            )
            if not active_mask:
                continue
            if tree.child[node] >= 0:
                left = tree.child[node]
                first = compute_box_bounds(tree, left, queries, packet)
                second = compute_box_bounds(tree, left + 1, queries, packet)
                bound_difference = (second[0] - first[0]) * weight + (second[1] - first[1])
                # Push last the child that is nearer to most queries, to visit it first.
                left_offset = int(
                    count_lanes(active_mask & (bound_difference > 0))
                    >= count_lanes(active_mask & (bound_difference < 0))
                )
                _push_node(stack, bounds, top + left_offset, left, active_mask, first)
                _push_node(stack, bounds, top + 1 - left_offset, left + 1, active_mask, second)
                top += 2
                continue
            leaf = ~tree.child[node]
            leaf_mask = _make_leaf_mask(tree.starts, leaf)
            compute_leaf_squares(
                tree.sketch_lanes[leaf], queries.sketches[base:], active_mask, squares
            )
            while active_mask:
                lane = find_first_lane(active_mask)
                active_mask &= ~(1 << lane)
                query, query_limits = base + lane, limits[:, lane]
                mismatches = count_leaf_mismatches(tree, leaf, queries, query)
                square = load_vector(squares[lane])
                candidate_mask = leaf_mask & _test_limits(
                    mismatches,
                    square,
                    query_limits[_MAX_MISMATCHES],
                    query_limits[_MISMATCH_COST],
                    query_limits[_REMAINDER],
                )
                if not candidate_mask:
                    continue
                query_row, leaf_rows = (
                    np.int64(queries.row_lanes[packet, lane]),
                    tree.row_lanes[leaf],
                )
                if is_self_query and leaf == packet:
                    candidate_mask &= ~(1 << lane)
                if len(ties):
                    candidate_mask &= materialize_mask(
                        load_vector(leaf_rows) > rows[query_row, end]
                    )
                else:
                    candidate_mask &= materialize_mask(
                        mismatches < query_limits[_TIE_MISMATCHES]
                    ) | materialize_mask(load_vector(leaf_rows) < last_rows[lane])
                while candidate_mask:
                    nearest_mask = candidate_mask
                    if count_lanes(candidate_mask) > 1 and not len(ties):
                        # Take the nearest first, so that the shrinking radius prunes the rest.
                        approximate_squares = square + mismatches * weight
                        nearest_mask &= approximate_squares == reduce_min(
                            select_lanes(candidate_mask, approximate_squares, np.inf)
                        )
                    candidate_lane = find_first_lane(nearest_mask)
                    candidate_mask &= ~(1 << candidate_lane)
                    row = leaf_rows[candidate_lane]
                    distance = compute_exact_distance(
                        tree, tree.starts[leaf] + candidate_lane, queries, query
                    )
                    if len(ties):
                        if distance == distances[query_row, end]:
                            if tie_count == len(ties):
                                return -1
                            ties[tie_count] = query_row << 32 | row
                            tie_count += 1
                    elif insert_neighbor(
                        rows[query_row], distances[query_row], filled_counts[lane], row, distance
                    ):
                        if filled_counts[lane] < end:
                            filled_counts[lane] += 1
                            continue
                        last_rows[lane] = rows[query_row, end]
                        _update_limits(limits, lane, distances[query_row, end], scale, tree)
                        candidate_mask &= _test_limits(
                            mismatches,
                            square,
                            query_limits[_MAX_MISMATCHES],
                            query_limits[_MISMATCH_COST],
                            query_limits[_REMAINDER],
                        )
    return tie_count
