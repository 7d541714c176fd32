"""A mixture model of numeric targets: residual noise, power-of-ten scale errors and outliers."""

from dataclasses import dataclass
from math import lgamma
from statistics import NormalDist
from typing import Self

import numpy as np

from pulcro.core.table import FloatArray, IntArray

# powers of ten of the possible scale errors
EXPONENTS = np.array([0, 1, -1, 2, -2, 3, -3])
DEGREES_OF_FREEDOM = (3.0, 4.0, 6.0, 10.0)  # of Student's t; even the lightest tails are heavy
MAX_SKEW = 3.0
INITIAL_RATE, MIN_RATE = 2e-3, 2e-4  # per error type
COUNT_PENALTY = 0.5  # subtracted from each error type's count, so that unused types decay
MAX_ERROR_RATE = 0.25
ITERATIONS, WARMUP_ITERATIONS = 25, 10
SIGNIFICANT_DIGITS = 9


@dataclass(frozen=True)
class ArcsinhTransform:
    """Maps targets to near-normality: linear up to `cofactor`, and logarithmic beyond.

    The median maps to 0, and the middle 80% of the values span 1.
    """

    cofactor: float
    center: float = 0.0
    span: float = 1.0

    @classmethod
    def fit(cls, values: FloatArray) -> Self:
        probabilities = np.linspace(0.05, 0.95, 19)
        normal_quantiles = np.array(
            [NormalDist().inv_cdf(probability) for probability in probabilities]
        )
        quantiles = np.quantile(values, probabilities, method="nearest")
        magnitude = np.quantile(np.abs(values[values != 0]), 0.5, method="nearest").clip(
            1e-300, 1e300
        )

        def score_normality(candidate: Self) -> float:
            transformed = candidate.transform(quantiles)
            return float(
                (transformed - transformed.mean()) @ normal_quantiles / (transformed.std() + 1e-300)
            )

        best_transform = max(
            (cls(magnitude * 2.0**exponent) for exponent in range(3, -6, -1)), key=score_normality
        )
        low, center, high = best_transform.transform(quantiles)[[1, 9, 17]]
        return cls(best_transform.cofactor, center, high - low or 1.0)

    def transform(self, values: FloatArray) -> FloatArray:
        with np.errstate(over="ignore"):
            arcsinh_values: FloatArray = np.arcsinh((values / self.cofactor).clip(-1e100, 1e100))
        return (arcsinh_values - self.center) / self.span

    def inverse_transform(self, transformed: FloatArray) -> FloatArray:
        with np.errstate(over="ignore"):
            return np.asarray(
                np.nan_to_num(np.sinh(transformed * self.span + self.center) * self.cofactor)
            )

    def compute_derivative(self, transformed: FloatArray) -> FloatArray:
        """Return the derivative of the inverse transform, in units of `cofactor`."""
        return np.asarray(np.cosh(transformed * self.span + self.center) * self.span)


@dataclass(frozen=True)
class ScaleHypotheses:
    """Each target under each scale error hypothesis, on the transformed scale."""

    transformed: FloatArray  # shape (exponents, rows)
    density_factors: FloatArray  # same shape; converts a transformed density to the target's
    outlier_density: FloatArray  # the density of a value that is unrelated to its row
    resolution: FloatArray  # the target's rounding step, on the transformed scale

    @classmethod
    def from_values(cls, values: FloatArray, scale: ArcsinhTransform) -> Self:
        factors = 10.0 ** EXPONENTS[:, None]
        with np.errstate(over="ignore"):
            rescaled = values / factors
            steps = np.diff(np.unique(values)) / scale.cofactor
        transformed = scale.transform(rescaled)
        derivative = scale.compute_derivative(transformed)
        density_factors = derivative[0] / derivative / factors * _compute_digit_ratios(values)
        density_factors[1:] *= (values != 0) & np.isfinite(rescaled[1:])
        resolution = np.quantile(steps.clip(max=1e100), 0.1) / derivative[0]
        return cls(
            transformed, density_factors, 1.5 / (1 + 3 * np.abs(transformed[0])) ** 2, resolution
        )

    def take(self, rows: IntArray) -> Self:
        return type(self)(*(array[..., rows] for array in vars(self).values()))


def round_like(values: FloatArray, examples: FloatArray) -> FloatArray:
    """Round `values` to the precision of most of `examples`.

    >>> round_like(np.array([3.14159]), np.array([1.5, 2.25, 7.75, 8.01]))
    array([3.14])
    """
    resolution = 10.0 ** np.quantile(_find_digit_range(examples)[1], 0.25, method="lower")
    with np.errstate(over="ignore"):
        rounded = np.rint(values / resolution) * resolution
    return np.where(np.isfinite(rounded), rounded, values)


def _find_digit_range(values: FloatArray) -> tuple[IntArray, IntArray]:
    """Return the decimal exponents of each value's first and last nonzero digits.

    >>> _find_digit_range(np.array([1200.0, 0.25, -7.0]))
    (array([ 3, -1,  0]), array([ 2, -2,  0]))
    """
    magnitudes = np.where(values == 0, 1, np.abs(values)).clip(1e-290)
    leading_exponents = np.floor(np.log10(magnitudes)).astype(np.int64)
    mantissas = np.rint(magnitudes / 10.0 ** (leading_exponents - SIGNIFICANT_DIGITS + 1)).astype(
        np.int64
    )
    trailing_zeros = sum(mantissas % 10**count == 0 for count in range(1, SIGNIFICANT_DIGITS))
    return leading_exponents, np.asarray(
        leading_exponents - SIGNIFICANT_DIGITS + 1 + trailing_zeros
    )


def _compute_digit_ratios(values: FloatArray) -> FloatArray:
    """Return the likelihood ratio of each value's last digit position, per exponent and row.

    Ten times an integer ends in 0, so 1230 may be a scale error of one, but 1234 cannot be. The
    ratios are 1 if values have a fixed number of significant digits rather than of decimals.
    """
    leading_exponents, trailing_exponents = _find_digit_range(values)
    last_positions = trailing_exponents - trailing_exponents.min() + EXPONENTS.max()
    position_counts = (
        np.bincount(last_positions, minlength=last_positions.max() + EXPONENTS.max() + 1) + 0.5
    )
    if np.bincount(leading_exponents - trailing_exponents).max() > position_counts.max():
        return np.ones((len(EXPONENTS), 1))
    return np.asarray(
        position_counts[last_positions - EXPONENTS[:, None]] / position_counts[last_positions]
    ).clip(0.02, 10)


@dataclass(frozen=True)
class TargetNoiseModel:
    """Models valid targets by a skewed Student's t, with a scale for each row."""

    weights: FloatArray  # of the predictions, for the location
    scale_weights: FloatArray  # of the variance features, for the log scale
    skew: float  # multiplies the scale above the location, and divides it below
    dof: float
    rates: FloatArray  # one per exponent, then one for outliers

    @classmethod
    def fit(
        cls, hypotheses: ScaleHypotheses, predictions: FloatArray, variance_features: FloatArray
    ) -> Self:
        """Fit by EM. The last column of `predictions` and `variance_features` is all ones."""
        target, model_count = hypotheses.transformed[0], predictions.shape[1] - 1
        uniform_weights = np.append(np.full(model_count, 1 / model_count), 0)
        errors = target - predictions @ uniform_weights
        scale_weights = np.zeros(variance_features.shape[1])
        scale_weights[-1] = np.log(np.quantile(np.abs(errors), 0.7) + 1e-9)
        rates = np.append(1 - INITIAL_RATE * len(EXPONENTS), np.full(len(EXPONENTS), INITIAL_RATE))
        model = cls(uniform_weights, scale_weights, 1.0, 4.0, rates)
        for iteration in range(ITERATIONS):
            posterior = model.predict_posterior(hypotheses, predictions, variance_features)
            p_valid, scale = posterior[0], model._predict_scale(hypotheses, variance_features)
            z_scores = (target - predictions @ model.weights) / scale
            skew_factors = np.where(z_scores > 0, model.skew, 1 / model.skew)
            squares = (z_scores / skew_factors) ** 2
            robust_weights = (model.dof + 1) / (model.dof + squares)

            weights = uniform_weights + _solve_weighted_ridge(
                predictions,
                errors,
                p_valid * robust_weights / (scale * skew_factors) ** 2,
            )
            # the fraction of the variance that is not due to rounding
            unrounded_fraction = np.exp(variance_features @ model.scale_weights) ** 2 / scale**2
            scale_gradient = (robust_weights * squares - 1).clip(-1, 4) * unrounded_fraction
            scale_weights = model.scale_weights + _solve_weighted_ridge(
                variance_features, 0.8 * scale_gradient, p_valid
            )
            lower_squares, upper_squares = 10 + np.bincount(
                z_scores > 0, p_valid * robust_weights * z_scores**2, minlength=2
            )
            skew = float(
                np.clip((upper_squares / lower_squares) ** (1 / 6), 1 / MAX_SKEW, MAX_SKEW)
            )
            dof = max(
                DEGREES_OF_FREEDOM,
                key=lambda f: p_valid @ np.log(_compute_t_density(squares, f) + 1e-300),
            )
            # otherwise errors absorb the tails before the scale converges
            if iteration >= WARMUP_ITERATIONS:
                error_rates = ((posterior[1:].sum(axis=1) - COUNT_PENALTY) / len(target)).clip(
                    MIN_RATE
                )
                error_rates *= min(1, MAX_ERROR_RATE / error_rates.sum())
                rates = np.append(1 - error_rates.sum(), error_rates)
            model = cls(weights, scale_weights, skew, dof, rates)
        return model

    def _predict_scale(
        self, hypotheses: ScaleHypotheses, variance_features: FloatArray
    ) -> FloatArray:
        return np.asarray(
            np.hypot(np.exp(variance_features @ self.scale_weights), hypotheses.resolution / 2)
        )

    def predict_posterior(
        self, hypotheses: ScaleHypotheses, predictions: FloatArray, variance_features: FloatArray
    ) -> FloatArray:
        """Return per-row probabilities of each exponent (0 means valid), then of an outlier."""
        scale = self._predict_scale(hypotheses, variance_features)
        z_scores = (hypotheses.transformed - predictions @ self.weights) / scale
        squares = np.where(z_scores > 0, z_scores / self.skew, z_scores * self.skew) ** 2
        densities = _compute_t_density(squares, self.dof) / (
            scale * (self.skew + 1 / self.skew) / 2
        )
        joint = (
            np.vstack([densities * hypotheses.density_factors, hypotheses.outlier_density])
            * self.rates[:, None]
        )
        return np.asarray(joint / joint.sum(axis=0))


def _compute_t_density(squares: FloatArray, dof: float) -> FloatArray:
    normalizer = np.exp(lgamma((dof + 1) / 2) - lgamma(dof / 2)) / np.sqrt(np.pi * dof)
    return np.asarray(normalizer * (1 + squares / dof) ** (-(dof + 1) / 2))


def _solve_weighted_ridge(
    columns: FloatArray, values: FloatArray, weights: FloatArray
) -> FloatArray:
    weighted_columns = columns.T * weights
    gram = weighted_columns @ columns
    gram[np.diag_indices_from(gram)] += 5 + 1e-12 * gram.diagonal()
    return np.asarray(np.linalg.solve(gram, weighted_columns @ values))
