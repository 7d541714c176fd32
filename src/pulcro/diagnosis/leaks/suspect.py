"""The result types of the screens, whose findings a model must confirm."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from pulcro.core.columns import Task
from pulcro.core.table import Mask, Table, to_float_array, to_strings


@dataclass(frozen=True)
class Suspect:
    """Information that may leak the target: `columns`, and `derived_features` of them."""

    columns: tuple[str, ...]
    reason: str
    strength: float  # from 0 to 1, to rank the suspects of one screen
    # Features that expose the information to a model, such as a number's format.
    derived_features: Mapping[str, pl.Series] = field(default_factory=dict)


class DominantColumn(Suspect):
    """A column that predicts far better than any other, followed by any that do as well."""


@dataclass(frozen=True, kw_only=True)
class PureValue(Suspect):
    rows: Mask  # the rows that have the value
    class_rows: Mask  # all rows of their class


@dataclass(frozen=True, kw_only=True)
class TargetShift(Suspect):
    later_rows: Mask
    is_decisive: bool  # whether it matters even if the features explain it


def describe_target(table: Table, rows: Mask, reference_rows: Mask) -> tuple[str, str]:
    """Describe the target in `rows` and in `reference_rows`, by the class that differs most."""
    if table.task is Task.REGRESSION:
        values = to_float_array(table.labels)
        first, second = (np.nanmedian(values[mask]) for mask in (rows, reference_rows))
        return f'the median of "{table.target}" is {first:g}', f"{second:g}"
    classes, codes = table.classes
    shares, reference_shares = (
        np.bincount(codes[mask], minlength=len(classes)) / mask.sum()
        for mask in (rows, reference_rows)
    )
    code = int(np.argmax(np.abs(shares - reference_shares)))
    return (
        f'the share of class "{to_strings(classes)[code]}" is {shares[code]:.0%}',
        f"{reference_shares[code]:.0%}",
    )
