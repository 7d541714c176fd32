"""Chunked CSV parsing. Irregular records are rewritten in Python, then Polars parses all."""

import codecs
import io
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import polars as pl

from pulcro.core.table import IntArray, Mask
from pulcro.errors import PulcroError
from pulcro.runtime.workers import run_interruptibly
from pulcro.tables.reading import limits
from pulcro.tables.reading.blocks import RowBlock
from pulcro.tables.reading.byte_source import ByteSource
from pulcro.tables.reading.partitions import FILE_CHANGED_MESSAGE
from pulcro.tables.reading.records import ALIGNED, Dialect, RecordParser, count_lines, find_line_end

MAX_PATTERN_FIELDS = 200  # a regex for more fields is slow to compile


@dataclass(frozen=True)
class ChunkRange:
    """The records that start in a byte range of complete lines. The last may extend beyond it."""

    byte_source: ByteSource
    dialect: Dialect
    width: int
    start: int  # in bytes
    stop: int
    line_offset: int  # the number of lines before `start`
    keep_rows: bool  # a line of `width` empty fields is a row
    regular_line_count: int | None = None  # set if Polars can parse every line without rewriting

    def load_block(self) -> RowBlock:
        return CsvChunk(self).load_block()


@dataclass(frozen=True)
class ChunkScan:
    is_row_start: Mask
    is_blank: Mask
    rewritten_records: dict[int, str]  # irregular records in standard form, by line index
    max_record_bytes: int
    ragged_rows: dict[int, list[str]]  # rows of another width, by line number
    multiline_texts: dict[int, str]  # by line number
    # multiline records that could also be several rows with stray quotes
    ambiguous_lines: list[int]
    line_count: int  # including the continuation lines of the last record
    stop: int  # the byte offset of the next record


class CsvChunk:
    """A `ChunkRange` loaded into memory."""

    def __init__(self, chunk_range: ChunkRange) -> None:
        self.chunk_range = chunk_range
        self.dialect, self.width = chunk_range.dialect, chunk_range.width
        self.is_native = _is_native_dialect(chunk_range.dialect)
        self.separator = chunk_range.dialect.separator if self.is_native else "\x1f"

    @cached_property
    def data(self) -> bytes:
        return self.chunk_range.byte_source.read(self.chunk_range.start, self.chunk_range.stop)

    def release_text(self) -> None:
        """Free the two copies of the text. They are read again if a raw record is requested."""
        del self.data, self._line_split

    @cached_property
    def _line_split(self) -> tuple[pl.Series, bool]:
        """The lines, and whether they were split without normalizing line endings."""
        data, lines = self.data, _split_lines(self.data)
        if b"\r" in data and (data.endswith(b"\r") or lines.str.contains("\r", literal=True).any()):
            return _split_lines(data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")), False
        return lines, True

    @property
    def lines(self) -> pl.Series:
        return self._line_split[0]

    @property
    def is_regular(self) -> bool:
        scan = self.scan
        is_simple = not scan.rewritten_records and scan.max_record_bytes <= limits.MAX_CELL_LENGTH
        return (
            self.is_native and self._line_split[1] and is_simple and bool(scan.is_row_start.all())
        )

    @cached_property
    def scan(self) -> ChunkScan:
        """The record structure, with irregular records rewritten to standard form."""
        chunk_range, width, line_count = self.chunk_range, self.width, len(self.lines)
        limits.check_shape(line_count, width, len(self.data))
        is_regular, is_blank, max_record_bytes = self._classify_lines()
        is_row_start = ~is_blank
        irregular_indices = np.flatnonzero(is_row_start & ~is_regular)
        rewritten_records, ragged_rows, multiline_texts, ambiguous_lines = {}, {}, {}, []
        next_index, stop = 0, chunk_range.start
        parser = RecordParser(chunk_range.byte_source.get_view(), self.dialect)
        for index, start in zip(
            irregular_indices.tolist(),
            self._find_line_offsets(irregular_indices).tolist(),
            strict=True,
        ):
            if index < next_index:
                continue
            cells, stop = parser.parse_record(start, width)
            text, line = bytes(parser.data[start:stop]), chunk_range.line_offset + index + 1
            next_index = index + count_lines(text)
            if next_index > index + 1:
                is_row_start[index + 1 : next_index] = is_blank[index + 1 : next_index] = False
                multiline_texts[line] = text.decode()
                max_record_bytes = max(max_record_bytes, len(text))
                if parser.resembles_rows(start, stop, width):
                    ambiguous_lines.append(line)
            if len(cells) != width:
                ragged_rows[line] = cells
            row = f'"{self.separator}"'.join(cell.replace('"', '""') for cell in cells[:width])
            rewritten_records[index] = f'"{row}"'
        stop = find_line_end(parser.data, stop) if next_index > line_count else chunk_range.stop
        return ChunkScan(
            is_row_start,
            is_blank,
            rewritten_records,
            max_record_bytes,
            ragged_rows,
            multiline_texts,
            ambiguous_lines,
            max(next_index, line_count),
            stop,
        )

    def load_block(self) -> RowBlock:
        first_line = self.chunk_range.line_offset + 1
        if (line_count := self.chunk_range.regular_line_count) or self.is_regular:
            line_count = line_count or len(self.lines)
            cells = self._parse_csv(*_add_guard_line(self.data), line_count)
            return RowBlock(
                cells,
                np.arange(first_line, first_line + line_count),
                lambda line: self.lines[line - first_line],
            )
        dialect, scan, lines = self.dialect, self.scan, self.lines
        if not self.is_native:
            lines = lines.str.strip_chars(dialect.strip_characters)
            lines = lines.str.replace_all(dialect.separator_pattern, self.separator)
        if scan.rewritten_records:
            lines = lines.clone().scatter(
                list(scan.rewritten_records), list(scan.rewritten_records.values())
            )
        row_lines = lines.filter(pl.Series(scan.is_row_start))
        cells = self._parse_csv(_join_lines(row_lines), 1, len(row_lines))
        if scan.max_record_bytes > limits.MAX_CELL_LENGTH:
            limits.check_cell_length(
                max(cells.select(pl.all().str.len_chars().max()).fill_null(0).row(0))
            )

        def get_text(line: int) -> str:
            return scan.multiline_texts.get(line) or str(self.lines[line - first_line])

        return RowBlock(
            cells, np.flatnonzero(scan.is_row_start) + first_line, get_text, scan.ragged_rows
        )

    def _find_line_offsets(self, indices: IntArray) -> IntArray:
        """Return the file offsets of the lines at `indices`."""
        if not len(indices):
            return indices
        data = np.frombuffer(self.data, np.uint8)
        is_line_end = data == 10
        if not self._line_split[1]:
            is_line_end[:-1] |= (data[:-1] == 13) & ~is_line_end[1:]
        offsets: IntArray = np.concatenate([[0], np.flatnonzero(is_line_end) + 1])
        return offsets[indices] + self.chunk_range.start

    def _classify_lines(self) -> tuple[Mask, Mask, int]:
        """Return the masks of regular records and of blank lines, and the maximum line length."""
        dialect, line, separator_count = self.dialect, pl.col("line"), self.width - 1
        separator_pattern, separator = dialect.separator_pattern, self.separator
        if self.is_native and self.width <= MAX_PATTERN_FIELDS:
            field_pattern = f'(?:"(?:[^"]|"")*"|[^"{separator_pattern}]*)'
            is_regular = line.str.contains(
                f"^{field_pattern}(?:{separator_pattern}{field_pattern}){{{separator_count}}}$"
            )
        elif self.is_native:
            unquoted = line.str.replace_all(f'(^|{separator_pattern})"(?:[^"]|"")*"', "${1}\x1f")
            is_regular = ~unquoted.str.contains(f'"|\x1f[^{separator_pattern}]')
            is_regular &= unquoted.str.count_matches(separator, literal=True) == separator_count
        else:
            is_regular = (
                line.str.strip_chars(dialect.strip_characters).str.count_matches(separator_pattern)
                == separator_count
            )
            is_regular &= ~line.str.contains(f'["\x1f{dialect.quote}]') & (
                dialect.separator != ALIGNED
            )
        # Polars may strip it as the file's byte-order mark
        is_regular &= ~line.str.starts_with("\ufeff")
        empty_pattern = r'\s*(?:""\s*)?'
        is_blank = line.str.contains(f"^{empty_pattern}(?:{separator_pattern}{empty_pattern})*$")
        is_blank &= line != '""' + dialect.separator * separator_count
        scan = (
            self.lines.to_frame("line")
            .lazy()
            .select(regular=is_regular, blank=is_blank, length=line.str.len_bytes())
            .collect()
        )
        max_record_bytes = int(scan["length"].to_numpy().max(initial=0))
        blank_mask = scan["blank"].to_numpy(writable=True)
        if self.chunk_range.keep_rows and not (dialect.is_whitespace_delimited and separator_count):
            counts = self.lines.filter(scan["blank"]).str.count_matches(separator_pattern)
            blank_mask[np.flatnonzero(blank_mask)] = counts.to_numpy() != separator_count
        return scan["regular"].to_numpy(), blank_mask, max_record_bytes

    def _parse_csv(self, data: bytes, skip: int, line_count: int) -> pl.DataFrame:
        schema = pl.Schema({str(index): pl.String() for index in range(self.width)})
        if not line_count:
            return schema.to_frame()
        read = partial(
            pl.read_csv,
            data,
            has_header=False,
            separator=self.separator,
            skip_lines=skip,
            schema=schema,
            null_values=[""] if b'"' in data else None,
            missing_columns="insert",
        )
        if len(cells := run_interruptibly(read)) != line_count:
            raise PulcroError(FILE_CHANGED_MESSAGE)
        return cells


def _is_native_dialect(dialect: Dialect) -> bool:
    """Whether Polars can parse `dialect` directly."""
    is_single_byte = len(dialect.separator.encode()) == 1
    return is_single_byte and not dialect.is_padded and dialect.quote == '"'


def _add_guard_line(data: bytes) -> tuple[bytes, int]:
    """Prepend a line if Polars would mistake the start for a zlib header ("x^") or a BOM."""
    return (b"-\n" + data, 1) if data.startswith((b"x", codecs.BOM_UTF8)) else (data, 0)


def _join_lines(lines: pl.Series) -> bytes:
    """Join `lines` into one text, after a placeholder first line."""
    text = io.BytesIO()
    lines.to_frame("-").write_csv(text, quote_style="never")
    return text.getvalue()


def _split_lines(data: bytes) -> pl.Series:
    guarded_data, guard_count = _add_guard_line(data)
    return pl.read_lines(guarded_data).to_series()[guard_count:]
