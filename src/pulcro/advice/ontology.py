"""The compiled cleaning ontology, which provides the task order and the advice for a table."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from pyoxigraph import NamedNode

from pulcro.advice.engine import Firing, Inference
from pulcro.advice.explanations import RuleExplainer
from pulcro.advice.facts import STATISTICS, TABLE_CLASSES, Attribute, Facts
from pulcro.advice.namespaces import METHOD, OWL, PULCRO, RDF, Statement, Term, get_local_name
from pulcro.advice.owl import OwlGraph, read_triples
from pulcro.advice.swrl import SwrlRule, read_rules
from pulcro.advice.turtle import format_turtle
from pulcro.core.columns import Task
from pulcro.core.costs import compute_time_budget
from pulcro.core.steps import Step
from pulcro.errors import PulcroError
from pulcro.methods import find_method, get_method, list_methods

ONTOLOGY_PATH = Path(__file__).with_name("cleaning.ttl")


@dataclass(frozen=True)
class Advice:
    """An approach that one rule recommends for one task."""

    task: str
    approach: str
    methods: tuple[str, ...]  # the approach's runnable defaults, in execution order
    rule: str
    priority: int
    source: str
    why: str  # the rule's rationale
    because: str  # the facts that fired the rule
    columns: tuple[str, ...] = ()  # empty if it applies to the entire table
    plain: bool = False  # applied without cross-validation


def can_run(method: type[Step], task: Task | None, row_count: int, column_count: int) -> bool:
    if method.tasks and task not in method.tasks:
        return False
    seconds = _get_default_step(method).estimate_total_seconds(row_count, column_count)
    return seconds <= compute_time_budget(row_count, column_count)


@cache
def _get_default_step(method: type[Step]) -> Step:
    return method()


class Ontology:
    """An ontology file, with `methods` (by default, all registered ones) as individuals.

    A file that defines no tasks extends the built-in ontology.
    """

    def __init__(
        self, path: Path = ONTOLOGY_PATH, methods: Iterable[type[Step]] | None = None
    ) -> None:
        triples = read_triples(path)
        self.graph = graph = OwlGraph(
            triples
            if (PULCRO.Repair, PULCRO.position) in (item[:2] for item in triples)
            else [*read_triples(ONTOLOGY_PATH), *triples]
        )
        self.rules = read_rules(graph)
        self._methods = None if methods is None else {item.key: item for item in methods}
        # No built-in advice depends on the methods' individuals, and importing them all is slow.
        self._is_custom = path != ONTOLOGY_PATH
        self._advice_cache: dict[tuple[Statement, ...], list[Advice]] = {}
        self._repair_advice_cache: dict[Task | None, Advice | None] = {}
        self._tasks = sorted(
            graph.list_subjects(PULCRO.position),
            key=lambda task: graph.get_integer(task, PULCRO.position),
        )
        self._task_by_approach = {
            item: self._find_task(item) for item in graph.list_subjects(RDF.type, PULCRO.Approach)
        }
        self._check_facts()
        used_predicates = {predicate for rule in self.rules for _, predicate, _ in rule.patterns}
        self._needs_statistics = any(PULCRO[name] in used_predicates for name in STATISTICS)
        for approach in self._task_by_approach if self._is_custom and methods is None else ():
            for key in self.get_default_methods(approach):
                get_method(key)  # fail early on an unknown key

    def list_tasks(self, task: Task | None) -> list[str]:
        """Return the labels of the cleaning tasks, in order.

        >>> Ontology().list_tasks(Task.REGRESSION)[4:8]
        ['imputation', 'outliers', 'label correction', 'feature construction']
        """
        classes = set(self.graph.list_superclasses(TABLE_CLASSES[task]))
        labels = [
            self.graph.get_label(step)
            for step in self._tasks
            if classes.intersection(self.graph.get_objects(step, PULCRO.appliesTo))
        ]
        if not labels:
            raise PulcroError(
                f"The ontology has no tasks for a {get_local_name(TABLE_CLASSES[task])}. "
                f"Declare that class as {ONTOLOGY_PATH.name} does."
            )
        return labels

    def run_inference(self, facts: Facts, with_methods: bool = True) -> Inference:
        """Return the closure of `facts` under the rules."""
        return Inference(
            self.graph,
            self.rules,
            [*self._list_assertions(with_methods), *facts.to_statements(self._needs_statistics)],
        )

    def to_turtle(self, facts: Facts) -> str:
        """Return the ontology, the methods and `facts` as Turtle."""
        statements = [
            *self._iter_method_statements(),
            *facts.to_statements(include_statistics=True),
        ]
        valid_statements = [
            item
            for item in statements
            if item[1] == RDF.type or self.graph.accepts_value(*item[1:])
        ]
        individuals = [
            (subject, RDF.type, OWL.NamedIndividual) for subject, _, _ in valid_statements
        ]
        return format_turtle([*self.graph.triples, *individuals, *valid_statements])

    def advise(self, facts: Facts) -> list[Advice]:
        """Return all advice, sorted by task order, descending priority and then file order."""
        # Most tasks leave the table unchanged, so the latest advice is kept.
        statements = tuple(facts.to_statements(self._needs_statistics))
        if (advice := self._advice_cache.get(statements)) is None:
            advice = self._derive_advice(facts)
            self._advice_cache = {statements: advice}
        return list(advice)

    def _derive_advice(self, facts: Facts, only_task: str | None = None) -> list[Advice]:
        """Pass `only_task` to avoid importing the methods that are advised for the others."""
        inference = self.run_inference(facts, with_methods=self._is_custom)
        explainer = RuleExplainer(self.graph, inference, facts.get_column_nodes())
        advice = [
            item
            for rule in self.rules
            for item in self._iter_advice(rule, explainer, facts, only_task)
        ]
        order = [self.graph.get_label(task) for task in self._tasks]
        return sorted(advice, key=lambda item: (order.index(item.task), -item.priority))

    def get_repair_advice(self, task: Task | None) -> Advice | None:
        """Return the advice for the first task, which runs before any fact can be measured."""
        if task not in self._repair_advice_cache:
            advice = self._derive_advice(Facts(task=task), self.list_tasks(task)[0])
            self._repair_advice_cache[task] = next((item for item in advice if item.methods), None)
        return self._repair_advice_cache[task]

    def infer_issues(self, facts: Facts) -> set[str]:
        """Return the ontology's names for the data quality issues that follow from `facts`.

        >>> Ontology().infer_issues(Facts(columns=60, rows=1000))
        {'highDimensionality'}
        """
        firings = self.run_inference(facts, with_methods=self._is_custom).firings
        conclusions = (
            firing.instantiate_pattern(atom)
            for rule in self.rules
            for firing in firings[rule]
            for atom in rule.head
        )
        return {
            get_local_name(issue)
            for _, relation, issue in conclusions
            if relation == PULCRO.datasetHasDQIssue
        }

    def get_default_methods(self, approach: Term) -> list[str]:
        """Return the keys of the default methods of `approach`, registered or not."""
        return self.graph.get_annotation(approach, PULCRO.defaultMethods).split()

    def _iter_advice(
        self, rule: SwrlRule, explainer: RuleExplainer, facts: Facts, only_task: str | None
    ) -> Iterator[Advice]:
        if rule.priority is None:
            return
        firings_by_approach: dict[Term, dict[NamedNode, Firing]] = {}
        for firing in explainer.inference.firings[rule]:
            for subject, predicate, approach in map(firing.instantiate_pattern, rule.head):
                if predicate == PULCRO.isAdvised:
                    firings_by_approach.setdefault(approach, {}).setdefault(subject, firing)
        for approach, subjects in firings_by_approach.items():
            task = self.graph.get_label(self._task_by_approach[approach])
            if only_task not in (None, task):
                continue
            columns = [node for node in explainer.columns if node in subjects]
            yield Advice(
                task=task,
                approach=get_local_name(approach),
                methods=self._list_runnable_methods(approach, facts),
                rule=rule.name,
                priority=rule.priority,
                source=rule.source,
                why=rule.rationale,
                because=explainer.explain_firings([subjects[node] for node in columns or subjects]),
                columns=tuple(explainer.columns[node].name for node in columns),
                plain=rule.is_unconditional,
            )

    def _list_runnable_methods(self, approach: Term, facts: Facts) -> tuple[str, ...]:
        """Return the default methods that support the task and fit the time budget."""
        lookup = find_method if self._methods is None else self._methods.get
        methods = filter(None, map(lookup, self.get_default_methods(approach)))
        return tuple(
            item.key for item in methods if can_run(item, facts.task, facts.rows, facts.columns)
        )

    def _list_assertions(self, with_methods: bool) -> list[Statement]:
        return [*self.graph.assertions, *(self._iter_method_statements() if with_methods else ())]

    def _iter_method_statements(self) -> Iterator[Statement]:
        for method in list_methods() if self._methods is None else self._methods.values():
            yield METHOD[method.key], RDF.type, PULCRO[method.approach]
            yield METHOD[method.key], PULCRO.followsApproach, PULCRO[method.approach]

    def _find_task(self, approach: Term) -> Term:
        for superclass in self.graph.list_superclasses(approach):
            if superclass in self._tasks:
                return superclass
        raise PulcroError(
            f'The approach "{get_local_name(approach)}" belongs to no task. '
            "Make it a subclass of a class that has a position."
        )

    def _check_facts(self) -> None:
        """Raise `PulcroError` if a fact has the wrong range or a rule reads an unmeasured one."""
        data_properties = set(self.graph.list_subjects(RDF.type, OWL.DatatypeProperty))
        sample = list(Facts(attributes=[Attribute("")]).to_statements())
        for _, predicate, value in sample:
            if predicate in data_properties and not self.graph.accepts_value(predicate, value):
                raise PulcroError(
                    f'The ontology gives the property "{get_local_name(predicate)}" another range. '
                    f"Declare it as {ONTOLOGY_PATH.name} does."
                )
        conclusions = [atom for rule in self.rules for atom in rule.head]
        known_predicates = {
            predicate
            for _, predicate, _ in [*sample, *self._list_assertions(self._is_custom), *conclusions]
        }
        known_predicates |= {PULCRO[name] for name in STATISTICS}
        for rule in self.rules:
            for _, predicate, _ in rule.patterns:
                if predicate in data_properties and predicate not in known_predicates:
                    raise PulcroError(
                        f'The rule "{rule.name}" reads "{get_local_name(predicate)}", which '
                        "pulcro does not measure, so it could never fire. Fix or remove it."
                    )
