"""Active learning on findings: which suggestion to decide next, and what a decision teaches.

It needs no table and no refit, so it is fast enough for an interactive review.
"""

import polars as pl

from pulcro.core.findings import CELL_KEY, FINDINGS_SCHEMA, FindingStatus
from pulcro.errors import format_count
from pulcro.methods.repair.cell_model.corrections import (
    PATTERN_STRENGTH,
    add_patterns,
    apply_offsets,
    learn_offsets,
)

_GROUP_KEY = ["column", "pattern"]
_DECISIONS_SCHEMA = pl.Schema(
    {"row": pl.Int64, "column": pl.String, "decision": pl.String, "value": pl.String}
)


class LearningQueue:
    """The cell suggestions among `findings`, grouped by column and pattern of error.

    `decisions` has the columns `row`, `column`, `decision` and `value`, in the order made.
    """

    def __init__(self, findings: pl.DataFrame) -> None:
        suggestions = findings.filter(status=FindingStatus.SUGGESTED.value).drop_nulls(CELL_KEY)
        self._suggestions = add_patterns(suggestions)

    def rank_findings(self, decisions: pl.DataFrame | None = None) -> pl.DataFrame:
        """Return the undecided suggestions, rescored and sorted by descending `information`.

        That is the uncertainty of the suggestion, times that of its `similar_count` similar ones.
        It falls with each that is decided or listed earlier, so the first rows are diverse.
        """
        outcomes = self._list_outcomes(decisions)
        decided_counts = outcomes.group_by(_GROUP_KEY).len("decided_count")
        variance = pl.col("score") * (1 - pl.col("score"))
        earlier_count = variance.rank("ordinal", descending=True).over(_GROUP_KEY) - 1
        known_count = PATTERN_STRENGTH + pl.col("decided_count").fill_null(0) + earlier_count
        return (
            self._rescore_undecided(outcomes)
            .join(decided_counts, on=_GROUP_KEY, how="left", maintain_order="left")
            .select(
                *FINDINGS_SCHEMA.names(),
                "pattern",
                similar_count=pl.len().over(_GROUP_KEY),
                information=variance * variance.sum().over(_GROUP_KEY) / known_count**2,
            )
            .sort("information", descending=True, maintain_order=True)
        )

    def describe_score_changes(self, decisions: pl.DataFrame, count: int = 1) -> str:
        """Return how the last `count` of `decisions` change similar suggestions, or ""."""
        outcomes = self._list_outcomes(decisions)
        last = self._list_outcomes(decisions.tail(1))
        if last.is_empty():
            return ""
        group = {key: last[key][0] for key in _GROUP_KEY}
        after = self._rescore_undecided(outcomes).filter(**group)
        before = self._rescore_undecided(self._list_outcomes(decisions.head(-count)))
        before = before.filter(**group).join(after, on=CELL_KEY, how="semi")
        if after.is_empty():
            return ""
        old, new = (frame["score"].sum() / len(frame) for frame in (before, after))
        subject = format_count(len(after), "similar suggestion")
        change = f"{'rises' if new > old else 'falls'} from {old:.0%} to {new:.0%}"
        change = change if f"{old:.0%}" != f"{new:.0%}" else f"stays at {new:.0%}"
        return f'The score of {subject} in "{group["column"]}" ({group["pattern"]}) {change}.'

    def _list_outcomes(self, decisions: pl.DataFrame | None) -> pl.DataFrame:
        """Return the suggestions that have a cell decision, with whether each `is_correct`."""
        decisions = _DECISIONS_SCHEMA.to_frame() if decisions is None else decisions
        decisions = decisions.select(_DECISIONS_SCHEMA.names()).cast(_DECISIONS_SCHEMA)
        is_same = pl.col("suggestion").eq_missing(pl.col("value_right"))
        decision = pl.col("decision")
        return self._suggestions.join(
            decisions.unique(CELL_KEY, keep="last"), on=CELL_KEY, maintain_order="left"
        ).with_columns(is_correct=(decision == "accept") | ((decision == "set") & is_same))

    def _rescore_undecided(self, outcomes: pl.DataFrame) -> pl.DataFrame:
        undecided = self._suggestions.join(outcomes, on=CELL_KEY, how="anti", maintain_order="left")
        return apply_offsets(undecided, learn_offsets(outcomes)).with_columns(
            pl.col("score").round(2)
        )
