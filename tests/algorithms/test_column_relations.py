"""Relations are planted by formula, so the formula is the oracle."""

from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from pydantic import TypeAdapter, ValidationError
from samples import to_table

from pulcro.algorithms.column_relations import ColumnRelation, find_column_relations

ROW_COUNT = 600


def to_dates(days):
    return pl.Series(days).cast(pl.Int32).cast(pl.Date)


def make_total(rng):
    parts = {name: rng.lognormal(4, 1, ROW_COUNT).round(2) for name in ("net", "tax", "fee")}
    return {**parts, "y": sum(parts.values()).round(2)}


def make_sparse_total(rng):
    yes, no = rng.integers(0, 900, (2, ROW_COUNT))
    void = rng.integers(1, 9, ROW_COUNT) * (rng.random(ROW_COUNT) < 0.06)
    return {"yes": yes, "no": no, "void": void, "y": yes + no + void}


def make_product(rng):
    price, count = rng.lognormal(3, 1, ROW_COUNT).round(2), rng.integers(0, 12, ROW_COUNT)
    return {"price": price, "count": count, "y": (price * count).round(2)}


def make_ratio(rng):
    kg, m = rng.normal(75, 14, ROW_COUNT).round(1), rng.normal(1.7, 0.1, ROW_COUNT).round(2)
    return {"bmi": (kg / m**2).round(1), "m": m, "y": kg}


def make_conversion(rng):
    celsius = rng.normal(15, 9, ROW_COUNT).round(1)
    return {"celsius": celsius, "y": (1.8 * celsius + 32).round(2)}


def make_duration(rng):
    start, days = rng.integers(18_000, 19_000, ROW_COUNT), rng.integers(0, 40, ROW_COUNT)
    return {"start": to_dates(start), "end": to_dates(start + days), "y": days}


def make_age(rng):
    born = to_dates(rng.integers(-9_000, 12_000, ROW_COUNT))
    ages = [2024 - day.year - ((day.month, day.day) > (6, 30)) for day in born]
    return {"born": born, "y": np.array(ages)}


DESCRIPTIONS = {
    make_total: '"y" equals "net" + "tax" + "fee".',
    make_sparse_total: '"y" equals "yes" + "no" + "void".',
    make_product: '"y" equals "price" * "count".',
    make_ratio: '"y" equals "bmi" * "m"^2, to within rounding.',
    make_conversion: '"y" equals 1.8 * "celsius" + 32.',
    make_duration: '"y" equals the days from "start" to "end".',
    make_age: '"y" equals the years from "born" to a fixed date, to within rounding.',
}


def add_noise_columns(columns, rng):
    noise = {f"noise_{index}": rng.normal(50, 20, ROW_COUNT).round(1) for index in range(4)}
    return pl.DataFrame({**noise, **columns})


def corrupt_cells(frame, names, rng, rate=0.03):
    """Replace a fraction `rate` of the cells of columns `names` with those of other rows."""
    rows = np.arange(len(frame))
    return frame.with_columns(
        frame[name].gather(np.where(rng.random(len(rows)) < rate, rng.permutation(rows), rows))
        for name in names
    )


def find_relations(frame, is_order):
    relations = find_column_relations(to_table(frame))
    return [relation for relation in relations if (relation.form == "order") == is_order]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("make_columns", DESCRIPTIONS)
def test_equation_is_found_despite_wrong_cells(make_columns, seed):
    rng = np.random.default_rng(seed)
    columns = make_columns(rng)
    clean = add_noise_columns(columns, rng)
    dirty = corrupt_cells(clean, columns, rng)

    (equation,) = find_relations(dirty, is_order=False)

    assert equation.format_sentence() == DESCRIPTIONS[make_columns]
    is_violation = equation.mask_violations(to_table(dirty))
    is_wrong = (dirty != clean).select(pl.any_horizontal(pl.all())).to_series().to_numpy()
    assert (is_violation & ~is_wrong).sum() <= 0.005 * ROW_COUNT
    assert is_violation[is_wrong].mean() > 0.65
    assert equation.violation_rate == pytest.approx(is_violation.mean(), abs=1e-4)


@pytest.mark.parametrize("make_columns", [make_total, make_duration, make_conversion])
def test_exact_equation_implies_each_of_its_columns(make_columns):
    frame = pl.DataFrame(make_columns(np.random.default_rng(0)))
    (equation,) = find_relations(frame, is_order=False)
    for name in equation.columns:
        shuffled = to_table(frame.with_columns(frame[name].reverse()))
        assert equation.compute_implied(shuffled, name).to_list() == frame[name].to_list()


def test_product_implies_nothing_from_a_zero_or_a_missing_value():
    (equation,) = find_relations(pl.DataFrame(make_product(np.random.default_rng(0))), False)
    rows = to_table(
        pl.DataFrame({"price": [2.5, 2.5, 2.5, -2.5], "count": [4, 0, None, 2], "y": [0, 0, 5, -5]})
    )
    assert equation.mask_violations(rows).tolist() == [True, False, False, False]
    assert equation.mask_checkable(rows).tolist() == [True, True, False, True]
    assert equation.compute_implied(rows, "price").to_list() == [0, None, None, -2.5]
    assert not equation.mask_checkable(rows.drop_columns(["price"])).any()


def test_timestamps_with_a_time_zone_are_implied_to_the_minute():
    rng = np.random.default_rng(0)
    offsets, minutes = rng.integers(0, 500_000, 200), rng.integers(1, 90, 200)
    start = [datetime(2024, 1, 1, tzinfo=UTC) + timedelta(minutes=int(m)) for m in offsets]
    frame = (
        pl.DataFrame({"start": start, "minutes": minutes})
        .with_columns(pl.col("start").dt.convert_time_zone("Asia/Tokyo"))
        .with_columns(end=pl.col("start") + pl.duration(minutes="minutes"))
    )
    (equation,) = find_relations(frame, is_order=False)
    assert equation.format_sentence() == '"minutes" equals the minutes from "start" to "end".'
    assert equation.compute_implied(to_table(frame), "end").to_list() == frame["end"].to_list()


def test_orders_are_found_despite_wrong_cells():
    rng = np.random.default_rng(0)
    start, trials = rng.integers(18_000, 19_000, ROW_COUNT), rng.integers(20, 400, ROW_COUNT)
    low = rng.normal(10, 8, ROW_COUNT).round(1)
    columns = {
        "hired": to_dates(start),
        "left": to_dates(start + rng.integers(30, 300, ROW_COUNT)),
        "temp_min": low,
        "temp_max": low + rng.gamma(9, 1, ROW_COUNT).round(1),
        "wins": rng.binomial(trials, rng.random(ROW_COUNT)),
        "games": trials,
    }
    dirty = corrupt_cells(add_noise_columns(columns, rng), columns, rng, rate=0.02)
    orders = find_relations(dirty, is_order=True)
    assert [order.format_sentence() for order in orders] == [
        '"hired" is never after "left".',
        '"temp_min" is never above "temp_max".',
        '"wins" is never above "games".',
    ]
    table = to_table(dirty)
    assert orders[2].mask_violations(table).tolist() == (dirty["wins"] > dirty["games"]).to_list()


@pytest.mark.parametrize("seed", range(10))
def test_correlated_or_separated_columns_have_no_relation(seed):
    rng = np.random.default_rng(seed)
    factor = rng.normal(size=(ROW_COUNT, 1))
    correlated = (factor + rng.normal(0, 0.15, (ROW_COUNT, 6)) + 0.3 * np.arange(6) + 9).round(2)
    ratings = (3 + factor + rng.normal(0, 0.5, (ROW_COUNT, 4))).round().clip(1, 5)
    separated = rng.random((ROW_COUNT, 3)) + np.array([20, 21, 100])
    sparse = rng.poisson(0.1, (ROW_COUNT, 3))
    assert not find_column_relations(
        to_table(pl.DataFrame(np.hstack([correlated, ratings, separated, sparse])))
    )


def test_total_is_found_in_the_last_columns_of_a_wide_table():
    values = np.random.default_rng(0).integers(0, 1_000, (300, 500))
    values[:, -1] = values[:, -2] + values[:, -3]
    (equation,) = find_relations(pl.DataFrame(values), is_order=False)
    assert equation.columns == ("column_499", "column_497", "column_498")


def test_degenerate_columns_raise_nothing():
    rng = np.random.default_rng(0)
    huge = rng.normal(size=60) * 1e307
    columns = {"huge": huge, "copy": huge, "tiny": rng.random(60) * 1e-310, "zero": np.zeros(60)}
    frame = pl.DataFrame({**columns, "rare": [1.0] + [0.0] * 59, "empty": [1.5] + [None] * 59})
    assert all(set(r.columns) == {"huge", "copy"} for r in find_column_relations(to_table(frame)))


def test_relation_survives_json_and_rejects_a_wrong_length():
    adapter = TypeAdapter(list[ColumnRelation])
    relations = find_column_relations(
        to_table(pl.DataFrame(make_duration(np.random.default_rng(0))))
    )
    assert {relation.form for relation in relations} == {"sum", "order"}
    assert adapter.validate_json(adapter.dump_json(relations)) == relations
    with pytest.raises(ValidationError, match="does not match its columns"):
        adapter.validate_python([{"form": "sum", "columns": ["a", "b"]}])
