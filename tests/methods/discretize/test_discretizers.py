from fractions import Fraction
from itertools import pairwise

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import make_mixed_frame, run_plan, to_table
from scipy.stats import chi2
from sklearn.preprocessing import KBinsDiscretizer

from pulcro.methods.discretize import supervised
from pulcro.methods.discretize.base import Intervals
from pulcro.methods.discretize.supervised import ChiMerge, Mdlp
from pulcro.methods.discretize.unsupervised import EqualFrequency, EqualWidth, KMeansDiscretizer
from pulcro.recipe.audit import AuditedState

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore:.*found no cut")
TEMPERATURES = [64, 65, 68, 69, 70, 71, 72, 72, 75, 75, 80, 81, 83, 85]


def run_discretizer(step, **columns):
    target = "y" if "y" in columns else None
    return AuditedState.from_table(to_table(pl.DataFrame(columns), target)).run_step(step)


def get_cuts(step, **columns):
    return run_discretizer(step, **columns).fitted_steps[0].state.intervals["x"].cuts


def test_matches_herrera_temperature_example():
    assert get_cuts(EqualWidth(bins=7), x=TEMPERATURES) == [67, 70, 73, 76, 79, 82]
    width_codes = run_discretizer(EqualWidth(bins=7, output="codes"), x=TEMPERATURES).train["x"]
    assert np.bincount(width_codes).tolist() == [2, 2, 4, 2, 0, 2, 2]
    frequency_codes = run_discretizer(EqualFrequency(bins=4, output="codes"), x=TEMPERATURES).train[
        "x"
    ]
    assert np.bincount(frequency_codes).tolist() == [3, 3, 4, 4]


@pytest.mark.parametrize("bins", [3, 5, 60])
@pytest.mark.parametrize(
    ("method", "strategy"),
    [(EqualWidth, "uniform"), (EqualFrequency, "quantile"), (KMeansDiscretizer, "kmeans")],
)
def test_bins_match_scikit_learn(method, strategy, bins):
    x = np.random.default_rng(bins).beta(1.5, 1, 3000) * 70 - 20
    expected = KBinsDiscretizer(bins, encode="ordinal", strategy=strategy).fit_transform(x[:, None])
    actual = run_discretizer(method(bins=bins, output="codes"), x=x).train["x"]
    np.testing.assert_array_equal(actual, expected[:, 0])


def test_value_on_decimal_cut_is_in_upper_bin():
    binned = run_discretizer(EqualWidth(bins=10), x=[0.0, 0.3, 0.7, 1.0]).train["x"]
    assert binned.to_list() == ["(-inf, 0.1)", "[0.3, 0.4)", "[0.7, 0.8)", "[0.9, inf)"]


def test_cuts_are_rounded_unless_a_row_changes_bin():
    assert get_cuts(EqualWidth(bins=3), x=[0.0, 100.0]) == [33.33, 66.67]
    assert get_cuts(EqualWidth(bins=3), x=[0.0, 33.3331, 100.0]) == [33.3333, 66.67]


def test_equal_frequency_splits_mostly_zero_column():
    assert get_cuts(EqualFrequency(), x=[0] * 95 + [1] * 5) == [1]


def test_kmeans_relocates_empty_clusters():
    x = np.concatenate([np.linspace(0, 1, 20) + center for center in (0, 5, 100)])
    assert run_discretizer(KMeansDiscretizer(bins=3, output="codes"), x=x).train[
        "x"
    ].to_list() == sorted([0, 1, 2] * 20)


@pytest.mark.parametrize("name", ["iris", "glass", "pima"])
@pytest.mark.parametrize("penalty", ["rows", "candidates"])
def test_mdlp_matches_weka(shared_directory, name, penalty):
    frame = pl.read_csv(shared_directory / "oracles" / f"{name}.csv", infer_schema_length=None)
    actual = AuditedState.from_table(to_table(frame, frame.columns[-1])).run_step(
        Mdlp(penalty=penalty)
    )
    oracle = pl.read_csv(shared_directory / "oracles" / "weka_mdlp_cuts.csv", infer_schema=False)
    expected = dict(oracle.filter(dataset=name, penalty=penalty)["column", "cuts"].rows())
    assert list(expected) == frame.columns[:-1]
    for column, text in expected.items():
        expected_cuts = [float(cut) for cut in text.split(";")] if text else []
        assert actual.fitted_steps[0].state.intervals[column].cuts == pytest.approx(
            expected_cuts, abs=1e-8
        )


def reference_chimerge(x, y, max_bins):
    classes = sorted(set(y))
    intervals = [[value] for value in sorted(set(x))]

    def compute_chi2(*pair):
        rows = list(zip(x, y, strict=True))
        counts = [
            [sum(a in interval and b == c for a, b in rows) for c in classes] for interval in pair
        ]
        total, result = sum(map(sum, counts)), Fraction(0)
        for row_counts in counts:
            for observed, column in zip(row_counts, zip(*counts, strict=True), strict=True):
                if expected := Fraction(sum(row_counts) * sum(column), total):
                    result += (observed - expected) ** 2 / expected
        return result

    while len(intervals) > 1:
        statistics = [compute_chi2(*pair) for pair in pairwise(intervals)]
        if min(statistics) > chi2.ppf(0.95, len(classes) - 1) and len(intervals) <= max_bins:
            break
        index = statistics.index(min(statistics))
        intervals[index : index + 2] = [intervals[index] + intervals[index + 1]]
    return [(left[-1] + right[0]) / 2 for left, right in pairwise(intervals)]


@pytest.mark.parametrize("seed", range(8))
def test_chimerge_matches_its_definition(seed):
    rng = np.random.default_rng(seed)
    x = rng.integers(25, size=90)
    y = ((x + rng.integers(4, size=90)) // 5 % (2 + seed % 2)).tolist()
    max_bins = 3 if seed < 3 else 99
    expected = reference_chimerge(x.tolist(), y, max_bins)
    assert expected
    assert get_cuts(ChiMerge(bins=max_bins), x=x, y=y) == expected


def test_chimerge_prebins_high_cardinality_columns(monkeypatch):
    monkeypatch.setattr(supervised, "_MAX_CONTINGENCY_CELLS", 20)
    assert get_cuts(ChiMerge(), x=np.arange(100) + 0.5, y=[0] * 30 + [1] * 70) == [30]


def test_mean_output_and_interval_metrics():
    frame = make_mixed_frame(missing_fraction=0.1)
    state = AuditedState.from_table(to_table(frame, "y")).run_step(EqualFrequency(bins=2))
    binned = state.train.to_frame().to_pandas()
    sizes = binned.groupby(frame.columns[:-1], dropna=False)["y"].value_counts()
    majority_count = sizes.groupby(level=frame.columns[:-1], dropna=False).max().sum()
    assert state.results[0].metrics == {"intervals": 8, "inconsistencies": 240 - majority_count}
    assert majority_count < 240
    smoothed = run_plan(frame, {"method": "discretize.frequency", "bins": 2, "output": "means"})
    expected = frame["width"].to_pandas().groupby(binned["width"]).transform("mean")
    pd.testing.assert_series_equal(smoothed.train["width"].to_pandas(), expected)
    assert smoothed.cleaned.equals(frame)


def test_interval_labels_are_ordered_categories():
    frame = make_mixed_frame().with_columns(width=pl.col("width") - 45)
    two_step_codes = run_plan(frame, "discretize.width", "transform.ordinal").train["width"]
    direct_codes = run_plan(frame, {"method": "discretize.width", "output": "codes"}).train["width"]
    assert two_step_codes.to_list() == direct_codes.to_list()


@pytest.mark.parametrize("method", [EqualWidth, EqualFrequency, KMeansDiscretizer, Mdlp, ChiMerge])
@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=2, max_size=20))
def test_every_value_is_within_its_interval_label(method, x):
    y = [int(value > sorted(x)[len(x) // 2]) for value in x]
    step = method(columns=("x",))
    table = to_table(pl.DataFrame({"x": 0.5, "y": y}), "y").with_values({"x": pl.Series(x)})
    for value, label in zip(x, step.transform(step.fit(table), table)["x"], strict=True):
        low, high = map(float, label[1:-1].split(", "))
        assert low <= value if label[0] == "[" else low < value
        assert value <= high if label[-1] == "]" else value < high


@pytest.mark.parametrize(("cuts", "means"), [([2, 1], [0, 1, 2]), ([1], [0]), ([np.nan], [0, 1])])
def test_invalid_intervals_raise(cuts, means):
    with pytest.raises(ValueError, match="invalid intervals"):
        Intervals(cuts, means, "left")


def test_single_bin_column_emits_notice():
    frame = make_mixed_frame().select("width", "shoots", "y", constant=1.5)
    notices = run_plan(frame, "discretize.mdlp", target="y").notices
    (message,) = [text for text in notices if "no cut" in text]
    assert message.startswith('discretize.mdlp found no cut point in "shoots", so')
