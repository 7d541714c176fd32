"""Form generation from method parameters, and parsing of those forms."""

import tomllib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import tomlkit

from pulcro.core.steps import Step
from pulcro.recipe.plan import make_step

FormValues = Mapping[str, Sequence[str]]
Schema = Mapping[str, Any]

_BOUND_LABELS = {
    "minimum": "at least",
    "exclusiveMinimum": "above",
    "maximum": "at most",
    "exclusiveMaximum": "below",
}
_EXAMPLES = {
    "array": 'a list, such as ["a", "b"] or [1, 2]',
    "object": "key-value pairs, such as {a = 1}",
}


@dataclass(frozen=True)
class Field:
    name: str
    help: str
    widget: str  # columns, choice, number, text, or value (any TOML value, as in a plan)
    default: str  # used when the field is empty
    required: bool
    choices: Mapping[str, Any]
    hint: str


def build_fields(method: type[Step], defaults: Mapping[str, Any] = {}) -> list[Field]:
    """Return the form fields of `method`: its specific parameters first, then the common ones.

    `defaults` replace those of the method.
    """
    schema = method.model_json_schema()
    for name, value in defaults.items():
        schema["properties"][name]["default"] = value
    fields = [
        _build_field(
            name, _resolve_types(subschema, schema), subschema, name in schema.get("required", ())
        )
        for name, subschema in schema["properties"].items()
    ]
    return sorted(fields, key=lambda field: field.name in ("columns", "seed", "strata"))


def parse_step(method: type[Step], form_values: FormValues) -> Step:
    entry: dict[str, Any] = {"method": method.key}
    for field in build_fields(method):
        if texts := [text for text in form_values.get(f"parameter.{field.name}", ()) if text]:
            entry[field.name] = (
                texts if field.widget == "columns" else _parse_value(field, texts[0])
            )
    return make_step(entry)


def format_form_values(step: Step) -> dict[str, list[str]]:
    """Invert `parse_step`."""
    parameters = step.model_dump(mode="json", exclude_unset=True, exclude_none=True)
    return {
        f"parameter.{name}": value if name == "columns" else [_format_value(value)]
        for name, value in parameters.items()
    }


def _resolve_types(schema: Schema, root_schema: Schema) -> list[Schema]:
    """Return the schemas of the non-null types that `schema` allows."""
    if "$ref" in schema:
        return _resolve_types(root_schema["$defs"][schema["$ref"].rpartition("/")[2]], root_schema)
    if "anyOf" in schema:
        return [item for branch in schema["anyOf"] for item in _resolve_types(branch, root_schema)]
    return [] if schema.get("type") == "null" else [schema]


def _build_field(name: str, variants: list[Schema], schema: Schema, required: bool) -> Field:
    types = {variant.get("type") for variant in variants}
    choice_lists = [_list_choices(variant) for variant in variants]
    choices = {_format_value(value): value for values in choice_lists for value in values}
    hints = [
        f"{label} {variant[key]:g}"
        for variant in variants
        for key, label in _BOUND_LABELS.items()
        if key in variant
    ]
    if name == "columns":
        widget = "columns"
    elif all(choice_lists):
        widget = "choice"
    elif types <= {"integer", "number"}:
        widget, hints = "number", ["an integer"] * (types == {"integer"}) + hints
    elif types == {"string"}:
        widget = "text"
    else:
        widget = "value"
        hints += [text for type_name, text in _EXAMPLES.items() if type_name in types]
        items = [
            _list_choices(variant["items"])
            for variant in variants
            if isinstance(variant.get("items"), dict)
        ]
        hints += [f"from {_format_value(values)}" for values in items if values]
        hints += [f"or {text}" for text in choices]
    default = schema.get("default")
    default_text = "" if default in (None, [], {}) or name == "seed" else _format_value(default)
    help = schema.get("description", "")
    return Field(name, help, widget, default_text, required, choices, ", ".join(hints))


def _list_choices(variant: Schema) -> list[Any]:
    if variant.get("type") == "boolean":
        return [True, False]
    return [variant["const"]] if "const" in variant else list(variant.get("enum", ()))


def _format_value(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, str):
        return value
    array = tomlkit.array()
    array.append(value)
    return array.as_string()[1:-1]


def _parse_value(field: Field, text: str) -> Any:
    """Parse `text` as TOML. Invalid TOML stays a string, which the step's validation reports."""
    if field.widget != "text" and text not in field.choices:
        with suppress(tomllib.TOMLDecodeError, RecursionError):
            return tomllib.loads(f"value = {text}")["value"]
    return field.choices.get(text, text)
