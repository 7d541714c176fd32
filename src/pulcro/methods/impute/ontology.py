"""Imputation by inference over dependencies, such as a province from its district."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import reduce
from operator import and_
from typing import Annotated, get_args

import numpy as np
import polars as pl
from pydantic import Field

from pulcro.algorithms.concentration import ConcentrationTest
from pulcro.algorithms.functional_dependencies import (
    DECLARED_SUPPORT,
    FittedRelation,
    Relation,
    RelationSource,
    RelationState,
    TextColumns,
    UniqueCombinations,
    find_component,
    find_connected_components,
    find_majority_values,
    find_private_columns,
    join_keys,
    list_relation_columns,
    rank_relations,
    with_parsed_text,
)
from pulcro.core.costs import Cost
from pulcro.core.registry import register_method
from pulcro.core.steps import ColumnStep
from pulcro.core.table import Table, set_missing
from pulcro.knowledge.discovery.dependencies import find_dependencies
from pulcro.methods.impute.certainty import select_certain_entries

_TOP_COUNT, _SECOND_COUNT, _TOTAL_COUNT = pl.col("rows"), pl.col("next"), pl.col("all")
# A single deviating row is an error, but a recurring second value is a different town of the same
# name.
_IS_DOMINANT = (_TOP_COUNT >= 0.75 * _TOTAL_COUNT) & (
    (_SECOND_COUNT <= 1) | (_SECOND_COUNT <= 0.05 * _TOTAL_COUNT)
)
# With fewer rows, a parent's other children may simply be unobserved.
_IS_ONLY_CHILD = (_SECOND_COUNT == 0) & (_TOP_COUNT >= 10)
_CONNECTIVES = {"only": ", the only one where ", "commonest": ", the most frequent where "}


@register_method("impute.ontology", approach="Reasoning")
class OntologyImputer(ColumnStep[RelationState]):
    """Impute values that other columns determine (a reconstruction of Kamkhad 2020).

    It follows declared and discovered dependencies from child to parent, and from a parent to its
    only child. Other missing values are left to the next imputer. Avoid it where a dependency
    changes over time.

    >>> import polars as pl
    >>> from pulcro import steps
    >>> districts = ["Ban Pong", "Photharam", "Sai Yok", "Tha Muang"] * 10
    >>> provinces = ["Ratchaburi", "Ratchaburi", "Kanchanaburi", "Kanchanaburi"] * 10
    >>> X = pl.DataFrame({"district": districts, "province": [None, *provinces[1:]]})
    >>> steps.ImputeOntology().fit_transform(X).row(0)
    ('Ban Pong', 'Ratchaburi')
    """

    repairs_cells = True
    cost = Cost(60)

    guess: Annotated[
        bool, Field(description="Where a parent has several children, impute the most frequent")
    ] = False
    identifiers: Annotated[
        bool,
        Field(description="Save what identifiers determine in the recipe, to use it on new rows"),
    ] = False

    certain: Annotated[
        bool,
        Field(description="Impute only certain values, and leave unparsed cells unchanged"),
    ] = False

    def fit(self, train: Table) -> RelationState:
        fitted_relations: list[FittedRelation] = []
        test = ConcentrationTest(train)
        for relations in find_connected_components(rank_relations(train, find_dependencies(train))):
            if set(self.columns).isdisjoint(list_relation_columns(relations)):
                continue
            combinations = UniqueCombinations.from_table(train, relations).with_concepts(relations)
            private_names = set() if self.identifiers else find_private_columns(train, combinations)
            upward_relations = [
                FittedRelation.from_entries(
                    relation, self._fit_entries(relation, combinations, test), private_names
                )
                for relation in relations
            ]
            fitted_relations += upward_relations
            for keys, child, candidates in _find_child_candidates(
                combinations, relations, upward_relations
            ):
                # Only a declared list shows that a parent has no other child.
                is_complete = _TOP_COUNT >= DECLARED_SUPPORT if self.certain else _TOP_COUNT > 0
                entries_by_source: dict[RelationSource, pl.DataFrame] = {
                    "only": candidates.filter(_IS_ONLY_CHILD, is_complete)
                }
                entries_by_source |= {"commonest": candidates} if self.guess else {}
                fitted_relations += [
                    FittedRelation.from_entries(
                        Relation(keys, child, source, {}), entries, private_names
                    )
                    for source, entries in entries_by_source.items()
                ]
        return RelationState.from_fitted(fitted_relations, train)

    def _fit_entries(
        self, relation: Relation, combinations: UniqueCombinations, test: ConcentrationTest
    ) -> pl.DataFrame:
        """Return the entries of `relation` that are reliable enough to impute from."""
        pairs = combinations.count_pairs(relation.keys, relation.name)
        entries = find_majority_values(pairs).filter(_IS_DOMINANT)
        if relation.source == "declared":
            return entries
        if not self.certain:
            return entries.filter(_TOP_COUNT > 1)  # one row is not enough support
        return select_certain_entries(relation.name, pairs, entries, test)

    def transform(self, state: RelationState, rows: Table, /) -> Table:
        return self._impute_rows(state.saved, rows)

    def transform_training(self, state: RelationState, train: Table, /) -> Table:
        return self._impute_rows(state.full, train)

    def _impute_rows(self, relations: Sequence[Relation], rows: Table) -> Table:
        for component in find_connected_components(relations):
            requested_names = set(self.columns).intersection(
                list_relation_columns(component), rows.columns
            )
            if incomplete_names := [name for name in requested_names if rows[name].has_nulls()]:
                combinations = UniqueCombinations.from_table(rows, component)
                cells, _ = _infer_cells(combinations.texts, component)
                texts = {
                    name: cells[name]
                    .set(combinations.texts[name].is_not_null(), None)
                    .gather(combinations.inverse)
                    for name in incomplete_names
                }
                for name in texts.keys() & rows.unparsed.keys() if self.certain else ():
                    texts[name] = set_missing(texts[name], rows.unparsed[name].is_not_null())
                rows = with_parsed_text(rows, texts)
        return rows

    def explain_change(self, state: RelationState, name: str, rows: Table, /) -> pl.Series:
        def explain_cells(relations: list[Relation]) -> pl.Series:
            if not (component := find_component(name, relations)):
                return pl.Series(dtype=pl.String).clear(len(rows))
            combinations = UniqueCombinations.from_table(rows, component)
            return _infer_cells(combinations.texts, component, explain=True)[1][name].gather(
                combinations.inverse
            )

        return state.explain_changes(rows, explain_cells)


def _find_child_candidates(
    combinations: UniqueCombinations,
    relations: Sequence[Relation],
    upward_relations: Sequence[FittedRelation],
) -> Iterator[tuple[tuple[str, ...], str, pl.DataFrame]]:
    """Yield the most frequent child of each parent, and of each combination of parents."""
    pairs = {(*relation.keys, relation.name) for relation in relations}
    is_consistent, parents = {}, defaultdict(list)
    for relation, fitted_relation in zip(relations, upward_relations, strict=True):
        if (relation.name, *relation.keys) not in pairs:
            parents[relation.keys[0]].append(relation)
            # A row with the wrong parent for its child does not make the child a candidate.
            is_consistent[relation.keys, relation.name] = (
                fitted_relation.full.map_rows(combinations.texts)
                == combinations.texts[relation.name]
            )
    for child, links in parents.items():
        # If the children are declared, only the declared relations list them all.
        links = [relation for relation in links if relation.entries] or links
        declared_children = pl.concat([relation.lookup_series[0] for relation in links]).unique()
        for link_subset in [links] * (len(links) > 1) + [[relation] for relation in links]:
            keys = tuple(relation.name for relation in link_subset)
            is_agreeing = reduce(
                and_, (is_consistent[relation.keys, relation.name] for relation in link_subset)
            ).fill_null(True)
            parent_keys = join_keys(
                {relation.name: relation.map_keys(declared_children) for relation in link_subset},
                keys,
            )
            row_counts = pl.Series(np.full(len(declared_children), DECLARED_SUPPORT))
            declared_pairs = pl.DataFrame(
                {"key": parent_keys, "value": declared_children, "rows": row_counts}
            )
            yield (
                keys,
                child,
                find_majority_values(
                    combinations.count_pairs(keys, child).filter(is_agreeing).vstack(declared_pairs)
                ),
            )


def _infer_cells(
    input_cells: TextColumns, relations: Sequence[Relation], explain: bool = False
) -> tuple[TextColumns, TextColumns]:
    """Return `input_cells` with all inferred values and, if `explain`, each inference chain."""
    cells = dict(input_cells)
    chains = {name: f"{name} = " + text for name, text in cells.items() if explain}

    def apply_relation(relation: Relation) -> bool:
        if not cells[relation.name].has_nulls():
            return False
        inferred = relation.map_rows(cells)
        null_count_before = cells[relation.name].null_count()
        cells[relation.name] = cells[relation.name].fill_null(inferred)
        if (has_progress := cells[relation.name].null_count() < null_count_before) and explain:
            chain = (
                f"{relation.name} = " + inferred + _CONNECTIVES.get(relation.source, ", because ")
            )
            for index, key in enumerate(relation.keys):
                chain = chain + " and " * bool(index) + chains[key]
            chains[relation.name] = chains[relation.name].fill_null(chain)
        return has_progress

    # Always apply the most reliable pending relation, so that results do not depend on the batch.
    sorted_relations = sorted(
        relations, key=lambda relation: get_args(RelationSource).index(relation.source)
    )
    pending = set(range(len(sorted_relations)))
    while pending:
        pending.remove(index := min(pending))
        if apply_relation(relation := sorted_relations[index]):
            pending.update(
                other_index
                for other_index, other in enumerate(sorted_relations)
                if relation.name in other.keys
            )
    return cells, chains
