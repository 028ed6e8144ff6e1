"""k-means, as a cheap start. SciPy's takes no weights, and warns of an empty cluster."""

import math

import numpy as np

from polyad.algebra.namespace import HostArray
from polyad.runtime.threads import serial_blas

_LLOYD_STEPS, _SETTLED = 8, 0.02
"""EM follows, so k-means ends after so many steps, or when this share of the points moves."""


def kmeans(
    points: HostArray,
    weights: HostArray,
    k: int,
    rng: np.random.Generator,
    centres: HostArray | None = None,
) -> HostArray:
    """Return the `(n,)` clusters of `(n, d)` weighted points, from any `centres` that are given."""
    with serial_blas():  # the products are many and thin
        return _lloyd(points, weights, _seeds(points, weights, k, rng, centres))


def _lloyd(points: HostArray, weights: HostArray, centres: HostArray) -> HostArray:
    k, labels = len(centres), np.full(len(points), -1)
    for _ in range(_LLOYD_STEPS):
        nearness = points @ centres.T - 0.5 * np.vecdot(centres, centres)
        previous, labels = labels, nearness.argmax(axis=1)
        if np.count_nonzero(labels != previous) <= _SETTLED * len(labels):
            break
        mass = np.bincount(labels, weights, k)[:, None]
        sums = ((labels == np.arange(k)[:, None]) * weights) @ points
        centres = np.divide(sums, mass, out=centres, where=mass > 0)
    return labels


def _seeds(
    points: HostArray, weights: HostArray, k: int, rng: np.random.Generator, given: HostArray | None
) -> HostArray:
    """Add centres by greedy k-means++ (Arthur and Vassilvitskii, 2007) until there are k."""

    def drawn(odds: HostArray, count: int) -> HostArray:
        ends = np.cumsum(odds)
        return np.asarray(points[np.searchsorted(ends, rng.random(count) * ends[-1])])

    centres = list(drawn(weights, 1) if given is None else given)
    squares, columns = np.vecdot(points, points), np.ascontiguousarray(points.T)
    nearest = np.abs(_distances(columns, np.array(centres)).min(axis=0) + squares)
    while len(centres) < k:
        trials = drawn(weights * nearest, 2 + int(math.log(k)))
        distances = np.minimum(np.abs(_distances(columns, trials) + squares), nearest)
        best = (distances @ weights).argmin()
        centres.append(trials[best])
        nearest = distances[best]
    return np.array(centres)


def _distances(columns: HostArray, centres: HostArray) -> HostArray:
    """Return the `(k, n)` squared distances, less the squared length of each `(d, n)` column."""
    return np.asarray(np.vecdot(centres, centres)[:, None] - 2 * centres @ columns)
