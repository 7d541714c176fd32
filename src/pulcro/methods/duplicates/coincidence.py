"""A test of whether equal rows are duplicates or distinct records that match by chance."""

from math import prod

import numpy as np

from pulcro.core.columns import Role
from pulcro.core.duplicates import find_first_duplicate
from pulcro.core.table import Table

# Columns are rarely independent, so only the few most varied ones count as evidence.
EVIDENCE_COLUMN_COUNT = 3
MAX_COINCIDENCE_FRACTION = 0.1  # of the equal rows


def are_duplicates_coincidental(table: Table) -> bool:
    """Return whether chance alone could explain a notable fraction of the equal rows."""
    if table.get_columns_by_role(Role.IDENTIFIER):
        return False
    names = [*table.get_duplicate_key(), *table.get_columns_by_role(Role.TARGET)]
    is_first = find_first_duplicate(table, names) == np.arange(len(table))
    if is_first.all():
        return False
    distinct_rows = table.take(is_first)
    pair_count = len(distinct_rows) * (len(distinct_rows) - 1)
    value_counts = (np.bincount(find_first_duplicate(distinct_rows, [name])) for name in names)
    match_probabilities = [
        int(counts @ (counts - 1)) / max(pair_count, 1) for counts in value_counts
    ]
    match_probability = prod(sorted(match_probabilities)[:EVIDENCE_COLUMN_COUNT])
    expected_count = len(table) * (len(table) - 1) / 2 * match_probability
    return bool(expected_count > MAX_COINCIDENCE_FRACTION * np.sum(~is_first))
