"""Filtering an ontology to the part that applies to one table.

An ontology serves many tables, and a thesaurus may give a label two meanings or two parents. That
is a conflict only if the table contains the label.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from pulcro.core.table import Table
from pulcro.errors import PulcroError, format_names
from pulcro.knowledge.expressions import Formula
from pulcro.knowledge.name_matching import match_name, normalize_category
from pulcro.knowledge.schema import ColumnSpec, HierarchySpec, OntologyDocument, RuleSpec
from pulcro.runtime.notices import emit_notice


def filter_ontology(
    ontology: OntologyDocument, table: Table, column_names: Mapping[str, str]
) -> OntologyDocument:
    """Return `ontology` keyed by column name, without conflicts that affect no cell."""
    specs = defaultdict(list)
    for name, spec in ontology.columns.items():
        specs[column_names.get(name, name)].append(spec)
    columns = {name: _merge_specs(name, column_specs) for name, column_specs in specs.items()}
    cell_values = {
        name: set(map(normalize_category, table.get_strings(name).drop_nulls().unique()))
        if name in table.columns
        else set()
        for name in columns
    }
    used_concepts = {
        name: _find_used_concepts(spec, cell_values[name]) for name, spec in columns.items()
    }
    parents: dict[tuple[str, str], dict[str, dict[str, str]]] = defaultdict(dict)
    for hierarchy in ontology.hierarchy:
        lower, upper = (column_names.get(name, name) for name in hierarchy.columns)
        for value, members in hierarchy.members[hierarchy.columns[1]].items():
            for member in members if lower != upper else ():
                parents[lower, upper].setdefault(normalize_category(member), {})[value] = member
    return ontology.model_copy(
        update={
            "columns": {
                name: _drop_ambiguous_labels(spec, cell_values[name])
                for name, spec in columns.items()
            },
            "hierarchy": [
                _build_hierarchy(*pair, parents_by_label, used_concepts[pair[0]])
                for pair, parents_by_label in parents.items()
            ],
            "rule": [rule for rule in ontology.rule if _is_applicable(rule, table, column_names)],
        }
    )


def _merge_specs(name: str, specs: Sequence[ColumnSpec]) -> ColumnSpec:
    """Merge the `specs` of one column, which may come from a class, subclasses and a property."""
    synonyms, canonical = defaultdict[str, list[str]](list), dict[str, str]()
    for category, aliases in (pair for spec in specs for pair in spec.synonyms.items()):
        synonyms[canonical.setdefault(normalize_category(category), category)] += aliases
    fields: dict[str, Any] = {"synonyms": synonyms}
    for field in ("levels", "missing"):
        fields[field] = tuple(
            dict.fromkeys(value for spec in specs for value in getattr(spec, field))
        )
    # a subclass's enumeration is not exhaustive for the column
    if fields["levels"] and len(specs) > 1:
        is_closed = all(spec.levels or not spec.synonyms for spec in specs)
        fields["levels"] = fields["levels"] if is_closed else (*fields["levels"], *synonyms)
    for field in ("role", "type", "unit", "minimum", "maximum"):
        if len(values := {getattr(spec, field) for spec in specs} - {None}) > 1:
            conflict_text = format_names(sorted(map(str, values)))
            raise PulcroError(
                f'There is a conflict: "{name}" has the {field} {conflict_text}. Keep one.'
            )
        fields[field] = next(iter(values), None)
    return ColumnSpec.model_construct(**fields)


def _find_used_concepts(spec: ColumnSpec, cell_values: set[str]) -> set[str]:
    """Return the concepts that have any label in `cell_values`."""
    return {
        normalize_category(category)
        for category, aliases in spec.synonyms.items()
        if not cell_values.isdisjoint(map(normalize_category, (category, *aliases)))
    }


def _drop_ambiguous_labels(spec: ColumnSpec, cell_values: set[str]) -> ColumnSpec:
    categories_by_label = defaultdict(set)
    for category, aliases in spec.synonyms.items():
        for variant in (category, *aliases):
            categories_by_label[normalize_category(variant)].add(category)
    unused_labels = {
        label for label, categories in categories_by_label.items() if len(categories) > 1
    } - cell_values
    if not unused_labels:
        return spec
    synonyms = {
        category: [alias for alias in aliases if normalize_category(alias) not in unused_labels]
        for category, aliases in spec.synonyms.items()
    }
    return spec.model_copy(update={"synonyms": synonyms})


def _build_hierarchy(
    lower: str, upper: str, parents: Mapping[str, Mapping[str, str]], used_concepts: set[str]
) -> HierarchySpec:
    members = defaultdict(list)
    for label, candidates in parents.items():
        for value, member in (
            candidates.items() if len(candidates) == 1 or label in used_concepts else ()
        ):
            members[value].append(member)
    return HierarchySpec.model_validate({"columns": (lower, upper), "members": {upper: members}})


def _is_applicable(rule: RuleSpec, table: Table, column_names: Mapping[str, str]) -> bool:
    for name in Formula.from_text(rule.check).names:
        if name not in column_names and not match_name([name], table.columns):
            emit_notice(f'The rule "{rule.check}" was skipped, as there is no column "{name}".')
            return False
    return True
