"""Clean tables for machine learning, and measure the effect on a held-out test set."""

# Lazy, so that `pulcro --help` does not import the numerical libraries.
lazy import pulcro.steps as steps
lazy from pulcro.api import Diagnosis, Recipe, Result, Validation, clean, diagnose, load
lazy from pulcro.errors import PulcroError, PulcroWarning, ValidationError
lazy from pulcro.estimators import (
    CleanedClassifier,
    CleanedRegressor,
    OAADBClassifier,
    TableCleaner,
)

__version__ = "0.3.0"
__all__ = [
    "CleanedClassifier",
    "CleanedRegressor",
    "Diagnosis",
    "OAADBClassifier",
    "PulcroError",
    "PulcroWarning",
    "Recipe",
    "Result",
    "TableCleaner",
    "Validation",
    "ValidationError",
    "clean",
    "diagnose",
    "load",
    "steps",
]
