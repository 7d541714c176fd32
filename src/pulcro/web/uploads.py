"""Input files. An upload is stored under a random name, so that no user text becomes a path."""

import os
import re
import secrets
import shutil
from collections.abc import Iterable
from contextlib import AbstractContextManager
from pathlib import Path, PureWindowsPath
from typing import Annotated, BinaryIO, Self

from pydantic import BaseModel, ConfigDict, Field

from pulcro.knowledge.files import ONTOLOGY_SUFFIXES
from pulcro.pipeline.file_names import use_display_names
from pulcro.tables.reading.paths import (
    AMBIGUOUS_SUFFIXES,
    CATALOG_SUFFIX,
    TABLE_SUFFIXES,
    get_suffix,
)

STORED_NAME_PATTERN = r"^[0-9a-f]{16}(\.[a-z0-9]+)?$"
# The suffix can determine the file format, so the stored file keeps it if it is in this allowlist.
_SUFFIXES = {*TABLE_SUFFIXES, *AMBIGUOUS_SUFFIXES, *ONTOLOGY_SUFFIXES, CATALOG_SUFFIX, ".toml"}


class InputFile(BaseModel):
    """An upload in the project's directory or, without `stored_name`, a path read in place."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str
    stored_name: Annotated[str, Field(pattern=STORED_NAME_PATTERN)] | None = None

    @classmethod
    def from_stream(cls, name: str, content: BinaryIO, directory: Path) -> Self:
        # The name is also used in the archive, so it has no separator or control character.
        name = re.sub(r"[\x00-\x1f]", "_", PureWindowsPath(name).name)
        name = name if name.strip(". ") else "table"
        suffix = get_suffix(Path(name))
        stored_name = secrets.token_hex(8) + suffix * (suffix in _SUFFIXES)
        with open(directory / stored_name, "xb", opener=_open_private) as file:
            shutil.copyfileobj(content, file)
            file.flush()
            os.fsync(file.fileno())
        return cls(name=name, stored_name=stored_name)

    @property
    def base_name(self) -> str:
        return Path(self.name).name

    def get_path(self, directory: Path) -> Path:
        return directory / self.stored_name if self.stored_name else Path(self.name)


def use_file_names(files: Iterable[InputFile], directory: Path) -> AbstractContextManager[None]:
    """Within the block, messages and results refer to `files` by the user's names."""
    return use_display_names({file.get_path(directory): file.name for file in files})


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
