"""Suffixes whose meaning depends on the column: K is a thousand or kelvins, Cr crore or credit."""

import re
from collections.abc import Collection, Mapping

import numpy as np

from pulcro.core.table import FloatArray
from pulcro.tables.type_inference.units import CURRENCIES, find_known_unit

# Keyed by the unit names of `parse_quantities`, in which K is "kelvin". Smaller factors are
# resolved first.
SUFFIX_FACTORS = {
    "dr": -1.0,
    "kelvin": 1e3,
    "lakh": 1e5,
    "m": 1e6,
    "M": 1e6,
    "crore": 1e7,
    "B": 1e9,
}
# A multiplied value is plausible if it is at most this many times the column's largest value.
MAX_GROWTH = 100
_TEMPERATURE_NAME = re.compile(r"(?i:(?<![a-z])temp|temperature|kelvin|(melt|boil)ing)|Temp|^T$")


def split_suffix(unit: str) -> tuple[str, str]:
    """Split a unit name into its base unit and its suffix. Either may be empty.

    >>> [split_suffix(unit) for unit in ("M", "₹ liter", "k follower", "liter")]
    [('', 'M'), ('₹', 'lakh'), ('follower', 'kelvin'), ('liter', '')]
    """
    match unit.split(" "):
        case ["₹", "liter" | "lac"]:
            return "₹", "lakh"
        case ["lac"]:
            return "", "lakh"
        case [suffix] if suffix in SUFFIX_FACTORS or suffix == "cr":
            return "", suffix
        case [currency, "dr" | "cr" | "lakh" | "crore" as suffix] if currency in CURRENCIES:
            return currency, suffix
        case ["k" | "K" | "m" | "M" as suffix, noun]:
            return find_known_unit(noun) or noun, "kelvin" if suffix in "kK" else suffix
    return unit, ""


def is_temperature(name: str, units: Collection[str]) -> bool:
    """Whether the column `name`, whose cells have `units`, holds temperatures."""
    return bool(_TEMPERATURE_NAME.search(name)) or not {"degC", "degF"}.isdisjoint(units)


def resolve_suffixes(
    groups: Mapping[str, FloatArray],
    unsuffixed: FloatArray,
    multiplied: FloatArray,
    spaced_units: Collection[str],
) -> dict[str, float]:
    """Return the factor of each unit in `groups` that the column shows to be a sign or multiplier.

    `unsuffixed` are the values without a suffix, and `multiplied` those with an unambiguous
    multiplier. `spaced_units` are the units that a space separates from their numbers.
    """
    suffixes = {unit: suffix for unit in groups if (suffix := split_suffix(unit)[1])}
    present_suffixes = set(suffixes.values())
    has_multipliers = len(present_suffixes - {"dr", "cr", "m"}) + bool(len(multiplied)) > 1
    has_thousands = "kelvin" in present_suffixes or bool(len(multiplied))
    max_magnitude = np.abs(np.concatenate([unsuffixed, multiplied])).max(initial=0)
    factors: dict[str, float] = {}
    for unit in sorted(
        suffixes, key=lambda unit: (SUFFIX_FACTORS.get(suffixes[unit], 0), unit != "m")
    ):
        suffix, values = suffixes[unit], np.abs(groups[unit])
        factor = SUFFIX_FACTORS.get(
            suffix, 1.0 if "dr" in present_suffixes else SUFFIX_FACTORS["crore"]
        )
        is_adjacent = values[values > 0].min(initial=np.inf) * factor <= MAX_GROWTH * max_magnitude
        # 2M among lengths in m is not a multiplier.
        is_among_units = any(
            len(groups[other_unit]) > len(values)
            and find_known_unit(other_unit)
            and other_unit not in CURRENCIES
            for other_unit in groups
            if suffixes.get(other_unit, "m") == "m" and other_unit not in (unit, *factors)
        )
        match suffix:
            case "dr":
                is_factor = True
            case "cr":
                is_factor = ("dr" in present_suffixes) != ("lakh" in present_suffixes)
            case "lakh" | "crore":
                is_factor = is_adjacent or has_multipliers or not max_magnitude
            case "m":  # usually metres or minutes
                is_factor = is_adjacent and (
                    has_thousands or _is_nearer(values, factor, unsuffixed)
                )
            case "B" if not (values % 1).any():  # usually bytes or the end of a code
                is_factor = is_adjacent
            case _:  # on their own, 0.5 M and 2700K are in molars and kelvins
                is_compact = unit not in spaced_units and np.median(values) < 1000
                is_factor = has_multipliers or (is_adjacent if max_magnitude else is_compact)
                # A few integers that would exceed all other values may be labels: "flat 12K".
                is_rare = 10 * (sum(map(len, groups.values())) + len(multiplied)) < len(unsuffixed)
                exceeds_maximum = values.min() * factor > max_magnitude and not (values % 1).any()
                is_factor = is_factor and not (is_rare and exceeds_maximum)
        if is_factor and not is_among_units:
            factors[unit] = factor
            max_magnitude = max(max_magnitude, values.max() * abs(factor))
    return factors


def _is_nearer(values: FloatArray, factor: float, unsuffixed: FloatArray) -> bool:
    """Whether `factor` brings `values` nearer to `unsuffixed`, on a logarithmic scale."""
    return bool(
        len(unsuffixed) and np.median(np.abs(unsuffixed)) > np.median(values) * factor**0.75
    )
