"""The verdict on healthy and on broken batches."""

import json
import zipfile
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import TESTS_DIRECTORY, run_plan
from scipy.stats import ks_2samp

import pulcro
from pulcro.validation.distributions import NumberDistribution, measure_distance

pytestmark = pytest.mark.filterwarnings("error::pulcro.PulcroWarning")
POWER = pl.col("power")


def list_findings(validation, severity="error"):
    findings = validation.summary["findings"]
    return [(item["column"], item["kind"]) for item in findings if item["severity"] == severity]


@pytest.mark.parametrize("row_count", [1, 30, 200, 30_000])
def test_healthy_batch_passes_without_a_warning(recipe, make_cars, row_count):
    batch = make_cars(row_count, seed=row_count)
    assert recipe.validate(batch).summary["findings"] == []
    assert len(recipe.apply(batch.drop("sold"))) == row_count


def test_letter_case_markers_and_a_rare_new_category_are_healthy(recipe, batch, tmp_path):
    batch[0, "fuel"] = "Hydrogen"
    batch = batch.with_columns(pl.col("fuel").str.to_uppercase()).rename({"power": " POWER"})
    batch.reverse().write_csv(tmp_path / "new.csv", separator=";")
    assert recipe.validate(tmp_path / "new.csv").summary["findings"] == []


@pytest.mark.parametrize(
    ("change", "kind", "phrase"),
    [
        (POWER * 0.7457, "scale", "0.746 times its training values; kW in place of hp?"),
        (pl.col("mileage") * 1000, "scale", "1000 times"),
        (pl.col("claims") * 1000, "scale", "times its training values"),
        (pl.col("claims") * -1, "sign", "opposite sign"),
        (POWER * -1, "sign", "opposite sign"),
        (POWER + 60, "shift", "higher"),
        (POWER * 0 + 120, "constant", "always 120"),
        (pl.col("claims") * 0, "constant", "always 0"),
        ((2024 - pl.col("year")).alias("year"), "shift", "ages in place of years?"),
        (pl.when(pl.col("net") % 5 < 3).then(POWER), "missing", "against 0% in training"),
        (pl.lit(None).alias("power"), "missing", "is empty"),
        (pl.lit("n.n.").alias("power"), "unparsed", '"n.n."'),
        (pl.col("fuel").replace("Diesel", "B7"), "category", '"B7"'),
        (pl.col("fuel").replace({"Petrol": "Hybrid"}), "shift", "another mix"),
        (pl.col("plate").str.replace("-", "/"), "format", "new format"),
        (pl.col("sold").replace({"yes": "no", "no": "yes"}), "label", "another mix"),
        (pl.col("gross").reverse(), "rule", '"gross" equals'),
        (pl.col("country").reverse(), "rule", '"town" determines "country"'),
    ],
)
def test_broken_column_is_named_with_its_cause(recipe, batch, change, kind, phrase):
    validation = recipe.validate(batch.with_columns(change))
    errors = list_findings(validation)
    assert not validation.passed
    assert errors[0] == (change.meta.output_name(), kind)
    assert {name for name, _ in errors} == {change.meta.output_name()}
    assert phrase in validation.summary["findings"][0]["message"]


def test_findings_are_ranked_by_the_importance_to_the_model(make_cars, batch):
    recipe = pulcro.clean(make_cars(300, 0).drop("plate"), "sold", plan=[]).recipe
    validation = recipe.validate(batch.with_columns(pl.col("year", "power", "tax") * 0))
    assert validation.summary["findings"][0]["column"] == "power"
    assert validation.summary["findings"][0]["importance"] > 0.5


@pytest.mark.parametrize("other_name", ["tax", "fuel"])
def test_swapped_columns_are_found_and_can_be_renamed(recipe, batch, other_name):
    names = {"year": other_name, other_name: "year"}
    swapped = batch.rename(names)
    assert {(name, "swap") for name in names} <= set(list_findings(recipe.validate(swapped)))
    assert recipe.validate(swapped, rename=names).passed
    assert recipe.apply(swapped, rename=names).equals(recipe.apply(batch))


@pytest.mark.parametrize("new_name", ["power_hp", "leistung"])
def test_renamed_column_is_matched_by_name_or_by_values(recipe, batch, new_name):
    renamed = batch.rename({"power": new_name}).with_columns(dealer=pl.col("net") * 7)
    validation = recipe.validate(renamed)
    assert list_findings(validation) == [("power", "absent")]
    assert validation.summary["renames"] == {"power": [new_name]}
    assert recipe.validate(renamed, rename={new_name: "power"}).passed
    with pytest.raises(pulcro.PulcroError, match='Did you mean "power"'):
        recipe.validate(renamed, rename={new_name: "powr"})


def test_dropped_column_and_absent_label_cannot_fail_a_batch(recipe, batch):
    for changed in batch.drop("note", "sold"), batch.with_columns(note=pl.lit("x"), sold=None):
        assert recipe.validate(changed).summary["findings"] == []


def test_sources_of_derived_columns_are_checked(make_cars, batch):
    names = {"power": "p", "net": "n", "tax": "t"}
    recipe = run_plan(make_cars(100, 0)[list(names)].rename(names), "features.pca").recipe
    broken = batch[list(names)].rename(names) * 0
    assert {name for name, _ in list_findings(recipe.validate(broken))} == {"p", "n", "t"}


def test_duplicates_warn_and_fail_only_on_request(recipe, batch):
    doubled = pl.concat([batch, batch])
    assert list_findings(recipe.validate(doubled), "warning") == [(None, "duplicate")]
    assert recipe.validate(doubled).summary["findings"][0]["effect"] == 0.5
    assert not recipe.validate(doubled, fail_on=["default", "duplicate"]).passed
    assert recipe.validate(batch.with_columns(POWER * 2), fail_on="missing").passed


def test_one_row_gets_only_the_row_checks(recipe, batch):
    row = batch.row(0, named=True)
    assert recipe.validate(row | {"power": None, "fuel": "Steam"}).passed
    assert list_findings(recipe.validate(row | {"power": 401})) == [("power", "rule")]
    assert list_findings(recipe.validate(row | {"year": 7})) == [("year", "range")]
    assert list_findings(recipe.validate(batch.clear())) == [(None, "absent")]


def make_readings(day_count, first_day, seed):
    """Return 20 rows a day, with a season, a counter, a month and an unrelated measurement."""
    rng = np.random.default_rng(seed)
    days = np.repeat(np.arange(first_day, first_day + day_count), 20)
    dates = pl.Series([date(2024, 1, 1) + timedelta(int(day)) for day in days])
    return pl.DataFrame(
        {
            "day": dates,
            "month": dates.dt.month(),
            "odometer": (50 * days + rng.uniform(0, 50, len(days))).round(1),
            "temperature": (8 - 12 * np.cos(days / 58) + rng.normal(size=len(days))).round(1),
            "load": rng.normal(50, 5, len(days)).round(1),
        }
    )


def test_later_period_passes_unless_a_steady_column_shifts():
    training_rows = make_readings(200, 0, seed=0)
    recipe = run_plan(training_rows, time="day").recipe
    later = make_readings(5, 215, seed=1)
    assert ks_2samp(later["temperature"], training_rows["temperature"]).statistic > 0.5
    assert recipe.validate(later).summary["findings"] == []
    shifted = later.with_columns(pl.col("load") + 7.5)
    assert list_findings(recipe.validate(shifted)) == [("load", "shift")]
    # A sample from all periods has no season that could excuse a shift.
    mixed = make_readings(200, 0, seed=2).gather_every(20).with_columns(pl.col("temperature") + 12)
    assert list_findings(recipe.validate(mixed)) == [("temperature", "shift")]


def test_unseen_groups_pass():
    def make_visits(patient_count, seed):
        rng = np.random.default_rng(seed)
        patients = rng.permutation(np.repeat(np.arange(patient_count), 60))
        columns = {
            name: (rng.normal(80, 10, patient_count)[patients] + rng.normal(size=len(patients)))
            for name in ("pulse", "weight")
        }
        return pl.DataFrame({"patient": [f"p{seed}-{n}" for n in patients], **columns})

    recipe = run_plan(make_visits(25, 0), group="patient").recipe
    assert all(recipe.validate(make_visits(2, seed)).passed for seed in range(1, 6))


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=20, max_size=60))
def test_any_numbers_have_a_distribution_that_they_fit(numbers):
    distribution = NumberDistribution.fit(pl.Series(numbers))
    assert sum(distribution.shares) == pytest.approx(1, abs=1e-4)
    assert measure_distance(distribution, pl.Series(numbers)) <= 2 / len(numbers) + 1e-4


def test_distance_of_a_shift_matches_the_ks_statistic():
    before, after = np.random.default_rng(0).normal([[0], [1]], 1, (2, 5000))
    distance = measure_distance(NumberDistribution.fit(pl.Series(before)), pl.Series(after))
    assert distance == pytest.approx(ks_2samp(before, after).statistic, abs=0.01)


@pytest.mark.parametrize("row_count", [12, 100])
def test_profile_holds_no_value_of_a_single_row(tmp_path, row_count):
    salaries = np.random.default_rng(0).uniform(1e4, 9e4, row_count).round(2)
    salaries[0] = 7_654_321
    titles = ["Astronaut", "Astronaut", *["Clerk"] * (row_count - 2)]
    run_plan(pl.DataFrame({"salary": salaries, "title": titles})).recipe.save(tmp_path / "r")
    profile = json.loads(zipfile.Path(tmp_path / "r", "recipe.json").read_text())["profile"]
    numbers = profile["columns"]["salary"]["numbers"]
    assert "Astronaut" not in str(profile)
    assert (numbers is None) == (row_count == 12)
    if numbers:
        assert not set(numbers["quantiles"]) & set(salaries)
        assert max(numbers["quantiles"]) < 1e5


@pytest.mark.parametrize("name", ["format1-usual", "format2-imputers"])
def test_older_recipe_says_which_checks_it_lacks(name):
    recipe = pulcro.load(TESTS_DIRECTORY / "recipes" / f"{name}.pulcro")
    rows = pl.read_csv(TESTS_DIRECTORY / "recipes" / "new.csv", infer_schema=False)
    absent_name = recipe.pipeline.required_columns[0]
    validation = recipe.validate(rows.drop(absent_name))
    assert (absent_name, "absent") in list_findings(validation)
    assert "shift" in validation.summary["skipped_checks"][0]["kinds"]
    assert "Not checked" in repr(validation) and "no profile" in validation._repr_html_()
