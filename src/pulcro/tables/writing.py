"""Lossless, deterministic writers for tables and logs."""

import gzip
import io
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import date, datetime
from pathlib import Path
from typing import IO, Any, cast

import polars as pl
import polars.selectors as cs
lazy import xlsxwriter

from pulcro.core.table import format_floats, set_missing, to_strings
from pulcro.errors import PulcroError
from pulcro.runtime.workers import map_columns
from pulcro.tables import parquet
from pulcro.tables.arff_header import ArffHeader, quote_values

FORMATS = ("csv", "parquet", "xlsx", "arff")

MAX_EXCEL_ROWS, MAX_EXCEL_COLUMNS, MAX_EXCEL_TEXT_LENGTH = 1_048_575, 16_384, 32_767
MAX_EXCEL_DIGITS = 15
# earlier dates are shifted by Excel's nonexistent 1900-02-29
MIN_EXCEL_DATE = date(1900, 3, 1)
# cells formatted at a time, because text takes several times the memory of numbers
BATCH_CELLS = 4_000_000
_PROBE_ROWS = 2_000

# Text that a spreadsheet would evaluate. Leading apostrophes match, so escaping is reversible.
FORMULA_PATTERN = r"^'*(?:[\t\r]|\s*[=+\-@])"
SIGNED_NUMBER_PATTERN = r"^[-+](?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?$"


def infer_format(path: Path) -> str:
    """Return the output format that the suffix of `path` implies.

    >>> infer_format(Path("new.XLSX")), infer_format(Path("new.tsv.gz"))
    ('xlsx', 'csv')
    """
    format = _get_suffix(path).replace("tsv", "csv")
    if format not in FORMATS:
        raise PulcroError(
            f'The name "{path.name}" does not say which format to write. '
            "End it in .csv, .tsv, .parquet, .xlsx or .arff."
        )
    return format


def write(
    frame: pl.DataFrame, path: Path, format: str, arff_header: ArffHeader | None = None
) -> None:
    """Write `frame` to `path`. A .tsv suffix selects tabs, and a .gz suffix gzip compression."""
    write_partitions([frame], path, format, (lambda _: arff_header) if arff_header else None)


def write_partitions(
    frames: Iterable[pl.DataFrame],
    path: Path,
    format: str,
    build_arff_header: Callable[[pl.DataFrame], ArffHeader] | None = None,
) -> None:
    """Write `frames`, which share a schema, as one table. Only Excel and ARFF load them all."""
    writers: dict[str, Callable[[IO[bytes]], object]] = {
        "csv": lambda file: _write_csv_partitions(
            frames, file, "\t" if _get_suffix(path) == "tsv" else ","
        ),
        "parquet": lambda file: parquet.write_parquet(frames, file),
        "xlsx": lambda file: file.write(_serialize_xlsx(full_table)),
        "arff": lambda file: _write_arff(pl.concat(frames), file, build_arff_header),
    }
    if format not in writers:
        raise PulcroError(f'"{format}" is not a format. Choose from {", ".join(FORMATS)}.')
    if format == "xlsx":
        _check_excel_limits(full_table := pl.concat(frames))
    with path.open("wb") as file:
        if path.suffix.lower() != ".gz":
            writers[format](file)
            return
        with gzip.GzipFile("", "wb", 6, file, mtime=0) as gzip_file:
            writers[format](cast(IO[bytes], _WriteOnlyFile(gzip_file.write)))


@dataclass(frozen=True)
class _WriteOnlyFile:
    """Exposes only `write`, so that Polars cannot bypass compression via the file descriptor."""

    write: Callable[[bytes], int]

    def flush(self) -> None:
        pass


def make_text_writer(content: str) -> Callable[[Path], object]:
    return lambda path: path.write_bytes(content.encode())


def make_json_writer(document: object) -> Callable[[Path], object]:
    return make_text_writer(json.dumps(document, indent=1, ensure_ascii=False) + "\n")


def write_log(log: pl.DataFrame | Iterable[pl.DataFrame], path: Path) -> None:
    """Write findings or changes as CSV that is safe to open in a spreadsheet.

    Text that would be evaluated as a formula gets a leading apostrophe, which `unescaped` removes.
    """
    partitions = [log] if isinstance(log, pl.DataFrame) else log
    write_partitions(map(_escape_formulas, _iter_batches(partitions)), path, "csv")


def serialize_log(frame: pl.DataFrame, header: bool) -> bytes:
    """Return the bytes that `write_log` writes for `frame`, with or without the header."""
    text = io.BytesIO()
    _write_csv(_escape_formulas(frame), text, ",", header)
    return text.getvalue()


def _escape_formulas(frame: pl.DataFrame) -> pl.DataFrame:
    def escape_column(name: str) -> pl.Series:
        text = frame[name]
        if text.dtype != pl.String or not _drop_repeats(text).str.contains(FORMULA_PATTERN).any():
            return text
        is_formula = text.str.contains(FORMULA_PATTERN) & ~text.str.contains(SIGNED_NUMBER_PATTERN)
        return ("'" + text).zip_with(is_formula.fill_null(False), text)

    return pl.DataFrame(map_columns(escape_column, frame.columns, len(frame)))


def unescaped(cells: pl.Series) -> pl.Series:
    """Reverse the formula escaping that `write_log` applied to `cells`.

    >>> unescaped(pl.Series(["'=1+1", "''=x", "'tis", "-999"])).to_list()
    ['=1+1', "'=x", "'tis", '-999']
    """
    is_escaped = cells.str.starts_with("'") & cells.str.contains(FORMULA_PATTERN)
    return cells.str.slice(1).zip_with(is_escaped.fill_null(False), cells)


def _get_suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix[1:]


def _to_string_frame(frame: pl.DataFrame) -> pl.DataFrame:
    """Convert all cells to text, in columns named "0", "1" and so on. Empty text becomes null."""
    texts = pl.DataFrame(
        {str(index): to_strings(column.rename("")) for index, column in enumerate(frame)}
    )
    return texts.select(pl.all().replace("", None))


def _write_rows(cells: pl.LazyFrame, file: IO[bytes], separator: str) -> None:
    """Write `cells` that are already formatted and quoted."""
    cells.sink_csv(file, include_header=False, separator=separator, quote_style="never")


def _iter_batches(frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Yield each frame in batches of rows. An empty frame yields one batch, for the header."""
    for frame in frames:
        batch_size = max(BATCH_CELLS // (frame.width or 1), 10_000)
        yield from (
            frame.slice(start, batch_size) for start in range(0, len(frame) or 1, batch_size)
        )


def _write_csv_partitions(frames: Iterable[pl.DataFrame], file: IO[bytes], separator: str) -> None:
    for index, frame in enumerate(_iter_batches(frames)):
        _write_csv(frame, file, separator, include_header=not index)


def _write_csv(frame: pl.DataFrame, file: IO[bytes], separator: str, include_header: bool) -> None:
    # No Polars `quote_style` fits: "necessary" leaves other common separators and outer whitespace
    # unquoted, which misleads dialect detection, and the others quote every string.
    quoting_pattern = r'[\s,;|"\ufeff]' if frame.width == 1 else r'[\t\r\n,;|"]|^[\s\ufeff]|\s$'

    def quote_name(text: str) -> str:
        is_unquoted = re.match(r"[^\W\d]", text) and not re.search(quoting_pattern, text)
        return text if is_unquoted else '"' + text.replace('"', '""') + '"'

    def format_column(column: pl.Series) -> pl.Series:
        if column.dtype.is_numeric():
            return column
        text = to_strings(column)
        if not _drop_repeats(text).str.contains(f"^$|{quoting_pattern}").any():
            return text
        quoted = '"' + text.str.replace_all('"', '""', literal=True) + '"'
        return set_missing(
            quoted.zip_with(text.str.contains(quoting_pattern).fill_null(False), text), text == ""
        )

    if include_header:
        file.write((separator.join(map(quote_name, frame.columns)) + "\n").encode())
    if frame.width:
        columns = {str(key): column.rename("") for key, column in enumerate(frame)}
        cells = pl.LazyFrame(
            map_columns(lambda key: format_column(columns[key]), columns, len(frame))
        ).with_columns(format_floats(cs.float()))
        # A row of missing values starts with "", which distinguishes it from a blank line.
        if all(column.has_nulls() or not column.dtype.is_numeric() for column in frame):
            is_all_missing = pl.all_horizontal(pl.all().is_null())
            first_column = (
                pl.when(is_all_missing).then(pl.lit('""')).otherwise(pl.nth(0).cast(pl.String))
            )
            cells = cells.with_columns(first_column.alias("0"))
        _write_rows(cells, file, separator)


def _drop_repeats(text: pl.Series) -> pl.Series:
    """Return the unique values if the first rows suggest few: a regex is slower than a hash."""
    is_repetitive = len(text) > _PROBE_ROWS and text.head(_PROBE_ROWS).n_unique() < _PROBE_ROWS / 10
    return text.unique() if is_repetitive else text


def _write_arff(
    frame: pl.DataFrame, file: IO[bytes], build_header: Callable[[pl.DataFrame], ArffHeader] | None
) -> None:
    header = build_header(frame) if build_header else ArffHeader.from_frames([frame])
    texts = dict(zip(frame.columns, _to_string_frame(frame), strict=True))
    missing_values = pl.Series(dtype=pl.String).clear(len(frame))
    cells = {
        str(index): quote_values(texts.get(name, missing_values))
        for index, name in enumerate(header.types)
    }
    file.write(header.format_declarations().encode())
    _write_rows(pl.LazyFrame(cells).fill_null("?"), file, ",")


class _ExactFloat(float):
    """A float that is formatted exactly: XlsxWriter prints 16 digits, and a float may need 17."""

    def __format__(self, _: str) -> str:
        return repr(float(self)).removesuffix(".0")


def _check_excel_limits(frame: pl.DataFrame) -> None:
    lengths = _to_string_frame(frame.head(MAX_EXCEL_ROWS)).select(
        pl.all().str.len_chars().max().fill_null(0)
    )
    max_length = max([0, *(column.item() for column in lengths), *map(len, frame.columns)])
    for count, limit, description in [
        (frame.height, MAX_EXCEL_ROWS, "rows below the header"),
        (frame.width, MAX_EXCEL_COLUMNS, "columns"),
        (max_length, MAX_EXCEL_TEXT_LENGTH, "characters in a cell"),
    ]:
        if count > limit:
            raise PulcroError(
                f"Excel holds at most {limit:,} {description}, and this table has {count:,}. "
                "Write it as csv or parquet."
            )


def _serialize_xlsx(frame: pl.DataFrame) -> bytes:
    buffer = io.BytesIO()
    workbook = xlsxwriter.Workbook(buffer, {"in_memory": True, "use_zip64": True})
    workbook.set_properties({"author": "pulcro", "created": datetime(2000, 1, 1)})
    sheet = workbook.add_worksheet("Data")
    sheet.freeze_panes(1, 0)
    date_format = workbook.add_format({"num_format": "yyyy-mm-dd"})
    datetime_format = workbook.add_format({"num_format": "yyyy-mm-dd hh:mm:ss"})

    def write_cell(row: int, index: int, value: Any, text: str) -> None:
        """Write a number or a date if Excel can represent it exactly, and otherwise `text`."""
        if isinstance(value, bool):
            sheet.write_boolean(row, index, value)
        elif (isinstance(value, int) and abs(value) < 10**MAX_EXCEL_DIGITS) or (
            isinstance(value, float) and math.isfinite(value)
        ):
            sheet.write_number(row, index, _ExactFloat(text))
        elif type(value) is date and value >= MIN_EXCEL_DATE:
            sheet.write_datetime(row, index, value, date_format)
        elif type(value) is datetime and len(text) == 19 and value.date() >= MIN_EXCEL_DATE:
            sheet.write_datetime(row, index, value, datetime_format)
        elif text.startswith("<r>") and text.endswith("</r>"):  # XlsxWriter's mark for raw XML
            sheet.write_rich_string(row, index, text[:1], text[1:2], text[2:])
        else:
            sheet.write_string(row, index, text)

    texts = _to_string_frame(frame)
    for index, (column, text) in enumerate(zip(frame, texts, strict=True)):
        write_cell(0, index, None, column.name)
        if column.dtype in (pl.Date, pl.Datetime):
            sheet.set_column(index, index, 19)  # if narrower, dates show as ####
        for row, (value, cell_text) in enumerate(zip(column.to_list(), text, strict=True), 1):
            if cell_text is not None:
                write_cell(row, index, value, cell_text)
    # an empty string distinguishes a row of missing values from a blank row
    if frame.width:
        for row in texts.select(pl.all_horizontal(pl.all().is_null())).to_series().arg_true():
            sheet.write_string(row + 1, 0, "")
    workbook.close()
    return buffer.getvalue()
