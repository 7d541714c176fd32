"""Parsing of the .xlsx data that fastexcel omits: number formats, merged ranges and formulas."""

import html
import posixpath
import re
import zipfile
from collections import defaultdict
from dataclasses import dataclass
from xml.etree.ElementTree import Element, fromstring

import numpy as np
import polars as pl

from pulcro.core.table import IntArray
from pulcro.errors import format_count
from pulcro.runtime.notices import emit_notice

# The predefined date and duration formats, which a workbook references by id alone.
BUILTIN_FORMATS = dict.fromkeys(["14", "15", "16", "17", "22"], "yyyy-mm-dd") | {"46": "[h]:mm:ss"}
ADDRESS_PATTERN = rb"([A-Z]{1,3})(\d{1,7})"
MERGED_RANGE_PATTERN = re.compile(rb'mergeCell ref="%b:[A-Z]{1,3}(\d{1,7})"' % ADDRESS_PATTERN)
# The groups are the column, the row, the attributes, the formula and its cached result.
FORMULA_CELL_PATTERN = re.compile(
    rb'<c r="%b"([^>]*+)><f\b[^>]*?(?:/>|>([^<]*+)</f>)(?:<v>([^<]*+))?' % ADDRESS_PATTERN
)
ARRAY_RANGE_PATTERN = re.compile(rb'<f t="array" ref="%b:%b"' % (ADDRESS_PATTERN, ADDRESS_PATTERN))


@dataclass(frozen=True)
class SheetXml:
    text: bytes
    formats: dict[bytes, str]  # the number format of each style id
    recalculates: bool  # the workbook asks Excel to calculate its formulas on load
    column_offset: int  # the number of sheet columns before the first loaded one

    def find_rows(self, pattern: str, cells: pl.DataFrame) -> dict[tuple[int, str], list[int]]:
        """Find the rows whose number format matches `pattern`, by column index and format."""
        styles = [style for style, code in self.formats.items() if re.search(pattern, code)]
        styled_cell = rb'<c r="%b"(?: t="n")? s="(%b)"(?: t="n")?>' % (
            ADDRESS_PATTERN,
            b"|".join(styles),
        )
        rows = defaultdict(list)
        for letters, line, style in re.findall(styled_cell, self.text) if styles else ():
            if position := self._locate_cell(letters, line, cells):
                rows[position[0], self.formats[style]].append(position[1])
        return rows

    def pad_codes(self, cells: pl.DataFrame) -> pl.DataFrame:
        """Add the leading zeros that a format displays: 417 formatted as 00000 is 00417."""
        for (index, code), rows in self.find_rows("^0{2,30}$", cells).items():
            column = cells.to_series(index)
            displayed = column.gather(rows)
            displayed = displayed.str.zfill(len(code)).zip_with(
                displayed.str.contains("^[0-9]+$"), displayed
            )
            cells = cells.with_columns(column.scatter(rows, displayed))
        return cells

    def restore_formulas(self, cells: pl.DataFrame) -> pl.DataFrame:
        """Replace each formula that was never calculated with its source text."""
        formulas = FORMULA_CELL_PATTERN.findall(self.text)
        # XlsxWriter stores 0 as every result, and leaves the calculation to Excel.
        has_placeholders = self.recalculates and all(result == b"0" for *_, result in formulas)
        sources: dict[int, dict[int, str]] = defaultdict(dict)
        for letters, line, attributes, formula, result in formulas:
            is_calculated = (result or b't="str"' in attributes) and not has_placeholders
            if not is_calculated and (position := self._locate_cell(letters, line, cells)):
                sources[position[0]][position[1]] = "=" + html.unescape(formula.decode())
        self._spread_array_formulas(sources, cells)
        for index, formulas_by_row in sources.items():
            column = cells.to_series(index).scatter(
                list(formulas_by_row), list(formulas_by_row.values())
            )
            cells = cells.with_columns(column)
        if count := sum(map(len, sources.values())):
            emit_notice(
                f"The sheet has {format_count(count, 'formula')} with no calculated result, read "
                "as text. To get the values, open the workbook in Excel and save it."
            )
        return cells

    def _spread_array_formulas(
        self, sources: dict[int, dict[int, str]], cells: pl.DataFrame
    ) -> None:
        """Add to `sources` the other cells of its array formulas, which hold only placeholders."""
        for match in ARRAY_RANGE_PATTERN.finditer(self.text) if sources else ():
            first, last = (self._locate_cell(match[n], match[n + 1], cells) for n in (1, 3))
            if first and last and (source := sources.get(first[0], {}).get(first[1])):
                for index in range(first[0], last[0] + 1):
                    sources[index] |= dict.fromkeys(range(first[1], last[1] + 1), source)

    def fill_merged_ranges(self, cells: pl.DataFrame) -> pl.DataFrame:
        """Copy each merged range's value to all its rows, in the range's first column."""
        top_rows: dict[int, IntArray] = defaultdict(lambda: np.arange(len(cells)))
        for letters, first_line, last_line in MERGED_RANGE_PATTERN.findall(self.text):
            if position := self._locate_cell(letters, first_line, cells):
                index, row = position
                top_rows[index][row : int(last_line)] = row
        if not top_rows:
            return cells
        filled = cells.with_columns(
            pl.nth(index).fill_null(cells.to_series(index).gather(rows))
            for index, rows in top_rows.items()
        )
        # A row that is merged in every cell is one tall row, not several equal ones.
        is_empty = cells.select(pl.all_horizontal(pl.all().is_null())).to_series()
        is_copy = is_empty & pl.all_horizontal(pl.all().eq_missing(pl.all().shift()))
        return filled.select(pl.when(~is_copy).then(pl.all()).name.keep())

    def _locate_cell(
        self, letters: bytes, line: bytes, cells: pl.DataFrame
    ) -> tuple[int, int] | None:
        """Return the column and row index of an address, or None if it is outside `cells`."""
        index, row = parse_column_letters(letters) - 1 - self.column_offset, int(line) - 1
        return (index, row) if 0 <= index < cells.width and 0 <= row < len(cells) else None


class WorkbookXml:
    """The parts of an .xlsx archive, with the metadata that its sheets share."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self._members = {
            "/" + member.filename.lower().replace("\\", "/"): member
            for member in archive.infolist()
        }
        workbook_paths = (path for path in self._members if path.endswith("/workbook.xml"))
        self._directory = posixpath.dirname(next(workbook_paths, ""))
        properties = self._read_part("/docProps/core.xml")
        self.is_pulcro_output = b"<cp:lastModifiedBy>pulcro<" in properties
        self._recalculates = b'fullCalcOnLoad="1"' in self._read_part("workbook.xml")
        self._formats = self._read_formats()
        targets = {
            link.get("Id"): link.get("Target", "")
            for link in self._find_elements("_rels/workbook.xml.rels", "*")
        }
        self._sheet_parts = {
            sheet.get("name"): targets.get(link_id, "")
            for sheet in self._find_elements("workbook.xml", "{*}sheets/*")
            for key, link_id in sheet.items()
            if key.endswith("}id")
        }

    def read_sheet(self, name: str) -> bytes:
        """Return the XML of the sheet `name`, without the namespace prefix of some writers."""
        text = self._read_part(self._sheet_parts.get(name, ""))
        if match := re.search(rb"<(\w+:)worksheet\b", text[:1000]):
            return text.replace(b"<" + match[1], b"<").replace(b"</" + match[1], b"</")
        return text

    def load_sheet(self, name: str, column_offset: int) -> SheetXml:
        return SheetXml(self.read_sheet(name), self._formats, self._recalculates, column_offset)

    def _read_formats(self) -> dict[bytes, str]:
        codes = BUILTIN_FORMATS | {
            element.get("numFmtId", ""): element.get("formatCode", "")
            for element in self._find_elements("styles.xml", "{*}numFmts/*")
        }
        return {
            b"%d" % index: codes.get(style.get("numFmtId", ""), "")
            for index, style in enumerate(self._find_elements("styles.xml", "{*}cellXfs/*"))
        }

    def _find_elements(self, part_name: str, path: str) -> list[Element]:
        text = self._read_part(part_name)
        return fromstring(text).findall(path) if text else []

    def _read_part(self, part_name: str) -> bytes:
        """Read the part at `part_name`, which is absolute or relative to workbook.xml."""
        path = posixpath.normpath(posixpath.join(self._directory, part_name.lower()))
        member = self._members.get(path) or self._members.get(f"/{part_name.lower()}")
        return self._archive.read(member) if member else b""


def parse_column_letters(letters: bytes) -> int:
    return sum((letter - 64) * 26**power for power, letter in enumerate(reversed(letters)))
