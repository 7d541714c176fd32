"""The public API: `diagnose`, `clean`, `load` and the objects that they return."""

# Lazy, so that applying a recipe does not import the code that fits one.
lazy from pulcro.api.calls import clean, diagnose
lazy from pulcro.api.recipe import Recipe, load
lazy from pulcro.api.results import Diagnosis, Result
lazy from pulcro.api.validation import Validation

__all__ = ["Diagnosis", "Recipe", "Result", "Validation", "clean", "diagnose", "load"]
