from collections import Counter
from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated

import polars as pl
from pydantic import Field

from pulcro.core.columns import MIXED, ColumnKind
from pulcro.core.knowledge import HierarchyLink
from pulcro.core.registry import register_method
from pulcro.core.steps import ColumnStep
from pulcro.core.table import Table, set_missing, to_strings
from pulcro.errors import PulcroError, format_names, suggest_name
from pulcro.knowledge.name_matching import match_name, normalize_category
from pulcro.runtime.notices import emit_notice
from pulcro.tables.type_inference.cells import map_unique

ConceptMaps = dict[str, dict[str, str]]  # column -> normalized value -> parent concept


@dataclass(frozen=True)
class GeneralizationState:
    concepts: ConceptMaps
    edges: list[float]


@register_method("transform.generalize", approach="Generalisation")
class Generalize(ColumnStep[GeneralizationState]):
    """Replace values with a broader concept: street with city, or age with band (Herrera's course).

    Name the `columns`. `to` is a level of the knowledge file's hierarchy, or another column from
    which the mapping is fitted; `bands` bins numbers. A value with no concept is set to missing.
    Avoid it where the detail is predictive.

    >>> import polars as pl
    >>> from pulcro import steps
    >>> step = steps.TransformGeneralize(columns=["age"], bands=[18, 65])
    >>> step.fit_transform(pl.DataFrame({"age": [7, 18, 80]}))["age"].to_list()
    ['under 18', '18 to under 65', '65 and over']
    """

    accepted_kinds = MIXED
    rewrites_columns = True
    needs_columns = True

    to: Annotated[str | None, Field(description="The hierarchy level, such as province")] = None
    bands: Annotated[
        tuple[float, ...], Field(description="For numbers: where each band after the first starts")
    ] = ()

    def fit(self, train: Table) -> GeneralizationState:
        if bool(self.to) == bool(self.bands):
            raise PulcroError(f'{self.key} needs either "to" or "bands". Give one of them.')
        if self.to:
            return GeneralizationState(
                {n: self._build_concept_map(train, n, self.to) for n in self.columns}, []
            )
        for name in self.columns:
            if train.columns[name].kind is not ColumnKind.NUMBER:
                raise PulcroError(f'{self.key} cannot cut "{name}" into bands. Give "to" instead.')
        return GeneralizationState({}, sorted(set(self.bands)))

    def _build_concept_map(self, train: Table, name: str, to: str) -> dict[str, str]:
        links = train.knowledge.links
        available_names = [*dict.fromkeys([*(link.parent for link in links), *train.columns])]
        level = match_name([to], available_names)
        if level is None:
            raise PulcroError(
                f'{self.key} knows no level or column "{to}". {suggest_name(to, available_names)}'
            )
        path = _find_hierarchy_path(links, name, level) or [HierarchyLink(name, level)] * (
            level in train.columns
        )
        if not path or train.target in [link.parent for link in path]:
            raise PulcroError(f'{self.key} finds no "{to}" above "{name}". Choose another "to".')
        concepts = _build_parent_map(path[0], train)
        for parent_map in (_build_parent_map(link, train) for link in path[1:]):
            concepts = {
                value: parent_map[normalize_category(parent)]
                for value, parent in concepts.items()
                if normalize_category(parent) in parent_map
            }
        synonyms = train.knowledge.get_column(name).synonyms.items()
        return concepts | {
            synonym: concepts[normalize_category(category)]
            for synonym, category in synonyms
            if normalize_category(category) in concepts
        }

    def transform(self, state: GeneralizationState, rows: Table, /) -> Table:
        for name in (name for name in self.columns if name in rows.columns):
            if state.edges:
                values = _assign_bands(rows[name], state.edges)
            else:
                values = _look_up_concepts(rows[name], state.concepts[name])
                unmapped = to_strings(rows[name].filter(values.is_null()).drop_nulls())
                if len(unmapped):
                    emit_notice(
                        f'In "{name}", values such as "{unmapped[0]}" belong to no {self.to}.',
                        topic=(self.key, name),
                    )
            rows = rows.with_values({name: values})
            rows = rows.with_column(name, kind=ColumnKind.CATEGORY, is_integer=False)
        return rows

    def explain_change(self, state: GeneralizationState, name: str, rows: Table, /) -> str:
        return f"Each value was replaced by its {self.to or 'band'}."


def _find_hierarchy_path(
    links: tuple[HierarchyLink, ...], start: str, end: str
) -> list[HierarchyLink]:
    paths = {start: list[HierarchyLink]()}
    while new_paths := {
        link.parent: [*paths[link.child], link]
        for link in links
        if link.child in paths and link.parent not in paths
    }:
        paths |= new_paths
    return paths.get(end, [])


def _build_parent_map(link: HierarchyLink, train: Table) -> dict[str, str]:
    """Return the declared parents and, for other values, the most frequent parent in `train`."""
    observed_pairs = []
    if {link.child, link.parent} <= set(train.columns):
        pairs = pl.DataFrame(
            {"a": to_strings(train[link.child]), "b": to_strings(train[link.parent])}
        )
        observed_pairs = (
            pairs.drop_nulls().group_by("a", "b").len().sort("len", "a", "b").drop("len").rows()
        )
    counts = Counter(child for child, _ in observed_pairs if child not in link.parents)
    if ambiguous_children := [child for child, count in counts.items() if count > 1]:
        emit_notice(
            f'In "{link.child}", {format_names(ambiguous_children, 3)} occurs with more than one '
            f'"{link.parent}". The most frequent was used.'
        )
    return {
        normalize_category(child): parent
        for child, parent in [*observed_pairs, *link.parents.items()]
    }


def _look_up_concepts(values: pl.Series, concepts: dict[str, str]) -> pl.Series:
    return map_unique(
        to_strings(values),
        lambda texts: pl.Series(
            [concepts.get(normalize_category(text)) for text in texts], dtype=pl.String
        ),
    )


def _assign_bands(values: pl.Series, edges: list[float]) -> pl.Series:
    edge_labels = to_strings(pl.Series(edges, dtype=pl.Float64))
    inner_labels = [f"{low} to under {high}" for low, high in pairwise(edge_labels)]
    names = pl.Series([f"under {edge_labels[0]}", *inner_labels, f"{edge_labels[-1]} and over"])
    band_indices = pl.Series(edges).search_sorted(values.cast(pl.Float64).fill_null(0), "right")
    return set_missing(names.gather(band_indices), values.is_null())
