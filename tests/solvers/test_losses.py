"""Losses, weights and the ridge, against planted factors and optimality conditions."""

import numpy as np
import pytest
import scipy.sparse
import xarray
from helpers import assert_same_model, full, gaussian_factors, quick, seeds, worst_cosine
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, xlogy
from scipy.stats import bernoulli

import polyad
from polyad import PolyadWarning, decompose
from polyad.datasets import make_tensor

SHAPE = (14, 12, 10)


def fit(tensor, rank=3, **options):
    return decompose(tensor, rank, random_state=0, **options)


def rates(seed=0, rank=3, shape=SHAPE):
    rng = np.random.default_rng(seed)
    factors = [rng.gamma(0.5, size=(n, rank)) for n in shape]
    return rng, factors, full(np.full(rank, 8.0), factors)


def signal(seed=0, shape=SHAPE):
    rng = np.random.default_rng(seed)
    factors = [rng.standard_normal((n, 3)) for n in shape]
    return rng, factors, full(np.ones(3), factors)


def gradient(slopes, cp):
    """Of a loss by the first factor, given its slope at each entry."""
    return np.einsum("ijk,jr,kr->ir", slopes, *cp.factors[1:])


@pytest.mark.parametrize("kind", ["dense", "sparse", "gaps", "listed", "weights"])
def test_poisson_reaches_the_likelihood_equations(kind):
    rng, factors, rate = rates()
    counts, weights = rng.poisson(rate), np.ones(SHAPE)
    data, options = counts, {}
    if kind == "sparse":
        data = scipy.sparse.coo_array(counts)
    elif kind == "weights":
        weights = options["weights"] = rng.uniform(0.2, 5, (14, 1, 10))
    elif kind != "dense":
        weights = rng.random(SHAPE) < 0.7
        data = np.where(weights, counts, np.nan)
    if kind == "listed":
        data = scipy.sparse.coo_array((counts[weights], np.nonzero(weights)), SHAPE)
        options["absent"] = "missing"
    result = fit(data, loss="poisson", **options)
    model, seen = full(*result.cp), np.broadcast_to(weights > 0, SHAPE)
    assert worst_cosine(factors, result.cp.factors) > 0.98
    deviance = 2 * weights * (xlogy(counts, counts / model) - counts + model)
    assert result.loss == pytest.approx(deviance[seen].mean())
    error = np.linalg.norm((counts - model)[seen]) / np.linalg.norm(counts[seen])
    assert result.relative_error == pytest.approx(error)
    # Each term explains as many events in each slice as it predicts, but for the prior.
    excess = gradient(weights * (1 - counts / model), result.cp) * result.cp.factors[0]
    assert np.abs(excess * result.cp.weights).max() < 0.2


def test_an_empty_slice_keeps_a_rate_so_that_no_held_out_event_is_impossible():
    rng, _, rate = rates()
    counts = rng.poisson(rate)
    counts[3], counts[:, 5] = 0, 0
    for data in (counts, scipy.sparse.coo_array(counts)):
        model = full(*fit(data, loss="poisson").cp)
        assert model.min() > 0 and model[3].sum() < 0.1


def test_poisson_finds_rare_events_in_a_tensor_that_cannot_be_formed():
    rng, side = np.random.default_rng(0), 5000
    supports = [rng.choice(side, (3, 12), replace=False) for _ in range(3)]
    terms = rng.choice(3, 4000, p=[0.8, 0.15, 0.05])
    coords = tuple(support[terms, rng.integers(12, size=len(terms))] for support in supports)
    events = scipy.sparse.coo_array((np.ones(len(terms)), coords), (side,) * 3)
    truth = [np.stack([np.isin(range(side), rows) for rows in s], axis=1) for s in supports]
    assert worst_cosine(truth, fit(events, loss="poisson").cp.factors) > 0.85


def test_poisson_with_shared_peaked_and_fixed_modes():
    rng, (a, _, c), _ = rates(1, shape=(12, 12, 10))
    upper = rng.poisson(full(np.full(3, 20.0), [a, a, c]))
    cp = fit(upper + upper.transpose(1, 0, 2), loss="poisson", symmetric=[(0, 1)]).cp
    assert np.array_equal(*cp.factors[:2]) and worst_cosine([a, a, c], cp.factors) > 0.98
    peaks = np.exp(-(((np.arange(20)[:, None] - [5, 10, 14]) / 3) ** 2))
    counts = rng.poisson(full(np.full(3, 8.0), [a, peaks, c]))
    cp = fit(counts, loss="poisson", constraints={1: "unimodal"}).cp
    for column in cp.factors[1].T:
        slopes = np.diff(column)
        assert (slopes[: column.argmax()] >= 0).all() and (slopes[column.argmax() :] <= 0).all()
    assert worst_cosine([a, peaks, c], cp.factors) > 0.98
    held = fit(counts, loss="poisson", init=(None, [a + 1, peaks, c]), fixed_modes=(1, 2)).cp
    assert worst_cosine([peaks, c], held.factors[1:]) > 1 - 1e-12
    assert worst_cosine([a], held.factors[:1]) > 0.98


@pytest.mark.parametrize("gaps", [0, 0.2])
def test_bernoulli_fits_the_log_odds(gaps):
    rng, factors, logits = signal(shape=(25, 24, 23))
    answers = 1.0 * (rng.random(logits.shape) < expit(logits))
    seen = rng.random(logits.shape) >= gaps
    result = fit(answers, mask=seen, loss="bernoulli")
    chances = expit(full(*result.cp))
    assert worst_cosine(factors, result.cp.factors) > 0.92
    assert result.cp.weights.sum() == pytest.approx(
        np.prod([np.linalg.norm(f, axis=0) for f in factors], axis=0).sum(), rel=0.2
    )
    assert result.loss == pytest.approx(-2 * bernoulli.logpmf(answers, chances)[seen].mean())
    assert np.abs(gradient(seen * (chances - answers), result.cp)).max() < 0.01


def test_a_slice_of_only_no_keeps_finite_log_odds():
    rng, _, logits = signal()
    answers = rng.random(SHAPE) < expit(0.5 * logits - 2)
    answers[0] = False
    result = fit(scipy.sparse.coo_array(answers), 1, loss="bernoulli")
    assert full(*result.cp).min() > -20 and full(*result.cp)[0].max() < -3


@pytest.mark.parametrize("nonnegative", [False, True])
@pytest.mark.parametrize("size", [30, 1e8])
def test_huber_ignores_gross_errors(size, nonnegative):
    rng, factors, clean = rates() if nonnegative else signal()
    spoiled = clean + rng.standard_normal(SHAPE) * np.where(rng.random(SHAPE) < 0.1, size, 0.05)
    result = fit(spoiled, loss="huber", nonnegative=nonnegative)
    assert worst_cosine(factors, result.cp.factors) > 0.999
    assert np.abs(full(*result.cp) - clean).max() < 0.5


def test_huber_is_exact_on_exact_data_and_near_least_squares_under_gaussian_noise():
    rng, _, clean = signal()
    assert fit(clean, loss="huber").relative_error < 1e-8
    noisy = clean + 0.1 * rng.standard_normal(SHAPE)
    assert_same_model(fit(noisy, loss="huber").cp, fit(noisy).cp, 0.01)


@pytest.mark.parametrize("solver", ["auto", "als", "gauss_newton"])
@pytest.mark.parametrize("shape", [SHAPE, (12, 10), (14, 1, 1)])
def test_weights_multiply_each_loss(shape, solver):
    rng, factors, clean = signal()
    weights = 10 ** rng.uniform(-3, 1, shape)
    noisy = clean + 0.2 * rng.standard_normal(SHAPE) / np.sqrt(weights)
    init = None if solver == "auto" else (None, factors)  # a single start may go astray
    result = fit(noisy, weights=weights, solver=solver, init=init)
    residual = full(*result.cp) - noisy
    assert np.abs(gradient(weights * residual, result.cp)).max() < 1e-3
    assert result.loss == pytest.approx(np.mean(weights * residual**2))
    assert result.relative_error == pytest.approx(np.linalg.norm(residual) / np.linalg.norm(noisy))
    assert worst_cosine(factors, result.cp.factors) > 0.8


def test_a_weight_of_zero_is_a_gap_and_labelled_weights_follow_their_labels():
    rng, _, clean = signal()
    noisy, seen = clean + 0.1 * rng.standard_normal(SHAPE), rng.random(SHAPE) < 0.8
    assert_same_model(fit(np.where(seen, noisy, np.inf), weights=seen).cp, fit(noisy, mask=seen).cp)
    weights = rng.uniform(0.1, 1, 12)
    data = xarray.DataArray(noisy, {"b": range(12)}, ("a", "b", "c"))
    backwards = xarray.DataArray(weights, {"b": range(12)}, "b")[::-1]
    assert_same_model(fit(data, weights=backwards).cp, fit(noisy, weights=weights[:, None]).cp)


@pytest.mark.parametrize("loss", ["gaussian", "huber"])
@quick(3)
@given(seeds, st.integers(-100, 100), st.integers(-50, 50))
def test_a_ridge_is_free_of_the_units_of_data_and_weights(loss, seed, exponent, other):
    rng, _, clean = signal(seed)
    noisy, weights = clean + 0.3 * rng.standard_normal(SHAPE), rng.uniform(0.5, 2, SHAPE)
    plain = fit(noisy, ridge=0.5, weights=weights, loss=loss).cp
    scaled = fit(noisy * 10.0**exponent, ridge=0.5, weights=weights * 10.0**other, loss=loss).cp
    np.testing.assert_allclose(full(*scaled) / 10.0**exponent, full(*plain), atol=0.01)


def test_a_ridge_is_the_stated_penalty():
    rng, _, clean = signal()
    noisy = clean + rng.standard_normal(SHAPE)
    noisy /= np.sqrt(np.mean(noisy**2))
    weights, factors = fit(noisy, ridge=2).cp
    even = polyad.CP(None, [factor * np.cbrt(weights) for factor in factors])
    slope = gradient(full(weights, factors) - noisy, even) + 2 * even.factors[0]
    assert np.abs(slope).max() < 1e-3
    with pytest.warns(PolyadWarning, match="ridge leaves only"):
        fit(noisy, 6, ridge=30)


@pytest.mark.filterwarnings("ignore::polyad.PolyadWarning")
def test_the_automatic_ridge_predicts_better_where_the_model_overfits():
    rng, _, clean = signal()
    noisy, seen = clean + 1.5 * rng.standard_normal(SHAPE), rng.random(SHAPE) < 0.35
    free = fit(noisy, 5, mask=seen, solver=polyad.solvers.GaussNewton(max_iter=30))
    chosen = fit(noisy, 5, mask=seen, ridge="auto")
    errors = [np.linalg.norm((full(*r.cp) - clean)[~seen]) for r in (free, chosen)]
    assert errors[1] < 0.7 * errors[0] and errors[1] < 0.8 * np.linalg.norm(clean[~seen])
    assert chosen.options["ridge"] > 0.3


def test_the_automatic_ridge_does_no_harm_to_clean_data():
    tensor, truth = make_tensor(SHAPE, 3, noise=0.01, missing=0.3, random_state=0)
    np.testing.assert_allclose(fit(tensor, ridge="auto").cp.weights, truth.weights, rtol=0.01)


def test_counts_and_answers_get_advice_but_no_warning():
    rng, _, rate = rates()
    counts = rng.poisson(rate)
    assert "loss='poisson'" in repr(fit(counts, nonnegative=True))
    assert "bernoulli" in fit(counts > 3, 1).advice[0]
    assert not fit(counts + 0.5, 1).advice and not fit(counts, loss="poisson").advice


def changed(value, base=1.0):
    array = np.full(SHAPE, base)
    array[1, 2, 3] = value
    return array


LABELLED = xarray.DataArray(changed(-1), {"day": list("abcdefghijklmn")}, ("day", "x", "y"))


@pytest.mark.parametrize(
    ("tensor", "options", "message"),
    [
        (changed(-1), {"loss": "poisson"}, r"entry \(1, 2, 3\) is -1"),
        (LABELLED, {"loss": "poisson"}, r"entry \(day='b', x=2, y=3\) is -1"),
        (scipy.sparse.coo_array(changed(-1, 0)), {"loss": "poisson"}, r"\(1, 2, 3\) is -1"),
        (changed(2), {"loss": "bernoulli"}, r"0 or 1, but entry \(1, 2, 3\) is 2"),
        (changed(1), {"weights": changed(-3)}, r"entry \(1, 2, 3\) is -3"),
        (changed(1), {"weights": changed(np.nan)}, r"entry \(1, 2, 3\) is nan"),
        (changed(1), {"weights": np.ones(14)}, r"shape \(14,\) do not broadcast"),
        (changed(1), {"weights": 0}, "no entry"),
        (changed(1), {"loss": "gamma"}, "'poisson'"),
        (changed(1) * 1j, {"loss": "huber"}, "complex"),
        (changed(1), {"ridge": -1}, "ridge must be"),
        (changed(1), {"absent": "nan"}, "absent must be"),
        (changed(1), {"loss": "poisson", "bound": 3}, "no bound"),
        (changed(1), {"loss": "poisson", "solver": "als"}, "'als' does not support loss='poisson'"),
        (changed(1), {"ridge": 1, "solver": "rank1"}, "'rank1' does not support ridge"),
        ((None, gaussian_factors(SHAPE, 2)), {"loss": "huber"}, "measured entries"),
        ((None, gaussian_factors(SHAPE, 2)), {"ridge": "auto"}, "measured entries"),
        (scipy.sparse.coo_array((10**5,) * 3), {"loss": "bernoulli"}, "absent='missing'"),
    ],
)
def test_bad_input_names_its_entry_or_its_cause(tensor, options, message):
    with pytest.raises(ValueError, match=message):
        fit(tensor, **options)
