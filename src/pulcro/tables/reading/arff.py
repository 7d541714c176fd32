"""Reader for Weka's dense and sparse ARFF, and for KEEL's variant."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import takewhile
from typing import Literal

import polars as pl

from pulcro.errors import PulcroError, format_count
from pulcro.runtime.notices import emit_notice
from pulcro.tables.raw_table import RawTable
from pulcro.tables.reading import limits
from pulcro.tables.reading.java_dates import to_iso_dates
from pulcro.tables.reading.names import make_unique_names
from pulcro.tables.reading.read_context import ReadContext

START_PATTERN = re.compile(rb"(?:\s|%[^\r\n]*+)*+@(?:relation|attribute)\s", re.IGNORECASE)

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
ATTRIBUTE_PATTERN = re.compile(rf"({_QUOTED}|[^\s{{]++)\s*+(.+)", re.DOTALL)
# Weka's tokens: commas and whitespace separate them, and % starts a comment.
TOKEN_PATTERN = re.compile(rf"{_QUOTED}|[{{}}]|%.*+|[^\s,{{}}%]++")
# Other programs write unquoted values with spaces or %, which only commas separate.
VALUE_PATTERN = re.compile(rf"\s*+(?:({_QUOTED})\s*+(?=[,%]|$)|([^,]*+))(,?)")
SPARSE_ENTRY_PATTERN = re.compile(rf"\s*+([0-9]{{1,9}})\s++({_QUOTED}|[^,}}]++)\s*+([,}}])")
CATEGORY_LIST_PATTERN = re.compile(rf"(?:(?<![^\s,{{])(?:{_QUOTED})|(?<!\S)%.*+|[^}}])*+")
COMMENT_PATTERN = re.compile(r"\s%")
# a row without a comment, and then its weight
WEIGHT_PATTERN = re.compile(
    rf"(\{{?(?:{_QUOTED}|[^{{%]|(?<=\S)%)++)(?<=[,\s}}])\{{\s*+([\d.eE+-]++)\s*+\}}\s*+(?:%|$)"
)
NUMBER_PATTERN = re.compile(r"[-+]?[\d.]++(?:[eE][-+]?\d++)?")
ESCAPE_PATTERN = re.compile(r"\\(u001E|[0-3][0-7]{2}|[0-7]{1,2}|.)")
ESCAPES = dict(zip("abfnrtv", "\a\b\f\n\r\t\v", strict=True)) | {"u001E": "\x1e"}
NUMERIC_TYPES = ("numeric", "real", "integer")
MISSING_MARKERS = frozenset({"?", "<null>", ""})

NumberedLines = Iterator[tuple[int, str]]


@dataclass(frozen=True)
class ArffAttribute:
    name: str
    type: Literal["numeric", "nominal", "string", "date"]
    categories: Collection[str] = ()  # in declared order
    date_pattern: str = ""  # in Java's SimpleDateFormat syntax

    @property
    def sparse_default(self) -> str | None:
        """The value when a sparse row omits the attribute."""
        return "0" if self.type == "numeric" else next(iter(self.categories), None)

    def accepts_value(self, value: str | None) -> bool:
        if value is None or self.type in ("string", "date"):
            return True
        if self.type == "nominal":
            return value in self.categories
        return NUMBER_PATTERN.fullmatch(value) is not None

    def normalize_cells(self, cells: pl.Series) -> pl.Series:
        """Rewrite `cells` so that type inference cannot contradict the declaration."""
        if self.type == "numeric" and cells.str.contains("^[-+]?0[0-9]").any():
            return cells.str.replace("^([-+]?)0+([0-9])", "${1}${2}")  # not a zero-padded code
        return to_iso_dates(cells, self.date_pattern) if self.date_pattern else cells


def read_arff(data: bytes, context: ReadContext) -> RawTable:
    raw_lines = data.splitlines()
    stripped_lines = (
        (line_number, line.decode().strip()) for line_number, line in enumerate(raw_lines, 1)
    )
    lines = ((line_number, line) for line_number, line in stripped_lines if line and line[0] != "%")
    attributes, outputs = _read_declarations(lines)
    width = len(attributes)
    limits.check_shape(len(raw_lines) - width, width, len(data))

    skipped_lines = context.create_skipped_lines()
    sparse_defaults = [attribute.sparse_default for attribute in attributes]
    rows: list[list[str | None]] = []
    weights = {}  # by row index
    for line_number, line in lines:
        if weight := line.find("{", 1) > 0 and WEIGHT_PATTERN.match(line):
            line = weight[1].rstrip().removesuffix(",") or ","
        row = (
            _parse_sparse_row(line, sparse_defaults)
            if line[0] == "{"
            else _parse_dense_row(line, attributes)
        )
        if row is not None and len(row) == width:
            if weight:
                weights[len(rows)] = weight[2]
            rows.append(row)
            continue
        issue = (
            f"has {format_count(len(row), 'field')}, not {width}"
            if row
            else "is not a valid sparse row"
        )
        skipped_lines.add_line(line_number, raw_lines[line_number - 1].decode(), issue)
    skipped_lines.raise_if_majority(len(rows), "Make them agree with the @attribute lines.")

    columns = zip(*rows, strict=True) if rows else [()] * width
    attributes_by_name = dict(
        zip(
            make_unique_names([attribute.name for attribute in attributes]), attributes, strict=True
        )
    )
    cells = {
        name: attribute.normalize_cells(pl.Series("", column, dtype=pl.String))
        for (name, attribute), column in zip(attributes_by_name.items(), columns, strict=True)
    }
    passthrough_names: tuple[str, ...] = ()
    if weights:
        name = make_unique_names([*cells, "row_weight"])[-1]
        passthrough_names = (name,)
        cells[name] = pl.Series("", [weights.get(row, "1") for row in range(len(rows))])
        emit_notice(f'The row weights are in the column "{name}", which is not a feature.')
    return RawTable(
        cells,
        file_row_counts={context.file: len(rows)},
        skipped_lines=skipped_lines.close(),
        categorical_names=frozenset(
            name for name, attribute in attributes_by_name.items() if attribute.type == "nominal"
        ),
        target=outputs[0] if len(outputs) == 1 and outputs[0] in cells else None,
        passthrough_names=passthrough_names,
    )


def _read_declarations(lines: NumberedLines) -> tuple[list[ArffAttribute], list[str | None]]:
    """Read the attributes and KEEL's output names, up to the @data line."""
    attributes: list[ArffAttribute] = []
    outputs: list[str | None] = []
    for line_number, line in lines:
        keyword, rest = [*line.split(maxsplit=1), ""][:2]
        match keyword.lower().partition("%")[0]:
            case "@attribute":
                attributes.append(_parse_attribute(line_number, rest, lines))
                limits.check_shape(0, len(attributes))
            case "@output" | "@outputs":
                outputs = _parse_values(rest)
            case "@data" if attributes:
                return attributes, outputs
            case "@relation" | "@input" | "@inputs":
                pass
            case _:
                raise PulcroError(
                    f"Line {line_number} should be an @attribute line, or @data after the last of "
                    "them."
                )
    raise PulcroError("It has no @data line. Put one between the attributes and the rows.")


def _read_categories(text: str, lines: NumberedLines) -> Collection[str]:
    """Read the category list that starts with `text`, and continues in `lines` until a brace."""
    categories: list[str | None] = []
    while True:
        match = CATEGORY_LIST_PATTERN.match(text)
        assert match
        values = _parse_values(match[0])
        categories += values if len(values) > 1 else map(_parse_value, _list_tokens(match[0]))
        if match.end() < len(text) or not (text := next(lines, (0, ""))[1]):
            return dict.fromkeys(filter(None, categories))


def _parse_attribute(line_number: int, declaration: str, lines: NumberedLines) -> ArffAttribute:
    if match := ATTRIBUTE_PATTERN.fullmatch(declaration):
        name, declared_type = _unquote_token(match[1]), match[2]
        if declared_type[0] == "{":
            return ArffAttribute(name, "nominal", _read_categories(declared_type[1:], lines))
        if declared_type.lower().startswith(NUMERIC_TYPES):
            return ArffAttribute(name, "numeric")
        if declared_type.lower().startswith("date"):
            words = takewhile(lambda token: token != "{", _list_tokens(declared_type)[1:])
            return ArffAttribute(name, "date", date_pattern=" ".join(map(_unquote_token, words)))
        if declared_type.lower().startswith("string"):
            return ArffAttribute(name, "string")
        if declared_type.lower().startswith("relational"):
            raise PulcroError(
                f'Line {line_number} declares the relational attribute "{name}", which is not '
                "numeric, nominal, string or date, but a nested table. Flatten it with Weka's "
                "MultiInstanceToPropositional filter."
            )
    raise PulcroError(
        f"Line {line_number} declares an attribute that is not numeric, nominal, string or date. "
        "Give it a name and one of those types."
    )


def _list_tokens(text: str) -> list[str]:
    """Split `text` as Weka does, and drop a trailing comment."""
    tokens = TOKEN_PATTERN.findall(text)
    return tokens[:-1] if tokens and tokens[-1][0] == "%" else tokens


def _unquote_token(token: str) -> str:
    if len(token) < 2 or token[0] not in "'\"" or token[-1] != token[0]:
        return token
    return ESCAPE_PATTERN.sub(_decode_escape, token[1:-1]) if "\\" in token else token[1:-1]


def _decode_escape(escape: re.Match[str]) -> str:
    code = escape[1]
    return chr(int(code, 8)) if code[0] in "01234567" else ESCAPES.get(code, code)


def _parse_value(token: str) -> str | None:
    token = token.strip()
    return None if token in MISSING_MARKERS else _unquote_token(token) or None


def _parse_values(text: str) -> list[str | None]:
    if "'" not in text and '"' not in text:
        tokens = map(
            str.strip, (COMMENT_PATTERN.split(text)[0] if "%" in text else text).split(",")
        )
        return [None if token in MISSING_MARKERS else token for token in tokens]
    values = []
    for match in VALUE_PATTERN.finditer(text):
        unquoted_text, *comment = COMMENT_PATTERN.split(match[2] or "", maxsplit=1)
        values.append(_parse_value(match[1] or unquoted_text))
        if comment or not match[3]:
            break
    return values


def _parse_dense_row(line: str, attributes: list[ArffAttribute]) -> list[str | None]:
    """Split `line` at commas, or else as Weka does, whichever gives one value per attribute."""
    values, width, last_attribute = _parse_values(line), len(attributes), attributes[-1]
    if len(values) == width + 1 and line.endswith(","):
        values.pop()
    # An unquoted % is kept in a string or in a declared category, and otherwise starts a comment.
    if len(values) == width and (
        "%" not in line
        or last_attribute.type == "string"
        or values[-1] in last_attribute.categories
    ):
        return values
    tokens = _list_tokens(line)
    if len(tokens) != width or "{" in tokens or "}" in tokens:
        return values
    weka_values = list(map(_parse_value, tokens))
    # A row that lacks a field could reach `width` by splitting a value such as New York.
    is_unambiguous = "," not in line or (len(values) == width and weka_values[:-1] == values[:-1])
    if is_unambiguous or all(
        map(ArffAttribute.accepts_value, attributes, weka_values, strict=True)
    ):
        return weka_values
    return values


def _parse_sparse_row(line: str, sparse_defaults: list[str | None]) -> list[str | None] | None:
    entries = _split_sparse_tokens(line)
    if entries is None and (entries := _split_sparse_commas(line)) is None:
        return None
    values = {int(index): _parse_value(token) for index, token in entries}
    if len(values) < len(entries) or max(values, default=0) >= len(sparse_defaults):
        return None
    row = sparse_defaults.copy()
    for index, value in values.items():
        row[index] = value
    return row


def _split_sparse_tokens(line: str) -> list[tuple[str, str]] | None:
    """Return the (index, value) pairs of `line`, or None if Weka would reject it."""
    _, *tokens = _list_tokens(line)
    if len(tokens) % 2 == 0 or tokens.pop() != "}" or "{" in tokens or "}" in tokens:
        return None
    if not all(len(index) < 10 and index.isdecimal() for index in tokens[::2]):
        return None
    return list(zip(tokens[::2], tokens[1::2], strict=True))


def _split_sparse_commas(line: str) -> list[tuple[str, str]] | None:
    """Return the (index, value) pairs of `line`, whose unquoted values may contain spaces."""
    entries, offset = [], 1
    while entry := SPARSE_ENTRY_PATTERN.match(line, offset):
        entries.append((entry[1], entry[2]))
        offset = entry.end()
        if entry[3] == "}":
            return entries if line[offset:].lstrip()[:1] in ("", "%") else None
    return None
