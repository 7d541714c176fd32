"""Apply the edits that a row step proposes, without removing all rows of a class."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from pulcro.core.columns import Task
from pulcro.core.steps import AddRows, DropRows, RelabelRows, RowEdits
from pulcro.core.table import Mask, Table, to_strings
from pulcro.errors import format_names
from pulcro.runtime.notices import emit_notice


def protect_classes(edits: RowEdits, train: Table, title: str) -> RowEdits:
    """Return `edits` without those on classes that would lose all their rows."""
    is_retained = np.ones(len(train), bool)
    is_retained[edits.drop.rows] = False
    if train.task is not Task.CLASSIFICATION:
        if is_retained.any() or not len(train):
            return edits
        report_protected_classes(title, [None])
        return replace(edits, drop=DropRows())
    is_retained[edits.relabel.rows] = False
    names, classes = train.classes
    is_emptied = np.bincount(classes[is_retained], minlength=len(names)) == 0
    if not is_emptied.any():
        return edits
    report_protected_classes(title, to_strings(names.filter(is_emptied)).to_list())
    return restrict_edits(edits, ~is_emptied[classes])


def report_protected_classes(title: str, names: Sequence[str | None]) -> None:
    """Emit a notice that a step's edits were withheld. `[None]` means a table without classes."""
    if list(names) == [None]:
        emit_notice(f"{title} would have dropped every row, so it dropped none.")
    else:
        classes = format_names(names, max_count=len(names))
        emit_notice(
            f"{title} skipped class {classes}: too small, since no row would have been left."
        )


def restrict_edits(edits: RowEdits, is_editable: Mask) -> RowEdits:
    """Return `edits` without the drops and relabelings of rows where `is_editable` is false."""
    return replace(
        edits,
        drop=_filter_edit(edits.drop, is_editable),
        relabel=_filter_edit(edits.relabel, is_editable),
    )


def _filter_edit[Edit: (DropRows, RelabelRows)](edit: Edit, is_editable: Mask) -> Edit:
    if not len(edit.rows):
        return edit
    positions = np.flatnonzero(is_editable[edit.rows])
    arrays: dict[str, Any] = {
        name: value[positions]
        for name, value in vars(edit).items()
        if isinstance(value, np.ndarray | pl.Series)
    }
    return replace(edit, **arrays)


def make_added_rows(add: AddRows, train: Table, first_id: int) -> Table:
    copies = train.take(add.parents[:, 0])
    return replace(copies.with_values(add.values), ids=first_id + np.arange(len(copies)))


def apply_edits(train: Table, edits: RowEdits, added_rows: Table) -> Table:
    if len(edits.relabel.rows):
        assert train.target is not None
        train = train.with_cells(train.target, edits.relabel.rows, edits.relabel.labels)
    is_retained = np.ones(len(train), bool)
    is_retained[edits.drop.rows] = False
    train = train.take(is_retained)
    return train.concat_rows(added_rows) if len(added_rows) else train
