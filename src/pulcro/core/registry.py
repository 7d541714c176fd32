"""The methods by key. `pulcro.methods` registers them lazily, one family at a time."""

from collections.abc import Callable

from pulcro.core.steps import Step

METHODS: dict[str, type[Step]] = {}


def register_method[StepType: type[Step]](
    key: str, approach: str
) -> Callable[[StepType], StepType]:
    """Register a step class under `key`, as an instance of the ontology's `approach`."""

    def decorator(step: StepType) -> StepType:
        step.key, step.approach = key, approach
        METHODS[key] = step
        return step

    return decorator
