"""The limit on the training rows that steps advised by cases may drop or relabel."""

from collections.abc import Sequence

import numpy as np

from pulcro.core.findings import IssueKind
from pulcro.core.steps import RowStep, Step
from pulcro.errors import PulcroError
from pulcro.recipe.runner import PipelineState, StepResult
from pulcro.runtime.notices import collect_notices

MAX_EDITED_FRACTION = 0.05


def _is_limited(step: Step) -> bool:
    """Return whether the limit applies. Removing duplicates and resampling lose no evidence."""
    is_exempt = step.traits.resamples or step.issue_kind is IssueKind.DUPLICATE
    return isinstance(step, RowStep) and not is_exempt


def compute_edited_fraction(result: StepResult) -> float:
    """Return the fraction of rows that the audited step of `result` has dropped or relabeled."""
    actions = result.log["action"]
    row_count = result.shape[0] + int((actions == "drop_row").sum())
    return int(actions.is_in(["drop_row", "relabel"]).sum()) / row_count


def check_edited_rows(
    steps: Sequence[Step], fold: PipelineState, state: PipelineState
) -> str | None:
    """Return why `steps` on `fold` edit too many rows, with those edited in `state`, or None.

    As in the search, a method that has identified label noise may correct all of it.
    """
    if not any(map(_is_limited, steps)):
        return None
    try:
        with collect_notices():
            edited = fold.run_steps(step.make_search_variant() for step in steps)
    except PulcroError as error:
        return str(error)
    kept_rows = fold.train.take(np.isin(fold.train.ids, edited.train.ids))
    unchanged_count = int((kept_rows.labels == edited.train.labels).sum())
    fraction = 1 - unchanged_count / len(fold.train)
    fraction += sum(
        compute_edited_fraction(result)
        for result in state.results
        if _is_limited(result.step) and not result.is_conclusive
    )
    if edited.results[-1].is_conclusive or fraction <= MAX_EDITED_FRACTION:
        return None
    return (
        f"With it, {fraction:.1%} of the training rows would be dropped or relabeled. "
        f"The limit is {MAX_EDITED_FRACTION:.0%}."
    )
