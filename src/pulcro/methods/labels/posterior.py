from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from pulcro.algorithms.robust_encoding import Float32Array
from pulcro.core.registry import register_method
from pulcro.core.splits import assign_folds, drop_time_order, get_split_groups
from pulcro.core.steps import RowEdits
from pulcro.core.table import FloatArray, IntArray, Mask, Table, to_strings
from pulcro.methods.labels import base_models
from pulcro.methods.labels.actions import ErrorThreshold, LabelAction, make_probability_edits
from pulcro.methods.labels.crossfit import (
    CROSS_FIT_COST,
    FOLD_COUNT,
    MAX_ROWS,
    FoldData,
    Predictor,
    predict_out_of_fold,
    sample_strata,
)
from pulcro.methods.labels.filters import LabelFilter
from pulcro.methods.labels.noise import NoiseModel, NoiseSample

MIN_TRAINING_ROWS = 8  # of a class in the other folds, to assess one of its rows
MAX_CLASSES = 200  # only the largest are assessed; cost is quadratic in classes
MAX_PROBABILITY_CELLS = 300_000  # rows times classes per batch
MAX_TOTAL_WEIGHT = 5000  # in rows; more would let slight model misfit outweigh the prior
DEFAULT_THRESHOLD = 0.4  # just under 0.5, where false negatives and positives cost the same
PROTECTED_FRACTION = 0.7  # of a class's expected number of correct labels
MIN_GROUP_SUSPECTS = 3
MIN_NOISY_FRACTION = 0.05  # below it, wrong labels barely affect a validation score
SAFE_PROBABILITY = 0.75  # minimum P(label | features) of a safe row
SAFE, BORDERLINE, NOISY = range(3)


@dataclass(frozen=True)
class LabelAssessment:
    """The label noise estimates of a table. Classes are in the order of `Table.classes`."""

    error_probability: FloatArray  # 0 for rows that were not assessed
    suggested_class: IntArray  # the most probable other class; the row's own if not assessed
    noise_matrix: FloatArray  # P(label j | true class i)
    region_counts: IntArray  # safe, borderline and noisy rows per class
    is_small_class: Mask  # classes with no assessed row
    is_protected: Mask  # rows kept at any threshold, so that no class is depleted
    is_identifiable: bool  # class overlap cannot explain the estimated noise


@register_method("labels.posterior", approach="NoiseModel")
class PosteriorLabelFilter(LabelFilter):
    """Relabel or drop rows with a high posterior probability of label noise (pulcro's own).

    Three models predict each row out-of-fold. Their pooled prediction and a class-to-class noise
    matrix are fitted jointly to the labels, so that class overlap is not mistaken for noise. Avoid
    it if classes overlap heavily everywhere, or have under ten rows.

    >>> from pulcro import examples, steps
    >>> X, y = examples.plants(wrong=4)
    >>> steps.LabelsPosterior().fit_resample(X, y)[1][:4].to_list()
    ['tall', 'short', 'short', 'short']
    """

    cost = CROSS_FIT_COST

    threshold: ErrorThreshold = DEFAULT_THRESHOLD
    action: LabelAction = "relabel"

    @classmethod
    def list_candidates(cls, train: Table) -> list[Self]:
        return [
            cls(threshold=DEFAULT_THRESHOLD, action="drop"),
            cls(threshold=0.2, action="drop"),
            cls(),
        ]

    def propose_edits(self, train: Table) -> RowEdits:
        assessment = self.assess_labels(train)
        self.report_skipped_classes(train, assessment.is_small_class)
        rows = np.flatnonzero(
            (assessment.error_probability > self.threshold) & ~assessment.is_protected
        )
        labels = train.classes[0].gather(assessment.suggested_class[rows])
        reason = 'Its features point to "' + to_strings(labels) + '"'
        is_noisy = assessment.region_counts[:, NOISY].sum() >= MIN_NOISY_FRACTION * len(train)
        is_conclusive = bool(assessment.is_identifiable and is_noisy)
        return make_probability_edits(
            self.action, rows, labels, reason, assessment.error_probability[rows], is_conclusive
        )

    def assess_labels(self, train: Table) -> LabelAssessment:
        """Assess every label. The result is cached on `train` for all thresholds and actions."""
        names = self.columns or tuple(self.select_columns(train))
        return train.get_cached(
            (self.key, names, self.seed), lambda: _compute_assessment(train, names, self.make_rng())
        )


def _find_group_effects(train: Table, is_suspect: Mask, suggested_class: IntArray) -> IntArray:
    """Return the suspects explained by an atypical split group, such as one recording.

    If some rows of a group truly had another class, most of them would carry its label. Suspects
    are therefore cleared if there are at least MIN_GROUP_SUSPECTS of them and they outnumber the
    group's rows with that label.
    """
    class_names, labels = train.classes
    groups = train.get_cached("units", lambda: get_split_groups(train))
    # Only a group with enough suspects matters, and a long table may have none.
    rows = np.flatnonzero(np.bincount(groups, is_suspect)[groups] >= MIN_GROUP_SUSPECTS)
    group_keys, labels = groups[rows] * len(class_names), labels[rows]
    is_suspect, suggested_class = is_suspect[rows], suggested_class[rows]
    label_keys = np.sort(group_keys + labels)
    suggested_counts = np.searchsorted(label_keys, group_keys + suggested_class, "right")
    suggested_counts -= np.searchsorted(label_keys, group_keys + suggested_class)
    confusion_ids = np.unique(
        (group_keys + suggested_class) * len(class_names) + labels, return_inverse=True
    )[1]
    suspect_counts = np.bincount(confusion_ids, is_suspect)[confusion_ids]
    return rows[(suspect_counts >= MIN_GROUP_SUSPECTS) & (suspect_counts > suggested_counts)]


def _find_protected_rows(error_probability: FloatArray, labels: IntArray) -> Mask:
    """Return a mask of the rows of each class with the lowest `error_probability`.

    Every label of a rare class can be more likely wrong than right, although many are right.
    """
    quotas = np.ceil(PROTECTED_FRACTION * np.bincount(labels, 1 - error_probability)).astype(int)
    is_protected = np.zeros(len(labels), np.bool_)
    order = np.argsort(labels.astype(np.min_scalar_type(len(quotas))), kind="stable")
    for rows, quota in zip(np.split(order, np.cumsum(np.bincount(labels))), quotas, strict=False):
        if quota:
            probabilities = error_probability[rows]
            limit = np.partition(probabilities, quota - 1)[quota - 1]
            is_protected[rows[probabilities < limit]] = True
            tie_count = quota - np.count_nonzero(probabilities < limit)
            is_protected[rows[probabilities == limit][:tie_count]] = True
    return is_protected


def _compute_assessment(
    train: Table, names: tuple[str, ...], rng: np.random.Generator
) -> LabelAssessment:
    class_count, labels = len(train.classes[0]), train.classes[1]
    error_probability, suggested_class = np.zeros(len(train)), labels.copy()
    region, noise_matrix = np.full(len(train), BORDERLINE), np.eye(class_count)
    fold = assign_folds(drop_time_order(train), FOLD_COUNT, rng) if len(train) else labels
    is_assessable = _find_assessable_rows(labels, fold, class_count)
    is_small_class = np.bincount(labels[is_assessable], minlength=class_count) == 0
    large_classes, is_identifiable = np.flatnonzero(~is_small_class), False
    if len(large_classes) > 1 and names:
        rows = np.flatnonzero(~is_small_class[labels])
        class_codes = np.searchsorted(large_classes, labels[rows])
        one_hot = np.eye(len(large_classes), dtype=np.bool_)[class_codes]
        table = train.take(~is_small_class[labels]).select(names)
        log_probabilities = predict_out_of_fold(
            table, fold[rows], class_codes, one_hot, _fit_base_models, rng
        )
        positions = np.flatnonzero(is_assessable[rows])
        rows, class_codes = rows[positions], class_codes[positions]

        def get_log_probabilities(batch: IntArray) -> Float32Array:
            return np.ascontiguousarray(
                log_probabilities[positions[batch]].transpose(1, 2, 0), np.float32
            )

        sample_rows = sample_strata(
            class_codes, min(MAX_ROWS, MAX_PROBABILITY_CELLS // len(large_classes)), rng
        )
        sample_rows = sample_rows[np.argsort(class_codes[sample_rows], kind="stable")]
        row_weights = (np.bincount(class_codes) / np.bincount(class_codes[sample_rows]))[
            class_codes[sample_rows]
        ]
        row_weights *= min(len(sample_rows), MAX_TOTAL_WEIGHT) / len(class_codes)
        model = NoiseModel.fit(
            NoiseSample(get_log_probabilities(sample_rows), class_codes[sample_rows], row_weights)
        )
        is_identifiable = model.is_identifiable
        confusion = 1e-9 * np.eye(len(large_classes))
        for batch in np.array_split(
            np.arange(len(class_codes)),
            1 + len(class_codes) * len(large_classes) // MAX_PROBABILITY_CELLS,
        ):
            prior, posterior = model.infer_true_classes(
                get_log_probabilities(batch), class_codes[batch]
            )
            confusion += posterior @ one_hot[positions[batch]]
            label_index = class_codes[batch], np.arange(len(batch))
            error_probability[rows[batch]], posterior[label_index] = 1 - posterior[label_index], -1
            suggested_class[rows[batch]] = large_classes[posterior.argmax(axis=0)]
            region[rows[batch]] = np.where(prior[label_index] < SAFE_PROBABILITY, BORDERLINE, SAFE)
        noise_matrix[np.ix_(large_classes, large_classes)] = confusion / confusion.sum(
            axis=1, keepdims=True
        )
    error_probability[
        _find_group_effects(train, error_probability > DEFAULT_THRESHOLD, suggested_class)
    ] = 0
    is_protected = _find_protected_rows(error_probability, labels)
    region[(error_probability > DEFAULT_THRESHOLD) & ~is_protected] = NOISY
    region_counts = np.bincount(3 * labels + region, minlength=3 * class_count).reshape(
        class_count, 3
    )
    return LabelAssessment(
        error_probability,
        suggested_class,
        noise_matrix,
        region_counts,
        is_small_class,
        is_protected,
        is_identifiable,
    )


def _find_assessable_rows(labels: IntArray, fold: IntArray, class_count: int) -> Mask:
    """Return a mask of the rows whose class has enough training rows in the other folds."""
    fold_counts = np.bincount(
        labels * FOLD_COUNT + fold, minlength=class_count * FOLD_COUNT
    ).reshape(class_count, FOLD_COUNT)
    sizes = fold_counts.sum(axis=1)
    has_enough_rows = sizes[:, None] - fold_counts >= MIN_TRAINING_ROWS
    has_enough_rows[np.argsort(-sizes, kind="stable")[MAX_CLASSES:]] = False
    return np.asarray(has_enough_rows[labels, fold])


def _fit_base_models(fold_data: FoldData) -> Predictor:
    """Return a predictor of the log class probabilities, with shape (rows, models, classes)."""
    predictors = [
        base_models.fit_logistic(fold_data),
        base_models.fit_kernel_ridge(fold_data),
        base_models.fit_forest(fold_data, fold_data.targets),
    ]
    # no single model can rule out a class
    min_probability = np.float32(0.05 / fold_data.targets.shape[1])

    def predict_log_probabilities(inputs: Float32Array) -> NDArray[np.float16]:
        probabilities = np.stack([predict(inputs) for predict in predictors], axis=1)
        return np.asarray(np.log(probabilities.clip(0, 1) + min_probability), np.float16)

    return predict_log_probabilities
