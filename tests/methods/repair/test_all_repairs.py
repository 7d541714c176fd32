"""All five repairs together, on edge-case cells and on the public tables."""

from typing import get_type_hints

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from methods.repair.repair_helpers import REPAIR_KEYS, run_repairs
from pydantic import TypeAdapter

from pulcro.core.columns import ColumnKind
from pulcro.methods import get_method
from pulcro.recipe.audit import AuditedState
from pulcro.runtime.notices import collect_notices
from pulcro.tables.reading import read_files
from pulcro.tables.type_inference import infer_types

NUMBERS = st.floats(allow_nan=False) | st.integers(-(2**63), 2**63 - 1) | st.integers(0, 99)
INVALID_CELLS = st.sampled_from(
    [None, "?", -999, "12 kg", "3 lb", "45%", "1,234", 45000, "1e308 km"]
)
WORDS = st.sampled_from(["Male", "male ", "Mael", "NA", "", "İ", "ß", None]) | st.text(max_size=5)


@given(st.lists(NUMBERS | INVALID_CELLS, max_size=9), st.lists(WORDS, max_size=9))
def test_repairs_are_batch_independent_and_states_round_trip(numbers, words):
    for cells in ([*range(20, 60), *numbers], ["Male", "Female"] * 20 + words):
        result = run_repairs(x=cells)
        single_results = [result.transform_new(x=[cell])[0] for cell in cells[40:43]]
        assert single_results == result["x"][40:43]
        assert result.transform_new(x=[]) == []
        for fitted in result.pipeline_state.fitted_steps:
            state = TypeAdapter(get_type_hints(type(fitted.step).fit)["return"])
            assert state.validate_json(state.dump_json(fitted.state, by_alias=True)) == fitted.state


def collect_edits(path):
    with collect_notices():
        run = AuditedState.from_table(infer_types(read_files([path])[0])).run_steps(
            get_method(f"repair.{key}")() for key in REPAIR_KEYS
        )
    return run.log.filter(~pl.col("before").is_in(["?", "NA"]), action="edit"), run.train


@pytest.mark.parametrize(
    ("file", "expected"),
    [
        (
            "pima.csv",
            {"glucose": 5, "blood_pressure": 35, "triceps": 227, "insulin": 374, "bmi": 11},
        ),
        ("autism_adult.csv", {"age": 1, "ethnicity": 1}),
        ("adult.csv.gz", {}),
        ("ames_housing.csv", {}),
        ("german_credit.csv", {}),
        ("facebook_metrics.csv", {}),
        ("polish_bankruptcy_1year.csv.gz", {}),
    ],
)
def test_edit_counts_on_public_tables(shared_directory, file, expected):
    changes, _ = collect_edits(shared_directory / "data/tables" / file)
    assert dict(changes["column"].value_counts().rows()) == expected


def test_only_sentinels_change_in_air_quality_table(shared_directory):
    path = shared_directory / "data/raw/AirQualityUCI.csv"
    fields = path.read_text().replace("\n", ";").split(";")
    changes, _ = collect_edits(path)
    assert set(changes["before"]) == {"-200"}
    assert len(changes) == fields.count("-200") + fields.count("-200,0")


def test_titanic_ticket_and_boat_are_categorical(shared_directory):
    _, table = collect_edits(shared_directory / "data/tables/titanic.csv")
    assert {table.columns[name].kind for name in ("ticket", "boat")} == {ColumnKind.CATEGORY}
