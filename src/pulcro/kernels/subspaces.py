"""Subspace outlier degree (SOD), with reference sets by shared nearest neighbors."""

from typing import Any, NamedTuple, Self

import numba
import numpy as np
from numpy.typing import NDArray

from pulcro.kernels.compilation import (
    compile_inline,
    compile_kernel,
    make_input_type,
    make_output_type,
)
from pulcro.kernels.top_k import NO_NEIGHBOR, insert_neighbor


class SharedNeighbors(NamedTuple):
    neighbor_lists: NDArray[np.int64]
    # Row i is a neighbor of `owners[starts[i]:starts[i + 1]]`.
    starts: NDArray[np.int64]
    owners: NDArray[np.uint32]

    @classmethod
    def from_neighbor_lists(cls, neighbor_lists: NDArray[np.int64]) -> Self:
        starts = np.append(
            0, np.bincount(neighbor_lists.ravel(), minlength=len(neighbor_lists)).cumsum()
        )
        owners = np.empty(neighbor_lists.size, np.uint32)
        _invert_lists(neighbor_lists, starts.copy(), owners)
        return cls(neighbor_lists, starts, owners)

    def compute_degrees(
        self,
        matrix: Any,
        numeric_count: int,
        reference_count: int,
        alpha: float,
        start: int,
        stop: int,
    ) -> NDArray[np.float64]:
        """Compute the subspace outlier degrees of the rows from `start` to `stop`."""
        row_count, degrees = len(self.neighbor_lists), np.empty(stop - start)
        overlap_buffers = np.zeros(row_count, np.uint16), np.empty(row_count + 1, np.uint32)
        reference_buffers = np.empty(reference_count, np.int64), np.empty(reference_count)
        moments = np.empty((2, matrix.shape[1]))
        _compute_degrees(
            *self,
            matrix,
            numeric_count,
            alpha,
            start,
            degrees,
            *overlap_buffers,
            *reference_buffers,
            moments,
        )
        return degrees


@compile_kernel(make_input_type("int64", 2), make_output_type("int64"), make_output_type("uint32"))
def _invert_lists(neighbor_lists: Any, next_positions: Any, owners: Any) -> None:
    for row in range(len(neighbor_lists)):
        for other in neighbor_lists[row]:
            owners[next_positions[other]] = row
            next_positions[other] += 1


@compile_inline
def _compute_degree(
    matrix: Any, numeric_count: int, row: int, reference_rows: Any, alpha: float, moments: Any
) -> float:
    """Compute the degree of `row`. Categories form a unit simplex, as in the distance."""
    variances, offsets, total = moments[0], moments[1], 0.0
    for column in range(matrix.shape[1]):
        value, mean, variance = matrix[row, column], 0.0, 0.0
        if column < numeric_count:
            for other in reference_rows:
                mean += matrix[other, column]
            mean /= len(reference_rows)
            for other in reference_rows:
                variance += (matrix[other, column] - mean) ** 2
            variances[column], offsets[column] = variance / len(reference_rows), (value - mean) ** 2
        else:
            for other in reference_rows:
                mean += matrix[other, column] != value
                for second_other in reference_rows:
                    variance += matrix[other, column] != matrix[second_other, column]
            variances[column] = variance / (2 * len(reference_rows) ** 2)
            offsets[column] = max(mean / len(reference_rows) - variances[column], 0.0)
        total += variances[column]
    square, subspace_size = 0.0, 0
    for column in range(matrix.shape[1]):
        if variances[column] < alpha * total / matrix.shape[1]:
            square += offsets[column]
            subspace_size += 1
    return float(np.sqrt(square) / max(subspace_size, 1))


@compile_kernel(
    *(make_input_type("int64", 2), make_input_type("int64"), make_input_type("uint32")),
    *(
        make_input_type("float64", 2),
        numba.int64,
        numba.float64,
        numba.int64,
        make_output_type("float64"),
    ),
    *(
        make_output_type("uint16"),
        make_output_type("uint32"),
        make_output_type("int64"),
        make_output_type("float64"),
        make_output_type("float64", 2),
    ),
)
def _compute_degrees(
    neighbor_lists: Any,
    starts: Any,
    owners: Any,
    matrix: Any,
    numeric_count: int,
    alpha: float,
    start: int,
    degrees: Any,
    overlaps: Any,
    candidates: Any,
    reference_rows: Any,
    ranks: Any,
    moments: Any,
) -> None:
    """Fill `degrees` for the rows from `start`. The arguments after `degrees` are buffers."""
    last = len(reference_rows) - 1
    for row in range(start, start + len(degrees)):
        count = filled_count = 0
        for neighbor in neighbor_lists[row]:
            for other in owners[starts[neighbor] : starts[neighbor + 1]]:
                candidates[count] = other  # avoids an unpredictable branch
                count += overlaps[other] == 0
                overlaps[other] += 1
        for i in range(len(reference_rows)):
            reference_rows[i], ranks[i] = NO_NEIGHBOR, np.inf
        for other in candidates[:count]:
            rank = -np.float64(overlaps[other])
            overlaps[other] = 0
            if rank <= ranks[last] and other != row:
                filled_count += insert_neighbor(
                    reference_rows, ranks, min(filled_count, last), int(other), rank
                )
        valid_references = reference_rows[: min(filled_count, len(reference_rows))]
        degrees[row - start] = _compute_degree(
            matrix, numeric_count, row, valid_references, alpha, moments
        )
