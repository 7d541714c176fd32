"""A small batch of quantities has a shortcut, which must agree with the full grammar."""

import polars as pl
from hypothesis import given, settings
from hypothesis import strategies as st

from pulcro.core.columns import Column, ColumnKind
from pulcro.tables.type_inference.quantity_parsers import QuantityParser

PARSERS = [
    QuantityParser(unit="kg", factors={"kg": 1, "g": 0.001}, settled_separators="."),
    QuantityParser(unit="$", factors={"$": 1}, has_multipliers=True),
]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.sampled_from(["{} kg", "{}g", "${}", "${}K", "{} lb"]),
    st.from_regex(r"[0-9]{1,9}(\.[0-9]{1,4})?", fullmatch=True),
    st.sampled_from(PARSERS),
    st.sampled_from([".", ","]),
)
def test_one_cell_is_parsed_as_by_the_grammar(template, digits, parser, decimal):
    texts = pl.Series([template.format(digits)])
    column = Column(kind=ColumnKind.NUMBER, decimal=decimal)
    assert parser.parse_texts(texts, column).equals(parser.parse_with_grammar(texts, column))
