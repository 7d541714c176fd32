"""Convert advice to steps: those that it names, and the candidates that the search compares."""

from collections.abc import Container

from pulcro.advice import Advice
from pulcro.advice.ontology import can_run
from pulcro.core.columns import MIXED
from pulcro.core.steps import ColumnStep, Step
from pulcro.core.table import Table
from pulcro.methods import get_method, list_methods
from pulcro.runtime.notices import emit_notice
lazy from pulcro.evaluation.search import SEARCH_BUDGETS
lazy from pulcro.methods.impute.simple import MedianImputer, ModeImputer

Candidate = tuple[Step, ...]


def make_advised_steps(advice: Advice, train: Table) -> Candidate:
    """Return the steps that `advice` names, or none if they would delete every feature."""
    if advice.columns and set(train.get_feature_names(MIXED)) <= set(advice.columns):
        emit_notice(f'The rule "{advice.rule}" was not followed: no feature would have been left.')
        return ()
    parameters = {"columns": advice.columns} if advice.columns else {}
    return tuple(
        method.model_validate(parameters)
        for method in map(get_method, advice.methods)
        if train.knowledge or not method.needs_knowledge
    )


def list_candidates(
    advice: Advice, train: Table, resources: str, other_keys: Container[str] = ()
) -> list[Candidate]:
    """Return each parameter setting of the advised method, as a candidate for the search.

    The other methods of the same approach are included if they are in `other_keys`, or if
    `resources` is "high".
    """
    is_composite = advice.columns or len(advice.methods) > 1
    candidates = (
        [steps for steps in [make_advised_steps(advice, train)] if steps] if is_composite else []
    )
    methods = [get_method(key) for key in advice.methods if not is_composite]
    if not advice.columns and (resources == "high" or other_keys):
        methods += [
            method
            for method in list_methods()
            if method.approach == advice.approach and method.key not in advice.methods
            if resources == "high" or method.key in other_keys
        ]
    for method in methods:
        is_default_method = advice.plain and method.key in advice.methods
        if is_default_method or _is_worth_evaluating(method, train, resources):
            # An imputer may suit only some columns, and later steps need complete rows.
            fallback_imputers = (
                (MedianImputer(), ModeImputer())
                if advice.task == "imputation" and not is_default_method
                else ()
            )
            candidates += [(step, *fallback_imputers) for step in method.list_candidates(train)]
    return candidates


def _is_worth_evaluating(method: type[Step], train: Table, resources: str) -> bool:
    """Return whether `method` applies to `train` and fits the time budget of `resources`."""
    column_count = len(train.get_feature_names(method.accepted_kinds))
    if method.needs_columns or not (column_count and is_auto_selectable(method)):
        return False
    budget = SEARCH_BUDGETS[resources]
    row_count = min(len(train), budget.compute_max_rows(train))
    seconds = method().make_search_variant().estimate_total_seconds(row_count, column_count)
    return seconds <= budget.max_seconds and can_run(method, train.task, len(train), column_count)


def is_auto_selectable(method: type[Step]) -> bool:
    """Return whether the search may select `method` without a request from the user.

    Some column steps have costs that no score reflects: they store training rows in the recipe,
    depend on row order, or read the labels.
    """
    return not (
        issubclass(method, ColumnStep)
        and (method.stores_rows or method.depends_on_order or method.reads_labels)
    )
