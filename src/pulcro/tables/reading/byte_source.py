"""Access to a file's bytes: in memory, or on disk for partitioned reading."""

import gzip
import io
import mmap
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

from pulcro.errors import PulcroError
from pulcro.runtime.parallel import raise_if_cancelled
from pulcro.tables.reading import limits
from pulcro.tables.reading.partitions import PartitionOptions

CHUNK_BYTES = 2**20


@dataclass(frozen=True)
class ByteSource:
    storage: bytes | Path
    offset: int = 0
    compressed_size: int | None = None  # the size of the gzip archive, if there was one

    @classmethod
    def from_path(cls, path: Path, partition_options: PartitionOptions | None) -> ByteSource:
        """Open `path`, decompressing it if it is gzipped."""
        try:
            with path.open("rb") as file:
                if not partition_options:
                    byte_source = cls(file.read())
                elif path.is_file():
                    byte_source = cls(path.resolve())
                else:  # a pipe can be read only once
                    byte_source = cls.from_chunks(_read_chunks(file), partition_options)
        except OSError as error:
            raise PulcroError(f"{error.strerror}. Check its permissions.") from error
        if byte_source.read(0, 2) != b"\x1f\x8b":
            return byte_source
        decompressed = cls.from_chunks(
            byte_source._iter_decompressed(check_limit=not partition_options), partition_options
        )
        return replace(decompressed, compressed_size=len(byte_source.get_view()))

    @classmethod
    def from_chunks(
        cls, chunks: Iterable[bytes], partition_options: PartitionOptions | None
    ) -> ByteSource:
        if not partition_options:
            buffer = io.BytesIO()
            buffer.writelines(chunks)
            return cls(buffer.getvalue())
        try:
            with tempfile.NamedTemporaryFile(
                dir=partition_options.temp_directory, delete=False
            ) as file:
                file.writelines(chunks)
        except OSError as error:
            raise PulcroError(
                f'A temporary copy could not be written to "{partition_options.temp_directory}": '
                f"{error.strerror}. Free some space there, or save the table as plain CSV in "
                "UTF-8."
            ) from error
        return cls(Path(file.name).resolve())

    def get_view(self) -> memoryview:
        """Return a view of all bytes. A file is memory-mapped until the view is released."""
        if isinstance(self.storage, bytes):
            return memoryview(self.storage)[self.offset :]
        if not self.storage.stat().st_size:
            return memoryview(b"")
        with self.storage.open("rb") as file:
            return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))[self.offset :]

    def read(self, start: int, stop: int) -> bytes:
        with self._open_at(start) as file:
            return file.read(stop - start)

    def read_all(self) -> bytes:
        if self.compressed_size is not None:
            limits.check_decompressed_size(len(self.get_view()), self.compressed_size)
        with self._open_at() as file:
            return file.read()

    def iter_chunks(self) -> Iterator[bytes]:
        with self._open_at() as file:
            yield from _read_chunks(file)

    def _open_at(self, start: int = 0) -> IO[bytes]:
        file = (
            io.BytesIO(self.storage) if isinstance(self.storage, bytes) else self.storage.open("rb")
        )
        file.seek(self.offset + start)
        return file

    def _iter_decompressed(self, check_limit: bool) -> Iterator[bytes]:
        compressed_size = len(self.get_view())
        try:
            with self._open_at() as file, gzip.GzipFile(fileobj=file) as stream:
                for chunk in _read_chunks(stream):
                    if check_limit:
                        limits.check_decompressed_size(stream.tell(), compressed_size)
                    yield chunk
        except (OSError, EOFError, zlib.error) as error:
            raise PulcroError(
                "It is a damaged gzip archive. Download or compress it again."
            ) from error


def _read_chunks(file: IO[bytes] | gzip.GzipFile) -> Iterator[bytes]:
    while chunk := file.read(CHUNK_BYTES):
        raise_if_cancelled()
        yield chunk
