"""Detection of date columns and of their day-month order."""

import re
from dataclasses import dataclass, replace

import polars as pl

from pulcro.core.columns import Column, ColumnKind
from pulcro.tables.type_inference import dates
from pulcro.tables.type_inference.centuries import infer_last_year
from pulcro.tables.type_inference.codes import to_snake_case

_DEFAULT_DATE_COLUMN = Column(kind=ColumnKind.DATE, day_first=True)
_TEXT_COLUMN = Column(kind=ColumnKind.TEXT)
AMBIGUOUS_CENTURY_NOTICE = (
    "The dates in {} were kept as text, since their two-digit years can be read in two "
    "ways. Write the years with four digits."
)

# These match a name in snake case.
_DATE_NAME = re.compile(
    r"(?<!up)(?<!candi)(?<!vali)(?<!man)(?<!accommo)date(time)?(_[0-9]+)?$|datum$|[a-z]ed_(on|at)$"
    r"|^(date|datum|fecha)_|(^|_)(dob|birthday|fecha|timestamp)$"
)
# A quantity or a key that refers to a date: sales_to_date, date_id.
_NOT_DATE_NAME = re.compile(
    r"(^|_)(id|key|code|count|days|amount|price|total|value|balance|diff|per|since)(_|$)"
    r"|(?<!valid)_(to|on|at|by|before|after|as_of)_(.*_)?date$"
)
_EXPLICIT_MIDNIGHT = r"(?i)[T ](0?0:00(:00(\.0+)?)?([^:.0-9]|$)|12:00(:00)? ?a)"


@dataclass(frozen=True)
class DateProfile:
    """The date format that a column's own cells indicate."""

    shape: str  # the most frequent shape
    time_unit: str | None = None  # set if any cell has a time of day
    day_first: bool | None = None  # None if undetermined
    swapped_separators: str = ""
    ambiguous_cell: str | None = None  # if undetermined, an example such as 03/04/2020
    has_mixed_order: bool = False  # there is evidence for both orders
    # None if two-digit years are ambiguous
    last_year: int | None = _DEFAULT_DATE_COLUMN.last_year
    has_optional_time: bool = False  # some timestamps are bare dates, and none is at midnight

    @property
    def needs_order(self) -> bool:
        return dates.get_format(self.shape, True) != dates.get_format(self.shape, False)

    def to_column(self, day_first: bool | None) -> Column:
        date_format = dates.get_format(self.shape, bool(day_first)) or ""
        has_offset = "%#z" in date_format
        return Column.model_validate(
            {
                "kind": ColumnKind.DATE,
                # Without an order, only the grammar can identify the unambiguous cells.
                "date_format": None if day_first is None and self.needs_order else date_format,
                "day_first": day_first,
                "swapped_separators": self.swapped_separators
                if day_first == self.day_first
                else "",
                "last_year": self.last_year or _DEFAULT_DATE_COLUMN.last_year,
                "time_unit": self.time_unit,
                "time_zone": "UTC" if has_offset else None,
                "strict_time_zone": True,
                "date_precision": "mixed" if self.has_optional_time and not has_offset else None,
            }
        )


def has_date_name(name: str) -> bool:
    """Whether `name` says that its column holds dates.

    >>> [has_date_name(name) for name in ("HireDate", "created_at", "sales_to_date", "update")]
    [True, True, False, False]
    """
    words = to_snake_case(name)
    return bool(_DATE_NAME.search(words)) and not _NOT_DATE_NAME.search(words)


def profile_dates(name: str, counts: pl.DataFrame, cells: pl.Series) -> DateProfile | None:
    """Profile `cells` as dates, or return None if `counts`, their sample, is not dates."""
    is_date_like = counts["cell"].str.contains(dates.DATE_LIKE_PATTERN)
    if not is_date_like.any():
        return None
    counts = counts.filter(~counts["cell"].str.contains(dates.NULL_DATE_PATTERN))
    is_date_like = counts["cell"].str.contains(f"{dates.DATE_LIKE_PATTERN}|^[12][0-9]{{7}}$")
    total = max(int(counts["count"].sum()), 1)
    if counts["count"].filter(is_date_like).sum() < 0.5 * total:
        return None
    years = dates.parse_any_format(counts["cell"], _DEFAULT_DATE_COLUMN).dt.year()
    parsed = counts.with_columns(year=years).drop_nulls("year")
    if parsed["count"].sum() < 0.75 * total:
        return None
    parsed = parsed.with_columns(shape=dates.to_shapes(dates.normalize_dates(parsed["cell"])))
    shapes = parsed.group_by("shape").agg(pl.col("count").sum())
    shape = shapes.sort("count", "shape", descending=True)["shape"][0]
    has_time = (
        "%M" in (dates.get_format(shape, True) or "") or cells.str.contains("[0-9]:[0-9]").any()
    )
    has_nanoseconds = has_time and cells.str.contains(r":[0-9]{2}\.[0-9]{6}0{0,2}[1-9]").any()
    profile = DateProfile(shape, "ns" if has_nanoseconds else "us" if has_time else None)
    if has_time:
        profile = replace(profile, has_optional_time=_has_optional_time(cells))
    short_shapes = [
        candidate
        for candidate in shapes["shape"]
        if "%y" in (dates.get_format(candidate, True) or "")
    ]
    if short_shapes:
        is_short = parsed["shape"].is_in(short_shapes)
        short_year_rows, full_year_rows = parsed.filter(is_short), parsed.filter(~is_short)
        if shape in short_shapes and _are_versions(counts["cell"]):
            return None
        last_year = infer_last_year(
            name, short_year_rows["year"].to_numpy() % 100, full_year_rows["year"].to_numpy()
        )
        is_ambiguous = shape in short_shapes and _may_start_with_year(short_year_rows["cell"])
        profile = replace(profile, last_year=None if is_ambiguous else last_year)
    else:  # for the cells outside the sample, and for new rows
        full_years = parsed["year"].to_numpy()
        profile = replace(profile, last_year=infer_last_year(name, full_years[:0], full_years))
    order_dependent_cells = cells.filter(cells.str.contains("^[^0-9]*[0-9]{1,2}[-/.] ?[0-9]"))
    return (
        _infer_day_order(profile, order_dependent_cells) if len(order_dependent_cells) else profile
    )


def resolve_date_column(
    profile: DateProfile, user_choice: bool | None, file_choice: bool | None
) -> tuple[Column, list[str]]:
    """Return the column for `profile`, and notice templates. The choices are `day_first` values."""
    choices = (user_choice, profile.day_first, None if profile.has_mixed_order else file_choice)
    order = next((choice for choice in choices if choice is not None), None)
    notices = []
    if profile.ambiguous_cell and order is None:
        cause = (
            "some have the day first and some the month"
            if profile.has_mixed_order
            else "both orders fit"
        )
        outcome = "The dates in {} were" if profile.needs_order else "Some dates in {} were"
        notices.append(
            f"{outcome} kept as text, since {cause}: {profile.ambiguous_cell} could be "
            "either of two days. Say which with --day-first or --month-first."
        )
    elif (
        user_choice is None
        and order is not None
        and (profile.needs_order or profile.ambiguous_cell)
    ):
        first_field, option = ("day", "--month-first") if order else ("month", "--day-first")
        notices.append(
            f"Dates in {{}} were read with the {first_field} first; {option} overrides that."
        )
    if profile.last_year is None:
        return _TEXT_COLUMN, [*notices, AMBIGUOUS_CENTURY_NOTICE]
    if profile.ambiguous_cell and order is None and profile.needs_order:
        return _TEXT_COLUMN, notices
    column = profile.to_column(order)
    if "%y" in (column.date_format or ""):
        notices.append(format_century_notice(column.last_year))
    return column, notices


def format_century_notice(last_year: int) -> str:
    return f"Two-digit years in {{}} were read as {last_year - 99} to {last_year}."


def _has_optional_time(cells: pl.Series) -> bool:
    """Whether `cells` include bare dates but no midnight, so that midnight means a bare date."""
    candidates = cells.filter(~cells.str.contains(":", literal=True)).unique()
    shapes = dates.to_shapes(dates.normalize_dates(candidates)).unique()
    formats = [dates.get_format(shape, True) for shape in shapes]
    return (
        any(date_format and "%M" not in date_format for date_format in formats)
        and not cells.str.contains(_EXPLICIT_MIDNIGHT).any()
    )


def _are_versions(cells: pl.Series) -> bool:
    """Whether `cells` include versions such as 1.2.9 or 1.0.12, so that 1.2.10 is not a date."""
    return cells.str.contains(r"^[0-9]+\.([0-9]+\.[0-9]|0\.[0-9]+)$").any()


def _may_start_with_year(cells: pl.Series) -> bool:
    """Whether `cells` fit yy-mm-dd, with a last field that varies more than the first."""
    fields = cells.str.extract_groups(r"^\s*([0-9]{2})[-/.]([0-9]{2})[-/.]([0-9]{2})")
    first, month, last = fields.struct.unnest().cast(pl.Int64)
    if first.has_nulls() or not ((month <= 12) & last.is_between(1, 31)).all():
        return False
    return last.n_unique() > first.n_unique() > 0


def _infer_day_order(profile: DateProfile, cells: pl.Series) -> DateProfile:
    days = cells.str.extract(r"([0-9]{1,2}[-/.] ?[0-9]{1,2}[-/.] ?[0-9]{2,4})").drop_nulls()
    days = days.unique().sort()
    fields = days.str.extract_groups(dates.DAY_AND_MONTH_PATTERN).struct.unnest()
    fields = fields.cast({"a": pl.Int64, "b": pl.Int64}).with_columns(cell=days)
    first_field, second_field = pl.col("a"), pl.col("b")
    votes = fields.group_by("mark").agg(
        pl.len(),
        day=(first_field.is_between(13, 31) & second_field.is_between(1, 12)).sum(),
        month=(second_field.is_between(13, 31) & first_field.is_between(1, 12)).sum(),
    )
    rows = votes.sort("len", "mark", descending=True).select("mark", "day", "month").rows()
    orders = {separator: day > month for separator, day, month in rows if day or month}
    ambiguous_cells = fields.filter(
        first_field <= 12, second_field <= 12, first_field != second_field
    )["cell"]
    ambiguous_cell = ambiguous_cells[0] if len(ambiguous_cells) else None
    if any(min(day, month) > max(1, 0.1 * (day + month)) for _, day, month in rows):
        return replace(profile, ambiguous_cell=ambiguous_cell, has_mixed_order=True)
    if not orders:
        day_first = _infer_order_from_spacing(days)
        return replace(
            profile,
            day_first=day_first,
            ambiguous_cell=ambiguous_cell if day_first is None else None,
        )
    day_first = next(iter(orders.values()))
    opposite_separators = "".join(
        separator for separator, order in orders.items() if order != day_first
    )
    return replace(profile, day_first=day_first, swapped_separators=opposite_separators)


def _infer_order_from_spacing(days: pl.Series) -> bool | None:
    """Return `day_first` if exactly one order makes `days` evenly spaced; otherwise None."""
    step_ratios = {}
    for order in (True, False):
        parsed = dates.parse_any_format(days, Column(kind=ColumnKind.DATE, day_first=order))
        steps = parsed.drop_nulls().unique().sort().diff().drop_nulls().dt.total_days().to_numpy()
        if len(steps) < 4:
            return None
        step_ratios[order] = steps.max() / steps.min()
    return next(
        (order for order in (True, False) if step_ratios[order] < 1.2 < 5 < step_ratios[not order]),
        None,
    )
