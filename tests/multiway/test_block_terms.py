"""Block terms against planted ones, and the advice that leads from CP to another model."""

import warnings

import numpy as np
import pytest
from helpers import worst_cosine
from hypothesis import given, settings
from hypothesis import strategies as st

import polyad
from polyad.datasets import make_block_terms, make_shifted_peaks, make_tensor
from polyad.multiway.block_terms.model import BlockTerms
from polyad.multiway.block_terms.uniqueness import decide


def fit(tensor, sizes, **options):
    return polyad.decompose_block_terms(tensor, sizes, random_state=0, **options)


def recovery(truth, model):
    terms = (
        np.column_stack([np.multiply.outer(A @ B.T, c).ravel() for A, B, c in own])
        for own in (truth, model)
    )
    return worst_cosine(*([columns] for columns in terms))


@settings(max_examples=8, deadline=None, derandomize=True)
@given(
    st.lists(st.integers(1, 3), min_size=1, max_size=3),
    st.integers(3, 6),
    st.sampled_from([0, 0.2]),
    st.integers(0, 999),
)
def test_planted_terms_come_back_in_the_order_of_their_sizes(sizes, slices, missing, seed):
    shape = (14, 12, slices)
    X, truth = make_block_terms(shape, sizes, noise=0.01, missing=missing, random_state=seed)
    result = fit(X, sizes)
    assert [A.shape[1] for A, _, _ in result.model] == sizes
    assert recovery(truth, result.model) > 0.999 and result.certificate.verdict == "unique"


def test_unique_needs_a_proof():
    assert "2008" in decide(make_block_terms((6, 6, 2), [2, 2, 2], random_state=0)[1]).reason
    assert "2011" in decide(make_block_terms((6, 6, 4), [2, 2, 2, 2], random_state=0)[1]).reason
    # Every mixture of two 2 x 2 matrices has rank 2, so those can be mixed freely.
    assert decide(make_block_terms((2, 2, 4), [2, 2], random_state=0)[1]).verdict == "unknown"
    (A, B, c), (D, E, f) = make_block_terms((6, 6, 3), [2, 2], random_state=0)[1]
    assert decide(BlockTerms.of([(A, B, c), (A, E, f)])).verdict == "unknown"
    assert decide(BlockTerms.of([(A, B, c), (D, E, -2 * c)])).verdict == "not_unique"


@pytest.mark.parametrize("mode", [0, 2])
def test_bars_hold_the_truth_and_new_slices_get_their_scores(mode):
    X, truth = make_block_terms((12, 9, 10), [1, 2], noise=0.05, random_state=1)
    result = fit(X, [1, 2], sample_mode=mode)
    errors = np.linalg.norm(np.abs(result.model.C) - np.abs(truth.C), axis=0)
    bars = result.certificate.error_bars
    assert bars.reliable.all() and (errors < bars.factors[2]).all() and bars.factors[2].max() < 0.1
    assert polyad.validate(result, X, random_state=0).components.replicates.all()
    terms = [np.multiply.outer(A @ B.T, c).take(3, mode) for A, B, c in truth]
    scores = result.project(X.take([3], mode)).iloc[0, :2].abs().astype(float)
    np.testing.assert_allclose(scores, np.linalg.norm(terms, axis=(1, 2)), atol=0.5)


def test_halves_may_have_fewer_samples_than_a_term_has_columns():
    X = make_block_terms((5, 8, 6), [3], noise=0.01, random_state=0)[0]
    assert not polyad.validate(fit(X, [3]), X, random_state=0).components.replicates.any()


def test_a_size_that_is_too_high_or_too_low_is_noticed():
    X = make_block_terms((12, 10, 6), [1, 3], noise=0.05, random_state=2)[0]
    assert fit(X, [2, 3]).certificate.unstable_components == (0,)
    assert not polyad.validate(fit(X, [1, 2]), X, random_state=0).checks.passed.any()


@pytest.mark.parametrize(
    ("shape", "sizes", "message"),
    [
        ((4, 5, 6), [2, 5], "size 5 is too large for matrices of 4 by 5"),
        ((4, 5, 6), 2, "must list the rank of each term"),
        ((4, 5, 6), [], "must list the rank of each term"),
        ((4, 5, 6), [1.5], "whole number"),
        ((4, 5), [2], "3 modes"),
    ],
)
def test_bad_sizes_are_named(shape, sizes, message):
    with pytest.raises(ValueError, match=message):
        fit(np.ones(shape), sizes)


def cp_fit(tensor, rank):
    with warnings.catch_warnings(action="ignore", category=polyad.PolyadWarning):
        return polyad.decompose(tensor, rank, random_state=0)


def peaks(shift):
    return np.array([x[:50] for x in make_shifted_peaks(10, 2, shift=shift, random_state=0)[0]])


def test_cp_names_parafac2_for_shifts_and_block_terms_for_parallel_columns():
    shifted = peaks(3).transpose(1, 2, 0)
    result = cp_fit(shifted, 2)
    assert "along mode 0 seem to shift between the slices of mode 2" in result.advice[0]
    assert "decompose_parafac2" in str(polyad.validate(result, shifted, random_state=0))
    blocks = make_block_terms((12, 10, 5), [1, 2], noise=0.02, random_state=0)[0]
    assert "block terms of the sizes [1, 2]:" in cp_fit(blocks, 3).advice[0]


@pytest.mark.parametrize("excess", [-1, 0, 1])
def test_cp_names_no_other_model_for_its_own_data(excess):
    alike = make_tensor((12, 10, 5), 3, noise=0.02, correlation=0.9, random_state=0)[0]
    assert cp_fit(peaks(0), 2 + excess).advice == cp_fit(alike, 3 + excess).advice == ()
