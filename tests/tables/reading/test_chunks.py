"""A file is parsed in chunks, whose boundaries must not affect the result."""

import pytest

from pulcro.tables.reading import delimited

RECORDS = [f"item{index},{index},plain" for index in range(40)]
TEXT = "\n".join(
    [
        *("name,amount,note", *RECORDS[:10], 'quoted,1,"two\nlines"', *RECORDS[10:20]),
        *("name,amount,note", *RECORDS[20:30], "long,2,a,b,c", "", *RECORDS[30:]),
    ]
)


@pytest.mark.parametrize("chunk_bytes", [1, 100])
def test_result_does_not_depend_on_chunk_size(load, monkeypatch, chunk_bytes):
    expected = load(TEXT)
    assert len(expected.rows) == 41
    assert list(expected.skipped_lines.values()) == ["name,amount,note", "long,2,a,b,c"]
    monkeypatch.setattr(delimited, "PARTITION_BYTES", chunk_bytes)
    actual = load(TEXT)
    assert (actual.rows, actual.skipped_lines, actual.notices) == (
        expected.rows,
        expected.skipped_lines,
        expected.notices,
    )
