"""Separators, encodings, quotes and ragged lines."""

import csv
import gzip
from pathlib import Path

import pytest

from pulcro.errors import PulcroError
from pulcro.tables.raw_table import ReadOptions

NAMES = ["town", "size", "grade"]
ROWS = [("Graz", "1.5", "a"), ("Linz", "22", "b"), ("Wels", "3", "a"), ("Enns", "4.25", "b")]
STANDARD_CSV = "".join(",".join(row) + "\n" for row in [NAMES, *ROWS])


@pytest.mark.parametrize(
    "text",
    [
        STANDARD_CSV.replace("\n", "\r\n"),
        STANDARD_CSV.replace("\n", "\r"),
        STANDARD_CSV.replace("\n", "\r", 1).replace("\n", "\r\n", 2),
        STANDARD_CSV.rstrip(),
        STANDARD_CSV + "\n\n,,\n",
        "\ufeff" + STANDARD_CSV,
        STANDARD_CSV.replace(",", ", "),
        '"' + STANDARD_CSV.replace(",", '","').replace("\n", '"\n"')[:-1],
        gzip.compress(STANDARD_CSV.encode()),
    ],
)
def test_standard_variants_emit_no_notice(load, text):
    result = load(text)
    assert (result.names, result.rows, result.notices) == (NAMES, ROWS, [])


@pytest.mark.parametrize(
    ("text", "option"),
    [
        *(
            (STANDARD_CSV.replace(",", separator), "--separator")
            for separator in (";", "\t", "|", " ", "   ", " | ")
        ),
        ("sep=~\n" + STANDARD_CSV.replace(",", "~"), "--separator"),
        *(
            (STANDARD_CSV.encode(encoding), "--encoding")
            for encoding in ("utf-16", "utf-16-le", "utf-16-be")
        ),
        (STANDARD_CSV.replace("\n", "\r\r\n"), "blank"),
        (STANDARD_CSV.replace("\n", ",\n"), "no name and no values"),
        (STANDARD_CSV.replace("\n", ",\n").replace(",\n", "\n", 1), "no name and no values"),
    ],
)
def test_nonstandard_variants_emit_notice(load, text, option):
    result = load(text)
    assert (result.names, result.rows, result.skipped_lines) == (NAMES, ROWS, {})
    assert result.has_notice(option)


@pytest.mark.parametrize(
    ("text", "expected_row"),
    [
        ("1,5;2,5\n3,5;4,5\n6,25;7,5\n", ("1,5", "2,5")),
        ("1,5 2,5\n3,5 4,5\n6,25 7,5\n", ("1,5", "2,5")),
        ("a\tb\n1,5\tx, y\n2,5\tz, w\n", ("1,5", "x, y")),
        ("id,tags\n1,x;y;z\n2,u;v;w\n3,p;q;r\n", ("1", "x;y;z")),
        ("Sales, north\nname;cost\nann;1,5\nbob;2,5\n", ("ann", "1,5")),
        ("2020-01-01 10:00,5\n2020-01-01 11:00,6\n", ("2020-01-01 10:00", "5")),
        ("n,who\n1,'Doe, J'\n2,'Roe, K'\n", ("1", "Doe, J")),
        ("n,who\n1,'tis'\n2,'twas'\n", ("1", "'tis'")),
        ('18.0   8\t"ford torino"\n15.0   6\t"buick skylark 320"\n', ("18.0", "8", "ford torino")),
        ("price\n1,5\n2,5\n3,25\n", ("1,5",)),
        ("price\n1,200\n900\n3,250\n", ("1,200",)),
        ("city\nNew York\nLos Angeles\nSan Jose\n", ("New York",)),
        ("full name\nAnn Lee\nBob Roe\n", ("Ann Lee",)),
        ("name\nLee, Ann\nRoe, Bob\n", ("Lee, Ann",)),
        ("taken at\n2020-01-01 10:00\n2020-01-02 11:00\n", ("2020-01-01 10:00",)),
        ("weight\n12 kg\n13 kg\n", ("12 kg",)),
        ("x y\n1 2\n3 4\n", ("1", "2")),
        ("net price\n1 200\n3 400\n", ("1 200",)),
        ("n,a,b\n5,x,p\tq\n6,p\tq,p\tq\n7,p\tq,p\tq\n", ("5", "x", "p\tq")),
        ("""a,b\nx;y;z,"m,n"\n'q',r\np\tq,p\tq\n""", ("x;y;z", "m,n")),
        ("x^2,y\n1,2\n", ("1", "2")),
    ],
)
def test_separator_detection(load, text, expected_row):
    result = load(text)
    assert (result.rows[0], result.skipped_lines) == (expected_row, {})


def test_fixed_width_keeps_missing_values_and_spaces(load):
    text = (
        "city       size  rank\n"
        "New York    8.4     1\n"
        "Boston              2\n"
        "San Jose    1.0     3\n"
    )
    result = load(text, "table.txt")
    assert result.names == ["city", "size", "rank"]
    assert result.rows == [
        ("New York", "8.4", "1"),
        ("Boston", None, "2"),
        ("San Jose", "1.0", "3"),
    ]


@pytest.mark.parametrize(
    ("cell", "encoding"),
    [
        *((cell, "cp1252") for cell in ("José", "£12", "µg/m³", "Brébeuf (données)", "“5 €”")),
        *((cell, "utf-8") for cell in ("é", "Москва Казань", "東京都さいたま市")),
    ],
)
def test_late_non_ascii_text_is_decoded(load, cell, encoding):
    text = "n,word\n" + "1,plain\n" * 30_000 + f"2,{cell}\n"
    assert load(text.encode(encoding))["word"][-1] == cell


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("n,city\n1,Bogotá\n".encode() + b"2,M\xe1laga\n", ["Bogotá", r"M\xe1laga"]),
        ("n,city\n1,Bogotá\n2,Bogotá".encode()[:-1], ["Bogotá", r"Bogot\xc3"]),
        (b"n,city\n1,Le\xf3n\n2,a\x81b\n", ["León", r"a\x81b"]),
    ],
)
def test_invalid_bytes_are_escaped_and_reported(load, content, expected):
    result = load(content)
    assert result["city"] == expected and result.has_notice("the first on line 3")


@pytest.mark.parametrize(("city", "encoding"), [("Москва", "cp1251"), ("北京市朝阳区", "gbk")])
def test_other_code_pages_raise_until_the_encoding_is_named(load, city, encoding):
    content = f"n,city\n1,{city}\n".encode(encoding)
    with pytest.raises(PulcroError, match="--encoding"):
        load(content)
    assert load(content, encoding=encoding)["city"] == [city]


def test_utf8_rows_after_windows_1252_rows_raise(load):
    with pytest.raises(PulcroError, match="mixes the two"):
        load("n,city\n1,Málaga\n".encode("cp1252") + "2,Bogotá\n".encode())


def test_template_encoding_unknown_to_chardet_is_used(load):
    template = ReadOptions(encoding="mac_arabic")
    assert load(b"n,city\n1,\xcf\xc8\xea\n", template=template)["city"] == ["دبي"]


def test_template_resolves_only_ambiguous_options(load):
    polish_options = ReadOptions(encoding="Windows-1250", separator=";", header=True)
    assert load("a;b\nŁ;1\n".encode("cp1250"), template=polish_options)["a"] == ["Ł"]
    assert load("a,b\nŁ,1\n", template=polish_options).rows == [("Ł", "1")]
    headerless_options = ReadOptions(separator=";", header=False)
    assert load("red;round\n", template=headerless_options).rows == [("red", "round")]
    assert load("1,5\n", template=ReadOptions(separator="none", header=False)).rows == [("1,5",)]


def test_explicit_options_emit_no_notice(load):
    text = "a::b\n1::Ł\n2::x\n".encode("cp1250")
    result = load(text, encoding="cp1250", separator="::", header=False, skip=1)
    assert (result.rows, result.notices) == ([("1", "Ł"), ("2", "x")], [])
    assert load("1\t2\n3\t4\n", header=True, separator="tab").names == ["1", "2"]
    assert load("a,b\n1,2\n", separator="none").rows == [("1,2",)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"encoding": "klingon"}, "not a text encoding"),
        ({"encoding": "ascii"}, "Line 2 is not ascii"),
        ({"separator": '"'}, "cannot separate"),
        ({"skip": 9}, "Nothing is left"),
        ({"skip": -1}, "negative"),
    ],
)
def test_invalid_options_raise(load, options, message):
    with pytest.raises(PulcroError, match=message):
        load("a,b\né,1\n", **options)


@pytest.mark.parametrize(
    ("raw_cell", "cell"),
    [
        ('"two\r\n\r\nlines, and a ""quote"""', 'two\r\n\r\nlines, and a "quote"'),
        ('"a\rb"', "a\rb"),
        ('"Big" bolt', '"Big" bolt'),
        ('"never closed', '"never closed'),
        ('"a "big", red bolt"', None),
        ('"a "big" bolt, red"', 'a "big" bolt, red'),
        (" spaced ", " spaced "),
        ("nul\0", "nul\0"),
    ],
)
def test_malformed_quotes_do_not_affect_other_rows(load, raw_cell, cell):
    result = load(STANDARD_CSV.replace("Linz", raw_cell))
    assert result["town"] == ["Graz", *filter(None, [cell]), "Wels", "Enns"]
    assert list(result.skipped_lines) == ([] if cell else [3])


def test_stray_quotes_in_different_columns_do_not_join_rows(load):
    result = load(STANDARD_CSV.replace("Graz", '"Graz').replace("3,a", '3,a"'))
    assert result["town"] == ['"Graz', "Linz", "Wels", "Enns"]


def test_valid_quoted_cell_that_resembles_rows_is_one_cell_with_a_notice(load):
    result = load(STANDARD_CSV.replace("Graz", '"Graz').replace("Wels", 'Wels"'))
    assert result["town"] == ["Graz,1.5,a\nLinz,22,b\nWels", "Enns"]
    assert result.has_notice("Line 2: a quoted cell spans lines")


def test_quoted_line_breaks_follow_rfc_4180(load):
    path = Path(__file__).parents[2] / "cases" / "quoted_line_breaks.csv"
    with path.open(newline="") as file:
        _, *expected = map(tuple, csv.reader(file))
    result = load(path)
    assert (len(result.rows), result.rows, result.notices) == (40, expected, [])


def test_a_cell_of_two_lines_with_a_comma_stays_one_cell(load):
    assert load('n,at\n1,"High St\nLondon, UK"\n2,x\n')["at"] == ["High St\nLondon, UK", "x"]


@pytest.mark.parametrize("width", [3, 300])
def test_ragged_lines_are_skipped_with_line_numbers(load, width):
    lines = [",".join(f"c{n}" for n in range(width))] + [",".join(["1.5"] * width)] * 400
    lines[5] = '"a\nb"' + ",2" * (width - 1)
    lines[14] += ",7"
    lines[398] = lines[398][4:]
    result = load("\n".join(lines))
    assert len(result.rows) == 398 and result.skipped_lines == {16: lines[14], 400: lines[398]}
    assert f"Line 16 has {width + 1} fields, not {width}, and was skipped." in result.notices


def test_skipped_lines_are_summarized_and_recorded(load):
    result = load("a,b\n" + "1,2\n3,4\n5,6,7\n" * 50)
    assert len(result.skipped_lines) == 50
    assert result.notices == [
        "Lines 4, 7, 10, 13, 16 and 45 more were skipped: each has 3 fields, not 2."
    ]


def test_trimmed_lines_are_padded(load):
    result = load("a,b,note\n1,2\n3,4,odd\n5,6\n7,8\n")
    assert result["note"] == [None, "odd", None, None] and result.has_notice(
        "empty cells at the end"
    )


@pytest.mark.parametrize(
    "text",
    [
        "name,age,note\nann,1,\nLee, Bob,2,\ncy,3,x\n",
        "name,town,note\nann,Graz,\nLee,Bob,Linz,\ncy,Wels,x\n",
        "a,b,c,\n1,2,3,\n4,6,\n7,8,9,\n",
    ],
)
def test_shifted_row_is_not_padded_or_truncated(load, text):
    assert list(load(text).skipped_lines) == [3]


def test_mostly_unreadable_file_raises(load):
    with pytest.raises(PulcroError, match="rows cannot be read"):
        load("a,b\n" + "1,2\n" * 400 + "1,2,3\n" * 500)


@pytest.mark.parametrize("control", ["\0", "\x01", "\x1a"])
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("plain_count", [0, 2000])
def test_one_control_character_is_kept(load, control, encoding, plain_count):
    cities = ["Graz"] * plain_count + [f"a{control}b", "León"]
    text = "n,city\n" + "".join(f"1,{city}\n" for city in cities)
    assert load(text.encode(encoding))["city"] == cities


def test_nul_in_short_ascii_text_is_kept(load):
    assert load("n,city\n1,a\0b\n2,Graz\n")["city"] == ["a\0b", "Graz"]


def test_stray_byte_before_utf8_text_raises_with_its_line(load):
    with pytest.raises(PulcroError, match=r"from line 3 on.*--encoding"):
        load(b"n,city\n1,Graz\n2,a\xffb\n" + "3,Bogotá\n".encode())


def test_declared_separator_may_be_any_character(load):
    assert load("sep=¬\na¬b\n1¬2\n3¬4\n").rows == [("1", "2"), ("3", "4")]
