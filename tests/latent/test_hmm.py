import itertools

import numpy as np
import pandas as pd
import pytest
from helpers import partners, worst_row_error
from scipy.stats import multivariate_normal
from sklearn.base import clone

import polyad
from polyad import CategoricalHMM, GaussianHMM, PolyadWarning
from polyad.datasets import make_categorical_hmm, make_gaussian_hmm
from polyad.latent.spectral.symbols import window_factors

x, TRUTH = make_categorical_hmm(5000, 3, 3, random_state=0)
VECTORS = make_gaussian_hmm(3000, 2, 3, random_state=4)[0] * [1, 50] + 7


@pytest.fixture(scope="module", params=["symbols", "diag", "full"])
def fitted(request):
    if request.param == "symbols":
        return CategoricalHMM(3, random_state=0).fit(x), x[:, None]
    return GaussianHMM(3, covariance_type=request.param, random_state=0).fit(VECTORS), VECTORS


def test_inference_agrees_with_enumerating_all_paths(fitted):
    model, steps = fitted[0], fitted[1][:6]
    if isinstance(model, CategoricalHMM):
        emitted, outputs = model.emissionprob_[:, steps[:, 0]], model.emissionprob_
    else:
        pairs = zip(model.means_, model.covars_, strict=True)
        emitted = np.array([multivariate_normal(*pair).pdf(steps) for pair in pairs])
        outputs = model.means_
    paths = np.array(list(itertools.product(range(3), repeat=6)))
    joint = model.startprob_[paths[:, 0]] * model.transmat_[paths[:, :-1], paths[:, 1:]].prod(
        axis=1
    )
    joint *= emitted[paths, range(6)].prod(axis=1)
    posteriors = np.einsum("p,ptk->tk", joint / joint.sum(), np.eye(3)[paths])
    assert model.score(steps) == pytest.approx(np.log(joint.sum()))
    np.testing.assert_allclose(model.predict_proba(steps), posteriors, atol=1e-10)
    np.testing.assert_allclose(
        model.predict_next(steps)[-1], posteriors[-1] @ model.transmat_ @ outputs
    )
    assert model.decode(steps)[0] == pytest.approx(np.log(joint.max()))
    assert np.array_equal(model.predict(steps), paths[joint.argmax()])


def test_inference_agrees_with_hmmlearn(fitted):
    model, steps = fitted
    lengths = [1000, 1, 1500, len(fitted[1]) - 2501]
    peer = model.to_hmmlearn()
    assert model.score(steps, lengths=lengths) == pytest.approx(peer.score(steps, lengths))
    assert model.bic(steps, lengths) == pytest.approx(peer.bic(steps, lengths))
    np.testing.assert_allclose(
        model.predict_proba(steps, lengths), peer.predict_proba(steps, lengths), atol=1e-8
    )
    assert model.decode(steps, lengths)[0] == pytest.approx(peer.decode(steps, lengths)[0])
    if isinstance(model, GaussianHMM):  # among symbols, several paths often tie
        assert np.array_equal(model.predict(steps, lengths), peer.predict(steps, lengths))
    assert peer.fit(steps).score(steps) < model.score(steps) + 1.5  # it may gain on the first state


@pytest.mark.parametrize(("steps", "symbols", "k"), [(5000, 3, 3), (3000, 8, 5)])
def test_a_short_sequence_reaches_what_baum_welch_does_from_the_truth(steps, symbols, k):
    for seed in range(12):
        sequence, truth = make_categorical_hmm(steps, symbols, k, random_state=seed)
        model = CategoricalHMM(k, random_state=0).fit(sequence)
        peer = model.to_hmmlearn()
        peer.startprob_ = np.full(k, 1 / k)
        peer.transmat_, peer.emissionprob_ = truth.transmat, truth.emissionprob
        peer.set_params(n_iter=60, implementation="scaling").fit(sequence[:, None])
        assert model.score(sequence) > peer.score(sequence[:, None]) - 2


def test_samples_refit_to_the_model_within_its_error_bars(fitted):
    model = fitted[0]
    errors = []
    for seed in range(5, 9):  # the errors of one refit rise and fall together
        again = clone(model).fit(model.sample(len(fitted[1]), random_state=seed)[0])
        order = partners(
            *(getattr(m, "emissionprob_", getattr(m, "means_", None)) for m in (model, again))
        )
        errors.append(np.abs(again.transmat_[np.ix_(order, order)] - model.transmat_))
    assert model.certificate_.verdict == "unique"
    ratio = np.median(errors / model.certificate_.error_bars["transmat_"])
    assert ratio < 0.8
    assert ratio > 0.1 or model.certificate_.unstable_components  # whose bars reach other optima


def test_the_window_factors_give_the_chance_of_every_window():
    begin = np.arange(len(TRUTH.transmat)) / sum(range(len(TRUTH.transmat)))
    mass, (past, present, future) = window_factors(begin, TRUTH.transmat, TRUTH.emissionprob, 2)
    table = (
        np.einsum("r,ar,br,cr->abc", mass, past, present, future).reshape((3,) * 5).swapaxes(0, 1)
    )
    for window in itertools.product(range(3), repeat=5):
        chances = begin
        for symbol in window:
            chances = (chances * TRUTH.emissionprob[:, symbol]) @ TRUTH.transmat
        assert table[window] == pytest.approx(chances.sum())


@pytest.mark.parametrize(("symbols", "k"), [(6, 4), (4, 5), (120, 5), (0, 3), (0, 6)])
@pytest.mark.filterwarnings("ignore:State . is never visited")  # with the shorter data
@pytest.mark.filterwarnings("ignore:The decomposition of the moment ended")  # the same
def test_the_pure_estimate_converges(symbols, k):
    errors = []
    for n in (10_000, 1_000_000):
        steps, truth = (
            make_categorical_hmm(n, symbols, k, random_state=3)
            if symbols
            else make_gaussian_hmm(n, 4, k, random_state=3)
        )
        model = (CategoricalHMM if symbols else GaussianHMM)(k, refine=False, random_state=0).fit(
            steps
        )
        true, found = (
            (truth.emissionprob, model.emissionprob_) if symbols else (truth.means, model.means_)
        )
        order = partners(true, found)
        errors.append(
            max(
                np.abs(true - found[order]).max(),
                np.abs(truth.transmat - model.transmat_[np.ix_(order, order)]).max(),
            )
        )
    assert errors[1] < min(errors[0] / 3, 0.1)


@pytest.mark.parametrize(("symbols", "k", "stay"), [(4, 7, 0), (200, 4, 0.5), (4, 2, 0.999)])
def test_the_fit_is_as_likely_as_the_truth(symbols, k, stay):
    steps, truth = make_categorical_hmm(100_000, symbols, k, stay=stay, random_state=0)
    model = CategoricalHMM(k, random_state=0).fit(steps)
    score = model.score(steps)
    model.transmat_, model.emissionprob_ = truth.transmat, truth.emissionprob[:, model.symbols_]
    assert score > model.score(steps) - 2


def test_more_gaussian_states_than_dimensions_are_recovered():
    steps, truth = make_gaussian_hmm(40_000, 4, 9, noise=0.7, random_state=0)
    assert worst_row_error(truth.means, GaussianHMM(9, random_state=0).fit(steps).means_) < 0.08


def test_the_count_is_found():
    assert (
        CategoricalHMM(random_state=0)
        .fit(make_categorical_hmm(5000, 6, 3, random_state=0)[0])
        .n_components_
        == 3
    )
    vectors = make_gaussian_hmm(3000, 4, 3, random_state=0)[0]
    assert GaussianHMM(random_state=0).fit(vectors).n_components_ == 3


@pytest.mark.parametrize("symbols", [[1, 5, 1000], ["a", "b", "c"]])
def test_symbols_keep_their_labels(symbols):
    steps = np.array(symbols)[x]
    model = CategoricalHMM(3, random_state=0).fit(
        "".join(steps) if "a" in symbols else steps.tolist()
    )
    assert model.symbols_.tolist() == symbols
    np.testing.assert_allclose(
        model.emissionprob_, CategoricalHMM(3, random_state=0).fit(x).emissionprob_
    )
    assert set(model.sample(200)[0]) == set(symbols)
    with pytest.raises(ValueError, match="the value 77"):
        model.score([symbols[0], 77])
    assert model.set_params(handle_unknown="missing").score([symbols[0], 77]) == pytest.approx(
        model.score(symbols[:1])
    )


@pytest.mark.parametrize("refine", [True, False])
def test_no_window_crosses_a_boundary(refine):
    sequences = [[0] * 9, [], [1] * 30, [0], [0] * 4, [1] * 5] * 20
    model = CategoricalHMM(2, refine=refine, random_state=0).fit(sequences)
    np.testing.assert_allclose(model.transmat_, np.eye(2), atol=1e-4)
    joined = clone(model).fit(np.concatenate(sequences).astype(int), lengths=[*map(len, sequences)])
    np.testing.assert_allclose(joined.emissionprob_, model.emissionprob_)


def test_a_symbol_that_occurs_once_leaves_finite_parameters():
    model = CategoricalHMM(3, random_state=0).fit(np.r_[x, 9])
    np.testing.assert_allclose([model.emissionprob_.sum(axis=1), model.transmat_.sum(axis=1)], 1)
    assert np.isfinite(model.score([9, 9, 0]))


@pytest.mark.filterwarnings("ignore:State . is never visited")
def test_limits_are_reported():
    with pytest.warns(PolyadWarning, match="max_iter=1"):
        assert not CategoricalHMM(3, max_iter=1).fit(x).converged_
    with pytest.warns(PolyadWarning, match="a longer window"):
        CategoricalHMM(6, window=3, refine=False).fit(x)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.fit([[0], [1], []]), "no transition"),
        (lambda m: m.fit(x, lengths=[10, 20]), "add up to 30, but there are 5000"),
        (lambda m: m.fit(x, [2000, 3000]), "lengths=... by name"),
        (lambda m: m.fit(x.reshape(-1, 2)), "as a list"),
        (lambda m: m.set_params(window=4).fit(x), "odd number"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(CategoricalHMM(2))


def test_lists_that_could_be_one_sequence_or_several_are_refused():
    model = polyad.CategoricalHMM(1).fit([0, 1, 2, 1])
    with pytest.raises(ValueError, match="may be one column"):
        model.score([[0], [1], [2]])
    with pytest.raises(ValueError, match="steps or sequences"):
        polyad.GaussianHMM(2).fit([np.arange(300.0), np.arange(300.0)])


def test_a_list_of_tables_is_joined_by_column_name():
    X = pd.DataFrame(
        polyad.datasets.make_gaussian_hmm(600, 2, 2, random_state=0)[0], columns=[*"ab"]
    )
    plain, swapped = (
        polyad.GaussianHMM(2, random_state=0).fit([X[:300], X[300:][order]]).means_
        for order in ([*"ab"], [*"ba"])
    )
    np.testing.assert_allclose(swapped, plain)


def test_ordered_symbols_keep_their_order_across_batches_and_sequences():
    scale, rng = pd.CategoricalDtype(["low", "mid", "high", "top"], True), np.random.default_rng(0)
    parts = [
        pd.Series(rng.choice(some, 300), dtype=scale)
        for some in (["low", "mid", "top"], ["low", "high"])
    ]
    batched = polyad.CategoricalHMM(1).partial_fit(parts[0]).partial_fit(parts[1], continues=True)
    for model in (batched, polyad.CategoricalHMM(1).fit(parts)):
        assert list(model.symbols_) == list(scale.categories)
