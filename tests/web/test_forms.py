"""Method forms, and the translation of flags in messages."""

import ast
import re
from pathlib import Path
from typing import Annotated, Literal

import pytest
from markupsafe import Markup
from pydantic import Field

import pulcro
from pulcro import PulcroError
from pulcro.core.columns import Task
from pulcro.core.registry import METHODS
from pulcro.methods import list_methods
from pulcro.methods.delete.columns import DeleteColumns
from pulcro.pipeline.options import Options
from pulcro.web import forms
from pulcro.web.controls import CONTROLS
from pulcro.web.flag_translation import translate_markup, translate_message

# The app chooses these itself, so no message about them can reach it.
COMMAND_ONLY_FLAGS = {"--out", "--scheduler", "--help", "--jobs", "--validate", "--fail-on"}


def test_every_flag_in_a_library_message_is_translated():
    root, flags = Path(pulcro.__file__).parent, set()
    for path in root.rglob("*.py"):
        source, package = path.read_text("utf-8"), path.relative_to(root).parts[0]
        if "--" in source and package not in ("cli", "web", "distributed"):
            for node in ast.walk(ast.parse(source)):
                if isinstance(node, ast.Constant) and isinstance(node.value, str):
                    flags.update(re.findall(r"(?<![\w-])--[a-z]+(?:-[a-z]+)*", node.value))
    assert len(flags) > 20
    assert {flag for flag in flags if "--" in translate_message(flag)} <= COMMAND_ONLY_FLAGS


def test_every_option_of_clean_has_a_control():
    # "encode" affects only the frames of the Python API.
    assert Options.model_fields.keys() - CONTROLS.keys() == {
        "jobs",
        "engine",
        "scheduler",
        "encode",
    }


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Use --impute all.", "Use “Impute missing values: In the cleaned table too”."),
        ("--type COL=number reads it.", "“Type: Number” reads it."),
        ('Set --decimal ",".', "Set “Decimal separator: Comma: 1234,5”."),
        ("--keep restores it.", "“Keep unchanged” restores it."),
        ("Check it. --decisions overrides it.", "Check it. The “Review” screen overrides it."),
        ("holdout cannot be 2.", "“Held-out fraction” cannot be 2."),
        ('Bad "k". "pulcro methods outliers.lof" shows its parameters.', 'Bad "k".'),
        ('No column "use --keep".', 'No column "use --keep".'),
    ],
)
def test_message_names_the_control(text, expected):
    assert translate_message(text) == expected


def test_table_text_in_a_report_is_not_translated():
    cells = '<td>--keep</td><span class="cell">a --keep</span><b>&#34;--keep&#34;</b>'
    translated = translate_markup(Markup(f"{cells}<p>Use --keep.</p>"))
    assert translated == f"{cells}<p>Use “Keep unchanged”.</p>"


@pytest.mark.parametrize("method", list_methods(), ids=lambda method: method.key)
def test_default_form_values_produce_default_step(method):
    fields = forms.build_fields(method)
    assert {field.name for field in fields} == set(method.model_fields)
    form_values = {f"parameter.{field.name}": [field.default] for field in fields}
    assert forms.parse_step(method, form_values).model_dump() == method().model_dump()


def test_form_supports_all_parameter_types(monkeypatch):
    class CustomStep(DeleteColumns):
        key = "delete.custom"
        count: Annotated[int, Field(ge=1)] | Literal["all"] = "all"
        task: Task | None = None
        edges: tuple[float, ...] = (1, 2)
        names: dict[str, int] = Field(default={"a": 1})

    monkeypatch.setitem(METHODS, CustomStep.key, CustomStep)
    texts = {"count": "3", "task": "regression", "edges": "[0.5]", "names": "{b = 2}"}
    form_values = {
        f"parameter.{name}": [text] for name, text in (texts | {"because": "12"}).items()
    }
    expected = CustomStep(count=3, task=Task.REGRESSION, edges=(0.5,), names={"b": 2}, because="12")
    assert forms.parse_step(CustomStep, form_values) == expected
    assert {field.name: field.default for field in forms.build_fields(CustomStep)}[
        "names"
    ] == "{a = 1}"
    with pytest.raises(PulcroError, match='bad "count"'):
        forms.parse_step(CustomStep, {"parameter.count": ["many"]})
