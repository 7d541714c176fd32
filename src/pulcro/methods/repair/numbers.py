"""Repair of numbers in another notation or unit than the rest of their column."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated

import numpy as np
import polars as pl
from pydantic import Field

from pulcro.algorithms.scored_repair import DECISIVE_SCORE
from pulcro.core.columns import NUMBERS, Role
from pulcro.core.costs import Cost
from pulcro.core.findings import IssueKind
from pulcro.core.registry import register_method
from pulcro.core.stored_names import stored_as
from pulcro.core.table import FloatArray, Table, to_float_array
from pulcro.methods.repair.base import ScoredColumnRepair, replace_column_values
from pulcro.methods.repair.marker_scores import UNLIKELY_SCORE
from pulcro.methods.repair.second_units import SecondUnit, find_second_units
from pulcro.tables.type_inference.cells import is_missing_marker, map_unique, sample_cells
from pulcro.tables.type_inference.estimates import (
    BOUND_PREFIX,
    has_detection_limit,
    split_estimates,
)
from pulcro.tables.type_inference.notations import Notation, detect_notation, rewrite_notations
from pulcro.tables.type_inference.numbers import (
    OPEN_RANGE_PATTERN,
    DecimalSeparator,
    extract_units,
    get_other_separator,
    is_well_formed,
    may_contain_numbers,
    parse_quantities,
)
from pulcro.tables.type_inference.parsing import fill_numbers
from pulcro.tables.type_inference.quantity_parsers import QuantityParser
from pulcro.tables.type_inference.suffixes import split_suffix
from pulcro.tables.type_inference.unit_model import (
    FRACTION_FACTORS,
    IDENTITY,
    UnitModel,
    compute_plausible_range,
    fit_units,
    get_allowed_conversion,
    infer_compound_unit,
    infer_decimal_separator,
    parse_cells,
)
from pulcro.tables.type_inference.units import extract_unit, get_conversion, normalize_unit

# An estimate agrees with its cell, but is more likely than not to differ from the true value.
ESTIMATE_SCORE = 0.4
# A few cells such as 9h00 may be plain numbers with a stray letter, so they show no unit.
_TERSE_PATTERN, MIN_TERSE_CELLS = r"^[0-9]+\p{L}[0-9]+$", 5
_ESTIMATE_REASONS = {
    "bound": "Only a bound is known, so it is used as the value.",
    "range": "Only a range is known, so its midpoint is used as the value.",
    "non_detect": "It is below the detection limit, so half the smallest measurement is used.",
    "trace": "A trace is too small to measure, so 0 is used as the value.",
}


@dataclass(frozen=True)
class NumberModel(UnitModel):
    """The state for one column. The defaults reproduce the recipes that lack a field."""

    parses_bounds: Annotated[bool, stored_as("reads_bounds")] = True
    notation: Notation | None = None  # None also limits the estimates to bounds such as <5
    non_detect_value: float | None = None
    second_units: tuple[SecondUnit, ...] = ()
    has_digit_groups: bool = False  # as in 93,000, so that 93,00 is likelier a typo than 93


@register_method("repair.numbers", approach="Repair")
class NumberRepair(ScoredColumnRepair[NumberModel]):
    """Parse numbers such as 1,200, $35, 45% and 12 kg, and convert them to the column's unit.

    A unit is removed only if it is frequent and the cells that have it are on the same scale as the
    unitless numbers. A cell that cannot be converted is left unchanged. Avoid it where digits with
    letters are codes.

    >>> import polars as pl
    >>> from pulcro import steps
    >>> X = pl.DataFrame({"weight": ["70 kg", "82 kg", "64.5 kg", "75000 g"]})
    >>> steps.RepairNumbers().fit_transform(X)["weight"].to_list()
    [70.0, 82.0, 64.5, 75.0]
    """

    accepted_kinds = NUMBERS
    unparsed_only = True
    roles = frozenset({Role.FEATURE, Role.TIME})
    normalizes_target = True
    issue_kind = IssueKind.MALFORMED
    cost = Cost(30)

    convert: Annotated[
        bool, Field(description="Convert cells in another unit, such as pounds among kilograms")
    ] = True
    bounds: Annotated[
        bool,
        Field(
            description="Estimate a feature's bounds, ranges and non-detects, such as <5 and 10-12"
        ),
    ] = True

    def fit(self, train: Table) -> dict[str, NumberModel]:
        return {name: self._fit_model(train, name) for name in self.list_supported_columns(train)}

    def _fit_model(self, train: Table, name: str) -> NumberModel:
        column = train.columns[name]
        parser = column.parser if isinstance(column.parser, QuantityParser) else QuantityParser()
        declared_unit = train.knowledge.get_column(name).unit
        unit = normalize_unit(declared_unit) if declared_unit else parser.unit
        model = NumberModel(
            unit or extract_unit(name),
            unit_from_name=not unit,
            decimal=column.decimal,
            guesses_units=False,
            converts=self.convert,
            parses_bounds=self.bounds,
            notation=parser.notation,
            has_digit_groups=get_other_separator(column.decimal) in parser.settled_separators,
        )
        values = sample_cells(train[name], 20_000).cast(pl.Float64).to_numpy()
        if name in train.unparsed and may_contain_numbers(train.unparsed[name]):
            # Both samples take the same fraction of the rows, so that their counts are comparable.
            rows = train.select([name]).sample_rows(40_000, np.random.default_rng(0))
            if name in rows.unparsed:
                model, values = _fit_unparsed_cells(model, name, rows)
        positive_values = values[values > 0]
        integer_magnitudes = np.abs(values[values != 0]) if column.is_integer else []
        # A plain number changes only under an explicit threshold.
        checks_units = (
            self.convert and self.accept_above and column.role is Role.FEATURE and not parser.unit
        )
        return replace(
            model,
            plausible_range=compute_plausible_range(values),
            min_magnitude=float(np.min(integer_magnitudes)) if len(integer_magnitudes) else 0,
            non_detect_value=float(positive_values.min()) / 2 if len(positive_values) else None,
            second_units=find_second_units(name, model.unit, values) if checks_units else (),
        )

    def propose_changes(self, state: dict[str, NumberModel], rows: Table, /) -> Table:
        for name, model in state.items():
            if model.second_units and name in rows.columns:
                rows = rows.concat_columns(_convert_second_units(model, name, rows.select([name])))
        return self.repair_columns(state, rows)

    def repair_column(self, column_state: NumberModel, name: str, column: Table) -> Table:
        model = replace(column_state, converts=self.convert)
        has_estimates = model.parses_bounds and column.columns[name].role is Role.FEATURE

        def parse_texts(texts: pl.Series) -> pl.Series:
            if model.notation is None:
                return parse_cells(
                    model, texts.str.replace(BOUND_PREFIX if has_estimates else "^", "")
                )
            values = _parse_exact_values(model, texts)
            if not (has_estimates and values.has_nulls()):
                return values
            return values.fill_null(_estimate_values(model, name, texts))

        parsed = map_unique(column.unparsed[name], parse_texts)
        return (
            replace_column_values(column, name, fill_numbers(column[name], parsed))
            if parsed.count()
            else column
        )

    def score_changes(
        self, state: dict[str, NumberModel], name: str, rows: Table, values: pl.Series, /
    ) -> FloatArray:
        scores = np.full(len(rows), DECISIVE_SCORE)
        for second_unit in state[name].second_units:
            scores[second_unit.mask_values(to_float_array(rows[name]))] = second_unit.score
        if name in rows.unparsed:
            kinds = _classify_estimates(state[name], name, rows.unparsed[name])
            is_typo = map_unique(rows.unparsed[name], partial(_mask_probable_typos, state[name]))
            scores[is_typo.fill_null(False).to_numpy()] = UNLIKELY_SCORE
            scores[kinds.is_not_null().to_numpy()] = ESTIMATE_SCORE
        return scores

    def explain_change(self, state: dict[str, NumberModel], name: str, rows: Table) -> pl.Series:
        model, texts = state[name], rows.get_strings(name)

        def explain_texts(texts: pl.Series) -> pl.Series:
            texts = rewrite_notations(texts, model.notation) if model.notation else texts
            return map_unique(
                extract_units(texts),
                lambda units: pl.Series(
                    [_explain_unit(model, unit) for unit in units], dtype=pl.String
                ),
            )

        estimate_reasons = _classify_estimates(model, name, texts).replace(_ESTIMATE_REASONS)
        reasons = estimate_reasons.fill_null(map_unique(texts, explain_texts))
        for item in model.second_units:
            reasons = reasons.set(
                pl.Series(item.mask_values(to_float_array(rows[name]))),
                f"It fits the column's values if it is converted from {item.unit} to "
                f"{item.target_unit}.",
            )
        return reasons


def _fit_unparsed_cells(
    model: NumberModel, name: str, rows: Table
) -> tuple[NumberModel, FloatArray]:
    """Return `model` with the notation and units of the unparsed cells, and the column's values."""
    unitless_values = rows[name].drop_nulls().cast(pl.Float64).to_numpy()
    raw_texts = rows.unparsed[name].drop_nulls()
    notation = model.notation
    if notation is None or notation == Notation():
        # Plain numbers are included, because a trailing plus is a notation only on all numbers.
        notation = detect_notation(name, rows.get_strings(name).drop_nulls())
    texts = rewrite_notations(raw_texts, notation)
    is_terse = raw_texts.str.contains(_TERSE_PATTERN) & (texts != raw_texts)
    if is_terse.sum() < MIN_TERSE_CELLS:
        raw_texts, texts = raw_texts.filter(~is_terse), texts.filter(~is_terse)
    if model.unit is None:
        unit = infer_compound_unit(texts.filter(texts != raw_texts), unitless_values)
        model = replace(model, unit=unit, unit_from_name=not unit)
    if not len(unitless_values):  # the ends of ranges may be the only evidence of the unit
        texts = split_estimates(name, texts)["high"].fill_null(texts)
    decimal = infer_decimal_separator(texts, model.decimal, unitless_values)
    texts = texts.filter(~texts.str.contains(OPEN_RANGE_PATTERN))
    cells = parse_quantities(texts, decimal).drop_nulls("value")
    is_grouped = cells["digits"].str.contains(get_other_separator(decimal), literal=True)
    has_digit_groups = is_grouped.sum() > 3 * _mask_other_decimals(cells, decimal).sum() + 3
    model = replace(
        model,
        decimal=decimal,
        notation=notation,
        has_digit_groups=model.has_digit_groups or has_digit_groups,
    )
    return fit_units(model, name, cells, unitless_values)


def _mask_other_decimals(cells: pl.DataFrame, decimal: DecimalSeparator) -> pl.Series:
    """Mask the parsed `cells` that are numbers only with the other separator than `decimal`."""
    return cells.select(~is_well_formed(pl.col("digits"), decimal)).to_series()


def _mask_probable_typos(model: NumberModel, texts: pl.Series) -> pl.Series:
    """Mask the `texts` that parse only in a notation for which the column has no evidence."""
    is_typo = texts.str.contains(_TERSE_PATTERN)
    if not (is_typo.any() or model.has_digit_groups):
        return is_typo
    cells = parse_quantities(rewrite_notations(texts, model.notation or Notation()), model.decimal)
    units = cells["unit"].filter(is_typo).unique()
    is_typo &= ~cells["unit"].is_in(
        [unit for unit in units if get_conversion(unit, model.unit or "")]
    )
    return is_typo | (_mask_other_decimals(cells, model.decimal) & model.has_digit_groups)


def _parse_exact_values(model: NumberModel, texts: pl.Series) -> pl.Series:
    if not may_contain_numbers(texts):
        return pl.Series(dtype=pl.Float64).clear(len(texts))
    texts = rewrite_notations(texts, model.notation) if model.notation else texts
    return parse_cells(model, texts.fill_null(""))


def _estimate_values(model: NumberModel, name: str, texts: pl.Series) -> pl.Series:
    """Return a value that agrees with each of `texts` that is an estimate; otherwise null."""
    estimates = split_estimates(name, texts)
    low, high = (_parse_exact_values(model, estimates[end]) for end in ("low", "high"))
    kind = pl.col("kind")
    # ND may also mean "no data". That is decided by the name, so that the batch has no effect.
    is_unclear = is_missing_marker(texts) & (not has_detection_limit(name))
    return estimates.select(
        pl.when(kind == "bound")
        .then(low)
        .when(kind == "range", low < high)
        .then((low / 2 + high / 2).round_sig_figs(12))
        .when(kind == "non_detect", ~is_unclear)
        .then(pl.lit(model.non_detect_value, pl.Float64))
        .when(kind == "trace")
        .then(0.0)
    ).to_series()


def _classify_estimates(model: NumberModel, name: str, texts: pl.Series) -> pl.Series:
    """Return the kind of estimate of each of `texts`, or null if it is an exact value."""
    notation = model.notation or Notation()
    return map_unique(
        texts, lambda texts: split_estimates(name, rewrite_notations(texts, notation))["kind"]
    )


def _convert_second_units(model: NumberModel, name: str, column: Table) -> Table:
    values = to_float_array(column[name])
    for second_unit in model.second_units:
        if len(indices := np.flatnonzero(second_unit.mask_values(values))):
            converted = pl.Series(second_unit.convert_values(values[indices]))
            column = column.with_cells(name, indices, converted)
    return replace_column_values(column, name, column[name])


def _explain_unit(model: NumberModel, unit: str) -> str:
    if not unit:
        return "It is a number in a different format from the rest of the column."
    if unit != model.unit and not get_conversion(unit, model.unit or ""):
        if split_suffix(unit)[1]:
            return "Its suffix is a multiplier or a sign, which was applied."
        if unit in FRACTION_FACTORS:
            return f"It was converted from {unit} to a fraction."
    if (model.conversions.get(unit) or get_allowed_conversion(model, unit)) in (IDENTITY, None):
        return f"It is a number with a unit ({unit}) that fits the column's values."
    return f"It was converted from {unit} to {model.unit}."
