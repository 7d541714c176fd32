"""Encoding detection and transcoding to UTF-8, the only encoding that the parsers read."""

import codecs
import re
from collections.abc import Iterator
from dataclasses import replace

lazy import chardet

from pulcro.errors import PulcroError
from pulcro.runtime.notices import emit_notice
from pulcro.tables.reading.byte_source import CHUNK_BYTES, ByteSource
from pulcro.tables.reading.read_context import ReadContext

# A table has too few words to distinguish code pages, so there is only one candidate.
DEFAULT_CODE_PAGE = "Windows-1252"
UNICODE_ENCODINGS = ("ascii", "utf-8", "utf-16", "utf-16-le", "utf-16-be")
CONTEXT_BYTES = 4096  # sampled before the first non-ASCII byte; even, to keep UTF-16 aligned
WINDOW_BYTES = 2**16  # examined from that byte on
# Windows-1252 decodes any bytes, but a word of another script or a UTF-8 letter would be garbled.
IMPLAUSIBLE_BYTES = re.compile(rb"([\x80-\xff])(?!\1)[\x80-\xff]{3}|\xc3[\xa0-\xbf]")
CONTROL_BYTE = re.compile(rb"[\0-\x08\x0e-\x1f]")


def to_utf8(byte_source: ByteSource, context: ReadContext) -> tuple[ByteSource, str]:
    """Return `byte_source` as UTF-8 without a byte-order mark, and its original encoding."""
    given_encoding = context.options.encoding
    encoding = given_encoding or _detect_encoding(byte_source, context.template.encoding)
    is_utf8 = encoding.lower().startswith(("ascii", "utf-8"))
    if not (given_encoding or is_utf8):
        emit_notice(f"The text was read as {encoding}. If letters look wrong, use --encoding.")
    is_ascii = not given_encoding and encoding == "ascii"  # sampling has checked every byte
    invalid_line = None if is_ascii else _find_invalid_line(byte_source, encoding)
    if invalid_line and given_encoding:
        raise PulcroError(
            f"Line {invalid_line:,} is not {encoding} text. Name the file's encoding with "
            "--encoding, or save it as UTF-8."
        )
    if invalid_line:
        emit_notice(
            f"Some bytes are not valid {encoding}, the first on line {invalid_line:,}, and were "
            r"kept as escapes such as \xe9. Correct them, or use --encoding."
        )
    if invalid_line or not is_utf8:
        transcoded = ByteSource.from_chunks(
            _transcode_chunks(byte_source, encoding), context.partition_options
        )
        byte_source = replace(transcoded, compressed_size=byte_source.compressed_size)
    has_bom = byte_source.read(0, 3) == codecs.BOM_UTF8
    return replace(byte_source, offset=3 * has_bom), encoding


def _detect_encoding(byte_source: ByteSource, previous_encoding: str | None) -> str:
    """Choose between Unicode and one code page: `previous_encoding`, or else the default."""
    if (offset := _find_first_non_ascii(byte_source)) is None:
        offset = byte_source.read(0, CONTEXT_BYTES).find(0)  # UTF-16 without a byte-order mark
    if offset < 0:
        return "ascii"
    window = byte_source.read(offset, offset + WINDOW_BYTES)
    # One line only: chardet rejects UTF-8 for a single stray byte. A line break before a control
    # byte is part of UTF-16 or of binary data.
    line = re.split(rb"(?<=[\r\n])(?=[^\0-\x1f])", window, maxsplit=1)[0]
    sample = byte_source.read(max(offset - offset % 2 - CONTEXT_BYTES, 0), offset) + line
    # In a short sample, a single control byte exceeds chardet's threshold for binary data.
    masked_sample, control_count = CONTROL_BYTE.subn(b" ", sample)
    encoding = chardet.detect(
        masked_sample if control_count == 1 else sample,
        include_encodings=[*UNICODE_ENCODINGS, DEFAULT_CODE_PAGE],
        no_match_encoding=DEFAULT_CODE_PAGE,
    )["encoding"]
    if encoding is None:
        raise PulcroError(
            "It is not a table in a known format: it has binary data near line "
            f"{_get_line_number(byte_source, offset):,}. Save it as CSV, Excel, Parquet, JSON "
            "Lines or ARFF; if it is text, name its encoding with --encoding."
        )
    if encoding != DEFAULT_CODE_PAGE:
        return encoding
    if previous_encoding and not previous_encoding.lower().startswith(
        ("ascii", "utf", "windows-1252")
    ):
        return previous_encoding
    if IMPLAUSIBLE_BYTES.search(window):
        raise PulcroError(
            f"Its text is neither UTF-8 nor {DEFAULT_CODE_PAGE}, or mixes the two, from line "
            f"{_get_line_number(byte_source, offset):,} on. Name its encoding with --encoding, "
            "such as windows-1251, shift_jis or gbk, or correct that line."
        )
    return encoding


def _find_first_non_ascii(byte_source: ByteSource) -> int | None:
    """Return the offset of the first non-ASCII byte. chardet scores only 16 kB."""
    for chunk_index, chunk in enumerate(byte_source.iter_chunks()):
        if not chunk.isascii() and (match := re.search(rb"[\x80-\xff]", chunk)):
            return chunk_index * CHUNK_BYTES + match.start()
    return None


def _create_decoder(
    byte_source: ByteSource, encoding: str, errors: str
) -> codecs.IncrementalDecoder:
    try:
        b"text".decode(encoding, "ignore")  # raises for codecs that are not text encodings
    except (LookupError, ValueError) as error:
        raise PulcroError(
            f'"{encoding}" is not a text encoding. Try --encoding utf-8, utf-16 or windows-1252.'
        ) from error
    name = codecs.lookup(encoding).name
    byte_order_marks = codecs.BOM_LE, codecs.BOM_BE, codecs.BOM_UTF32_BE
    if name in ("utf-16", "utf-32") and not byte_source.read(0, 4).startswith(byte_order_marks):
        name += "-le"
    return codecs.getincrementaldecoder(name)(errors)


def _find_invalid_line(byte_source: ByteSource, encoding: str) -> int | None:
    """Return the number of the first line that is not valid in `encoding`, or None."""
    decoder, byte_count = _create_decoder(byte_source, encoding, "strict"), 0
    try:
        for chunk in byte_source.iter_chunks():
            byte_count += len(chunk)
            decoder.decode(chunk)
        decoder.decode(b"", final=True)
    except UnicodeDecodeError as error:
        return _get_line_number(byte_source, byte_count - len(error.object) + error.start)
    return None


def _get_line_number(byte_source: ByteSource, offset: int) -> int:
    return 1 + sum(1 for _ in re.finditer(rb"\r\n?|\n", byte_source.get_view()[:offset]))


def _transcode_chunks(byte_source: ByteSource, encoding: str) -> Iterator[bytes]:
    decoder = _create_decoder(byte_source, encoding, "backslashreplace")
    for chunk in byte_source.iter_chunks():
        yield decoder.decode(chunk).encode(errors="backslashreplace")
    yield decoder.decode(b"", final=True).encode(errors="backslashreplace")
