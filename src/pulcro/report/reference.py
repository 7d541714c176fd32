"""The method reference, generated from the registry for `pulcro methods` and docs/methods.md."""

import inspect
import json
from typing import Any

from pulcro.core.costs import MAX_STEP_SECONDS, STEP_TIME_BUDGET, format_duration
from pulcro.core.steps import ColumnStep, Step, StratifiedStep
from pulcro.methods import FAMILIES, get_method, list_methods
from pulcro.report.messages import CLUSTER_SUPPORT_DESCRIPTIONS

MethodEntry = dict[str, Any]
_ROW_COUNTS, _COLUMN_COUNT = (10_000, 1_000_000), 20  # table sizes for cost estimates
_BOUND_SYMBOLS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}
_COSTS_SECTION = f"""
    Each method declares how its single-core run time grows with the row and column counts. The
    estimates are accurate to a factor of about three. They depend only on table size, so a seed
    determines the result. The rules propose no method whose estimate exceeds the time budget
    of {STEP_TIME_BUDGET // 60} minutes. Above that budget, a method that supports
    [stratified partitions](large-tables.md#strata) uses them. Any other method whose estimate
    exceeds {MAX_STEP_SECONDS // 3600} hours raises an error that names a faster alternative.
"""


def list_entries(key: str | None = None) -> list[MethodEntry]:
    """Return the entry of the method `key`, of all methods in the family `key`, or of all."""
    methods = [
        method for method in list_methods() if key is None or method.get_family() == key.rstrip(".")
    ]
    return [_build_entry(method) for method in methods or [get_method(key or "")]]


def _build_entry(method: type[Step]) -> MethodEntry:
    description = inspect.cleandoc(method.__doc__ or "")
    schemas = method.model_json_schema()["properties"]
    return {
        "key": method.key,
        "class": method.get_class_name(),
        "type": "column" if issubclass(method, ColumnStep) else "row",
        "approach": method.approach,
        "tasks": sorted(method.tasks),
        "accepts": sorted(method.accepted_kinds),
        "summary": description.partition("\n")[0],
        "description": description,
        "seconds": {
            str(row_count): round(method().estimate_total_seconds(row_count, _COLUMN_COUNT), 3)
            for row_count in _ROW_COUNTS
        },
        "strata": issubclass(method, StratifiedStep),
        "on_cluster": method.distributed_mode.value,
        "parameters": [
            {
                "name": name,
                "default": schemas[name].get("default"),
                "allowed": _format_allowed_values(schemas[name]),
                "help": field.description,
            }
            for name, field in method.model_fields.items()
        ],
    }


def _format_allowed_values(schema: dict[str, Any]) -> str:
    schema = schema.get("anyOf", [schema])[0]
    if "enum" in schema:
        return " or ".join(map(json.dumps, schema["enum"]))
    bounds = [
        f"{symbol} {schema[name]:g}" for name, symbol in _BOUND_SYMBOLS.items() if name in schema
    ]
    return ", ".join([schema["type"].replace("array", "list"), *bounds])


def _describe_scope(entry: MethodEntry) -> str:
    kind = "Column step" if entry["type"] == "column" else "Row step (training rows only)"
    tasks = " or ".join(entry["tasks"]) or "needs no target"
    cluster_support = CLUSTER_SUPPORT_DESCRIPTIONS[entry["on_cluster"]].lower()
    return f"{kind}; {tasks}. On a cluster: {cluster_support}."


def _describe_cost(entry: MethodEntry) -> str:
    def format_estimate(seconds: float) -> str:
        return "over the time limit" if seconds > MAX_STEP_SECONDS else format_duration(seconds)

    estimates = ", ".join(
        f"{int(row_count):,} rows {format_estimate(seconds)}"
        for row_count, seconds in entry["seconds"].items()
    )
    partitioning = " It supports stratified partitions." if entry["strata"] else ""
    return f"Estimated time for {_COLUMN_COUNT} columns: {estimates}.{partitioning}"


def render_text(entries: list[MethodEntry]) -> str:
    if len(entries) > 1:
        lines = [f"{entry['key']:<27}{entry['summary']}" for entry in entries]
        return "\n".join([*lines, "", '"pulcro methods KEY" describes one method.'])
    [entry] = entries
    lines = [
        entry["key"],
        "",
        entry["description"],
        "",
        _describe_scope(entry),
        _describe_cost(entry),
        "",
        "Parameters",
    ]
    for parameter in entry["parameters"]:
        lines += [
            f"  {parameter['name']} = {json.dumps(parameter['default'])}  ({parameter['allowed']})",
            f"      {parameter['help']}",
        ]
    return "\n".join(lines)


def render_markdown() -> str:
    lines = [
        "# Methods",
        "",
        "`make docs` generates this page from the method registry. Use a key in a",
        "[plan](outputs.md#plans), or a class from [`pulcro.steps`](python.md#single-methods).",
        "Every method takes `columns`; by default it applies to all features of a supported type.",
        "",
        "| Family | Methods |",
        "|---|---|",
    ]
    for family in FAMILIES:
        keys = [entry["key"] for entry in list_entries(family)]
        links = (f"[{key.partition('.')[2]}](#{key.replace('.', '')})" for key in keys)
        lines.append(f"| `{family}.` | {', '.join(links)} |")
    lines += ["", "## Costs", "", inspect.cleandoc(_COSTS_SECTION)]
    for entry in list_entries():
        text, prompt, example = entry["description"].partition(">>>")
        lines += ["", f"## `{entry['key']}`", "", text.strip(), ""]
        lines += ["```python", prompt + example, "```", ""] if example else []
        lines += [f"{_describe_scope(entry)} Class: `{entry['class']}`.", _describe_cost(entry)]
        if parameters := [
            parameter for parameter in entry["parameters"] if parameter["name"] != "columns"
        ]:
            lines += ["", "| Parameter | Default | Allowed | Description |", "|---|---|---|---|"]
            row_template = "| `{name}` | `{default_json}` | {allowed} | {help} |"
            lines += [
                row_template.format(**parameter, default_json=json.dumps(parameter["default"]))
                for parameter in parameters
            ]
    return "\n".join(lines) + "\n"
