"""The search for a mixture: how many starts it gets, by what they cost and how well they agree."""

import math

import numpy as np

from polyad.algebra.namespace import HostArray
from polyad.distributions.base import is_sparse
from polyad.latent.base import Effort
from polyad.latent.mixture.em import EM
from polyad.latent.mixture.starts import KMEANS_ROWS
from polyad.latent.search import EXTRA, SAME, Search, with_extras

_BUDGET, _MOST_STARTS, _FEWEST_STARTS = 6e7, 48, 8
"""The multiplications of one step of all starts. If it buys few, the search re-seeds one start."""
_CHEAP = 2e5
"""A step with fewer multiplications costs no more than its overhead, so long races are free."""
_ROW_COST, _FEATURE_COST = 60, 30
"""In multiplications: of a row's exponential, and of a feature's logarithm, for each component."""
_FIRST_STARTS, _PATIENCE = 5, 4
_FAR_APART = 12.0
"""The divergence of round Gaussians five deviations apart. Halves of a cluster have a third."""
_MOST_FROM_ONE_START = 20
"""A start of more components is seldom right as it stands."""
_ROUGH_START = 0.1
"""The nats a row that the hard cuts of k-means may cost a start whose clusters are right."""
_LEANING = 0.5, 0.7
"""The range of the share of a row in a fresh start."""

_QUICK_RACE = (12, 1 / 4), (30, 1 / 24), (90, 0)
_LONG_RACE = (30, 1 / 2), (90, 1 / 6), (300, 1 / 16)
"""The steps of each round, and the share of the starts that survive it."""


class MixtureSearch(Search[EM]):
    """Looks for the best mixture, by EM on a subsample."""

    def from_start(self, start: HostArray | None, races: bool, effort: Effort) -> HostArray:
        """Return the best statistics found from a start with any number of components.

        Without `races`, the caller has other starts, and a trial then makes do with one.
        """
        if self.k == 1:
            return self.climber.average.copy()
        width = with_extras(self.k)
        start = self._random(width, 1)[0] if start is None else self.grown(start, width)
        if self.k <= _MOST_FROM_ONE_START:
            start, is_final = self._at_once(start)
            if is_final:
                return start
        self.overfit_and_merge(start[None])
        is_trial = effort < Effort.FULL
        if not (effort == Effort.ROUGH or (is_trial and not races) or self.is_clear_cut):
            self._go_on(races, is_trial)
        return self.best.stats

    def _at_once(self, wide: HostArray) -> tuple[HostArray, bool]:
        """Return k components that are far apart and need no extras, or else the start so far."""
        em = self.climber
        if em.rows.count > KMEANS_ROWS:  # the start has not seen all rows
            wide = em.advanced(wide)[0]
        for _ in range(2):
            wide, wide_score = em.advanced(wide)
            if em.has_spare(joined := em.merged(wide, self.k), _FAR_APART):
                break
            stats, score = em.advanced(joined)
            # A start that scores far below its own merger has shown nothing about the extras yet.
            if (gain := wide_score - score) > -_ROUGH_START:
                return (stats, True) if self.is_noise(stats, gain) else (wide, False)
        return wide, False

    def _go_on(self, races: bool, is_trial: bool) -> None:
        """Try more starts. A trial has no race if extras find only noise, since k is too large."""
        work, width, stats = self._work(), with_extras(self.k), self.best.stats
        affordable = min(int(_BUDGET / work), _MOST_STARTS)
        if affordable < _FEWEST_STARTS:
            patience = _PATIENCE if self.climber.has_spare(stats) else 1 + bool(affordable)
            return self.reseed(patience, EXTRA * stats.shape[1])
        self.overfit_and_merge(self._random(width, _FIRST_STARTS))
        agreed = np.ptp(self.nats) < SAME
        widest = max(score + gain for _, score, gain in self.found)
        if not races or (is_trial and self.is_noise(self.best.stats, widest - self.best.score)):
            return self.reseed(1)
        if not agreed:  # re-seeding tends to merge back to where it began; new starts do not
            self.overfit_and_merge(self._random(width, affordable // 2))
        if work < _CHEAP or not agreed:
            plan, tol = (_LONG_RACE, self.tol / 100) if work < _CHEAP else (_QUICK_RACE, self.tol)
            rounds = [(steps, math.ceil(affordable * share)) for steps, share in plan]
            self.race(self._random(self.k, affordable), rounds, tol)
        return self.reseed(1 if agreed else _PATIENCE)

    def _work(self) -> float:
        """Return about how many multiplications one step of one start takes."""
        rows, features = self.climber.rows, self.climber.average.size
        has_zeros = is_sparse(rows.source) and not rows.transforms
        size = rows.source.nnz if has_zeros else rows.count * features
        return float(self.k * (size + _ROW_COST * rows.count + _FEATURE_COST * features))

    def _random(self, k: int, count: int) -> HostArray:
        return self.climber.random_starts(k, count, _LEANING, self.run.rng)
