from decimal import Decimal

import numpy as np
import polars as pl
import pytest
from methods.repair.repair_helpers import run_repairs
from samples import run_plan

rng = np.random.default_rng(0)
HEIGHTS = rng.normal(170, 9, 400).round(1).tolist()
AGES = rng.integers(18, 71, 400).tolist()


def inject_scale_errors(values, power, period=80):
    return [
        Decimal(str(value)).scaleb(power) if index % period == 7 else value
        for index, value in enumerate(values)
    ]


@pytest.mark.parametrize("power", [-3, -2, -1, 1, 2, 3, 6])
def test_scale_errors_are_repaired_exactly(power):
    result = run_repairs(x=inject_scale_errors(HEIGHTS, power))
    assert result["x"] == HEIGHTS
    assert set(result.edits["kind"]) == {"invalid"}


def test_digits_reveal_scale_error_in_heavy_tail():
    counts = (rng.lognormal(5, 1.5, 2000).astype(int) + 1).tolist()
    repaired = run_repairs(
        x=[f"{value:f}" for value in map(Decimal, inject_scale_errors(counts, 3))]
    )["x"]
    assert sum(actual != expected for actual, expected in zip(repaired, counts, strict=True)) <= 2


def test_correlated_column_separates_large_value_from_scale_error():
    size = rng.lognormal(3, 2.5, 2000)
    sales = (size * rng.lognormal(0, 0.2, 2000)).tolist()
    result = run_repairs(x=[float(value) for value in inject_scale_errors(sales, 3)], size=size)
    assert np.isclose(result["x"], sales, rtol=1e-14).mean() > 0.995
    assert set(result.edits["row"] % 80) == {7}
    assert result.transform_new(x=[51234.5678, 51234.5678], size=[50000.1, 50.1]) == [
        51234.5678,
        51.2345678,
    ]


def test_pattern_in_other_column_reveals_errors_in_tail():
    rng = np.random.default_rng(1)
    size = rng.lognormal(3, 2.5, 100)
    sales = (size * rng.lognormal(0, 0.3, 100)).tolist()
    observed = [float(value) for value in inject_scale_errors(sales, 3, period=50)]
    assert run_repairs(x=observed, size=size).edits.is_empty()
    result = run_repairs(
        x=observed, size=size, height=inject_scale_errors(HEIGHTS[:100], 3, period=50)
    )
    assert result["x"] == pytest.approx(sales, rel=1e-14)
    assert result["size"] == size.tolist()


def test_extreme_values_become_missing():
    assert run_repairs(x=[*AGES, 950, 383])["x"] == [*AGES, None, None]
    assert run_repairs(options={"slips": {"absurd": False}}, x=[*AGES, 950]).edits.is_empty()


def test_scale_errors_unseen_in_training():
    assert run_repairs(x=HEIGHTS).transform_new(x=[172500, 1.725, 215, 0]) == [172.5, 172.5, 215, 0]
    assert run_repairs(x=AGES).transform_new(x=[45000, 950, 88, 4]) == [45, None, 88, 4]


@pytest.mark.parametrize(
    "generate_values",
    [
        lambda rng: rng.lognormal(3, 2, 2000).round(2),
        lambda rng: rng.pareto(1, 2000) + 1,
        lambda rng: rng.standard_cauchy(2000),
        lambda rng: rng.zipf(2, 2000),
        lambda rng: rng.normal(0, 1, 2000),
        lambda rng: (rng.random(2000) < 0.02) * rng.lognormal(6, 2, 2000).round(),
        lambda rng: np.append(rng.normal(50, 9, 970), rng.normal(50_000, 9000, 30)).round(1),
        lambda rng: rng.choice(
            [1, 2, 3, 10, 100, 1000], 2000, p=[0.5, 0.3, 0.17, 0.01, 0.01, 0.01]
        ),
    ],
    ids=["lognormal", "pareto", "cauchy", "zipf", "signed", "mostly zero", "two kinds", "codes"],
)
def test_valid_columns_are_unchanged(generate_values):
    columns = {f"x{seed}": generate_values(np.random.default_rng(seed)) for seed in range(5)}
    assert run_repairs(**columns).edits.is_empty()
    heights = np.random.default_rng(9).normal(170, 9, len(columns["x0"])).round(1).tolist()
    assert set(run_repairs(height=inject_scale_errors(heights, 3), **columns).edits["column"]) == {
        "height"
    }


def test_isolated_large_amount_is_valid():
    salaries = [1000 * value for value in AGES]
    assert run_repairs(salary=[*salaries, 450_000])["salary"][-1] == 450_000
    assert run_repairs(salary=[*salaries, 1_234_500])["salary"][-1] == 1_234_500
    assert run_repairs(salary=[*salaries, 45_000_000])["salary"][-1] == 45_000


@pytest.mark.parametrize("observed", [17.52, 1.752])
def test_extra_decimals_reveal_isolated_scale_error(observed):
    assert run_repairs(x=[*HEIGHTS[:60], observed])["x"][-1] == 175.2


def test_outliers_in_ratio_table_are_not_scale_errors(shared_directory):
    path = shared_directory / "data" / "tables" / "polish_bankruptcy_1year.csv.gz"
    ratios = pl.read_csv(path, null_values="?", infer_schema_length=None)[::2]
    assert run_plan(ratios, "repair.slips").changes.is_empty()


def test_near_zero_values_in_signed_column_are_not_scale_errors():
    values = np.random.default_rng(1).normal(0, 60, 120)
    values = [*values[abs(values) > 8], -0.3608173911, 0.6997610045, 0.3572978765, -0.6573537307]
    assert run_repairs(x=values).edits.is_empty()
