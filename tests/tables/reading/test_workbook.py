"""Error values, the XML of other writers, and the size limits of workbooks."""

import io
import re
import zipfile
from collections import Counter

import fastexcel
import pytest
import xlsxwriter

from pulcro.errors import PulcroError
from pulcro.tables.reading import sheet_extent


def build_workbook(sheets, edit_xml=lambda text: text):
    """Build a workbook from cells by address, then apply `edit_xml` to each sheet's XML."""
    original, edited = io.BytesIO(), io.BytesIO()
    with xlsxwriter.Workbook(original, {"in_memory": True}) as workbook:
        duration_format = workbook.add_format({"num_format": "[h]:mm"})
        for name, cells in sheets.items():
            sheet = workbook.add_worksheet(name)
            for address, cell in cells.items():
                if str(cell).startswith("#"):
                    sheet.write_formula(address, "=1/0", None, cell)
                else:
                    sheet.write(address, cell, duration_format if isinstance(cell, float) else None)
    with zipfile.ZipFile(original) as source, zipfile.ZipFile(edited, "w") as copy:
        for name in source.namelist():
            text = source.read(name).decode()
            copy.writestr(name, edit_xml(text) if "worksheets/" in name else text)
    return edited.getvalue()


def add_namespace_prefix(text):
    return re.sub(r"<(/?)(?=\w)", r"<\1x:", text).replace("xmlns=", "xmlns:x=")


def remove_cell_addresses(text):
    return re.sub(r'<c r="\w+"', "<c", text)


TABLE = {"A1": "id", "B1": "size", "A2": "a", "B2": 1, "A3": "b", "B3": 2}


@pytest.mark.parametrize("error", ["#SPILL!", "#CALC!", "#GETTING_DATA", "#PYTHON!"])
def test_new_error_is_read_as_text(load, error):
    sheets = {"Data": TABLE | {"B2": "#N/A", "B3": "#NUM!"}, "Other": {"A1": "#NUM!"}}
    result = load(build_workbook(sheets, lambda text: text.replace("#NUM!", error)))
    assert result["size"] == ["#N/A", error]


def test_formats_and_formulas_with_a_namespace_prefix(load):
    cells = TABLE | {"B2": 70.5, "B3": 400.25, "C1": "twice", "C2": "=B2*2", "C3": "=B3*2"}
    result = load(build_workbook({"Data": cells}, add_namespace_prefix))
    assert result.rows == [("a", "1692:00:00", "=B2*2"), ("b", "9606:00:00", "=B3*2")]


def test_cells_without_addresses_are_read(load):
    assert load(build_workbook({"Data": TABLE}, remove_cell_addresses))["size"] == ["1", "2"]


@pytest.fixture
def forbid_loading(monkeypatch):
    monkeypatch.setattr(
        fastexcel.ExcelReader, "load_sheet", lambda *_, **__: pytest.fail("The sheet was loaded.")
    )


@pytest.mark.usefixtures("forbid_loading")
@pytest.mark.parametrize("sheet", [None, "all"])
@pytest.mark.parametrize(
    ("address", "edit_xml", "extent"),
    [
        ("FY1048576", str, "1,048,576 rows by 181 columns"),
        ("XFD400", add_namespace_prefix, "400 rows by 16,384 columns"),
        ("Z900000", lambda text: text.replace('"', "'"), "900,000 rows by 26 columns"),
        ("Z900000", lambda text: text.replace('r="Z', 's="0" r="z'), "900,000 rows by 26"),
        ("A900000", lambda text: text.replace('<c r="A900000"', "<c/>" * 99 + "<c"), "900,000"),
    ],
)
def test_distant_cell_is_refused_before_loading(load, sheet, address, edit_xml, extent):
    def move_last_cell(text):  # XlsxWriter would iterate over every row up to `address`
        row_number = re.sub(r"\D", "", address)
        return edit_xml(text.replace('r="4"', f'r="{row_number}"').replace('"C4"', f'"{address}"'))

    with pytest.raises(PulcroError, match=f'"Data" has only 7 cells in a range of {extent}'):
        load(build_workbook({"Data": TABLE | {"C4": 5}}, move_last_cell), sheet=sheet)


@pytest.mark.usefixtures("forbid_loading")
def test_extent_is_measured_across_chunks(load, monkeypatch):
    monkeypatch.setattr(sheet_extent, "CHUNK_BYTES", 10)
    with pytest.raises(PulcroError, match="8 cells in a range of 9,000 rows by 702 columns"):
        load(build_workbook({"Data": TABLE | {"ZZ1": 5, "A9000": 6}}))


def test_distant_cell_in_another_sheet_is_ignored(load):
    content = build_workbook({"Data": TABLE, "Other": {"A1": 1, "XFD400": 5}})
    assert load(content, sheet="Data")["size"] == ["1", "2"]


@pytest.mark.parametrize("cell", ['<c r="Z900000" s="0"/>', '<c r="Z900000" s="0"></c>'])
def test_distant_formatting_is_ignored(load, cell):
    ending = f'<row r="900000">{cell}</row></sheetData>'
    content = build_workbook({"Data": TABLE}, lambda text: text.replace("</sheetData>", ending))
    assert load(content)["size"] == ["1", "2"]


def test_archive_reads_per_part_do_not_grow_with_the_sheet_count(load, monkeypatch):
    contents = [build_workbook({f"S{n}": TABLE for n in range(count)}) for count in (2, 12)]
    read_counts, read_part = Counter(), zipfile.ZipFile.read

    def count_read(archive, member):
        read_counts[getattr(member, "filename", member)] += 1
        return read_part(archive, member)

    monkeypatch.setattr(zipfile.ZipFile, "read", count_read)
    max_counts = []
    for content in contents:
        read_counts.clear()
        result = load(content, sheet="all")
        max_counts.append(max(read_counts.values()))
    assert len(result.rows) == 24 and max_counts[0] == max_counts[1]
