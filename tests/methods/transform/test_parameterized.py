"""The transforms that need arguments: convert, aggregate and generalize."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import run_plan

import pulcro

pytestmark = pytest.mark.filterwarnings("ignore::pulcro.PulcroWarning")

TABLE = pl.DataFrame(
    {
        "mass_lb": [1.0, 10.0, None],
        "pay": [1000, 2500, 3],
        "street": ["Mill Lane", "Quay", "Nowhere"],
        "city": ["Bath", "Hull", None],
    }
)


def apply_transform(key, columns, frame=TABLE, knowledge=None, **parameters):
    step = {"method": f"transform.{key}", "columns": columns, **parameters}
    return run_plan(frame, step, knowledge=knowledge).train


def test_convert_takes_the_unit_from_the_name_the_knowledge_or_a_rate():
    assert apply_transform("convert", ["mass_lb"], to="kg")["mass_lb"].to_list() == [
        0.45359237,
        4.5359237,
        None,
    ]
    monthly = {"columns": {"pay": {"unit": "EUR/month"}}}
    assert apply_transform("convert", ["pay"], knowledge=monthly, to="EUR/year")["pay"][0] == 12_000
    assert apply_transform("convert", ["pay"], rate=1.1)["pay"].to_list() == [1100, 2750, 3.3]


@pytest.mark.parametrize("how", ["sum", "mean", "min", "max"])
@given(st.lists(st.lists(st.none() | st.integers(-99, 99), min_size=3, max_size=3), max_size=3))
def test_aggregate_agrees_with_pandas(how, rows):
    frame = pd.DataFrame([[1, 2, 3.5], *rows], columns=list("abc"), dtype=float)
    for skip_missing in (False, True):
        step = pulcro.steps.TransformAggregate(columns=list("abc"), how=how, skip_gaps=skip_missing)
        expected = getattr(frame, how)(axis=1, skipna=skip_missing).mask(frame.isna().all(axis=1))
        np.testing.assert_allclose(step.fit_transform(frame)[how], expected)


def test_generalize_follows_fitted_and_declared_links():
    assert apply_transform("generalize", ["street"], to="city")["street"].to_list() == [
        "Bath",
        "Hull",
        None,
    ]
    members = {"city": {"York": "nowhere"}, "region": {"North": ["Hull", "York"], "West": "Bath"}}
    knowledge = {"hierarchy": [{"columns": ["street", "city", "region"], "members": members}]}
    regions = apply_transform("generalize", ["street"], knowledge=knowledge, to="Region")
    assert regions["street"].to_list() == ["West", "North", "North"]


def test_bands_are_closed_on_the_left():
    bands = apply_transform("generalize", ["mass_lb"], bands=[10, 1.5])["mass_lb"]
    assert bands.to_list() == ["under 1.5", "10 and over", None]


def test_generalize_rejects_target_as_concept():
    step = {"method": "transform.generalize", "columns": ["street"], "to": "city"}
    with pytest.raises(pulcro.PulcroError, match='no "city" above'):
        run_plan(TABLE, step, target="city")


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ({"method": "transform.convert"}, 'needs "columns"'),
        ({"method": "transform.convert", "columns": ["pay"], "to": "kg"}, 'current "unit"'),
        ({"method": "transform.convert", "columns": ["mass_lb"], "to": "km"}, 'Give a "rate"'),
        ({"method": "transform.aggregate", "columns": ["pay"], "into": "city"}, "overwrite"),
        ({"method": "transform.generalize", "columns": ["street"], "to": "citty"}, '"city"'),
        ({"method": "transform.generalize", "columns": ["street"], "bands": [1]}, "cannot cut"),
    ],
)
def test_missing_or_bad_arguments_are_named(step, message):
    with pytest.raises(pulcro.PulcroError, match=message):
        run_plan(TABLE, step)


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("price_per_kg", {"to": "lb"}, "current"),
        ("speed_km_h", {"to": "s"}, "current"),
        ("weight_kg", {"to": "g", "rate": 2}, "either"),
    ],
)
def test_ambiguous_conversion_is_rejected(name, settings, message):
    with pytest.raises(pulcro.PulcroError, match=message):
        run_plan(
            pl.DataFrame({name: [1.5]}),
            {"method": "transform.convert", "columns": [name], **settings},
        )


def test_generalize_resolves_synonyms_and_reports_ambiguous_parents():
    frame = pl.DataFrame({"street": ["High", "High", "High", "Hi"], "city": ["x", "x", "y", None]})
    knowledge = {"columns": {"street": {"synonyms": {"High": "Hi"}}}}
    step = {"method": "transform.generalize", "columns": ["street"], "to": "city"}
    result = run_plan(frame, step, knowledge=knowledge)
    assert result.train["street"][3] == "x"
    assert any("more than one" in notice for notice in result.notices)


def test_convert_updates_unit_and_limits_for_later_steps():
    steps = [
        {"method": "transform.convert", "columns": ["mass_lb"], "to": to} for to in ("g", "oz")
    ]
    knowledge = {"columns": {"mass_lb": {"maximum": 5}}}
    result = run_plan(TABLE, *steps, "repair.constraints", knowledge=knowledge)
    assert result.train["mass_lb"].to_list() == [16, None, None]
