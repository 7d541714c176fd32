"""The loop over fitted steps, for a table in memory, a streamed file or a Dask partition."""

from collections.abc import Callable

import polars as pl

from pulcro.core.table import Table
from pulcro.recipe import change_log
from pulcro.recipe.fitted_pipeline import FittedPipeline, NewRows
from pulcro.recipe.fitting import FittedStep
from pulcro.recipe.schema import SchemaTracker
from pulcro.recipe.transform_warnings import TransformWarnings

# Both receive the step's index first. The index of parsing is -1.
type StepTransform = Callable[[int, FittedStep, Table], Table]
type ChangeHandler = Callable[[int, list[str], list[pl.DataFrame]], None]  # columns, log records


def transform_partition(
    pipeline: FittedPipeline,
    rows: Table,
    warnings: TransformWarnings,
    *,
    on_changes: ChangeHandler | None = None,
    schema: SchemaTracker | None = None,
    transform_step: StepTransform = lambda _, fitted_step, rows: fitted_step.transform(rows),
) -> Table:
    """Apply every step to `rows`, and add to `warnings` the values that were not used as given.

    If `rows` are one partition of several, `schema` keeps their types in line with the others,
    and `transform_step` supplies the neighboring rows for steps that depend on row order.
    """
    # Parsing has already reported the absent columns.
    absent_names = rows.absent_names if isinstance(rows, NewRows) else ()
    checked_names = pipeline.checked_profile.columns.keys() - absent_names
    rows = repaired = schema.widen_table(0, rows) if schema else rows
    if on_changes and (records := list(change_log.iter_type_changes(rows.columns))):
        on_changes(-1, list(rows.columns), records)
    used_names = pipeline.checked_profile.used_names
    unscaled: Table | None = None  # the repaired rows before any step imputes or rescales them
    with warnings.collect_notices():
        for index, fitted_step in enumerate(pipeline.steps):
            if unscaled is None and (
                fitted_step.step.traits.imputes or fitted_step.step.rewrites_columns
            ):
                unscaled = repaired
            before, rows = rows, transform_step(index, fitted_step, rows)
            rows = schema.widen_table(index + 1, rows) if schema else rows
            if on_changes:
                records = [*change_log.iter_column_changes(fitted_step, before, rows)]
                records += change_log.iter_cell_changes(fitted_step, before, rows)
                on_changes(index, list({**before.columns, **rows.columns}), records)
            if rows is not before and not fitted_step.step.rewrites_columns:
                warnings.record_step(index, before, rows, used_names)
            if rows is not repaired and fitted_step.step.traits.repairs:
                repaired = repaired.concat_columns(rows)
    warnings.record_result(repaired, rows, used_names, pipeline.category_sets)
    warnings.record_sample(repaired if unscaled is None else unscaled, checked_names)
    return rows


def transform_table(
    pipeline: FittedPipeline, rows: Table, on_changes: ChangeHandler | None = None
) -> Table:
    """Apply every step to a complete table, and emit the warnings as notices."""
    warnings = TransformWarnings()
    rows = transform_partition(pipeline, rows, warnings, on_changes=on_changes)
    warnings.emit_notices(pipeline)
    return rows


def transform_with_log(pipeline: FittedPipeline, rows: Table) -> tuple[Table, pl.DataFrame]:
    """Return the result of `transform_table` and its change log."""
    log: list[pl.DataFrame] = []
    rows = transform_table(pipeline, rows, lambda _, __, records: log.extend(records))
    return rows, change_log.concat_logs(log)
