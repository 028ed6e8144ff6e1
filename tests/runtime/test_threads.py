"""The number of threads changes the time, and not the result."""

import numpy as np
import pytest
from cases import case
from scipy.sparse import coo_array
from threadpoolctl import threadpool_limits

import polyad
from polyad.runtime.threads import worker_count

TENSOR = polyad.datasets.make_tensor((70, 60, 50), 3, noise=0.05, random_state=0)[0]


def with_one_and_two(function):
    results = []
    for count in (1, 2):
        with threadpool_limits(count):
            if worker_count() < count:
                pytest.skip("BLAS takes no second thread")
            results.append(function())
    return results


@pytest.mark.parametrize("name", ["gaussians", "classes", "lda", "gaussian hmm"])
def test_a_model_is_the_same(name):
    model, X, learned = case(name)
    np.testing.assert_allclose(*with_one_and_two(lambda: learned(model.fit(X))), atol=1e-4)


@pytest.mark.parametrize("absent", ["zero", "missing"])
def test_a_sparse_decomposition_is_the_same(absent):
    X = coo_array(TENSOR * (np.random.default_rng(0).random(TENSOR.shape) < 0.7))
    fits = with_one_and_two(lambda: polyad.decompose(X, 3, absent=absent, random_state=0))
    np.testing.assert_allclose(*(fit.cp.weights for fit in fits), rtol=1e-5)


def test_bars_from_samples_are_the_same():
    fits = with_one_and_two(lambda: polyad.decompose(TENSOR, 2, sample_mode=0, random_state=0))
    np.testing.assert_allclose(*(fit.certificate.error_bars.weights for fit in fits), rtol=1e-3)
