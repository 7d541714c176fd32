"""Source code of the baseline programs that pulcro is timed against."""

CLEANLAB_SCRIPT = """
import sys, pandas as pd
from cleanlab.filter import find_label_issues
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import cross_val_predict
X = pd.read_csv(sys.argv[1], na_values=["?", " "])
y = pd.factorize(X.pop(sys.argv[2]))[0]
text_columns = X.select_dtypes(exclude="number").columns
X[text_columns] = X[text_columns].apply(lambda column: pd.factorize(column)[0])
model = HistGradientBoostingClassifier()
probabilities = cross_val_predict(model, X, y, cv=5, method="predict_proba")
find_label_issues(y, probabilities, n_jobs=1)
"""
PAPER_PIPELINE_SCRIPT = """
import sys, numpy as np, pandas as pd
from imblearn.over_sampling import SMOTE
from sklearn.neighbors import LocalOutlierFactor
from sklearn.preprocessing import minmax_scale
X = pd.read_csv(sys.argv[1])
y = X.pop("y")
X = X.fillna(X.median())
scores = -LocalOutlierFactor(10, n_jobs=-1).fit(minmax_scale(X)).negative_outlier_factor_
q1, q3 = np.quantile(scores, [0.25, 0.75])
is_inlier = np.abs(scores - (q1 + q3) / 2) <= 2 * (q3 - q1)
X = X.assign(y=y)[is_inlier].drop_duplicates()
y = X.pop("y")
X, y = SMOTE().fit_resample(X, y)
X.assign(y=y).to_csv(sys.argv[2], index=False)
"""
COPY_CSV_SCRIPT = "import sys, polars as pl; pl.read_csv(sys.argv[1]).write_csv(sys.argv[2])"
COPY_PARQUET_SCRIPT = COPY_CSV_SCRIPT.replace("csv", "parquet")
# Prints the best of three times of the exact search of 0.2.0, on the points in an .npz file.
PREVIOUS_NEIGHBOR_SCRIPT = """
import sys, timeit, numpy as np
from pulcro.core.neighbours import Points, nearest
from pulcro.core.workers import reproducibly
points = Points(*np.load(sys.argv[1]).values())
with reproducibly(None):
    print(min(timeit.repeat(lambda: nearest(points, 10), number=1, repeat=4)[1:]))
"""
