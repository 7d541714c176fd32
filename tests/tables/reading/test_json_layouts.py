"""JSON documents in the orients that pandas writes."""

import json
from contextlib import suppress
from datetime import date, datetime

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pulcro.errors import PulcroError

FRAME = pd.DataFrame({"n": [4, 2, 9], "word": ["x", None, "z"], "size": [0.5, 1.5, None]})
ROWS = [(4, "x", 0.5), (2, None, 1.5), (9, "z", None)]
ORIENTS = ["columns", "index", "split", "table", "records"]


@pytest.mark.parametrize("indent", [0, 2])
@pytest.mark.parametrize("orient", [*ORIENTS, "values"])
def test_orient_is_read(load, orient, indent):
    result = load(FRAME.to_json(orient=orient, indent=indent), "t.json")
    assert result.rows == ROWS and not result.notices
    assert orient == "values" or result.names == list(FRAME)


@pytest.mark.parametrize("row_count", [0, 1])
@pytest.mark.parametrize("orient", ["columns", "split", "table"])
def test_short_table_is_read(load, orient, row_count):
    result = load(FRAME.head(row_count).to_json(orient=orient), "t.json")
    assert (result.names, result.rows) == (list(FRAME), ROWS[:row_count])


@pytest.mark.parametrize("labels", [["ann", "bo", "cy"], [7, 3, 50], [2019, 2020, 2021]])
@pytest.mark.parametrize("orient", ORIENTS[:-1])
def test_informative_index_is_a_passthrough_column(load, orient, labels):
    result = load(FRAME.set_axis(labels).to_json(orient=orient), "t.json")
    assert list(map(str, result["row_name"])) == list(map(str, labels))
    assert [row[1:] for row in result.rows] == ROWS
    assert result.raw_table.passthrough_names == ("row_name",)


def test_ambiguous_orient_raises_unless_a_column_is_named(load):
    text = json.dumps({"2019": {"Peru": 1, "Chad": 2}, "2020": {"Peru": 3, "Chad": 4}})
    with pytest.raises(PulcroError, match='could be "2019" and "2020" or else "Peru" and "Chad"'):
        load(text, "t.json")
    assert load(text, "t.json", names=["2020"])["2020"] == [3, 4]
    assert load(text, "t.json", names=["Chad"])["Chad"] == [2, 4]


def test_object_of_arrays_is_read_by_column(load):
    assert load('{"a": [1, 2], "b": ["x", "y"]}', "t.json").rows == [(1, "x"), (2, "y")]


@pytest.mark.filterwarnings("ignore:.*epoch")
def test_epoch_milliseconds_become_dates_only_with_evidence(load):
    columns = {
        "born": [date(1969, 5, 1), date(2001, 2, 3)],
        "created_at": [datetime(2020, 1, 1, 10, 5), datetime(2021, 1, 1, 0, 0, 7)],
        "revenue": [1_577_873_100_000, 1_609_459_207_000],
        "lap_time": [86_400_000, 0],
    }
    result = load(pd.DataFrame(columns).to_json(), "t.json")
    assert {name: result[name] for name in result.names} == columns
    assert result.has_notice('"born" and "created_at" were read as milliseconds')


KEYS = st.sampled_from(["columns", "data", "index", "schema", "fields", "name", "0", "1"])


@given(
    st.recursive(
        st.none() | st.integers() | KEYS,
        lambda values: st.lists(values, max_size=3) | st.dictionaries(KEYS, values, max_size=3),
        max_leaves=8,
    )
)
def test_any_document_is_a_table_or_raises(load, document):
    with suppress(PulcroError):
        result = load(json.dumps(document), "t.json")
        assert [len(result.rows)] == list(result.raw_table.file_row_counts.values())


def test_syntax_error_in_an_indented_document_names_its_line(load):
    with pytest.raises(PulcroError, match="document, it fails at line 6: Illegal trailing comma"):
        load('[\n {\n  "a": 1\n },\n {\n  "a": 2,\n }\n]', "t.json")
