"""Parsing and validation of SWRL rules, and their compilation to SPARQL."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from pyoxigraph import Literal, NamedNode, Variable

from pulcro.advice.namespaces import (
    NUMERIC_DATATYPES,
    OWL,
    PULCRO,
    RDF,
    RDFS,
    SWRL,
    SWRLB,
    Term,
    get_local_name,
)
from pulcro.advice.owl import OwlGraph, is_number
from pulcro.errors import PulcroError, format_names

Argument = Term | Variable


class Operator(NamedTuple):
    symbol: str
    phrase: str


COMPARISONS: dict[Term, Operator] = {
    SWRLB.equal: Operator("=", "equal to"),
    SWRLB.notEqual: Operator("!=", "other than"),
    SWRLB.lessThan: Operator("<", "below"),
    SWRLB.lessThanOrEqual: Operator("<=", "at most"),
    SWRLB.greaterThan: Operator(">", "above"),
    SWRLB.greaterThanOrEqual: Operator(">=", "at least"),
}
ARITHMETIC: dict[Term, Operator] = {
    SWRLB.add: Operator("+", "plus"),
    SWRLB.subtract: Operator("-", "minus"),
    SWRLB.multiply: Operator("*", "times"),
}
MAX_ATOMS = 50  # in the body or the head of a rule
DEFAULT_PRIORITY = 100  # higher than that of any built-in rule
# Protégé's rule editor writes this annotation.
IS_RULE_ENABLED = NamedNode("http://swrl.stanford.edu/ontologies/3.3/swrla.owl#isRuleEnabled")


class Pattern(NamedTuple):
    """A class atom or a property atom."""

    subject: Argument
    predicate: NamedNode
    value: Argument


class Builtin(NamedTuple):
    """A comparison, or a calculation that binds `result`."""

    operator: Operator
    left: Argument
    right: Argument
    result: Argument | None = None


@dataclass(frozen=True, eq=False)
class SwrlRule:
    name: str
    source: str
    rationale: str
    priority: int | None  # None if the rule gives no advice
    is_unconditional: bool  # its advice is applied without cross-validation
    patterns: tuple[Pattern, ...]
    builtins: tuple[Builtin, ...]
    head: tuple[Pattern, ...]

    @cached_property
    def variables(self) -> list[Variable]:
        """The variables that the body's patterns bind."""
        return _list_variables(argument for pattern in self.patterns for argument in pattern)

    @cached_property
    def query(self) -> str:
        lines = [f"{subject} {predicate} {value} ." for subject, predicate, value in self.patterns]
        for operator, left, right, result in self.builtins:
            term = f"{left} {operator.symbol} {right}"
            lines.append(f"FILTER({term})" if result is None else f"BIND({term} AS {result})")
        return f"SELECT * {{ {' '.join(lines)} }}"


def read_rules(graph: OwlGraph) -> list[SwrlRule]:
    """Return the enabled rules of `graph`, in file order."""
    variables = {
        node: Variable(f"v{index}")
        for index, node in enumerate(graph.list_subjects(RDF.type, SWRL.Variable))
    }
    rules: dict[str, SwrlRule] = {}
    for node in graph.list_subjects(RDF.type, SWRL.Imp):
        if graph.get_annotation(node, IS_RULE_ENABLED) != "false":
            rule = _RuleParser(graph, variables, node).parse_rule()
            if rules.setdefault(rule.name, rule) is not rule:
                raise PulcroError(f'Two rules are named "{rule.name}". Rename one of them.')
    return list(rules.values())


@dataclass
class _RuleParser:
    graph: OwlGraph
    variables: dict[Term, Variable]
    node: Term

    def parse_rule(self) -> SwrlRule:
        graph, node = self.graph, self.node
        sections = [
            graph.list_items(graph.get_single_object(node, section))
            for section in (SWRL.body, SWRL.head)
        ]
        if max(map(len, sections)) > MAX_ATOMS:
            raise self._make_error(f"has over {MAX_ATOMS} atoms in its body or head")
        body, head = (list(map(self._parse_atom, atoms)) for atoms in sections)
        patterns = tuple(atom for atom in body if isinstance(atom, Pattern))
        conclusions = tuple(atom for atom in head if isinstance(atom, Pattern))
        if not patterns or not head or len(conclusions) < len(head):
            raise self._make_error(
                "needs a class or property atom in its body, and only such atoms in its head"
            )
        approaches = [atom.value for atom in conclusions if atom.predicate == PULCRO.isAdvised]
        if any(
            isinstance(x, Variable) or not graph.has_type(x, PULCRO.Approach) for x in approaches
        ):
            raise self._make_error("advises something other than a named approach")
        priority = (
            graph.get_integer(node, PULCRO.priority)
            if graph.get_objects(node, PULCRO.priority)
            else DEFAULT_PRIORITY
        )
        rule = SwrlRule(
            name=graph.get_single_object(node, RDFS.label).value,
            source=graph.get_annotation(node, PULCRO.source) or "your own",
            rationale=graph.get_annotation(node, RDFS.comment),
            priority=priority if approaches else None,
            is_unconditional=Literal(True) in graph.get_objects(node, PULCRO.plain),
            patterns=patterns,
            builtins=_sort_builtins([atom for atom in body if isinstance(atom, Builtin)]),
            head=conclusions,
        )
        self._check_variables(rule)
        return rule

    def _parse_atom(self, atom: Term) -> Pattern | Builtin:
        graph = self.graph
        kind = graph.get_single_object(atom, RDF.type)
        if kind == SWRL.BuiltinAtom:
            return self._parse_builtin(atom)
        if kind == SWRL.ClassAtom:
            predicate = RDF.type
            value: Argument = self._require_declared(
                graph.get_single_object(atom, SWRL.classPredicate), OWL.Class
            )
        elif kind == SWRL.IndividualPropertyAtom:
            predicate = self._require_declared(
                graph.get_single_object(atom, SWRL.propertyPredicate), OWL.ObjectProperty
            )
            value = self._parse_individual(graph.get_single_object(atom, SWRL.argument2))
        elif kind == SWRL.DatavaluedPropertyAtom:
            term = graph.get_single_object(atom, SWRL.propertyPredicate)
            predicate = self._require_declared(term, OWL.DatatypeProperty)
            term = graph.get_single_object(atom, SWRL.argument2)
            if term not in self.variables and not graph.accepts_value(predicate, term):
                raise self._make_error(
                    f'gives "{get_local_name(predicate)}" a value of the wrong type'
                )
            value = self.variables.get(term, term)
        else:
            raise self._make_error(f'has an atom of the unsupported type "{get_local_name(kind)}"')
        return Pattern(
            self._parse_individual(graph.get_single_object(atom, SWRL.argument1)), predicate, value
        )

    def _parse_builtin(self, atom: Term) -> Builtin:
        name = self.graph.get_single_object(atom, SWRL.builtin)
        terms = self.graph.list_items(self.graph.get_single_object(atom, SWRL.arguments))
        arguments: list[Argument] = [self.variables.get(term, term) for term in terms]
        if name in COMPARISONS and len(arguments) == 2:
            return Builtin(COMPARISONS[name], *arguments)
        if name in ARITHMETIC and len(arguments) == 3:
            return Builtin(ARITHMETIC[name], arguments[1], arguments[2], result=arguments[0])
        raise self._make_error(
            f'uses the built-in "{get_local_name(name)}" with {len(arguments)} arguments, but '
            f"only {format_names(map(get_local_name, COMPARISONS))} (with 2) and "
            f"{format_names(map(get_local_name, ARITHMETIC))} (with 3) are supported"
        )

    def _require_declared(self, term: Term, kind: NamedNode) -> NamedNode:
        if not isinstance(term, NamedNode) or not self.graph.has_type(term, kind):
            raise self._make_error(
                f'uses "{get_local_name(term)}", which is not declared as '
                f"owl:{get_local_name(kind)}"
            )
        return term

    def _parse_individual(self, term: Term) -> Argument:
        if not isinstance(term, NamedNode) or not self.graph.get_objects(term, RDF.type):
            raise self._make_error(
                f'uses "{get_local_name(term)}", which is no declared variable or individual'
            )
        return self.variables.get(term, term)

    def _check_variables(self, rule: SwrlRule) -> None:
        """Raise if `rule` can never match, or may not terminate (a computed value in its head)."""
        graph, atoms = self.graph, rule.patterns + rule.head
        data_atoms = [
            atom for atom in atoms if graph.has_type(atom.predicate, OWL.DatatypeProperty)
        ]
        individuals = [atom.subject for atom in atoms] + [
            a.value for a in atoms if a not in data_atoms
        ]
        for variable in _list_variables(argument for atom in atoms for argument in atom):
            if variable not in rule.variables:
                raise self._make_error(
                    f"concludes from {self._format_argument(variable)}, which no fact binds"
                )
            if variable in individuals and any(atom.value == variable for atom in data_atoms):
                raise self._make_error(
                    f"uses {self._format_argument(variable)} as an individual and a value"
                )
        numeric_variables = {
            a.value
            for a in data_atoms
            if NUMERIC_DATATYPES & {*graph.get_objects(a.predicate, RDFS.range)}
        }
        for _, left, right, result in rule.builtins:
            for argument in (left, right):
                if not (
                    argument in numeric_variables
                    if isinstance(argument, Variable)
                    else is_number(argument)
                ):
                    raise self._make_error(
                        f"gives a built-in {self._format_argument(argument)}, which is not a "
                        "number, a numeric fact or a result calculated from them"
                    )
            if result is not None:
                if (
                    not isinstance(result, Variable)
                    or result in numeric_variables
                    or result in rule.variables
                ):
                    raise self._make_error("puts a result in something other than a new variable")
                numeric_variables.add(result)

    def _format_argument(self, argument: Argument) -> str:
        if isinstance(argument, Variable):
            return next(
                f"?{get_local_name(node)}"
                for node, name in self.variables.items()
                if name == argument
            )
        return f'"{get_local_name(argument)}"'

    def _make_error(self, problem: str) -> PulcroError:
        return PulcroError(
            f'The rule "{self.graph.get_label(self.node)}" {problem}. Fix or remove it.'
        )


def _sort_builtins(pending: list[Builtin]) -> tuple[Builtin, ...]:
    """Sort built-ins by their data dependencies: SPARQL needs an order, and SWRL has none."""
    sorted_builtins = []
    while pending:
        unbound = {builtin.result for builtin in pending}
        sorted_builtins.append(
            min(pending, key=lambda item: item.left in unbound or item.right in unbound)
        )
        pending.remove(sorted_builtins[-1])
    return tuple(sorted_builtins)


def _list_variables(arguments: Iterable[Argument]) -> list[Variable]:
    return list(dict.fromkeys(term for term in arguments if isinstance(term, Variable)))
