"""Repair of disguised missing values: marker words, sentinel numbers and sentinel dates."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from datetime import date
from functools import lru_cache
from typing import Annotated, cast

import numpy as np
import polars as pl
from pydantic import Field

from pulcro.algorithms.concentration import ConcentrationTest
from pulcro.algorithms.scored_repair import DECISIVE_SCORE
from pulcro.core.columns import MIXED, ColumnKind, Role, Task
from pulcro.core.costs import Cost
from pulcro.core.findings import IssueKind
from pulcro.core.knowledge import ColumnKnowledge
from pulcro.core.registry import register_method
from pulcro.core.stored_names import stored_as
from pulcro.core.table import FloatArray, Table, drop_missing, set_missing
from pulcro.methods.repair.base import ScoredColumnRepair
from pulcro.methods.repair.coordinates import CoordinatePair, find_coordinate_pairs
from pulcro.methods.repair.marker_scores import score_markers, score_sentinels, score_words
from pulcro.methods.repair.placeholder_dates import get_calendar_days, score_placeholder_dates
from pulcro.methods.repair.sentinels import find_sentinels
from pulcro.methods.repair.survey_codes import find_survey_codes
from pulcro.methods.repair.two_sample_test import TwoSampleTest
from pulcro.runtime.workers import map_columns
from pulcro.tables.type_inference.cells import (
    count_values,
    is_missing_marker,
    list_unique,
    map_unique,
    sample_cells,
)
from pulcro.tables.type_inference.estimates import NON_DETECT_WORDS, has_detection_limit
from pulcro.tables.type_inference.numbers import (
    may_contain_numbers,
    may_equal_any,
    parse_quantities,
)

# In a categorical column these are valid values, never markers.
_VALID_CATEGORY_PATTERN = re.compile(
    r"none|nil|nd|x+|not applicable|unavailable|tb[ad]|[-+]?inf(inity)?"
)
_REGIONS = frozenset({"EMEA", "APAC", "APJ", "LATAM", "MENA", "EU"})
_MIN_INDICATOR_FRACTION = 0.005
_NUMBER_CODE = r"^\s*-99+(\.0+)?\s*$"


@dataclass(frozen=True)
class MissingMarkers:
    numbers: tuple[float, ...] = ()
    dates: tuple[date, ...] = ()
    # lower-case words that resemble markers but are valid here
    valid_words: Annotated[tuple[str, ...], stored_as("levels")] = ()
    indicator: str | None = None  # the name of the missing-value indicator column
    number_scores: dict[float, float] = field(default_factory=dict)  # for each of `numbers`
    # where the data overrides the prior
    word_scores: dict[str, float] = field(default_factory=dict)
    coordinate_pair: CoordinatePair | None = None  # set for a latitude or a longitude
    date_scores: tuple[float, ...] = ()  # for each of `dates`


@register_method("repair.markers", approach="Repair")
class MissingMarkerRepair(ScoredColumnRepair[MissingMarkers]):
    """Convert markers such as ?, N/A, inf, -999 and survey codes to missing values.

    Each column is evaluated separately: NA among country codes, None among categories and a cap
    such as 99999 are valid values. Avoid it for a column in which a repeated extreme number is
    valid.

    >>> import polars as pl
    >>> from pulcro import steps
    >>> X = pl.DataFrame({"age": ["?", "-999", *map(str, range(20, 60))]})
    >>> steps.RepairMarkers().fit_transform(X)["age"][:3].to_list()
    [None, None, 20]
    """

    accepted_kinds = MIXED | {ColumnKind.DATE}
    roles = frozenset({Role.FEATURE, Role.TIME, Role.GROUP})
    normalizes_target = True
    issue_kind = IssueKind.DISGUISED
    cost = Cost(30)

    zeros: Annotated[
        bool, Field(description="Treat impossible zeros, such as a blood pressure of 0, as missing")
    ] = True
    indicators: Annotated[
        bool, Field(description="Add a 0/1 indicator column where missingness is informative")
    ] = True

    def fit(self, train: Table) -> dict[str, MissingMarkers]:
        two_sample_test, concentration_test = TwoSampleTest(train), ConcentrationTest(train)
        names = self.list_supported_columns(train)
        numeric_names = [name for name in names if _is_measurement(train, name)]
        survey_codes = find_survey_codes(train, numeric_names)
        coordinate_pairs = find_coordinate_pairs(
            train, [name for name in numeric_names if self.zeros and name != train.target]
        )

        def fit_column(name: str) -> MissingMarkers:
            markers = self._detect_markers(
                train, name, survey_codes.get(name, {}), two_sample_test, concentration_test
            )
            markers = replace(markers, coordinate_pair=coordinate_pairs.get(name))
            return _apply_knowledge(markers, train, name)

        state = map_columns(fit_column, names, len(train))
        for name, markers in state.items():
            if self.indicators and train.columns[name].role is Role.FEATURE:
                column = two_sample_test.sample.select([name])
                if _has_enough_markers(markers, column, name) and _is_missingness_informative(
                    column, super().transform({name: markers}, column), name, two_sample_test
                ):
                    state[name] = replace(
                        markers, indicator=train.make_unique_name(f"{name}_missing")
                    )
        return state

    def _detect_markers(
        self,
        train: Table,
        name: str,
        survey_codes: Mapping[float, float],
        two_sample_test: TwoSampleTest,
        concentration_test: ConcentrationTest,
    ) -> MissingMarkers:
        kind, role = train.columns[name].kind, train.columns[name].role
        if kind is ColumnKind.CATEGORY:
            is_label = _is_label(train, name)
            marker_words = _find_marker_words(list_unique(train[name]))
            categories = _find_valid_categories(
                train[name], marker_words, name, is_label, two_sample_test
            )
            words = set(marker_words.values()) - set(categories)
            return MissingMarkers(
                valid_words=categories, word_scores=score_words(words, name, concentration_test)
            )
        if kind is ColumnKind.DATE:
            date_scores = score_placeholder_dates(train, name)
            return MissingMarkers(dates=tuple(date_scores), date_scores=tuple(date_scores.values()))
        if not _is_measurement(train, name):
            return MissingMarkers()
        numbers = drop_missing(_parse_numbers(train, name)).to_numpy()
        codes = find_sentinels(name, numbers, self.zeros and role is Role.FEATURE)
        scores = score_sentinels({*codes, *survey_codes}, numbers, name, concentration_test)
        for code, score in survey_codes.items():
            scores[code] = max(score, scores[code]) if code in codes else score
        return MissingMarkers(
            tuple(sorted(scores)),
            valid_words=NON_DETECT_WORDS if has_detection_limit(name) else (),
            number_scores=dict(sorted(scores.items())),
        )

    def repair_column(self, column_state: MissingMarkers, name: str, column: Table) -> Table:
        mask = _find_marker_cells(column_state, column, name)
        return column if mask is None else column.with_missing(name, mask)

    def propose_changes(self, state: dict[str, MissingMarkers], rows: Table, /) -> Table:
        proposed = self.repair_columns(state, rows)
        for name, markers in state.items():
            if (is_origin := _find_origin_rows(markers, rows, name)) is not None:
                proposed = proposed.with_missing(name, is_origin)
        return proposed

    def transform(self, state: dict[str, MissingMarkers], rows: Table, /) -> Table:
        rows = super().transform(state, rows)
        indicators = {
            markers.indicator: _is_missing(rows, name).cast(pl.Int64)
            for name, markers in state.items()
            if markers.indicator and name in rows.columns
        }
        return rows.with_values(indicators)

    def score_changes(
        self, state: dict[str, MissingMarkers], name: str, rows: Table, values: pl.Series, /
    ) -> FloatArray:
        markers, kind = state[name], rows.columns[name].kind
        scores = score_markers(rows.get_strings(name), kind, markers.word_scores)
        if kind is ColumnKind.NUMBER and markers.number_scores:
            codes = _parse_numbers(rows, name)
            scores = codes.replace_strict(markers.number_scores, default=None).fill_null(scores)
        if (pair := markers.coordinate_pair) is not None:
            is_origin = pair.find_origin_rows(rows, name).to_numpy()
            return np.where(is_origin, pair.score, scores.to_numpy())
        if markers.date_scores:
            date_scores = dict(zip(markers.dates, markers.date_scores, strict=False))
            days = get_calendar_days(rows, name)
            placeholder_scores = days.replace_strict(date_scores, default=0.0)
            return np.asarray(np.fmax(scores.to_numpy(), placeholder_scores.to_numpy()))
        return scores.to_numpy()

    def get_source_columns(self, state: dict[str, MissingMarkers], /) -> dict[str, list[str]]:
        return {markers.indicator: [name] for name, markers in state.items() if markers.indicator}

    def explain_change(
        self, state: dict[str, MissingMarkers], name: str, rows: Table
    ) -> str | pl.Series:
        if name not in state:
            source = next(key for key, markers in state.items() if markers.indicator == name)
            return f'It records where "{source}" is missing, which carries meaning.'
        text = rows.get_strings(name)
        is_origin = _find_origin_rows(state[name], rows, name)
        return pl.select(
            pl.when(False if is_origin is None else is_origin)
            .then(pl.lit("The coordinates 0, 0 stand for an unknown location."))
            .when(text.str.contains(r"(?i)^\s*[-+]?(inf|∞)"))
            .then(pl.lit("Infinity is not a valid measurement."))
            .when(is_missing_marker(text))
            .then(pl.lit("It is a marker for a missing value."))
            .when(text == "0")
            .then(
                pl.lit("The other values stay far from zero, so it may stand for a missing value.")
            )
            .otherwise(
                pl.lit("It looks like a code for a missing value, far from the other values.")
            )
        ).to_series()

    def classify_change(
        self, state: dict[str, MissingMarkers], name: str, rows: Table
    ) -> IssueKind | None:
        return self.issue_kind if name in state else None


def _is_label(train: Table, name: str) -> bool:
    role = train.columns[name].role
    return role is Role.GROUP or (role is Role.TARGET and train.task is not Task.REGRESSION)


def _is_measurement(train: Table, name: str) -> bool:
    """Return whether column `name` holds numbers that are neither labels nor times."""
    column = train.columns[name]
    is_number = column.kind is ColumnKind.NUMBER
    return is_number and column.role is not Role.TIME and not _is_label(train, name)


def _find_origin_rows(markers: MissingMarkers, rows: Table, name: str) -> pl.Series | None:
    """Return a mask of the rows whose coordinates are 0, 0, or None if there are none."""
    if markers.coordinate_pair is None or name not in rows.columns:
        return None
    mask = markers.coordinate_pair.find_origin_rows(rows, name)
    return mask if mask.any() else None


def _apply_knowledge(markers: MissingMarkers, train: Table, name: str) -> MissingMarkers:
    """Add declared missing codes to `markers`; remove declared categories and in-range numbers."""
    column_knowledge = train.knowledge.get_column(name)
    if column_knowledge == ColumnKnowledge():
        return markers
    if train.columns[name].kind is not ColumnKind.NUMBER:
        return replace(
            markers, valid_words=tuple(sorted({*markers.valid_words, *column_knowledge.synonyms}))
        )
    codes, valid_values = (
        pl.Series(words, dtype=pl.String).cast(pl.Float64, strict=False).drop_nulls().to_list()
        for words in (column_knowledge.missing_markers, column_knowledge.categories)
    )
    low, high = column_knowledge.minimum, column_knowledge.maximum
    if low is not None and high is not None:
        valid_values += [number for number in markers.numbers if low <= number <= high]
    return replace(
        markers,
        numbers=tuple(sorted({*markers.numbers} - {*valid_values} | {*codes})),
        number_scores=markers.number_scores | dict.fromkeys(codes, DECISIVE_SCORE),
    )


def _parse_numbers(table: Table, name: str, codes: Collection[float] | None = None) -> pl.Series:
    """Return the numbers of column `name`, including unparsed ones such as -9,999 and -999 kg.

    With `codes`, an unparsed cell that equals none of them may be null.
    """
    values, texts = table[name].cast(pl.Float64), table.unparsed.get(name)
    if texts is None or not may_contain_numbers(texts):
        return values
    if codes is not None:
        texts = set_missing(texts, ~may_equal_any(texts, codes))
    decimal = table.columns[name].decimal
    return values.fill_null(
        map_unique(texts, lambda text: parse_quantities(text, decimal)["value"])
    )


def _find_marker_cells(markers: MissingMarkers, rows: Table, name: str) -> pl.Series | None:
    """Return a mask of the cells of column `name` that are markers, or None if there are none."""
    kind, values = rows.columns[name].kind, rows[name]
    if kind is ColumnKind.CATEGORY:
        categories = list_unique(values)
        # Cached, because a recipe that transforms single rows sees the same few categories.
        words = (
            _find_marker_words_cached(frozenset(categories))
            if len(categories) < 10
            else _find_marker_words(categories)
        )
        marker_values = [
            category for category, word in words.items() if word not in markers.valid_words
        ]
        return values.is_in(marker_values) if marker_values else None
    if kind is ColumnKind.DATE:
        mask = get_calendar_days(rows, name).is_in(markers.dates).fill_null(False)
    else:
        numbers = _parse_numbers(rows, name, markers.numbers)
        codes = _filter_codes_in_range(numbers, markers.numbers)
        if not codes and name not in rows.unparsed:
            return None
        mask = pl.Series(np.isin(numbers.to_numpy(), codes))
    if name in rows.unparsed:
        is_marker = is_missing_marker(rows.unparsed[name])
        if markers.valid_words:
            texts = rows.unparsed[name].str.strip_chars().str.to_lowercase()
            is_marker &= ~texts.is_in(markers.valid_words)
        mask |= is_marker.fill_null(False)
    return mask if mask.any() else None


def _filter_codes_in_range(numbers: pl.Series, codes: tuple[float, ...]) -> list[float]:
    low, high = cast(tuple[float | None, float], (numbers.min(), numbers.max()))
    return [] if low is None else [code for code in codes if low <= code <= high]


def _find_marker_words(texts: Collection[str]) -> dict[str, str]:
    """Map each of `texts` that may be a marker to its trimmed, lower-case form."""
    categories = pl.Series(list(texts), dtype=pl.String)
    categories = categories.filter(
        is_missing_marker(categories) | categories.str.contains(_NUMBER_CODE)
    )
    words = {category: category.strip().lower() for category in categories}
    return {
        category: word
        for category, word in words.items()
        if not _VALID_CATEGORY_PATTERN.fullmatch(word)
    }


_find_marker_words_cached = lru_cache(maxsize=4096)(_find_marker_words)


def _find_valid_categories(
    values: pl.Series,
    words: Mapping[str, str],
    name: str,
    is_label: bool,
    two_sample_test: TwoSampleTest,
) -> tuple[str, ...]:
    """Return the marker words that are valid categories in this column, present or not."""
    counts = count_values(sample_cells(values, 20_000))
    non_marker_counts = [
        (value.strip(), count) for value, count in counts.head(500).rows() if value not in words
    ]
    valid_words = set()
    short_counts = [
        (value, count) for value, count in non_marker_counts if len(value) <= 2 and value.isalpha()
    ]
    two_letter_count = sum(len(value) == 2 and value.lower() != "no" for value, _ in short_counts)
    is_code_column = two_letter_count and sum(count for _, count in short_counts) > 0.7 * sum(
        count for _, count in non_marker_counts
    )
    if is_code_column or any(value in _REGIONS for value, _ in non_marker_counts):
        valid_words |= {"na"}  # Namibia, North America, sodium
    if any(re.fullmatch(r"\++|\+/?-|±", value) for value, _ in non_marker_counts):
        valid_words |= {"-", "--", "---"}
    if any(
        value.lower() in ("full", "filled", "occupied", "loaded") for value, _ in non_marker_counts
    ):
        valid_words |= {"empty", "blank"}
    asterisk_words = {word for word in words.values() if set(word) == {"*"}}
    valid_words |= asterisk_words if len(asterisk_words) > 1 else set()
    for word in set(words.values()) - valid_words:
        variants = pl.Series([category for category in words if words[category] == word])
        # "Nan" and "Nat" are names, whereas programs write nan, NaN and NaT.
        is_proper_name = (
            word.title() in words and word in ("nan", "nat", "null") and len(non_marker_counts) > 20
        )
        is_ambiguous = (
            word in ("missing", "blank")
            or not is_missing_marker(variants, unambiguous_only=True).any()
        )
        if is_proper_name or (
            is_ambiguous and (is_label or _is_distinct_category(variants, name, two_sample_test))
        ):
            valid_words.add(word)
    return tuple(sorted(valid_words))


def _is_distinct_category(variants: pl.Series, name: str, two_sample_test: TwoSampleTest) -> bool:
    """Return whether the rows with one of `variants`, such as "unknown", form a distinct group."""
    values = two_sample_test.sample[name]
    is_selected = values.is_in(variants.to_list()).fill_null(False).to_numpy()
    is_other = values.is_not_null().to_numpy() & ~is_selected
    return bool(is_selected.sum() > is_other.sum()) or two_sample_test.are_different(
        name, is_selected, is_other, min_difference=0.05
    )


def _is_missing(rows: Table, name: str) -> pl.Series:
    """Return a mask of the cells that hold neither a value nor unparsed text."""
    is_null = rows[name].is_null()
    return is_null & rows.unparsed[name].is_null() if name in rows.unparsed else is_null


def _has_enough_markers(markers: MissingMarkers, rows: Table, name: str) -> bool:
    """Return whether an indicator is possible at all. It saves scoring the markers."""
    mask = _find_marker_cells(markers, rows, name)
    fraction = 0 if mask is None else mask.sum() / len(mask)
    return fraction >= _MIN_INDICATOR_FRACTION or markers.coordinate_pair is not None


def _is_missingness_informative(
    before: Table, after: Table, name: str, two_sample_test: TwoSampleTest
) -> bool:
    """Return whether the markers predict the target, or a sentinel fills most of the column."""
    if after[name] is before[name]:
        return False
    is_marker_cell = (_is_missing(after, name) & ~_is_missing(before, name)).to_numpy()
    is_numeric = before[name].dtype.is_numeric()
    sentinel_fraction = (
        (is_marker_cell & before[name].is_not_null().to_numpy()).mean() if is_numeric else 0
    )
    return bool(0.5 < sentinel_fraction < 1) or (
        is_marker_cell.mean() >= _MIN_INDICATOR_FRACTION
        and two_sample_test.predicts_target(is_marker_cell)
    )
