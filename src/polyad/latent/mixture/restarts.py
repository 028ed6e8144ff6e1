"""Random starts that each run to their own optimum, which shows how often the best is reached."""

import numpy as np

from polyad.algebra.namespace import HostArray
from polyad.latent.mixture.em import EM
from polyad.latent.mixture.regression import RegressionEM
from polyad.latent.mixture.starts import random_starts

_ROUND_STEPS, _MOST_ROUNDS = 30, 30
_SETTLED = 0.04
"""A start has arrived when a round gains this share of what tells two optima apart."""

_LEANING = 0.1, 0.6
"""The range of the share of a row in a start."""
_FEWEST_AT_BEST = 3
"""Until this many starts reach the best optimum, a better one is likely."""


def restarted(
    em: EM, known: HostArray, fewest: int, most: int, same: float, rng: np.random.Generator
) -> tuple[HostArray, HostArray]:
    """Return the ends and log-likelihoods of a known start, and then of random ones.

    The random starts are doubled from `fewest` until the best optimum recurs, or there are `most`.
    Log-likelihoods within `same` nats are one optimum.
    """
    rows = em.table.row_weights.sum()
    tol, count = _SETTLED * same / _ROUND_STEPS / rows, fewest
    ends, scores, *_ = em.climb(known[None], _ROUND_STEPS * _MOST_ROUNDS, tol)
    while count > 0 and np.sum(scores > scores.max() - same / rows) < _FEWEST_AT_BEST:
        starts = random_starts(em, len(known), count, _LEANING, rng)
        starts = em.flat(starts) if isinstance(em, RegressionEM) else starts
        rounds = [(_ROUND_STEPS, count)] * _MOST_ROUNDS
        found = em.race(starts, rounds, tol, same / rows)
        ends, scores = np.vstack([ends, found.states]), np.r_[scores, found.scores]
        count = min(tried := len(ends) - 1, most - tried)
    return ends, scores * rows
