"""Domain knowledge about a table. Every knowledge file format is loaded into these types."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated

from pulcro.core.columns import ColumnKind, Role
from pulcro.core.stored_names import stored_as


@dataclass(frozen=True)
class ColumnKnowledge:
    """Domain knowledge about one column."""

    role: Role | None = None
    kind: ColumnKind | None = None
    unit: str | None = None
    minimum: float | None = None
    maximum: float | None = None
    # If given, no other category is valid.
    categories: Annotated[tuple[str, ...], stored_as("levels")] = ()
    # The category of each normalized variant.
    synonyms: Mapping[str, str] = field(default_factory=dict)
    missing_markers: Annotated[tuple[str, ...], stored_as("missing")] = ()
    trust: tuple[str, ...] = ()  # in a column of sources, the most trusted first


@dataclass(frozen=True)
class HierarchyLink:
    """Each value of `child` belongs to one value of `parent`, as a district to a province.

    Either may be a concept layer that is not a column of the table. The parents of values that are
    not in `parents` are inferred from the training rows.
    """

    child: str
    parent: str
    parents: Mapping[str, str] = field(default_factory=dict)
    evidence: str = ""  # for a link that was discovered, not declared


@dataclass(frozen=True)
class Rule:
    """A condition that every row must satisfy, such as `end >= start`."""

    check: str
    # The columns that are most likely wrong in a row that violates the rule.
    suspect_columns: Annotated[tuple[str, ...], stored_as("blame")] = ()
    tolerance: float = 0  # absolute, for comparing numbers
    # The table's column for each name in `check`.
    columns: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Relation:
    """A statement about two concepts, such as "rain fills containers". Either may be a column."""

    subject: str
    predicate: str
    object: str
    generalizes: bool = False  # `object` is the class or the owner of `subject`

    def __str__(self) -> str:
        return f"{self.subject} {self.predicate} {self.object}"


type Chain = tuple[Relation, ...]  # from a column to the target; empty if there is none


@dataclass(frozen=True)
class Knowledge:
    columns: Mapping[str, ColumnKnowledge] = field(default_factory=dict)
    links: tuple[HierarchyLink, ...] = ()  # acyclic
    rules: tuple[Rule, ...] = ()
    # For every input column but the target, if at least one has a chain.
    chains: Mapping[str, Chain] = field(default_factory=dict)

    def get_column(self, name: str) -> ColumnKnowledge:
        return self.columns.get(name, ColumnKnowledge())

    def __bool__(self) -> bool:
        return bool(self.columns or self.links or self.rules or self.chains)
