"""A cache with one entry for each stage, which is valid while the stage's inputs are equal."""

from collections.abc import Callable
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any, cast

from pydantic_core import to_json

from pulcro.errors import PulcroError
from pulcro.pipeline.file_names import restore_file_names


class CacheMiss(Exception):
    """A stage must be computed, which only a background job may do."""

    def __init__(self, title: str) -> None:
        self.title = title


class StageError(PulcroError):
    """The cached error of a stage."""


def make_key(*inputs: Any) -> str:
    """Return a digest of `inputs` that is the same in every process."""
    return sha256(to_json(inputs)).hexdigest()[:24]


@dataclass(frozen=True)
class StageCache:
    entries: dict[str, tuple[str, Any]] = field(default_factory=dict)  # key and value, by stage
    can_compute: bool = False

    def get_value[Value](self, stage: str, key: str, compute: Callable[[], Value]) -> Value:
        """Return the value of `stage` for `key`. A `PulcroError` is cached, and raised again."""
        stored_key, value = self.entries.get(stage, (None, None))
        if stored_key != key:
            self.require_computation(stage)
            try:
                value = compute()
            except PulcroError as error:
                value = StageError(restore_file_names(str(error)))  # without its traceback
            self.entries[stage] = key, value
        if isinstance(value, PulcroError):
            raise StageError(str(value))
        return cast(Value, value)

    def require_computation(self, stage: str) -> None:
        if not self.can_compute:
            raise CacheMiss(stage)

    def get_last_entry(self, stage: str) -> tuple[str | None, Any]:
        """Return the key and the value of `stage`, which may be outdated, or two Nones."""
        key, value = self.entries.get(stage, (None, None))
        return (None, None) if isinstance(value, PulcroError) else (key, value)

    def clear_errors(self) -> None:
        for stage, (_, value) in list(self.entries.items()):
            if isinstance(value, PulcroError):
                del self.entries[stage]
