"""Unit aliases and conversions. Pint is imported only to convert between units."""

import re
from functools import cache, lru_cache

import polars as pl
lazy import pint

# Each unit's Pint name, followed by its aliases. Single letters are case-sensitive: 3G is not a
# mass.
_UNIT_ALIASES = """
kg kgs kilo kilos kilogram kilogramme | g gr gram gramme | mg MG milligram | ug µg μg mcg | ng | pg
| tonne t | lb lbs pound | oz ounce | stone | km kms kilometer kilometre | m meter metre
| cm centimeter centimetre | mm millimeter millimetre | um µm μm | nm | mile mi | yard yd yds
| ft foot feet ' | inch in inches " | liter l L litre ltr | ml mL milliliter millilitre cc | cl
| dl | gallon gal | floz | m**2 m2 m² sqm | km**2 km2 km² | cm**2 cm2 cm² | ft**2 ft2 ft² sqft
| m**3 m3 m³ | cm**3 cm3 cm³ | hectare ha | acre | year y yr yrs yo | month mo mos mth mths
| week wk wks | day d | hour h hr hrs | minute min mins | second s sec secs | ms msec
| degC °c ºc ℃ C celsius | degF °f ºf ℉ F fahrenheit | kelvin K | degree ° º deg | percent % pct
| permille ‰ | ppm | ppb | mph | km/hour kph kmh kmph | knot kt kts | rpm | bpm | mpg | W watt
| mW | kW | MW | mWh | Wh | kWh | MWh | hp bhp | J joule | kJ | kcal Cal | cal calorie | V volt | mV
| kV | M | B | mA | mAh | Hz | kHz | MHz Mhz mhz MHZ | GHz | mPa | Pa | hPa | kPa | MPa | bar | mbar
| psi | mmHg | atm | N | Nm | mol | mmol | umol µmol μmol | IU U | mEq | lux lx | dB | kB KB kb
| MB mb | GB gb | TB tb | byte | px pixel | pcs pc piece | unit | point pt pts
"""
_CURRENCY_ALIASES = """
$ usd us$ dollar | € eur euro | £ gbp | ¥ jpy yen | ₹ inr rs rupee | R$ brl | CHF | CAD c$ | AUD a$
| CNY rmb yuan | MXN | COP | SEK | NOK | DKK | kr | PLN zł | ₽ rub | ₩ krw | ZAR | NZD | HKD | SGD
"""
# Symbols that denote another unit in another case: mW and MW, nm and nM, MB and Mb, Pa and pA.
_CASE_SENSITIVE = re.compile(r"(?i)[mnp](g|l|m|s|v|w|wh|a|hz|pa)|[uµμ][ms]|[kmgt]b|cal")
# Pint has no rate for these, or reads them as other units: pcs as parsecs, Nm as a yarn count.
_INCONVERTIBLE = {"dB", "Nm", "pcs", "point", "px", "unit"}
MAGNITUDES = {"k": 3, "thousand": 3, "mn": 6, "mio": 6, "million": 6, "bn": 9, "billion": 9}
MONEY_MAGNITUDES = {**MAGNITUDES, "m": 6, "b": 9}


def _parse_aliases(table: str) -> dict[str, str]:
    units = [aliases.split() for aliases in table.split("|")]
    return {alias: unit[0] for unit in units for alias in unit}


CURRENCIES = _parse_aliases(_CURRENCY_ALIASES)
_UNITS_BY_ALIAS = _parse_aliases(_UNIT_ALIASES) | CURRENCIES
_UNITS_BY_LOWERCASE_ALIAS = {
    key.lower(): unit
    for key, unit in reversed(_UNITS_BY_ALIAS.items())
    if len(key) > 1 and not _CASE_SENSITIVE.fullmatch(key)
}


@lru_cache(maxsize=4096)
def find_known_unit(alias: str) -> str | None:
    """Return the canonical name of the unit `alias`, or None if it is not recognized.

    >>> [find_known_unit(word) for word in ("Ounces", "oz. can", "MG/dL", "sq. ft.", "G", "Story")]
    ['oz', 'oz', 'mg/dl', 'ft**2', None, None]
    """
    word = re.sub(r"[ .^]", "", alias.replace(" per ", "/").removesuffix(" old"))
    if "/" in word:
        components = [find_known_unit(component) for component in word.split("/")]
        return "/".join(filter(None, components)) if all(components) else None
    lowercase = word.lower()
    singular = lowercase.removesuffix("s") if len(word) > 3 else lowercase
    unit = (
        _UNITS_BY_ALIAS.get(word)
        or _UNITS_BY_LOWERCASE_ALIAS.get(lowercase)
        or _UNITS_BY_LOWERCASE_ALIAS.get(singular)
    )
    if unit is None and ". " in alias:  # an abbreviation, then a remark
        return find_known_unit(alias.partition(". ")[0])
    return unit


def normalize_unit(alias: str) -> str:
    """Return one name for all variants of a unit, recognized or not."""
    word = alias.rstrip(".")
    symbols = re.split("[ /]", word)
    is_mixed_case = any(
        re.search("[a-z]", symbol) and re.search(".[A-Z]", symbol) for symbol in symbols
    )
    is_case_sensitive = symbols[0] == "M" or any(map(_CASE_SENSITIVE.fullmatch, symbols))
    if len(word) > 1 and not (is_mixed_case or is_case_sensitive):
        word = word.lower()
    return find_known_unit(alias) or (word.removesuffix("s") if len(word) > 3 else word)


@cache
def get_conversion(unit: str, target_unit: str) -> tuple[float, float] | None:
    """Return the factor and offset that convert `unit` to `target_unit`, or None."""
    if not all(find_known_unit(name.replace("**", "")) for name in (unit, target_unit)):
        return None  # Pint would evaluate users' text, and reads "pat" as a pico-atmosphere
    # A symbol on both sides, as in pcs/hour and pcs/day, cancels out.
    if ({*unit.split("/")} ^ {*target_unit.split("/")}) & {*CURRENCIES, *_INCONVERTIBLE}:
        return None
    registry = pint.get_application_registry()  # type: ignore[no-untyped-call]
    try:
        # Pint treats radians and counts as dimensionless, but keeps them among the root units.
        if registry.get_root_units(unit)[1] != registry.get_root_units(target_unit)[1]:
            return None
        offset, reference_value = (
            registry.Quantity(value, unit).to(target_unit).magnitude for value in (0.0, 1e6)
        )
    except pint.PintError:
        return None
    return (reference_value - offset) / 1e6, offset


def find_conversion(unit: str, target_unit: str) -> tuple[float, float] | None:
    """Apply `get_conversion` to unit aliases, including rates of the same currency or count.

    >>> find_conversion("EUR/month", "€ per year"), find_conversion("EUR", "USD")
    ((12.0, 0.0), None)
    """
    source_symbols, target_symbols = (
        [normalize_unit(symbol.strip()) for symbol in re.split("/| per ", alias)]
        for alias in (unit, target_unit)
    )
    if source_symbols == target_symbols:
        return 1.0, 0.0
    if len(source_symbols) == len(target_symbols) == 2 and source_symbols[0] == target_symbols[0]:
        coefficients = get_conversion(target_symbols[1], source_symbols[1])
    else:
        coefficients = get_conversion("/".join(source_symbols), "/".join(target_symbols))
    return coefficients and (float(f"{coefficients[0]:.15g}"), coefficients[1])


def convert_values(values: pl.Series, factor: float, offset: float) -> pl.Series:
    """Apply `factor` and `offset`, rounded so that 212 °F is 100 °C. Overflow gives null."""
    result = (values * factor + offset).round_sig_figs(12)
    result = result.round(10) if offset else result
    return result.set(~result.is_finite().fill_null(True), None)


def extract_unit(name: str) -> str | None:
    """Return the unit that ends `name`, as in weight_kg or "Height (cm)", unless it is a ratio.

    >>> [extract_unit(name) for name in ("Height (cm)", "price_per_kg", "speed_km_h", "kg")]
    ['cm', None, None, None]
    """
    match = re.search(r"([^ _.()\[\]]*)[ _.(\[]+([^ _.()\[\]]+)[)\]]?$", name)
    if not match or match[1].lower() == "per" or (match[1] != "in" and find_known_unit(match[1])):
        return None
    return find_known_unit(match[2])
