"""The Read screen: how the files become a table, and the options of `clean`."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from pulcro.core.columns import Column
from pulcro.core.table import Table, to_strings
from pulcro.pipeline.engine import validate_format
from pulcro.pipeline.options import Options, ReadArguments
from pulcro.tables.raw_table import RawTable
from pulcro.web.controls import CONTROLS, ROLES
from pulcro.web.endpoints import Context, Query
from pulcro.web.form_data import Form
from pulcro.web.pagination import PageRange, TablePage
from pulcro.web.project import Project
from pulcro.web.project_state import ProjectState
from pulcro.web.reconciliation import reconcile_state
from pulcro.web.session import IncompleteChange
from pulcro.web.sources import SourceHeaders
from pulcro.web.stage_cache import StageError

FILE_OPTIONS = ("knowledge", "test", "rules", "cases")
UNIQUE_ROLES = ("target", "group", "time")  # each is an option that names one column
SETTINGS_PER_PAGE = 100
EXAMPLE_COUNT, EXAMPLE_SCAN_ROWS = 3, 500
_TEXT_OPTIONS = (Options.model_fields.keys() & CONTROLS.keys()) - {
    *FILE_OPTIONS,
    *("decisions", "plan", "types", "keep", "ignore"),
}


@dataclass(frozen=True)
class ColumnSettings:
    name: str
    declared_role: str
    column: Column | None  # None if the table could not be analyzed
    examples: list[tuple[str | None, str | None]]  # as typed, and as read
    unparsed_texts: pl.Series


def show_table(state: ProjectState, query: Query) -> Context | str:
    if not state.project.data:
        return "apply"
    sheet_names, headers, raw_table, table, error = [], SourceHeaders({}), None, None, None
    notices: list[str] = []
    try:
        with suppress(StageError):  # reading the table reports it, with the file's name
            sheet_names = state.get_sheet_names()
        headers = state.get_headers()
        source = state.get_source()
        raw_table, notices = source.dataset.raw_table, list(source.notices)
        cleaner = state.get_cleaner()
        table, notices = cleaner.context.analysis.repaired_table, list(cleaner.notices)
    except StageError as stage_error:
        error = str(stage_error)
    names = list(raw_table.cells if raw_table else ())
    column_range = PageRange.from_query(query.get("settings"), SETTINGS_PER_PAGE, len(names))
    table_page = raw_table and TablePage.from_table(raw_table.cells, query)
    return {
        "error": error,
        "notices": notices,
        "raw_table": raw_table,
        "headers": headers,
        "sheet_names": sheet_names,
        "selected_sheets": _list_selected_sheets(sheet_names, headers, raw_table),
        "column_range": column_range,
        "settings": [
            _describe_column(name, raw_table, table, state.project)
            for name in names[column_range.start : column_range.stop]
            if raw_table
        ],
        "table_page": table_page,
        "parsed_cells": _list_parsed_cells(table, table_page) if table and table_page else {},
    }


def set_options(state: ProjectState, form: Form) -> ProjectState:
    """Apply the fields that `form` has. An empty field restores the default."""
    project = state.project
    options = project.options | parse_text_options(form, _TEXT_OPTIONS)
    if "sheets" in form.values and not _has_same_sheets(state, form.get_texts("sheets")):
        options["sheet"] = "/".join(form.get_texts("sheets"))
    options, roles = _set_column_options(project, options, form)
    files = {
        name: file
        for name, file in project.option_files.items()
        if name not in form.get_texts("remove")
    }
    candidate = state.with_changes(
        options=normalize_options(Options, options),
        option_files=files | {key: form.get_file(key) for key in FILE_OPTIONS if key in form.files},
        roles=roles,
        header_matches=_parse_header_matches(project, form, bool(options.get("join"))),
        output_format=validate_format(form.get_text("format") or project.output_format),
        is_confirmed=project.is_confirmed or form.get_text("then") == "profile",
    )
    try:
        candidate = reconcile_state(candidate)
    except StageError:
        if _needs_header_matches(candidate) or not _is_readable(state):
            show_table(candidate, {})  # a draft has no job of its own to compute its page
            raise IncompleteChange(candidate, "read") from None
        raise
    if candidate.is_finished and candidate.project.output_format != project.output_format:
        candidate.get_downloads()
    return candidate


def parse_text_options(form: Form, names: set[str]) -> dict[str, Any]:
    options: dict[str, Any] = {name: form.get_text(name) for name in names & form.values.keys()}
    if "join" in options:
        options["join"] = form.get_texts("join")
    if "exclude" in options:
        options["exclude"] = list(filter(None, map(str.strip, options["exclude"].splitlines())))
    return options


def normalize_options(model: type[ReadArguments], options: Mapping[str, Any]) -> dict[str, Any]:
    """Validate `options`, and return those that are not defaults as JSON values."""
    keywords = {name: value for name, value in options.items() if value not in ("", None)}
    return model.from_keywords(**keywords).model_dump(mode="json", exclude_defaults=True)


def _set_column_options(
    project: Project, options: dict[str, Any], form: Form
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return `options` and the knowledge's roles, with the settings of the form's columns."""
    names = set(form.values.get("column", ()))
    types = options.get("types", {}) | form.get_pairs("column", "type")
    kept_names = [name for name in options.get("keep", ()) if name not in names]
    # A role has two controls, so only the ones that differ from the project count.
    assignments = {
        name: role
        for name, role in form.get_pairs("column", "role").items()
        if role != _get_declared_role(project, name) and role in ("", *ROLES)
    }
    for role in UNIQUE_ROLES:
        if options.get(role) and options[role] != project.options.get(role):
            assignments[options[role]] = role
    ignored_names = [name for name in options.get("ignore", ()) if name not in assignments]
    roles: dict[str, Any] = {k: v for k, v in project.roles.items() if k not in assignments}
    for name, role in assignments.items():
        if name != "none":
            options = options | {key: None for key in UNIQUE_ROLES if options.get(key) == name}
        if role in UNIQUE_ROLES:
            options = options | {role: name}
        elif role == "ignored":
            ignored_names.append(name)
        elif role:
            roles[name] = role
    column_options = {
        "types": {name: kind for name, kind in types.items() if kind},
        "keep": list(dict.fromkeys([*kept_names, *form.get_texts("keep")])),
        "ignore": ignored_names,
    }
    return options | column_options, roles


def _get_declared_role(project: Project, name: str) -> str:
    if name in project.options.get("ignore", ()):
        return "ignored"
    roles = (role for role in UNIQUE_ROLES if project.options.get(role) == name)
    return next(roles, project.roles.get(name, ""))


def _parse_header_matches(project: Project, form: Form, is_joined: bool) -> dict[str, str]:
    """Return the matches. The files of a join have columns of their own without any."""
    matches = project.header_matches | form.get_pairs("header_name", "header_match")
    return {header: name for header, name in matches.items() if name or not is_joined}


def _is_readable(state: ProjectState) -> bool:
    try:
        state.get_cleaner()
    except StageError:
        return False
    return True


def _needs_header_matches(state: ProjectState) -> bool:
    """Return whether the files of `state` can be read one by one, but not stacked."""
    has_differences = False
    try:
        has_differences = bool(state.get_headers().differences)
        state.get_source()
    except StageError:
        return has_differences and not state.project.options.get("join")
    return False


def _has_same_sheets(state: ProjectState, sheet_names: list[str]) -> bool:
    context = show_table(state, {})
    return isinstance(context, dict) and context["selected_sheets"] == sheet_names


def _list_selected_sheets(
    sheet_names: list[str], headers: SourceHeaders, raw_table: RawTable | None
) -> list[str]:
    first_sheet = raw_table and raw_table.read_options.sheet
    return [
        name
        for name in sheet_names
        if name == first_sheet
        or any(source.endswith(f": {name}") for source in headers.names_by_source)
    ]


def _describe_column(
    name: str, raw_table: RawTable, table: Table | None, project: Project
) -> ColumnSettings:
    texts = to_strings(raw_table.cells[name].head(EXAMPLE_SCAN_ROWS))
    parsed_texts, unparsed_texts = texts, texts.clear()
    if table:
        parsed_texts = table.select([name]).take(np.arange(len(texts))).get_strings(name)
        unparsed_texts = table.unparsed.get(name, unparsed_texts).drop_nulls()
    pairs = list(dict.fromkeys(zip(texts, parsed_texts, strict=True)))
    changed_pairs = [pair for pair in pairs if pair[0] != pair[1]][: EXAMPLE_COUNT - 1]
    plain_pairs = [pair for pair in pairs if pair[0] == pair[1] and pair[0] is not None]
    examples = (changed_pairs + plain_pairs[:EXAMPLE_COUNT] + pairs)[:EXAMPLE_COUNT]
    return ColumnSettings(
        name,
        _get_declared_role(project, name),
        table.columns[name] if table else None,
        list(dict.fromkeys(examples)),
        unparsed_texts,
    )


def _list_parsed_cells(table: Table, page: TablePage) -> dict[str, list[str | None]]:
    rows = table.select(page.names).take(np.arange(page.rows.start, page.rows.stop))
    return {name: rows.get_strings(name).to_list() for name in page.names}
