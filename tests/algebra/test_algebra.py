import itertools
import multiprocessing
import subprocess
import sys
import threading

import numpy as np
import pytest
from helpers import assert_same_model, full, gaussian_factors, quick, seeds
from hypothesis import given
from threadpoolctl import threadpool_info, threadpool_limits

import polyad
from polyad.algebra.canonical import canonical
from polyad.algebra.monomials import entry_monomials, monomials
from polyad.runtime.threads import map_threads, serial_blas


@quick(25)
@given(seeds)
def test_canonical_form_ignores_order_scale_and_signs(seed):
    rng = np.random.default_rng(seed)
    cp = polyad.CP(rng.choice([1.0, 2.0], 5), gaussian_factors((3, 4, 5), 5, seed))
    order, scales = rng.permutation(5), rng.choice([-2.0, 0.5, 3.0], (3, 5))
    factors = [(f * scale)[:, order] for f, scale in zip(cp.factors, scales, strict=True)]
    other = polyad.CP((cp.weights / scales.prod(axis=0))[order], factors)
    assert_same_model(canonical(cp), canonical(other), 1e-12)
    np.testing.assert_allclose(full(*canonical(other)), full(*cp), atol=1e-12)
    assert (np.diff(canonical(other).weights) <= 0).all()


def test_match_undoes_a_permutation_and_signs():
    factors, order = gaussian_factors((4, 5, 6), 4), np.array([2, 0, 3, 1])
    other = [f[:, order] * [1, -1, 1, -3] for f in factors]
    found = polyad.match((None, factors), (np.ones(4), other))
    np.testing.assert_allclose(found.scores, 1)
    for mine, theirs, signs in zip(factors, other, found.signs, strict=True):
        assert ((mine * theirs[:, found.permutation] * signs).sum(axis=0) > 0.99).all()


def test_match_leaves_extra_terms_without_a_partner():
    factors = gaussian_factors((4, 5, 6), 3)
    found = polyad.match((None, factors), (None, [f[:, 1:] for f in factors]))
    assert found.permutation.tolist() == [-1, 0, 1]
    assert found.scores[0] == 0


@pytest.mark.parametrize("degree", [1, 2, 3, 4])
def test_monomials_expand_to_the_outer_power(degree):
    x = np.random.default_rng(0).standard_normal((4, 3))
    expected = [x[list(index)].prod(axis=0) for index in itertools.product(range(4), repeat=degree)]
    np.testing.assert_allclose(monomials(x, degree)[entry_monomials(4, degree)], expected)


def _nested_sums(size):
    return map_threads(lambda n: sum(map_threads(abs, range(n))), range(size))


def test_threads_serve_nested_calls_errors_and_forks():
    with threadpool_limits(2):
        assert _nested_sums(5) == [0, 0, 1, 3, 6]
        with pytest.raises(ZeroDivisionError):
            map_threads(lambda n: 1 / n, range(5))
        if "fork" in multiprocessing.get_all_start_methods():
            with multiprocessing.get_context("fork").Pool(1) as pool:
                assert pool.apply_async(_nested_sums, [5]).get(30) == [0, 0, 1, 3, 6]


def test_overlapping_thread_limits_are_restored():
    before, inside, done = threadpool_info(), threading.Event(), threading.Event()

    def hold():
        with serial_blas():
            inside.set()
            done.wait()

    thread = threading.Thread(target=hold)
    with serial_blas():
        thread.start()
        inside.wait()
    done.set()
    thread.join()
    assert threadpool_info() == before


def test_a_dense_decomposition_loads_no_heavy_library():
    code = (
        "import sys, numpy, polyad; polyad.decompose(numpy.arange(24.).reshape(2, 3, 4), 1);"
        "print({'sklearn', 'numba', 'pandas', 'matplotlib', 'scipy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
