"""Latent semantic analysis of character n-grams."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Self

import numpy as np
import polars as pl
from pydantic import Field
lazy from scipy.sparse import csr_array

from pulcro.core.costs import Cost
from pulcro.core.registry import register_method
from pulcro.core.steps import RandomizedStep
from pulcro.core.table import FloatArray, Table
from pulcro.methods.transform.construction import Encoder, EncoderStep, FittedEncoder
from pulcro.methods.transform.strings import (
    STRINGS,
    DistinctValues,
    build_ngram_matrix,
    list_string_columns,
    round_weights,
    select_buckets,
)
from pulcro.runtime.workers import map_columns

_MAX_FIT_ROWS = 10_000
_MAX_BUCKETS = 3000
_OVERSAMPLING = 6  # extra dimensions of the randomized SVD
_POWER_ITERATIONS = 3


@dataclass(frozen=True)
class NgramEncoder(Encoder):
    buckets: list[int]
    components: list[list[float]]  # each has a weight per bucket

    def describe_features(self) -> Iterable[tuple[str, str]]:
        for number in range(1, len(self.components) + 1):
            yield (
                f"ngrams_{number}",
                f'Component {number} of the character n-grams of "{self.column}". '
                "Similar texts have similar values.",
            )

    def compute_features(self, rows: Table) -> list[pl.Series]:
        weights = np.array(self.components).T
        return DistinctValues.from_column(rows, self.column).map_chunks(
            lambda strings: (build_ngram_matrix(strings)[:, self.buckets] @ weights).round(6)
        )


@register_method("transform.ngrams", approach="TextFeatures")
class NgramEncoding(RandomizedStep, EncoderStep[NgramEncoder]):
    """Replace text with the main components of its character n-grams (Deerwester et al. 1990).

    Texts that share words or spellings get similar values, so it also suits unseen values. It
    needs no target. Avoid it for arbitrary codes, whose characters mean nothing.

    >>> import polars as pl
    >>> from pulcro import steps
    >>> X = pl.DataFrame({"plant": ["red rose", "white rose", "wild rose"] * 3})
    >>> steps.TransformNgrams(components=2).fit_transform(X).columns
    ['plant_ngrams_1', 'plant_ngrams_2']
    """

    accepted_kinds = STRINGS
    cost = Cost(2000)

    components: Annotated[
        int, Field(ge=1, le=100, description="Maximum number of new columns per source column")
    ] = 8

    def fit(self, train: Table) -> list[FittedEncoder[NgramEncoder]]:
        encoders = map_columns(partial(self._fit_encoder, train), self.columns, len(train))
        return self.bind_encoders(train, encoders.values())

    def _fit_encoder(self, train: Table, name: str) -> NgramEncoder:
        values = DistinctValues.from_sample(train, name, _MAX_FIT_ROWS)
        matrix = build_ngram_matrix(values.strings)
        buckets = select_buckets(matrix, values.counts, _MAX_BUCKETS)
        weighted_matrix = csr_array(matrix[:, buckets].multiply(np.sqrt(values.counts)[:, None]))
        components = compute_singular_vectors(weighted_matrix, self.components, self.make_rng())
        return NgramEncoder(name, buckets.tolist(), round_weights(components))

    @classmethod
    def list_candidates(cls, train: Table) -> list[Self]:
        return [cls(columns=(name,)) for name in list_string_columns(train)]


def compute_singular_vectors(
    matrix: csr_array, max_count: int, rng: np.random.Generator
) -> FloatArray:
    """Return the leading right singular vectors as columns (Halko, Martinsson & Tropp 2011).

    Vectors whose singular value is zero are omitted.
    """
    basis = rng.standard_normal((matrix.shape[1], max_count + _OVERSAMPLING))
    if not matrix.nnz:
        return basis[:, :0]
    for _ in range(_POWER_ITERATIONS):
        basis = np.linalg.qr(matrix.T @ (matrix @ basis)).Q
    _, singular_values, rotation = np.linalg.svd(matrix @ basis, full_matrices=False)
    vectors = basis @ rotation[singular_values > 1e-6 * singular_values[0]][:max_count].T
    # The sign of a singular vector is arbitrary, so make its largest entry positive.
    return np.asarray(vectors * np.sign(vectors[np.abs(vectors).argmax(axis=0)].diagonal()))
