"""Any input produces either a table or a `PulcroError`."""

import csv
import io
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pulcro.errors import PulcroError

CASES_DIRECTORY = Path(__file__).parents[2] / "cases"
TOKENS = [
    *',,,;\t|  ""\'\n\n\n\r#{}[]:?%\\\0\x1f\ufeffé\u2028\xa0',
    *("\r\n", "1", "2.5", "2020", "a", "x^", "Total", "kg", "Source: ", "sep=;", "null", "1e999"),
]
PREFIXES = [
    "",
    "a,b,c\n1,2,3\n",
    "a  b\n1  2\n",
    "a, b\n1, 2\n",
    "@relation r\n@attribute ",
    "@relation r\n@attribute a real\n@attribute b {x,y}\n@data\n",
    '{"a":1}\n{"a":',
]
NOISE = st.lists(st.sampled_from(TOKENS), max_size=40).map("".join)
OPTIONS = st.fixed_dictionaries(
    {},
    optional={
        "header": st.booleans(),
        "skip": st.integers(0, 2),
        "separator": st.sampled_from([",", " ", "aligned", "none", "é", "::"]),
        "names": st.lists(st.sampled_from(["a", "1", "column_2"]), max_size=2),
    },
)


def assert_table_or_error(load, content, **options):
    with suppress(PulcroError):
        raw_table = load(content, **options).raw_table
        assert {len(cells) for cells in raw_table.cells.values()} == set(
            raw_table.file_row_counts.values()
        )
        assert all(name.strip() for name in raw_table.cells)


@pytest.mark.parametrize("prefix", PREFIXES)
@given(noise=NOISE, options=st.just({}) | OPTIONS)
def test_arbitrary_text(load, prefix, noise, options):
    assert_table_or_error(load, prefix + noise, **options)


@given(st.binary())
def test_arbitrary_bytes(load, content):
    assert_table_or_error(load, content)


@pytest.mark.parametrize("name", ["late_values.xlsx", "quoted_sparse.arff", "stray_quotes.csv"])
@given(
    relative_offset=st.floats(0, 1), deleted_count=st.integers(0, 9), patch=st.binary(max_size=4)
)
def test_corrupted_files(load, name, relative_offset, deleted_count, patch):
    content = (CASES_DIRECTORY / name).read_bytes()
    start = int(relative_offset * len(content))
    assert_table_or_error(load, content[:start] + patch + content[start + deleted_count :])


@given(st.lists(NOISE.map(lambda text: text.replace("\n", "").replace("\r", "")), max_size=5))
def test_every_line_is_read_or_skipped(load, lines):
    lines = ["7,8,9" + line.replace('"', "") for line in lines]
    with suppress(PulcroError):
        result = load("a,b,c\n" + "1,2,3\n" * 20 + "\n".join(lines))
        assert len(result.rows) + len(result.skipped_lines) == 20 + len(lines)
        assert all(text == lines[line - 22] for line, text in result.skipped_lines.items())


@given(
    rows=st.lists(st.tuples(st.text("a1 ,;\"'\r\né"), st.text("ab\t|\n")), min_size=1),
    separator=st.sampled_from(",;\t"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_csv_module_output_round_trips(load, rows, separator, quoting):
    rows = [(str(number), left, right, "end") for number, (left, right) in enumerate(rows)]
    text = io.StringIO()
    csv.writer(text, delimiter=separator, quoting=quoting).writerows(["nabc", *rows])
    assert load(text.getvalue()).rows == [tuple(cell or None for cell in row) for row in rows]
