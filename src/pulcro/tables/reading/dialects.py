"""Dialect detection: scores each candidate on the first rows.

`benchmarks/dialects.py` compares it with CleverCSV and `csv.Sniffer`.
"""

import re
from collections.abc import Iterator
from itertools import islice

from pulcro.errors import PulcroError
from pulcro.runtime.notices import emit_notice
from pulcro.tables.reading import limits
from pulcro.tables.reading.cell_types import (
    VALUE_TYPES,
    CellType,
    TextRow,
    classify_cell,
    find_value_columns,
    get_modal_width,
)
from pulcro.tables.reading.header import resembles_header, sample_rows
from pulcro.tables.reading.read_context import ReadContext
from pulcro.tables.reading.records import ALIGNED, LINE_PATTERN, NONE, SPACE, Dialect, RecordParser

# in order of priority
NAMED_SEPARATORS = {"tab": "\t", "semicolon": ";", "comma": ",", "pipe": "|"}
SEPARATOR_ALIASES = {
    **NAMED_SEPARATORS,
    "\\t": "\t",
    " ": SPACE,
    "spaces": SPACE,
    "whitespace": SPACE,
}
SEPARATOR_DESCRIPTIONS = {
    "\t": "tabs",
    ";": "semicolons",
    SPACE: "spaces",
    ALIGNED: "their position on the line",
}
# what a wrong separator leaves inside cells
UNSPLIT_PATTERN = re.compile(r'[;\t|"]|,(?! )|\d +[-\d]')
# "sep=" and one UTF-8 character
DECLARATION_PATTERN = re.compile(
    rb'"?sep=([^\r\n\x80-\xff]|[\xc2-\xf4][\x80-\xbf]+)"?[,;\t]*(?:[\r\n]|\Z)', re.IGNORECASE
)
SAMPLE_CELLS = 3000


def detect_dialect(data: memoryview, context: ReadContext) -> tuple[Dialect, int]:
    """Return the dialect and the number of lines to skip before header detection."""
    skip = context.options.skip or 0
    given_separator = context.options.separator
    separators = [*NAMED_SEPARATORS.values(), SPACE, ALIGNED]
    if declaration := DECLARATION_PATTERN.match(data):
        separators, skip = [_parse_separator(declaration[1].decode())], max(skip, 1)
    if given_separator is not None:
        separators = [_parse_separator(given_separator)]

    spans = (
        match.span(1) for match in islice(LINE_PATTERN.finditer(data), min(skip, len(data)), None)
    )
    texts = (data[start:stop][:20_000] for start, stop in spans if stop > start)
    lines = [str(text, errors="ignore") for text in islice(texts, 200)]
    best_dialect, best_score = Dialect(NONE if len(separators) > 1 else separators[0]), 0.0
    for separator in separators:
        if best_score >= 1.8 and separator in (SPACE, ALIGNED):
            break
        for dialect in _iter_candidate_dialects(separator, lines):
            rows = sample_rows(RecordParser(data, dialect).iter_rows(skip), SAMPLE_CELLS)
            if dialect == Dialect(",") and _is_standard_csv(rows):
                return dialect, skip
            score = _score_dialect(dialect, rows, context, is_only_candidate=len(separators) == 1)
            if score > best_score:
                best_dialect, best_score = dialect, score
    if given_separator is None and best_dialect.separator not in (",", NONE):
        description = SEPARATOR_DESCRIPTIONS.get(
            best_dialect.separator, f'"{best_dialect.separator}"'
        )
        emit_notice(
            f"Fields were assumed to be separated by {description}. If not, use --separator."
        )
    return best_dialect, skip


def _is_standard_csv(rows: list[TextRow]) -> bool:
    """Whether a header of plain names is followed by rows of its width, as in RFC 4180."""
    if len(rows) < 2 or len({len(row.cells) for row in rows}) > 1:
        return False
    header = rows[0]
    has_names = set(header.cell_types) == {CellType.WORD} and not any(
        map(UNSPLIT_PATTERN.search, header.cells)
    )
    return has_names and len(header.cells) > 1


def _parse_separator(separator: str) -> str:
    if not separator or re.search('["\r\n\ud800-\udfff]', separator):
        raise PulcroError(
            f"{separator!r} cannot separate fields. Give --separator a character such as ';', "
            "or one of the words tab, space, aligned and none."
        )
    return SEPARATOR_ALIASES.get(separator, separator)


def _iter_candidate_dialects(separator: str, lines: list[str]) -> Iterator[Dialect]:
    """Yield the plausible dialects that use `separator`."""
    if separator == ALIGNED:
        if boundaries := _find_column_boundaries(lines):
            yield Dialect(ALIGNED, boundaries=boundaries)
        return
    matching_lines = [line for line in lines if separator in (SPACE, NONE) or separator in line]
    if not matching_lines:
        return
    is_padded = False
    if separator not in (SPACE, NONE, "\t"):
        unquoted_lines = [re.sub(r'"[^"]*"', '""', line) for line in matching_lines]
        unpadded_pattern = re.compile(f"{re.escape(separator)}[^ ]")
        unquoted_lines = [line for line in unquoted_lines if separator in line.rstrip(separator)]
        is_padded = 10 * sum(
            bool(unpadded_pattern.search(line)) for line in unquoted_lines[1:] or unquoted_lines
        ) < len(unquoted_lines)
    yield Dialect(separator, is_padded)
    if any(re.search(r"(?:^|[,;\t| ])'[^']+'(?:$|[,;\t| ])", line) for line in matching_lines):
        yield Dialect(separator, is_padded, quote="'")


def _find_column_boundaries(lines: list[str]) -> tuple[int, ...]:
    """Return the positions that are blank on every line, ignoring a few title lines."""
    lines = [line for line in lines if line.strip()]
    if sum("  " in line.strip() for line in lines) < max(len(lines) / 2, 2):
        return ()
    length = max(map(len, lines))
    line_masks = [
        int("".join("10"[character.isspace()] for character in line.ljust(length)), 2)
        for line in lines
    ]
    best_boundaries: tuple[int, ...] = ()
    for first_index in range(min(8, len(lines) // 2)):
        combined_mask = 0
        for line_mask in line_masks[first_index:]:
            combined_mask |= line_mask
        boundaries = tuple(
            blank_run.start(1)
            for blank_run in re.finditer("(?<=1)(0+)(1+)", f"{combined_mask:0{length}b}")
            # A single blank may be a space that all cells share, unless a name follows it.
            if len(blank_run[1]) > 1 or lines[first_index][slice(*blank_run.span(2))].strip()
        )
        best_boundaries = max(best_boundaries, boundaries, key=len)
    return best_boundaries


def _score_dialect(
    dialect: Dialect, rows: list[TextRow], context: ReadContext, is_only_candidate: bool
) -> float:
    """Score how tabular `rows` are: 2 for a perfect table, 0 for a single column."""
    width = get_modal_width(rows)
    limits.check_shape(0, 0 if dialect.is_whitespace_delimited else width)
    if width == 1:
        return 0.1 * is_only_candidate
    complete_rows = [row for row in rows if len(row.cells) == width]
    first_index = next(
        index for index, row in enumerate(rows) if len(row.cells) >= max(width - 1, 2)
    )
    value_types = find_value_columns(complete_rows[len(complete_rows) // 2 :])
    has_header = len(complete_rows) > 1 and any(
        resembles_header(row, value_types) for row in [rows[first_index], *complete_rows[:3]]
    )
    name_count = max(
        (context.count_expected_names(row.cells) for row in rows[:50] if len(row.cells) > 1),
        default=0,
    )
    if not (is_only_candidate or name_count > 1) and _is_one_column(
        dialect, rows, bool(value_types), has_header, context
    ):
        return 0

    cells = [cell for row in complete_rows for cell in row.cells]
    clean_fraction = sum(
        classify_cell(cell) in VALUE_TYPES or not UNSPLIT_PATTERN.search(cell) for cell in cells
    ) / len(cells)
    split_count = sum(len(row.cells) > 1 for row in rows)
    consistency = (len(complete_rows) + split_count) / (2 * (len(rows) - first_index * has_header))
    starts_with_words = not set(rows[0].cell_types) & set(VALUE_TYPES) and not any(
        map(UNSPLIT_PATTERN.search, rows[0].cells)
    )
    has_names = has_header or (first_index == 0 and starts_with_words)
    matches_template = dialect.separator == context.template.separator
    # Whitespace is weak evidence, because spaces also occur in titles.
    penalty = 0.2 * dialect.is_whitespace_delimited + 0.01 * (dialect.quote == "'")
    return (
        consistency * (0.5 + clean_fraction)
        + 0.5 * has_names
        + min(name_count, 2) / 2
        + 0.2 * matches_template
        - penalty
    )


def _is_one_column(
    dialect: Dialect, rows: list[TextRow], has_values: bool, has_header: bool, context: ReadContext
) -> bool:
    """Whether the separator is part of the cell values, as in "1,5" or "New York"."""
    split_rows = [row for row in rows if len(row.cells) > 1]
    has_single_first_cell = len(rows[0].cells) == 1
    if (
        len(context.expected_names) == 1
        and context.count_expected_names([rows[0].text])
        and not has_header
    ):
        return True
    if has_single_first_cell and 2 * len(split_rows) < len(rows) - (
        rows.index(split_rows[0]) if has_header else 0
    ):
        return True
    may_be_one_column = has_single_first_cell or context.template.separator == NONE
    line_types = {classify_cell(row.text) for row in split_rows[has_header:]}
    if not dialect.is_whitespace_delimited:
        is_prose = dialect.is_padded and not has_values
        return may_be_one_column and not has_header and (is_prose or line_types <= set(VALUE_TYPES))
    if line_types <= set(VALUE_TYPES) and (
        may_be_one_column or context.suffix == ".csv" or CellType.NUMBER not in line_types
    ):
        return True
    if context.suffix == ".csv" and _are_phrases(split_rows):
        return True
    width = get_modal_width(rows)
    is_uniform = sum(len(row.cells) == width for row in split_rows) >= 0.9 * len(split_rows)
    return not has_header and (may_be_one_column or not is_uniform)


def _are_phrases(rows: list[TextRow]) -> bool:
    """Whether space-split `rows` are mostly words, and neither aligned nor clearly tabular."""
    cell_types = [cell_type for row in rows[1:] for cell_type in row.cell_types]
    is_uniform = len({len(row.cells) for row in rows}) == 1
    if is_uniform and len(rows[0].cells) > 2 and set(cell_types) & set(VALUE_TYPES):
        return False
    return 2 * cell_types.count(CellType.WORD) > len(cell_types) and not any(
        "  " in row.text for row in rows[:2]
    )
