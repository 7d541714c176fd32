"""The samples that the screens read, and the screens that need the source table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from pulcro.core import splits
from pulcro.core.table import Table
from pulcro.diagnosis.leaks import sample_labeled_rows
from pulcro.diagnosis.leaks.number_formats import screen_number_formats
from pulcro.diagnosis.leaks.suspect import Suspect
from pulcro.diagnosis.leaks.target_shift import screen_target_shifts

SAMPLE_SIZE = 2_000
_MIN_ROWS = 40


@dataclass(frozen=True)
class SourceSuspects:
    sample: Table
    formats: Sequence[Suspect]
    shifts: Sequence[Suspect]


def screen_source(table: Table, cells: Mapping[str, pl.Series]) -> SourceSuspects | None:
    """Screen what the training rows do not show: the `cells` as typed, and the latest rows."""
    if (sample := draw_sample(table, is_independent=True)) is None:
        return None
    formats, shifts = screen_number_formats(sample, cells), screen_target_shifts(sample)
    return SourceSuspects(sample, formats, shifts) if formats or shifts else None


def draw_sample(table: Table, *, is_independent: bool) -> Table | None:
    """Sample the labeled rows, or return None if they are too few.

    If `is_independent`, duplicates and the rows of one entity give one row, as one observation.
    """
    if table.target is None or table.labels.count() < _MIN_ROWS:
        return None
    sample = table.take(sample_labeled_rows(table, SAMPLE_SIZE))
    if is_independent and not splits.is_temporal(sample):
        order = np.random.default_rng(0).permutation(len(sample))
        first_indices = np.unique(splits.get_split_groups(sample)[order], return_index=True)[1]
        sample = sample.take(np.sort(order[first_indices]))
    return sample if len(sample) >= _MIN_ROWS and sample.labels.n_unique() > 1 else None
