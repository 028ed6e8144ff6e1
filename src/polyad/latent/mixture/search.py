"""Get EM out of poor optima: fit too many components, merge, and re-seed where the fit is worst."""

import math
from typing import NamedTuple

import numpy as np

from polyad.algebra.caching import cached_property
from polyad.algebra.namespace import HostArray
from polyad.distributions.base import is_sparse, mean_features, shares, statistics
from polyad.latent.base import RIVALS, Effort, Fitting
from polyad.latent.climbing import distinct_optima
from polyad.latent.merging import has_spare
from polyad.latent.mixture.em import EM
from polyad.latent.mixture.starts import KMEANS_ROWS, random_starts

_EXTRA = 0.3
"""The share of k that is fitted in excess, and then merged away."""
_SETTLED = 0.02
"""A climb ends when a cycle gains fewer nats than this on the whole subsample."""
_AGREEMENT, _IMPROVEMENT = 10, 50
"""In multiples of that: optima that differ by less are the same, and a gain of more is real."""
_BUDGET, _MOST_STARTS, _FEWEST_STARTS = 6e7, 48, 8
"""The multiplications of one step of all starts. If it buys few, the search re-seeds one start."""
_CHEAP = 2e5
"""A step with fewer multiplications costs no more than its overhead, so long races are free."""
_ROW_COST, _FEATURE_COST = 60, 30
"""In multiplications: of a row's exponential, and of a feature's logarithm, for each component."""
_FIRST_STARTS = 5
_STEP_BUDGET, _FEWEST_STEPS, _MOST_WIDE_STEPS, _MOST_STEPS = 2e7, 5, 25, 60
"""The log-densities that one climb may work out, and the limits on its steps."""
_SEPARATE = 5.0
"""Components whose divergence is above this many nats hardly share a row."""
_FAR_APART = 12.0
"""That of round Gaussians five deviations apart. Halves of one cluster have a third of it."""
_MOST_FROM_ONE_START = 20
"""A start of more components is seldom right as it stands."""
_ROUGH_START = 0.1
"""The nats a row that the hard cuts of k-means may cost a start whose clusters are right."""
_MOST_RESEEDS, _PATIENCE = 40, 4
_LEANING = 0.5, 0.7
"""The range of the share of a row in a fresh start."""

_QUICK_RACE = (12, 1 / 4), (30, 1 / 24), (90, 0)
_LONG_RACE = (30, 1 / 2), (90, 1 / 6), (300, 1 / 16)
"""The steps of each round, and the share of the starts that survive it."""


class Candidate(NamedTuple):
    """A mixture, its mean log-likelihood, and how much more that was with extra components."""

    stats: HostArray
    score: float
    extra_gain: float = math.inf


def with_extras(k: int) -> int:
    """Return how many components are fitted before they are merged down to k."""
    return k + (math.ceil(_EXTRA * k) + 1 if k > 1 else 0)


class MixtureSearch:
    """Looks for the best mixture of `k` components, by EM on a subsample that is in memory."""

    def __init__(self, em: EM, k: int, run: Fitting) -> None:
        self.em, self.k, self.run = em, k, run
        self.counts = em.table.row_weights
        self.tol = _SETTLED / float(self.counts.sum())
        self.width = with_extras(k)
        self.found: list[Candidate] = []

    @cached_property
    def noise(self) -> float:
        """About what one more component gains on noise alone."""
        return self.em.average.size / float(self.counts.sum())

    @property
    def best(self) -> Candidate:
        """The best optimum so far."""
        return max(self.found, key=lambda candidate: candidate.score)

    def from_start(self, start: HostArray | None, races: bool, effort: Effort) -> HostArray:
        """Return the best statistics found from a start with any number of components.

        Without `races`, the caller has other starts, and a trial then makes do with one. It also
        has none if extra components never find more than noise, since k is then too large.
        """
        if self.k == 1:
            return self.em.average.copy()
        start = self._random(self.width, 1)[0] if start is None else self._grown(start, self.width)
        if self.k <= _MOST_FROM_ONE_START:
            start, is_final = self._at_once(start)
            if is_final:
                return start
        self._overfit_and_merge(start[None])
        is_trial = effort < Effort.FULL
        if effort == Effort.ROUGH or (is_trial and not races) or self._is_clear_cut(self.best):
            return self.best.stats
        work = self._work()
        affordable = min(int(_BUDGET / work), _MOST_STARTS)
        if affordable < _FEWEST_STARTS:
            patience = _PATIENCE if self._has_spare(self.best.stats) else 1 + bool(affordable)
            return self._reseeded(_EXTRA * self.noise, patience)
        self._overfit_and_merge(self._random(self.width, _FIRST_STARTS))
        agreed = np.ptp([candidate.score for candidate in self.found]) < _AGREEMENT * self.tol
        widest = max(score + gain for _, score, gain in self.found)
        if not races or (is_trial and self._is_noise(self.best.stats, widest - self.best.score)):
            return self._reseeded(_IMPROVEMENT * self.tol, 1)
        if not agreed:  # re-seeding tends to merge back to where it began; new starts do not
            self._overfit_and_merge(self._random(self.width, affordable // 2))
        if work < _CHEAP or not agreed:
            self._race(affordable, thorough=work < _CHEAP)
        return self._reseeded(_IMPROVEMENT * self.tol, 1 if agreed else _PATIENCE)

    def with_seeds(self, stats: HostArray, seeds: HostArray) -> HostArray | None:
        """Add components at some rows and merge again. Return the result if it is better."""
        settled = self.em.climb(stats[None], _FEWEST_STEPS, self.tol)
        self.found.append(Candidate(settled.states[0], settled.scores[0]))
        self._overfit_and_merge(
            self._seeded(stats, seeds, self.em.likeliest(stats)[0][seeds])[None]
        )
        gain = self.found[-1].score - settled.scores[0]
        return self.found[-1].stats if gain > _EXTRA * self.noise else None

    def others(self) -> list[HostArray]:
        """Return the best few of the optima whose scores show them not to be the best one."""
        scores = np.array([candidate.score for candidate in self.found])
        places = distinct_optima(scores, _AGREEMENT * self.tol)[1 : 1 + RIVALS]
        return [self.found[place].stats for place in places]

    def _at_once(self, wide: HostArray) -> tuple[HostArray, bool]:
        """Return k components that are far apart and need no extras, or else the start so far."""
        if len(self.counts) > KMEANS_ROWS:  # the start has not seen all rows
            wide = self.em.advanced(wide)[0]
        for _ in range(2):
            wide, wide_score = self.em.advanced(wide)
            if self._has_spare(joined := self.em.merged(wide, self.k), _FAR_APART):
                break
            stats, score = self.em.advanced(joined)
            # A start that scores far below its own merger has shown nothing about the extras yet.
            if (gain := wide_score - score) > -_ROUGH_START:
                return (stats, True) if self._is_noise(stats, gain) else (wide, False)
        return wide, False

    def _work(self) -> float:
        """Return about how many multiplications one step of one start takes."""
        rows, features = self.em.table.rows, self.em.average.size
        size = (
            rows.source.nnz
            if is_sparse(rows.source) and not rows.transforms
            else rows.count * features
        )
        return float(self.k * (size + _ROW_COST * rows.count + _FEATURE_COST * features))

    def _is_clear_cut(self, found: Candidate) -> bool:
        """Whether the extra components found only noise, and none of the others is superfluous.

        A poor optimum misses a component, and so has another that is tiny or lies on its neighbour.
        """
        stats, _, gain = found
        return self._is_noise(stats, gain) and not self._has_spare(stats, _SEPARATE)

    def _is_noise(self, stats: HostArray, gain: float) -> bool:
        """Whether the extras have gained no more than they would on noise, and none collapsed."""
        by_chance = 2 * stats.shape[1] / self.counts.sum() * (self.width - self.k)
        return bool(gain <= by_chance and not self.em.family.collapsed(stats).any())

    def _has_spare(self, stats: HostArray, apart: float = 0) -> bool:
        return has_spare(self.em.family, stats, float(self.counts.sum()), apart)

    def _reseeded(self, enough: float, patience: int) -> HostArray:
        """Add components and merge again, until `patience` tries in a row do not gain `enough`."""
        misses, width = 0, self.k + max((self.width - self.k) // 2, 2)
        for _ in range(_MOST_RESEEDS):
            before = self.best
            self.run.say(f"search: log-likelihood {before.score:.5f} a sample")
            self._overfit_and_merge(self._grown(before.stats, width)[None])
            misses = 0 if self.best.score - before.score > enough else misses + 1
            if not misses:  # where one component was missing, others are likely to be
                patience = max(patience, _PATIENCE - 1)
            if misses == patience or self._is_clear_cut(self.best):
                break
        return self.best.stats

    def _overfit_and_merge(self, starts: HostArray) -> None:
        """Let all components settle, merge down to k, and let those settle: all starts at once."""
        steps = int(np.clip(_STEP_BUDGET / (len(self.counts) * self.k), _FEWEST_STEPS, _MOST_STEPS))
        tol = self.tol * max(self.k - 8, 1)  # many components cannot all settle at once
        noise_gain = self.noise * max(0.04 * (len(starts[0]) - self.k), 0.1)  # of the extras
        wide = self.em.climb(starts, min(steps, _MOST_WIDE_STEPS), max(tol, noise_gain))
        joined = np.stack([self.em.merged(stats, self.k) for stats in wide.states])
        narrow = self.em.climb(joined, steps if steps > 8 else 2, tol)  # or two cycles at least
        self.found += map(Candidate, narrow.states, narrow.scores, wide.scores - narrow.scores)

    def _race(self, count: int, thorough: bool) -> None:
        plan = _LONG_RACE if thorough else _QUICK_RACE
        rounds = [(steps, math.ceil(count * share)) for steps, share in plan]
        result = self.em.race(
            self._random(self.k, count), rounds, self.tol / (100 if thorough else 1)
        )
        self.found += map(Candidate, result.states[: 1 + RIVALS].copy(), result.scores)

    def _random(self, k: int, count: int) -> HostArray:
        return random_starts(self.em, k, count, _LEANING, self.run.rng)

    def _grown(self, stats: HostArray, count: int) -> HostArray:
        """Add components to a start until it has `count`."""
        if count <= len(stats):
            return stats
        return self._seeded(stats, *self._poorly_fitted(stats, count - len(stats)))

    def _seeded(self, stats: HostArray, seeds: HostArray, owners: HostArray) -> HostArray:
        """Add components, each halfway between a row and the component that holds it."""
        portions = 1 / (1 + np.bincount(owners, minlength=len(stats)))
        means = 0.5 * (self.em.features(seeds) + mean_features(stats)[owners])
        return np.vstack(
            [stats * portions[:, None], statistics((shares(stats) * portions)[owners], means)]
        )

    def _poorly_fitted(self, stats: HostArray, count: int) -> tuple[HostArray, HostArray]:
        """Pick rows and their components: from heavy or loose ones, the worst fitted, and any."""
        rng = self.run.rng
        owners, fits = self.em.likeliest(stats)
        mass = np.bincount(owners, self.counts, len(stats))
        typical = np.bincount(owners, fits * self.counts, len(stats)) / (mass + 1e-300)
        loosest = np.argsort(np.where(mass > 1, typical, np.inf))[
            : min(count // 2, (mass > 1).sum())
        ]
        heaviest = np.argsort(-mass)[: min(count // 8 + 1, (mass > 0).sum())]
        members = [rng.choice(np.flatnonzero(owners == j)) for j in (*heaviest, *loosest)]
        chance = rng.choice(len(fits), count, p=self.counts / self.counts.sum())
        others = rng.permutation(np.r_[np.argsort(fits)[: 2 * count], chance])
        picks = np.r_[members, others].astype(int)[:count]
        return picks, owners[picks]
