"""Detection of survey codes for a refused or unknown answer: 77, 88, 99; 997 to 999; -7 to -9."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import cast

import numpy as np
import polars as pl

from pulcro.algorithms.scored_repair import DECISIVE_SCORE
from pulcro.core.table import Table, to_float_array
from pulcro.methods.repair import name_hints
from pulcro.methods.repair.marker_scores import LIKELY_SCORE, MIN_SENTINEL_ROWS, POSSIBLE_SCORE
from pulcro.methods.repair.sentinels import ValueHistogram

_POSITIVE_SERIES = [
    series
    for nines in (99, 999, 9999, 99999)
    for series in (
        frozenset(nines // 9 * digit for digit in range(5, 10)),  # 55, 66, 77, 88, 99
        frozenset(range(nines - 4, nines + 1)),  # 95 to 99
    )
]
_SERIES = (
    *_POSITIVE_SERIES,
    frozenset(range(-9, -5)),
    *(frozenset(-code for code in series) for series in _POSITIVE_SERIES),
)
_CODES = frozenset[int]().union(*_SERIES)
MIN_SCALE_VALUE = -5  # bipolar scales run from -5 to 5 at most
MAX_SCALE_LENGTH = 31
MAX_YEAR_RATIO = 4  # of the row counts of consecutive years
HEAD_SIZE = 1000  # rows that the fast path inspects
# A more frequent code may be an answer: some surveys write 88 for "none".
MAX_CODE_FRACTION = 0.3


@dataclass(frozen=True)
class CodedColumn:
    """A column's valid answers, and the values beyond a gap, which are all conventional codes."""

    answers: ValueHistogram
    codes: ValueHistogram

    @property
    def code_set(self) -> frozenset[int]:
        return frozenset(map(int, self.codes.values))

    @property
    def is_scale(self) -> bool:
        """Whether the answers are a short run of integers with few holes."""
        values = self.answers.values
        length = values[-1] - values[0] + 1
        return bool(length <= min(MAX_SCALE_LENGTH, 1.5 * len(values)) and not (values % 1).any())

    @property
    def is_bounded(self) -> bool:
        """Whether the answers have no long tail that could reach the codes."""
        lower, upper = self.answers.compute_quantiles(0.05, 0.95)
        return self.is_scale or bool(np.ptp(self.answers.values) < 3 * (upper - lower))

    @property
    def may_be_years(self) -> bool:
        """Whether the values may be two-digit years around 2000: 98, 99, 0, 1."""
        codes = self.codes.values
        is_run = codes[-1] == 99 and codes[0] == 100 - len(codes) and self.answers.values[0] == 0
        counts = np.append(self.codes.counts, self.answers.counts[0])
        return bool(is_run and (np.abs(np.diff(np.log(counts))) < np.log(MAX_YEAR_RATIO)).all())


def find_survey_codes(train: Table, names: Iterable[str]) -> dict[str, dict[float, float]]:
    """Return the score of each survey code, for those of the numeric columns `names` with any.

    Codes are decisive if several columns share them. The result also has the codes that only the
    other columns show, for new rows.
    """
    names = [name for name in names if not name_hints.is_number_label(name)]
    extremes = {
        name: cast(tuple[float, float], (train[name].min(), train[name].max())) for name in names
    }
    columns = {
        name: column
        for name in names
        if _may_have_codes(train[name], extremes[name]) and (column := _split_codes(train, name))
    }
    shared_codes = _find_shared_codes(columns)
    scores = {name: _score_codes(column, shared_codes) for name, column in columns.items()}
    for name, column in columns.items():
        if set(scores[name].values()) == {DECISIVE_SCORE} and column.is_scale:
            limits = tuple(column.answers.values[[0, -1]])
            for other_name in names:
                if extremes[other_name] == limits and not name_hints.is_signed(other_name):
                    scores.setdefault(other_name, {}).update(scores[name])
    return scores


def _may_have_codes(values: pl.Series, extremes: tuple[float, float]) -> bool:
    """Return whether one of the `extremes` is a code that lies far from the first `values`."""
    if not (codes := [extreme for extreme in extremes if extreme in _CODES]):
        return False
    head = to_float_array(values.head(HEAD_SIZE).drop_nulls())
    answers = head[~np.isin(head, list(_CODES))]
    return not len(answers) or bool(
        _is_beyond_gap(np.array(codes), answers.min(), answers.max()).any()
    )


def _split_codes(train: Table, name: str) -> CodedColumn | None:
    histogram = ValueHistogram(
        *np.unique(to_float_array(train[name].drop_nulls()), return_counts=True)
    )
    is_code = np.isin(histogram.values, list(_CODES))
    if is_code.all():
        return None
    low, high = histogram.values[~is_code][[0, -1]]
    is_code &= _is_beyond_gap(histogram.values, low, high)
    if name_hints.is_signed(name):
        is_code &= histogram.values > 0
    answers, codes = histogram[~is_code], histogram[is_code]
    # An age of 77 among 18 to 70 is no code, and the gap starts above it.
    is_detached = _is_beyond_gap(codes.values, *answers.values[[0, -1]]).all()
    if not len(codes) or len(answers) < 2 or answers.total < 10 or not is_detached:
        return None
    column = CodedColumn(answers, codes)
    is_price = name_hints.is_amount(name) and codes.values[-1] > 0 and not column.is_scale
    return column if column.is_bounded and not is_price else None


def _is_beyond_gap(values: np.ndarray, low: float, high: float) -> np.ndarray:
    is_negative_code = (values < min(2 * low, 0)) & (low >= MIN_SCALE_VALUE or values <= -99)
    return np.asarray(is_negative_code | (values > max(2 * high, 0)))


def _find_shared_codes(columns: Mapping[str, CodedColumn]) -> frozenset[int]:
    """Return the codes that the table's columns confirm for each other.

    That takes two codes in two columns, or one code in three scales, in repeated rows.
    """
    shared_codes: set[int] = set()
    candidates = [column for column in columns.values() if not column.may_be_years]
    for series in _SERIES:
        members = [column for column in candidates if column.code_set & series]
        codes = series & frozenset[int]().union(*(column.code_set for column in members))
        row_count = sum(column.codes.get_count(code) for column in members for code in codes)
        has_common_code = any(
            sum(code in column.code_set for column in members) > 1 for code in codes
        )
        is_confirmed = (len(codes) > 1 and has_common_code) or (
            sum(column.is_scale for column in members) >= 3
        )
        if is_confirmed and row_count >= 2 * MIN_SENTINEL_ROWS:
            shared_codes |= codes
    return frozenset(shared_codes)


def _score_codes(column: CodedColumn, shared_codes: frozenset[int]) -> dict[float, float]:
    codes, answers = column.codes, column.answers
    # 997, 998 and 999 together need no second column.
    is_full_series = any(
        len(column.code_set & series) >= 3 and min(map(abs, series)) > 100 for series in _SERIES
    )
    is_shared = not shared_codes.isdisjoint(column.code_set)
    if not (is_shared or (len(codes) > 1 and codes.total >= MIN_SENTINEL_ROWS)):
        return {}  # `find_sentinels` scores a lone code
    if codes.counts.max() > MAX_CODE_FRACTION * (codes.total + answers.total):
        return dict.fromkeys(map(float, codes.values), POSSIBLE_SCORE)
    if not (is_shared or is_full_series):
        score = POSSIBLE_SCORE if column.may_be_years else LIKELY_SCORE
        return dict.fromkeys(map(float, codes.values), score)
    # New rows may hold any code of the same series.
    related_codes = np.array(
        [code for series in _SERIES if series & column.code_set for code in series & shared_codes],
        float,
    )
    related_codes = related_codes[_is_beyond_gap(related_codes, *answers.values[[0, -1]])]
    return dict.fromkeys(map(float, [*codes.values, *related_codes]), DECISIVE_SCORE)
