"""The columns to exclude, given the detected leaks and the user's decisions on whole columns."""

from collections.abc import Sequence
from dataclasses import replace

from pulcro.diagnosis.leaks import Leak
from pulcro.recipe.audit import AuditedState
from pulcro.recipe.overrides import Overrides
from pulcro.recipe.value_replacement import OVERRIDE_REASON


def get_dropped_columns(state: AuditedState) -> dict[str, str]:
    """Return the reason for each column that has the decision "drop"."""
    overrides = state.get_decision_step(Overrides)
    return dict.fromkeys(overrides.list_columns("drop") if overrides else (), OVERRIDE_REASON)


def get_excluded_leaks(state: AuditedState, leaks: Sequence[Leak]) -> dict[str, str]:
    """Return the reason for each column to exclude: certain `leaks`, or as the user decided."""
    is_accepted: dict[str, bool] = {}
    for step in state.decision_steps:
        is_accepted |= step.get_column_decisions()
    return get_dropped_columns(state) | {
        name: leak.reason
        for leak in leaks
        for name in leak.columns
        if is_accepted.get(name, leak.certain)
    }


def list_confirmed_leaks(state: AuditedState, leaks: Sequence[Leak]) -> list[Leak]:
    """Return `leaks`, in which a suspected leak that the user accepted is certain."""
    confirmed_names = get_excluded_leaks(state, leaks).keys()
    return [
        replace(leak, certain=leak.certain or not confirmed_names.isdisjoint(leak.columns))
        for leak in leaks
    ]
