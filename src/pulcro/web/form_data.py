"""A submitted form, whose files are stored in a project's directory."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import Request

from pulcro.errors import PulcroError
from pulcro.web.uploads import InputFile

MAX_FORM_FIELDS = 100_000  # a form may have several fields for every column
MAX_UPLOAD_FILES = 1000


@dataclass(frozen=True)
class Form:
    values: Mapping[str, Sequence[str]]
    files: Mapping[str, Sequence[InputFile]]

    @classmethod
    async def from_request(cls, request: Request, directory: Path) -> Self:
        try:
            form = await request.form(max_fields=MAX_FORM_FIELDS, max_files=MAX_UPLOAD_FILES)
        except HTTPException as error:
            if not error.detail.startswith("Too many files"):
                raise
            raise PulcroError(
                f"An upload can have at most {MAX_UPLOAD_FILES:,} files. For more, start the app "
                'with their directory: "pulcro ui DIRECTORY".'
            ) from error
        values: dict[str, list[str]] = {}
        files: dict[str, list[InputFile]] = {}
        try:
            for name, value in form.multi_items():
                if not isinstance(value, UploadFile):
                    # Browsers send newlines as CRLF, even in column names.
                    values.setdefault(name, []).append(value.replace("\r\n", "\n"))
                elif value.filename:
                    arguments = value.filename, value.file, directory
                    file = await run_in_threadpool(InputFile.from_stream, *arguments)
                    files.setdefault(name, []).append(file)
        finally:
            await form.close()
        return cls(values, files)

    @property
    def uploads(self) -> list[InputFile]:
        return [file for files in self.files.values() for file in files]

    def get_text(self, name: str) -> str:
        return next(iter(self.values.get(name, ())), "")

    def get_texts(self, name: str) -> list[str]:
        """Return the nonempty values of `name`, such as the ticked boxes of a group."""
        return [text for text in self.values.get(name, ()) if text]

    def get_int(self, name: str) -> int:
        """Return a field that only the app's own pages fill in."""
        text = self.get_text(name)
        if not (text.isascii() and text.isdecimal() and len(text) < 10):
            raise PulcroError(f'The form is incomplete: "{name}" is not an index. Reload the page.')
        return int(text)

    def get_pairs(self, key_name: str, value_name: str) -> dict[str, str]:
        """Return the values of two fields that each row of a table has."""
        keys, values = (self.values.get(name, ()) for name in (key_name, value_name))
        return dict(zip(keys, values, strict=False))

    def get_file(self, name: str) -> InputFile:
        if name not in self.files:
            raise PulcroError("No file was given. Choose one first.")
        return self.files[name][0]
