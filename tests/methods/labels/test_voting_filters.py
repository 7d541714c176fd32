"""Tests of the voting label filters: vote counting, the voters, and end-to-end results."""

from dataclasses import replace
from math import log2

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import make_mixed_frame, run_plan, to_table
from scipy.stats import beta, entropy, norm
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.naive_bayes import CategoricalNB
from sklearn.svm import SVC

from pulcro.algorithms.robust_encoding import RobustEncoder
from pulcro.algorithms.voting import ABSTAIN, VoteMatrix
from pulcro.core.columns import Role
from pulcro.core.splits import find_split_constraints
from pulcro.methods import get_method
from pulcro.methods.labels import voters
from pulcro.runtime.notices import collect_notices

pytestmark = pytest.mark.filterwarnings("ignore::pulcro.PulcroWarning")
FILTERS = ["tree", "svm", "entropy", "saturation", "ef", "cvcf", "ipf", "cmtnn"]
# two adjacent mislabeled rows can look like a pattern
OVERFITTING_FILTERS = {"cvcf", "saturation"}
for_each_filter = pytest.mark.parametrize("name", FILTERS)


def make_step(name, table, **parameters):
    return get_method(f"labels.{name}")(columns=tuple(table.get_feature_names()), **parameters)


def get_flagged_rows(name, table, **parameters):
    edits = make_step(name, table, **parameters).propose_edits(table)
    return {*edits.drop.rows.tolist(), *edits.relabel.rows.tolist()}


def make_clusters(rows=300, mislabeled_count=0, classes=3):
    """Return separable classes with missing values, and `mislabeled_count` leading errors."""
    rng, true_classes = np.random.default_rng(1), np.arange(rows) % classes
    frame = pl.DataFrame(
        {
            "u": rng.normal(8 * true_classes, 1),
            "v": rng.normal(8 * (true_classes == 1), 1) * 1000,
            "noise": np.where(rng.random(rows) < 0.1, np.nan, rng.normal(size=rows)),
            "kind": np.array(list("pqr"))[np.where(rng.random(rows) < 0.2, 0, true_classes)],
            "y": np.array(list("abc"))[
                (true_classes + (np.arange(rows) < mislabeled_count)) % classes
            ],
        }
    )
    return frame.with_columns(pl.col("noise").fill_nan(None))


def make_stub_voter(predictions, calls):
    """Return a voter whose prediction depends on the row and on the training set size."""

    def fit(train_mask):
        def predict(rows):
            calls.append((set(np.flatnonzero(train_mask)), set(rows)))
            return (predictions[rows] + train_mask.sum()) % 3, np.ones(len(rows))

        return predict

    return fit


@given(st.integers(0, 10_000), st.sampled_from(["held_out", "all_rows", "in_sample"]))
def test_vote_counts_match_reference(seed, scheme):
    rng, calls = np.random.default_rng(seed), []
    labels, stub_predictions = np.arange(90) % 3, rng.integers(3, size=(3, 90))
    fold = np.zeros(90, int) if scheme == "in_sample" else rng.integers(4, size=90)
    votes = VoteMatrix.collect_votes(
        [make_stub_voter(predictions, calls) for predictions in stub_predictions],
        labels,
        scheme,
        fold,
    )
    expected_votes = []
    for row in range(90):
        excluded_folds = {"held_out": [fold[row]], "all_rows": range(4), "in_sample": [-1]}[scheme]
        expected_votes.append(
            [(s[row] + np.sum(fold != f)) % 3 for s in stub_predictions for f in excluded_folds]
        )
    errors = (np.array(expected_votes) != labels[:, None]).mean(axis=1)
    for rule, expected in (("union", errors > 0), ("majority", errors > 0.5)):
        assert votes.apply_rule(rule).rows.tolist() == np.flatnonzero(expected).tolist()
    vote_result = votes.apply_rule("consensus")
    assert vote_result.rows.tolist() == np.flatnonzero(errors == 1).tolist()
    for row, suggested in zip(vote_result.rows, vote_result.suggested_class, strict=True):
        assert expected_votes[row].count(suggested) == np.bincount(expected_votes[row]).max()
    assert all(
        bool(train_rows & test_rows) == (scheme != "held_out") for train_rows, test_rows in calls
    )


def fit_reference_tree(X, y, categorical, classes):
    """Return a prediction function and its expected error count."""

    def compute_total_entropy(labels):
        return len(labels) * entropy(np.bincount(labels), base=2)

    correct_count, label = np.bincount(y).max(), np.bincount(y).argmax()
    leaf = (lambda row: label), len(y) * beta.ppf(0.75, len(y) - correct_count + 1, correct_count)
    splits = []
    for j, column in enumerate(X.T if correct_count < len(y) else []):
        values = np.unique(column)
        if j in categorical:
            min_rows, tests = 2, [lambda r, j=j, v=v: r[j] == v for v in values]
        else:
            min_rows = min(max(len(y) // (10 * classes), 2), 25)
            tests = [lambda r, j=j, v=v: r[j] <= v for v in (values[1:] + values[:-1]) / 2]
        tests = [test for test in tests if min_rows <= test(X.T).sum() <= len(y) - min_rows]
        gains = [
            round(
                compute_total_entropy(y)
                - compute_total_entropy(y[t(X.T)])
                - compute_total_entropy(y[~t(X.T)]),
                8,
            )
            for t in tests
        ]
        if tests and (gain := max(gains) - log2(len(tests) if len(values) > 2 else 1)) > 1e-7:
            test = tests[np.argmax(gains)]
            splits.append(
                (gain, round(gain / compute_total_entropy(test(X.T).astype(int)), 8), test)
            )
    if not splits:
        return leaf
    mean = np.mean([split[0] for split in splits])
    test = max((split for split in splits if split[0] >= mean - 1e-7), key=lambda o: o[1])[2]
    (left_tree, left_errors), (right_tree, right_errors) = (
        fit_reference_tree(X[side], y[side], categorical, classes)
        for side in (test(X.T), ~test(X.T))
    )
    return (
        leaf
        if leaf[1] <= left_errors + right_errors
        else (lambda r: (left_tree if test(r) else right_tree)(r), left_errors + right_errors)
    )


@pytest.mark.parametrize("seed", range(3))
def test_tree_matches_reference(seed):
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.integers(size, size=240) for size in (12, 6, 2, 4, 2)])
    y = (X[:, 0] // 5 + (X[:, 1] > 3) * X[:, 2] + (X[:, 3] == 2) + (rng.random(240) < 0.15)) % 3
    columns = {
        f"x{j}": X[:, j] + 0.5 if j < 3 else np.array(list("abcd"))[X[:, j]] for j in range(5)
    }
    table, train_rows = to_table(pl.DataFrame(columns | {"y": y}), "y"), np.arange(240) < 180
    predictions = voters.make_tree_voter(table, table.get_feature_names(), 0.25)(train_rows)(
        np.arange(240)
    )[0]
    tree = fit_reference_tree(X[train_rows], y[train_rows], {3, 4}, 3)[0]
    assert len(set(predictions)) > 1
    assert predictions.tolist() == [tree(row) for row in X]


def test_lda_and_svm_match_scikit_learn():
    table = to_table(make_clusters(mislabeled_count=90).drop("kind"), "y")
    X, y = (
        RobustEncoder.fit_transform_columns(table, table.get_feature_names())[1],
        table.classes[1],
    )
    train_rows, rows = np.arange(300) % 5 > 0, np.arange(300)
    predictions, confidences = voters.make_lda_voter(table, table.get_feature_names())(train_rows)(
        rows
    )
    probabilities = LinearDiscriminantAnalysis().fit(X[train_rows], y[train_rows]).predict_proba(X)
    np.testing.assert_allclose(confidences, probabilities[rows, predictions], atol=0.01)
    np.testing.assert_allclose(confidences, probabilities.max(axis=1), atol=0.01)
    predictions = voters.make_svm_voter(table, table.get_feature_names(), 2)(train_rows)(rows)[0]
    assert predictions.tolist() == SVC(C=2).fit(X[train_rows], y[train_rows]).predict(X).tolist()


def test_naive_bayes_matches_reference_and_abstains():
    table = to_table(make_clusters(mislabeled_count=45), "y")
    y, train_rows = table.classes[1], np.arange(300) % 5 > 0
    kinds = np.unique(table["kind"], return_inverse=True)[1][:, None]
    scores = CategoricalNB().fit(kinds[train_rows], y[train_rows]).predict_joint_log_proba(kinds)
    for column in table.to_matrix(["u", "v", "noise"]).T:
        for label in range(3):
            class_values = column[train_rows & (y == label)]
            std = np.sqrt(np.nanvar(class_values) + 1e-3 * np.nanvar(column[train_rows]))
            scores[:, label] += np.nan_to_num(norm.logpdf(column, np.nanmean(class_values), std))
    entropies = entropy(np.exp(scores), axis=1, base=3)
    predictions, confidences = voters.make_naive_bayes_voter(table, table.get_feature_names(), 0.3)(
        train_rows
    )(np.arange(300))
    np.testing.assert_allclose(1 - confidences, entropies, atol=1e-9)
    assert (
        predictions.tolist() == np.where(entropies < 0.3, scores.argmax(axis=1), ABSTAIN).tolist()
    )
    assert 0 < (predictions == ABSTAIN).mean() < 1


@for_each_filter
@pytest.mark.parametrize("classes", [2, 3])
def test_filter_finds_injected_noise(name, classes):
    flagged_rows = get_flagged_rows(
        name, to_table(make_clusters(mislabeled_count=12, classes=classes), "y")
    )
    assert len(flagged_rows & set(range(12))) >= (8 if name in OVERFITTING_FILTERS else 10)
    assert len(flagged_rows - set(range(12))) <= 4


@for_each_filter
def test_filter_flags_few_rows_of_separable_classes(name):
    assert len(get_flagged_rows(name, to_table(make_clusters(), "y"))) <= 1


@pytest.mark.parametrize("name", ["tree", "svm", "entropy"])
def test_relabeler_restores_true_class(name):
    result = run_plan(make_clusters(mislabeled_count=12), f"labels.{name}", target="y")
    assert result.train["y"][:12].equals(make_clusters()["y"][:12])
    records = result.changes.filter(action="relabel")
    assert all(
        f'predicts "{after}".' in reason for after, reason in records["after", "reason"].rows()
    )


@pytest.mark.parametrize("name", ["ef", "cvcf"])
def test_consensus_is_subset_of_majority(name):
    table = to_table(make_mixed_frame(600, missing_fraction=0.05), "y")
    assert (
        set()
        < get_flagged_rows(name, table, vote="consensus")
        < get_flagged_rows(name, table, vote="majority")
    )


@pytest.mark.parametrize("vote", ["consensus", "majority"])
def test_ipf_equals_iterated_cvcf(vote):
    table = to_table(make_mixed_frame(400), "y")
    ipf, y = make_step("ipf", table, vote=vote), table.classes[1]
    rng, remaining, dropped = ipf.make_rng(), np.arange(400), []
    while len(dropped) < 3 or max(dropped[-3:]) >= 4:
        fold, rows = ipf.assign_folds(table, rng)[remaining], np.arange(len(remaining))
        tree = voters.make_tree_voter(table.take(remaining), table.get_feature_names(), 0.25)
        errors = sum(tree(fold != fold_id)(rows)[0] != y[remaining] for fold_id in range(5))
        is_dropped = errors >= {"consensus": 5, "majority": 3}[vote]
        remaining, dropped = remaining[~is_dropped], [*dropped, is_dropped.sum()]
    edits = ipf.propose_edits(table)
    assert edits.drop.rows.tolist() == np.delete(np.arange(400), remaining).tolist()
    assert edits.metrics["rounds"] == len(dropped) >= 3 + (vote == "majority")


@pytest.mark.parametrize("constraint", ["duplicates", "groups"])
def test_duplicates_do_not_leak_across_folds(constraint):
    """Each mislabeled row occurs five times, which would leak its label to the tree and 1-NN."""
    frame = make_clusters(mislabeled_count=3).with_row_index("group")
    frame = pl.concat([frame, *[frame.head(3)] * 4])
    if constraint == "groups":
        frame = frame.with_columns(pl.col("u") + pl.int_range(pl.len()) * 1e-6)
    role = Role.GROUP if constraint == "groups" else Role.IGNORED
    table = to_table(frame, "y").with_column("group", role=role)
    table = replace(table, split_constraints=find_split_constraints(table))
    assert get_flagged_rows("ef", table) >= {0, 1, 2, *range(300, 312)}


@for_each_filter
def test_tiny_class_is_skipped_with_notice(name):
    frame = make_clusters(90)
    table = to_table(frame.with_columns(y=frame["y"].scatter([0, 1, 2], "rare")), "y")
    with collect_notices() as notices:
        assert not get_flagged_rows(name, table) & {0, 1, 2}
    assert any('"rare" is too small' in text for text in notices)


@for_each_filter
def test_each_flag_has_a_score_and_a_reason(name):
    table = to_table(make_mixed_frame(120, missing_fraction=0.05), "y")
    edits = make_step(name, table).propose_edits(table)
    edit = edits.drop if len(edits.drop.rows) else edits.relabel
    assert len(edit.rows) == len(edit.reason) == len(edit.score) > 0
    assert ((edit.score > 0) & (edit.score <= 1)).all()
    assert edit.reason.str.contains('"(high|low)"').all()


def test_superlinear_methods_use_strata_by_default():
    svm, saturation = get_method("labels.svm"), get_method("labels.saturation")
    assert [svm().count_strata(rows, 10) for rows in (10_000, 25_000)] == [1, 3]
    assert (saturation().count_strata(1200, 10), saturation(strata=1).count_strata(1200, 10)) == (
        3,
        1,
    )
    result = run_plan(make_clusters(1200, mislabeled_count=12), "labels.saturation", target="y")
    assert set(result.changes["row"]) >= set(range(12))
