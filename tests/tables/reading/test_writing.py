import csv
import zipfile
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import arff

from pulcro.core.table import to_strings
from pulcro.errors import PulcroError
from pulcro.tables.writing import FORMATS, infer_format, unescaped, write, write_log

ALL_DTYPES_FRAME = pl.DataFrame(
    {
        "^x.*$": [29.0, 0.1 + 0.2, None, 1e-300],
        "2020": [2**63 - 1, -5, None, 10**15 + 1],
        " text ": ["=1+1", "a,\"b\"\r\n'c' \\ ?", None, "<r>é</r>"],
        "day": [date(2020, 1, 2), date(1850, 1, 1), None, date(1999, 12, 31)],
        "at": [datetime(2020, 1, 2, 3, 4, 5), datetime(2020, 1, 2, 0, 0, 0, 5), None, None],
        "zoned": [datetime(2020, 1, 2, tzinfo=UTC), None, None, None],
        "ok": [True, False, None, True],
        "clock": [time(3, 4), None, None, None],
        "span": [timedelta(days=1), None, None, None],
        "list": [[1, 2], [], None, [3]],
        "exact": [Decimal("1.10"), None, None, None],
        "single": pl.Series([0.1, None, None, 2], dtype=pl.Float32),
        "level": pl.Series(["b", "?", None, "b"], dtype=pl.Enum(["b", "?", "c"])),
        "nothing": [None] * 4,
    }
)


def to_string_lists(columns):
    return [to_strings(column.rename("")).to_list() for column in columns]


@pytest.mark.parametrize("name", [*FORMATS, "tsv", "csv.gz"])
def test_all_dtypes_round_trip_deterministically(load, tmp_path, name):
    first, second = tmp_path / f"a.{name}", tmp_path / f"b.{name}"
    write(ALL_DTYPES_FRAME, first, infer_format(first))
    write(
        pl.concat([ALL_DTYPES_FRAME[:1], ALL_DTYPES_FRAME[1:]], rechunk=False),
        second,
        infer_format(second),
    )
    assert first.read_bytes() == second.read_bytes()
    result = load(first)
    assert result.names == ALL_DTYPES_FRAME.columns
    assert to_string_lists(result.raw_table.cells.values()) == to_string_lists(ALL_DTYPES_FRAME)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("cells", [[None, "1", None, "2,5", None], ["New York", "a;b"], [None], []])
def test_single_column_round_trips(load, tmp_path, format, cells):
    write(pl.DataFrame({"a b": pl.Series(cells, dtype=pl.String)}), tmp_path / "t", format)
    assert load(tmp_path / "t")["a b"] == cells


CELLS = st.text(st.sampled_from(list("ab1.,;|\t\r\n \"'\\?%{}=-é#")), min_size=1, max_size=6)
COLUMNS = [
    st.none() | strategy for strategy in (CELLS, st.floats(), st.integers(-(2**63), 2**63 - 1))
]


def build_series(cells):
    return pl.Series(cells, dtype=None if set(cells) - {None} else pl.String)


@st.composite
def draw_frame(draw):
    names = draw(st.lists(CELLS.filter(str.strip), min_size=1, max_size=4, unique=True))
    size = draw(st.integers(0, 6))
    column = st.one_of([st.lists(cells, min_size=size, max_size=size) for cells in COLUMNS])
    return pl.DataFrame({name: build_series(draw(column)) for name in names})


@pytest.mark.parametrize("format", FORMATS)
@given(frame=draw_frame())
def test_random_frames_round_trip(load, temp_directory, format, frame):
    write(frame, temp_directory / "written", format)
    result = load(temp_directory / "written", names=frame.columns)
    assert result.names == frame.columns
    cells = zip(result.raw_table.cells.values(), frame.dtypes, strict=True)
    assert to_string_lists(column.cast(dtype) for column, dtype in cells) == to_string_lists(frame)


def test_csv_formatting(tmp_path):
    frame = pl.DataFrame({"x": [29.0, 0.25], "on": [date(2020, 1, 2), None], "s": ["a b", 'c,"']})
    write(frame, tmp_path / "t.csv", "csv")
    assert (tmp_path / "t.csv").read_bytes() == b'x,on,s\n29,2020-01-02,a b\n0.25,,"c,"""\n'


def test_scipy_reads_written_arff(tmp_path):
    write(pl.DataFrame({"size": [1.5, 2], "kind": ["b", "a"]}), tmp_path / "t.arff", "arff")
    rows, header = arff.loadarff(tmp_path / "t.arff")
    assert rows.tolist() == [(1.5, b"b"), (2.0, b"a")] and header.types() == ["numeric", "nominal"]


def test_workbook_has_no_formulas_or_current_timestamp(tmp_path):
    write(ALL_DTYPES_FRAME, tmp_path / "t.xlsx", "xlsx")
    with zipfile.ZipFile(tmp_path / "t.xlsx") as archive:
        assert b"<f>" not in archive.read("xl/worksheets/sheet1.xml")
        assert str(date.today().year).encode() not in archive.read("docProps/core.xml")
        assert {member.date_time[0] for member in archive.infolist()} == {1980}


@pytest.mark.parametrize("cells", [range(1_048_576), ["x" * 32_768]])
def test_exceeding_excel_limits_raises(tmp_path, cells):
    with pytest.raises(PulcroError, match="Excel holds at most"):
        write(pl.DataFrame({"a": cells}), tmp_path / "t.xlsx", "xlsx")
    assert not (tmp_path / "t.xlsx").exists()


def test_unknown_suffix_raises():
    with pytest.raises(PulcroError, match=r"End it in \.csv"):
        infer_format(Path("table.xls"))


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
@pytest.mark.parametrize("format", FORMATS)
def test_a_full_disk_is_an_os_error(format):
    with pytest.raises(OSError, match="space"):
        write(pl.DataFrame({"a": range(5000)}), Path("/dev/full"), format)


def round_trip_log(path, cells):
    write_log(pl.DataFrame({"row": range(len(cells)), "value": cells}), path)
    with path.open(newline="", encoding="utf-8") as file:
        return [row["value"] for row in csv.DictReader(file)]


def test_a_log_escapes_formulas_but_not_numbers(tmp_path):
    formulas, non_formulas = (
        ["=1+1", "@a", "-2+3", "+x", " =1", "\tx"],
        ["-999", "-1.5e-3", "a=b", "'t"],
    )
    assert (
        round_trip_log(tmp_path / "log.csv", formulas + non_formulas)
        == [f"'{f}" for f in formulas] + non_formulas
    )


@given(st.lists(st.text("'=-+@1 \ta", min_size=1), min_size=1))
def test_escaping_is_reversible(temp_directory, cells):
    assert (
        unescaped(pl.Series(round_trip_log(temp_directory / "log.csv", cells))).to_list() == cells
    )


def test_a_long_repetitive_column_is_quoted_and_escaped(tmp_path):
    cells = [*["plain"] * 3000, "a,b", "=1+1", None]
    write_log(pl.DataFrame({"text": cells, "number": 2.0}), tmp_path / "log.csv")
    lines = (tmp_path / "log.csv").read_text().splitlines()
    assert lines[-4:] == ["plain,2", '"a,b",2', "'=1+1,2", ",2"]
