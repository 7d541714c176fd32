"""How cases steer the search, `--mode cases`, the recommendations and `--cases`."""

import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from case_samples import make_case
from samples import make_mixed_frame, run_cli, to_table

import pulcro
from pulcro.advice.cases.storage import read_cases, write_cases
from pulcro.core.columns import Task
from pulcro.evaluation import search
from pulcro.methods.balance.smote import Smote
from pulcro.methods.features.info_gain import InformationGain
from pulcro.pipeline.case_outcomes import describe_candidate
from pulcro.report import html

pytestmark = [
    pytest.mark.filterwarnings("ignore::pulcro.PulcroWarning"),
    pytest.mark.usefixtures("disable_scoring"),
]
FRAME = make_mixed_frame()
LOSING_GAINS = {
    ("outliers", "outliers.clip", ""): -0.1,
    ("outliers", "outliers.clip", "reach 10.0"): -1,
    ("outliers", "outliers.lof", ""): -2,
}
ABOD = ("outliers", "outliers.abod", "")
LABELS, REPAIR = ("label correction", "labels.posterior", ""), ("repair", "repair", "")
IS_WRONG = np.arange(len(FRAME)) % 7 == 0
NOISY_FRAME = FRAME.with_columns(
    y=pl.Series(np.where((FRAME["y"] == "low").to_numpy() ^ IS_WRONG, "low", "high").tolist())
)


@pytest.fixture
def use_cases(monkeypatch):
    """Return a function that replaces the built-in cases. At first there are none."""

    def replace_cases(*cases):
        monkeypatch.setattr("pulcro.pipeline.options.read_built_in_cases", lambda: cases)

    replace_cases()
    return replace_cases


@pytest.fixture
def accept_candidates(monkeypatch):
    """Give every candidate a credible gain of 0.05, without fitting a model."""

    def make_trial(steps, *_):
        return search.Trial(steps, gain=0.05, interval=(0.04, 0.06), fold_count=4)

    monkeypatch.setattr(search, "_evaluate_candidate", make_trial)


def list_trials(task, **options):
    """Return the steps of `task` that a run on `FRAME` has evaluated."""
    exclude = [*options.pop("exclude", ()), "labels", "features", "repair"]
    summary = pulcro.clean(FRAME, "y", exclude=exclude, holdout=0, **options).summary
    return [step for step in summary["steps"] if step.get("task") == task and "folds" in step]


def list_methods(steps):
    return [step["method"] for step in steps]


def test_search_prunes_losers_and_adds_a_winner_from_the_catalogue(use_cases, accept_candidates):
    assert list_methods(list_trials("outliers")) == [*["outliers.clip"] * 2, "outliers.lof"]
    use_cases(make_case(gains=LOSING_GAINS | {ABOD: 3, ("outliers", "outliers.dbscan", ""): 1}))
    steps = list_trials("outliers")
    assert list_methods(steps) == ["outliers.abod", "outliers.clip"]
    assert steps[0]["because"].endswith('expected from 1 similar case: "past table"')
    assert "outliers.abod" not in list_methods(list_trials("outliers", exclude=["outliers.abod"]))


def test_own_rules_are_not_pruned(use_cases, accept_candidates, tmp_path):
    use_cases(make_case(gains=LOSING_GAINS))
    (path := tmp_path / "rules.ttl").write_text(
        "<urn:example:Own> a <http://www.w3.org/2002/07/owl#Class> ."
    )
    assert len(list_trials("outliers", rules=path)) == 3


def test_cases_mode_tests_one_recommendation_or_none(use_cases, accept_candidates):
    use_cases(make_case(gains=LOSING_GAINS))
    assert not list_trials("outliers", mode="cases")
    use_cases(make_case(gains={ABOD: 1, ("outliers", "outliers.clip", "reach 10.0"): 2}))
    [step] = list_trials("outliers", mode="cases")
    assert step["kept"] and step["parameters"]["reach"] == 10


@pytest.mark.parametrize("mode", ["auto", "cases"])
def test_advised_steps_respect_the_edit_limit(use_cases, accept_candidates, mode):
    use_cases(make_case(gains={("instance selection", "instances.cnn", ""): 9}))
    [step] = list_trials("instance selection", mode=mode)
    assert not step["kept"] and "The limit is 5%" in step["failure"]


def test_cases_mode_rejects_advice_that_hurts_lightgbm(use_cases):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(300, 8))
    frame = pl.DataFrame(features).with_columns(y=features.sum(axis=1) > 0)
    advice = {("dimensionality", "features.info_gain", "top 50%"): 9}
    use_cases(make_case(gains=advice, nominal_fraction=0, imbalance_ratio=1, class_entropy=1))
    steps = pulcro.clean(frame, "y", mode="cases", exclude="repair").summary["steps"]
    [step] = [step for step in steps if step["method"] == "features.info_gain"]
    assert not step["kept"] and "of boosting worse" in step["failure"]


@pytest.fixture
def forbid_validation(monkeypatch):
    monkeypatch.delattr(search, "_score_trial")


def list_steps(frame, task, **options):
    summary = pulcro.clean(frame, "y", mode="cases", holdout=0, **options).summary
    return [step for step in summary["steps"] if step.get("task") == task]


def make_scale_errors(error_count):
    frame = make_mixed_frame(regression=True)
    return frame.with_columns(y=frame["y"] * np.where(np.arange(len(frame)) < error_count, 10, 1))


def make_regression_case(noise):
    shape = {"class_count": 0, "class_entropy": 1, "imbalance_ratio": 1, "noise": noise}
    case = make_case(gains={("label correction", "labels.residuals", ""): 9}, metric="mae", **shape)
    return replace(case, task=Task.REGRESSION)


@pytest.mark.parametrize("error_count", [0, 6])
def test_cases_mode_drops_only_identified_errors(use_cases, forbid_validation, error_count):
    use_cases(make_regression_case(noise=error_count / len(FRAME)))
    [step] = list_steps(make_scale_errors(error_count), "label correction", exclude="repair")
    assert step["kept"] == bool(error_count)
    assert step.get("changes", {}).get("drop_row", 0) == error_count


def test_cases_mode_validates_relabeling_many_rows(use_cases):
    rng = np.random.default_rng(0)
    classes = rng.integers(2, size=len(FRAME))
    labels = classes ^ (rng.random(len(classes)) < 0.15)
    frame = pl.DataFrame(rng.normal(5 * classes, size=(3, len(classes))).T).with_columns(y=labels)
    use_cases(make_case(gains={("label correction", "labels.posterior", ""): 9}, noise=0.15))
    [step] = list_steps(frame, "label correction")
    assert step["gain"] is not None


def test_cases_mode_validates_dropping_many_targets(use_cases):
    use_cases(make_regression_case(noise=0.03))
    frame = make_scale_errors(16)
    [step] = list_steps(frame, "label correction", exclude="repair")
    assert step["kept"] and step["gain"] > 0


@pytest.mark.parametrize(("gain", "expected"), [(2, {"joined"}), (-1, set())])
def test_cases_mode_adds_screened_encodings(use_cases, forbid_validation, gain, expected):
    rng = np.random.default_rng(0)
    days = rng.integers(0, 3000, (2, len(FRAME))).astype("datetime64[D]")
    frame = FRAME.with_columns(joined=days[0], left=days[1], y=~np.is_busday(days[0]))
    features = {"encodable_fraction": 0.25, "max_information": 0.01, "mean_information": 0}
    use_cases(make_case(gains={("feature construction", "transform", ""): gain}, **features))
    steps = [s for s in list_steps(frame, "feature construction", exclude="repair") if s["kept"]]
    *encodings, conversion = steps
    assert conversion["method"] == "transform.elapsed"
    assert {name for step in encodings for name in step["parameters"]["columns"]} == expected


def test_cases_choose_the_resampler_and_the_search_its_ratio(use_cases, accept_candidates):
    def list_ratios(method):
        return sorted(step["parameters"]["ratio"] for step in steps if step["method"] == method)

    steps = list_trials("balancing", metric="f1", exclude=["outliers"])
    assert len(list_ratios("balance.smote")) == 4 and list_ratios("balance.cmtnn_smote") == [1]
    use_cases(make_case(gains={("balancing", "balance.random_over", ""): 5}, metric="f1"))
    steps = list_trials("balancing", metric="f1", exclude=["outliers"])
    own_ratio = (FRAME["y"] == "high").sum() / (FRAME["y"] == "low").sum()
    expected_ratios = np.geomspace(own_ratio, 1, 5)[1:]
    assert list_ratios("balance.random_over") == pytest.approx(expected_ratios, abs=0.01)
    assert list_ratios("balance.smote") == [1]
    assert not list_trials("balancing", exclude=["outliers"])  # ROC AUC needs no resampling


@pytest.mark.parametrize(("column_count", "minority_count"), [(13, 30), (40, 4)])
def test_settings_are_relative_to_the_table(column_count, minority_count):
    frame = pl.DataFrame(np.random.default_rng(0).normal(size=(100, column_count)))
    table = to_table(frame.with_columns(y=np.arange(100) < minority_count), "y")
    steps = [*InformationGain.list_candidates(table), *Smote.list_candidates(table)]
    assert [describe_candidate([step], table)[1] for step in steps] == [
        *("", "top 50%", "top 25%"),
        *("", *(f"ratio {count}/4 of the way to 1" for count in (3, 2, 1))),
    ]


def test_diagnosis_recommends_methods_that_apply(use_cases):
    duplicates = ("duplicates", "duplicates.exact", "")  # `FRAME` has none
    use_cases(make_case("<b>past", LOSING_GAINS | {ABOD: 3, duplicates: 4}))
    diagnosis = pulcro.diagnose(FRAME, "y")
    [item] = diagnosis.summary["cases"]["recommendations"]
    assert item["method"] == "outliers.abod" and 2 < item["expected_gain"] < 3
    assert [(case["table"], case["gain"]) for case in item["cases"]] == [("<b>past", 3)]
    page, gain_text = html.render(diagnosis.summary), f"+{item['expected_gain']:.1f} points"
    assert gain_text in repr(diagnosis) and gain_text in page
    assert "&lt;b&gt;past" in page and "<b>past" not in page
    assert '"<b>past"' in diagnosis.ontology


def test_cases_with_faults_advise_only_tables_with_the_same_faults(use_cases):
    def list_recommended(frame):
        items = pulcro.diagnose(frame, "y").summary["cases"]["recommendations"]
        return [item["method"] for item in items]

    use_cases(
        make_case("sound", {LABELS: -0.2, REPAIR: 0}),
        make_case("wrong labels", {LABELS: 3}, noise=0.15),
        make_case("wrong cells", {LABELS: -0.2, REPAIR: 3}, suggested_fraction=0.2),
    )
    assert list_recommended(FRAME) == []
    assert list_recommended(NOISY_FRAME) == ["labels.posterior"]
    sentinel_frame = FRAME.with_columns(FRAME["width"].set(pl.Series(IS_WRONG), 8888))
    assert list_recommended(sentinel_frame) == ["repair"]


def test_diagnosis_says_when_no_case_is_near(use_cases):
    use_cases(make_case(gains={ABOD: 3}, column_count=5000, kurtosis=1e4, noise=0.5))
    diagnosis = pulcro.diagnose(FRAME, "y")
    assert diagnosis.summary["cases"]["similar"] == []
    for text in (repr(diagnosis), html.render(diagnosis.summary)):
        assert "No past case is near this table" in text


def test_only_auto_mode_extends_the_case_file(use_cases, tmp_path):
    data_path, path = tmp_path / "plants.csv", tmp_path / "cases.json"
    FRAME.write_csv(data_path)
    arguments = ["clean", data_path, "--target", "y", "--out", tmp_path / "out", "--cases", path]
    arguments += ["--exclude", "labels", "repair", "--resources", "low"]
    assert "does not exist" in run_cli(*arguments, "--mode", "cases").err
    assert run_cli(*arguments).status == 0
    [case] = read_cases(path)
    steps = json.loads((tmp_path / "out" / "summary.json").read_text("utf-8"))["steps"]
    assert sorted((item.method, item.gain) for item in case.outcomes) == sorted(
        (step["method"], round(100 * step["gain"], 2)) for step in steps if step["interval"]
    )
    content = path.read_text("utf-8")
    assert not any(text in content for text in (*FRAME.columns[:-1], "clay", "north", "high"))
    assert run_cli(*arguments, "--mode", "cases").status == 0
    assert path.read_text("utf-8") == content
    summary = json.loads((tmp_path / "out" / "summary.json").read_text("utf-8"))
    assert summary["cases"]["similar"] == [{"table": "plants.csv", "similarity": 1, "credit": ""}]


def test_an_unusable_case_file_fails_before_the_data_is_read(tmp_path):
    (tmp_path / "table.csv").write_text("a,b\n1,2\n")
    for name, message in [
        ("table.csv", "not valid JSON"),
        ("absent/cases.json", "directory of the case file"),
        (".", "cannot be read"),
    ]:
        with pytest.raises(pulcro.PulcroError, match=message):
            pulcro.clean(tmp_path / "absent.csv", "y", cases=tmp_path / name)


def test_a_run_that_measures_nothing_says_so(tmp_path):
    write_cases(path := tmp_path / "cases.json", [])
    result = pulcro.clean(FRAME.head(20), "y", cases=path)
    assert "This run was not added to your cases. No gain was measured." in result.notices
    assert read_cases(path) == ()
