"""Helpers that fit the repair steps on some columns and apply them to new rows."""

from dataclasses import dataclass, replace

import polars as pl

from pulcro.core.columns import Role, Task
from pulcro.methods import get_method
from pulcro.recipe.audit import AuditedState
from pulcro.runtime.notices import collect_notices
from pulcro.tables.raw_table import RawTable, ReadOptions
from pulcro.tables.type_inference import infer_types, parse_columns

REPAIR_KEYS = ("markers", "numbers", "dates", "variants", "slips")


def make_raw_table(columns):
    text_columns = {
        name: pl.Series(
            [None if value is None else str(value) for value in values], dtype=pl.String
        )
        for name, values in columns.items()
    }
    return RawTable(text_columns, ReadOptions(separator=","))


@dataclass
class RepairResult:
    pipeline_state: AuditedState
    columns: dict

    def __getitem__(self, name):
        """Return the values of column `name`, with the text of any unparsed cells."""
        return get_cell_values(self.pipeline_state.train, name)

    @property
    def edits(self):
        return self.pipeline_state.log.filter(action="edit")

    def transform_new(self, **columns):
        rows = parse_columns(
            make_raw_table(columns), {name: self.columns[name] for name in columns}
        )
        for fitted_step in self.pipeline_state.fitted_steps:
            rows = fitted_step.transform(rows)
        return get_cell_values(rows, next(iter(columns)))


def get_cell_values(table, name):
    pairs = zip(table[name], table.get_strings(name), strict=True)
    return [text if value is None else value for value, text in pairs]


def run_repairs(task=Task.CLASSIFICATION, options=None, **columns):
    """Run all five repairs. A column named y is the target."""
    with collect_notices():
        table = infer_types(make_raw_table(columns))
    if "y" in columns:
        table = replace(table.with_column("y", role=Role.TARGET), task=task)
    steps = [get_method(f"repair.{key}")(**(options or {}).get(key, {})) for key in REPAIR_KEYS]
    return RepairResult(AuditedState.from_table(table).run_steps(steps), dict(table.columns))
