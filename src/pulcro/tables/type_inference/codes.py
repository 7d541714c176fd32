"""Detection of numeric codes, such as postcodes, versions, diagnoses and yyyymmdd dates."""

import re

import numpy as np
import polars as pl

from pulcro.core.columns import Column, ColumnKind
from pulcro.core.table import IntArray, drop_missing, to_float_array
from pulcro.tables.type_inference.cells import sample_cells
from pulcro.tables.type_inference.parsing import MAX_EXACT_INTEGER

_CALENDAR_NAME = re.compile(r"(?i)month|mnth|hour|day|week|minute|second|year|^(hr|hh|mm|dd|yy)$")
_CALENDAR_RANGES = {(1, 12), (0, 23), (1, 24), (1, 30), (1, 31), (1, 52), (1, 53), (0, 59)}

# These match a name in snake case. A qualifier may follow: zip5, diag_1, phone_no, zip_origin.
_QUALIFIER = r"(_(no|nr|num|number|home|work|from|to|orig|origin|dest|destination))*(_\d\d?)?$"
_CODE_NAME = re.compile(
    r"((?<!_of_)(?<![ed][ne])code|(^|_)(zip|postal|plz|cep|fips|naics|sic|icd|dial(l?ing)?"
    rf"|version|firmware)){_QUALIFIER}"
)
_DOTTED_CODE_NAME = re.compile(rf"(^|_)(version|ver|firmware|icd|(?<!_of_)code){_QUALIFIER}")
_DIAGNOSIS_NAME = re.compile(
    r"^((primary|secondary|principal|main|admit|admitting|admission|discharge)_)?"
    rf"(diagnosis|diag(?=_\d)|dx){_QUALIFIER}"
)
_PHONE_NAME = re.compile(rf"(phone|(^|_)(tel|fax|mobile|msisdn)){_QUALIFIER}")
_DATE_NAME = re.compile(r"date|(^|_)(day|dt|dob|born|time|datum|fecha|(yyyy|y)m+d+)(_|$)|_(on|at)$")
_NAME_PATTERNS = (_CODE_NAME, _DIAGNOSIS_NAME, _PHONE_NAME, _DATE_NAME)
_MEASUREMENT = re.compile(r"(?m)^-|\.[0-9]{4}")
_COMPACT_DATE = re.compile(r"(1[89]|2[01])[0-9]{6}\b")
_HEAD_SIZE = 20  # cells that the fast paths inspect
_OPTION_LIST = r"^[1-9][0-9]?(,[1-9][0-9]?)*$"


def to_snake_case(name: str) -> str:
    """Split `name` into words and numbers.

    >>> to_snake_case("ShipZIP5"), to_snake_case("Phone #")
    ('ship_zip_5', 'phone')
    """
    return "_".join(re.findall(r"[A-Z]+(?![a-z])|[^\W\d_][^\W\d_A-Z]*|\d+", name)).lower()


def has_code_name(name: str) -> bool:
    """Whether `name` says that any number in its column is a code."""
    return bool(_CODE_NAME.search(to_snake_case(name)))


def infer_integer_codes(name: str, cells: pl.Series) -> Column | None:
    """Return the type of the column `name` if its `cells` are integer codes; otherwise None."""
    words, head = to_snake_case(name), drop_missing(cells).head(_HEAD_SIZE).to_list()
    has_compact_date = any(_COMPACT_DATE.match(str(cell)) for cell in head[::4])
    if not (has_compact_date or any(pattern.search(words) for pattern in _NAME_PATTERNS)):
        return None
    values = _parse_integers(sample_cells(cells, 4000))
    if not len(values):
        return None
    sorted_values = np.sort(values)
    median = sorted_values[len(sorted_values) // 2]
    if 1800_01_01 <= median <= 2100_12_31:
        dates = pl.Series(values).cast(pl.String).str.to_date("%Y%m%d", strict=False)
        if dates.count() >= 0.9 * len(values):  # the others are placeholders such as 0
            is_date = _DATE_NAME.search(words) and not has_code_name(name)
            return (
                Column(kind=ColumnKind.DATE, date_format="%Y%m%d")
                if is_date
                else Column(kind=ColumnKind.CATEGORY)
            )
    is_phone = median >= 10**6 and _PHONE_NAME.search(words)
    # yymmdd or mmddyy, whose order is unknown. yyyymm is a number, since it sorts by time.
    is_short_date = (
        words.split("_")[-1] == "date"
        and 10**5 <= sorted_values[-1] <= 99_12_31
        and (values % 100 > 12).any()
    )
    is_diagnosis = median >= 100 and _DIAGNOSIS_NAME.search(words)
    is_code = has_code_name(name) or is_phone or is_short_date or is_diagnosis
    return Column(kind=ColumnKind.CATEGORY) if is_code else None


def _parse_integers(cells: pl.Series) -> IntArray:
    """Parse cells such as 3067, 3067.0 and 612 345 678. One fraction makes the result empty."""
    if cells.dtype == pl.String:
        cells = cells.str.replace_all(" ", "", literal=True)
    values = to_float_array(cells.cast(pl.Float64, strict=False))
    values = values[np.abs(values) <= MAX_EXACT_INTEGER]
    return (values[:0] if (values % 1).any() else values).astype(np.int64)


def are_fractional_codes(name: str, cells: pl.Series) -> bool:
    """Whether `cells`, which parse as floats, are codes: version 1.10, diagnosis 038.9 or 12E3."""
    words = to_snake_case(name)
    if _DOTTED_CODE_NAME.search(words):
        return not cells.str.contains(r"^-|\.[0-9]{5}").any()
    if _DIAGNOSIS_NAME.search(words):
        return cells.str.contains(r"^[0-9]{3}(\.[0-9]{1,2})?$").sum() > len(cells) / 2
    if _MEASUREMENT.search("\n".join(cells.head(_HEAD_SIZE).to_list())):
        return False
    if not cells.str.contains(r"^0[0-9]|[0-9][eE][0-9]|\.10$").any():
        return False
    if not cells.str.contains(".", literal=True).any():
        return cells.str.contains("^[0-9]+E[0-9]+$").any() or cells.str.len_bytes().n_unique() == 1
    components = cells.unique().str.extract_groups(r"^([0-9]+)\.?([0-9]*)$").struct.unnest()
    integer_parts, fractional_parts = components.drop_nulls()
    if fractional_parts.str.len_bytes().n_unique() < 2:  # a padded measurement has one length
        return False
    # Minor versions count 8, 9, 10, 11, whereas hundredths spread from 01 to 99.
    if fractional_parts.str.contains("^([12]?[0-9])?$").all() and {"9", "10"} <= set(
        fractional_parts
    ):
        return True
    return (
        integer_parts.str.contains("^0[0-9]").any()
        and integer_parts.str.len_bytes().n_unique() == 1
    )


def are_option_lists(cells: pl.Series) -> bool:
    """Whether the unique `cells` could be multiple-choice answers, such as 3 and 2,5."""
    if not cells.str.contains(_OPTION_LIST).all():
        return False
    options = cells.str.split(",")
    lengths = options.list.len()
    return (lengths > 1).any() and (options.list.n_unique() == lengths).all()


def infer_code_width(name: str, cells: pl.Series) -> int | None:
    """Return the zero-padded width if `cells` are codes that numeric parsing would alter.

    Return 0 for codes of varying length, and None if `cells` are not such codes.
    """
    is_code = cells.str.contains(r"^\s*(0+[1-9][0-9]*|\+[0-9]{9,}|-?[0-9]{16,})\s*$")
    if not is_code.any():  # dialling codes all have a plus sign
        return 0 if "+" in (cells[0] or "+") and cells.str.contains(r"^\+[0-9 ]+$").all() else None
    code_cells, digits = cells.filter(is_code), cells.str.strip_chars()
    digits = digits.filter(digits.str.contains("^[-+]?[0-9]+$"))
    if cells.str.contains(r"^\s*-?[0-9]*[.,][0-9]").sum() > len(code_cells):
        return None
    lengths = digits.str.len_bytes()
    has_typical_length = (code_cells.str.strip_chars().str.len_bytes() == lengths.median()).any()
    if not has_typical_length and len(code_cells) < 0.02 * len(digits):
        return None
    if (lengths <= 2).all():
        values = digits.cast(pl.Int64).unique().sort()
        is_calendar_range = (values[0], values[-1]) in _CALENDAR_RANGES and (
            values.diff() == 1
        ).all()
        if _CALENDAR_NAME.search(name) or (
            is_calendar_range and not re.search(r"(?i)code|id$", name)
        ):
            return None
    return (
        int(lengths[0]) if lengths.n_unique() == 1 and code_cells.str.starts_with("0").any() else 0
    )
