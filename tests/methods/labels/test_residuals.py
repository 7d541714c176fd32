from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pulcro.core.columns import Role, Task
from pulcro.core.table import Table
from pulcro.methods.labels import crossfit, residuals
from pulcro.methods.labels.residuals import ResidualFilter
from pulcro.recipe.audit import AuditedState
from pulcro.runtime import parallel

ROW_COUNT = 1500
X = np.random.default_rng(0).normal(size=(4, ROW_COUNT))
NOISE = np.random.default_rng(1).normal(size=ROW_COUNT)
UNIFORM_DRAWS = np.random.default_rng(2).random(ROW_COUNT)
PRICES = np.rint(500 + 80 * X[0] + 30 * X[1] * X[2] + 10 * NOISE).astype(np.int64)
CORRUPTED_ROWS = np.arange(7, ROW_COUNT, 50)


def make_table(target, features=X):
    values = {f"x{index}": pl.Series(column) for index, column in enumerate(features)}
    empty_table = Table(np.arange(len(target)), len(target), {}, {})
    base_table = empty_table.with_values(values | {"y": pl.Series(target)})
    return replace(base_table.with_column("y", role=Role.TARGET), task=Task.REGRESSION)


def corrupt_target(target, corrupt):
    target = target.copy()
    target[CORRUPTED_ROWS] = corrupt(target[CORRUPTED_ROWS])
    return target


def get_dropped_rows(target, features=X):
    return ResidualFilter().propose_edits(make_table(target, features)).drop.rows


@pytest.mark.parametrize(
    ("y_true", "factor", "expected_text"),
    [
        (PRICES, 10, "10 times too large"),
        (-PRICES, 1000, "1,000 times too large"),
        (PRICES / 100, 0.1, "10 times too small"),
    ],
)
def test_scale_error_is_corrected_exactly(y_true, factor, expected_text):
    train = make_table(corrupt_target(y_true, lambda values: values * factor))
    step = ResidualFilter(action="relabel")
    repaired = AuditedState.from_table(train).run_step(step).train.labels
    assert repaired.dtype == train.labels.dtype
    assert repaired.to_list() == y_true.tolist()
    assert step.propose_edits(train).relabel.reason.str.contains(expected_text).all()


@pytest.mark.parametrize("sentinel", [-999, 0, 999_999_999])
def test_sentinel_is_replaced_by_prediction(sentinel):
    relabeled = (
        ResidualFilter(action="relabel")
        .propose_edits(make_table(corrupt_target(PRICES, lambda _: sentinel)))
        .relabel
    )
    assert set(CORRUPTED_ROWS) <= set(relabeled.rows)
    assert len(relabeled.rows) <= len(CORRUPTED_ROWS) + 3
    assert relabeled.labels.dtype == pl.Int64
    assert np.abs(relabeled.labels.to_numpy() - PRICES[relabeled.rows]).mean() < 20


def test_swapped_values_are_found_where_they_differ_enough():
    target = corrupt_target(PRICES, lambda values: values[::-1])
    dropped_rows = set(get_dropped_rows(target))
    assert np.isin(np.flatnonzero(np.abs(target - PRICES) > 150), list(dropped_rows)).mean() > 0.8
    assert len(dropped_rows - set(CORRUPTED_ROWS)) <= 3


VALID_TARGETS = {
    "normal": PRICES,
    "log-normal": np.exp(X[0] + NOISE),
    "Student's t": X[0] + np.random.default_rng(3).standard_t(3, ROW_COUNT),
    "heteroscedastic": 5 * X[0] + np.exp(X[1]) * NOISE,
    "explained peaks": np.where(X[3] > 2, 10, 1) * PRICES,
    "explained zeros": np.where(X[3] > 2.1, 0, PRICES),
    "some zeros": np.where(UNIFORM_DRAWS < 0.08, 0, PRICES),
    "mostly zeros": np.where(UNIFORM_DRAWS < 0.7, 0, np.exp(5 + X[0] + NOISE / 2)),
    "counts": np.random.default_rng(3).negative_binomial(1, 1 / (1 + np.exp(1 + X[0]))),
    "capped": PRICES.clip(max=600),
    "ratings": np.rint(3 + X[0] + NOISE / 4).clip(1, 7),
    "exact": 3 * X[0] - X[1],
    "three digits": pl.Series(np.exp(X[0] + NOISE)).round_sig_figs(3).to_numpy(),
}


@pytest.mark.parametrize("shape", VALID_TARGETS)
def test_valid_targets_are_unchanged(shape):
    assert len(get_dropped_rows(VALID_TARGETS[shape])) <= 0.004 * ROW_COUNT


def test_unexplained_pareto_tail_loses_few_rows():
    assert len(get_dropped_rows(1 / UNIFORM_DRAWS)) < 0.03 * ROW_COUNT


def test_scale_errors_are_found_among_zeros_and_peaks():
    y_true = np.where(UNIFORM_DRAWS < 0.3, 0, VALID_TARGETS["explained peaks"])
    target = corrupt_target(y_true, lambda values: values * 10)
    assert len(set(get_dropped_rows(target)) ^ set(np.flatnonzero(target != y_true))) <= 4


def test_model_fitted_on_sample_assesses_every_row(monkeypatch):
    monkeypatch.setattr(crossfit, "MAX_ROWS", 500)
    monkeypatch.setattr(residuals, "MAX_ROWS", 500)
    assert (
        len(
            set(get_dropped_rows(corrupt_target(PRICES, lambda values: values * 10)))
            ^ set(CORRUPTED_ROWS)
        )
        <= 2
    )


def test_result_is_independent_of_thread_count():
    def get_probabilities(jobs, seed):
        with parallel.limit_threads(jobs):
            return (
                ResidualFilter(seed=seed)
                .assess_targets(make_table(PRICES))
                .error_probability.tolist()
            )

    assert get_probabilities(1, 0) == get_probabilities(3, 0) != get_probabilities(1, 1)


def test_thresholds_and_actions_share_one_assessment(monkeypatch):
    train = make_table(corrupt_target(PRICES, lambda values: values * 10))
    assert ResidualFilter().propose_edits(train).drop.rows.tolist() == CORRUPTED_ROWS.tolist()
    monkeypatch.setattr(residuals, "_compute_assessment", None)
    assert len(
        ResidualFilter(threshold=1e-4, action="relabel").propose_edits(train).relabel.rows
    ) > len(CORRUPTED_ROWS)


def test_constant_features_flag_no_rows():
    assert not len(get_dropped_rows(PRICES, np.ones((2, ROW_COUNT))))


@pytest.mark.filterwarnings("error::RuntimeWarning")
@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=60)
    | st.lists(st.integers(-(2**63), 2**63 - 1), min_size=1, max_size=60),
    st.sampled_from([0, 1, 40, 200]),
)
def test_probabilities_and_suggestions_are_valid_for_any_target(arbitrary_values, valid_count):
    target = np.concatenate([arbitrary_values, PRICES[:valid_count]])
    train = make_table(target, X[:, : len(target)])
    probabilities = ResidualFilter().assess_targets(train).error_probability
    assert ((probabilities >= 0) & (probabilities <= 1)).all()
    repaired = (
        AuditedState.from_table(train).run_step(ResidualFilter(action="relabel")).train.labels
    )
    assert repaired.dtype == train.labels.dtype
    assert np.isfinite(repaired.to_numpy()).all()
