"""Each method as a class, named after its key: `impute.knn` is `ImputeKnn`.

Column steps work in scikit-learn's `Pipeline`, and row steps in imbalanced-learn's.

>>> ImputeMedian().fit_transform([[1.0], [float("nan")], [4.5]]).ravel().tolist()
[1.0, 2.75, 4.5]
"""

from pulcro.estimators.step_adapters import StepEstimator, make_estimator_class
from pulcro.methods import list_methods

_CLASSES = {
    method.get_class_name(): make_estimator_class(method, __name__) for method in list_methods()
}
__all__ = sorted(_CLASSES)
globals().update(_CLASSES)


def __getattr__(name: str) -> type[StepEstimator]:
    """Declare the type of the generated classes to type checkers, and raise for other names."""
    raise AttributeError(f"There is no step {name}. The steps are {', '.join(__all__)}.")
