"""Reading OWL files, and the semantics of the supported axioms.

Unsupported axioms raise an error, because ignoring one would give different conclusions than a
complete reasoner.
"""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import cast

from pyoxigraph import Literal, NamedNode, Triple

from pulcro.advice.namespaces import (
    CASE,
    DATA,
    METHOD,
    NUMERIC_DATATYPES,
    OWL,
    PULCRO,
    RDF,
    RDFS,
    SWRL,
    XSD,
    Statement,
    Term,
    get_local_name,
)
from pulcro.errors import PulcroError
from pulcro.knowledge.rdf_graph import INTEGER_DATATYPES, TripleIndex, parse_quads

DECLARATIONS = {OWL.Class, OWL.ObjectProperty, OWL.DatatypeProperty, OWL.AnnotationProperty}
IGNORED_TYPES = {OWL.Ontology, OWL.NamedIndividual, OWL.Thing, OWL.Axiom, RDF.List, RDFS.Datatype}
IGNORED_PREDICATES = {
    *(RDFS[name] for name in ("label", "comment", "seeAlso", "isDefinedBy")),
    *(OWL.versionInfo, OWL.versionIRI, OWL.priorVersion, OWL.deprecated, RDF.first, RDF.rest),
    *(OWL.annotatedSource, OWL.annotatedProperty, OWL.annotatedTarget),
}
PREDECLARED_TERMS = {OWL.Thing, *IGNORED_PREDICATES}
DATATYPES = {*NUMERIC_DATATYPES, XSD.boolean, XSD.string}
# Editors choose among these for a typed number. Rules compare only the values.
BASE_DATATYPES: dict[Term, NamedNode] = {
    **{XSD[name]: XSD.integer for name in INTEGER_DATATYPES},
    XSD.float: XSD.double,
}
# Protégé writes these (predicate, object) pairs, which hold for every subject.
TAUTOLOGIES = {
    *((predicate, OWL.Thing) for predicate in (RDFS.subClassOf, RDFS.domain, RDFS.range)),
    (RDFS.range, RDFS.Literal),
    (RDFS.subPropertyOf, OWL.topObjectProperty),
    (RDFS.subPropertyOf, OWL.topDataProperty),
}
MAX_BYTES = 20_000_000
ONTOLOGY_IRI = NamedNode(PULCRO.prefix.rstrip("#"))


def read_triples(path: Path) -> list[tuple[Term, NamedNode, Term]]:
    """Return the triples in `path`, excluding the table, the methods and the cases of an export."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise PulcroError("It is over 20 MB.")
        quads = parse_quads(path.read_bytes())
        if any(isinstance(quad.object, Triple) for quad in quads):
            raise PulcroError("It has RDF 1.2 triple terms, which OWL does not define.")
    except (OSError, PulcroError) as error:
        cause = f"{error.strerror}." if isinstance(error, OSError) else error
        raise PulcroError(f'The ontology "{path}" cannot be read. {cause}') from None
    return [
        (cast(Term, quad.subject), quad.predicate, _to_base_datatype(cast(Term, quad.object)))
        for quad in quads
        if not quad.subject.value.startswith((CASE.prefix, DATA.prefix, METHOD.prefix))  # type: ignore[union-attr]
        if (quad.predicate, quad.object) != (OWL.imports, ONTOLOGY_IRI)
        if (quad.predicate, quad.object) not in TAUTOLOGIES
        if not (quad.object in DECLARATIONS and quad.subject in PREDECLARED_TERMS)
    ]


def _to_base_datatype(term: Term) -> Term:
    """Replace a derived numeric datatype, as a range or in a literal, with its base type."""
    if isinstance(term, Literal) and term.datatype in BASE_DATATYPES:
        return Literal(term.value, datatype=BASE_DATATYPES[term.datatype])
    # A narrower range, such as xsd:positiveInteger, is a constraint that no rule would enforce.
    return BASE_DATATYPES[term] if term in (XSD.int, XSD.long, XSD.float) else term


class OwlGraph(TripleIndex[Term]):
    """The triples of an ontology, in file order."""

    def __init__(self, triples: Sequence[tuple[Term, NamedNode, Term]]) -> None:
        super().__init__()
        self.triples = list(dict.fromkeys(triples))
        for triple in self.triples:
            self.add_triple(*triple)
        self.assertions = [*self._iter_assertions()]

    def get_single_object(self, subject: Term, predicate: NamedNode) -> Term:
        values = set(self.get_objects(subject, predicate))
        if len(values) != 1:
            raise PulcroError(
                f'"{self.get_label(subject)}" has {len(values)} values for '
                f'"{get_local_name(predicate)}" in the ontology. Give it exactly one.'
            )
        return values.pop()

    def get_annotation(self, subject: Term, predicate: NamedNode) -> str:
        """Return an annotation with its whitespace collapsed, or "" if there is none."""
        return " ".join(
            " ".join(term.value for term in self.get_objects(subject, predicate)[:1]).split()
        )

    def get_label(self, subject: Term) -> str:
        return self.get_annotation(subject, RDFS.label) or get_local_name(subject)

    def get_integer(self, subject: Term, predicate: NamedNode) -> int:
        value = self.get_single_object(subject, predicate).value
        if not value.removeprefix("-").isdecimal():
            raise PulcroError(
                f'The {get_local_name(predicate)} of "{self.get_label(subject)}" is "{value}" in '
                "the ontology. Make it an integer."
            )
        return int(value)

    def list_items(self, cell: Term) -> list[Term]:
        """Return the members of the RDF list that starts at `cell`."""
        members: dict[Term, Term] = {}
        while cell != RDF.nil:
            if cell in members:
                raise PulcroError("A list in the ontology is circular. Write it as ( a b c ).")
            members[cell] = self.get_single_object(cell, RDF.first)
            cell = self.get_single_object(cell, RDF.rest)
        return list(members.values())

    def has_type(self, subject: Term, class_node: NamedNode) -> bool:
        return class_node in self.get_objects(subject, RDF.type)

    def list_superclasses(self, class_node: Term) -> list[Term]:
        """Return `class_node` and all its superclasses, nearest first."""
        return self.list_reachable([class_node], RDFS.subClassOf)

    def iter_entailments(self, statement: Statement) -> Iterator[Statement]:
        """Yield the types that subclass, domain and range axioms entail in one step."""
        subject, predicate, value = statement
        if predicate == RDF.type:
            yield from (
                (subject, RDF.type, node) for node in self.get_objects(value, RDFS.subClassOf)
            )
            return
        yield from ((subject, RDF.type, node) for node in self.get_objects(predicate, RDFS.domain))
        if isinstance(value, NamedNode):
            yield from ((value, RDF.type, node) for node in self.get_objects(predicate, RDFS.range))

    def accepts_value(self, predicate: NamedNode, value: Term) -> bool:
        """Return whether `predicate` is a declared property whose range includes `value`."""
        if isinstance(value, Literal):
            return self.has_type(predicate, OWL.DatatypeProperty) and all(
                value.datatype == datatype for datatype in self.get_objects(predicate, RDFS.range)
            )
        return isinstance(value, NamedNode) and self.has_type(predicate, OWL.ObjectProperty)

    def _iter_assertions(self) -> Iterator[Statement]:
        """Yield the statements about individuals, and raise on any unsupported axiom."""
        for subject, properties in self.by_subject.items():
            for predicate, values in properties.items():
                assert isinstance(predicate, NamedNode)
                for value in values:
                    if self._is_assertion(predicate, value) and isinstance(subject, NamedNode):
                        yield subject, predicate, value
                    elif not self._is_supported(subject, predicate, value):
                        raise PulcroError(
                            f'The ontology states "{get_local_name(subject)} '
                            f'{get_local_name(predicate)} {get_local_name(value)}", which is not '
                            "supported. Keep to one file of declared, named classes, properties "
                            "and individuals, with subclasses, domains, ranges and SWRL rules."
                        )

    def _is_assertion(self, predicate: NamedNode, value: Term) -> bool:
        if predicate == RDF.type:
            return self.has_type(value, OWL.Class)
        return self.accepts_value(predicate, value)

    def _is_supported(self, subject: Term, predicate: NamedNode, value: Term) -> bool:
        match get_local_name(predicate) if _is_standard(predicate) else None:
            case "type" if value in DECLARATIONS:
                return isinstance(subject, NamedNode) and not _is_standard(subject)
            case "type":  # rules are validated when they are parsed
                return value in IGNORED_TYPES or value.value.startswith(SWRL.prefix)
            case "subClassOf":
                return self.has_type(subject, OWL.Class) and self.has_type(value, OWL.Class)
            case "range" if self.has_type(subject, OWL.DatatypeProperty):
                return value in DATATYPES
            case "domain" | "range":
                return not _is_standard(subject) and self.has_type(value, OWL.Class)
            case "body" | "head":
                return self.has_type(subject, SWRL.Imp)
        return (
            predicate in IGNORED_PREDICATES
            or predicate.value.startswith(SWRL.prefix)
            or self.has_type(predicate, OWL.AnnotationProperty)
        )


def is_number(term: object) -> bool:
    if not isinstance(term, Literal) or term.datatype not in NUMERIC_DATATYPES:
        return False
    try:
        return math.isfinite(float(term.value))
    except ValueError:
        return False


def _is_standard(term: Term) -> bool:
    return term.value.startswith((RDF.prefix, RDFS.prefix, OWL.prefix, SWRL.prefix))
