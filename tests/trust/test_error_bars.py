"""Error bars must hold where the model is not exactly right, or say that they do not."""

import dask.array as da
import numpy as np
import pytest
import scipy.sparse
import xarray as xr
from helpers import full, gaussian_factors, quick, seeds, unit
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment

import polyad
from polyad import certify, decompose
from polyad.datasets import make_tensor

SHAPE, RANK = (60, 9, 7), 2
LOADINGS = [np.random.default_rng(n).gamma(1, size=(n, RANK)) for n in SHAPE[1:]]

NOISES = {
    "correlated": lambda clean, rng: clean + 0.2 * rng.standard_normal(clean.shape).cumsum(1),
    "counts": lambda clean, rng: 1.0 * rng.poisson(3 * clean),
    "one noisy slice": lambda clean, rng: (
        clean + rng.normal(0, 0.1, clean.shape) * np.r_[4, np.ones(6)]
    ),
    "a term too many": lambda clean, rng: (
        clean
        + rng.normal(0, 0.05, clean.shape)
        + full([0.1], [rng.standard_normal((len(clean), 1)), np.ones((9, 1)), np.eye(7)[:, :1]])
    ),
}


def draw(rng, count=SHAPE[0]):
    return full(np.ones(RANK), [rng.gamma(2, size=(count, RANK)), *LOADINGS])


def misses(truth, result, modes=(1, 2)):
    """Return each fitted column's distance from the true one, in radii."""
    fitted = [unit(result.cp.factors[mode]) for mode in modes]
    cosines = np.abs([b.conj().T @ unit(a) for a, b in zip(truth, fitted, strict=True)])
    rows, partners = linear_sum_assignment(cosines.prod(axis=0), maximize=True)
    radii = np.array(result.certificate.error_bars.factors)[list(modes)]
    return np.sqrt(np.maximum(2 - 2 * cosines[:, rows, partners], 0)) / radii


@pytest.mark.parametrize("kind", NOISES)
def test_a_residual_that_is_not_noise_voids_the_bars_and_names_the_remedy(kind):
    rng = np.random.default_rng(0)
    result = decompose(NOISES[kind](draw(rng), rng), RANK, random_state=0)
    assert not result.certificate.error_bars.reliable.any()
    assert result.certificate.error_model == "independent noise"
    assert str(result).startswith("Interpret:  no component is confirmed")
    assert "sample_mode" in str(result)


@quick(30)
@given(
    seeds,
    st.sampled_from([((6, 7, 8), 4), ((10, 10, 10), 15), ((3, 4, 300), 3), ((4, 4, 4, 4), 3)]),
    st.sampled_from([0, 0.2]),
)
def test_independent_noise_passes_however_much_of_it_the_fit_absorbs(seed, size, missing):
    tensor, truth = make_tensor(*size, noise=1e-4, missing=missing, random_state=seed)
    assert "residual" not in decompose(tensor, size[1], init=truth)._noise.caveat


@pytest.mark.parametrize("kind", ["correlated", "counts"])
def test_bars_from_samples_cover_the_fit_to_the_population(kind):
    rng = np.random.default_rng(0)
    population = decompose(NOISES[kind](draw(rng, 20_000), rng), RANK, random_state=0).cp
    found = []
    for seed in range(15):
        result = decompose(NOISES[kind](draw(rng), rng), RANK, sample_mode=0, random_state=seed)
        assert result.certificate.interpretable_components == (0, 1)
        found.append(misses(population.factors[1:], result))
    assert result.certificate.error_model == "samples"
    assert np.mean(np.array(found) <= 1) >= 0.88
    assert np.median(found) > 0.35


def _symmetric_slices(rng):
    factors = [rng.gamma(2, size=(60, RANK)), LOADINGS[0], LOADINGS[0]]
    noise = rng.normal(0, 0.3, (60, 9, 9))
    return full(np.ones(RANK), factors) + noise + noise.transpose(0, 2, 1)


def _noisy(rng):
    return draw(rng) + rng.normal(0, 0.3, SHAPE)


def _listed(rng):
    return scipy.sparse.coo_array(_noisy(rng) * (rng.random(SHAPE) < 0.6))


DEVIATIONS = np.geomspace(0.03, 3, SHAPE[2])
PHASES = np.exp(1j * np.arange(9))[:, None]
KINDS = {
    "nonnegative": (_noisy, {"nonnegative": True}),
    "simplex": (_noisy, {"constraints": {1: "simplex"}}),
    "gaps": (lambda rng: np.where(rng.random(SHAPE) < 0.3, np.nan, _noisy(rng)), {}),
    "listed": (_listed, {"absent": "missing"}),
    "weights": (
        lambda rng: draw(rng) + DEVIATIONS * rng.standard_normal(SHAPE),
        {"weights": 5 / DEVIATIONS**2},
    ),
    "complex": (lambda rng: (_noisy(rng) + 0.3j * rng.standard_normal(SHAPE)) * PHASES, {}),
    "partly symmetric": (_symmetric_slices, {"symmetric": [(1, 2)]}),
}
NEED_SAMPLES = {
    "poisson": (lambda rng: 1.0 * rng.poisson(draw(rng)), {"loss": "poisson"}),
    "sparse": (lambda rng: scipy.sparse.coo_array(rng.poisson(draw(rng))), {}),
    "huber": (lambda rng: _noisy(rng) + 30 * (rng.random(SHAPE) < 0.02), {"loss": "huber"}),
}


def truth_of(kind):
    first = LOADINGS[0] * (PHASES if kind == "complex" else 1)
    return [first, first if kind == "partly symmetric" else LOADINGS[1]]


@pytest.mark.parametrize("sample_mode", [None, 0])
@pytest.mark.parametrize("kind", KINDS | NEED_SAMPLES)
def test_every_kind_of_fit_has_true_bars_or_says_that_it_has_none(kind, sample_mode, tmp_path):
    make, options = (KINDS | NEED_SAMPLES)[kind]
    tensor = make(np.random.default_rng(1))
    result = decompose(tensor, RANK, sample_mode=sample_mode, random_state=0, **options)
    if sample_mode is None and kind in NEED_SAMPLES:
        assert result.certificate.error_bars is None
        assert "give sample_mode" in result.certificate.notes[-1]
        return
    assert result.certificate.interpretable_components == (0, 1)
    assert 0.25 < misses(truth_of(kind), result).max() < 1.5
    polyad.save(result, tmp_path / "result.npz")
    assert str(polyad.load(tmp_path / "result.npz")) == str(result)


@pytest.mark.parametrize("spoiled", [False, True])
def test_the_residual_of_listed_entries_is_tested_too(spoiled):
    rng, factors = np.random.default_rng(0), gaussian_factors((80, 80, 80), 2)
    tensor = full([700.0, 500], factors) + rng.normal(0, 0.1, (80, 80, 1 if spoiled else 80))
    listed = scipy.sparse.coo_array(tensor * (rng.random(tensor.shape) < 0.03))
    result = decompose(listed, 2, absent="missing", init=([700.0, 500], factors))
    assert bool(result.certificate.caveat) == spoiled
    assert spoiled or 0.7 < misses(factors, result, range(3)).max() < 1.2


def test_bars_under_the_bernoulli_loss_cover_the_truth():
    rng = np.random.default_rng(0)
    factors = gaussian_factors((80, 16, 14), 2)
    answers = rng.logistic(size=(80, 16, 14)) < full([180.0, 120], factors)
    result = decompose(answers, 2, loss="bernoulli", sample_mode=0, random_state=0)
    assert result.certificate.interpretable_components == (0, 1)
    assert 0.3 < misses(factors, result, range(3)).max() < 1.5


def test_the_bars_depend_neither_on_units_nor_on_where_the_samples_are():
    tensor = _noisy(np.random.default_rng(0))
    moved = xr.DataArray(1e12 * tensor.transpose(1, 2, 0), dims=("x", "y", "bottle"))
    one = decompose(tensor, RANK, sample_mode=0, random_state=0).certificate.error_bars
    other = certify(decompose(moved, RANK), moved, sample_mode="bottle").error_bars
    np.testing.assert_allclose(np.roll(other.factors, 1, axis=0), one.factors, rtol=0.5)
    np.testing.assert_allclose(other.weights / 1e12, one.weights, rtol=0.5)


def test_a_dask_array_gets_the_bars_of_the_array():
    tensor = _noisy(np.random.default_rng(0))[:6]
    cp = decompose(tensor, RANK, random_state=0).cp
    one, other = (certify(cp, t, sample_mode=0).error_bars for t in (tensor, da.from_array(tensor)))
    np.testing.assert_allclose(other.factors, one.factors, rtol=0.01)


def test_a_component_that_one_sample_holds_is_unstable():
    rng = np.random.default_rng(0)
    tensor = _noisy(rng)
    tensor[7] += 3 * np.outer(rng.standard_normal(9), rng.standard_normal(7))
    certificate = decompose(tensor, 3, sample_mode=0, random_state=0).certificate
    assert certificate.unstable_components == (2,)


@pytest.mark.parametrize("sample_mode", [None, 0])
def test_of_two_equal_candidates_for_the_last_place_neither_is_trusted(sample_mode):
    rng = np.random.default_rng(0)
    factors = [np.linalg.qr(rng.standard_normal((n, 3)))[0] for n in (200, 8, 8)]
    tensor = full([5, 1, 0.995], factors) + rng.normal(0, 1e-3, (200, 8, 8))
    solver = polyad.solvers.Auto(budget=3)
    result = decompose(tensor, 2, sample_mode=sample_mode, solver=solver, random_state=0)
    assert result.certificate.unstable_components == (1,)
    assert "another optimum" in result.certificate.why_unstable[1]


def test_too_few_samples_or_too_little_time_give_no_bars():
    tensor = _noisy(np.random.default_rng(0))
    assert "4 samples or more" in str(decompose(tensor[:3], RANK, sample_mode=0).certificate)
    with pytest.warns(polyad.PolyadWarning, match="time limit"):
        hurried = decompose(tensor, RANK, sample_mode=0, max_time=1e-9)
    assert hurried.certificate.error_bars is None


def test_a_large_tensor_with_gaps_gets_bars_near_the_exact_ones():
    tensor, truth = make_tensor((40, 40, 40), 5, noise=0.05, missing=0.3, random_state=0)
    result = decompose(tensor, 5, init=truth)
    rough = certify(result, budget=0.003).error_bars
    np.testing.assert_allclose(rough.factors, result.certificate.error_bars.factors, rtol=0.1)


def test_showing_a_result_starts_no_costly_work():
    tensor, truth = make_tensor((20, 20, 20), 30, noise=0.01, random_state=0)
    result = decompose(tensor, 30, init=truth)
    assert "not checked yet" in result._repr_html_()
    assert "rank 30" in repr(result)
    assert "certificate" not in vars(result)


@pytest.mark.filterwarnings("ignore::polyad.PolyadWarning")
def test_spares_that_never_converge_leave_the_others_bars_reliable():
    restless = 0
    for seed in range(40):
        tensor, truth = polyad.datasets.make_tensor((60, 8, 5), 4, noise=0.1, random_state=seed)
        if polyad.decompose(tensor, 6, random_state=seed).status == "converged":
            continue
        result, restless = (
            polyad.decompose(tensor, 6, sample_mode=0, random_state=seed),
            restless + 1,
        )
        bars, (_, loadings, _) = result.certificate.error_bars, result.cp.factors
        cosines = np.abs(truth.factors[1].T @ loadings).max(axis=0)
        assert 1 <= bars.reliable.sum() <= 4
        assert np.all(np.sqrt(2 - 2 * cosines) <= 2 * bars.factors[1], where=bars.reliable)
        if restless == 2:
            break
    assert restless
