"""Reader for delimited text: detects the dialect and the header, then scans the rows."""

import re
from dataclasses import replace
from functools import cache

import numpy as np

from pulcro.runtime.notices import emit_notice
from pulcro.runtime.parallel import raise_if_cancelled
from pulcro.tables.raw_table import ReadOptions
from pulcro.tables.reading.blocks import BlockInfo, CellGrid
from pulcro.tables.reading.byte_source import ByteSource
from pulcro.tables.reading.cell_types import get_modal_width
from pulcro.tables.reading.csv_chunks import ChunkRange, CsvChunk
from pulcro.tables.reading.dialects import detect_dialect
from pulcro.tables.reading.header import HeaderInfo, find_header, sample_rows
from pulcro.tables.reading.other_tables import remove_other_tables
from pulcro.tables.reading.partitions import PARTITION_BYTES, PartitionedFile
from pulcro.tables.reading.ragged import remove_ragged_rows
from pulcro.tables.reading.read_context import ReadContext
from pulcro.tables.reading.records import Dialect, RecordParser, count_lines, find_line_end
from pulcro.tables.reading.skipped_lines import format_line_numbers
from pulcro.tables.reading.subtotals import TOTAL_WORDS
from pulcro.tables.reading.table_extraction import (
    remove_repeated_headers,
    remove_summaries,
    to_partitioned_file,
)

_MIN_PREFILTER_BYTES = 2**20  # a smaller file is parsed faster than the regex is compiled and run


def partition_delimited(byte_source: ByteSource, context: ReadContext) -> PartitionedFile:
    dialect, skip = detect_dialect(byte_source.get_view(), context)
    parser = RecordParser(byte_source.get_view(), dialect)
    rows = sample_rows(parser.iter_rows(skip))
    # the width identifies stray quotes
    if any(dialect.quote in row.text for row in rows):
        rows = sample_rows(parser.iter_rows(skip, get_modal_width(rows)))
    header_info = find_header(rows, context, dialect.is_whitespace_delimited)

    skipped_lines = context.create_skipped_lines()
    grid = _scan_grid(byte_source, dialect, header_info, context)
    grid = remove_other_tables(
        remove_repeated_headers(grid, header_info, skipped_lines), skipped_lines
    )
    grid = remove_ragged_rows(grid, skipped_lines, dialect.is_whitespace_delimited)
    grid = remove_summaries(grid, skipped_lines)
    if len(grid) or len(skipped_lines.issues) > 1:
        skipped_lines.raise_if_majority(
            len(grid), "Check --separator and --skip, or correct those lines."
        )
    return to_partitioned_file(
        grid, header_info, skipped_lines, context, ReadOptions(separator=dialect.separator)
    )


def _infer_width(header_info: HeaderInfo) -> int:
    """Return the header's width, unless nearly all rows share a larger width."""
    modal_width = get_modal_width(header_info.body)
    if header_info.header is None:
        return modal_width
    header_width = len(header_info.header.cells)
    modal_row_count = sum(len(row.cells) == modal_width for row in header_info.body)
    matching_row_count = sum(len(row.cells) == header_width for row in header_info.body)
    return (
        modal_width
        if modal_width > header_width and modal_row_count > 9 * matching_row_count
        else header_width
    )


def _scan_grid(
    byte_source: ByteSource, dialect: Dialect, header_info: HeaderInfo, context: ReadContext
) -> CellGrid:
    """Scan the lines below the header in chunks, and record the metadata of each chunk."""
    last_header_row = header_info.units_row or header_info.header
    width, data = _infer_width(header_info), byte_source.get_view()
    line_offset = header_info.last_line + (
        count_lines(last_header_row.text.encode()) - 1 if last_header_row else 0
    )
    start, size, non_data_pattern = 0, len(data), _build_non_data_pattern(header_info, width)
    for _ in range(line_offset):
        start = find_line_end(data, start)
    block_infos: list[BlockInfo] = []
    blank_lines, ambiguous_lines = [np.empty(0, np.int64)], []
    partition_options = context.partition_options
    chunk_bytes = partition_options.partition_bytes if partition_options else PARTITION_BYTES
    while start < size:
        raise_if_cancelled()
        stop = find_line_end(byte_source.get_view(), start + chunk_bytes)
        chunk_range = ChunkRange(
            byte_source, dialect, width, start, stop, line_offset, context.options.keep_rows
        )
        chunk = CsvChunk(chunk_range)
        scan = chunk.scan
        row_count, has_ragged_rows = int(scan.is_row_start.sum()), bool(scan.ragged_rows)
        may_have_non_data = (
            size < _MIN_PREFILTER_BYTES
            or scan.stop > stop
            or chunk.lines.str.contains(non_data_pattern).any()
        )
        if partition_options:
            regular_line_count = row_count if chunk.is_regular else None
            load = replace(chunk_range, regular_line_count=regular_line_count).load_block
        else:
            load = cache(chunk.load_block)
            if scan.stop < size:
                load()
                chunk.release_text()
        block_infos.append(
            BlockInfo(load, line_offset + 1, row_count, may_have_non_data, has_ragged_rows)
        )
        blank_lines.append(np.flatnonzero(scan.is_blank) + line_offset + 1)
        ambiguous_lines += scan.ambiguous_lines
        start, line_offset = scan.stop, line_offset + scan.line_count
    if ambiguous_lines:
        emit_notice(
            f"{format_line_numbers(ambiguous_lines)}: a quoted cell spans lines that look like "
            "rows, and was read as one cell (RFC 4180). If they are rows, remove the quotes."
        )
    return CellGrid(tuple(block_infos), width, np.concatenate(blank_lines))


def _build_non_data_pattern(header_info: HeaderInfo, width: int) -> str:
    """Build a regex that matches every subtotal and repeated header, to prefilter chunks."""
    alternatives = [f"(?i:{TOTAL_WORDS})", "\ufeff"]
    for row in filter(None, header_info.stacked_rows or [header_info.header]):
        names = row.cells[:width]
        words = re.findall("[A-Za-z0-9_]+", " ".join(names[1:] or names))
        alternatives.append(max(words, key=len, default=""))
    return "|".join(alternatives)
