"""Booleans, mojibake, invisible characters, survey codes and coordinates, under default scores."""

import unicodedata
from dataclasses import replace
from typing import get_type_hints

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from methods.repair.repair_helpers import RepairResult, make_raw_table
from pydantic import TypeAdapter

from pulcro.core.columns import Role, Task
from pulcro.methods import get_method
from pulcro.recipe.audit import AuditedState
from pulcro.runtime.notices import collect_notices
from pulcro.tables.type_inference import infer_types


def run_decisive_repairs(**columns):
    """Run the category repairs as `clean` does. A column named y is the target."""
    with collect_notices():
        table = infer_types(make_raw_table(columns))
    if "y" in columns:
        table = replace(table.with_column("y", role=Role.TARGET), task=Task.CLASSIFICATION)
    steps = [get_method(f"repair.{key}")(accept_above=1) for key in ("text", "markers", "variants")]
    return RepairResult(AuditedState.from_table(table).run_steps(steps), dict(table.columns))


def list_suggestions(result):
    return {
        pair
        for step_result in result.pipeline_state.results
        for findings in step_result.findings
        for pair in findings["value", "suggestion"].rows()
    }


def expand_counts(counts):
    return [value for value, count in counts.items() for _ in range(count)]


@pytest.mark.parametrize(
    ("true_counts", "false_counts", "expected"),
    [
        ({"Y": 30, "yes": 9, "1": 4}, {"N": 40, "no": 5, "0": 2}, ("Y", "N")),
        ({"TRUE": 30, "T": 9, "Yes": 1}, {"FALSE": 9, "F": 3}, ("TRUE", "FALSE")),
        ({"Oui": 20, "O": 5, "VRAI": 3}, {"Non": 20, "N": 6, "Faux": 1}, ("Oui", "Non")),
        ({"sí": 20, "Si": 8, "S": 4}, {"no": 30, "N": 2}, ("sí", "no")),
        ({"ja": 20, "yes": 15}, {"nein": 20, "no": 15}, ("ja", "nein")),
        ({"Да": 20, "1.0": 5}, {"Нет": 20, "0.0": 5}, ("Да", "Нет")),
        ({"1": 300, "True": 1}, {"0": 300, "no": 1}, (1, 0)),
        ({"1": 30, "Y": 10}, {"0": 30, "N": 10}, (1, 0)),
        ({"Yes": 5, "y": 1}, {"No": 200, "false": 20}, ("Yes", "No")),
    ],
)
def test_boolean_spellings_are_merged(true_counts, false_counts, expected):
    true_cells, false_cells = expand_counts(true_counts), expand_counts(false_counts)
    result = run_decisive_repairs(x=true_cells + false_cells, y=true_cells + false_cells)
    assert result["x"] == [expected[0]] * len(true_cells) + [expected[1]] * len(false_cells)
    assert result["y"] == result["x"]


@pytest.mark.parametrize(
    "categories",
    [
        ("N", "S", "E", "W"),
        ("N", "S"),
        ("Y", "N", "M"),
        ("Y", "N", "T"),
        ("T", "F", "N"),
        ("Y", "N", "S"),
        ("Yes", "No", "1", "2", "3+"),
        ("NO", "SI", "DE", "NE"),
        ("Si", "No", "Ne", "Y", "N", "O", "F"),
        ("Yes", "No", "0"),
        ("Yes", "No", "Y", "Maybe"),
    ],
)
def test_codes_that_resemble_booleans_are_unchanged(categories):
    cells = [*categories] * 12 + [*categories[:2]] * 10
    assert run_decisive_repairs(x=cells)["x"] == cells


def test_boolean_among_other_answers_is_suggested():
    result = run_decisive_repairs(x=expand_counts({"Yes": 20, "No": 20, "Y": 4, "Maybe": 9}))
    assert list_suggestions(result) == {("Y", "Yes")}


def test_new_rows_get_the_training_spelling_of_booleans():
    result = run_decisive_repairs(x=["Yes", "No"] * 10)
    actual = result.transform_new(x=["TRUE", "n", "nein", "T", "1", "Maybe"])
    assert actual == ["Yes", "No", "No", "T", "1", "Maybe"]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Besançon", "cp1252"),
        ("Österreich", "cp1252"),
        ("CAFÉ", "cp1252"),
        ("Wrocław", "cp1252"),
        ("İstanbul", "latin-1"),
        ("Москва", "cp1251"),
        ("Αθήνα", "latin-1"),
        ("東京", "latin-1"),
        ("20 °C", "cp1252"),
        ("it’s", "cp1252"),  # noqa: RUF001
        ("Zürich", "mac-roman"),
        ("Plzeň", "latin-1"),
    ],
)
def test_mojibake_is_decoded_in_categories_and_free_text(text, encoding):
    mojibake = text.encode().decode(encoding)
    notes = [f"note {row} says {mojibake} again" for row in range(20)]
    result = run_decisive_repairs(x=[mojibake, "other"] * 10, note=notes)
    assert result["x"] == [text, "other"] * 10
    assert result["note"] == [note.replace(mojibake, text) for note in notes]


def test_twice_encoded_label_is_decoded():
    mojibake = "café".encode().decode("cp1252").encode().decode("cp1252")
    assert set(run_decisive_repairs(y=["café", "tea", mojibake] * 5)["y"]) == {"café", "tea"}


def test_valid_text_is_not_decoded_or_stripped():
    cells = ["SÃO PAULO", "12 Å²", "NESCAFÉ®", "IRMÃ®", "Вінниця", "CAFÉ°", "3×²", "√π", "ÄÖÜß"]  # noqa: RUF001
    cells += ["می\u200cخواهم", "👩\u200d🔬", "ภาษา\u200bไทย", "«ÉTÉ»", "Ół", "\u200fשלום!"]  # noqa: RUF001
    assert run_decisive_repairs(x=cells * 3)["x"] == cells * 3


@pytest.mark.parametrize(
    "variant",
    [
        "Köln\u200b",
        "\ufeffKöln",
        "Kö\u00adln",
        "\u202aKöln\u202c",
        "K\u200döln\u2060",
        unicodedata.normalize("NFD", "Köln"),
    ],
)
def test_invisible_variant_is_merged_even_if_its_rows_differ(variant):
    result = run_decisive_repairs(x=[variant] * 40 + ["Köln", "Bonn"] * 30, size=range(100))
    assert set(result["x"]) == {"Köln", "Bonn"}


@settings(max_examples=12)
@given(st.lists(st.text("aZ Ã©â€™Å²\u200b\ufeffЖ\x81", max_size=6), min_size=2, max_size=3))
def test_text_repair_is_batch_independent(texts):
    result = run_decisive_repairs(x=["left", "right"] * 5)
    single_results = [result.transform_new(x=[text])[0] for text in texts]
    assert result.transform_new(x=texts) == single_results


def make_answers(answers, code_counts, seed=0):
    """Return 150 shuffled cells: the codes, and otherwise random `answers`."""
    rng, codes = np.random.default_rng(seed), expand_counts(code_counts)
    cells = [*codes, *rng.choice(list(answers), 150 - len(codes)).tolist()]
    return [cells[index] for index in rng.permutation(len(cells))]


@pytest.mark.parametrize(
    "questions",
    [
        [(range(1, 6), {77: 3, 88: 6}), (range(1, 8), {88: 2, 99: 4})],
        [(range(1, 5), {-9: 5, -8: 2}), (range(11), {-9: 3, -7: 1}), (range(18, 90), {-8: 1})],
        [(range(18, 100), {997: 2, 998: 3, 999: 4})],
        [(range(1, 6), {98: 5, 99: 3}), (range(1, 3), {98: 4, 99: 9})],
        [(range(13), {98: 2, 99: 20}), (range(4), {98: 4, 99: 3})],
        [(range(1, 6), {99: 3}), (range(1, 6), {99: 4}), (range(1, 8), {99: 1})],
        [(range(-3, 4), {-88: 5, -77: 3}), (range(-2, 3), {-88: 4, -99: 9})],
        [(np.arange(50, 120, 0.5), {7777: 4, 9999: 2}), (range(150, 200), {7777: 3, 8888: 1})],
    ],
)
def test_shared_survey_codes_become_missing(questions):
    columns = {
        f"q{index}": make_answers(answers, code_counts, index)
        for index, (answers, code_counts) in enumerate(questions)
    }
    ages = make_answers(range(18, 95), {77: 4, 88: 3, 99: 1})
    result = run_decisive_repairs(**columns, age=ages)
    assert result["age"] == ages
    for (name, cells), (_, code_counts) in zip(columns.items(), questions, strict=True):
        assert result[name] == [None if cell in code_counts else cell for cell in cells]


@pytest.mark.parametrize(
    ("names", "answers", "code_counts"),
    [
        (["rating"], range(1, 6), {77: 4, 88: 5, 99: 3}),
        (["built", "sold"], range(12), {97: 9, 98: 10, 99: 11}),
        (["home_jersey", "away_jersey"], range(1, 31), {77: 4, 88: 5, 99: 3}),
        (["sick_days", "sad_days"], range(1, 31), {77: 4, 88: 90, 99: 3}),
        (["low", "high"], range(-6, 20), {-9: 2, -8: 3, -7: 3}),
        (["age", "partner_age"], range(18, 70), {77: 4, 88: 3}),
        (["price", "fee"], [5, 10, 15, 20, 35], {88: 4, 99: 9}),
        (["visits", "calls"], [*range(9), 60, 130], {77: 4, 88: 3}),
    ],
)
def test_plausible_values_that_resemble_survey_codes_are_unchanged(names, answers, code_counts):
    columns = {name: make_answers(answers, code_counts, seed) for seed, name in enumerate(names)}
    result = run_decisive_repairs(**columns)
    assert {name: result[name] for name in names} == columns


def test_survey_codes_of_one_column_are_suggested():
    result = run_decisive_repairs(x=make_answers(range(1, 6), {77: 4, 88: 5}))
    assert list_suggestions(result) == {("77", None), ("88", None)}


def test_new_rows_lose_the_codes_that_only_other_questions_had():
    result = run_decisive_repairs(
        first=make_answers(range(1, 6), {77: 4, 88: 5}),
        second=make_answers(range(1, 6), {88: 3, 99: 2}, 1),
        third=make_answers(range(1, 6), {}, 2),
    )
    assert result.transform_new(first=[99, 5]) == result.transform_new(third=[88, 5]) == [None, 5]


def make_points(latitude_range, longitude_range):
    rng = np.random.default_rng(0)
    return [
        rng.uniform(*limits, 100).round(4).tolist() for limits in (latitude_range, longitude_range)
    ]


@pytest.mark.parametrize(
    ("names", "limits", "origin_count"),
    [
        (("pickup_latitude", "pickup_longitude"), ((40, 41), (-74, -73)), 3),
        (("Lat", "Long"), ((-60, 70), (-180, 180)), 1),
        (("gpsLat", "gpsLon"), ((50, 53), (-2, 1)), 60),
        (("latitud", "longitud"), ((-4, 1), (-80, -75)), 5),
    ],
)
def test_origin_becomes_missing_but_a_single_zero_stays(names, limits, origin_count):
    latitudes, longitudes = make_points(*limits)
    latitudes[0] = longitudes[1] = 0.0
    columns = dict(zip(names, (latitudes, longitudes), strict=True))
    result = run_decisive_repairs(
        **{name: cells + [0] * origin_count for name, cells in columns.items()}
    )
    for name, cells in columns.items():
        assert result[name] == cells + [None] * origin_count
    assert result.transform_new(**{names[0]: [0, 0], names[1]: [0, 5]}) == [None, 0]


@pytest.mark.parametrize(
    "columns",
    [
        {"lat": np.repeat(range(-20, 21, 5), 9), "lon": np.tile(range(-20, 21, 5), 9)},
        dict(zip(("lat", "lon"), make_points((-3, 3), (-3, 3)), strict=True)),
        dict(zip(("x", "z"), make_points((-60, 70), (-180, 180)), strict=True)),
    ],
)
def test_plausible_origin_is_unchanged(columns):
    result = run_decisive_repairs(**{name: [*cells, 0] for name, cells in columns.items()})
    assert result.edits.is_empty()


def test_states_round_trip_through_json():
    latitudes, longitudes = make_points((40, 41), (5, 6))
    result = run_decisive_repairs(lat=latitudes, lon=longitudes, flag=["Y", "N", "yes", "N"] * 25)
    for fitted in result.pipeline_state.fitted_steps:
        adapter = TypeAdapter(get_type_hints(type(fitted.step).fit)["return"])
        assert adapter.validate_json(adapter.dump_json(fitted.state, by_alias=True)) == fitted.state


def test_leftover_escapes_are_suggested_and_not_applied():
    expected = {"O''Neill": "O'Neill", "d\\'Arc": "d'Arc", "AT&amp;T": "AT&T", "Caf&#233;": "Café"}
    cells = [*expected, "5'4''", "''quoted''", "R&D; sales", "<b>A&amp;B</b>"] * 3
    result = run_decisive_repairs(x=cells)
    assert result["x"] == cells
    assert list_suggestions(result) == set(expected.items())


def test_no_repair_adds_stray_spaces():
    cells = [*["135 Nm at  2500 rpm "] * 30, *["90 Nm at 3000 rpm"] * 30, "135 Nm at 2500 rpm"]
    assert set(run_decisive_repairs(x=cells)["x"]) == set(cells[30:])
