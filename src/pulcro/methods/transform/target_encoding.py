"""Cross-fitted target encoding of categories and text."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Self

import numpy as np
import polars as pl
from pydantic import Field
lazy from scipy.sparse import csr_array, hstack

from pulcro.algorithms.membership import build_membership_matrix
from pulcro.core.columns import NUMBERS, SUPERVISED_TASKS
from pulcro.core.costs import Cost
from pulcro.core.privacy import MIN_SHARED_ROWS
from pulcro.core.registry import register_method
from pulcro.core.steps import RandomizedStep
from pulcro.core.table import FloatArray, IntArray, Table, encode_categories
from pulcro.errors import PulcroError
from pulcro.methods.transform.codes import list_code_columns
from pulcro.methods.transform.construction import Encoder, EncoderStep, FittedEncoder
from pulcro.methods.transform.cross_fitting import CrossFit
from pulcro.methods.transform.strings import (
    MAX_TEXT_LENGTH,
    STRINGS,
    DistinctValues,
    build_ngram_matrix,
    list_string_columns,
    read_strings,
    round_weights,
    select_buckets,
)
from pulcro.runtime.workers import map_columns
lazy from pulcro.kernels.ngrams import run_ridge_epoch

_MAX_FIT_ROWS = 100_000
_MAX_FIT_CHARACTERS = 4_000_000
_MAX_BUCKETS = 20_000
_NGRAM_SCALE = 1.3  # relative to the indicator of the whole value
_EPOCH_COUNT = 6
_MAX_SMALL_DESIGN_SIZE = 1_000_000  # entries; a larger design gets half the epochs


@dataclass(frozen=True)
class OutOfFoldValues:
    """The features of the rows whose labels were fitted, each from the other folds' labels."""

    ids: IntArray  # ascending
    values: FloatArray


@dataclass(frozen=True)
class TargetEncoder(Encoder):
    classes: list[str | None]  # one None for regression
    has_residuals: bool
    categories: list[str]
    buckets: list[int]
    weights: list[list[float]]  # per feature: one for each of `categories` and `buckets`
    # It is derived from single rows' labels, so it is never saved.
    out_of_fold: Annotated[Any, Field(exclude=True)] = None

    def describe_features(self) -> Iterable[tuple[str, str]]:
        conditions = {"target": "", "target_residual": ", beyond what other columns explain"}
        for suffix, condition in list(conditions.items())[: 1 + self.has_residuals]:
            for name in self.classes:
                subject = "target" if name is None else f'probability of "{name}"'
                yield (
                    suffix if name is None or len(self.classes) == 1 else f"{suffix}_{name}",
                    f'The effect of "{self.column}" on the {subject}{condition}. In a training '
                    "row it comes from other rows' labels only.",
                )

    def compute_features(self, rows: Table) -> list[pl.Series]:
        categories, weights = pl.Series(self.categories, dtype=pl.String), np.array(self.weights).T

        def encode_strings(strings: pl.Series) -> FloatArray:
            ngrams = build_ngram_matrix(strings)[:, self.buckets] if self.buckets else None
            return np.asarray(_build_design(strings, categories, ngrams) @ weights)

        return DistinctValues.from_column(rows, self.column).map_chunks(encode_strings)

    def compute_training_features(self, train: Table) -> list[pl.Series]:
        """Return out-of-fold values for the fitted rows, and `compute_features` for any others."""
        fitted: OutOfFoldValues = self.out_of_fold
        positions = np.searchsorted(fitted.ids, train.ids).clip(max=len(fitted.ids) - 1)
        values, is_other = fitted.values[positions], fitted.ids[positions] != train.ids
        if is_other.any():
            other_rows = train.select([self.column]).take(is_other)
            values[is_other] = np.column_stack(self.compute_features(other_rows))
        return [pl.Series(column) for column in values.T]


def _build_design(strings: pl.Series, categories: pl.Series, ngrams: csr_array | None) -> csr_array:
    """Return a row per string: indicators of `categories`, followed by any `ngrams`."""
    indices = encode_categories(strings, categories).astype(np.int32)
    row_starts = np.r_[0, np.cumsum(indices >= 0)].astype(np.int32)
    indicators = csr_array(
        (np.ones(row_starts[-1]), indices[indices >= 0], row_starts),
        shape=(len(strings), len(categories)),
    )
    return indicators if ngrams is None else hstack([indicators, _NGRAM_SCALE * ngrams], "csr")


def solve_ridge(
    design: csr_array,
    counts: FloatArray,
    sums: FloatArray,
    penalty: float,
    rng: np.random.Generator,
) -> FloatArray:
    """Return ridge weights for each column of `sums`: the totals of `counts` targets per row."""
    row_count, problem_count = sums.shape
    duals, weights = np.zeros(sums.shape), np.zeros((design.shape[1], problem_count))
    rows = design.indptr.astype(np.int64), design.indices.astype(np.int32, copy=False), design.data
    for _ in range(_EPOCH_COUNT if design.nnz <= _MAX_SMALL_DESIGN_SIZE else _EPOCH_COUNT // 2):
        order, buffer = rng.permutation(row_count), np.empty(problem_count)
        run_ridge_epoch(*rows, order, counts, sums, penalty, duals, weights, buffer)
    return weights


@register_method("transform.target", approach="TextFeatures")
class TargetEncoding(RandomizedStep, EncoderStep[TargetEncoder]):
    """Replace strings with their cross-fitted effect on the target (Micci-Barreca 2001).

    The effect is a ridge regression on the value and its character n-grams, so similar spellings
    share evidence, and 0 means no effect. Training rows get values from 5 folds that keep
    duplicates, groups and periods together, so no row sees its own label. Avoid transforming the
    training rows with the saved recipe, which is fitted on all their labels: use train.csv.

    A numeric column in `columns`, such as a postcode, has an effect for each distinct number.

    >>> import polars as pl
    >>> from pulcro import steps
    >>> X, y = pl.DataFrame({"soil": ["clay", "sand"] * 5}), [0, 1] * 5
    >>> encode = steps.TransformTarget(ngrams=False, residuals=False).fit(X, y)
    >>> encode.transform(pl.DataFrame({"soil": ["clay", "sand"]}))["soil_target"].to_list()
    [-0.25, 0.25]
    """

    accepted_kinds = STRINGS | NUMBERS
    tasks = SUPERVISED_TASKS
    is_cross_fitted = True
    cost = Cost(4000, max_rows=_MAX_FIT_ROWS)

    smoothing: Annotated[
        float,
        Field(ge=0.001, le=1e6, description="Row count at which a category's effect is halved"),
    ] = 5.0
    ngrams: Annotated[bool, Field(description="Also use the character n-grams of a value")] = True
    residuals: Annotated[
        bool, Field(description="Also add the effect that remains beside the other features")
    ] = True

    def select_columns(self, train: Table) -> list[str]:
        return train.get_feature_names(STRINGS)

    def fit(self, train: Table) -> list[FittedEncoder[TargetEncoder]]:
        if train.is_added.any():
            raise PulcroError(
                f"{self.key} cannot follow a step that adds rows, since they repeat the labels of "
                "their source rows. Put it before that step."
            )
        max_rows, rng = min(self._compute_max_rows(train), len(train)), self.make_rng()
        cross_fit = train.get_cached(
            ("cross fit", self.seed, max_rows),
            lambda: CrossFit.from_table(train.sample_rows(max_rows, rng), rng),
        )
        parts = [cross_fit.deviations, *([cross_fit.residuals] if self.residuals else [])]
        fit_encoder = partial(self._fit_encoder, cross_fit, np.concatenate(parts, axis=2))
        return self.bind_encoders(
            train, map_columns(fit_encoder, self.columns, len(train)).values()
        )

    def _compute_max_rows(self, train: Table) -> int:
        """Return the sample size that bounds the n-gram matrix of the longest text column."""
        lengths = (read_strings(train, name).str.len_bytes() for name in self.columns)
        mean_length = max(np.minimum(sizes.to_numpy(), MAX_TEXT_LENGTH).mean() for sizes in lengths)
        return int(_MAX_FIT_CHARACTERS / max(mean_length, _MAX_FIT_CHARACTERS / _MAX_FIT_ROWS))

    def _fit_encoder(self, cross_fit: CrossFit, targets: FloatArray, name: str) -> TargetEncoder:
        row_count, fit_count, feature_count = targets.shape
        values = DistinctValues.from_column(cross_fit.train, name)
        categories = values.strings.filter(values.counts >= MIN_SHARED_ROWS)
        ngrams, buckets = None, np.empty(0, np.int64)
        if self.ngrams:
            ngrams = build_ngram_matrix(values.strings)
            buckets = select_buckets(ngrams, values.counts, _MAX_BUCKETS)
            ngrams = ngrams[:, buckets]
        design = _build_design(values.strings, categories, ngrams)
        membership = build_membership_matrix(values.codes)
        counts = np.repeat(membership @ cross_fit.is_fitted, feature_count, axis=1)
        sums = membership @ targets.reshape(row_count, -1)
        weights = solve_ridge(design, counts, sums, self.smoothing, self.make_rng())
        predictions = (design @ weights).reshape(len(values.strings), fit_count, feature_count)
        order = np.argsort(cross_fit.train.ids)
        return TargetEncoder(
            name,
            cross_fit.list_class_names(),
            self.residuals,
            categories.to_list(),
            buckets.tolist(),
            round_weights(weights[:, (fit_count - 1) * feature_count :]),
            OutOfFoldValues(
                cross_fit.train.ids[order], predictions[values.codes, cross_fit.folds][order]
            ),
        )

    def transform_training(
        self, state: list[FittedEncoder[TargetEncoder]], train: Table, /
    ) -> Table:
        features = (
            pair
            for item in state
            if item.features
            for pair in item.name_features(item.encoder.compute_training_features(train))
        )
        return self.add_features(train, self.columns, dict(features))

    @classmethod
    def list_candidates(cls, train: Table) -> list[Self]:
        return [
            *(cls(columns=(name,)) for name in list_string_columns(train)),
            *(cls(columns=(name,), ngrams=False) for name in list_code_columns(train)),
        ]
