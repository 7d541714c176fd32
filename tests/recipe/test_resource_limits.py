"""A step that exceeds its time budget runs in strata, or fails before it starts."""

import numpy as np
import polars as pl
import pytest
from samples import make_mixed_frame, run_plan, to_table

from pulcro import PulcroError
from pulcro.core import splits
from pulcro.core.costs import STEP_TIME_BUDGET, Cost
from pulcro.methods import get_method
from pulcro.recipe.audit import AuditedState
from pulcro.runtime.notices import collect_notices
from pulcro.runtime.parallel import limit_threads

Drop3, Chc = get_method("instances.drop3"), get_method("instances.chc")


def run_step(table, step):
    with collect_notices() as notices:
        return AuditedState.from_table(table).run_step(step), notices


def test_strata_are_disjoint_and_preserve_class_proportions():
    table = to_table(make_mixed_frame(503), "y")
    strata = splits.partition_stratified(table, 7, np.random.default_rng(0))
    assert sorted(np.concatenate(strata)) == list(range(503))
    counts = np.array([np.bincount(table.classes[1][rows]) for rows in strata])
    assert np.ptp(counts, axis=0).max() <= 1


def test_dropped_rows_and_reasons_are_merged_across_strata():
    table, step = to_table(make_mixed_frame(600), "y"), Drop3(strata=3)
    state, notices = run_step(table, step)
    reasons = {}
    for rows in splits.partition_stratified(table, 3, step.make_rng()):
        drop = Drop3(columns=table.get_feature_names()).propose_edits(table.take(rows)).drop
        reasons |= zip(rows[drop.rows], drop.reason, strict=True)
    assert len(set(reasons.values())) == 2
    assert state.log.select("row", "reason").rows() == sorted(reasons.items())
    metrics = state.results[0].metrics
    assert (metrics["strata"], metrics["removed"]) == (3, pytest.approx(len(reasons) / 600))
    assert notices == ["instances.drop3 worked in 3 strata of about 200 rows each."]


def test_accuracies_are_computed_on_merged_selection():
    frame = make_mixed_frame(300).select("width", "height", "depth", "y")
    state = run_step(to_table(frame, "y"), Drop3(strata=6))[0]
    matrix, labels = frame.drop("y").to_numpy(), frame["y"].to_numpy()
    squared_distances = (((matrix[:, None] - matrix) / np.ptp(matrix, axis=0)) ** 2).sum(axis=2)
    np.fill_diagonal(squared_distances, np.inf)
    for name, candidates in (
        ("accuracy_before", np.arange(300)),
        ("accuracy_after", state.train.ids),
    ):
        is_correct = labels[candidates[squared_distances[:, candidates].argmin(axis=1)]] == labels
        assert state.results[0].metrics[name] == pytest.approx(is_correct.mean())


def test_stratified_result_is_independent_of_thread_count():
    table, row_ids = to_table(make_mixed_frame(600), "y"), []
    for jobs in (1, 3):
        with limit_threads(jobs):
            row_ids.append(run_step(table, Chc(strata=4, evaluations=300))[0].train.ids.tolist())
    assert row_ids[0] == row_ids[1]


@pytest.mark.parametrize("key", ["instances.icf", "instances.rmhc", "balance.oss"])
def test_all_classes_remain_if_strata_outnumber_class_rows(key):
    frame = make_mixed_frame(24).with_columns(y=pl.Series(["u"] * 15 + ["v"] * 8 + ["w"]))
    parameters = {"evaluations": 20} if key == "instances.rmhc" else {}
    result = run_plan(frame, {"method": key, "strata": 1000, **parameters}, target="y")
    assert set(result.train["y"]) == {"u", "v", "w"}


def test_stratum_count_is_minimal_for_time_budget(monkeypatch):
    table = to_table(make_mixed_frame(1000), "y")
    assert "strata" not in run_step(table, Drop3())[0].results[0].metrics
    monkeypatch.setattr(
        Drop3,
        "cost",
        Cost(2.5 * STEP_TIME_BUDGET * 1e9 / 1000**2, row_exponent=2, column_exponent=0),
    )
    assert run_step(table, Drop3())[0].results[0].metrics["strata"] == 3


@pytest.mark.parametrize("key", ["instances.drop3", "instances.cnn", "balance.cnn"])
def test_strata_keep_millions_of_rows_within_time_budget(key):
    step = get_method(key)()
    assert (
        step.estimate_total_seconds(3_000_000, 50)
        <= STEP_TIME_BUDGET
        < step.estimate_seconds(3_000_000, 50)
    )


def test_exceeding_time_limit_raises_with_hint(monkeypatch):
    monkeypatch.setattr(
        Drop3, "cost", Cost(3 * 3600 * 1e9 / 1000**2, row_exponent=2, column_exponent=0)
    )
    with pytest.raises(PulcroError) as error_info:
        run_step(to_table(make_mixed_frame(1000), "y"), Drop3(strata=1))
    expected_prefix = (
        "Step 1 (instances.drop3) would take about 3 hours on 1,000 rows and 6 columns."
    )
    assert str(error_info.value).startswith(expected_prefix)
    assert 'Raise "strata" or leave it out, or use instances.ib3 instead' in str(error_info.value)


def test_hint_omits_strata_if_cost_is_linear(monkeypatch):
    monkeypatch.setattr(Drop3, "cost", Cost(3 * 3600 * 1e9 / 1000, column_exponent=0))
    with pytest.raises(PulcroError, match=r"columns\. Use instances.ib3 instead, or put"):
        run_step(to_table(make_mixed_frame(1000), "y"), Drop3(strata=1))


def test_evolutionary_search_limits_stratum_size():
    table = to_table(make_mixed_frame(20_001), "y")
    assert Chc().count_strata(len(table), 6) == 11
    with pytest.raises(PulcroError, match='Set "strata" to 3 or more'):
        run_step(table, Chc(strata=2))
