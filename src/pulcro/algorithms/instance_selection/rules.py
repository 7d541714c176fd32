"""Wilson's editing and Hart's condensing rules. Each returns a mask of the rows to keep."""

from functools import partial

import numpy as np

from pulcro.algorithms.instance_selection.labeled_points import LabeledPoints, run_chunks_serially
from pulcro.core.table import IntArray, Mask
from pulcro.kernels.voting import find_majority
from pulcro.neighbors import search
lazy from pulcro.kernels.incremental_selection import run_cnn_pass

OUTVOTED_REASON = "Its nearest rows vote for another class."
REDUNDANT_REASON = "The nearest row that had been kept was of its class already."


def find_outvoted(rows: LabeledPoints, neighbor_indices: IntArray) -> Mask:
    """Return a mask of the rows whose neighbors give another class more votes than their own."""
    if not neighbor_indices.size:
        return np.zeros(len(rows), np.bool_)
    neighbor_classes = rows.classes[neighbor_indices]
    label_votes = (neighbor_classes == rows.classes[:, None]).sum(axis=1)
    return np.asarray(find_majority(neighbor_classes)[1] > label_votes)


def apply_enn(rows: LabeledPoints, k: int) -> Mask:
    """Apply ENN (Wilson 1972): keep all rows but those that their `k` neighbors outvote."""
    return ~find_outvoted(rows, rows.get_neighbors(k))


def apply_cnn(rows: LabeledPoints, rng: np.random.Generator, single_pass: bool = False) -> Mask:
    """Apply CNN (Hart 1968): keep the protected rows, one per class, and those misclassified.

    Rows are visited in random order, since a table sorted by class would bias the result.
    """
    order, seeds = rng.permutation(len(rows)), rows.is_protected.copy()
    seeds[rows.find_first_per_class(order)] = True
    # The seeds are fixed, so a tree can search them. The dynamic index holds only rows added later.
    nearest_seeds, distances = search.find_neighbors(rows.points.take(seeds), 1, rows.points)
    index, order, previous_size = rows.make_dynamic_index(full=False), order[~seeds[order]], -1
    compared_counts = np.zeros(len(rows), np.int64)
    process_chunk = partial(
        run_cnn_pass, index, order, np.flatnonzero(seeds)[nearest_seeds], distances, compared_counts
    )
    while index.size[0] > previous_size:
        previous_size = len(rows) if single_pass else index.size[0]
        run_chunks_serially(process_chunk, len(order), cost=index.matrix.size / 4)
    return np.asarray(seeds | (index.positions >= 0))
