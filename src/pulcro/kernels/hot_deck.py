"""Hot-deck sampling of donors that have all of a row's missing columns, using bitsets."""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from pulcro.kernels.array_types import FloatArray, IntArray, Mask, UInt64Array
from pulcro.kernels.compilation import (
    compile_inline,
    compile_kernel,
    make_input_type,
    make_output_type,
)

_ONE, _ALL_BITS = np.uint64(1), ~np.uint64(0)


def to_bitsets(is_observed: Mask) -> UInt64Array:
    """Pack each row of `is_observed` into words of 64 donors."""
    padded = np.pad(is_observed, ((0, 0), (0, -is_observed.shape[1] % 64)))
    return np.packbits(padded, axis=1, bitorder="little").view("<u8")


def draw_donors(
    observed_bits: UInt64Array, spans: IntArray, uniforms: FloatArray, is_requested: Mask
) -> IntArray:
    """Draw a donor for each requested cell from its row's span, or -1 if none has the column.

    A row's cells share one donor if any has them all. Otherwise the first donor covers as many as
    possible in column order, the next covers as many of the rest, and so on.
    """
    donors = np.full(is_requested.shape, -1, np.int64)
    _draw_donors(
        observed_bits,
        spans,
        uniforms,
        is_requested,
        np.empty(observed_bits.shape[1], np.uint64),
        donors,
    )
    return donors


@compile_inline
def _count_bits(word: np.uint64) -> int:
    count = 0
    while word:  # LLVM compiles this loop to one popcount
        word &= word - _ONE
        count += 1
    return count


@compile_inline
def _select_set_bit(bits: UInt64Array, fraction: float) -> int:
    """Return the position of the set bit at quantile `fraction` of all set bits."""
    total = 0
    for word in bits:
        total += _count_bits(word)
    rank, i = int(fraction * total), 0
    while rank >= _count_bits(bits[i]):
        rank -= _count_bits(bits[i])
        i += 1
    word = bits[i]
    for _ in range(rank):
        word &= word - _ONE
    return 64 * i + int(trailing_zeros(word))  # type: ignore[call-arg]


@compile_kernel(
    make_input_type("uint64", 2),
    make_input_type("int64", 2),
    make_input_type("float64"),
    make_input_type("boolean", 2),
    make_output_type("uint64"),
    make_output_type("int64", 2),
)
def _draw_donors(
    observed_bits: UInt64Array,
    spans: IntArray,
    uniforms: FloatArray,
    is_requested: Mask,
    buffer: UInt64Array,
    donors: IntArray,
) -> None:
    for row in range(len(is_requested)):
        start, stop = spans[row, 0], spans[row, 1]
        first, last = start >> 6, (stop + 63) >> 6
        bits, has_pending = buffer[first:last], start < stop
        while has_pending:
            for i in range(len(bits)):
                bits[i] = _ALL_BITS
            bits[0] &= _ALL_BITS << np.uint64(start & 63)
            bits[-1] &= _ALL_BITS >> np.uint64(-stop & 63)
            any_assigned = any_skipped = False
            for column in range(len(observed_bits)):
                if not is_requested[row, column] or donors[row, column] != -1:
                    continue
                column_bits, i = observed_bits[column, first:last], 0
                while i < len(bits) and not bits[i] & column_bits[i]:
                    i += 1
                if i == len(bits):
                    any_skipped = True
                    continue
                for i in range(len(bits)):
                    bits[i] &= column_bits[i]
                donors[row, column], any_assigned = -2, True
            if any_assigned:
                donor = 64 * first + _select_set_bit(bits, uniforms[row])
                for column in range(len(observed_bits)):
                    if donors[row, column] == -2:
                        donors[row, column] = donor
            has_pending = any_assigned and any_skipped
