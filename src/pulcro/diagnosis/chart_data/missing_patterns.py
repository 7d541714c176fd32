"""Missing-value patterns: which columns are missing together."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from pulcro.core.findings import IssueKind
from pulcro.core.table import Mask, Table

MAX_COLUMNS = 10
MAX_PATTERNS = 8


def compute_missing_masks(
    repaired_table: Table, repair_log: pl.DataFrame, missing_counts: Mapping[str, int]
) -> dict[str, Mask]:
    """Return the missing-value mask of each incomplete column, by descending missing count."""
    names = sorted(
        (name for name in missing_counts if missing_counts[name]),
        key=lambda name: -missing_counts[name],
    )
    masks = {name: repaired_table[name].is_null().to_numpy(writable=True) for name in names}
    nulled_cells = repair_log.filter(
        pl.col("after").is_null(), pl.col("kind") != IssueKind.DISGUISED
    )
    for (name,), records in nulled_cells.group_by("column"):
        if name in masks:
            masks[name][records["row"].to_numpy()] = False
    return masks


def count_missing_patterns(masks: Mapping[str, Mask]) -> Counter[int]:
    """Count the rows by bit pattern. Bit i is `masks[i]`; the last bit is any later column."""
    if not masks:
        return Counter()
    codes = np.zeros(len(next(iter(masks.values()))), np.uint16)
    for index, mask in enumerate(masks.values()):
        codes |= mask.astype(np.uint16) << min(index, MAX_COLUMNS)
    return Counter({code: count for code, count in enumerate(np.bincount(codes).tolist()) if count})


def describe_missing_patterns(
    patterns: Counter[int], missing_counts: Mapping[str, int]
) -> dict[str, Any] | None:
    """Return the most frequent patterns among the columns with the most missing values.

    >>> masks = {"a": np.array([1, 1, 1, 0], bool), "b": np.array([1, 1, 0, 0], bool)}
    >>> chart = describe_missing_patterns(count_missing_patterns(masks), {"a": 3, "b": 2})
    >>> chart["complete_rows"], chart["patterns"][0]
    (1, {'missing': [True, True], 'rows': 2})
    """
    if not patterns:
        return None
    names = [name for name, count in Counter(missing_counts).most_common() if count]
    shown_names = names[:MAX_COLUMNS]
    counts: Counter[int] = Counter()
    for code, count in patterns.items():
        counts[code % (1 << MAX_COLUMNS)] += count
    codes = sorted(counts, key=lambda code: (-counts[code], code))
    return {
        "columns": shown_names,
        "other_columns": len(names) - len(shown_names),
        "complete_rows": patterns[0],
        "patterns": [
            {
                "missing": [bool(code >> i & 1) for i in range(len(shown_names))],
                "rows": counts[code],
            }
            for code in codes[:MAX_PATTERNS]
        ],
        "other_rows": sum(counts[code] for code in codes[MAX_PATTERNS:]),
    }
