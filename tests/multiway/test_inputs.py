"""Ordinary tensors that are easy to get wrong."""

import tracemalloc
import warnings

import numpy as np
import pytest
import scipy.sparse
import sparse
import xarray
from helpers import assert_same_model, full, gaussian_factors, worst_cosine

import polyad
from polyad import PolyadWarning, decompose

FACTORS = gaussian_factors((5, 6, 7), 3)
T = full([3.0, 2.0, 1.0], FACTORS)
M = np.random.default_rng(1).random(T.shape) < 0.8
NOISE = np.random.default_rng(2).standard_normal(T.shape)


def fit(tensor, rank=3, **options):
    return decompose(tensor, rank, **{"random_state": 0} | options)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("tensor", "rank", "needed"),
    [
        (np.full((4, 5, 6), 2.0), 2, 1),
        (T, 5, 3),
        (T, 40, 3),
        (np.where(M, T, np.nan), 4, 3),
        (np.zeros((3, 4, 5)), 2, 0),
        (full(np.ones(13), gaussian_factors((10, 10, 10), 13)), 16, 13),
        (np.outer([1.0, 2], [3.0, 4, 5]), 2, 1),
    ],
)
def test_a_rank_that_is_too_high_leaves_zero_weights(tensor, rank, needed, seed):
    with pytest.warns(PolyadWarning, match="too high"):
        result = fit(tensor, rank, random_state=seed)
    assert (result.status, result.cp.rank) == ("converged", rank)
    assert np.count_nonzero(result.cp.weights) == needed
    assert np.nanmax(np.abs(full(*result.cp) - tensor)) < 1e-10
    assert result.certificate.non_unique_components == tuple(range(needed, rank))


@pytest.mark.parametrize("dtype", [np.int64, np.uint8, bool])
def test_integers_give_what_their_float_copy_does(dtype):
    data = np.round(255 * (T - T.min()) / np.ptp(T)).astype(dtype)
    assert_same_model(fit(data, 1).cp, fit(data.astype(float), 1).cp, 0)


@pytest.mark.parametrize(("dtype", "scale"), [("f8", 1e-200), ("f8", 1e200), ("f4", 1e20)])
def test_extreme_scales_change_only_the_weights(dtype, scale):
    result = fit((T * scale).astype(dtype))
    assert result.cp.weights.dtype == dtype
    assert_same_model(result.cp._replace(weights=result.cp.weights / scale), fit(T).cp, 1e-5)
    assert result.certificate.verdict == "unique"
    assert not result.certificate.unstable_components


def test_hidden_values_never_matter():
    plain = fit(np.where(M, T, np.nan))
    np.testing.assert_allclose(full(*plain.cp), T, atol=1e-10)
    for hidden in (-9999, np.inf):
        assert_same_model(fit(np.where(M, T, hidden), mask=M).cp, plain.cp, 0)
        assert_same_model(fit(np.ma.masked_array(np.where(M, T, hidden), ~M)).cp, plain.cp, 0)


def test_the_error_is_that_of_the_observed_entries():
    noisy = T + 0.01 * NOISE
    result = fit(noisy, mask=M.astype(int))
    error = np.linalg.norm((noisy - full(*result.cp))[M]) / np.linalg.norm(noisy[M])
    assert result.relative_error == pytest.approx(error)


def test_an_unobserved_slice_is_named_and_left_unknown():
    data = xarray.DataArray(np.where(M, T, np.nan), {"dose": list("abcdef")}, ("cell", "dose", "t"))
    data[:, 2] = np.nan
    with pytest.warns(PolyadWarning, match="'c' of dose was never observed"):
        result = fit(data)
    frame = result.to_dataframes()["dose"]
    assert frame.isna().all(axis=1).to_dict() == {name: name == "c" for name in "abcdef"}
    assert result.certificate.verdict == "not_unique"
    assert result.relative_error < 1e-12


@pytest.mark.parametrize(
    ("tensor", "options", "message"),
    [
        (np.where(M, T, np.inf), {}, "infinite"),
        (T.astype(str), {}, "real numbers"),
        (np.ones((3, 0, 2)), {}, "mode 1 is empty"),
        (np.ones(5), {}, "at least 2 dimensions"),
        (np.ones((1,) * 20), {}, "order 20"),
        (T * np.nan, {}, "no entry"),
        (T, {"mask": M[0]}, r"mask has shape \(6, 7\)"),
        (T, {"mask": 0.5 * M}, "only True"),
        *((T, {"rank": rank}, f"rank.*{rank}") for rank in (0, -1, 2.5, 2.0, True, "three", None)),
        (T, {"rank": 10**9}, "10,000"),
        (np.broadcast_to(1.0, (10**5,) * 3), {}, "GB of memory"),
        (scipy.sparse.coo_array((10**9,) * 3), {"rank": 100}, "GB of memory"),
        (T[:5, :5, :5], {"symmetric": True}, r"changes it by about \d"),
        (T, {"symmetric": True}, "differ in length"),
        (T, {"solver": "newton"}, "'gauss_newton'"),
        (T, {"fixed_modes": (0,)}, "needs init"),
        (T, {"fixed_modes": (3,), "init": (None, FACTORS)}, "order 3"),
        (T, {"init": (None, FACTORS), "rank": 2}, "init has shape"),
        (T, {"init": (None, FACTORS), "rank": "auto"}, "no init"),
        (T, {"nonnegative": "yes"}, "list modes"),
        (T, {"bound": 0}, "bound must be"),
        (T, {"max_time": -1}, "max_time must be"),
        (T, {"random_state": "x"}, "random_state"),
        (T, {"solver": "als", "bound": 2}, "'als' does not support bound"),
        (T, {"solver": "jennrich", "mask": M}, "'jennrich' does not support missing values"),
        (T, {"solver": "jennrich", "rank": 7}, "'jennrich' needs two modes"),
        (T, {"solver": "rank1", "nonnegative": True}, "'rank1' does not support nonnegative"),
        (sparse.COO.from_numpy(T, fill_value=1.0), {}, "filled with 0"),
        (sparse.COO.from_numpy(T), {"mask": M}, "mask needs a dense array"),
    ],
)
def test_bad_input_names_its_cause(tensor, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fit(tensor, **options)


@pytest.mark.parametrize("solver", ["auto", "gauss_newton", "als", "rank1"])
@pytest.mark.parametrize(("shape", "rank"), [((2, 2, 6), 5), ((5, 1, 7), 5), ((4, 6), 4)])
def test_thin_shapes_are_fitted_and_called_not_unique(solver, shape, rank):
    with warnings.catch_warnings(action="ignore", category=PolyadWarning):
        result = fit(np.random.default_rng(0).standard_normal(shape), rank, solver=solver)
    assert result.relative_error < 1e-6
    assert result.certificate.verdict == "not_unique"


@pytest.mark.parametrize("length", [7, 400])
@pytest.mark.parametrize("seed", range(4))
def test_two_equal_columns_are_named_with_or_without_noise(seed, length):
    a, b, c = gaussian_factors((5, 6, length), 3, seed)
    c[:, 2] = c[:, 1]
    tensor = full([9.0, 2.0, 1.0], [a, b, c])
    result = fit(tensor)
    pair = tuple(np.flatnonzero(np.abs(result.cp.factors[2].T @ c[:, 1]) > 0.999))
    assert result.relative_error < 1e-12
    assert (result.certificate.verdict, result.certificate.non_unique_components) == (
        "not_unique",
        pair,
    )
    np.testing.assert_allclose(full(*result.certificate.rival), tensor, atol=1e-9)
    with warnings.catch_warnings(action="ignore", category=PolyadWarning):
        noisy = fit(tensor + 1e-4 * np.random.default_rng(seed).standard_normal(tensor.shape))
    pair = tuple(np.flatnonzero(np.abs(noisy.cp.factors[2].T @ c[:, 1]) > 0.999))
    # The pair's bars can be so wide that they reach the third term, which is then doubted too.
    assert len(pair) == 2 and set(pair) <= set(noisy.certificate.unstable_components)
    assert "do not interpret component" in str(noisy)


@pytest.mark.parametrize("solver", ["auto", "gauss_newton", "als"])
def test_a_tensor_without_a_best_fit_is_degenerate(solver):
    tensor = np.zeros((2, 2, 2))
    tensor[0, 0, 1] = tensor[0, 1, 0] = tensor[1, 0, 0] = 1
    with pytest.warns(PolyadWarning, match="degenerate.*bound"):
        result = fit(tensor, 2, solver=solver)
    assert result.status == "degenerate"
    assert result.cp.weights.max() < 1e3
    assert fit(tensor, 3).relative_error < 1e-12


def test_a_rotation_pencil_has_real_rank_three():
    tensor = np.stack([np.eye(2), [[0, 1], [-1, 0]]], axis=2)
    assert fit(tensor, 3).relative_error < 1e-12
    with warnings.catch_warnings(action="ignore", category=PolyadWarning):
        assert fit(tensor, 2).relative_error > 0.49


def test_a_column_that_sums_to_zero_keeps_the_tensor():
    tensor = full([2.0], [np.array([[1.0], [-1.0]])] * 3)
    first, second = (fit(tensor, 1, random_state=seed).cp for seed in (0, 1))
    np.testing.assert_allclose(full(*first), tensor)
    assert_same_model(first, second)


@pytest.mark.parametrize("tensor", [-np.abs(T), np.abs(T) - 0.5])
def test_negative_data_with_nonnegative_factors_warns(tensor):
    with pytest.warns(PolyadWarning) as caught:
        result = fit(tensor, nonnegative=True)
    assert any("mostly negative" in str(warning.message) for warning in caught)
    assert result.relative_error <= 1 + 1e-9


def test_layout_does_not_matter_and_nothing_is_written():
    init = (np.ones(3), [f + 0.1 for f in FACTORS])
    for array in (init[0], *init[1]):
        array.flags.writeable = False
    for layout in (
        T.copy(),
        np.asfortranarray(T),
        np.repeat(T, 2, axis=1)[:, ::2],
        T.astype(">f8"),
    ):
        layout.flags.writeable = False
        assert_same_model(fit(layout).cp, fit(T).cp, 1e-12)
        assert_same_model(fit(layout, init=init).cp, fit(T).cp)
    assert_same_model(fit(T.tolist()).cp, fit(T).cp, 1e-12)


@pytest.mark.filterwarnings("ignore:No other start")
def test_a_huge_sparse_tensor_takes_memory_by_its_nonzeros():
    rng = np.random.default_rng(0)
    tensor = scipy.sparse.coo_array(
        (rng.random(200), rng.integers(10**5, size=(3, 200))), (10**5,) * 3
    )
    fit(scipy.sparse.coo_array(T))  # compiles the kernel
    tracemalloc.start()
    result = fit(tensor, 4)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * 8 * 4 * 3 * 10**5
    assert np.abs(result.cp.weights[:, None] - tensor.data).min(axis=1).max() < 1e-7
    assert result.cp.weights.min() > np.median(tensor.data)


def test_repeated_sparse_coordinates_are_summed():
    coords = np.tile(np.nonzero(T), 2)
    twice = scipy.sparse.coo_array((np.tile(T.ravel() / 2, 2), tuple(coords)), T.shape)
    assert_same_model(fit(twice).cp, fit(T).cp)
    assert twice.nnz == 2 * T.size


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("nonnegative", [False, True])
def test_sparse_components_of_very_different_weight_are_all_found(nonnegative, seed):
    rng = np.random.default_rng(seed)
    factors = [rng.uniform(1, 2, (n, 12)) * (rng.random((n, 12)) < 0.1) for n in (150, 120, 100)]
    tensor = sparse.COO.from_numpy(full(np.geomspace(1, 0.01, 12), factors))
    result = fit(tensor, 12, nonnegative=nonnegative)
    assert worst_cosine(factors, result.cp.factors) > 0.9999
    assert polyad.certify(result, tensor).verdict == "unique"


def test_labelled_modes_and_slices_are_matched_by_name():
    import xarray

    tensor = polyad.datasets.make_tensor((9, 6, 6), 2, noise=0.01, random_state=0)[0]
    given = xarray.DataArray(tensor, {"e": [*"abcdef"], "t": range(6)}, dims=[*"set"])
    shuffled = given.isel(e=slice(None, None, -1)).transpose("t", "s", "e")
    model = polyad.CPDecomposition(2, random_state=0).fit(given)
    np.testing.assert_allclose(model.transform(shuffled), model.transform(given))
    bars = polyad.certify(model, shuffled).error_bars
    np.testing.assert_allclose(bars.weights, model.certificate_.error_bars.weights, rtol=1e-6)
    with pytest.raises(ValueError, match="label 'z'"):
        model.transform(given.assign_coords(e=[*"zbcdef"]))
