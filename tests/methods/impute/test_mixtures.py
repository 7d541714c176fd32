import json
from dataclasses import asdict

import numpy as np
import pytest
from methods.impute.test_best import STATE_ADAPTER
from methods.impute.test_linear import compute_imputation_error, fit_step, make_table, mask_cells
from scipy.stats import multivariate_normal

from pulcro.kernels.gaussian import invert_matrix
from pulcro.methods.impute.best import BestImputer
from pulcro.methods.impute.mixtures import MixtureModel
from pulcro.methods.impute.regressions import GaussianModel
from pulcro.recipe.audit import AuditedState
from pulcro.runtime.parallel import limit_threads

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def make_clustered_table(row_count=400):
    """Return rows on six short lines in six dimensions, with an exact sum and a category."""
    rng = np.random.default_rng(0)
    centers, slopes = rng.normal(size=(2, 6, 6))
    clusters = rng.integers(6, size=row_count)
    cells = 2 * centers[clusters] + slopes[clusters] * rng.normal(size=(row_count, 1))
    cells += rng.normal(size=cells.shape) / 50
    return make_table(
        **{f"x{index}": column for index, column in enumerate(cells.T)},
        total=cells[:, 0] + cells[:, 1],
        parity=np.array(["even", "odd"])[clusters % 2],
    )


@pytest.fixture(scope="module")
def fitted_step():
    return fit_step(BestImputer(), mask_cells(make_clustered_table(), 0.15))


@pytest.mark.parametrize("seed", range(5))
def test_conditional_mean_matches_scipy_densities(seed):
    rng = np.random.default_rng(seed)
    means, factors, priors = rng.normal(size=(3, 5)), rng.normal(size=(3, 5, 8)), rng.random(3)
    covariances = factors @ factors.transpose(0, 2, 1)
    row, is_observed = rng.normal(size=5), rng.permutation(5) <= seed % 4
    components, log_weights, weights, estimates = [], [], [], []
    for mean, covariance, prior in zip(means, covariances, priors, strict=True):
        precision, log_determinant = invert_matrix(covariance, 0)
        components.append(GaussianModel.from_arrays(mean, precision))
        log_weights.append(np.log(prior) - log_determinant / 2)
        block = covariance[is_observed][:, is_observed]
        density = multivariate_normal(mean[is_observed], block).pdf(row[is_observed])
        weights.append(np.sqrt(prior * density))  # a temperature of 2
        estimates.append(
            mean + covariance[:, is_observed] @ np.linalg.solve(block, (row - mean)[is_observed])
        )
    X = np.where(is_observed, row, np.nan)[None]
    np.testing.assert_allclose(
        MixtureModel(components, log_weights).impute_matrix(X)[0],
        np.average(estimates, axis=0, weights=weights),
    )


def test_mixture_reduces_the_error_on_clustered_rows():
    complete = make_clustered_table()
    incomplete = mask_cells(complete, 0.15)
    with_mixture, without_mixture = (
        compute_imputation_error(BestImputer(effort=effort), complete, incomplete, "x3")
        for effort in (1, 0.99)
    )
    assert with_mixture < 0.7 * without_mixture
    reasons = AuditedState.from_table(incomplete).run_step(BestImputer()).log["reason"]
    assert reasons.str.contains("within clusters").any()


def test_mixture_preserves_an_exact_sum(fitted_step):
    complete = make_clustered_table()
    imputed = fitted_step.transform(mask_cells(complete, 0.5, ["total"]))
    assert (imputed["total"] - complete["total"]).std() < 0.06 * complete["total"].std()


def test_gaussian_rows_get_no_mixture():
    rng = np.random.default_rng(0)
    cells = rng.normal(size=(5, 5)) @ rng.normal(size=(5, 400))
    complete = make_table(**{f"x{index}": column for index, column in enumerate(cells)})
    assert fit_step(BestImputer(), mask_cells(complete, 0.15)).state.groups[0].mixture is None


def test_mixture_is_independent_of_batch_threads_and_serialization(fitted_step):
    incomplete = mask_cells(make_clustered_table(), 0.15)
    assert fitted_step.state.groups[0].mixture
    with limit_threads(3):
        state = fit_step(BestImputer(), incomplete).state
    assert state == fitted_step.state
    loaded = STATE_ADAPTER.validate_json(STATE_ADAPTER.dump_json(state, by_alias=True))
    expected = fitted_step.transform(incomplete).to_frame()
    for index in range(20):
        imputed = fitted_step.step.transform(loaded, incomplete.take(np.array([index])))
        assert imputed.to_frame().equals(expected[index])


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda mixture: {"components": [], "log_weights": []},
        lambda mixture: {"log_weights": mixture["log_weights"][1:]},
        lambda mixture: {"log_weights": [float("inf")] * len(mixture["components"])},
        lambda mixture: {name: items * 20 for name, items in mixture.items()},
        lambda mixture: {
            "components": [asdict(GaussianModel.from_arrays(np.zeros(2), np.eye(2)))],
            "log_weights": [0.0],
        },
    ],
    ids=["empty", "weight count", "infinite weight", "component count", "feature count"],
)
def test_corrupted_mixture_is_rejected(fitted_step, corrupt):
    saved = json.loads(STATE_ADAPTER.dump_json(fitted_step.state, by_alias=True))
    mixture = saved["groups"][0]["mixture"]
    mixture |= corrupt(mixture)
    with pytest.raises(ValueError, match="a mixture"):
        STATE_ADAPTER.validate_python(saved)
