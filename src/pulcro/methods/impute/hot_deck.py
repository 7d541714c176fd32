from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np
import polars as pl
from pydantic import Field

from pulcro.core.costs import Cost
from pulcro.core.registry import register_method
from pulcro.core.steps import RandomizedStep
from pulcro.core.stored_names import stored_as
from pulcro.core.table import IntArray, Table, encode_categories, list_categories, to_strings
from pulcro.errors import PulcroError, suggest_name
from pulcro.methods.impute.base import Imputer, fill_missing
from pulcro.methods.impute.row_random import draw_row_uniforms
from pulcro.runtime.parallel import map_chunks
lazy from pulcro.kernels.hot_deck import draw_donors, to_bitsets


@dataclass(frozen=True)
class DonorPool:
    """The donor rows, sorted by group. Those in no group come last."""

    cells: dict[str, list[int | None] | list[float | None] | list[str | None]]
    # the number of donors in each group
    group_sizes: Annotated[dict[str, int], stored_as("groups")]
    # the columns that determine a row's random draw
    hash_columns: Annotated[list[str], stored_as("keys")]

    def __post_init__(self) -> None:
        sizes = self.group_sizes.values()
        has_unequal_lengths = any(len(cells) != self.size for cells in self.cells.values())
        if has_unequal_lengths or min(sizes, default=0) < 0 or sum(sizes) > self.size:
            raise ValueError("a hot deck's donors are incomplete")

    @property
    def size(self) -> int:
        return max(map(len, self.cells.values()), default=0)

    @cached_property
    def series(self) -> dict[str, pl.Series]:
        return {name: pl.Series(cells) for name, cells in self.cells.items()}

    def get_donor_ranges(self, groups: pl.Series) -> IntArray:
        """Return the start and stop of each row's donors. An unseen group has an empty range."""
        bounds = np.cumsum([0, *self.group_sizes.values()])
        ranges = np.column_stack([bounds, np.append(bounds[1:], bounds[-1])])
        return ranges[
            encode_categories(
                to_strings(groups), pl.Series(list(self.group_sizes), dtype=pl.String)
            )
        ]


@register_method("impute.hot_deck", approach="HotDeck")
class HotDeckImputer(RandomizedStep, Imputer[DonorPool]):
    """Impute all of a row's missing values from one random training row (Andridge & Little 2010).

    Imputed values are observed values, and preserve the columns' variance. If no donor has all the
    missing columns, several are used; if the row's group has no donor for a column, any donor is
    used. Equal rows get the same donor. Avoid it where each value should be accurate, or if the
    recipe will be shared and the training rows are private.

    >>> import polars as pl
    >>> from pulcro import steps
    >>> X = pl.DataFrame({"site": list("aabb"), "depth": [1.5, None, 9.5, None]})
    >>> steps.ImputeHotDeck(within="site").fit_transform(X)["depth"].to_list()
    [1.5, 1.5, 9.5, 9.5]
    """

    stores_rows = True
    cost = Cost(80)

    within: Annotated[
        str | None, Field(description="Take donors that share the row's value in this column")
    ] = None
    most_donors: Annotated[
        int, Field(ge=1, description="Training rows to keep as donors; a sample if there are more")
    ] = 5_000

    def fit(self, train: Table) -> DonorPool:
        names = [name for name in self.columns if train[name].null_count() < len(train)]
        if not names:
            return DonorPool({}, {}, [])
        groups = self._get_group_labels(train)
        group_names = list_categories(groups)
        group_indices = encode_categories(groups, group_names) % (len(group_names) + 1)
        donor_indices = self._sample_donors(train, names, group_indices)
        donor_indices = donor_indices[np.argsort(group_indices[donor_indices], kind="stable")]
        donor_rows = train.select(names).take(donor_indices)
        sizes = np.bincount(group_indices[donor_indices], minlength=len(group_names)).tolist()
        return DonorPool(
            {name: donor_rows[name].to_list() for name in names},
            {group: size for group, size in zip(group_names, sizes, strict=False) if size},
            train.get_feature_names(self.accepted_kinds),
        )

    def _get_group_labels(self, train: Table) -> pl.Series:
        if self.within is None:
            return pl.Series(dtype=pl.String).clear(len(train))
        if self.within == train.target:
            raise PulcroError(
                f'{self.key} cannot draw within the target "{self.within}", which new rows lack. '
                "Name another column, or use impute.class_mean."
            )
        if self.within not in train.columns:
            raise PulcroError(
                f'{self.key} draws within "{self.within}", which the table does not have at '
                f"that point. {suggest_name(self.within, train.columns)}"
            )
        return to_strings(train[self.within])

    def _sample_donors(self, train: Table, names: list[str], groups: IntArray) -> IntArray:
        """Sample donors round-robin from `groups`, with observed values for each of `names`."""
        if len(train) <= self.most_donors:
            return np.arange(len(train))
        order = self.make_rng().permutation(len(train))
        if self.within is not None:
            shuffled = pl.DataFrame({"group": groups[order]})
            group_ranks = shuffled.select(pl.int_range(pl.len()).over("group")).to_series()
            order = order[np.argsort(group_ranks.to_numpy(), kind="stable")]
        donor_indices = order[: self.most_donors]
        for name in names:
            if train[name].has_nulls() and not train[name][donor_indices].count():
                observed_rows = order[train[name].is_not_null().to_numpy()[order]]
                donor_indices = np.append(
                    donor_indices, observed_rows[: -(-self.most_donors // len(names))]
                )
        return donor_indices

    def transform(self, pool: DonorPool, rows: Table, /) -> Table:
        names = [name for name in pool.cells if name in rows.columns and rows[name].has_nulls()]
        if not names:
            return rows
        observed_bits = to_bitsets(
            np.array([pool.series[name].is_not_null().to_numpy() for name in names])
        )
        needs_value = np.column_stack([rows[name].is_null().to_numpy() for name in names])
        uniforms = draw_row_uniforms(
            rows, pool.hash_columns, int(self.make_rng().integers(2**63)), 1
        ).ravel()

        def draw_in_ranges(spans: IntArray) -> IntArray:
            def draw_chunk(start: int, stop: int) -> IntArray:
                chunk = slice(start, stop)
                return draw_donors(observed_bits, spans[chunk], uniforms[chunk], needs_value[chunk])

            return np.concatenate(map_chunks(draw_chunk, len(rows), cost=observed_bits.size))

        donor_indices = np.full(needs_value.shape, -1)
        if self.within is not None and self.within in rows.columns:
            donor_indices = draw_in_ranges(pool.get_donor_ranges(rows[self.within]))
            needs_value &= donor_indices < 0
        donor_indices = np.maximum(
            donor_indices, draw_in_ranges(np.tile([0, pool.size], (len(rows), 1)))
        )
        return fill_missing(
            rows,
            {name: pool.series[name].gather(donor_indices[:, j]) for j, name in enumerate(names)},
        )

    def explain_change(self, pool: DonorPool, name: str, rows: Table, /) -> str:
        group_text = f', of the same "{self.within}" if one had a value' if self.within else ""
        return f"Copied from a random training row{group_text}."
