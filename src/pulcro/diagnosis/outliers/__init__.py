"""The default outlier check: few rows, each with the cells that make it unusual."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from pulcro.core.columns import MIXED
from pulcro.core.findings import IssueKind, make_findings
from pulcro.core.table import FloatArray, IntArray, Table
from pulcro.diagnosis.chart_data.outliers import build_outlier_overview
from pulcro.diagnosis.outliers.model import THRESHOLD, OutlierModel
from pulcro.diagnosis.outliers.reasons import OutlierExplainer
from pulcro.runtime.workers import map_parallel

MIN_ROWS = 11
_MAX_SAMPLE_ROWS = 5_000
_BATCH_ROWS = 4_096
# The rows to report: this fraction at most, within these bounds.
_MAX_FRACTION = 0.02
_MAX_COUNT_BOUNDS = (5, 1_000)


@dataclass(frozen=True)
class Outliers:
    scores: FloatArray  # of every row
    threshold: float
    rows: IntArray  # the positions of those above `threshold`
    findings: pl.DataFrame

    def build_overview(self, table: Table) -> dict[str, Any]:
        """Return the chart data, given the `table` that was scored."""
        fences = {"lower_fence": 0.0, "upper_fence": self.threshold}
        names = table.get_feature_names()
        return build_outlier_overview(
            table, names, None, self.scores, self.rows, fences, 2 * self.threshold
        )


@np.errstate(all="ignore")
def find_outliers(table: Table, seed: int) -> Outliers | None:
    """Score every row by its features. Return None if there are too few rows or no features."""
    if len(table) < MIN_ROWS or not table.get_feature_names(MIXED):
        return None
    table = table.select(table.get_feature_names())
    rng = np.random.default_rng(seed)
    sample_rows = rng.choice(len(table), min(len(table), _MAX_SAMPLE_ROWS), replace=False)
    model = OutlierModel.fit(table.take(sample_rows))

    @np.errstate(all="ignore")  # the setting does not carry over to a worker thread
    def score_batch(start: int) -> FloatArray:
        rows = np.arange(start, min(start + _BATCH_ROWS, len(table)))
        return model.score_rows(table.take(rows)).combine_scores()

    scores = np.concatenate(map_parallel(score_batch, range(0, len(table), _BATCH_ROWS)))
    # Rounded, so that equal rows tie. Ties at the limit are all left out, as too many to be rare.
    scores = scores.round(2)
    max_count = int(np.clip(_MAX_FRACTION * len(table), *_MAX_COUNT_BOUNDS))
    threshold = max(THRESHOLD, float(np.partition(scores, -max_count - 1)[-max_count - 1]))
    rows = np.flatnonzero(scores > threshold)
    return Outliers(scores, threshold, rows, _list_findings(model, table.take(rows), scores[rows]))


def _list_findings(model: OutlierModel, outliers: Table, scores: FloatArray) -> pl.DataFrame:
    explanations = list(OutlierExplainer(model, outliers).explain_rows())
    names = [name for name, _ in explanations]
    strings = {name: outliers.get_strings(name) for name in set(names)}
    return make_findings(
        IssueKind.OUTLIER,
        row=outliers.ids,
        column=pl.Series(names, dtype=pl.String),
        score=scores,
        value=pl.Series([strings[name][row] for row, name in enumerate(names)], dtype=pl.String),
        reason=pl.Series([reason for _, reason in explanations], dtype=pl.String),
    )
