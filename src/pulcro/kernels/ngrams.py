"""Hashed character n-grams (Weinberger et al. 2009), and ridge regression on sparse rows."""

import numpy as np
from numba import float64

from pulcro.kernels.array_types import FloatArray, Int32Array, IntArray, UInt32Array
from pulcro.kernels.compilation import compile_kernel, make_input_type, make_output_type

_SPACE = 32
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


@compile_kernel(
    make_input_type("uint32"),
    make_input_type("int64"),
    make_output_type("int32"),
    make_output_type("int32"),
    make_output_type("int64"),
)
def hash_ngrams(
    code_points: UInt32Array,
    offsets: IntArray,
    last_texts: Int32Array,
    buckets: Int32Array,
    row_starts: IntArray,
) -> None:
    """Write each text's distinct 3-gram and 4-gram buckets in CSR form. No n-gram spans two words.

    `last_texts` has one entry of -1 per bucket. `buckets` has two entries per code point.
    """
    bucket_mask, count = np.uint64(len(last_texts) - 1), 0
    for text in range(len(offsets) - 1):
        stop = offsets[text + 1]
        for start in range(offsets[text], stop - 2):
            code = np.uint64(0)
            for position in range(start, min(start + 4, stop)):
                code = (code + np.uint64(code_points[position])) * _MULTIPLIER
                code ^= code >> np.uint64(32)
                bucket = code & bucket_mask
                if position >= start + 2 and last_texts[bucket] != text:
                    last_texts[bucket], buckets[count] = text, bucket
                    count += 1
                if position > start and code_points[position] == _SPACE:
                    break
        row_starts[text + 1] = count


@compile_kernel(
    make_input_type("int64"),
    make_input_type("int32"),
    make_input_type("float64"),
    make_input_type("int64"),
    make_input_type("float64", 2),
    make_input_type("float64", 2),
    float64,
    make_output_type("float64", 2),
    make_output_type("float64", 2),
    make_output_type("float64"),
)
def run_ridge_epoch(
    row_starts: IntArray,
    columns: Int32Array,
    values: FloatArray,
    order: IntArray,
    counts: FloatArray,
    sums: FloatArray,
    penalty: float,
    duals: FloatArray,
    weights: FloatArray,
    buffer: FloatArray,
) -> None:
    """Run one epoch of dual coordinate descent (Shalev-Shwartz & Zhang 2013) on CSR rows.

    Each column of `weights` is a separate problem, in which a row stands for `counts`
    observations whose targets add up to `sums`.
    """
    problem_count = len(buffer)
    for row in order:
        squared_norm = 0.0
        for problem in range(problem_count):
            buffer[problem] = 0.0
        for entry in range(row_starts[row], row_starts[row + 1]):
            value, column = values[entry], np.uint64(columns[entry])
            squared_norm += value * value
            for problem in range(problem_count):
                buffer[problem] += value * weights[column, problem]
        for problem in range(problem_count):
            count = counts[row, problem]
            gradient = sums[row, problem] - count * buffer[problem] - penalty * duals[row, problem]
            buffer[problem] = gradient / (penalty + count * squared_norm)
            duals[row, problem] += buffer[problem]
        for entry in range(row_starts[row], row_starts[row + 1]):
            value, column = values[entry], np.uint64(columns[entry])
            for problem in range(problem_count):
                weights[column, problem] += value * buffer[problem]
