"""Column-level checks, and checks of the table's shape."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np
import polars as pl

from pulcro.core.columns import CATEGORIES, NUMBERS, Role
from pulcro.core.findings import IssueKind, make_findings
from pulcro.core.privacy import MIN_SHARED_ROWS
from pulcro.core.table import FloatArray, Table, encode_categories
from pulcro.errors import format_count

REDUNDANT_CORRELATION = 0.999
SAMPLE_SIZE = 5000


def find_missing_values(table: Table, missing_counts: Mapping[str, int]) -> Iterator[pl.DataFrame]:
    for name, column in table.columns.items():
        if missing_count := missing_counts[name]:
            fraction = missing_count / len(table)
            reason = f"{format_count(missing_count, 'missing value')} ({fraction:.1%} of the rows)."
            if fraction == 1:
                reason = f"It is wholly missing: {format_count(missing_count, 'missing value')}."
            if column.role is Role.TARGET:
                reason += " Rows without a label are excluded from training."
            yield make_findings(
                IssueKind.MISSING,
                column=name,
                score=fraction,
                value=str(missing_count),
                reason=reason,
            )


def find_constant_columns(table: Table) -> dict[str, str]:
    """Return the reason for each feature that is constant or entirely missing."""
    reasons, head = {}, table.take(np.arange(min(len(table), 100)))
    for name in table.get_feature_names():
        if not table[name].count() and name not in table.unparsed:
            reasons[name] = "It is wholly missing."
        elif head[name].dtype.is_numeric() and head[name].n_unique() > 1:
            continue  # faster than formatting it
        elif head.get_strings(name).n_unique() == 1 == table.get_strings(name).n_unique():
            value_text = (
                f'"{head.get_strings(name)[0]}"' if len(table) >= MIN_SHARED_ROWS else "the same"
            )
            reasons[name] = f"It is {value_text} in every row."
    return reasons


def find_redundant_columns(table: Table) -> Iterator[pl.DataFrame]:
    """Yield findings for columns that correlate with an earlier one or relabel its categories."""
    sample = table.sample_rows(SAMPLE_SIZE, np.random.default_rng(0))
    yield from _find_correlated_columns(sample)
    yield from _find_equivalent_categoricals(sample)


def _find_correlated_columns(sample: Table) -> Iterator[pl.DataFrame]:
    names = [
        name
        for name in sample.get_feature_names(NUMBERS)
        if sample[name].n_unique() > 1 < sample[name].count()
    ]
    if len(names) > 1 and len(sample) >= 10:
        values = np.nan_to_num(sample.to_matrix(names))
        values /= np.maximum(np.abs(values).max(axis=0), np.finfo(float).tiny)
        correlations = _compute_correlations(values)
        if correlations.max() < REDUNDANT_CORRELATION:
            return
        # Require rank correlation too: one shared outlier can push Pearson's correlation to 1.
        ranks = sample.to_numbered_frame(names).select(pl.all().rank()).fill_null(0).to_numpy()
        lower_triangle = np.minimum(correlations, _compute_correlations(ranks))
        for index in np.flatnonzero(lower_triangle.max(axis=1) >= REDUNDANT_CORRELATION):
            correlated_name, score = (
                names[lower_triangle[index].argmax()],
                min(lower_triangle[index].max(), 1),
            )
            reason = f'It is redundant with "{correlated_name}" (correlation {score:.3f}).'
            yield make_findings(
                IssueKind.REDUNDANT, column=names[index], score=score, reason=reason
            )


@np.errstate(invalid="ignore", divide="ignore")
def _compute_correlations(matrix: FloatArray) -> FloatArray:
    """Return the absolute correlation of each column with each earlier one, and otherwise 0."""
    return np.tril(np.nan_to_num(np.abs(np.corrcoef(matrix, rowvar=False))), -1)


def _find_equivalent_categoricals(sample: Table) -> Iterator[pl.DataFrame]:
    names_by_codes = defaultdict(list)
    for name in sample.get_feature_names(CATEGORIES):
        values = sample[name]
        if 1 < values.n_unique() <= len(sample) / 5:
            names_by_codes[
                encode_categories(values, values.drop_nulls().unique(maintain_order=True)).tobytes()
            ].append(name)
    for first_name, *other_names in names_by_codes.values():
        for name in other_names:
            reason = f'Its categories match those of "{first_name}" one to one.'
            yield make_findings(IssueKind.REDUNDANT, column=name, score=1.0, reason=reason)


def make_imbalance_finding(target: str | None, class_counts: Mapping[str, int]) -> pl.DataFrame:
    majority_class, minority_class = (
        max(class_counts, key=class_counts.__getitem__),
        min(class_counts, key=class_counts.__getitem__),
    )
    return make_findings(
        IssueKind.IMBALANCE,
        column=target,
        score=class_counts[majority_class] / class_counts[minority_class],
        reason=(
            f'Class "{majority_class}" has {format_count(class_counts[majority_class], "row")}, '
            f'and "{minority_class}" only {class_counts[minority_class]:,}.'
        ),
    )


def make_dimensionality_finding(table: Table) -> pl.DataFrame:
    feature_count = len(table.get_feature_names())
    reason = (
        f"{format_count(feature_count, 'feature column')} for {format_count(len(table), 'row')}."
    )
    return make_findings(IssueKind.DIMENSIONALITY, score=feature_count / len(table), reason=reason)


def make_column_findings(kind: IssueKind, reasons: Mapping[str, str]) -> Iterator[pl.DataFrame]:
    return (make_findings(kind, column=name, reason=reason) for name, reason in reasons.items())
