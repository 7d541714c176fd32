"""scikit-learn estimators."""

from pulcro.estimators.cleaned import CleanedClassifier, CleanedRegressor
from pulcro.estimators.oaadb import OAADBClassifier
from pulcro.estimators.table_cleaner import TableCleaner

__all__ = ["CleanedClassifier", "CleanedRegressor", "OAADBClassifier", "TableCleaner"]
