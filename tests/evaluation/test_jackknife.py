"""The jackknife of the macro AUC, against scikit-learn on the remaining rows."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from pulcro.core.columns import Task
from pulcro.evaluation.metrics import find_metric


@pytest.mark.parametrize("class_count", [3, 12])
def test_auc_without_each_block_matches_scikit_learn(class_count):
    rng = np.random.default_rng(class_count)
    # The last class has no row, and the one before it has a single row.
    y_true = np.append(rng.integers(class_count - 1, size=59), class_count - 1)
    probabilities = rng.integers(5, size=(60, class_count + 1)) / 4  # with ties
    blocks = [np.arange(60) % 4 == index for index in range(4)]
    expected = [
        np.mean([roc_auc_score(y == label, scores[:, label]) for label in np.unique(y)])
        for y, scores in ((y_true[~block], probabilities[~block]) for block in blocks)
    ]
    metric = find_metric("roc_auc", Task.CLASSIFICATION)
    np.testing.assert_allclose(metric.score_without_blocks(y_true, probabilities, blocks), expected)
