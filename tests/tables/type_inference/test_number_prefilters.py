"""The functions that avoid parsing every cell must agree with `parse_quantities`."""

from itertools import product

import polars as pl
import pytest

from pulcro.tables.type_inference.numbers import extract_units, may_equal_any, parse_quantities

NUMBERS = "0|0.00|999|999.5|9,990|9.990|9 990|99,9|9.99e2|1e20|1.0E+20|-200|65'535|12-|1.2.3|.5"
CELLS = pl.Series(
    "".join(parts)
    for parts in product(
        ["", "-", " $", "USD "], NUMBERS.split("|"), ["", "k", " kg", " m2", "%", " million "]
    )
)


@pytest.mark.parametrize("code", [0, 999, -999, 9990, 99.9, 1e20, -200, 65535, 999_000])
def test_may_equal_any_flags_every_cell_that_parses_to_the_code(code):
    is_flagged = may_equal_any(CELLS, [code])
    is_equal = [(parse_quantities(CELLS, decimal)["value"] == code) for decimal in ".,"]
    flags = is_flagged.filter(is_equal[0] | is_equal[1])
    assert len(flags)
    assert flags.all()
    assert not is_flagged.filter(CELLS == "999.5 kg").item()


def test_extract_units_agrees_with_parse_quantities():
    assert extract_units(CELLS).to_list() == parse_quantities(CELLS, ".")["unit"].to_list()
