"""The options of `diagnose` and `clean`, validated once for the library and the CLI."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
)

from pulcro.core.columns import ColumnKind, Task
from pulcro.core.documents import describe_cause
from pulcro.core.steps import Step
from pulcro.errors import PulcroError, suggest_name
from pulcro.tables.raw_table import ReadOptions
lazy from pulcro import advice
lazy from pulcro.advice.cases.schema import Case
lazy from pulcro.advice.cases.storage import read_built_in_cases, read_cases
lazy from pulcro.knowledge.files import add_error_context, read_knowledge
lazy from pulcro.knowledge.schema import KnowledgeDocument
lazy from pulcro.merging.merge_config import build_merge_options
lazy from pulcro.recipe.plan import make_steps, read_encode_setting, read_plan


def _parse_names(value: Any) -> tuple[str, ...]:
    is_single = isinstance(value, str) or not isinstance(value, Iterable)
    return () if value is None else tuple(map(str, [value] if is_single else value))


def _parse_types(value: Any) -> Any:
    """Parse a mapping, or command-line strings such as "zip=category"."""
    if not isinstance(value, Mapping):
        pairs = [text.rpartition("=") for text in _parse_names(value)]
        if not all(name for name, _, _ in pairs):
            raise ValueError("write each as COLUMN=TYPE, such as zip=category")
        value = {name: kind for name, _, kind in pairs}
    return {str(name): str(kind).strip().lower() for name, kind in value.items()}


OptionalName = Annotated[
    str | None, BeforeValidator(lambda name: None if name is None else str(name))
]
NameTuple = Annotated[tuple[str, ...], BeforeValidator(_parse_names)]


class ReadArguments(BaseModel):
    """The keyword arguments that control how a file is read. None means auto-detect."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    encoding: str | None = None
    separator: str | None = None
    header: bool | None = None
    skip: Annotated[int, Field(ge=0)] | None = None
    sheet: OptionalName = None
    decimal: Literal[".", ","] | None = None
    day_first: bool | None = None

    @classmethod
    def from_keywords(cls, **keywords: Any) -> Self:
        for name in keywords.keys() - cls.model_fields.keys():
            raise PulcroError(
                f'There is no option "{name}". {suggest_name(name, cls.model_fields)}'
            )
        try:
            return cls(**keywords)
        except ValidationError as error:
            first_error = error.errors()[0]
            cause = describe_cause(first_error)
            raise PulcroError(
                f"{first_error['loc'][0]} cannot be {first_error['input']!r}: {cause}."
            ) from None

    @property
    def read_options(self) -> ReadOptions:
        return ReadOptions(
            **self.model_dump(
                include=set(ReadArguments.model_fields) & set(ReadOptions.model_fields)
            )
        )


class Options(ReadArguments):
    target: OptionalName = None
    task: Task | None = None
    group: OptionalName = None
    time: OptionalName = None
    keep: NameTuple = ()
    ignore: NameTuple = ()
    types: Annotated[dict[str, ColumnKind], BeforeValidator(_parse_types)] = {}
    exclude: NameTuple = ()
    # None means impute="model" and accept_above=1 for advised steps, and leaves a plan's steps
    # unchanged.
    impute: Literal["model", "all", "none"] | None = None
    accept_above: Annotated[float, Field(gt=0, le=1)] | None = None
    decisions: Any = None
    holdout: Annotated[float, Field(ge=0, lt=1)] = 0.2
    mode: Literal["auto", "cases", "rules"] = "auto"
    plan: Any = None
    encode: bool | None = None
    knowledge: Path | dict[str, Any] | None = None
    join: NameTuple = ()
    rules: Path | None = None
    cases: Path | None = None
    metric: Any = None
    model: Any = None
    resources: Literal["low", "limited", "high"] = "limited"
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    jobs: int | None = None  # validated by `limit_threads`
    engine: Literal["local", "dask"] = "local"
    scheduler: str | None = None

    @field_validator("impute")
    @classmethod
    def _forbid_imputed_items(cls, impute: str | None, info: ValidationInfo) -> str | None:
        if info.data.get("task") is Task.ASSOCIATION and impute not in (None, "none"):
            raise ValueError("association rules would count an estimate as an observed item")
        return impute

    @property
    def allows_imputation(self) -> bool:
        return self.impute != "none" and self.task is not Task.ASSOCIATION

    @property
    def plan_path(self) -> Path | None:
        return Path(self.plan) if isinstance(self.plan, str | os.PathLike) else None

    @property
    def input_paths(self) -> list[Path]:
        """The files that the options refer to, which no output may overwrite."""
        is_path = isinstance(self.decisions, str | os.PathLike)
        decisions_path = is_path and Path(self.decisions)
        candidates = (self.plan_path, self.knowledge, self.rules, self.cases, decisions_path)
        return [path.resolve() for path in candidates if isinstance(path, Path)]

    @cached_property
    def knowledge_document(self) -> KnowledgeDocument | None:
        """The parsed `knowledge` file or mapping."""
        return None if self.knowledge is None else read_knowledge(self.knowledge)

    @cached_property
    def ontology(self) -> advice.Ontology:
        return advice.load_ontology(self.rules)

    @cached_property
    def case_base(self) -> tuple[Case, ...]:
        """The user's cases, if their file exists yet, and the built-in ones."""
        own_cases = read_cases(self.cases) if self.cases and self.cases.exists() else ()
        return own_cases + read_built_in_cases()

    @property
    def training_read_options(self) -> ReadOptions:
        """The options for reading and merging the files of the training table."""
        document = self.knowledge_document
        with add_error_context(self.knowledge):
            merge_options = build_merge_options(document, self.join, self.target, self.time)
        format_options = self.model_dump(include={"decimal", "day_first"})
        return self.read_options.model_copy(
            update={"merging": merge_options.model_copy(update=format_options)}
        )

    def apply_preferences(self, facts: advice.Facts) -> advice.Facts:
        """Return `facts` with the user's `model`, `resources` and `mode` preferences."""
        return replace(
            facts,
            learner_chosen=self.model not in (None, "panel"),
            resources=self.resources,
            evidence_required=self.mode != "rules",
        )

    def should_encode(self, *, has_target: bool) -> bool:
        """Return whether the training and test frames are encoded as model input."""
        if self.encode is not None:
            return self.encode
        if self.plan_path:
            return read_encode_setting(self.plan_path)
        return has_target and self.plan is None

    def load_plan(self) -> list[Step] | None:
        """Return the steps of `plan`: a file, or a list such as `[{"method": "impute.median"}]`."""
        if self.plan_path:
            return read_plan(self.plan_path)
        if isinstance(self.plan, Mapping) or not isinstance(self.plan, Iterable | None):
            raise PulcroError('A plan is a file, or a list such as [{"method": "impute.median"}].')
        if self.plan is None:
            return None
        return make_steps(
            {"method": entry} if isinstance(entry, str) else entry for entry in self.plan
        )
