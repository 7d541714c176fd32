"""Bind a step to a table's columns, and apply a fitted step to rows."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pulcro.core.diff import restore_cells
from pulcro.core.exclusions import is_excluded
from pulcro.core.steps import ColumnStep, RandomizedStep, Step
from pulcro.core.table import Table
from pulcro.errors import PulcroError, format_count, format_names, suggest_name
from pulcro.runtime.notices import emit_notice


@dataclass(frozen=True)
class FittedStep:
    """A column step and its fitted state."""

    step: ColumnStep[Any]
    state: Any
    # By column, the texts of the cells that the step must not change, as the user decided.
    locked_values: Mapping[str, list[str]] = field(default_factory=dict, kw_only=True)

    def transform(self, rows: Table) -> Table:
        """Transform `rows`. The target is transformed separately, so it cannot leak to features."""
        target = rows.target
        transformed = self.step.transform(self.state, rows.drop_columns([target]))
        transformed = self._restore_locked_values(rows, transformed)
        if target is None:
            return transformed
        labels = rows.select([target])
        if target in self.step.columns:
            labels = self.step.transform(self.state, labels)
        retained_names = [
            name for name in rows.columns if name in transformed.columns or name == target
        ]
        combined = transformed.concat_columns(labels)
        if target in transformed.columns:
            raise PulcroError(f'{self.step.key} makes a column "{target}". Rename the target.')
        return combined.select(dict.fromkeys([*retained_names, *transformed.columns]))

    def transform_training(self, train: Table) -> Table:
        transformed = self.step.transform_training(self.state, train)
        if transformed is None:
            return self.transform(train)
        return self._restore_locked_values(train, transformed)

    def transform_after(self, preceding_rows: Table, rows: Table) -> Table:
        """Transform `rows`, with `preceding_rows` as context for a step that `depends_on_order`."""
        combined = self.transform(preceding_rows.concat_rows(rows))
        return combined.take(np.arange(len(preceding_rows), len(combined)))

    def _restore_locked_values(self, before: Table, after: Table) -> Table:
        for name, texts in self.locked_values.items():
            if name in before.columns and name in after.columns:
                is_locked = before.get_strings(name).is_in(texts).fill_null(False)
                after = restore_cells(before, after, name, np.flatnonzero(is_locked.to_numpy()))
        return after


def bind_step[AnyStep: Step](step: AnyStep, train: Table, seed: int, title: str) -> AnyStep | None:
    """Return `step` with `columns` and `seed` resolved, or None if it does not apply."""
    if step.tasks and train.task not in step.tasks:
        requirement = (
            f"is for {' and '.join(sorted(step.tasks))}" if train.target else "needs a target"
        )
        emit_notice(f"{title} was skipped: it {requirement}.")
        return None
    names = _validate_columns(step, train, title) if step.columns else step.select_columns(train)
    names = [name for name in names if not _is_protected(step, train, name)]
    if step.needs_complete_rows:
        _require_complete_rows(train, names, title)
    if isinstance(step, ColumnStep) and step.normalizes_target and not step.columns:
        names += [name for name in [train.target] if name and not _is_protected(step, train, name)]
    if not names:
        # For a step that repairs cells, having no columns is normal and needs no notice.
        repairs_cells = isinstance(step, ColumnStep) and step.repairs_cells
        lacks_accepted_columns = not (repairs_cells or train.get_feature_names(step.accepted_kinds))
        if step.tasks or step.needs_complete_rows or lacks_accepted_columns:
            kinds = " or ".join(sorted(step.accepted_kinds))
            emit_notice(f"{title} was skipped: there is no {kinds} column for it to act on.")
        return None
    updates: dict[str, Any] = {"columns": tuple(dict.fromkeys(names))}
    if isinstance(step, RandomizedStep) and "seed" not in step.model_fields_set:
        updates["seed"] = seed
    return step.model_copy(update=updates)


def _validate_columns(step: Step, train: Table, title: str) -> list[str]:
    for name in step.columns:
        if name not in train.columns:
            raise PulcroError(
                f'{title} names the column "{name}", which the table does not have at that '
                f"point. {suggest_name(name, train.columns)}"
            )
        if name == train.target and not (isinstance(step, ColumnStep) and step.normalizes_target):
            raise PulcroError(f'{title} names the target "{name}". Take it out of "columns".')
        if (kind := train.columns[name].kind) not in step.accepted_kinds:
            raise PulcroError(
                f"{title} acts on {' and '.join(sorted(step.accepted_kinds))} columns, but "
                f'"{name}" is a {kind} column. Take it out of "columns".'
            )
        if _is_protected(step, train, name):
            if step.needs_columns:  # omitting one column would change the result
                raise PulcroError(
                    f'{title} names "{name}", which you asked to keep as it is. '
                    'Take it out of "columns", or do not keep it.'
                )
            emit_notice(f'{title} left "{name}" alone, because you asked to keep it as it is.')
    return list(step.columns)


def _is_protected(step: Step, train: Table, name: str) -> bool:
    """Return whether `step` must skip column `name`.

    A step that needs complete rows skips columns whose missing values are never imputed.
    """
    is_kept = train.columns[name].keep
    if is_excluded(train.exclusions, step.key, name) or (is_kept and isinstance(step, ColumnStep)):
        return True
    if not (step.needs_complete_rows and train[name].has_nulls()):
        return False
    is_unparsed = name in train.unparsed and not train[name].count()
    return is_kept or is_unparsed or name in train.unimputed_columns


def _require_complete_rows(train: Table, names: list[str], title: str) -> None:
    incomplete_names = [name for name in names if train[name].has_nulls()]
    if not incomplete_names:
        return
    first_name, other_names = incomplete_names[0], incomplete_names[1:]
    suffix = (
        f", and there are more in {format_names(other_names, max_count=3)}" if other_names else ""
    )
    required_step = "an impute step" if train[first_name].count() else "a delete.columns step"
    raise PulcroError(
        f'{title} needs complete rows, but "{first_name}" has '
        f"{format_count(train[first_name].null_count(), 'missing value')}{suffix}. Put "
        f"{required_step} before it."
    )
