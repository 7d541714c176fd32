from dataclasses import dataclass, replace
from typing import Annotated

import polars as pl
from pydantic import Field

from pulcro.core.columns import NUMBERS
from pulcro.core.knowledge import ColumnKnowledge
from pulcro.core.registry import register_method
from pulcro.core.steps import ColumnStep
from pulcro.core.table import Table
from pulcro.errors import PulcroError
from pulcro.tables.type_inference.units import convert_values, extract_unit, find_conversion


@dataclass(frozen=True)
class UnitConversion:
    factor: float
    offset: float
    reason: str


@register_method("transform.convert", approach="Conversion")
class ConvertUnits(ColumnStep[dict[str, UnitConversion]]):
    """Convert numeric columns to another unit, or by a given rate (Herrera's course).

    Name the `columns`, and give `to` or `rate`. Avoid it where a column mixes units: run
    `repair.numbers` first.

    >>> import polars as pl
    >>> from pulcro import steps
    >>> step = steps.TransformConvert(columns=["noon"], unit="°F", to="°C")
    >>> step.fit_transform(pl.DataFrame({"noon": [212.0, 50.9]}))["noon"].to_list()
    [100.0, 10.5]
    """

    accepted_kinds = NUMBERS
    rewrites_columns = True
    needs_columns = True

    to: Annotated[str | None, Field(description="The new unit, such as kg or EUR/year")] = None
    unit: Annotated[
        str | None,
        Field(description="The current unit; by default, from the knowledge file or the name"),
    ] = None
    rate: Annotated[
        float | None, Field(gt=0, description="Multiply by this instead, as for a currency")
    ] = None

    def fit(self, train: Table) -> dict[str, UnitConversion]:
        return {name: self._resolve_conversion(train, name) for name in self.columns}

    def _resolve_conversion(self, train: Table, name: str) -> UnitConversion:
        if self.rate and self.to:
            raise PulcroError(f'{self.key} takes either "to" or "rate". Remove one of them.')
        if self.rate:
            return UnitConversion(self.rate, 0, f"Multiplied by the rate {self.rate:.15g}.")
        unit = self.unit or train.knowledge.get_column(name).unit or extract_unit(name)
        if not (self.to and unit):
            missing_parameter = f'the current "unit" of "{name}"' if self.to else '"to" or "rate"'
            raise PulcroError(f"{self.key} needs {missing_parameter}. Add that to the step.")
        if not (conversion := find_conversion(unit, self.to)):
            raise PulcroError(
                f'{self.key} cannot convert "{unit}" to "{self.to}" for "{name}". Give a "rate".'
            )
        return UnitConversion(*conversion, f"Converted from {unit} to {self.to}.")

    def transform(self, conversions: dict[str, UnitConversion], rows: Table, /) -> Table:
        for name, conversion in conversions.items():
            if name in rows.columns:
                values = convert_values(
                    rows[name].cast(pl.Float64), conversion.factor, conversion.offset
                )
                rows = rows.with_values({name: values}).with_column(name, is_integer=False)
        return rows

    def transform_training(self, conversions: dict[str, UnitConversion], train: Table, /) -> Table:
        """Also update the knowledge, since later steps need the new unit and converted limits."""
        columns = dict(train.knowledge.columns)
        for name, conversion in conversions.items():
            column_knowledge = train.knowledge.get_column(name)
            limits = pl.Series(
                [column_knowledge.minimum, column_knowledge.maximum], dtype=pl.Float64
            )
            low, high = convert_values(limits, conversion.factor, conversion.offset)
            columns[name] = ColumnKnowledge(unit=self.to or "unknown", minimum=low, maximum=high)
        updated_knowledge = replace(train.knowledge, columns=columns)
        return replace(self.transform(conversions, train), knowledge=updated_knowledge)

    def explain_change(
        self, conversions: dict[str, UnitConversion], name: str, rows: Table, /
    ) -> str:
        return conversions[name].reason
