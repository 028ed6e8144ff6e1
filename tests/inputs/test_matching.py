"""What comes with a tensor follows its slices, however either is ordered, labelled or cut."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr
from helpers import quick, seeds
from hypothesis import given

import polyad
from polyad import decompose, subset, validate

LABELS = {"site": [f"s{i}" for i in range(14)], "nm": np.arange(300, 390, 10), "day": range(1, 9)}
DAYS = {"day": slice(3, 7)}


def planted(seed=0):
    """Return a noisy tensor, a copy with gross errors, the mask of its sound entries, and truth."""
    array, truth = polyad.datasets.make_tensor((14, 9, 8), 2, noise=0.01, random_state=seed)
    tensor = xr.DataArray(array, LABELS)
    mask = tensor.copy(data=np.random.default_rng(seed).random(array.shape) > 0.15)
    return tensor, tensor.where(mask, 50), mask, truth


def shuffled(array, rng):
    array = array.isel({mode: rng.permutation(n) for mode, n in array.sizes.items()})
    return array.transpose(*rng.permutation(array.dims))


@quick(6)
@given(seeds)
def test_a_mask_or_weights_follow_the_tensor_into_any_layout(seed):
    rng, (_, spoiled, mask, _) = np.random.default_rng(seed), planted(seed)
    option = str(rng.choice(["mask", "weights"]))
    part, mixed = subset(spoiled, DAYS, drop={"site": "s2"}), shuffled(spoiled, rng)
    in_step = mask.reindex_like(mixed).transpose(*mixed.dims).to_numpy()
    for own in shuffled(mask, rng), mask.to_numpy(), mask.drop_sel(site="s2").sel(DAYS).to_numpy():
        result = decompose(part, 2, random_state=0, **{option: own})
        assert result.loss < 1e-3 * spoiled.where(mask).var()
    for tensor, own in [
        (mixed, shuffled(mask, rng)),
        (mixed, in_step),
        (spoiled.to_numpy(), mask.to_numpy()),
    ]:
        table = result.project(tensor, **{option: own})
        table = table.loc[LABELS["site"]] if hasattr(tensor, "dims") else table
        np.testing.assert_allclose(
            np.delete(table.to_numpy(float), 2, 0)[:, :2], result.amounts(), 1e-3, 1e-4
        )
    assert validate(result, mixed, random_state=0, **{option: in_step}).held_out < 0.03


@pytest.mark.parametrize("model", ["cp", "tucker", "parafac2"])
def test_a_range_of_labels_cuts_the_same_slices_of_a_bare_array(model):
    tensor = abs(planted()[0])
    fit = getattr(polyad, {"cp": "decompose"}.get(model, f"decompose_{model}"))
    for whole, days in (tensor, DAYS), (tensor.to_numpy(), {2: slice(2, 6)}):
        result = fit(subset(whole, days), 2, random_state=0)
        expected = result.project(subset(whole, days)).to_numpy(float)
        for again in tensor, tensor.to_numpy(), tensor.sel(DAYS).to_numpy():
            np.testing.assert_allclose(result.project(again).to_numpy(float), expected, atol=1e-9)


def test_flags_choose_slices_and_are_not_labels():
    tensor = planted()[0]
    flags = pd.Series(np.arange(14) == 7, LABELS["site"])
    for choice in (
        flags,
        flags[::-1],
        list(flags),
        tensor.site == "s7",
        tensor.site[7],
        tensor.site[7:8],
    ):
        assert [*{*LABELS["site"]} - {*subset(tensor, drop={0: choice}).axes[0].labels}] == ["s7"]
    np.testing.assert_array_equal(subset(tensor.data, {0: np.arange(14) < 5}), tensor[:5])
    assert subset(tensor.data, drop={0: np.zeros(14, bool)}).shape == tensor.shape
    with pytest.raises(ValueError, match="3 flags for the 14 slices of site"):
        subset(tensor, drop={0: [True, False, True]})


def test_ragged_slices_and_coupled_blocks_remember_a_choice(tmp_path):
    slices = dict(zip("abcdefgh", polyad.datasets.make_shifted_peaks(8, 2)[0], strict=True))
    result = polyad.decompose_parafac2(subset(slices, drop={0: "c"}), 2, random_state=0)
    assert "".join(validate(result, slices, random_state=0).samples.index) == "abdefgh"
    tensor = planted()[0]
    blocks = [tensor, tensor.sum("day")]
    parts = [subset(blocks[0], DAYS, drop={0: "s3"}), subset(blocks[1], drop={0: "s3"})]
    polyad.save(polyad.decompose_coupled(parts, 2, random_state=0), tmp_path / "both.npz")
    assert len(validate(polyad.load(tmp_path / "both.npz"), blocks, mask=None).samples) == 13


def test_a_start_and_known_columns_go_by_their_labels():
    tensor, _, _, truth = planted()
    first, mixed = decompose(tensor, 2, random_state=0), shuffled(tensor, np.random.default_rng(1))
    spectra = xr.DataArray(truth.factors[1].T, {"which": ["a", "b"], "nm": LABELS["nm"]})
    cut = subset(tensor, {"nm": slice(320, None)}, drop={"site": "s1"})
    for data, options in [
        (mixed, {"init": first, "fixed_modes": ["nm", "day"]}),
        (cut, {"init": first, "fixed_modes": ["nm", "day"]}),
        (mixed, {"known": {"nm": spectra}}),
        (cut, {"known": {"nm": truth.factors[1]}}),
    ]:
        assert decompose(data, 2, random_state=0, **options).relative_error < 0.012
    with pytest.raises(ValueError, match="nm is fixed, but init has no row for '300'"):
        decompose(tensor, 2, init=decompose(cut, 2), fixed_modes=["nm"])


def test_a_known_column_is_kept_where_a_sparse_tensor_is_empty():
    tensor, _, _, truth = planted()
    sparse = scipy.sparse.coo_array(tensor.where(tensor.nm != 330, 0).to_numpy())
    found = decompose(sparse, 2, known={1: truth.factors[1][:, 0]}, random_state=0).cp.factors[1]
    assert abs(truth.factors[1][:, 0] @ found).max() == pytest.approx(1)


def test_a_slice_is_not_put_in_both_places_of_a_repeated_label():
    tensor = planted()[0].assign_coords(day=[1, 2, 3, 4, 5, 6, 7, 7])
    result = decompose(tensor, 2, random_state=0)
    assert len(result.project(tensor)) == 14
    with pytest.raises(ValueError, match="label of day twice"):
        result.project(tensor[..., :7])
