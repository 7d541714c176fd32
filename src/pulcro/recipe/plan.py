"""The plan file format: steps and their parameters as editable TOML."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError
lazy import tomlkit

from pulcro.core.documents import DocumentLimitError, describe_cause, parse_toml, validate_fail_fast
from pulcro.core.steps import Step
from pulcro.errors import PulcroError, suggest_name
from pulcro.methods import get_method
from pulcro.recipe.decision_step import DecisionStep
from pulcro.recipe.fitted_pipeline import MAX_STEPS
from pulcro.recipe.overrides import Overrides
from pulcro.recipe.review import Review

_SYNTAX_HINT = 'Write each step as [[step]], and under it a line such as method = "impute.median".'
_HEADER_COMMENT = (
    "# Pass this file to --plan, with the same options, to repeat the result. Edit it at will.\n"
)
_DECISION_STEPS: dict[str, type[Step]] = {Review.key: Review, Overrides.key: Overrides}
MAX_PLAN_BYTES = 50_000_000


def make_step(entry: Mapping[str, Any], title: str = "The step") -> Step:
    """Create a step from the `method` key and the parameters in `entry`."""
    if not isinstance(entry, Mapping) or not isinstance(entry.get("method"), str):
        raise PulcroError(f"{title} names no method. {_SYNTAX_HINT}")
    parameters = dict(entry)
    if (key := parameters.pop("method")) in _DECISION_STEPS:
        return _make_decision_step(key, parameters, title)
    method = get_method(key)
    title = f"{title} ({method.key})"
    for name in parameters:
        if name not in method.model_fields:
            hint = suggest_name(name, method.model_fields)
            raise PulcroError(f'{title} has no parameter "{name}". {hint}')
    if parameters.get("columns") in ([], ()):
        raise PulcroError(f'{title} has an empty "columns". Name some, or leave the line out.')
    try:
        return validate_fail_fast(method, parameters)
    except ValidationError as error:
        details = error.errors(include_url=False)[0]
        location = (
            f' has a bad "{details["loc"][0]}" ({details["input"]!r:.200})'
            if details["loc"]
            else ""
        )
        cause = describe_cause(details)
        raise PulcroError(
            f'{title}{location}: {cause}. "pulcro methods {method.key}" shows its parameters.'
        ) from None


def _make_decision_step(key: str, parameters: Mapping[str, Any], title: str) -> Step:
    try:
        return validate_fail_fast(_DECISION_STEPS[key], parameters)
    except ValidationError as error:
        details = error.errors(include_url=False)[0]
        location = " ".join(
            str(component + 1 if isinstance(component, int) else component)
            for component in details["loc"]
        )
        cause = describe_cause(details)
        raise PulcroError(
            f'{title} holds review decisions, with an error at "{location}": {cause}. '
            f'To continue without them, delete the step with method = "{key}" from the plan.'
        ) from None


def to_plan_entry(step: Step) -> dict[str, Any]:
    """Invert `make_step`. Defaults are included, so that changing one does not alter a plan."""
    unset_fields = {"columns", "seed"} - step.model_fields_set
    return {
        "method": step.key,
        **step.model_dump(mode="json", exclude=unset_fields, exclude_none=True),
    }


def make_steps(entries: Iterable[Mapping[str, Any]]) -> list[Step]:
    if len(entries := list(entries)) > MAX_STEPS:
        raise PulcroError(f"The plan has {len(entries):,} steps, and the limit is {MAX_STEPS:,}.")
    steps = [
        make_step(entry, f"Step {step_number}") for step_number, entry in enumerate(entries, 1)
    ]
    for key in _DECISION_STEPS:
        if sum(step.key == key for step in steps) > 1:
            raise PulcroError(f'The plan has several "{key}" steps. Put all the decisions in one.')
    return steps


def read_plan(path: Path) -> list[Step]:
    return make_steps(_read_document(path).get("step", []))


def read_encode_setting(path: Path) -> bool:
    """Return whether the plan file asks for frames that are encoded as model input."""
    return bool(_read_document(path).get("encode"))


def _read_document(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise PulcroError(f'There is no plan file "{path}". Check the path.')
    if path.stat().st_size > MAX_PLAN_BYTES:
        raise PulcroError(f'"{path}" is over 50 MB, too large to be a plan. Check the path.')
    try:
        plan = parse_toml(path.read_text("utf-8-sig"))
    except DocumentLimitError as error:
        raise PulcroError(f'The plan "{path}" is too large to load. {error}') from None
    except (ValueError, RecursionError) as error:
        raise PulcroError(
            f'The plan "{path}" is not TOML in UTF-8: {error}. {_SYNTAX_HINT}'
        ) from None
    unknown_keys = [key for key in plan if key not in ("step", "encode")]
    if unknown_keys or not isinstance(plan.get("step", []), list):
        unknown_key = next(iter(unknown_keys), "[step]")
        raise PulcroError(
            f'The plan "{path}" holds "{unknown_key}", which is not a step. {_SYNTAX_HINT}'
        )
    if not isinstance(plan.get("encode", False), bool):
        raise PulcroError(f'In the plan "{path}", "encode" must be true or false.')
    return plan


def format_plan(steps: Sequence[Step], *, encode: bool = False) -> str:
    entries = [
        step.to_plan_entry() if isinstance(step, DecisionStep) else to_plan_entry(step)
        for step in steps
    ]
    settings: dict[str, Any] = {"encode": True} if encode else {}
    return _HEADER_COMMENT + "\n" + tomlkit.dumps(settings | {"step": entries})
