import tracemalloc

import array_api_strict
import numpy as np
import pytest
import tensorly
from helpers import assert_same_model, full, gaussian_factors, quick, seeds, worst_cosine
from hypothesis import given
from hypothesis import strategies as st

import polyad
from polyad import PolyadWarning, decompose, solvers
from polyad.datasets import make_tensor


@pytest.mark.parametrize(
    ("shape", "rank", "kind"),
    [
        ((50, 60, 40), 8, {"noise": 0.05}),
        ((30, 30, 30), 10, {"correlation": 0.9, "noise": 1e-3}),
        ((20, 20, 20), 50, {"spread": 100, "noise": 1e-4}),
        ((20, 20, 20), 40, {"correlation": 0.5, "spread": 10, "noise": 1e-4}),
        ((20, 20, 20), 95, {}),
        ((300, 8, 8), 25, {"noise": 1e-3}),
        ((6, 6, 6, 6), 35, {}),
        ((4, 3, 4, 3, 4), 9, {"noise": 1e-3}),
        ((12, 12, 12), 19, {"symmetric": True}),
        ((30, 30, 30), 6, {"symmetric": True, "noise": 0.02}),
        ((5,) * 5, 14, {"symmetric": True}),
        ((30, 30, 30), 6, {"missing": 0.85, "noise": 0.01}),
        ((10, 10, 10), 14, {"missing": 0.2}),
        ((10, 10, 10), 4, {"missing": 0.4, "symmetric": True}),
        ((30, 30, 30), 10, {"nonnegative": True, "noise": 0.01}),
        ((15, 15, 15), 5, {"nonnegative": True, "missing": 0.5, "noise": 0.01}),
        ((10, 10, 10), 5, {"nonnegative": True, "symmetric": True}),
    ],
)
def test_the_default_recovers_planted_components(shape, rank, kind):
    tensor, truth = make_tensor(shape, rank, random_state=1, **kind)
    options = {name: kind[name] for name in ("symmetric", "nonnegative") if name in kind}
    result = decompose(tensor, rank, random_state=2, **options)
    assert result.status == "converged"
    assert worst_cosine(truth.factors, result.cp.factors) > 0.99
    error = np.sqrt(np.nansum((tensor - full(*result.cp)) ** 2) / np.nansum(tensor**2))
    assert result.relative_error == pytest.approx(error, rel=1e-6, abs=1e-12)
    assert error < max(1.01 * kind.get("noise", 0), 1e-11)
    assert "nonnegative" not in kind or min(f.min() for f in result.cp.factors) >= 0


def test_even_symmetric_terms_keep_negative_weights():
    factor = gaussian_factors([8], 20)[0]
    weights = np.linspace(3, 1, 20) * (-1.0) ** np.arange(20)
    result = decompose(full(weights, [factor] * 4), 20, symmetric=True, random_state=0)
    np.testing.assert_allclose(result.cp.weights, weights)
    assert all(np.array_equal(f, result.cp.factors[0]) for f in result.cp.factors)


@quick(15)
@given(seeds, st.permutations(range(3)), st.integers(-200, 200))
def test_the_result_follows_scale_order_of_modes_and_relabelling(seed, modes, exponent):
    tensor, _ = make_tensor((5, 6, 7), 3, noise=0.01, spread=2, random_state=seed)
    rows = np.random.default_rng(seed).permutation(5)
    plain = decompose(tensor, 3, random_state=0)
    moved = decompose(tensor[rows].transpose(modes) * 10.0**exponent, 3, random_state=1)
    back = full(moved.cp.weights / 10.0**exponent, moved.cp.factors).transpose(np.argsort(modes))
    np.testing.assert_allclose(back, full(*plain.cp)[rows], atol=1e-6)


@pytest.mark.parametrize("noise", [0, 0.05])
def test_two_seeds_return_the_same_arrays(noise):
    tensor, _ = make_tensor((20, 9, 30), 6, noise=noise, random_state=0)
    first, second = (decompose(tensor, 6, random_state=seed).cp for seed in (1, 2))
    assert_same_model(first, second, 1e-6)


def test_a_seed_fixes_the_result_and_leaves_the_global_state_alone():
    tensor = np.random.default_rng(0).random((6, 6, 6))
    before = np.random.get_state()[1].copy()  # noqa: NPY002
    first, second = (decompose(tensor, 2, random_state=3).cp for _ in range(2))
    assert_same_model(first, second, 0)
    assert np.array_equal(np.random.get_state()[1], before)  # noqa: NPY002


def test_the_data_seed_gives_no_head_start():
    tensor, _ = make_tensor((10, 10, 10), 12, random_state=7)
    with pytest.warns(PolyadWarning):
        result = decompose(tensor, 12, solver=solvers.ALS(max_iter=1), random_state=7)
    assert result.relative_error > 0.1


@pytest.mark.parametrize("solver", ["auto", "gauss_newton", "als"])
@pytest.mark.parametrize("fixed", [(0,), (2,), (0, -1)])
def test_fixed_modes_keep_their_directions(solver, fixed):
    tensor, truth = make_tensor((5, 6, 7), 3, noise=0.05, spread=4, random_state=0)
    guess = gaussian_factors(tensor.shape, 3, seed=5)
    for mode in fixed:
        guess[mode] = 2 * truth.factors[mode]
    cp = decompose(tensor, 3, solver=solver, init=(None, guess), fixed_modes=fixed).cp
    for mode in fixed:
        np.testing.assert_allclose(cp.factors[mode], truth.factors[mode], atol=1e-12)
    assert worst_cosine(truth.factors, cp.factors) > 0.95


def test_with_every_mode_fixed_the_weights_are_fitted():
    tensor, truth = make_tensor((5, 6, 7), 3, spread=4, random_state=0)
    cp = decompose(tensor, 3, init=(None, truth.factors), fixed_modes=range(3)).cp
    assert_same_model(cp, truth)


def test_chosen_modes_alone_are_nonnegative():
    factors = gaussian_factors((8, 9, 10), 4)
    factors[0], factors[2] = np.abs(factors[0]), np.abs(factors[2])
    noisy = full(np.ones(4), factors) + 0.005 * np.random.default_rng(1).standard_normal((8, 9, 10))
    cp = decompose(noisy, 4, nonnegative=(0, 2), random_state=0).cp
    assert [f.min() >= 0 for f in cp.factors] == [True, False, True]
    assert worst_cosine(factors, cp.factors) > 0.99


@pytest.mark.parametrize("solver", ["auto", "als"])
def test_a_nonnegative_fit_meets_the_optimality_conditions(solver):
    tensor = np.random.default_rng(0).exponential(size=(7, 8, 9)) ** 2
    weights, (a, b, c) = decompose(tensor, 4, solver=solver, nonnegative=True, random_state=0).cp
    gradient = np.einsum("ijk,jr,kr->ir", full(weights, [a, b, c]) - tensor, b, c)
    assert (a < 1e-9).any()
    assert gradient.min() > -2e-3
    assert np.abs(gradient[a > 1e-9]).max() < 2e-3


@pytest.mark.parametrize("seed", range(6))
def test_a_spare_term_goes_to_the_noise_and_splits_no_true_one(seed):
    rng = np.random.default_rng(seed)
    factors = [rng.gamma(2, size=(n, 2)) for n in (50, 10, 8)]
    tensor = full(np.ones(2), factors) + 0.1 * rng.standard_normal((50, 10, 8))
    weights = decompose(tensor, 3, random_state=0).cp.weights
    assert weights[2] < 0.01 * weights[1]


def test_a_bound_gives_a_degenerate_problem_a_best_fit():
    tensor = np.zeros((2, 2, 2))
    tensor[0, 0, 1] = tensor[0, 1, 0] = tensor[1, 0, 0] = 1e9
    loose, tight = (decompose(tensor, 2, bound=rho, random_state=0) for rho in (2e3, 1.5e3))
    np.testing.assert_allclose(loose.cp.weights, 8e9)
    assert (loose.status, tight.status) == ("converged", "converged")
    assert loose.relative_error < tight.relative_error < 0.05


@pytest.mark.parametrize("solver", ["auto", "als", "gauss_newton", "rank1"])
def test_a_time_limit_returns_the_fit_so_far(solver):
    tensor, _ = make_tensor((20, 20, 20), 60, random_state=0)
    with pytest.warns(PolyadWarning, match="max_time"):
        result = decompose(tensor, 60, solver=solver, max_time=1e-6, random_state=0)
    assert (result.status, result.cp.rank) == ("time_limit", 60)
    error = np.linalg.norm(tensor - full(*result.cp)) / np.linalg.norm(tensor)
    assert result.relative_error == pytest.approx(error)


def test_an_iteration_limit_is_reported():
    tensor, _ = make_tensor((10, 10, 10), 12, random_state=0)
    with pytest.warns(PolyadWarning, match="init"):
        result = decompose(tensor, 12, solver=solvers.ALS(max_iter=3), random_state=0)
    assert result.status == "iteration_limit"
    assert decompose(tensor, 12, init=result.cp).relative_error < 1e-12


def test_output_appears_only_when_asked_for(capsys):
    tensor, _ = make_tensor((5, 6, 7), 3, random_state=0)
    decompose(tensor, 3)
    assert capsys.readouterr() == ("", "")
    result = decompose(tensor, 3, progress=True)
    out, err = capsys.readouterr()
    assert not out
    assert all(stage.name in err for stage in result.stages)
    assert "Uniqueness: unique" in str(result)


def strict(array):
    return array_api_strict.asarray(array, device=array_api_strict.Device("device1"))


def on_torch(array):
    return pytest.importorskip("torch").asarray(array)


@pytest.mark.parametrize("convert", [strict, on_torch])
@pytest.mark.parametrize(
    ("shape", "rank", "kind", "options"),
    [
        ((30, 20, 25), 3, {"noise": 0.01}, {}),
        ((8, 8, 8), 15, {"spread": 30}, {}),
        ((6, 7), 1, {}, {}),
        ((6, 7, 8), 3, {}, {"solver": "als"}),
        ((6, 7, 8), 3, {}, {"solver": "jennrich"}),
        ((6, 7, 8), 3, {}, {"solver": "rank1"}),
        ((6, 7, 8), 3, {}, {"bound": 2.0}),
        ((6, 7, 8), 3, {"missing": 0.2}, {}),
        ((6, 7, 8), 3, {"nonnegative": True}, {"nonnegative": True}),
        ((5,) * 4, 7, {"symmetric": True}, {"symmetric": True}),
        ((5,) * 3, 4, {"symmetric": True}, {"solver": "power"}),
    ],
)
def test_other_array_libraries_get_their_own_arrays_back(convert, shape, rank, kind, options):
    tensor, truth = make_tensor(shape, rank, random_state=0, **kind)
    data = convert(tensor.astype(np.float32))
    result = decompose(data, rank, random_state=0, **options)
    for array in (result.cp.weights, *result.cp.factors):
        assert (type(array), array.dtype, array.device) == (type(data), data.dtype, data.device)
    assert polyad.match(truth, result.cp).scores.min() > 0.999


@pytest.mark.parametrize(("dtype", "layout"), [("f8", "C"), ("f4", "C"), ("f8", "F")])
def test_a_large_tensor_is_never_copied(dtype, layout):
    tensor, truth = make_tensor((200, 180, 190), 5, noise=0.05, random_state=0)
    tensor = tensor.astype(dtype, order=layout)
    tracemalloc.start()
    result = decompose(tensor, 5, random_state=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.5 * tensor.nbytes
    assert (result.status, result.cp.weights.dtype) == ("converged", dtype)
    assert worst_cosine(truth.factors, result.cp.factors) > 0.9999


def test_tensorly_and_pyttb_take_the_result_and_give_input():
    tensor, _ = make_tensor((5, 6, 7), 3, spread=3, random_state=0)
    cp = decompose(tensor, 3, random_state=0).cp
    np.testing.assert_allclose(tensorly.cp_to_tensor(cp), tensor, atol=1e-12)
    model = cp.to_pyttb()
    np.testing.assert_allclose(model.full().data, tensor, atol=1e-12)
    for given_as in (
        model,
        model.full(),
        model.full().to_sptensor(),
        tensorly.cp_tensor.CPTensor(cp),
    ):
        assert_same_model(decompose(given_as, 3, random_state=0).cp, cp)


def test_a_model_with_split_terms_is_shortened_without_being_formed():
    factors = gaussian_factors((3000, 2000, 4000), 5)
    split = polyad.CP(np.arange(1.0, 11), [np.hstack([f, f]) for f in factors])
    np.testing.assert_allclose(decompose(split, 5, random_state=0).cp.weights, [15, 13, 11, 9, 7])
