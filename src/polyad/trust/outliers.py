"""Samples that fit far worse than the rest, or that have a component nearly to themselves."""

import math

import numpy as np

from polyad.algebra.namespace import HostArray
from polyad.trust.study import Influence

_OUTLYING_DEVIATIONS, _OUTLYING_RATIO = 3.5, 3.0
"""An outlier's deviance has a logarithm beyond Iglewicz and Hoaglin's mark, in robust standard
deviations, and is this many times the median, since among like samples a few percent stand out."""

_MEDIAN_DEVIATIONS = 0.6745
"""The median size of a standard Gaussian."""

_TAIL, _TAIL_MARGIN = (0.75, 0.95), 1.5
"""The quantiles between which the fall of a tail is measured. It may get heavier further out, so it
is extended at this many times its scale."""

_HIGH_LEVERAGE, _LEVERAGE_RATIO = 0.5, 3.0
"""A sample that is over half of a component has captured it (Huber's mark), unless the samples are
so few that this is within three times the mean."""


def outliers(influence: Influence) -> HostArray:
    """Flag the samples whose residual stands out, or whose leverage is high."""
    limit = leverage_limit(influence.leverage)
    return np.asarray(influence.stands_out | (influence.leverage > limit))


def leverage_limit(leverages: HostArray) -> float:
    """Return the leverage above which a sample has a component nearly to itself."""
    return max(_HIGH_LEVERAGE, _LEVERAGE_RATIO * float(np.nanmean(leverages)))


def deviance_limit(deviances: HostArray) -> float:
    """Return the mean deviance above which a sample stands out, among few samples or many."""
    logs = np.log(np.maximum(deviances, np.finfo(float).tiny))
    deviation = np.nanmedian(np.abs(logs - np.nanmedian(logs))) / _MEDIAN_DEVIATIONS
    excess = max(_OUTLYING_DEVIATIONS * deviation, math.log(_OUTLYING_RATIO))
    with np.errstate(over="ignore"):
        return float(np.exp(np.nanmedian(logs) + excess))


def tail_limit(losses: HostArray) -> float:
    """Return where an exponential tail of many losses would reach in one data set out of twenty."""
    low, high = np.quantile(losses, _TAIL)
    scale = (high - low) / math.log((1 - _TAIL[0]) / (1 - _TAIL[1]))
    return float(high + _TAIL_MARGIN * scale * math.log(len(losses)))


def leverages(scores: HostArray, rounding: float) -> HostArray:
    """Return the diagonal of the projection on some `(n, k)` scores with unit columns."""
    basis, sizes, _ = np.linalg.svd(scores, full_matrices=False)
    return np.asarray((np.abs(basis[:, math.sqrt(rounding) < sizes]) ** 2).sum(axis=1))
