"""Meta-features, retrieval, case files and their export."""

import os
import stat
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from case_samples import META_FEATURES, make_case
from pyoxigraph import RdfFormat, Store
from samples import make_mixed_frame, to_table
from scipy import stats
from sklearn.metrics import mutual_info_score

from pulcro import PulcroError
from pulcro.advice import Facts, Ontology, load_ontology
from pulcro.advice.cases import storage
from pulcro.advice.cases.export import format_cases
from pulcro.advice.cases.meta_features import compute_meta_features
from pulcro.advice.cases.retrieval import Retrieval
from pulcro.advice.cases.schema import Outcome
from pulcro.advice.cases.storage import add_case, read_built_in_cases, read_cases
from pulcro.core.columns import Task
from pulcro.methods import FAMILIES, find_method

CLIP = ("outliers", "outliers.clip", "")
LOF = ("outliers", "outliers.lof", "")


def make_retrieval(cases, metric="roc_auc"):
    return Retrieval(cases, Task.CLASSIFICATION, metric, "boosting", META_FEATURES)


def test_meta_features_match_scipy_and_scikit_learn():
    rng = np.random.default_rng(0)
    sizes, colors = rng.lognormal(size=1000), rng.choice(["red", "green", "blue"], 1000)
    labels = np.where((colors == "red") & (rng.random(1000) < 0.8), "yes", "no")
    frame = pl.DataFrame({"size": sizes, "color": colors, "key": np.arange(1000), "y": labels})
    result = compute_meta_features(to_table(frame, "y"), {"key"})
    counts = np.unique(labels, return_counts=True)[1]
    assert (result.row_count, result.column_count, result.nominal_fraction) == (1000, 2, 0.5)
    assert result.skewness == pytest.approx(stats.skew(sizes), rel=0.01)
    assert result.kurtosis == pytest.approx(stats.kurtosis(sizes), rel=0.01)
    assert result.imbalance_ratio == pytest.approx(counts.max() / counts.min(), rel=0.01)
    information = mutual_info_score(colors, labels) / stats.entropy(counts)
    assert result.max_information == pytest.approx(information, abs=0.01)


@pytest.mark.parametrize(("task", "rate"), [(Task.CLASSIFICATION, 0.15), (Task.REGRESSION, 0.02)])
def test_noise_estimates_the_fraction_of_wrong_labels(task, rate):
    frame = make_mixed_frame(1200, regression=task is Task.REGRESSION)
    labels, is_wrong = frame["y"].to_numpy(), np.random.default_rng(1).random(1200) < rate
    wrong_labels = (
        labels * 10 if task is Task.REGRESSION else np.where(labels == "low", "high", "low")
    )
    noisy_frame = frame.with_columns(y=pl.Series(np.where(is_wrong, wrong_labels, labels).tolist()))
    assert compute_meta_features(to_table(frame, "y", task)).noise < rate / 5
    assert compute_meta_features(to_table(noisy_frame, "y", task)).noise == pytest.approx(
        rate, rel=0.4
    )


def test_a_heavy_tail_is_not_noise():
    frame = make_mixed_frame(1200, regression=True)
    frame = frame.with_columns(y=(frame["y"] / 10).exp())
    assert compute_meta_features(to_table(frame, "y", Task.REGRESSION)).noise < 0.003


@pytest.mark.parametrize("task", [Task.CLASSIFICATION, Task.REGRESSION])
@pytest.mark.parametrize(
    "values", [[None] * 4, [1.0] * 4, [1e308, -1e308, 0.0, 1.0], ["a", None, "b", "c"]]
)
@pytest.mark.parametrize("labels", [[1, 1, 1, 1], [1, 2, 3, 4]])
def test_degenerate_tables_give_a_valid_case(tmp_path, task, values, labels):
    meta_features = compute_meta_features(
        to_table(pl.DataFrame({"x": values, "y": labels}), "y", task)
    )
    add_case(tmp_path / "cases.json", replace(make_case(), meta_features=meta_features))
    assert read_cases(tmp_path / "cases.json")[0].meta_features == meta_features


def test_nearer_cases_weigh_more_and_distant_ones_not_at_all():
    near = make_case("near", {CLIP: 4})
    farther = make_case("farther", {CLIP: -4}, skewness=5, kurtosis=20)
    distant = make_case("distant", {CLIP: -90, LOF: 9}, kurtosis=1e4, noise=0.9, column_count=900)
    retrieval = make_retrieval([distant, farther, near])
    assert [case.table for case, _ in retrieval.find_neighbors()] == ["near", "farther"]
    [estimate] = retrieval.estimates.values()
    assert 0 < estimate.gain < 4 and estimate.is_recommended


def test_other_tasks_models_and_metrics_are_not_mixed():
    case = make_case("same", {CLIP: 2})
    others = [
        replace(make_case("other", {CLIP: 50}), **change)
        for change in ({"task": Task.REGRESSION}, {"model": "knn"}, {"metric": "f1"})
    ]
    [estimate] = make_retrieval([*others, case]).estimates.values()
    assert [item.case for item in estimate.evidence] == [case]
    [estimate] = make_retrieval(others, "accuracy").estimates.values()
    assert estimate.metric == "f1"


def test_a_repeated_run_updates_its_case(tmp_path):
    path = tmp_path / "cases.json"
    add_case(path, make_case("a", {CLIP: 1, LOF: 2}))
    add_case(path, make_case("a", {CLIP: 5}, row_count=9))
    add_case(path, make_case("a", {CLIP: 3}))
    assert read_cases(path) == (
        make_case("a", {CLIP: 5}, row_count=9),
        make_case("a", {CLIP: 3, LOF: 2}),
    )


def test_concurrent_additions_are_all_kept(tmp_path):
    names = [f"table {index}" for index in range(8)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda name: add_case(tmp_path / "cases.json", make_case(name)), names))
    assert sorted(case.table for case in read_cases(tmp_path / "cases.json")) == names
    assert [path.name for path in tmp_path.iterdir()] == ["cases.json"]


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX permissions")
def test_a_link_and_permissions_survive_an_addition(tmp_path):
    path, link = tmp_path / "cases.json", tmp_path / "link.json"
    path.touch()
    path.chmod(0o664)
    link.symlink_to(path)
    add_case(link, make_case())
    assert link.is_symlink() and len(read_cases(path)) == 1
    assert stat.S_IMODE(path.stat().st_mode) == 0o664


def test_a_failed_write_leaves_the_file_unchanged(tmp_path, monkeypatch):
    def raise_disk_full(_):
        raise OSError(28, "No space left on device")

    add_case(path := tmp_path / "cases.json", make_case("a"))
    content = path.read_bytes()
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(PulcroError, match="cannot be written: No space"):
        add_case(path, make_case("b"))
    assert path.read_bytes() == content


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('{"pulcro', "a,b\n", "not valid JSON"),
        ('{"pulcro', "[" * 100_000, "not valid JSON"),
        ("pulcro_cases", "format", 'no "pulcro_cases" key'),
        ('"pulcro_cases":1', '"pulcro_cases":2', "has format 2"),
        ('"noise":0.01', '"noise":NaN', "meta_features"),
        ('"noise":0.01', '"noise":-1', "meta_features"),
        ("outliers.clip", "a> b", "outcomes"),
        ('"table":"a"', '"table":"\\u001b[2J"', "table"),
        ('"credit"', '"rows"', "rows"),
    ],
    ids=lambda text: text[:20],
)
def test_an_invalid_file_is_refused_and_kept(tmp_path, old, new, message):
    add_case(path := tmp_path / "cases.json", make_case("a", {CLIP: 1}))
    path.write_text(content := path.read_text().replace(old, new))
    with pytest.raises(PulcroError, match=f"(?s)cannot be used as a case file.*{message}"):
        add_case(path, make_case())
    assert path.read_text() == content


def test_built_in_cases_are_small_credited_and_name_existing_methods():
    cases = read_built_in_cases()
    assert storage.BUILT_IN_PATH.stat().st_size < 2_000_000
    assert all(case.credit for case in cases)
    assert {case.task for case in cases} == {Task.CLASSIFICATION, Task.REGRESSION}
    outcomes = [outcome for case in cases for outcome in case.outcomes]
    assert all(key in FAMILIES or find_method(key) for key in {item.method for item in outcomes})
    assert {item.task for item in outcomes} <= {
        *load_ontology(None).list_tasks(Task.CLASSIFICATION)
    }


def test_exported_cases_can_be_queried_and_do_not_change_the_advice(tmp_path):
    name, facts = 'a "quoted" \\ name', Facts(task=Task.CLASSIFICATION, rows=100, columns=5)
    cases = [make_case(name, {CLIP: 2.5, LOF: -1})]
    export = load_ontology(None).to_turtle(facts) + format_cases(cases)
    (store := Store()).load(export, RdfFormat.TURTLE)
    solutions = store.query(
        """PREFIX : <urn:pulcro:case#> SELECT ?name ?method ?gain ?noise WHERE {
        ?case a :Case ; <http://www.w3.org/2000/01/rdf-schema#label> ?name ; :noise ?noise .
        [] :ofCase ?case ; :helped true ; :ofMethod ?method ;
           :gain ?gain . ?method a <urn:pulcro:cleaning#Fences> }"""
    )
    assert [[term.value for term in row] for row in solutions] == [
        [name, "urn:pulcro:method#outliers.clip", "2.5", "0.01"]
    ]
    (path := tmp_path / "export.ttl").write_text(export, "utf-8")
    assert Ontology(path).advise(facts) == load_ontology(None).advise(facts)


def test_one_case_with_a_large_gain_does_not_raise_the_estimate():
    cases = [make_case(gains={CLIP: gain}) for gain in (-0.2, -0.1, 90)]
    [estimate] = make_retrieval(cases).estimates.values()
    assert estimate.gain == pytest.approx(-0.1, abs=0.01) and not estimate.is_recommended


def test_a_gain_that_never_passed_the_tests_is_not_recommended():
    case = replace(make_case(), outcomes=(Outcome(*CLIP, 2, 0.1, False),))
    [estimate] = make_retrieval([case] * 5).estimates.values()
    assert not estimate.is_recommended


def test_an_own_case_is_not_outvoted_by_built_in_ones():
    built_in_cases = [replace(make_case(gains={CLIP: -1}), credit="its authors")] * 7
    [estimate] = make_retrieval([make_case(gains={CLIP: 4}), *built_in_cases]).estimates.values()
    assert estimate.gain == pytest.approx(4, abs=0.1)
