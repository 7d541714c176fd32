"""The step that repairs the scale errors detected by each column's `ScaleModel`."""

from collections import Counter
from dataclasses import replace
from decimal import Decimal
from typing import Annotated

import numpy as np
import polars as pl
from pydantic import Field

from pulcro.algorithms.concentration import ConcentrationTest
from pulcro.algorithms.scored_repair import ScoredRepair
from pulcro.core.columns import NUMBERS
from pulcro.core.costs import Cost
from pulcro.core.findings import IssueKind
from pulcro.core.registry import register_method
from pulcro.core.table import FloatArray, Table, is_integer_valued, to_float_array
from pulcro.errors import format_names
from pulcro.methods.repair.name_hints import is_amount
from pulcro.methods.repair.scale_errors.correlated_columns import find_correlated_columns
from pulcro.methods.repair.scale_errors.scale_model import (
    MIN_PATTERN_RATE,
    POWERS,
    SAMPLE_SIZE,
    ScaleModel,
)
from pulcro.methods.repair.sentinels import COMMON_SENTINELS
from pulcro.runtime.workers import map_columns
from pulcro.tables.type_inference.quantity_parsers import QuantityParser


@register_method("repair.slips", approach="Repair")
class ScaleErrorRepair(ScoredRepair[dict[str, ScaleModel]]):
    """Repair values that are off by a power of ten, and set other extreme values to missing.

    A cell is repaired if its magnitude, its digits and the rest of its row make a scale error far
    more likely than a valid value, so heavy tails and mostly-zero columns are left unchanged. Avoid
    it where rare valid values are hundreds of times the rest, as in fault and fraud detection.

    >>> import polars as pl
    >>> from pulcro import steps
    >>> X = pl.DataFrame({"height": [172_000, *range(150, 195)]})
    >>> steps.RepairSlips().fit_transform(X)["height"][0]
    172
    """

    accepted_kinds = NUMBERS
    cost = Cost(30)

    absurd: Annotated[
        bool, Field(description="Set extreme values that cannot be repaired to missing")
    ] = True

    def fit(self, train: Table) -> dict[str, ScaleModel]:
        fits = map_columns(
            lambda name: ScaleModel.fit_initial(train[name]), self.columns, len(train)
        )
        initial_models = {name: model for name, model in fits.items() if model}
        sample = train.select(initial_models).sample_rows(SAMPLE_SIZE, np.random.default_rng(0))
        heavy_tailed_names = [
            name for name, model in initial_models.items() if model.is_heavy_tailed
        ]
        for name, correlated_columns in find_correlated_columns(
            sample, list(initial_models), heavy_tailed_names
        ).items():
            initial_models[name] = replace(
                initial_models[name], correlated_columns=tuple(correlated_columns)
            )
        models = {
            name: model.with_error_patterns(sample, name, set())
            for name, model in initial_models.items()
        }
        # An error pattern found in several columns may be hidden in the tail of another.
        power_counts = Counter(power for model in models.values() for power in model.error_rates)
        if hinted_powers := {
            power for power, count in power_counts.items() if count > 1 and abs(power) > 1
        }:
            for name, model in initial_models.items():
                if not hinted_powers.intersection(models[name].error_rates):
                    models[name] = model.with_error_patterns(sample, name, hinted_powers)
        models |= map_columns(
            lambda name: _finalize_model(models[name], train, name), models, len(train)
        )
        if shared_rates := _estimate_shared_rates(models, sample):

            def add_shared_pattern(name: str) -> ScaleModel:
                model = initial_models[name].with_shared_pattern(sample, name, shared_rates)
                return _finalize_model(model, train, name) if model else models[name]

            names = [name for name, model in models.items() if not model.error_rates]
            models |= map_columns(add_shared_pattern, names, len(train))
        has_many_extremes = sum(model.has_large_outliers for model in models.values()) > max(
            4, len(models) / 4
        )
        if has_many_extremes:
            # In a table of ratios or similar, a few outliers are no evidence of scale errors.
            for name, model in models.items():
                if max(model.error_rates.values(), default=0) < MIN_PATTERN_RATE:
                    models[name] = _finalize_model(
                        replace(model, error_rates={}, patterns_only=True), train, name
                    )
        test = ConcentrationTest(train)
        return {
            name: model.with_evidence(name, test, has_many_extremes)
            for name, model in models.items()
        }

    def propose_changes(self, state: dict[str, ScaleModel], rows: Table, /) -> Table:
        repaired = rows
        names = filter(rows.columns.__contains__, state)
        errors = map_columns(lambda name: state[name].detect_errors(rows, name), names, len(rows))
        for name, (indices, powers, _) in errors.items():
            if not self.absurd:
                indices, powers = indices[powers != 0], powers[powers != 0]
            if len(indices):
                values = rows[name].gather(indices)
                restored = pl.Series(
                    map(_shift_decimal_point, values, powers.tolist(), strict=True),
                    dtype=pl.Float64,
                )
                is_integer = values.dtype.is_integer() and is_integer_valued(restored)
                repaired = repaired.with_cells(
                    name, indices, restored.cast(int if is_integer else float)
                )
                repaired = repaired.with_column(name, is_integer=is_integer)
        return repaired

    def score_changes(
        self, state: dict[str, ScaleModel], name: str, rows: Table, values: pl.Series, /
    ) -> FloatArray:
        has_explicit_unit = np.isin(rows.ids, rows.explicit_unit_ids.get(name, []))
        if isinstance(parser := rows.columns[name].parser, QuantityParser):
            has_explicit_unit |= parser.has_explicit_scale
        # left to `repair.markers`
        is_sentinel = np.isin(to_float_array(rows[name]), list(COMMON_SENTINELS))
        return np.where(
            has_explicit_unit | is_sentinel, 0, state[name].detect_errors(rows, name)[2]
        )

    def explain_change(
        self, state: dict[str, ScaleModel], name: str, rows: Table
    ) -> str | pl.Series:
        lower, upper = (f"{10**log:.3g}" for log in state[name].magnitude_density.quartiles)
        column_description = f"a column whose usual size is {float(lower):g} to {float(upper):g}"
        if state[name].correlated_columns:  # detection used columns that `rows` may not have
            related_names = format_names(
                (column.name for column in state[name].correlated_columns), max_count=3
            )
            return (
                f"It looks off by powers of ten, in {column_description} and that grows with "
                f"{related_names}."
            )
        reasons = {
            power: f"It looks {10 ** abs(power):,} times too {'large' if power > 0 else 'small'} "
            f"for {column_description}."
            for power in POWERS.tolist()
        } | {0: f"It is extreme in {column_description}, and no power of ten clearly explains it."}
        return pl.Series([reasons[power] for power in state[name].detect_errors(rows, name)[1]])

    def classify_change(self, state: dict[str, ScaleModel], name: str, rows: Table) -> IssueKind:
        """Classify as an outlier any value that no scale error explains."""
        is_scale_error = (
            state[name].correlated_columns or state[name].detect_errors(rows, name)[1].any()
        )
        return IssueKind.INVALID if is_scale_error else IssueKind.OUTLIER


def _finalize_model(model: ScaleModel, train: Table, name: str) -> ScaleModel:
    return replace(model, is_amount=is_amount(name)).widen_range(train, name)


def _estimate_shared_rates(models: dict[str, ScaleModel], rows: Table) -> dict[int, float]:
    """Return the median error rate per affected column, for each positive power that recurs.

    Negative powers are excluded, since such errors look like any value near zero.
    """
    counts: dict[int, dict[str, int]] = {}
    for name, model in models.items():
        for power, count in Counter(model.detect_errors(rows, name)[1].tolist()).items():
            counts.setdefault(power, {})[name] = count
    return {
        power: float(
            np.median([count / rows[name].count() for name, count in column_counts.items()])
        )
        for power, column_counts in counts.items()
        if power > 1 and sum(column_counts.values()) > 1
    }


def _shift_decimal_point(value: float, power: int) -> float | None:
    """Return `value` divided by 10**`power` without floating-point noise; None if `power` is 0."""
    rounded = Decimal(f"{value:.15g}").normalize()
    exact = rounded if len(rounded.as_tuple().digits) < 14 else Decimal(repr(value))
    return float(exact.scaleb(-power)) if power else None
