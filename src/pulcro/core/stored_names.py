"""Serialization aliases that keep the keys of recipe files stable when a field is renamed."""

from pydantic import Field


def stored_as(key: str) -> object:
    """Return `Annotated` metadata that reads and writes a field under `key`.

    Serialize with `by_alias=True`. A pydantic model also needs `validate_by_name=True`, so that its
    constructor accepts the field name; the constructor of a dataclass is unaffected.
    """
    return Field(validation_alias=key, serialization_alias=key)
