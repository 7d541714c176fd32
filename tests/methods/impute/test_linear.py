"""impute.linear, and the properties that it shares with impute.best."""

import json
import subprocess
import sys
from typing import get_type_hints

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer

import pulcro
from pulcro.core.columns import Column, ColumnKind
from pulcro.core.table import Table, is_integer_valued
from pulcro.kernels.gaussian import fill_conditional_means
from pulcro.methods.impute.best import BestImputer
from pulcro.methods.impute.linear import LinearImputer
from pulcro.recipe.audit import AuditedState
from pulcro.runtime.parallel import limit_threads

for_both_imputers = pytest.mark.parametrize(
    "step", [LinearImputer(), BestImputer()], ids=lambda step: step.key
)
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def make_table(**columns):
    values = {name: pl.Series("", cells, nan_to_null=True) for name, cells in columns.items()}
    kinds = {
        name: Column(kind=ColumnKind.NUMBER if cells.dtype.is_numeric() else ColumnKind.CATEGORY)
        for name, cells in values.items()
    }
    row_count = len(next(iter(values.values())))
    return Table(np.arange(row_count), row_count, kinds, values)


def mask_cells(complete, fraction, names=None):
    rng = np.random.default_rng(1)
    for name in names or complete.columns:
        complete = complete.with_missing(name, pl.Series(rng.random(len(complete)) < fraction))
    return complete


def fit_step(step, train):
    return AuditedState.from_table(train).run_step(step).fitted_steps[0]


def compute_imputation_error(step, complete, incomplete, name):
    """Return the RMSE of the imputed values of column `name`, in standard deviations."""
    residuals = (fit_step(step, incomplete).transform(incomplete)[name] - complete[name]).filter(
        incomplete[name].is_null()
    )
    return (residuals**2).mean() ** 0.5 / complete[name].std()


def make_mixed_table(row_count):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, row_count))
    return make_table(
        x=x,
        y=y,
        curve=np.abs(x) + y,
        count=rng.poisson(np.exp(x)),
        band=np.array(["low", "mid", "high"])[np.digitize(y, [-0.5, 0.5])],
        **{f"noise{index}": x + rng.normal(size=row_count) for index in range(12)},
    )


def test_imputed_values_match_iterative_imputer():
    rng = np.random.default_rng(0)
    X_true = rng.normal(size=(2000, 2)) @ rng.normal(size=(2, 6)) + rng.normal(size=(2000, 6))
    incomplete = mask_cells(make_table(**dict(zip("abcdef", X_true.T, strict=True))), 0.05)
    cells = incomplete.to_matrix("abcdef")
    actual = fit_step(LinearImputer(), incomplete).transform(incomplete).to_matrix("abcdef")
    differences = (actual - IterativeImputer(tol=0.01).fit_transform(cells)) / X_true.std(axis=0)
    assert np.sqrt(np.mean(differences[np.isnan(cells)] ** 2)) < 0.03
    assert not differences[~np.isnan(cells)].any()


@given(st.lists(st.booleans(), min_size=1, max_size=14), st.integers(0, 99))
def test_kernel_matches_gaussian_conditional(pattern, seed):
    rng, is_missing = np.random.default_rng(seed), np.array(pattern)
    root = rng.normal(size=(len(is_missing), len(is_missing) + 2))
    covariance, (means, row) = root @ root.T, rng.normal(size=(2, len(is_missing)))
    cross_covariance = covariance[~is_missing][:, is_missing]
    slopes = np.linalg.solve(covariance[~is_missing][:, ~is_missing], cross_covariance).T
    row[is_missing] = means[is_missing] + slopes @ (row - means)[~is_missing]
    products = np.outer(row - means, row - means)
    products[np.ix_(is_missing, is_missing)] += (
        covariance[is_missing][:, is_missing] - slopes @ cross_covariance
    )

    cells, scatter = np.where(is_missing, np.nan, row)[None], np.zeros_like(covariance)
    fill_conditional_means(cells, means, np.linalg.inv(covariance), scatter)
    np.testing.assert_allclose(cells[0], row, atol=1e-7)
    np.testing.assert_allclose(scatter, np.tril(products), atol=1e-7)


def test_categories_are_predictors_but_are_not_imputed():
    complete = make_table(kind=["a", "b", "c"] * 100, size=[1.5, 10.5, 4.5] * 100)
    fitted = fit_step(LinearImputer(columns=("size",)), mask_cells(complete, 0.1))
    imputed = fitted.transform(make_table(kind=["b", "c", "unseen", None], size=np.full(4, np.nan)))
    assert imputed["size"][:2].to_list() == pytest.approx([10.5, 4.5], abs=0.05)
    assert imputed["size"][2:].to_list() == pytest.approx([5.5, 5.5], abs=1)
    assert imputed["kind"][3] is None


@for_both_imputers
def test_duplicate_columns_are_imputed_from_a_third_column(step):
    x = np.random.default_rng(0).normal(size=300)
    fitted = fit_step(step, make_table(a=x, duplicate=x, third=2 * x, constant=np.ones(300)))
    missing = np.array([np.nan])
    imputed = fitted.transform(
        make_table(a=missing, duplicate=missing, third=[3.0], constant=missing)
    )
    assert imputed.to_frame().row(0) == pytest.approx((1.5, 1.5, 3, 1), abs=0.01)


@for_both_imputers
@pytest.mark.parametrize("factor", [1000, 1e300])
def test_imputation_is_robust_to_extreme_values(step, factor):
    x, y, noise = np.random.default_rng(0).normal(10, 1, size=(3, 1000))
    corrupted = np.where(np.arange(1000) % 100, x, x * factor)
    complete = make_table(x=corrupted, y=y, total=x + y + noise / 10)
    assert (
        compute_imputation_error(step, complete, mask_cells(complete, 0.3, ["total"]), "total")
        < 0.15
    )


@for_both_imputers
def test_extremes_in_two_columns_are_treated_as_valid(step):
    x = np.r_[np.random.default_rng(0).normal(size=500), 30, 35, 40, 45]
    imputed = fit_step(step, make_table(x=x, y=2 * x)).transform(
        make_table(x=[38.0], y=np.array([np.nan]))
    )
    assert imputed["y"][0] == pytest.approx(76, rel=0.01)


@for_both_imputers
def test_wide_table_groups_correlated_columns(step):
    rng = np.random.default_rng(0)
    first = rng.normal(size=(110, 400))
    cells = [*first, *(first + rng.normal(size=first.shape) / 10)]
    complete = make_table(**{f"c{index}": column for index, column in enumerate(cells)})
    assert compute_imputation_error(step, complete, mask_cells(complete, 0.1, ["c5"]), "c5") < 0.2


@for_both_imputers
def test_result_is_independent_of_batch_threads_and_serialization(step):
    incomplete = mask_cells(make_mixed_table(3000), 0.1)
    with limit_threads(1):
        fitted = fit_step(step, incomplete)
        batch = fitted.transform(incomplete).to_frame()
    with limit_threads(3):
        assert fit_step(step, incomplete).state == fitted.state
        assert fitted.transform(incomplete).to_frame().equals(batch)
    adapter = TypeAdapter(get_type_hints(step.fit)["return"])
    loaded = adapter.validate_python(json.loads(adapter.dump_json(fitted.state, by_alias=True)))
    for row in range(0, 3000, 150):
        single_row = fitted.step.transform(loaded, incomplete.take(np.array([row])))
        assert single_row.to_frame().row(0) == batch.row(row)


VALUE_POOLS = [
    (pl.Int64, [0, 1, 2, 3, 50]),
    (pl.Int64, [2**63 - 1, 2**63 - 5000, -(2**63), 2**53 + 1]),
    (pl.Int64, [2**62 + 1, 2**62 + 2]),
    (pl.Float64, [0.0, 0.1, -2.5, 7.0, 1e300]),
    (pl.Float64, [1e300, 3e300, -1e300]),
    (pl.Float64, [1.7e308, 1.6e308, -1.7e308]),
    (pl.Float64, [5e-324, 0.0, 1e-310]),
    (pl.String, ["a", "b", "", "^c$"]),
]


@st.composite
def generate_edge_case_tables(draw):
    row_count = draw(st.sampled_from([1, 3, 12, 60, 200]))
    rng, columns = np.random.default_rng(draw(st.integers(0, 999))), {}
    for index in range(draw(st.integers(1, 5))):
        dtype, pool = draw(st.sampled_from(VALUE_POOLS))
        pool = [*pool, None]
        indices = rng.choice(len(pool), row_count, p=rng.dirichlet(np.full(len(pool), 0.6)))
        columns[f"^{index}.*$"] = pl.Series(
            [pool[value_index] for value_index in indices], dtype=dtype
        )
    return make_table(**columns)


@for_both_imputers
@given(generate_edge_case_tables())
def test_imputed_values_are_in_the_column_domain(step, train):
    empty_rows = train.with_values(
        {n: cells.clear(len(train)) for n, cells in train.values.items()}
    )
    rows = train.concat_rows(empty_rows)
    for fitted in AuditedState.from_table(train).run_step(step).fitted_steps:
        assert not len(fitted.transform(train.take(np.arange(0))))
        imputed = fitted.transform(rows)
        for name in fitted.step.columns:
            observed, cells = train[name].drop_nulls(), imputed[name]
            assert cells.filter(rows[name].is_not_null()).to_list() == observed.to_list()
            if not len(observed):
                assert not cells.count()
            elif observed.dtype == pl.String:
                is_private = step.key == "impute.best" and observed.unique_counts().max() < 3
                assert set(cells) <= {*observed, *["missing"] * is_private}
            else:
                assert all(observed.min() <= cell <= observed.max() for cell in cells)
                assert is_integer_valued(cells) or not is_integer_valued(observed)


def test_complete_rows_do_not_import_numba(tmp_path):
    frame = mask_cells(make_mixed_table(200), 0.1).to_frame()
    pulcro.clean(frame, holdout=0, plan=[{"method": "impute.best"}]).save(tmp_path / "out")
    make_mixed_table(5).to_frame().write_csv(tmp_path / "new.csv")
    script = (
        "import sys, pulcro; pulcro.load('out/recipe.pulcro').apply('new.csv');"
        "print(*{'numba', 'sklearn', 'scipy'} & {*sys.modules})"
    )
    assert not subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path).strip()
