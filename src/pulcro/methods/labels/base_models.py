"""Fast, diverse base models. Each is fitted on a `FoldData`, and returns its predict function."""

import numpy as np

from pulcro.algorithms.robust_encoding import Float32Array
from pulcro.algorithms.softmax import apply_softmax
from pulcro.methods.labels.crossfit import FoldData, Predictor, compute_relevance
lazy from pulcro.kernels.extra_trees import fit_extra_trees

ASSUMED_NOISE_RATE = 0.15  # the fraction of wrong labels that the logistic model assumes
LANDMARK_COUNT = 200
KERNEL_BATCH_ROWS = 512  # their kernel matrix stays in the CPU cache
MAX_SPLIT_TARGETS = 12  # target columns used to choose a tree's splits


def _invert_gram(
    train_inputs: Float32Array, penalty: float
) -> tuple[Float32Array, Float32Array, Float32Array]:
    """Return the column means, the centered inputs and their regularized inverse Gram matrix."""
    means = train_inputs.mean(axis=0)
    centered = train_inputs - means
    gram = (centered.T @ centered).astype(np.float64)
    gram[np.diag_indices_from(gram)] += penalty + 1e-5 * gram.diagonal()
    return means, centered, np.linalg.inv(gram).astype(np.float32)


def _compute_scales(fold: FoldData, power: float) -> Float32Array:
    """Return each input's relevance to `power`, so that uninformative columns count less."""
    scales = (1 + compute_relevance(fold.train_inputs, fold.targets)) ** power
    return np.asarray(scales / scales.mean())


def fit_logistic(fold: FoldData, penalty: float = 3.0, step_count: int = 30) -> Predictor:
    """Fit a noise-tolerant multinomial logistic regression, which predicts class probabilities.

    It takes accelerated EM steps under Böhning's bound on the curvature.
    """
    scales = _compute_scales(fold, 0.5)
    means, train_inputs, inverse = _invert_gram(fold.train_inputs * scales, 2 * penalty)
    labels, class_count = fold.targets.argmax(axis=1), fold.targets.shape[1]
    label_index = labels, np.arange(len(labels))
    # The likelihood of a label is `wrong_rate` under any other class, and higher under its own.
    wrong_rate = ASSUMED_NOISE_RATE / (class_count - 1)
    excess_rate = 1 - ASSUMED_NOISE_RATE - wrong_rate
    prior = np.log(fold.targets.mean(axis=0)[:, None] + 0.5 / len(train_inputs))
    weights = lookahead = np.zeros((class_count, train_inputs.shape[1]), np.float32)
    errors = np.empty((class_count, len(labels)), np.float32)
    for step in range(step_count):
        np.matmul(lookahead, train_inputs.T, out=errors)
        errors += prior
        probabilities = apply_softmax(errors, out=errors)
        # The label's share of the posterior. Any earlier, a rare class would be treated as noise.
        excess = excess_rate * probabilities[label_index]
        label_weights = excess / (excess + wrong_rate) if step > 1 else np.float32(1)
        errors *= -label_weights
        errors[label_index] += label_weights
        prior += 2 * errors.mean(axis=1, keepdims=True)
        new_weights = lookahead + 2 * (errors @ train_inputs - penalty * lookahead) @ inverse
        weights, lookahead = new_weights, new_weights + step / (step + 3) * (new_weights - weights)
    coefficients, intercepts = weights * scales, prior - weights @ means[:, None]
    return lambda inputs: apply_softmax(coefficients @ inputs.T + intercepts).T


def fit_ridge(fold: FoldData, penalty: float = 3.0) -> Predictor:
    means, train_inputs, inverse = _invert_gram(fold.train_inputs, penalty)
    center = fold.targets.mean(axis=0)
    weights = inverse @ (train_inputs.T @ (fold.targets - center))
    return lambda inputs: (inputs - means) @ weights + center


def fit_kernel_ridge(fold: FoldData, penalty: float = 1.0) -> Predictor:
    """Fit an RBF kernel ridge regression, using the Nyström approximation."""
    scales, rng = _compute_scales(fold, 0.3), np.random.default_rng(fold.seed)
    landmarks = fold.train_inputs[rng.permutation(len(fold.train_inputs))[:LANDMARK_COUNT]]
    gammas = scales**2 / max(float(fold.train_inputs.var(axis=0) @ scales**2), 1e-6)
    coefficients, intercepts = (2 * gammas * landmarks).T, np.square(landmarks) @ gammas

    def compute_kernel(rows: Float32Array) -> Float32Array:
        exponents = rows @ coefficients
        exponents -= (np.square(rows) @ gammas)[:, None]
        exponents -= intercepts
        return np.asarray(np.exp(exponents.clip(-20, 0, out=exponents), out=exponents))

    train_inputs, center = compute_kernel(fold.train_inputs), fold.targets.mean(axis=0)
    gram = (train_inputs.T @ train_inputs).astype(np.float64) + penalty * compute_kernel(landmarks)
    gram[np.diag_indices_from(gram)] *= 1 + 1e-5
    weights = np.linalg.solve(gram, train_inputs.T @ (fold.targets - center)).astype(np.float32)

    def predict_targets(inputs: Float32Array) -> Float32Array:
        batches = np.array_split(inputs, 1 + len(inputs) // KERNEL_BATCH_ROWS)
        return np.asarray(np.vstack([compute_kernel(rows) @ weights for rows in batches]) + center)

    return predict_targets


def fit_forest(
    fold: FoldData, leaf_values: Float32Array, tree_count: int = 20, min_leaf_size: int = 4
) -> Predictor:
    """Fit a forest that predicts the mean `leaf_values` of the training rows in a row's leaves."""
    split_targets = fold.targets[:, :1] if fold.targets.shape[1] == 2 else fold.targets
    # A random projection roughly preserves distances.
    if (width := split_targets.shape[1]) > MAX_SPLIT_TARGETS:
        rng = np.random.default_rng(fold.seed)
        split_targets = split_targets @ rng.standard_normal((width, MAX_SPLIT_TARGETS), np.float32)
    return fit_extra_trees(
        fold.train_inputs, split_targets, leaf_values, tree_count, min_leaf_size, fold.seed
    )
