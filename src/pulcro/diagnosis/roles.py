"""Column roles from the user's options, and task inference from the target."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from pulcro.core.columns import UNSUPERVISED_TASKS, ColumnKind, Role, Task
from pulcro.core.table import Table, drop_missing, is_integer_valued, list_categories, to_strings
from pulcro.errors import PulcroError, format_count, suggest_name
from pulcro.runtime.notices import emit_notice

MAX_NUMERIC_CLASSES = 20
MAX_CLASSES = 1000


def resolve_column_name(table: Table, name: str, option: str) -> str:
    """Return the column that matches `name`, ignoring case and spacing. Errors cite `option`."""
    if name in table.columns:
        return name
    matches = [
        candidate
        for candidate in table.columns
        if candidate.casefold().split() == name.casefold().split()
    ]
    if len(matches) != 1:
        raise PulcroError(
            f'There is no column "{name}" ({option}). {suggest_name(name, table.columns)}'
        )
    return matches[0]


def with_roles(table: Table, roles: Iterable[tuple[Role, str]], keep: Sequence[str]) -> Table:
    for role, requested_name in roles:
        name = resolve_column_name(
            table, requested_name, "--ignore" if role is Role.IGNORED else f"--{role}"
        )
        if (current_role := table.columns[name].role) not in (Role.FEATURE, role):
            if role is Role.IGNORED and current_role is not Role.TARGET:
                # group and time columns are already excluded from the features
                continue
            raise PulcroError(
                f'"{name}" cannot be both {current_role} and {role}. Give it one role.'
            )
        if role is Role.TIME and table.columns[name].kind not in (
            ColumnKind.DATE,
            ColumnKind.NUMBER,
        ):
            raise PulcroError(
                f'"{name}" (--time) does not hold dates or numbers that can be put in order. '
                "If it holds dates such as 01/02/2024, add --day-first or --month-first."
            )
        table = table.with_column(name, role=role)
    for requested_name in keep:
        table = table.with_column(resolve_column_name(table, requested_name, "--keep"), keep=True)
    return table


def with_task(table: Table, task: Task | None) -> Table:
    if task in UNSUPERVISED_TASKS:
        if table.target:
            raise PulcroError(
                f'--task {task} has no target. Omit --target to treat "{table.target}" like the '
                "other columns, or pass it to --ignore to leave it out."
            )
        return replace(table, task=task)
    if table.target is None:
        if task:
            raise PulcroError(f"--task {task} needs a target. Name one with --target.")
        return table
    name, kind = table.target, table.columns[table.target].kind
    if kind is ColumnKind.DATE or (kind is ColumnKind.TEXT and task is not Task.CLASSIFICATION):
        content = "dates" if kind is ColumnKind.DATE else "free text"
        raise PulcroError(
            f'The target "{name}" holds {content}. Choose a column of classes or numbers.'
        )
    if task is Task.REGRESSION and kind is not ColumnKind.NUMBER:
        raise PulcroError(
            f'The target "{name}" does not hold numbers, so the task cannot be regression. '
            "Omit --task, or choose another target."
        )
    if kind is not ColumnKind.NUMBER:
        return replace(table.with_column(name, kind=ColumnKind.CATEGORY), task=Task.CLASSIFICATION)
    if task is None:
        values = drop_missing(table.labels)
        if (unique_count := values.head(1000).n_unique()) <= MAX_NUMERIC_CLASSES:
            unique_count = values.n_unique()
        has_few_integers = unique_count <= min(
            MAX_NUMERIC_CLASSES, len(values) / 3
        ) and is_integer_valued(values)
        is_mostly_parsed = len(values) >= (
            table.unparsed[name].count() if name in table.unparsed else 0
        )
        is_binary = 0 < unique_count <= 2
        task = (
            Task.CLASSIFICATION
            if is_binary or (has_few_integers and is_mostly_parsed)
            else Task.REGRESSION
        )
        if task is Task.CLASSIFICATION and not is_binary:
            emit_notice(
                f'The target "{name}" has {unique_count} integer values, which were taken as '
                "classes. If they are quantities, pass --task regression."
            )
    return replace(table, task=task)


def check_target(table: Table) -> None:
    """Raise `PulcroError` if the target is empty, is constant or has too many classes."""
    if table.target is None:
        return
    name, classes = table.target, list_categories(table.labels)
    hint = "Choose another --target, or omit it to clean without one."
    if classes.is_empty():
        raise PulcroError(f'The target "{name}" is missing in every row. {hint}')
    if len(classes) == 1:
        noun = "class" if table.task is Task.CLASSIFICATION else "value"
        raise PulcroError(
            f'The target "{name}" has only one {noun}, "{to_strings(classes)[0]}", so there is '
            f"nothing to predict. {hint}"
        )
    max_classes = min(MAX_CLASSES, max(MAX_NUMERIC_CLASSES, table.labels.count() / 2))
    if table.task is Task.CLASSIFICATION and len(classes) > max_classes:
        raise PulcroError(
            f'The target "{name}" has {format_count(len(classes), "class", "classes")} in '
            f"{format_count(len(table), 'row')}, too many to learn. {hint}"
        )
