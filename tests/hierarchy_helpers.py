"""Helpers that fit one step on a table with hierarchies, and replay its serialized state."""

from dataclasses import dataclass, replace

import polars as pl
from pydantic import TypeAdapter
from samples import to_table

from pulcro.core.knowledge import Knowledge
from pulcro.methods import get_method
from pulcro.recipe.audit import AuditedState
from pulcro.recipe.fitting import FittedStep
from pulcro.runtime.notices import collect_notices

LOCATIONS = [
    ("Ban Pong", "Ratchaburi", "West"),
    ("Photharam", "Ratchaburi", "West"),
    ("Sai Yok", "Kanchanaburi", "West"),
    ("Tha Muang", "Kanchanaburi", "West"),
    ("Mae Rim", "Chiang Mai", "North"),
    ("Hang Dong", "Chiang Mai", "North"),
    ("Pua", "Nan Province", "North"),
]
LEVELS = ("district", "province", "region")


def make_location_frame(*leading_rows, repeat_count=12, names=LEVELS):
    """Return `leading_rows`, followed by every district `repeat_count` times."""
    rows = [*leading_rows, *(location[: len(names)] for location in LOCATIONS * repeat_count)]
    return pl.DataFrame(rows, dict.fromkeys(names, pl.String), orient="row")


@dataclass
class FitResult:
    run: AuditedState

    @property
    def frame(self):
        return self.run.train.to_frame()

    @property
    def reasons(self):
        return {
            (row, name): reason
            for row, name, reason in self.run.log["row", "column", "reason"].rows()
        }

    @property
    def state_json(self):
        state = self.run.fitted_steps[0].state
        return TypeAdapter(type(state)).dump_json(state, by_alias=True).decode()

    def load_step(self, text=None):
        fitted = self.run.fitted_steps[0]
        return FittedStep(
            fitted.step, TypeAdapter(type(fitted.state)).validate_json(text or self.state_json)
        )

    def transform_frame(self, frame):
        return self.load_step().transform(to_table(frame)).to_frame()


def fit_method(key, frame, *links, target=None, roles=None, column_knowledge=None, **parameters):
    table = replace(to_table(frame, target), knowledge=Knowledge(column_knowledge or {}, links))
    for name, role in (roles or {}).items():
        table = table.with_column(name, role=role)
    with collect_notices():
        return FitResult(AuditedState.from_table(table).run_step(get_method(key)(**parameters)))
