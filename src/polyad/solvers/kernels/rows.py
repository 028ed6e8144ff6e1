"""Least squares for the n rows of one factor, which is held transposed, as `(R, n)`.

Each minimises the sum over i of x·N·x/2 - product[:, i]·x. The matrices N are packed by the rows of
their lower triangles into `count` columns of `normal`: one for each i, or a single one for all.
The inner loops run over i, so that one instruction serves several rows.
"""

import math

from polyad.algebra.namespace import HostArray
from polyad.runtime.kernels import inlined, inner_kernel, kernel
from polyad.solvers.sweep_rules import LEAST_ENTRY

_BLOCK = 128
"""Rows that are finished together, while they are in the nearest cache."""

_PASSES = 6
"""The most passes of coordinate descent that an exact solve may cost, or else replaces."""


@inner_kernel
def packed(r: int, s: int) -> int:
    """Return the place of entry (r, s) of a symmetric matrix, for r >= s."""
    return r * (r + 1) // 2 + s


def scratch_shape(rank: int) -> tuple[int, int]:
    """Return the shape of the scratch space that `improve_nonnegative` needs."""
    is_exact = rank**3 / 6 <= _PASSES * rank**2
    return (rank * (rank + 3) // 2 if is_exact else 0), _BLOCK


@kernel()
def improve_nonnegative(
    normal: HostArray, count: int, product: HostArray, rows: HostArray, n: int, scratch: HostArray
) -> None:
    """Improve nonnegative `rows` in place.

    Coordinate descent (HALS) finds the zeros, but crawls where terms are alike, as spectra are. So
    between two passes the other entries move to their joint optimum, which halves the sweeps.
    """
    for first in range(0, n, _BLOCK):
        block = slice(first, min(first + _BLOCK, n))
        for turn in range(2 if len(scratch) else _PASSES):
            if turn and len(scratch):
                _solve_on_support(normal, count, product, rows, block, scratch)
            for r in range(len(rows)):
                own, target = rows[r, block], product[r, block]
                for i in range(len(own)):
                    own[i] = target[i]
                _substitute(normal, count, rows, block, r, range(len(rows)))
                for i in range(len(own)):
                    own[i] = max(own[i], LEAST_ENTRY)


@inlined
def _solve_on_support(
    normal: HostArray,
    count: int,
    product: HostArray,
    rows: HostArray,
    block: slice,
    scratch: HostArray,
) -> None:
    """Move each row's positive entries towards their optimum, until one of them is zero."""
    masked, optimum, n = scratch[: len(normal)], scratch[len(normal) :], block.stop - block.start
    for r in range(len(rows)):
        own, target = rows[r, block], product[r, block]
        for i in range(n):
            optimum[r, i] = target[i] * (own[i] > LEAST_ENTRY)
        for s in range(r + 1):
            entry, other = packed(r, s), rows[s, block]
            shared, each = normal[entry, 0], normal[entry, block]
            for i in range(n):
                is_kept = (r == s) | (min(own[i], other[i]) > LEAST_ENTRY)
                masked[entry, i] = is_kept * (each[i] if count > 1 else shared)
    solve_rows(masked, n, optimum, n)
    steps = masked[0]
    for i in range(n):
        steps[i] = 1.0
    for r in range(len(rows)):
        own = rows[r, block]
        for i in range(n):
            steps[i] = min(steps[i], own[i] / (own[i] - min(optimum[r, i], 0.0)))
    for r in range(len(rows)):
        own = rows[r, block]
        for i in range(n):
            own[i] += steps[i] * (optimum[r, i] - own[i])


@inner_kernel
def solve_rows(normal: HostArray, count: int, rows: HostArray, n: int) -> None:
    """Turn products into the unconstrained optimum, and `normal` into its Cholesky factors."""
    rank = len(rows)
    for r in range(rank):
        for s in range(r + 1):
            entry, pivots = normal[packed(r, s)], normal[packed(s, s)]
            lefts, rights = normal[packed(r, s) - s :], normal[packed(s, s) - s :]
            if count == 1:
                total = 0.0
                for k in range(s):
                    total += lefts[k, 0] * rights[k, 0]
                entry[0] -= total
            for k in range(s * (count > 1)):
                for i in range(count):
                    entry[i] -= lefts[k, i] * rights[k, i]
            if s < r:
                for i in range(count):
                    entry[i] /= pivots[i]
            else:
                for i in range(count):  # an unknown without a pivot becomes 0
                    entry[i] = math.sqrt(entry[i]) if entry[i] > 0 else 1e150
    for r in range(rank):
        _substitute(normal, count, rows, slice(0, n), r, range(r))
    for r in range(rank - 1, -1, -1):
        _substitute(normal, count, rows, slice(0, n), r, range(r, rank))


@inner_kernel
def _substitute(
    normal: HostArray, count: int, rows: HostArray, block: slice, r: int, known: range
) -> None:
    """Solve equation r for `rows[r]`, which holds its right side, given the `known` unknowns."""
    own = rows[r, block]
    for s in known:
        other, entry = rows[s, block], packed(max(r, s), min(r, s))
        if s != r and count == 1:
            shared = normal[entry, 0]
            for i in range(len(own)):
                own[i] -= shared * other[i]
        elif s != r:
            each = normal[entry, block]
            for i in range(len(own)):
                own[i] -= each[i] * other[i]
    shared, pivots = 1 / normal[packed(r, r), 0], normal[packed(r, r), block]
    for i in range(len(own)):
        own[i] = own[i] * shared if count == 1 else own[i] / pivots[i]
