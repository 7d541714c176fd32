"""Majority voting among neighbors."""

import numpy as np
from numpy.typing import NDArray


def find_majority(votes: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return each row's most frequent vote and its count. The earliest wins ties; -1 abstains.

    >>> find_majority(np.array([[2, 1, 1], [2, 1, 0], [-1, -1, 0]]))
    (array([1, 2, 0]), array([2, 1, 1]))
    """
    counts = np.zeros(votes.shape, np.int64)
    for column in votes.T:
        counts += (votes == column[:, None]) & (votes >= 0)
    winner_indices = np.arange(len(votes)), counts.argmax(axis=1)
    return votes[winner_indices], counts[winner_indices]
