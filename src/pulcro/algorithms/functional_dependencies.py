"""Declared and discovered functional dependencies, stored as lookup tables between columns."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Annotated, Literal, Self

import numpy as np
import polars as pl
from pydantic import BaseModel, PrivateAttr

from pulcro.core.columns import Role
from pulcro.core.documents import FailFastMixin
from pulcro.core.knowledge import HierarchyLink
from pulcro.core.privacy import MIN_SHARED_ROWS
from pulcro.core.stored_names import stored_as
from pulcro.core.table import IntArray, Table, to_strings
from pulcro.knowledge.discovery.dependencies import Dependency, list_usable_columns

TextColumns = dict[str, pl.Series]  # columns as strings, plus concepts that have no column
# "declared" and "found" map child to parent; the others map a parent to its only or its most
# frequent child.
RelationSource = Literal["declared", "found", "only", "commonest"]

DECLARED_SUPPORT = 2**40  # the row count assigned to a user-declared entry
_MAX_SAVED_ENTRIES = 50_000  # per relation
_MAX_DISCOVERED = 300  # categorical dependents have priority, then the lowest error
_KEY_SEPARATOR = "\x1f"  # joins the values of a composite key


@dataclass(frozen=True)
class Relation:
    """A lookup table from the values of `keys` to the value of column `name`."""

    keys: tuple[str, ...]
    name: str
    source: Annotated[RelationSource, stored_as("ground")]
    entries: dict[str, str]

    def __post_init__(self) -> None:
        if not self.keys:
            raise ValueError("a relation has no key")

    @cached_property
    def lookup_series(self) -> tuple[pl.Series, pl.Series]:
        keys, values = list(self.entries), list(self.entries.values())
        return pl.Series(keys, dtype=pl.String), pl.Series(values, dtype=pl.String)

    def map_keys(self, keys: pl.Series) -> pl.Series:
        """Return the value of each of `keys`, or null."""
        if not self.entries:
            return keys.clear(len(keys))
        return keys.replace_strict(*self.lookup_series, default=None, return_dtype=pl.String)

    def map_rows(self, texts: TextColumns) -> pl.Series:
        return self.map_keys(join_keys(texts, self.keys))


def join_keys(texts: TextColumns, keys: Sequence[str]) -> pl.Series:
    return reduce(lambda left, right: left + _KEY_SEPARATOR + right, (texts[key] for key in keys))


def list_relation_columns(relations: Iterable[Relation]) -> list[str]:
    return list(
        dict.fromkeys(name for relation in relations for name in (*relation.keys, relation.name))
    )


def find_connected_components(relations: Sequence[Relation]) -> list[list[Relation]]:
    """Group `relations` into components that share no column, preserving their order."""
    parents: dict[str, str] = {}

    def find_root(name: str) -> str:
        while (parent := parents.get(name, name)) != name:
            parents[name] = name = parents.get(parent, parent)
        return name

    for relation in relations:
        for key in relation.keys:
            parents[find_root(key)] = find_root(relation.name)
    components: dict[str, list[Relation]] = {}
    for relation in relations:
        components.setdefault(find_root(relation.name), []).append(relation)
    return list(components.values())


@dataclass(frozen=True)
class UniqueCombinations:
    """The unique value combinations of the related columns, usually far fewer than the rows."""

    texts: TextColumns
    unparsed: TextColumns
    absent_columns: frozenset[str]
    inverse: IntArray  # each row's combination index

    @classmethod
    def from_table(cls, rows: Table, relations: Sequence[Relation]) -> Self:
        names = list_relation_columns(relations)
        table = rows.select(set(names).intersection(list_usable_columns(rows)))
        columns = [*table.values.values(), *table.unparsed.values()]
        first_rows = np.zeros(len(rows), np.int64)
        if columns:
            frame = pl.DataFrame({str(index): column for index, column in enumerate(columns)})
            first_row_expr = pl.col("row").first().over(frame.columns)
            first_rows = frame.with_row_index("row").select(first_row_expr).to_series().to_numpy()
        is_first = first_rows == np.arange(len(rows))
        table = table.take(is_first)
        null_column = pl.Series("", dtype=pl.String).clear(len(table))
        texts = {n: to_strings(table[n]) if n in table.columns else null_column for n in names}
        absent_columns = frozenset(names).difference(table.columns)
        return cls(texts, dict(table.unparsed), absent_columns, (is_first.cumsum() - 1)[first_rows])

    def with_concepts(self, relations: Sequence[Relation]) -> Self:
        """Return a copy with the declared concepts that have no column filled in."""
        concepts = [
            relation
            for relation in relations
            if relation.name in self.absent_columns and relation.source == "declared"
        ]
        return replace(self, texts=propagate_values(self.texts, concepts))

    @cached_property
    def _counts(self) -> IntArray:
        return np.bincount(self.inverse)

    def count_pairs(self, keys: Sequence[str], name: str) -> pl.DataFrame:
        """Return the `key`, `value` and number of `rows` of each combination."""
        key, value = join_keys(self.texts, keys), self.texts[name]
        return pl.DataFrame({"key": key, "value": value, "rows": self._counts})


def propagate_values(initial_texts: TextColumns, relations: Sequence[Relation]) -> TextColumns:
    """Fill the nulls of `initial_texts` by applying `relations` until nothing changes."""
    texts, missing_count = dict(initial_texts), None
    while missing_count != (
        missing_count := sum(texts[relation.name].null_count() for relation in relations)
    ):
        for relation in relations:
            texts[relation.name] = texts[relation.name].fill_null(relation.map_rows(texts))
    return texts


def find_majority_values(pairs: pl.DataFrame) -> pl.DataFrame:
    """Return each `key`'s majority `value`, and three counts: `rows`, runner-up `next`, `all`."""
    rows = pl.col("rows")
    counts = pairs.lazy().drop_nulls().group_by("key", "value").agg(rows.sum())
    groups = counts.sort("rows", "value", descending=[True, False]).group_by("key")
    runner_up = rows.get(1, null_on_oob=True).fill_null(0)
    return groups.agg(pl.first("value", "rows"), next=runner_up, all=rows.sum()).collect()


def make_declared_relations(links: Iterable[HierarchyLink], train: Table) -> list[Relation]:
    """Convert the user's `links` to relations, except those that involve the target."""
    return [
        Relation((link.child,), link.parent, "declared", dict(link.parents))
        for link in links
        if train.target not in (link.child, link.parent)
    ]


def rank_relations(train: Table, dependencies: Iterable[Dependency]) -> list[Relation]:
    """Return the declared relations, then the unfitted discovered ones, most reliable first."""
    declared_relations = make_declared_relations(train.knowledge.links, train)
    declared_pairs = {(*relation.keys, relation.name) for relation in declared_relations}
    strongest = sorted(dependencies, key=lambda d: (train[d.name].dtype.is_numeric(), d.error))
    ranked = sorted(
        strongest[:_MAX_DISCOVERED],
        key=lambda d: (-d.cardinality, d.name, d.error, d.key_cardinality),
    )
    return declared_relations + [
        Relation((dependency.key,), dependency.name, "found", {})
        for dependency in ranked
        if (dependency.key, dependency.name) not in declared_pairs
    ]


@dataclass(frozen=True)
class FittedRelation:
    """A fitted relation, and the subset of its entries that a recipe may store."""

    full: Relation
    saved: Relation

    @classmethod
    def from_entries(
        cls, relation: Relation, entries: pl.DataFrame, private_names: Collection[str]
    ) -> Self:
        """Add `entries`, the output of `find_majority_values`, to those of `relation`."""

        def with_entries(records: pl.DataFrame) -> Relation:
            fitted_entries = dict(
                zip(records["key"].to_list(), records["value"].to_list(), strict=True)
            )
            return replace(relation, entries=fitted_entries | relation.entries)

        entries = entries.sort("rows", "key", descending=[True, False])
        is_private = any(name in private_names for name in list_relation_columns([relation]))
        saved = entries.filter(
            pl.col("rows") >= (DECLARED_SUPPORT if is_private else MIN_SHARED_ROWS)
        )
        full, saved = with_entries(entries), saved.head(_MAX_SAVED_ENTRIES)
        return cls(full, full if len(saved) == len(entries) else with_entries(saved))


def find_private_columns(train: Table, combinations: UniqueCombinations) -> set[str]:
    """Return the identifiers, and related columns of similar cardinality, like a phone number."""
    roles = {name: train.columns[name].role for name in combinations.texts if name in train.columns}
    concepts = {name for link in train.knowledge.links for name in (link.child, link.parent)}
    identifiers = {
        name
        for name, role in roles.items()
        if role is Role.IDENTIFIER or (role is Role.GROUP and name not in concepts)
    }
    if not identifiers:
        return identifiers
    unique_counts = {name: combinations.texts[name].drop_nulls().n_unique() for name in roles}
    min_unique_count = 0.8 * min(unique_counts[name] for name in identifiers)
    return identifiers | {
        name for name in unique_counts.keys() - concepts if unique_counts[name] >= min_unique_count
    }


class RelationState(FailFastMixin, BaseModel):
    """A step's state. Entries that a recipe must not store apply only to the training rows."""

    saved: list[Relation]
    _full: list[Relation] | None = PrivateAttr(None)
    _training_ids: IntArray = PrivateAttr(default_factory=lambda: np.empty(0, np.int64))

    @classmethod
    def from_fitted(cls, fitted_relations: Sequence[FittedRelation], train: Table) -> Self:
        state = cls(
            saved=[relation.saved for relation in fitted_relations if relation.saved.entries]
        )
        state._full = [relation.full for relation in fitted_relations if relation.full.entries]
        state._training_ids = train.ids if state._full else state._training_ids
        return state

    @property
    def full(self) -> list[Relation]:
        return self.saved if self._full is None else self._full

    def are_training_rows(self, rows: Table) -> bool:
        """Return whether `rows` are training rows. They must be all training rows or none."""
        return bool(np.isin(rows.ids[:1], self._training_ids).any())

    def explain_changes(
        self, rows: Table, explain: Callable[[list[Relation]], pl.Series]
    ) -> pl.Series:
        """Return each row's reason, from the relations that were applied to it."""
        is_training = pl.Series(rows.ids).is_in(pl.Series(self._training_ids).implode())
        if not is_training.any():
            return explain(self.saved)
        reasons = explain(self.full).set(~is_training, None)
        return reasons.fill_null(explain(self.saved)) if reasons.has_nulls() else reasons


def find_component(name: str, relations: Sequence[Relation]) -> list[Relation]:
    """Return the connected component of `relations` that contains column `name`."""
    return next(
        (c for c in find_connected_components(relations) if name in list_relation_columns(c)), []
    )


def with_parsed_text(rows: Table, texts: Mapping[str, pl.Series]) -> Table:
    """Return `rows` with cells replaced by the `texts` that cast to their column's type."""
    parsed = {name: text.cast(rows[name].dtype, strict=False) for name, text in texts.items()}
    return rows.with_values(
        {n: values.fill_null(rows[n]) for n, values in parsed.items() if values.count()}
    )
