"""A number with a unit or a suffix is parsed correctly, or stays unparsed."""

import zipfile
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from methods.repair.repair_helpers import get_cell_values, make_raw_table

import pulcro
from pulcro.methods.repair.numbers import NumberModel, NumberRepair
from pulcro.runtime.notices import collect_notices
from pulcro.tables.type_inference import infer_types, parse_columns

WEIGHTS = np.random.default_rng(0).normal(70, 10, 200).round(1).tolist()


def format_cells(style, values=range(1, 21)):
    return [style.format(value) for value in values]


def parse_cells(training_cells, new_cells=None, name="x", **parameters):
    """Fit repair.numbers on `training_cells`, and apply it to `new_cells` or else to them."""
    with collect_notices():
        table = infer_types(make_raw_table({name: training_cells}))
    # Default cleaning runs it with bounds=False.
    step = NumberRepair(columns=[name], **{"bounds": False} | parameters)
    state = step.fit(table)
    rows = parse_columns(make_raw_table({name: new_cells or training_cells}), table.columns)
    return get_cell_values(step.transform(state, rows), name)


UNPARSED = None
UNIT_CASES = [
    (format_cells("{} W"), "500 mW", 0.5),
    (format_cells("{} W"), "2 MW", 2e6),
    (format_cells("{} W"), "500 mw", UNPARSED),
    (format_cells("{} Pa"), "900 mPa", 0.9),
    (format_cells("{} Pa"), "9 pA", UNPARSED),
    (format_cells("{}0 MB"), "800 Mb", UNPARSED),
    (format_cells("{} mm"), "5 mM", UNPARSED),
    (format_cells("{} kg"), "5 Mg", UNPARSED),
    (format_cells("{} kg"), "5 KG", 5),
    (format_cells("{} Mbps"), "5 MBps", UNPARSED),
    (format_cells("{}0 kcal"), "250 Cal", 250),
    (format_cells("{}0 kcal"), "250 calories", UNPARSED),
    (format_cells("{}00 rpm"), "25 Hz", UNPARSED),
    (format_cells("{} bpm"), "70 rpm", UNPARSED),
    (format_cells("{} %"), "12°", UNPARSED),
    (format_cells("{} m"), "3 pcs", UNPARSED),
    (format_cells("{} km"), "5k", UNPARSED),
    (format_cells("{} km"), "12 NM", UNPARSED),
    (format_cells("1.{} m"), "2M", UNPARSED),
    (format_cells("{} °C"), "293.15K", 20),
    (format_cells("${}"), "€12", UNPARSED),
    (format_cells("${}"), "$(3,076.50)", -3076.5),
    (format_cells("{},500"), "(3,076)", -3076),
    (format_cells("{},500.25"), "1,815.75 DR", -1815.75),
    (format_cells("{},500.25"), "1,815.75 CR", UNPARSED),
    (range(1, 900, 7), "1.6K", 1600),
    (range(1, 900, 7), "12B", UNPARSED),
    (range(1, 900, 7), "136A", UNPARSED),
    (format_cells("{}.5K"), "1.2M", 1.2e6),
    (WEIGHTS, "77K", UNPARSED),
    (WEIGHTS, "75 lb", UNPARSED),
    (WEIGHTS, "€70", UNPARSED),
    (WEIGHTS, "70%", UNPARSED),
    (WEIGHTS, "<60", UNPARSED),
    (WEIGHTS, "65-", UNPARSED),
    (WEIGHTS, "90+", UNPARSED),
    (format_cells("0.{}", range(10, 90)), "45%", 0.45),
]


@pytest.mark.parametrize(
    ("base_cells", "cell", "expected"), UNIT_CASES, ids=[case[1] for case in UNIT_CASES]
)
def test_unit_cell_parses_identically_in_training_and_new_rows(base_cells, cell, expected):
    expected = cell if expected is UNPARSED else expected
    *other_values, last_value = parse_cells([*base_cells, cell])
    assert (other_values, last_value) == (parse_cells(list(base_cells)), expected)
    assert parse_cells(list(base_cells), [cell]) == [expected]


@pytest.mark.parametrize(
    ("name", "column", "expected"),
    [
        ("salary", format_cells("{}K", range(35, 150)), 149_000),
        ("oven_temp", format_cells("{}K", range(280, 400)), 399),
        ("bulb", format_cells("{}00K", range(27, 66)), 6500),
        ("size", ["306k", *format_cells("{}M", range(5, 64))], 63e6),
        ("followers", [*format_cells("{}.6K"), "14.2M"], 14.2e6),
        (
            "audience",
            [*format_cells("{}.6K followers", range(1, 60)), *["14.2M followers"] * 3],
            14.2e6,
        ),
        ("value", [*format_cells("{}0M"), "1.2B"], 1.2e9),
        ("file", [*format_cells("{}0K"), "3M", "512B"], "512B"),
        ("race", [*format_cells("{}k", [5, 10] * 5), "800m"], "800m"),
        ("fee", [*format_cells("{}00k", range(1, 10)), "1.2m"], 1.2e6),
        ("price", [*format_cells("{}.5 Lakh"), "3.75 Cr"], 3.75e7),
        ("price", [*format_cells("₹{}.5 L"), "₹1.33 Cr"], 1.33e7),
        ("balance", [*format_cells("{}.50 DR"), *format_cells("{}.25 CR")], 20.25),
        ("balance", [*format_cells("{}.25 CR"), *format_cells("{}.50 DR")], -20.5),
        ("price", [*[0] * 300, *format_cells("${}.99")], 20.99),
        ("count", [*range(1, 21), *format_cells("{} widgets")], 20),
        ("count", [*range(1, 21), *format_cells("{} approx")], "20 approx"),
        ("nitrate_mg_l", [*format_cells("{}.5"), "5000 ml"], "5000 ml"),
    ],
)
def test_suffix_is_resolved_from_column_context(name, column, expected):
    assert parse_cells(column, name=name)[-1] == expected


def test_a_rare_unit_does_not_become_the_unit_of_the_column():
    assert parse_cells([*format_cells("{} km"), "5k", "12 nm", "20 km"])[-1] == 20


def test_bounds_are_read_on_request():
    assert parse_cells([*WEIGHTS, "<60"], bounds=True)[-1] == 60


def test_consecutive_quantities_are_not_an_identifier():
    frame = pl.DataFrame({"power": [*(f"{watts} W" for watts in range(1, 21)), "500 mW"]})
    result = pulcro.clean(frame, plan=["repair.numbers"])
    assert result.cleaned["power"][-1] == 0.5 and "identifier" not in result.findings["kind"]


def test_convert_respects_the_case_of_a_prefix():
    step = pulcro.steps.TransformConvert(columns=["x"], unit="mW", to="W")
    assert step.fit_transform(pl.DataFrame({"x": [1.0, 2.5]}))["x"].to_list() == [0.001, 0.0025]


def test_the_recipe_holds_no_rare_word(tmp_path):
    frame = pl.DataFrame(
        {
            "x": [*map(str, WEIGHTS), "12 Elm Street", "12 Elm Street", "70 per Ada"],
            "y": [*format_cells("{} patients", range(201)), "5 patiens", "9K Smiths"],
        }
    )
    result = pulcro.clean(frame, plan=["repair.numbers"], holdout=0)
    result.recipe.save(tmp_path / "recipe.pulcro")
    with zipfile.ZipFile(tmp_path / "recipe.pulcro") as archive:
        text = archive.read("recipe.json").decode().lower()
    assert "patient" in text
    assert [word for word in ("elm", "ada", 'patien"', "smith") if word in text] == []


def test_format_2_state_keeps_its_parsing_behavior():
    with collect_notices():
        columns = infer_types(make_raw_table({"x": WEIGHTS})).columns

    def apply_unit_model(unit_model, *new_cells):
        rows = parse_columns(make_raw_table({"x": new_cells}), columns)
        return get_cell_values(NumberRepair(columns=["x"]).transform({"x": unit_model}, rows), "x")

    unitless_model = NumberModel(unit_from_name=True, plausible_range=(40, 100))
    assert apply_unit_model(unitless_model, "72 kg", "<5", "7200 g") == [72, 5, "7200 g"]
    for unit, cell in [("MW", "5 mW"), ("kelvin", "5K"), ("lakh", "5 Lakh"), ("dr", "5 DR")]:
        assert apply_unit_model(
            replace(unitless_model, unit=unit, unit_from_name=False, conversions={unit: (1, 0)}),
            cell,
        ) == [5]
