from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pulcro.core.columns import Role, Task
from pulcro.core.splits import find_split_constraints
from pulcro.core.table import Table
from pulcro.kernels.extra_trees import fit_extra_trees
from pulcro.methods.labels import crossfit, posterior
from pulcro.methods.labels.posterior import PosteriorLabelFilter
from pulcro.recipe.audit import AuditedState
from pulcro.runtime import parallel
from pulcro.runtime.notices import collect_notices


def make_table(features, labels, **extra_columns):
    columns = {f"x{index}": column for index, column in enumerate(np.asarray(features).T)}
    values = {
        name: pl.Series(column_values)
        for name, column_values in {**columns, **extra_columns, "y": labels}.items()
    }
    base_table = Table(np.arange(len(labels)), len(labels), {}, {}).with_values(values)
    return replace(base_table.with_column("y", role=Role.TARGET), task=Task.CLASSIFICATION)


def make_blobs(rows=900, classes=3, separation=5.0, seed=0):
    rng = np.random.default_rng(seed)
    y_true = rng.integers(classes, size=rows)
    return rng.normal(size=(rows, classes)) + separation * np.eye(classes)[y_true], y_true


def add_label_noise(y_true, noise, seed=1):
    draws = np.random.default_rng(seed).random((len(y_true), 1))
    return (draws > np.cumsum(noise, axis=1)[y_true]).sum(axis=1)


def make_uniform_noise(classes, rate):
    return np.where(np.eye(classes), 1 - rate, rate / (classes - 1))


def get_flagged_mask(train):
    return np.isin(np.arange(len(train)), PosteriorLabelFilter().propose_edits(train).relabel.rows)


def compute_f1(actual, is_mislabeled):
    return 2 * (actual & is_mislabeled).sum() / (actual.sum() + is_mislabeled.sum())


@pytest.mark.parametrize(
    "noise",
    [
        make_uniform_noise(3, 0.15),
        make_uniform_noise(3, 0.02),
        [[0.75, 0.25, 0], [0, 0.95, 0.05], [0, 0.1, 0.9]],
    ],
)
def test_finds_wrong_labels_their_true_class_and_the_noise_matrix(noise):
    features, y_true = make_blobs(1500)
    labels = add_label_noise(y_true, noise)
    train, is_mislabeled = make_table(features, labels), labels != y_true
    actual = PosteriorLabelFilter().assess_labels(train)
    assert compute_f1(get_flagged_mask(train), is_mislabeled) > 0.95
    assert (actual.suggested_class == y_true)[is_mislabeled].mean() > 0.97
    assert actual.noise_matrix == pytest.approx(np.array(noise), abs=0.04)
    assert actual.region_counts.sum(axis=1).tolist() == np.bincount(labels).tolist()
    assert actual.region_counts[:, 2].sum() == get_flagged_mask(train).sum()


def test_probabilities_approximate_bayes_posterior():
    features, y_true = make_blobs(4000, classes=2, separation=2.0)
    labels = add_label_noise(y_true, make_uniform_noise(2, 0.2))
    joint = np.exp(2.0 * features) * make_uniform_noise(2, 0.2)[labels]
    expected = 1 - joint[np.arange(4000), labels] / joint.sum(axis=1)
    assert (
        np.abs(
            PosteriorLabelFilter().assess_labels(make_table(features, labels)).error_probability
            - expected
        ).mean()
        < 0.03
    )


def test_overlap_is_borderline_not_noisy():
    actual = PosteriorLabelFilter().assess_labels(
        make_table(*make_blobs(2000, classes=2, separation=1.5))
    )
    _, borderline, noisy = actual.region_counts.sum(axis=0)
    assert borderline > 400
    assert noisy < 10


@pytest.mark.parametrize("fraction", [0.05, 0.15, 0.5])
def test_uninformative_features_flag_no_rows(fraction):
    rng = np.random.default_rng(0)
    assert not get_flagged_mask(
        make_table(rng.normal(size=(1000, 6)), (rng.random(1000) < fraction) * 1)
    ).any()


def test_noisy_rare_class_keeps_confident_rows():
    rng = np.random.default_rng(0)
    y_true = (rng.random(4000) < 0.06) * 1
    labels = add_label_noise(y_true, make_uniform_noise(2, 0.15))
    train = make_table(rng.normal(size=(4000, 2)) + y_true[:, None], labels)
    kept_rows = np.setdiff1d(
        np.flatnonzero(labels),
        PosteriorLabelFilter(threshold=0.05).propose_edits(train).relabel.rows,
    )
    assert len(kept_rows) > (y_true & labels).sum() / 2
    assert y_true[kept_rows].mean() > 2 * y_true[labels == 1].mean()


def test_noise_free_labels_with_narrow_class_are_unchanged():
    grid = np.indices((5, 5, 5, 5)).reshape(4, -1).T + 1
    labels = np.sign(grid[:, 0] * grid[:, 1] - grid[:, 2] * grid[:, 3])
    assert get_flagged_mask(make_table(grid, labels)).sum() <= 2


def test_thresholds_and_actions_share_one_assessment(monkeypatch):
    features, y_true = make_blobs(separation=2.5)
    names = np.array(["ash", "elm", "oak"])
    train = make_table(features, names[add_label_noise(y_true, make_uniform_noise(3, 0.15))])
    relabeled = PosteriorLabelFilter().propose_edits(train).relabel
    monkeypatch.setattr(posterior, "_compute_assessment", None)
    assert (
        PosteriorLabelFilter(action="drop").propose_edits(train).drop.rows.tolist()
        == relabeled.rows.tolist()
    )
    assert set(PosteriorLabelFilter(threshold=0.9).propose_edits(train).relabel.rows) < set(
        relabeled.rows
    )
    assert (relabeled.labels != train.labels.gather(relabeled.rows)).all()
    assert relabeled.labels[0] in relabeled.reason[0]
    assert relabeled.score.min() > PosteriorLabelFilter().threshold


def test_small_classes_are_skipped_with_notice():
    features, y_true = make_blobs()
    labels = add_label_noise(y_true, make_uniform_noise(3, 0.15))
    labels[:4] = 7, 8, 8, 8
    with collect_notices() as notices:
        relabeled = (
            PosteriorLabelFilter(threshold=0.01).propose_edits(make_table(features, labels)).relabel
        )
    assert [text[:9] for text in notices] == ['Class "7"', 'Class "8"']
    assert relabeled.rows.min() >= 4
    assert relabeled.labels.max() == 2


def test_class_within_one_group_is_skipped():
    features, y_true = make_blobs()
    train = make_table(features, y_true, site=np.where(y_true == 2, -1, np.arange(900) % 30))
    train = train.with_column("site", role=Role.GROUP)
    actual = PosteriorLabelFilter().assess_labels(
        replace(train, split_constraints=find_split_constraints(train))
    )
    assert actual.is_small_class.tolist() == [False, False, True]


def test_group_shift_is_distinguished_from_label_noise():
    features, y_true = make_blobs(1500)
    site = y_true * 10 + np.arange(1500) % 10
    features[site == 0] += [-5, 5, 0]
    labels = add_label_noise(y_true, make_uniform_noise(3, 0.1))
    train = make_table(features, labels, site=site).with_column("site", role=Role.GROUP)
    actual = get_flagged_mask(replace(train, split_constraints=find_split_constraints(train)))
    assert not actual[(site == 0) & (labels == 0)].any()
    assert actual[labels != y_true].mean() > 0.9


@pytest.mark.parametrize("max_rows", [300, 20_000])
def test_out_of_fold_predictions_do_not_leak_labels(monkeypatch, max_rows):
    monkeypatch.setattr(crossfit, "MAX_ROWS", max_rows)
    features, y_true = make_blobs()
    rows, fold = make_table(features, y_true).drop_columns(["y"]), np.arange(900) % 5

    def predict_out_of_fold(labels):
        targets, rng = np.eye(3, dtype=np.float32)[labels], np.random.default_rng(0)
        return crossfit.predict_out_of_fold(
            rows, fold, 0 * fold, targets, posterior._fit_base_models, rng
        )

    is_unchanged = (
        predict_out_of_fold(y_true) == predict_out_of_fold(np.where(fold == 2, 0, y_true))
    ).all(axis=(1, 2))
    assert is_unchanged[fold == 2].all()
    assert not is_unchanged[fold != 2].any()


def test_a_sample_of_a_large_table_keeps_its_rare_class(monkeypatch):
    monkeypatch.setattr(crossfit, "MAX_ROWS", 600)
    monkeypatch.setattr(posterior, "MAX_ROWS", 600)
    features, y_true = make_blobs(6000, separation=6.0)
    keep_mask = (y_true < 2) | (np.arange(6000) < 60)
    features, y_true = features[keep_mask], y_true[keep_mask]
    labels = add_label_noise(y_true, [[0.85, 0.15, 0], [0.15, 0.85, 0], [0, 0, 1]])
    actual = get_flagged_mask(make_table(features, labels))
    assert compute_f1(actual, labels != y_true) > 0.97
    assert not actual[y_true == 2].any()


def test_result_is_independent_of_thread_count():
    features, y_true = make_blobs(separation=2.0)
    labels = add_label_noise(y_true, make_uniform_noise(3, 0.15))

    def get_probabilities(jobs, seed):
        with parallel.limit_threads(jobs):
            return (
                PosteriorLabelFilter(seed=seed)
                .assess_labels(make_table(features, labels))
                .error_probability.tolist()
            )

    assert get_probabilities(1, 0) == get_probabilities(3, 0) != get_probabilities(1, 1)


def test_finds_noise_among_100_classes():
    rng = np.random.default_rng(0)
    y_true = np.arange(2500) % 100
    features = 4 * rng.normal(size=(100, 8))[y_true] + rng.normal(size=(2500, 8))
    labels = add_label_noise(y_true, make_uniform_noise(100, 0.1))
    assert compute_f1(get_flagged_mask(make_table(features, labels)), labels != y_true) > 0.9


def test_finds_noise_in_wide_table():
    features, y_true = make_blobs(200, classes=2)
    noise_features = np.random.default_rng(2).normal(size=(200, 2000))
    labels = add_label_noise(y_true, make_uniform_noise(2, 0.15))
    assert (
        compute_f1(
            get_flagged_mask(make_table(np.hstack([noise_features, features]), labels)),
            labels != y_true,
        )
        > 0.8
    )


def test_finds_noise_with_missing_categories():
    rng = np.random.default_rng(0)
    column_values = rng.choice(list("abcd"), size=(800, 6))
    y_true = ((column_values[:, 0] == "a") | (column_values[:, 1] == "b")) * 1
    labels = add_label_noise(y_true, make_uniform_noise(2, 0.1))
    train = make_table(column_values, labels).with_missing("x3", pl.Series(rng.random(800) < 0.3))
    assert compute_f1(get_flagged_mask(train), labels != y_true) > 0.95


@pytest.mark.filterwarnings("error::RuntimeWarning")
@given(
    st.lists(st.none() | st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=30),
    st.sampled_from([1, 2, 5, 30, 80]),
    st.integers(1, 4),
)
def test_probabilities_are_valid_for_any_table(column_values, rows, classes):
    rng = np.random.default_rng(0)
    first, second = (
        pl.Series(column_values, dtype=float)[rng.choice(len(column_values), rows)] for _ in "ab"
    )
    train = make_table([], rng.integers(classes, size=rows), a=first, b=second)
    actual = PosteriorLabelFilter().assess_labels(train)
    assert ((actual.error_probability >= 0) & (actual.error_probability <= 1)).all()
    assert actual.noise_matrix.sum(axis=1) == pytest.approx(1)
    with collect_notices():
        assert len(AuditedState.from_table(train).run_step(PosteriorLabelFilter()).train) == rows


def test_trees_agree_with_scikit_learn():
    from sklearn.ensemble import ExtraTreesRegressor

    rng = np.random.default_rng(0)
    train_inputs, test_inputs = rng.normal(size=(2, 3, 400)).astype(np.float32)
    target = np.sin(2 * train_inputs[:1]) + train_inputs[1:2] * train_inputs[2:]
    actual = fit_extra_trees(train_inputs.T, target.T, target.T, 150, 3, 0)(test_inputs.T)[:, 0]
    reference = ExtraTreesRegressor(150, min_samples_leaf=3, random_state=0)
    expected = reference.fit(train_inputs.T, target[0]).predict(test_inputs.T)
    assert np.abs(actual - expected).mean() < 0.05 * target.std()


def test_rare_class_without_certain_region_is_not_flagged():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(4000, 4))
    labels = (rng.random(4000) < 1 / (1 + np.exp(1.6 - 0.5 * features[:, 0]))) * 1
    assert get_flagged_mask(make_table(features, labels))[labels == 1].mean() < 0.05


@pytest.mark.parametrize(
    ("separation", "rate", "expected"), [(5, 0.15, True), (5, 0, False), (0.8, 0, False)]
)
def test_only_noise_between_separable_classes_is_conclusive(separation, rate, expected):
    features, y_true = make_blobs(1000, classes=2, separation=separation)
    edits = PosteriorLabelFilter().propose_edits(
        make_table(features, add_label_noise(y_true, make_uniform_noise(2, rate)))
    )
    assert edits.is_conclusive is expected


def test_prior_does_not_dominate_heavy_noise_among_many_small_classes():
    features, y_true = make_blobs(500, classes=10)
    labels = add_label_noise(y_true, make_uniform_noise(10, 0.45))
    assessment = PosteriorLabelFilter().assess_labels(make_table(features, labels))
    assert assessment.error_probability.mean() == pytest.approx((labels != y_true).mean(), abs=0.07)


def test_protected_rows_have_the_lowest_error_probabilities_of_their_class():
    probabilities, labels = np.array([0.5, 0, 0.5, 0.5, 1, 0.9]), np.array([0, 0, 0, 0, 1, 3])
    # The quotas are 0.7 times 2.5, 0 and 0.1, rounded up. A tie goes to the earlier row.
    is_protected = posterior._find_protected_rows(probabilities, labels)
    assert np.flatnonzero(is_protected).tolist() == [0, 1, 5]
