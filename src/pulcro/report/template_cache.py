"""Compiled templates, cached beside this package's bytecode. Compiling them takes 0.2 s."""

from contextlib import suppress
from pathlib import Path

import jinja2
from jinja2.bccache import Bucket, FileSystemBytecodeCache

_DIRECTORY = Path(__file__).with_name("__pycache__")


class TemplateCache(FileSystemBytecodeCache):
    """A cache that is skipped if the package is read-only. Jinja detects a changed template."""

    def __init__(self, directory: Path = _DIRECTORY) -> None:
        # Compiled code also depends on the environment's options, which an upgrade can change.
        installation_time = Path(__file__).stat().st_mtime_ns
        super().__init__(str(directory), f"%s.{installation_time}.jinja-{jinja2.__version__}")

    def load_bytecode(self, bucket: Bucket) -> None:
        with suppress(OSError):
            super().load_bytecode(bucket)

    def dump_bytecode(self, bucket: Bucket) -> None:
        with suppress(OSError):
            Path(self.directory).mkdir(exist_ok=True)
            super().dump_bytecode(bucket)
