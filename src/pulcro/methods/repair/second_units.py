"""Detection of unitless numbers in a second unit, such as Fahrenheit among Celsius."""

from dataclasses import dataclass

import numpy as np

from pulcro.core.table import FloatArray
from pulcro.tables.type_inference.notations import HEIGHT_NAME
from pulcro.tables.type_inference.suffixes import is_temperature

type _UnitFamily = dict[str, tuple[float, float]]

# Each unit's factor and offset to the first unit of its family. Pint is not used, because importing
# it would slow down clean columns.
_TEMPERATURE_UNITS: _UnitFamily = {
    "degC": (1, 0),
    "degF": (5 / 9, -160 / 9),
    "kelvin": (1, -273.15),
}
_HEIGHT_UNITS: _UnitFamily = {"cm": (1, 0), "inch": (2.54, 0), "m": (100, 0), "ft": (30.48, 0)}
_UNITS_BY_NAME_SUFFIX = {"_c": "degC", "_f": "degF", "_k": "kelvin"}
MIN_VALUE_COUNT = 20
CLUSTER_RADIUS = 4  # standard deviations around the center of the largest cluster
MIN_SEPARATION = 8  # standard deviations from that center to the other cluster


@dataclass(frozen=True)
class SecondUnit:
    """An interval of a column's values that is in `unit`, and its conversion to `target_unit`."""

    low: float
    high: float
    unit: str
    target_unit: str
    factor: float
    offset: float
    score: float

    def mask_values(self, values: FloatArray) -> np.ndarray:
        return (values >= self.low) & (values <= self.high)

    def convert_values(self, values: FloatArray) -> FloatArray:
        if self.unit == "ft":  # people write 5'7" as 5.7, and 5'11" as 5.11
            feet, hundredths = np.divmod(np.round(values * 100), 100)
            inches = np.where(hundredths == 11, 11, hundredths / 10)
            values = np.where(inches % 1 == 0, feet + inches / 12, values)
        return np.round(values * self.factor + self.offset, 2)


def find_second_units(name: str, unit: str | None, values: FloatArray) -> tuple[SecondUnit, ...]:
    """Return the clusters of `values` that another unit maps onto the largest cluster.

    `unit` is the column's unit, if known. Only temperatures and heights have clusters so narrow
    that this is evidence.
    """
    if unit in _TEMPERATURE_UNITS or (unit is None and is_temperature(name, ())):
        family = _TEMPERATURE_UNITS
        unit = unit or _UNITS_BY_NAME_SUFFIX.get(name[-2:].lower())
    elif HEIGHT_NAME.search(name) and unit in (None, *_HEIGHT_UNITS):
        family = _HEIGHT_UNITS
    else:
        return ()
    if len(values) < MIN_VALUE_COUNT or np.abs(values).max() > 1e12:
        return ()
    center, deviation = _locate_largest_cluster(values)
    if not deviation:
        return ()

    def make_conversion(source: str, target: str, center: float, radius: float) -> SecondUnit:
        """Return the conversion of the values that it maps to within `radius` of `center`."""
        factor = family[source][0] / family[target][0]
        offset = (family[source][1] - family[target][1]) / family[target][0]
        low, high = ((center + sign * radius - offset) / factor for sign in (-1, 1))
        return SecondUnit(low, high, source, target, factor, offset, 0.7 if source == "ft" else 0.9)

    def list_clusters(target: str) -> list[SecondUnit]:
        candidates = (
            make_conversion(source, target, center, CLUSTER_RADIUS * deviation) for source in family
        )
        return [
            candidate
            for candidate in candidates
            if max(candidate.low - center, center - candidate.high) > MIN_SEPARATION * deviation
            if candidate.mask_values(values).any()
        ]

    def count_converted(target: str) -> int:
        return sum(int(cluster.mask_values(values).sum()) for cluster in list_clusters(target))

    main_unit = max(family, key=lambda target: (count_converted(target), target == unit))
    clusters = list_clusters(main_unit)
    # A few matches in a long tail are a coincidence.
    outlier_count = (np.abs(values - center) > MIN_SEPARATION * deviation).sum()
    if count_converted(main_unit) <= outlier_count / 2:
        return ()
    if unit in (None, main_unit):
        return tuple(clusters)
    # The largest cluster is the one that is not in the column's unit.
    return tuple(
        make_conversion(
            main_unit,
            cluster.unit,
            (cluster.low + cluster.high) / 2,
            (cluster.high - cluster.low) / 2,
        )
        for cluster in clusters
        if cluster.unit == unit
    )


def _locate_largest_cluster(values: FloatArray) -> tuple[float, float]:
    """Return the median and standard deviation of the values around the densest 40% of `values`."""
    ordered = np.sort(values)
    size = int(0.4 * len(ordered))
    widths = ordered[size:] - ordered[:-size]
    starts = np.flatnonzero(widths <= 3 * widths.min())
    # A unit with smaller numbers is denser, so the window nearest to the median is preferred.
    start = starts[np.abs(ordered[starts + size // 2] - np.median(ordered)).argmin()]
    cluster = ordered[np.abs(ordered - ordered[start + size // 2]) <= 4 * widths[start]]
    return float(np.median(cluster)), float(cluster.std())
