from cases import MethodCase

CASES = [
    MethodCase(
        "delete.rows",
        {"pandas": lambda X, y: X.dropna(thresh=0.35 * X.shape[1])},
        missing_fraction=0.4,
    ),
    MethodCase(
        "delete.columns",
        {"pandas": lambda X, y: X.dropna(axis=1, thresh=0.5 * len(X))},
        missing_fraction=0.5,
    ),
]
