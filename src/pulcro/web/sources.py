"""The files and sheets of a table before they are merged, and the knowledge that matches them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from pulcro.core.documents import parse_toml
from pulcro.errors import PulcroError
from pulcro.knowledge.files import ONTOLOGY_SUFFIXES, read_knowledge
from pulcro.knowledge.name_matching import match_name
from pulcro.merging.names import get_source_name, unify_column_names
from pulcro.pipeline.file_names import rename_source_files
from pulcro.pipeline.options import Options
from pulcro.runtime.notices import collect_notices
from pulcro.tables import reading
from pulcro.tables.reading.formats import WORKBOOK_SIGNATURES
from pulcro.tables.reading.workbook import Workbook, translate_workbook_errors


@dataclass(frozen=True)
class DifferingHeader:
    name: str
    source_names: list[str]  # the files or sheets that have it
    candidates: list[str]  # the earlier headers that it may stand for, most similar first


@dataclass(frozen=True)
class SourceHeaders:
    """The column names of each file or sheet. It is empty if there is only one."""

    names_by_source: Mapping[str, list[str]]

    @classmethod
    def read(cls, paths: Sequence[Path], options: Options) -> Self:
        if len(reading.list_files(paths)) == 1 and options.sheet is None:
            return cls({})
        read_options = options.training_read_options
        with collect_notices():  # reading the table reports them
            sources = reading.read_files(paths, read_options)
            sources = unify_column_names(sources, read_options.merging)
        names = {get_source_name(rename_source_files(item)): list(item.cells) for item in sources}
        return cls(names if len(names) > 1 else {})

    @cached_property
    def sources_by_name(self) -> dict[str, list[str]]:
        sources: dict[str, list[str]] = {}
        for source_name, names in self.names_by_source.items():
            for name in names:
                sources.setdefault(name, []).append(source_name)
        return sources

    @cached_property
    def differences(self) -> list[DifferingHeader]:
        """The headers that some source lacks, in order of appearance."""
        headers: list[DifferingHeader] = []
        for name, sources in self.sources_by_name.items():
            if len(sources) < len(self.names_by_source):
                others = [item.name for item in headers if {*sources}.isdisjoint(item.source_names)]
                others.sort(key=lambda other: -_compute_similarity(name, other))
                headers.append(DifferingHeader(name, sources, others))
        return headers


def list_sheet_names(paths: Sequence[Path]) -> list[str]:
    """Return the sheets of the first file, if it is a workbook."""
    with reading.list_files(paths)[0].open("rb") as file:
        if not (head := file.read(4)).startswith(WORKBOOK_SIGNATURES):
            return []
        with translate_workbook_errors():
            return list(Workbook(head + file.read()).sheet_names)


def extend_knowledge(
    path: Path | None, header_matches: Mapping[str, str], roles: Mapping[str, str]
) -> dict[str, Any]:
    """Return the knowledge file at `path` as a mapping, with `header_matches` and `roles` added."""
    document: dict[str, Any] = {"format": 1}
    if path:
        read_knowledge(path)  # its errors name the file
        if path.suffix.lower() in ONTOLOGY_SUFFIXES:
            raise PulcroError(
                "Matched headers and the roles Feature and Identifier are stored in a TOML "
                "knowledge file, so they cannot be combined with an ontology."
            )
        document = parse_toml(path.read_text("utf-8-sig"))
    columns = document.setdefault("columns", {})

    def get_declaration(name: str) -> dict[str, Any]:
        declaration: dict[str, Any] = columns.setdefault(match_name([name], columns) or name, {})
        return declaration

    for header, name in header_matches.items():
        while header_matches.get(name):  # it is itself matched to an earlier header
            name = header_matches[name]
        if name:
            aliases = get_declaration(name).get("names", [])
            aliases = aliases if isinstance(aliases, list) else [aliases]
            get_declaration(name)["names"] = [*aliases, header]
    for name, role in roles.items():
        get_declaration(name)["role"] = role
    return document


def _compute_similarity(first: str, second: str) -> float:
    return SequenceMatcher(a=first.casefold(), b=second.casefold()).ratio()
