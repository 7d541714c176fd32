"""Which repairs are decisive, which are only suggested, and which missing values are kept."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import to_table
from scipy.stats import binomtest

import pulcro
from pulcro.algorithms.concentration import FALSE_POSITIVE_RATE, ConcentrationTest

ROW_COUNT = 400


def make_rng():
    return np.random.default_rng(0)


def make_heights():
    return make_rng().normal(170, 8, ROW_COUNT).round().astype(int)


def get_statuses(columns, name, **options):
    """Map each value of column `name` with a finding to its status, except reported outliers."""
    findings = pulcro.clean(pl.DataFrame(columns, strict=False), **options).findings
    findings = findings.drop_nulls("row").filter(
        (pl.col("kind") != "outlier") | (pl.col("status") != "reported"), column=name
    )
    return dict(findings["value", "status"].rows())


@given(st.integers(1, 40), st.integers(0, 40))
def test_a_cluster_is_significant_by_an_exact_binomial_test(inside_count, outside_count):
    groups = np.tile(["a", "b", "c", "d", "e"], ROW_COUNT // 5)
    selected = np.zeros(ROW_COUNT, bool)
    selected[make_rng().permutation(np.flatnonzero(groups == "a"))[:inside_count]] = True
    selected[make_rng().permutation(np.flatnonzero(groups != "a"))[:outside_count]] = True
    test = ConcentrationTest(to_table(pl.DataFrame({"group": groups})))
    p_value = min(
        binomtest(selected[groups == group].sum(), selected.sum(), 0.2, "greater").pvalue
        for group in "abcde"
    )
    if test.is_clustered("other", selected):
        assert p_value < FALSE_POSITIVE_RATE
    else:
        assert p_value > 1e-6


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (range(3, ROW_COUNT, 17), "applied"),  # scattered
        ([row for row in range(ROW_COUNT) if row % 100 in (3, 40, 77)], "suggested"),  # 3 towns
        ([3], "suggested"),  # an isolated outlier
        (range(0, ROW_COUNT, 40), "suggested"),  # all in one country
        (range(100, 110), "suggested"),  # all in one period
    ],
)
def test_only_scattered_scale_errors_are_decisive(rows, expected):
    heights = make_heights()
    heights[list(rows)] *= 1000
    countries = [f"country {chr(97 + row % 20) * 3}" for row in range(ROW_COUNT)]
    towns = np.arange(ROW_COUNT) % 100
    assert set(get_statuses({"x": heights, "in": countries, "town": towns}, "x").values()) == {
        expected
    }


def test_explicit_multiplier_is_not_a_scale_error():
    counts = [f"{height}K" for height in make_heights()]
    counts[3::37] = [text.replace("K", "M") for text in counts[3::37]]
    result = pulcro.clean(pl.DataFrame({"x": counts}), accept_above=0.05)
    assert result.cleaned["x"][3] == int(counts[3][:-1]) * 1_000_000


@pytest.mark.parametrize(
    ("code", "count", "expected"),
    [
        (-999, 1, "applied"),
        (9999, 8, "applied"),
        (9999, 1, "suggested"),
        (0, 8, "suggested"),
        (-1, 8, "suggested"),
    ],
)
def test_only_a_conventional_code_is_decisive(code, count, expected):
    heights = make_heights()
    heights[: 47 * count : 47] = code
    assert get_statuses({"height": heights}, "height") == {str(code): expected}


@pytest.mark.parametrize(
    ("canonical", "observed", "expected"),
    [
        ("Female", " Female", "applied"),
        ("Female", "FEMALE", "applied"),
        ("Marital", "Martial", "suggested"),
        ("Mercer", "Merced", "suggested"),
        ("s", "S", "suggested"),
        ("hid", "hId", "suggested"),
        ("Muller", "Müller", "suggested"),
    ],
)
def test_a_category_that_could_be_real_is_only_suggested(canonical, observed, expected):
    assert get_statuses({"x": [observed, *[canonical, "other"] * 100]}, "x") == {observed: expected}


def test_case_is_not_decisive_in_a_long_list_of_titles():
    titles = [f"Mix {first * 3} {second * 3}" for first in "abcdefgh" for second in "stuvw"]
    assert get_statuses({"x": [titles[0].upper(), *titles * 10]}, "x") == {
        "MIX AAA SSS": "suggested"
    }


@pytest.mark.parametrize(("shift", "class_count"), [(0, 2), (0.7, 3)])
def test_classes_are_merged_only_if_their_rows_are_indistinguishable(shift, class_count):
    labels = np.tile(["High", "High", "high", "Low"], ROW_COUNT // 2)
    x = make_rng().normal(size=len(labels)) + shift * (labels == "high")
    result = pulcro.clean(pl.DataFrame({"x": x, "y": labels}), "y", resources="low")
    assert result.cleaned["y"].n_unique() == class_count


def test_small_separable_class_is_not_merged():
    labels = ["polish"] * 4 + ["Polish", "Czech"] * 100
    x = make_rng().normal(size=len(labels)) + 30 * (np.arange(len(labels)) < 4)
    assert get_statuses({"x": x, "y": labels}, "y", target="y", holdout=0)["polish"] == "suggested"


@pytest.mark.parametrize(
    ("name", "value", "other"),
    [("gene", "null", "wild"), ("gene", "Nan", "Tak"), ("dialled", 999, 101), ("y", "N/A", "low")],
)
def test_a_marker_that_another_column_explains_stays(name, value, other):
    is_value = make_rng().random(ROW_COUNT) < 0.3
    values = [value if flag else other * (1 + row % 2) for row, flag in enumerate(is_value)]
    x = ["N/A", *(make_rng().normal(size=ROW_COUNT) + 9 * is_value).astype(str)[1:]]
    frame = pl.DataFrame({name: values, "x": x})
    result = pulcro.clean(frame, "y" if name == "y" else None, resources="low", holdout=0)
    assert result.cleaned[name].to_list() == result.train[name].to_list() == values


@pytest.mark.parametrize(
    ("checked_value", "deviating_value", "expected"), [("Yes", "No", "missing"), (1, 0, 0)]
)
def test_checkbox_is_detected_despite_one_deviating_value(checked_value, deviating_value, expected):
    answers = [
        deviating_value,
        *(checked_value if draw < 0.7 else None for draw in make_rng().random(ROW_COUNT - 1)),
    ]
    frame = pl.DataFrame({"box": answers, "x": make_heights()})
    assert set(pulcro.clean(frame).train["box"].filter(frame["box"].is_null())) == {expected}


@pytest.mark.parametrize(
    ("name", "codes"),
    [
        ("store_id", [11, 250, 907]),
        ("sku", [10442, 52117, 90310]),
        ("month", [202311, 202312, 202401, 202402]),
        ("ship_date", [20231130, 20231201, 20240105]),
    ],
)
def test_code_column_is_never_averaged_or_reformatted(name, codes):
    values = pl.Series(make_rng().choice(codes, ROW_COUNT)).scatter(range(0, ROW_COUNT, 23), None)
    frame = pl.DataFrame({name: values.cast(pl.String), "x": make_heights()})
    result = pulcro.clean(frame)
    assert result.cleaned[name].cast(pl.String).equals(frame[name])
    assert set(result.train[name].drop_nulls().cast(pl.Int64)) == set(codes)


def test_a_letter_after_a_house_number_is_no_multiplier():
    numbers = ["12K", "7M", *map(str, make_rng().integers(1, 300, ROW_COUNT))]
    assert get_statuses({"x": numbers}, "x") == {"12K": "reported", "7M": "reported"}


def test_variants_of_rare_name_are_not_stored():
    names = ["Zed Quill", "zed quill", "ZED QUILL", *["Ann Lee", "Bo Ray"] * 50]
    result = pulcro.clean(pl.DataFrame({"x": names, "size": range(50, 153)}))
    assert "quill" not in (repr(result.recipe.pipeline) + result.knowledge).lower()


def test_a_follow_up_question_keeps_its_missing_values_in_every_table():
    smokes = make_rng().random(ROW_COUNT) < 0.7
    frame = pl.DataFrame(
        {
            "smokes": np.where(smokes, "yes", "no"),
            "brand": make_rng().choice(["red", "blue"], ROW_COUNT),
            "per_day": make_rng().integers(1, 30, ROW_COUNT),
            "ticked": np.ones(ROW_COUNT, int),
        }
    ).with_columns(pl.when(pl.col("smokes") == "yes").then(pl.exclude("smokes")))
    result = pulcro.clean(frame)
    assert result.cleaned.equals(frame)
    skipped_rows = result.train.filter(smokes="no")
    assert (set(skipped_rows["brand"]), set(skipped_rows["ticked"])) == ({"missing"}, {0})
    assert set(skipped_rows["per_day_missing"]) == {1}


def test_a_mostly_empty_number_gets_an_indicator():
    heights = pl.Series(make_heights()).set(pl.Series(make_rng().random(ROW_COUNT) < 0.8), None)
    result = pulcro.clean(pl.DataFrame({"x": heights, "other": make_rng().random(ROW_COUNT)}))
    assert result.train["x_missing"].to_list() == heights.is_null().cast(int).to_list()


@pytest.mark.parametrize(("missing_count", "is_imputed"), [(3, True), (150, False)])
def test_dependency_imputes_cleaned_table_only_if_missing_at_random(missing_count, is_imputed):
    numbers = make_rng().integers(0, 12, ROW_COUNT)
    provinces = pl.Series([f"province {chr(97 + number // 3) * 3}" for number in numbers])
    frame = pl.DataFrame(
        {
            "district": [f"district {chr(97 + number) * 3}" for number in numbers],
            "province": provinces.clone().scatter(range(missing_count), None),
        }
    )
    expected = provinces if is_imputed else frame["province"]
    assert pulcro.clean(frame).cleaned["province"].to_list() == expected.to_list()


@pytest.mark.parametrize(("metric", "is_tried"), [(None, False), ("balanced_accuracy", True)])
def test_resampling_is_tried_only_for_a_thresholded_metric(metric, is_tried):
    x = make_rng().normal(size=(ROW_COUNT, 2))
    frame = pl.DataFrame({"a": x[:, 0], "b": x[:, 1], "y": x[:, 0] + np.sin(99 * x[:, 1]) > 1.3})
    steps = pulcro.clean(frame, "y", metric=metric, resources="low").summary["steps"]
    assert any(step["method"].startswith("balance.") for step in steps) == is_tried


def test_helpful_suggestions_apply_to_train_but_not_cleaned():
    heights = make_heights()
    observed = np.where(np.arange(ROW_COUNT) % 12 == 0, 0, heights)
    frame = pl.DataFrame(
        {
            "height": observed,
            "x": make_rng().random(ROW_COUNT),
            "y": heights + make_rng().normal(0, 3, ROW_COUNT),
        }
    )
    result = pulcro.clean(frame, "y", model="linear")
    assert result.cleaned["height"].equals(frame["height"])
    assert result.train["height"].min() > 0
