"""Tests of the saturation filter against a reference that uses sets and exact fractions."""

from collections import Counter
from fractions import Fraction
from itertools import pairwise, product

import numpy as np
import polars as pl
import pytest
from samples import to_table

from pulcro.methods.labels.saturation import SaturationFilter


def iterate_literals(columns, is_positive):
    """Yield the set of rows for which each literal is true."""
    rows = set(range(len(is_positive)))
    for column in columns:
        values = sorted(set(column))
        if isinstance(values[0], str):
            equal_rows = [{row for row in rows if column[row] == value} for value in values]
            yield from [*equal_rows, *(rows - row_set for row_set in equal_rows)]
            continue
        for low, high in pairwise(values):
            if len({is_positive[row] for row in rows if column[row] in (low, high)}) == 2:
                lower_rows = {row for row in rows if column[row] <= low}
                yield from (lower_rows, rows - lower_rows)


def reference_filter(columns, is_positive, threshold):
    literal_rows, dropped_rows = list(iterate_literals(columns, is_positive)), set()
    while True:
        remaining = [row for row in range(len(is_positive)) if row not in dropped_rows]
        pairs = [
            (p, n)
            for p, n in product(remaining, remaining)
            if is_positive[p] and not is_positive[n]
        ]
        covers = [
            {(p, n) for p, n in pairs if p in true_rows and n not in true_rows}
            for true_rows in literal_rows
        ]
        counts = Counter(pair for cover in covers for pair in cover)
        open_pairs, selected = set(counts), []
        while open_pairs:
            heaviest_pair = min(open_pairs, key=lambda pair: (counts[pair], pair))
            candidates = [cover for cover in covers if heaviest_pair in cover]
            gains = [
                sum(Fraction(1, counts[p]) for p in cover & open_pairs) for cover in candidates
            ]
            selected.append(candidates[gains.index(max(gains))])
            open_pairs -= selected[-1]

        def find_exclusive_pairs(cover):
            return cover.difference(*(other for other in selected if other is not cover))  # noqa: B023

        for cover in list(selected):
            if not find_exclusive_pairs(cover):
                selected.remove(cover)
        weights = Counter()
        for cover in selected:
            for side in map(set, zip(*find_exclusive_pairs(cover), strict=True)):
                weights.update(dict.fromkeys(side, Fraction(1, len(side))))
        if not weights or max(weights.values()) <= threshold:
            return dropped_rows
        dropped_rows.add(max(sorted(weights), key=weights.get))


def propose_drop(columns, y, **parameters):
    named_columns = {f"x{index}": column for index, column in enumerate(columns)}
    table = to_table(pl.DataFrame(named_columns | {"y": y}), "y")
    return SaturationFilter(columns=tuple(named_columns), **parameters).propose_edits(table).drop


@pytest.mark.parametrize("seed", range(4))
def test_drops_match_reference(seed):
    rng, classes = np.random.default_rng(seed), 2 + seed % 2
    y = np.arange(27) % classes
    columns = [
        rng.normal(y, 0.8).tolist(),
        (rng.normal(y, 1).round() + 0.5).tolist(),
        rng.choice(list("pqr"), 27).tolist(),
    ]
    sides = [y == label for label in ([1] if classes == 2 else range(3))]
    expected = set().union(*(reference_filter(columns, side, 0.75) for side in sides))
    assert expected
    assert set(propose_drop(columns, y, threshold=0.75).rows) == expected


@pytest.mark.parametrize(("size", "expected"), [(50, []), (51, []), (100, []), (101, [0])])
def test_threshold_decreases_with_minority_size(size, expected):
    """A mislabeled row at the end of the range needs one test, so its weight is at most about 1."""
    y = np.array([1] + [0] * size + [1] * size)
    flagged_rows = propose_drop([np.arange(len(y)) + 0.5], y).rows.tolist()
    assert flagged_rows == expected


def test_contradictions_are_dropped_first():
    x, y = [*np.arange(12) + 0.5, 2.5, 2.5, 9.5], [0] * 6 + [1] * 6 + [0, 1, 0]
    drop = propose_drop([x], y)
    assert drop.rows.tolist() == [9, 13, 14]
    assert drop.reason.str.contains("these same features").all()
