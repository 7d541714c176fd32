"""Merged ranges, duration formats and formulas in Excel workbooks."""

import io
import zipfile
from pathlib import Path

import xlsxwriter

CASES_DIRECTORY = Path(__file__).parents[2] / "cases"


def build_workbook(write_cells):
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer) as workbook:
        write_cells(
            workbook.add_worksheet(), lambda code: workbook.add_format({"num_format": code})
        )
    return buffer.getvalue()


def test_merged_value_belongs_to_each_of_its_rows_and_to_no_other(load):
    def write_cells(sheet, _):
        sheet.merge_range("C1:D2", "Sales by region")
        sheet.write_row("C3", ["region", "sales"])
        sheet.write_column("D4", [3, 1, 4, 9, 5, 7])
        sheet.merge_range("C4:C5", "north")
        sheet.merge_range("C7:C9", "south")

    result = load(build_workbook(write_cells))
    assert result["region"] == ["north", "north", None, "south", "south", "south"]


def test_merged_labels_leave_no_missing_values(load):
    orchards = load(CASES_DIRECTORY / "merged_cells.xlsx")["orchard"]
    assert orchards[:22] == ["Ashfold"] * 8 + ["Brindle"] * 13 + ["Coombe"]
    assert None not in orchards


def test_row_that_is_merged_in_every_cell_is_one_row(load):
    def write_cells(sheet, _):
        sheet.write_row("A1", ["region", "sales"])
        sheet.merge_range("A2:A3", "north")
        sheet.merge_range("B2:B3", 3)
        sheet.merge_range("A4:A5", "south")
        sheet.write("B4", 5)
        sheet.write_row("A6", ["west", 7])

    rows = load(build_workbook(write_cells)).rows
    assert rows == [("north", "3"), ("south", "5"), ("south", None), ("west", "7")]


def test_merged_rows_in_xls_give_a_notice(load):
    assert load(CASES_DIRECTORY / "merged_cells.xls").has_notice("save it as .xlsx")


def test_number_format_distinguishes_durations_from_dates(load):
    def write_cells(sheet, create_format):
        sheet.write_row("A1", ["hours", "since"])
        sheet.write_column("A2", [70.5, 1.5, -0.26], create_format("[h]:mm:ss"))
        sheet.write_column("B2", [1, 2, 3], create_format("yyyy-mm-dd"))

    result = load(build_workbook(write_cells))
    assert result["hours"] == ["1692:00:00", "36:00:00", "-06:14:24"]
    assert result["since"] == ["1900-01-01", "1900-01-02", "1900-01-03"]


def build_formula_workbook(results):
    def write_cells(sheet, _):
        sheet.write_row("A1", ["size", "double"])
        for row, result in enumerate(results, 1):
            sheet.write(row, 0, row)
            sheet.write_formula(row, 1, f"=A{row + 1}*2", None, result)

    return build_workbook(write_cells)


def test_placeholder_results_are_read_as_formulas(load):
    result = load(build_formula_workbook([0, 0]))
    assert result["double"] == ["=A2*2", "=A3*2"] and result.has_notice("no calculated result")
    assert load(build_formula_workbook([0, 4]))["double"] == ["0", "4"]


def test_formula_without_a_result_is_read_as_text(load):
    buffer = io.BytesIO()
    original = zipfile.ZipFile(io.BytesIO(build_formula_workbook([2, 4, 6])))
    with original, zipfile.ZipFile(buffer, "w") as copy:
        for name in original.namelist():
            copy.writestr(name, original.read(name).replace(b"<v>6</v>", b"<v />"))
    assert load(buffer.getvalue())["double"] == ["2", "4", "=A4*2"]


def test_uncalculated_array_formula_has_no_placeholder_results(load):
    def write_cells(sheet, _):
        sheet.write_row("A1", ["size", "double"])
        sheet.write_column("A2", [1, 2, 3])
        sheet.write_array_formula("B2:B4", "{=A2:A4*2}")

    assert load(build_workbook(write_cells))["double"] == ["=A2:A4*2"] * 3
