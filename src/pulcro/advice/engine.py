"""A forward-chaining rule engine."""

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import NamedTuple, cast

from pyoxigraph import NamedNode, Quad, QuerySolution, QuerySolutions, Store, Variable

from pulcro.advice.namespaces import RDF, Statement, Term
from pulcro.advice.owl import OwlGraph
from pulcro.advice.swrl import Argument, Pattern, SwrlRule
from pulcro.errors import PulcroError

MAX_FIRINGS = 1_000_000  # per rule; unrelated variables multiply the matches


class Firing(NamedTuple):
    """A rule, with variable bindings that satisfy its body."""

    rule: SwrlRule
    bindings: QuerySolution

    def resolve_term(self, argument: Argument) -> Term:
        return cast(Term, self.bindings[argument]) if isinstance(argument, Variable) else argument

    def instantiate_pattern(self, pattern: Pattern) -> Statement:
        subject = cast(NamedNode, self.resolve_term(pattern.subject))
        return subject, pattern.predicate, self.resolve_term(pattern.value)


class Inference:
    """The closure of `assertions` under `rules`. Each instance has its own store, for threads."""

    def __init__(
        self, graph: OwlGraph, rules: Sequence[SwrlRule], assertions: Iterable[Statement]
    ) -> None:
        # Maps each true statement to the firing that first derived it, or None if it was asserted.
        self.proofs: dict[Statement, Firing | None] = {}
        self.firings: dict[SwrlRule, list[Firing]] = {}
        self._graph = graph
        self._store = Store()

        self._add_statements((statement, None) for statement in assertions)
        agenda = list(rules)
        while agenda:
            if changed_topics := self._fire_rule(agenda.pop(0)):
                agenda += [
                    rule
                    for rule in rules
                    if rule not in agenda
                    and not changed_topics.isdisjoint(map(get_topic, rule.patterns))
                ]

    def _fire_rule(self, rule: SwrlRule) -> set[Argument]:
        solutions = cast(QuerySolutions, self._store.query(rule.query))
        firings = [Firing(rule, bindings) for bindings in islice(solutions, MAX_FIRINGS + 1)]
        if len(firings) > MAX_FIRINGS:
            raise PulcroError(
                f'The rule "{rule.name}" matches in over {MAX_FIRINGS:,} ways. Give it fewer '
                "variables, or relate them by a property."
            )
        self.firings[rule] = firings
        return self._add_statements(
            (firing.instantiate_pattern(atom), firing) for firing in firings for atom in rule.head
        )

    def _add_statements(
        self, derivations: Iterable[tuple[Statement, Firing | None]]
    ) -> set[Argument]:
        """Add statements and their entailments, and return the topics that changed."""
        new_statements, queue = [], list(derivations)
        for statement, firing in queue:
            if statement not in self.proofs:
                self.proofs[statement] = firing
                new_statements.append(statement)
                queue += [
                    (entailed, firing) for entailed in self._graph.iter_entailments(statement)
                ]
        if new_statements:
            self._store.extend(Quad(*statement) for statement in new_statements)
        return set(map(get_topic, new_statements))


def get_topic(statement: Statement | Pattern) -> Argument:
    """Return the class of a type statement, or the predicate of any other."""
    _, predicate, value = statement
    return value if predicate == RDF.type else predicate
