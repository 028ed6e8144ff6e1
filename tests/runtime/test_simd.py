import numba
import numpy as np
from helpers import quick, seeds
from hypothesis import given

from polyad.runtime.padding import WIDTH, widened, zeros
from polyad.runtime.simd import entry, exceeds, load, maximum, minimum, store, total, zero


@numba.njit
def mixed(rows, out):
    sums = zero()
    for j in range(0, rows.shape[1], WIDTH):
        a, b = load(rows, 0, j), load(rows, 1, j)
        store(out, 0, j, maximum(a, b) - minimum(a, 0.5) * exceeds(b, a))
        store(out, 1, j, entry(rows, 1, 0) / (2 + a * a))
        sums += a * b
    return total(sums)


@quick(20)
@given(seeds)
def test_vectors_compute_what_numpy_does(seed):
    rng = np.random.default_rng(seed)
    a, b = rows = rng.standard_normal((2, n := rng.integers(1, 40)))
    (out,) = zeros(n, 2)
    np.testing.assert_allclose(mixed(widened(rows), out), a @ b, atol=1e-12)
    expected = np.maximum(a, b) - np.minimum(a, 0.5) * (b > a), b[0] / (2 + a * a)
    np.testing.assert_allclose(out[:, :n], expected)


def test_padded_matrices_are_aligned_and_apart():
    matrices = zeros(11, 3, 0, 2)
    assert [matrix.shape for matrix in matrices] == [(3, 16), (0, 16), (2, 16)]
    assert matrices[0].ctypes.data % 64 == matrices[2].ctypes.data % 64 == 0
    assert not np.shares_memory(matrices[0], matrices[2])
