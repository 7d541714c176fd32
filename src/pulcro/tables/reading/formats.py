"""Format dispatch by file signature, because suffixes are unreliable."""

import re
from dataclasses import replace
from pathlib import Path

from pulcro.errors import PulcroError
from pulcro.tables.reading import arff, json_lines, limits, statistical
from pulcro.tables.reading.byte_source import ByteSource
from pulcro.tables.reading.decoding import to_utf8
from pulcro.tables.reading.delimited import partition_delimited
from pulcro.tables.reading.partitions import PartitionedFile
from pulcro.tables.reading.read_context import ReadContext
lazy from pulcro.tables.reading.excel import read_excel, select_sheets
lazy from pulcro.tables.reading.parquet import partition_parquet

WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"PK\x05\x06", b"\xd0\xcf\x11\xe0")
UNSUPPORTED_SIGNATURES = {
    "a web page or XML": rb"\s*<(?i:!doctype|html|table|\?xml)[\s>]",
    "a PDF document": rb"%PDF-",
    "an archive other than gzip": rb"BZh\d1AY|\xfd7zXZ|\(\xb5/\xfd|7z\xbc|Rar!\x1a|.{256}\0ustar",
    "a SAS CPORT archive": rb"\*\*COMPRESSED\*\* \*\*COMPRESSED",
    "a database": rb"SQLite format 3\0",
}


def partition_file(
    byte_source: ByteSource, context: ReadContext, catalog_path: Path | None = None
) -> PartitionedFile:
    """Read a file of any format. `catalog_path` holds the value labels of a SAS file."""
    data = byte_source.get_view()
    head = bytes(data[:100])
    if head.startswith(WORKBOOK_SIGNATURES):
        return read_excel(byte_source.read_all(), context)
    if head.startswith(b"PAR1") and (bytes(data[-4:]) == b"PAR1" or b"\0" in head):
        return partition_parquet(byte_source, context)
    if file_format := statistical.detect_format(data):
        return PartitionedFile.from_table(
            statistical.read_statistical_file(
                byte_source.read_all(), file_format, context, catalog_path
            )
        )
    for description, signature in UNSUPPORTED_SIGNATURES.items():
        if re.match(signature, data, re.DOTALL):
            raise PulcroError(f"It is {description}. Save the table in it as CSV or .xlsx.")

    byte_source, encoding = to_utf8(byte_source, context)
    data = byte_source.get_view()
    if re.fullmatch(rb"[\s,;]*+", data):
        raise PulcroError("It is empty. Export it again.")
    if arff.START_PATTERN.match(data):
        raw_table = arff.read_arff(byte_source.read_all(), context)
        partitioned_file = PartitionedFile.from_table(
            replace(raw_table, cells=limits.validate_cells(raw_table.cells))
        )
    elif json_lines.START_PATTERN.match(data) or context.suffix in json_lines.SUFFIXES:
        partitioned_file = json_lines.partition_json(byte_source, context)
    else:
        partitioned_file = partition_delimited(byte_source, context)
    read_options = partitioned_file.schema.read_options.model_copy(update={"encoding": encoding})
    return replace(
        partitioned_file, schema=replace(partitioned_file.schema, read_options=read_options)
    )


def list_sheets(byte_source: ByteSource, requested: str | None) -> list[str]:
    """List the sheets that "all" or "a/b" selects in a workbook. Otherwise return no sheets."""
    selects_multiple = requested and ("/" in requested or requested.lower() == "all")
    if requested and selects_multiple and byte_source.read(0, 4).startswith(WORKBOOK_SIGNATURES):
        return select_sheets(byte_source.read_all(), requested)
    return []
