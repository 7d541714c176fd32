"""A multilayer perceptron with one ReLU hidden layer and sigmoid outputs, trained with Adam.

Each hidden unit is a SIMD lane, and the first is the constant 1. `weights` has one row per input,
then one per output. A unit whose weights start at zero stays unused.
"""

from typing import Any

import numpy as np
from numba import types
from numpy.typing import NDArray

from pulcro.kernels.array_types import Float32Array
from pulcro.kernels.compilation import (
    compile_inline,
    compile_kernel,
    make_input_type,
    make_output_type,
)
from pulcro.kernels.simd import (
    LANE_COUNT,
    broadcast_scalar,
    load_vector,
    select_lanes,
    store_vector,
)

BATCH_SIZE = 64
_ZERO, _ONE = np.float32(0), np.float32(1)
_BETA_1, _BETA_2, _EPSILON = np.float32(0.9), np.float32(0.99), np.float32(1e-12)


@compile_inline
def _compute_hidden(inputs: Float32Array, weights: Float32Array, hidden: Float32Array) -> None:
    total = broadcast_scalar(_ZERO)
    for j in range(len(inputs)):
        total = total + load_vector(weights[j]) * inputs[j]
    store_vector(hidden, select_lanes(total > _ZERO, total, _ZERO))
    hidden[0] = 1


@compile_inline
def _compute_output(hidden: Float32Array, weights: Float32Array) -> Any:
    a = b = c = d = _ZERO  # four independent accumulators
    for unit in range(0, LANE_COUNT, 4):
        a += hidden[unit] * weights[unit]
        b += hidden[unit + 1] * weights[unit + 1]
        c += hidden[unit + 2] * weights[unit + 2]
        d += hidden[unit + 3] * weights[unit + 3]
    return _ONE / (_ONE + np.exp(min(max(-(a + b + c + d), np.float32(-30)), np.float32(30))))


@compile_kernel(
    make_input_type("float32", 2),
    make_input_type("float32", 2),
    make_output_type("float32"),
    make_output_type("float32", 2),
)
def predict_outputs(
    inputs: Float32Array, weights: Float32Array, hidden: Float32Array, outputs: Float32Array
) -> None:
    for row in range(len(inputs)):
        _compute_hidden(inputs[row], weights, hidden)
        for k in range(outputs.shape[1]):
            outputs[row, k] = _compute_output(hidden, weights[inputs.shape[1] + k])


@compile_kernel(
    *(
        make_input_type("float32", 2),
        make_input_type("int64"),
        types.boolean,
        make_input_type("int64", 2),
        make_input_type("float32"),
    ),
    *(types.float32, make_output_type("float32", 3), make_output_type("float32", 3)),
)
def train_batches(
    inputs: Float32Array,
    labels: NDArray[np.int64],
    complement: bool,
    batches: NDArray[np.int64],
    learning_rates: Float32Array,
    weight_decay: np.float32,
    state: Float32Array,
    buffers: Float32Array,
) -> None:
    """Take one Adam step per batch, toward one-hot `labels` or their `complement`.

    `state` holds the weights, their gradient and Adam's two moments. `buffers` has the shape
    (2, BATCH_SIZE, LANE_COUNT).
    """
    weights, gradient, first_moment, second_moment = state[0], state[1], state[2], state[3]
    hidden, hidden_errors, input_count = buffers[0], buffers[1], inputs.shape[1]
    for step in range(len(batches)):
        rows = batches[step]
        for i in range(BATCH_SIZE):
            _compute_hidden(inputs[rows[i]], weights, hidden[i])
            store_vector(hidden_errors[i], broadcast_scalar(_ZERO))
        for k in range(input_count, len(weights)):
            total = load_vector(weights[k]) * weight_decay
            for i in range(BATCH_SIZE):
                target = np.float32((labels[rows[i]] == k - input_count) != complement)
                error = (_compute_output(hidden[i], weights[k]) - target) / np.float32(BATCH_SIZE)
                activations = load_vector(hidden[i])
                total = total + activations * error
                backpropagated = select_lanes(
                    activations > _ZERO, load_vector(weights[k]) * error, _ZERO
                )
                store_vector(hidden_errors[i], load_vector(hidden_errors[i]) + backpropagated)
            store_vector(gradient[k], total)
        for j in range(input_count):
            total = load_vector(weights[j]) * weight_decay
            for i in range(BATCH_SIZE):
                total = total + load_vector(hidden_errors[i]) * inputs[rows[i], j]
            store_vector(gradient[j], total)
        for j in range(len(weights)):
            # Without the epsilon, a decaying weight would become subnormal, which is slow.
            unit_gradient = load_vector(gradient[j]) + _EPSILON
            unit_gradient = select_lanes(load_vector(weights[j]) != _ZERO, unit_gradient, _ZERO)
            store_vector(
                first_moment[j],
                load_vector(first_moment[j]) * _BETA_1 + unit_gradient * (_ONE - _BETA_1),
            )
            decayed_moment = load_vector(second_moment[j]) * _BETA_2
            store_vector(
                second_moment[j],
                decayed_moment + unit_gradient * unit_gradient * (_ONE - _BETA_2) + _EPSILON,
            )
            unit_weights, momentum, variance, rate = (
                weights[j],
                first_moment[j],
                second_moment[j],
                learning_rates[step],
            )
            for unit in range(LANE_COUNT):
                unit_weights[unit] -= rate * momentum[unit] / np.sqrt(variance[unit])
