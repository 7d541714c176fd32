"""Binding the declarations of a knowledge file to a table's columns."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import date

import polars as pl

from pulcro.core.columns import CATEGORIES, ColumnKind
from pulcro.core.knowledge import ColumnKnowledge, HierarchyLink, Knowledge, Rule
from pulcro.core.table import Table
from pulcro.errors import PulcroError, format_names, suggest_name
from pulcro.knowledge.expressions import Formula
from pulcro.knowledge.hierarchies import build_links
from pulcro.knowledge.name_matching import match_name, normalize_category, normalize_name
from pulcro.knowledge.ontology_filter import filter_ontology
from pulcro.knowledge.schema import ColumnSpec, KnowledgeDocument, OntologyDocument, RuleSpec
from pulcro.runtime.notices import emit_notice
from pulcro.tables.raw_table import RawTable
from pulcro.tables.type_inference.declared_types import apply_kinds


def attach_knowledge(table: Table, raw_table: RawTable, document: KnowledgeDocument) -> Table:
    """Return `table` with the knowledge in `document`, and its declared or implied types."""
    column_names = _match_columns(document, table)
    if isinstance(document, OntologyDocument):
        document = filter_ontology(document, table, column_names)
        column_names = column_names | {name: name for name in column_names.values()}
    specs = {
        column_names[name]: spec for name, spec in document.columns.items() if name in column_names
    }
    variants = {name: _CategoryVariants(name) for name in table.columns}
    for name, spec in document.columns.items():
        column_name = column_names.get(name, name)
        variants.setdefault(column_name, _CategoryVariants(column_name)).add_spec(spec)
    links = build_links(
        document.hierarchy,
        lambda name: column_names.get(name, name),
        lambda name, value: variants.setdefault(name, _CategoryVariants(name)).get_canonical(value),
    )
    links = _filter_connected_links(links, table, strict=not isinstance(document, OntologyDocument))
    linked_names = [
        name for link in links for name in (link.child, link.parent) if name in table.columns
    ]
    column_knowledge = {
        name: _build_column_knowledge(
            name, specs.get(name, ColumnSpec()), variants[name], name in linked_names
        )
        for name in dict.fromkeys([*specs, *linked_names])
    }
    table = apply_kinds(
        table, raw_table, {name: item.kind for name, item in column_knowledge.items() if item.kind}
    )
    for name, spec in specs.items():
        _check_type(table, name, spec)
    rule_specs = [*_make_date_rules(specs), *document.rule]
    rules = tuple(_bind_rule(item, table, column_names, column_knowledge) for item in rule_specs)
    return replace(table, knowledge=Knowledge(column_knowledge, links, rules))


def _match_columns(document: KnowledgeDocument, table: Table) -> dict[str, str]:
    """Map each column name in `document` to the matching column of `table`, if any."""
    hierarchy_levels = [name for hierarchy in document.hierarchy for name in hierarchy.columns]
    column_names: dict[str, str] = {}
    for name in dict.fromkeys([*document.columns, *hierarchy_levels]):
        aliases = document.columns[name].names if name in document.columns else ()
        if match := match_name([name, *aliases], table.columns):
            column_names[name] = match
        elif name not in hierarchy_levels and not isinstance(document, OntologyDocument):
            raise _make_unknown_column_error(name, table.columns)
    if isinstance(document, OntologyDocument):
        column_names |= _match_by_values(document, table, column_names)
        if not (column_names or document.rule or _names_any_column(document, table)):
            raise PulcroError(
                "None of its classes, properties or concepts matches a column or its values. "
                "Give one the label of a column."
            )
        return column_names
    declared_names: dict[str, str] = {}
    for name in document.columns.keys() & column_names.keys():
        if (other_name := declared_names.setdefault(column_names[name], name)) != name:
            conflict_text = format_names(sorted([name, other_name]))
            raise PulcroError(
                f'There is a conflict: {conflict_text} are both "{column_names[name]}". Keep one.'
            )
    return column_names


def _names_any_column(ontology: OntologyDocument, table: Table) -> bool:
    """Return whether a concept of the ontology's relations has the name of a column."""
    labels = (label for labels in ontology.labels.values() for label in labels)
    return not set(map(normalize_name, table.columns)).isdisjoint(map(normalize_name, labels))


def _make_unknown_column_error(name: str, names: Collection[str]) -> PulcroError:
    return PulcroError(f'The table has no column "{name}". {suggest_name(name, names)}')


def _match_by_values(
    document: KnowledgeDocument, table: Table, column_names: Mapping[str, str]
) -> dict[str, str]:
    """Match each concept level to the column where its labels cover most cells, and over half."""
    unmatched_labels = {
        name: {
            normalize_category(label)
            for pair in spec.synonyms.items()
            for label in (pair[0], *pair[1])
        }
        for name, spec in document.columns.items()
        if name not in column_names
    }
    coverages = []
    for column in set(table.get_feature_names(CATEGORIES)) - set(column_names.values()):
        counts = table[column].drop_nulls().rename("level").value_counts().rows()
        counts = [(normalize_category(category), count) for category, count in counts]
        for name, labels in unmatched_labels.items():
            matched_count = sum(count for category, count in counts if category in labels)
            coverages.append((-matched_count / max(table[column].count(), 1), name, column))
    matches: dict[str, str] = {}
    for negated_coverage, name, column in sorted(coverages):
        if -negated_coverage > 0.5 and name not in matches and column not in matches.values():
            matches[name] = column
            emit_notice(
                f'The concepts of "{name}" were matched to the column "{column}" by its values.'
            )
    return matches


@dataclass
class _CategoryVariants:
    column: str
    canonical_by_variant: dict[str, str] = field(default_factory=dict)  # keys are normalized
    categories: tuple[str, ...] = ()

    def add_spec(self, spec: ColumnSpec) -> None:
        self.categories, valid_categories = spec.levels, set(map(normalize_category, spec.levels))
        for category in spec.levels:
            self._add_variant(category, category)
        for category, synonyms in spec.synonyms.items():
            if valid_categories and normalize_category(category) not in valid_categories:
                raise PulcroError(
                    f'There is a conflict: "{category}" has synonyms, but is not a category of '
                    f'"{self.column}". {suggest_name(category, spec.levels)}'
                )
            if spec.levels:
                category = self.canonical_by_variant.get(normalize_category(category), category)
            for variant in (category, *synonyms):
                self._add_variant(variant, category)
        for code in spec.missing:
            if normalize_category(code) in self.canonical_by_variant:
                raise PulcroError(
                    f'There is a conflict: in "{self.column}", "{code}" is both a category and a '
                    "code for a missing value. Keep one."
                )

    def _add_variant(self, variant: str, category: str) -> None:
        if (
            existing := self.canonical_by_variant.setdefault(normalize_category(variant), category)
        ) != category:
            raise PulcroError(
                f'There is a conflict: in "{self.column}", "{variant}" stands for both '
                f'"{existing}" and "{category}". Keep one.'
            )

    def get_canonical(self, value: str) -> str:
        if self.categories and normalize_category(value) not in self.canonical_by_variant:
            raise PulcroError(
                f'There is a conflict: "{value}" is in a hierarchy, but is not a category of '
                f'"{self.column}". {suggest_name(value, self.categories)}'
            )
        return self.canonical_by_variant.setdefault(normalize_category(value), value)


def _filter_connected_links(
    links: tuple[HierarchyLink, ...], table: Table, strict: bool
) -> tuple[HierarchyLink, ...]:
    """Return the links connected to a column. A level without a column must list members."""
    connected_names = set(table.columns)
    while new_names := {
        name
        for link in links
        if link.parents and connected_names & {link.child, link.parent}
        for name in {link.child, link.parent} - connected_names
    }:
        connected_names |= new_names
    for link in links:
        for name in (link.child, link.parent):
            if strict and name not in (connected_names if link.parents else table.columns):
                raise _make_unknown_column_error(name, table.columns)
    return tuple(link for link in links if {link.child, link.parent} <= connected_names)


def _build_column_knowledge(
    name: str, spec: ColumnSpec, variants: _CategoryVariants, is_linked: bool
) -> ColumnKnowledge:
    low, high = (
        bound if isinstance(bound, float) else None for bound in (spec.minimum, spec.maximum)
    )
    bounds = [bound for bound in (spec.minimum, spec.maximum) if bound is not None]
    if len({type(bound) for bound in bounds}) > 1 or bounds != sorted(bounds):
        raise PulcroError(
            f'There is a conflict: "{name}" cannot lie between {bounds[0]} and {bounds[1]}. '
            "Correct its minimum or its maximum."
        )
    categories = pl.Series(list(variants.canonical_by_variant.values()), dtype=pl.String)
    is_categorical = is_linked or categories.cast(pl.Float64, strict=False).has_nulls()
    implied_kind = (
        ColumnKind.CATEGORY
        if is_categorical
        else ColumnKind.NUMBER
        if {low, high} != {None}
        else None
    )
    return ColumnKnowledge(
        role=spec.role,
        kind=spec.type or implied_kind,
        unit=spec.unit,
        minimum=low,
        maximum=high,
        categories=spec.levels,
        synonyms=variants.canonical_by_variant,
        missing_markers=spec.missing,
        trust=spec.trust,
    )


def _check_type(table: Table, name: str, spec: ColumnSpec) -> None:
    kind = table.columns[name].kind
    for bound in (spec.minimum, spec.maximum):
        if bound is not None and kind is not (
            ColumnKind.DATE if isinstance(bound, date) else ColumnKind.NUMBER
        ):
            raise PulcroError(
                f'There is a conflict: "{name}" is a {kind} column, so {bound} cannot limit it. '
                "Correct the limit or the type."
            )
    unparsed = table.unparsed.get(name)
    if (
        unparsed is not None
        and not table[name].count()
        and not unparsed.str.contains("[0-9]").any()
    ):
        raise PulcroError(
            f'"{name}" is declared as a {kind} column, but holds "{unparsed.drop_nulls()[0]}" and '
            "similar values. Correct its type or its limits."
        )


def _make_date_rules(columns: Mapping[str, ColumnSpec]) -> Iterator[RuleSpec]:
    for name, spec in columns.items():
        if isinstance(spec.minimum, date):
            yield RuleSpec(check=f'`{name}` >= "{spec.minimum}"')
        if isinstance(spec.maximum, date):
            yield RuleSpec(check=f'`{name}` <= "{spec.maximum}"')


def _bind_rule(
    spec: RuleSpec,
    table: Table,
    column_names: Mapping[str, str],
    column_knowledge: Mapping[str, ColumnKnowledge],
) -> Rule:
    def resolve_column(name: str) -> str:
        if match := column_names.get(name) or match_name([name], table.columns):
            return match
        raise PulcroError(
            f'{_make_unknown_column_error(name, table.columns)} It is in the rule "{spec.check}".'
        )

    formula = Formula.from_text(spec.check)
    columns = {name: resolve_column(name) for name in formula.names}
    if not columns:
        raise PulcroError(
            f'The rule "{spec.check}" names no column. Put backticks, not quotes, around a name.'
        )
    blamed_columns = tuple(
        map(resolve_column, formula.names[:1] if spec.blame is None else spec.blame)
    )
    for name in set(blamed_columns) - set(columns.values()):
        raise PulcroError(f'The rule "{spec.check}" blames "{name}", but does not name it.')
    for name, value in formula.iter_compared_values():
        knowledge = column_knowledge.get(columns[name], ColumnKnowledge())
        category = knowledge.synonyms.get(normalize_category(value))
        is_unknown = (
            category is None and knowledge.categories and knowledge.kind is ColumnKind.CATEGORY
        )
        # No cell can equal an unknown category, or a synonym that the repair replaces.
        if is_unknown or normalize_category(category or value) != normalize_category(value):
            hint = f'Write "{category}".' if category else suggest_name(value, knowledge.categories)
            raise PulcroError(
                f'In the rule "{spec.check}", "{value}" is not a category of '
                f'"{columns[name]}". {hint}'
            )
    formula.evaluate_rows(table.take(table.ids[:1]), columns, "condition")  # fail early
    return Rule(spec.check, blamed_columns, spec.tolerance, columns)
