"""A screen for numbers and dates whose format reveals the target, as when sources are mixed."""

from collections.abc import Iterator, Mapping

import numpy as np
import polars as pl

from pulcro.core.columns import ColumnKind
from pulcro.core.table import FloatArray, IntArray, Table, set_missing, to_strings
from pulcro.diagnosis.association import (
    MAX_P_VALUE,
    compute_association,
    compute_group_means,
    encode_target,
)
from pulcro.diagnosis.leaks.lookup import bin_codes, find_present, rank_dense
from pulcro.diagnosis.leaks.suspect import Suspect, describe_target
from pulcro.errors import format_names

_MIN_EXPLAINED_FRACTION = 0.2  # of the variance that the value itself leaves unexplained
_MAX_CELLS = 300_000
_MIN_ROWS = 400  # of a wide table


def screen_number_formats(table: Table, cells: Mapping[str, pl.Series]) -> list[Suspect]:
    """Return one suspect for all the columns. `cells` holds the source cells, by row id."""
    names = table.get_feature_names(frozenset({ColumnKind.NUMBER, ColumnKind.DATE}))
    sample = table.sample_rows(
        max(_MIN_ROWS, _MAX_CELLS // max(len(names), 1)), np.random.default_rng(0)
    )
    scores = encode_target(sample)
    fractions = {
        name: _measure_formats(sample[name], formats, scores)
        for name, formats in _iter_formats(sample, cells, names)
    }
    names = [name for name, fraction in fractions.items() if fraction >= _MIN_EXPLAINED_FRACTION]
    if not names:
        return []
    names.sort(key=lambda name: -fractions[name])
    formats = dict(_iter_formats(table, cells, names[:5]))
    reason = _explain_formats(table, names[0], formats[names[0]], cells[names[0]])
    if names[1:]:
        reason += f" The format of {format_names(names[1:], 3)} differs too."
    features = {f"format of {name}": values for name, values in formats.items()}
    return [Suspect(tuple(names), reason, fractions[names[0]], features)]


def _iter_formats(
    table: Table, cells: Mapping[str, pl.Series], names: list[str]
) -> Iterator[tuple[str, pl.Series]]:
    """Yield the format of each cell, for the columns that have several."""
    names = [name for name in names if not cells[name].dtype.is_integer()]
    rows = pl.Series(table.ids)
    texts = {str(index): to_strings(cells[name][rows]) for index, name in enumerate(names)}
    formats = pl.DataFrame(texts).select(
        _extract_format(pl.col(str(index)), table.columns[name].kind)
        for index, name in enumerate(names)
    )
    for name, values in zip(names, formats, strict=True):
        if values.min() != values.max():
            yield (
                name,
                set_missing(values, table[name].is_null()) if table[name].has_nulls() else values,
            )


def _extract_format(text: pl.Expr, kind: ColumnKind) -> pl.Expr:
    """Encode the separators of a date, or what a number has besides its sign and integer digits."""
    if kind is ColumnKind.DATE:
        return text.str.replace_all(r"\w+", "").rank("dense").cast(pl.Int64)
    # The length and first character tell 1.5 from 1.50, 1,5 and $1.5, without a slow pattern.
    rest = text.str.strip_chars_start("-0123456789")
    return rest.str.len_bytes().cast(pl.Int64) * 1000 + rest.str.head(1).rank("dense")


def _measure_formats(values: pl.Series, formats: pl.Series, scores: FloatArray) -> float:
    """Return the fraction of variance in `scores` that `formats` explain among similar values."""
    is_present = find_present(values)
    if is_present.sum() < 30:
        return 0
    if not is_present.all():
        values, formats = values.filter(is_present), formats.filter(is_present)
        scores = scores[is_present]
    strata = _assign_strata(values)
    cells = np.unique(strata * (len(values) + 1) + rank_dense(formats), return_inverse=True)[1]
    association = compute_association(cells, scores, strata)
    return association.explained_fraction * (association.p_value <= MAX_P_VALUE)


def _assign_strata(values: pl.Series) -> IntArray:
    """Bin `values`. Zero, one and the mode are short in any format, so each has its own bin."""
    codes = rank_dense(values)
    strata = bin_codes(codes)
    is_special = codes == np.bincount(codes).argmax()
    if values.dtype.is_numeric():
        is_special |= np.isin(values.to_numpy(), (-1, 0, 1))
    return np.where(is_special, strata.max() + codes, strata)


def _explain_formats(table: Table, name: str, formats: pl.Series, cells: pl.Series) -> str:
    """Contrast the format whose rows differ most in the target with the other formats."""
    codes, scores = rank_dense(formats), encode_target(table)
    sizes = np.bincount(codes)
    deviations = compute_group_means(codes, scores) - scores[codes > 0].mean(axis=0)
    code = 1 + (sizes * (deviations**2).sum(axis=1))[1:].argmax()
    rows, other_rows = codes == code, (codes != code) & (codes > 0)
    other_code = np.bincount(codes[other_rows]).argmax()
    example, other_example = (
        to_strings(cells[table.ids[codes == index][:1]]).item() for index in (code, other_code)
    )
    description, reference = describe_target(table, rows, other_rows)
    return (
        f'The format of "{name}" depends on the target. In {rows.sum():,} rows written like '
        f'"{example}", {description}, against {reference} for other formats, such as '
        f'"{other_example}".'
    )
