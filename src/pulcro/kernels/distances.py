"""Distances from queries to a k-d tree: float32 bounds to nodes and leaves, exact to rows."""

from typing import Any

import numpy as np

from pulcro.kernels.compilation import compile_inline
from pulcro.kernels.kd_tree import BUCKET_COUNT, KdTree
from pulcro.kernels.simd import (
    HAS_AVX512,
    broadcast_scalar,
    find_first_lane,
    load_vector,
    select_lanes,
    store_vector,
)


@compile_inline
def compute_box_bounds(tree: KdTree, node: int, queries: KdTree, packet: int) -> Any:
    """Return each query's lower bounds for `node`: code mismatches and squared distance."""
    mismatches = square = broadcast_scalar(np.float32(0))
    for column in range(tree.buckets.shape[1]):
        bucket = broadcast_scalar(np.int32(1)) << (
            load_vector(queries.code_lanes[packet, column]) & (BUCKET_COUNT - 1)
        )
        mismatches = select_lanes(
            bucket & tree.buckets[node, column] == 0, mismatches + 1, mismatches
        )
    for column in range(tree.low.shape[1]):
        values = load_vector(queries.sketch_lanes[packet, column])
        low, high = tree.low[node, column], tree.high[node, column]
        clipped = select_lanes(values > low, values, low)
        difference = values - select_lanes(clipped < high, clipped, high)
        square = square + difference * difference
    return mismatches, square


@compile_inline
def count_leaf_mismatches(tree: KdTree, leaf: int, queries: KdTree, query: int) -> Any:
    """Count the codes in which each row of `leaf` differs from `query`."""
    mismatches = broadcast_scalar(np.float32(0))
    for column in range(tree.codes.shape[1]):
        mismatch_mask = load_vector(tree.code_lanes[leaf, column]) != queries.codes[query, column]
        mismatches = select_lanes(mismatch_mask, mismatches + 1, mismatches)
    return mismatches


@compile_inline
def compute_leaf_squares(rows: Any, sketches: Any, active_mask: int, squares: Any) -> None:
    """Store the squared distances from each active query's sketch to the rows of a leaf."""
    while active_mask:
        # With AVX-512, two queries share each load and have independent accumulators.
        first_query = second_query = find_first_lane(active_mask)
        active_mask &= ~(1 << first_query)
        if HAS_AVX512 and active_mask:
            second_query = find_first_lane(active_mask)
            active_mask &= ~(1 << second_query)
        first = second = broadcast_scalar(np.float32(0))
        for column in range(len(rows)):
            values = load_vector(rows[column])
            difference = broadcast_scalar(sketches[first_query, column]) - values
            first = first + difference * difference
            difference = broadcast_scalar(sketches[second_query, column]) - values
            second = second + difference * difference
        store_vector(squares[first_query], first)
        if HAS_AVX512:
            store_vector(squares[second_query], second)


@compile_inline
def compute_exact_distance(tree: KdTree, position: int, queries: KdTree, query: int) -> float:
    total, mismatches = 0.0, 0
    for column in range(tree.numbers.shape[1]):
        difference = tree.numbers[position, column] - queries.numbers[query, column]
        total += difference * difference
    for column in range(tree.codes.shape[1]):
        code = queries.codes[query, column]
        mismatches += (code != tree.codes[position, column]) | (code < 0)
    return float(np.sqrt(total + mismatches))
