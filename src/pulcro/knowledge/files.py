"""Reading knowledge files. No code is executed, and no referenced resource is fetched."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pulcro.core.documents import DocumentLimitError, parse_toml
from pulcro.errors import PulcroError
from pulcro.knowledge.schema import KnowledgeDocument, OntologyDocument, validate_document
lazy from pulcro.knowledge.rdf import from_rdf

MAX_BYTES = 50_000_000
_RDF_SUFFIXES = (".ttl", ".owl", ".rdf", ".xml", ".skos", ".nt", ".n3", ".jsonld")
# The other suffixes are accepted only so that the error names their syntax.
ONTOLOGY_SUFFIXES = (*_RDF_SUFFIXES, ".owx", ".ofn", ".omn", ".obo")


def read_knowledge(path: Path | Mapping[str, Any]) -> KnowledgeDocument:
    """Read a document from `path`, which is a file or a mapping with the TOML structure."""
    if not isinstance(path, Path):
        with add_error_context(path):
            return validate_document(KnowledgeDocument, path)
    if not path.is_file():
        raise PulcroError(f'There is no knowledge file "{path}". Check the path.')
    with add_error_context(path):
        if path.stat().st_size > MAX_BYTES:
            raise PulcroError("It is over 50 MB. Keep the part that concerns this table.")
        if path.suffix.lower() in ONTOLOGY_SUFFIXES:
            return validate_document(OntologyDocument, from_rdf(path.read_bytes()))
        try:
            data = parse_toml(path.read_text("utf-8-sig"))
        except DocumentLimitError:
            raise
        except (ValueError, RecursionError) as error:
            raise PulcroError(
                f"It is not TOML in UTF-8: {error}. An ontology's name ends in .ttl, .owl or .rdf."
            ) from None
        return validate_document(KnowledgeDocument, data)


@contextmanager
def add_error_context(path: object) -> Iterator[None]:
    """Prefix any `PulcroError` raised in the block with the name of the knowledge file."""
    try:
        yield
    except PulcroError as error:
        name = f' file "{path}"' if isinstance(path, Path) else ""
        raise PulcroError(f"The knowledge{name} cannot be used. {error}") from None
