"""Generation of an editable knowledge file from the diagnosis."""

import json
import math
from collections.abc import Iterator, Sequence

import polars as pl

from pulcro.core.columns import ColumnKind, Role
from pulcro.core.findings import FindingStatus, IssueKind
from pulcro.core.knowledge import HierarchyLink
from pulcro.core.privacy import MIN_SHARED_ROWS, list_shared_values
from pulcro.core.table import Table, list_categories
from pulcro.knowledge.name_matching import normalize_category
from pulcro.tables.type_inference.cells import is_missing_marker

MAX_LISTED_VALUES = 20
_HEADER = """\
# A draft of what is known of this table, as pulcro found it in all of its rows.
# Correct it, add what only you know, and pass it with --knowledge.
# A value beyond a limit becomes missing, in new rows too. The limits here are wide estimates.
"""
_FOOTER = """
# A rule across columns looks like this:
# [[rule]]
# check = "end >= start"
"""


def render_template(table: Table, findings: pl.DataFrame, links: Sequence[HierarchyLink]) -> str:
    """Return a TOML knowledge file for the repaired `table` and the `findings` on its cells."""
    findings = findings.rename({"value": "before", "suggestion": "after"})
    counts = findings.group_by(
        "column", "kind", "status", "before", "after", maintain_order=True
    ).len()
    repairs = counts.filter(pl.col("len") >= MIN_SHARED_ROWS)
    repairs_by_column = repairs.partition_by("column", as_dict=True)
    linked_names = {name for link in links for name in (link.child, link.parent)}
    sections = [_HEADER, "format = 1\n"]
    for name in table.columns:
        settings = [
            *_iter_settings(
                table, name, repairs_by_column.get((name,), repairs.clear()), name in linked_names
            )
        ]
        if settings:
            sections.append("\n".join([f"[columns.{_format_toml(name)}]", *settings, ""]))
    for link in links:
        evidence = "".join(
            character if character.isprintable() else " " for character in link.evidence
        )
        sections.append(
            f"# {evidence}\n[[hierarchy]]\ncolumns = {_format_toml([link.child, link.parent])}\n"
        )
    return "\n".join(sections) + _FOOTER


def _iter_settings(
    table: Table, name: str, repairs: pl.DataFrame, is_linked: bool
) -> Iterator[str]:
    column, values = table.columns[name], table[name]
    if column.role in (Role.IDENTIFIER, Role.GROUP, Role.TIME):
        yield f"role = {_format_toml(column.role.value)}"
    if column.role not in (Role.FEATURE, Role.TARGET):
        return
    if column.kind is ColumnKind.NUMBER and is_linked:
        yield 'type = "number"'
    if column.kind is ColumnKind.NUMBER and column.role is Role.FEATURE and values.n_unique() > 10:
        numbers = values.drop_nulls().cast(pl.Float64).to_numpy()
        low, high = float(numbers.min()), float(numbers.max())
        if 1e-300 < high - low < 1e300:
            minimum = 0 if low >= 0 else -_round_up(max(high, 0) - 2 * low)
            yield f"minimum = {minimum:.15g}  # the rows run from {low:.6g}"
            yield f"maximum = {_round_up(max(high, 0) + high - low):.15g}  # to {high:.6g}"
    # Settings take effect when the file is passed back, so write suggestions as comments.
    is_declarable = pl.col("kind").is_in([IssueKind.DISGUISED, IssueKind.VARIANT])
    suggestions = repairs.filter(is_declarable, status=FindingStatus.SUGGESTED.value).head(
        MAX_LISTED_VALUES
    )
    for variant, canonical in suggestions["before", "after"].rows():
        meaning = (
            "a code for a missing value"
            if canonical is None
            else f"a synonym of {_format_toml(canonical)}"
        )
        yield f"# {_format_toml(variant)} may be {meaning}"
    repairs = repairs.filter(status=FindingStatus.APPLIED.value)
    codes = repairs.filter(kind=IssueKind.DISGUISED.value)["before"].drop_nulls()
    codes = codes.filter(~is_missing_marker(codes, unambiguous_only=True)).head(MAX_LISTED_VALUES)
    if len(codes):
        yield f"missing = {_format_toml(codes.to_list())}"
    if column.kind is ColumnKind.CATEGORY:
        yield from _iter_category_settings(values, repairs.filter(kind=IssueKind.VARIANT.value))


def _iter_category_settings(values: pl.Series, variants: pl.DataFrame) -> Iterator[str]:
    categories = list_categories(values)
    if 0 < len(categories) <= MAX_LISTED_VALUES and len(list_shared_values(values)) == len(
        categories
    ):
        yield f"# levels = {_format_toml(categories.to_list())}  # if no other is valid"
    used_forms, synonyms = set(map(normalize_category, categories)), dict[str, list[str]]()
    # categories differ only by case, and synonyms ignore case
    if len(used_forms) < len(categories):
        return
    for variant, canonical in variants.select("before", "after").drop_nulls().head(500).rows():
        if normalize_category(variant) not in used_forms:
            used_forms.add(normalize_category(variant))
            synonyms.setdefault(canonical, []).append(variant)
    for category, category_variants in synonyms.items():
        yield f"synonyms.{_format_toml(category)} = {_format_toml(category_variants)}"


def _round_up(size: float) -> float:
    """Return the smallest of 1, 2, 5, 10, 20 and so on that is at least `size`.

    >>> _round_up(139), _round_up(0.7)
    (200.0, 1.0)
    """
    power = 10.0 ** math.floor(math.log10(size))
    return next(step * power for step in (1, 2, 5, 10, 20) if step * power >= size)


def _format_toml(value: str | list[str]) -> str:
    """Format `value` as TOML, which matches JSON except for the DEL character."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
