"""A Turtle serializer for editable output: lists and blank nodes are written inline."""

import re
from collections.abc import Iterable

from pyoxigraph import BlankNode, Literal, NamedNode

from pulcro.advice import namespaces
from pulcro.advice.namespaces import RDF, XSD, Term

_PREFIXES = {
    "": namespaces.PULCRO.prefix,
    "var": "urn:pulcro:variable#",
    **{
        name.lower(): getattr(namespaces, name).prefix
        for name in ("METHOD", "DATA", "OWL", "RDF", "RDFS", "SWRL", "SWRLB", "XSD")
    },
}


def format_turtle(statements: Iterable[tuple[Term, NamedNode, Term]]) -> str:
    properties: dict[Term, dict[NamedNode, dict[Term, None]]] = {}
    objects: set[Term] = set()
    for subject, predicate, value in statements:
        properties.setdefault(subject, {}).setdefault(predicate, {})[value] = None
        objects.add(value)

    def format_properties(subject: Term, separator: str) -> str:
        return separator.join(
            f"{'a' if predicate == RDF.type else _abbreviate_term(predicate)} "
            f"{' , '.join(map(format_node, values))}"
            for predicate, values in properties.get(subject, {}).items()
        )

    def format_node(node: Term) -> str:
        if not isinstance(node, BlankNode):
            return _abbreviate_term(node)
        if RDF.first not in properties.get(node, {}):
            return f"\n        [ {format_properties(node, ' ; ')} ]"
        members: list[Term] = []
        while RDF.first in properties.get(node, {}):
            cell = properties.pop(node)
            members += cell[RDF.first]
            node = next(iter(cell.get(RDF.rest, [RDF.nil])))
        return f"( {' '.join(map(format_node, members))} )"

    roots = [root for root in properties if isinstance(root, NamedNode) or root not in objects]
    blocks = [
        f"{_abbreviate_term(root) if isinstance(root, NamedNode) else '[]'} "
        f"{format_properties(root, ' ;\n    ')} ."
        for root in roots
    ]
    prefixes = "\n".join(f"@prefix {name}: <{iri}> ." for name, iri in _PREFIXES.items())
    return "\n\n".join([prefixes, *blocks]).replace(" \n", "\n") + "\n"


def _abbreviate_term(term: Term) -> str:
    if isinstance(term, Literal):
        if term.datatype in (XSD.integer, XSD.boolean) and re.fullmatch(
            r"\d+|true|false", term.value
        ):
            return term.value
        text, separator, _ = str(term).rpartition('"^^')
        return (
            f"{text}{separator}{_abbreviate_term(term.datatype)}"
            if str(term).endswith(">")
            else str(term)
        )
    for name, iri in _PREFIXES.items():
        if re.fullmatch(r"\w([\w.]*\w)?", local_name := term.value.removeprefix(iri), re.ASCII):
            return f"{name}:{local_name}"
    return str(term)
