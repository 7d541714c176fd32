"""Nearest donors for missing cells, by brute force: a k-d tree cannot split on missing values."""

from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from pulcro.kernels.compilation import compile_kernel, make_input_type, make_output_type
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

_BATCH_SIZE = 32  # queries that reuse a block while it is in the CPU cache


def to_simd_blocks(matrix: NDArray[np.float64]) -> NDArray[np.float64]:
    """Lay out `matrix` in column-major blocks of 64 rows, padded with NaN."""
    padded = np.pad(matrix, ((0, -len(matrix) % LANE_COUNT), (0, 0)), constant_values=np.nan)
    pool: NDArray[np.float64] = allocate_blocks(
        (len(padded) // LANE_COUNT, matrix.shape[1]), np.float64
    )
    pool[:] = padded.reshape(len(pool), LANE_COUNT, matrix.shape[1]).transpose(0, 2, 1)
    return pool


@compile_kernel(
    *(
        make_input_type("float64", 3),
        make_input_type("float64", 2),
        numba.int64,
        make_input_type("int64"),
        make_input_type("int64"),
    ),
    *(make_output_type("int64", 2), make_output_type("float64", 2)),
)
def fill_donor_lists(
    pool: Any,
    queries: Any,
    numeric_count: int,
    starts: Any,
    columns: Any,
    rows: Any,
    distances: Any,
) -> None:
    """Fill the neighbor list of each missing cell. `starts` indexes `columns` by query.

    The first `numeric_count` columns are numbers and the rest are codes, with NaN if missing.
    Donors are ranked by their mean squared difference over the columns observed in both rows.
    """
    end = rows.shape[1] - 1
    for batch in range(0, len(queries), _BATCH_SIZE):
        for block in range(len(pool)):
            for query in range(batch, min(batch + _BATCH_SIZE, len(queries))):
                total = broadcast_scalar(0.0)
                shared_count = mismatches = broadcast_scalar(0.0)
                for column in range(numeric_count):
                    value = queries[query, column]
                    if value == value:
                        difference = load_vector(pool[block, column]) - value
                        is_observed = difference == difference
                        total = select_lanes(is_observed, total + difference * difference, total)
                        shared_count = select_lanes(is_observed, shared_count + 1, shared_count)
                for column in range(numeric_count, queries.shape[1]):
                    value = queries[query, column]
                    if value == value:
                        codes = load_vector(pool[block, column])
                        mismatches = select_lanes(codes != value, mismatches + 1, mismatches)
                        shared_count = select_lanes(codes == codes, shared_count + 1, shared_count)
                # NaN if no column is shared, which fails every comparison.
                mean = (total + mismatches) / shared_count
                for cell in range(starts[query], starts[query + 1]):
                    candidate_mask = mean <= distances[cell, end]
                    if candidate_mask:
                        donor_values = load_vector(pool[block, columns[cell]])
                        candidate_mask &= donor_values == donor_values
                    while candidate_mask:
                        lane = find_first_lane(candidate_mask)
                        candidate_mask &= ~(1 << lane)
                        row = block * LANE_COUNT + lane
                        insert_neighbor(
                            rows[cell], distances[cell], end, row, extract_lane(mean, lane)
                        )
