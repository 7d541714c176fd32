"""Parsing and validation of JSON and TOML documents, in bounded time and memory."""

import json
import re
import tomllib
from functools import cache
from typing import Annotated, Any, cast

from pydantic import GetCoreSchemaHandler, GetPydanticSchema, TypeAdapter
from pydantic_core import ErrorDetails

from pulcro.errors import PulcroError
from pulcro.runtime.memory import require_memory

MAX_JSON_CONTAINERS = 5_000_000  # an empty one takes 3 bytes as text, and about 70 in memory
MAX_TOML_ITEMS = 1_000_000
MAX_KEY_PARTS = 16  # tomllib's time and memory are quadratic in the parts of a dotted key

# Closing quotes are optional, so that an unterminated string is scanned only once.
_STRING = r'"(?:[^"\\\n]++|\\.)*+"?'
_TOML_STRING_OR_COMMENT = (
    r'"""(?:[^"\\]++|\\[\s\S]|"(?!""))*+"{0,5}'
    r"|'''(?:[^']++|'(?!''))*+'{0,5}"
    rf"|{_STRING}|'[^'\n]*+'?|#.*+"
)
_COLLECTION_SCHEMAS = ("list", "tuple", "set", "frozenset", "dict")


class DocumentLimitError(PulcroError):
    """A document exceeds a limit. The message is a sentence whose subject is "It"."""


def parse_json(text: str) -> Any:
    """Parse `text`. Raise `DocumentLimitError` first if the result would be too large."""

    def has_too_many_containers(syntax: str) -> bool:
        return syntax.count("[") + syntax.count("{") > MAX_JSON_CONTAINERS

    if has_too_many_containers(text) and has_too_many_containers(re.sub(_STRING, "", text)):
        raise DocumentLimitError(f"It has over {MAX_JSON_CONTAINERS:,} arrays and objects.")
    try:
        require_memory(len(text) + 8 * text.count(","), "It", "Use a machine with more memory.")
    except PulcroError as error:
        raise DocumentLimitError(str(error)) from None
    return json.loads(text)


def parse_toml(text: str) -> dict[str, Any]:
    """Parse `text`. Raise `DocumentLimitError` first if that would be slow."""
    syntax, removed_count = re.subn(_TOML_STRING_OR_COMMENT, "", text, count=2 * MAX_TOML_ITEMS)
    if removed_count == 2 * MAX_TOML_ITEMS or sum(map(syntax.count, ",=.[{")) > MAX_TOML_ITEMS:
        raise DocumentLimitError(f"It has over {MAX_TOML_ITEMS:,} keys, values and tables.")
    if re.search(rf"(?:\.[\w \t-]*+){{{MAX_KEY_PARTS}}}", syntax):
        raise DocumentLimitError(f"It has a dotted key of over {MAX_KEY_PARTS} parts.")
    return tomllib.loads(text)


class FailFastMixin:
    """Makes a model stop validating at the first invalid item of each collection.

    By default pydantic reports every item, and an error takes far more memory than its item.
    """

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: GetCoreSchemaHandler) -> Any:
        return _make_fail_fast_schema(source, handler)


def validate_fail_fast[Value](value_type: type[Value], data: Any) -> Value:
    """Validate `data` as `FailFastMixin` does. Each model in `value_type` needs that mixin."""
    value: Value = build_fail_fast_adapter(value_type).validate_python(data)  # type: ignore[arg-type]
    return value


def describe_cause(details: ErrorDetails) -> str:
    """Return the message of a validation error as a clause, in the terms of TOML."""
    message = details["msg"].removeprefix("Value error, ")
    message = re.sub(r"^(Input|Tuple)\b", "it", message)
    return message.replace("valid tuple", "list").replace("valid dictionary", "valid table")


@cache
def build_fail_fast_adapter(value_type: Any) -> TypeAdapter[Any]:
    return TypeAdapter(Annotated[value_type, GetPydanticSchema(_make_fail_fast_schema)])


def _make_fail_fast_schema(source: Any, handler: GetCoreSchemaHandler) -> Any:
    schema, visited_refs = handler(source), set[str]()

    def set_fail_fast(node: Any) -> None:
        if type(node) is list:
            for item in node:
                set_fail_fast(item)
        elif type(node) is dict:
            if node.get("type") in _COLLECTION_SCHEMAS:
                node["fail_fast"] = True
            elif node.get("type") == "definition-ref" and node["schema_ref"] not in visited_refs:
                visited_refs.add(node["schema_ref"])
                set_fail_fast(handler.resolve_ref_schema(cast(Any, node)))
            set_fail_fast([value for key, value in node.items() if key != "default"])

    set_fail_fast(schema)
    return schema
