"""Constraints, partial symmetry, complex tensors, and lists of observed entries."""

import itertools
import tracemalloc

import numpy as np
import pytest
import scipy.sparse
import xarray
from helpers import assert_same_model, full, gaussian_factors, quick, seeds, unit, worst_cosine
from hypothesis import given
from scipy.optimize import isotonic_regression

import polyad
from polyad import PolyadWarning, decompose
from polyad.datasets import make_tensor
from polyad.solvers.constraints import Unimodal


def fit(tensor, rank=3, **options):
    return decompose(tensor, rank, random_state=0, **options)


def noisy(tensor, share, seed=0):
    return tensor + share * tensor.std() * np.random.default_rng(seed).standard_normal(tensor.shape)


def has_one_peak(column):
    slopes = np.diff(column)
    return (slopes[: column.argmax()] >= 0).all() and (slopes[column.argmax() :] <= 0).all()


@quick(20)
@given(seeds)
def test_the_unimodal_projection_is_the_best_over_every_peak(seed):
    values = np.random.default_rng(seed).standard_normal(9) + 0.5

    def peaked_at(cut):
        rising = isotonic_regression(values[:cut]).x if cut else []
        falling = isotonic_regression(values[cut:], increasing=False).x if cut < 9 else []
        return np.maximum(np.r_[rising, falling], 0)

    best = min(map(peaked_at, range(10)), key=lambda column: np.linalg.norm(column - values))
    np.testing.assert_allclose(Unimodal().project_factor(values[:, None])[:, 0], best, atol=1e-9)


@pytest.mark.parametrize("options", [{}, {"solver": "als"}, {"loss": "huber"}, {"gaps": 0.3}])
def test_unimodal_profiles_have_one_peak(options):
    rng, options = np.random.default_rng(0), dict(options)
    peaks = np.exp(-(((np.arange(40)[:, None] - [12, 20, 27]) / 6) ** 2))
    factors = [rng.exponential(size=(10, 3)), peaks, rng.exponential(size=(12, 3))]
    tensor = noisy(full(np.ones(3), factors), 0.2)
    tensor[rng.random(tensor.shape) < options.pop("gaps", 0)] = np.nan
    data = xarray.DataArray(tensor, dims=("sample", "time", "mass"))
    cp = fit(data, nonnegative=True, constraints={"time": "unimodal"}, **options).cp
    assert all(map(has_one_peak, cp.factors[1].T))
    assert worst_cosine(factors, cp.factors) > 0.98


def test_simplex_columns_sum_to_one_and_fit_as_nonnegative_ones_do():
    factors = gaussian_factors((8, 9, 10), 3)
    factors[1] = np.abs(factors[1])
    tensor = noisy(full(np.arange(1.0, 4), factors), 0.1)
    cp = fit(tensor, constraints={1: "simplex"}).cp
    np.testing.assert_allclose(cp.factors[1].sum(axis=0), 1)
    assert cp.factors[1].min() >= 0
    np.testing.assert_allclose(full(*cp), full(*fit(tensor, nonnegative=[1]).cp), atol=1e-12)


@pytest.mark.parametrize(
    ("shape", "rank", "groups", "options"),
    [
        ((8, 8, 6), 10, [(0, 1)], {}),
        ((30, 5, 30), 3, [(0, -1)], {}),
        ((8, 8, 6), 3, [(0, 1)], {"gaps": True}),
        ((8, 8, 6), 3, [(0, 1)], {"nonnegative": [2]}),
        ((8, 8, 6), 3, [(0, 1)], {"nonnegative": True}),
        ((8, 8, 6), 3, [(0, 1)], {"loss": "huber"}),
        ((5, 5, 6, 6), 4, [(0, 1), (2, 3)], {}),
        ((5, 5, 5, 4), 4, [(0, 1, 2)], {}),
    ],
)
def test_groups_of_modes_share_a_factor(shape, rank, groups, options):
    factors, options = gaussian_factors(shape, rank), dict(options)
    for mode in range(3) if options.get("nonnegative") is True else options.get("nonnegative", ()):
        factors[mode] = np.abs(factors[mode])
    for group in groups:
        for mode in group:
            factors[mode] = factors[group[0]]
    weights = np.linspace(2, 1, rank) * (1 if len(groups) == 1 else (-1) ** np.arange(rank))
    tensor = full(weights, factors)
    mask = ~np.eye(8, dtype=bool)[..., None].repeat(6, 2) if options.pop("gaps", 0) else None
    cp = fit(tensor, rank, symmetric=groups, mask=mask, **options).cp
    np.testing.assert_allclose(cp.weights, weights, rtol=1e-5)
    assert worst_cosine(factors, cp.factors) > 0.9999
    assert all(np.array_equal(cp.factors[g[0]], cp.factors[j]) for g in groups for j in g)


def complex_factors(shape, rank, seed=0):
    rng = np.random.default_rng(seed)
    return [unit(rng.standard_normal((n, rank, 2)) @ [1, 1j]) for n in shape]


@pytest.mark.parametrize(
    ("shape", "rank", "options"),
    [
        ((6, 6, 7), 9, {}),
        ((30, 20, 25), 3, {}),
        ((4, 4, 4, 4), 6, {}),
        ((6, 7, 8), 3, {"solver": "als"}),
        ((6, 7, 8), 3, {"solver": "jennrich"}),
        ((6, 7, 8), 3, {"ridge": 1e-9}),
        ((6, 7, 8), 3, {"mask": np.random.default_rng(0).random((6, 7, 8)) < 0.7}),
        ((6, 7, 8), 3, {"weights": np.arange(1, 9)}),
    ],
)
def test_complex_tensors_give_complex_factors_and_real_weights(shape, rank, options):
    truth = polyad.CP(np.linspace(2, 1, rank), complex_factors(shape, rank))
    cp = fit(full(*truth), rank, **options).cp
    assert (cp.weights.dtype, cp.factors[0].dtype) == (float, complex)
    np.testing.assert_allclose(cp.weights, truth.weights, rtol=1e-4)
    found = polyad.match(truth, cp)
    for mode, factor in enumerate(cp.factors):
        turned = factor[:, found.permutation] * found.signs[mode]
        np.testing.assert_allclose(turned, truth.factors[mode], atol=1e-4)


def test_complex_results_are_canonical_keep_their_precision_and_are_saved(tmp_path):
    tensor = noisy(full(np.arange(1.0, 4), complex_factors((6, 7, 8), 3)), 0.05)
    result = fit(tensor)
    assert_same_model(result.cp, decompose(tensor, 3, random_state=1).cp, 1e-5)
    assert_same_model(result.cp, fit(scipy.sparse.coo_array(tensor)).cp, 1e-5)
    assert_same_model(result.cp, fit(tensor, init=result.cp).cp, 1e-5)
    single = fit(tensor.astype("c8")).cp
    assert (single.weights.dtype, single.factors[0].dtype) == ("f4", "c8")
    polyad.save(result, tmp_path / "model.npz")
    assert_same_model(polyad.load(tmp_path / "model.npz").cp, result.cp, 0)
    matrix = tensor[..., 0]
    np.testing.assert_allclose(fit(matrix, 2).cp.weights, np.linalg.svd(matrix)[1][:2])


def test_at_gives_entries_without_forming_the_tensor():
    cp = polyad.CP(np.arange(1.0, 4), gaussian_factors((4, 5, 6), 3))
    rows = np.array([[0], [3], [-1]])
    np.testing.assert_allclose(cp.at(rows, 2, [1, 5]), full(*cp)[rows, 2, [1, 5]])
    with pytest.raises(IndexError, match="index 5 is outside mode 1"):
        cp.at(0, 5, 0)
    with pytest.raises(TypeError, match="3 modes"):
        cp.at(0, 0)


def listed(side, rank, count, seed=0):
    rng = np.random.default_rng(seed)
    truth = polyad.CP(np.ones(rank), [rng.standard_normal((side, rank)) for _ in range(3)])
    coords = np.unravel_index(np.unique(rng.integers(side**3, size=count)), truth.shape)
    values = entries_at(truth, coords) + 0.05 * rng.standard_normal(len(coords[0]))
    return scipy.sparse.coo_array((values, coords), truth.shape), truth


def entries_at(cp, coords):
    return np.prod(
        [factor[index] for factor, index in zip(cp.factors, coords, strict=True)], 0
    ).sum(1)


def test_completion_takes_memory_in_proportion_to_the_listed_entries():
    tensor, truth = listed(300, 2, 30_000)
    fit(listed(20, 1, 500)[0], 1, absent="missing")  # loads the compiled loops
    tracemalloc.start()
    result = fit(tensor, 2, absent="missing")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 500 * tensor.nnz < 300**3
    unseen = np.random.default_rng(1).integers(300, size=(3, 1000))
    assert np.std(result.cp.at(*unseen) - entries_at(truth, unseen)) < 0.05


def test_a_list_and_an_array_with_gaps_give_one_fit():
    tensor, _ = listed(70, 2, 8000)
    tensor.data[:500] = 0  # a zero that is listed was observed
    array = np.full(tensor.shape, np.nan)
    array[tensor.coords] = tensor.data
    from_list = fit(tensor, 2, absent="missing")
    assert_same_model(from_list.cp, fit(array, 2).cp, 1e-9)
    residual = from_list.cp.at(*tensor.coords) - tensor.data
    assert from_list.loss == pytest.approx(np.mean(residual**2))


def test_repeats_and_unseen_slices_of_a_list_are_named():
    tensor, _ = make_tensor((6, 5, 4), 1, random_state=0)
    coords = np.array([*itertools.product(range(5), range(5), range(4)), (0, 0, 0)]).T
    data = scipy.sparse.coo_array((tensor[tuple(coords)], tuple(coords)), tensor.shape)
    with pytest.warns(PolyadWarning) as caught:
        result = fit(data, 1, absent="missing")
    assert "repeat" in str(caught[0].message) and "Slice 5 of mode 0" in str(caught[-1].message)
    assert np.isnan(result.cp.at(5, 0, 0))


CUBE = make_tensor((5, 5, 4), 2, random_state=0)[0]


@pytest.mark.parametrize(
    ("tensor", "options", "message"),
    [
        (
            CUBE,
            {"symmetric": [(0, 2)]},
            r"modes \(0, 2\), but its modes differ in length: \(5, 4\)",
        ),
        (CUBE, {"symmetric": [(0, 1)]}, "changes it by about"),
        (CUBE, {"symmetric": (0, 1)}, r"such as \[\(0, 1\)\]"),
        (CUBE, {"symmetric": [(0, 1), (1, 2)]}, "none in two"),
        (CUBE, {"symmetric": [(0, 3)]}, "order 3"),
        (np.ones((3, 3, 2)), {"symmetric": [(0, 1)], "nonnegative": [0]}, "only some"),
        (np.ones((3, 3, 2)), {"symmetric": [(0, 1)], "sample_mode": 0}, "sample_mode"),
        (CUBE, {"constraints": {1: "wavy"}}, "'unimodal'"),
        (CUBE, {"constraints": "unimodal"}, "must map modes"),
        (CUBE, {"constraints": {"time": "unimodal"}}, "'time', which the tensor lacks"),
        (CUBE, {"constraints": {1: "unimodal"}, "solver": "gauss_newton"}, "support unimodal"),
        (CUBE * 1j, {"nonnegative": True}, "complex"),
        (CUBE * 1j, {"solver": "rank1"}, "'rank1' does not support complex"),
        (CUBE, {"init": (None, complex_factors(CUBE.shape, 3))}, "init is complex"),
    ],
)
def test_a_structure_that_cannot_hold_is_refused(tensor, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fit(tensor, **options)
