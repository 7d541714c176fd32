"""Excel, ARFF, JSON Lines and Parquet files, directories, and invalid input."""

import gzip
import io
import json
import random
import zipfile
from datetime import date, datetime, time
from uuid import UUID

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

from pulcro.errors import PulcroError
from pulcro.runtime.notices import collect_notices
from pulcro.tables.raw_table import ReadOptions
from pulcro.tables.reading import limits, list_files, make_unique_names


def build_workbook(**sheets):
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer, {"default_date_format": "yyyy-mm-dd hh:mm"}) as workbook:
        for name, rows in sheets.items():
            sheet = workbook.add_worksheet(name)
            for row_index, row in rows.items() if isinstance(rows, dict) else enumerate(rows):
                for column_index, cell in row.items() if isinstance(row, dict) else enumerate(row):
                    if str(cell).startswith("#"):
                        sheet.write_formula(row_index, column_index, "=1/0", None, cell)
                    else:
                        sheet.write(row_index, column_index, cell)
    return buffer.getvalue()


def test_excel_is_read_losslessly(load):
    cells = {
        1.234567890123e-12: "1.234567890123e-12",
        0.1234567890123: "0.1234567890123",
        123456789012345: "123456789012345",
        1e300: "1e+300",
        29.0: "29",
        "007": "007",
        "1.50": "1.50",
        "NA": "NA",
        "#DIV/0!": "#DIV/0!",
        "#N/A": "#N/A",
        "#VALUE!": "#VALUE!",
        True: "true",
        date(2020, 1, 2): "2020-01-02",
        time(3, 4): "03:04:00",
    }
    rows = [[], [None, "n", "cell"], *([None, n, cell] for n, cell in enumerate(cells))]
    assert load(build_workbook(Data=rows))["cell"] == list(cells.values())


def test_excel_timestamps_are_iso(load):
    rows = [["at"], [datetime(2020, 1, 2)], [datetime(2020, 1, 2, 3, 4, 5)]]
    assert load(build_workbook(Data=rows))["at"] == ["2020-01-02T00:00:00", "2020-01-02T03:04:05"]


def test_sheet_titles_units_and_totals_are_skipped(load):
    rows = [["Report"], [], ["town", "n"], [None, "kg"], ["Graz", 1], [], ["Linz", 2], ["Total", 3]]
    result = load(build_workbook(Data=rows))
    assert result.rows == [("Graz", "1"), ("Linz", "2")]
    assert result.skipped_lines == {4: "\tkg", 8: "Total\t3"}


def test_sheet_selection(load):
    small, large = [["a", "y"], [1, 2]], [["a", "b"], [3, 4], [5, 6]]
    workbook = build_workbook(Notes=[["About y"]], Small=small, Large=large, Empty=[])
    assert load(workbook).has_notice('The sheet "Large" was read')
    assert load(workbook, names=["y"]).raw_table.read_options.sheet == "Small"
    assert (
        load(
            workbook, names=["a"], template=ReadOptions(sheet="Small")
        ).raw_table.read_options.sheet
        == "Small"
    )
    assert load(workbook, sheet="small").rows == load(workbook, sheet="2").rows == [("1", "2")]
    with pytest.raises(PulcroError, match='Did you mean "Large"'):
        load(workbook, sheet="Lage")


def test_keel_format(load):
    text = "@relation r\n@attribute a real[0,1]\n@attribute b{x, y}\n@inputs a\n@outputs b\n@data\n"
    result = load(text + "0.5, x\n<null>, y\n", "r.dat")
    assert (result.rows, result.raw_table.target) == ([("0.5", "x"), (None, "y")], "b")


def test_arff_row_formats(load):
    declarations = "@relation r\n@attribute n numeric\n@attribute s {'a b',\n c}\n"
    declarations += '@attribute d date "dd/MM/yyyy"\n@data\n'
    rows = ["1,c,01/02/2020 % why", "2\t'a b'\t?", "3,c,soon,{0.5}", "{}", "1,2", "{7 1}"]
    result = load(declarations + "\n".join(rows))
    assert result.rows == [
        ("1", "c", "2020-02-01", "1"),
        ("2", "a b", None, "1"),
        ("3", "c", "soon", "0.5"),
        ("0", "a b", None, "1"),
    ]
    assert result.raw_table.passthrough_names == ("row_weight",)
    assert result.skipped_lines == {11: "1,2", 12: "{7 1}"} and result.has_notice("weights")


def test_arff_two_digit_years_and_space_separated_categories(load):
    text = "@relation r\n@attribute a {x y}\n@attribute d date 'yy/MM/dd'\n@data\n{1 21/02/03}\n"
    assert load(text).rows == [("x", "2021-02-03")]


@pytest.mark.parametrize(
    "table",
    [
        {"a": {"0": 1, "1": 2}, "b": {"0": "x"}},
        {"columns": ["a", "b"], "data": [[1, "x"], [2]]},
        {"count": 2, "results": [{"a": 1}, {"a": 2}]},
    ],
)
def test_table_nested_in_json_object_raises(load, table):
    with pytest.raises(PulcroError, match='orient="records"'):
        load(json.dumps(table), "t.json")


def test_one_json_object_with_a_nested_value_is_one_row(load):
    assert load('{"a": 1, "tags": ["x"]}', "t.json").rows == [(1, '["x"]')]


def test_parquet_int96_timestamps_and_uuids_keep_their_values(load, tmp_path):
    timestamps = [datetime(9999, 12, 31), datetime(1, 1, 1)]
    table = pa.table(
        {
            "until": pa.array(timestamps, pa.timestamp("us")),
            "precise": pa.array([1, 2], pa.timestamp("ns")),
            "id": pa.array([UUID(int=200).bytes, None], pa.uuid()),
        }
    )
    path = tmp_path / "t.parquet"
    pq.write_table(table, path, use_deprecated_int96_timestamps=True, store_schema=False)
    result = load(path)
    assert (result["until"], result["id"]) == (timestamps, [str(UUID(int=200)), None])
    assert result.raw_table.cells["precise"].to_physical().to_list() == [1, 2]


def test_json_is_read_losslessly(load):
    lines = [
        '{"n": 1, "x": 1, "big": 12345678901234567890123, "mix": 1, "ok": true,'
        '"id": 9007199254740993}',
        "",
        '{"x": 2.5, "n": 2, "big": 1, "mix": "a", "more": {"k": [1]}, "id": 0.5, "far": 1e999}',
        '{"n": 3,',
        "[1]",
        '{"n": 1, "n": 2}',
    ]
    result = load("\n".join(lines), "t.jsonl")
    assert (result["n"], result["x"], result["ok"]) == ([1, 2], [1.0, 2.5], [True, None])
    assert (result["big"], result["mix"]) == (["12345678901234567890123", "1"], ["1", "a"])
    assert (result["id"], result["far"]) == (["9007199254740993", "0.5"], [None, "1e999"])
    assert result["more"] == [None, '{"k": [1]}'] and list(result.skipped_lines) == [4, 5, 6]


def test_json_array(load):
    assert load(json.dumps([{"a": 1}, {"a": 2}], indent=2), "t.json")["a"] == [1, 2]


def test_directory_is_concatenated_in_natural_order(load, tmp_path):
    (tmp_path / "part10.csv").write_text("b;a\n6;5\n")
    (tmp_path / "part2.csv").write_text("a,b\n1,2\n1,2,3\n3,4\n")
    pl.DataFrame({"a": [7.0], "b": [2**62]}).write_parquet(tmp_path / "part11.parquet")
    for file_name in ".hidden.csv", "~$lock.xlsx", "README.txt":
        (tmp_path / file_name).write_text("no table")
    result = load(tmp_path)
    assert result.rows == [("1", "2"), ("3", "4"), ("5", "6"), ("7", str(2**62))]
    assert result.raw_table.file_row_counts == {
        "part2.csv": 2,
        "part10.csv": 1,
        "part11.parquet": 1,
    }
    assert [file.name for file in list_files([tmp_path])] == list(result.raw_table.file_row_counts)
    assert result.has_notice('"part2.csv": Line 3') and result.has_notice('not read: "README.txt"')


def test_equal_file_names_are_labeled_by_path(load, tmp_path):
    paths = [tmp_path / directory / "t[1].csv" for directory in "ab"]
    for path in paths:
        path.parent.mkdir()
        path.write_text("a\n1\n")
    assert list(load([*paths, paths[0]]).raw_table.file_row_counts) == list(map(str, paths))


def test_invalid_paths_raise(load, tmp_path):
    with pytest.raises(PulcroError, match="has no tables"):
        load(tmp_path)
    (tmp_path / "sales.csv").write_text("a,b\n1,2\n")
    (tmp_path / "z.csv").write_text("a,c\n1,2\n")
    with pytest.raises(PulcroError, match=r'Did you mean "sales\.csv"'):
        load(tmp_path / "sale.csv")
    with pytest.raises(PulcroError, match='lacks "b", and adds "c"'):
        load(tmp_path)


def build_zip(**members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return buffer.getvalue()


SPARSE_ARFF = "@relation r\n" + "@attribute a real\n" * 5000 + "@data\n" + "{}\n" * 50_000
INVALID_CONTENTS = {
    "empty": [
        b"",
        b" \n\n",
        b"\xef\xbb\xbf",
        b",,\n,,\n",
        gzip.compress(b""),
        build_workbook(Data=[]),
    ],
    "not a table": [random.Random(0).randbytes(5000), b"\x89PNG\r\n\x1a\n" + bytes(99)],
    "damaged": [
        gzip.compress(b"a,b\n1,2\n" * 99)[:-9],
        build_workbook(Data=[["a"]])[:-99],
        b"\xd0\xcf\x11\xe0" + bytes(999),
        b"PAR1\0\0\0PAR1",
    ],
    "Unpack it": [build_zip(table="a,b\n1,2\n")],
    "web page": [b"<html><table>"],
    "no @data": [b"@relation r\n@attribute a real\n"],
    "not numeric": [b"@relation r\n@attribute a relational\n"],
    "limit is 100,000": [b"1," * 100_001],
    "limit is 10,000,000": [b"a,b\n1," + b"x" * 10_000_001],
    "200,000,000 cells": [SPARSE_ARFF],
    "nested": ['{"a":' + "[" * depth + "]" * depth + "}" for depth in (101, 100_000)],
}


@pytest.mark.parametrize("message", INVALID_CONTENTS)
def test_invalid_or_oversized_content_raises(load, message):
    for content in INVALID_CONTENTS[message]:
        with pytest.raises(PulcroError, match=rf'Cannot read "table\.csv".*{message}'):
            load(content)


def test_decompression_limit_raises(load, monkeypatch):
    monkeypatch.setattr(limits, "MIN_DECOMPRESSED_LIMIT", 2**20)
    for content in gzip.compress(bytes(2**22)), build_zip(**{"xl/workbook.xml": bytes(2**22)}):
        with pytest.raises(PulcroError, match="unpacks to more than"):
            load(content)


def test_unique_names():
    with collect_notices() as notices:
        names = make_unique_names(["a", "a", None, 3, " ", "column_3"])
    assert names == ["a", "a_2", "column_3_2", "3", "column_5", "column_3"]
    assert len(notices) == 3


def test_excel_codes_keep_zero_padding(load):
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer) as workbook:
        padded_format = workbook.add_format({"num_format": "00000"})
        workbook.add_worksheet("Notes").write_column("C3", [1, 2], padded_format)
        sheet = workbook.add_worksheet("Data")
        sheet.write_row("B3", ["zip", "size"])
        sheet.write_column("B4", [417, 90210, 2.5, "?"], padded_format)
        sheet.write_column("C4", [1, 2, 3, 4])
    result = load(buffer.getvalue())
    assert (result["zip"], result["size"]) == (["00417", "90210", "2.5", "?"], list("1234"))


def test_prose_sheet_is_not_selected(load):
    workbook = build_workbook(
        Notes=[["One of many remarks"]] * 20, Data=[["a", "b"], [1, 2], [3, 4]]
    )
    assert load(workbook).names == ["a", "b"]
