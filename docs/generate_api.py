"""Print docs/api.md, generated from the signatures and docstrings of `pulcro.__all__`."""

import inspect
from annotationlib import Format
from collections.abc import Callable, Iterator
from functools import cached_property
from types import ModuleType

import pulcro
from pulcro import examples

MAX_LINE_LENGTH = 88
HEADER = """\
# Python API reference

`make docs` generates this page from the docstrings. For a guide with examples, see
[Python](python.md). Keyword arguments match the [command-line options](commands.md)."""


def format_signature(name: str, function: Callable[..., object]) -> str:
    """Format the signature of `function` as a code block, without `self` and `cls`."""
    signature = inspect.signature(function, annotation_format=Format.STRING)
    signature = signature.replace(
        parameters=[
            parameter
            for parameter in signature.parameters.values()
            if parameter.name not in ("self", "cls")
        ]
    )
    if inspect.isclass(function):
        signature = signature.replace(return_annotation=signature.empty)
    text = signature.format(max_width=MAX_LINE_LENGTH - len(name), quote_annotation_strings=False)
    # A text block, because tests/test_docs.py executes Python blocks.
    return f"```text\n{name}{text}\n```"


def format_docstring(documented: object) -> str:
    """Convert the docstring of `documented` to Markdown, with its doctests in code blocks."""
    paragraphs = inspect.cleandoc(documented.__doc__ or "").split("\n\n")
    return "\n\n".join(
        f"```pycon\n{paragraph}\n```" if paragraph.startswith(">>>") else paragraph
        for paragraph in paragraphs
    )


def get_summary_line(documented: object) -> str:
    """Return the first paragraph of the docstring as the text of a table cell."""
    paragraph = (documented.__doc__ or "").partition("\n\n")[0]
    return " ".join(paragraph.split()).replace("|", r"\|")


def get_public_members(class_: type) -> dict[str, object]:
    """Return the public members that `class_` defines or inherits from pulcro's classes."""
    return {
        name: inspect.getattr_static(class_, name)
        for base in reversed(class_.__mro__)
        if base.__module__.startswith("pulcro.")
        for name in vars(base)
        if not name.startswith("_")
    }


def render_function(name: str, function: Callable[..., object], level: int = 2) -> Iterator[str]:
    yield f"{'#' * level} `{name}`"
    yield format_signature(name, function)
    yield format_docstring(function)


def render_class(name: str, class_: type) -> Iterator[str]:
    yield f"## `{name}`"
    # Only estimators are constructed by users. The other classes are returned or raised.
    if hasattr(class_, "fit"):
        yield format_signature(name, class_)
    yield format_docstring(class_)
    members = get_public_members(class_)
    if property_rows := [
        f"| `{member_name}` | {get_summary_line(member)} |"
        for member_name, member in members.items()
        if isinstance(member, property | cached_property)
    ]:
        yield "\n".join(["| Property | Description |", "|---|---|", *property_rows])
    for member_name, member in members.items():
        # Unwraps class methods and scikit-learn's `available_if` descriptors.
        function = inspect.unwrap(member)
        if inspect.isfunction(function):
            yield from render_function(f"{name}.{member_name}", function, level=3)


def render_steps_module(module: ModuleType) -> Iterator[str]:
    yield f"## `{module.__name__}`"
    yield format_docstring(module)
    yield "[Methods](methods.md) describes each class and its parameters."
    yield ", ".join(f"`{name}`" for name in module.__all__)


def render_examples_module() -> Iterator[str]:
    yield f"## `{examples.__name__}`"
    yield format_docstring(examples)
    for name, function in inspect.getmembers(examples, inspect.isfunction):
        if function.__module__ == examples.__name__ and not name.startswith("_"):
            yield from render_function(f"examples.{name}", function, level=3)


def render_page() -> str:
    """Return the Markdown of the page: functions, then classes, then modules."""
    exports = {name: getattr(pulcro, name) for name in pulcro.__all__}
    blocks = [HEADER]
    for name, export in exports.items():
        if inspect.isfunction(export):
            blocks += render_function(name, export)
    for name, export in exports.items():
        if inspect.isclass(export):
            blocks += render_class(name, export)
    blocks += [*render_steps_module(pulcro.steps), *render_examples_module()]
    return "\n\n".join(filter(None, blocks)) + "\n"


if __name__ == "__main__":
    print(render_page(), end="")
