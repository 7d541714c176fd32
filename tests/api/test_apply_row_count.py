"""`apply` returns one row for each input row, or fails and names the lines."""

import polars as pl
import pytest
import xlsxwriter
from samples import TESTS_DIRECTORY, run_cli, run_plan

import pulcro
from pulcro.runtime.notices import collect_notices
from pulcro.tables.reading import partitions

HEADER = "town,size,cost\n"
BODY = "Graz,1,2.5\nLinz,2,3.5\nWels,3,1.5\nEnns,4,0.5\n"
TOWNS = ["Graz", "Linz", "Wels", "Enns"]
ARFF = "@relation r\n@attribute town string\n@attribute size real\n@attribute cost real\n@data\n"


@pytest.fixture(params=["in memory", "streamed"])
def apply_recipe(request, tmp_path, monkeypatch):
    """Fit a recipe on `train`, apply it to `data`, and return the first column and the notices."""
    monkeypatch.setattr(partitions, "PARTITION_BYTES", 16)

    def apply_recipe(data, train=HEADER + BODY, **options):
        (tmp_path / "train.csv").write_text(train)
        recipe = run_plan(tmp_path / "train.csv").recipe
        if isinstance(data, str):
            (tmp_path / "new.csv").write_text(data)
            data = tmp_path / "new.csv"
        with collect_notices() as notices:
            if request.param == "streamed":
                recipe.apply_to_file(data, tmp_path / "out.parquet", **options)
                rows = pl.read_parquet(tmp_path / "out.parquet")
            else:
                rows = recipe.apply(data, **options)
        return rows.to_series().to_list(), " ".join(notices)

    return apply_recipe


@pytest.mark.parametrize("options", [{}, {"encoding": "utf-8"}])
@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER + "Graz, Styria,1,2\n" + BODY, "line 2 has 4 fields, not 3"),
        (HEADER + BODY + "Zell am See", "line 6 has 1 field, not 3"),
        (HEADER + BODY + "\ncode,low,high\nx,1,2\nz,3,4\n", "line 7 is part of another table"),
        ('{"town": "Graz", "size": 1, "cost": 2}\n{"town": \n', "line 2 is not valid JSON"),
        (ARFF + BODY + "Hall,1\n", "line 10 has 2 fields, not 3"),
    ],
)
def test_unreadable_line_is_an_error(apply_recipe, text, message, options):
    with pytest.raises(pulcro.PulcroError, match=f"missing from the output: {message}"):
        apply_recipe(text, **options)


@pytest.mark.parametrize("line", ["Total,10,8", "Subtotal,10,", "Source: a survey,,"])
def test_summary_line_stays_a_row(apply_recipe, line):
    towns, notices = apply_recipe(f"{HEADER}{BODY}{line}\n")
    assert towns == [*TOWNS, line.split(",")[0]]
    assert "Line 6 may be a total or a footnote" in notices


@pytest.mark.parametrize("separator", [",", "\t", ", "])
def test_line_of_empty_fields_is_a_row(apply_recipe, separator):
    text = f'{HEADER},,\n{BODY}\n"","",""\n,,\n'.replace(",", separator)
    assert apply_recipe(text)[0] == [None, *TOWNS, None, None]


def test_empty_line_is_a_row_in_a_single_column(apply_recipe):
    assert apply_recipe("size\n\n1\n\n2\n\n", "size\n1\n2\n")[0] == [None, 1, None, 2, None]


def test_empty_sheet_row_is_a_row(apply_recipe, tmp_path):
    with xlsxwriter.Workbook(tmp_path / "new.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        for index, row in enumerate([["town", "size", "cost"], ["Graz", 1, 2], [], ["Linz", 2, 3]]):
            sheet.write_row(index, 0, row)
    assert apply_recipe(tmp_path / "new.xlsx")[0] == ["Graz", None, "Linz"]


@pytest.mark.parametrize("line", [",pending,absent", ",-,-", ",n/a,n/a"])
def test_first_row_without_numbers_is_a_row(apply_recipe, line):
    assert apply_recipe(f"{HEADER}{line}\n{BODY}")[0] == [None, *TOWNS]


def test_titles_units_repeated_headers_and_labelled_notes_are_not_rows(apply_recipe):
    text = f"Report\n\n{HEADER},kg,EUR\n{BODY}{HEADER}{BODY}Source: a survey\n"
    assert apply_recipe(text)[0] == TOWNS * 2


def test_second_header_of_the_training_file_is_not_a_row(apply_recipe):
    text = f"{HEADER},people,florins\n{BODY}"
    assert apply_recipe(text, train=text)[0] == TOWNS


def test_without_a_header_only_the_training_title_lines_are_skipped(apply_recipe):
    assert apply_recipe(",,\nHall,,\n\n" + BODY, BODY)[0] == [None, "Hall", *TOWNS]
    assert apply_recipe("Report\n\n" + BODY, "Report\n\n" + BODY)[0] == TOWNS
    assert apply_recipe("Report\n" + BODY, BODY, skip=1)[0] == TOWNS
    with pytest.raises(pulcro.PulcroError, match="line 1 has 1 field"):
        apply_recipe("Hall\n" + BODY, BODY)


@pytest.mark.parametrize("engine", ["local", "dask"])
def test_command_exits_2_on_lines_that_clean_reports(tmp_path, engine):
    path = TESTS_DIRECTORY / "cases" / "ragged_lines.csv"
    result = run_plan(path)
    assert result.findings["value"].str.contains("Smith, J").sum() == 6
    result.recipe.save(recipe_path := tmp_path / "recipe.pulcro")
    output_path = tmp_path / "out.parquet"
    arguments = ["apply", recipe_path, path, "--out", output_path, "--engine", engine, "--jobs", 1]
    process = run_cli(*arguments)
    assert process.status == 2 and "Lines 2, 12, 22" in process.err
    assert not output_path.exists()
