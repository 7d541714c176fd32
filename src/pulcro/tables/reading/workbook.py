"""An open Excel workbook. Sheets are checked against the size limits before they are loaded."""

import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
lazy import zipfile
lazy from xml.etree.ElementTree import ParseError

lazy import fastexcel
lazy from fastexcel import DType, ExcelSheet

from pulcro.errors import PulcroError
from pulcro.runtime.workers import run_interruptibly
from pulcro.tables.reading import limits
lazy from pulcro.tables.reading.sheet_extent import check_extent
lazy from pulcro.tables.reading.sheet_xml import WorkbookXml

MAX_XLS_COLUMNS = 256
DAMAGED_MESSAGE = (
    "It is a damaged or password-protected workbook. Open it in Excel and save it again "
    "without a password."
)
# An error value outside the seven of Excel 2003 makes fastexcel reject its sheet.
NEW_ERROR_PATTERN = re.compile(rb"v>#(?!DIV/0!|N/A|NAME\?|NULL!|NUM!|REF!|VALUE!)")
ERROR_TYPE_PATTERN = re.compile(rb"""t=["']e["'](?=[^<>]*>)""")
_ARCHIVE_ERRORS = zipfile.BadZipFile, zlib.error, EOFError, ParseError


class Workbook:
    """The state that all sheets share, so that reading them all takes linear time."""

    def __init__(self, data: bytes) -> None:
        self.xml: WorkbookXml | None = None  # None for .xls
        if data.startswith(b"PK"):
            try:
                archive = _open_archive(data)
                self.xml, data = WorkbookXml(archive), _convert_new_errors(archive) or data
            except PulcroError:
                raise
            except (OSError, RuntimeError, ValueError) as error:
                raise PulcroError(DAMAGED_MESSAGE) from error
        self._reader = fastexcel.read_excel(data)
        self._checked_names: set[str] = set()
        self.sheet_names = self._reader.sheet_names
        self.names_by_key = {str(number): name for number, name in enumerate(self.sheet_names, 1)}
        self.names_by_key |= {name.casefold(): name for name in self.sheet_names}

    def load_sheet(self, name: str, dtype: DType) -> ExcelSheet:
        if self.xml and name not in self._checked_names:
            check_extent(self.xml.read_sheet(name), name)
            self._checked_names.add(name)
        sheet = run_interruptibly(
            lambda: self._reader.load_sheet(name, header_row=None, skip_rows=0, dtypes=dtype)
        )
        if not self.xml and sheet.width > MAX_XLS_COLUMNS:
            raise PulcroError(DAMAGED_MESSAGE)
        return sheet


@contextmanager
def translate_workbook_errors() -> Iterator[None]:
    """Raise `PulcroError` in place of the exceptions that a damaged workbook causes."""
    try:
        yield
    except BaseException as error:  # a Rust panic is not an Exception
        is_panic = "Panic" in type(error).__name__
        if is_panic or isinstance(error, (fastexcel.FastExcelError, *_ARCHIVE_ERRORS)):
            raise PulcroError(DAMAGED_MESSAGE) from error
        raise


def _open_archive(data: bytes) -> zipfile.ZipFile:
    archive = zipfile.ZipFile(io.BytesIO(data))
    if not any(name.lower().endswith("workbook.xml") for name in archive.namelist()):
        raise PulcroError(
            "It is a zip archive, not an .xlsx workbook. Unpack it, or save the table in it as "
            ".xlsx or CSV."
        )
    limits.check_decompressed_size(
        sum(member.file_size for member in archive.infolist()), len(data)
    )
    return archive


def _convert_new_errors(archive: zipfile.ZipFile) -> bytes | None:
    """Return a copy of `archive` with errors such as #SPILL! as text, or None if it has none."""
    names = dict.fromkeys(name for name in archive.namelist() if name.endswith((".xml", ".rels")))
    affected_names = {name for name in names if NEW_ERROR_PATTERN.search(archive.read(name))}
    if not affected_names:
        return None
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as copy:
        for name in names:
            text = archive.read(name)
            copy.writestr(
                name, ERROR_TYPE_PATTERN.sub(b't="str"', text) if name in affected_names else text
            )
    return buffer.getvalue()
