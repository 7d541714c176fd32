"""A character n-gram model with Kneser-Ney smoothing, and the single edits that it favors.

Texts are one array of code points with offsets. The model is an open-addressing hash table whose
rows are (key, count, distinct continuations). A positional model also conditions on the index in
the text, which captures the layout of fixed-width codes.
"""

import math

import numpy as np
from numpy.typing import NDArray

from pulcro.kernels.compilation import (
    compile_inline,
    compile_kernel,
    make_input_type,
    make_output_type,
)

type Integers = NDArray[np.int64]
type Floats = NDArray[np.float64]

ORDER = 5  # the longest context
DELETE, TRANSPOSE, INSERT, SUBSTITUTE = range(4)  # the edits that repair a text
_BOUNDARY = 0x110000  # before and after each text; not a code point
_CONTINUATION = 1 << 30  # distinguishes a symbol after a context from one before it
_DISCOUNT, _BASE_PROBABILITY = 0.75, 0.01
_MAX_SURPRISING, _MIN_RESTORED = 0.02, 0.03  # probabilities of one character
_LOG_ALPHABET, MIN_GAIN = math.log(30.0), 3.0  # a smaller gain is no evidence of an error
_INPUT, _OUTPUT = make_input_type("int64"), make_output_type("int64")
_TABLE, _FLAG = make_output_type("int64", 2), _INPUT.dtype


@compile_inline
def _mix_hash(key: int, symbol: int) -> int:
    key = (key ^ symbol) * 0x2545F4914F6CDD1D
    return (key ^ (key >> 29)) | 1


@compile_inline
def _find_slot(table: Integers, key: int) -> int:
    slot = (key >> 20) & (len(table) - 1)
    while table[slot, 0] != 0 and table[slot, 0] != key:
        slot = (slot + 1) & (len(table) - 1)
    return slot


@compile_inline
def _hash_context(text: Integers, index: int, order: int, is_positional: int) -> int:
    key = _mix_hash(977, 2 * index * is_positional)
    for distance in range(1, order + 1):
        key = _mix_hash(key, 2 * (text[index - distance] if distance <= index else _BOUNDARY))
    return key


@compile_inline
def _update_counts(table: Integers, text: Integers, is_positional: int, step: int) -> None:
    """Add `text` if `step` is 1, or remove it if `step` is -1."""
    for index in range(len(text) + 1):
        symbol = text[index] if index < len(text) else _BOUNDARY
        for order in range(min(ORDER, index + 1), -1, -1):
            context = _hash_context(text, index, order, is_positional)
            context_slot = _find_slot(table, context)
            table[context_slot, 0] = context
            key = _mix_hash(context, 2 * symbol + _CONTINUATION)
            slot = _find_slot(table, key)
            table[slot, 0] = key
            table[slot, 1] += step
            table[context_slot, 1] += step
            if table[slot, 1] != max(step, 0):
                break  # shorter contexts count only distinct longer ones
            table[context_slot, 2] += step


@compile_inline
def _predict_symbol(table: Integers, text: Integers, index: int, is_positional: int) -> float:
    symbol = text[index] if index < len(text) else _BOUNDARY
    probability, context = _BASE_PROBABILITY, _hash_context(text, index, 0, is_positional)
    for distance in range(1, min(ORDER, index + 1) + 2):
        slot = _find_slot(table, context)
        if table[slot, 1] == 0:
            break
        count = table[_find_slot(table, _mix_hash(context, 2 * symbol + _CONTINUATION)), 1]
        mass = max(count - _DISCOUNT, 0.0) + _DISCOUNT * table[slot, 2] * probability
        probability = mass / table[slot, 1]
        previous = text[index - distance] if distance <= index else _BOUNDARY
        context = _mix_hash(context, 2 * previous)
    return probability


@compile_inline
def _apply_edit(text: Integers, edit: int, index: int, symbol: int, output: Integers) -> int:
    """Write the edited `text` to `output`, and return its length."""
    shift = -1 if edit == DELETE else 1 if edit == INSERT else 0
    for position in range(len(text) + shift):
        is_shifted = position > index or (position == index and edit == DELETE)
        output[position] = text[min(position - shift * is_shifted, len(text) - 1)]
    if edit == TRANSPOSE:
        output[index], output[index + 1] = text[index + 1], text[index]
    elif edit != DELETE:
        output[index] = symbol
    return len(text) + shift


@compile_inline
def _score_window(table: Integers, text: Integers, start: int, stop: int, positional: int) -> float:
    total = 0.0
    for index in range(start, len(text) + 1 if positional else min(stop, len(text) + 1)):
        total += math.log(_predict_symbol(table, text, index, positional))
    return total


@compile_kernel(_TABLE, _INPUT, _INPUT, _INPUT, _FLAG)
def count_ngrams(
    table: Integers, symbols: Integers, offsets: Integers, is_training: Integers, is_positional: int
) -> None:
    """Add the training texts to `table`, whose length is a power of two that leaves free slots."""
    for row in range(len(is_training)):
        if is_training[row]:
            _update_counts(table, symbols[offsets[row] : offsets[row + 1]], is_positional, 1)


@compile_kernel(
    *(_TABLE, _INPUT, _INPUT, _INPUT, _FLAG, _INPUT, _INPUT, _OUTPUT),
    *(make_output_type("float64"), make_output_type("float64", 3)),
)
def score_texts(
    table: Integers,
    symbols: Integers,
    offsets: Integers,
    excluded_rows: Integers,
    is_positional: int,
    efforts: Integers,
    alphabet: Integers,
    buffer: Integers,
    log_probabilities: Floats,
    edits: Floats,
) -> None:
    """Score each text if its effort is 1, and also edit it if that is 2.

    The counts omit the training text `excluded_rows[row]`, unless that is -1. `log_probabilities`
    receives one value for each symbol and for each end of text.
    `edits[row]` must be zero, and receives rows of (rank, gain, edit, index, symbol). The gain is
    in log probability. `buffer` must be longer than any text.
    """
    for row in range(len(efforts)):
        if not efforts[row]:
            continue
        text = symbols[offsets[row] : offsets[row + 1]]
        other = excluded_rows[row]
        if other >= 0:
            _update_counts(table, symbols[offsets[other] : offsets[other + 1]], is_positional, -1)
        worst_index, worst_probability = -1, _MAX_SURPRISING
        for index in range(len(text) + 1):
            probability = _predict_symbol(table, text, index, is_positional)
            log_probabilities[offsets[row] + row + index] = math.log(probability)
            if probability < worst_probability:
                worst_index, worst_probability = index, probability
        # An error surprises the model at its own index or shortly after.
        last_index = worst_index if efforts[row] > 1 and len(text) > 1 else -1
        for index in range(max(last_index - 3, 0), last_index + 1):
            stop = index + ORDER + 2
            baseline = _score_window(table, text, index, stop, is_positional)
            for trial in range(2 + 2 * len(alphabet)):
                edit = trial if trial < 2 else INSERT + trial % 2
                symbol = alphabet[trial // 2 - 1] if trial >= 2 else 0
                if index + (edit == TRANSPOSE) >= len(text) + (edit == INSERT):
                    continue
                if edit >= INSERT:
                    for position in range(index):
                        buffer[position] = text[position]
                    buffer[index] = symbol
                    prefix = buffer[: index + 1]
                    if _predict_symbol(table, prefix, index, is_positional) < _MIN_RESTORED:
                        continue
                length = _apply_edit(text, edit, index, symbol, buffer)
                end = stop + length - len(text)
                gain = _score_window(table, buffer[:length], index, end, is_positional) - baseline
                # An error that adds a character could have added any other.
                rank = gain - _LOG_ALPHABET * (edit in (DELETE, SUBSTITUTE)) - MIN_GAIN
                weakest = 0
                for slot in range(edits.shape[1]):
                    if edits[row, slot, 0] < edits[row, weakest, 0]:
                        weakest = slot
                if rank > edits[row, weakest, 0]:
                    best = edits[row, weakest]
                    best[0], best[1], best[2], best[3], best[4] = rank, gain, edit, index, symbol
        if other >= 0:
            _update_counts(table, symbols[offsets[other] : offsets[other + 1]], is_positional, 1)
