"""Adaptation of the steps that the user chose earlier to later decisions and options."""

from collections.abc import Collection, Iterable, Sequence
from itertools import takewhile
from typing import Any

from pulcro.core.steps import Step
from pulcro.core.table import Table
from pulcro.errors import format_names
from pulcro.methods.delete.columns import DeleteColumns
from pulcro.pipeline.options import Options
from pulcro.pipeline.policy import configure_steps
from pulcro.recipe.overrides import Overrides
from pulcro.recipe.value_replacement import OVERRIDE_REASON
from pulcro.runtime.notices import emit_notice


def adapt_steps(steps: Iterable[Step], dropped_names: Collection[str]) -> tuple[Step, ...]:
    """Remove `dropped_names` from the `columns` of `steps`, and omit a step that has none left."""
    adapted_steps = []
    for step in steps:
        if absent_names := [name for name in step.columns if name in dropped_names]:
            columns = tuple(name for name in step.columns if name not in dropped_names)
            outcome = "runs on its other columns" if columns else "is left out"
            emit_notice(f"{format_names(absent_names)} was dropped, so {step.key} {outcome}.")
            if not columns:
                continue
            step = step.model_copy(update={"columns": columns})
        adapted_steps.append(step)
    return tuple(adapted_steps)


def adapt_plan(plan: Sequence[Step], overrides: Overrides | None) -> tuple[Step, ...]:
    """Return `plan`, with the columns that `overrides` drop removed right after the repairs."""
    deleted_names = {n for step in plan if isinstance(step, DeleteColumns) for n in step.columns}
    dropped_names = overrides.list_columns("drop") if overrides else ()
    if not (names := tuple(name for name in dropped_names if name not in deleted_names)):
        return tuple(plan)
    head = list(takewhile(lambda step: step.traits.repairs or isinstance(step, Overrides), plan))
    deletion = DeleteColumns(columns=names, because=OVERRIDE_REASON)
    return (*head, deletion, *adapt_steps(plan[len(head) :], names))


def to_choice_entry(step: Step, table: Table, options: Options) -> dict[str, Any]:
    """Return the plan entry of `step`, without the parameters that `options` gave it."""
    defaults = get_option_parameters(type(step), table, options)
    parameters = step.model_dump(mode="json", exclude_unset=True)
    return {"method": step.key} | {
        name: value for name, value in parameters.items() if defaults.get(name, ...) != value
    }


def get_option_parameters(method: type[Step], table: Table, options: Options) -> dict[str, Any]:
    """Return the parameters that `options` set in a step of `method`."""
    steps = configure_steps([method()], table, options)
    return steps[0].model_dump(mode="json", exclude_unset=True) if steps else {}
