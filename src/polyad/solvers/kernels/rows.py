"""Least squares for the n rows of one factor, which is held transposed and padded, as `(R, n)`.

Each minimises the sum over i of x·N·x/2 - product[:, i]·x. The matrices N are packed by the rows of
their lower triangles into the columns of `normal`: one for each i or, where `each` is 0, the same
one in a single vector. A vector holds eight of the n problems.
"""

from polyad.algebra.namespace import HostArray
from polyad.runtime.kernels import inlined, inner_kernel, kernel
from polyad.runtime.padding import WIDTH
from polyad.runtime.simd import exceeds, load, maximum, minimum, store, zero
from polyad.solvers.sweep_rules import LEAST_ENTRY

BLOCK = 64
"""Rows that are finished together, while they are in the nearest cache."""

_PASSES = 6
"""The most passes of coordinate descent that an exact solve may cost, or else replaces."""


@inner_kernel
def packed(r: int, s: int) -> int:
    """Return the place of entry (r, s) of a symmetric matrix."""
    return max(r, s) * (max(r, s) + 1) // 2 + min(r, s)


def scratch_rows(rank: int) -> tuple[int, int]:
    """Return the rows of `masked` and `optimum`, which have the length of a block."""
    is_exact = rank**3 / 6 <= _PASSES * rank**2
    return is_exact * rank * (rank + 1) // 2, rank


@kernel(allocates=False)
def improve_nonnegative(
    normal: HostArray,
    each: int,
    product: HostArray,
    rows: HostArray,
    n: int,
    masked: HostArray,
    optimum: HostArray,
) -> None:
    """Improve nonnegative `rows` in place.

    Coordinate descent (HALS) finds the zeros, but crawls where terms are alike, as spectra are. So
    between two passes the other entries move to their joint optimum, which halves the sweeps.
    """
    for first in range(0, n, BLOCK):
        stop = min(first + BLOCK, n)
        for turn in range(2 if len(masked) else _PASSES):
            if turn and len(masked):
                _mask(normal, each, product, rows, first, stop, masked, optimum)
                solve_rows(masked, 1, optimum, stop - first)
                _approach(rows, first, stop, optimum)
            for r in range(len(rows)):
                for i in range(first, stop, WIDTH):
                    left = load(product, r, i)
                    for s in range(len(rows)):
                        if s != r:
                            left -= load(normal, packed(r, s), i * each) * load(rows, s, i)
                    best = left / load(normal, packed(r, r), i * each)
                    store(rows, r, i, maximum(best, LEAST_ENTRY))


@inlined
def _mask(
    normal: HostArray,
    each: int,
    product: HostArray,
    rows: HostArray,
    first: int,
    stop: int,
    masked: HostArray,
    right: HostArray,
) -> None:
    """Set up the equations of each row's positive entries, which leave the others at zero."""
    for i in range(first, stop, WIDTH):
        for r in range(len(rows)):
            is_free = exceeds(load(rows, r, i), LEAST_ENTRY)
            store(right, r, i - first, is_free * load(product, r, i))
            store(masked, packed(r, r), i - first, load(normal, packed(r, r), i * each))
            for s in range(r):
                is_kept = is_free * exceeds(load(rows, s, i), LEAST_ENTRY)
                store(
                    masked, packed(r, s), i - first, is_kept * load(normal, packed(r, s), i * each)
                )


@inlined
def _approach(rows: HostArray, first: int, stop: int, optimum: HostArray) -> None:
    """Move each row towards its optimum, until an entry is zero."""
    for i in range(first, stop, WIDTH):
        step = zero() + 1.0
        for r in range(len(rows)):
            own = load(rows, r, i)
            step = minimum(step, own / (own - minimum(load(optimum, r, i - first), 0.0)))
        for r in range(len(rows)):
            own = load(rows, r, i)
            store(rows, r, i, own + step * (load(optimum, r, i - first) - own))


@inner_kernel
def solve_rows(normal: HostArray, each: int, rows: HostArray, n: int) -> None:
    """Turn products into the unconstrained optimum, by Gaussian elimination within `normal`.

    Its diagonal gets the inverse pivots, with 0 for an unknown that has none.
    """
    rank = len(rows)
    for r in range(rank):
        for s in range(r + 1):
            own, other = packed(r, 0), packed(s, 0)
            for i in range(0, n if each else 1, WIDTH):
                left = load(normal, own + s, i)
                for k in range(s):
                    ratio = load(normal, other + k, i) * load(normal, packed(k, k), i)
                    left -= ratio * load(normal, own + k, i)
                if s == r:
                    left = exceeds(left, 0.0) / maximum(left, 1e-300)
                store(normal, own + s, i, left)
        for i in range(0, n, WIDTH):
            left = load(rows, r, i)
            for s in range(r):
                left -= load(normal, packed(r, 0) + s, i * each) * load(rows, s, i)
            store(rows, r, i, left * load(normal, packed(r, r), i * each))
    for r in range(rank - 2, -1, -1):
        for i in range(0, n, WIDTH):
            later = zero()
            for s in range(r + 1, rank):
                later += load(normal, packed(s, 0) + r, i * each) * load(rows, s, i)
            store(rows, r, i, load(rows, r, i) - later * load(normal, packed(r, r), i * each))
