"""Incremental instance selection, which starts empty and adds misclassified rows: CNN and IB3."""

from typing import Any

import numba
import numpy as np

from pulcro.kernels.compilation import (
    compile_inline,
    compile_kernel,
    make_input_type,
    make_output_type,
)
from pulcro.kernels.dynamic_index import (
    DYNAMIC_INDEX_TYPE,
    DynamicIndex,
    add_member,
    compute_block_squares,
    count_blocks,
    remove_member,
    scan_members,
)
from pulcro.kernels.simd import LANE_COUNT, extract_lane, find_first_lane, store_vector

# Half-widths of the confidence intervals, in standard deviations.
_ACCEPT_Z, _EVICT_Z = 0.9, 0.7


@compile_kernel(
    *(
        DYNAMIC_INDEX_TYPE,
        make_input_type("int64"),
        make_output_type("int64", 2),
        make_output_type("float64", 2),
        make_output_type("int64"),
    ),
    *(numba.int64, numba.int64),
)
def run_cnn_pass(
    index: DynamicIndex,
    order: Any,
    nearest: Any,
    distances: Any,
    scanned_counts: Any,
    start: int,
    stop: int,
) -> None:
    """Add each row of `order[start:stop]` whose nearest member is of another class.

    `nearest` and `scanned_counts` persist between passes, so each row scans only new members.
    """
    for row in order[start:stop]:
        if index.positions[row] < 0:
            scan_members(
                index, row, scanned_counts[row] // LANE_COUNT, nearest[row], distances[row]
            )
            scanned_counts[row] = index.size[0]
            if index.classes[nearest[row, 0]] != index.classes[row]:
                add_member(index, row)


@compile_inline
def _compute_wilson_bound(hits: int, trials: int, z: float) -> float:
    """Return the upper Wilson score bound of a rate, or the lower bound if `z` is negative."""
    if not trials:
        return 1.0 if z > 0 else 0.0
    width = z * np.sqrt(hits * (trials - hits) / trials + z * z / 4)
    return float((hits + z * z / 2 + width) / (trials + z * z))


@compile_inline
def _is_acceptable(
    index: DynamicIndex, row: int, records: Any, counts: Any, visited_count: int
) -> bool:
    frequency = _compute_wilson_bound(counts[index.classes[row]], visited_count, _ACCEPT_Z)
    return _compute_wilson_bound(records[row, 0], records[row, 1], -_ACCEPT_Z) > frequency


@compile_kernel(
    *(
        DYNAMIC_INDEX_TYPE,
        make_input_type("int64"),
        make_input_type("float64"),
        make_output_type("int64", 2),
        make_output_type("int64"),
    ),
    *(make_output_type("float64"), make_output_type("boolean"), numba.int64, numba.int64),
)
def run_ib3_pass(
    index: DynamicIndex,
    order: Any,
    draws: Any,
    records: Any,
    counts: Any,
    squares: Any,
    is_accepted: Any,
    start: int,
    stop: int,
) -> None:
    """Run IB3 on `order[start:stop]`. After the last row of `order`, set `is_accepted`.

    `records` holds each row's hits and trials, and `counts` holds the visited rows of each class.
    """
    for step in range(start, stop):
        row, nearest_member, nearest_square = order[step], -1, np.inf
        label = index.classes[row]
        counts[label] += 1
        for block in range(count_blocks(index)):
            lanes, candidate_mask = compute_block_squares(index, row, block)
            store_vector(squares[block * LANE_COUNT :], lanes)
            candidate_mask &= lanes <= nearest_square
            while candidate_mask:
                lane = find_first_lane(candidate_mask)
                candidate_mask &= ~(1 << lane)
                member, square = index.members[block * LANE_COUNT + lane], extract_lane(lanes, lane)
                is_nearer = square < nearest_square or (
                    square == nearest_square and member < nearest_member
                )
                if is_nearer and _is_acceptable(index, member, records, counts, step + 1):
                    nearest_member, nearest_square = member, square
        if nearest_member < 0 and index.size[0]:
            position = int(draws[step] * index.size[0])
            nearest_member, nearest_square = index.members[position], squares[position]
        # Iterate backward, because removal moves the last member into the freed position.
        for position in range(index.size[0] - 1, -1, -1):
            if squares[position] <= nearest_square:
                member = index.members[position]
                records[member, 0] += index.classes[member] == label
                records[member, 1] += 1
                frequency = _compute_wilson_bound(
                    counts[index.classes[member]], step + 1, -_EVICT_Z
                )
                if (
                    _compute_wilson_bound(records[member, 0], records[member, 1], _EVICT_Z)
                    < frequency
                ):
                    remove_member(index, member)
        if nearest_member < 0 or index.classes[nearest_member] != label:
            add_member(index, row)
    if stop == len(order):
        for member in index.members[: index.size[0]]:
            is_accepted[member] = _is_acceptable(index, member, records, counts, stop)
