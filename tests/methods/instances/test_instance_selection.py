"""Tests of instance selection against reference implementations."""

from collections import Counter
from math import sqrt

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from imblearn.under_sampling import EditedNearestNeighbours
from samples import make_mixed_frame, run_plan, to_table
from sklearn.model_selection import LeaveOneOut, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import minmax_scale

from pulcro import steps
from pulcro.algorithms.instance_selection.labeled_points import LabeledPoints
from pulcro.core.columns import Task
from pulcro.methods import get_method, list_methods
from pulcro.methods.instances.fitness import FitnessFunction
from pulcro.neighbors import search
from pulcro.recipe.audit import AuditedState

pytestmark = pytest.mark.filterwarnings("ignore::pulcro.PulcroWarning")
KEYS = [
    method.key.partition(".")[2] for method in list_methods() if method.get_family() == "instances"
]


def make_step(key, **parameters):
    method = get_method(f"instances.{key}")
    defaults = {"evaluations": 600} if "evaluations" in method.model_fields else {}
    return method(**defaults | parameters)


def run_selection(table, key, **parameters):
    run = AuditedState.from_table(table).run_step(make_step(key, **parameters))
    return run.train.ids.tolist(), run.results[0].metrics


def make_dataset(tied, rows=150):
    """Return three classes on mixed types. With `tied`, a coarse grid gives ties and duplicates."""
    rng = np.random.default_rng(rows)
    a, b = rng.integers(0, 9, (2, rows)) / 8 if tied else rng.random((2, rows))
    kind = rng.choice(["u", "v"], rows)
    y = np.digitize(a + b + 0.2 * (kind == "u") + rng.normal(0, 0.15, rows), [0.8, 1.4])
    table = to_table(pl.DataFrame({"a": a, "b": b, "kind": kind, "y": y}), "y")
    a, b = ((x - x.min()) / np.ptp(x) for x in (a, b))
    squared_distances = (a[:, None] - a) ** 2 + (b[:, None] - b) ** 2 + (kind[:, None] != kind)
    return table, np.sqrt(squared_distances).tolist(), y.tolist()


def find_nearest(D, row, candidates, k=1):
    return sorted((other for other in candidates if other != row), key=lambda o: (D[row][o], o))[:k]


def reference_enn(D, y, k=3):
    votes = [Counter(y[o] for o in find_nearest(D, row, range(len(y)), k)) for row in range(len(y))]
    return [row for row, count in enumerate(votes) if count[y[row]] == max(count.values())]


def reference_cnn(D, y, order, single_pass):
    selected = [next(row for row in order if y[row] == label) for label in set(y)]
    while True:
        previous_size = len(selected)
        for row in order:
            if row not in selected and y[find_nearest(D, row, selected)[0]] != y[row]:
                selected.append(row)
        if single_pass or len(selected) == previous_size:
            return sorted(selected)


def reference_ib3(D, y, order, draws):
    def compute_wilson_interval(hits, n, z):
        if not n:
            return 0, 1
        p = hits / n
        width = z * sqrt(p * (1 - p) / n + z * z / (4 * n * n))
        return [(p + z * z / (2 * n) + side * width) / (1 + z * z / n) for side in (-1, 1)]

    def compute_intervals(member, z):
        return compute_wilson_interval(hits[member], trials[member], z), compute_wilson_interval(
            class_counts[y[member]], class_counts.total(), z
        )

    def list_acceptable():
        intervals = {member: compute_intervals(member, 0.9) for member in selected}
        return [
            member
            for member, (accuracy_bounds, frequency_bounds) in intervals.items()
            if accuracy_bounds[0] > frequency_bounds[1]
        ]

    selected, hits, trials, class_counts = [], Counter(), Counter(), Counter()
    for row, draw in zip(order, draws, strict=True):
        class_counts[y[row]] += 1
        if not selected:
            selected.append(row)
            continue
        classifier_row = [
            *find_nearest(D, row, list_acceptable()),
            selected[int(draw * len(selected))],
        ][0]
        for member in selected[::-1]:
            if D[row][member] <= D[row][classifier_row]:
                hits[member] += y[member] == y[row]
                trials[member] += 1
                accuracy_bounds, frequency_bounds = compute_intervals(member, 0.7)
                if accuracy_bounds[1] < frequency_bounds[0]:
                    selected[selected.index(member)] = selected[-1]
                    selected.pop()
        if y[classifier_row] != y[row]:
            selected.append(row)
    return sorted(list_acceptable())


def compute_enemy_distance(D, y, row, candidates):
    return min(D[row][other] for other in candidates if y[other] != y[row])


def reference_drop(D, y, rows, order=None, k=3):
    """Run DROP1 in `order`, or DROP2 if `order` is None."""
    ranked, selected = {row: find_nearest(D, row, rows, len(y)) for row in rows}, set(rows)

    def is_correct(row, candidates):
        votes = Counter([y[other] for other in ranked[row] if other in candidates][:k])
        return bool(votes) and votes.most_common(1)[0][0] == y[row]

    for row in order or sorted(rows, key=lambda row: compute_enemy_distance(D, y, row, rows))[::-1]:
        query_rows, remaining = selected if order else rows, selected - {row}
        gain = sum(
            is_correct(query_row, remaining) - is_correct(query_row, selected)
            for query_row in query_rows
        )
        if gain >= 0 and any(y[other] == y[row] for other in remaining):
            selected = remaining
    return sorted(selected)


def reference_icf(D, y):
    selected = reference_enn(D, y)
    while True:
        radii = {row: compute_enemy_distance(D, y, row, selected) for row in selected}
        local_sets = {
            row: {other for other in selected if D[row][other] < radii[row]} for row in selected
        }
        remaining = [
            row
            for row in selected
            if len(local_sets[row]) <= sum(row in s for s in local_sets.values())
        ]
        if remaining == selected:
            return selected
        selected = remaining


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize(
    "key", ["enn", "allknn", "cnn", "ib2", "ib3", "drop1", "drop2", "drop3", "icf"]
)
def test_selection_matches_reference(key, tied):
    table, D, y = make_dataset(tied, rows=400 if key in ("cnn", "ib2", "ib3") else 140)
    rng, all_rows = make_step(key).make_rng(), list(range(len(y)))
    order = rng.permutation(len(y)).tolist()
    expected = {
        "enn": lambda: reference_enn(D, y),
        "allknn": lambda: sorted(
            set.intersection(*(set(reference_enn(D, y, k)) for k in (1, 2, 3)))
        ),
        "cnn": lambda: reference_cnn(D, y, order, single_pass=False),
        "ib2": lambda: reference_cnn(D, y, order, single_pass=True),
        "ib3": lambda: reference_ib3(D, y, order, rng.random(len(y))),
        "drop1": lambda: reference_drop(D, y, all_rows, order),
        "drop2": lambda: reference_drop(D, y, all_rows),
        "drop3": lambda: reference_drop(D, y, reference_enn(D, y)),
        "icf": lambda: reference_icf(D, y),
    }[key]()
    assert 3 <= len(expected) < len(y)
    assert run_selection(table, key)[0] == expected


@given(
    st.lists(st.tuples(st.integers(0, 8), st.integers(0, 2)), max_size=20),
    st.integers(1, 5),
)
def test_drop2_matches_reference_on_tiny_tables(rows, k):
    x, y = np.array([(0, 0), (8, 1), *rows]).T
    table, D = to_table(pl.DataFrame({"x": x + 0.5, "y": y}), "y"), abs(x[:, None] - x).tolist()
    assert run_selection(table, "drop2", k=k)[0] == reference_drop(
        D, y.tolist(), range(len(y)), k=k
    )


def test_enn_and_its_accuracies_match_the_libraries():
    frame = make_mixed_frame(90).select("width", "depth", "y")
    X, y = minmax_scale(frame.drop("y").to_numpy()), (frame["y"] == "high").to_numpy().astype(int)
    reference = EditedNearestNeighbours(sampling_strategy="all", kind_sel="mode")
    selected, metrics = run_selection(to_table(frame, "y"), "enn")
    reference.fit_resample(X, y)
    assert selected == sorted(reference.sample_indices_)
    all_rows, model = np.arange(len(y)), KNeighborsClassifier(1)
    selected_folds = [(np.setdiff1d(selected, row), [row]) for row in all_rows]
    assert metrics == pytest.approx(
        {
            "removed": 1 - len(selected) / len(y),
            "accuracy_before": cross_val_score(model, X, y, cv=LeaveOneOut()).mean(),
            "accuracy_after": cross_val_score(model, X, y, cv=selected_folds).mean(),
        }
    )


def make_fitness(table):
    points = search.make_points(table, table.get_feature_names())
    return FitnessFunction(LabeledPoints(points, table.classes[1], np.zeros(len(table), bool)))


def count_correct(D, y, members):
    return sum(
        y[other] == y[row] for row in range(len(y)) for other in find_nearest(D, row, members)
    )


@pytest.mark.parametrize("tied", [False, True])
def test_fitness_averages_accuracy_and_reduction(tied):
    table, D, y = make_dataset(tied)
    fitness, rng = make_fitness(table), np.random.default_rng(0)
    for size in (0, 1, 2, 10, 70, 150):
        selected = rng.permutation(150) < size
        members = np.flatnonzero(selected)
        lost_class_count = 3 - len({y[member] for member in members})
        expected = count_correct(D, y, members) / 150 / 2 + (1 - size / 150) / 2 - lost_class_count
        assert fitness(selected).fitness == pytest.approx(expected)


@pytest.mark.parametrize("threshold", [-1, 0, 1])
def test_pruning_stops_at_local_optimum(threshold):
    table, D, y = make_dataset(tied=True, rows=60)
    selected = np.arange(60) % 3 > 0
    correct_before = count_correct(D, y, np.flatnonzero(selected))
    make_fitness(table).prune_selection(selected, threshold, np.random.default_rng(0))
    members = set(np.flatnonzero(selected))
    correct_after, sizes = count_correct(D, y, members), Counter(y[member] for member in members)
    assert len(sizes) == 3
    assert correct_after - correct_before >= threshold * (40 - len(members))
    for member in members:
        assert (
            sizes[y[member]] == 1
            or count_correct(D, y, members - {member}) - correct_after < threshold
        )


@pytest.mark.parametrize("key", ["rmhc", "chc", "ssma"])
def test_search_beats_random_search_with_equal_budget(key):
    table, rng = make_dataset(tied=False, rows=300)[0], np.random.default_rng(0)
    selected = np.isin(np.arange(300), run_selection(table, key, evaluations=3000)[0])
    fitness = make_fitness(table)
    assert selected.sum() == 30 if key == "rmhc" else selected.sum() < 30
    assert fitness(selected) > max(fitness(rng.permutation(selected)) for _ in range(3000))


@pytest.mark.parametrize("key", KEYS)
def test_all_classes_are_kept_and_metrics_are_correct(key):
    frame = make_mixed_frame(200).with_columns(
        y=pl.when(pl.int_range(200) % 70 == 0).then(pl.lit("rare"))
    )
    frame = frame.with_columns(pl.col("y").fill_null(make_mixed_frame(200)["y"]))
    selected, metrics = run_selection(to_table(frame, "y"), key)
    assert set(frame["y"][selected]) == {"high", "low", "rare"}
    assert list(metrics) == ["removed", "accuracy_before", "accuracy_after"]
    assert 0 < metrics["removed"] == pytest.approx(1 - len(selected) / 200)


@pytest.mark.parametrize(
    ("key", "max_kept", "min_gain"),
    [("drop3", 0.1, 0), ("icf", 0.15, -0.01), ("ib3", 0.1, -0.01), ("chc", 0.02, 0)],
)
def test_banana_reduction_preserves_accuracy(shared_directory, key, max_kept, min_gain):
    matrix = pl.read_csv(shared_directory / "data" / "tables" / "banana.csv").to_numpy()
    test, train = np.split(np.random.default_rng(0).permutation(matrix), [1600])
    X, y = train[:, :2], train[:, 2]
    reduced = getattr(steps, f"Instances{key.title()}")().fit_resample(X, y)
    accuracy_before, accuracy_after = (
        KNeighborsClassifier(1).fit(*rows).score(test[:, :2], test[:, 2])
        for rows in ((X, y), reduced)
    )
    assert len(reduced[1]) < max_kept * len(y)
    assert accuracy_after - accuracy_before >= min_gain


def test_sample_is_stratified():
    frame = make_mixed_frame(200, missing_fraction=0.2).with_columns(
        y=pl.Series(["u"] * 150 + ["v"] * 49 + ["w"])
    )
    for replace in (False, True):
        step = {"method": "instances.sample", "share": 0.2, "replace": replace}
        train = run_plan(frame, step, target="y").train
        assert Counter(train["y"]) == {"u": 30, "v": 10, "w": 1}
        assert set(train.rows()) <= set(frame.rows())
    table = to_table(frame, "y")
    draws = [run_selection(table, "sample", per_class=False, seed=seed)[0] for seed in range(5)]
    assert len({sum(row < 150 for row in selected) for selected in draws}) > 1


@pytest.mark.parametrize("target", [None, "y"])
def test_sample_works_without_classes(target):
    table = to_table(
        make_mixed_frame(1000, missing_fraction=0.1, regression=True), target, Task.REGRESSION
    )
    selected, metrics = run_selection(table, "sample", rows=300)
    assert (len(set(selected)), metrics) == (300, {"removed": pytest.approx(0.7)})
    assert len(run_selection(table, "sample", rows=5000)[0]) == 1000
    bootstrap = run_selection(table, "sample", share=1, replace=True)[0]
    assert len(bootstrap) == 1000
    assert sum(row < 1000 for row in bootstrap) == pytest.approx(632, abs=40)
