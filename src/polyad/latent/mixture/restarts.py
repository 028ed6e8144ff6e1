"""Random starts that each run to their own optimum, which shows how often the best is reached."""

import numpy as np

from polyad.algebra.namespace import HostArray
from polyad.distributions.base import statistics
from polyad.latent.mixture.em import EM
from polyad.latent.mixture.regression import RegressionEM

SAME_OPTIMUM = 5e-3
"""Log-likelihoods within this many nats are one optimum. Tables print two decimals."""

_ROUND_STEPS, _MOST_ROUNDS = 30, 30
_SETTLED = 2e-4
"""A start has arrived when a round gains fewer nats than this."""
_SEED_SHARES = 0.1, 0.6
"""The range of the share of a row in a start. The rest is the average of all rows."""
_FEWEST_AT_BEST = 3
"""Until this many starts reach the best optimum, a better one is likely."""


def restarted(
    em: EM, known: HostArray, fewest: int, most: int, rng: np.random.Generator
) -> tuple[HostArray, HostArray]:
    """Return the ends and log-likelihoods of the known starts, and then of random ones.

    The random starts are doubled from `fewest` until the best optimum recurs, or there are `most`.
    """
    k = known.shape[1]
    starts = np.vstack([known, _random_starts(em, k, fewest, rng)]) if fewest else known
    ends, scores = _settled(em, starts)
    while np.sum(scores > scores.max() - SAME_OPTIMUM) < _FEWEST_AT_BEST:
        if (count := min(tried := len(ends) - len(known), most - tried)) <= 0:
            break
        more_ends, more_scores = _settled(em, _random_starts(em, k, count, rng), scores.max())
        ends, scores = np.vstack([ends, more_ends]), np.r_[scores, more_scores]
    return ends, scores


def _random_starts(em: EM, k: int, count: int, rng: np.random.Generator) -> HostArray:
    """Return `count` states, with each component leaning to a random row."""
    weights = em.table.row_weights
    seeds = em.features(rng.choice(len(weights), count * k, p=weights / weights.sum()))
    leaning = rng.uniform(*_SEED_SHARES, (count * k, 1))
    means = leaning * seeds + (1 - leaning) * em.average[:, 1:]
    stats = statistics(np.full(count * k, 1 / k), means).reshape(count, k, -1)
    return em.flat(stats) if isinstance(em, RegressionEM) else stats


def _settled(em: EM, starts: HostArray, best: float = -np.inf) -> tuple[HostArray, HostArray]:
    """Climb until each start has arrived, or cannot catch up. Return states and log-likelihoods."""
    count = em.table.row_weights.sum()
    states, scores = starts.copy(), np.full(len(starts), -np.inf)
    active = np.arange(len(starts))
    for rounds_left in range(_MOST_ROUNDS, 0, -1):
        result = em.climb(states[active], _ROUND_STEPS, _SETTLED / _ROUND_STEPS / count)
        gains = result.scores * count - scores[active]
        states[active], scores[active] = result.states, result.scores * count
        hopeful = scores[active] + rounds_left * gains > max(scores.max(), best) - SAME_OPTIMUM
        active = active[(gains > _SETTLED) & hopeful]
        if result.converged or not len(active):
            break
    return states, scores


def distinct_optima(scores: HostArray) -> list[int]:
    """Return one start for each optimum, from the best down."""
    kept: list[int] = []
    for start in np.argsort(-scores, kind="stable").tolist():
        if not kept or scores[kept[-1]] - scores[start] > SAME_OPTIMUM:
            kept.append(start)
    return kept
