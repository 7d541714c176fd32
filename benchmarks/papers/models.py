"""Untuned substitutes for the papers' models, and the papers' metrics."""

import numpy as np
from lightgbm import LGBMRegressor
from sklearn import ensemble, metrics
from sklearn.base import clone
from sklearn.compose import (
    TransformedTargetRegressor,
    make_column_selector,
    make_column_transformer,
)
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.impute import SimpleImputer
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC, SVR
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import pulcro

C45 = DecisionTreeClassifier(criterion="entropy", min_samples_leaf=5, ccp_alpha=0.002)
MLP_PARAMETERS = {"hidden_layer_sizes": (16,), "solver": "lbfgs", "alpha": 1, "max_iter": 100}
CLASSIFIERS = {
    "C4.5": C45,
    "Bagged C4.5": ensemble.BaggingClassifier(C45, n_estimators=10),
    "Boosted C4.5": ensemble.AdaBoostClassifier(C45, n_estimators=10),
    "CART": DecisionTreeClassifier(min_samples_leaf=5, ccp_alpha=0.002),
    "GBM": ensemble.GradientBoostingClassifier(),
    "kNN": KNeighborsClassifier(),
    "LDA": LinearDiscriminantAnalysis(),
    "MLP": MLPClassifier(**MLP_PARAMETERS),
    "RF": ensemble.RandomForestClassifier(),
    "SVM": SVC(),
}
REGRESSORS = {
    "Linear": LinearRegression(),
    "M5P": LGBMRegressor(
        n_estimators=1, learning_rate=1, linear_tree=True, linear_lambda=1, n_jobs=1, verbose=-1
    ),
    "MLP": MLPRegressor(**MLP_PARAMETERS),
    "RBF": make_pipeline(Nystroem(), Ridge()),
    "REP tree": DecisionTreeRegressor(min_samples_leaf=20),
    "RF": ensemble.RandomForestRegressor(30, max_features=1 / 3),
    "SVR": SVR(),
}


def make_model(name, task):
    """Return a seeded pipeline of median imputation, scaling, one-hot encoding and a model."""
    if name == "OAA-DB":
        return pulcro.OAADBClassifier(jobs=1)
    numeric_encoder = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    categorical_encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    encoder = make_column_transformer(
        (numeric_encoder, make_column_selector(dtype_include="number")),
        remainder=categorical_encoder,
    )
    if task == "classification":
        model = clone(CLASSIFIERS[name])
    else:
        model = TransformedTargetRegressor(clone(REGRESSORS[name]), transformer=StandardScaler())
    seeds = {key: 0 for key in model.get_params() if key.endswith("random_state")}
    return make_pipeline(encoder, model.set_params(**seeds))


def compute_metrics(model, task, features, y_true, minority_class):
    """Compute every metric that the studies use. Classification metrics are percentages."""
    y_pred = model.predict(features)
    if task == "regression":
        return {"MAE": metrics.mean_absolute_error(y_true, y_pred)}
    classes = np.unique(y_true)
    precision, recall, _, support = metrics.precision_recall_fscore_support(
        y_true, y_pred, labels=classes, zero_division=0
    )
    metric_values = {
        "Accuracy": np.mean(y_pred == y_true),
        "Precision": np.average(precision, weights=support),
        "Precision of the rare class": precision[classes == minority_class].sum(),
        "G-mean": recall.prod() ** (1 / len(recall)),
    }
    if hasattr(model, "predict_proba"):
        probabilities = dict(zip(model.classes_, model.predict_proba(features).T, strict=True))
        metric_values["AUC"] = np.mean(
            [metrics.roc_auc_score(y_true == label, probabilities[label]) for label in classes]
        )
    return {name: 100 * value for name, value in metric_values.items()}
