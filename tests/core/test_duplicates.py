import polars as pl
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import to_table

from pulcro.core.duplicates import find_first_duplicate

# Rows often agree in their first columns, which are hashed first, and differ in a later one.
ROWS = st.tuples(st.sampled_from([0, 1, None]), st.sampled_from([5, 6, None]))


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(ROWS, max_size=8), st.sampled_from([1, 9]))
def test_first_duplicate_matches_list_search(pairs, copy_count):
    rows = [(first,) * copy_count + (last,) for first, last in [(2, 7), *pairs]]
    frame = pl.DataFrame(rows, orient="row")
    assert find_first_duplicate(to_table(frame), frame.columns).tolist() == list(
        map(rows.index, rows)
    )
