"""Rerank approximate search candidates by exact distance."""

from typing import Any

import numpy as np

from pulcro.kernels.compilation import compile_kernel, make_input_type, make_output_type
from pulcro.kernels.top_k import insert_neighbor


@compile_kernel(
    *(
        make_input_type("float64", 2),
        make_input_type("int64", 2),
        make_input_type("float64", 2),
        make_input_type("int64", 2),
    ),
    *(
        make_input_type("int64"),
        make_input_type("int64", 2),
        make_output_type("int64", 2),
        make_output_type("float64", 2),
    ),
)
def rerank_candidates(
    numbers: Any,
    codes: Any,
    query_numbers: Any,
    query_codes: Any,
    self_indices: Any,
    candidates: Any,
    rows: Any,
    distances: Any,
) -> None:
    """Fill each query's empty neighbor list from `candidates`, skipping -1 and `self_indices`."""
    end = rows.shape[1] - 1
    for query in range(len(candidates)):
        filled_count = 0
        for row in candidates[query]:
            if row < 0 or row == self_indices[query]:
                continue
            total, mismatches = 0.0, 0
            for column in range(numbers.shape[1]):
                total += (numbers[row, column] - query_numbers[query, column]) ** 2
            for column in range(codes.shape[1]):
                code = query_codes[query, column]
                mismatches += (code != codes[row, column]) | (code < 0)
            insert_neighbor(
                rows[query], distances[query], filled_count, row, np.sqrt(total + mismatches)
            )
            filled_count = min(filled_count + 1, end)
