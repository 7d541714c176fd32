"""Titles, headers and footers, and the data rows that resemble them."""

import pytest

from pulcro.errors import PulcroError

HEADER = "town,size,cost,grade\n"
BODY = "Graz,1,2.5,a\nLinz,2,3.5,b\nWels,3,1.5,a\nEnns,4,0.5,b\n"
ROWS = [tuple(line.split(",")) for line in BODY.split()]


@pytest.mark.parametrize(
    "preamble",
    [
        "Report\n",
        "Report,,,\n,,,\n",
        "Report, north, 2024\n\n",
        "2024\n\n",
        "# Exported: 2024-01-02\n# By: Ann\n",
        "Source,Survey,,\nRows,4,,\nDate,2024-01-02,,\n",
        ",Measures,,\n",
        "Place,Measures,Measures,Result\n",
        "setting,12\n" * 40 + "\n",
        '"A title\non two lines",,,\n',
    ],
)
def test_titles_are_skipped_with_notice(load, preamble):
    result = load(preamble + HEADER + BODY)
    assert (result.names, result.rows) == (HEADER.strip().split(","), ROWS)
    assert result.has_notice("title") and result.raw_table.read_options.skip == preamble.count("\n")


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("Report,,\nname,town,job\nann,Graz,cook\nbob,Linz,vet\n", "name town job"),
        ("Source,Survey\nRows,2\n\nname,age\nann,1\nbob,2\ncy,3\n", "name age"),
        ("country,2019,2020\nPeru,31.5,32.1\nChad,15.9,16.4\n", "country 2019 2020"),
        ("id,1850,1860,1900\n0,0.5,0.1,0.3\n1,0,0.2,0.4\n", "id 1850 1860 1900"),
        ("0,1,2\n0.5,0.2,0.9\n0.1,0.7,0.3\n", "0 1 2"),
        ("id,400,402,404,406\ns1,.1,.4,.2,.3\ns2,0.1,0.5,0.2,0.9\n", "id 400 402 404 406"),
        ("land,1/22/20,1/23/20\nPeru,0,4\nChad,1,2\n", "land 1/22/20 1/23/20"),
        (",size\n0,5\n1,7\n", "column_1 size"),
        (",,size\nann,Graz,5\nbob,Linz,7\n", "column_1 column_2 size"),
        (" a , b\t\n1,2\n", "a b"),
        ("a,a,a_2\n1,2,3\n", "a a_3 a_2"),
        ("#,name\n1,ann\n2,bob\n", "# name"),
        ("name,note,,,\nann,x,y,z,w\nbob,k,l,m,n\n", "name note column_3 column_4 column_5"),
        ("# made by a long script\n# x y\n1 2\n3 4\n", "x y"),
        ("Report\n\nsize\n1\n2\n3\n", "size"),
    ],
)
def test_header_detection(load, text, names):
    assert load(text).names == names.split()


@pytest.mark.parametrize(
    "text",
    [
        BODY,
        "1,2,3\n4,5,6\n7,8,9\n",
        "Graz,,,\n" + BODY,
        "Graz,?,?,a\n" + BODY,
        "Graz,oops,2.5,a,7\nLinz,2,3.5,b,8\nWels,3,1.5,a,9\n",
        "ann,1987,2001\nbob,1990,2004\ncy,1971,1999\n",
        "high,y,n\nlow,y,y\nhigh,n,n\n",
        "A11,B2\nA12,B3\nA14,B1\n",
        "ann,12 kg\nbob,13 kg\n",
        "5.1,3.5,setosa\n",
        "7\n8\n",
    ],
)
def test_first_data_row_is_not_header_or_title(load, text):
    result = load(text)
    assert len(result.rows) == text.count("\n") and result.names[0] == "column_1"
    assert result.has_notice("--header")


def test_a_line_with_the_expected_names_is_the_header(load):
    assert load("7,9\n1,2\n3,4\n", names=["9"]).names == ["7", "9"]
    assert load("Staff,list\nname,job\nann,cook\n", names=["name", "job"]).rows == [("ann", "cook")]
    assert load("grade\n" + HEADER + BODY, names=["grade"]).rows == ROWS
    assert load(HEADER + BODY, names=["Wels"]).rows == ROWS
    assert load("price\n1,5\n", names=["price"]).rows == [("1,5",)]


@pytest.mark.parametrize("text", ["a,b\n1,2,x\n1,3,y\n", "a,b\n1,5,2,5\n3,5,4,5\n"])
def test_short_header_without_row_names_raises(load, text):
    with pytest.raises(PulcroError, match="Line 1 has 2 names, but the rows have"):
        load(text)


def test_row_names_with_a_separator_at_the_end_of_each_line(load):
    result = load("a,b,\nr1,1,2,\nr2,3,4,\n")
    assert (result.names, result["b"]) == (["row_name", "a", "b"], ["2", "4"])


def test_comments_do_not_affect_tab_detection(load):
    result = load("# Exported: today\n# Source: survey\na\tb\tc\n" + "1\t2\tx\n" * 20)
    assert (result.names, len(result.rows)) == (["a", "b", "c"], 20)


def test_assumed_header_emits_notice(load):
    people = "".join(f"{letter}an,{letter}ee\n" for letter in "ABCDEFGHIJKL")
    assert load(people).has_notice("--no-header")
    assert load("first,last\n" + people).notices == []


@pytest.mark.parametrize(
    "text",
    [
        "unit,n\nkg,-\ng,3\nm,5\n",
        "id,a,b,c\nA1,low,high,mid\nA2,5,6,7\nA3,7,1,2\n",
        "name,n\nAnn,1\nBob,2\nMaria de la Cruz Lopez,\n",
        "tag,n\nfoo,1\nbar,2\n#hash tag,\n",
        "review,stars\nGood,4\nPoor,1\nCreated by a genius,5\n",
        "review,mood\nGood,up\nPoor,down\nNote: it broke,down\n",
        "# of cars,make\n1,fiat\n2,audi\n3,seat\n",
    ],
)
def test_atypical_rows_are_kept(load, text):
    result = load(text)
    assert (len(result.rows), result.notices) == (3, [])


def test_a_header_without_rows_gives_no_rows(load):
    result = load(HEADER)
    assert (len(result.names), result.rows, result.notices) == (4, [], [])
    assert result.raw_table.file_row_counts == {"table.csv": 0}


@pytest.mark.parametrize("units", [",kg,EUR,", "-,(m²),[$],-", ",-,-,", ",bushels,florins,"])
def test_units_row_is_skipped(load, units):
    result = load(f"{HEADER}{units}\n{BODY}")
    assert (result.rows, result.skipped_lines) == (ROWS, {2: units})


@pytest.mark.parametrize("row", ["Steyr,-,-,a", ",,,m", "Steyr,n/a,pending,b", ",?,?,", ",3 kg,,"])
def test_row_with_missing_values_is_not_units_row(load, row):
    assert len(load(f"{HEADER}{row}\n{BODY}").rows) == 5


@pytest.mark.parametrize(
    "footer",
    [
        "Total,10,8.0,",
        "Total,10,8,all",
        "Grand total:,10,,",
        ",10,8,",
        "Total sales,10,8,x",
        "Total,10,8,\nAverage,2.5,2,",
        "Source: the census,,,",
        "Source: the census",
        "Note: sizes in m, costs in EUR, both rounded, roughly",
        "* provisional figures,,,",
        "All of these figures are provisional,,,",
        "Total,10,8,\n,,,\nCompiled by the office,,,",
    ],
)
def test_totals_and_footnotes_are_skipped(load, footer):
    result = load(f"{HEADER}{BODY}{footer}\n")
    assert result.rows == ROWS
    assert list(result.skipped_lines.values()) == [
        line for line in footer.split("\n") if line.strip(",")
    ]


def test_a_total_with_decimal_commas(load):
    assert load("a;b\nx;1.200,50\ny;2,25\nSumme;1.202,75\n")["a"] == ["x", "y"]


@pytest.mark.parametrize(
    "row",
    ["Total,7,1.5,a", "Total Oil,7,1.5,", "Max,3,1.5,a", "Max,3,1.5,", "Steyr,,,", ",5,6,", ",,,b"],
)
def test_last_data_row_is_not_footer(load, row):
    result = load(f"{HEADER}{BODY}{row}\n")
    assert (len(result.rows), result.skipped_lines) == (5, {})


def test_total_as_category_is_data(load):
    result = load("sex,n\nf,1\nm,2\nTotal,3\nf,1\nm,1\nTotal,8\n")
    assert (len(result.rows), result.notices) == (6, [])


def test_repeated_header_is_skipped(load):
    result = load(HEADER + BODY + HEADER + BODY + "\ufeff" + HEADER + BODY)
    assert (result.rows, list(result.skipped_lines)) == (ROWS * 3, [6, 11])


def test_data_row_equal_to_header_is_kept(load):
    assert len(load("x,y\nx,z\nx,y\nw,y\n", header=True).rows) == 3


def test_blank_rows_are_skipped(load):
    result = load(HEADER + BODY + '\n,,,\n  \n"","","",""\n' + BODY)
    assert result.rows == ROWS * 2
    assert result.notices == ["Lines 6 to 9 were blank, and skipped."]


EXTRA_BODY = "Ybbs,5,1.5,a\nHall,7,2.5,b\n"
EXTRA_ROWS = [tuple(line.split(",")) for line in EXTRA_BODY.split()]


@pytest.mark.parametrize("label", ["Subtotal", "West Total"])
def test_subtotals_are_skipped(load, label):
    result = load(f"{HEADER}{BODY}{label},10,8,\n{EXTRA_BODY}{label},12,4,\nGrand Total,22,12,\n")
    assert (result.rows, list(result.skipped_lines)) == (ROWS + EXTRA_ROWS, [6, 9, 10])


@pytest.mark.parametrize("line", ["Total,10,8,a\n", "Total Oil,9,3.5,\n"])
def test_complete_or_non_sum_row_is_not_subtotal(load, line):
    result = load(HEADER + BODY + line + EXTRA_BODY)
    assert (len(result.rows), result.skipped_lines) == (7, {})


@pytest.mark.parametrize(
    "second_table",
    [
        "\nSummary\nmark,share\na,0.5\nb,0.5\n",
        ",,,\nSummary,,,\nmark,,,share\na,,,0.5\nb,,,0.5\n",
        "\ncode,low,high,used\nx,1,2,y\nz,3,4,n\n",
    ],
)
def test_second_table_is_skipped(load, second_table):
    result = load(HEADER + BODY + second_table)
    assert (
        result.rows == ROWS and list(result.skipped_lines.values()) == second_table.splitlines()[1:]
    )


@pytest.mark.parametrize("line", ["", "Zell,,,c\n", "Zell,pending,pending,c\n", "Zell,?,n/a,c\n"])
def test_a_blank_line_alone_does_not_end_a_table(load, line):
    result = load(f"{HEADER}{BODY}\n{line}{EXTRA_BODY}")
    assert result.rows[-2:] == EXTRA_ROWS and not result.skipped_lines


def test_text_cell_after_blank_line_is_not_header(load):
    assert len(load("name,mark\nann,1\nbob,2\ncy,3\n\ndee,absent\neve,2\nfay,1\n").rows) == 6


def test_multiline_footnote_is_skipped(load):
    result = load(f"{HEADER}{BODY}\nSource: a survey,,,\n* provisional,,,\nAsk Jo,,,\n")
    assert (result.rows, list(result.skipped_lines)) == (ROWS, [7, 8, 9])


def test_row_names_before_an_empty_last_column(load):
    result = load('"town","size","note"\n"1","Graz",5,\n"2","Linz",7,\n"3","Wels",9,\n')
    assert result.names == ["row_name", "town", "size", "note"]
    assert result["size"] == ["5", "7", "9"]
    result = load("id,town\n1,Graz,\n2,Linz,\n3,Wels,\n")
    assert result["town"] == ["Graz", "Linz", "Wels"] and result.has_notice(
        "first field that has no name"
    )
