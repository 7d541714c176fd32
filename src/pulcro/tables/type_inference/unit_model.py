"""A column's unit and the conversions to it: their fitting, and their use on cells."""

from dataclasses import dataclass, field, replace
from typing import Annotated

import numpy as np
import polars as pl
lazy from rapidfuzz.distance import OSA

from pulcro.core.stored_names import stored_as
from pulcro.core.table import FloatArray
from pulcro.tables.type_inference.numbers import (
    AMBIGUOUS_PATTERN,
    OPEN_RANGE_PATTERN,
    DecimalSeparator,
    count_decimal_votes,
    get_other_separator,
    parse_quantities,
)
from pulcro.tables.type_inference.suffixes import (
    MAX_GROWTH,
    SUFFIX_FACTORS,
    is_temperature,
    resolve_suffixes,
    split_suffix,
)
from pulcro.tables.type_inference.units import CURRENCIES, find_known_unit, get_conversion

LinearConversion = tuple[float, float]  # (factor, offset)
IDENTITY: LinearConversion = (1.0, 0.0)
# A unit in a smaller fraction of a column's numbers is no evidence about the others.
MIN_UNIT_FRACTION = 0.1
MIN_WORD_ROWS = 3  # the state stores no word that occurs in fewer rows
FRACTION_FACTORS = {"percent": 1e-2, "permille": 1e-3}
_AMBIGUOUS_UNITS = {"cal", "gallon", "floz"}  # dietary or physical; US or imperial
# By compound unit: its factors to the units that plain numbers may have, and the factor by which
# its median may lie outside their interquartile range.
_COMPOUND_UNITS = {
    "inch": ({"inch": 1, "cm": 2.54, "m": 0.0254, "ft": 1 / 12}, 1.3),
    "minute": ({"second": 60, "minute": 1, "hour": 1 / 60}, 3),
    "second": ({"second": 1, "minute": 1 / 60, "hour": 1 / 3600}, 3),
}
_PLURAL = r"^\p{L}{2,}[^su\P{L}]s$"


@dataclass(frozen=True)
class UnitModel:
    """A column's unit, and the conversions to it from the other units in its cells."""

    # from the cells or, if `unit_from_name`, from the column name
    unit: str | None = None
    unit_from_name: Annotated[bool, stored_as("named")] = False
    decimal: DecimalSeparator = "."  # of the unparsed cells, which may come from another source
    plausible_range: Annotated[tuple[float, float] | None, stored_as("span")] = None
    # None leaves the cell unparsed
    conversions: Annotated[dict[str, LinearConversion | None], stored_as("changes")] = field(
        default_factory=dict
    )
    # in an integer column, the smallest non-zero absolute value
    min_magnitude: Annotated[float, stored_as("least")] = 0
    guesses_units: bool = True  # the default is for recipes of formats 1 and 2; see `_guess_unit`
    converts: bool = True  # if false, other units than the column's stay unparsed


def fit_units[Model: UnitModel](
    unit_model: Model, name: str, cells: pl.DataFrame, unitless_values: FloatArray
) -> tuple[Model, FloatArray]:
    """Return `unit_model` with its unit and conversions set, and the values in that unit."""
    unitless_cells = cells.filter(unit="")
    # Include the unitless cells that have separators, such as 1,200.
    unitless_values = np.append(
        unitless_values, unitless_cells.filter(~pl.col("multiplied"))["value"]
    )
    multiplied_values = unitless_cells.filter("multiplied")["value"].to_numpy()
    by_unit = (
        cells.filter(pl.col("unit") != "")
        .group_by("unit")
        .agg("value", pl.len(), pl.col("spaced").all(), pl.col("word").str.contains(_PLURAL))
        .filter((pl.col("len") >= MIN_WORD_ROWS) | pl.col("unit").is_in(_list_builtin_units(cells)))
        .sort("len", "unit", descending=True)
        .head(50)
    )
    groups = {unit: np.array(values) for unit, values in by_unit["unit", "value"].rows()}
    nonzero = unitless_values[unitless_values != 0]  # zero needs no unit
    min_count = MIN_UNIT_FRACTION * (len(nonzero) + len(multiplied_values) + sum(by_unit["len"]))
    reference = nonzero if len(nonzero) >= min_count else nonzero[:0]

    has_kelvins = unit_model.unit == "kelvin" or is_temperature(name, groups)
    spaced_units = by_unit.filter("spaced")["unit"].to_list()
    factors = (
        {} if has_kelvins else resolve_suffixes(groups, reference, multiplied_values, spaced_units)
    )
    by_base: dict[str, FloatArray] = {}
    for unit, values in groups.items():
        base = split_suffix(unit)[0] if unit in factors else unit
        by_base[base] = np.append(by_base.get(base, []), values * factors.get(unit, 1))
    multiplied_values = np.append(multiplied_values, by_base.pop("", []))

    if unit_model.unit_from_name and by_base:
        modal_unit = max(by_base, key=lambda unit: len(by_base[unit]))
        is_suffix = split_suffix(modal_unit)[1] not in ("", "m") and not has_kelvins
        is_noun = by_unit.filter(unit=modal_unit)["word"].list.any().any()
        is_unit = (find_known_unit(modal_unit.replace("**", "")) or is_noun) and not is_suffix
        # Any other word may qualify its numbers (12 est, 136A), unless nearly all have it.
        is_universal = not len(reference) and not (is_suffix and len(multiplied_values))
        values = by_base[modal_unit]
        if _confirms_name_unit(unit_model, by_base, reference):
            unit_model = replace(unit_model, unit_from_name=False)
        elif len(values) >= min_count and (
            is_universal or (is_unit and _are_same_scale(values, reference))
        ):
            unit_model = replace(unit_model, unit=modal_unit, unit_from_name=False)

    conversions: dict[str, LinearConversion | None] = {}
    for unit, values in groups.items():
        base, suffix = split_suffix(unit)
        if unit in factors:
            conversions[unit] = (factors[unit], 0.0) if base in ("", unit_model.unit) else None
        elif not unit_model.unit_from_name and (conversion := _find_conversion(unit_model, unit)):
            conversions[unit] = conversion
        elif suffix and not get_allowed_conversion(unit_model, unit):
            conversions[unit] = None
        elif unit in FRACTION_FACTORS and unit_model.unit_from_name and len(values) >= min_count:
            is_compatible = _are_same_scale(values * FRACTION_FACTORS[unit], reference)
            conversions[unit] = (FRACTION_FACTORS[unit], 0.0) if is_compatible else None
    converted = [
        groups[unit] * coefficients[0] + coefficients[1]
        for unit, coefficients in conversions.items()
        if coefficients
    ]
    if unit_model.unit_from_name or unit_model.unit in CURRENCIES:
        converted.append(multiplied_values)
    return replace(unit_model, conversions=conversions), np.concatenate(
        [unitless_values, *converted]
    )


def infer_compound_unit(texts: pl.Series, unitless_values: FloatArray) -> str | None:
    """Return the only common unit in which the compound `texts` match `unitless_values`.

    `texts` come from `rewrite_notations`: 5'7" among numbers near 68 shows them to be in inches.
    """
    cells = parse_quantities(texts, ".").drop_nulls("value")
    if len(unitless_values) <= len(cells) / 10:
        return None
    low, high = np.quantile(unitless_values, [0.25, 0.75])
    for source_unit, (candidates, margin) in _COMPOUND_UNITS.items():
        if (median := cells.filter(unit=source_unit).select(pl.median("value")).item()) is not None:
            units = [
                unit
                for unit, factor in candidates.items()
                if low / margin <= median * factor <= high * margin
            ]
            return units[0] if len(units) == 1 else None
    return None


def _confirms_name_unit(
    unit_model: UnitModel, groups: dict[str, FloatArray], unitless_values: FloatArray
) -> bool:
    """Return whether some cells confirm the unit in the column name."""
    if unit_model.unit in CURRENCIES and any(unit in CURRENCIES for unit in groups):
        return True
    return any(
        _are_same_scale(values * conversion[0] + conversion[1], unitless_values)
        for unit, values in groups.items()
        if (conversion := get_allowed_conversion(unit_model, unit))
    )


def get_allowed_conversion(unit_model: UnitModel, unit: str) -> LinearConversion | None:
    target_unit = unit_model.unit
    if unit == target_unit:
        return IDENTITY
    convertible = (
        target_unit and unit_model.converts and _AMBIGUOUS_UNITS.isdisjoint({unit, target_unit})
    )
    return get_conversion(unit, target_unit) if convertible else None


def _find_conversion(unit_model: UnitModel, unit: str) -> LinearConversion | None:
    """Return the conversion from `unit` to the column's unit, or None."""
    is_rate = unit in CURRENCIES and (unit_model.unit or "").startswith(f"{unit}/")  # € a year
    if is_rate or _is_misspelled_unit(unit, unit_model.unit):
        return IDENTITY
    return get_allowed_conversion(unit_model, unit)


def parse_cells(unit_model: UnitModel, text: pl.Series) -> pl.Series:
    cells = parse_quantities(text, unit_model.decimal)
    values = cells["value"].to_numpy()
    is_ambiguous = cells["digits"].str.contains(AMBIGUOUS_PATTERN).fill_null(False).to_numpy()
    is_ambiguous = is_ambiguous & cells["unit"].is_in(["", *CURRENCIES]).to_numpy()
    # 1,234 among 0.9 and 1.5 has a decimal comma.
    if is_ambiguous.any() and unit_model.plausible_range:
        other_separator = get_other_separator(unit_model.decimal)
        swapped_values = parse_quantities(text, other_separator)["value"].to_numpy()
        prefers_smaller = (cells["unit"] == "").to_numpy() & ~_is_in_range(
            values / 10, unit_model.plausible_range
        )
        # Among integers in the thousands, 1.200 has a thousands separator.
        prefers_larger = abs(values) < unit_model.min_magnitude
        prefers_swapped = np.where(
            abs(swapped_values) < abs(values), prefers_smaller, prefers_larger
        )
        values = np.where(
            is_ambiguous
            & prefers_swapped
            & _is_in_range(swapped_values, unit_model.plausible_range),
            swapped_values,
            values,
        )
    parsed = np.full(len(text), np.nan)
    convert = _guess_unit if unit_model.guesses_units else _convert_to_column_unit
    for (unit,), unit_cells in cells.with_row_index().drop_nulls("value").group_by("unit"):
        indices = unit_cells["index"].to_numpy()
        parsed[indices] = (
            convert(unit_model, str(unit), values[indices]) if unit else values[indices]
        )
    if not unit_model.guesses_units:
        # Among ages, 65- is not negative; among distances in km, 5k is not 5000 km.
        is_uncertain = text.str.contains(OPEN_RANGE_PATTERN)
        if not (unit_model.unit_from_name or unit_model.unit in CURRENCIES):
            is_uncertain |= cells["multiplied"] & (cells["unit"] == "")
        parsed[is_uncertain.to_numpy() & ~_is_in_range(parsed, unit_model.plausible_range)] = np.nan
    return pl.Series(parsed).fill_nan(None)


def _convert_to_column_unit(unit_model: UnitModel, unit: str, values: FloatArray) -> FloatArray:
    """Convert `values` from `unit`, with NaN for those that stay unparsed."""
    if unit in unit_model.conversions:
        return apply_conversion(values, unit_model.conversions[unit])
    # This unit was not resolved during fitting, so each cell must be plausible by it
    base, suffix = split_suffix(unit)
    max_magnitude = max(map(abs, unit_model.plausible_range or (0,)))
    if conversion := _find_conversion(unit_model, unit):
        parsed = apply_conversion(values, conversion)
        is_plausible = _is_in_range(parsed, unit_model.plausible_range) | (
            conversion == IDENTITY or not unit_model.unit_from_name
        )
    elif suffix in SUFFIX_FACTORS and suffix != "m" and base in ("", unit_model.unit):
        parsed = apply_conversion(values, (SUFFIX_FACTORS[suffix], 0.0))
        is_amount = unit_model.unit is None or unit_model.unit in CURRENCIES
        is_plausible = abs(parsed) <= max_magnitude * (MAX_GROWTH if is_amount else 1)
    elif unit in FRACTION_FACTORS and unit_model.unit_from_name and max_magnitude < 2:
        parsed = apply_conversion(values, (FRACTION_FACTORS[unit], 0.0))
        is_plausible = _is_in_range(parsed, unit_model.plausible_range) & ~_is_in_range(
            values, unit_model.plausible_range
        )
    else:
        return apply_conversion(values, None)
    return np.where(is_plausible, parsed, np.nan)


def _guess_unit(unit_model: UnitModel, unit: str, values: FloatArray) -> FloatArray:
    """Convert `values` as recipes of formats 1 and 2 did, removing any plausible unit."""
    conversions = {
        key.lower(): coefficients
        for key, coefficients in unit_model.conversions.items()
        if len(key) > 1
    }
    conversions |= unit_model.conversions
    # those formats ignored case
    if unit in conversions or (len(unit) > 1 and unit.lower() in conversions):
        return apply_conversion(values, conversions.get(unit, conversions.get(unit.lower())))
    conversion = _find_conversion(unit_model, unit)
    if not unit_model.unit_from_name:
        return apply_conversion(values, conversion)
    is_other_currency = unit in CURRENCIES and unit_model.unit in CURRENCIES
    is_known_unit = find_known_unit(unit.replace("**", "")) and not is_other_currency
    candidates = [conversion or (IDENTITY if is_known_unit else None)]
    if factor := FRACTION_FACTORS.get(unit) or SUFFIX_FACTORS.get(find_known_unit(unit) or ""):
        candidates.append((factor, 0.0))
    if unit == "percent" and unit_model.plausible_range and unit_model.plausible_range[1] < 2:
        candidates.reverse()
    parsed = np.full(len(values), np.nan)
    for candidate in reversed(candidates):
        converted = apply_conversion(values, candidate)
        parsed = np.where(_is_in_range(converted, unit_model.plausible_range), converted, parsed)
    return parsed


def _list_builtin_units(cells: pl.DataFrame) -> list[str]:
    """Return the units of `cells` that are built-in names, and so contain no user data."""
    bases = {unit: split_suffix(unit)[0] for unit in cells["unit"].unique()}
    return [
        unit for unit, base in bases.items() if not base or find_known_unit(base.replace("**", ""))
    ]


def infer_decimal_separator(
    text: pl.Series, default_separator: DecimalSeparator, unitless_values: FloatArray
) -> DecimalSeparator:
    """Return the decimal separator of `text`.

    It is `default_separator`, unless the cells vote for the other one or only match the scale of
    `unitless_values` with it.
    """
    cells = parse_quantities(text, default_separator).drop_nulls("value")
    default_votes, other_votes = count_decimal_votes(cells["digits"], default_separator)
    other_separator = get_other_separator(default_separator)
    if default_votes or other_votes:
        return other_separator if other_votes > default_votes else default_separator
    swapped_values = parse_quantities(text, other_separator)["value"].drop_nulls()
    is_swap_better = (
        _are_same_scale(swapped_values.to_numpy(), unitless_values)
        and not _are_same_scale(cells["value"].to_numpy(), unitless_values)
        and len(cells) >= 3
    )
    return other_separator if is_swap_better else default_separator


def _is_misspelled_unit(word: str, unit: str | None) -> bool:
    is_unknown = unit is not None and len(unit) > 5 and find_known_unit(word) is None
    return is_unknown and OSA.distance(word, unit or "") <= 1


def compute_plausible_range(values: FloatArray) -> tuple[float, float] | None:
    """Return the range of `values`, with a margin that is wider for fewer values."""
    if not len(values):
        return None
    low, high = float(values.min()), float(values.max())
    margin = (high - low or abs(high)) * (0.25 + 3 / len(values))
    return (low - margin, high + margin) if np.isfinite(high - low + 2 * margin) else None


def _is_in_range(values: FloatArray, plausible_range: tuple[float, float] | None) -> np.ndarray:
    return (
        (values >= plausible_range[0]) & (values <= plausible_range[1])
        if plausible_range
        else np.zeros(len(values), bool)
    )


def _are_same_scale(values: FloatArray, unitless_values: FloatArray) -> bool:
    """Return whether two sets of numbers could be in the same unit. Zeros are ignored."""
    values, unitless_values = values[values != 0], np.sort(unitless_values[unitless_values != 0])
    if len(values) == 0 or len(unitless_values) == 0:
        return True
    if len(unitless_values) < len(values):
        values, unitless_values = unitless_values, np.sort(values)
    ranks = (
        np.searchsorted(unitless_values, values) + np.searchsorted(unitless_values, values, "right")
    ) / 2
    shift = abs(ranks.mean() / len(unitless_values) - 0.5)
    tolerance = 3 * np.sqrt((1 / len(values) + 1 / len(unitless_values)) / 12)
    return bool(
        shift < max(0.25, tolerance)
        and _is_in_range(values, compute_plausible_range(unitless_values)).mean() >= 0.5
    )


def apply_conversion(values: FloatArray, conversion: LinearConversion | None) -> FloatArray:
    if conversion is None:
        return np.full(len(values), np.nan)
    if conversion == IDENTITY:
        return values
    # rounded below, so that 45% is exactly 0.45
    converted = values * conversion[0] + conversion[1]
    return np.array([float(f"{value:.12g}") for value in converted])
