"""Ordinary data on which a model could be wrong without saying so."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import numpy as np
import pytest
from cases import CASES, case, ellipsoids
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score

import polyad
from polyad import datasets
from polyad.models.registry import entry_of


@pytest.mark.parametrize("kind", [polyad.SphericalGaussianMixture, polyad.GaussianMixture])
def test_a_rare_far_cluster_outside_the_subsample_is_found(kind):
    X = np.random.default_rng(5).standard_normal((300_000, 3))
    X[::2] += 7
    X[1000:1015] = X[1001:1031:2] + np.array([60, -50, 0])
    model = kind(3, random_state=5).fit(X)
    np.testing.assert_allclose(model.means_[2], [60, -50, 0], atol=1)


@pytest.mark.parametrize("kind", ["gaussian", "poisson", "symbols"])
def test_a_regime_between_the_excerpts_is_found(kind):
    rng = np.random.default_rng(0)
    states = np.arange(400_000) // 150 % 2
    states[251_300:251_900] = 2
    model, X = {
        "gaussian": (polyad.GaussianHMM, rng.normal(np.array([[0], [3], [-20]])[states])),
        "poisson": (polyad.PoissonHMM, rng.poisson(np.array([[1], [6], [50]])[states])),
        "symbols": (polyad.CategoricalHMM, 3 * states + rng.integers(3, size=len(states))),
    }[kind]
    path = model(3, random_state=0).fit(X).predict(X)
    assert np.mean(path[states == 2] == 2) > 0.99 > 0.001 > np.mean(path[states < 2] == 2)


@pytest.mark.parametrize("kind", [polyad.GaussianHMM, polyad.GaussianMixture])
def test_quiet_components_stay_apart_beside_a_loud_one(kind):
    rng = np.random.default_rng(3)
    states = np.repeat(rng.integers(3, size=60), 40)
    X = rng.normal(np.array([2, 2.4, -9000])[states], np.array([0.02, 0.03, 700])[states])[:, None]
    assert adjusted_rand_score(states, kind(3, random_state=0).fit(X).predict(X)) > 0.99


def test_a_state_on_a_stuck_sensor_is_not_certified():
    X = np.random.default_rng(0).standard_normal((1500, 1))
    X[np.arange(1500) % 300 < 60] = 0.25
    with pytest.warns(polyad.PolyadWarning, match="tied values"):
        model = polyad.GaussianHMM(2, random_state=0).fit(X)
    assert 1 in model.certificate_.unstable_components


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_a_hidden_value_never_matters(name, lazy):
    model, X, learned = case(name)
    X = X[:600]
    hidden = np.random.default_rng(0).random(X.shape) < 0.05

    def fitted(value):
        masked = np.ma.array(np.where(hidden, value, X), mask=hidden)
        with warnings.catch_warnings(action="ignore", category=polyad.PolyadWarning):
            return learned(clone(model).fit(da.from_array(masked, 400) if lazy else masked))

    if entry_of(model).takes_gaps:
        np.testing.assert_allclose(fitted(0), fitted(999), atol=1e-8)
    else:
        with pytest.raises(ValueError, match=r"NaN|finite"):
            fitted(1)


@pytest.mark.parametrize("name", CASES)
def test_parameters_set_by_hand_make_a_fitted_model(name):
    model, X, _ = case(name)
    with warnings.catch_warnings(action="ignore", category=polyad.PolyadWarning):
        given, fitted = clone(model), model.fit(X[:1500])
    for attribute in model._parameters:
        setattr(given, attribute, getattr(fitted, attribute))
    method = "predict_proba" if hasattr(model, "predict_proba") else "transform"
    np.testing.assert_allclose(
        getattr(given, method)(X[:50]), getattr(fitted, method)(X[:50]), atol=1e-6
    )


def test_an_assigned_parameter_counts_and_drops_the_old_bars():
    X = ellipsoids(300, 2, 2)[0]
    model = polyad.GaussianMixture(2, random_state=0).fit(X)
    score, certificate = model.score(X), model.certificate_
    model.means_ = model.means_ + 1
    assert model.score(X) < score - 0.1
    assert model.certificate_ is not certificate


def test_a_moment_estimate_that_fails_is_not_called_converged():
    """No two real classes make three columns all correlate negatively."""
    X = np.random.default_rng(0).multivariate_normal(np.zeros(3), 1.4 * np.eye(3) - 0.4, 5000)
    with pytest.warns(polyad.PolyadWarning, match="of the moment|coincide|no samples"):
        model = polyad.MultiViewMixture(2, refine=False, random_state=0).fit(X)
    assert not model.converged_


def test_an_order_is_used_with_a_start():
    X, truth = datasets.make_gaussians(20_000, 4, 3, random_state=0)
    options = {"init": truth.means + 0.1, "refine": False, "covariance": "shared"}
    means = [polyad.SphericalGaussianMixture(order=n, **options).fit(X).means_ for n in (3, 4)]
    assert 1e-6 < np.abs(means[0] - means[1]).max() < 0.1
    np.testing.assert_allclose(means[1], truth.means, atol=0.1)


@pytest.mark.parametrize("kind", [polyad.SphericalGaussianMixture, polyad.GaussianMixture])
def test_a_start_is_kept_even_if_another_is_better(kind):
    rng = np.random.default_rng(0)
    X = rng.normal(np.repeat([[0], [1], [12], [30]], 300, axis=0), 0.1)
    with warnings.catch_warnings(action="ignore", category=polyad.PolyadWarning):
        model = kind(init=[[1], [0], [21]]).fit(X)
    np.testing.assert_allclose(model.means_.ravel(), [1, 0, 21], atol=0.3)


def test_a_large_alphabet_with_few_steps_is_warned_of():
    X, _ = datasets.make_categorical_hmm(20_000, 10_000, 2, random_state=0)
    with pytest.warns(polyad.PolyadWarning, match="symbol"):
        polyad.CategoricalHMM(2, random_state=0).fit(X)


def test_fits_in_threads_leave_the_warning_filters_alone():
    problems = [case(name)[:2] for name in ("gaussians", "classes", "gaussian hmm", "topics")]
    for model, X in problems:  # imports may add filters of their own
        model.fit(X[:3000])
    before = list(warnings.filters)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda pair: clone(pair[0]).fit(pair[1][:3000]), 2 * problems))
    assert warnings.filters == before
