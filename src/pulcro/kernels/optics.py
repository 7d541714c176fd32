"""The OPTICS ordering: repeatedly visit the row with the smallest reachability distance."""

from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from pulcro.kernels.compilation import (
    compile_inline,
    compile_kernel,
    make_input_type,
    make_output_type,
)
from pulcro.kernels.simd import (
    LANE_COUNT,
    allocate_blocks,
    broadcast_scalar,
    find_first_lane,
    load_vector,
    select_lanes,
    store_vector,
)

_OPERATIONS_PER_CALL = 2e9


def compute_reachabilities(
    numbers: NDArray[np.float64], codes: NDArray[np.int64], core_distances: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Return each row's reachability distance when visited. Ties go to the earlier row."""
    matrix = np.hstack([numbers, codes])
    row_count, width = matrix.shape
    # The unvisited rows in SIMD blocks: their values, then reachability, then row position.
    unvisited = allocate_blocks((-(-row_count // LANE_COUNT), width + 2), np.float64)
    position = np.arange(row_count)
    unvisited[:, width] = np.inf
    unvisited[position // LANE_COUNT, :width, position % LANE_COUNT] = matrix
    unvisited[position // LANE_COUNT, width + 1, position % LANE_COUNT] = position
    reachabilities, block_minima = np.empty(row_count), np.arange(len(unvisited)) * LANE_COUNT
    buffers = np.empty(width), np.empty(LANE_COUNT)
    rows_per_call = int(_OPERATIONS_PER_CALL / max(unvisited.size, 1)) + 1
    for remaining_count in range(row_count, 0, -rows_per_call):
        _visit_rows(
            unvisited,
            block_minima,
            numbers.shape[1],
            core_distances,
            remaining_count,
            max(remaining_count - rows_per_call, 0),
            reachabilities,
            *buffers,
        )
    return reachabilities


@compile_inline
def _has_priority(unvisited: Any, first_position: int, second_position: int) -> bool:
    first, second = (
        unvisited[first_position // LANE_COUNT, :, first_position % LANE_COUNT],
        unvisited[second_position // LANE_COUNT, :, second_position % LANE_COUNT],
    )
    return bool(first[-2] < second[-2] or (first[-2] == second[-2] and first[-1] < second[-1]))


@compile_inline
def _update_block_minimum(
    unvisited: Any, block_minima: Any, block: int, remaining_count: int
) -> None:
    block_minima[block] = block * LANE_COUNT
    for position in range(block * LANE_COUNT, min(remaining_count, (block + 1) * LANE_COUNT)):
        if _has_priority(unvisited, position, block_minima[block]):
            block_minima[block] = position


@compile_kernel(
    *(
        make_output_type("float64", 3),
        make_output_type("int64"),
        numba.int64,
        make_input_type("float64"),
    ),
    *(
        numba.int64,
        numba.int64,
        make_output_type("float64"),
        make_output_type("float64"),
        make_output_type("float64"),
    ),
)
def _visit_rows(
    unvisited: Any,
    block_minima: Any,
    numeric_count: int,
    core_distances: Any,
    remaining_count: int,
    stop_count: int,
    reachabilities: Any,
    current_values: Any,
    squares: Any,
) -> None:
    """Visit rows until `stop_count` remain. `block_minima` holds each block's next position."""
    width = len(current_values)
    while remaining_count > stop_count:
        position = block_minima[0]
        for block in range(1, (remaining_count + LANE_COUNT - 1) // LANE_COUNT):
            if _has_priority(unvisited, block_minima[block], position):
                position = block_minima[block]
        remaining_count -= 1
        current_row = unvisited[position // LANE_COUNT, :, position % LANE_COUNT]
        row = int(current_row[-1])
        reachabilities[row] = current_row[-2]
        for column in range(width + 2):
            if column < width:
                current_values[column] = current_row[column]
            current_row[column] = unvisited[
                remaining_count // LANE_COUNT, column, remaining_count % LANE_COUNT
            ]
        # A reachability of 0 keeps the freed position from being updated.
        unvisited[remaining_count // LANE_COUNT, width, remaining_count % LANE_COUNT] = 0.0
        _update_block_minimum(unvisited, block_minima, position // LANE_COUNT, remaining_count)
        _update_block_minimum(
            unvisited, block_minima, remaining_count // LANE_COUNT, remaining_count
        )
        for block in range((remaining_count + LANE_COUNT - 1) // LANE_COUNT):
            square = mismatches = broadcast_scalar(0.0)
            for column in range(numeric_count):
                difference = load_vector(unvisited[block, column]) - current_values[column]
                square = square + difference * difference
            for column in range(numeric_count, width):
                mismatch_mask = load_vector(unvisited[block, column]) != current_values[column]
                mismatches = select_lanes(mismatch_mask, mismatches + 1, mismatches)
            square, block_reachabilities = square + mismatches, load_vector(unvisited[block, width])
            update_mask = (block_reachabilities > core_distances[row]) & (
                square <= block_reachabilities * block_reachabilities * (1 + 1e-15)
            )
            store_vector(squares, square)
            while update_mask:
                lane = find_first_lane(update_mask)
                update_mask &= ~(1 << lane)
                reachability, position = (
                    max(np.sqrt(squares[lane]), core_distances[row]),
                    block * LANE_COUNT + lane,
                )
                if position < remaining_count and reachability < unvisited[block, width, lane]:
                    unvisited[block, width, lane] = reachability
                    if _has_priority(unvisited, position, block_minima[block]):
                        block_minima[block] = position
