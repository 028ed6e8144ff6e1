"""Tensors and matrices that share a mode."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray
from helpers import full, gaussian_factors, quick, seeds, worst_cosine
from hypothesis import given

import polyad
from polyad import PolyadWarning, decompose_coupled
from polyad.tensors.coupled import CoupledTensor
from polyad.tensors.dense import DenseTensor
from polyad.tensors.weighted import WeightedArray

A, B, C, D = gaussian_factors((20, 6, 5, 9), 3)
TENSOR, MATRIX = full(np.arange(1.0, 4), [A, B, C]), A @ D.T


def fit(blocks, rank=3, *shared, **options):
    return decompose_coupled(blocks, rank, *shared, random_state=0, **options)


def noisy(block, seed=0):
    return block + 0.05 * block.std() * np.random.default_rng(seed).standard_normal(block.shape)


def test_blocks_contract_as_their_block_diagonal_array_does():
    rng = np.random.default_rng(0)
    first, second = rng.standard_normal((3, 4, 2, 3)), rng.standard_normal((5, 4))
    coupled = CoupledTensor([DenseTensor(first), DenseTensor(second)], [1, 1], [2.0, 3.0])
    values = np.zeros((4, 8, 3, 4))
    values[:, :3, :2, :3], values[:, 3:, 2, 3] = 2 * first.swapaxes(0, 1), 3 * second.T
    array = WeightedArray(values, 1.0 * (values != 0))
    factors, moves = gaussian_factors(values.shape, 3), gaussian_factors(values.shape, 3, 1)

    def answers(tensor):
        weights = tensor.weights
        parts = (
            *tensor.mttkrps(factors),
            *weights.row_grams(factors),
            *weights.gramian(factors)(moves),
        )
        return [*parts, tensor.distance(polyad.CP(np.ones(3), factors))]

    for ours, right in zip(answers(coupled), answers(array), strict=True):
        np.testing.assert_allclose(ours, right, atol=1e-12)


@pytest.mark.parametrize("solver", ["auto", "gauss_newton"])
def test_each_block_gives_what_the_other_lacks(solver):
    tensor, matrix = TENSOR.copy(), MATRIX.copy()
    tensor[:6], matrix[-6:] = np.nan, np.nan
    result = fit([tensor, matrix], solver=solver)
    first, second = result.cps
    np.testing.assert_allclose(full(*first), TENSOR, atol=1e-6)
    np.testing.assert_allclose(full(*second), MATRIX, atol=1e-6)
    np.testing.assert_array_equal(first.factors[0], second.factors[0])
    assert worst_cosine([A, B, C, D], [*first.factors, second.factors[1]]) > 0.9999
    assert result.certificate.verdict == "unique" and "no error bars" in str(result)


@quick(3)
@given(seeds)
def test_units_order_and_layout_of_the_blocks_change_nothing(seed):
    tensor, matrix = noisy(TENSOR, seed), noisy(MATRIX, seed + 1)
    plain = fit([tensor, matrix])
    moved = fit([scipy.sparse.coo_array(matrix.T * 1e12), tensor * 1e-30], 3, [1, 0])
    np.testing.assert_allclose(full(*moved.cps[0]).T / 1e12, full(*plain.cps[1]), atol=1e-5)
    np.testing.assert_allclose(full(*moved.cps[1]) / 1e-30, full(*plain.cps[0]), atol=1e-5)
    error = np.linalg.norm(matrix - full(*plain.cps[1])) / np.linalg.norm(matrix)
    assert plain.relative_errors[1] == pytest.approx(error)


def test_a_block_that_counts_for_little_follows_the_other():
    tensor = noisy(TENSOR)
    alone = polyad.decompose(tensor, 3, random_state=0).cp
    first = fit([tensor, noisy(MATRIX)], weights=[1, 1e-7]).cps[0]
    np.testing.assert_allclose(full(*first), full(*alone), atol=1e-4)


def test_three_nonnegative_blocks_of_different_order_with_scattered_gaps():
    a, b, c, d, e, f, g = map(np.abs, gaussian_factors((15, 6, 5, 40, 4, 3, 4), 3))
    blocks = [noisy(full(np.ones(3), factors)) for factors in ([a, b, c], [a, d], [a, e, f, g])]
    blocks[1][np.random.default_rng(0).random((15, 40)) < 0.3] = np.nan
    result = fit(blocks, nonnegative=True)
    found = [result.cps[0].factors[0], *(f for cp in result.cps for f in cp.factors[1:])]
    assert min(factor.min() for factor in found) >= 0
    assert worst_cosine([a, b, c, d, e, f, g], found) > 0.95
    assert result.certificate.verdict == "unknown"


def test_labels_match_the_samples():
    names = np.array([f"s{i}" for i in range(20)])
    tensor = xarray.DataArray(TENSOR, {"patient": names}, ("patient", "antigen", "receptor"))[:15]
    table = pd.DataFrame(MATRIX, pd.Index(names, name="patient")).iloc[::-1]
    result = fit([tensor.transpose("antigen", "patient", ...), table], 3, "patient")
    assert list(result.to_dataframes()[0]["patient"].index) == [*names[:15], *names[:14:-1]]
    np.testing.assert_allclose(full(*result.cps[1])[15:], MATRIX[:14:-1], atol=1e-6)


def test_what_the_blocks_leave_free_is_not_called_unique():
    assert fit([MATRIX, A @ B.T]).certificate.verdict == "unknown"
    tensor, matrix = TENSOR.copy(), MATRIX.copy()
    tensor[:10], matrix[12:] = np.nan, np.nan  # two samples in common cannot tie three components
    assert fit([tensor, matrix]).certificate.verdict == "unknown"
    matrix[0] = np.nan
    with pytest.warns(PolyadWarning, match="Slice 0 of mode 0 was never observed"):
        assert np.isnan(fit([tensor, matrix]).cps[1].factors[0][0]).all()


def study(seed):
    """Two blocks of 60 samples. The matrix lacks some of them, and one component."""
    a, b, c, d = gaussian_factors((60, 7, 5, 12), 3, seed)
    d[:, 2] = 0
    tensor, matrix = noisy(full(np.ones(3), [a, b, c]), seed), noisy(a @ d.T, seed + 1)
    matrix[:10] = np.nan
    return [tensor, matrix], [b, c]


def test_the_rank_is_chosen_and_the_bars_hold_the_truth(tmp_path):
    blocks, truth = study(0)
    polyad.save(fit(blocks, "auto", sample_mode=0), tmp_path / "fit.npz")
    result = polyad.load(tmp_path / "fit.npz")
    bars = result.certificate.error_bars
    assert result.cps[0].rank == 3 and 3 in result.rank_table.index and bars.reliable.all()
    for mode, true in enumerate(truth, 1):
        cosines = np.abs(result.cps[0].factors[mode].T @ true) / np.linalg.norm(true, axis=0)
        assert np.all(np.sqrt(2 - 2 * cosines.max(axis=1)) < 1.5 * bars.factors[mode])
        assert bars.factors[mode].max() < 0.05
    assert polyad.validate(result, blocks, random_state=0).components["replicates"].all()
    assert len(polyad.plots.factors(result, "block 1: mode 1").lines) == 3


@pytest.mark.filterwarnings("ignore::polyad.PolyadWarning")
def test_a_spare_component_and_free_rotations_do_not_replicate():
    blocks, _ = study(1)
    report = polyad.validate(fit(blocks, 4, sample_mode=0), blocks, random_state=0)
    assert 1 <= report.components["replicates"].sum() <= 3
    matrices = [noisy(MATRIX), noisy(A @ B.T)]
    assert not fit(matrices, sample_mode=0).certificate.interpretable_components


def test_validate_names_an_odd_sample_of_one_block():
    (tensor, matrix), _ = study(2)
    matrix[31] += np.random.default_rng(0).normal(0, np.nanstd(matrix), 12)
    result = fit([matrix.T, tensor], 3, [1, 0], weights=[2, 1])
    samples = polyad.validate(result, [matrix.T, tensor], random_state=0).samples
    assert samples.index[samples["outlier"]].tolist() == [31]


@pytest.mark.parametrize(
    ("blocks", "options", "message"),
    [
        ([TENSOR], {}, "two or more"),
        ([TENSOR, MATRIX[1:]], {}, r"lengths \[20, 19\]"),
        ([TENSOR, MATRIX], {"shared": 2}, "block 1: shared names mode 2"),
        ([TENSOR, MATRIX * np.inf], {}, "block 1: .*infinite"),
        ([TENSOR, MATRIX * 1j], {}, "real numbers"),
        ([TENSOR, MATRIX], {"weights": [1, -1]}, "positive"),
        ([TENSOR, MATRIX], {"weights": [1]}, "each of the 2"),
        ([TENSOR, MATRIX], {"sample_mode": 1}, "sample_mode must be 0"),
        ([TENSOR, MATRIX], {"solver": "jennrich"}, "'jennrich' does not support"),
    ],
)
def test_bad_blocks_are_named(blocks, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fit(blocks, **options)
