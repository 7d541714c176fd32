"""Decremental instance selection, which starts with all rows and removes redundant ones."""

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
    compute_block_squares,
    count_blocks,
    remove_member,
    scan_members,
)
from pulcro.kernels.simd import LANE_COUNT, count_lanes, load_vector
from pulcro.kernels.top_k import NO_NEIGHBOR


@compile_inline
def _predict_class(classes: Any, neighbors: Any, k: int, excluded_row: int, votes: Any) -> int:
    """Return the majority class of `k` neighbors, omitting `excluded_row`. Nearest wins ties."""
    voter_count, max_votes, best_class = 0, 0, -1
    for row in neighbors:
        if row != excluded_row and row != NO_NEIGHBOR and voter_count < k:
            voter_count += 1
            votes[classes[row]] += 1
    for row in neighbors:
        if row != excluded_row and row != NO_NEIGHBOR:
            if votes[classes[row]] > max_votes:
                max_votes, best_class = votes[classes[row]], classes[row]
            votes[classes[row]] = 0
    return best_class


@compile_inline
def _refresh_neighbors(
    index: DynamicIndex, row: int, neighbors: Any, k: int, distances: Any
) -> None:
    """Drop removed rows from the `neighbors` of `row`. Rescan only if at most `k` remain."""
    filled_count = 0
    for neighbor in neighbors:
        if neighbor != NO_NEIGHBOR and index.positions[neighbor] >= 0:
            neighbors[filled_count] = neighbor
            filled_count += 1
    if filled_count > k:
        neighbors[filled_count:] = NO_NEIGHBOR
    else:
        neighbors[:], distances[:] = NO_NEIGHBOR, np.inf
        scan_members(index, row, 0, neighbors, distances)


@compile_kernel(
    *(
        DYNAMIC_INDEX_TYPE,
        make_input_type("int64"),
        numba.int64,
        numba.boolean,
        make_output_type("int64", 2),
        make_output_type("int64"),
    ),
    *(
        make_output_type("int64"),
        make_output_type("int64"),
        make_output_type("int64"),
        make_output_type("float64"),
    ),
    *(numba.int64, numba.int64),
)
def run_drop_pass(
    index: DynamicIndex,
    order: Any,
    k: int,
    include_removed: bool,
    neighbor_lists: Any,
    heads: Any,
    links: Any,
    counts: Any,
    votes: Any,
    distances: Any,
    start: int,
    stop: int,
) -> None:
    """Remove each row of `order[start:stop]` whose associates are classified as well without it.

    Each row lists its `k + 1` nearest members and then a reserve, and owns `k + 1` links. A row's
    associates are the owners of the linked list that starts at `heads[row]`. With
    `include_removed`, removed rows remain associates. `counts` holds the members per class. `votes`
    and `distances` are buffers.
    """
    for row in order[start:stop]:
        gain, link = 0, heads[row]
        while link >= 0:
            owner = link // (k + 1)
            if include_removed or index.positions[owner] >= 0:
                neighbors, label = neighbor_lists[owner, : k + 1], index.classes[owner]
                gain += _predict_class(index.classes, neighbors, k, row, votes) == label
                gain -= _predict_class(index.classes, neighbors, k, -1, votes) == label
            link = links[link]
        if gain < 0 or counts[index.classes[row]] == 1:
            continue
        counts[index.classes[row]] -= 1
        remove_member(index, row)
        next_link = heads[row]
        while next_link >= 0:
            link, next_link = next_link, links[next_link]
            owner = link // (k + 1)
            if include_removed or index.positions[owner] >= 0:
                _refresh_neighbors(index, owner, neighbor_lists[owner], k, distances)
                new_neighbor = neighbor_lists[owner, k]
                if new_neighbor != NO_NEIGHBOR:
                    links[link], heads[new_neighbor] = heads[new_neighbor], link


@compile_kernel(
    DYNAMIC_INDEX_TYPE,
    make_input_type("float64"),
    make_output_type("int64"),
    numba.int64,
    numba.int64,
)
def count_surplus(index: DynamicIndex, limits: Any, surplus: Any, start: int, stop: int) -> None:
    """Count the rows within each row's limit, minus the rows that have it within their limit.

    `index` must contain all rows. `limits` holds squared distances, padded to whole blocks.
    """
    for row in range(start, stop):
        count = 0
        for block in range(count_blocks(index)):
            squares, used_mask = compute_block_squares(index, row, block)
            count += count_lanes(used_mask & (squares < limits[row]))
            count -= count_lanes(used_mask & (squares < load_vector(limits[block * LANE_COUNT :])))
        surplus[row] = count
