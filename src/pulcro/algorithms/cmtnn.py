"""A reconstruction of complementary neural networks (Jeatrakul, Wong & Fung 2010).

A truth network is trained on the one-hot labels, and a falsity network on their complement.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Literal, Self

import numpy as np
import polars as pl
from pydantic import Field

from pulcro.algorithms.robust_encoding import Float32Array, RobustEncoder
from pulcro.algorithms.voting import FittedVoter, VoteMatrix, VoteResult, Votes
from pulcro.core.costs import Cost
from pulcro.core.table import IntArray, Mask, Table, to_strings
lazy from pulcro.kernels.mlp import BATCH_SIZE, predict_outputs, train_batches
lazy from pulcro.kernels.simd import LANE_COUNT, allocate_blocks

CombineRule = Annotated[
    Literal["intersection", "union"],
    Field(description="Drop the rows that both networks get wrong, or that either does"),
]

CMTNN_COST = Cost(11_000, row_exponent=0.7, column_exponent=0.5)  # to fit and run both networks
MIN_HIDDEN_UNITS = 16
STEP_FACTOR = 25  # multiplied by sqrt(rows), since a large table needs fewer epochs
LEARNING_RATE = 0.03  # initial value; it decays linearly to zero


@dataclass(frozen=True)
class NeuralNetwork:
    """An MLP with one hidden layer of two units per input (16 to 63), and one output per class.

    A binary problem has a single output, for the second class.
    """

    weights: Float32Array
    output_count: int

    @classmethod
    def fit(
        cls,
        inputs: Float32Array,
        labels: IntArray,
        rng: np.random.Generator,
        complement: bool = False,
    ) -> Self:
        inputs, class_count = _add_bias_column(inputs), int(labels.max()) + 1
        output_count, target_units = (class_count, labels) if class_count > 2 else (1, labels - 1)
        (row_count, width), target_units = inputs.shape, np.ascontiguousarray(target_units)
        hidden_count = min(max(2 * (width - 1), MIN_HIDDEN_UNITS) + 1, LANE_COUNT)
        state = allocate_blocks((4, width + output_count), np.float32)
        buffer = allocate_blocks((2, BATCH_SIZE), np.float32)
        state[0, :, :hidden_count] = rng.normal(
            0, (width + hidden_count) ** -0.5, (width + output_count, hidden_count)
        )
        step_count = max(round(STEP_FACTOR * row_count**0.5), row_count // BATCH_SIZE)
        batches = np.resize(rng.permutation(row_count), (step_count, BATCH_SIZE))
        rates = np.linspace(LEARNING_RATE, 0, step_count, dtype=np.float32)
        # Weight decay grows with the number of inputs, which makes rows easier to memorize.
        decay = np.float32((width - 1) ** 0.5 / row_count)
        stride = 1 + 100_000 // (width + 10 * output_count)
        for start in range(0, step_count, stride):
            chunk = slice(start, start + stride)
            train_batches(
                inputs, target_units, complement, batches[chunk], rates[chunk], decay, state, buffer
            )
        return cls(state[0].copy(), output_count)

    def predict_scores(self, inputs: Float32Array) -> Float32Array:
        """Return the class scores, with shape (rows, classes)."""
        if inputs.shape[1] + 1 + self.output_count != len(self.weights):
            raise ValueError("inputs must have the columns that the network was trained on.")
        scores = np.empty((len(inputs), self.output_count), np.float32)
        predict_outputs(
            _add_bias_column(inputs), self.weights, np.empty_like(self.weights[0]), scores
        )
        return scores if self.output_count > 1 else np.hstack([1 - scores, scores])


def _add_bias_column(inputs: Float32Array) -> Float32Array:
    augmented = np.ones((len(inputs), inputs.shape[1] + 1), np.float32)
    augmented[:, 1:] = inputs
    return augmented


def collect_network_votes(
    train: Table, names: Iterable[str], rng: np.random.Generator
) -> VoteMatrix:
    """Train the truth and falsity networks, and return their votes on the training rows."""
    inputs, labels = RobustEncoder.fit_transform_columns(train, names)[1], train.classes[1]

    def fit_network(complement: bool, rng: np.random.Generator, train_mask: Mask) -> FittedVoter:
        network = NeuralNetwork.fit(inputs[train_mask], labels[train_mask], rng, complement)

        def predict(rows: IntArray) -> Votes:
            outputs = network.predict_scores(inputs[rows])
            class_scores = 1 - outputs if complement else outputs
            return class_scores.argmax(axis=1), class_scores.max(axis=1)

        return predict

    voters = [
        partial(fit_network, *arguments)
        for arguments in zip((False, True), rng.spawn(2), strict=True)
    ]
    return VoteMatrix.collect_votes(voters, labels, "in_sample")


def explain_votes(result: VoteResult, classes: pl.Series) -> pl.Series:
    labels = to_strings(classes.gather(result.suggested_class))
    return (
        result.format_counts()
        + ' neural networks predict "'
        + labels
        + '", even after training on it.'
    )
