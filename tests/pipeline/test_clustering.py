"""`task="clustering"`, with scikit-learn's k-means and adjusted Rand index as oracles."""

import json
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from samples import run_cli, to_table
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline

import pulcro
from pulcro import steps
from pulcro.evaluation import stability
from pulcro.evaluation.stability_search import StabilityFolds
from pulcro.recipe.plan import make_step
from pulcro.report import html

pytestmark = pytest.mark.filterwarnings("ignore::pulcro.PulcroWarning")
ROW_COUNT = 240
LABELS = np.arange(ROW_COUNT) % 3
NOISE_NAMES = [f"noise{index}" for index in range(8)]


def make_clusters():
    """Return three clusters in `width`, `depth` and `soil`, among noise columns."""
    rng = np.random.default_rng(1)
    width = (50 + 10 * np.array([0, 4, 2])[LABELS] + rng.normal(0, 6, ROW_COUNT)).round(1)
    return pl.DataFrame(
        {
            "plot_id": [f"P{index:04}" for index in range(ROW_COUNT)],
            "width": width,
            "width_inches": (width / 2.54).round(2),
            "depth": (9 + np.array([0, 0, 4])[LABELS] + rng.normal(0, 0.6, ROW_COUNT)).round(2),
            "soil": np.array(["clay", "loam", "sand"])[
                (LABELS + (rng.random(ROW_COUNT) < 0.3)) % 3
            ],
            **{name: rng.normal(20, 3, ROW_COUNT).round(2) for name in NOISE_NAMES},
        }
    )


def make_dirty_clusters():
    cells = make_clusters().cast(pl.String).to_dict(as_series=False)
    for row in range(0, 60, 10):
        cells["depth"][row], cells["depth"][row + 1] = "-999", None
        cells["soil"][row + 2] = cells["soil"][row + 2].upper() + " "
    cells["depth"][100] = str(float(cells["depth"][100]) * 1000)
    return pl.DataFrame(cells)


@cache
def get_result():
    return pulcro.clean(make_dirty_clusters(), task="clustering", jobs=1)


def score_kmeans(points):
    return adjusted_rand_score(LABELS, KMeans(3, n_init=5, random_state=0).fit_predict(points))


def test_kmeans_recovers_the_clusters_from_every_row():
    result = get_result()
    assert result.test is None
    assert result.train.columns[0] in ("width", "width_inches")
    assert result.train.columns[1:] == ["depth", "soil_clay", "soil_loam", "soil_sand"]
    assert result.train["depth"].std(ddof=0) == pytest.approx(1)
    assert score_kmeans(result.train.to_numpy()) > 0.9
    assert result.summary["clustering"]["interval"][0] > 0
    assert result.summary["clustering"]["clusters"] == 3


def test_cleaned_table_equals_that_of_a_run_without_a_task():
    assert_frame_equal(get_result().cleaned, pulcro.clean(make_dirty_clusters()).cleaned)


def test_plan_and_recipe_reproduce_the_training_set(tmp_path):
    result = get_result()
    result.save(tmp_path / "first")
    make_dirty_clusters().write_csv(data_path := tmp_path / "plots.csv")
    options = "--task", "clustering", "--plan", tmp_path / "first/plan.toml"
    completed = run_cli("clean", data_path, *options, "--out", tmp_path / "second")
    assert "more stable after cleaning" in completed.out
    assert_frame_equal(pl.read_csv(tmp_path / "second/train.csv"), result.train)
    recipe = pulcro.load(tmp_path / "first/recipe.pulcro")
    assert_frame_equal(recipe.apply(data_path), result.train)
    assert recipe.validate(make_dirty_clusters()).passed
    assert not recipe.validate(make_clusters().with_columns(pl.col("depth") * 100)).passed
    new_row = make_clusters().head(1).with_columns(depth=pl.lit("deep"), soil=pl.lit("peat"))
    assert np.isfinite(recipe.apply(new_row).to_numpy()).all()


def test_report_shows_the_same_rows_before_and_after():
    summary = get_result().summary
    projections = summary["clustering"]["projections"]
    assert len(projections["before"]["x"]) == len(projections["after"]["y"]) == ROW_COUNT
    assert adjusted_rand_score(LABELS, projections["labels"]) > 0.9
    page = html.render(json.loads(json.dumps(summary)))
    assert page.count('class="dots cluster') == 2 * 3
    assert "Effect on the test score" not in page


def test_no_step_is_fitted_on_the_rows_that_score_it(monkeypatch):
    scored_states, from_state = [], stability.Points.from_state

    def record_state(state):
        scored_states.append(state)
        return from_state(state)

    monkeypatch.setattr(stability.Points, "from_state", record_state)
    frame = make_clusters().select("width", "depth", "noise0")
    frame[5, "width"] = None
    pulcro.clean(frame, task="clustering", jobs=1)
    *fold_states, final_state = scored_states
    assert fold_states
    for state in scored_states:
        assert state.results[0].step.key == "impute.best"
        assert set(state.train.ids).isdisjoint(state.held_out.ids)
    for state in fold_states:
        assert set(final_state.held_out.ids).isdisjoint([*state.train.ids, *state.held_out.ids])


def test_table_cleaner_ignores_labels():
    frame = make_clusters().to_pandas()
    cleaner = pulcro.TableCleaner(task="clustering", mode="rules")
    labels = make_pipeline(cleaner, KMeans(3, n_init=5, random_state=0)).fit_predict(frame, LABELS)
    assert adjusted_rand_score(LABELS, labels) > 0.9
    assert cleaner.recipe_.pipeline.task == "clustering"


def test_output_is_numeric_and_complete_with_every_type_and_role():
    frame = make_clusters().drop(NOISE_NAMES).head(60).to_pandas()
    frame["sown"] = (
        pd.Series(pd.date_range("2024-01-01", periods=60)).sample(frac=1, random_state=0).to_numpy()
    )
    frame.loc[3, "sown"], frame["recorded"] = None, frame["sown"].sort_values().to_numpy()
    frame["note"] = [f"the gardener wrote note number {index * 7919}" for index in range(60)]
    frame["site"], frame["label"] = ["east", "west"] * 30, LABELS[:60]
    knowledge = {"columns": {"label": {"role": "target"}}}
    train = pulcro.clean(frame, task="clustering", group="site", knowledge=knowledge).train
    assert np.isfinite(train.to_numpy(float)).all()
    assert {name.partition("_")[0] for name in train} == {"width", "depth", "soil", "sown"}


def test_kept_and_unimputed_columns_get_a_notice():
    frame = make_dirty_clusters().drop(NOISE_NAMES).head(60)
    result = pulcro.clean(frame, task="clustering", keep="plot_id", impute="none")
    assert result.train["plot_id"].equals(frame["plot_id"])
    assert any('"plot_id" and "depth"' in notice for notice in result.summary["notices"])


@pytest.mark.parametrize("task", ["clustering", "association"])
@pytest.mark.parametrize(
    ("options", "message"),
    [({"target": "soil"}, "has no target. Omit --target"), ({"model": "knn"}, "omit --model")],
)
def test_supervised_options_are_errors(task, options, message):
    with pytest.raises(pulcro.PulcroError, match=message):
        pulcro.clean(make_clusters().head(9), task=task, **options)


@settings(max_examples=20)
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=5, max_size=30))
def test_adjusted_rand_index_matches_scikit_learn(pairs):
    first_labels, second_labels = np.array(pairs).T
    is_trivial = len(set(first_labels)) == len(set(second_labels)) == 1
    expected = 0 if is_trivial else adjusted_rand_score(first_labels, second_labels)
    actual = stability.compute_adjusted_rand_index(first_labels, second_labels)
    assert actual == pytest.approx(expected)


def test_dropping_rows_is_no_gain():
    sample = to_table(make_clusters().drop("plot_id"))
    step = make_step({"method": "outliers.lof", "reach": 0.1})
    (trial,) = StabilityFolds.from_table(sample, 0).evaluate_candidates([(step,)])
    assert trial.gain is not None
    assert not trial.is_selected


def test_clipping_spares_a_tail_that_may_be_a_cluster():
    frame = pl.DataFrame({"size": [*np.linspace(0, 1, 180), *[20.0] * 10, *[40.0] * 9, 9000]})
    clipped = steps.OutliersClip(max_fraction=0.02).fit_transform(frame)["size"]
    assert clipped[180:].to_list() == [20] * 10 + [40] * 10


def test_noise_filter_keeps_an_independent_column_with_two_modes():
    rng = np.random.default_rng(0)
    frame = pl.DataFrame(
        {
            "two_modes": rng.normal(0, 1, 400) + 6 * (rng.random(400) < 0.3),
            "uniform": rng.random(400),
            "skewed": rng.lognormal(size=400),
        }
    )
    assert steps.FeaturesNoise().fit_transform(frame).columns == ["two_modes"]


@pytest.mark.parametrize("sign", [1, -1])
def test_log_scale_removes_skew_and_keeps_order(sign):
    rng = np.random.default_rng(0)
    frame = pl.DataFrame({"spend": sign * rng.lognormal(3, 1.5, 500), "age": rng.random(500)})
    scaled = steps.TransformLog().fit_transform(frame)
    assert abs(scaled["spend"].skew()) < 1 < abs(frame["spend"].skew())
    assert scaled["spend"].arg_sort().equals(frame["spend"].arg_sort())
    assert scaled["age"].equals(frame["age"])


def test_flags_and_categories_are_equally_far_apart():
    frame = pl.DataFrame({"flag": [0] * 97 + [5] * 3, "kind": ["a"] * 97 + ["b"] * 3})
    points = steps.TransformEuclidean().fit_transform(frame).to_numpy()
    assert (points[0] - points[-1]) ** 2 == pytest.approx([2, 1, 1])
    frame[1, "flag"] = 2  # as if imputed
    flags = steps.TransformEuclidean().fit_transform(frame)["flag"]
    assert (flags[0] - flags[-1]) ** 2 == pytest.approx(2, rel=0.1)
