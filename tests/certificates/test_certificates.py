import itertools
from functools import reduce

import numpy as np
import pytest
import scipy.linalg
from helpers import full, gaussian_factors, quick, seeds, unit
from hypothesis import given
from hypothesis import strategies as st

import polyad
from polyad import certify, identifiability, kruskal_rank
from polyad.certificates.bounds import global_distance
from polyad.certificates.error_bars import error_bars
from polyad.certificates.evidence import Budget
from polyad.certificates.koszul import koszul_test
from polyad.certificates.kruskal import product_profile
from polyad.certificates.lovitz_petrov import lovitz_petrov_test
from polyad.certificates.rank_one_span import _compound_margin, _lift_margin
from polyad.certificates.terracini import Terracini
from polyad.certificates.uniqueness import _prove
from polyad.moments.sums import symmetrized
from polyad.tensors.array_weights import DenseWeights


def least_of_subsets(matrix, size):
    subsets = itertools.combinations(range(matrix.shape[1]), size)
    return min(np.linalg.svd(matrix[:, s])[1][-1] for s in subsets) if size <= len(matrix) else 0


def signs_matrix(rng, rows, columns):
    matrix = rng.integers(-1, 2, (rows, columns)).astype(float)
    matrix[rng.integers(rows), ~matrix.any(axis=0)] = 1
    return matrix


@quick(80)
@given(seeds, st.integers(1, 6), st.integers(1, 8), st.sampled_from([None, 0.9, 1.37, 3.1, 30]))
def test_kruskal_rank_equals_brute_force(seed, rows, columns, tau):
    rng = np.random.default_rng(seed)
    matrix = signs_matrix(rng, rows, columns) if seed % 2 else rng.standard_normal((rows, columns))
    level = 1 / tau if tau else 1e-9
    expected = sum(least_of_subsets(matrix, k) >= level for k in range(1, columns + 1))
    found = kruskal_rank(matrix, tau)
    assert found.lower == found.upper == expected
    assert (found.witness is None) == (expected == columns)
    if found.witness:
        assert len(found.witness) == expected + 1
        assert least_of_subsets(matrix[:, found.witness], expected + 1) < level


def test_kruskal_rank_of_two_unbiased_bases():
    matrix = np.hstack([np.eye(4), scipy.linalg.hadamard(4) / 2])
    assert [kruskal_rank(matrix, tau)[:2] for tau in (1, 1.2, 1.5, 2, 1e4)] == [
        (k, k) for k in (1, 1, 2, 3, 3)
    ]


def test_a_large_matrix_gets_an_interval_and_a_planted_witness():
    matrix = gaussian_factors([40], 90)[0]
    found = kruskal_rank(matrix, budget=0.1)
    assert 2 <= found.lower < found.upper == 40
    matrix[:, 7] = matrix[:, 3] + matrix[:, 80]
    assert kruskal_rank(matrix, budget=0.1) == (2, 2, (3, 7, 80))


@quick(20)
@given(seeds)
def test_the_khatri_rao_lemma_is_a_lower_bound(seed):
    a, b = gaussian_factors((3, 4), 7, seed)
    product, profile = scipy.linalg.khatri_rao(a, b), product_profile([a, b], Budget.of(1))
    assert profile[5] > 0
    assert all(profile[k] <= least_of_subsets(product, k + 1) + 1e-12 for k in range(7))
    assert kruskal_rank([a, b], 5)[:2] == kruskal_rank(product, 5)[:2]


@quick(120)
@given(seeds, st.integers(3, 4))
def test_covers_decide_the_lovitz_petrov_condition(seed, order):
    rng = np.random.default_rng(seed)
    rank = int(rng.integers(2, 7))
    factors = [unit(signs_matrix(rng, int(rng.integers(2, 6)), rank)) for _ in range(order)]
    expected = all(
        sum(np.linalg.matrix_rank(f[:, s]) for f in factors) >= 2 * size + order - 1
        for size in range(2, rank + 1)
        for s in itertools.combinations(range(rank), size)
    )
    assert (lovitz_petrov_test(factors, Budget.of(1)) is not None) == expected


@pytest.mark.parametrize(
    ("n", "compound", "lift"), [(3, 4, 4), (4, 9, 8), (5, 14, 12), (6, 21, 18)]
)
def test_the_span_tests_stop_where_the_equations_run_out(n, compound, lift):
    for test, most in ((_compound_margin, compound), (_lift_margin, lift)):
        assert test(*gaussian_factors((n, n), most)) > 0
        assert test(*gaussian_factors((n, n), most + 1)) == 0


def test_the_lift_test_is_not_fooled_by_parallel_columns():
    a, b = gaussian_factors((6, 6), 3)
    a[:, 1] = a[:, 0]
    assert _lift_margin(a, b) == 0


@pytest.mark.parametrize(
    ("shape", "rank", "test"),
    [
        ((4, 4, 4), 5, "Kruskal"),
        ((20, 20, 20), 29, "Lovitz"),
        ((10, 10, 10), 17, "Koszul"),
        ((20, 20, 20), 34, "Koszul"),
        ((4, 5, 6), 8, "Koszul"),
        ((6, 6, 21), 21, "compound"),
        ((30, 30, 150), 120, "lift"),
        ((6, 6, 6, 6), 20, "grouped"),
        ((3,) * 9, 20, "grouped"),
        ((200, 200, 200), 100, "Kruskal"),
        ((5, 1, 5, 5), 3, "Kruskal"),
    ],
)
def test_generic_models_are_proved_unique(shape, rank, test):
    certificate = certify((None, gaussian_factors(shape, rank)))
    assert (certificate.verdict, certificate.locally_unique) == ("unique", True)
    assert test in certificate.reason
    assert certificate.margin > 1e-8


def test_special_models_with_small_kruskal_ranks_are_proved_unique():
    eye = np.eye(4)
    extra = [eye[1] + eye[2], eye[1] + eye[3], eye[0] + eye[3]]
    assert certify((None, [np.column_stack([eye, v]) for v in extra])).verdict == "unique"
    assert certify((None, [np.ones((2, 2)), *[np.eye(2)] * 3])).verdict == "unique"
    assert certify((None, gaussian_factors([8], 26) * 4)).verdict == "unique"


NOT_UNIQUE = [((4, 4, 4), 6), ((4, 4, 3), 5), ((6, 6, 3), 8), ((3, 3, 3), 4), ((3, 3, 5), 5)]
BLOCKS = [((2, 2, 1), 2), ((1, 3, 3), 2), ((2, 2, 2), 3), ((2, 2, 3), 3), *NOT_UNIQUE]


@quick(60)
@given(seeds, st.sampled_from(BLOCKS), st.integers(0, 5), st.integers(0, 5), st.booleans())
def test_a_planted_non_unique_block_is_never_called_unique(seed, block, terms, rows, fourth):
    rng = np.random.default_rng(seed)
    shape, rank = block
    factors = []
    for inner in gaussian_factors((*shape, 1)[: 3 + fourth], rank, seed):
        n = len(inner) + int(rng.integers(rows + 1))
        rotation = np.linalg.qr(rng.standard_normal((n, n)))[0][:, : len(inner)]
        factors.append(np.hstack([rotation @ inner, rng.standard_normal((n, terms))]))
    order = rng.permutation(rank + terms)
    factors = [factors[j][:, order] for j in rng.permutation(len(factors))]
    scaled = [f * 10.0 ** rng.uniform(-30, 30, len(order)) for f in factors]
    assert certify((rng.standard_normal(len(order)), scaled), budget=0.1).verdict != "unique"
    # Nor by the sufficient tests alone, when no rival has been looked for.
    long = [unit(f) for f in factors if len(f) > 1]
    assert len(long) < 3 or not _prove(long, False, Budget.of(0.1))
    assert len(long) != 3 or not koszul_test(long, Budget.of(0.1))


def test_rivals_give_the_same_tensor_with_other_terms():
    parallel = gaussian_factors((4, 5, 6, 3), 3)
    parallel[0][:, 2], parallel[3][:, 2] = -parallel[0][:, 0], parallel[3][:, 0]
    for factors in (parallel, gaussian_factors((2, 2, 4), 5), gaussian_factors((4, 5), 2)):
        cp = polyad.CP(np.linspace(-1, 3, factors[0].shape[1]) + 0.1, factors)
        certificate = certify(cp)
        assert certificate.verdict == "not_unique"
        np.testing.assert_allclose(full(*certificate.rival), full(*cp), atol=1e-12)
        assert polyad.match(cp, certificate.rival).scores.min() < 0.999
    assert certify((None, parallel)).non_unique_components == (0, 2)


def test_surplus_parameters_give_the_dimension_of_the_family():
    assert certify((None, gaussian_factors((3, 3, 3), 5))).family_dimension == 35 - 27
    assert certify((None, gaussian_factors([3], 4) * 3)).family_dimension == 12 - 10


@pytest.mark.parametrize(("column", "local"), [((2, 3, 4), None), ((2, 3, 5), True)])
def test_the_jacobian_alone_never_decides(column, local):
    a, b = (np.column_stack([np.eye(3), np.ones(3), last]) for last in ((1, 2, 3), column))
    certificate = certify((None, [a, b, np.eye(5)]))
    assert (certificate.verdict, certificate.locally_unique) == ("unknown", local)


def test_past_the_tests_local_and_generic_uniqueness_are_reported():
    certificate = certify((None, gaussian_factors((10, 10, 10), 25)))
    assert certificate.verdict == "unknown"
    assert certificate.locally_unique and certificate.generically_unique


def test_the_budget_says_what_it_skipped_and_can_be_raised():
    cp = (None, gaussian_factors((20, 20, 20), 34))
    small = certify(cp, budget=0.01)
    assert small.verdict == "unknown"
    assert "Koszul flattenings" in small.skipped
    assert certify((None, gaussian_factors((50, 50, 50), 9000))).skipped == ("every test",)


def tangent_jacobian(factors):
    blocks = []
    for r in range(factors[0].shape[1]):
        vectors = [f[:, [r]] for f in factors]
        moves = [
            [np.eye(len(v)) if j == k else v for j, v in enumerate(vectors)]
            for k in range(len(factors))
        ]
        blocks.append(scipy.linalg.orth(np.hstack([reduce(np.kron, move) for move in moves])))
    return np.hstack(blocks)


@pytest.mark.parametrize(
    ("shape", "rank"), [((3, 4, 5), 4), ((12, 3, 9), 3), ((9, 9, 9), 13), ((3,) * 4, 5)]
)
def test_the_condition_number_is_that_of_the_explicit_jacobian(shape, rank):
    factors = gaussian_factors(shape, rank)
    expected = 1 / np.linalg.svd(tangent_jacobian(factors))[1][-1]
    assert certify((None, factors)).condition_number == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize(("cosine", "expected"), [(0, 1), (0.5, 2.395211), (0.99, 992.5848)])
def test_the_condition_number_of_two_terms(cosine, expected):
    factor = np.array([[1, cosine], [0, np.sqrt(1 - cosine**2)]])
    assert certify((None, [factor] * 3)).condition_number == pytest.approx(expected, rel=1e-6)


def test_the_matrix_free_condition_number_is_a_close_lower_bound():
    factors = gaussian_factors((20, 20, 20), 30)
    exact = np.linalg.eigvalsh(Terracini(factors, False).matrix())[0] ** -0.5
    certificate = certify((None, factors))
    assert certificate.condition_is_lower_bound
    assert 0.99 * exact < certificate.condition_number <= exact * (1 + 1e-9)


@pytest.mark.parametrize("kind", ["plain", "gaps", "symmetric"])
def test_error_bars_cover_95_percent(kind):
    rng, weights = np.random.default_rng(0), np.array([4.0, 3, 2, 1])
    factors = (
        gaussian_factors([7], 4) * 3 if kind == "symmetric" else gaussian_factors((6, 7, 8), 4)
    )
    clean, covered = full(weights, factors), []
    mask = rng.random(clean.shape) < 0.6 if kind == "gaps" else None
    for _ in range(300):
        noise = 0.003 * rng.standard_normal(clean.shape)
        noisy = clean + (symmetrized(noise) if kind == "symmetric" else noise)
        result = polyad.decompose(
            noisy, 4, init=(weights, factors), mask=mask, symmetric=kind == "symmetric"
        )
        bars = result.certificate.error_bars
        assert bars.reliable.all()
        cosines = [
            np.abs((a * b).sum(axis=0)) for a, b in zip(factors, result.cp.factors, strict=True)
        ]
        turns = np.sqrt(2 - 2 * np.array(cosines)) <= bars.factors
        covered.append([np.abs(result.cp.weights - weights) <= bars.weights, *turns])
    assert np.all(np.abs(np.mean(covered, axis=(0, 2)) - 0.95) <= 0.02)


@pytest.mark.parametrize("symmetric", [False, True])
def test_simulated_error_bars_agree_with_exact_ones(symmetric):
    factors = gaussian_factors([40], 12) * 3 if symmetric else gaussian_factors((15, 12, 30), 20)
    cp = polyad.CP(np.ones(factors[0].shape[1]), factors)
    tangents = Terracini(factors, symmetric)
    exact = error_bars(cp, tangents, 1e-3, 1000, Budget.of(1))
    tangents.__class__ = type("Costly", (Terracini,), {"matrix_cost": np.inf})
    simulated = error_bars(cp, tangents, 1e-3, 1000, Budget.of(1))
    np.testing.assert_allclose(simulated.factors, exact.factors, rtol=0.2)
    np.testing.assert_allclose(simulated.weights, exact.weights, rtol=0.4)


def test_a_component_below_the_noise_is_unstable():
    clean = full([4.0, 3.0, 0.1], gaussian_factors((6, 7, 8), 3))
    noisy = clean + 0.02 * np.random.default_rng(5).standard_normal(clean.shape)
    cp = polyad.decompose(noisy, 3, random_state=0).cp
    assert certify(cp, noisy).unstable_components == (2,)
    assert certify(cp).error_bars is None


def test_too_few_observed_entries_are_not_called_unique():
    factors = gaussian_factors((5, 6, 7), 3)
    mask = np.ones((5, 6, 7), dtype=bool)
    mask[0] = False
    mask[0, 0, :2] = True
    assert certify((None, factors), full(np.ones(3), factors), mask=mask).verdict == "unknown"


def test_rigorous_bounds_have_their_worked_values():
    factor = np.linalg.cholesky(0.5 * np.eye(3) + 0.5).T
    certificate = certify((None, [factor] * 3))
    assert certificate.distance_bound(1e-3) == pytest.approx((0.0025404, 0.3987, True), rel=1e-3)
    assert global_distance(np.ones(3), [factor] * 3, 1e-3) == pytest.approx(0.024691, rel=1e-4)
    assert not certificate.distance_bound(0.03).is_global
    assert certificate.distance_bound(0.05) is None


@quick(60)
@given(seeds, st.floats(-4, -1.5))
def test_perturbed_models_obey_the_rigorous_bounds(seed, exponent):
    rng, factors = np.random.default_rng(seed), gaussian_factors((5, 6, 4), 3, seed)
    weights = rng.uniform(1, 2, 3)
    moved = [f + 10**exponent * f @ rng.standard_normal((3, 3)) for f in factors]
    change = [
        full([w], [f[:, [r]] for f in moved]) - full([w], [f[:, [r]] for f in factors])
        for r, w in enumerate(weights)
    ]
    epsilon, distance = np.linalg.norm(sum(change)), np.linalg.norm(change)
    assert distance <= global_distance(weights, factors, epsilon)
    bound = certify((weights, factors)).distance_bound(epsilon)
    assert bound is None or distance <= bound.near or distance >= bound.far


def test_robust_uniqueness_depends_on_tau():
    factor = np.linalg.cholesky(0.5 * np.eye(3) + 0.5).T  # its least singular value is 0.707
    certificate = certify((np.full(3, 8.0), [factor, factor, np.eye(3)]))
    robust = certificate.robust_uniqueness(0.71)
    assert (robust.holds, robust.theorem, robust.required) == (True, "theorem 2.6", 8)
    assert robust.rho == pytest.approx(2)
    assert certificate.robust_uniqueness([0.7, 0.7, 1]).holds is False
    assert certify((None, [np.eye(4)] * 4)).robust_uniqueness(2).theorem == "corollary 3.9"


@pytest.mark.parametrize(
    ("shape", "rank", "symmetric", "verdict"),
    [
        ((20, 20, 20), 137, False, "unique"),
        ((20, 20, 20), 138, False, "not_unique"),
        ((100, 100, 100), 190, False, "unique"),
        ((100, 100, 100), 2000, False, "unknown"),
        ((4, 4, 4), 6, False, "unknown"),
        ((3, 4, 4), 5, False, "not_unique"),
        ((3, 3, 2, 2), 5, False, "not_unique"),
        ((9, 2, 2), 2, False, "unique"),
        ((9, 3, 3), 5, False, "unknown"),
        ((5, 4, 3), 6, False, "unique"),
        ((7, 7), 2, False, "not_unique"),
        ((6, 6, 6), 9, True, "unknown"),
        ((20,) * 4, 150, True, "unique"),
    ],
)
def test_generic_identifiability(shape, rank, symmetric, verdict):
    assert identifiability(shape, rank, symmetric).verdict == verdict


@quick(100)
@given(st.lists(st.integers(2, 12), min_size=3, max_size=5))
def test_the_kruskal_limit_is_the_last_rank_that_meets_the_condition(shape):
    meets = [r for r in range(2, 40) if sum(min(n, r) for n in shape) >= 2 * r + len(shape) - 1]
    assert identifiability(shape, 1).kruskal_limit == max(meets)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ((None, [np.eye(2), np.eye(2), np.full((2, 2), np.nan)]), "infinite values in factor 2"),
        ((None, [np.eye(2), np.eye(2), np.eye(3)]), "all of one rank"),
        ((np.ones(3), [np.eye(2)] * 3), "weights of shape"),
        (np.ones((3, 3, 3)), "pair"),
    ],
)
def test_bad_models_are_refused(model, message):
    with pytest.raises((ValueError, TypeError), match=message):
        certify(model)


def test_bounds_after_an_unseen_slice_are_about_the_whole_model():
    cp = polyad.CP(np.ones(2), [np.array([[1.0, 0], [0, 1], [100, 100]]), np.eye(2), np.eye(2)])
    mask = np.broadcast_to(np.arange(3)[:, None, None] < 2, cp.shape)
    masked = polyad.certify(cp, cp.to_tensor(), mask=mask)
    assert masked.non_unique_components == (0, 1)
    assert masked.distance_bound(1e-5) == polyad.certify(cp).distance_bound(1e-5)


def test_a_term_that_underflows_is_not_taken_for_zero():
    with pytest.raises(ValueError, match="too small"):
        polyad.certify((np.ones(2), [1e-120 * np.eye(2)] * 3))


@pytest.mark.parametrize("mode", range(3))
def test_gaps_that_samples_share_give_the_same_eigenvalues_from_a_small_matrix(mode):
    rng, shape = np.random.default_rng(mode), (9, 8, 7)
    factors = [f / np.linalg.norm(f, axis=0) for f in (rng.standard_normal((n, 3)) for n in shape)]
    weights = (rng.random(shape) * (rng.random(shape) < 0.7)).take([0] * shape[mode], mode)
    whole = Terracini(factors, False, DenseWeights(weights))
    small = whole.condensed()
    values, kept = (np.linalg.eigvalsh(one.matrix()) for one in (whole, small))
    assert small.size < whole.size and np.abs(values[:, None] - kept).min(axis=1).max() < 1e-10
