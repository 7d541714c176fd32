"""The attribute declarations of an ARFF file that pulcro writes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import polars as pl

from pulcro.core.table import to_strings

MAX_CATEGORIES = 1000  # a column with more categories is a string attribute, unless it is the class


@dataclass(frozen=True)
class ArffHeader:
    types: dict[str, str]  # the declared type of each attribute, in order

    @classmethod
    def from_frames(cls, frames: Sequence[pl.DataFrame], class_name: str | None = None) -> Self:
        """Declare the columns and values of all `frames`. The column `class_name` is nominal."""
        parts: dict[str, list[pl.Series]] = {}
        for frame in frames:
            for name, column in zip(frame.columns, frame, strict=True):
                parts.setdefault(name, []).append(column.rename(""))
        return cls({name: _infer_type(parts[name], name == class_name) for name in parts})

    def move_to_end(self, name: str | None) -> Self:
        """Return a copy with the attribute `name` last, which makes it Weka's default class."""
        return replace(
            self, types=dict(sorted(self.types.items(), key=lambda item: item[0] == name))
        )

    def format_declarations(self) -> str:
        names = quote_values(pl.Series(list(self.types), dtype=pl.String))
        lines = map("@attribute {} {}\n".format, names, self.types.values(), strict=True)
        return f"@relation table\n\n{''.join(lines)}\n@data\n"


def quote_values(text: pl.Series) -> pl.Series:
    escaped = text.str.replace_many(["\\", "'", "\n", "\r"], [r"\\", r"\'", r"\n", r"\r"])
    is_unquoted = text.str.contains(r"^[A-Za-z0-9_.:+-]+$").fill_null(True)
    return text.zip_with(is_unquoted, "'" + escaped + "'")


def _infer_type(parts: list[pl.Series], is_class: bool) -> str:
    """Return the ARFF type for one column, given its `parts` from each frame."""
    parts = [part for part in parts if part.null_count() < len(part)] or parts[:1]
    if not is_class and all(part.dtype.is_numeric() for part in parts):
        return "numeric"
    if not is_class and all(part.dtype == pl.Date for part in parts):
        return 'date "yyyy-MM-dd"'
    texts = pl.concat(map(_list_values, parts)).unique(maintain_order=True)
    if not is_class and all(part.dtype == pl.Datetime for part in parts):
        has_whole_seconds = (texts.str.len_bytes() == 19).all()  # and no time zone
        return "date \"yyyy-MM-dd'T'HH:mm:ss\"" if has_whole_seconds else "string"
    is_string = parts[0].dtype.is_temporal() or len(texts) > MAX_CATEGORIES
    if texts.is_empty() or (is_string and not is_class):
        return "string"
    categories = texts if isinstance(parts[0].dtype, pl.Enum) else texts.sort()
    return "{" + ",".join(quote_values(categories)) + "}"


def _list_values(column: pl.Series) -> pl.Series:
    """Return the nonempty values of `column` as text, or the categories of its Enum."""
    is_enum = isinstance(column.dtype, pl.Enum)
    texts = column.dtype.categories if is_enum else to_strings(column)  # type: ignore[attr-defined]
    return texts.filter(texts != "").rename("")
