"""The methods, one package per family. A family's modules are imported on first use."""

from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pkgutil import walk_packages

from pulcro.core.registry import METHODS
from pulcro.core.steps import Step
from pulcro.errors import PulcroError, suggest_name

FAMILIES = (
    "repair",
    "delete",
    "impute",
    "outliers",
    "labels",
    "balance",
    "duplicates",
    "features",
    "instances",
    "discretize",
    "transform",
)

# Where a default recipe's methods are, if not in a module of their own name. Others load by family.
_NAMES_BY_MODULE = {
    "repair.missing_markers": "markers",
    "repair.scale_errors": "slips",
    "impute.simple": "constant mean trimmed_mean median mode",
    "transform.date_features": "elapsed date_cycles date_differences",
    "transform.target_encoding": "target",
    "transform.text_statistics": "frequency text_length",
}
_MODULES_BY_KEY = {
    f"{module.partition('.')[0]}.{name}": module
    for module, names in _NAMES_BY_MODULE.items()
    for name in names.split()
}


def list_methods() -> list[type[Step]]:
    """Return all methods in pipeline order."""
    for family in FAMILIES:
        _import_family(family)
    return sorted(METHODS.values(), key=lambda m: (FAMILIES.index(m.get_family()), m.key))


def find_method(key: str) -> type[Step] | None:
    family, _, name = key.partition(".")
    if family not in FAMILIES:
        return METHODS.get(key)
    module_name = f"{__name__}.{_MODULES_BY_KEY.get(key, key)}"
    if key not in METHODS and name.isidentifier() and find_spec(module_name):
        import_module(module_name)
    if key not in METHODS:
        _import_family(family)
    return METHODS.get(key)


def get_method(key: str) -> type[Step]:
    if (step_class := find_method(key)) is None:
        hint = suggest_name(key, [method.key for method in list_methods()])
        raise PulcroError(f'There is no method "{key}". {hint} "pulcro methods" lists them all.')
    return step_class


@cache
def _import_family(family: str) -> None:
    package = import_module(f"{__name__}.{family}")
    for module in walk_packages(package.__path__, f"{package.__name__}."):
        import_module(module.name)
