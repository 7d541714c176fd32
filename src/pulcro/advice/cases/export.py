"""Cases as individuals of the ontology, in Turtle."""

from collections.abc import Iterator, Sequence

from pydantic.alias_generators import to_camel
from pyoxigraph import Literal

from pulcro.advice.cases.schema import Case, MetaFeatures
from pulcro.advice.namespaces import CASE

# A case has properties of its own, so that no rule takes it for the user's table.
_META_PROPERTIES = [f"case:{to_camel(name)}" for name in MetaFeatures._fields]
_TEXT_PROPERTIES = ("case:task", "case:metric", "case:model", "case:credit")
_DATA_PROPERTIES = {
    "Case": dict.fromkeys(_TEXT_PROPERTIES, "string") | dict.fromkeys(_META_PROPERTIES, "double"),
    "Outcome": {
        "case:settings": "string",
        "case:gain": "double",
        "case:seconds": "double",
        "case:helped": "boolean",
    },
}
_DECLARATIONS = f"""
@prefix case: <{CASE.prefix}> .

case:Case a owl:Class ; rdfs:comment "A past table, and what each candidate gained on it." .
case:Outcome a owl:Class ; rdfs:comment "One candidate's gain in points, and its cost." .
case:ofCase a owl:ObjectProperty ; rdfs:domain case:Outcome ; rdfs:range case:Case .
case:ofMethod a owl:ObjectProperty ; rdfs:domain case:Outcome .
"""


def format_cases(cases: Sequence[Case]) -> str:
    """Return statements to append to the ontology's export, whose prefixes they use.

    The general serializer would take a second for the thousands of outcomes.
    """
    declarations = (
        f"{name} a owl:DatatypeProperty ; rdfs:domain case:{domain} ; rdfs:range xsd:{datatype} ."
        for domain, datatypes in _DATA_PROPERTIES.items()
        for name, datatype in datatypes.items()
    )
    individuals = (
        line for index, case in enumerate(cases) for line in _format_case(case, f"case:case{index}")
    )
    return "\n".join([_DECLARATIONS, *declarations, *individuals, ""])


def _format_case(case: Case, node: str) -> Iterator[str]:
    texts = (case.task.value, case.metric, case.model, case.credit)
    properties = [
        f"rdfs:label {Literal(case.title)}",
        *(f"{name} {Literal(text)}" for name, text in zip(_TEXT_PROPERTIES, texts, strict=True)),
        *(f"{name} {x:.3e}" for name, x in zip(_META_PROPERTIES, case.meta_features, strict=True)),
    ]
    yield f"\n{node} a owl:NamedIndividual , case:Case ;\n    {' ;\n    '.join(properties)} ."
    for index, outcome in enumerate(case.outcomes):
        yield (
            f"{node}_{index} a case:Outcome ; case:ofCase {node} ; "
            f"case:ofMethod method:{outcome.method} ; "
            f"case:settings {Literal(outcome.settings)} ; case:gain {outcome.gain:.3e} ; "
            f"case:seconds {outcome.seconds:.3e} ; "
            f"case:helped {str(outcome.has_helped).lower()} ."
        )
