"""The Review screen. An answer is checked and saved within its request, without a job."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from starlette.requests import Request
from starlette.responses import Response

from pulcro.core.columns import MIXED, Task
from pulcro.core.findings import CELL_KEY
from pulcro.core.table import to_strings
from pulcro.errors import PulcroError
from pulcro.pipeline.decision_set import DecisionSet
from pulcro.pipeline.review import Answer, ReviewQueue
from pulcro.pipeline.review_learning import IS_LEARNABLE
from pulcro.pipeline.row_context import ContextCell, list_row_cells
from pulcro.web.endpoints import Context, Query, get_session
from pulcro.web.form_data import Form
from pulcro.web.pagination import PageRange
from pulcro.web.project_state import ProjectState, Stage
from pulcro.web.rendering import redirect_to, render_template
from pulcro.web.session import STALE_PAGE_MESSAGE, Session

ITEMS_PER_PAGE, GROUPS_PER_PAGE = 10, 60
INSTRUCTIVE_GROUP = "instructive"  # the suggestions of all columns, by how much an answer teaches
ANSWERS: dict[str, Answer] = {"accept": "accept", "reject": "reject", "set": "set"}
_IS_DECIDED = pl.col("answer").is_not_null()


@dataclass(frozen=True)
class ReviewPage:
    """The part of a queue that a query selects."""

    queue: ReviewQueue
    decisions: DecisionSet
    findings: pl.DataFrame  # all of them, with their answers
    ranking: pl.DataFrame  # of the undecided suggestions
    query: Query

    @classmethod
    def from_state(
        cls, state: ProjectState, key: str, queue: ReviewQueue, query: Query
    ) -> ReviewPage:
        decisions, cache = state.project.decisions, state.with_computation(True).cache

        def mark_answers() -> ReviewPage:
            findings = queue.mark_answers(decisions)
            return cls(queue, decisions, findings, queue.learner.rank_suggestions(findings), {})

        # The entry holds `decisions`, so their id cannot be reused while it is the key.
        page = cache.get_value(Stage.ANSWERS, f"{key} {id(decisions)}", mark_answers)
        return replace(page, query=query)

    @cached_property
    def filtered_findings(self) -> pl.DataFrame:
        query, findings = self.query, self.findings
        group_conditions = [
            pl.col(name).cast(pl.String) == query[name]
            for name in ("column", "kind", "section")
            if query.get(name)
        ]
        if group_conditions:  # slices copy nothing
            ranges = self.queue.groups.filter(group_conditions)["group", "size"].rows()
            slices = [findings.clear(), *(findings.slice(*bounds) for bounds in ranges)]
            findings = pl.concat(slices, rechunk=False)
        conditions = []
        if text := query.get("search", "").strip().lower():
            is_found = pl.col("search_text").str.contains(text, literal=True)
            is_row = pl.col("row_name") == text if text.isdecimal() else pl.lit(False)
            conditions.append(is_found | is_row)
        if query.get("item"):
            conditions.append(pl.col("item") == pl.lit(query["item"]).cast(pl.Int64, strict=False))
        if query.get("show") in ("open", "decided"):
            conditions.append(_IS_DECIDED if query["show"] == "decided" else ~_IS_DECIDED)
        return findings.filter(conditions) if conditions else findings

    @cached_property
    def groups(self) -> pl.DataFrame:
        counts = self.filtered_findings.group_by("group").agg(
            count=pl.len(), decided_count=_IS_DECIDED.sum()
        )
        return self.queue.groups.join(counts, on="group", maintain_order="left")

    @cached_property
    def group_index(self) -> int | None:
        """The position in `groups` of the group on screen: by default the first open one."""
        if self.query.get("group") == INSTRUCTIVE_GROUP or self.groups.is_empty():
            return None
        is_requested = self.groups["group"].cast(pl.String) == self.query.get("group", "")
        is_open = self.groups["decided_count"] < self.groups["count"]
        return int((is_requested if is_requested.any() else is_open).arg_max() or 0)

    @cached_property
    def group_findings(self) -> pl.DataFrame:
        if self.group_index is None:
            suggestions = self.filtered_findings.filter(IS_LEARNABLE)
            return suggestions.join(self.ranking, on=CELL_KEY, maintain_order="right")
        # The findings are sorted by group, and `group` is the index of a group's first one.
        groups, group = self.filtered_findings["group"], self.groups["group"][self.group_index]
        start, stop = (groups.search_sorted(group, side) for side in ("left", "right"))
        return self.filtered_findings[start:stop]

    @property
    def card_key(self) -> str:
        """The column that identifies a card: an item, or one cell if an item was opened."""
        return "index" if self.query.get("item") else "item"

    def select_findings(self, card: int | None) -> pl.DataFrame:
        """Return the findings of `card`, or of the whole group, with `is_whole_item`."""
        if card is None:
            findings = self.group_findings
        else:
            findings = self.filtered_findings.filter(pl.col(self.card_key) == card)
        items = findings["item"].to_numpy()
        is_whole_item = pl.col("match_count") == pl.Series(np.bincount(items)[items])
        return findings.with_columns(is_whole_item=is_whole_item.fill_null(False))

    def build_cards(self, page_range: PageRange, card_ids: pl.Series) -> list[dict[str, Any]]:
        ids = card_ids[page_range.start : page_range.stop]
        findings = self.filtered_findings.filter(pl.col(self.card_key).is_in(ids.implode()))
        cards = findings.group_by(card=self.card_key).agg(
            pl.all().first(),
            count=pl.len(),
            decided_count=_IS_DECIDED.sum(),
            is_uniform=pl.struct("answer", "decided_value").n_unique() == 1,
        )
        cards = ids.to_frame("card").join(cards, on="card", maintain_order="left")
        cards = cards.join(self.ranking, on=CELL_KEY, how="left", maintain_order="left")
        rows = cards["row"].drop_nulls().to_list()
        cells = dict(zip(rows, list_row_cells(self.queue.table, rows), strict=True))
        edits = self.find_row_edits(cards)
        return [
            card
            | {
                "cells": _sort_cells(cells.get(card["row"], []), card)
                if card["count"] == 1
                else [],
                "row_edits": edits.filter(pl.col("row").eq_missing(card["row"])).to_dicts(),
            }
            for card in cards.to_dicts()
        ]

    def find_row_edits(self, findings: pl.DataFrame) -> pl.DataFrame:
        """Return the values that were typed on the row findings among `findings`."""
        rows = findings.filter(scope="row")["row"]
        edits = self.decisions.table.with_row_index("decision_index").filter(
            pl.col("row").is_in(rows.implode()), decision="set"
        )
        if edits.is_empty():
            return edits
        used_indices = self.findings.filter(scope="cell")["decision_index"].drop_nulls()
        return edits.filter(~pl.col("decision_index").is_in(used_indices.implode()))

    def build_context(self) -> Context:
        table, query = self.queue.table, self.query
        card_ids = self.group_findings[self.card_key].unique(maintain_order=True)
        page_range = PageRange.from_query(query.get("page"), ITEMS_PER_PAGE, len(card_ids))
        default_number = (self.group_index or 0) // GROUPS_PER_PAGE + 1
        group_range = PageRange.from_query(
            query.get("groups", str(default_number)), GROUPS_PER_PAGE, len(self.groups)
        )
        index = self.group_index
        following_groups = [] if index is None else self.groups[index : index + 2].to_dicts()
        is_classification = table.task is Task.CLASSIFICATION
        return {
            "queue": self.queue,
            "instructive_count": len(self.ranking),
            "groups": self.groups[group_range.start : group_range.stop].to_dicts(),
            "group_range": group_range,
            "group": next(iter(following_groups), None),
            "next_group": next(iter(following_groups[1:]), None),
            "cards": self.build_cards(page_range, card_ids),
            "page_range": page_range,
            "editable_names": table.get_feature_names(MIXED),
            "class_names": to_strings(table.classes[0]).to_list() if is_classification else [],
        }


def _sort_cells(cells: list[ContextCell], card: dict[str, Any]) -> list[ContextCell]:
    """Move the cells of the columns that the finding's reason names to the front."""
    return sorted(cells, key=lambda cell: f'"{cell.column}"' not in (card["reason"] or ""))


def show_review(state: ProjectState, query: Query) -> Context | str:
    key, queue = state.get_review()
    page = ReviewPage.from_state(state, key, queue, query)
    return page.build_context() | {"review_key": key, "outcome": {}}


async def record_answer(request: Request) -> Response:
    """Save an answer, and return the page. Its queue is not rebuilt while the user works on it."""
    session, query = get_session(request), request.query_params
    form = await Form.from_request(request, session.directory)
    session.remove_unused_files(form.uploads)
    key, queue = session.state.cache.get_last_entry(Stage.REVIEW)
    page_url = f"{session.url}/review?{request.url.query}"
    try:
        session.check_revision(form.get_int("revision"))
        if key is None or key != form.get_text("review"):
            raise PulcroError(STALE_PAGE_MESSAGE)
    except PulcroError as error:
        session.messages.append(("bad", str(error)))
        return redirect_to(page_url)

    def get_page() -> ReviewPage:
        return ReviewPage.from_state(session.state, key, queue, query)

    analysis_key, status = session.state.analysis_key, 200
    try:
        outcome = _apply_answer(session, form, get_page)
    except (PulcroError, OSError) as error:
        outcome, status = {"card": form.get_text("card"), "error": str(error)}, 422
    if session.state.analysis_key != analysis_key:  # the rejection of a column was removed
        return redirect_to(page_url)
    context = get_page().build_context() | {"review_key": key, "outcome": outcome}
    return render_template(
        request, "review", status, session=session, state=session.state, **context
    )


def _apply_answer(session: Session, form: Form, get_page: Callable[[], ReviewPage]) -> Context:
    """Commit the answer in `form`. Return the card that it was for, and what it teaches."""
    page, answer = get_page(), form.get_text("answer")
    if answer == "undo":
        if not session.undo_stack:
            raise PulcroError("There is no recent answer. Use Undo on the finding itself.")
        decisions, card_id = session.undo_stack[-1]
        session.commit_state(session.state.with_changes(decisions=decisions))
        session.undo_stack.pop()
        return {"card": card_id}
    card = form.get_int("card") if form.get_text("card") else None
    findings = page.select_findings(card)
    if findings.is_empty() or answer not in (*ANSWERS, "clear"):
        raise PulcroError("There is no such finding or answer. Reload the page.")
    if answer == "clear":
        indices = [findings["decision_index"], page.find_row_edits(findings)["decision_index"]]
        decisions = page.decisions.remove_indices(pl.concat(indices).drop_nulls())
    else:
        if card is None:  # an answer to a group leaves the earlier answers in it
            findings = findings.filter(~_IS_DECIDED)
        decisions = _add_decisions(page, findings, ANSWERS[answer], form)
    session.commit_state(session.state.with_changes(decisions=decisions))
    session.undo_stack.append((page.decisions, form.get_text("card")))
    score_change = page.queue.learner.describe_score_change(get_page().findings, findings["index"])
    return {"card": form.get_text("card"), "score_change": score_change}


def _add_decisions(
    page: ReviewPage, findings: pl.DataFrame, answer: Answer, form: Form
) -> DecisionSet:
    queue, decisions, value = page.queue, page.decisions, form.get_text("value").strip()
    if findings["answer"].is_not_null().all():  # a cell's old decision would override the new one
        old_indices = findings["decision_index"]
        is_cell = decisions.table[old_indices].select(
            pl.all_horizontal(pl.col(CELL_KEY).is_not_null())
        )
        decisions = decisions.remove_indices(old_indices.filter(is_cell.to_series()))
    if answer == "set":
        if not value or (findings["scope"] == "column").any():
            raise PulcroError("Enter the correct value first.")
        if len(row_findings := findings.filter(scope="row")):  # a corrected row is kept
            decisions = decisions.merge_decisions(queue.make_decisions(row_findings, "reject"))
            column = (
                pl.lit(form.get_text("column")) if form.get_text("column") else pl.col("column")
            )
            findings = findings.with_columns(column=column)
    new_decisions = queue.make_decisions(findings, answer, value)
    if len(new_decisions.partition_applicable(queue.table, np.empty(0, np.int64))[1]):
        raise PulcroError("That value does not fit the column's type. Change it under --type.")
    return decisions.merge_decisions(new_decisions)
