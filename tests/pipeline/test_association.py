"""`task="association"`, with mlxtend's apriori and counts by hand as oracles."""

import re
import zipfile
from datetime import date
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import TESTS_DIRECTORY, make_mixed_frame, run_cli

import pulcro
from pulcro import examples, steps
from pulcro.report import html

pytestmark = pytest.mark.filterwarnings("ignore::pulcro.PulcroWarning")


def make_frame():
    """Return a pandas frame with missing values, duplicates, a variant and a rare category."""
    frame = make_mixed_frame(200, missing_fraction=0.1).to_pandas()
    frame["drainage"] = frame["soil"].map({"clay": "poor", "loam": "good", "sand": "good"})
    frame.loc[:9, "drainage"] = None  # `soil` determines these
    frame.loc[20, ["soil", "drainage", "side"]] = " Clay", "poor", "behind the Smiths' shed"
    return pd.concat([frame, frame.tail(20)], ignore_index=True)


@cache
def get_result():
    return pulcro.clean(make_frame(), task="association")


def test_items_are_repaired_and_never_imputed():
    frame, items = make_frame(), get_result().train
    assert set(items.dtypes) == {np.dtype(bool)}
    assert items["soil=clay"].tolist() == (frame["soil"].str.strip().str.lower() == "clay").tolist()
    for name in ("width", "soil", "drainage"):
        assert items.filter(like=f"{name}=").sum(axis=1).tolist() == frame[name].notna().tolist()
    assert list(items.filter(like="width=")) == ["width=low", "width=medium", "width=high"]


def test_summary_gives_the_range_and_support_of_each_item():
    result, widths = get_result(), make_frame()["width"]
    (item,) = (item for item in result.summary["association"] if item["item"] == "width=medium")
    low, high = map(float, re.findall(r"\d[\d.]*\d", item["meaning"]))
    assert result.train["width=medium"].tolist() == widths.between(low, high, "right").tolist()
    assert item["support"] == pytest.approx(item["known"] / 3, abs=0.01)
    assert item["known"] == widths.notna().mean()
    assert "width=medium" in html.render(result.summary)


def test_apriori_takes_the_frame_and_the_file(tmp_path):
    apriori = pytest.importorskip("mlxtend.frequent_patterns").apriori
    result, frame = get_result(), make_frame()
    result.save(tmp_path)
    for items in (result.train, pd.read_csv(tmp_path / "train.csv")):
        supports = apriori(items, 0.05, use_colnames=True).set_index("itemsets")["support"]
        expected = ((frame["soil"] == "sand") & (frame["y"] == "low")).mean()
        assert supports[frozenset({"soil=sand", "y=low"})] == pytest.approx(expected)


def test_documented_mining_example_runs(tmp_path, monkeypatch):
    pytest.importorskip("mlxtend")
    monkeypatch.chdir(tmp_path)
    data_path = examples.write_members(tmp_path)
    pl.read_csv(data_path, infer_schema=False).head(120).write_csv(data_path)
    page_text, namespace = (TESTS_DIRECTORY.parent / "docs/association.md").read_text("utf-8"), {}
    for block in re.findall(r"^```py\n(.*?)^```", page_text, re.DOTALL | re.MULTILINE):
        exec(block, namespace)
    assert len(namespace["rules"])
    assert (namespace["itemsets"]["corrected"] > namespace["itemsets"]["support"]).any()


def test_plan_recipe_and_table_cleaner_give_the_same_items(tmp_path):
    result, frame = get_result(), make_frame()
    result.save(tmp_path)
    frame.to_csv(data_path := tmp_path / "plots.csv", index=False)
    options = "--task", "association", "--plan", tmp_path / "plan.toml"
    assert run_cli("clean", data_path, *options, "--out", tmp_path / "again").status == 0
    recipe = pulcro.load(tmp_path / "recipe.pulcro")
    for items in (
        pd.read_csv(tmp_path / "again/train.csv"),
        recipe.apply(frame),
        pulcro.TableCleaner(task="association").fit_transform(frame),
    ):
        pd.testing.assert_frame_equal(items, result.train)
    assert recipe.validate(frame).passed
    assert not recipe.validate(frame.assign(soil="peat")).passed
    assert b"Smiths" not in zipfile.Path(tmp_path / "recipe.pulcro", "recipe.json").read_bytes()


@pytest.mark.parametrize("impute", ["model", "all"])
def test_imputation_is_an_error(impute):
    with pytest.raises(pulcro.PulcroError, match="count an estimate as an observed item"):
        pulcro.clean(make_frame(), task="association", impute=impute)


def list_row_items(frame, row, **parameters):
    items = steps.TransformItems(**parameters).fit_transform(frame)
    return [name for name in items.columns if items[name][row]]


def test_dates_and_lists_give_one_item_for_each_part():
    frame = pl.DataFrame(
        {
            "day": [date(2024, 3, 18), date(2024, 5, 4), None] * 3,
            "basket": ["tea, jam", "tea", None] * 3,
        }
    )
    expected = ["day=2024", "day=March", "day=Monday", "basket=jam", "basket=tea"]
    assert list_row_items(frame, 0) == expected
    assert list_row_items(frame, 2) == []


def test_a_separator_alone_makes_no_list():
    frame = pl.DataFrame({"job": ["Tech/IT", "Sales"] * 3, "mass": [1e30, 2e30] * 3})
    assert list_row_items(frame, 0) == ["job=Tech/IT", "mass=1e+30"]


def test_an_incomplete_constant_is_no_item_but_a_check_mark_is():
    frame = pl.DataFrame({"country": ["Peru"] * 19 + [None], "tea": ["x", None] * 10})
    assert list_row_items(frame, 0) == ["tea=x"]


@pytest.mark.parametrize("format_basket", [list, ", ".join])
def test_distinct_baskets_are_no_identifier(format_basket):
    rng, products = np.random.default_rng(0), [*"abcdefghijklmnopqrstuvwxyz"]
    baskets = [[f"{x * 4}s" for x in rng.choice(products, 5, False)] for _ in range(100)]
    frame = pd.DataFrame({"order": range(100), "basket": map(format_basket, baskets)})
    items = pulcro.clean(frame, task="association").train
    actual = [
        {name.removeprefix("basket=") for name in row.index[row]} for _, row in items.iterrows()
    ]
    assert actual == list(map(set, baskets))


def test_absence_is_no_item_in_a_table_of_purchases():
    frame = pl.DataFrame({"tea": [0, 1] * 3, "jam": ["Yes", "No"] * 3, "shop": ["a", "b"] * 3})
    assert list_row_items(frame, 0) == ["jam=Yes", "shop=a"]
    assert list_row_items(frame, 0, absent=True) == ["tea=0", "jam=Yes", "shop=a"]
    assert list_row_items(frame.drop("jam"), 0) == ["tea=0", "shop=a"]


def test_intervals_of_a_discretizer_become_items():
    binned = steps.DiscretizeWidth(bins=3).fit_transform(pl.DataFrame({"age": range(10, 41)}))
    assert list_row_items(binned, 15) == ["age=[20, 30)"]


def test_a_dominant_value_is_a_level_of_its_own():
    items = steps.TransformItems().fit_transform(pl.DataFrame({"gain": [0] * 80 + [*range(1, 21)]}))
    assert items.sum().row(0, named=True) == {"gain=0": 80, "gain=high": 20}


@settings(max_examples=30)
@given(st.lists(st.none() | st.floats(-1e300, 1e300), max_size=40), st.integers(2, 5))
def test_levels_are_exclusive_and_ordered(extra_values, bins):
    values = pl.Series([*np.arange(15) + 0.5, *extra_values] * 3, dtype=pl.Float64)
    items = steps.TransformItems(bins=bins).fit_transform(values.to_frame("x")).to_numpy()
    assert items.sum(axis=1).tolist() == values.is_not_null().to_list()
    ascending_rows = values.arg_sort(nulls_last=True)[: values.count()]
    assert (np.diff(items[ascending_rows].argmax(axis=1)) >= 0).all()
