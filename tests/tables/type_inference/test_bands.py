"""Bands that a spreadsheet converted to dates, and codes that must stay as typed."""

from datetime import date
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from methods.repair.repair_helpers import make_raw_table

from pulcro.runtime.notices import collect_notices
from pulcro.tables.type_inference import infer_types


def parse_cells(cells, name="x"):
    with collect_notices() as notices:
        table = infer_types(make_raw_table({name: cells}))
    return table.get_strings(name).to_list(), list(notices)


@pytest.mark.parametrize(
    ("intact", "restored"),
    [
        (["0-2", "15-17", "24-26"], {"5-Mar": "3-5", "8-Jun": "6-8", "14-Dec": "12-14"}),
        (["0", "11+"], {"Jan-05": "1-5", "Jun-10": "6-10"}),
        (["51-200"], {"2023-10-01 00:00:00": "1-10", "1950-11-01 00:00:00": "11-50"}),
        (["<1", "more than 10"], {"1/5/2024": "1-5", "5/10/2024": "5-10"}),
        (["20 - 49", "Prefer not to say", "50+"], {"Okt 19": "10 - 19", "05. Sep": "5 - 9"}),
        (["13-20", "21-30"], {"45296": "1-5", "45455": "6-12"}),
        (["13+"], {"12-Nov": "11-12", "10-Jan": "1-10"}),
    ],
)
def test_dates_among_bands_are_restored(intact, restored):
    assert parse_cells([*intact, *restored] * 9)[0] == [*intact, *restored.values()] * 9


@settings(max_examples=15)
@given(
    st.sets(st.integers(2, 11), min_size=1, max_size=4),
    st.sampled_from(["%d-%b", "%b-%d", "%d.%m.%Y", "%m/%d/%y"]),
)
def test_any_bands_within_twelve_survive_a_spreadsheet(inner_limits, date_format):
    limits = [1, *sorted(inner_limits), 12]
    bands = list(pairwise(limits))
    cells = [date(2009, high, low).strftime(date_format) for low, high in bands]
    expected = [f"{low}-{high}" for low, high in bands]
    assert parse_cells([*cells, "0-1", "12-40"] * 5)[0] == [*expected, "0-1", "12-40"] * 5


def test_date_that_adjoins_no_band_is_kept_and_reported():
    cells = ["20-29", "30-39", "03-May"] * 9
    actual, notices = parse_cells(cells)
    assert actual == cells
    assert "03-May" in notices[0]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("score", ["2-0", "0-0", "0-3", "01-Feb"]),
        ("age_band", ["0-4", "5-9", "10-14", "65+"]),
        ("options", ["1", "2,5", "3", "1,4", "2,3,6", "4"]),
        ("toppings", ["1;3", "2", "2;4;5", "5"]),
        ("well", ["1E2", "2B4", "3E5", "4F1", "2D3"]),
        ("lot", ["7731", "10E4", "2209", "5518", "31E2"]),
        ("dx", ["038.9", "250.00", "V45.81", "E849.7", "410.70"]),
        ("release", ["1.8", "1.9", "1.10", "1.1", "2.0"]),
        ("zip", ["02134", "10001", "94110"]),
        ("seat", ["12K", "14B", "3A", "22F", "7M"]),
    ],
)
def test_codes_stay_as_typed(name, values):
    assert parse_cells(values * 12, name)[0] == values * 12
