"""Headers of several rows, and headers whose names are years."""

import io
from pathlib import Path

import pandas as pd
import pytest
import xlsxwriter

import pulcro

VALUE_CASES = Path(__file__).parents[2] / "value_cases"
BODY = "ann,1.5,20,3.5,41\nbob,2.5,22,4.5,47\ncy,0.5,29,1.5,43\ndee,3.5,21,2.5,40\n"
ROWS = [tuple(line.split(",")) for line in BODY.split()]
VISIT_HEADER = "who,Before,,After,\n,mass,age,mass,age\n"
VISIT_NAMES = ["who", "Before mass", "Before age", "After mass", "After age"]


def test_two_row_header_case(load):
    result = load(VALUE_CASES / "two_row_header.csv")
    assert result.names == [
        *("subject", "Baseline weight", "Baseline pulse", "Week 8 weight", "Week 8 pulse"),
        "responded",
    ]
    assert len(result.rows) == 90 and result.has_notice("Lines 1 and 2 were combined")


@pytest.mark.parametrize(
    ("header", "names"),
    [
        (VISIT_HEADER, ",".join(VISIT_NAMES)),
        ("Trial 7,,,,\n\n" + VISIT_HEADER, ",".join(VISIT_NAMES)),
        ("Trial 7,,,,\n" + VISIT_HEADER + ",kg,years,kg,years\n", ",".join(VISIT_NAMES)),
        (",Before,,After,\nwho,mass,age,mass,age\n", ",".join(VISIT_NAMES)),
        ("who,Before,Before,After,After\nwho,mass,age,mass,age\n", ",".join(VISIT_NAMES)),
        ("id,BP,,Lipids,\n,sys,dia,HDL,LDL\n", "id,BP sys,BP dia,Lipids HDL,Lipids LDL"),
        ("id,Mark,,,age\n,art,law,PE,\n", "id,Mark art,Mark law,Mark PE,age"),
        ("id,2019,,2020,\n,m,f,m,f\n", "id,2019 m,2019 f,2020 m,2020 f"),
        ("id,GDP,,Tax,\n,2019,2020,2019,2020\n", "id,GDP 2019,GDP 2020,Tax 2019,Tax 2020"),
        (",Left,,Right,\nid,eye,ear,eye,age\n", "id,Left eye,ear,Right eye,age"),
        ("id,A,,,\n,x,,y,\n,lo,hi,lo,hi\n", "id,A x lo,A x hi,A y lo,A y hi"),
        ('id,"Day\none",,Night,\n,a,b,a,b\n', "id,Day\none a,Day\none b,Night a,Night b"),
    ],
)
def test_header_rows_are_combined(load, header, names):
    result = load(header + BODY)
    assert result.rows == ROWS
    assert result.names == names.split(",")


def test_pandas_multiindex_columns(load):
    columns = pd.MultiIndex.from_product([["price", "size"], ["min", "max"]])
    frame = pd.DataFrame([[1.5, 2, 3, 9], [4.5, 7, 1, 8], [2.5, 3, 5, 6]], columns=columns)
    result = load(frame.rename_axis("shop").to_csv())
    assert result.names == ["shop", *map(" ".join, columns)] and len(result.rows) == 3


def test_header_above_text_columns(load):
    body = "ann,Graz,AT,Linz,AT\nbob,Bern,CH,Chur,CH\ncy,Graz,AT,Bonn,DE\n"
    result = load("who,Home,,Work,\n,town,land,town,land\n" + body)
    assert result.names == ["who", "Home town", "Home land", "Work town", "Work land"]


def test_merged_header_cells_in_a_sheet(load):
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer) as workbook:
        sheet = workbook.add_worksheet()
        for cells, text in ("B1:F1", "Trial"), ("B2:B3", "who"), ("C2:D2", "Before"):
            sheet.merge_range(cells, text)
        sheet.merge_range("E2:F2", "After")
        for index, row in enumerate([[None, "mass", "age", "mass", "age"], *ROWS], 2):
            sheet.write_row(index, 1, row)
    result = load(buffer.getvalue())
    assert (result.names, result.rows) == (VISIT_NAMES, ROWS)


@pytest.mark.parametrize(
    "first_row", [",1.5,20,3.5,41", ",?,n/a,-,NA", ",,pending,,", "eve,1.5,absent,absent,absent"]
)
def test_data_row_below_blank_names_is_kept(load, first_row):
    result = load(f"who,mass,,size,\n{first_row}\n{BODY}")
    assert len(result.rows) == 5 and not result.has_notice("combined")


def test_repeated_header_rows_are_skipped(load):
    result = load((VISIT_HEADER + BODY) * 2)
    assert (result.rows, list(result.skipped_lines)) == (ROWS * 2, [7, 8])


def test_skip_selects_the_lower_row(load):
    assert load(VISIT_HEADER + BODY, skip=1).names[1:3] == ["mass", "age"]


def test_expected_names_of_one_row_are_not_combined(load):
    names = ["who", "Before", "column_3", "After", "column_5"]
    assert load(VISIT_HEADER + BODY, names=names).names == names


@pytest.mark.filterwarnings("ignore:Lines 1 and 2 were combined")
@pytest.mark.parametrize("header", [VISIT_HEADER, ",".join(VISIT_NAMES) + "\n"])
def test_recipe_applies_to_one_new_row(tmp_path, header):
    (tmp_path / "train.csv").write_text(VISIT_HEADER + BODY)
    (tmp_path / "new.csv").write_text(header + "eve,7.5,30,8.5,50\n")
    recipe = pulcro.clean(tmp_path / "train.csv", plan=[], holdout=0).recipe
    assert recipe.apply(tmp_path / "new.csv")["After mass"].to_list() == [8.5]


SMALL_VALUES = "Peru,31.5,32.1,3\nChad,15.9,16.4,4\nMali,1,7,2\n"
YEAR_LIKE_VALUES = "Peru,1931,2132,1850\nChad,2015,1916,2400\nMali,1999,1807,2222\n"


@pytest.mark.parametrize(
    ("years", "body"),
    [
        ("2019,2020,2021", YEAR_LIKE_VALUES),
        ("2021,2020,2019", YEAR_LIKE_VALUES),
        ("2019,2021,2020", SMALL_VALUES),
        ("2019.0,2020.0,2021.0", SMALL_VALUES),
        ("2019/20,2020/21,2021/22", SMALL_VALUES),
        ("2019,2020,Total", SMALL_VALUES),
        ("2019,2020,2021e", SMALL_VALUES),
        ("2019,2020,2021*", SMALL_VALUES),
    ],
)
def test_years_are_names(load, years, body):
    assert load(f"land,{years}\n{body}").names == ["land", *years.split(",")]


def test_consecutive_years_in_every_row_are_data(load):
    text = "".join(f"x,{year},{year + 1},{year + 2}\n" for year in (2001, 1994, 2010, 1987))
    assert len(load(text).rows) == 4
