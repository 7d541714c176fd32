"""Conversion of an OWL or SKOS ontology to the structure of a TOML knowledge file.

Concepts are grouped into levels by class or collection, or else by depth in the tree. A level
corresponds to a column, and a functional relation between two levels to a hierarchy.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, timedelta
from functools import cache
from graphlib import CycleError, TopologicalSorter
from itertools import chain
from math import inf, nextafter
from typing import Any

from pulcro.knowledge.concept_graph import (
    OWL,
    PARENT_PREDICATES,
    PULCRO,
    RDF,
    RDFS,
    SKOS,
    STANDARD_PREFIXES,
    XSD,
    ConceptGraph,
    is_custom_iri,
)
from pulcro.knowledge.hierarchies import make_cycle_error
from pulcro.knowledge.rdf_graph import INTEGER_DATATYPES, TripleIndex
from pulcro.knowledge.rdf_relations import extract_relations
from pulcro.runtime.notices import emit_notice

_TYPES = {
    **dict.fromkeys((*INTEGER_DATATYPES, "decimal", "double", "float"), "number"),
    **dict.fromkeys(("date", "dateTime", "dateTimeStamp"), "date"),
}
_DATATYPE_MINIMUMS = {"nonNegativeInteger": 0.0, "positiveInteger": 1.0}


def from_rdf(data: bytes) -> dict[str, Any]:
    graph = ConceptGraph(data)
    if graph.get_objects_by_subject(OWL + "imports"):
        emit_notice("The knowledge file imports other ontologies, which were not fetched.")
    columns: dict[str, dict[str, Any]] = defaultdict(dict)
    concept_classes = _classify_concepts(graph)
    levels = _assign_levels(graph, concept_classes)
    aliases = {
        subject: target for subject, target in graph.list_pairs(OWL + "sameAs") if target in levels
    }
    aliases |= {
        target: subject
        for subject, target in graph.list_pairs(OWL + "sameAs")
        if subject in levels and target not in levels
    }
    for node, level in levels.items():
        canonical = graph.get_labels(aliases.get(node, node))[0]
        columns[level].setdefault("synonyms", {}).setdefault(canonical, []).extend(
            graph.get_labels(node)
        )
    for node in aliases.keys() - levels.keys():
        canonical = graph.get_labels(aliases[node])[0]
        columns[levels[aliases[node]]]["synonyms"].setdefault(canonical, []).extend(
            graph.get_labels(node)
        )
    for node, settings in _iter_column_settings(graph):
        name, *other_names = graph.list_column_names(node)
        if settings or name in columns:
            columns[name] |= {"names": other_names, **settings}
    relations = _find_level_relations(graph, levels)
    # A subclass inherits its superclass names ("urban district" is a "district"), except those
    # shared by two related levels ("place" covers both district and province).
    superclasses = {
        graph.get_labels(class_iri)[0]: graph.list_superclasses(class_iri)
        for class_iri in dict.fromkeys(concept_classes.values())
    }
    lineages = {
        name: {name, *(graph.get_labels(item)[0] for item in ancestors)}
        for name, ancestors in superclasses.items()
    }
    shared_classes = {
        item
        for lower, upper in relations
        for item in lineages.get(lower, set()) & lineages.get(upper, set())
    }
    for name in superclasses.keys() & columns.keys():
        ancestor_labels = [
            labels
            for labels in map(graph.get_labels, superclasses[name])
            if labels[0] not in shared_classes
        ]
        columns[name]["names"] = [*columns[name].get("names", ()), *chain(*ancestor_labels)]
    hierarchies = []
    for (lower, upper), pairs in relations.items():
        members = defaultdict(list)
        for child, parent in pairs:
            members[graph.get_labels(parent)[0]].append(graph.get_labels(child)[0])
        hierarchies.append({"columns": [lower, upper], "members": {upper: members}})
    rules = [{"check": check} for _, check in graph.list_pairs(PULCRO + "check")]
    return {"columns": columns, "hierarchy": hierarchies, "rule": rules} | extract_relations(graph)


def _list_parent_edges(graph: ConceptGraph) -> list[tuple[str, str]]:
    pairs = [pair for predicate in PARENT_PREDICATES for pair in graph.list_pairs(predicate)]
    pairs += [(child, parent) for parent, child in graph.list_pairs(SKOS + "narrower")]
    named_pairs = (pair for pair in pairs if all(map(is_custom_iri, pair)))
    return [(child, parent) for child, parent in dict.fromkeys(named_pairs) if child != parent]


def _classify_concepts(graph: ConceptGraph) -> dict[str, str]:
    """Map each concept to its collection or its most specific class."""
    concept_classes = {node: group for group, node in graph.list_pairs(SKOS + "member")}
    for predicate in (SKOS + "memberList", OWL + "oneOf"):
        for class_iri, cells in graph.get_objects_by_subject(predicate).items():
            concept_classes |= (
                dict.fromkeys(graph.list_items(cells), class_iri) if ":" in class_iri else {}
            )
    get_depth = cache(lambda class_iri: len(graph.list_superclasses(class_iri)))
    for node, types in graph.get_objects_by_subject(RDF + "type").items():
        if named_types := list(filter(is_custom_iri, types)):
            concept_classes[node] = max(named_types, key=get_depth)
    # A class such as "term", whose members are each other's parents, is not a level.
    nested_classes = {
        concept_classes.get(lower)
        for lower, upper in _list_parent_edges(graph)
        if concept_classes.get(lower) == concept_classes.get(upper)
    }
    return {
        node: class_iri
        for node, class_iri in concept_classes.items()
        if class_iri not in nested_classes
    }


def _assign_levels(graph: ConceptGraph, concept_classes: dict[str, str]) -> dict[str, str]:
    """Map each concept to the name of its level."""
    levels = {node: graph.get_labels(class_iri)[0] for node, class_iri in concept_classes.items()}
    parents: dict[str, list[str]] = defaultdict(list)
    for child, parent in _list_parent_edges(graph):
        parents[child].append(parent)
    for node, class_iri in graph.list_pairs(RDF + "type"):
        if class_iri == SKOS + "Concept":
            parents.setdefault(node, [])
    try:
        order = list(TopologicalSorter(parents).static_order())
    except CycleError as error:
        raise make_cycle_error(
            graph.get_labels(node)[0] for node in reversed(error.args[1])
        ) from None
    positions: dict[str, tuple[str, int]] = {}  # each concept's scheme and depth
    schemes = {node: scheme for scheme, node in graph.list_pairs(SKOS + "hasTopConcept")}
    schemes |= dict(graph.list_pairs(SKOS + "inScheme") + graph.list_pairs(SKOS + "topConceptOf"))
    for pair in graph.implied_edges:  # two trees linked by a property are separate schemes
        if len(roots := {[node, *graph.list_superclasses(node)][-1] for node in pair}) == 2:
            schemes = {root: root for root in roots} | schemes
    for node in order:
        root_scheme = graph.get_labels(schemes[node])[0] if node in schemes else "concepts"
        parent_positions = (positions[parent] for parent in parents.get(node, ()))
        scheme, depth = max(
            parent_positions, key=lambda position: position[1], default=(root_scheme, 0)
        )
        positions[node] = scheme, depth + 1
    nested_schemes = {scheme for scheme, depth in positions.values() if depth > 1}
    classes = set(concept_classes.values())
    return {
        node: f"{scheme}, level {depth}" if scheme in nested_schemes else scheme
        for node, (scheme, depth) in positions.items()
        if node not in classes
    } | levels


def _find_level_relations(
    graph: ConceptGraph, levels: dict[str, str]
) -> dict[tuple[str, str], list[tuple[str, str]]]:
    """Return the (child, parent) concept pairs for each (lower, upper) pair of levels."""

    def group_by_levels(
        pairs: list[tuple[str, str]],
    ) -> dict[tuple[str, str], list[tuple[str, str]]]:
        groups = defaultdict(list)
        for item, target in dict.fromkeys(pairs):
            if item in levels and target in levels and levels[item] != levels[target]:
                groups[levels[item], levels[target]].append((item, target))
        return groups

    parent_relations = group_by_levels(_list_parent_edges(graph))
    custom_predicates = [
        predicate for predicate in graph.by_predicate if not predicate.startswith(STANDARD_PREFIXES)
    ]
    candidates = []
    for predicate in custom_predicates:
        is_functional = OWL + "FunctionalProperty" in graph.get_objects(predicate, RDF + "type")
        for (lower, upper), pairs in group_by_levels(graph.list_pairs(predicate)).items():
            inverse = [(target, item) for item, target in pairs]
            if is_functional or len(dict(pairs)) == len(pairs):
                candidates.append((lower, upper, pairs))
            elif len(dict(inverse)) == len(inverse):  # such as hasDistrict
                candidates.append((upper, lower, inverse))
    # Relations that would form a cycle of levels (locatedIn, hasCapital) yield to larger ones, and
    # a property is no hierarchy between levels that subclasses or broader concepts already link.
    relations: dict[tuple[str, str], list[tuple[str, str]]] = {}
    level_graph = TripleIndex[str]()
    parent_candidates = [(*key, pairs) for key, pairs in parent_relations.items()]
    for is_parent_edge, group in ((True, parent_candidates), (False, candidates)):
        for lower, upper, pairs in sorted(group, key=lambda item: -len(item[2])):
            is_linked = not is_parent_edge and upper in level_graph.list_reachable([lower], "is a")
            if not is_linked and lower not in level_graph.list_reachable([upper], "under"):
                relations.setdefault((lower, upper), pairs)
                for predicate in ("under", "is a") if is_parent_edge else ("under",):
                    level_graph.add_triple(lower, predicate, upper)
    return relations


def _iter_column_settings(graph: ConceptGraph) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each class, collection or property with its column settings."""
    described_types = (OWL + "Class", RDFS + "Class", OWL + "DatatypeProperty", SKOS + "Collection")
    nodes = [
        node for node, class_iri in graph.list_pairs(RDF + "type") if class_iri in described_types
    ]
    nodes += [
        node
        for local_name in ("unit", "role", "missing")
        for node in graph.get_objects_by_subject(PULCRO + local_name)
    ]
    # A restriction on the property's entire domain applies to every row.
    restricted_ranges = defaultdict(list)
    for class_iri, relation, datatype in graph.list_restrictions("allValuesFrom"):
        if class_iri in graph.get_objects(relation, RDFS + "domain"):
            restricted_ranges[relation].append(datatype)
    for node in (node for node in dict.fromkeys(nodes) if ":" in node):
        settings: dict[str, Any] = {
            local_name: value
            for local_name in ("unit", "role")
            for value in graph.get_objects(node, PULCRO + local_name)
        }
        if codes := graph.get_objects(node, PULCRO + "missing"):
            settings["missing"] = codes
        ranges = _expand_ranges(
            graph, [*graph.get_objects(node, RDFS + "range"), *restricted_ranges[node]]
        )
        for datatype_node in (*_expand_ranges(graph, [node]), *ranges):
            if members := graph.list_items(graph.get_objects(datatype_node, OWL + "oneOf")):
                settings["levels"] = [
                    member if member in graph.literals else graph.get_labels(member)[0]
                    for member in members
                ]
        for local_name, value in (
            limit for datatype_node in ranges for limit in _iter_limits(graph, datatype_node)
        ):
            select_tighter = {"minimum": max, "maximum": min}.get(local_name)
            is_same_type = type(settings.get(local_name)) is type(value)
            settings[local_name] = (
                select_tighter(settings[local_name], value)
                if select_tighter and is_same_type
                else value
            )
        yield node, settings


def _expand_ranges(graph: ConceptGraph, ranges: list[str]) -> list[str]:
    """Return `ranges` and, transitively, all ranges that constrain their values."""
    visited: dict[str, None] = {}
    while ranges := [datatype for datatype in ranges if datatype not in visited]:
        visited |= dict.fromkeys(ranges)
        ranges = [
            component
            for datatype in ranges
            for component in (
                *graph.get_objects(datatype, OWL + "equivalentClass"),
                *graph.get_objects(datatype, OWL + "onDatatype"),
                *graph.list_items(graph.get_objects(datatype, OWL + "intersectionOf")),
            )
        ]
    return list(visited)


def _iter_limits(graph: ConceptGraph, datatype: str) -> Iterator[tuple[str, Any]]:
    if (base := datatype.removeprefix(XSD)) in _TYPES:
        yield "type", _TYPES[base]
    if base in _DATATYPE_MINIMUMS:
        yield "minimum", _DATATYPE_MINIMUMS[base]
    for facet in graph.list_items(graph.get_objects(datatype, OWL + "withRestrictions")):
        for prefix, direction in (("min", 1), ("max", -1)):
            for suffix, step in (("Inclusive", 0), ("Exclusive", direction)):
                for text in graph.get_objects(facet, f"{XSD}{prefix}{suffix}"):
                    yield f"{prefix}imum", _parse_bound(text, step)


def _parse_bound(text: str, step: int) -> float | date | str:
    """Parse a limit. An exclusive one moves by the smallest increment in the direction `step`."""
    with suppress(ValueError):
        return nextafter(float(text), step * inf) if step else float(text)
    # exclude a day only if all of it is excluded
    with suppress(ValueError, OverflowError):
        is_full_day = "T" not in text or (step < 0 and "T00:00:00" in text)
        return date.fromisoformat(text[:10]) + timedelta(step * is_full_day)
    return text
