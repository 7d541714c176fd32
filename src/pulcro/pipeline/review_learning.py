"""What the cell error model learns from the answers in a review queue."""

import polars as pl

from pulcro.core.findings import CELL_KEY, FINDINGS_SCHEMA, IssueKind
from pulcro.pipeline.learning import LearningQueue

# Labels are suggested by another model, which does not learn from answers.
IS_LEARNABLE = (pl.col("section") == "suggested") & ~pl.col("kind").is_in(
    [IssueKind.LABEL, IssueKind.CONTRADICTION]
)


class SuggestionLearner:
    """`marked` is always the queue's findings with their answers, from `mark_answers`."""

    def __init__(self, findings: pl.DataFrame) -> None:
        self._queue = LearningQueue(findings.filter(IS_LEARNABLE).select(FINDINGS_SCHEMA.names()))

    def rank_suggestions(self, marked: pl.DataFrame) -> pl.DataFrame:
        """Return each undecided suggestion's cell and `learned_score`, most instructive first."""
        ranked = self._queue.rank_findings(_list_cell_decisions(marked))
        return ranked.select(*CELL_KEY, "similar_count", learned_score="score")

    def describe_score_change(self, marked: pl.DataFrame, answered_indices: pl.Series) -> str:
        """Describe how the answer to the findings at `answered_indices` changes similar ones."""
        marked = marked.filter(IS_LEARNABLE)
        is_answered = pl.col("index").is_in(answered_indices.implode())
        if (answered := _list_cell_decisions(marked.filter(is_answered))).is_empty():
            return ""
        earlier = _list_cell_decisions(marked.filter(~is_answered))
        return self._queue.describe_score_changes(pl.concat([earlier, answered]), len(answered))


def _list_cell_decisions(marked: pl.DataFrame) -> pl.DataFrame:
    decided = marked.filter(IS_LEARNABLE, pl.col("answer").is_not_null())
    return decided.select(*CELL_KEY, decision="answer", value="decided_value")
