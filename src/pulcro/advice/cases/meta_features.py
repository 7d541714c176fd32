"""The meta-features of a labeled table. They are measured on a sample, in tens of milliseconds."""

from collections.abc import Container

import numpy as np
from numpy.typing import ArrayLike

from pulcro.advice.cases.schema import MetaFeatures
from pulcro.advice.meta_features import compute_facts
from pulcro.algorithms.ranks import compute_quantiles
from pulcro.core.columns import MIXED, ColumnKind, Task
from pulcro.core.table import FloatArray, IntArray, Table, encode_categories, to_float_array
from pulcro.kernels.information import compute_entropy
from pulcro.methods.labels.target_noise import EXPONENTS, ArcsinhTransform
from pulcro.methods.transform.date_parts import list_date_columns
from pulcro.methods.transform.strings import list_string_columns

MAX_ROWS, MAX_COLUMNS = 1200, 60
MAX_COUNTED_ROWS = 6000  # the default search sees no more
BIN_COUNT = 6  # of a numeric column; a categorical one keeps this many categories
MAX_CLASSES = 12
MODEL_COLUMN_COUNT = 16  # the most informative columns, from which the noise is estimated
CONFIDENT_FRACTION = 0.3
GROSS_ERROR_FACTOR = 5  # times the median absolute residual
RESCALING_FACTOR = 3  # by which the right power of ten must reduce a residual


def compute_meta_features(
    table: Table, excluded_names: Container[str] = (), suggested_ids: ArrayLike = ()
) -> MetaFeatures:
    """Measure `table`, whose rows are all labeled, without the columns in `excluded_names`.

    `suggested_ids` are the rows that have a probable repair.
    """
    facts = compute_facts(table)
    names = [name for name in table.get_feature_names() if name not in excluded_names]
    sampled_names = names[:: -(-len(names) // MAX_COLUMNS) or 1]
    sample = table.select([*sampled_names, *filter(None, [table.target])])
    sample = sample.sample_rows(MAX_ROWS, np.random.default_rng(0))
    numbers = {
        name: to_float_array(sample[name])
        for name in sample.get_feature_names(frozenset({ColumnKind.NUMBER}))
    }
    bins = [
        _bin_numbers(numbers[name])
        if name in numbers
        else _keep_frequent(encode_categories(sample[name]) + 1, BIN_COUNT)
        for name in sample.get_feature_names(MIXED)
    ]
    is_regression = table.task is Task.REGRESSION
    targets = to_float_array(sample.labels) if is_regression else np.empty(0)
    classes = (
        _bin_numbers(targets) if is_regression else _keep_frequent(sample.classes[1], MAX_CLASSES)
    )
    information = np.array([_compute_information(column, classes) for column in bins] or [0])
    best_bins = [bins[n] for n in np.argsort(-information, kind="stable") if bins]
    design = np.hstack(
        [np.ones((len(sample), 1))]
        + [np.eye(BIN_COUNT + 1)[column] for column in best_bins[:MODEL_COLUMN_COUNT]]
    )
    skewness, kurtosis = np.mean([*map(_compute_shape, numbers.values())] or [(0, 0)], axis=0)
    sampled_count = max(len(sampled_names), 1)
    encodable_count = len(list_string_columns(sample)) + len(list_date_columns(sample))
    meta_features = MetaFeatures(
        row_count=min(len(table), MAX_COUNTED_ROWS),
        column_count=len(names),
        nominal_fraction=1 - len(numbers) / sampled_count,
        encodable_fraction=encodable_count / sampled_count,
        missing_fraction=facts.missing_percent / 100,
        duplicate_fraction=facts.duplicate_rows / len(table),
        skewness=skewness,
        kurtosis=kurtosis,
        class_count=facts.classes,
        class_entropy=facts.class_entropy,
        imbalance_ratio=facts.imbalance_ratio,
        mean_information=information.mean(),
        max_information=information.max(),
        noise=(
            _estimate_target_noise(design, targets)
            if is_regression
            else _estimate_label_noise(design, classes)
        ),
        suggested_fraction=np.isin(table.ids, suggested_ids).mean(),
    )
    # Three digits cannot reveal a cell's value.
    return MetaFeatures(*(float(f"{value:.3g}") for value in meta_features))


def _bin_numbers(values: FloatArray) -> IntArray:
    """Return quantile bins. Missing values get the bin `BIN_COUNT`."""
    bins, is_known = np.full(len(values), BIN_COUNT), ~np.isnan(values)
    bins[is_known] = compute_quantiles(values[is_known]) * BIN_COUNT
    return bins


def _keep_frequent(codes: IntArray, count: int) -> IntArray:
    """Renumber `codes` by descending frequency, and merge all after the first `count`."""
    ranks = np.argsort(np.argsort(-np.bincount(codes), kind="stable"))
    return np.asarray(np.minimum(ranks, count)[codes])


def _compute_shape(values: FloatArray) -> tuple[float, float]:
    """Return the absolute skewness and excess kurtosis."""
    values = values[np.isfinite(values)]
    if not len(values) or values.min() == values.max():
        return 0, 0
    values = values / np.abs(values).max()  # the fourth power must not overflow
    deviations = values - values.mean()
    scores = deviations / (deviations.std() or 1)
    squares = scores * scores
    return abs((squares * scores).mean()), abs((squares * squares).mean() - 3)


def _compute_information(bins: IntArray, classes: IntArray) -> float:
    """Return the mutual information / the class entropy, less its bias (Miller 1955)."""
    class_count = classes.max() + 1
    counts = np.bincount(bins * class_count + classes, minlength=(BIN_COUNT + 1) * class_count)
    bin_sizes, class_sizes = np.bincount(bins), np.bincount(classes)
    class_entropy = compute_entropy(class_sizes)
    information = compute_entropy(bin_sizes) + class_entropy - compute_entropy(counts)
    freedom = (np.count_nonzero(bin_sizes) - 1) * (np.count_nonzero(class_sizes) - 1)
    bias = freedom / (2 * len(bins) * np.log(2))
    return float(np.clip((information - bias) / max(class_entropy, 1e-9), 0, 1))


def _predict_left_out(design: FloatArray, targets: FloatArray) -> FloatArray:
    """Return the leave-one-out predictions of a ridge regression, for each column of `targets`."""
    projection = np.linalg.solve(design.T @ design + 10 * np.eye(design.shape[1]), design.T)
    leverages = (design * projection.T).sum(axis=1, keepdims=True)
    return np.asarray(targets - (targets - design @ (projection @ targets)) / (1 - leverages))


def _estimate_label_noise(design: FloatArray, classes: IntArray) -> float:
    """Return the error rate where a model is most confident, which class overlap barely raises."""
    scores = _predict_left_out(design, np.eye(classes.max() + 1)[classes])
    confidence = scores.max(axis=1)
    is_confident = confidence >= np.quantile(confidence, 1 - CONFIDENT_FRACTION)
    return float((scores.argmax(axis=1) != classes)[is_confident].mean())


def _estimate_target_noise(design: FloatArray, targets: FloatArray) -> float:
    """Return the fraction of targets that miss a robust prediction by a power of ten.

    Large residuals alone would not do: every heavy-tailed target has them.
    """
    if not targets.any():
        return 0
    with np.errstate(over="ignore"):
        hypotheses = ArcsinhTransform.fit(targets).transform(targets / 10.0 ** EXPONENTS[:, None])
    clipped = hypotheses[0].clip(*np.quantile(hypotheses[0], [0.03, 0.97]))
    center = clipped.mean()
    errors = np.abs(hypotheses - center - _predict_left_out(design, clipped[:, None] - center).T)
    is_gross = errors[0] > GROSS_ERROR_FACTOR * max(np.median(errors[0]), 1e-9)
    return float((is_gross & (RESCALING_FACTOR * errors.min(axis=0) < errors[0])).mean())
