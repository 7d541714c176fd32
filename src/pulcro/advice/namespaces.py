"""RDF namespaces and term types."""

import re

from pyoxigraph import BlankNode, Literal, NamedNode

Term = NamedNode | BlankNode | Literal
Statement = tuple[NamedNode, NamedNode, Term]


class Namespace:
    """The IRIs with one prefix, accessed as `OWL.Class` or `OWL["Class"]`."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix

    def __getitem__(self, name: str) -> NamedNode:
        return NamedNode(self.prefix + name)

    def __getattr__(self, name: str) -> NamedNode:
        # cache, to bypass `__getattr__` next time
        self.__dict__[name] = node = self[name]
        return node


RDF = Namespace("http://www.w3.org/1999/02/22-rdf-syntax-ns#")
RDFS = Namespace("http://www.w3.org/2000/01/rdf-schema#")
OWL = Namespace("http://www.w3.org/2002/07/owl#")
XSD = Namespace("http://www.w3.org/2001/XMLSchema#")
SWRL = Namespace("http://www.w3.org/2003/11/swrl#")
SWRLB = Namespace("http://www.w3.org/2003/11/swrlb#")
PULCRO = Namespace("urn:pulcro:cleaning#")
METHOD = Namespace("urn:pulcro:method#")
CASE = Namespace("urn:pulcro:case#")
DATA = Namespace("urn:pulcro:data#")

NUMERIC_DATATYPES = {XSD.integer, XSD.decimal, XSD.double}


def get_local_name(term: Term) -> str:
    """Return the local name of `term`, for use in messages.

    >>> get_local_name(OWL.imports)
    'imports'
    """
    if isinstance(term, BlankNode):
        return "[...]"
    return re.split("[#/]", term.value)[-1] if isinstance(term, NamedNode) else term.value
