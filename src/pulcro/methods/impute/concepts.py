"""A row's concepts in the declared hierarchy, such as its district, province and region."""

from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from typing import Self

import polars as pl

from pulcro.algorithms.functional_dependencies import (
    Relation,
    TextColumns,
    list_relation_columns,
    make_declared_relations,
    propagate_values,
)
from pulcro.core.columns import ColumnKind, Role
from pulcro.core.table import Table, to_strings
from pulcro.knowledge.discovery.dependencies import list_usable_columns


@dataclass(frozen=True)
class ConceptHierarchy:
    levels: list[str] = field(default_factory=list)  # narrowest first; not all need be columns
    relations: list[Relation] = field(default_factory=list)

    @classmethod
    def from_knowledge(cls, train: Table) -> Self:
        relations = make_declared_relations(train.knowledge.links, train)
        order: TopologicalSorter[str] = TopologicalSorter()
        for relation in relations:
            order.add(relation.name, *relation.keys)
        return cls(
            list(order.static_order()), [relation for relation in relations if relation.entries]
        )

    def resolve_concepts(self, rows: Table) -> TextColumns:
        """Return each row's concept at each hierarchy level, as text."""
        usable_names = set(list_usable_columns(rows))
        null_series = pl.Series(dtype=pl.String).clear(len(rows))
        names = [*self.levels, *list_relation_columns(self.relations)]
        input_cells = {
            name: to_strings(rows[name]) if name in usable_names else null_series for name in names
        }
        cells = propagate_values(input_cells, self.relations)
        return {level: cells[level] for level in self.levels}


@dataclass(frozen=True)
class ConceptFeatures:
    """Concepts used as extra predictors, excluding those that are already categorical features."""

    concepts: ConceptHierarchy = field(default_factory=ConceptHierarchy)
    # the feature name of each hierarchy level
    names: dict[str, str] = field(default_factory=dict)

    @classmethod
    def from_knowledge(cls, train: Table) -> Self:
        concepts = ConceptHierarchy.from_knowledge(train)

        def is_new_feature(level: str) -> bool:
            if (column := train.columns.get(level)) is None:
                return True
            # A model stores its predictors' categories, and a recipe must contain no identifiers.
            return column.role is Role.FEATURE and column.kind is not ColumnKind.CATEGORY

        levels = filter(is_new_feature, concepts.levels)
        return cls(
            concepts, {level: train.make_unique_name(f"{level} (concept)") for level in levels}
        )

    def add_features(self, rows: Table) -> Table:
        if not self.names:
            return rows
        cells = self.concepts.resolve_concepts(rows)
        return rows.with_values(
            {self.names[level]: cells[level] for level in cells if level in self.names}
        )
