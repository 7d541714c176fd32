"""Peers for instance selection. Unlike them, pulcro also measures accuracy before and after."""

from functools import partial

from cases import MethodCase
from imblearn import under_sampling as under
from peers.balance import (
    NEIGHBOR_ROW_COUNTS,
    make_enn_peer,
    make_search_variants,
    wrap_undersampler,
)
from sklearn.utils import resample


def make_allknn_peer(neighbor_search):
    return wrap_undersampler(
        under.AllKNN(sampling_strategy="all", n_neighbors=neighbor_search, kind_sel="mode")
    )


CASES = [
    MethodCase(
        "instances.sample",
        {
            "scikit-learn": lambda X, y: resample(X, replace=False, n_samples=len(X) // 2),
            "pandas": lambda X, y: X.sample(frac=0.5),
        },
    ),
    MethodCase(
        "instances.enn",
        make_search_variants("ENN", partial(make_enn_peer, sampling_strategy="all"), 3),
        NEIGHBOR_ROW_COUNTS,
    ),
    MethodCase(
        "instances.allknn", make_search_variants("AllKNN", make_allknn_peer, 3), (2_000, 30_000)
    ),
    MethodCase(
        "instances.cnn",
        {"imbalanced-learn": wrap_undersampler(under.CondensedNearestNeighbour(random_state=0))},
        (500, 3_000),
    ),
]
