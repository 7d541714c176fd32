"""Keeps a project consistent with its table after the options or the input files have changed."""

from typing import Any

from pulcro.errors import format_names
from pulcro.pipeline.decision_set import DecisionSet
from pulcro.runtime.notices import emit_notice
from pulcro.web.project_state import ProjectState

_SINGLE_COLUMN_OPTIONS = ("target", "group", "time")
_DECIDED_TABLE = "decided table"  # the cache entry for the table that has the project's checksum


def reconcile_state(state: ProjectState) -> ProjectState:
    """Return `state` with only the settings and decisions that apply to its table.

    Raise `PulcroError` if the table cannot be read or analyzed.
    """
    return _reconcile_decisions(_remove_absent_columns(state))


def _remove_absent_columns(state: ProjectState) -> ProjectState:
    project, headers = state.project, state.get_headers()
    candidates = {header.name: ["", *header.candidates] for header in headers.differences}
    matches = project.header_matches.items()
    state = state.with_changes(
        header_matches={key: name for key, name in matches if name in candidates.get(key, ())}
    )
    names = state.get_source().dataset.raw_table.cells
    absent_names: list[str] = []

    def filter_names(values: Any) -> Any:
        absent_names.extend(name for name in values if name not in names)
        if isinstance(values, dict):
            return {name: value for name, value in values.items() if name in names}
        return [name for name in values if name in names]

    options = dict(project.options)
    for option in options.keys() & {"keep", "ignore", "types"}:
        options[option] = filter_names(options[option])
    for option in options.keys() & _SINGLE_COLUMN_OPTIONS:
        if options[option] != "none" or option == "target":
            options[option] = next(iter(filter_names([options[option]])), None)
    roles = filter_names(project.roles)
    if not absent_names:
        return state
    emit_notice(
        f"The table no longer has {format_names(dict.fromkeys(absent_names))}, so the settings "
        "for those columns were removed."
    )
    options = {name: value for name, value in options.items() if value not in (None, [], {})}
    return state.with_changes(options=options, roles=roles)


def _reconcile_decisions(state: ProjectState) -> ProjectState:
    project, source = state.project, state.get_source()
    inactive = dict(project.inactive_decisions)
    decisions = inactive.pop(project.checksum, DecisionSet()).merge_decisions(project.decisions)
    if source.checksum != project.checksum:
        # After a restart there is none, so the decisions on rows wait for their table.
        _, old_table = state.cache.get_last_entry(_DECIDED_TABLE)
        decisions, unmatched = decisions.remap_rows(old_table, source.dataset.raw_table)
        decisions = inactive.pop(source.checksum, DecisionSet()).merge_decisions(decisions)
        inactive[project.checksum] = unmatched
    # A rejected column is an input of the analysis, so absent columns are separated before it.
    decisions, absent = decisions.partition_by_columns(source.dataset.raw_table.cells)
    state = state.with_changes(decisions=decisions)
    cleaner = state.get_cleaner()
    decisions, inapplicable = decisions.partition_applicable(
        cleaner.context.analysis.repaired_table, cleaner.base_planner.state.held_out.ids
    )
    inactive[source.checksum] = absent.merge_decisions(inapplicable)
    state.cache.entries[_DECIDED_TABLE] = source.checksum, source.dataset.raw_table
    return state.with_changes(
        checksum=source.checksum,
        decisions=decisions,
        inactive_decisions={key: items for key, items in inactive.items() if len(items)},
    )
