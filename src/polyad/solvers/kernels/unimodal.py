"""Least squares for one factor whose columns have a single peak.

It minimises the sum over rows i of x·normal[i]·x/2 - product[i]·x. `normal` holds one matrix for
each row, or a single one for them all.
"""

import numpy as np

from polyad.algebra.namespace import HostArray
from polyad.runtime.kernels import kernel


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
