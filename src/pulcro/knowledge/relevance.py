"""The shortest chain of declared relations between each column and the target."""

from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

from pulcro.core.knowledge import Chain, Relation
from pulcro.core.table import Table
from pulcro.errors import format_names
from pulcro.knowledge.name_matching import normalize_name
from pulcro.knowledge.schema import KnowledgeDocument, OntologyDocument
from pulcro.runtime.notices import emit_notice

MAX_CHAIN_LENGTH = 6  # in a large ontology, longer chains connect almost any two concepts


def attach_chains(table: Table, document: KnowledgeDocument) -> Table:
    """Return `table` with each feature's chain, if `document` relates a feature to the target."""
    if table.target is None or not document.relation:
        return table
    get_key = _ConceptIndex(table, document).get_key
    relations = [
        *(Relation(**spec.model_dump()) for spec in document.relation),
        *(
            Relation(child, "is in", parent)
            for hierarchy in document.hierarchy
            for child, parent in pairwise(hierarchy.columns)
        ),
    ]
    edges: dict[str, list[tuple[str, Relation, int]]] = defaultdict(list)
    for relation in relations:
        subject_key, object_key = get_key(relation.subject), get_key(relation.object)
        edges[subject_key].append((object_key, relation, relation.generalizes))
        edges[object_key].append((subject_key, relation, -relation.generalizes))
    chains_by_key = _find_shortest_chains(edges, _make_column_key(table.target))
    chains = {
        name: chains_by_key.get(_make_column_key(name), ())
        for name in table.columns
        if name != table.target
    }
    if any(chains.values()):
        return replace(table, knowledge=replace(table.knowledge, chains=chains))
    if not isinstance(document, OntologyDocument):  # an ontology serves many tables and targets
        concepts = dict.fromkeys(name for item in relations for name in (item.subject, item.object))
        emit_notice(
            f'No chain of relations in the knowledge file leads from "{table.target}" to another '
            f"column. Check the spelling of {format_names(concepts)}."
        )
    return table


def format_chain(chain: Chain) -> str:
    """Return the statements of `chain` in order.

    >>> format_chain((Relation("rain", "breeds", "Aedes"), Relation("Aedes", "spreads", "dengue")))
    'rain breeds Aedes; Aedes spreads dengue'
    """
    return "; ".join(map(str, chain))


def _make_column_key(name: str) -> str:
    """Return a key that no other concept has: `normalize_name` removes spaces."""
    return f"column {name}"


class _ConceptIndex:
    """Gives one key to all the names of a concept, and to the column that it stands for."""

    def __init__(self, table: Table, document: KnowledgeDocument) -> None:
        self._table = table
        self._aliases = {
            normalize_name(name): spec.names for name, spec in document.columns.items()
        }
        if isinstance(document, OntologyDocument):
            for name, labels in document.labels.items():
                key = normalize_name(name)
                self._aliases[key] = (*labels, *self._aliases.get(key, ()))
        self._columns_by_key = {normalize_name(name): name for name in table.columns}

    def get_key(self, concept: str) -> str:
        if concept in self._table.columns:
            return _make_column_key(concept)
        key = normalize_name(concept)
        for candidate in (key, *map(normalize_name, self._aliases.get(key, ()))):
            if candidate in self._columns_by_key:
                return _make_column_key(self._columns_by_key[candidate])
        return key


def _find_shortest_chains(
    edges: Mapping[str, Sequence[tuple[str, Relation, int]]], target_key: str
) -> dict[str, Chain]:
    """Search breadth first from the target. Each chain is ordered from its concept to the target.

    An edge has a direction in the taxonomy: 1 to a more general concept, -1 to a more specific one,
    or 0. No chain specializes right after it generalizes: two concepts are
    not related because both are measurements.
    """
    chains: dict[str, Chain] = {}
    queue = deque[tuple[tuple[str, ...], bool, Chain]]([((target_key,), False, ())])
    visited_states: set[tuple[str, bool]] = set()
    while queue:
        path, has_generalized, chain = queue.popleft()
        chains.setdefault(path[-1], chain)
        for key, relation, direction in edges.get(path[-1], ()):
            is_allowed = len(chain) < MAX_CHAIN_LENGTH and not (has_generalized and direction < 0)
            if is_allowed and key not in path and (key, direction > 0) not in visited_states:
                visited_states.add((key, direction > 0))
                queue.append(((*path, key), direction > 0, (relation, *chain)))
    return chains
