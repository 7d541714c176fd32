"""Write findings on the workers, and aggregate their counts and examples on the client."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from pulcro.core.findings import FINDINGS_SCHEMA, IssueKind, rank_findings
from pulcro.core.table import IntArray, Table
from pulcro.distributed.parquet_parts import ParquetParts
from pulcro.pipeline.statistics import EXAMPLE_COUNT

MAX_EXCERPT_FINDINGS = 100  # Per kind: findings on the sample's rows, used for excerpts.


@dataclass(frozen=True)
class FindingCounts:
    # Keyed by (kind, column).
    counts: Counter[tuple[str, str | None]] = field(default_factory=Counter)
    top_findings: pl.DataFrame = field(default_factory=FINDINGS_SCHEMA.to_frame)
    sample_findings: pl.DataFrame = field(default_factory=FINDINGS_SCHEMA.to_frame)
    # Keyed by (kind, status).
    status_counts: Counter[tuple[str, str]] = field(default_factory=Counter)

    def __add__(self, other: FindingCounts) -> FindingCounts:
        return FindingCounts(
            self.counts + other.counts,
            _select_top_findings([self.top_findings, other.top_findings], EXAMPLE_COUNT),
            _select_top_findings(
                [self.sample_findings, other.sample_findings], MAX_EXCERPT_FINDINGS
            ),
            self.status_counts + other.status_counts,
        )

    def count_by_column(self, kind: str) -> dict[Any, int]:
        """Return the number of findings of `kind` per column, in descending order."""
        column_counts = {
            name: count
            for (finding_kind, name), count in self.counts.items()
            if finding_kind == kind
        }
        return dict(sorted(column_counts.items(), key=lambda item: (-item[1], item[0] or "")))


@dataclass(frozen=True)
class FindingsWriter:
    """Writes findings.parquet. Parts are ordered by kind, most severe first, and each is ranked."""

    parts: ParquetParts
    template: Table
    sample_ids: IntArray | None = None

    def write_findings(
        self, frames: Iterable[pl.DataFrame], stage: int, part_index: int
    ) -> FindingCounts:
        findings = rank_findings(frames)
        for (kind,), kind_findings in findings.partition_by("kind", as_dict=True).items():
            self.parts.write_log(
                kind_findings,
                self.template,
                list(IssueKind).index(IssueKind(str(kind))),
                stage,
                part_index,
            )

        excerpt_ids = pl.Series(
            [] if self.sample_ids is None else self.sample_ids, dtype=pl.Int64
        ).implode()
        return FindingCounts(
            _count_by_kind(findings, "column"),
            _select_top_findings([findings], EXAMPLE_COUNT),
            _select_top_findings(
                [findings.filter(pl.col("row").is_in(excerpt_ids))], MAX_EXCERPT_FINDINGS
            ),
            _count_by_kind(findings, "status"),
        )


def _count_by_kind(findings: pl.DataFrame, field_name: str) -> Counter[tuple[str, Any]]:
    counts = findings.group_by("kind", field_name).len()
    return Counter({(kind, value): count for kind, value, count in counts.rows()})


def _select_top_findings(frames: list[pl.DataFrame], max_count: int) -> pl.DataFrame:
    """Return the `max_count` highest-scoring findings of each kind.

    Ties are broken by row and column, so the result does not depend on the partitioning.
    """
    return rank_findings(
        findings.top_k(max_count, by=["score", "row", "column"], reverse=[False, True, True]).sort(
            "row", "column"
        )
        for findings in pl.concat(frames).partition_by("kind")
    )
