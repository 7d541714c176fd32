"""The schema of a knowledge file, before it is bound to a table."""

import re
from collections.abc import Mapping
from datetime import date
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from pulcro.core.columns import ColumnKind, Role
from pulcro.core.documents import FailFastMixin, describe_cause, validate_fail_fast
from pulcro.errors import PulcroError, suggest_name

MAX_RULES = 1000


def _to_cell_text(value: Any) -> Any:
    """Convert a scalar to cell text, because users write `missing = [999]` without quotes."""
    if isinstance(value, bool):
        return str(value).lower()
    return str(value).removesuffix(".0") if isinstance(value, int | float | date) else value


def _parse_quoted_number(bound: Any) -> Any:
    """Parse a quoted number, which pydantic would otherwise read as a Unix timestamp."""
    return (
        float(bound) if isinstance(bound, str) and re.fullmatch(r"-?\d+(\.\d+)?", bound) else bound
    )


def _to_lowercase(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


CellText = Annotated[str, BeforeValidator(_to_cell_text)]
CellTexts = Annotated[
    tuple[CellText, ...],
    BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value]),
]
Bound = Annotated[
    Annotated[float, Field(strict=True)] | date | None, BeforeValidator(_parse_quoted_number)
]


class SpecModel(FailFastMixin, BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class ColumnSpec(SpecModel):
    role: Annotated[Role | None, BeforeValidator(_to_lowercase)] = None
    type: Annotated[ColumnKind | None, BeforeValidator(_to_lowercase)] = None
    names: CellTexts = ()
    unit: str | None = None
    minimum: Bound = None
    maximum: Bound = None
    levels: CellTexts = ()
    synonyms: dict[str, CellTexts] = {}  # the variants of each canonical category
    missing: CellTexts = ()
    trust: CellTexts = ()  # in a column of sources, the most trusted first


class HierarchySpec(SpecModel):
    columns: Annotated[CellTexts, Field(min_length=2)]  # finest level first
    members: dict[str, dict[str, CellTexts]] = {}  # column -> value -> children


class RuleSpec(SpecModel):
    check: str
    blame: CellTexts | None = None
    tolerance: Annotated[float, Field(ge=0)] = 0


class RelationSpec(SpecModel):
    subject: Annotated[CellText, Field(min_length=1)]
    predicate: str = "is related to"
    object: Annotated[CellText, Field(min_length=1)]
    generalizes: bool = False


class SourceSpec(SpecModel):
    """How a column in one input file differs from the same column in the others."""

    column: str
    file: str = "*"
    name: str | None = None
    unit: str | None = None
    factor: float | None = None
    codes: dict[str, CellText] = {}


class KnowledgeDocument(SpecModel):
    format: Literal[1] = 1
    columns: dict[str, ColumnSpec] = {}
    hierarchy: tuple[HierarchySpec, ...] = ()
    rule: Annotated[tuple[RuleSpec, ...], Field(max_length=MAX_RULES)] = ()
    relation: tuple[RelationSpec, ...] = ()
    source: tuple[SourceSpec, ...] = ()


class OntologyDocument(KnowledgeDocument):
    """A document read from an ontology. It may describe columns that the table lacks."""

    labels: dict[str, CellTexts] = {}  # all the names of each concept in `relation`


_SECTION_MODELS: dict[str, type[SpecModel]] = {
    "columns": ColumnSpec,
    "hierarchy": HierarchySpec,
    "rule": RuleSpec,
    "relation": RelationSpec,
    "source": SourceSpec,
}


def validate_document(model: type[KnowledgeDocument], data: Mapping[str, Any]) -> KnowledgeDocument:
    try:
        return validate_fail_fast(model, data)
    except ValidationError as error:
        detail = error.errors(include_url=False)[0]
    path = detail["loc"]
    if path == ("format",):
        raise PulcroError("It comes from a newer pulcro. Upgrade pulcro to use it.")
    if path == ("rule",) and detail["type"] == "too_long":
        raise PulcroError(f"It has over {MAX_RULES:,} rules. Keep those that concern this table.")
    location = " ".join(
        f"number {key + 1}" if isinstance(key, int) else f'"{key}"' for key in path[:2]
    )
    if detail["type"] == "extra_forbidden":
        fields = (
            _SECTION_MODELS[str(path[0])] if len(path) > 1 else KnowledgeDocument
        ).model_fields
        context = f" in {location}" if len(path) > 1 else ""
        raise PulcroError(
            f'"{path[-1]}"{context} is unknown. {suggest_name(str(path[-1]), fields)}'
        )
    if detail["type"] == "missing":
        raise PulcroError(f'{location} lacks "{path[-1]}". Add it.')
    if len(path) == 1:
        heading = "[columns.NAME]" if path[0] == "columns" else f"[[{path[0]}]]"
        raise PulcroError(f"{location} has the wrong shape. Start each with the line {heading}.")
    setting = f' has an invalid "{path[2]}"' if len(path) > 2 else " is malformed"
    raise PulcroError(f"{location}{setting} ({detail['input']!r:.200}): {describe_cause(detail)}.")
