"""Least squares for one factor under signs or a single peak.

Each minimises the sum over rows i of x·normal[i]·x/2 - product[i]·x. `normal` holds one matrix for
each row, or a single one for them all. For `nonnegative_rows` it may hold a few that take turns.
"""

import numpy as np

from polyad.algebra.namespace import HostArray
from polyad.runtime.kernels import kernel

_EXCHANGES = 5
"""From the signs of the sweep before, one or two guesses are right. Rarely they go in a circle."""

_MOST_PIVOTED = 30
"""Above this rank, a factorisation for each row costs more than the sweeps that it saves."""

_BLOCK = 128
"""Rows that are finished together, while they are in the nearest cache."""

_SINGULAR = 1e-13
"""A pivot under this share of its diagonal entry is rounding."""


@kernel()
def nonnegative_rows(
    normal: HostArray, product: HostArray, start: HostArray, passes: int, floor: float
) -> HostArray:
    """Return `(n, R)` rows that improve on `start` and have no entry under `floor`.

    Each is the optimum, by block principal pivoting (Kim and Park, 2011), or else is improved by
    coordinate descent. Exact rows save most sweeps where terms are alike, as spectra are.
    """
    rows = start.copy()
    count, rank = rows.shape
    root, solution = np.empty((rank, rank)), np.empty(rank)
    free, chosen = np.empty(rank, np.bool_), np.empty(rank, np.int64)
    for i in range(count):
        own, is_optimal = i % len(normal), False
        for r in range(rank):
            free[r] = rows[i, r] > floor
        for _ in range(_EXCHANGES if rank <= _MOST_PIVOTED else 0):
            size = 0
            for r in range(rank):
                chosen[size] = r
                size += free[r]
            if not _solve_chosen(normal[own], product[i], chosen, size, root, solution):
                break
            is_optimal = True
            for r in range(rank):
                if not free[r]:
                    slope = product[i, r]
                    for k in range(size):
                        slope -= normal[own, r, chosen[k]] * solution[k]
                    if slope > 0:
                        free[r], is_optimal = True, False
            for k in range(size):
                if solution[k] < 0:
                    free[chosen[k]], is_optimal = False, False
            if is_optimal:
                for r in range(rank):
                    rows[i, r] = floor
                for k in range(size):
                    rows[i, chosen[k]] = max(solution[k], floor)
                break
        for _ in range(0 if is_optimal else passes):
            for r in range(rank):
                slope = product[i, r]
                for s in range(rank):
                    slope -= normal[own, r, s] * rows[i, s]
                rows[i, r] = max(rows[i, r] + slope / normal[own, r, r], floor)
    return rows


@kernel()
def nonnegative_columns(
    normal: HostArray, product: HostArray, start: HostArray, passes: int, floor: float
) -> HostArray:
    """Improve many rows that share one normal matrix by coordinate descent (HALS).

    A block of rows is held by columns, so that one instruction serves several of them.
    """
    rows = np.empty_like(start)
    count, rank = rows.shape
    columns, slopes = np.zeros((rank, _BLOCK)), np.zeros((rank, _BLOCK))
    slope = np.empty(_BLOCK)
    for first in range(0, count, _BLOCK):
        size = min(_BLOCK, count - first)
        for i in range(size):
            for r in range(rank):
                columns[r, i], slopes[r, i] = start[first + i, r], product[first + i, r]
        for _ in range(passes):
            for r in range(rank):
                for i in range(size):
                    slope[i] = slopes[r, i]
                for s in range(rank):
                    entry = normal[0, r, s]
                    for i in range(size):
                        slope[i] -= entry * columns[s, i]
                step = 1 / normal[0, r, r]
                for i in range(size):
                    columns[r, i] = max(columns[r, i] + step * slope[i], floor)
        for i in range(size):
            for r in range(rank):
                rows[first + i, r] = columns[r, i]
    return rows


@kernel()
def _solve_chosen(
    normal: HostArray,
    product: HostArray,
    chosen: HostArray,
    size: int,
    root: HostArray,
    out: HostArray,
) -> bool:
    """Solve for the first `size` chosen unknowns by Cholesky, unless that is singular.

    `root` is scratch, and gets the reciprocals of the pivots on its diagonal.
    """
    for a in range(size):
        value = product[chosen[a]]
        for b in range(a + 1):
            entry = normal[chosen[a], chosen[b]]
            for k in range(b):
                entry -= root[a, k] * root[b, k]
            if b < a:
                root[a, b] = entry * root[b, b]
                value -= root[a, b] * out[b]
            elif entry > _SINGULAR * normal[chosen[a], chosen[a]]:
                root[a, a] = 1 / np.sqrt(entry)
            else:
                return False
        out[a] = value * root[a, a]
    for a in range(size - 1, -1, -1):
        out[a] *= root[a, a]
        for b in range(a):
            out[b] -= root[a, b] * out[a]
    return True


@kernel()
def unimodal_columns(
    normal: HostArray, product: HostArray, start: HostArray, passes: int, floor: float
) -> HostArray:
    """Return an `(n, R)` factor that improves on `start`, with one peak in each column."""
    rows = start.copy()
    count, rank = rows.shape
    wanted, weights = np.empty(count), np.empty(count)
    for _ in range(passes):
        for r in range(rank):
            for i in range(count):
                own = i if len(normal) > 1 else 0
                slope = product[i, r]
                for s in range(rank):
                    slope -= normal[own, r, s] * rows[i, s]
                weights[i] = normal[own, r, r]
                wanted[i] = rows[i, r] + slope / weights[i]
            column = _unimodal(wanted, weights)
            for i in range(count):
                rows[i, r] = max(column[i], floor)
    return rows


@kernel()
def _unimodal(values: HostArray, weights: HostArray) -> HostArray:
    """Return the nearest sequence that rises and then falls (Stout, 2008), to be clipped at 0."""
    count = len(values)
    rising, rising_first, rising_gain = _rising_fits(values, weights)
    falling, falling_first, falling_gain = _rising_fits(values[::-1].copy(), weights[::-1].copy())
    peak = 0
    for cut in range(count + 1):
        best = rising_gain[peak] + falling_gain[count - peak]
        if rising_gain[cut] + falling_gain[count - cut] > best:
            peak = cut
    out = np.empty(count)
    end = peak
    while end > 0:
        out[rising_first[end] : end] = rising[end]
        end = rising_first[end]
    end = count - peak
    while end > 0:
        out[count - end : count - falling_first[end]] = falling[end]
        end = falling_first[end]
    return out


@kernel()
def _rising_fits(values: HostArray, weights: HostArray) -> tuple[HostArray, HostArray, HostArray]:
    """Fit a rising sequence to the first k values, for every k, by pooling adjacent violators.

    Returns by k the level of the last pool, where that pool begins, and the sum of squares that
    the fit explains when it is clipped at 0.
    """
    size = len(values) + 1
    level, mass, gain = np.zeros(size), np.zeros(size), np.zeros(size)
    first = np.zeros(size, np.int64)
    for k in range(1, size):
        mean, total, begin = values[k - 1], weights[k - 1], k - 1
        while begin > 0 and level[begin] >= mean:
            mean = (mean * total + level[begin] * mass[begin]) / (total + mass[begin])
            total += mass[begin]
            begin = first[begin]
        level[k], mass[k], first[k] = mean, total, begin
        gain[k] = gain[begin] + total * max(mean, 0.0) ** 2
    return level, first, gain
