"""Detection of identifier columns: those that only identify their row."""

from itertools import islice

import numpy as np
import polars as pl

from pulcro.core.columns import MIXED, ColumnKind
from pulcro.core.table import IntArray, Table, to_float_array
from pulcro.diagnosis.column_names import (
    ENTITY_WORDS,
    MEASURE_WORDS,
    NAME_WORDS,
    is_id_name,
    split_words,
)
from pulcro.diagnosis.informative_keys import is_informative_key
from pulcro.tables.type_inference.quantity_parsers import QuantityParser

_SAMPLE_SIZE = 2_000
_MIN_UNIQUE_FRACTION = 0.9  # below this, rows share values: see `dependence`
_MIN_ROWS = 10


def find_identifiers(table: Table) -> dict[str, str]:
    """Return the reason for each feature that only identifies its row."""
    sample_indices = sample_row_indices(len(table))
    reasons = {}
    for name in table.get_feature_names():
        if isinstance(parser := table.columns[name].parser, QuantityParser) and parser.unit:
            continue  # 1 W, 2 W, 3 W are measurements, not a counter
        if (values := get_id_values(table, name, sample_indices)) is None:
            continue
        sample_values = values.gather(sample_indices).drop_nulls()
        if len(sample_values) < 4 or sample_values.n_unique() < 0.3 * len(sample_values):
            continue
        middle_values = _drop_duplicate_rows(
            table, name, values, select_middle_rows(values, sample_indices)
        )
        explain_id = _explain_numeric_id if values.dtype.is_numeric() else _explain_text_id
        evidence = explain_id(name, values, middle_values)
        if evidence and not is_informative_key(table, name, values, sample_indices):
            reasons[name] = (
                f"It {evidence}, with {values.drop_nulls().n_unique():,} different values in "
                f"{values.count():,} rows. A model could only memorise it."
            )
    return reasons


def are_years(values: pl.Series) -> bool:
    return values.dtype.is_numeric() and bool(values.is_between(1700, 2100).all())


def compute_true_fraction(mask: pl.Series) -> float:
    """Return the fraction of true values in `mask`, ignoring nulls."""
    return float(mask.sum()) / max(mask.count(), 1)


def sample_row_indices(row_count: int, max_rows: int = _SAMPLE_SIZE) -> IntArray:
    """Return at most `max_rows` sorted row indices, drawn with a fixed seed."""
    return np.sort(
        np.random.default_rng(0).choice(row_count, min(row_count, max_rows), replace=False)
    )


def select_middle_rows(
    values: pl.Series, sample_indices: IntArray, target_size: int = 5_000
) -> IntArray:
    """Return the rows nearest the median. Unlike a sample, they keep repeats and neighbors."""
    mask = values.is_not_null()
    sample_values = values.gather(sample_indices).drop_nulls().sort()
    if values.count() > target_size and len(sample_values):
        half_width = max(1, len(sample_values) * target_size // values.count()) / 2
        low, high = (int(len(sample_values) / 2 + sign * half_width) for sign in (-1, 1))
        mask = (values >= sample_values[low : low + 1]) & (
            values <= sample_values[min(high, len(sample_values) - 1) :][:1]
        )
    return mask.arg_true().to_numpy().astype(np.int64)


def get_id_values(table: Table, name: str, sample_indices: IntArray) -> pl.Series | None:
    """Return a column's values if they are non-negative integers or strings, else None."""
    values = table[name]
    if table.columns[name].kind is not ColumnKind.NUMBER:
        return values if values.dtype == pl.String else None
    if name in table.unparsed and is_id_name(name) and _has_letters(table.unparsed[name]):
        return table.get_strings(name)
    numbers = to_float_array(values[sample_indices])
    numbers = numbers[~np.isnan(numbers)]
    is_id = (numbers == np.floor(numbers)) & (numbers >= 0) & (numbers < 1e20)
    return values if len(numbers) and is_id.all() else None


def are_codes(text: pl.Series) -> bool:
    """Return whether values resemble "P-0042" or "00417" rather than "12 kg" or "2020-Q1"."""
    return compute_true_fraction(text.str.contains(r"^\S*\d\S*$")) >= 0.9 and not _are_measurements(
        text
    )


def _has_letters(unparsed: pl.Series) -> bool:
    return (
        compute_true_fraction(
            unparsed.drop_nulls().head(_SAMPLE_SIZE).str.contains(r"\pL.*\d|\d.*\pL")
        )
        >= 0.5
    )


def _drop_duplicate_rows(table: Table, name: str, values: pl.Series, rows: IntArray) -> pl.Series:
    """Return `values` at `rows` without duplicate rows, which must not count as repeated values."""
    values = values.gather(rows)
    value_hashes, row_hashes = values.hash().to_numpy(), np.zeros(len(rows), np.uint64)
    other_names = (
        other for other in table.get_feature_names(MIXED | {ColumnKind.DATE}) if other != name
    )
    is_first = pl.Series(value_hashes).is_first_distinct()
    for other_name in islice(other_names, 30):
        if is_first.all():
            return values
        row_hashes = 31 * row_hashes + table[other_name].gather(rows).hash().to_numpy()
        is_first = pl.Series(value_hashes + 31 * row_hashes).is_first_distinct()
    # If most rows repeat, they belong to entities, or there are too few columns to decide.
    is_informative = (
        compute_true_fraction(is_first) > 0.6 and len(np.unique(row_hashes)) >= is_first.sum() / 2
    )
    return values.filter(is_first) if is_informative else values


def _explain_numeric_id(name: str, column: pl.Series, values: pl.Series) -> str | None:
    """Return the evidence that integer `values` identify rows, or None."""
    unique_values = values.unique().sort()
    if len(unique_values) < _MIN_UNIQUE_FRACTION * len(values):
        return None
    if is_id_name(name):
        return "is named like an identifier and numbers the records"
    if not MEASURE_WORDS.isdisjoint(split_words(name)) or column.count() < len(column) / 2:
        return None
    if len(unique_values) < _MIN_ROWS or are_years(unique_values) or are_timestamps(unique_values):
        return None
    if unique_values[0] > 1 and unique_values[-1] <= 200:
        return None  # such as one row for each age
    # Measurements dense enough to differ by 1 also coincide, at least half as often.
    adjacent_count, repeat_count = (
        int((unique_values.diff() == 1).sum()),
        len(values) - len(unique_values),
    )
    if adjacent_count >= 0.8 * len(unique_values):
        return "counts the rows"
    is_cumulative = values.is_sorted() and adjacent_count < len(unique_values) / 4
    if adjacent_count >= 25 and repeat_count <= adjacent_count / 25 and not is_cumulative:
        return "numbers the records, as its values lie close together and yet hardly ever repeat"
    if len(unique_values) >= 30 and not repeat_count and count_common_digits(column) >= 9:
        return (
            "holds long record numbers of equal length"
            if compute_true_fraction(values % 10 > 0) > 0.5
            else None
        )
    return None


def count_common_digits(values: pl.Series) -> int:
    """Return the number of digits in integer `values`, or 0 if their lengths differ."""
    lengths = {len(f"{extreme!s}".removesuffix(".0")) for extreme in (values.min(), values.max())}
    return lengths.pop() if len(lengths) == 1 else 0


def are_timestamps(values: pl.Series) -> bool:
    """Return whether numbers are dates such as 20240131 or 202401, or Unix timestamps."""
    values = values.cast(pl.Float64)
    year_months = [values // 100, values]
    if any(are_years(v // 100) and (v % 100).is_between(1, 12).all() for v in year_months):
        return True
    epoch_matches = [
        (values / 1000**exponent).is_between(6e8, 2.2e9).all() for exponent in range(4)
    ]
    return any(epoch_matches) and compute_true_fraction(values.unique().sort().diff() == 1) < 0.1


def _explain_text_id(name: str, column: pl.Series, text: pl.Series) -> str | None:
    """Return the evidence that the strings in `text` identify rows, or None."""
    unique_fraction, name_words = text.n_unique() / len(text), set(split_words(name)[-1:])
    word_counts = text.str.count_matches(r"\S+")
    if (
        unique_fraction >= _MIN_UNIQUE_FRACTION
        and is_id_name(name)
        and compute_true_fraction(word_counts <= 4) >= 0.9
    ):
        return "is named like an identifier and gives each record a code"
    if len(text) < _MIN_ROWS or _are_measurements(text):
        return None
    # Different things may share a name, but a recurring person name implies a repeated entity.
    min_fraction = 0.7 if ENTITY_WORDS.isdisjoint(split_words(name)) else _MIN_UNIQUE_FRACTION
    if (
        unique_fraction >= min_fraction
        and name_words & NAME_WORDS
        and compute_true_fraction(word_counts <= 8) >= 0.9
    ):
        return "holds names"
    if unique_fraction < _MIN_UNIQUE_FRACTION or column.count() < len(column) / 2:
        return None
    if (
        compute_true_fraction(word_counts == 1) >= 0.9
        or compute_true_fraction(text.str.contains(r"\p{Ll}")) <= 0.1
    ):
        is_short = (
            compute_true_fraction((word_counts <= 4) & ~text.str.contains(r"\p{Lo}{6}")) >= 0.9
        )
        return "gives each record a code or name of its own" if is_short else None
    capital_counts = text.str.count_matches(r"(^|\s)\W?[\p{Lu}\d]")
    return (
        "holds names"
        if compute_true_fraction((word_counts <= 8) & (capital_counts > word_counts / 2)) >= 0.8
        else None
    )


def _are_measurements(text: pl.Series) -> bool:
    """Return whether `text` holds quantities, dates, times or readings such as 120/80 and 3h20m."""
    year = r"(1[89]|20)\d\d"
    patterns = [
        rf"^{year}[-/ ]?([QWMH]\d\d?|[-/]\d\d?)$|^\pL{{3,9}}[-. ]+{year}$|^Q\d[-/ ]{year}$",
        r"^\d{1,4}[-/. ](\d\d?|\pL{3,9})[-/. ](\d\d|\d{4})\b|\b\d\d?:\d\d(:\d\d)?( ?[AP]M)?$",
        r"^[-+]?\p{Sc}|^[-+]?\d[\d,]*[.,]\d+$|^[-+]?\d[\d,.]*( ?[%\p{Sc}°]\pL?| [\pL/²³]{1,6})$",
        r"^\d{2,3}/\d{2,3}$|^\d+ ?h ?\d\d? ?m(in)?$|^\d' ?\d\d?\x22?$|^[\d.]+( ?x ?[\d.]+){1,2}$",
    ]
    units = text.str.extract(r"^[-+]?\d[\d,.]*(\pL{1,4})$")
    has_common_unit = units.count() >= 0.2 * len(text) and units.drop_nulls().n_unique() <= 3
    return has_common_unit or compute_true_fraction(text.str.contains("|".join(patterns))) >= 0.5
