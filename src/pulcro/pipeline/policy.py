"""Apply the options to a table and to each step. By default, only certain repairs edit cells."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from pulcro.algorithms.scored_repair import DECISIVE_SCORE, ThresholdedRepair
from pulcro.core.columns import ColumnKind, Role
from pulcro.core.exclusions import Exclusion, is_excluded
from pulcro.core.steps import Step
from pulcro.core.table import Table
from pulcro.diagnosis.roles import resolve_column_name
from pulcro.errors import PulcroError, suggest_name
from pulcro.knowledge.name_matching import match_name
from pulcro.methods import FAMILIES, find_method, list_methods
from pulcro.methods.impute.base import Imputer
from pulcro.methods.impute.ontology import OntologyImputer
from pulcro.pipeline.options import Options
from pulcro.tables.raw_table import RawTable
from pulcro.tables.type_inference import parse_columns
from pulcro.tables.type_inference.declared_types import apply_kinds, disable_parsers
from pulcro.tables.type_inference.quantity_parsers import QuantityParser
from pulcro.tables.type_inference.units import normalize_unit


def get_declared_names(table: Table, options: Options) -> list[str]:
    """Return the names of the columns in `options.types`."""
    return [resolve_column_name(table, name, "--type") for name in options.types]


def apply_declared_types(table: Table, raw_table: RawTable, options: Options) -> Table:
    """Parse the columns in `options.types` as declared, and an all-digit time column as numbers."""
    kinds = dict(zip(get_declared_names(table, options), options.types.values(), strict=True))
    time_name = match_name([options.time or ""], table.columns)
    is_categorical = time_name is not None and table.columns[time_name].kind is ColumnKind.CATEGORY
    if time_name and is_categorical and table[time_name].str.contains("^[0-9]+$").all():
        kinds.setdefault(time_name, ColumnKind.NUMBER)  # such as 20240131, which sorts numerically
    return apply_kinds(table, raw_table, kinds, options.decimal, options.day_first)


def apply_exclusions(table: Table, options: Options, rollup_names: Iterable[str] = ()) -> Table:
    """Record `options.exclude` in `table`, with the columns that must not be imputed."""
    exclusions = frozenset(_parse_exclusion(text, table) for text in options.exclude)
    # An aggregate was computed, not typed: a count of 0 is no sentinel, and a large sum no slip.
    exclusions |= {Exclusion("repair", name) for name in rollup_names}
    excluded_columns = {item.column for item in exclusions if item.method.startswith("impute")}
    unimputed_names = frozenset(
        name
        for name in table.columns
        if not options.allows_imputation or None in excluded_columns or name in excluded_columns
    )
    return replace(table, exclusions=exclusions, unimputed_columns=unimputed_names)


def restrict_parsers(table: Table, raw_table: RawTable) -> Table:
    """Disable the value parsers of kept and ignored columns, and those of excluded repairs."""
    names = [
        name
        for name, column in table.columns.items()
        if column.parser is not None
        if column.keep
        or column.role is Role.IGNORED
        or is_excluded(table.exclusions, column.parser.repair_key, name)
    ]
    table = disable_parsers(table, raw_table, names)
    # `repair.numbers` converts the cells to a declared unit.
    columns = {
        name: column.model_copy(update={"parser": None})
        for name, column in table.columns.items()
        if isinstance(column.parser, QuantityParser) and column.parser.unit
        if (unit := table.knowledge.get_column(name).unit)
        and normalize_unit(unit) != column.parser.unit
    }
    return table.concat_columns(parse_columns(raw_table, columns)) if columns else table


def _parse_exclusion(text: str, table: Table) -> Exclusion:
    method, _, column = text.partition(":")
    method = method.strip().lower().removesuffix(".")
    if method not in FAMILIES and find_method(method) is None:
        valid_names = [*FAMILIES, *(step.key for step in list_methods())]
        raise PulcroError(
            f'There is no method or family "{method}" (--exclude). '
            f"{suggest_name(method, valid_names)}"
        )
    return Exclusion(method, resolve_column_name(table, column, "--exclude") if column else None)


def configure_steps(
    steps: Iterable[Step], table: Table, options: Options, *, from_plan: bool = False
) -> tuple[Step, ...]:
    """Return `steps` without the excluded ones, and with the parameters that `options` imply.

    An explicit option overrides a step's parameter. The default of an omitted option applies only
    if the step does not set that parameter and `from_plan` is false.
    """
    configured_steps = []
    for step in steps:
        # A label method edits only the target, so excluding it for the target excludes the step.
        column = table.target if step.traits.edits_labels else None
        is_disabled = isinstance(step, Imputer) and not options.allows_imputation
        if is_disabled or is_excluded(table.exclusions, step.key, column):
            continue
        updates = {
            name: value
            for name, value, is_explicit in _list_parameters(step, options)
            if is_explicit or not (from_plan or name in step.model_fields_set)
        }
        configured_steps.append(step.model_copy(update=updates) if updates else step)
    return tuple(configured_steps)


def _list_parameters(step: Step, options: Options) -> list[tuple[str, Any, bool]]:
    """Return (name, value, is_explicit) for each parameter of `step` that an option sets."""
    if isinstance(step, ThresholdedRepair) and step.updates_cleaned:
        return [
            ("accept_above", options.accept_above or DECISIVE_SCORE, bool(options.accept_above)),
            *((name, value, False) for name, value in step.pipeline_defaults.items()),
        ]
    if isinstance(step, Imputer):
        return [("model_only", options.impute != "all", bool(options.impute))]
    if isinstance(step, OntologyImputer):
        return [("certain", True, options.impute in ("model", "none"))]
    return []
