"""Entities that are named inside an identifier."""

import numpy as np
import polars as pl
import pytest
from samples import to_table

from pulcro.core.columns import Role
from pulcro.core.splits import find_split_constraints
from pulcro.diagnosis.dependence import find_dependence


def make_table(template, is_correlated):
    """Return four shuffled rows for each of 40 entities, identified by `template`."""
    rng = np.random.default_rng(0)
    entities, visits = np.divmod(rng.permutation(160), 4)
    features = rng.normal(size=(160, 2)) + is_correlated * 9 * rng.normal(size=(40, 2))[entities]
    names = [
        template.format(entity=entity + 7, visit=visit, row=row, word=f"{entity * 7919 + 4096:x}")
        for row, (entity, visit) in enumerate(zip(entities, visits, strict=True))
    ]
    frame = pl.DataFrame({"file": names, "a": features[:, 0], "b": features[:, 1]})
    return to_table(frame).with_column("file", role=Role.IDENTIFIER)


@pytest.mark.parametrize(
    ("template", "is_correlated", "expected"),
    [
        ("P{entity:03}_img{visit}", True, True),
        ("scans/2021/v{visit}/case{entity}.dcm", True, True),
        ("S{entity}T{visit}", True, True),
        ("{word}-{visit}.wav", True, True),
        ("sub-{entity:02}_ses-{visit}", False, True),
        ("P{entity:03}_img{visit}", False, False),
        ("Brand{entity} model {visit}", True, False),
        ("{entity:03}-555-{row:04}", True, False),
        ("INV-2024-{row:04}", True, False),
        ("A{visit}-{row}", True, False),
    ],
)
def test_entity_inside_an_identifier_is_detected(template, is_correlated, expected):
    table = make_table(template, is_correlated)
    if dependence := find_dependence(table):
        table = dependence.mark_column(table)
    assert set(np.bincount(find_split_constraints(table).group_ids)) == {4 if expected else 1}
