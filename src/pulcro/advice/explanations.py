"""Explanations of why a rule fired, built from its atoms and the ontology's labels."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from pyoxigraph import Literal, NamedNode, Variable

from pulcro.advice.engine import Firing, Inference
from pulcro.advice.facts import Attribute
from pulcro.advice.namespaces import NUMERIC_DATATYPES, PULCRO, RDF, XSD, Statement
from pulcro.advice.owl import OwlGraph
from pulcro.advice.swrl import Argument
from pulcro.errors import format_count

MAX_EXPLAINED_FIRINGS = 3  # per rule; the remainder is only counted

# A satisfied comparison: the operator's phrase, the limit, and how the limit was computed.
Comparison = tuple[str, float, str]


@dataclass(frozen=True)
class RuleExplainer:
    graph: OwlGraph
    inference: Inference
    columns: Mapping[NamedNode, Attribute]

    def explain_firings(self, firings: Sequence[Firing]) -> str:
        """Describe the facts that caused `firings`, which belong to one rule."""
        comparisons: dict[Statement, list[Comparison]] = {}
        steps = [
            step
            for firing in firings[:MAX_EXPLAINED_FIRINGS]
            for step in self._iter_derivation(firing)
        ]
        for step in steps:
            for pattern in step.rule.patterns:
                fact = step.instantiate_pattern(pattern)
                if isinstance(fact[2], Literal):
                    comparisons.setdefault(fact, []).extend(
                        self._iter_comparisons(step, pattern.value)
                    )
        clauses = [self._format_clause(fact, satisfied) for fact, satisfied in comparisons.items()]
        if not clauses:
            classes = [
                step.resolve_term(value)
                for step in steps
                for _, predicate, value in step.rule.patterns
                if predicate == RDF.type
            ]
            return f"this holds for every {self.graph.get_label([*classes, PULCRO.Dataset][0])}"
        if len(firings) > MAX_EXPLAINED_FIRINGS:
            clauses.append(
                f"likewise for {format_count(len(firings) - MAX_EXPLAINED_FIRINGS, 'other')}"
            )
        return "; ".join(clauses)

    def _iter_derivation(self, firing: Firing) -> Iterator[Firing]:
        """Yield the firings that `firing` depends on, and then `firing` itself."""
        for pattern in firing.rule.patterns:
            if premise := self.inference.proofs.get(firing.instantiate_pattern(pattern)):
                yield from self._iter_derivation(premise)
        yield firing

    def _iter_comparisons(self, step: Firing, variable: Argument) -> Iterator[Comparison]:
        for operator, left, right, result in step.rule.builtins:
            if result is None and left == variable:
                yield (
                    operator.phrase,
                    float(step.resolve_term(right).value),
                    self._describe_limit(step, right),
                )

    def _describe_limit(self, step: Firing, limit: Argument) -> str:
        """Describe how `limit` was computed, or return "" for a constant."""
        if not isinstance(limit, Variable):
            return ""
        for operator, left, right, result in step.rule.builtins:
            if result == limit:
                operands = (
                    self._describe_limit(step, x) or step.resolve_term(x).value
                    for x in (left, right)
                )
                return f" {operator.phrase} ".join(operands)
        fact = next(pattern for pattern in step.rule.patterns if pattern.value == limit)
        return f"the {self.graph.get_label(fact.predicate)}"

    def _format_clause(self, fact: Statement, comparisons: list[Comparison]) -> str:
        subject, predicate, value = fact
        assert isinstance(value, Literal)
        location = f' in "{self.columns[subject].name}"' if subject in self.columns else ""
        if value.datatype == XSD.boolean:
            phrase = PULCRO.whenTrue if value.value == "true" else PULCRO.whenFalse
            if text := self.graph.get_annotation(predicate, phrase):
                return text + location
        prefix = f"the {self.graph.get_label(predicate)}{location} is "
        if value.datatype not in NUMERIC_DATATYPES:
            return prefix + value.value
        unit = self.graph.get_annotation(predicate, PULCRO.unit)
        conditions = " and ".join(
            f"{text} {limit:,.15g}{unit}" + (f" ({origin})" if origin else "")
            for text, limit, origin in dict.fromkeys(comparisons)
        )
        value_text = format_rounded(float(value.value), [limit for _, limit, _ in comparisons])
        return prefix + value_text + unit + (f", which is {conditions}" if conditions else "")


def format_rounded(value: float, limits: Sequence[float]) -> str:
    """Format `value` with the fewest decimals that preserve its order relative to all `limits`.

    >>> format_rounded(3.6987, [2, 10]), format_rounded(2.0004, [2, 10]), format_rounded(1200, [])
    ('3.7', '2.0004', '1,200')
    """
    for digits in range(1, 18):
        rounded_value = round(value, digits)
        if all(
            (rounded_value < x, rounded_value > x) == (value < x, value > x) for x in (0, *limits)
        ):
            return f"{rounded_value:,}".removesuffix(".0")
    return repr(value)
