"""The loops of a PARAFAC2 sweep that go slice by slice, on matrices too small for BLAS."""

import math

import numpy as np

from polyad.algebra.namespace import HostArray
from polyad.runtime.kernels import kernel

_ORTHOGONAL = 1e-8
"""Jacobi's method converges quadratically, so a round with no cosine above this is the last."""

_MOST_ROUNDS = 30

_PASSES = 3
"""Passes of coordinate descent over a factor. They cost little beside the Procrustes problems."""

_TINY = 1e-300

FREE = -1e300
"""The floor of a factor that may have any sign. Fast arithmetic allows no infinity."""


@kernel()
def align(
    targets: HostArray, offsets: HostArray, scores: HostArray, shape: HostArray, turns: HostArray
) -> tuple[HostArray, HostArray]:
    """Solve each slice's Procrustes problem: P_k = the polar factor of Z_k diag(scores[k]) Hᵀ.

    `targets` is `(R, rows)` and holds each Z_kᵀ between two `offsets`; H is `shape`. Returns the
    P_kᵀ laid out alike, and the `(K, R, R)` products P_kᵀ Z_k. `turns` holds the right singular
    vectors of the last call, from which the next needs few rotations.
    """
    count, rank = scores.shape
    bases, overlaps = np.zeros_like(targets), np.empty((count, rank, rank))
    work = np.empty((rank, np.max(offsets[1:] - offsets[:-1])))
    for k in range(count):
        start, turn = np.uint64(offsets[k]), turns[k]
        length = np.uint64(offsets[k + 1] - offsets[k])
        for i in range(rank):
            for n in range(length):
                work[i, n] = 0.0
            for r in range(rank):
                weight = 0.0
                for j in range(rank):
                    weight += turn[i, j] * shape[j, r]
                weight *= scores[k, r]
                for n in range(length):
                    work[i, n] += weight * targets[r, start + n]
        _orthogonalize(work, length, turn)
        for j in range(rank):
            for i in range(rank):
                weight = turn[i, j]
                for n in range(length):
                    bases[j, start + n] += weight * work[i, n]
            for r in range(rank):
                total = 0.0
                for n in range(length):
                    total += bases[j, start + n] * targets[r, start + n]
                overlaps[k, j, r] = total
    return bases, overlaps


@kernel()
def _orthogonalize(rows: HostArray, length: np.uint64, turn: HostArray) -> None:
    """Rotate pairs of rows, and those of `turn`, until they are orthogonal; then normalise them.

    This is the one-sided Jacobi SVD, which finds the direction of a weak component accurately.
    """
    rank = len(rows)
    for _ in range(_MOST_ROUNDS):
        is_done = True
        for i in range(rank):
            for j in range(i):
                first = second = cross = 0.0
                for n in range(length):
                    first += rows[i, n] ** 2
                    second += rows[j, n] ** 2
                    cross += rows[i, n] * rows[j, n]
                if cross**2 <= _ORTHOGONAL**4 * first * second + _TINY:
                    continue
                is_done = is_done and cross**2 <= _ORTHOGONAL**2 * first * second
                half = (second - first) / 2
                tangent = cross / (half + math.copysign(math.sqrt(half**2 + cross**2), half))
                cos = 1 / math.sqrt(1 + tangent**2)
                sin = cos * tangent
                for n in range(length):
                    x, y = rows[i, n], rows[j, n]
                    rows[i, n], rows[j, n] = cos * x - sin * y, sin * x + cos * y
                for r in range(rank):
                    x, y = turn[i, r], turn[j, r]
                    turn[i, r], turn[j, r] = cos * x - sin * y, sin * x + cos * y
        if is_done:
            break
    for i in range(rank):
        square = _TINY
        for n in range(length):
            square += rows[i, n] ** 2
        scale = 1 / math.sqrt(square)
        for n in range(length):
            rows[i, n] *= scale


@kernel()
def improve(factor: HostArray, normal: HostArray, product: HostArray, floor: float) -> float:
    """Move each row of a factor towards `row @ normal = product`, with no entry below `floor`.

    Returns the squared norm that the factor then explains.
    """
    count, rank = factor.shape
    for _ in range(_PASSES):
        for r in range(rank):
            step = 1 / (normal[r, r] + _TINY)
            for i in range(count):
                slope = product[i, r]
                for s in range(rank):
                    slope -= factor[i, s] * normal[r, s]
                factor[i, r] = max(factor[i, r] + step * slope, floor)
    explained = 0.0
    for i in range(count):
        for r in range(rank):
            twice = 2 * product[i, r]
            for s in range(rank):
                twice -= factor[i, s] * normal[r, s]
            explained += factor[i, r] * twice
    return explained


@kernel()
def _gram(factor: HostArray) -> HostArray:
    rank = factor.shape[1]
    gram = np.zeros((rank, rank))
    for i in range(len(factor)):
        for r in range(rank):
            for s in range(rank):
                gram[r, s] += factor[i, r] * factor[i, s]
    return gram


@kernel()
def _times(first: HostArray, second: HostArray) -> HostArray:
    """Multiply entrywise, in place. An array expression takes far longer to compile."""
    for r in range(len(first)):
        for s in range(len(first)):
            first[r, s] *= second[r, s]
    return first


@kernel()
def refit_shape(
    overlaps: HostArray, metric: HostArray, scores: HostArray, shape: HostArray
) -> None:
    """Improve H in place, given `align`'s products and the loadings' Gram matrix `metric`."""
    count, rank = scores.shape
    product = np.zeros((rank, rank))
    for k in range(count):
        for j in range(rank):
            for r in range(rank):
                product[j, r] += overlaps[k, j, r] * scores[k, r]
    improve(shape, _times(_gram(scores), metric), product, FREE)


@kernel()
def refit_scores(
    overlaps: HostArray, metric: HostArray, scores: HostArray, shape: HostArray, floor: float
) -> float:
    """As `refit_shape`, for the scores. Returns the squared norm that the model explains."""
    count, rank = scores.shape
    product = np.zeros((count, rank))
    for k in range(count):
        for j in range(rank):
            for r in range(rank):
                product[k, r] += overlaps[k, j, r] * shape[j, r]
    return improve(scores, _times(_gram(shape), metric), product, floor)


@kernel()
def scaled_profiles(
    bases: HostArray, offsets: HostArray, scores: HostArray, shape: HostArray
) -> HostArray:
    """Return each (P_k H diag(scores[k]))ᵀ, laid out like `bases`."""
    count, rank = scores.shape
    profiles = np.zeros_like(bases)
    for k in range(count):
        for r in range(rank):
            for j in range(rank):
                weight = shape[j, r] * scores[k, r]
                for n in range(np.uint64(offsets[k]), np.uint64(offsets[k + 1])):
                    profiles[r, n] += weight * bases[j, n]
    return profiles
