"""Rule-based advice on cleaning a table. All rules are defined in `cleaning.ttl`."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path

from pulcro.advice.facts import Attribute, Facts
from pulcro.advice.ontology import Advice, Ontology

__all__ = [
    "Advice",
    "Attribute",
    "Facts",
    "Ontology",
    "advise",
    "chosen",
    "load_ontology",
]


@cache
def _load_default_ontology() -> Ontology:
    return Ontology()


def load_ontology(path: Path | None) -> Ontology:
    """Return the built-in ontology, with the user's rules from `path` if it is given."""
    return Ontology(path) if path else _load_default_ontology()


def advise(facts: Facts) -> list[Advice]:
    """Return all advice for `facts`, sorted by task order and then by descending priority.

    >>> from pulcro.core.columns import Task
    >>> advise(Facts(task=Task.CLASSIFICATION, imbalance_ratio=3.7))[-1].because
    'the imbalance ratio is 3.7, which is above 2 and below 10'
    """
    return _load_default_ontology().advise(facts)


def chosen(advice: Iterable[Advice], task: str) -> Advice | None:
    """Return the highest-priority item of `advice` for `task` that has methods, or None."""
    candidates = (item for item in advice if item.task == task and item.methods)
    return max(candidates, key=lambda item: item.priority, default=None)
