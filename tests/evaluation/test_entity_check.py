"""Entities that several columns, or a part of a file name, identify."""

import numpy as np
import polars as pl
import pytest
from samples import TESTS_DIRECTORY, to_table

import pulcro
from pulcro.core.columns import Role, Task
from pulcro.diagnosis.dependence.entity_keys import find_entity_keys
from pulcro.evaluation.entity_check import find_scored_entities

COMPOSITE_CASE = TESTS_DIRECTORY / "safety_cases" / "composite_entity.csv"
KEYS = {
    "two columns": lambda entities: {"site": entities % 6, "seat": entities // 6},
    "three columns": lambda entities: {
        "p": entities % 3,
        "q": entities // 3 % 4,
        "r": entities // 12,
    },
    "file name": lambda entities: {
        "image": [f"scans/{row:04}_k{entity * 37 % 101}.png" for row, entity in enumerate(entities)]
    },
}


def make_entity_table(case, task, is_target_random=True):
    """Return five rows for each of 60 entities. The target is constant for each."""
    rng = np.random.default_rng(0)
    entities, traits = rng.permutation(300) // 5, rng.normal(size=(60, 3))
    traits = traits if is_target_random else np.sign(traits[:, [0, 0, 0]]) * 2 + traits / 3
    features = traits[entities] + rng.normal(0, 0.05, (300, 3))
    target = (rng.normal(size=60) if is_target_random else traits[:, 0])[entities]
    frame = pl.DataFrame(KEYS[case](entities)).hstack(pl.DataFrame(features, list("abc")))
    frame = frame.with_columns(y=target if task is Task.REGRESSION else target > 0)
    table = to_table(frame, "y", task)
    return table.with_column("image", role=Role.IDENTIFIER) if "image" in frame else table, entities


@pytest.mark.parametrize("task", [Task.CLASSIFICATION, Task.REGRESSION])
@pytest.mark.parametrize("case", KEYS)
def test_key_separates_exactly_the_entities(case, task):
    table, entities = make_entity_table(case, task)
    keys = find_scored_entities(table).extract_keys(table.values)
    assert keys.n_unique() == len(set(zip(keys, entities, strict=True))) == 60


def test_key_is_rejected_if_grouped_score_is_as_high():
    table, _ = make_entity_table("two columns", Task.CLASSIFICATION, is_target_random=False)
    assert find_scored_entities(table) is None


def test_interaction_of_categories_is_no_entity():
    rng = np.random.default_rng(0)
    products, regions = rng.integers(0, 8, (2, 500))
    prices = rng.normal(size=(8, 8))[products, regions] + rng.normal(0, 0.2, 500)
    frame = pl.DataFrame(
        {"product": products, "region": regions, "x": rng.random(500), "y": prices}
    )
    assert find_scored_entities(to_table(frame, "y", Task.REGRESSION)) is None


def test_categories_that_each_explain_other_columns_are_no_entity():
    rng = np.random.default_rng(0)
    areas, styles = rng.integers(80, size=1200), rng.integers(3, size=1200)
    area_traits, style_traits = rng.normal(size=(80, 3))[areas], 3 * np.eye(3)[styles]
    features = np.hstack([area_traits, style_traits]) + rng.normal(0, 0.05, (1200, 6))
    frame = pl.DataFrame({"area": areas, "style": styles}).hstack(pl.DataFrame(features))
    frame = frame.with_columns(y=rng.normal(size=(80, 3))[areas, styles])
    assert find_entity_keys(to_table(frame, "y", Task.REGRESSION)) == []


def test_clean_and_its_plan_keep_each_entity_on_one_side(tmp_path):
    result = pulcro.clean(COMPOSITE_CASE, "y", model="knn", resources="low")
    result.save(tmp_path)
    repeated = pulcro.clean(COMPOSITE_CASE, "y", model="knn", plan=tmp_path / "plan.toml")
    train_keys, test_keys = (
        set(rows["ward", "bed"].rows()) for rows in (result.train, result.test)
    )
    assert train_keys.isdisjoint(test_keys)
    assert repeated.test.equals(result.test)
    assert any('Splits follow "ward" and "bed"' in text for text in result.summary["notices"])
