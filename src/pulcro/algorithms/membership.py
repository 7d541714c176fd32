"""Sums by group, as a sparse matrix product."""

import numpy as np
lazy from scipy.sparse import csr_array

from pulcro.core.table import IntArray


def build_membership_matrix(group_ids: IntArray) -> csr_array:
    """Return a matrix whose product with an array sums that array's rows by `group_ids`.

    >>> (build_membership_matrix(np.array([1, 0, 1])) @ np.array([1, 10, 100])).tolist()
    [10.0, 101.0]
    """
    row_count = len(group_ids)
    return csr_array((np.ones(row_count), (group_ids, np.arange(row_count))))
