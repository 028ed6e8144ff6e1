"""Long regimes, impossible transitions and long sequences, in hidden Markov models."""

import numpy as np
import pytest
from helpers import quick, seeds
from hypothesis import given

import polyad
from polyad import CategoricalHMM, GaussianHMM, PoissonHMM
from polyad.latent.markov.smoothing import smooth


def chain(kind, moves, start=None, **emissions):
    model = kind(len(moves))
    model.transmat_ = np.array(moves, float)
    model.startprob_ = np.full(len(moves), 1 / len(moves)) if start is None else np.array(start)
    for name, value in emissions.items():
        setattr(model, f"{name}_", np.array(value, float))
    return model


def lasting(k, steps):
    return (1 - 1 / steps) * np.eye(k) + 1 / steps / k


FAINT = {
    "vectors": chain(GaussianHMM, lasting(2, 1500), means=[[0], [0.2]], covars=[[1], [1]]),
    "counts": chain(PoissonHMM, lasting(3, 1500), lambdas=[[2], [2.4], [2.9]]),
    "symbols": chain(
        CategoricalHMM, lasting(2, 1500), emissionprob=[[0.3, 0.3, 0.4], [0.38, 0.27, 0.35]]
    ),
}


@pytest.mark.parametrize("name", FAINT)
def test_long_regimes_that_emit_nearly_alike_are_found(name):
    truth = FAINT[name]
    X = truth.sample(50_000, random_state=0)[0]
    assert type(truth)(len(truth.transmat_), random_state=0).fit(X).score(X) > truth.score(X) - 3


def test_every_switch_is_counted_wherever_a_pass_cuts_the_steps(monkeypatch):
    monkeypatch.setattr("polyad.latent.markov.baum_welch.CHUNK", 500)
    X = 8.0 * (np.arange(4000) // 500 % 2) + np.random.default_rng(0).standard_normal(4000)
    model = GaussianHMM(2, random_state=0).fit(X[:, None])
    switches = model.transmat_[[0, 1], [1, 0]]
    np.testing.assert_allclose(np.sort(switches), [3 / 1999, 4 / 2000], rtol=0.01)


@quick(25)
@given(seeds)
def test_chains_with_zeros_and_spikes_agree_with_hmmlearn(seed):
    rng = np.random.default_rng(seed)
    moves = rng.random((4, 4)) * (rng.random((4, 4)) < 0.4) + np.eye(4)
    means = 20 * rng.standard_normal((4, 1))
    model = chain(
        GaussianHMM,
        moves / moves.sum(1)[:, None],
        [1, 0, 0, 0],
        means=means,
        covars=np.ones((4, 1)),
    )
    X = means[rng.integers(4, size=12).repeat(15)] + 3 * rng.standard_cauchy((180, 1)).clip(-99, 99)
    peer, lengths = model.to_hmmlearn(), [100, 80]
    assert model.score(X, lengths=lengths) == pytest.approx(peer.score(X, lengths))
    assert model.decode(X, lengths)[0] == pytest.approx(peer.decode(X, lengths)[0])
    found = model.predict_proba(X, lengths)
    np.testing.assert_allclose(found, peer.predict_proba(X, lengths), atol=1e-6)


@pytest.mark.parametrize(
    "model",
    [
        chain(
            CategoricalHMM, [[0.5, 0.5], [0, 1]], emissionprob=[[0.5, 0.5], [1, 0]], start=[0, 1]
        ),
        chain(PoissonHMM, [[0.5, 0.5], [0, 1]], lambdas=[[1], [0]], start=[0, 1]),
    ],
)
def test_an_impossible_step_has_no_likelihood_and_is_named(model):
    X = np.array([[0], [0], [1], [0]])
    assert model.score(X) == -np.inf
    for method in (model.predict, model.predict_proba):
        with pytest.raises(ValueError, match="step 2 is impossible"):
            method(X)


def test_rounded_probabilities_are_rescaled():
    model = chain(PoissonHMM, [[0.333, 0.666], [0.5, 0.5]], lambdas=[[1], [4]])
    X = np.arange(9)[:, None]
    assert model.to_hmmlearn().score(X) == pytest.approx(model.score(X))


def test_clear_states_with_few_long_stays_can_be_interpreted(tmp_path):
    rates = np.repeat([5, 30, 5, 60, 30], [40, 25, 10, 20, 15])
    model = PoissonHMM(3, random_state=0).fit(np.random.default_rng(0).poisson(rates)[:, None])
    polyad.save(model, tmp_path / "m.npz")
    assert polyad.load(tmp_path / "m.npz").certificate_.interpretable_components == (0, 1, 2)


@quick(15)
@given(seeds)
def test_a_pass_is_that_of_hmmlearn(seed):
    rng = np.random.default_rng(seed)
    k, size, stay = rng.integers(1, 20), rng.integers(1, 2000), rng.choice([0, 0.9, 1 - 1e-6])
    moves = stay * np.eye(k) + (1 - stay) * rng.dirichlet(np.ones(k), k)
    table, start = rng.dirichlet(np.full(4, rng.choice([1, 1e3])), k), rng.dirichlet(np.ones(k))
    codes = rng.integers(4, size=size, dtype=np.int32)
    first = (rng.random(size) < rng.choice([0, 0.01])) | (np.arange(size) == 0)
    sums, counts, edges, scales = smooth(table.T, codes, first, start, start, moves)
    peer = chain(CategoricalHMM, moves, start, emissionprob=table).to_hmmlearn()
    lengths = np.diff(np.flatnonzero(first), append=size)
    expected, posteriors = peer.score_samples(codes[:, None], lengths)
    assert np.log(scales).sum() == pytest.approx(expected, abs=1e-6)
    np.testing.assert_allclose(sums, np.eye(4)[codes].T @ posteriors, atol=1e-6)
    np.testing.assert_allclose(edges, [*posteriors[[0, -1]], posteriors[first].sum(0)], atol=1e-6)
    np.testing.assert_allclose(counts.sum(0), posteriors[~first].sum(0), atol=1e-6)
    leaving = posteriors[:-1][~first[1:]].sum(0)
    np.testing.assert_allclose(counts.sum(1), leaving, atol=1e-6)
