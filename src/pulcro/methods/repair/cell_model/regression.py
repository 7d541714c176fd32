"""Numbers that the row's other numbers make improbable, and the values that those suggest."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from pulcro.core.table import FloatArray, Mask, Table, to_float_array

MAX_COLUMNS, MAX_FIT_ROWS, MIN_ROWS = 30, 4000, 40
MAX_DEVIATION = 3.0  # in robust standard deviations; a cell beyond it is suspect
MAX_COMPUTED_CELLS = 2000  # in one column
_MAX_DIGITS = 12
_OTHER_VALUE_WEIGHT = 5.0  # of an error that keeps no digits, against one edit of the digits


@dataclass(frozen=True)
class Scale:
    """A robust location, and the spread on each side of it."""

    center: float
    lower: float
    upper: float

    @classmethod
    def from_numbers(cls, numbers: FloatArray) -> Scale:
        numbers = numbers[np.isfinite(numbers)]
        if not len(numbers):
            return cls(0.0, 1.0, 1.0)
        low, center, high = np.quantile(numbers, [0.16, 0.5, 0.84]).tolist()
        steps = np.diff(np.unique(numbers))
        floor = max((high - low) / 4, float(steps.min()) / 2 if len(steps) else 1.0)
        return cls(center, max(center - low, floor), max(high - center, floor))

    def compute_deviations(self, numbers: FloatArray) -> FloatArray:
        spreads = np.where(numbers < self.center, self.lower, self.upper)
        return np.asarray(np.nan_to_num((numbers - self.center) / spreads).clip(-1e9, 1e9))


@dataclass(frozen=True)
class Regression:
    """One column, as the other columns predict it."""

    predictions: FloatArray
    deviations: FloatArray  # of the residuals, in units of `spread`
    spread: float
    noise_share: float  # `spread` relative to the column's own


@dataclass(frozen=True)
class NumberModel:
    """The evidence on the numbers of one column, for given rows."""

    numbers: FloatArray
    scale: Scale
    known_numbers: FloatArray  # of the training rows, distinct and sorted
    regression: Regression | None = None  # only for the training rows of a dirty table

    @property
    def is_outlier(self) -> Mask | bool:
        if self.regression is None:
            return False
        deviations = self.scale.compute_deviations(self.numbers), self.regression.deviations
        return np.asarray(np.abs(deviations).max(axis=0) > MAX_DEVIATION)

    def add_evidence(self, candidates: pl.DataFrame) -> pl.DataFrame:
        """Set the numeric fields of `candidates`, and append those that the regression gives."""
        positions = candidates["position"].to_numpy()
        deviations = self.scale.compute_deviations(self.numbers[positions])
        candidates = candidates.with_columns(
            deviation=deviations, gap=self._measure_isolation(deviations)
        )
        if regression := self.regression:
            candidates = candidates.with_columns(
                residual_deviation=regression.deviations[positions],
                noise_share=regression.noise_share,
            )
            candidates = pl.concat([candidates, _compute_candidates(candidates, regression)])
        suggestions = to_float_array(candidates["suggestion"].cast(pl.Float64, strict=False))
        return candidates.with_columns(
            suggestion_deviation=self.scale.compute_deviations(suggestions)
        )

    def _measure_isolation(self, deviations: FloatArray) -> FloatArray:
        """Return the widest interval without a known number between each deviation and zero."""
        known, gaps = self.scale.compute_deviations(self.known_numbers), np.zeros(len(deviations))
        for sign in (1, -1):
            steps = np.append(0, np.sort(sign * known[sign * known > 0]))
            widest = np.maximum.accumulate(np.diff(steps, prepend=0))
            distances = (sign * deviations).clip(0)
            indices = (np.searchsorted(steps, distances) - 1).clip(0)
            gaps += np.maximum(widest[indices], distances - steps[indices])
        return gaps


def fit_number_models(train: Table, names: Sequence[str], is_dirty: bool) -> dict[str, NumberModel]:
    numbers = {name: to_float_array(train[name]) for name in names}
    scales = {name: Scale.from_numbers(item) for name, item in numbers.items()}
    regressions = _fit_regressions(numbers, scales) if is_dirty else {}
    return {
        name: NumberModel(
            item, scales[name], np.unique(item[np.isfinite(item)]), regressions.get(name)
        )
        for name, item in numbers.items()
    }


def _compute_candidates(candidates: pl.DataFrame, regression: Regression) -> pl.DataFrame:
    """Return the `candidates` that contradict `regression`, with the values that it suggests."""
    frame = candidates.filter(pl.col("residual_deviation").abs() > MAX_DEVIATION)
    frame = frame.top_k(MAX_COMPUTED_CELLS, by=[pl.col("residual_deviation").abs(), "position"])
    proposals = pl.DataFrame(
        [
            propose_number(text, regression.predictions[position], regression.spread)
            for position, text in frame["position", "value"].rows()
        ],
        {"suggestion": str, "prediction": float, "is_edit": bool},
        orient="row",
    )
    no_support = dict.fromkeys(("suggestion_count", "witnesses", "votes", "voters"), 0)
    computed = frame.with_columns(
        *proposals, **no_support, key_index=-1, score=0.0, is_computed=True
    )
    is_new = (proposals["suggestion"] != frame["suggestion"]) & (proposals["prediction"] > 0.1)
    return computed.filter(is_new).cast(candidates.schema)


def _fit_regressions(
    numbers: Mapping[str, FloatArray], all_scales: Mapping[str, Scale]
) -> dict[str, Regression]:
    """Regress each column on the others, through a covariance that outlying rows do not affect."""
    names = [name for name, item in numbers.items() if np.isfinite(item).sum() >= MIN_ROWS]
    if not (names := names[:MAX_COLUMNS]):
        return {}
    matrix = np.column_stack([numbers[name] for name in names])
    stride = 1 + len(matrix) // MAX_FIT_ROWS
    scales = [all_scales[name] for name in names]
    centers = np.array([scale.center for scale in scales])
    spreads = np.array([(scale.lower + scale.upper) / 2 for scale in scales])
    is_present = np.isfinite(matrix)
    standardized = np.where(is_present, (matrix - centers) / spreads, 0).clip(-1e6, 1e6)
    sample = standardized[::stride]
    distances = np.abs(sample).max(axis=1)
    for _ in range(4):  # the concentration steps of the minimum covariance determinant
        inliers = sample[distances <= np.quantile(distances, 0.7)]
        means = inliers.mean(axis=0)
        covariance = (inliers - means).T @ (inliers - means) / len(inliers)
        precision = np.linalg.pinv(covariance + 1e-8 * np.eye(len(names)), hermitian=True)
        distances = ((sample - means) @ precision * (sample - means)).sum(axis=1)
    residuals = (standardized - means) @ precision / np.diag(precision).clip(1e-12)
    residuals *= is_present
    noise_shares = np.quantile(np.abs(residuals[::stride]), 0.68, axis=0).clip(1e-4)
    deviations = residuals / noise_shares
    # One wrong cell shifts all residuals of its row, and its own the most.
    is_worst = np.abs(deviations) >= 0.9 * np.abs(deviations).max(axis=1, keepdims=True)
    deviations = np.where(is_worst, deviations, deviations.clip(-1, 1))
    predictions = (standardized - residuals) * spreads + centers
    return {
        name: Regression(
            predictions[:, index],
            deviations[:, index],
            float(noise_shares[index] * spreads[index]),
            float(noise_shares[index]),
        )
        for index, name in enumerate(names)
    }


def propose_number(text: str, prediction: float, spread: float) -> tuple[str, float, bool]:
    """Return the likeliest true value of `text`, its probability, and whether it is an edit.

    >>> propose_number("7707", 690.0, 30.0)[::2], propose_number("31", 2.04, 0.1)[::2]
    (('707', True), ('2', False))
    """
    decimals = len(text.partition(".")[2])
    resolution = 10.0**-decimals
    spread = max(spread, resolution / 3)
    candidates = [f"{prediction:.{decimals}f}", *dict.fromkeys(_list_digit_edits(text))]
    deviations = (np.array(candidates, float) - prediction) / spread
    # An unrelated error could have been any of the values around the prediction.
    weights = (1 + deviations**2 / 4) ** -2.5
    weights[0] *= _OTHER_VALUE_WEIGHT * resolution / (abs(float(text) - prediction) + spread)
    other_weight = weights[0] * max(2.5 * spread / resolution - 1, 0)
    best = int(weights.argmax())
    value = f"{float(candidates[best]) + 0:.{len(candidates[best].partition('.')[2])}f}"
    return value, float(weights[best] / (weights.sum() + other_weight)), best > 0


def _list_digit_edits(text: str) -> Iterator[str]:
    """Yield `text` without one digit, and with two adjacent digits transposed."""
    for index, char in enumerate(text[:_MAX_DIGITS] if "e" not in text else ""):
        before, after = text[:index], text[index + 1 :]
        if char.isdigit() and any(map(str.isdigit, before + after)):
            yield before + after
            if after[:1].isdigit() and after[0] != char:
                yield before + after[0] + char + after[1:]
