"""Comparison of a column's imputers on masked cells (as in Corrales et al. 2018)."""

from dataclasses import dataclass
from itertools import product

import numpy as np
import polars as pl

from pulcro.core.table import FloatArray, IntArray, Table
from pulcro.methods.impute.base import CellValue
from pulcro.methods.impute.boosted import BlendModel, MaskedTrainingSet, predict_blends
from pulcro.methods.impute.encoding import ColumnEncoding, NumericEncoding
from pulcro.methods.impute.lookups import LookupTable

MIN_VALIDATION_CELLS = 8  # fewer give no reliable comparison
_MIN_TREE_WEIGHT = 0.25  # a smaller weight does not justify fitting and storing trees
# Candidate (tree, linear) weights. The remaining weight goes to the mean.
_WEIGHT_GRID = np.array(
    [
        (tree_weight, (1 - tree_weight) * linear_weight)
        for tree_weight, linear_weight in product([0, 0.25, 0.5, 0.75, 1], [0, 0.6, 0.85, 1, 1])
    ]
)


@dataclass(frozen=True)
class BlendChoice:
    tree_weight: float
    linear_weight: float
    uses_lookup: bool


@dataclass(frozen=True)
class ImputerComparison:
    """A column's masked cells, and each imputer's predictions for them."""

    encoding: ColumnEncoding
    y_true: pl.Series
    baseline: pl.Series  # the median or mode
    lookup_values: pl.Series | None
    means: FloatArray
    encoded_true: FloatArray  # this and the next two are centered on `means`
    linear_predictions: FloatArray
    boosted_predictions: FloatArray | None
    max_squared_deviation: float  # over all the column's observed cells

    @classmethod
    def from_training_set(
        cls,
        training_set: MaskedTrainingSet,
        rows: Table,
        name: str,
        validation_rows: IntArray,
        baseline: CellValue | None,
        lookup: LookupTable | None,
        blends: list[BlendModel] | None,
    ) -> ImputerComparison:
        span = training_set.group.feature_slices[name]
        means = np.array(training_set.group.regressions.means[span])
        linear_predictions = training_set.linear_predictions[validation_rows, span]
        bins = training_set.get_masked_bins(name, validation_rows)
        boosted_predictions = (
            predict_blends(blends, linear_predictions, bins) - means if blends else None
        )
        return cls(
            training_set.group.encodings[name],
            rows[name].gather(validation_rows),
            pl.Series([baseline]),
            lookup.look_up_values(rows.select([lookup.key]).take(validation_rows))
            if lookup
            else None,
            means,
            training_set.X[validation_rows, span] - means,
            linear_predictions - means,
            boosted_predictions,
            float(np.nanmax((training_set.X[:, span] - means) ** 2)),
        )

    def select_blend(self, subset: slice = slice(None)) -> BlendChoice:
        """Return the best blend on `subset` of the cells, and whether a lookup improves it."""
        tree_weight, linear_weight = (
            self._average_weights(_WEIGHT_GRID, subset)
            if self.boosted_predictions is not None
            else (0, 0)
        )
        if tree_weight < _MIN_TREE_WEIGHT:
            tree_weight, linear_weight = self._average_weights(
                _WEIGHT_GRID[_WEIGHT_GRID[:, 0] == 0], subset
            )
        if self.lookup_values is None:
            return BlendChoice(tree_weight, linear_weight, uses_lookup=False)
        return min(
            BlendChoice(tree_weight, linear_weight, uses_lookup=True),
            BlendChoice(tree_weight, linear_weight, uses_lookup=False),
            key=lambda choice: self._compute_losses(choice)[subset].sum(),
        )

    def compute_relative_error(self) -> float | None:
        """Return the error relative to the baseline's, by two-fold cross-validation."""
        even, odd = slice(0, None, 2), slice(1, None, 2)
        blend_loss = (
            self._compute_losses(self.select_blend(even))[odd].sum()
            + self._compute_losses(self.select_blend(odd))[even].sum()
        )
        if not (baseline_loss := self._score_predictions(self.baseline).sum()):
            return None
        return float(
            np.sqrt(blend_loss / baseline_loss)
            if isinstance(self.encoding, NumericEncoding)
            else blend_loss / baseline_loss
        )

    def _blend_predictions(self, weight_grid: FloatArray) -> FloatArray:
        tree_weight, linear_weight = weight_grid.T[:, :, None, None]
        return np.asarray(
            linear_weight * self.linear_predictions
            + (0 if self.boosted_predictions is None else tree_weight * self.boosted_predictions)
        )

    def _average_weights(self, weight_grid: FloatArray, subset: slice) -> tuple[float, float]:
        """Return the likelihood-weighted mean of `weight_grid`: more stable than its argmin."""
        squared_errors = (
            (self._blend_predictions(weight_grid) - self.encoded_true)[:, subset] ** 2
        ).sum(axis=2) + 1e-12
        # A subset without the column's extremes favors the mean, so add a penalty to every blend.
        extreme_penalty = (self.max_squared_deviation - (self.encoded_true[subset] ** 2).max()) / 4
        losses = squared_errors.sum(axis=1) + extreme_penalty
        best_errors = np.append(squared_errors[losses.argmin()], extreme_penalty)
        # If a few cells dominate the error, the effective sample size is that small.
        effective_count = min(
            3 * best_errors.sum() ** 2 / (best_errors * best_errors).sum(), len(best_errors)
        )
        weights = (losses.min() / losses) ** (effective_count / 2)
        tree_weight, linear_weight = (weights[:, None] * weight_grid).sum(axis=0) / weights.sum()
        return float(tree_weight), float(linear_weight)

    def _compute_losses(self, choice: BlendChoice) -> FloatArray:
        encoded_predictions = (
            self._blend_predictions(np.array([[choice.tree_weight, choice.linear_weight]]))[0]
            + self.means
        )
        y_pred = self.encoding.decode_column(encoded_predictions)
        if choice.uses_lookup and self.lookup_values is not None:
            y_pred = self.lookup_values.fill_null(y_pred)
        return self._score_predictions(y_pred)

    def _score_predictions(self, y_pred: pl.Series) -> FloatArray:
        if isinstance(self.encoding, NumericEncoding):
            residuals = y_pred.cast(pl.Float64).to_numpy() - self.y_true.cast(pl.Float64).to_numpy()
            return np.asarray((residuals / self.encoding.std) ** 2)
        return (y_pred != self.y_true).to_numpy().astype(float)
