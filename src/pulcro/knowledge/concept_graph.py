"""The triples of a domain ontology, with the labels and the superclasses of its concepts."""

import re
from urllib.parse import unquote

from pyoxigraph import Literal

from pulcro.knowledge.rdf_graph import TripleIndex, parse_quads

RDF = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
RDFS = "http://www.w3.org/2000/01/rdf-schema#"
OWL = "http://www.w3.org/2002/07/owl#"
SKOS = "http://www.w3.org/2004/02/skos/core#"
XL = "http://www.w3.org/2008/05/skos-xl#"
XSD = "http://www.w3.org/2001/XMLSchema#"
PULCRO = "urn:pulcro:knowledge#"  # settings that OWL cannot express

STANDARD_PREFIXES = (RDF, RDFS, OWL, SKOS, XL, XSD, PULCRO)
PARENT_PREDICATES = (SKOS + "broader", SKOS + "broaderTransitive", RDFS + "subClassOf")
_LABEL_PREDICATES = (SKOS + "prefLabel", RDFS + "label", SKOS + "altLabel", SKOS + "hiddenLabel")
_HAS_PREFIX = re.compile(r"^has(?:[ _]|(?=[A-Z]))")  # hasAge is the column "age"
_WORD_BREAK = re.compile(r"(?<=[a-z]{2})(?=[A-Z][a-z])")
_ANY_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])")


def is_custom_iri(node: str) -> bool:
    return ":" in node and not node.startswith(STANDARD_PREFIXES)


class ConceptGraph(TripleIndex[str]):
    def __init__(self, data: bytes) -> None:
        super().__init__()
        quads = parse_quads(data)
        self.literals = {quad.object.value for quad in quads if isinstance(quad.object, Literal)}
        # English and untagged labels sort first, and so become the canonical label.
        quads.sort(key=lambda quad: (getattr(quad.object, "language", None) or "en")[:2] != "en")
        for quad in quads:
            subject, predicate, value = (getattr(term, "value", "") for term in quad.triple)
            if isinstance(quad.object, Literal) and not predicate.startswith(STANDARD_PREFIXES):
                continue
            self.add_triple(subject, predicate, value)
        # SKOS-XL stores each label as a node. The `literalForm` subjects are in label order.
        ranks = {
            label: rank
            for rank, label in enumerate(self.get_objects_by_subject(XL + "literalForm"))
        }
        for local_name in ("prefLabel", "altLabel", "hiddenLabel"):
            for node, label in sorted(
                self.list_pairs(XL + local_name), key=lambda pair: ranks.get(pair[1], 0)
            ):
                for text in self.get_objects(label, XL + "literalForm"):
                    self.add_triple(node, SKOS + local_name, text)
        # Treat "Ban Pong subClassOf locatedIn some Ratchaburi" as an assertion.
        self.implied_edges: list[tuple[str, str]] = []
        for local_name in ("someValuesFrom", "hasValue"):
            for node, relation, value in self.list_restrictions(local_name):
                self.add_triple(node, relation, value)
                self.implied_edges.append((node, value))

    def list_restrictions(self, local_name: str) -> list[tuple[str, str, str]]:
        """Return (class or individual, property, value or range) for each restriction."""
        return [
            (node, relation, value)
            for node, restriction in self.list_pairs(RDFS + "subClassOf")
            + self.list_pairs(RDF + "type")
            for relation in self.get_objects(restriction, OWL + "onProperty")
            for value in self.get_objects(restriction, OWL + local_name)
        ]

    def list_superclasses(self, class_iri: str) -> list[str]:
        """Return the named superclasses of `class_iri`, nearest first."""
        return list(
            filter(is_custom_iri, self.list_reachable([class_iri], RDFS + "subClassOf")[1:])
        )

    def get_labels(self, node: str) -> list[str]:
        """Return the labels of `node`, canonical label first."""
        preferred_labels = [
            label
            for predicate in _LABEL_PREDICATES[:2]
            for label in self.get_objects(node, predicate)
        ]
        alternative_labels = [
            label
            for predicate in _LABEL_PREDICATES[2:]
            for label in self.get_objects(node, predicate)
        ]
        if not preferred_labels:  # BanPong is Ban Pong, but McDonald stays
            local_name = unquote(re.split("[#/:]", node)[-1]).replace("_", " ")
            preferred_labels = [
                _WORD_BREAK.sub(" ", local_name),
                local_name,
                _ANY_BREAK.sub(" ", local_name),
            ]
        return list(
            dict.fromkeys(
                [*preferred_labels, *alternative_labels, *self.get_objects(node, SKOS + "notation")]
            )
        )

    def list_column_names(self, node: str) -> list[str]:
        """Return the names that a column for `node` may have, canonical label first."""
        labels = self.get_labels(node)
        return [*labels, *(_HAS_PREFIX.sub("", label) for label in labels)]

    def list_items(self, cells: list[str]) -> list[str]:
        """Return the members of the RDF lists that start at `cells`."""
        cells = self.list_reachable(cells, RDF + "rest")
        return [first for cell in cells for first in self.get_objects(cell, RDF + "first")]
