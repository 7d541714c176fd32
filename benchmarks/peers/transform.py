import pandas as pd
from cases import MethodCase
from sklearn import preprocessing
from skrub import ApplyToCols, DatetimeEncoder

DATE_PARTS = ["year", "month", "day", "weekday"]


def wrap_transformer(transformer):
    return lambda X, y: transformer.fit_transform(X)


def scale_minmax(X, y):
    minimum = X.min()
    return (X - minimum) / (X.max() - minimum)


def extract_date_parts(X, y):
    return pd.DataFrame(
        {f"{name}_{part}": getattr(X[name].dt, part) for name in X for part in DATE_PARTS}
    )


CASES = [
    MethodCase(
        "transform.minmax",
        {"scikit-learn": wrap_transformer(preprocessing.MinMaxScaler()), "pandas": scale_minmax},
    ),
    MethodCase(
        "transform.zscore",
        {
            "scikit-learn": wrap_transformer(preprocessing.StandardScaler()),
            "pandas": lambda X, y: (X - X.mean()) / X.std(ddof=0),
        },
    ),
    MethodCase(
        "transform.polynomial",
        {
            "scikit-learn": wrap_transformer(
                preprocessing.PolynomialFeatures(include_bias=False, order="F")
            )
        },
    ),
    MethodCase(
        "transform.one_hot",
        {
            "scikit-learn": wrap_transformer(preprocessing.OneHotEncoder(sparse_output=False)),
            "pandas": lambda X, y: pd.get_dummies(X, dtype=int),
        },
        numeric_count=0,
        categorical_count=12,
    ),
    MethodCase(
        "transform.ordinal",
        {
            "scikit-learn": wrap_transformer(preprocessing.OrdinalEncoder()),
            "pandas": lambda X, y: X.apply(lambda column: pd.factorize(column, sort=True)[0]),
        },
        numeric_count=0,
        categorical_count=12,
    ),
    MethodCase(
        "transform.date_parts",
        {
            "skrub": wrap_transformer(
                ApplyToCols(DatetimeEncoder("day", True, add_total_seconds=False))
            ),
            "pandas": extract_date_parts,
        },
        parameters={"parts": DATE_PARTS},
        numeric_count=0,
        date_count=4,
    ),
]
