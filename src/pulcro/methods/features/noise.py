"""Unsupervised removal of columns that cannot hold cluster structure."""

import numpy as np
import polars as pl

from pulcro.core.costs import Cost
from pulcro.core.registry import register_method
from pulcro.core.table import FloatArray, Table, drop_missing, to_float_array
from pulcro.methods.features.base import SIGNIFICANCE_LEVEL, FeatureSelector
from pulcro.methods.features.discrete import CodeArray, compute_association, to_category_codes

_MAX_ROWS = 2000  # with more, any two real columns would test as dependent
_BIN_COUNT = 4
_MAX_HISTOGRAM_BINS = 12
_MIN_VALLEY_DEPTH = 3  # standard deviations of a difference of Poisson counts


@register_method("features.noise", approach="NoiseFilter")
class NoiseFilter(FeatureSelector):
    """Drop the columns that have one mode and are independent of all others (ours).

    Clusters show as dependence between columns, or as several modes in one. A column with neither
    only adds noise to distances. Its score is its strongest association, as Cramér's V. Avoid it
    with a target, which such a column may well predict.

    >>> from pulcro import examples, steps
    >>> X, _ = examples.plants()
    >>> steps.FeaturesNoise().fit_transform(X).columns
    ['stem', 'stem_inches', 'root']
    """

    tasks = frozenset()
    cost = Cost(2, column_exponent=2, max_rows=_MAX_ROWS)
    reason_template = (
        "It has no significant association with another column (at most {:.2f} out of 1), and no "
        "separate groups of values."
    )

    def select_features(self, train: Table) -> tuple[FloatArray, list[int]]:
        sample = train.select(self.columns).sample_rows(_MAX_ROWS, np.random.default_rng(0))
        codes = np.array([_discretize_values(sample[name]) for name in self.columns])
        widths, scores, indices = codes.max(axis=1).astype(np.int64) + 1, np.zeros(len(codes)), []
        for index, name in enumerate(self.columns):
            association = compute_association(codes[index], codes, widths)
            is_other = np.arange(len(codes)) != index
            scores[index] = association.cramers_v[is_other].max(initial=0)
            is_dependent = association.is_significant(SIGNIFICANCE_LEVEL / len(codes))[is_other]
            if is_dependent.any() or _is_multimodal(sample[name]):
                indices.append(index)
        return scores, indices


def _discretize_values(values: pl.Series) -> CodeArray:
    if values.dtype.is_numeric() and values.n_unique() > _BIN_COUNT:
        values = (
            values.cast(pl.Float64).rank("min").cast(pl.Int64) * _BIN_COUNT // (len(values) + 1)
        )
    return to_category_codes(values)


def _is_multimodal(values: pl.Series) -> bool:
    """Return whether the histogram of `values` has a significant valley between two peaks."""
    if not (values.dtype.is_numeric() and values.count()):
        return False
    numbers = to_float_array(drop_missing(values))
    numbers = numbers / (np.abs(numbers).max() or 1)  # so that their range is finite
    offsets = (numbers - numbers.min()) / (np.ptp(numbers) or 1)
    counts = np.histogram(offsets, min(_MAX_HISTOGRAM_BINS, len(np.unique(offsets))))[0]
    peaks = np.minimum(np.maximum.accumulate(counts), np.maximum.accumulate(counts[::-1])[::-1])
    return bool((peaks - counts > _MIN_VALLEY_DEPTH * np.sqrt(peaks + counts)).any())
