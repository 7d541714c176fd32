"""A benchmark case of `methods.py`: a method, its peer implementations and their input table."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class MethodCase:
    key: str
    # By name. Each takes X and y, and performs the whole operation.
    peers: dict[str, Callable]
    row_counts: tuple[int, int] = (2_000, 100_000)
    # Parameters of pulcro's method, chosen to match the peers' settings.
    parameters: dict = field(default_factory=dict)
    # Whether the method calls the peer's code. The target is then an overhead below 20%.
    wraps_peer: bool = False
    numeric_count: int = 12
    categorical_count: int = 0
    date_count: int = 0
    missing_fraction: float = 0.0
    is_regression: bool = False

    def make_table(self, row_count, seed):
        """Return X and y: correlated features on different scales, drawn from eight clusters.

        For classification, 20% of the rows are in class 1.
        """
        rng = np.random.default_rng([seed, row_count])
        latent = rng.normal(size=(8, 4))[rng.integers(8, size=row_count)] * 1.5
        latent += rng.normal(size=(row_count, 4))
        column_count = self.numeric_count + self.categorical_count
        values = latent @ rng.normal(size=(4, column_count)) + rng.normal(
            0, 0.4, (row_count, column_count)
        )
        signal = latent[:, 0] + np.sin(latent[:, 1]) * latent[:, 2] + rng.normal(0, 0.7, row_count)
        X = pd.DataFrame(
            (values * rng.lognormal(0, 1, column_count)).round(4),
            columns=[f"x{i}" for i in range(column_count)],
        )
        for name in X.columns[self.numeric_count :]:
            X[name] = pd.qcut(X[name], 6, labels=list("abcdef")).astype(str)
        for i in range(self.date_count):
            X[f"day{i}"] = np.datetime64("2020-01-01") + rng.integers(1500, size=row_count)
        if self.missing_fraction:
            X = X.mask(rng.random(X.shape) < self.missing_fraction)
        y = signal if self.is_regression else (signal > np.quantile(signal, 0.8)).astype(int)
        return X.copy(), pd.Series(y)
