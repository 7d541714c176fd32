"""A lower bound on the memory needed to read files, estimated from samples of their bytes."""

import gzip
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

from pulcro.errors import format_count
from pulcro.runtime import memory
from pulcro.runtime.memory import MIN_STRING_BYTES
from pulcro.tables.reading.partitions import PARTITION_BYTES
lazy from pulcro.tables.reading.parquet import estimate_parquet_bytes

TEXT_COPIES = 2  # of the block that is being parsed, in addition to the file's bytes
_SAMPLE_COUNT, _SAMPLE_BYTES = 16, 2**16
_APPLY_HINT = 'Pass fewer rows, or use "pulcro apply", which reads the file in chunks.'


def check_memory(files: Sequence[Path], is_new_data: bool) -> None:
    description = f'"{files[0].name}"' if len(files) == 1 else format_count(len(files), "file")
    memory.require_memory(
        estimate_bytes(files),
        f"Reading {description}",
        _APPLY_HINT if is_new_data else memory.DEFAULT_HINT,
    )


def estimate_bytes(files: Sequence[Path]) -> float:
    """Estimate peak memory: the cells of all `files`, plus the largest parsing overhead."""
    retained_bytes, transient_bytes = 0.0, 0.0
    for path in files:
        # The reader reports invalid files.
        with suppress(OSError, EOFError, zlib.error):
            if path.is_file():  # a pipe can be read only once
                cell_bytes, text_bytes = _estimate_file_bytes(path)
                retained_bytes += cell_bytes
                transient_bytes = max(transient_bytes, text_bytes)
    return retained_bytes + transient_bytes


def _estimate_file_bytes(path: Path) -> tuple[float, float]:
    """Estimate the bytes that the cells of `path` retain, and the bytes needed only to parse it."""
    size = path.stat().st_size
    if size < _SAMPLE_BYTES:
        return 0, size
    with path.open("rb") as file:
        head = file.read(4)
        if head == b"PAR1":
            return estimate_parquet_bytes(path), size
        # a workbook, which has its own limits
        if head.startswith((b"PK", b"\xd0\xcf")):
            return 0, size
        if head.startswith(b"\x1f\x8b"):
            file.seek(-4, 2)
            # the decompressed size modulo 4 GiB
            size = int.from_bytes(file.read(), "little")
            with gzip.open(path) as gzip_file:
                blocks = [gzip_file.read(_SAMPLE_BYTES) for _ in range(_SAMPLE_COUNT)]
        else:
            blocks = list(_sample_blocks(file, size))
    scale = size / max(sum(map(len, blocks)), 1)
    # UTF-16 shrinks when transcoded
    text_bytes = scale * sum(len(block) - block.count(0) for block in blocks)
    cell_bytes = MIN_STRING_BYTES * scale * sum(map(_estimate_cell_count, blocks))
    return cell_bytes, size + TEXT_COPIES * min(text_bytes, PARTITION_BYTES)


def _sample_blocks(file: IO[bytes], size: int) -> Iterator[bytes]:
    for start in range(0, size, max(size // _SAMPLE_COUNT, _SAMPLE_BYTES)):
        file.seek(start)
        yield file.read(_SAMPLE_BYTES)


def _estimate_cell_count(block: bytes) -> int:
    """Estimate the cells in `block` from the separator count that 90% of its lines reach.

    Higher counts may come from separators inside text.
    """
    lines = block.split(b"\n")[1:-1][:200]
    if not lines:
        return 0
    separator_counts = (
        sorted(line.count(separator) for line in lines)[len(lines) // 10] for separator in b",;\t|"
    )
    return max(separator_counts) * block.count(b"\n")
