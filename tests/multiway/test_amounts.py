"""Choosing slices, holding columns to what is known, and the amounts of old and new samples."""

import warnings

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr
from helpers import full, gaussian_factors, quick, seeds, worst_cosine
from hypothesis import given

import polyad
from polyad import decompose, subset

NM = np.arange(300, 500, 5)


def peaks(centres, width=20):
    return np.exp(-0.5 * ((NM[:, None] - np.array(centres)) / width) ** 2)


def noisy(factors, noise, seed=0):
    tensor = full(np.ones(factors[0].shape[1]), factors)
    return tensor + noise * tensor.std() * np.random.default_rng(seed).standard_normal(tensor.shape)


def spectra(noise=0.01, count=20, seed=0):
    rng = np.random.default_rng(seed)
    factors = [rng.gamma(3, size=(count, 3)), peaks([340, 400, 450]), rng.uniform(0.1, 1, (6, 3))]
    labels = {"site": [f"s{i}" for i in range(count)], "nm": NM, "day": range(1, 7)}
    return xr.DataArray(noisy(factors, noise, seed), labels), factors


@quick(10)
@given(seeds)
def test_every_kind_of_tensor_gives_the_same_subset(seed):
    rng = np.random.default_rng(seed)
    array = rng.poisson(1, (6, 7, 5)).astype(float)
    low, high = np.sort(rng.integers(7, size=2))
    gone = rng.choice(6, 2, replace=False)
    for tensor in array, scipy.sparse.coo_array(array), da.from_array(array, 3):
        part = subset(tensor, {1: slice(low, high)}, drop={0: gone})
        found = part.data.todense() if scipy.sparse.issparse(part.data) else part.data
        np.testing.assert_array_equal(found, np.delete(array, gone, 0)[:, low : high + 1])
        assert set(part.axes[0].labels) == set(range(6)) - set(gone)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"drop": {"site": ["s1", "S2"]}}, "site has no label 'S2'"),
        ({"keep": {"nm": slice(600, None)}}, "no label from 600"),
        ({"keep": {"site": slice(1, 3)}}, "a range needs numbers"),
        ({"drop": {"day": slice(None)}}, "no slice of day is left"),
        ({"drop": {"depth": 1}}, "names the mode 'depth'"),
    ],
)
def test_a_choice_of_nothing_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        subset(spectra()[0], **options)


def test_a_fit_remembers_what_was_left_out(tmp_path):
    tensor, _ = spectra()
    tensor[3, 10:14] += 50
    tensor[:, :2] = 1e3
    part = subset(tensor, {"nm": slice(310, None)}, drop={"site": "s3"})
    polyad.save(decompose(part, 3, nonnegative=True, random_state=0), tmp_path / "fit.npz")
    result = polyad.load(tmp_path / "fit.npz")
    assert len(polyad.validate(result, tensor, random_state=0).samples) == 19
    table = result.project(tensor)
    assert table.index[table["outlier"]].tolist() == ["s3"]
    np.testing.assert_allclose(table.drop("s3").iloc[:, :3], result.amounts(), rtol=1e-3)


@pytest.mark.parametrize("mode", [0, 1, 2])
def test_amounts_and_leverage_are_what_their_definitions_say(mode):
    factors = gaussian_factors((12, 13, 14), 2)
    result = decompose(tensor := noisy(factors, 0.01), 2, sample_mode=mode, random_state=0)
    for r in range(2):
        term = full(result.cp.weights[[r]], [f[:, [r]] for f in result.cp.factors])
        rows = np.moveaxis(term, mode, 0).reshape(tensor.shape[mode], -1)
        tops = rows[range(len(rows)), np.abs(rows).argmax(axis=1)]
        np.testing.assert_allclose(result.amounts()[f"amount_{r}"], tops)
    table, scores = result.project(tensor), result.cp.factors[mode]
    joined = np.vstack([scores[:1], scores])
    assert table["leverage"].iloc[0] == pytest.approx((joined @ np.linalg.pinv(joined))[0, 0], 1e-4)
    assert not table["outlier"].any() and result.project(30 * tensor)["outlier"].any()


@pytest.mark.parametrize("center", [None, 0, 1, 2])
@pytest.mark.parametrize("scale", [None, 0, 1, 2])
def test_samples_along_any_mode_are_prepared_as_the_fitted_ones_were(center, scale):
    tensor = 5 + noisy(gaussian_factors((7, 14, 6), 2), 0.01)
    options = {"center": center, "scale": scale, "sample_mode": 1, "random_state": 0}
    with warnings.catch_warnings(action="ignore"):  # the offset leaves some of these degenerate
        model = polyad.CPDecomposition(2, **options).fit(tensor)
    amounts, table = model.result_.amounts(), model.result_.project(tensor[:, 3:5])
    np.testing.assert_allclose(
        table.iloc[:, :2], amounts[3:5], atol=1e-3 * amounts.abs().max().max()
    )
    np.testing.assert_allclose(model.transform(tensor[:2]), model.transform(tensor)[:2])


@pytest.mark.parametrize(
    ("decomposition", "size"),
    [
        (decompose, 3),
        (polyad.decompose_parafac2, 3),
        (polyad.decompose_tucker, (3, 3, 3)),
        (polyad.decompose_block_terms, [1, 1, 1]),
    ],
)
def test_every_model_flags_a_stranger_but_not_a_sample_with_few_entries(decomposition, size):
    tensor = spectra(count=40)[0].values
    result, new = decomposition(tensor[:30], size, random_state=0), tensor[30:].copy()
    new[0] += 0.2 * np.random.default_rng(1).standard_normal(new[0].shape)
    new[1, 1::2] = np.nan
    assert np.flatnonzero(result.project(new)["outlier"]).tolist() == [0]


def test_outliers_that_hide_each_other_are_found_together():
    tensor, _ = spectra(count=30)
    rng = np.random.default_rng(1)
    for row, size in (4, 300), (11, 10), (23, 0.7):
        tensor[row] += size * np.outer(rng.uniform(size=len(NM)) ** 8, rng.uniform(size=6))
    result = decompose(tensor, 3, nonnegative=True, random_state=0)
    samples = polyad.validate(result, tensor, random_state=0).samples
    assert samples.index[samples["outlier"]].tolist() == ["s4", "s11", "s23"]


def test_known_spectra_settle_what_the_data_leaves_free(tmp_path):
    """Two components with one time course can be mixed, unless their spectra are known."""
    _, (scores, shapes, days) = spectra()
    days[:, 1] = days[:, 0]
    labels = {"site": range(20), "nm": NM, "day": range(6)}
    tensor = xr.DataArray(noisy([scores, shapes, days], 0.01), labels)
    fine = np.arange(290, 510)
    standards = pd.DataFrame(np.exp(-0.5 * ((fine[:, None] - [400, 340]) / 20) ** 2), fine, [*"ba"])
    result = decompose(tensor, 3, known={"nm": standards}, sample_mode=0, random_state=0)
    assert worst_cosine([scores, shapes, days], result.cp.factors) > 0.999
    assert (
        np.sort(
            polyad.match(
                (np.ones(3), [shapes] * 2), (np.ones(3), [result.cp.factors[1]] * 2)
            ).scores
        )[1]
        > 1 - 1e-9
    )
    polyad.save(result, tmp_path / "fit.npz")
    assert "is the known 'a'" in repr(loaded := polyad.load(tmp_path / "fit.npz"))
    assert polyad.validate(loaded, tensor, random_state=0).components.split_half.min() > 0.99


@pytest.mark.parametrize("nonnegative", [False, True])
def test_smooth_columns_come_nearer_to_smooth_truth_and_leave_rough_truth_alone(nonnegative):
    tensor, (_, shapes, _) = spectra(noise=0.7)
    options = {"nonnegative": nonnegative, "random_state": 0}
    errors = [
        1 - worst_cosine([shapes], [decompose(tensor, 3, constraints=c, **options).cp.factors[1]])
        for c in (None, {"nm": "smooth"})
    ]
    assert errors[1] < 0.9 * errors[0]
    rough = noisy([np.abs(f) for f in gaussian_factors((20, 40, 6), 2)], 0.1)
    assert "left free" in repr(decompose(rough, 2, constraints={1: "smooth"}, **options))


def test_sparse_columns_have_the_planted_zeros():
    a, b, c = gaussian_factors((20, 60, 8), 3)
    b = np.sign(b) * (1 + np.abs(b)) * (np.random.default_rng(0).random(b.shape) < 0.2)
    result = decompose(noisy([a, b, c], 0.3), 3, constraints={1: "sparse"}, random_state=0)
    order = polyad.match((np.ones(3), [a, b, c]), result.cp).permutation
    np.testing.assert_array_equal(result.cp.factors[1][:, order] != 0, b != 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"known": {"nm": np.ones((7, 1))}}, "7 rows for the 40 slices"),
        ({"known": {"nm": pd.DataFrame({"a": [1, 2]}, [300, 400])}}, "no value at the nm '405'"),
        ({"known": {"nm": peaks([310, 330, 350, 370])}}, "4 components, but the rank is only 3"),
        ({"known": {"nm": -peaks([310])}, "nonnegative": True}, "negative entries"),
        ({"constraints": {"site": "smooth"}, "sample_mode": 0}, "cannot be smooth"),
        ({"constraints": {"nm": "sparse"}, "bound": 9}, "cannot go with bound"),
    ],
)
def test_columns_that_cannot_be_held_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        decompose(spectra()[0], 3, **options)


def test_a_solver_that_takes_no_gaps_can_start_smooth_columns():
    tensor, truth = polyad.datasets.make_tensor((10, 20, 8), 2, noise=0.01, random_state=0)
    result = polyad.decompose(tensor, 2, solver="jennrich", constraints={1: "smooth"})
    assert polyad.match(truth, result.cp).scores.min() > 0.99
