"""The findings of a validation, and which of them fail a batch."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, timedelta
from enum import StrEnum

from pulcro.errors import PulcroError, suggest_name


class CheckKind(StrEnum):
    """The kinds of finding. Within a column, those that explain the others come first."""

    ABSENT = "absent"
    SWAP = "swap"
    CONSTANT = "constant"
    SIGN = "sign"
    SCALE = "scale"
    SHIFT = "shift"
    UNPARSED = "unparsed"
    MISSING = "missing"
    CATEGORY = "category"
    FORMAT = "format"
    LABEL = "label"
    RULE = "rule"
    RANGE = "range"
    DUPLICATE = "duplicate"
    EXTRA = "extra"


class Severity(StrEnum):
    ERROR = "error"  # fails the batch
    WARNING = "warning"
    INFO = "info"  # single rows that fail a row check


# These do not change the result for any row, so by default they are warnings.
HARMLESS_KINDS = frozenset({CheckKind.DUPLICATE, CheckKind.EXTRA})
DEFAULT_FAILING_KINDS = frozenset(CheckKind) - HARMLESS_KINDS


@dataclass(frozen=True)
class Finding:
    kind: CheckKind
    column: str | None
    message: str
    effect: float = 1  # the fraction of rows or values that are affected
    suggestion: str | None = None  # the column of the batch that probably holds these values
    can_fail: bool = True


def parse_failing_kinds(names: str | Iterable[str] | None) -> frozenset[CheckKind]:
    """Return the kinds that `--fail-on` names. "default" stands for the default kinds.

    >>> parse_failing_kinds(["default,duplicate"]) - DEFAULT_FAILING_KINDS
    frozenset({<CheckKind.DUPLICATE: 'duplicate'>})
    """
    kinds: set[CheckKind] = set()
    for text in [names] if isinstance(names, str) else names or ["default"]:
        for name in (part.strip().lower() for part in text.split(",")):
            if name != "default" and name not in CheckKind:
                hint = suggest_name(name, ["default", *CheckKind])
                raise PulcroError(f'"{name}" is not a kind of check (--fail-on). {hint}')
            kinds |= DEFAULT_FAILING_KINDS if name == "default" else {CheckKind(name)}
    return frozenset(kinds)


def format_rate(rate: float) -> str:
    """Format `rate` as a percentage that is 0% or 100% only if `rate` is 0 or 1.

    >>> [format_rate(rate) for rate in (0, 0.0004, 0.123, 0.998, 1)]
    ['0%', 'under 1%', '12%', 'over 99%', '100%']
    """
    return "under 1%" if 0 < rate < 0.01 else "over 99%" if 0.99 < rate < 1 else f"{rate:.0%}"


def format_number(number: float, is_date: bool = False) -> str:
    """Format `number` with about four significant digits, or as a date if it counts days.

    >>> format_number(2014.0), format_number(0.123456), format_number(1234567.8)
    ('2014', '0.1235', '1,234,568')
    >>> format_number(365.5, is_date=True)
    '1971-01-01'
    """
    if is_date:
        epoch = date(1970, 1, 1)
        days = min(max(number // 1, (date.min - epoch).days), (date.max - epoch).days)
        return str(epoch + timedelta(days))
    return f"{number:,.0f}" if 9_999.5 <= abs(number) < 1e15 else f"{number + 0.0:.4g}"
