import numpy as np
import polars as pl
import pytest
from diagnosis.test_identifiers import (
    CASES_DIRECTORY,
    draw_edge_case_table,
    load_public_table,
    load_table,
    make_dates,
    make_rng,
    make_table,
)
from hypothesis import given
from sklearn import datasets

from pulcro.core.columns import ColumnKind, Task
from pulcro.diagnosis.leaks import find_leaks

ROW_COUNT = 1000


def get_leak_certainty(table):
    return {"+".join(leak.columns): leak.certain for leak in find_leaks(table)}


def find_classification_leaks(columns):
    return get_leak_certainty(make_table(columns, Task.CLASSIFICATION))


def find_regression_leaks(columns):
    return get_leak_certainty(make_table(columns, Task.REGRESSION))


def make_features(rng, rows=ROW_COUNT, count=6):
    """Return independent features, and a score that they partly explain."""
    columns = {f"x{k}": rng.normal(size=rows) for k in range(count)}
    return columns, columns["x0"] + columns["x1"] + rng.normal(size=rows)


def bin_by_quantiles(score, fractions):
    return np.searchsorted(np.quantile(score, np.cumsum(fractions)[:-1]), score)


def add_label_noise(rng, y, rate):
    class_count = y.max() + 1
    return np.where(
        rng.random(len(y)) < rate, (y + rng.integers(1, class_count, len(y))) % class_count, y
    )


def corrupt_values(rng, values, missing_rate=0.05, error_rate=0.02):
    uniform = rng.random(len(values))
    values = np.where(uniform < error_rate, rng.choice([-999, 1000], len(values)) * values, values)
    return np.where(uniform > 1 - missing_rate, np.nan, values)


@pytest.mark.parametrize("fractions", [[0.5] * 2, [0.985, 0.015], [0.2] * 5, [0.01] * 100])
def test_relabeled_copy_with_missing_values_is_certain(fractions):
    rng = make_rng()
    columns, score = make_features(rng)
    y = bin_by_quantiles(score, fractions)
    copy = pl.Series(rng.permutation(len(fractions))[y]).cast(pl.String)
    copy = copy.scatter(rng.choice(ROW_COUNT, 40, replace=False), None)
    assert find_classification_leaks(columns | {"c": copy, "y": y}) == {"c": True}


def test_finds_copy_of_rare_class_in_large_table():
    rng, rows = make_rng(), 200_000
    y = (rng.random(rows) < 0.0003).astype(int)
    columns = {"x": rng.random(rows), "rare": (rng.random(rows) < 0.0003).astype(int)}
    assert find_classification_leaks(columns | {"c": 1 - y, "y": y}) == {"c": True}


@pytest.mark.parametrize("fractions", [[0.5] * 2, [0.9, 0.1], [0.25] * 4])
@pytest.mark.parametrize(("noise_rate", "certain"), [(0.007, True), (0.04, False), (0.15, False)])
def test_finds_copy_under_label_noise(fractions, noise_rate, certain):
    rng = make_rng()
    columns, score = make_features(rng, 2000)
    y = bin_by_quantiles(score, fractions)
    assert find_classification_leaks(
        columns | {"c": y, "y": add_label_noise(rng, y, noise_rate)}
    ) == {"c": certain}


def test_copy_with_rare_values_is_certain():
    rng = make_rng()
    columns, score = make_features(rng)
    y = bin_by_quantiles(score, [0.6, 0.4])
    copy = np.where(rng.random(ROW_COUNT) < 0.04, rng.integers(5, 99, ROW_COUNT), y)
    assert find_classification_leaks(columns | {"c": copy, "y": y}) == {"c": True}


@pytest.mark.parametrize("fractions", [[0.5] * 2, [0.95, 0.05], [0.25] * 4])
@pytest.mark.parametrize("transform", [np.exp, np.negative, np.round, lambda v: v * 1e300])
def test_threshold_is_certain(fractions, transform):
    rng = make_rng()
    columns, score = make_features(rng)
    values = transform(score)
    y = bin_by_quantiles(values / np.abs(values).max(), fractions)
    assert find_classification_leaks(
        columns | {"s": corrupt_values(rng, values, error_rate=0), "y": y}
    ) == {"s": True}


def test_finds_threshold_with_corrupted_cells():
    rng = make_rng()
    columns, score = make_features(rng)
    leaks = find_classification_leaks(
        columns | {"s": corrupt_values(rng, score + 10), "y": bin_by_quantiles(score, [0.5] * 2)}
    )
    assert leaks == {"s": True}


def test_threshold_is_suspected_under_label_noise():
    rng = make_rng()
    columns, score = make_features(rng)
    y = add_label_noise(rng, bin_by_quantiles(score, [0.5] * 2), 0.15)
    assert find_classification_leaks(columns | {"s": score, "y": y}) == {"s": False}


def test_value_nonzero_for_one_class_is_certain():
    rng = make_rng()
    columns, score = make_features(rng)
    y = bin_by_quantiles(score, [0.8, 0.2])
    assert find_classification_leaks(
        columns | {"r": y * rng.uniform(50, 90, ROW_COUNT), "y": y}
    ) == {"r": True}


@pytest.mark.parametrize("rows", [20, 100, 1000])
@pytest.mark.parametrize("separation", [5, 7, 20])
def test_separable_classes_are_not_certain_leak(rows, separation):
    rng = make_rng()
    y = np.arange(rows) % 2
    leaks = find_classification_leaks(
        {"m": y * separation + rng.normal(size=rows), "x": rng.random(rows), "y": y}
    )
    assert not any(leaks.values())


@pytest.mark.parametrize("kind", [ColumnKind.CATEGORY, ColumnKind.TEXT, ColumnKind.DATE])
def test_column_missing_for_one_class_is_suspected(kind):
    columns, score = make_features(make_rng())
    y = bin_by_quantiles(score, [0.9, 0.1])
    cells = (
        make_dates(range(ROW_COUNT))
        if kind is ColumnKind.DATE
        else [f"note {k}" for k in range(ROW_COUNT)]
    )
    columns["c"] = [cell if label else None for cell, label in zip(cells, y, strict=True)]
    table = make_table(columns | {"y": y}, Task.CLASSIFICATION).with_column("c", kind=kind)
    (leak,) = find_leaks(table)
    assert (leak.columns, leak.certain) == (("c",), False)
    assert "missing" in leak.reason


@pytest.mark.parametrize("rows", [40, 300, 3000])
@pytest.mark.parametrize("fractions", [[0.5] * 2, [0.9, 0.1], [1 / 3] * 3])
def test_ignores_strong_and_high_cardinality_features(rows, fractions):
    rng = make_rng()
    columns, _ = make_features(rng, rows)
    score = 2 * columns["x0"] + 0.6 * columns["x1"] + rng.normal(0, 0.9, rows)
    columns["flag"] = bin_by_quantiles(columns["x0"], fractions)
    columns["many"] = rng.integers(0, rows, rows).astype(str)
    assert not find_classification_leaks(columns | {"y": bin_by_quantiles(score, fractions)})
    assert not find_regression_leaks(columns | {"y": score})


FORMULAS = {
    "copy": ("a", lambda a, b, c: a),
    "rescaled": ("a", lambda a, b, c: 1.8 * a + 32),
    "rounded": ("a", lambda a, b, c: (a / 5).round() * 5),
    "logged": ("a", lambda a, b, c: np.log(a).round(4)),
    "exponential": ("a", lambda a, b, c: np.expm1(a / 20)),
    "huge": ("a", lambda a, b, c: a * 1e300),
    "sum": ("a+b+c", lambda a, b, c: a + b + c),
    "difference": ("a+b", lambda a, b, c: a - b),
    "weighted": ("a+b+c", lambda a, b, c: (0.2 * a - 3 * b + 0.5 * c + 7).round(2)),
    "mean": ("a+b+c", lambda a, b, c: ((a + b + c) / 3).round()),
    "product": ("a+b", lambda a, b, c: (a * b).round(2)),
    "ratio": ("a+c", lambda a, b, c: (1e4 * a / c**2).round(1)),
    "product and sum": ("a+b+c", lambda a, b, c: a * b + c),
}


@pytest.mark.parametrize("dirty", [False, True])
@pytest.mark.parametrize("formula", FORMULAS)
def test_formulas_are_certain_and_minimal(formula, dirty):
    names, compute_target = FORMULAS[formula]
    rng = make_rng()
    columns, score = make_features(rng)
    operands = {
        "a": (40 * np.exp(score / 5)).round(2),
        "b": rng.integers(1, 30, ROW_COUNT),
        "c": rng.uniform(100, 200, ROW_COUNT).round(1),
    }
    y = compute_target(**operands)
    columns |= operands
    if dirty:
        columns = {name: corrupt_values(rng, values) for name, values in columns.items()}
    assert find_regression_leaks(columns | {"y": y}) == {names: True}


@pytest.mark.parametrize("transform", [np.log, np.log1p, np.sqrt, lambda y: y.round(-1), np.round])
def test_transformed_target_is_certain(transform):
    columns, score = make_features(make_rng())
    y = (200 * np.exp(score / 4)).round(2)
    assert find_regression_leaks(columns | {"c": transform(y).round(3), "y": y}) == {"c": True}


def test_finds_duration_between_uncorrelated_dates():
    rng = make_rng()
    start, y = rng.integers(0, 3000, ROW_COUNT), rng.integers(1, 15, ROW_COUNT)
    columns = make_features(rng, count=25)[0] | {
        "in": make_dates(start),
        "out": make_dates(start + y),
    }
    assert find_regression_leaks(columns | {"y": y}) == {"in+out": True}


def test_finds_difference_despite_near_copy():
    rng = make_rng()
    columns, y = make_features(rng)
    offset = rng.uniform(0, 5, ROW_COUNT)
    columns |= {"near": y + rng.normal(0, 0.1, ROW_COUNT), "a": y + offset, "b": offset}
    assert find_regression_leaks(columns | {"y": y}) == {"a+b": True, "near": False}


def test_finds_sum_of_twelve_columns():
    rng = make_rng()
    months = {f"m{k}": rng.poisson(20, ROW_COUNT) for k in range(12)}
    assert find_regression_leaks(make_features(rng)[0] | months | {"y": sum(months.values())}) == {
        "+".join(months): True
    }


def test_sum_is_suspected_under_target_noise():
    rng = make_rng()
    columns, _ = make_features(rng)
    y = (columns["x2"] + columns["x3"] + 9) * np.where(rng.random(ROW_COUNT) < 0.15, 10, 1)
    assert find_regression_leaks(columns | {"y": y}) == {"x2+x3": False}


def test_finds_multiple_leaks():
    columns, _ = make_features(make_rng())
    y = columns["x2"] + columns["x3"]
    assert find_regression_leaks(columns | {"c": 2 * y, "y": y}) == {"c": True, "x2+x3": True}


def test_finds_sum_with_more_columns_than_rows():
    columns, _ = make_features(make_rng(), 80, 500)
    assert find_regression_leaks(columns | {"y": columns["x7"] + columns["x400"]}) == {
        "x7+x400": True
    }


def test_sparse_target_leaks_only_through_summands():
    rng = make_rng()
    a, b = (rng.exponential(50, ROW_COUNT).round() * (rng.random(ROW_COUNT) < 0.06) for _ in "ab")
    assert not find_regression_leaks(make_features(rng)[0] | {"a": a, "y": b})
    assert find_regression_leaks(make_features(rng)[0] | {"a": a, "b": b, "y": a + b}) == {
        "a+b": True
    }


def test_near_copy_and_binned_target_are_suspected():
    rng = make_rng()
    columns, y = make_features(rng)
    columns |= {
        "near": y + rng.normal(0, 0.15, ROW_COUNT),
        "band": bin_by_quantiles(y, [1 / 3] * 3).astype(str),
    }
    assert find_regression_leaks(columns | {"y": y}) == {"near": False, "band": False}


def test_finds_text_copy_of_ordinal_target():
    columns, score = make_features(make_rng())
    y = bin_by_quantiles(score, [0.2] * 5)
    words = np.array(["bad", "poor", "fair", "good", "great"])[y]
    assert find_regression_leaks(columns | {"c": words, "y": y}) == {"c": True}


def test_trend_and_noisy_fit_are_not_formulas():
    rng = make_rng()
    columns, _ = make_features(rng, 200)
    growth = rng.uniform(0.8, 1.2, 200).cumsum()
    assert not any(
        find_regression_leaks(columns | {"year": range(1820, 2020), "y": growth}).values()
    )
    assert not find_regression_leaks(
        columns | {"y": columns["x0"] + columns["x1"] + rng.normal(0, 0.01, 200)}
    )


def test_certain_leaks_never_cover_all_features():
    columns, _ = make_features(make_rng(), count=3)
    leaks = find_regression_leaks(
        columns | {"constant": [1] * ROW_COUNT, "y": sum(columns.values())}
    )
    assert leaks == {"x0+x1+x2": False}


@pytest.mark.parametrize("dataset_name", ["iris", "wine", "breast_cancer", "digits"])
def test_sklearn_datasets_have_no_certain_leaks(dataset_name):
    features, y = getattr(datasets, f"load_{dataset_name}")(return_X_y=True)
    columns = {str(index): values for index, values in enumerate(features.T)}
    for labels in (y, (y == 0).astype(int)):
        assert not any(find_classification_leaks(columns | {"y": labels}).values())


@pytest.mark.parametrize("name", ["separated_classes", "leading_zeros", "all_missing_column"])
def test_small_cases_have_no_certain_leaks(name):
    assert not any(
        get_leak_certainty(load_table(CASES_DIRECTORY / f"{name}.csv", "grade")).values()
    )


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("bike_sharing_daily", {"casual+registered": True}),
        ("facebook_metrics", {"comment+like+share": True}),
        ("autism_adult", {"result": True}),
        ("titanic", {"boat": False}),
        ("balance_scale", {}),
        ("website_phishing", {}),
        ("ames_housing", {}),
    ],
)
def test_public_tables(shared_directory, name, expected):
    assert get_leak_certainty(load_public_table(shared_directory, name)[0]) == expected


def test_occupancy_light_is_only_suspected(shared_directory):
    assert (
        get_leak_certainty(load_public_table(shared_directory, "occupancy_train")[0])["Light"]
        is False
    )


@pytest.mark.filterwarnings("error::RuntimeWarning")
@given(draw_edge_case_table())
def test_result_is_deterministic_and_valid(table):
    leaks = find_leaks(table)
    assert leaks == find_leaks(table)
    reported_columns = [name for leak in leaks for name in leak.columns]
    assert len(reported_columns) == len(set(reported_columns)) and set(reported_columns) <= set(
        table.get_feature_names()
    )
    assert all(0 <= leak.score <= 1 for leak in leaks)


def test_exact_copy_is_certain_in_small_table():
    columns, score = make_features(make_rng(), rows=24, count=2)
    y = bin_by_quantiles(score, [0.5, 0.5])
    assert find_classification_leaks(columns | {"copy": 1 - y, "y": y})["copy"]
