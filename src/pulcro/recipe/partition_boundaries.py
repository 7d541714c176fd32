"""Apply a step that `depends_on_order` to consecutive partitions of a table."""

from pulcro.core.table import Table
from pulcro.recipe.fitting import FittedStep


class PartitionOrderError(Exception):
    """A step needs rows of a later partition, so the table must be transformed in memory."""


def update_boundary_rows(
    fitted_step: FittedStep, boundary_rows: Table | None, rows: Table
) -> Table:
    """Return the boundary rows after `rows`: the step's input, or only its boundary rows."""
    rows = rows if boundary_rows is None else boundary_rows.concat_rows(rows)
    return rows.take(
        fitted_step.step.select_boundary_rows(fitted_step.state, rows.drop_columns([rows.target]))
    )


def transform_with_boundary(
    fitted_step: FittedStep, boundary_rows: Table | None, rows: Table
) -> Table:
    """Transform `rows`, given the `boundary_rows` of all earlier partitions."""
    if boundary_rows is None:
        return fitted_step.transform(rows)
    boundary_features, row_features = (
        table.drop_columns([table.target]) for table in (boundary_rows, rows)
    )
    if not fitted_step.step.can_follow(fitted_step.state, boundary_features, row_features):
        raise PartitionOrderError(fitted_step.step.key)
    return fitted_step.transform_after(boundary_rows, rows)
