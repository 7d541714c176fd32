"""Peers from imbalanced-learn. It does not scale features, so distance-based peers scale first."""

from cases import MethodCase
from imblearn import over_sampling as over
from imblearn import under_sampling as under
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import MinMaxScaler, minmax_scale


def wrap_undersampler(sampler):
    """Return a peer that runs `sampler` on scaled features, and returns the unscaled rows."""

    def run_peer(X, y):
        sampler.fit_resample(minmax_scale(X.to_numpy()), y.to_numpy())
        return X.iloc[sampler.sample_indices_], y.iloc[sampler.sample_indices_]

    return run_peer


def make_search_variants(name, make_peer, k):
    """Return one peer per scikit-learn neighbor algorithm, since either can be faster."""
    return {
        f"imbalanced-learn {name} ({algorithm})": make_peer(
            NearestNeighbors(n_neighbors=k + 1, algorithm=algorithm, n_jobs=-1)
        )
        for algorithm in ("kd_tree", "brute")
    }


def make_smote_peer(neighbor_search):
    def run_peer(X, y):
        scaler = MinMaxScaler().set_output(transform="pandas")
        rows, labels = over.SMOTE(k_neighbors=neighbor_search).fit_resample(
            scaler.fit_transform(X), y
        )
        return scaler.inverse_transform(rows), labels

    return run_peer


def make_enn_peer(neighbor_search, **options):
    return wrap_undersampler(
        under.EditedNearestNeighbours(n_neighbors=neighbor_search, kind_sel="mode", **options)
    )


NEIGHBOR_ROW_COUNTS = (2_000, 50_000)

CASES = [
    MethodCase("balance.random_over", {"imbalanced-learn": over.RandomOverSampler().fit_resample}),
    MethodCase(
        "balance.random_under", {"imbalanced-learn": under.RandomUnderSampler().fit_resample}
    ),
    MethodCase("balance.smote", make_search_variants("SMOTE", make_smote_peer, 5)),
    MethodCase("balance.enn", make_search_variants("ENN", make_enn_peer, 3), NEIGHBOR_ROW_COUNTS),
    MethodCase(
        "balance.cnn",
        {"imbalanced-learn": wrap_undersampler(under.CondensedNearestNeighbour(random_state=0))},
        (500, 3_000),
    ),
    MethodCase(
        "balance.tomek",
        {"imbalanced-learn": wrap_undersampler(under.TomekLinks(n_jobs=-1))},
        NEIGHBOR_ROW_COUNTS,
    ),
    MethodCase(
        "balance.oss",
        {"imbalanced-learn": wrap_undersampler(under.OneSidedSelection(random_state=0, n_jobs=-1))},
        NEIGHBOR_ROW_COUNTS,
    ),
    MethodCase(
        "balance.ncr",
        {"imbalanced-learn": wrap_undersampler(under.NeighbourhoodCleaningRule(n_jobs=-1))},
        NEIGHBOR_ROW_COUNTS,
    ),
]
