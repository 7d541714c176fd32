"""Tests of the univariate feature selectors, correlation pruning and PCA."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import make_mixed_frame, run_plan, to_table
from scipy import stats
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectFromModel
from sklearn.linear_model import LassoLarsIC
from sklearn.metrics import mutual_info_score
from sklearn.preprocessing import scale

from pulcro import PulcroError
from pulcro.core.columns import Task
from pulcro.kernels.information import find_mdlp_cuts
from pulcro.kernels.sorting import sort_with_indices
from pulcro.methods import get_method, list_methods
from pulcro.methods.features.discrete import DiscretizedTable, compute_association
from pulcro.methods.features.redundancy import CfsMerit
from pulcro.runtime.notices import collect_notices

SUPERVISED = [
    method.key.removeprefix("features.")
    for method in list_methods()
    if method.get_family() == "features" and method.tasks and not method.needs_knowledge
]
WEKA = pytest.mark.parametrize("name", ["iris", "glass", "pima"])


def fit_selector(key, frame, task=None, **parameters):
    """Return the scores, selected columns and notices. The last column is the target."""
    target, names = frame.columns[-1], tuple(frame.columns[:-1])
    task = task or (Task.REGRESSION if frame[target].dtype.is_float() else Task.CLASSIFICATION)
    with collect_notices() as notices:
        step = get_method(f"features.{key}")(columns=names, **parameters)
        ranking = step.fit(to_table(frame, target, task))
    return ranking.scores, [name for name in names if name not in ranking.dropped], notices


def read_oracle(shared_directory, name):
    return pl.read_csv(shared_directory / "oracles" / f"{name}.csv", infer_schema_length=None)


@WEKA
def test_mdlp_matches_weka(shared_directory, name):
    frame = read_oracle(shared_directory, name)
    classes = np.unique(frame[:, -1], return_inverse=True)[1]
    for record in (
        read_oracle(shared_directory, "weka_mdlp_cuts").filter(dataset=name).iter_rows(named=True)
    ):
        cuts = find_mdlp_cuts(frame[record["column"]].to_numpy(), classes, record["penalty"])
        assert cuts == pytest.approx(
            [float(cut) for cut in (record["cuts"] or "").split(";") if cut]
        )


@given(st.lists(st.floats(allow_nan=False) | st.floats(1, 1 + 1e-15)))
def test_sorting_matches_numpy(numbers):
    values, order = sort_with_indices(np.array(numbers))
    assert values.tolist() == sorted(numbers) == [numbers[index] for index in order]
    assert sorted(order) == list(range(len(numbers)))


def test_relieff_keeps_informative_category_with_zero_score():
    scores, selected, _ = fit_selector("relieff", make_mixed_frame(1000).drop("height"))
    assert scores["soil"] == 0
    assert selected == ["width", "depth", "soil"]


def test_mdlp_cuts_between_adjacent_floats():
    low = np.nextafter(1.0, 2)
    values = np.repeat([low, np.nextafter(low, 2)], 20)
    assert (values > find_mdlp_cuts(values, np.arange(40) // 20)).sum() == 20


@WEKA
@pytest.mark.parametrize("key", ["info_gain", "gain_ratio", "chi2", "relieff"])
def test_scores_match_weka(shared_directory, name, key):
    weka = read_oracle(shared_directory, "weka_feature_scores").filter(dataset=name)
    expected = dict(weka.select("column", key.replace("chi2", "chi_squared")).rows())
    scores, selected, _ = fit_selector(key, read_oracle(shared_directory, name), threshold=0)
    has_ties = (name, key) == ("iris", "relieff")
    assert scores == pytest.approx(expected, abs=1e-4 if has_ties else 1e-8)
    assert selected == [name for name, score in expected.items() if score > 0]


def test_rrelieff_matches_weka(shared_directory):
    expected = dict(
        read_oracle(shared_directory, "weka_rrelieff").select("column", "rrelieff").rows()
    )
    assert fit_selector("relieff", read_oracle(shared_directory, "mtcars"))[0] == pytest.approx(
        expected, abs=1e-8
    )


@WEKA
@pytest.mark.parametrize("locally_predictive", [False, True])
def test_cfs_matches_weka(shared_directory, name, locally_predictive):
    frame = read_oracle(shared_directory, name)
    weka = read_oracle(shared_directory, "weka_cfs").filter(
        dataset=name, locally_predictive=locally_predictive
    )
    scores, selected, _ = fit_selector("cfs", frame, locally_predictive=locally_predictive)
    assert selected == weka["columns"].item().split(";")
    expected_scores = read_oracle(shared_directory, "weka_feature_scores").filter(dataset=name)[
        "symmetrical_uncertainty"
    ]
    assert list(scores.values()) == pytest.approx(expected_scores.to_list(), abs=1e-8)
    criterion = CfsMerit(
        DiscretizedTable.from_table(to_table(frame, frame.columns[-1]), tuple(scores))
    )
    indices = tuple(map(frame.columns.index, selected))
    assert criterion.score_subset(indices) == pytest.approx(weka["merit"].item(), abs=1e-6)


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 3)), max_size=60))
def test_contingency_kernel_matches_scipy_on_complete_rows(pairs):
    first, second = np.array([*pairs, (1, 1)], np.int32).T.copy()
    actual, is_complete = compute_association(first, second[None]), (first > 0) & (second > 0)
    counts = stats.contingency.crosstab(first[is_complete], second[is_complete]).count
    gain = (
        mutual_info_score(first[is_complete], second[is_complete]) / np.log(2) * is_complete.mean()
    )
    assert actual.gain[0] == pytest.approx(gain, abs=1e-9)
    expected = stats.chi2_contingency(counts, correction=False).statistic
    assert actual.chi2[0] == pytest.approx(expected, abs=1e-9)
    assert (actual.reference_category_count[0], actual.category_count[0]) == counts.shape


def test_relieff_matches_reference_on_incomplete_mixed_data():
    frame = make_mixed_frame(150, missing_fraction=0.1).select(
        "width", "depth", "height", "soil", "y"
    )
    frame = frame.with_columns(frame["y"].scatter([3, 4], "rare"))
    y, differences = frame["y"].to_numpy(), []
    for column in frame.drop("y").to_pandas().items():
        values, is_missing = column[1].to_numpy(), column[1].isna().to_numpy()
        if values.dtype == float:
            distances = abs(values[:, None] - values) / np.ptp(values[~is_missing])
        else:
            distances = (values[:, None] != values).astype(float)
        is_complete = ~(is_missing[:, None] | is_missing)
        differences.append(
            np.where(
                is_complete, distances, distances[is_complete & ~np.eye(150, dtype=bool)].mean()
            )
        )
    differences, expected = np.dstack(differences), np.zeros(4)
    for row in range(150):
        order = np.argsort(differences[row].sum(axis=1).round(12), kind="stable")
        for label in set(y):
            neighbor_indices = order[(y[order] == label) & (order != row)][:10]
            weight = -1 if label == y[row] else (y == label).mean() / (y != y[row]).mean()
            expected += weight * differences[row, neighbor_indices].mean(axis=0) / 150
    assert list(fit_selector("relieff", frame)[0].values()) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("key", ["pearson", "spearman"])
@pytest.mark.parametrize("gaps", ["pairwise", "listwise"])
def test_correlations_match_pandas(key, gaps):
    frame = make_mixed_frame(missing_fraction=0.1, regression=True).drop("soil")
    numbers = frame.with_columns(pl.col("side") == "north").cast(pl.Float64).to_pandas()
    expected = (numbers.dropna() if gaps == "listwise" else numbers).corr(key)["y"].abs()
    assert fit_selector(key, frame, gaps=gaps)[0] == pytest.approx(expected.drop("y").to_dict())


@pytest.mark.parametrize(("factor", "offset"), [(1e300, 0), (1e-300, 0), (1, 1e9)])
def test_pearson_is_stable_under_scale_and_offset(factor, offset):
    frame = make_mixed_frame(regression=True).select("depth", "y")
    expected = fit_selector("pearson", frame)[0]
    transformed = frame.with_columns(pl.col("depth") * factor + offset)
    assert fit_selector("pearson", transformed)[0] == pytest.approx(expected)


def test_multiclass_uses_correlation_ratio_or_cramers_v():
    frame = make_mixed_frame().select("width", "y", "soil")
    scores = fit_selector("pearson", frame)[0]
    f = stats.f_oneway(*(group["width"] for group in frame.partition_by("soil"))).statistic
    assert scores["width"] ** 2 == pytest.approx(2 * f / (2 * f + 237))
    counts = pd.crosstab(frame["y"].to_numpy(), frame["soil"].to_numpy())
    assert scores["y"] == pytest.approx(stats.contingency.association(counts))


def test_listwise_deletion_of_every_row_is_an_error():
    frame = pl.DataFrame({"a": [1.5, None] * 5, "b": [None, 2.5] * 5, "y": [0, 1] * 5})
    with pytest.raises(PulcroError, match="pairwise"):
        fit_selector("pearson", frame, gaps="listwise")


def make_correlated_chain(rows=300):
    """Return a random walk across columns, so that correlation decays with column distance."""
    walk = np.random.default_rng(0).normal(size=(rows, 12)) * ([4] + [1] * 11)
    return pl.DataFrame(walk.cumsum(axis=1)).with_columns(y=0)


def test_pruning_with_chains_matches_caret():
    frame = make_correlated_chain()
    correlations = frame.drop("y").to_pandas().corr().abs()
    means = correlations.mean()
    expected = [
        name
        for name in means.index
        if not ((correlations[name] > 0.9) & (means < means[name])).any()
    ]
    assert fit_selector("correlation", frame, chains=True)[1] == expected


def test_each_pruned_column_correlates_with_a_kept_column():
    frame = make_correlated_chain()
    selected = fit_selector("correlation", frame)[1]
    correlations = frame.drop("y").to_pandas().corr().abs()
    assert (correlations[selected].max(axis=1) > 0.9).all()
    assert (correlations.loc[selected, selected] > 0.9).sum().sum() == len(selected)


def test_pairwise_correlations_match_pandas():
    frame = make_mixed_frame(missing_fraction=0.2).drop("soil", "side")
    means = (frame.drop("y").to_pandas().corr().abs().sum() - 1) / 3
    assert fit_selector("correlation", frame)[0] == pytest.approx((1 - means).to_dict())


def test_pruning_keeps_more_complete_and_low_overlap_columns():
    rows, frame = pl.int_range(240), make_mixed_frame()
    frame = frame.select(
        sparse=pl.when(rows % 4 == 0).then("width"),
        width="width",
        early=pl.when(rows < 122).then("depth"),
        late=pl.when(rows >= 118).then("depth"),
        soil="soil",
        code=pl.col("soil").str.head(2),
        plot=pl.col("soil") + pl.col("side"),
        y="y",
    )
    selected = set(fit_selector("correlation", frame)[1])
    assert selected - {"soil", "code"} == {"width", "early", "late", "plot"}
    assert len(selected & {"soil", "code"}) == 1


def test_lasso_selection_matches_scikit_learn():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 10))
    y = X[:, :4] @ [2, 1, 0.5, 0.3] + rng.normal(size=400)
    frame = pl.DataFrame(X).with_columns(y=y)
    support = SelectFromModel(LassoLarsIC("bic")).fit(scale(X), y).get_support(indices=True)
    assert fit_selector("embedded", frame, model="l1")[1] == [
        frame.columns[index] for index in support
    ]


@pytest.mark.parametrize("regression", [False, True])
def test_top_selects_informative_columns(regression):
    frame = make_mixed_frame(2000, regression=regression).drop("height")
    result = run_plan(frame, {"method": "features.info_gain", "top": 3}, target="y")
    assert result.train.columns == ["width", "depth", "soil", "y"]
    assert list(result.summary["steps"][0]["measures"]) == frame.columns[:-1]


@pytest.mark.parametrize("key", SUPERVISED)
@pytest.mark.parametrize("regression", [False, True])
def test_noise_and_identifier_columns_are_dropped(key, regression):
    noise = pl.DataFrame(np.random.default_rng(1).normal(size=(1200, 6)))
    frame = make_mixed_frame(1200, missing_fraction=0.02, regression=regression).drop(
        "height", "side", "shoots"
    )
    names = pl.DataFrame({"name": [f"n{row // 2}" for row in range(1200)]})
    scores, selected, notices = fit_selector(
        key, pl.concat([names, noise, frame], how="horizontal")
    )
    assert {"width", "depth"} <= set(selected)
    assert "name" not in selected
    assert any('"name"' in notice for notice in notices)
    assert len(set(selected) & set(noise.columns)) <= 2
    assert min(scores["width"], scores["depth"]) > max(scores[name] for name in noise.columns)


@pytest.mark.parametrize("key", SUPERVISED)
def test_all_columns_are_kept_if_none_is_informative(key):
    frame = pl.DataFrame({"a": [1.5] * 40, "b": ["u"] * 40, "y": [0, 1] * 20})
    _, selected, notices = fit_selector(key, frame)
    assert selected == ["a", "b"]
    assert "cannot choose" in notices[0]


def test_selecting_only_high_cardinality_column_emits_notice():
    owner = np.arange(300) // 5
    frame = make_mixed_frame(300).select(
        "depth", owner=pl.Series([f"o{n}" for n in owner]), y=owner % 2
    )
    _, selected, notices = fit_selector("cfs", frame)
    assert selected == ["owner"]
    assert 'kept "owner"' in notices[0]


def test_capped_target_has_two_bins():
    frame = make_mixed_frame(400).select("width", "depth", y=pl.col("width").clip(upper_bound=38))
    assert fit_selector("info_gain", frame)[1] == ["width"]


def test_pca_matches_scikit_learn_and_leaves_categories():
    frame = make_mixed_frame()
    train = run_plan(frame, "features.pca", target="y").train
    expected = PCA(0.95).fit_transform(scale(frame[:, :4].to_numpy()))
    assert train.columns == ["soil", "side", "y", "pc1", "pc2", "pc3"]
    np.testing.assert_allclose(train[:, 3:], expected, atol=1e-9)


def get_drop_reasons(key, **parameters):
    frame = make_mixed_frame(regression=True).select("width", "height", "depth", "y")
    result = run_plan(frame, {"method": f"features.{key}", **parameters}, target="y")
    return dict(result.changes["column", "reason"].rows())


@pytest.mark.parametrize("key", ["pearson", "info_gain", "mrmr", "sfs", "separability"])
def test_reason_cites_top_limit_for_informative_column(key):
    messages = get_drop_reasons(key, top=1)
    assert messages.get("depth", messages.get("width")).startswith('The limit is 1 column ("top").')


def test_reason_cites_threshold():
    message = get_drop_reasons("pearson", threshold=0.63)["height"]
    assert message == 'It scores 0.611, which is not above the "threshold" of 0.63.'


def test_reason_cites_correlated_column():
    ((dropped_name, reason),) = get_drop_reasons("correlation").items()
    (other_name,) = {"width", "height"} - {dropped_name}
    assert reason.startswith(f'It is highly correlated with "{other_name}".')


@pytest.mark.parametrize("key", ["features.pca", "impute.knn"])
def test_new_rows_may_lack_non_feature_column(key):
    frame = make_mixed_frame(60).with_columns(site=pl.int_range(60) // 3)
    step = {"method": key, "columns": ["site", "width", "depth"]}
    recipe = run_plan(frame, step, target="y", group="site").recipe
    new_rows = frame.head(3).with_columns(width=None, site=None)
    with collect_notices() as notices:
        actual = recipe.apply(new_rows.drop("site"))
        assert actual.equals(recipe.apply(new_rows).drop("site", strict=False))
    assert 'The new rows have no column "site"; its values were treated as missing.' in notices
