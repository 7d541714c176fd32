"""Reading and extending case files, which are JSON."""

import json
import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from pydantic import ConfigDict, TypeAdapter, ValidationError

from pulcro.advice.cases.schema import FORMAT, Case
from pulcro.core.documents import DocumentLimitError, parse_json, validate_fail_fast
from pulcro.errors import PulcroError
from pulcro.runtime.files import write_private_file
from pulcro.runtime.locks import FileLock

BUILT_IN_PATH = Path(__file__).with_name("cases.json")
MAX_FILE_BYTES = 50_000_000


@dataclass(frozen=True)
class _CaseFile:
    __pydantic_config__ = ConfigDict(extra="forbid", allow_inf_nan=False)

    pulcro_cases: int  # the format
    cases: tuple[Case, ...]


@cache
def read_built_in_cases() -> tuple[Case, ...]:
    return read_cases(BUILT_IN_PATH)


def read_cases(path: Path) -> tuple[Case, ...]:
    """Return the cases in `path`. An empty file has none."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise PulcroError(f'The case file "{path}" cannot be read: {error.strerror}.') from None
    try:
        return _parse_cases(content) if content.strip() else ()
    except PulcroError as error:
        raise PulcroError(f'"{path}" cannot be used as a case file. {error}') from None


def _parse_cases(content: bytes) -> tuple[Case, ...]:
    if len(content) > MAX_FILE_BYTES:
        raise DocumentLimitError(f"It is larger than {MAX_FILE_BYTES // 10**6} MB.")
    try:
        document = parse_json(content.decode("utf-8-sig"))
    except ValueError, RecursionError:
        raise PulcroError("It is not valid JSON.") from None
    version = document.get("pulcro_cases") if isinstance(document, dict) else None
    if type(version) is not int:
        raise PulcroError('It has no "pulcro_cases" key. To start a case file, name a new file.')
    if version != FORMAT:
        raise PulcroError(f"It has format {version}, and this pulcro reads format {FORMAT}.")
    try:
        return validate_fail_fast(_CaseFile, document).cases
    except ValidationError as error:
        first_error = error.errors()[0]
        location = ".".join(map(str, first_error["loc"]))
        raise PulcroError(f"At {location!r}: {first_error['msg']}.") from None


def add_case(path: Path, case: Case) -> None:
    """Add `case` to the file `path`, atomically and without losing a concurrent addition."""
    path = path.resolve()  # a symbolic link stays one, and shares its target's lock
    try:
        with FileLock(path.with_name(f".{path.name}.lock")):
            if not path.exists():
                write_cases(path, [case])
                return
            with path.open("ab"):  # replacing the file would ignore that it is read-only
                status = path.stat()
            write_cases(path, merge_case(read_cases(path), case))
            path.chmod(stat.S_IMODE(status.st_mode))
            if hasattr(os, "chown"):
                with suppress(OSError):  # the user is not in the file's group
                    os.chown(path, -1, status.st_gid)
    except OSError as error:
        raise PulcroError(f'The case file "{path}" cannot be written: {error.strerror}.') from None


def merge_case(cases: Iterable[Case], case: Case) -> list[Case]:
    """Return `cases` with `case`, which updates the outcomes of an earlier run on its table."""
    other_cases = []
    for item in cases:
        if replace(item, outcomes=case.outcomes) == case:
            outcomes = {(o.method, o.settings): o for o in (*item.outcomes, *case.outcomes)}
            case = replace(case, outcomes=tuple(outcomes.values()))
        else:
            other_cases.append(item)
    return [*other_cases, case]


def write_cases(path: Path, cases: Iterable[Case]) -> None:
    """Replace `path` with `cases`, one on each line."""
    adapter = TypeAdapter(Case)
    lines = []
    for case in cases:
        document = adapter.dump_python(case, mode="json")
        document["meta_features"] = case.meta_features._asdict()
        lines.append(json.dumps(document, separators=(",", ":")))
    content = f'{{"pulcro_cases":{FORMAT},"cases":[\n{",\n".join(lines)}\n]}}\n'.encode()
    if len(content) > MAX_FILE_BYTES:
        raise PulcroError(f'The case file "{path}" is full. Name a new file.')
    write_private_file(path, content)
