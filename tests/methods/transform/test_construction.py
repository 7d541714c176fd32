"""The feature construction steps, against scikit-learn, NumPy and the standard library."""

import json
import zipfile
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import combinations

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import to_table
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import Ridge
from sklearn.preprocessing import TargetEncoder, normalize

from pulcro import PulcroError, load, steps
from pulcro.core import splits
from pulcro.core.columns import SUPERVISED_TASKS, ColumnKind, Role, Task
from pulcro.distributed.cross_fitted_steps import CrossFittedStep
from pulcro.methods import get_method
from pulcro.methods.transform.strings import build_ngram_matrix
from pulcro.recipe.fitted_pipeline import FittedPipeline
from pulcro.recipe.runner import PipelineState
from pulcro.recipe.serialization import save_pipeline
from pulcro.tables.raw_table import ReadOptions

WORDS = ["red", "white", "wild", "climbing", "dwarf", "rose", "tulip", "fern", "ivy", "moss"]
PHRASES = st.lists(st.text("abé日", min_size=2, max_size=6), min_size=1, max_size=3).map(" ".join)


def run_steps(table, *names, **parameters):
    state = PipelineState.from_split(table, table.take(table.ids[:0]), 0)
    return state.run_steps(get_method(f"transform.{name}")(**parameters) for name in names)


def encode_strings(name, strings, **parameters):
    """Return the features of one column of `strings` by name, without type inference."""
    table = to_table(pl.DataFrame({"x": ["a"] * len(strings)}))
    table = table.with_values({"x": pl.Series(strings, dtype=pl.String)})
    return run_steps(table, name, **parameters).train.to_frame().to_dict(as_series=False)


def make_plants(row_count=200, task=Task.REGRESSION):
    rng = np.random.default_rng(0)
    names = [" ".join(rng.choice(WORDS, 2)) for _ in range(row_count)]
    size = rng.normal(size=row_count)
    y = size + 2 * np.char.startswith(names, "w") + rng.normal(size=row_count)
    y = y if task is Task.REGRESSION else np.digitize(y, [0, 1.5])
    return to_table(pl.DataFrame({"name": names, "size": size, "y": y}), "y", task)


def test_date_features_match_the_standard_library():
    starts = [datetime(2024, 1, 1, tzinfo=UTC) + timedelta(hours=271 * n) for n in range(40)]
    ends = [start + timedelta(hours=6 * n) for n, start in enumerate(starts)]
    table = to_table(pl.DataFrame({"start": starts, "end": ends}))
    train = run_steps(table, "elapsed", "date_cycles", "date_differences", keep_source=True).train
    expected = {
        "start_elapsed_days": [start.timestamp() / 86_400 for start in starts],
        "end_minus_start_days": np.arange(40) / 4,
        "start_day_sin": [np.sin(2 * np.pi * start.hour / 24) for start in starts],
        "start_week_cos": [np.cos(2 * np.pi * (s.weekday() + s.hour / 24) / 7) for s in starts],
    }
    for name, values in expected.items():
        np.testing.assert_allclose(train[name], values, atol=1e-6)
    year_fractions = np.array([start.timetuple().tm_yday for start in starts]) / 366
    np.testing.assert_allclose(
        train["start_year_sin"], np.sin(2 * np.pi * year_fractions), atol=0.04
    )


def test_missing_date_gets_the_median_and_one_indicator():
    table = to_table(pl.DataFrame({"sown": ["1970-01-02", None, "1970-01-04", "1970-01-21"]}))
    train = run_steps(table, "date_parts", "elapsed", keep_source=True, fill_missing=True).train
    assert train["sown_elapsed_days"].to_list() == [1, 3, 3, 20]
    assert train["sown_day"].to_list() == [2, 4, 4, 21]
    assert [name for name in train.columns if "missing" in name] == ["sown_elapsed_days_missing"]
    assert train["sown_elapsed_days_missing"].to_list() == [0, 1, 0, 0]


def test_time_of_day_reads_both_clocks():
    times = ["12:30 AM", "12:00pm", "23:45:36", "7:15", "missing"]
    assert encode_strings("time_of_day", times) == {"x_hours": [0.5, 12, 23.76, 7.25, None]}
    assert list(encode_strings("time_of_day", [*times, "noon"])) == ["x"]


@pytest.mark.parametrize(
    ("strings", "expected"),
    [
        (
            ["1,250 kg, 5 kW", "7kW 900KG", "3,5 kg", "9 kW", None],
            {"x_kg": [1250, 900, 3.5, None, None], "x_kw": [5, 7, None, 9, None]},
        ),
        (
            ["Ages 5-12", "Ages 6-14", "Ages 8-9", "Ages 4+"],
            {"x_number_1": [5, 6, 8, 4], "x_number_2": [12, 14, 9, None]},
        ),
        (["5% off", "10% off", "15 % off"], {"x_percent": [5, 10, 15]}),
    ],
)
def test_quantities_are_extracted_by_unit_and_position(strings, expected):
    assert encode_strings("quantities", strings) == expected


@pytest.mark.parametrize("format_list", ["; ".join, "|".join, ",".join, str])
def test_options_match_set_membership(format_list):
    lists = [
        list(items) for size in (1, 2, 3) for items in combinations(["tv", "tv box", "2"], size)
    ]
    expected = {f"x_has_{item}": [int(item in items) for items in lists] for item in lists[-1]}
    actual = encode_strings("options", [format_list(items) for items in lists])
    assert actual == expected | {"x_count": list(map(len, lists))}


def test_names_with_a_comma_are_not_options():
    assert list(encode_strings("options", [f"Surname{n}, Ann" for n in range(30)])) == ["x"]


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.lists(PHRASES, min_size=1, max_size=5))
def test_ngram_similarities_match_scikit_learn(strings):
    vectorizer = CountVectorizer(analyzer="char_wb", ngram_range=(3, 4), binary=True)
    expected, actual = (
        normalize(vectorizer.fit_transform(strings)),
        build_ngram_matrix(pl.Series(strings)),
    )
    np.testing.assert_allclose((actual @ actual.T).toarray(), (expected @ expected.T).toarray())


def test_ngram_components_match_the_exact_singular_values():
    table = make_plants()
    train = run_steps(table, "ngrams", components=4).train
    actual = np.linalg.norm(train.to_matrix(f"name_ngrams_{n}" for n in range(1, 5)), axis=0)
    matrix = build_ngram_matrix(table["name"])
    expected = np.linalg.svd(matrix[:, np.unique(matrix.indices)].toarray(), compute_uv=False)
    np.testing.assert_allclose(actual, expected[:4], rtol=1e-3)


@pytest.mark.parametrize("task", sorted(SUPERVISED_TASKS))
def test_plain_target_encoding_matches_scikit_learn(task):
    table = make_plants(task=task)
    table = table.with_values({"name": table["name"].str.head(2)})
    state = run_steps(table, "target", ngrams=False, residuals=False)
    actual = state.fitted_steps[0].transform(table).drop_columns(["size", "y"]).to_frame()
    X, y = table["name"].to_numpy()[:, None], table.labels.to_numpy()
    oracle = TargetEncoder(smooth=5).fit(X, y)
    np.testing.assert_allclose(actual, oracle.transform(X) - oracle.target_mean_, atol=1e-5)


def test_ngram_target_encoding_matches_exact_ridge_regression():
    table = make_plants()
    actual = run_steps(table, "target").fitted_steps[0].transform(table)["name_target"]
    ngrams = build_ngram_matrix(table["name"])
    indicators = table["name"].to_dummies().to_numpy()
    X = np.hstack(
        [
            indicators[:, indicators.sum(0) >= 3],
            1.3 * ngrams[:, np.unique(ngrams.indices)].toarray(),
        ]
    )
    y = table.labels.to_numpy()
    expected = Ridge(5, fit_intercept=False).fit(X, y - y.mean()).predict(X)
    np.testing.assert_allclose(actual, expected, atol=0.05)


@pytest.mark.parametrize("role", [None, Role.GROUP, Role.TIME])
@pytest.mark.parametrize("task", sorted(SUPERVISED_TASKS))
def test_training_encoding_ignores_the_labels_of_its_own_split_group(task, role):
    table = make_plants(task=task)
    is_changed = table.ids == 7
    if role:
        table = table.with_values({"visit": pl.Series(table.ids // 10)}).with_column(
            "visit", role=role
        )
        table = replace(table, split_constraints=splits.find_split_constraints(table))
        is_changed = table.ids < 10
    labels = table.labels.to_numpy()
    other_labels = np.where(
        is_changed, labels + 50 if task is Task.REGRESSION else (labels + 1) % 3, labels
    )
    first, second = (
        run_steps(table.with_values({"y": pl.Series(y)}), "target")
        .train.drop_columns(["y"])
        .to_frame()
        .to_numpy()
        for y in (labels, other_labels)
    )
    np.testing.assert_allclose(first[is_changed], second[is_changed], atol=1e-12)
    assert not np.allclose(first, second)


def test_single_category_column_gets_informative_training_values():
    """Rows with equal features usually share a fold, which here would hide every category."""
    X, y = pl.DataFrame({"soil": ["clay", "sand"] * 30}), np.array([0, 1] * 30)
    encoded = steps.TransformTarget().fit_transform(X, y)["soil_target"]
    assert ((encoded > 0).to_numpy() == y).all()


def test_target_encoding_refuses_added_rows():
    with pytest.raises(PulcroError, match="cannot follow a step that adds rows"):
        run_steps(replace(make_plants(), source_row_count=150), "target")


def test_partition_gets_out_of_fold_values_for_its_sampled_rows():
    table = make_plants()
    sample = replace(table.take(table.ids[::2]), ids=np.arange(100))
    state = run_steps(sample, "target")
    fitted = state.fitted_steps[0]
    partition = replace(table.take(table.ids[100:]), ids=np.arange(100))
    step = CrossFittedStep(fitted.step, fitted.state, table.ids[::2], row_offset=100)
    actual = step.transform_training(partition)["name_target"]
    assert actual[::2].equals(state.train["name_target"][50:])
    assert actual[1::2].equals(fitted.transform(partition)["name_target"][1::2])


def test_recipe_holds_no_rare_value_and_replays(tmp_path):
    table = make_plants()
    rare_value = "quixotz; 17zorks"
    names = table["name"].str.replace(" ", "; ") + pl.Series(table.ids % 5).cast(pl.String) + "cm"
    table = table.with_values({"name": names.scatter([0, 1], rare_value)})
    table = table.with_column("name", kind=ColumnKind.TEXT)
    methods = "target", "ngrams", "frequency", "quantities", "options"
    state = run_steps(table, *methods, columns=("name",), keep_source=True)
    save_pipeline(
        FittedPipeline.from_state(state, table, ReadOptions()), path := tmp_path / "recipe"
    )
    text = zipfile.Path(path, "recipe.json").read_text(encoding="utf-8")
    assert not any(word in text for word in ("quixotz", "zorks", "out_of_fold"))
    rare_buckets = set(build_ngram_matrix(pl.Series(["quixotz"])).indices)
    for step in json.loads(text)["steps"][:2]:
        assert rare_buckets.isdisjoint(step["state"][0]["encoder"]["buckets"])
    for fitted, loaded in zip(state.fitted_steps, load(path).pipeline.steps, strict=True):
        assert loaded.transform(table).to_frame().equals(fitted.transform(table).to_frame())
