from datetime import date

import numpy as np
import polars as pl
import pytest
from samples import make_mixed_frame, read_directory_files, run_plan, to_table
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

import pulcro
from pulcro.algorithms.encoding import encode_for_boosting
from pulcro.core.columns import ColumnKind, Task
from pulcro.evaluation import models
from pulcro.evaluation.evaluator import Evaluator
from pulcro.evaluation.holdout_evaluation import _apply_boosting_veto, tune_thresholds
from pulcro.evaluation.metrics import compute_calibration_error, compute_recalls, find_metric
from pulcro.evaluation.search import SEARCH_BUDGETS, StepSearch
from pulcro.methods import get_method

RNG = np.random.default_rng(0)
Y_TRUE = RNG.choice(3, 300, p=[0.6, 0.3, 0.1])
VOTES = RNG.multinomial(10, [1 / 3] * 3, 300) + 3 * np.eye(3)[Y_TRUE] + 1
PROBABILITIES = VOTES / VOTES.sum(axis=1, keepdims=True)


def with_wrong_labels(frame, fraction):
    is_flipped = pl.Series(np.random.default_rng(1).random(len(frame)) < fraction)
    opposite_label = pl.col("y").replace({"high": "low", "low": "high"})
    return frame.with_columns(y=pl.when(is_flipped).then(opposite_label).otherwise("y"))


def make_separable(row_count, seed=0):
    frame = make_mixed_frame(row_count, seed)
    is_high = (pl.col("width") - 50) / 10 + pl.col("depth") > 5.5
    return frame.with_columns(y=pl.when(is_high).then(pl.lit("high")).otherwise(pl.lit("low")))


def make_overlapping(row_count):
    """Return noise-free labels, with a minority class whose probability seldom reaches 0.5."""
    frame = make_mixed_frame(row_count)
    probability = 1 / (1 + np.exp(1.6 - 0.5 * (frame["depth"].to_numpy() - 5)))
    return frame.with_columns(y=np.random.default_rng(3).random(row_count) < probability)


def run_trial(frame, step, model=None, metric=None):
    train = to_table(frame, "y")
    search = StepSearch.from_table(
        train, Evaluator.from_table(train, model, metric, 0), SEARCH_BUDGETS["limited"]
    )
    return search.select_candidate([(step,)])[0]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("roc_auc", metrics.roc_auc_score(Y_TRUE, PROBABILITIES, multi_class="ovr")),
        ("accuracy", metrics.accuracy_score(Y_TRUE, PROBABILITIES.argmax(1))),
        ("balanced_accuracy", metrics.balanced_accuracy_score(Y_TRUE, PROBABILITIES.argmax(1))),
        ("f1", metrics.f1_score(Y_TRUE, PROBABILITIES.argmax(1), average="macro")),
        ("average_precision", metrics.average_precision_score(Y_TRUE, PROBABILITIES)),
        ("log_loss", metrics.log_loss(Y_TRUE, PROBABILITIES)),
    ],
)
def test_classification_metrics_match_scikit_learn(name, expected):
    assert find_metric(name, Task.CLASSIFICATION).compute_score(
        Y_TRUE, PROBABILITIES
    ) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "oracle"),
    [
        ("mae", metrics.mean_absolute_error),
        ("rmse", metrics.root_mean_squared_error),
        ("r2", metrics.r2_score),
    ],
)
def test_regression_metrics_match_scikit_learn(name, oracle):
    y_true, y_pred = PROBABILITIES[:, 0], PROBABILITIES[:, 1]
    assert find_metric(name, Task.REGRESSION).compute_score(y_true, y_pred) == pytest.approx(
        oracle(y_true, y_pred)
    )


def test_calibration_error_is_confidence_minus_accuracy():
    assert compute_calibration_error(
        np.array([0, 0, 0, 1]), np.tile([0.95, 0.05], (4, 1))
    ) == pytest.approx(0.2)


def test_confidence_interval_has_nominal_coverage():
    evaluator = Evaluator({}, find_metric("roc_auc", Task.CLASSIFICATION), None, 0)
    y_true, rng, coverage = np.arange(300) % 2, np.random.default_rng(0), []
    for _ in range(300):
        y_pred = y_true + rng.normal(size=300)  # whose AUC is Φ(1/√2)
        score = evaluator.compute_jackknife_score(
            y_true, np.c_[-y_pred, y_pred][None], np.arange(300) // 10
        )
        coverage.append(abs(score.value - 0.76025) < score.compute_margin(0.025))
    assert 0.92 < np.mean(coverage) < 0.98


def test_tuned_thresholds_equalize_recall():
    skewed = PROBABILITIES * [3, 1, 0.3]
    thresholds = tune_thresholds(np.array([0.4, 0.3, 0.3]), (Y_TRUE, skewed))
    assert (
        np.ptp(compute_recalls(Y_TRUE, skewed / thresholds))
        < 0.15
        < np.ptp(compute_recalls(Y_TRUE, skewed))
    )


def test_score_is_reproducible_from_train_and_test():
    frame = make_mixed_frame(600).select("width", "depth", "y")
    result = run_plan(frame, "labels.knn", target="y", holdout=0.2, model=LogisticRegression())
    train, test = result.train.drop("y").to_numpy(), result.test.drop("y").to_numpy()
    mean, scale = train.mean(axis=0), train.std(axis=0)
    model = LogisticRegression().fit((train - mean) / scale, result.train["y"])
    expected = metrics.roc_auc_score(
        result.test["y"], model.decision_function((test - mean) / scale)
    )
    assert result.score["after"] == pytest.approx(expected)


@pytest.mark.parametrize("regression", [False, True])
def test_empty_plan_leaves_score_unchanged(regression):
    score = run_plan(make_mixed_frame(regression=regression), target="y", holdout=0.2).score
    assert score["before"] == score["after"]
    assert (score["interval"], score["verdict"]) == ([0, 0], "no clear change")


@pytest.mark.parametrize("regression", [False, True])
def test_harmful_plan_is_reported_as_hurt(regression):
    step = {"method": "delete.columns", "columns": ["width", "height", "depth"]}
    score = run_plan(
        make_mixed_frame(600, regression=regression), step, target="y", holdout=0.2
    ).score
    assert score["verdict"] == "hurt"
    assert score["interval"][0] < score["after"] - score["before"] < score["interval"][1]


def test_label_noise_is_corrected_and_all_candidates_are_reported():
    result = pulcro.clean(
        with_wrong_labels(make_separable(1500), 0.15), "y", test=make_separable(800, seed=5)
    )
    evaluated_steps = [step for step in result.summary["steps"] if step["gain"] is not None]
    assert "labels.posterior" in [step["method"] for step in evaluated_steps if step["kept"]]
    assert all(step["gain"] > 0 and not step["failure"] for step in evaluated_steps if step["kept"])
    assert {"outliers", "dimensionality"} <= {s["task"] for s in evaluated_steps if not s["kept"]}
    assert all(step["rule"] and step["because"] for step in evaluated_steps)
    assert result.score["verdict"] == "helped"


@pytest.mark.parametrize("has_scale_errors", [True, False])
def test_late_target_scale_errors_are_detected_on_temporal_folds(has_scale_errors):
    frame = make_mixed_frame(600, regression=True).with_row_index("day")
    is_corrupted = (pl.col("day") >= 300) & (pl.col("day") % 20 == 0) & has_scale_errors
    frame = frame.with_columns(y=pl.col("y") * pl.when(is_corrupted).then(10).otherwise(1))
    steps = pulcro.clean(frame, "y", time="day", holdout=0, resources="low").summary["steps"]
    evaluated_steps = [step for step in steps if step["method"] == "labels.residuals"]
    assert {step["evident"] for step in evaluated_steps} == {has_scale_errors}
    assert any(step["kept"] for step in evaluated_steps) == has_scale_errors


@pytest.mark.parametrize("regression", [False, True])
def test_shuffled_labels_yield_no_gain(regression):
    frame = make_mixed_frame(1000, regression=regression)
    frame = frame.with_columns(y=frame["y"].gather(np.random.default_rng(0).permutation(1000)))
    score = pulcro.clean(frame, "y", resources="low").score
    assert score["verdict"] != "helped"
    assert score["after"] > score["guessing"] if regression else abs(score["after"] - 0.5) < 0.1


def test_fitting_is_independent_of_test_set(tmp_path):
    frame = make_mixed_frame(300, missing_fraction=0.1)
    extreme = make_mixed_frame(80, seed=2, missing_fraction=0.4).with_columns(
        pl.col("width") * 50, soil=pl.lit("peat")
    )
    for name, test in (("typical", make_mixed_frame(60, seed=1)), ("extreme", extreme)):
        pulcro.clean(frame, "y", test=test).save(tmp_path / name)
    typical, extreme = (
        read_directory_files(tmp_path / "typical"),
        read_directory_files(tmp_path / "extreme"),
    )
    for name in ("recipe.pulcro", "plan.toml", "train.csv"):
        assert typical[name] == extreme[name]


def test_fitting_is_independent_of_held_out_rows(tmp_path):
    frame = make_mixed_frame(300, missing_fraction=0.1)
    pulcro.clean(frame, "y").save(tmp_path / "first")
    held_out = pl.read_csv(tmp_path / "first" / "split.csv")["part"] == "test"
    scaled_columns = (
        pl.when(held_out).then(pl.col("width", "depth") * 3).otherwise(pl.col("width", "depth"))
    )
    pulcro.clean(frame.with_columns(scaled_columns), "y").save(tmp_path / "second")
    first, second = (
        read_directory_files(tmp_path / "first"),
        read_directory_files(tmp_path / "second"),
    )
    assert first["test.csv"] != second["test.csv"]
    assert (first["recipe.pulcro"], first["train.csv"]) == (
        second["recipe.pulcro"],
        second["train.csv"],
    )


def test_leak_is_excluded_from_both_scores_unless_kept():
    frame = make_mixed_frame(400).with_columns(stamp=pl.col("y").replace({"high": "H", "low": "L"}))
    result = pulcro.clean(frame, "y", resources="low")
    assert "stamp" not in result.train.columns
    assert result.findings.row(0)[1:3] == ("stamp", "leak")
    assert max(result.score["before"], result.score["after"]) < 0.97

    result_with_leak = pulcro.clean(frame, "y", resources="low", keep="stamp")
    assert result_with_leak.findings.row(0)[1:3] == ("stamp", "suspected_leak")
    assert (
        result_with_leak.score["without_suspected_leaks"]["after"]
        < 0.97
        < result_with_leak.score["after"]
    )


def test_custom_estimator_and_scorer_are_supported():
    options = {"target": "y", "holdout": 0.2, "model": LinearSVC()}
    custom_score = run_plan(
        make_mixed_frame(), metric=metrics.make_scorer(metrics.accuracy_score), **options
    ).score
    assert (
        custom_score["after"]
        == run_plan(make_mixed_frame(), metric="accuracy", **options).score["after"]
    )
    assert list(custom_score["models"]) == ["LinearSVC"]


def test_few_minority_rows_yield_no_significant_gain():
    frame = make_mixed_frame(1000)
    frame = frame.with_columns(
        y=pl.col("depth").rank("ordinal").is_in([5, 300, 700, *range(995, 1000)])
    )
    result = pulcro.clean(frame, "y")
    assert len(result.train) == 1000 - len(result.test)
    score = run_plan(frame, "balance.random_under", target="y", holdout=0.25).score
    assert score["interval"][0] < 0 < score["interval"][1]


def test_test_set_with_unknown_classes_has_no_score():
    test = make_mixed_frame(60, seed=1).with_columns(pl.col("y").replace({"high": "H", "low": "L"}))
    result = run_plan(make_mixed_frame(), target="y", test=test)
    assert result.score is None
    assert any('"H" and "L"' in notice for notice in result.notices)


def test_score_without_suspected_leak_excludes_its_missing_indicator():
    frame = make_mixed_frame(600).select("side", "shoots", "y")
    is_present = (frame["y"] == "high") ^ pl.Series(np.arange(600) % 33 == 0)
    frame = frame.with_columns(
        berth=pl.when(is_present).then(make_mixed_frame(600, seed=4)["depth"])
    )
    result = run_plan(frame, {"method": "impute.best", "indicators": True}, target="y", holdout=0.3)
    assert "berth_missing" in result.train.columns
    assert result.score["without_suspected_leaks"]["after"] < 0.65 < 0.9 < result.score["after"]


def test_interval_is_clipped_to_metric_bounds():
    frame = make_mixed_frame(150).with_columns(y=(pl.col("width") > 66) | (pl.int_range(150) == 0))
    score = pulcro.clean(frame, "y", plan=["balance.random_under"], holdout=0.3).score
    low, high = (score["before"] + end for end in score["interval"])
    assert 0 <= low <= score["after"] <= high == pytest.approx(1)


@pytest.mark.parametrize(
    ("name", "expected"),
    [("accuracy", True), ("balanced_accuracy", True), ("f1", True), ("roc_auc", False)],
)
def test_only_metrics_of_predicted_classes_are_thresholded(name, expected):
    for metric in (name, metrics.get_scorer(name)):
        assert find_metric(metric, Task.CLASSIFICATION, np.arange(2)).is_thresholded is expected


def test_boosting_sees_dates_as_numbers_and_missing_values_as_nan():
    columns = {"size": [1.5, None], "day": [date(1970, 1, 2), None], "soil": ["clay", "sand"]}
    train = to_table(pl.DataFrame(columns)).with_column("soil", kind=ColumnKind.CATEGORY)
    test = train.with_values({"soil": pl.Series(["sand", "peat"])})
    _, matrix, categorical = encode_for_boosting(train, test)
    np.testing.assert_array_equal(matrix, [[1.5, 86_400_000, 1], [np.nan] * 3])
    assert categorical == [2]


def test_class_overlap_causes_no_row_edits():
    result = pulcro.clean(make_overlapping(3000), "y")
    assert len(result.train) + len(result.test) == 3000
    assert not any("relabel" in step.get("changes", ()) for step in result.summary["steps"])
    assert (result.findings["kind"] == "label").sum() < 30


def test_a_step_that_only_a_tree_gains_from_is_rejected_without_fitting_the_tree(monkeypatch):
    frame, step = make_overlapping(3000), get_method("labels.knn")()
    assert run_trial(frame, step, "tree", "accuracy").is_selected
    monkeypatch.setitem(models._MODELS, "tree", None)
    trial = run_trial(frame, step, metric="accuracy")
    assert not trial.is_selected
    assert "boosting" in trial.failure


def test_resampling_may_raise_log_loss_only_for_a_thresholded_metric():
    frame, step = make_overlapping(3000), get_method("balance.random_under")(ratio=1)
    assert run_trial(frame, step, metric="balanced_accuracy").is_selected
    relabeling_trial = run_trial(frame, get_method("labels.knn")(), metric="accuracy")
    assert relabeling_trial.gain > 0
    assert not relabeling_trial.is_selected
    assert "log loss of boosting" in relabeling_trial.failure


@pytest.mark.parametrize(("weight", "is_kept"), [(0.0, True), (0.09, False)])
def test_column_removal_is_confirmed_on_more_rows_than_were_searched(weight, is_kept):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(2500, 201))
    target = 0.5 * features[:, 0] + weight * features[:, 1:].sum(axis=1) + rng.normal(0, 2, 2500)
    frame = pl.DataFrame(features).with_columns(y=target)
    train = to_table(frame, "y", Task.REGRESSION)
    search = StepSearch.from_table(
        train, Evaluator.from_table(train, "linear", None, 0), SEARCH_BUDGETS["low"]
    )
    [trial] = search.select_candidate(
        [(get_method("delete.columns")(columns=tuple(frame.columns[1:-1])),)]
    )
    assert trial.interval[0] > 0
    assert trial.is_selected == is_kept
    assert is_kept or "not on 2,500 rows" in trial.failure


def test_a_step_that_changes_nothing_causes_no_refit(monkeypatch):
    train = to_table(make_mixed_frame(400), "y")
    search = StepSearch.from_table(
        train, Evaluator.from_table(train, None, None, 0), SEARCH_BUDGETS["low"]
    )
    search.select_candidate([(get_method("duplicates.exact")(),)])
    monkeypatch.setattr(Evaluator, "predict", None)
    assert search.select_candidate([(get_method("impute.median")(),)])[0].gain == 0


def test_boosting_is_scored_with_custom_model():
    frame, options = make_mixed_frame(600), {"target": "y", "holdout": 0.3}
    custom_score = run_plan(frame, "labels.knn", model="linear", **options).score
    default_score = run_plan(frame, "labels.knn", **options).score
    assert custom_score["models"] == {
        "linear": {"before": custom_score["before"], "after": custom_score["after"]}
    }
    assert custom_score["boosting"] == default_score["boosting"]
    assert default_score["models"]["boosting"].items() <= default_score["boosting"].items()


@pytest.mark.parametrize(
    ("after", "interval", "log_loss", "expected"),
    [
        (0.81, [-0.01, 0.03], 0.5, "helped"),
        (0.79, [-0.03, 0.01], 0.5, "mixed"),
        (0.81, [-0.01, 0.03], 0.6, "mixed"),
        (0.7, [-0.15, -0.05], 0.5, "hurt"),
    ],
)
def test_boosting_veto_overrides_mean_gain(after, interval, log_loss, expected):
    score = {"before": 0.8, "after": after, "interval": interval}
    score["log_loss"] = {"before": 0.5, "after": log_loss}
    evaluator = Evaluator.from_table(to_table(make_mixed_frame(), "y"), None, None, 0)
    assert _apply_boosting_veto(evaluator, "helped", score) == expected
