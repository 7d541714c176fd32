"""Parsing of Turtle, RDF/XML and JSON-LD, and an in-memory index of triples."""

import codecs
import re
from collections.abc import Iterable

from pyoxigraph import Quad, RdfFormat, parse

from pulcro.errors import PulcroError

MAX_TRIPLES = 1_000_000
MAX_EXPANDED_LENGTH = 300_000_000  # characters, after prefixes and entities are expanded
MAX_ENTITY_LENGTH = 500
MAX_NESTING = 100  # pyoxigraph recurses on JSON values and on triple terms

INTEGER_DATATYPES = (  # local names in XML Schema
    *("integer", "long", "int", "short", "byte"),
    *("unsignedLong", "unsignedInt", "unsignedShort", "unsignedByte"),
    *("positiveInteger", "nonNegativeInteger", "negativeInteger", "nonPositiveInteger"),
)

_SAVE_HINT = 'In Protégé, choose File > Save as, and then "Turtle Syntax" or "RDF/XML Syntax".'
_ENTITY = re.compile(r"""<!ENTITY[^"'<]*+(?:"([^"]*+)|'([^']*+))""")
_XML_ENCODING = re.compile(rb"""\s*<\?xml[^>]{0,100}?encoding\s*=\s*["']([\w.-]+)""")
_LEADING_COMMENTS = r"\A(?:\s|#.*+)*+"
_UNSUPPORTED_SYNTAXES = {
    "OWL/XML": r"\A\s*+(?:<[?!][^<]*+)*+<(?:\w+:)?Ontology[\s>]",
    "OWL functional": _LEADING_COMMENTS + r"(?:Prefix|Ontology)\s*\(",
    "Manchester": _LEADING_COMMENTS + r"(?:Prefix|Ontology|Class):\s",
    "OBO": r"\A\s*+format-version:",
}


def parse_quads(data: bytes) -> list[Quad]:
    """Parse `data` in the syntax that its content shows. Nothing that it references is fetched."""
    text = _decode_document(data)
    for name, pattern in _UNSUPPORTED_SYNTAXES.items():
        if re.match(pattern, text):
            raise PulcroError(f"It is in {name} syntax, which pulcro does not read. {_SAVE_HINT}")
    if re.match(r"\s*<(\?xml|!|[\w:]+\s+xml)", text):
        syntax = RdfFormat.RDF_XML
        _check_entities(text)
        text = re.sub(r"\A\s*<\?xml[^>]*>", "", text)  # it may declare another encoding
    elif re.match(r"\s*+\[?\s*+\{", text):
        syntax = RdfFormat.JSON_LD
        _check_nesting(text, r"([\[{])|[\]}]")
    else:
        syntax = RdfFormat.TURTLE
        if "<<" in text:
            _check_nesting(text, r"(<<)|>>")
    quads, expanded_length = [], 0
    try:
        for quad in parse(text, syntax, base_iri="urn:pulcro:file", rename_blank_nodes=True):
            quads.append(quad)
            expanded_length += len(str(quad))
            if len(quads) > MAX_TRIPLES or expanded_length > MAX_EXPANDED_LENGTH:
                break
        else:
            return quads
    except (SyntaxError, ValueError, MemoryError) as error:  # MemoryError: a token is too long
        raise PulcroError(f"It is not valid {syntax.name}: {error}.") from None
    raise PulcroError(
        f"It has over {MAX_TRIPLES:,} triples, or over {MAX_EXPANDED_LENGTH:,} characters with "
        "its IRIs written in full. Keep the part that concerns this table."
    )


def _decode_document(data: bytes) -> str:
    """Decode `data` by its byte order mark or its XML declaration, or else as UTF-8."""
    encoding = "utf-8-sig"
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    elif declaration := _XML_ENCODING.match(data):
        encoding = declaration[1].decode()
    try:
        return data.decode(encoding)
    except LookupError, ValueError:
        name = encoding.removesuffix("-sig").upper()
        raise PulcroError(f"It cannot be decoded as {name}. Save it in UTF-8.") from None


def _check_entities(text: str) -> None:
    """Raise `PulcroError` if the XML entities are external, or could exhaust memory."""
    if re.search(r"""<!ENTITY[^"'<]{1,200}\s(?:SYSTEM|PUBLIC)\s""", text):
        raise PulcroError(f"It has external XML entities, which are not fetched. {_SAVE_HINT}")
    values = ["".join(groups) for groups in _ENTITY.findall(text)]
    max_length = max(map(len, values), default=0)
    if (
        max_length > MAX_ENTITY_LENGTH
        or max_length * text.count("&") > MAX_EXPANDED_LENGTH
        or any("&" in value for value in values)
    ):
        raise PulcroError("Its XML entities are nested or long. Save it as Turtle.")


def _check_nesting(text: str, bracket_pattern: str) -> None:
    """Raise `PulcroError` if brackets nest too deeply. Group 1 matches an opening bracket."""
    depth = 0
    for match in re.finditer(rf""""(?:[^"\\\n]++|\\.)*+"?|({bracket_pattern})""", text):
        if match[1] and (depth := max(depth + (1 if match[2] else -1), 0)) > MAX_NESTING:
            raise PulcroError(f"It is nested over {MAX_NESTING} levels deep. {_SAVE_HINT}")


class TripleIndex[Node]:
    """Triples indexed by subject and by predicate. Every lookup preserves insertion order."""

    def __init__(self) -> None:
        self.by_subject: dict[Node, dict[Node, list[Node]]] = {}
        self.by_predicate: dict[Node, dict[Node, list[Node]]] = {}

    def add_triple(self, subject: Node, predicate: Node, value: Node) -> None:
        objects = self.by_subject.setdefault(subject, {}).setdefault(predicate, [])
        objects.append(value)
        self.by_predicate.setdefault(predicate, {})[subject] = objects

    def get_objects(self, subject: Node, predicate: Node) -> list[Node]:
        return self.by_subject.get(subject, {}).get(predicate, [])

    def get_objects_by_subject(self, predicate: Node) -> dict[Node, list[Node]]:
        return self.by_predicate.get(predicate, {})

    def list_pairs(self, predicate: Node) -> list[tuple[Node, Node]]:
        """Return the (subject, object) pairs of `predicate`."""
        objects = self.get_objects_by_subject(predicate)
        return [(subject, value) for subject, values in objects.items() for value in values]

    def list_subjects(self, predicate: Node, value: Node | None = None) -> list[Node]:
        """Return the subjects that have `predicate`, with the object `value` if it is given."""
        return [
            subject
            for subject, properties in self.by_subject.items()
            if predicate in properties and (value is None or value in properties[predicate])
        ]

    def list_reachable(self, starts: Iterable[Node], predicate: Node) -> list[Node]:
        """Return `starts` and all nodes reachable from them by `predicate`, breadth first."""
        queue = list(dict.fromkeys(starts))
        visited = set(queue)
        for node in queue:
            for value in self.get_objects(node, predicate):
                if value not in visited:
                    visited.add(value)
                    queue.append(value)
        return queue
