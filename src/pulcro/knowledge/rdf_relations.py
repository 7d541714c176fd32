"""The statements of an ontology that relate two concepts, as the `relation` entries of TOML."""

from collections.abc import Iterator
from functools import cache
from typing import Any

from pulcro.knowledge.concept_graph import OWL, RDF, RDFS, SKOS, ConceptGraph, is_custom_iri

# The phrase for each standard predicate, and whether its object is the more general concept.
_STANDARD_RELATIONS = {
    RDFS + "subClassOf": ("is a kind of", True),
    RDFS + "subPropertyOf": ("is a kind of", True),
    RDF + "type": ("is an instance of", True),
    SKOS + "broader": ("is a kind of", True),
    SKOS + "broaderTransitive": ("is a kind of", True),
    SKOS + "related": ("is related to", False),
    SKOS + "exactMatch": ("is the same as", False),
    OWL + "equivalentClass": ("is the same as", False),
    OWL + "equivalentProperty": ("is the same as", False),
    OWL + "sameAs": ("is the same as", False),
}


def extract_relations(graph: ConceptGraph) -> dict[str, Any]:
    """Return the `relation` and `labels` fields of an `OntologyDocument`."""
    list_names = cache(graph.list_column_names)
    statements = [
        (subject, phrase, value, generalizes)
        for subject, phrase, value, generalizes in dict.fromkeys(_iter_statements(graph))
        if all(is_custom_iri(node) and list_names(node)[0] for node in (subject, value))
        if value not in graph.literals
    ]
    nodes = dict.fromkeys(node for subject, _, value, _ in statements for node in (subject, value))
    return {
        "relation": [
            {
                "subject": list_names(subject)[0],
                "predicate": phrase,
                "object": list_names(value)[0],
                "generalizes": generalizes,
            }
            for subject, phrase, value, generalizes in statements
        ],
        "labels": {list_names(node)[0]: list_names(node) for node in nodes},
    }


def _iter_statements(graph: ConceptGraph) -> Iterator[tuple[str, str, str, bool]]:
    """Yield (subject, phrase, object, generalizes), with the ontology's own properties first."""

    @cache
    def get_phrase(predicate: str) -> str:
        label = graph.get_labels(predicate)[0]
        return label if graph.get_objects(predicate, RDFS + "label") else label.lower()

    for predicate in filter(is_custom_iri, graph.by_predicate):
        if OWL + "AnnotationProperty" not in graph.get_objects(predicate, RDF + "type"):
            for subject, value in graph.list_pairs(predicate):
                yield subject, get_phrase(predicate), value, False
    for subject, predicate, value in graph.list_restrictions("allValuesFrom"):
        yield subject, get_phrase(predicate), value, False
    for predicate, domain in graph.list_pairs(RDFS + "domain"):
        for value in graph.get_objects(predicate, RDFS + "range"):
            yield domain, get_phrase(predicate), value, False
        yield predicate, "is a property of", domain, True
    for predicate, (phrase, generalizes) in _STANDARD_RELATIONS.items():
        for subject, value in graph.list_pairs(predicate):
            yield subject, phrase, value, generalizes
    for parent, child in graph.list_pairs(SKOS + "narrower"):
        yield child, "is a kind of", parent, True
