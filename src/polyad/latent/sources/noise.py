"""Two estimates of the variance of the noise in sparse data. Signal can only raise either."""

import math
from functools import cache

import numpy as np
from scipy.special import chdtri

from polyad.algebra.namespace import HostArray
from polyad.latent.sources.pursuit import Codes

_QUIET_SHARE, _FEWEST_QUIET = 0.01, 150
_WEAK_PART = 8
"""The noise is measured in one of this many parts of the directions."""
_EXCEEDED = 0.2
"""How often noise alone has more energy than a code may leave."""
_EMPTY = 1e-9
"""A direction with this share of the largest variance was removed, as by taking off row means."""


def threshold_of(noise: float, k: int) -> float:
    """Return a little more than the best of k atoms gains on noise alone."""
    return (2 * math.log(k) + 3) * noise


def most_left(size: int) -> float:
    """Return the energy that a code may leave of a row of this size, over the noise's variance."""
    return float(chdtri(size, _EXCEEDED))


@cache
def _medians(size: int) -> HostArray:
    """Those of χ², for 1 to `size` degrees of freedom."""
    return np.asarray(chdtri(np.arange(1, size + 1), 0.5))


def middle(values: HostArray) -> float:
    """Return the median, without the checks that cost `numpy.median` more than a batch's values."""
    ordered = np.sort(values)
    return float(ordered[len(values) // 2] + ordered[(len(values) - 1) // 2]) / 2


def left_by_codes(codes: Codes, size: int) -> list[float]:
    """Return the typical variance that codes leave of rows of this size, if any code tells.

    In a photograph most of that is texture.
    """
    counts = codes.counts
    tells = (counts > 0) & (counts < size)
    medians = _medians(size)[size - counts[tells] - 1]
    return [middle(codes.left[tells] / medians)] if tells.any() else []


def in_quiet_rows(X: HostArray) -> float:
    """Return the variance of the quietest rows in the directions that hold least.

    Rows are chosen by their strong directions, and directions by other rows. So round noise has no
    part in either choice, and is not underestimated. Too few rows give infinity.
    """
    X = X[X.any(axis=1)]  # blank or saturated rows hold no noise
    X = X.astype(float)
    values, vectors = np.linalg.eigh(X[::2].T @ X[::2])
    squares = (X[1::2] @ vectors[:, values > _EMPTY * values[-1]]) ** 2
    weak = math.ceil(squares.shape[1] / _WEAK_PART)
    if weak == squares.shape[1] or len(squares) < max(_FEWEST_QUIET, X.shape[1]):
        return math.inf
    count = max(round(_QUIET_SHARE * len(squares)), _FEWEST_QUIET)
    quiet = np.argsort(squares[:, weak:].sum(axis=1))[:count]
    return float(np.median(squares[quiet, :weak].sum(axis=1)) / chdtri(weak, 0.5))
