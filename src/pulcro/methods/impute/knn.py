from dataclasses import dataclass
from typing import Annotated

import numpy as np
import polars as pl
from pydantic import Field

from pulcro.algorithms.optional_columns import get_column_or_nulls
from pulcro.core.costs import Cost
from pulcro.core.registry import register_method
from pulcro.core.steps import RandomizedStep
from pulcro.core.stored_names import stored_as
from pulcro.core.table import FloatArray, Table, drop_missing, encode_categories, list_categories
from pulcro.kernels.voting import find_majority
from pulcro.methods.impute.base import Imputer, fill_missing
from pulcro.methods.impute.simple import ImputedValues
from pulcro.neighbors.search import Points, find_donors


@dataclass(frozen=True)
class KnnState:
    numbers: dict[str, list[float | None]]
    categories: dict[str, list[str | None]]
    integer_columns: Annotated[list[str], stored_as("whole")]
    fallbacks: ImputedValues  # for a row that shares no column with any donor


@register_method("impute.knn", approach="HotDeck")
class KnnImputer(RandomizedStep, Imputer[KnnState]):
    """Impute with the mean or mode of the k nearest neighbors (Troyanskaya 2001).

    Only rows in which the column is observed are neighbors. The recipe stores training rows: avoid
    it if the recipe will be shared and they are private.

    >>> import polars as pl
    >>> from pulcro import steps
    >>> X = pl.DataFrame({"stem": [10, 12, 40, 11], "root": [4, 6, 20, None]})
    >>> steps.ImputeKnn(k=2).fit_transform(X)["root"].to_list()
    [4, 6, 20, 5]
    """

    stores_rows = True
    cost = Cost(0.2, row_exponent=2)  # each incomplete row is compared with each donor
    faster_method = "impute.best"

    k: Annotated[int, Field(ge=1, le=1000, description="Number of neighbors")] = 5
    scale: Annotated[bool, Field(description="Divide each numeric column by its range")] = True
    most_donors: Annotated[
        int, Field(ge=1, description="Training rows to keep as donors; a sample if there are more")
    ] = 20_000

    def estimate_seconds(self, row_count: float, column_count: int) -> float:
        return self.cost.estimate_seconds(row_count, column_count) * min(
            self.most_donors / max(row_count, 1), 1
        )

    def fit(self, train: Table) -> KnnState:
        names = [name for name in self.columns if train[name].count()]
        pool = train.select(names).sample_rows(self.most_donors, self.make_rng())
        numeric_names = [name for name in names if train[name].dtype.is_numeric()]
        return KnnState(
            numbers={name: pool[name].cast(pl.Float64).to_list() for name in numeric_names},
            categories={name: pool[name].to_list() for name in names if name not in numeric_names},
            integer_columns=[name for name in numeric_names if self.should_round(train[name])],
            fallbacks={name: self.compute_median_or_mode(train[name]) for name in names},
        )

    def transform(self, pool: KnnState, rows: Table, /) -> Table:
        incomplete_rows = np.flatnonzero(
            rows.count_missing(name for name in pool.fallbacks if name in rows.columns)
        )
        if not len(incomplete_rows):
            return rows
        numbers = {name: pl.Series(cells, dtype=pl.Float64) for name, cells in pool.numbers.items()}
        texts = {name: pl.Series(cells, dtype=pl.String) for name, cells in pool.categories.items()}
        categories = {name: list_categories(values) for name, values in texts.items()}
        ranges = {
            name: _compute_range(values) if self.scale else 1.0 for name, values in numbers.items()
        }

        def build_points(values: dict[str, pl.Series]) -> Points:
            row_count = len(next(iter(values.values())))
            scaled = [values[name].cast(pl.Float64).to_numpy() / ranges[name] for name in numbers]
            # An unseen category is not missing: it gets a code that no donor has.
            category_codes = [
                np.where(
                    values[name].is_null(),
                    -1,
                    encode_categories(values[name], column_categories)
                    % (len(column_categories) + 1),
                )
                for name, column_categories in categories.items()
            ]
            return Points(
                np.reshape(scaled, (-1, row_count)).T,
                np.reshape(category_codes, (-1, row_count)).T.astype(int),
            )

        donor_points = build_points(numbers | texts)
        dtypes = dict.fromkeys(numbers, pl.Float64) | dict.fromkeys(texts, pl.String)
        query_points = build_points(
            {
                name: get_column_or_nulls(rows, name, dtype).gather(incomplete_rows)
                for name, dtype in dtypes.items()
            }
        )
        cell_rows, cell_columns, neighbor_indices = find_donors(donor_points, query_points, self.k)
        imputed_values = {}
        for index, name in enumerate(numbers | texts):
            cells = (cell_columns == index) & (neighbor_indices[:, 0] >= 0)
            if not cells.any():
                continue
            neighbors = neighbor_indices[cells]
            if name in numbers:
                means = _compute_row_means(
                    np.where(neighbors >= 0, numbers[name].to_numpy()[neighbors], np.nan)
                )
                predictions = pl.Series(means.round() if name in pool.integer_columns else means)
            else:
                neighbor_codes = np.where(
                    neighbors >= 0, donor_points.codes[neighbors, index - len(numbers)], -1
                )
                predictions = categories[name].gather(find_majority(neighbor_codes)[0])
            imputed_values[name] = predictions.clear(len(rows)).scatter(
                incomplete_rows[cell_rows[cells]], predictions
            )
        return fill_missing(fill_missing(rows, imputed_values), pool.fallbacks)

    def explain_change(self, pool: KnnState, name: str, rows: Table, /) -> str:
        return f"Filled from the {self.k} most similar training rows."


def _compute_range(values: pl.Series) -> float:
    """Return the range of `values`; infinity if constant, so that it adds no distance."""
    observed = drop_missing(values).to_numpy()
    return float(np.ptp(observed) if len(observed) else 0) or np.inf


def _compute_row_means(values: FloatArray) -> FloatArray:
    """Return the row means of `values`, clipped to each row's range against rounding."""
    contributions = values / np.isfinite(values).sum(axis=1, keepdims=True)
    lowest, highest = np.nanmin(values, axis=1), np.nanmax(values, axis=1)
    return np.asarray(np.nansum(contributions, axis=1).clip(lowest, highest))
