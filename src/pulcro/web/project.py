"""The project document: everything that the user has chosen. All else is derived from it."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer

from pulcro.core.documents import parse_json
from pulcro.errors import PulcroError
from pulcro.pipeline.decision_set import DecisionSet
from pulcro.runtime.files import write_private_file
from pulcro.web.uploads import InputFile

FORMAT = 1
DOCUMENT_NAME = "project.json"

type StepEntries = tuple[dict[str, Any], ...]  # as in a plan
StoredDecisions = Annotated[
    DecisionSet,
    BeforeValidator(DecisionSet.from_entries),
    PlainSerializer(lambda decisions: decisions.entries),
]


class _Document(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    def with_fields(self, **changes: Any) -> Self:
        assert changes.keys() <= type(self).model_fields.keys()
        return self.model_copy(update=changes)


class Batch(_Document):
    """New rows, and how a recipe is applied to them."""

    data: tuple[InputFile, ...] = ()
    recipe: InputFile | None = None  # None for the recipe of the project's own result
    read_options: dict[str, Any] = {}
    renames: dict[str, str] = {}  # the recipe's name for each renamed column
    quarantines: bool = False
    output_format: str = "csv"


class ProjectHeader(_Document):
    """The fields that a list of projects needs."""

    model_config = ConfigDict(extra="ignore")

    format: int = FORMAT
    # A form submits the revision that it was rendered from, and is refused if it is not current.
    revision: int = 0
    data: tuple[InputFile, ...] = ()
    batch: Batch = Batch()
    is_confirmed: bool = False  # the user has continued from the Read screen
    finished_keys: tuple[str, ...] = ()  # the configurations whose result was requested

    @property
    def title(self) -> str:
        files = self.data or tuple(filter(None, [self.batch.recipe]))
        names = [file.base_name for file in files]
        more = f" and {len(names) - 3:,} more" * (len(names) > 3)
        return ", ".join(names[:3]) + more or "A saved recipe"

    @classmethod
    def load(cls, directory: Path) -> Self:
        try:
            data = parse_json((directory / DOCUMENT_NAME).read_text("utf-8"))
            is_newer = data["format"] > FORMAT
            if not is_newer:
                return cls.model_validate(data)
        except (OSError, ValueError, LookupError, TypeError, RecursionError) as error:
            raise PulcroError(f"Its {DOCUMENT_NAME} is damaged, and was left as it is.") from error
        raise PulcroError("It comes from a newer pulcro. Upgrade pulcro to open it.")


class Project(ProjectHeader):
    model_config = ConfigDict(extra="forbid", arbitrary_types_allowed=True)

    options: dict[str, Any] = {}  # keywords of `clean`
    option_files: dict[str, InputFile] = {}  # the keywords that name a file
    # The next two extend the knowledge file. A header that matches "" is a column of its own.
    header_matches: dict[str, str] = {}
    roles: dict[str, Literal["feature", "identifier"]] = {}
    output_format: str = "csv"

    checksum: str = ""  # of the table whose rows `decisions` refer to
    decisions: StoredDecisions = Field(default_factory=DecisionSet)
    # By checksum, the decisions that do not apply under the current options, but may again.
    inactive_decisions: dict[str, StoredDecisions] = {}

    choices: dict[str, StepEntries] = {}  # by task; a task without an entry follows the advice
    task_index: Annotated[int, Field(ge=0)] = 0  # the task on screen
    plan: StepEntries | None = None  # a loaded plan, which replaces `choices` and the advice
    scored_keys: tuple[str, ...] = ()  # the `finished_keys` whose result has a test score

    @property
    def inactive_count(self) -> int:
        return sum(map(len, self.inactive_decisions.values()))

    def iter_files(self) -> Iterator[InputFile]:
        yield from (*self.data, *self.option_files.values(), *self.batch.data)
        yield from filter(None, [self.batch.recipe])

    def save(self, directory: Path) -> None:
        """Replace the stored document. After a crash it is either the old one or this one."""
        write_private_file(directory / DOCUMENT_NAME, self.model_dump_json(indent=1).encode())
