"""The loops of Gaussians with full covariances. On small matrices they cost less than LAPACK."""

import math

import numpy as np

from polyad.algebra.namespace import HostArray
from polyad.runtime.kernels import inner_kernel, kernel


@kernel()
def condition(
    centred: HostArray,
    missing: HostArray,
    precision: HostArray,
    weights: HostArray,
    log_dets: HostArray,
    spread: HostArray,
) -> None:
    """Fill the gaps of `(n, d)` centred rows, which are 0 there, with their conditional means.

    `log_dets` gets log det(Λ[m, m] / 2π) of each row. The conditional covariances, times
    `weights`, are added to the `(d, d)` `spread`.

    Given the observed entries, the missing ones m have the covariance inv(Λ[m, m]), for the
    precision Λ. So a row costs the cube of its number of gaps, and no pattern has an inverse.
    """
    size = centred.shape[1]
    gaps, pull, inverse = np.empty(size, np.int64), np.empty(size), np.empty((size, size))
    for i in range(len(centred)):
        count = 0
        for j in range(size):
            if missing[i, j]:
                gaps[count], count = j, count + 1
        for a in range(count):
            pull[a] = 0.0
            for j in range(size):
                pull[a] -= precision[gaps[a], j] * centred[i, j]
            for b in range(count):
                inverse[a, b] = precision[gaps[a], gaps[b]]
        log_dets[i] = _invert(inverse, count) - count * math.log(2 * math.pi)
        for a in range(count):
            for b in range(count):
                centred[i, gaps[a]] += inverse[a, b] * pull[b]
                spread[gaps[a], gaps[b]] += weights[i] * inverse[a, b]


@kernel()
def natural_parameters(means: HostArray, covariances: HostArray, out: HostArray) -> None:
    """Give each row of `out` a log-density's intercept and its slopes in x and in x's products."""
    size = means.shape[1]
    precision = np.empty((size, size))
    for j in range(len(means)):
        for a in range(size):
            for b in range(size):
                precision[a, b] = covariances[j, a, b]
        constant, place = _invert(precision, size) + size * math.log(2 * math.pi), 1 + size
        for a in range(size):
            pull = 0.0
            for b in range(size):
                pull += precision[a, b] * means[j, b]
            out[j, 1 + a], constant = pull, constant + pull * means[j, a]
            for b in range(a, size):
                out[j, place], place = -precision[a, b] * (0.5 if a == b else 1.0), place + 1
        out[j, 0] = -0.5 * constant


@inner_kernel
def _invert(matrix: HostArray, size: int) -> float:
    """Invert a positive definite leading block in place (Gauss-Jordan), and return its log det."""
    log_det = 0.0
    for p in range(size):
        pivot = matrix[p, p]
        log_det += math.log(pivot)
        matrix[p, p] = 1.0
        for b in range(size):
            matrix[p, b] /= pivot
        for a in range(size):
            if a != p:
                factor, matrix[a, p] = matrix[a, p], 0.0
                for b in range(size):
                    matrix[a, b] -= factor * matrix[p, b]
    return log_det
