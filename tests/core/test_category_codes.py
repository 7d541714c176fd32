"""The integer fast path of `encode_categories`, against a dictionary."""

import polars as pl
from hypothesis import given, settings
from hypothesis import strategies as st

from pulcro.core.table import encode_categories

INTEGERS = st.integers(-3, 3) | st.sampled_from([2**63 - 1, 2**63 - 2, -(2**63)])


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.lists(INTEGERS), st.lists(INTEGERS, unique=True))
def test_integers_get_their_index_in_unsorted_categories(values, categories):
    indices = {category: index for index, category in enumerate(categories)}
    actual = encode_categories(
        *(pl.Series(items, dtype=pl.Int64) for items in (values, categories))
    )
    assert actual.tolist() == [indices.get(value, -1) for value in values]
