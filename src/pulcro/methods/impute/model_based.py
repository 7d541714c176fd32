"""Shared code of the model-based imputers: sampling, column grouping and prediction."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Protocol

import numpy as np
import polars as pl

from pulcro.core.columns import MIXED
from pulcro.core.privacy import MIN_SHARED_ROWS
from pulcro.core.steps import RandomizedStep
from pulcro.core.stored_names import stored_as
from pulcro.core.table import FloatArray, Table
from pulcro.methods.impute.base import CellValue, Imputer, fill_missing
from pulcro.methods.impute.encoding import (
    MAX_ENCODED_FEATURES,
    ColumnEncoding,
    compute_feature_slices,
    encode_rows,
    fit_categorical_encodings,
    fit_numeric_encodings,
    get_min_max,
)
from pulcro.methods.impute.missingness import MISSING_CATEGORY
from pulcro.methods.impute.regressions import GaussianModel
from pulcro.methods.impute.simple import ImputedValues
from pulcro.runtime.workers import map_columns, map_parallel

MAX_GROUP_COLUMNS = 100  # a wider table is split into groups of correlated columns
_MAX_ROWS = 20_000
_MAX_CELLS = 2e6
_MAX_SOLVE_COST = 2e8  # a row costs the cube of its number of missing values
_MIN_SAMPLE_ROWS = 1_000  # the two limits above never reduce the sample below this
_BATCH_SIZE = 8_000  # rows; their encoded matrix stays in the CPU cache


class GroupImputer(Protocol):
    """A model that imputes the missing values of a group of columns."""

    @property
    def encodings(self) -> Mapping[str, ColumnEncoding]: ...

    def impute_columns(self, rows: Table, names: Sequence[str]) -> dict[str, pl.Series]: ...


@dataclass(frozen=True)
class LinearGroup:
    """Columns that predict each other."""

    encodings: Annotated[dict[str, ColumnEncoding], stored_as("codings")]
    regressions: GaussianModel

    def __post_init__(self) -> None:
        if sum(encoding.width for encoding in self.encodings.values()) != len(
            self.regressions.means
        ):
            raise ValueError("a linear model does not match its columns")

    @cached_property
    def feature_slices(self) -> dict[str, slice]:
        return compute_feature_slices(self.encodings)

    def impute_matrix(self, X: FloatArray) -> FloatArray:
        return self.regressions.impute_matrix(X)

    def complete_rows(self, rows: Table) -> FloatArray:
        """Return the encoded `rows`, with missing values imputed linearly."""
        return self.impute_matrix(encode_rows(self.encodings, rows))

    def predict_encoded(self, name: str, X_complete: FloatArray) -> FloatArray:
        """Return the encoded predictions for column `name`, from the imputed `X_complete`."""
        return X_complete[:, self.feature_slices[name]]

    def impute_columns(self, rows: Table, names: Sequence[str]) -> dict[str, pl.Series]:
        """Return, for each of `names`, a series with a prediction wherever `rows` has a null."""
        # A row with no observed value gets the means, without loading a kernel.
        means = np.array([self.regressions.means])
        predictions = {
            name: [self.encodings[name].decode_column(means[:, self.feature_slices[name]])]
            for name in names
        }
        has_observed = rows.count_missing(rows.columns) < len(rows.columns)
        incomplete_rows = np.flatnonzero(has_observed & (rows.count_missing(names) > 0))

        def predict_batch(start: int) -> dict[str, pl.Series]:
            batch = rows.take(incomplete_rows[start : start + _BATCH_SIZE])
            X_complete = self.complete_rows(batch)
            return {
                name: self.encodings[name].decode_column(
                    self.predict_encoded(name, X_complete[batch[name].is_null().to_numpy()])
                )
                for name in names
                if batch[name].has_nulls()
            }

        starts = range(0, len(incomplete_rows), _BATCH_SIZE)
        for batch_values in (map_parallel if len(starts) > 1 else map)(predict_batch, starts):
            for name, values in batch_values.items():
                predictions[name].append(values)

        def expand_to_rows(name: str) -> pl.Series:
            needs_value = has_observed & rows[name].is_null().to_numpy()
            return pl.concat(predictions[name]).gather(needs_value.cumsum() * needs_value)

        return map_columns(expand_to_rows, names, len(rows))


@dataclass(frozen=True)
class ModelBasedState[Group]:
    groups: list[Group]
    fallbacks: ImputedValues  # for the columns that no group covers


class ModelBasedImputer[State](RandomizedStep, Imputer[State]):
    """Predicts a missing value from the row's other features."""

    def fit_fallbacks(self, train: Table) -> ImputedValues:
        """Return each column's median or mode, for the columns that no model covers."""
        return map_columns(
            lambda name: _sanitize_fallback(train[name], self.compute_median_or_mode(train[name])),
            self.columns,
            len(train),
        )

    def compute_max_rows(self, column_count: int) -> float:
        """Return the maximum number of rows to fit on, for `column_count` columns."""
        return max(min(_MAX_CELLS / max(column_count, 1), _MAX_ROWS), _MIN_SAMPLE_ROWS)

    def estimate_fit_seconds(self, row_count: float, column_count: int) -> float:
        """Estimate the time to fit one model per column group on the sample."""
        group_seconds = self.cost.estimate_seconds(
            min(row_count, self.compute_max_rows(column_count)),
            min(column_count, MAX_GROUP_COLUMNS),
        )
        return group_seconds * max(column_count / MAX_GROUP_COLUMNS, 1)

    def sample_features(self, train: Table, rng: np.random.Generator) -> Table:
        """Return the features of a bounded sample of `train`."""
        if not train.is_added.all():  # a synthetic row would leak the cells of its parents
            train = train.take(~train.is_added)
        features = train.select(dict.fromkeys([*train.get_feature_names(MIXED), *self.columns]))
        width = max(len(features.columns), 1)
        missing_per_row = sum(cells.null_count() for cells in features.values.values()) / max(
            len(train), 1
        )
        missing_per_row *= min(MAX_GROUP_COLUMNS / width, 1)  # within one group
        max_rows = min(self.compute_max_rows(width), _MAX_SOLVE_COST / (1 + missing_per_row**3))
        return features.sample_rows(int(max(max_rows, _MIN_SAMPLE_ROWS)), rng)

    def iter_group_encodings(
        self, sample: Table, train: Table
    ) -> Iterator[dict[str, ColumnEncoding]]:
        """Yield the encodings of each column group that contains a column to impute."""
        numeric_names = [name for name in sample.columns if sample[name].dtype.is_numeric()]
        numeric_encodings = fit_numeric_encodings(
            sample.select(numeric_names), train, self.should_round
        )
        categorical_names = [name for name in sample.columns if sample[name].dtype == pl.String]
        usable_encodings = numeric_encodings | fit_categorical_encodings(
            sample, categorical_names, feature_budget=0
        )
        for names in _group_correlated_columns(sample, usable_encodings):
            if len(names) > 1 and not set(names).isdisjoint(self.columns):
                group_encodings = {
                    name: numeric_encodings[name] for name in names if name in numeric_encodings
                }
                group_categorical_names = [name for name in names if name not in numeric_encodings]
                feature_budget = min(MAX_ENCODED_FEATURES, len(sample) // 4) - len(group_encodings)
                yield group_encodings | fit_categorical_encodings(
                    sample, group_categorical_names, feature_budget
                )


def impute_with_models(
    rows: Table, groups: Sequence[GroupImputer], fallbacks: ImputedValues
) -> Table:
    """Return `rows` with the missing values imputed in the columns that `fallbacks` names."""
    imputed_values: dict[str, pl.Series] = {}
    for group in groups:
        group_rows = rows.select(name for name in group.encodings if name in rows.columns)
        if incomplete_names := [
            name for name in group_rows.columns if name in fallbacks and rows[name].has_nulls()
        ]:
            imputed_values |= group.impute_columns(group_rows, incomplete_names)
    return fill_missing(fill_missing(rows, imputed_values), fallbacks)


def explain_imputation(
    groups: Sequence[GroupImputer],
    name: str,
    fallback: str = "median",
    method_text: str = "linear regression",
) -> str:
    if any(name in group.encodings for group in groups):
        return f"Filled by {method_text} on the row's other features."
    return f"Filled with the {fallback}, since there is too little data to fit a model."


def _sanitize_fallback(values: pl.Series, value: CellValue | None) -> CellValue | None:
    """Clip a median that rounded or overflowed, and replace a rare mode that would expose rows."""
    if isinstance(value, str) and (values == value).sum() < MIN_SHARED_ROWS:
        return MISSING_CATEGORY
    if isinstance(value, int | float):
        low, high = get_min_max(values)
        return max(low, min(high, value))
    return value


def _group_correlated_columns(
    sample: Table, encodings: Mapping[str, ColumnEncoding]
) -> list[list[str]]:
    """Form groups of up to MAX_GROUP_COLUMNS, greedily adding the most correlated column."""
    names = list(encodings)
    if len(names) <= MAX_GROUP_COLUMNS:
        return [names]
    rows = sample.take(
        np.linspace(0, len(sample) - 1, min(len(sample), _MIN_SAMPLE_ROWS), dtype=int)
    )
    scores = np.array(
        [_quantize_scores(encodings[name].encode_column(rows[name])[:, 0]) for name in names]
    )
    norms = np.sqrt((scores * scores).sum(axis=1)) + 1
    is_unassigned = np.ones(len(names), bool)
    groups = []
    for chunk in np.array_split(names, -(-len(names) // MAX_GROUP_COLUMNS)):
        similarity, members = np.zeros(len(names)), []
        for _ in chunk:
            members.append(best_index := int(np.where(is_unassigned, similarity, -1).argmax()))
            is_unassigned[best_index] = False
            similarity = np.maximum(
                similarity, abs(scores @ scores[best_index]) / norms / norms[best_index]
            )
        groups.append([names[index] for index in sorted(members)])
    return groups


def _quantize_scores(feature: FloatArray) -> FloatArray:
    """Return `feature` centered and quantized to small integers, which BLAS sums exactly."""
    mean = np.nansum(feature) / max(np.isfinite(feature).sum(), 1)
    return np.asarray(np.rint(np.nan_to_num(feature - mean).clip(-4, 4) * 16), np.float32)
