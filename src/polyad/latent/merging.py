"""What the statistics of components say of them: which are alike, and which have collapsed."""

from typing import Any

import numpy as np

from polyad.algebra.namespace import HostArray
from polyad.distributions.base import Family, mean_features, shares, statistics

_COLLAPSE_PENALTY = 5.0
"""The nats that each row of a collapsed component loses. Shrinking onto rounded values gains less
than this. A true point mass gains more, and is kept."""
_SPARE = 10
"""In nats for each statistic of a component."""
_OFF_THE_BOUNDARY = 0.01
"""The share of the average that is mixed into probabilities, so that no divergence is infinite."""


def expected_fits(family: Family, means: HostArray, stats: HostArray) -> HostArray:
    """Return the mean log-density of rows with these mean features (a row) under each component."""
    slopes, intercepts = family.coefficients(stats)
    return np.asarray(means @ slopes.T + intercepts)


def divergences(family: Family, stats: HostArray) -> HostArray:
    """Return the Kullback-Leibler divergence of each component (a row) from each other.

    The diagonal is infinite.
    """
    weights, means = shares(stats), mean_features(stats)
    if family.positive:
        means = means + _OFF_THE_BOUNDARY * (weights @ means - means)
    fits = expected_fits(family, means, statistics(weights, means))
    return np.asarray(np.abs(np.diag(fits)[:, None] - fits) + np.diag(weights * np.inf))


def merge_costs(family: Family, stats: HostArray) -> HostArray:
    """Return about how much mean log-likelihood the merging of each pair loses (Ward's rule)."""
    return _merge_costs(shares(stats), divergences(family, stats))


def _merge_costs(weights: HostArray, divergence: HostArray) -> HostArray:
    halfway = 0.5 * (divergence + divergence.T) / (1 / weights[:, None] + 1 / weights)
    # A tiny, narrow component is far from all others, yet costs little to absorb.
    absorbed = weights[:, None] * divergence
    return np.asarray(np.minimum(halfway, np.minimum(absorbed, absorbed.T)))


def has_spare(family: Family, stats: HostArray, count: float, apart: float = 0) -> bool:
    """Whether a merge would cost `count` rows little more than a component gains on noise.

    Two components whose divergence is under `apart` count as such a pair too.
    """
    divergence = divergences(family, stats)
    cost = _merge_costs(shares(stats), divergence).min()
    return bool(cost * count < _SPARE * stats.shape[1] or divergence.min() < apart)


def findings(family: Family, stats: HostArray, count: float) -> dict[str, Any]:
    """Return the fields of `Fitted` that say how a fit to `count` rows has met tied values."""
    unstable = collapsed_components(family, stats)
    need = "possible" if family.ties and family.ties.harmless.any() else "none"
    is_clear = family.ties and (unstable or has_spare(family, stats, count))
    return {"unstable": unstable, "need_of_ties": "clear" if is_clear else need}


def collapse_penalty(family: Family, stats: HostArray) -> HostArray:
    """Return what each start's mean log-likelihood loses when optima are compared."""
    return np.asarray(_COLLAPSE_PENALTY * (shares(stats) * family.collapsed(stats)).sum(axis=-1))


def collapsed_components(family: Family, stats: HostArray) -> dict[int, str]:
    """Return the components whose likelihood has no upper bound, with that reason to doubt them."""
    flags = family.collapsed(stats) | np.zeros(len(stats), dtype=bool)
    reason = "the variance has shrunk onto a few points or tied values"
    return dict.fromkeys(np.flatnonzero(flags).tolist(), reason)


def merge_groups(family: Family, stats: HostArray, k: int) -> HostArray:
    """Merge the pairs that cost least. Return a row for each of k groups, with 1 for a member."""
    groups, stats = np.eye(len(stats)), stats.copy()
    while len(groups) > k:
        costs, kept = merge_costs(family, stats), np.ones(len(groups), dtype=bool)
        for _ in range((len(groups) - k + 2) // 3):  # disjoint pairs, then fresh costs
            a, b = divmod(int(costs.argmin()), len(costs))
            groups[a], stats[a], kept[b] = groups[a] + groups[b], stats[a] + stats[b], False
            costs[[a, b]] = costs[:, [a, b]] = np.inf
        groups, stats = groups[kept], stats[kept]
    return groups
