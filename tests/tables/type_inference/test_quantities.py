"""Quantities are read as their author meant them, and columns that resemble them are not."""

from fractions import Fraction

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pulcro
from pulcro.core.columns import Column, ColumnKind
from pulcro.core.table import to_strings
from pulcro.methods.repair.numbers import NumberRepair
from pulcro.runtime.notices import collect_notices
from pulcro.tables.raw_table import RawTable, ReadOptions
from pulcro.tables.type_inference import infer_types, parse_columns
from pulcro.tables.type_inference.notations import Notation, rewrite_notations
from pulcro.tables.type_inference.quantity_parsers import QuantityParser

NUMBERS = np.random.default_rng(1).permutation(np.arange(20, 80)).tolist()
HEIGHTS = np.random.default_rng(2).normal(68, 3, 60).round().astype(int).tolist()
QUICK = settings(max_examples=8, derandomize=True, deadline=None, database=None)


def make_raw_table(name, cells):
    return RawTable({name: pl.Series("", cells, pl.String)}, ReadOptions(separator=","))


def repair_cells(name, cells):
    """Return the typed table, the repaired table and the suggestions by cell text."""
    with collect_notices():
        table = infer_types(make_raw_table(name, cells))
    if table.columns[name].kind is not ColumnKind.NUMBER:
        return table, table, {}
    step = NumberRepair(columns=[name], accept_above=1)
    state = step.fit(table)
    repaired = step.transform(state, table)
    suggestions = {
        value: float(suggestion)
        for findings in step.find_unrepaired(state, repaired)
        for value, suggestion in findings["value", "suggestion"].rows()
    }
    return table, repaired, suggestions


def format_pairs(format_cell, compute_value=lambda number: number, numbers=NUMBERS):
    return [(format_cell(number), compute_value(number)) for number in numbers]


def translate_digits(number, zero):
    return "".join(chr(ord(zero) + int(digit)) for digit in str(number))


CONSISTENT_COLUMNS = {
    "displacement": format_pairs(lambda n: f"{n}8 CC", lambda n: n * 10 + 8),
    "umsatz": format_pairs(lambda n: f"{n}.234,56", lambda n: n * 1000 + 234.56),
    "views": format_pairs(
        lambda n: f"{n}.5{'KM'[n % 2]}", lambda n: (n + 0.5) * 1000 ** (1 + n % 2)
    ),
    "ledger": format_pairs(lambda n: f"{n}.25 {'CD'[n % 2]}r", lambda n: (n + 0.25) * (-1) ** n),
    "runtime": format_pairs(
        lambda n: f"{n // 30} hr {n % 30} min", lambda n: n // 30 * 60 + n % 30
    ),
    "trip": format_pairs(lambda n: f"{n // 20}h{n % 20:02}", lambda n: n // 20 * 60 + n % 20),
    "cook": format_pairs(lambda n: f"PT{n // 20}H{n % 20}M", lambda n: n // 20 * 60 + n % 20),
    "call": format_pairs(lambda n: f"{n}m {n % 60}s", lambda n: n * 60 + n % 60),
    "wait_hours": format_pairs(lambda n: f"{n}h 30m", lambda n: n + 0.5),
    "Elapsed": format_pairs(lambda n: f"1:{n % 60:02}:07", lambda n: 3607 + n % 60 * 60),
    "lap_time": format_pairs(lambda n: f"1:{n % 60:02}.250", lambda n: 60.25 + n % 60),
    "tenure": format_pairs(lambda n: f"{n // 12} years {n % 12} months"),
    "birth_weight": format_pairs(lambda n: f"{n // 16} lb {n % 16} oz"),
    "reach": format_pairs(lambda n: f"{n // 12} ft. {n % 12} in.", numbers=HEIGHTS),
    "wingspan": format_pairs(lambda n: f"{n // 12}\u2032{n % 12}\u2033", numbers=HEIGHTS),
    "player_height": format_pairs(lambda n: f"{n // 12}-{n % 12}", numbers=HEIGHTS),
    "height_cm": format_pairs(lambda n: f"{n // 12}'{n % 12}", lambda n: n * 2.54, HEIGHTS),
    "quote": format_pairs(lambda n: f"{n}-{n % 4 * 2 + 1}/8", lambda n: n + (n % 4 * 2 + 1) / 8),
    "bore": format_pairs(lambda n: f'{n} {"¼½¾"[n % 3]}"', lambda n: n + (n % 3 + 1) / 4),
    "cups": [("1/2", 0.5), ("1 1/2", 1.5), ("2", 2), ("3/4", 0.75), ("1/4", 0.25)] * 9,
    "downloads": format_pairs(lambda n: f"{10 ** (n % 7):,}+", lambda n: 10 ** (n % 7)),
    "rating": format_pairs(lambda n: f"{n % 5 + 1} stars", lambda n: n % 5 + 1),
    "wide": format_pairs(lambda n: translate_digits(n, "\uff10")),
    "arabic": format_pairs(lambda n: translate_digits(n, "\u0660")),
    "marked": format_pairs(lambda n: f"\u202a\u2212{n}.5\u202c", lambda n: -n - 0.5),
}


@pytest.mark.parametrize("name", CONSISTENT_COLUMNS)
def test_consistent_column_is_parsed_without_a_repair(name):
    cells, expected = zip(*CONSISTENT_COLUMNS[name], strict=True)
    with collect_notices():
        table = infer_types(make_raw_table(name, cells))
    assert table[name].to_list() == pytest.approx(expected)
    stored = Column.model_validate_json(table.columns[name].model_dump_json(by_alias=True))
    single_row = parse_columns(make_raw_table(name, cells[:1]), {name: stored})
    assert single_row[name][0] == table[name][0]


@pytest.mark.parametrize(
    ("name", "numbers", "cell", "expected"),
    [
        ("x", NUMBERS, "33 1/3", 100 / 3),
        ("x", NUMBERS, "41⅝", 41.625),
        ("x", NUMBERS, "\u20604\u200d2", 42),
        ("x", NUMBERS, "\uff14\uff12\uff0e\uff15", 42.5),
        ("x", NUMBERS, "45 ★", 45),
        ("x", NUMBERS, "1 h 5 min", 65),
        ("x", HEIGHTS, "5 feet 10 inches", 70),
        ("x", [height * 2.54 for height in HEIGHTS], "6'0\"", 182.88),
        ("delay_s", NUMBERS, "1m 10s", 70),
        ("x", NUMBERS, "10²", None),
        ("x", NUMBERS, "120/80", None),
        ("x", NUMBERS, "3/4", None),
        ("x", NUMBERS, "12:30", None),
        ("x", NUMBERS, "5'13", None),
        ("x", NUMBERS, "3-1", None),
        ("x", NUMBERS, "7 lb 3 oz", None),
        ("x", range(5000, 5060), "5'7\"", None),
    ],
)
def test_rare_notation_is_repaired_or_verbatim(name, numbers, cell, expected):
    _, repaired, suggestions = repair_cells(name, [*map(str, numbers), cell])
    assert repaired[name][-1] == (expected and pytest.approx(expected))
    assert not suggestions


@pytest.mark.parametrize("count", [1, 90])
@pytest.mark.parametrize(
    ("name", "cell", "expected"),
    [
        ("x", "30 to 40", 35),
        ("x", "30\u201335", 32.5),
        ("x", "≤ 20", 20),
        ("x", "80+", 80),
        ("x", "about 50", 50),
        ("x", "BDL", 10),
        ("x", "< LOQ", 10),
        ("lead_ug_l", "not detected", 10),
        ("x", "tr", 0),
        ("PRCP", "T", 0),
    ],
)
def test_estimate_is_only_suggested(name, cell, expected, count):
    _, repaired, suggestions = repair_cells(name, [*map(str, NUMBERS), *[cell] * count])
    assert repaired.get_strings(name)[-1] == cell
    assert suggestions == {cell: expected}


@pytest.mark.parametrize(
    ("name", "values", "other_value", "count", "expected"),
    [
        ("BodyTemp", [36 + number / 40 for number in NUMBERS], 100.4, 3, 38),
        ("temp_f", [97 + number / 30 for number in NUMBERS], 37, 20, 98.6),
        (
            "temp_c",
            [97.7] * 20 + [98.6] * 20 + [99.5] * 20,
            37,
            9,
            {"97.7": 36.5, "98.6": 37, "99.5": 37.5},
        ),
        ("stature", HEIGHTS, 177.8, 6, 70),
        ("height", HEIGHTS, 5.11, 6, 71),
        ("air_temp", [number - 40 for number in NUMBERS], 86, 5, {}),
        ("tree_height", NUMBERS, 150, 5, {}),
        ("pulse", [36 + number / 40 for number in NUMBERS], 100.4, 3, {}),
    ],
)
def test_second_unit_is_only_suggested(name, values, other_value, count, expected):
    table, repaired, suggestions = repair_cells(
        name, [*map(str, [*values, *[other_value] * count])]
    )
    assert repaired[name].equals(table[name])
    assert suggestions == (expected if isinstance(expected, dict) else {str(other_value): expected})


SOUND_COLUMNS = {
    "score": lambda n: f"{n % 5}-{n % 7}",
    "age_band": lambda n: ["0-4", "5-9", "10-14", "15-64", "65+"][n % 5],
    "rooms": lambda n: ["1", "2", "3", "4+"][n % 4],
    "pegi": lambda n: ["3+", "7+", "12+", "16+", "18+"][n % 5],
    "pressure": lambda n: f"{n + 80}/{n + 20}",
    "marks": lambda n: f"{n % 10}/10",
    "heat": lambda n: ["1/2", "1/4", "1/8"][n % 3],
    "odds": lambda n: f"{n % 9 + 1}/{n % 4 + 1}",
    "start_time": lambda n: f"{n % 24:02}:{n % 60:02}:00",
    "pace": lambda n: f"{n % 4 + 7}:{n % 60:02}:{n % 50:02}",
    "lap time": lambda n: f"{n % 4 + 7}:{n % 60:02}:00",
    "ratio": lambda n: f"{n % 17}:{n % 10 + 10}",
    "size": lambda n: f"{n}x{n + 2}",
    "part": lambda n: f"{n % 9}D{n % 20}H",
    "season": lambda n: f"19{n}-{n + 1}",
    "contract": lambda n: f"19{n} ~ 19{n + n % 3 + 1}",
    "extension": lambda n: f"5{n}-1{n}4",
    "term": lambda n: ["3m", "6m", "1y", "2y"][n % 4],
    "zip": lambda n: translate_digits(n * 1001, "\uff10"),
    "plant_height": lambda n: ["3-4", "4-5", "5-6"][n % 3],
    "blood": lambda n: ["0+", "A+", "B+", "0-"][n % 4],
}


@pytest.mark.parametrize("name", SOUND_COLUMNS)
def test_sound_column_is_not_converted(name):
    cells = list(map(SOUND_COLUMNS[name], NUMBERS))
    with collect_notices() as notices:
        table = infer_types(make_raw_table(name, cells))
    assert table.columns[name].kind in (ColumnKind.CATEGORY, ColumnKind.TEXT)
    assert table[name].to_list() == cells
    assert not notices


@pytest.mark.parametrize(
    ("name", "format_cell", "expected"),
    [
        ("duration", lambda n: f"{n}:30", 60 * NUMBERS[0] + 30),
        ("salary", lambda n: f"${n}K-${n + 10}K", 1000 * NUMBERS[0] + 5000),
        ("load", lambda n: f"bay {n}" if n in NUMBERS[-15:] else str(n), NUMBERS[0]),
    ],
)
def test_nearly_numeric_column_names_the_option_that_parses_it(name, format_cell, expected):
    cells = list(map(format_cell, NUMBERS))
    with collect_notices() as notices:
        infer_types(make_raw_table(name, cells))
    assert ["--type" in notice and name in notice for notice in notices] == [True]
    result = pulcro.clean(
        pl.DataFrame({name: cells}), plan=["repair.numbers"], types=f"{name}=number"
    )
    assert float(result.train[name][0]) == expected


FLIGHTS = pl.DataFrame({"trip": [f"{number // 20}h {number % 20}m" for number in NUMBERS]})


def test_conversion_is_one_log_record_and_replays(tmp_path):
    result = pulcro.clean(FLIGHTS, plan=["repair.numbers"])
    assert result.changes["step", "action", "column"].rows() == [
        ("types", "rewrite_column", "trip")
    ]
    assert "malformed" not in result.findings["kind"]
    result.recipe.save(tmp_path / "recipe.pulcro")
    new_rows = pl.DataFrame({"trip": ["45m", "2h", "1d 1h", "90"]})
    applied = pulcro.load(tmp_path / "recipe.pulcro").apply(new_rows)
    assert applied["trip"].to_list() == [45, 120, 1500, 90]


@pytest.mark.parametrize(
    "options",
    [
        {"keep": "trip"},
        {"ignore": "trip"},
        {"types": "trip=category"},
        {"exclude": "repair.numbers"},
        {"exclude": "repair:trip"},
        {"decisions": pl.DataFrame({"row": [None], "column": "trip", "decision": "reject"})},
    ],
    ids=str,
)
def test_option_leaves_the_column_verbatim(options):
    result = pulcro.clean(
        FLIGHTS.with_columns(x=pl.Series(HEIGHTS)), plan=["repair.numbers"], **options
    )
    assert result.cleaned["trip"].equals(FLIGHTS["trip"])
    assert "rewrite_column" not in result.changes["action"]


def test_model_tables_get_estimates_and_the_cleaned_table_does_not():
    cells = [*map(str, NUMBERS), "ND", "100-110", "N/A"]
    result = pulcro.clean(pl.DataFrame({"zinc_ppm": cells, "well": list("abc" * 21)}), mode="rules")
    assert to_strings(result.cleaned["zinc_ppm"])[-3:].to_list() == ["ND", "100-110", None]
    assert result.changes.filter(step="repair.numbers")["before", "after"].rows() == [
        ("ND", "10"),
        ("100-110", "105"),
    ]


@QUICK
@given(st.lists(st.tuples(st.integers(1, 999), st.integers(0, 31), st.booleans()), min_size=1))
def test_mixed_fraction_equals_its_exact_value(terms):
    values = [(whole + Fraction(2 * top + 1, 64)) * (-1) ** sign for whole, top, sign in terms]
    texts = pl.Series([f"{'-' * sign}{whole} {2 * top + 1}/64" for whole, top, sign in terms])
    assert rewrite_notations(texts, Notation()).cast(pl.Float64).to_list() == values


FRAGMENTS = [
    *"0159 .,:/-+<~'\"$()e½★\u200b\uff11\u0663",
    "h",
    "m",
    "ft",
    "K",
    "PT",
    "DR",
    "e308",
    "tr",
]
FUZZED_CELLS = st.lists(
    st.lists(st.sampled_from(FRAGMENTS), max_size=7).map("".join) | st.text(max_size=4),
    min_size=1,
    max_size=30,
)


@QUICK
@given(FUZZED_CELLS, st.sampled_from(["duration", "height", "cups", "views"]))
def test_fuzzed_cell_becomes_a_finite_value_or_stays_verbatim(cells, name):
    base_cells = [cell for cell, _ in CONSISTENT_COLUMNS.get(name, CONSISTENT_COLUMNS["call"])]
    for column in (cells, base_cells * 5 + cells):
        _, repaired, _ = repair_cells(name, column)
        if repaired.columns[name].kind is ColumnKind.NUMBER:
            assert repaired[name].cast(pl.Float64).is_finite().all()
            rows = zip(column, repaired[name], repaired.get_strings(name), strict=True)
            assert all(value is not None or text == cell for cell, value, text in rows)


@QUICK
@given(FUZZED_CELLS)
def test_parsed_value_does_not_depend_on_the_batch(cells):
    notation = Notation(True, True, True, True, "second")
    parser = QuantityParser(unit="minute", factors={"minute": 1, "hour": 60}, notation=notation)
    column, texts = Column(kind=ColumnKind.NUMBER), pl.Series(["1h 5m", "2½", *cells])
    halves = [parser.parse_texts(half, column) for half in (texts[:3], texts[3:])]
    assert parser.parse_texts(texts, column).equals(pl.concat(halves))


@pytest.mark.parametrize("template", ["{:,}", "${:,}", "{:,} km"])
def test_typos_do_not_turn_thousands_into_decimals(template):
    amounts = [number * 500 for number in NUMBERS]
    typos = [template.replace("{:,}", digits) for digits in ("93,00", "4,5000")]
    _, repaired, _ = repair_cells("amount", [*map(template.format, amounts), *typos])
    assert repaired["amount"].to_list() == [*amounts, None, None]


def test_one_leading_zero_shows_that_padded_numbers_have_decimals():
    cells = [*(f"{number},250" for number in NUMBERS), "0,750"]
    _, repaired, _ = repair_cells("amount", cells)
    assert repaired["amount"].to_list() == [*(number + 0.25 for number in NUMBERS), 0.75]


def test_stray_letter_among_plain_numbers_is_no_duration():
    typos = ["9h00", "22x7", "2q48", "60l2", "3z23", "8j26"]
    _, repaired, _ = repair_cells("pieces", [*(str(number * 10) for number in NUMBERS), *typos])
    assert repaired["pieces"].null_count() == len(typos)


@pytest.mark.parametrize("code", ["s", "*"])
def test_numbers_with_many_suppression_codes_and_typos_stay_numbers(code):
    numbers = [str(number * 13) for number in NUMBERS] * 2
    typos = [f"1{letter}5{index}" for index, letter in enumerate("abcfjopqrtuvwxyz")]
    _, repaired, _ = repair_cells("score", [*numbers, *[code] * 20, *typos])
    assert repaired["score"].drop_nulls().to_list() == list(map(int, numbers))
