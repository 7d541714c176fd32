"""Neighbors and difference sums for Relief. Its Manhattan distance needs a separate search.

A difference is capped at 1, so distinct codes differ by 1. If a value is missing, the difference
is the column's entry in `missing_differences`. That is 0 for a complete numeric column in [0, 1].
"""

from typing import Any

from numba import types

from pulcro.kernels.compilation import compile_kernel, make_input_type, make_output_type
from pulcro.kernels.simd import (
    LANE_COUNT,
    broadcast_scalar,
    extract_lane,
    find_first_lane,
    load_vector,
    select_lanes,
)
from pulcro.kernels.top_k import insert_neighbor

_BATCH_SIZE = 64  # queries that reuse a block while it is in the CPU cache


@compile_kernel(
    make_input_type("float64", 3),
    types.int64,
    make_input_type("float64"),
    make_input_type("float64", 2),
    make_input_type("int64"),
    make_output_type("int64", 2),
    make_output_type("float64", 2),
)
def find_nearest(
    pool: Any,
    row_count: int,
    missing_differences: Any,
    queries: Any,
    self_indices: Any,
    rows: Any,
    distances: Any,
) -> None:
    """Fill each query's neighbor list from the `row_count` rows of `pool`, in SIMD blocks."""
    last = rows.shape[1] - 1
    for start in range(0, len(queries), _BATCH_SIZE):
        for block in range(len(pool)):
            for query in range(start, min(start + _BATCH_SIZE, len(queries))):
                total = broadcast_scalar(0.0)
                for column in range(len(missing_differences)):
                    values, query_value = (
                        load_vector(pool[block, column]),
                        broadcast_scalar(queries[query, column]),
                    )
                    forward, backward = values - query_value, query_value - values
                    difference = select_lanes(forward > backward, forward, backward)
                    if missing_differences[column]:
                        difference = select_lanes(
                            difference == difference,
                            select_lanes(difference < 1, difference, 1),
                            missing_differences[column],
                        )
                    total = total + difference
                candidate_mask = total < distances[query, last]
                while candidate_mask:
                    lane = find_first_lane(candidate_mask)
                    candidate_mask &= candidate_mask - 1
                    row = block * LANE_COUNT + lane
                    if row < row_count and row != self_indices[query]:
                        insert_neighbor(
                            rows[query], distances[query], last, row, extract_lane(total, lane)
                        )
                        candidate_mask &= total < distances[query, last]


@compile_kernel(
    make_input_type("float64", 2),
    make_input_type("float64"),
    make_input_type("float64", 2),
    make_input_type("int64", 2),
    make_input_type("float64", 2),
    make_output_type("float64", 2),
)
def add_differences(
    pool: Any, missing_differences: Any, queries: Any, rows: Any, weights: Any, sums: Any
) -> None:
    """Add each query's weighted differences from its neighbors to `sums`. Skip zero weights."""
    for query in range(len(queries)):
        for i in range(rows.shape[1]):
            weight = weights[query, i]
            if weight:
                neighbor = pool[rows[query, i]]
                for column in range(len(missing_differences)):
                    difference = abs(queries[query, column] - neighbor[column])
                    sums[query, column] += weight * (
                        min(difference, 1.0)
                        if difference == difference
                        else missing_differences[column]
                    )
