"""A verdict must hold for what the user has: noisy data, rounded factors, a constrained fit."""

import warnings

import numpy as np
import pytest
from helpers import full, gaussian_factors, quick, seeds, unit
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment

import polyad
from polyad import certify
from polyad.certificates.robustness import uncovered_components

BLOCKS = [
    ((1, 2, 2), 2),
    ((1, 3, 3), 3),
    ((2, 2, 3), 3),
    ((3, 3, 3), 4),
    ((3, 3, 5), 5),
    ((4, 4, 3), 5),
    ((4, 4, 4), 6),
    ((1, 1, 2, 2), 2),
]
"""Shapes and ranks at which generic terms have other decompositions."""


def with_block(block, others, length, rng):
    """Return factors whose first terms lie in subspaces that are too small for them."""
    shape, rank = block
    inside = [rng.standard_normal((length, n)) @ rng.standard_normal((n, rank)) for n in shape]
    return [unit(np.hstack([f, rng.standard_normal((length, others))])) for f in inside]


def misses(factors, result):
    """Return for each fitted term its farthest column's distance from the truth, in radii."""
    cosines = np.abs([b.T @ a for a, b in zip(factors, result.cp.factors, strict=True)])
    rows, partners = linear_sum_assignment(cosines.prod(axis=0), maximize=True)
    distances = np.sqrt(np.maximum(2 - 2 * cosines[:, rows, partners], 0))
    return (distances / result.certificate.error_bars.factors).max(axis=0)


@pytest.mark.filterwarnings("ignore::polyad.PolyadWarning")
@quick(24)
@given(seeds, st.sampled_from(BLOCKS), st.integers(0, 3), st.floats(-5, -1.5))
def test_a_noisy_truth_that_is_not_unique_gets_no_reliable_bars_that_miss(
    seed, block, others, exponent
):
    rng = np.random.default_rng(seed)
    factors = with_block(block, others, 7, rng)
    clean = full(np.ones(block[1] + others), factors)
    noisy = clean + 10**exponent * clean.std() * rng.standard_normal(clean.shape)
    solver = polyad.solvers.GaussNewton(max_iter=150)
    result = polyad.decompose(noisy, block[1] + others, solver=solver, random_state=seed)
    certificate = result.certificate
    assert certificate.unstable_components
    if certificate.verdict == "unique":
        assert np.all(misses(factors, result)[certificate.error_bars.reliable] < 3)


@pytest.mark.parametrize("block", BLOCKS)
def test_the_proof_loses_the_block_and_keeps_the_other_terms(block):
    rng = np.random.default_rng(0)
    factors = with_block(block, 2, 12, rng)
    moved = [f + 1e-3 * unit(rng.standard_normal(f.shape)) for f in factors]
    cp = polyad.CP(np.ones(block[1] + 2), moved)
    assert uncovered_components(cp, 1.3e-3) == tuple(range(block[1]))


@pytest.mark.parametrize(("length", "rank"), [(10, 4), (10, 14), (10, 16), (20, 29)])
def test_the_proof_of_generic_terms_survives_mild_noise(length, rank):
    tensor, truth = polyad.datasets.make_tensor((length,) * 3, rank, noise=0.002, random_state=0)
    certificate = polyad.decompose(tensor, rank, init=truth).certificate
    assert certificate.verdict == "unique"
    assert certificate.interpretable_components == tuple(range(rank))


@quick(16)
@given(seeds, st.sampled_from(BLOCKS), st.sampled_from([np.float32, np.float16]))
def test_rounding_the_factors_does_not_make_them_unique(seed, block, dtype):
    factors = with_block(block, 1, 7, np.random.default_rng(seed))
    assert certify((None, [f.astype(dtype) for f in factors]), budget=0.1).verdict != "unique"


def test_generic_factors_are_unique_in_single_precision():
    factors = [f.astype(np.float32) for f in gaussian_factors((10, 10, 10), 17)]
    assert certify((None, factors)).verdict == "unique"


def test_the_rival_of_a_nonnegative_fit_is_nonnegative():
    def certificate(a, b):
        factors = [np.array(a, float), np.array(b, float), np.ones((3, 2))]
        tensor = full(np.ones(2), factors)
        return tensor, polyad.decompose(
            tensor, 2, nonnegative=True, init=(None, factors)
        ).certificate

    _, separable = certificate([[2, 0], [0, 1], [1, 1]], [[1, 0], [0, 3]])
    assert (separable.verdict, separable.rival) == ("unknown", None)
    tensor, overlapping = certificate([[2, 1], [1, 3], [1, 1]], [[4, 1], [1, 3]])
    assert overlapping.verdict == "not_unique"
    assert min(f.min() for f in overlapping.rival.factors) >= 0
    np.testing.assert_allclose(full(*overlapping.rival), tensor)


@pytest.mark.parametrize("epsilon", [0, 1e-300, 1e-20])
def test_a_bound_is_global_only_with_a_global_proof(epsilon):
    factors = with_block(((4, 4, 4), 6), 0, 8, np.random.default_rng(1))
    assert not certify((None, factors)).distance_bound(epsilon).is_global
    assert certify((None, gaussian_factors((8, 8, 8), 6))).distance_bound(epsilon).is_global


def test_a_certificate_leaves_the_warning_filters_alone(monkeypatch):
    cp = (None, gaussian_factors((20, 20, 20), 30))
    certify((None, gaussian_factors((3, 3, 3), 2)))  # imports may set filters of their own
    with monkeypatch.context() as patch:
        patch.delattr(warnings, "catch_warnings")
        assert certify(cp).condition_is_lower_bound
