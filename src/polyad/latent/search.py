"""Get EM out of poor optima, for mixtures and chains alike.

Starts race, or are given too many components and merged. The best optimum is then given new
components where it fits worst, and merged again.
"""

import math
from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from polyad.algebra.namespace import HostArray
from polyad.latent.base import Fitting
from polyad.latent.climbing import Climber, distinct_optima

AnyClimber = TypeVar("AnyClimber", bound=Climber)

SETTLED, SAME, BETTER = 0.02, 0.2, 1.0
"""In nats: a climb ends when a cycle gains less than the first, optima that differ by less than
the second are the same, and a gain of more than the third is real."""
EXTRA = 0.3
"""The share of k that is fitted in excess, and then merged away."""

_RIVALS = 2
"""The other optima that a fit keeps for the certificate, each of which costs it a refit."""
_STEP_BUDGET, _FEWEST_STEPS, _MOST_WIDE_STEPS, _MOST_STEPS = 2e7, 5, 25, 60
"""The log-densities that one climb may work out, and the limits on its steps."""
_SEPARATE = 5.0
"""Components whose divergence is above this many nats hardly share a row."""
_MOST_RESEEDS, _PATIENCE_AFTER_A_GAIN = 40, 3


class Candidate(NamedTuple):
    """A state, its mean log-likelihood, and how much more that was with extra components."""

    stats: HostArray
    score: float
    extra_gain: float = math.inf


def with_extras(k: int) -> int:
    """Return how many components are fitted before they are merged down to k."""
    return k + (math.ceil(EXTRA * k) + 1 if k > 1 else 0)


class Search(Generic[AnyClimber]):
    """The optima of `k` components that have been `found` on some data in memory."""

    def __init__(self, climber: AnyClimber, k: int, run: Fitting) -> None:
        self.climber, self.k, self.run = climber, k, run
        self.count, self.tol = climber.count, SETTLED / climber.count
        self.found: list[Candidate] = []

    @property
    def best(self) -> Candidate:
        """The best optimum so far."""
        return max(self.found, key=lambda candidate: candidate.score)

    @property
    def nats(self) -> HostArray:
        """The total log-likelihoods of all that were found."""
        return np.array([self.count * candidate.score for candidate in self.found])

    def rivals(self, same: float = SAME) -> list[HostArray]:
        """Return the best few of the optima whose scores show them not to be the best one."""
        return [self.found[j].stats for j in distinct_optima(self.nats, same)[1 : 1 + _RIVALS]]

    def race(
        self,
        starts: HostArray,
        rounds: Sequence[tuple[int, int]],
        tol: float,
        slack: float = math.inf,
    ) -> None:
        """Do `Climber.race`, and note where each start has ended."""
        self.found += map(Candidate, *self.climber.race(starts, rounds, tol, slack)[:2])

    def overfit_and_merge(self, starts: HostArray) -> None:
        """Let all components settle, merge down to k, and let those settle: all starts at once."""
        climber, k, (_, width, size) = self.climber, self.k, starts.shape
        steps = int(np.clip(_STEP_BUDGET / (climber.rows.count * k), _FEWEST_STEPS, _MOST_STEPS))
        tol = self.tol * max(k - 8, 1)  # many components cannot all settle at once
        noise_gain = size / self.count * max(0.04 * (width - k), 0.1)  # of the extras
        wide = climber.climb(starts, min(steps, _MOST_WIDE_STEPS), max(tol, noise_gain))
        joined = np.stack([climber.merged(stats, k) for stats in wide.states])
        narrow = climber.climb(joined, steps if steps > 8 else 2, tol)  # or two cycles at least
        self.found += map(Candidate, narrow.states, narrow.scores, wide.scores - narrow.scores)

    def reseed(self, patience: int, enough: float = BETTER) -> None:
        """Add components and merge again, until `patience` tries in a row gain under `enough`."""
        misses, width = 0, self.k + max((with_extras(self.k) - self.k) // 2, 2)
        for _ in range(_MOST_RESEEDS):
            before = self.best
            self.run.say(f"search: log-likelihood {before.score:.5f} a sample")
            self.overfit_and_merge(self.grown(before.stats, width)[None])
            misses = 0 if (self.best.score - before.score) * self.count > enough else misses + 1
            if not misses:  # where one component was missing, others are likely to be
                patience = max(patience, _PATIENCE_AFTER_A_GAIN)
            if misses == patience or self.is_clear_cut:
                break

    def with_seeds(self, stats: HostArray, seeds: HostArray, owners: HostArray) -> HostArray | None:
        """Do `Climber.seeded`, and merge again. Return the result if it is better."""
        settled = self.climber.climb(stats[None], _FEWEST_STEPS, self.tol).scores[0]
        self.overfit_and_merge(self.climber.seeded(stats, seeds, owners)[None])
        found, score, _ = self.found[-1]
        return found if (score - settled) * self.count > EXTRA * stats.shape[1] else None

    def grown(self, stats: HostArray, count: int) -> HostArray:
        """Add components to a start until it has `count`."""
        if count <= len(stats):
            return stats
        seeds = self.climber.seeds(stats, count - len(stats), self.run.rng)
        return self.climber.seeded(stats, *seeds)

    @property
    def is_clear_cut(self) -> bool:
        """Whether the best fit's extras found only noise, and none of its own is superfluous.

        A poor optimum misses a component, and so has another that is tiny or lies on its neighbour.
        """
        stats, _, gain = self.best
        return self.is_noise(stats, gain) and not self.climber.has_spare(stats, _SEPARATE)

    def is_noise(self, stats: HostArray, gain: float) -> bool:
        """Whether the extras have gained no more than they would on noise, and none collapsed."""
        by_chance = 2 * stats.shape[1] / self.count * (with_extras(self.k) - self.k)
        return bool(gain <= by_chance and not self.climber.has_collapsed(stats))
