"""The base class of value parsers, which read a notation that a whole column is written in."""

from abc import abstractmethod
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

import polars as pl
from pydantic import BaseModel, BeforeValidator, ConfigDict, SerializeAsAny

from pulcro.core.documents import FailFastMixin

if TYPE_CHECKING:
    from pulcro.core.columns import Column

_PARSERS_BY_TAG: dict[str, type[ValueParser]] = {}


class ValueParser(FailFastMixin, BaseModel):
    """A notation with the parameters that were detected for one column. Recipes store it.

    A subclass gives `tag` a unique default, which must never change.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    # Excluding this method for a column disables the column's parser.
    repair_key: ClassVar[str]

    tag: str

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        if isinstance(tag := cls.model_fields["tag"].default, str):
            _PARSERS_BY_TAG[tag] = cls

    @abstractmethod
    def parse_texts(self, texts: pl.Series, column: Column) -> pl.Series:
        """Return the value of each of the distinct, non-null `texts`, independently of the others.

        The dtype is Float64 for numbers, Date or Datetime for dates, and String for categories. A
        null leaves the text to the standard parsing of `column`.
        """

    @abstractmethod
    def describe_conversion(self) -> str:
        """Return the sentence that the change log gives as the reason."""


def _load_parser(value: object) -> object:
    if not isinstance(value, dict):
        return value
    if (parser_class := _PARSERS_BY_TAG.get(str(value.get("tag")))) is None:
        raise ValueError(f'there is no value parser with the tag "{value.get("tag")}"')
    return parser_class.model_validate(value)


type StoredParser = Annotated[SerializeAsAny[ValueParser], BeforeValidator(_load_parser)]
