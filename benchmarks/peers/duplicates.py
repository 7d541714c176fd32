import numpy as np
from cases import MethodCase
from scipy.spatial import cKDTree


class DuplicatesCase(MethodCase):
    def make_table(self, row_count, seed):
        """Return X and y in which 5% of the rows duplicate another row."""
        X, y = super().make_table(row_count, seed)
        indices = np.arange(row_count)
        indices[19::20] -= 7
        return X.iloc[indices].reset_index(drop=True), y.iloc[indices].reset_index(drop=True)


def drop_near_duplicates(X, y):
    """Apply the two matching rules of `duplicates.near`, without its checks for chance matches.

    No library implements this method.
    """
    is_duplicate = np.any([X.drop(columns=name).duplicated() for name in X], axis=0)
    values = ((X - X.min()) / (X.max() - X.min())).to_numpy()
    tree = cKDTree(values)
    median_distance = np.median(tree.query(values, [9], workers=-1)[0])
    is_duplicate[tree.query_pairs(0.02 * median_distance, output_type="ndarray")[:, 1]] = True
    return X[~is_duplicate]


CASES = [
    DuplicatesCase("duplicates.exact", {"pandas": lambda X, y: X.drop_duplicates()}),
    DuplicatesCase("duplicates.near", {"pandas and SciPy": drop_near_duplicates}),
]
