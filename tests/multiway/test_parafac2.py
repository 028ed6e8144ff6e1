"""PARAFAC2 against planted peaks and TensorLy."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import worst_cosine
from hypothesis import given, settings
from hypothesis import strategies as st
from tensorly.decomposition import parafac2
from tensorly.parafac2_tensor import parafac2_to_slices

import polyad
from polyad.datasets import make_shifted_peaks
from polyad.multiway.parafac2 import kernels
from polyad.multiway.parafac2.uniqueness import decide, rigidity


def fit(slices, rank, **options):
    return polyad.decompose_parafac2(slices, rank, random_state=0, **options)


def recovery(truth, model):
    return worst_cosine([truth.scores, truth.loadings], [model.scores, model.loadings])


def error_of(slices, fitted):
    data = np.concatenate(slices)
    return np.sqrt(np.nansum((data - np.concatenate(fitted)) ** 2) / np.nansum(data**2))


def cross_product_spread(model):
    return np.ptp([profile.T @ profile for profile in model.profiles], axis=0).max()


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.integers(1, 4), st.integers(8, 20), st.sampled_from([0, 0.3]), st.integers(0, 999))
def test_planted_peaks_come_back(rank, samples, missing, seed):
    slices, truth = make_shifted_peaks(samples, rank, missing=missing, random_state=seed)
    result = fit(slices, rank)
    assert recovery(truth, result.model) > 0.995 and cross_product_spread(result.model) < 1e-10
    assert result.relative_error == pytest.approx(error_of(slices, result.model.to_slices()))
    assert result.relative_error <= error_of(slices, truth.to_slices())


def test_the_procrustes_kernel_agrees_with_lapack():
    rng, offsets = np.random.default_rng(0), np.array([0, 4, 15])
    targets, shape = rng.standard_normal((4, 15)), rng.standard_normal((4, 4))
    scores = np.array([[1, 1e-5, 2, 3], [1, 1, 1, 1]])
    bases = kernels.align(targets, offsets, scores, shape, np.tile(np.eye(4), (2, 1, 1)))[0]
    for k, rows in enumerate((slice(0, 4), slice(4, 15))):
        u, _, vt = np.linalg.svd(targets[:, rows].T * scores[k] @ shape.T, full_matrices=False)
        np.testing.assert_allclose(bases[:, rows].T, u @ vt, atol=1e-9)


def test_it_fits_as_well_as_tensorly_and_converts_to_its_model():
    slices, _ = make_shifted_peaks(8, 2, channels=10, noise=0.2, random_state=0)
    result = fit(slices, 2)
    theirs = parafac2_to_slices(parafac2(slices, 2, nn_modes=[0], random_state=0))
    assert result.relative_error <= error_of(slices, theirs) + 1e-8
    converted = parafac2_to_slices(result.model.to_tensorly())
    assert error_of(result.model.to_slices(), converted) < 1e-10


@pytest.mark.parametrize("missing", [0, 0.2])
def test_nonnegative_in_all_three_modes_with_equal_cross_products(missing):
    slices, truth = make_shifted_peaks(10, 3, noise=0.3, missing=missing, random_state=1)
    scores, profiles, loadings = model = fit(slices, 3, nonnegative=True).model
    assert min(part.min() for part in (scores, *profiles, loadings)) >= 0
    assert recovery(truth, model) > 0.99 and cross_product_spread(model) < 1e-3


def test_the_rank_is_chosen_and_one_component_more_is_not_trusted():
    slices, truth = make_shifted_peaks(20, 2, channels=15, noise=0.05, random_state=2)
    result = fit(slices, "auto", sample_mode=0)
    bars = result.certificate.error_bars
    assert result.certificate.interpretable_components == (0, 1) and result.model.rank == 2
    cosines = np.abs(result.model.loadings.T @ truth.loadings).max(axis=1)
    assert (np.sqrt(2 - 2 * cosines) < bars.factors[1]).all() and bars.factors[1].max() < 0.02
    report = polyad.validate(result, slices, random_state=0)
    assert report.components.replicates.all() and report.checks.passed.all()
    assert fit(slices, 3).certificate.unstable_components == (2,)


def test_validate_notices_peaks_that_shift_apart_and_a_bad_sample():
    rng, times = np.random.default_rng(0), np.arange(50)[:, None]
    loadings = rng.random((12, 2)) ** 3
    peaks = (np.exp(-(((times - rng.uniform([18, 25], [24, 32])) / 5) ** 2)) for _ in range(16))
    slices = [p * rng.lognormal(size=2) @ loadings.T + 1e-3 * rng.random((50, 12)) for p in peaks]
    slices[3] += 0.1 * rng.standard_normal((50, 12))
    report = polyad.validate(fit(slices, 2, nonnegative=True), slices, random_state=0)
    assert not report.checks.passed["equal cross-products"] and report.samples.outlier[3]


@pytest.mark.parametrize("nonnegative", [False, True])
def test_new_slices_get_their_scores_and_a_foreign_one_is_flagged(nonnegative):
    slices, truth = make_shifted_peaks(24, 3, missing=0.1, random_state=3)
    result = fit(slices[:20], 3, nonnegative=nonnegative)
    new = [*slices[20:], slices[0][:, ::-1]]
    new[0][:, 5] = np.nan
    table, order = result.project(new), (result.model.loadings.T @ truth.loadings).argmax(axis=1)
    heights = truth.scores * [b.max(axis=0) for b in truth.profiles] * truth.loadings.max(axis=0)
    np.testing.assert_allclose(table.iloc[:4, :3], heights[20:, order], rtol=0.05)
    np.testing.assert_allclose(result.amounts(), heights[:20, order], rtol=0.1)
    assert table.residual.iloc[4] > 100 * table.residual.iloc[:4].max() and table.outlier.iloc[4]
    np.testing.assert_allclose(
        result.project(new[:1]).iloc[0, :3].astype(float),
        table.iloc[0, :3].astype(float),
        rtol=0.01,
    )


def test_padding_labels_units_and_the_order_of_columns_change_nothing():
    slices, _ = make_shifted_peaks(6, 2, channels=5, random_state=4)
    plain, longest = fit(slices, 2), max(map(len, slices))
    padded = [np.pad(x, ((0, longest - len(x)), (0, 0)), constant_values=np.nan) for x in slices]
    array = xr.DataArray(1e200 * np.stack(padded, axis=2), dims=("time", "nm", "run"))
    result = fit(array, 2, sample_mode="run")
    np.testing.assert_allclose(result.model.scores / 1e200, plain.model.scores, rtol=1e-4)
    assert [*result.to_dataframes()] == ["run", "time", "nm"] and "Interpret" in str(result)
    frames = {f"run {k}": pd.DataFrame(x, columns=[*"abcde"]) for k, x in enumerate(slices)}
    frames["run 2"] = frames["run 2"][[*"edcba"]]
    labelled = fit(frames, 2)
    np.testing.assert_allclose(labelled.to_dataframes()["row"].loc["run 2"], plain.model[1][2])
    scores = labelled.project({"again": frames["run 2"]}).loc["again"].iloc[:2]
    np.testing.assert_allclose(scores.astype(float), plain.amounts().iloc[2], rtol=1e-3)


def test_a_column_that_was_never_observed_has_no_loading():
    slices, _ = make_shifted_peaks(6, 2, channels=6, random_state=4)
    slices = [np.where(np.arange(6) == 1, np.nan, x) for x in slices]
    with pytest.warns(polyad.PolyadWarning, match="Slice 1 of column was never observed"):
        result = fit(slices, 2)
    assert np.isnan(result.model.loadings[:, 0]).tolist() == [False, True, *[False] * 4]
    assert len(polyad.validate(result, slices).samples) == len(result.project(slices)) == 6


def test_unique_needs_a_proof():
    truth = make_shifted_peaks(15, 3, random_state=0)[1]
    few, two = (truth._replace(scores=truth.scores[:k]) for k in (14, 2))
    assert decide(truth, False).verdict == "unique"
    assert decide(few, False).verdict == "unknown" and rigidity(few) > 0
    assert decide(two, False).verdict == "unknown" and rigidity(two) == 0
    locked = truth._replace(scores=truth.scores[:, [0, 0, 2]] * [1, 2, 1])
    assert decide(locked, False).non_unique_components == (0, 1) and rigidity(locked) == 0
    assert decide(locked, True).verdict == "unknown"
    assert decide(truth._replace(loadings=truth.loadings[:, [0, 0, 2]]), False).verdict == "unknown"


def test_a_time_limit_returns_a_model_and_says_so():
    with pytest.warns(polyad.PolyadWarning, match="time limit"):
        result = fit(make_shifted_peaks(8, 3, random_state=0)[0], 3, max_time=1e-9)
    assert result.status == "time_limit" and result.relative_error < 0.5


ONES = np.ones((5, 4))


@pytest.mark.parametrize(
    ("slices", "rank", "message"),
    [
        ([ONES, ONES[:, :3]], 1, "slice 0 has 4 and slice 1 has 3; .* transpose"),
        ({"a": ONES, "b": ONES[:2]}, 3, "slice 'b' has 2 rows with data, fewer than the rank 3"),
        ([ONES, ONES], 5, "above the 4 columns"),
        ([pd.DataFrame(ONES), pd.DataFrame(ONES, columns=[0, 1, 2, 7])], 1, "slice 1 lacks '3'"),
        ([ONES, np.nan * ONES], 1, "slice 1 is all missing"),
        ([ONES, np.inf * ONES], 1, "slice 1 has infinite"),
        ([ONES, 1j * ONES], 1, "slice 1 must hold real numbers"),
        ([pd.DataFrame({"a": ["x", "y"]})], 1, "slice 0 must hold real numbers"),
        ([0 * ONES], 1, "all zeros"),
        (ONES, 1, "three-way array"),
        ([], 1, "there are none"),
        ("runs.csv", 1, "read_slices"),
    ],
)
def test_bad_slices_are_named(slices, rank, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fit(slices, rank)
