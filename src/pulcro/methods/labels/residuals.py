from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from pulcro.algorithms.robust_encoding import Float32Array
from pulcro.core.columns import Task
from pulcro.core.findings import IssueKind
from pulcro.core.registry import register_method
from pulcro.core.splits import assign_folds, drop_time_order
from pulcro.core.steps import RandomizedStep, RowEdits, RowStep
from pulcro.core.table import FloatArray, IntArray, Table, to_strings
from pulcro.methods.labels import base_models
from pulcro.methods.labels.actions import ErrorThreshold, LabelAction, make_probability_edits
from pulcro.methods.labels.crossfit import (
    CROSS_FIT_COST,
    FOLD_COUNT,
    MAX_ROWS,
    FoldData,
    Predictor,
    predict_out_of_fold,
)
from pulcro.methods.labels.target_noise import (
    EXPONENTS,
    ArcsinhTransform,
    ScaleHypotheses,
    TargetNoiseModel,
    round_like,
)

MIN_ROWS = 30
CONCLUSIVE_ERROR_FRACTION = 0.005  # scale errors that a heavy tail alone rarely produces
# Values at least this frequent are assumed valid.
FREQUENT_VALUE_FRACTION, FREQUENT_ZERO_FRACTION = 0.15, 0.03
EXTREME_THRESHOLD = 2.5  # on the transformed scale; the models are trained on targets within it
# fractions of similar rows that are as extreme: from chance to a pattern
EXTREME_NEIGHBOR_FRACTIONS = (0.2, 0.4)


@dataclass(frozen=True)
class TargetAssessment:
    """The error estimates for a table's numeric target."""

    error_probability: FloatArray  # 0 for rows that were not assessed
    suggested_value: FloatArray
    exponent: IntArray  # the power of ten of a scale error; 0 for any other error


@register_method("labels.residuals", approach="ResidualModel")
class ResidualFilter(RandomizedStep, RowStep):
    """Drop or correct rows whose numeric target is probably wrong (pulcro's own).

    Three models predict each row out-of-fold. A target is wrong if a power-of-ten scale error or an
    unrelated value explains it better than the heavy-tailed residuals of similar rows. Avoid it if
    the target has a very heavy tail that no feature explains.

    >>> from pulcro import examples, steps
    >>> X, _ = examples.plants()
    >>> corrupted = X["stem"].clone().scatter(0, 445.0)  # it was 44.5
    >>> steps.LabelsResiduals(action="relabel").fit_resample(X.drop("stem"), corrupted)[1][0]
    44.5
    """

    tasks = frozenset({Task.REGRESSION})
    issue_kind = IssueKind.LABEL
    cost = CROSS_FIT_COST

    threshold: ErrorThreshold = 0.5
    action: LabelAction = "drop"

    @classmethod
    def list_candidates(cls, train: Table) -> list[Self]:
        return [cls(), cls(threshold=0.2, action="relabel"), cls(threshold=0.05)]

    def propose_edits(self, train: Table) -> RowEdits:
        assessment = self.assess_targets(train)
        rows = np.flatnonzero(assessment.error_probability > self.threshold)
        labels = pl.Series(assessment.suggested_value[rows]).round_sig_figs(15)
        if train.labels.dtype.is_integer():
            labels = labels.round().clip(-9e18, 9e18).cast(train.labels.dtype)
        scale_notes = [
            f", so this value looks {10 ** abs(p):,} times too {'large' if p > 0 else 'small'}"
            if p
            else ""
            for p in assessment.exponent[rows]
        ]
        reason = (
            "Its features point to " + to_strings(labels) + pl.Series(scale_notes, dtype=pl.String)
        )
        is_conclusive = np.sum(
            (assessment.error_probability > 0.5) & (assessment.exponent != 0)
        ) >= max(CONCLUSIVE_ERROR_FRACTION * len(train), 3)
        return make_probability_edits(
            self.action,
            rows,
            labels,
            reason,
            assessment.error_probability[rows],
            bool(is_conclusive),
        )

    def assess_targets(self, train: Table) -> TargetAssessment:
        """Assess every target. The result is cached on `train` for all thresholds and actions."""
        names = self.columns or tuple(self.select_columns(train))
        return train.get_cached(
            (self.key, names, self.seed), lambda: _compute_assessment(train, names, self.make_rng())
        )


def _compute_assessment(
    train: Table, names: tuple[str, ...], rng: np.random.Generator
) -> TargetAssessment:
    observed = train.labels.cast(pl.Float64).to_numpy()
    assessment = TargetAssessment(
        np.zeros(len(train)), observed.copy(), np.zeros(len(train), np.int64)
    )
    rows = _find_candidate_rows(observed)
    values = observed[rows]
    if len(rows) < MIN_ROWS or not names:
        return assessment
    fold = assign_folds(drop_time_order(train), FOLD_COUNT, rng)[rows]
    if len(rows) - np.bincount(fold).max() < MIN_ROWS / 2:
        return assessment
    scale = ArcsinhTransform.fit(values)
    hypotheses = ScaleHypotheses.from_values(values, scale)
    targets = hypotheses.transformed[0][:, None].clip(-1e6, 1e6)
    tail_codes = (targets[:, 0] > EXTREME_THRESHOLD) + 2 * (targets[:, 0] < -EXTREME_THRESHOLD)
    table = train.take(rows).select(names)
    outputs = predict_out_of_fold(table, fold, tail_codes, targets, _fit_base_models, rng).astype(
        np.float64
    )
    base_predictions, local_std, tail_fractions = outputs[:, :3], outputs[:, 3], outputs[:, 4:]
    predictions = np.column_stack([base_predictions, np.ones(len(rows))])
    variance_features = _make_variance_features(base_predictions, local_std)
    # Errors are random, so the features explain an extreme value that similar rows often share.
    tail_fraction = np.where(tail_codes, tail_fractions[np.arange(len(rows)), tail_codes - 1], 0)
    anomaly_weight = np.interp(tail_fraction, EXTREME_NEIGHBOR_FRACTIONS, [1, 0])
    sample_rows = rng.permutation(np.flatnonzero(anomaly_weight > 0.5))[:MAX_ROWS]
    model = TargetNoiseModel.fit(
        hypotheses.take(sample_rows), predictions[sample_rows], variance_features[sample_rows]
    )

    posterior = model.predict_posterior(hypotheses, predictions, variance_features)
    exponent = np.append(EXPONENTS[1:], 0)[posterior[1:].argmax(axis=0)]
    valid_targets = hypotheses.transformed[0, posterior[0] >= np.median(posterior[0]) / 2]
    predicted_values = scale.inverse_transform(
        (predictions @ model.weights).clip(valid_targets.min(), valid_targets.max())
    )
    assessment.error_probability[rows] = (1 - posterior[0]) * anomaly_weight
    assessment.exponent[rows] = exponent
    with np.errstate(over="ignore"):
        rescaled_values = values / 10.0**exponent
    assessment.suggested_value[rows] = np.where(
        exponent, rescaled_values, round_like(predicted_values, values)
    )
    return assessment


def _find_candidate_rows(values: FloatArray) -> IntArray:
    """Return the indices of the `values` that are not frequent enough to be assumed valid."""
    unique_values, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    is_rare = counts < np.where(
        unique_values == 0, FREQUENT_ZERO_FRACTION, FREQUENT_VALUE_FRACTION
    ) * len(values)
    return np.flatnonzero(is_rare[inverse] & (is_rare.sum() > 2))


def _fit_base_models(fold: FoldData) -> Predictor:
    """Return a predictor of three estimates, the local standard deviation and tail fractions."""
    tail_indicators = np.hstack(
        [fold.targets > EXTREME_THRESHOLD, fold.targets < -EXTREME_THRESHOLD]
    ).astype(np.float32)
    predict_tail_fractions = base_models.fit_forest(
        replace(fold, targets=tail_indicators[:, :1] - tail_indicators[:, 1:]),
        tail_indicators,
        tree_count=10,
    )
    if (is_inlier := ~tail_indicators.any(axis=1)).any():
        fold = replace(
            fold,
            train_inputs=fold.train_inputs[is_inlier],
            targets=fold.targets[is_inlier],
        )
    predict_moments = base_models.fit_forest(fold, np.hstack([fold.targets, fold.targets**2]))
    predictors = base_models.fit_ridge(fold), base_models.fit_kernel_ridge(fold, penalty=0.1)

    def predict_statistics(inputs: Float32Array) -> Float32Array:
        mean, mean_square = predict_moments(inputs).T
        estimates = [*(predict(inputs) for predict in predictors), mean]
        local_std = np.sqrt((mean_square - mean**2).clip(0))
        return np.column_stack([*estimates, local_std, predict_tail_fractions(inputs)])

    return predict_statistics


def _make_variance_features(base_predictions: FloatArray, local_std: FloatArray) -> FloatArray:
    """Return predictors of residual scale: the prediction, `local_std` and model disagreement."""
    mean = base_predictions.mean(axis=1)
    deviations = np.column_stack([local_std, base_predictions.std(axis=1)])
    features = np.column_stack(
        [mean, mean**2, np.log(deviations + 0.2 * deviations.mean(axis=0) + 1e-6)]
    )
    standardized = (features - features.mean(axis=0)) / (features.std(axis=0) + 1e-6)
    return np.column_stack([standardized.clip(-4, 4), np.ones(len(mean))])
