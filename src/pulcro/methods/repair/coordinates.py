"""Detection of latitude and longitude pairs in which 0, 0 stands for an unknown location."""

import re
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import polars as pl

from pulcro.algorithms.scored_repair import DECISIVE_SCORE
from pulcro.core.table import FloatArray, Table
from pulcro.methods.repair.marker_scores import POSSIBLE_SCORE
from pulcro.tables.type_inference.codes import to_snake_case

_LATITUDE = re.compile(r"latitud(in)?e?|breitengrad|(?<![a-z])(gps|geo)?lat(?![a-z])")
_LONGITUDE = re.compile(r"longitud(in)?e?|l(ä|ae)ngengrad|(?<![a-z])(gps|geo)?l(ong?|ng)(?![a-z])")
MIN_POINTS = 10
MIN_DISTANCE = 2  # in degrees; the nearest coast is over 4 degrees from 0, 0
MAX_AXIS_FRACTION = 0.02  # of points on the equator or the prime meridian, unless they are a grid


@dataclass(frozen=True)
class CoordinatePair:
    """The other column of a pair, and the probability that 0, 0 is a missing location."""

    other_name: str
    score: float

    def find_origin_rows(self, rows: Table, name: str) -> pl.Series:
        """Return a mask of the `rows` in which column `name` and the other column are both 0."""
        if self.other_name not in rows.columns:
            return pl.repeat(False, len(rows), eager=True)
        return ((rows[name] == 0) & (rows[self.other_name] == 0)).fill_null(False)


def find_coordinate_pairs(train: Table, names: Collection[str]) -> dict[str, CoordinatePair]:
    """Return the pair of each of the numeric columns `names` that is a latitude or a longitude."""
    latitudes, longitudes = (
        {
            pattern.sub("*", words): name
            for name in names
            if pattern.search(words := to_snake_case(name))
        }
        for pattern in (_LATITUDE, _LONGITUDE)
    )
    pairs = {}
    for template, latitude in latitudes.items():
        longitude = longitudes.get(template)
        if longitude and (score := _score_origin(train.to_matrix([latitude, longitude]))):
            pairs[latitude] = CoordinatePair(longitude, score)
            pairs[longitude] = CoordinatePair(latitude, score)
    return pairs


def _score_origin(points: FloatArray) -> float:
    """Return the probability that 0, 0 is no real location among `points`."""
    points = np.abs(points[~np.isnan(points).any(axis=1) & points.any(axis=1)])
    if len(points) < MIN_POINTS or (np.median(points, axis=0) > (90, 360)).any():
        return 0
    is_near = (points.max(axis=1) < MIN_DISTANCE) & points.all(axis=1)
    is_grid = ((points * 8) % 1 == 0).all(axis=1).mean() > 0.5
    if is_near.mean() > MAX_AXIS_FRACTION or (is_grid and not points.all()):
        return 0
    is_on_axes = (points == 0).any(axis=1).mean() > MAX_AXIS_FRACTION
    return POSSIBLE_SCORE if is_grid or is_on_axes or is_near.any() else DECISIVE_SCORE
