import pandas as pd
from cases import MethodCase
from sklearn.preprocessing import KBinsDiscretizer

CODE_OUTPUT = {"output": "codes"}  # every peer returns integer codes


def make_kbins_peer(strategy):
    discretizer = KBinsDiscretizer(encode="ordinal", strategy=strategy)
    return lambda X, y: discretizer.fit_transform(X)


def make_pandas_peer(cut):
    return lambda X, y: X.apply(cut, args=(5,), labels=False)


def discretize_mdlp(X, y):
    from fimdlp.mdlp import FImdlp

    return FImdlp(n_jobs=-1).fit(X, y).transform(X)


def discretize_chimerge(X, y):
    from toad.merge import ChiMerge

    return X.apply(lambda column: ChiMerge(column, y, n_bins=10).searchsorted(column, "right"))


CASES = [
    MethodCase(
        "discretize.width",
        {"scikit-learn": make_kbins_peer("uniform"), "pandas": make_pandas_peer(pd.cut)},
        parameters=CODE_OUTPUT,
    ),
    MethodCase(
        "discretize.frequency",
        {"scikit-learn": make_kbins_peer("quantile"), "pandas": make_pandas_peer(pd.qcut)},
        parameters=CODE_OUTPUT,
    ),
    MethodCase(
        "discretize.kmeans", {"scikit-learn": make_kbins_peer("kmeans")}, parameters=CODE_OUTPUT
    ),
    MethodCase("discretize.mdlp", {"fimdlp": discretize_mdlp}, parameters=CODE_OUTPUT),
    MethodCase(
        "discretize.chimerge",
        {"toad": discretize_chimerge},
        row_counts=(1_000, 5_000),
        parameters=CODE_OUTPUT,
    ),
]
