"""A record parser for delimited text that tolerates stray quotes."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, pairwise

from pulcro.tables.reading import limits
from pulcro.tables.reading.cell_types import VALUE_TYPES, CellType, TextRow, classify_cell

SPACE, ALIGNED, NONE = "space", "aligned", "none"
LINE_PATTERN = re.compile(rb"([^\r\n]*+)(?:\r\n?|\n|\Z)")


@dataclass(frozen=True)
class Dialect:
    separator: str  # the text between fields, or SPACE, ALIGNED or NONE
    is_padded: bool = False  # spaces around a separator are part of it
    quote: str = '"'
    boundaries: tuple[int, ...] = ()  # if ALIGNED: the blank positions between columns

    @property
    def is_whitespace_delimited(self) -> bool:
        return self.separator in (SPACE, ALIGNED)

    @property
    def strip_characters(self) -> str:
        """The characters to strip from both ends of a line."""
        return " \t" if self.is_whitespace_delimited else " " * self.is_padded

    @cached_property
    def separator_pattern(self) -> str:
        """The regex that matches a separator, in Polars syntax."""
        if self.is_whitespace_delimited:
            return "[ \t]+"
        if self.separator == NONE:
            return r"[^\s\S]"
        literal = "".join(rf"\U{ord(character):08x}" for character in self.separator)
        return f" *{literal} *" if self.is_padded else literal


class RecordParser:
    """Parses the records of `data` by byte offset."""

    def __init__(self, data: memoryview, dialect: Dialect) -> None:
        self.data, self.dialect = data, dialect
        self.quote = dialect.quote.encode()
        self.strip_characters = dialect.strip_characters.encode()
        separator_pattern = dialect.separator_pattern.encode()
        if not dialect.is_whitespace_delimited and dialect.separator != NONE:
            separator_pattern = re.escape(dialect.separator.encode())
            separator_pattern = (
                rb"(?:(?<! ) ++)?%b *+" % separator_pattern
                if dialect.is_padded
                else separator_pattern
            )
        self.separator_pattern = re.compile(separator_pattern)
        # Each pattern matches a field's text, then the separator unless the line ends.
        fragments = {b"q": self.quote, b"sep": separator_pattern, b"end": rb"(?=[\r\n]|\Z)"}
        fragments[b"margin"] = rb"[%b]*+" % self.strip_characters if self.strip_characters else b""
        fragments[b"closed"] = rb"%(q)b(?:%(margin)b *+%(end)b|(%(sep)b))" % fragments
        self.indent_pattern = re.compile(fragments[b"margin"])
        self.quoted_pattern = re.compile(
            rb"%(q)b((?:[^%(q)b]++|%(q)b%(q)b)*+)%(closed)b" % fragments
        )
        self.lenient_pattern = re.compile(rb"%(q)b([^\r\n]{0,2000}?)(?<!\\)%(closed)b" % fragments)
        self.unquoted_pattern = re.compile(
            rb"([^\r\n]*?)(?:%(margin)b%(end)b|(%(sep)b))" % fragments
        )

    def parse_record(self, start: int, width: int = 0) -> tuple[list[str], int]:
        """Return the cells of the record at offset `start`, and the offset at which its text ends.

        Quotes follow RFC 4180, unless that gives a field count other than `width`.
        """
        line = self._read_line(start)
        end = start + len(line)
        if self.dialect.boundaries and (cells := self._split_fixed_width(line.decode())):
            return cells, end
        if self.quote not in line:
            return self._split_line(line), end
        cells, stop = self._parse_fields(self.data, start, self.quoted_pattern)
        if stop > end and width and len(cells) != width:
            rows = self._split_lines(start, stop)
            if 2 * sum(len(row) == width for row in rows) >= len(rows):  # joined by stray quotes
                cells, stop = self._parse_fields(line, 0, self.quoted_pattern)[0], end
        if width and len(cells) != width and stop == end and not self._has_valid_quotes(line):
            for alternative in (
                self._parse_fields(line, 0, self.lenient_pattern)[0],
                self._split_line(line),
            ):
                if len(alternative) == width:
                    return alternative, end
        return cells, stop

    def iter_rows(self, skip: int = 0, width: int = 0) -> Iterator[TextRow]:
        """Yield the nonblank rows after the first `skip` lines."""
        start, line_number = 0, 1
        while start < len(self.data):
            cells: list[str]
            if line_number <= skip:
                cells, stop = [], start + len(self._read_line(start))
            else:
                cells, stop = self.parse_record(start, width)
            text = bytes(self.data[start:stop])
            row = TextRow(line_number, cells, text.decode())
            # `""` followed by separators encodes a row of missing values.
            if row.nonempty_cells or (
                cells and row.text == '""' + self.dialect.separator * (len(cells) - 1)
            ):
                yield row
            line_number += count_lines(text)
            start = find_line_end(self.data, stop)

    def resembles_rows(self, start: int, stop: int, width: int) -> bool:
        """Whether each line of a multi-line record has `width` fields, of matching types."""
        first_line = self._read_line(start)
        if first_line.strip() and len(self.separator_pattern.findall(first_line)) < width - 1:
            return False  # the usual case of a line break in a cell, decided without parsing
        rows = self._split_lines(start, stop)
        if width == 1 or len(rows) == 1 or any(len(row) != width for row in rows):
            return False
        column_types = [
            {classify_cell(cell.strip(self.dialect.quote)) for cell in column} - {CellType.BLANK}
            for column in zip(*rows, strict=True)
        ]
        has_values = any(types & set(VALUE_TYPES) for types in column_types)
        return all(len(types) <= 1 for types in column_types) and (has_values or len(rows) > 2)

    def _read_line(self, start: int) -> bytes:
        match = LINE_PATTERN.match(self.data, start)
        assert match
        limits.check_line_length(match.end() - start)
        return match[1]

    def _split_line(self, line: bytes) -> list[str]:
        return [
            cell.decode()
            for cell in self.separator_pattern.split(line.strip(self.strip_characters))
        ]

    def _split_fixed_width(self, line: str) -> list[str]:
        if any(line[boundary : boundary + 1].strip() for boundary in self.dialect.boundaries):
            return []
        return [
            line[start:stop].strip()
            for start, stop in pairwise((0, *self.dialect.boundaries, None))
        ]

    def _parse_fields(
        self, text: bytes | memoryview, start: int, quoted_pattern: re.Pattern[bytes]
    ) -> tuple[list[str], int]:
        cells = []
        match = self.indent_pattern.match(text, start)
        assert match
        while True:
            start = match.end()
            if match := quoted_pattern.match(text, start):
                cells.append(match[1].replace(2 * self.quote, self.quote).decode())
            else:
                match = self.unquoted_pattern.match(text, start)
                assert match
                cells.append(match[1].decode())
            if match[2] is None:
                return cells, match.end()
            if len(cells) > limits.MAX_COLUMNS:
                limits.check_shape(1, len(cells))

    def _has_valid_quotes(self, line: bytes) -> bool:
        """Whether every quote in `line` delimits a cell or is doubled inside a quoted cell."""
        return self.quote not in self.quoted_pattern.sub(b"", line)

    def _split_lines(self, start: int, stop: int) -> list[list[str]]:
        """Parse the first lines of a byte range independently, and return their fields."""
        lines = [line[1] for line in islice(LINE_PATTERN.finditer(self.data, start, stop), 100)]
        return [
            self._parse_fields(line, 0, self.quoted_pattern)[0] for line in lines if line.strip()
        ]


def find_line_end(data: memoryview, offset: int) -> int:
    """Return the offset just after the line that contains `offset`."""
    match = LINE_PATTERN.match(data, min(offset, len(data)))
    assert match
    limits.check_line_length(match.end() - offset)
    return match.end()


def count_lines(text: bytes) -> int:
    """Count the lines that the record `text` spans."""
    return 1 + text.count(b"\n") + text.count(b"\r") - text.count(b"\r\n")
