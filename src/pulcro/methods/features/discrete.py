"""Discretized columns and the statistics of their contingency tables."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray
lazy from scipy.special import chdtrc

from pulcro.core.columns import Task
from pulcro.core.table import FloatArray, IntArray, Mask, Table, encode_categories, to_float_array
from pulcro.kernels.information import find_mdlp_cuts
from pulcro.methods.features.base import SIGNIFICANCE_LEVEL, is_high_cardinality
from pulcro.runtime.notices import emit_notice
from pulcro.runtime.parallel import map_chunks
from pulcro.runtime.workers import map_columns
lazy from pulcro.kernels.association import cross_tabulate

CodeArray = NDArray[np.int32]  # 0 is a missing value

MAX_CATEGORIES = 1000  # rarer categories share one code, to keep contingency tables small


@dataclass(frozen=True)
class AssociationStatistics:
    """Statistics of a reference column against others. Missing values reduce gain, as in C4.5."""

    # The gain and both entropies are in bits, on complete pairs, times the fraction of complete
    # pairs.
    gain: FloatArray
    reference_entropy: FloatArray
    entropy: FloatArray
    chi2: FloatArray
    row_count: FloatArray
    reference_category_count: FloatArray
    category_count: FloatArray

    @property
    def symmetrical_uncertainty(self) -> FloatArray:
        """Symmetrical uncertainty, from 0 to 1."""
        return safe_divide(2 * self.gain, self.reference_entropy + self.entropy)

    @property
    def cramers_v(self) -> FloatArray:
        min_count = np.minimum(self.reference_category_count, self.category_count)
        return np.sqrt(safe_divide(self.chi2, self.row_count * (min_count - 1)))

    def is_significant(self, alpha: float = SIGNIFICANCE_LEVEL) -> Mask:
        """Return a mask of the columns whose chi-squared p-value is below `alpha`."""
        dof = ((self.reference_category_count - 1) * (self.category_count - 1)).clip(1)
        return np.asarray(chdtrc(dof, self.chi2) < alpha)


def safe_divide(numerator: FloatArray, denominator: FloatArray) -> FloatArray:
    """Divide element-wise, returning 0 where `denominator` is not positive."""
    return np.asarray(
        np.divide(numerator, denominator, out=np.zeros_like(numerator), where=denominator > 0)
    )


def compute_association(
    column: CodeArray, other_columns: CodeArray, widths: IntArray | None = None
) -> AssociationStatistics:
    """Cross-tabulate `column` with each row of `other_columns`.

    `widths` holds the maximum code of each row, plus one.
    """
    sizes = other_columns.max(axis=1).astype(np.int64) + 1 if widths is None else widths
    reference_width, statistics = int(column.max()) + 1, np.empty((len(other_columns), 7))

    def tabulate_chunk(start: int, stop: int) -> None:
        table = np.empty(reference_width * sizes[start:stop].max(), np.int64)
        cross_tabulate(
            column,
            reference_width,
            other_columns[start:stop],
            sizes[start:],
            table,
            statistics[start:],
        )

    map_chunks(
        tabulate_chunk,
        len(other_columns),
        cost=len(column) + 5.0 * reference_width * sizes.max(initial=0),
    )
    statistics[:, :3] /= len(column)
    return AssociationStatistics(*statistics.T)


def to_category_codes(values: pl.Series) -> CodeArray:
    value_codes = encode_categories(values)
    if value_codes.max() >= MAX_CATEGORIES:
        frequency_order = np.argsort(-np.bincount(value_codes[value_codes >= 0]), kind="stable")
        value_codes = np.where(
            value_codes < 0, -1, np.argsort(frequency_order).clip(max=MAX_CATEGORIES)[value_codes]
        )
    return (value_codes + 1).astype(np.int32)


def discretize_target(train: Table) -> IntArray:
    """Return the class codes, or the quintile bins of a numeric target."""
    if train.task is Task.CLASSIFICATION:
        return train.classes[1]
    values = train.labels.cast(pl.Float64).to_numpy()
    edges = np.unique(np.quantile(values, [0.2, 0.4, 0.6, 0.8]))
    # If most rows have the maximum value, they must still get a bin of their own.
    edges[edges == values.max()] = np.nextafter(values.max(), -np.inf)
    return np.searchsorted(edges, values)


def is_identifier_like(train: Table, name: str) -> bool:
    """Return whether column `name` has high cardinality and no significant link to the target."""
    if not is_high_cardinality(train[name]):
        return False
    target = discretize_target(train).astype(np.int32) + 1
    if compute_association(target, to_category_codes(train[name])[None]).is_significant(0.001)[0]:
        return False
    emit_notice(
        f'"{name}" has few rows per category, like an identifier, and no significant relationship '
        "with the target. Feature selection treats it as uninformative."
    )
    return True


@dataclass(frozen=True, eq=False)
class DiscretizedTable:
    """A table with MDLP-binned numeric columns, and constant codes for identifier-like columns."""

    codes: CodeArray  # shape (columns, rows)
    target: CodeArray

    @classmethod
    def from_table(cls, train: Table, names: tuple[str, ...]) -> DiscretizedTable:
        def discretize_table() -> DiscretizedTable:
            classes = discretize_target(train)
            identifier_names = {name for name in names if is_identifier_like(train, name)}

            def encode_column(name: str) -> CodeArray:
                if name in identifier_names:
                    return np.ones(len(train), np.int32)
                if train[name].dtype.is_numeric():
                    return _discretize_column(train[name], classes)
                return to_category_codes(train[name])

            feature_codes = np.empty((len(names), len(train)), np.int32)
            codes_by_name = dict(zip(names, feature_codes, strict=True))
            map_columns(
                lambda name: np.copyto(codes_by_name[name], encode_column(name)), names, len(train)
            )
            return cls(feature_codes, classes.astype(np.int32) + 1)

        return train.get_cached(("discrete", names), discretize_table)

    @cached_property
    def widths(self) -> IntArray:
        return np.asarray(self.codes.max(axis=1), np.int64) + 1

    @cached_property
    def target_association(self) -> AssociationStatistics:
        return compute_association(self.target, self.codes, self.widths)

    def compute_column_association(self, index: int) -> AssociationStatistics:
        return compute_association(self.codes[index], self.codes, self.widths)


def _discretize_column(values: pl.Series, classes: IntArray) -> CodeArray:
    numbers = to_float_array(values)
    is_observed = ~np.isnan(numbers)
    rows = is_observed if values.has_nulls() else slice(None)
    cuts = find_mdlp_cuts(numbers[rows], classes[rows])
    bins: CodeArray = is_observed.astype(np.int32)
    if len(cuts) > 32:
        return (np.searchsorted(cuts, numbers).astype(np.int32) + 1) * bins
    for cut in cuts:  # faster than binary search, which mispredicts most branches
        bins += numbers > cut
    return bins
