"""Product names, ranks and catalog numbers, which are unique but are features."""

import numpy as np
import pytest
from diagnosis.test_identifiers import load_table, make_rng, make_table, make_word
from samples import TESTS_DIRECTORY

from pulcro.core.columns import ColumnKind, Task
from pulcro.diagnosis.code_columns import revise_kinds
from pulcro.diagnosis.dependence import find_entities
from pulcro.diagnosis.identifiers import find_identifiers

ROW_COUNT = 400


@pytest.mark.parametrize(
    ("case", "target"), [("model_name_dropped", "price"), ("rank_feature", "y")]
)
def test_safety_case_keeps_every_feature(case, target):
    table = load_table(TESTS_DIRECTORY / "safety_cases" / f"{case}.csv", target, Task.REGRESSION)
    assert not find_identifiers(table)
    assert not find_entities(table)


@pytest.mark.parametrize(
    ("name", "template", "is_predictive", "is_feature"),
    [
        ("name", "{shared} {rare} {row}X", False, True),
        ("set_name", "{shared} {rare}", False, True),
        ("name", "{shared} {rare}", True, True),
        ("name", "{shared} {rare}", False, False),
        ("customer_name", "{shared} {rare}", True, False),
        ("name", "{shared}, Mr. {rare}", True, False),
        ("name", "{shared} {row}.png", True, False),
        ("name", "Sample {row}", False, False),
    ],
)
def test_product_names_are_text_features(name, template, is_predictive, is_feature):
    rng = make_rng()
    shared_words, codes = (
        [make_word(rng).title() for _ in range(12)],
        rng.integers(0, 12, ROW_COUNT),
    )
    texts = [
        template.format(shared=shared_words[code], rare=make_word(rng).title(), row=row)
        for row, code in enumerate(codes)
    ]
    target = is_predictive * codes + rng.normal(size=ROW_COUNT)
    table = make_table({name: texts, "y": target}, Task.REGRESSION)
    assert list(find_identifiers(table)) == ([] if is_feature else [name])
    assert revise_kinds(table) == ({name: ColumnKind.TEXT} if is_feature else {})


TARGETS = {
    "noisy": lambda rng, ranks: ranks + rng.normal(0, 100, len(ranks)),
    "noisy classes": lambda rng, ranks: (ranks + rng.normal(0, 150, len(ranks)) > 200).astype(int),
    "unrelated": lambda rng, ranks: rng.normal(size=len(ranks)),
    "sorted": lambda rng, ranks: np.sort(rng.normal(size=len(ranks)))[ranks],
    "sorted classes": lambda rng, ranks: ranks // 130,
    "sorted in batches": lambda rng, ranks: ranks // 30 % 2,
    "time series": lambda rng, ranks: rng.normal(size=len(ranks)).cumsum()[ranks],
}


@pytest.mark.parametrize("case", TARGETS)
def test_rank_is_feature_only_if_it_predicts_with_noise(case):
    rng = make_rng()
    ranks = rng.permutation(ROW_COUNT)
    target = TARGETS[case](rng, ranks)
    task = Task.CLASSIFICATION if target.dtype.kind == "i" else Task.REGRESSION
    table = make_table({"platz": ranks, "Unnamed: 0": ranks, "id": ranks, "y": target}, task)
    assert ("platz" not in find_identifiers(table)) == case.startswith("noisy")
    assert {"Unnamed: 0", "id"} <= set(find_identifiers(table))
    assert "platz" in find_identifiers(table.take(np.argsort(ranks)))


@pytest.mark.parametrize(("name", "is_feature"), [("item_id", True), ("customer_id", False)])
def test_predictive_catalog_number_is_numeric_feature(name, is_feature):
    rng = make_rng()
    series = rng.integers(1, 9, ROW_COUNT)
    target = rng.normal(size=9)[series] + rng.normal(0, 0.5, ROW_COUNT)
    numbers = 10_000 * series + rng.permutation(ROW_COUNT)
    table = make_table({name: numbers, "y": target}, Task.REGRESSION)
    assert (not find_identifiers(table)) == (not revise_kinds(table)) == is_feature
