from collections import Counter
from itertools import combinations, combinations_with_replacement
from math import comb, isfinite, prod
from typing import Annotated

import numpy as np
import polars as pl
from pydantic import Field

from pulcro.algorithms.optional_columns import get_column_or_nulls
from pulcro.core.columns import NUMBERS
from pulcro.core.costs import Cost
from pulcro.core.registry import register_method
from pulcro.core.steps import ColumnStep
from pulcro.core.table import Table, to_float_array
from pulcro.errors import PulcroError, format_names
from pulcro.methods.transform.base import NameAllocator, check_column_limit
from pulcro.runtime.workers import map_columns

Products = dict[str, Annotated[list[str], Field(min_length=2)]]  # each new column's factors


@register_method("transform.polynomial", approach="Construction")
class PolynomialExpansion(ColumnStep[Products]):
    """Add polynomial features: powers and products of the numeric columns (Herrera).

    A product is missing if any factor is. Avoid it on more than a few columns: the number of
    products grows with the column count to the power of `degree`. Tree models find interactions
    themselves.

    >>> import polars as pl
    >>> from pulcro import steps
    >>> X = pl.DataFrame({"a": [2, 3], "b": [5, 7]})
    >>> steps.TransformPolynomial().fit_transform(X).row(0, named=True)
    {'a': 2, 'b': 5, 'a^2': 4.0, 'a*b': 10.0, 'b^2': 25.0}
    """

    accepted_kinds = NUMBERS
    cost = Cost(4, column_exponent=2)

    degree: Annotated[int, Field(ge=2, le=10, description="Maximum factors in a product")] = 2
    powers: Annotated[bool, Field(description="Also multiply a column by itself")] = True
    most_columns: Annotated[
        int, Field(ge=1, le=100_000, description="Maximum number of new columns")
    ] = 1000

    def _count_products(self, column_count: int) -> int:
        sizes = range(2, self.degree + 1)
        return sum(comb(column_count + (size - 1) * self.powers, size) for size in sizes)

    def estimate_seconds(self, row_count: float, column_count: int) -> float:
        return (
            2
            * self.cost.estimate_seconds(row_count, 1)
            * min(self._count_products(column_count), self.most_columns)
        )

    def fit(self, train: Table) -> Products:
        observed_names = [name for name in self.columns if train[name].count()]
        count = self._count_products(len(observed_names))
        check_column_limit(self.key, count, self.most_columns, len(train), 'lower "degree"')
        combine = combinations_with_replacement if self.powers else combinations
        products = [
            list(combination)
            for size in range(2, self.degree + 1)
            for combination in combine(observed_names, size)
        ]
        max_magnitudes = {
            name: float(np.nanmax(abs(train.to_matrix([name])))) for name in observed_names
        }
        for factors in products:
            if not isfinite(prod(max_magnitudes[name] for name in factors)):
                raise PulcroError(
                    f"{self.key} cannot multiply {format_names(factors)}: the product is too "
                    "large for a number. Put transform.zscore before it."
                )
        allocator = NameAllocator(train)
        return {
            allocator.allocate_name(_format_product_name(factors)): factors for factors in products
        }

    def transform(self, products: Products, rows: Table, /) -> Table:
        factor_names = dict.fromkeys(name for factors in products.values() for name in factors)
        cells = {
            name: to_float_array(get_column_or_nulls(rows, name, pl.Float64))
            for name in factor_names
        }

        def compute_product(name: str) -> pl.Series:
            first, *others = (cells[factor] for factor in products[name])
            with np.errstate(over="ignore", invalid="ignore"):
                products_array = np.asarray(prod(others, start=first))
            if (is_finite := np.isfinite(products_array)).all():
                return pl.Series(products_array)
            return pl.Series(np.where(is_finite, products_array, np.nan), nan_to_null=True)

        return rows.with_values(map_columns(compute_product, products, len(rows)))

    def get_source_columns(self, products: Products, /) -> Products:
        return products

    def explain_change(self, products: Products, name: str, rows: Table, /) -> str:
        return f"The product of {format_names(products[name], max_count=self.degree)}."


def _format_product_name(factors: list[str]) -> str:
    return "*".join(name + f"^{power}" * (power > 1) for name, power in Counter(factors).items())
