"""The forward-backward pass of a fit. Its loops are serial and release the GIL.

A fit keeps every transition possible, so these loops may scale plain probabilities. The states lie
along the rows of padded matrices, eight in a vector.
"""

from typing import Any, NamedTuple

import numpy as np

from polyad.algebra.namespace import HostArray
from polyad.runtime.kernels import inlined, kernel
from polyad.runtime.padding import WIDTH, padded, zeros
from polyad.runtime.simd import entry, load, store, total, zero

_SEGMENT = 64
"""The steps whose transitions are counted together, while they are in the nearest cache."""


class Smoothed(NamedTuple):
    """What a block of n steps says of its states.

    Attributes
    ----------
    posteriors : array of shape (m, k)
        Step t adds its own to row `index[t]`.
    counts : array of shape (k, k)
        The expected transitions.
    edges : array of shape (3, k)
        The posteriors of the block's first step, of its last, and of all that begin a sequence.
    scales : array of shape (n,)
        Each step's likelihood, given the earlier ones.
    """

    posteriors: HostArray
    counts: HostArray
    edges: HostArray
    scales: HostArray


def smooth(
    table: HostArray,
    index: HostArray,
    first: HostArray,
    start: HostArray,
    resume: HostArray,
    moves: HostArray,
) -> Smoothed:
    """Step t has the likelihoods `table[index[t]]`, of an `(m, k)` table.

    A sequence begins from `start` wherever `first` is set. The block begins from `resume`.
    """
    size, (m, k), width = len(index), table.shape, padded(len(moves))
    room = zeros(k, width, width, width, 2, _SEGMENT, m, m + 3, size)
    forward, reverse, counts, priors, ahead, rows, sums, filtered = room
    forward[:k, :k], reverse[:k, :k] = moves, moves.T
    priors[:, :k], rows[:, :k] = (resume, start), table
    _forward(rows, index, first, priors, forward, k, filtered, scales := np.empty(size))
    _backward(rows, index, first, reverse, k, filtered, scales, ahead, sums, counts)
    return Smoothed(sums[:-3, :k], moves * counts[:k, :k], sums[-3:, :k], scales)


@inlined
def _product(rows: HostArray, t: int, matrix: HostArray, k: int, j: int) -> Any:
    """Return a vector of `rows[t] @ matrix`, from four sums that need not wait for each other."""
    a = b = c = d = zero()
    for i in range(0, k, 4):
        a += entry(rows, t, i) * load(matrix, i, j)
        b += entry(rows, t, i + 1) * load(matrix, i + 1, j)
        c += entry(rows, t, i + 2) * load(matrix, i + 2, j)
        d += entry(rows, t, i + 3) * load(matrix, i + 3, j)
    return (a + b) + (c + d)


@kernel(allocates=False)
def _forward(
    table: HostArray,
    index: HostArray,
    first: HostArray,
    priors: HostArray,
    moves: HostArray,
    k: int,
    filtered: HostArray,
    scales: HostArray,
) -> None:
    """`filtered[t] / scales[t]` gets the law of the state at t, given the steps up to there."""
    inverse = 1.0
    for t in range(len(index)):
        row, joints = index[t] + len(table) * (index[t] < 0), zero()
        for j in range(0, table.shape[1], WIDTH):
            if first[t] or t == 0:
                joint = load(priors, int(first[t]), j) * load(table, row, j)
            else:
                joint = _product(filtered, t - 1, moves, k, j) * (inverse * load(table, row, j))
            store(filtered, t, j, joint)
            joints += joint
        scales[t] = total(joints) + 1e-300
        inverse = 1 / scales[t]


@kernel(allocates=False)
def _backward(
    table: HostArray,
    index: HostArray,
    first: HostArray,
    reverse: HostArray,
    k: int,
    filtered: HostArray,
    scales: HostArray,
    ahead: HostArray,
    sums: HostArray,
    counts: HostArray,
) -> None:
    """Add the posteriors and then the edges to `sums`, and to `counts` the transitions' ratios.

    Those are the outer products of `filtered[t - 1]` with `ahead[(t - 1) % _SEGMENT]`, which holds
    what the steps from t on say of the state at t, or 0 if no transition leads there.
    """
    for t in range(len(index) - 1, -1, -1):
        row, is_last = index[t] + len(table) * (index[t] < 0), t + 1 == len(index)
        inverse = 1 / scales[t - 1] if t and not first[t] else 0.0
        if t % _SEGMENT == 0:
            _add_products(filtered, t, ahead, k, counts)
        for j in range(table.shape[1] - WIDTH, -1, -WIDTH):  # one way through memory
            if is_last or first[t + 1]:
                future = zero() + 1 / scales[t]
            else:
                future = _product(ahead, t % _SEGMENT, reverse, k, j)
            store(ahead, (t - 1) % _SEGMENT, j, future * (inverse * load(table, row, j)))
            posterior = future * load(filtered, t, j)
            store(sums, row, j, load(sums, row, j) + posterior)
            if t == 0 or is_last or first[t]:
                for edge, holds in enumerate((t == 0, is_last, first[t]), len(table)):
                    store(sums, edge, j, load(sums, edge, j) + posterior * (1.0 * holds))


@inlined
def _add_products(left: HostArray, begin: int, right: HostArray, k: int, out: HostArray) -> None:
    """Add the outer products of the rows of `left` from `begin` with those of `right`."""
    for i in range(0, k, 4):
        for j in range(0, out.shape[1], WIDTH):
            a, b, c, d = (
                load(out, i, j),
                load(out, i + 1, j),
                load(out, i + 2, j),
                load(out, i + 3, j),
            )
            for t in range(min(len(right), len(left) - begin)):
                lanes = load(right, t, j)
                a += entry(left, begin + t, i) * lanes
                b += entry(left, begin + t, i + 1) * lanes
                c += entry(left, begin + t, i + 2) * lanes
                d += entry(left, begin + t, i + 3) * lanes
            for offset, lanes in enumerate((a, b, c, d)):
                store(out, i + offset, j, lanes)
