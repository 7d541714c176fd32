"""Three outlier scores on one scale: extreme cells, unexpected cells and isolated rows.

Everything is fitted on a sample of bounded size, so scoring is linear in the rows.
"""

from dataclasses import dataclass
from typing import Self, cast

import numpy as np
import polars as pl

from pulcro.algorithms.rounding import to_numbers
from pulcro.core.columns import CATEGORIES, ColumnKind
from pulcro.core.table import FloatArray, IntArray, Table, encode_categories
from pulcro.diagnosis.outliers.tail_scale import TailScale

THRESHOLD = 4.5  # the z-score above which a row is an outlier

_MIN_COMMON_ROWS = 10
_MIN_COMMON_FRACTION = 0.002
_MAX_JOINT_COLUMNS = 200  # numeric; any others are only tested for extreme cells
_MAX_INDICATORS = 150  # over all categorical columns
_MAX_CATEGORIES = 30
_MIN_CATEGORY_ROWS = 5
_INDICATOR_VALUE = 1.3  # two categories are about as far apart as the values of a binary column
_MAX_JOINT_SCORE = 4  # a more extreme cell would make its row's other cells look unexpected
_MIN_REGRESSION_ROWS = 30
_MIN_RIDGE = 0.002
_TRIMMED_FRACTION = 0.03
_TAIL_QUANTILE = 0.94
_MAX_RESIDUAL_RATIO = 0.75  # of a predictable column, relative to its deviation from the median
_MIN_RESIDUAL = 0.8  # as a z-score; a smaller one is unremarkable even if it is rare
_GROUP_COUNT = 5
_MAX_GROUP_ROWS = 128
_CACHED_ROWS = 256  # their distances to the groups fit in the CPU cache
_MAX_DISTANCE_ROWS = 2_000  # to fit the scale of the distances
_DISTANCE_WEIGHT = 1.2  # a row has one distance but many cells, so false alarms are rarer


@dataclass(frozen=True)
class RowEncoder:
    """Encodes numbers and dates as z-scores, and frequent categories as indicators."""

    scales: dict[str, TailScale]
    categories: dict[str, pl.Series]
    common_extremes: dict[str, FloatArray]  # too frequent to be outliers, such as a top code

    @classmethod
    def fit(cls, sample: Table) -> Self:
        names = sample.get_feature_names(frozenset({ColumnKind.NUMBER, ColumnKind.DATE}))
        categorical_names = sample.get_feature_names(CATEGORIES)[: _MAX_INDICATORS // 2]
        max_count = min(_MAX_INDICATORS // max(len(categorical_names), 1), _MAX_CATEGORIES)
        categories = {}
        for name in categorical_names:
            counts = sample[name].drop_nulls().rename("value").value_counts()
            counts = counts.sort("count", "value", descending=True).head(max_count)
            categories[name] = counts["value"].filter(counts["count"] >= _MIN_CATEGORY_ROWS)
        scales, common_extremes = {}, {}
        min_count = max(_MIN_COMMON_ROWS, _MIN_COMMON_FRACTION * len(sample))
        for name in names:
            values = to_numbers(sample[name])
            scales[name] = TailScale.fit(values)
            is_extreme = np.abs(scales[name].transform(values)) > THRESHOLD
            extremes, extreme_counts = np.unique(values[is_extreme], return_counts=True)
            common_extremes[name] = extremes[extreme_counts >= min_count]
        return cls(scales, categories, common_extremes)

    @property
    def joint_count(self) -> int:
        """The number of numeric columns in the design matrix, where they come first."""
        return min(len(self.scales), _MAX_JOINT_COLUMNS)

    def list_design_names(self) -> list[str]:
        """Return the table column of each column of the design matrix."""
        indicator_names = [name for name, values in self.categories.items() for _ in values]
        return [*list(self.scales)[: self.joint_count], *indicator_names]

    def transform(self, rows: Table) -> tuple[FloatArray, FloatArray]:
        """Return the z-scores of all numeric cells, and the design matrix. NaN means missing."""
        scores = np.empty((len(rows), len(self.scales)), order="F")
        for index, (name, scale) in enumerate(self.scales.items()):
            values = to_numbers(rows[name])
            scores[:, index] = scale.transform(values)
            if len(common_extremes := self.common_extremes[name]):
                is_common = np.isin(values, common_extremes)
                scores[is_common, index] = np.sign(scores[is_common, index]) * _MAX_JOINT_SCORE
        # Single precision halves the time of the matrix products.
        design = np.empty((len(rows), len(self.list_design_names())), np.float32, order="F")
        start = self.joint_count
        design[:, :start] = scores[:, :start].clip(-_MAX_JOINT_SCORE, _MAX_JOINT_SCORE)
        for name, categories in self.categories.items():
            # A category that is missing or rare has the code -1, and says nothing about the row.
            indicators = np.eye(len(categories), len(categories) + 1, dtype=np.float32)
            indicators[:, -1] = np.nan
            codes, stop = encode_categories(rows[name], categories), start + len(categories)
            design[:, start:stop], start = (_INDICATOR_VALUE * indicators).take(codes, 1).T, stop
        return scores, cast(FloatArray, design)


@dataclass(frozen=True)
class CellRegression:
    """A linear regression of each column of the design matrix on all the others."""

    numeric_count: int
    means: FloatArray
    variances: FloatArray
    coefficients: FloatArray  # by predictor and predicted column
    residual_variances: FloatArray
    bounds: FloatArray  # the minimum and the maximum of each column

    @classmethod
    def fit(cls, design: FloatArray, numeric_count: int) -> Self:
        """Fit twice, the second time with little weight on the rows that were predicted worst."""
        counts = np.maximum(np.isfinite(design).sum(axis=0), 1)
        means = np.nansum(design, axis=0) / counts
        centered, weights = fill_missing(design - means, 0), np.ones(len(design))
        variances = centered.var(axis=0)
        ridge = np.diag((_MIN_RIDGE + (design.shape[1] / len(design)) ** 2) * variances + 1e-9)
        for _ in range(2):
            precision = np.linalg.inv((centered.T * weights) @ centered / len(design) + ridge)
            # Missing values have no residual, so they must not shrink a column's variance.
            numeric_precision = (precision * np.sqrt(counts / precision.diagonal()))[
                :, :numeric_count
            ]
            errors = np.abs(centered @ numeric_precision).max(axis=1, initial=0)
            weights = np.where(errors > np.quantile(errors, 1 - _TRIMMED_FRACTION), 0.05, 1)
        coefficients = np.eye(len(precision)) - precision / precision.diagonal()
        bounds = np.fmin.reduce(design), np.fmax.reduce(design)
        arrays = means, variances, coefficients, 1 / precision.diagonal(), np.nan_to_num(bounds)
        return cls(numeric_count, *(array.astype(design.dtype) for array in arrays))

    def predict(self, design: FloatArray) -> FloatArray:
        centered = fill_missing(design - self.means, 0)
        # In the column-major layout of `design`, since mixing layouts is several times slower.
        predictions = (self.coefficients.T @ centered.T).T + self.means
        return np.asarray(predictions.clip(*self.bounds))

    def compute_residuals(self, design: FloatArray, predictions: FloatArray) -> FloatArray:
        """Return the numeric columns' residuals, reduced where a predictor is missing."""
        numeric = slice(self.numeric_count)
        residuals, is_missing = design[:, numeric] - predictions[:, numeric], np.isnan(design)
        if is_missing.any():
            added_variances = (is_missing * self.variances) @ self.coefficients[:, numeric] ** 2
            residuals /= np.sqrt(1 + added_variances / self.residual_variances[numeric])
        return np.asfortranarray(residuals, np.float64)


@dataclass(frozen=True)
class ReferenceRows:
    """Random groups of rows. A row's distance is the median of those to each group's nearest.

    Unlike a ratio of densities, it does not grow next to a cluster of nearly equal rows.
    """

    ids: IntArray
    points: FloatArray

    def find_neighbors(self, points: FloatArray, ids: IntArray) -> tuple[IntArray, FloatArray]:
        """Return the position of each row's nearest other row in each group, and its distance."""
        weights, offsets = -2 * self.points.T, np.einsum("ij,ij->i", self.points, self.points)
        group_starts = np.arange(0, len(self.ids), len(self.ids) // _GROUP_COUNT)
        neighbors = np.empty((len(points), _GROUP_COUNT), np.int64)
        nearest_squares = np.empty(neighbors.shape)
        _, own_rows, own_positions = np.intersect1d(ids, self.ids, True, return_indices=True)
        for start in range(0, len(points), _CACHED_ROWS):
            batch = slice(start, start + _CACHED_ROWS)
            squares = points[batch] @ weights
            squares += offsets
            is_own = (own_rows >= batch.start) & (own_rows < batch.stop)
            squares[own_rows[is_own] - start, own_positions[is_own]] = np.inf
            neighbors[batch] = (
                squares.reshape(len(squares), _GROUP_COUNT, -1).argmin(2) + group_starts
            )
            nearest_squares[batch] = np.take_along_axis(squares, neighbors[batch], axis=1)
        squares = np.sort(nearest_squares)[:, _GROUP_COUNT // 2] + np.einsum(
            "ij,ij->i", points, points
        )
        # Rounded, so that equal distances tie despite single precision.
        return neighbors, np.sqrt(squares.round(3).clip(0))


@dataclass(frozen=True)
class RowScores:
    """The z-scores of some rows, and the values from which they were computed."""

    extreme: FloatArray  # by numeric column: the cell against its column
    unexpected: FloatArray  # by numeric column of the design: against the row's other cells
    isolated: FloatArray  # the distance to the most similar rows
    design: FloatArray
    predictions: FloatArray

    def combine_scores(self) -> FloatArray:
        cell_scores = (
            np.fmax.reduce(s, axis=1, initial=0) for s in (self.extreme, self.unexpected)
        )
        return np.asarray(np.fmax.reduce([*cell_scores, self.isolated]))


@dataclass(frozen=True)
class OutlierModel:
    sample: Table  # in random order; the first rows are those of `reference`
    encoder: RowEncoder
    regression: CellRegression
    residual_scales: dict[int, TailScale]  # of the predictable numeric columns
    reference: ReferenceRows
    distance_scale: TailScale

    @classmethod
    def fit(cls, sample: Table) -> Self:
        """Fit on `sample`, which has over ten rows in random order."""
        encoder = RowEncoder.fit(sample)
        _, design = encoder.transform(sample)
        regression = CellRegression.fit(design, encoder.joint_count)
        predictions = regression.predict(design)
        residuals = regression.compute_residuals(design, predictions)
        residual_scales = {
            index: TailScale.fit(residuals[:, index])
            for index in range(encoder.joint_count)
            if _is_predictable(design[:, index], residuals[:, index])
        }
        points = fill_missing(design, predictions)
        reference_count = _GROUP_COUNT * min(len(sample) // _GROUP_COUNT, _MAX_GROUP_ROWS)
        reference = ReferenceRows(sample.ids[:reference_count], points[:reference_count])
        _, distances = reference.find_neighbors(
            points[:_MAX_DISTANCE_ROWS], sample.ids[:_MAX_DISTANCE_ROWS]
        )
        return cls(
            sample, encoder, regression, residual_scales, reference, TailScale.fit(distances)
        )

    def score_rows(self, rows: Table) -> RowScores:
        cell_scores, design = self.encoder.transform(rows)
        predictions = self.regression.predict(design)
        residuals = self.regression.compute_residuals(design, predictions)
        unexpected = np.zeros((len(rows), self.encoder.joint_count), order="F")
        for index, scale in self.residual_scales.items():
            unexpected[:, index] = _cap_scores(
                scale.transform(residuals[:, index]), residuals[:, index]
            )
        _, distances = self.reference.find_neighbors(fill_missing(design, predictions), rows.ids)
        excess = (distances - self.distance_scale.median).clip(0)
        isolated = _cap_scores(_DISTANCE_WEIGHT * self.distance_scale.transform(distances), excess)
        return RowScores(np.abs(cell_scores), unexpected, isolated, design, predictions)


def fill_missing(design: FloatArray, values: FloatArray | float) -> FloatArray:
    return (
        np.where(is_missing, values, design) if (is_missing := np.isnan(design)).any() else design
    )


def _cap_scores(scores: FloatArray, deviations: FloatArray) -> FloatArray:
    """Return the absolute `scores`, below `THRESHOLD` where `deviations` are small."""
    return np.minimum(np.abs(scores), np.abs(deviations) * (THRESHOLD / _MIN_RESIDUAL))


def _is_predictable(scores: FloatArray, residuals: FloatArray) -> bool:
    """Return whether the `residuals` of a column have much shorter tails than its `scores`."""
    scores, residuals = scores[~np.isnan(scores)], residuals[~np.isnan(scores)]
    if len(scores) < _MIN_REGRESSION_ROWS:
        return False
    # Any wrong prediction of a binary column has the largest possible residual.
    is_binary = not ((scores > scores.min()) & (scores < scores.max())).any()
    tail_index = int(_TAIL_QUANTILE * len(scores))
    score_tail, residual_tail = np.sort(np.abs([scores, residuals]))[:, tail_index]
    return bool(not is_binary and residual_tail < _MAX_RESIDUAL_RATIO * score_tail)
