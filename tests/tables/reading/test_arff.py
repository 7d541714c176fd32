"""The ARFF grammar, declared date formats, and training and test files as a pair."""

from contextlib import suppress
from datetime import datetime

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import arff

import pulcro
from pulcro.tables.arff_header import ArffHeader
from pulcro.tables.reading.java_dates import to_iso_dates

HEADER = "@relation r\n@attribute s {a,'b c',5%}\n@attribute m real\n@attribute n numeric\n@data\n"


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("a,1,2% note", ("a", "1", "2")),
        ("a,1,2%first, second", ("a", "1", "2")),
        ("a 1 2 % first, second, third", ("a", "1", "2")),
        ("'b c', 1\t2", ("b c", "1", "2")),
        ("b c,1,2", ("b c", "1", "2")),
        ("5%,1,2", ("5%", "1", "2")),
        ("a,,2", ("a", None, "2")),
        ("a,007,-00.5", ("a", "7", "-0.5")),
        (r"'\101\t\u001E',?,0", ("A\t\x1e", None, "0")),
        ("a,1,2 {3}", ("a", "1", "2", "3")),
        ("a 1 2,{ 0.5 } % weighted", ("a", "1", "2", "0.5")),
        ("a,1,2 % not a weight: {3}", ("a", "1", "2")),
        ("{1 4 2 5}", ("a", "4", "5")),
        ("{0 'b c', 2 ?}, {2}", ("b c", "0", None, "2")),
        ("{0 b c,1 4} % note", ("b c", "4", "0")),
        ("{ } % all defaults", ("a", "0", "0")),
    ],
)
def test_row_syntax(load, line, expected):
    assert load(HEADER + line).rows == [expected]


@pytest.mark.parametrize("line", ["b c,1", "a,1,2,3", "{1 4,1 5}", "{3 1}", "{1}x", "{1 4"])
def test_invalid_row_is_skipped(load, line):
    assert load(HEADER + "a,1,2\na,3,4\n" + line).skipped_lines == {8: line}


@pytest.mark.parametrize(
    ("declaration", "expected"),
    [
        ("k{x,y}", "x"),
        ("k {x y} % {z}", "x"),
        ("k {'}', y} {0.5}", "}"),
        ("k { % first }\n x\n y }", "x"),
        ("k {'p q'\n,y}", "p q"),
        ("k {New York,Rome}", "New York"),
        ("k INTEGER [0, 9]", "0"),
    ],
)
def test_declaration_determines_sparse_default(load, declaration, expected):
    assert load(f"@RELATION r\n@ATTRIBUTE {declaration}\n@DATA% rows\n{{}}")["k"] == [expected]


@pytest.mark.parametrize(
    ("pattern", "text", "expected"),
    [
        ("MM/dd/yy", "02/03/55", "1955-02-03"),
        ("MM/dd/yy", "02/03/2055", "2055-02-03"),
        ("d MMMM yyyy", "3 February 2021", "2021-02-03"),
        (
            "EEE, d MMM yyyy HH:mm:ss Z",
            "Wed, 4 Jul 2001 12:08:56 -0700",
            "2001-07-04T19:08:56+00:00",
        ),
        ("dd.MM.yyyy 'at' HH:mm z", "03.02.2021 at 10:30 GMT+01:00", "2021-02-03T09:30:00+00:00"),
        (
            "yyyy-MM-dd'T'HH:mm:ss.SSSXXX",
            "2021-02-03T04:05:06.789Z",
            "2021-02-03T04:05:06.789+00:00",
        ),
        ("M/d/yyyy h:mm a", "2/3/2021 12:05 AM", "2021-02-03T00:05:00"),
        ("dd-MM-yyyy hh:mm", "03-02-2021 15:30", "2021-02-03T15:30:00"),
        ("yyyyMMddHH", "2021020304", "2021-02-03T04:00:00"),
        ("yyyy-DDD", "2021-034", "2021-02-03"),
        ("MMM ''yy", "Feb '21", "2021-02-01"),
        ("dd/MM/yyyy", "31/02/2021", "31/02/2021"),
        ("HH:mm", "10:30", "10:30"),
        ("yyyy", "1999", "1999"),
    ],
)
def test_declared_date_format(load, pattern, text, expected):
    content = f'@relation r\n@attribute d date "{pattern}" % note\n@data\n"{text}"\n?'
    assert load(content)["d"] == [expected, None]


@given(
    st.datetimes(datetime(1947, 1, 1), datetime(2046, 12, 31)),
    st.permutations([("yy", "%y"), ("MMM", "%b"), ("dd", "%d"), ("HH:mm:ss", "%H:%M:%S")]),
    st.sampled_from(" /-"),
)
def test_date_fields_parse_in_any_order(timestamp, fields, separator):
    pattern, date_format = map(separator.join, zip(*fields, strict=True))
    actual = to_iso_dates(pl.Series([timestamp.strftime(date_format)]), pattern)
    assert actual.item() == timestamp.isoformat(timespec="seconds")


@given(st.text("yMdHhmsSaZE'.%- ", max_size=12), st.text("a1 ,'\"{}%?\\", max_size=12))
def test_arbitrary_pattern_and_row_raise_only_pulcro_error(load, pattern, line):
    with suppress(pulcro.PulcroError):
        load(f'@relation r\n@attribute d date "yyMM{pattern}"\n@attribute n real\n@data\n{line}')


@pytest.mark.parametrize(("task", "target_type"), [(None, "nominal"), ("regression", "numeric")])
def test_train_and_test_share_a_header_with_the_target_last(tmp_path, task, target_type):
    train = pl.DataFrame({"y": [0, 1, 1] * 10, "c": ["u", "v"] * 14 + ["old"] * 2, "x": range(30)})
    test = pl.DataFrame({"y": [1, 1], "c": ["u", "new"], "x": [3.5, 4]})
    pulcro.clean(train, "y", test=test, task=task, plan=[]).save(tmp_path, "arff")
    (_, train_header), (rows, test_header) = (
        arff.loadarff(tmp_path / f"{name}.arff") for name in ("train", "test")
    )
    assert repr(train_header) == repr(test_header)
    assert test_header["c"] == ("nominal", ("new", "old", "u", "v"))
    assert (test_header.names()[-1], test_header.types()[-1]) == ("y", target_type)
    assert rows["c"].tolist() == [b"u", b"new"]


def test_header_covers_columns_whose_dtypes_differ():
    frames = [pl.DataFrame({"a": [1.0], "b": [2]}), pl.DataFrame({"a": ["n/a"], "b": [None]})]
    assert ArffHeader.from_frames(frames).types == {"a": "{1,'n/a'}", "b": "numeric"}


def test_apply_writes_the_training_header(tmp_path):
    train = pl.DataFrame({"y": [0, 1, 1] * 10, "c": ["u", "v"] * 15, "x": range(30)})
    pulcro.clean(train, "y", plan=[], holdout=0).save(tmp_path, "arff")
    recipe = pulcro.load(tmp_path / "recipe.pulcro")
    recipe.apply_to_file(pl.DataFrame({"c": ["v"], "x": [2]}), tmp_path / "new.arff")
    (_, expected), (rows, actual) = (
        arff.loadarff(tmp_path / f"{name}.arff") for name in ("train", "new")
    )
    assert repr(actual) == repr(expected) and rows.tolist() == [(b"v", 2, b"?")]
