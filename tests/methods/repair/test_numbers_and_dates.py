import subprocess
import sys
from datetime import date, datetime
from pathlib import Path

import numpy as np
import pytest
from methods.repair.repair_helpers import run_repairs

WEIGHTS = np.random.default_rng(0).normal(70, 10, 200).round(1).tolist()
WEIGHTS_WITH_UNIT = [f"{value} kg" for value in WEIGHTS]


def test_separators_currency_and_signs():
    cells = ["1,200.50", "(1,000)", "1 300", "1'400", "\u2212250", "2k", "1.1M", "1.500,25"]
    unformatted_values = np.random.default_rng(0).lognormal(7, 3, 99).round(2).tolist()
    expected = [1200.5, -1000, 1300, 1400, -250, 2000, 1_100_000, 1500.25]
    assert run_repairs(x=cells + unformatted_values)["x"][:8] == expected


def test_unparsed_cells_can_use_another_decimal_separator():
    unitless_values = [2.5, 3.125, 2.875, 1.75, 3.5]
    assert run_repairs(x=[*unitless_values, "2,949 €", "3,5 €"])["x"][-2:] == [2.949, 3.5]
    assert run_repairs(x=[*unitless_values, "2,949 €", "3,001 €", "2,125 €"])["x"][-1] == 2.125


def test_the_only_unit_is_dropped():
    assert run_repairs(x=WEIGHTS_WITH_UNIT)["x"] == WEIGHTS
    assert run_repairs(x=WEIGHTS_WITH_UNIT[:60] + WEIGHTS[60:])["x"] == WEIGHTS
    assert run_repairs(x=["12.0 oz", "12 ounce", "16 OZ.", "16.0 oz. Can"])["x"] == [12, 12, 16, 16]


def test_other_units_are_converted():
    assert run_repairs(x=[*WEIGHTS_WITH_UNIT, "154 lb", "68000 g"])["x"][-2:] == [69.85322498, 68]
    assert run_repairs(x=["20 °C", "25 °C", "68 °F"])["x"] == [20, 25, 20]
    assert run_repairs(weight_kg=[*WEIGHTS, "150 lb"])["weight_kg"][-1] == pytest.approx(68.0388555)
    assert run_repairs(x=["500K", "1.2M", "750K", "3M"])["x"] == [5e5, 1.2e6, 7.5e5, 3e6]


def test_incompatible_units_stay_unparsed():
    assert run_repairs(x=[*WEIGHTS, "154 lb", "170 lb"])["x"][-2:] == ["154 lb", "170 lb"]
    assert run_repairs(x=[*WEIGHTS_WITH_UNIT, "70 cm", "pending"])["x"][-2:] == ["70 cm", "pending"]
    assert run_repairs(x=["$5", "$6", "$7", "€6"])["x"][-1] == "€6"
    no_conversion = {"numbers": {"convert": False}}
    assert run_repairs(options=no_conversion, x=[*WEIGHTS_WITH_UNIT, "154 lb"])["x"][-1] == "154 lb"


def test_percent_is_scaled_to_match_unitless_values():
    assert run_repairs(x=[0.3, 0.5, 0.62, 0.4, "45%"])["x"][-1] == 0.45
    assert run_repairs(x=[30, 50, 62, 40, "45%"])["x"][-1] == 45
    assert run_repairs(x=[0.05, 0.07, 0.06, "0.055%"])["x"][-1] == 0.055


def test_number_formats_unseen_in_training():
    new_cells = ["72 kg", "7200 g", "72 apples", "72,5"]
    assert run_repairs(x=WEIGHTS).transform_new(x=new_cells) == [
        "72 kg",
        "7200 g",
        "72 apples",
        72.5,
    ]
    assert run_repairs(weight_kg=WEIGHTS).transform_new(weight_kg=new_cells) == [
        72,
        "7200 g",
        "72 apples",
        72.5,
    ]
    assert run_repairs(x=WEIGHTS_WITH_UNIT).transform_new(x=["72000 g", "72"]) == [72, 72]
    assert run_repairs(x=[0.95, 1.3, 1.12]).transform_new(x=["1,234"]) == [1.234]
    assert run_repairs(x=[950, 1300, 1120]).transform_new(x=["1,234", "1 000.5"]) == [1234, 1000.5]


def test_pint_is_not_imported_without_a_conversion():
    code = (
        "import sys; from methods.repair.repair_helpers import run_repairs;"
        "run_repairs(x=['1 kg', '2 Kilos', '3']); sys.exit('pint' in sys.modules)"
    )
    assert (
        subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[2]).returncode == 0
    )


def test_dates_in_other_formats():
    other_formats = [
        "3 Feb 2021",
        "February 3rd, 2021",
        "2021/02/03",
        "03.02.21",
        "Wed, 03-Feb-2021",
    ]
    result = run_repairs(x=["25/01/2021"] * 9 + other_formats + ["31/02/2021"])
    assert result["x"][9:] == [date(2021, 2, 3)] * 5 + ["31/02/2021"]
    assert result.transform_new(x=["3 Feb 2021 4:05 p.m."]) == [datetime(2021, 2, 3, 16, 5)]


def test_ambiguous_day_month_order_stays_unparsed():
    result = run_repairs(x=["2021-01-25"] * 9)
    assert result.transform_new(x=["03/04/2021", "13/04/2021"]) == ["03/04/2021", date(2021, 4, 13)]


def test_each_separator_may_have_its_own_order():
    result = run_repairs(x=["01/25/2021", "01/26/2021", "03/04/2021", "25.01.2021", "03.04.2021"])
    assert (result["x"][2], result["x"][4]) == (date(2021, 3, 4), date(2021, 4, 3))


def test_a_trailing_minus_is_a_sign():
    repaired = run_repairs(x=[*range(-2000, 2000, 40), "35-", "1,200.50-", "1990-"])["x"]
    assert repaired[-3:] == [-35, -1200.5, "1990-"]


def test_period_as_thousands_separator_in_new_rows():
    assert run_repairs(x=range(900, 90_000, 700)).transform_new(x=["1.200", "12.5"]) == [1200, 12.5]
    assert run_repairs(x=[f"${value:,}" for value in range(900, 9000, 70)]).transform_new(
        x=["1.200"]
    ) == [1200]
    assert run_repairs(x=range(1, 90)).transform_new(x=["1.200"]) == [1.2]
    assert run_repairs(x=range(1, 5000, 40)).transform_new(x=["2.125"]) == [2.125]


def test_leading_zeros_of_codes_are_restored():
    assert run_repairs(x=["00417", "90210"] * 9).transform_new(x=["417", "B2"]) == ["00417", "B2"]
