"""Cross-fitting: predicts each row with models not trained on it or on its split group."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pulcro.algorithms.robust_encoding import Float32Array, RobustEncoder, with_feature_roles
from pulcro.core.costs import Cost
from pulcro.core.table import IntArray, Table
from pulcro.runtime.workers import map_parallel

FOLD_COUNT = 5
MAX_ROWS = 20_000  # training rows per model
MIN_STRATUM_ROWS = 100  # the sample size aimed for in each stratum
MAX_COLUMNS = 160  # inputs per model
MAX_CELLS = 10_000_000  # of the training sample
BATCH_CELLS = 1_000_000  # encoded and predicted at a time, so that they stay in the CPU cache
MIN_BATCH_ROWS = 2_000
CROSS_FIT_COST = Cost(30_000, row_exponent=0.8, column_exponent=0.5)  # for three models

type Predictor = Callable[[Float32Array], NDArray[Any]]  # one output row for each input row


@dataclass(frozen=True)
class FoldData:
    """The training inputs and targets of one fold."""

    train_inputs: Float32Array
    targets: Float32Array  # one column per class, or one for a numeric target
    seed: int


def sample_strata(strata: IntArray, max_rows: int, rng: np.random.Generator) -> IntArray:
    """Sample about `max_rows` sorted row indices, plus up to 50% more from rare `strata`."""
    if len(strata) <= max_rows:
        return np.arange(len(strata))
    sizes = np.bincount(strata)
    quotas = np.maximum(
        sizes * max_rows // len(strata), min(MIN_STRATUM_ROWS, 1 + max_rows // (2 * len(sizes)))
    )
    permutation = rng.permutation(len(strata))
    compact_strata = strata.astype(np.min_scalar_type(len(sizes)))  # NumPy then uses radix sort
    order = permutation[np.argsort(compact_strata[permutation], kind="stable")]
    stratum_ranks = np.arange(len(strata)) - (np.cumsum(sizes) - sizes)[strata[order]]
    return np.sort(order[stratum_ranks < quotas[strata[order]]])


def predict_out_of_fold(
    table: Table,
    fold: IntArray,
    strata: IntArray,
    targets: NDArray[Any],
    fit: Callable[[FoldData], Predictor],
    rng: np.random.Generator,
) -> NDArray[Any]:
    """Predict each row with the model that `fit` returns for the `targets` of the other folds.

    Every column is a feature, and at least two folds must have rows. A large table is trained on a
    sample that includes each stratum of each fold.
    """
    table = with_feature_roles(table)
    max_rows = int(np.clip(MAX_CELLS // len(table.columns), 1000, MAX_ROWS))
    sample_rows = sample_strata(strata * FOLD_COUNT + fold, max_rows, rng)
    encoder, matrix = RobustEncoder.fit_transform(table.take(sample_rows))
    fold_ids = np.flatnonzero(np.bincount(fold)).tolist()
    seeds = dict(zip(fold_ids, rng.integers(2**31, size=len(fold_ids)).tolist(), strict=True))

    def fit_fold(fold_id: int) -> tuple[IntArray, Predictor]:
        train_mask = fold[sample_rows] != fold_id
        train_inputs = matrix[train_mask]
        train_targets = targets[sample_rows[train_mask]].astype(np.float32)
        columns = _select_relevant_columns(train_inputs, train_targets)
        return columns, fit(FoldData(train_inputs[:, columns], train_targets, seeds[fold_id]))

    models = dict(zip(fold_ids, map_parallel(fit_fold, fold_ids), strict=True))

    def predict_batch(rows: IntArray) -> NDArray[Any]:
        columns, predict = models[fold[rows[0]]]
        is_encoded = len(sample_rows) == len(table)
        inputs = matrix[rows] if is_encoded else encoder.transform(table.take(rows))
        return predict(inputs.take(columns, axis=1))

    batch_size = max(BATCH_CELLS // matrix.shape[1], MIN_BATCH_ROWS)
    batches = [
        rows[start : start + batch_size]
        for rows in (np.flatnonzero(fold == fold_id) for fold_id in fold_ids)
        for start in range(0, len(rows), batch_size)
    ]
    outputs = map_parallel(predict_batch, batches)
    predictions = np.empty((len(table), *outputs[0].shape[1:]), outputs[0].dtype)
    for rows, output in zip(batches, outputs, strict=True):
        predictions[rows] = output
    return predictions


def compute_relevance(train_inputs: Float32Array, targets: Float32Array) -> Float32Array:
    """Return each column's squared correlation with `targets`, relative to chance."""
    squared_covariances = np.square(train_inputs.T @ (targets - targets.mean(axis=0))) / (
        targets.var(axis=0) + 1e-9
    )
    return np.asarray(
        squared_covariances.mean(axis=1) / (train_inputs.var(axis=0) + 1e-9) / len(train_inputs)
    )


def _select_relevant_columns(train_inputs: Float32Array, targets: Float32Array) -> IntArray:
    """Return the non-constant columns, or the MAX_COLUMNS most correlated with the targets."""
    varying_columns = np.flatnonzero(train_inputs.min(axis=0) < train_inputs.max(axis=0))
    if len(varying_columns) <= MAX_COLUMNS:
        return varying_columns if len(varying_columns) else np.zeros(1, np.int64)
    scores = compute_relevance(train_inputs, targets)[varying_columns]
    return np.sort(varying_columns[np.argsort(-scores, kind="stable")[:MAX_COLUMNS]])
