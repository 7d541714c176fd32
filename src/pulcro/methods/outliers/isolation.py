from typing import Annotated

import numpy as np
from pydantic import Field

from pulcro.core.costs import Cost
from pulcro.core.registry import register_method
from pulcro.core.steps import RandomizedStep
from pulcro.core.table import FloatArray, Table
from pulcro.methods.outliers.base import IqrMultiplier, ThresholdDetector
from pulcro.methods.outliers.fences import compute_tukey_fences
from pulcro.neighbors import search
from pulcro.runtime.parallel import map_chunks
lazy from pulcro.kernels.isolation import IsolationTrees, compute_average_path_lengths

_AVERAGE_SCORE = 0.5  # the score of a row with the average path length


@register_method("outliers.isolation_forest", approach="Isolation")
class IsolationForest(ThresholdDetector, RandomizedStep):
    """Drop outliers that an isolation forest separates in few splits (Liu, Ting & Zhou 2008).

    It accepts missing values, needs no scaling, and is the fastest detector on large tables. Avoid
    it if a row is anomalous in only one of many columns, or only in its combination of ordinary
    values.

    >>> from pulcro import examples, steps
    >>> X, y = examples.plants()
    >>> X[0, "stem"], X[0, "root"] = 200, 90
    >>> steps.OutliersIsolationForest().fit_resample(X, y)[0]["root"].max() < 30
    True
    """

    cost = Cost(900, column_exponent=0)
    score_description = "A few random splits isolate it from all other rows."

    trees: Annotated[int, Field(ge=1, le=2000, description="Trees in the forest")] = 100
    sample: Annotated[int, Field(ge=2, le=4096, description="Rows sampled per tree")] = 256
    reach: IqrMultiplier = 1.5

    def estimate_seconds(self, row_count: float, column_count: int) -> float:
        return super().estimate_seconds(row_count, column_count) * self.trees / 100

    def get_skip_limit(self) -> int:
        return 4

    def score_rows(self, train: Table) -> FloatArray:
        points = search.make_points(train, self.columns, scale=False)
        matrix, sample_size = points.to_matrix(), min(self.sample, len(train))
        forest = IsolationTrees.fit(
            matrix, points.numbers.shape[1], self.trees, sample_size, self.make_rng()
        )
        path_lengths = map_chunks(
            lambda start, stop: forest.sum_path_lengths(matrix[start:stop]),
            len(train),
            12 * self.trees,
        )
        mean_lengths = np.concatenate(path_lengths) / self.trees
        return np.asarray(
            2 ** -(mean_lengths / compute_average_path_lengths(sample_size)[sample_size])
        )

    def suggest_threshold(self, train: Table, scores: FloatArray) -> float:
        return max(compute_tukey_fences(scores, self.reach)[1], _AVERAGE_SCORE)
