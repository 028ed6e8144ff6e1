import itertools

import numpy as np
import pytest
from helpers import unit, worst_cosine
from scipy.optimize import linprog

from polyad import OvercompleteICA, PolyadWarning, SparseCoding
from polyad.datasets import make_sources, make_sparse_codes
from polyad.latent.sources.pursuit import sparse_codes

CODED, CODES = make_sparse_codes(40_000, 12, 20, active=2, random_state=0)


def directions(model):
    return model.mixing_.T if hasattr(model, "mixing_") else model.components_


@pytest.mark.parametrize(
    ("d", "k", "tails"),
    [
        (8, 14, "heavy"),
        (8, 12, "both"),
        (6, 6, "light"),
        (9, 4, "both"),
        (52, 52, "light"),
        (70, 3, "heavy"),
    ],
)
def test_mixing_and_kurtosis_are_recovered(d, k, tails):
    X, truth = make_sources(200_000 if d < 20 else 20_000, d, k, tails=tails, random_state=0)
    model = OvercompleteICA(k, random_state=0).fit(X + 5)
    assert worst_cosine([truth.mixing], [model.mixing_]) > 0.99
    partner = np.abs(truth.mixing.T @ model.mixing_).argmax(axis=1)
    np.testing.assert_allclose(model.kurtosis_[partner], truth.kurtosis, rtol=0.3)
    np.testing.assert_allclose(
        model.inverse_transform(model.transform(X[:50] + 5)), X[:50] + 5, atol=1e-6
    )
    if k <= d:
        found = model.transform(X + 5)[:, partner]
        assert np.abs((found * truth.sources).mean(axis=0) / found.std(axis=0)).min() > 0.99


@pytest.mark.parametrize("model", [OvercompleteICA, SparseCoding])
def test_the_pure_estimate_converges_despite_gaussian_noise(model):
    errors = []
    for n in (5000, 500_000):
        X, truth = make_sparse_codes(n, 6, 9, active=1.5, noise=0.4, random_state=0)
        found = model(9, refine=False, random_state=0).fit(X)
        errors.append(np.sqrt(1 - worst_cosine([truth.components.T], [directions(found).T])))
    assert errors[1] < min(errors[0] / 4, 0.02)


def test_a_square_dictionary_of_many_atoms_loses_none():
    X, truth = make_sparse_codes(40_000, 40, 40, active=2, random_state=0)
    model = SparseCoding(40, random_state=0).fit(X)
    assert worst_cosine([truth.components.T], [model.components_.T]) > 0.99


def test_the_likelihood_improves_on_the_cumulant():
    X, truth = make_sources(5000, 8, 8, tails="both", random_state=0)
    pure, refined = (
        1
        - worst_cosine(
            [truth.mixing], [OvercompleteICA(8, refine=refine, random_state=0).fit(X).mixing_]
        )
        for refine in (False, True)
    )
    assert refined < pure / 3


def test_sparse_unmixing_solves_the_linear_programme():
    X = make_sources(50_000, 3, 4, random_state=0)[0]
    model = OvercompleteICA(4, unmixing="sparse", random_state=0).fit(X)
    costs = np.tile(model.variances_**-0.5, 2)
    for row, sources in zip(X[:5] - model.mean_, model.transform(X[:5]), strict=True):
        best = linprog(costs, A_eq=np.hstack([model.mixing_, -model.mixing_]), b_eq=row).fun
        assert np.abs(sources) @ costs[:4] == pytest.approx(best, rel=0.02)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("d", "k"), [(4, 4), (3, 2), (6, 9)])
def test_gaussian_sources_warn(d, k, seed):
    with pytest.warns(PolyadWarning) as caught:
        OvercompleteICA(k, random_state=0).fit(
            np.random.default_rng(seed).standard_normal((5000, d))
        )
    assert any("cannot be told from Gaussian" in str(warning.message) for warning in caught)


@pytest.mark.parametrize("scale", [1, 1e-3])
def test_atoms_and_supports_are_recovered_at_any_scale(scale):
    model = SparseCoding(20, random_state=0).fit(CODED * scale)
    assert worst_cosine([CODES.components.T], [model.components_.T]) > 0.99999
    partner = np.abs(CODES.components @ model.components_.T).argmax(axis=1)
    codes = model.transform(CODED[:2000] * scale)[:, partner] / scale
    assert (np.abs(np.abs(codes) - np.abs(CODES.codes[:2000])).max(axis=1) < 0.02).mean() > 0.97
    assert ((codes != 0) == (CODES.codes[:2000] != 0)).mean() > 0.98


def test_the_noise_of_sparse_codes_is_estimated():
    X, truth = make_sparse_codes(40_000, 16, 24, active=2, noise=0.4, random_state=0)
    model = SparseCoding(24, random_state=0).fit(X)
    assert worst_cosine([truth.components.T], [model.components_.T]) > 0.998
    assert model.noise_variance_ == pytest.approx(0.01, rel=0.2)


def test_codes_are_least_squares_on_a_support_that_needs_every_atom():
    rng = np.random.default_rng(0)
    atoms, X = unit(rng.standard_normal((6, 10))).T, rng.standard_normal((50, 6))

    def error(x, support):
        return np.sum((x - atoms[support].T @ np.linalg.lstsq(atoms[support].T, x)[0]) ** 2)

    for x, code in zip(X, sparse_codes(X, atoms, 0.2).dense(10), strict=True):
        support = np.flatnonzero(code)
        assert np.sum((x - code @ atoms) ** 2) == pytest.approx(error(x, support), abs=1e-9)
        for fewer in itertools.combinations(support, max(len(support) - 1, 0)):
            assert not len(support) or error(x, list(fewer)) >= error(x, support) + 0.2 - 1e-9


@pytest.mark.parametrize("model", [OvercompleteICA, SparseCoding])
def test_component_j_is_label_j(model):
    dominance = np.abs(CODES.codes) / (np.abs(CODES.codes).sum(axis=1, keepdims=True) + 0.5)
    labels = np.full(len(CODED), -1)
    for j in range(19):
        labels[np.flatnonzero(dominance[:, j] > 0.55)[:3]] = j
    found = directions(model(20, random_state=0).fit(CODED, labels=labels))
    assert np.abs((found * CODES.components).sum(axis=1)).min() > 0.99


def test_the_count_is_found_and_certified():
    assert SparseCoding(random_state=0).fit(CODED).n_components_ == 20
    model = OvercompleteICA(random_state=0).fit(make_sources(200_000, 5, 7, random_state=0)[0])
    assert (model.n_components_, model.certificate_.verdict) == (7, "unique")
    assert 0 < model.certificate_.error_bars["mixing_"].max() < 0.1


FOUR_IN_THREE = unit(np.array([[1, 0, 0, 1], [0.2, 1, 0, -1], [0, 0.3, 1, 1.0]]))


@pytest.mark.parametrize("seed", range(3))
def test_sparse_sources_that_are_loud_together_are_found_along_their_lines(seed):
    rng = np.random.default_rng(seed)
    loudness = np.exp(1.3 * rng.standard_normal((40_000, 4)) + rng.standard_normal((40_000, 1)))
    X = (loudness * rng.standard_normal((40_000, 4))) @ FOUR_IN_THREE.T
    model = OvercompleteICA(4, random_state=0).fit(X)
    assert worst_cosine([FOUR_IN_THREE], [model.mixing_]) > np.cos(np.radians(2))


@pytest.mark.parametrize("law", ["skewed", "dense"])
def test_lines_leave_other_heavy_tailed_sources_to_the_cumulant(law):
    rng, shape = np.random.default_rng(0), (50_000, 4)
    sources = rng.gamma(0.3, size=shape) if law == "skewed" else rng.standard_t(5, shape)
    X = sources @ FOUR_IN_THREE.T
    refined, pure = (OvercompleteICA(4, refine=r, random_state=0).fit(X) for r in (True, False))
    np.testing.assert_allclose(refined.mixing_, pure.mixing_)
