"""A brute-force neighbor index that supports insertion and removal, which the k-d tree does not.

Distances are HEOM, bitwise equal to those of the neighbor search.
"""

from typing import Any, NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from pulcro.kernels.compilation import compile_inline
from pulcro.kernels.simd import (
    LANE_COUNT,
    allocate_blocks,
    broadcast_scalar,
    extract_lane,
    find_first_lane,
    load_vector,
    select_lanes,
)
from pulcro.kernels.top_k import insert_neighbor


class DynamicIndex(NamedTuple):
    matrix: Any  # all rows, members or not: numbers, then codes
    numeric_count: int
    classes: Any
    member_blocks: Any  # the members' values, in column-major blocks of 64
    members: Any  # the row at each position
    positions: Any  # each row's position, or -1
    size: Any  # the member count, in an array of length 1


def make_dynamic_index(
    numbers: NDArray[np.float64],
    codes: NDArray[np.int64],
    classes: NDArray[np.int64],
    is_full: bool,
) -> DynamicIndex:
    """Create an index over these rows. All are members if `is_full`, and otherwise none."""
    matrix = np.ascontiguousarray(np.hstack([numbers, codes]), np.float64)
    rows = np.arange(len(matrix), dtype=np.int64)
    member_blocks = allocate_blocks((len(matrix) // LANE_COUNT + 1, matrix.shape[1]), np.float64)
    if is_full:
        member_blocks[rows // LANE_COUNT, :, rows % LANE_COUNT] = matrix
    positions = rows.copy() if is_full else np.full_like(rows, -1)
    size = np.array([len(matrix) * is_full], np.int64)
    return DynamicIndex(
        matrix, numbers.shape[1], np.array(classes, np.int64), member_blocks, rows, positions, size
    )


DYNAMIC_INDEX_TYPE = numba.typeof(  # type: ignore[no-untyped-call]
    make_dynamic_index(
        np.zeros((2, 2)), np.zeros((2, 2), np.int64), np.zeros(2, np.int64), is_full=False
    )
)


@compile_inline
def _set_member(index: DynamicIndex, row: int, position: int) -> None:
    index.members[position], index.positions[row] = row, position
    for column in range(index.matrix.shape[1]):
        index.member_blocks[position // LANE_COUNT, column, position % LANE_COUNT] = index.matrix[
            row, column
        ]


@compile_inline
def add_member(index: DynamicIndex, row: int) -> None:
    _set_member(index, row, index.size[0])
    index.size[0] += 1


@compile_inline
def remove_member(index: DynamicIndex, row: int) -> None:
    """Remove `row`, and move the last member into its position."""
    index.size[0] -= 1
    _set_member(index, index.members[index.size[0]], index.positions[row])
    index.positions[row] = -1


@compile_inline
def count_blocks(index: DynamicIndex) -> int:
    return int((index.size[0] + LANE_COUNT - 1) // LANE_COUNT)


@compile_inline
def compute_block_squares(index: DynamicIndex, row: int, block: int) -> Any:
    """Return the squared distances from `row` to a `block` of members, and its lane mask."""
    total = mismatches = broadcast_scalar(0.0)
    for column in range(index.numeric_count):
        difference = load_vector(index.member_blocks[block, column]) - index.matrix[row, column]
        total = total + difference * difference
    for column in range(index.numeric_count, index.matrix.shape[1]):
        mismatch_mask = load_vector(index.member_blocks[block, column]) != index.matrix[row, column]
        mismatches = select_lanes(mismatch_mask, mismatches + 1, mismatches)
    return total + mismatches, ~(-2 << (min(index.size[0] - block * LANE_COUNT, LANE_COUNT) - 1))


@compile_inline
def scan_members(
    index: DynamicIndex, row: int, first_block: int, rows: Any, distances: Any
) -> None:
    """Update the neighbor list of `row` with the other members, from `first_block` on."""
    end = len(rows) - 1
    for block in range(first_block, count_blocks(index)):
        squares, candidate_mask = compute_block_squares(index, row, block)
        candidate_mask &= squares <= distances[end] ** 2 * (1 + 2.0**-48)
        while candidate_mask:
            lane = find_first_lane(candidate_mask)
            candidate_mask &= ~(1 << lane)
            member = index.members[block * LANE_COUNT + lane]
            if member != row:
                insert_neighbor(rows, distances, end, member, np.sqrt(extract_lane(squares, lane)))
