import numpy as np
import pytest
from cases import spikes
from helpers import partners, quick
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import adjusted_rand_score

import polyad
from polyad import PoissonHMM

X, STATES, RATES = spikes(3000, 5, 3)


@pytest.fixture(scope="module")
def model():
    return PoissonHMM(3, random_state=0).fit(X)


def test_inference_agrees_with_hmmlearn(model):
    peer, lengths = model.to_hmmlearn(), [1000, 2000]
    assert model.score(X, lengths=lengths) == pytest.approx(peer.score(X, lengths))
    np.testing.assert_allclose(model.predict_proba(X), peer.predict_proba(X), atol=1e-9)
    np.testing.assert_array_equal(model.predict(X), peer.predict(X))
    assert model.bic(X) == pytest.approx(peer.bic(X))


def test_filtered_probabilities_use_no_later_step(model):
    peer = model.to_hmmlearn()
    last = [peer.predict_proba(X[:end])[-1] for end in range(1, 30)]
    np.testing.assert_allclose(model.filter_proba(X)[:29], last, atol=1e-9)


def test_the_rates_lie_within_their_bars(model):
    order, certificate = partners(RATES, model.lambdas_), model.certificate_
    bars = certificate.error_bars["lambdas_"][order]
    assert certificate.verdict == "unique"
    assert np.mean(np.abs(model.lambdas_[order] - RATES) < bars) > 0.8
    assert bars.max() < 0.4


def test_more_states_than_columns_are_found():
    counts, states, _ = spikes(10_000, 5, 8, seed=1)
    assert (
        adjusted_rand_score(states, PoissonHMM(8, random_state=0).fit(counts).predict(counts)) > 0.9
    )


def test_the_count_is_found():
    assert PoissonHMM(random_state=0).fit(X[:1000]).n_components_ == 3


def test_the_moments_alone_converge():
    counts, _, rates = spikes(200_000, 5, 3)
    found = PoissonHMM(3, refine=False, random_state=0).fit(counts).lambdas_
    np.testing.assert_allclose(found[partners(rates, found)], rates, atol=0.1)


@quick(3)
@given(st.permutations(range(5)))
def test_the_order_of_the_columns_changes_nothing(model, order):
    other = PoissonHMM(3, random_state=1).fit(X[:, order])
    np.testing.assert_allclose(other.lambdas_, model.lambdas_[:, order], atol=1e-3)


def test_gaps_are_not_zeros_and_a_silent_column_is_no_trouble(model):
    hidden = np.where(np.random.default_rng(0).random(X.shape) < 0.3, np.nan, X)
    other = PoissonHMM(3, random_state=0).fit(np.column_stack([hidden, np.zeros(len(X))]))
    np.testing.assert_allclose(other.lambdas_[:, :5], model.lambdas_, atol=0.2)
    assert np.isfinite(other.score(np.ones((4, 6))))


def test_counts_that_vary_too_much_fail_their_check():
    rng = np.random.default_rng(0)
    counts = rng.poisson(3 * RATES[STATES] * rng.gamma(4, 1 / 4, X.shape))
    report = polyad.validate(PoissonHMM(3, random_state=0).fit(counts), counts, random_state=0)
    assert not report.checks.loc["dispersion", "passed"]


@pytest.mark.parametrize("value", [-1, 2.5])
def test_a_value_that_is_no_count_is_named(value):
    counts = X.astype(float)
    counts[17, 3] = value
    with pytest.raises(ValueError, match=f"step 17 has {value} in column 3"):
        PoissonHMM(2).fit(counts)
