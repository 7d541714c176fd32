"""The leak audit: planted leaks are reported with their scores, and their look-alikes are not."""

import re
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from diagnosis.test_identifiers import draw_edge_case_table
from hypothesis import given, settings
from samples import run_cli, to_table
from scipy.stats import f_oneway

from pulcro.core.columns import Task
from pulcro.diagnosis.association import compute_association
from pulcro.diagnosis.leaks.screening import screen_source
from pulcro.evaluation import cross_validation
from pulcro.evaluation.entity_check import find_scored_entities
from pulcro.evaluation.leak_audit import audit_leaks

ROW_COUNT = 600


def make_frame(task):
    """Return four moderately predictive features, and a mask of the rows with a high target."""
    rng = np.random.default_rng(0)
    features = rng.normal(50, 10, (ROW_COUNT, 4)).round(2)
    signal = (features - 50).sum(axis=1) / 20 + rng.normal(0, 1.3, ROW_COUNT)
    is_high = signal > np.quantile(signal, 0.76)
    target = signal.round(3) if task is Task.REGRESSION else np.where(is_high, "yes", "no")
    return pl.DataFrame(features, list("abcd")).with_columns(y=target), is_high, rng


def run_audit(frame, task):
    table = to_table(frame, "y", task)
    return audit_leaks(table, screen_source(table, frame.to_dict()))


def parse_scores(reason):
    return [float(score) for score in re.findall(r"(-?\d\.\d{3}) with", reason)]


def replace_cells(frame, mask, text):
    return frame.with_columns(
        a=pl.when(pl.Series(mask)).then(text).otherwise(pl.col("a").cast(str))
    )


PLANTED_COLUMNS = {
    "category": (
        '"a" is "closed"',
        lambda frame, mask, rng: frame.with_columns(
            a=np.where(
                mask & (rng.random(ROW_COUNT) < 0.4), "closed", rng.choice(["x", "z"], ROW_COUNT)
            )
        ),
    ),
    "zero": (
        '"a" is "0"',
        lambda frame, mask, rng: replace_cells(
            frame, mask & (rng.random(ROW_COUNT) < 0.4), pl.lit("0")
        ),
    ),
    "missing": (
        '"a" is missing',
        lambda frame, mask, rng: replace_cells(frame, mask & (rng.random(ROW_COUNT) < 0.4), None),
    ),
    "trailing zeros": (
        'The format of "a"',
        lambda frame, mask, _: replace_cells(frame, mask, pl.col("a").cast(str) + "00"),
    ),
    "precision": (
        'The format of "a"',
        lambda frame, mask, _: replace_cells(frame, mask, pl.col("a").round(1).cast(str)),
    ),
}


@pytest.mark.parametrize("task", [Task.CLASSIFICATION, Task.REGRESSION])
@pytest.mark.parametrize("case", PLANTED_COLUMNS)
def test_planted_column_is_reported_with_scores(case, task):
    phrase, plant = PLANTED_COLUMNS[case]
    (leak,) = run_audit(plant(*make_frame(task)), task)
    assert (leak.columns, leak.certain) == (("a",), False)
    assert phrase in leak.reason
    score_with, score_without = parse_scores(leak.reason)
    assert score_with > score_without + 0.05


def test_date_format_is_reported():
    frame, is_high, rng = make_frame(Task.CLASSIFICATION)
    frame = frame.with_columns(a=pl.Series(rng.integers(0, 900, ROW_COUNT)).cast(pl.Date))
    cells = replace_cells(frame, is_high, pl.col("a").dt.to_string("%d/%m/%Y")).to_dict()
    (suspect,) = screen_source(to_table(frame, "y"), cells).formats
    assert suspect.columns == ("a",)


@pytest.mark.parametrize("task", [Task.CLASSIFICATION, Task.REGRESSION])
def test_dominant_column_is_reported_with_its_own_score(task):
    frame, is_high, rng = make_frame(task)
    values = frame["y"].to_numpy() / 2 if task is Task.REGRESSION else is_high
    (leak,) = run_audit(frame.with_columns(later=values + rng.normal(0, 0.36, ROW_COUNT)), task)
    score_with, score_without, score_alone = parse_scores(leak.reason)
    assert leak.columns == ("later",)
    assert score_alone > score_with - 0.06 > score_without


@pytest.mark.parametrize("task", [Task.CLASSIFICATION, Task.REGRESSION])
@pytest.mark.parametrize("has_dates", [False, True])
def test_shift_in_last_rows_is_reported_once(task, has_dates):
    frame, is_high, rng = make_frame(task)
    sources = np.arange(ROW_COUNT)
    sources[480:] = np.where(
        rng.random(120) < 0.6, rng.choice(np.flatnonzero(is_high), 120), sources[480:]
    )
    frame = frame.with_columns(frame["y"][sources])
    if has_dates:
        frame = frame.with_columns(seen=pl.Series(np.arange(ROW_COUNT)).cast(pl.Date))
        frame = frame[rng.permutation(ROW_COUNT)]
    (leak,) = run_audit(frame, task)
    assert leak.columns == ()
    assert ('"seen" from 1971-04-' if has_dates else "last 20% of the rows") in leak.reason


@pytest.mark.parametrize("task", [Task.CLASSIFICATION, Task.REGRESSION])
def test_ordinary_table_fits_no_model(task, monkeypatch):
    monkeypatch.delattr(cross_validation, "predict_out_of_fold")
    frame, is_high, rng = make_frame(task)
    # Zero is short in any format, and a larger number has fewer decimals in four digits.
    amounts = rng.lognormal(1 + is_high, 1.5) * (rng.random(ROW_COUNT) < 0.4 + 0.5 * is_high)
    frame = frame.with_columns(amount=pl.Series([f"{amount:.4g}" for amount in amounts]))
    assert run_audit(frame, task) == []
    assert find_scored_entities(to_table(frame, "y", task)) is None


def test_value_that_other_columns_explain_is_not_reported():
    frame, _, _ = make_frame(Task.CLASSIFICATION)
    total = pl.sum_horizontal("a", "b", "c", "d")
    frame = frame.with_columns(
        y=total > 200, size=pl.when(total > 220).then(pl.lit("large")).otherwise(pl.lit("other"))
    )
    assert run_audit(frame, Task.CLASSIFICATION) == []


def test_shift_that_a_feature_explains_is_not_reported():
    frame, _, _ = make_frame(Task.REGRESSION)
    frame = frame.with_columns(y=pl.col("y") + pl.col("a") / 20).sort("a")
    assert screen_source(to_table(frame, "y", Task.REGRESSION), frame.to_dict()).shifts
    assert run_audit(frame, Task.REGRESSION) == []


def test_command_shows_findings_in_every_output(tmp_path):
    frame = PLANTED_COLUMNS["trailing zeros"][1](*make_frame(Task.CLASSIFICATION))
    frame.sort("y").write_csv(tmp_path / "data.csv")
    result = run_cli("diagnose", tmp_path / "data.csv", "--target", "y", "--out", tmp_path / "out")
    findings = pl.read_csv(tmp_path / "out" / "findings.csv", infer_schema=False)
    assert findings["kind", "column"].rows()[:2] == [
        ("suspected_leak", "a"),
        ("target_shift", None),
    ]
    for text in (result.out, (tmp_path / "out" / "report.html").read_text(encoding="utf-8")):
        assert " ".join(text.split()).count("Cross-validated ROC AUC: ") >= 2


def test_association_matches_scipy():
    rng = np.random.default_rng(0)
    groups = rng.integers(0, 5, 200)
    scores = groups / 5 + rng.normal(size=200)
    expected = f_oneway(*(scores[groups == group] for group in range(5))).pvalue
    assert compute_association(groups, scores[:, None]).p_value == pytest.approx(expected)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@settings(max_examples=25)
@given(draw_edge_case_table())
def test_degenerate_tables_report_only_features(table):
    table = table.take(np.tile(np.arange(len(table)), 3)).filter_labeled()
    table = replace(table, ids=np.arange(len(table)))
    leaks = audit_leaks(table, screen_source(table, table.values))
    assert {name for leak in leaks for name in leak.columns} <= set(table.get_feature_names())
    find_scored_entities(table)
