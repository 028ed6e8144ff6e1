import itertools

import numpy as np
import pytest
from commands import run
from helpers import quick, seeds, unit, worst_cosine
from hypothesis import given
from scipy.optimize import linprog

from polyad import OvercompleteICA, PolyadWarning, SparseCoding, load, save, validate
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
    model = SparseCoding(20, tol=1e-6, random_state=0).fit(CODED * scale)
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
    bars = model.certificate_.error_bars["mixing_"]
    assert 0 < np.median(bars) < 0.025
    assert bars.max() < 0.2  # it ranges from 0.05 to 0.15 by seed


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


def degrees(truth, found):
    return np.degrees(np.arccos(min(worst_cosine([truth], [found]), 1)))


def worst_correlation(sources, found):
    k = sources.shape[1]
    return np.abs(np.corrcoef(sources.T, found.T)[:k, k:]).max(axis=1).min()


def talkers(rng, n, k):
    """Sources that pause together, and are otherwise independent."""
    together = np.repeat(rng.uniform(0.1, 1.5, n // 100), 100)[:, None]
    return rng.laplace(size=(n, k)) * together


SLANTED = unit(np.eye(4) + 0.45)


@pytest.mark.parametrize("noise", [0.5, [0.2, 0.7, 0.4, 0.6]], ids=["round", "uneven"])
def test_noise_biases_neither_the_directions_nor_their_bars(noise):
    rng = np.random.default_rng(0)
    X = rng.laplace(0, 0.7, (30_000, 4)) @ SLANTED.T + noise * rng.standard_normal((30_000, 4))
    model, pure = (OvercompleteICA(4, refine=r, random_state=0).fit(X) for r in (True, False))
    assert degrees(SLANTED, model.mixing_) < min(degrees(SLANTED, pure.mixing_) + 0.5, 5)
    truth = SLANTED[:, np.abs(model.mixing_.T @ SLANTED).argmax(axis=1)]
    assert model.certificate_.interpretable_components == (0, 1, 2, 3)
    assert np.mean(np.abs(model.mixing_ - truth) < model.certificate_.error_bars["mixing_"]) > 0.8


def test_the_cumulant_is_kept_where_unmixing_leaves_only_noise():
    rng, mixing = np.random.default_rng(0), unit(np.array([[1, 1], [0.25, -0.25]]))
    X = rng.laplace(0, 0.7, (30_000, 2)) @ mixing.T + 0.8 * rng.standard_normal((30_000, 2))
    assert degrees(mixing, OvercompleteICA(2, random_state=0).fit(X).mixing_) < 6


@pytest.mark.parametrize("refine", [True, False])
@quick(4)
@given(seeds)
def test_a_few_loud_rows_change_little(refine, seed):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (4000, 4)) @ SLANTED.T
    X[rng.choice(4000, 3)] = unit(rng.standard_normal((4, 3))).T * 10 ** rng.uniform(1.2, 5, (3, 1))
    assert degrees(SLANTED, OvercompleteICA(4, refine=refine, random_state=0).fit(X).mixing_) < 5


def test_a_rare_source_is_no_outlier():
    rng = np.random.default_rng(0)
    sources = rng.uniform(-1, 1, (10_000, 4))
    sources[:, 0] = 30 * rng.standard_normal(10_000) * (rng.random(10_000) < 0.01)
    found = OvercompleteICA(random_state=0).fit_transform(sources @ SLANTED.T)
    assert found.shape[1] == 4 and worst_correlation(sources, found) > 0.99


@pytest.mark.parametrize("sensors", [3, 7])
def test_sources_that_pause_together_are_counted_once_and_survive_a_surplus(sensors):
    rng = np.random.default_rng(0)
    sources, mixing = talkers(rng, 20_000, 3), np.linalg.qr(rng.standard_normal((sensors, 3)))[0]
    X = sources @ SLANTED[:3, :3] @ mixing.T + 0.05 * rng.standard_normal((20_000, sensors))
    assert OvercompleteICA(random_state=0).fit(X).n_components_ == 3
    with pytest.warns(PolyadWarning, match="fewer components"):
        found = OvercompleteICA(sensors + 1, random_state=0).fit_transform(X)
    assert worst_correlation(sources, found) > 0.98


@quick(5)
@given(seeds)
def test_all_sources_of_a_short_recording_are_counted(seed):
    X = np.random.default_rng(seed).laplace(size=(500, 4)) @ SLANTED
    assert OvercompleteICA(random_state=0).fit(X).n_components_ == 4


def test_under_noise_the_sources_are_the_best_linear_estimate(tmp_path):
    rng = np.random.default_rng(0)
    sources = rng.laplace(size=(20_000, 4))
    X = sources @ SLANTED.T + 0.7 * rng.standard_normal((20_000, 4))
    save(OvercompleteICA(4, random_state=0).fit(X), tmp_path / "model.npz")
    best = worst_correlation(sources, X @ np.linalg.lstsq(X, sources)[0])
    assert worst_correlation(sources, load(tmp_path / "model.npz").transform(X)) > best - 0.01


def test_three_sparse_sources_on_two_sensors_are_counted_and_certified():
    rng, angles = np.random.default_rng(0), np.array([0.3, 0.8, 1.3])
    mixing = np.array([np.cos(angles), np.sin(angles)])
    X = (np.exp(1.5 * rng.standard_normal((8000, 3))) * rng.standard_normal((8000, 3))) @ mixing.T
    model = OvercompleteICA(random_state=0).fit(X)
    assert model.n_components_ == 3 and degrees(mixing, model.mixing_) < 2
    assert model.certificate_.interpretable_components == (0, 1, 2)
    assert validate(model, X, random_state=0).components.replicates.all()


def test_sources_go_there_and_back_on_a_device():
    xp = pytest.importorskip("array_api_strict")
    X = make_sources(2000, 3, 3, random_state=0)[0]
    placed = xp.asarray(X, device=xp.Device("device1"))
    model = OvercompleteICA(3, random_state=0).fit(placed)
    back = model.inverse_transform(model.transform(placed))
    assert back.device == placed.device and float(xp.max(xp.abs(back - placed))) < 1e-8


def textured(rng, noise):
    """Rows of a smooth process that no few atoms fit. A fifth of them are nearly flat."""
    clean = np.cumsum(rng.laplace(size=(6000, 25)), axis=1) * rng.uniform(0, 1, (6000, 1)) ** 2
    clean -= clean.mean(axis=1, keepdims=True)
    return clean, clean + noise * rng.standard_normal(clean.shape)


def test_texture_is_not_taken_for_noise():
    clean, X = textured(np.random.default_rng(0), 0.2)
    model = SparseCoding(40, random_state=0).fit(X)
    assert model.noise_variance_ == pytest.approx(0.04, rel=0.2)
    codes = model.transform(X)
    assert np.mean((model.inverse_transform(codes) - clean) ** 2) < 0.05
    assert model.activity_.sum() == pytest.approx((codes != 0).sum(axis=1).mean(), rel=0.1)


def test_a_known_noise_and_sparsity_are_honoured(tmp_path):
    X = textured(np.random.default_rng(0), 0.2)[1]
    model = SparseCoding(30, noise_variance=0.01, max_atoms=3, random_state=0).fit(X)
    save(model, tmp_path / "model.npz")
    codes = load(tmp_path / "model.npz").transform(X)
    assert model.noise_variance_ == 0.01 and (codes != 0).sum(axis=1).max() == 3
    np.testing.assert_array_equal(codes, model.transform(X))
    assert not model.set_params(noise_variance=1e4).transform(X).any()


@pytest.mark.parametrize(
    "option", [{"noise_variance": -1}, {"noise_variance": "auto"}, {"max_atoms": 0}]
)
def test_a_bad_noise_or_sparsity_is_refused(option):
    with pytest.raises((ValueError, TypeError), match=next(iter(option))):
        SparseCoding(3, **option).fit(CODED[:100])


@quick(10)
@given(seeds)
def test_a_code_leaves_what_it_says_and_no_more_than_is_allowed(seed):
    rng = np.random.default_rng(seed)
    atoms, X = unit(rng.standard_normal((8, 20))).T, rng.standard_normal((30, 8))
    codes = sparse_codes(X, atoms, 3.0, enough=0.5)
    left = np.sum((X - codes.dense(20) @ atoms) ** 2, axis=1)
    np.testing.assert_allclose(codes.left, left, atol=1e-8)
    assert left.max() < 0.501 and np.array_equal(codes.counts, (codes.dense(20) != 0).sum(axis=1))


def test_the_command_line_takes_the_noise_and_the_sparsity(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("rows.npy", CODED[:2000])
    run("fit sparse-coding rows.npy -k 20 --noise-variance 1e-3 --max-atoms 4 -o atoms.npz")
    model = load("atoms.npz")
    assert (model.noise_variance_, model.max_atoms) == (1e-3, 4)
