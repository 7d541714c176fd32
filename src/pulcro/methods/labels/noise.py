"""A generative model of label noise: pooled models predict a true class, then a noise matrix acts.

Labels alone give only an upper bound on the noise: overlapping classes resemble better separated
classes with more noise. Where a class is nearly certain, noise keeps the rate of other labels
constant, whereas overlap lets it fall toward 0. Each fit is therefore compared with a noise-free
fit, and discounted accordingly.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
lazy from scipy.optimize import minimize

from pulcro.algorithms.robust_encoding import Float32Array
from pulcro.algorithms.softmax import apply_softmax
from pulcro.core.table import FloatArray, IntArray

# The prior on a class's noise rate, as pseudo-counts. It is weaker with more classes.
PRIOR_WRONG_COUNT, PRIOR_CORRECT_COUNT = 8.0, 28.0
RATE_PRECISION = 3.0  # prior precision of the classes' log noise rates around their mean
SHRINKAGE = 0.1  # L2 penalty on the model weights
CELL_PENALTY = 2.0  # log-likelihood penalty per cell of a full noise matrix
# Class overlap alone often mimics the first noise rate, and rarely the second.
OVERLAP_RATES, MIN_ODDS_FACTOR = (0.06, 0.11), 0.15
# Log-likelihood gains over the noise-free fit. Across the first range, the error odds rise from 0
# in a class without a certain region. Across the second, OVERLAP_RATES stop applying.
PLAUSIBLE_NOISE_GAINS, DECISIVE_NOISE_GAINS = (-1.0, 0.0), (2.0, 10.0)
CERTAIN_PROBABILITY = 0.9
UNCERTAIN_RATE_FACTOR = 5
MIN_CERTAIN_FRACTION = 0.05  # of a class that must reach CERTAIN_PROBABILITY
# Log-likelihood gains over the class prior, from uninformative to clearly informative features.
SIGNAL_GAINS = (1.0, 3.0)
SOLVER_OPTIONS = {"maxiter": 60, "ftol": 1e-7}


@dataclass(frozen=True)
class NoiseSample:
    """The rows that a noise model is fitted to."""

    log_probabilities: Float32Array  # out-of-fold, shape (models, classes, rows)
    labels: IntArray  # sorted, with every class present
    row_weights: FloatArray

    def sum_by_label(self, values: NDArray[Any]) -> FloatArray:
        """Return the sum of `values` over the rows of each label."""
        starts = np.flatnonzero(np.diff(self.labels, prepend=-1))
        return np.add.reduceat(values, starts, axis=-1).astype(np.float64)


def _pool_models(
    log_probabilities: Float32Array, weights: FloatArray, biases: FloatArray
) -> Float32Array:
    """Return class probabilities of shape (classes, rows), in single precision for its speed."""
    scores = np.tensordot(weights.astype(np.float32), log_probabilities, 1)
    scores += biases.astype(np.float32)[:, None]
    return np.asarray(apply_softmax(scores, out=scores))


def _compute_pooling_gradient(log_probabilities: Float32Array, errors: Float32Array) -> FloatArray:
    """Return the gradient of the weights and biases. `errors` is that of the pooled scores."""
    weight_gradient = np.tensordot(log_probabilities, errors, 2)
    return np.concatenate([weight_gradient, errors.sum(axis=1)], dtype=np.float64)


@dataclass(frozen=True)
class NoiseComponent:
    """One component of the noise model: pooling weights, class biases and a noise matrix."""

    weights: FloatArray  # one per model
    biases: FloatArray  # one per class
    noise_matrix: FloatArray  # P(label j | true class i)

    def predict_prior(self, log_probabilities: Float32Array) -> Float32Array:
        """Return P(true class | features), with shape (classes, rows)."""
        return _pool_models(log_probabilities, self.weights, self.biases)

    def compute_joint(self, class_probabilities: Float32Array, labels: IntArray) -> Float32Array:
        joint = self.noise_matrix.astype(np.float32).take(labels, axis=1)
        joint *= class_probabilities
        return joint

    def compute_log_likelihood(self, sample: NoiseSample) -> float:
        joint = self.compute_joint(self.predict_prior(sample.log_probabilities), sample.labels)
        return float(sample.row_weights @ np.log(joint.sum(axis=0)))

    @classmethod
    def fit(cls, sample: NoiseSample, uniform: bool) -> Self:
        """Fit by maximum a posteriori, with one noise rate if `uniform` or one per class pair."""
        model_count, class_count, row_count = sample.log_probabilities.shape
        # centering decorrelates weights and biases
        centers = sample.log_probabilities.mean(axis=2)
        row_weights = sample.row_weights.astype(np.float32)
        centered = sample.log_probabilities - centers[..., None]
        off_diagonal = ~np.eye(class_count, dtype=bool)
        # The prior is added for each class. On one shared rate, it must not grow with their number.
        prior_wrong_count = PRIOR_WRONG_COUNT * (2 / class_count) ** (1 if uniform else 1.5)
        prior_correct_count = PRIOR_CORRECT_COUNT * (2 / class_count if uniform else 1)

        def unpack_parameters(parameters: FloatArray) -> NoiseComponent:
            odds = np.eye(class_count)
            odds[off_diagonal] = np.exp(parameters[model_count + class_count :])
            noise_matrix = odds / odds.sum(axis=1, keepdims=True)
            return cls(
                parameters[:model_count],
                parameters[model_count : model_count + class_count],
                noise_matrix,
            )

        def compute_loss(parameters: FloatArray) -> tuple[float, FloatArray]:
            fit = unpack_parameters(parameters)
            class_probabilities = fit.predict_prior(centered)
            joint = fit.compute_joint(class_probabilities, sample.labels)
            marginal = joint.sum(axis=0)
            weighted_posterior = np.multiply(joint, row_weights / marginal, out=joint)
            correct_rates = fit.noise_matrix.diagonal()
            error_rates = 1 - correct_rates
            log_rate_deviations = np.log(error_rates) - np.log(error_rates).mean()
            objective = (
                sample.row_weights @ np.log(marginal) - SHRINKAGE * fit.weights @ fit.weights
            )
            objective += (
                prior_wrong_count * np.log(error_rates)
                + prior_correct_count * np.log(correct_rates)
            ).sum()
            objective -= RATE_PRECISION * log_rate_deviations @ log_rate_deviations / 2

            class_probabilities *= row_weights
            errors = np.subtract(weighted_posterior, class_probabilities, out=class_probabilities)
            pooling_gradient = _compute_pooling_gradient(centered, errors)
            pooling_gradient[:model_count] -= 2 * SHRINKAGE * fit.weights
            prior = (
                prior_correct_count
                - (prior_wrong_count - RATE_PRECISION * log_rate_deviations)
                * correct_rates
                / error_rates
            )
            counts = sample.sum_by_label(weighted_posterior) + np.diag(prior)
            cell_gradients = (counts - fit.noise_matrix * counts.sum(axis=1, keepdims=True))[
                off_diagonal
            ]
            gradient = np.r_[
                pooling_gradient,
                cell_gradients.sum() if uniform else cell_gradients,
            ]
            return -objective / row_count, -gradient / row_count

        rate_count = 1 if uniform else class_count * (class_count - 1)
        weights = np.full(model_count, 1.5 / model_count)
        x0 = np.r_[weights, weights @ centers, np.full(rate_count, np.log(0.1 / (class_count - 1)))]
        # The bounds keep each class's own label the most probable.
        bounds = (
            [(0, None)] * model_count + [(None, None)] * class_count + [(-14, -0.4)] * rate_count
        )
        optimum = unpack_parameters(
            minimize(compute_loss, x0, jac=True, bounds=bounds, options=SOLVER_OPTIONS).x
        )
        return cls(
            optimum.weights, optimum.biases - optimum.weights @ centers, optimum.noise_matrix
        )


def _fit_overlap_likelihood(sample: NoiseSample) -> float:
    """Return the maximum log-likelihood of the pooled models, assuming no label noise."""
    model_count, class_count, row_count = sample.log_probabilities.shape
    centered = sample.log_probabilities - sample.log_probabilities.mean(axis=2, keepdims=True)
    label_index = sample.labels, np.arange(row_count)
    row_weights = sample.row_weights.astype(np.float32)

    def compute_loss(parameters: FloatArray) -> tuple[float, FloatArray]:
        errors = _pool_models(centered, parameters[:model_count], parameters[model_count:])
        loss = -float(sample.row_weights @ np.log(errors[label_index] + 1e-12))
        errors[label_index] -= 1
        errors *= row_weights
        return loss, _compute_pooling_gradient(centered, errors)

    x0 = np.r_[np.full(model_count, 1 / model_count), sample.log_probabilities.mean(axis=(0, 2))]
    bounds = [(0, None)] * model_count + [(None, None)] * class_count
    return -float(minimize(compute_loss, x0, jac=True, bounds=bounds, options=SOLVER_OPTIONS).fun)


@dataclass(frozen=True)
class NoiseModel:
    components: list[tuple[float, NoiseComponent]]  # (mixture weight, component)
    odds_factors: FloatArray  # per label, multiplies the odds that it is wrong
    is_identifiable: bool = False  # class overlap cannot explain the estimated noise

    @classmethod
    def fit(cls, sample: NoiseSample) -> Self:
        uniform_fit, full_fit = (NoiseComponent.fit(sample, uniform) for uniform in (True, False))
        class_sizes = sample.sum_by_label(sample.row_weights)
        cell_count = max(
            int((full_fit.noise_matrix * class_sizes[:, None] >= 1).sum()) - len(class_sizes) - 1, 0
        )
        # With two classes, the full matrix only lets their rates differ, which is common.
        penalty = CELL_PENALTY * cell_count if len(class_sizes) > 2 else 0.5
        likelihoods = np.array(
            [uniform_fit.compute_log_likelihood(sample), full_fit.compute_log_likelihood(sample)]
        )
        mixture_weights = apply_softmax(likelihoods - [0, penalty])
        components = list(zip(mixture_weights, (uniform_fit, full_fit), strict=True))

        prior, posterior = cls(components, np.ones(len(class_sizes))).infer_true_classes(
            sample.log_probabilities, sample.labels
        )
        rate = 1 - sample.sum_by_label(posterior * sample.row_weights).trace() / class_sizes.sum()
        signal = mixture_weights @ likelihoods - class_sizes @ np.log(
            class_sizes / class_sizes.sum()
        )
        gain = mixture_weights @ (likelihoods - [0, penalty]) - _fit_overlap_likelihood(sample)
        mass = prior * sample.row_weights
        certain_mass = (mass * (prior > CERTAIN_PROBABILITY)).sum(axis=1)
        has_certain_region = certain_mass > MIN_CERTAIN_FRACTION * mass.sum(axis=1)
        # the Bayes error on correct labels
        overlap = 1 - mass.max(axis=0).sum() / class_sizes.sum()

        discount = np.interp(rate, OVERLAP_RATES, [1, 0])
        discount *= np.interp(gain, DECISIVE_NOISE_GAINS, [1, 0])
        odds_factors = np.where(
            has_certain_region, 1, np.interp(gain, PLAUSIBLE_NOISE_GAINS, [0, 1])
        )
        odds_factors *= MIN_ODDS_FACTOR**discount * np.interp(signal, SIGNAL_GAINS, [0, 1])
        # Noise must explain more label errors than overlap does. If the likelihood is inconclusive,
        # the rate comes largely from the prior, so the classes must be almost separable.
        min_rate = overlap * (1 if gain > DECISIVE_NOISE_GAINS[0] else UNCERTAIN_RATE_FACTOR)
        return cls(components, odds_factors, bool(has_certain_region.all() and rate > min_rate))

    def infer_true_classes(
        self, log_probabilities: Float32Array, labels: IntArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the true class probabilities before and after observing `labels`.

        Both arrays have shape (classes, rows).
        """
        prior, posterior = np.zeros((2, *log_probabilities.shape[1:]))
        for weight, component in self.components:
            class_probabilities = component.predict_prior(log_probabilities)
            # The floor keeps the label's posterior positive, even if its odds factor is 0.
            joint = component.compute_joint(class_probabilities + 1e-12, labels)
            prior += weight * class_probabilities
            posterior += weight * joint / joint.sum(axis=0)
        label_index = labels, np.arange(len(labels))
        label_probabilities = posterior[label_index]
        posterior *= self.odds_factors[labels]
        posterior[label_index] = label_probabilities
        return prior, posterior / posterior.sum(axis=0)
