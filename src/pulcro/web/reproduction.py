"""Generation of the shell command and Python code that reproduce a result."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

OUTPUT_DIRECTORY = "repeated"
_BOOLEAN_FLAGS = {
    "header": ("--no-header", "--header"),
    "day_first": ("--month-first", "--day-first"),
}


def format_cleaning(
    file_names: Sequence[str], options: Mapping[str, Any], format: str = "csv"
) -> dict[str, str]:
    """Return the code by language. `options` are keyword arguments of `clean`.

    >>> options = {"target": "-y", "types": {"zip": "category"}, "header": False}
    >>> code = format_cleaning(["my table.csv"], options)
    >>> code["Command"]
    "pulcro clean 'my table.csv' --target=-y --type zip=category --no-header --out repeated"
    >>> print(format_cleaning(["a.csv"], {"target": "y"})["Python"])
    import pulcro
    <BLANKLINE>
    result = pulcro.clean('a.csv', target='y')
    result.save('repeated')
    """
    save_options = {"format": format} if format != "csv" else {}
    flags = {**options, **save_options, "out": OUTPUT_DIRECTORY}
    save_arguments = _format_arguments([OUTPUT_DIRECTORY], save_options)
    call = f"pulcro.clean({_format_arguments(file_names, options)})"
    return {
        "Command": _format_command("clean", file_names, flags),
        "Python": f"import pulcro\n\nresult = {call}\nresult.save({save_arguments})",
    }


def format_applying(
    recipe_name: str,
    file_names: Sequence[str],
    options: Mapping[str, Any],
    output_names: Mapping[str, str],
) -> dict[str, str]:
    """Return the code by language. The keys of both mappings are keywords of `apply_to_file`."""
    outputs = {key: f"{OUTPUT_DIRECTORY}/{name}" for key, name in output_names.items()}
    call = f"apply_to_file({_format_arguments(file_names, {**outputs, **options})})"
    return {
        "Command": _format_command("apply", [recipe_name, *file_names], {**options, **outputs}),
        "Python": f"import pulcro\n\npulcro.load({recipe_name!r}).{call}",
    }


def _format_command(command: str, paths: Sequence[str], options: Mapping[str, Any]) -> str:
    flags = (argument for name, value in options.items() for argument in _format_flags(name, value))
    return shlex.join(["pulcro", command, *paths, *flags])


def _format_arguments(paths: Sequence[str], options: Mapping[str, Any]) -> str:
    keywords = (f"{name}={value!r}" for name, value in options.items())
    return ", ".join([repr(paths[0] if len(paths) == 1 else list(paths)), *keywords])


def _format_flags(name: str, value: Any) -> Iterator[str]:
    if name in _BOOLEAN_FLAGS:
        yield _BOOLEAN_FLAGS[name][value]
        return
    if isinstance(value, Mapping):
        value = [f"{key}={item}" for key, item in value.items()]
    flag = "--type" if name == "types" else f"--{name.replace('_', '-')}"
    for item in map(str, value if isinstance(value, list) else [value]):
        yield from [f"{flag}={item}"] if item.startswith("-") else [flag, item]
