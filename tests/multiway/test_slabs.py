"""Mapped and Dask tensors with gaps are read in slabs, and give what memory gives."""

import tracemalloc

import dask.array as da
import numpy as np
import pytest
from helpers import worst_cosine

import polyad
from polyad import decompose
from polyad.datasets import make_tensor

SHAPE = 60, 12, 10
TENSOR = make_tensor(SHAPE, 3, noise=0.05, nonnegative=True, random_state=0)[0]
CHANCE = np.random.default_rng(0).random(SHAPE)
BAND = np.broadcast_to(np.eye(12, 10, dtype=bool), SHAPE)
GAPS = {
    "scattered": CHANCE < 0.3,
    "most": CHANCE < 0.7,
    "shared": BAND,
    "shared and a few": BAND | (CHANCE < 0.005),
    "shared and many": BAND | (CHANCE < 0.2),
}


@pytest.fixture(autouse=True)
def small_slabs(monkeypatch):
    monkeypatch.setattr("polyad.tensors.blocked.SLAB", 2500)
    monkeypatch.setattr("polyad.inputs.blocks._WORTH_SLABS", 0)


def mapped(array, folder):
    np.save(folder / "X.npy", array)
    return np.load(folder / "X.npy", mmap_mode="r")


@pytest.mark.parametrize(
    ("gaps", "options"),
    [*((name, {}) for name in GAPS), ("shared and many", {"nonnegative": True})],
)
def test_a_mapped_tensor_with_gaps_fits_like_an_array(gaps, options, tmp_path):
    X = np.where(GAPS[gaps], np.nan, TENSOR)
    whole, slabs = (decompose(x, 3, random_state=0, **options) for x in (X, mapped(X, tmp_path)))
    assert slabs.relative_error == pytest.approx(whole.relative_error, rel=1e-6)
    assert worst_cosine(whole.cp.factors, slabs.cp.factors) > 0.9999
    widths = [result.certificate.error_bars.weights for result in (whole, slabs)]
    np.testing.assert_allclose(*widths, rtol=0.5)


def test_hidden_values_and_empty_slices_do_not_matter(tmp_path):
    seen = ~GAPS["shared and many"]
    seen[20:45], seen[:, 3] = False, False
    with pytest.warns(polyad.PolyadWarning, match="never observed"):
        whole, slabs = (
            decompose(x, 3, mask=seen, random_state=0)
            for x in (TENSOR, mapped(np.where(seen, TENSOR, np.inf), tmp_path))
        )
    np.testing.assert_allclose(slabs.cp.to_tensor(), whole.cp.to_tensor(), atol=1e-5)


def test_dask_gives_bars_from_samples_and_a_validation():
    X = np.where(GAPS["shared"], np.nan, TENSOR)
    lazy = da.from_array(X, chunks=(30, 12, 10))
    whole, slabs = (decompose(x, 2, sample_mode=0, random_state=0) for x in (X, lazy))
    widths = [result.certificate.error_bars.weights for result in (whole, slabs)]
    np.testing.assert_allclose(*widths, rtol=0.5)
    here, there = (polyad.validate(whole, x, random_state=0) for x in (X, lazy))
    np.testing.assert_allclose(there.samples.residual, here.samples.residual)
    assert there.held_out == pytest.approx(here.held_out, rel=0.01)


def test_few_observed_entries_are_listed(tmp_path):
    X, truth = make_tensor((80, 70, 60), 2, missing=0.97, random_state=0)
    result = decompose(mapped(X, tmp_path), 2, random_state=0)
    assert worst_cosine(truth.factors, result.cp.factors) > 0.9999


def test_the_tensor_is_never_in_memory(tmp_path, monkeypatch):
    monkeypatch.setattr("polyad.tensors.blocked.SLAB", 2**15)
    X = mapped(make_tensor((1500, 40, 30), 2, missing=0.2, random_state=0)[0], tmp_path)
    tracemalloc.start()
    try:
        assert decompose(X, 2, random_state=0).relative_error < 1e-8
        assert tracemalloc.get_traced_memory()[1] < X.nbytes / 2
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("is_mapped", [False, True])
def test_imputing_the_gaps_keeps_the_weakest_components(is_mapped, tmp_path, monkeypatch):
    monkeypatch.setattr("polyad.tensors.weighted._WORTH_IMPUTING", 0)
    X, truth = make_tensor((60, 30, 30), 5, spread=1000, missing=0.4, noise=1e-5, random_state=0)
    result = decompose(mapped(X, tmp_path) if is_mapped else X, 5, random_state=0)
    assert result.stages[0].name == "compress"
    assert polyad.match(truth, result.cp).scores.min() > 0.99


@pytest.mark.parametrize("samples", [slice(3, 4), slice(0, None, 2)])
def test_gaps_that_repeat_along_a_short_mode_leave_a_long_one_to_shorten(samples):
    tensor, truth = make_tensor((80, 6, 12, 30), 3, noise=0.05, random_state=0)
    tensor[samples, :, :3, :12] = np.nan
    result = decompose(tensor, 3, random_state=0)
    assert result.stages[0].name == "compress"
    assert worst_cosine(truth.factors, result.cp.factors) > 0.999
