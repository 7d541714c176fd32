import re
from dataclasses import replace
from datetime import date
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rule_boundaries import (
    BASE_FACTS,
    BOUNDARY_CASES,
    CLASSIFICATION,
    REGRESSION,
    WIDE,
    make_missing_facts,
    make_preference_facts,
)
from samples import make_mixed_frame, to_table

from pulcro.advice import Attribute, Facts, Ontology, advise, chosen
from pulcro.advice.facts import TABLE_NODE
from pulcro.advice.meta_features import compute_facts
from pulcro.advice.namespaces import METHOD, PULCRO, RDF, get_local_name
from pulcro.advice.owl import is_number
from pulcro.core.columns import Task
from pulcro.errors import PulcroError
from pulcro.methods import get_method, list_methods
from pulcro.pipeline.candidates import is_auto_selectable, list_candidates

ONTOLOGY = Ontology()
DOCS_PAGE = Path(__file__).parents[2] / "docs" / "ontology.md"


def list_rule_names(advice):
    return [item.rule for item in advice]


percent_strategy = st.sampled_from([0, 5, 10, 50]) | st.floats(0, 100)
facts_strategy = st.builds(
    Facts,
    task=st.sampled_from([None, CLASSIFICATION, REGRESSION]),
    rows=st.integers(0, 400) | st.integers(0, 10**8),
    columns=st.integers(0, 100),
    smallest_class=st.integers(1, 2000),
    imbalance_ratio=st.sampled_from([2, 10]) | st.floats(1, 30),
    missing_percent=percent_strategy,
    sparse_rows_percent=percent_strategy,
    duplicate_rows=st.integers(0, 2),
    contradictory_rows=st.integers(0, 2),
    ordered=st.booleans(),
    evidence_required=st.booleans(),
)


@pytest.mark.parametrize(
    ("name", "trigger", "blockers"), BOUNDARY_CASES, ids=[case[0] for case in BOUNDARY_CASES]
)
def test_rule_boundaries(name, trigger, blockers):
    (rule,) = [rule for rule in ONTOLOGY.rules if rule.name == name]
    facts = replace(BASE_FACTS, **trigger)
    assert ONTOLOGY.run_inference(facts).firings[rule]
    assert (name in list_rule_names(advise(facts))) == (rule.priority is not None)
    for change in blockers:
        assert not ONTOLOGY.run_inference(replace(facts, **change)).firings[rule], change


def test_every_rule_is_tested_and_documented():
    assert {case[0] for case in BOUNDARY_CASES} == {rule.name for rule in ONTOLOGY.rules}
    for rule in ONTOLOGY.rules:
        assert re.fullmatch("[a-z]+(-[a-z]+)+", rule.name)
        assert re.match("ours|DQF4CT §|DC-RM §", rule.source)
        assert re.fullmatch(r"[A-Z]\S*( \S+)+\.", rule.rationale)


def test_task_order():
    start = ["repair", "reasoning", "column deletion", "row deletion", "imputation", "outliers"]
    end = ["duplicates", "dimensionality", "instance selection", "discretisation", "transformation"]
    middle = ["label correction", "feature construction"]
    assert ONTOLOGY.list_tasks(CLASSIFICATION) == [*start, *middle, "balancing", *end]
    assert ONTOLOGY.list_tasks(REGRESSION) == [*start, *middle, *end]
    assert ONTOLOGY.list_tasks(None) == [*start, "feature construction", *end]
    assert ONTOLOGY.list_tasks(Task.ASSOCIATION) == ["repair", "transformation"]
    assert ONTOLOGY.list_tasks(Task.CLUSTERING)[-3:] == ["noisy columns", "skew", "transformation"]


@given(facts_strategy)
def test_every_issue_gets_advice_for_all_preferences(table):
    for learner_chosen, resources in product([False, True], ["low", "limited", "high"]):
        facts = replace(table, learner_chosen=learner_chosen, resources=resources)
        advice = advise(facts)
        sort_keys = [
            (ONTOLOGY.list_tasks(facts.task).index(item.task), -item.priority) for item in advice
        ]
        assert sort_keys == sorted(sort_keys)
        keyed_rules = set(zip(sort_keys, list_rule_names(advice), strict=True))
        assert len(set(sort_keys)) == len(keyed_rules), (
            "a tie would leave the choice to the file's order"
        )
        covered_tasks = {item.task for item in advice if item.methods}
        assert {"repair", "imputation"} <= covered_tasks
        for _, predicate, issue in ONTOLOGY.run_inference(facts).proofs:
            if predicate == PULCRO.datasetHasDQIssue:
                resolving_tasks = ONTOLOGY.graph.get_objects(issue, PULCRO.isResolvedWith)
                assert covered_tasks & set(map(ONTOLOGY.graph.get_label, resolving_tasks))


@given(facts_strategy)
def test_no_supervised_advice_without_target(table):
    supervised_keys = {method.key for method in list_methods() if method.tasks}
    for item in advise(replace(table, task=None)):
        assert supervised_keys.isdisjoint(ONTOLOGY.get_default_methods(PULCRO[item.approach]))


@pytest.mark.parametrize(
    ("change", "task", "approach"),
    [
        ({"ordered": True}, "imputation", "MissingAttributes"),
        ({"ordered": True, "missing_percent": 2}, "imputation", "MissingAttributes"),
        ({"ordered": True, "missing_percent": 20}, "imputation", "NonMissingAttributes"),
        ({"imbalance_ratio": 50, "smallest_class": 40}, "balancing", "OverSampling"),
        ({"imbalance_ratio": 50, "smallest_class": 4000}, "balancing", "UnderSampling"),
    ],
)
def test_highest_priority_approach_is_selected(change, task, approach):
    assert chosen(advise(replace(BASE_FACTS, **change)), task).approach == approach


def test_advice_without_methods_is_listed_but_not_chosen():
    ontology = Ontology(methods=[get_method("features.info_gain"), get_method("impute.mode")])
    advice = ontology.advise(replace(BASE_FACTS, **make_preference_facts(True, "high")))
    assert [(item.approach, item.methods) for item in advice] == [
        ("Repair", ()),
        ("MissingAttributes", ("impute.mode",)),
        ("Density", ()),
        ("Wrapper", ()),
        ("Filter", ("features.info_gain",)),
    ]
    assert chosen(advice, "dimensionality").rule == "filter-by-default"
    assert chosen(advice, "outliers") is None


def test_omits_default_method_for_other_task():
    class ClassificationOnlyStep(get_method("features.info_gain")):
        tasks = frozenset({CLASSIFICATION})

    ontology = Ontology(methods=[ClassificationOnlyStep])
    assert ontology.advise(Facts(task=CLASSIFICATION, **WIDE))[-1].methods == (
        "features.info_gain",
    )
    assert ontology.advise(Facts(task=REGRESSION, **WIDE))[-1].methods == ()


def test_skips_method_over_time_budget():
    class SlowStep(get_method("features.sfs")):
        def estimate_seconds(self, rows, columns):
            return rows

    ontology = Ontology(methods=[SlowStep, get_method("features.info_gain")])
    for rows, approach in ((300, "Wrapper"), (301, "Filter")):
        advice = ontology.advise(
            replace(BASE_FACTS, rows=rows, **make_preference_facts(True, "high"))
        )
        assert chosen(advice, "dimensionality").approach == approach


def test_full_search_covers_all_safe_methods():
    reached_keys = set()
    for regression in (False, True):
        frame = make_mixed_frame(300, missing_fraction=0.05, regression=regression).with_columns(
            day=date(2024, 1, 1),
            last_day=date(2024, 2, 1),
            feed=pl.format("{} ml; {}", pl.int_range(300) % 12, "side"),
            watered=pl.format("{}:30", pl.int_range(300) % 24),
        )
        train = to_table(frame, "y", REGRESSION if regression else CLASSIFICATION)
        issue_counts = dict.fromkeys(
            ["duplicate_rows", "contradictory_rows", "sparse_rows_percent"], 1
        )
        facts = replace(
            compute_facts(train), resources="high", evidence_required=True, **issue_counts
        )
        for item in advise(facts):
            reached_keys |= {
                step.key for steps in list_candidates(item, train, "high") for step in steps
            }
    unreached = {
        method.key for method in list_methods() if is_auto_selectable(method)
    } - reached_keys
    opt_in_keys = {"repair.constraints", "repair.dependencies", "delete.columns"}
    opt_in_keys |= {f"transform.{name}" for name in ("convert", "aggregate", "generalize")}
    # These need a knowledge file, or are for the tasks without a target.
    opt_in_keys |= {"features.ontology", "features.noise"}
    opt_in_keys |= {f"transform.{name}" for name in ("log", "euclidean", "items")}
    # Models scale their inputs anyway.
    assert unreached == opt_in_keys | {"transform.minmax", "transform.zscore"}
    assert not any(
        is_auto_selectable(get_method(f"impute.{name}")) for name in ("knn", "locf", "class_mean")
    )


def test_registry_matches_ontology():
    approaches = ONTOLOGY.graph.list_subjects(RDF.type, PULCRO.Approach)
    assert {method.approach for method in list_methods()} <= set(map(get_local_name, approaches))
    defaults = {
        (key, get_local_name(item))
        for item in approaches
        for key in ONTOLOGY.get_default_methods(item)
    }
    for key, approach in defaults:
        task, method_task = (
            ONTOLOGY._task_by_approach[PULCRO[item]]
            for item in (approach, get_method(key).approach)
        )
        assert task == method_task, key


def test_methods_are_individuals_of_their_approach_and_task():
    statements = ONTOLOGY.run_inference(replace(BASE_FACTS, imbalance_ratio=3)).proofs
    assert (METHOD["balance.smote"], RDF.type, PULCRO.BalancedClasses) in statements
    assert (TABLE_NODE, PULCRO.datasetUsesDCAlgorithm, METHOD["balance.random_over"]) in statements
    assert (
        TABLE_NODE,
        PULCRO.datasetUsesDCAlgorithm,
        METHOD["balance.random_under"],
    ) not in statements


@pytest.mark.parametrize(
    ("change", "rule", "explanation"),
    [
        ({}, "repair-first", "this holds for every table"),
        ({"ordered": np.True_}, "carry-forward-ordered-rows", "the rows are in order"),
        (
            {"imbalance_ratio": np.float32(9.996)},
            "oversample-moderate-imbalance",
            "the imbalance ratio is 9.996, which is above 2 and below 10",
        ),
        (
            make_missing_facts(77.104),
            "delete-sparse-columns",
            'the percentage of missing cells in "age" is 77.1%, which is above 50%',
        ),
        (
            {"rows": np.int64(120), "columns": 30, "resources": "low"},
            "filter-with-low-resources",
            "the number of feature columns is 30, which is at least 20 and above 24 (0.2 times "
            "the number of rows); the number of rows is 120; no model has been chosen; "
            "the level of computing resources is low",
        ),
    ],
)
def test_explanation_text(change, rule, explanation):
    assert [
        item.because for item in advise(replace(BASE_FACTS, **change)) if item.rule == rule
    ] == [explanation]


@given(st.lists(st.tuples(st.text(), st.booleans(), percent_strategy), max_size=14))
def test_sparse_column_names_and_order_are_preserved(columns):
    columns = [*columns, ('" . } <urn:x> ?v0 \\\n', False, 90), ("007", True, 90)]
    advice = advise(Facts(attributes=[Attribute(*column) for column in columns]))
    (item,) = [item for item in advice if item.columns]
    assert item.task == "column deletion"
    assert item.columns == tuple(name for name, _, percent in columns if percent > 50)


def test_explanation_truncates_column_list():
    columns = [Attribute(f"x{index}", True, 80) for index in range(2000)]
    item = chosen(advise(Facts(attributes=columns)), "column deletion")
    assert len(item.columns) == 2000
    assert re.findall('"(.*?)"', item.because) == ["x0", "x1", "x2"]
    assert item.because.endswith("; likewise for 1,997 others")


def test_rejects_unknown_resources():
    with pytest.raises(PulcroError, match='Did you mean "high"'):
        Facts(resources="hihg")


def test_docs_match_ontology():
    text = DOCS_PAGE.read_text("utf-8")
    assert ", ".join(ONTOLOGY.list_tasks(CLASSIFICATION)) in " ".join(text.split())
    table_rows = {
        name: rest.split(" | ") for name, rest in re.findall(r"\| `([a-z-]+)` \| (.*) \|", text)
    }
    assert set(table_rows) == {rule.name for rule in ONTOLOGY.rules}
    for rule in ONTOLOGY.rules:
        condition, conclusion, *priority, source = table_rows[rule.name]
        limits = [x.value for builtin in rule.builtins for x in builtin if is_number(x)]
        assert sorted(re.findall(r"\d[\d.]*", condition.replace(",", ""))) == sorted(limits), (
            rule.name
        )
        assert source == rule.source
        assert priority == ([] if rule.priority is None else [str(rule.priority)])
        approaches = [get_local_name(x.value) for x in rule.head if x.predicate == PULCRO.isAdvised]
        assert not approaches or conclusion == ", ".join(dict.fromkeys(approaches))
