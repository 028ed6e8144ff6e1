"""Get EM out of poor optima: fit too many components, merge, and re-seed where the fit is worst."""

import math
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from polyad.algebra.blocks import Rows
from polyad.algebra.namespace import Array, HostArray, like, to_host
from polyad.algebra.threads import serial_blas
from polyad.models.shared.acceleration import climb, race
from polyad.models.shared.base import Outcome
from polyad.models.shared.mixture_em import (
    Family,
    em_step,
    evaluate,
    from_states,
    mean_features,
    shares,
    statistics,
    to_states,
)
from polyad.solvers.base import Run


def spare_count(k: int) -> int:
    """Return how many components to fit beyond those asked for."""
    return math.ceil(0.3 * k) + 1 if k > 1 else 0


def refine_mixture(
    family: Family, rows: Rows, stats: HostArray, max_iter: int, tol: float, place: Array
) -> tuple[HostArray, Outcome]:
    """Run EM on all rows, on the device of `place`. The outcome holds the mean log-likelihood."""
    states = like(to_states(family, stats)[None], place)
    with serial_blas(rows.count * stats.size < 1e7):
        result = climb(em_step(family, rows, rough=tol >= 1e-5), states, max_iter, tol)
    stats = from_states(family, to_host(result.states)[0])
    return stats, Outcome(result.converged, result.steps, float(result.scores[0]))


class MixtureSearch:
    """Looks for the best mixture of `k` components on a subsample that is kept in memory."""

    def __init__(self, family: Family, rows: Rows, k: int, run: Run, place: Array) -> None:
        self.k, self.run, self.place = k, run, place
        self.sample = rows.sample(max(150 * k, 20_000), run.rng)
        self.rows = Rows(self.sample)
        self.family = family.on(self.rows)
        self.step = em_step(self.family, self.rows, rough=True)
        features, counts = self.family.features(self.sample)
        self.features = features if hasattr(features, "indptr") else to_host(features)
        self.counts = np.ones(self.rows.count) if counts is None else to_host(counts)
        self.average = self.counts @ self.features / self.counts.sum()
        self.tol = 0.02 / self.counts.sum()

    def best(self, start: HostArray | None) -> HostArray:
        """Return the best statistics found from a start with any number of components."""
        size = getattr(self.features, "nnz", None) or math.prod(self.features.shape)
        work = self.k * (size + 60 * self.rows.count + 30 * self.features.shape[1])
        cheap = min(int(6e7 / work), 48)
        with serial_blas(work < 1e6):
            stats, score = self._shrunk(self._grown(start, self.k + spare_count(self.k)))
            if cheap >= 8 and self.k > 1:
                stats, score = max((stats, score), self._race(cheap), key=lambda pair: pair[1])
            misses = 0
            for _ in range(40 * (self.k > 1)):
                self.run.say(f"search: log-likelihood {score:.5f} a sample")
                spare = max(spare_count(self.k) // 2, 2)
                trial, gained = self._shrunk(self._grown(stats, self.k + spare))
                # Less than a new component gains on noise alone is no sign of a better optimum.
                found = gained - score > (
                    50 * self.tol if cheap >= 8 else 0.3 * stats.shape[1] / self.counts.sum()
                )
                misses = 0 if found else misses + 1
                stats, score = (trial, gained) if gained > score else (stats, score)
                if misses > (3 if cheap >= 8 else 1 if cheap else 0):
                    break
        return stats

    def _climb(self, stats: HostArray, steps: int) -> tuple[HostArray, float]:
        states = like(to_states(self.family, stats)[None], self.place)
        result = climb(self.step, states, steps, self.tol * max(self.k - 8, 1))
        return from_states(self.family, to_host(result.states)[0]), float(result.scores[0])

    def _shrunk(self, stats: HostArray) -> tuple[HostArray, float]:
        """Let all components settle, merge down to k, and let those settle."""
        steps = int(np.clip(2e7 / (self.rows.count * self.k), 8, 60))
        stats = self._climb(stats, steps)[0]
        return self._climb(self._merged(stats), steps if steps > 8 else 2)

    def _race(self, count: int) -> tuple[HostArray, float]:
        starts = np.stack([self._grown(None, self.k) for _ in range(count)])
        states = like(to_states(self.family, starts), self.place)
        rounds = [(30, count // 2), (90, count // 6), (300, 1)]
        result = race(self.step, states, rounds, self.tol / 100)
        return from_states(self.family, to_host(result.states)[0]), float(result.scores[0])

    def _dense(self, positions: HostArray) -> Any:
        rows = self.features[positions]
        return rows.toarray() if hasattr(rows, "toarray") else rows

    def _grown(self, stats: HostArray | None, count: int) -> HostArray:
        """Add components, each between a poorly fitted sample and the component that holds it."""
        rng, odds = self.run.rng, self.counts / self.counts.sum()
        if stats is None:
            seeds = self._dense(
                rng.choice(len(odds), count, replace=count > np.count_nonzero(odds), p=odds)
            )
            return statistics(np.full(count, 1 / count), 0.6 * seeds + 0.4 * self.average)
        if (missing := count - len(stats)) <= 0:
            return stats
        candidates = rng.choice(len(odds), min(max(60 * missing, 500), len(odds)), p=odds)
        block = self.rows.select(candidates)
        posterior, scores = map(to_host, evaluate(self.family, stats, block))
        worst = np.argsort(scores)[: 2 * missing]
        picks = rng.choice(np.r_[worst, : missing // 2 + 1] % len(scores), missing)
        owners = posterior[picks].argmax(axis=1)
        portions = 1 / (1 + np.bincount(owners, minlength=len(stats)))
        means = 0.5 * (self._dense(candidates[picks]) + mean_features(stats)[owners])
        seeds = statistics((shares(stats) * portions)[owners], means)
        return np.vstack([stats * portions[:, None], seeds])

    def _merged(self, stats: HostArray) -> HostArray:
        """Merge the pair that costs the least likelihood (Ward's rule), until k are left."""
        while len(stats) > self.k:
            weights = shares(stats)
            means = 0.99 * mean_features(stats) + 0.01 * self.average  # off the boundary
            products = means @ self.family.coefficients(statistics(weights, means))[0].T
            divergence = np.diag(products)[:, None] + np.diag(products) - products - products.T
            costs = np.abs(divergence) / (1 / weights[:, None] + 1 / weights)
            np.fill_diagonal(costs, np.inf)
            kept, stats = np.ones(len(stats), dtype=bool), stats.copy()
            for _ in range((len(stats) - self.k + 2) // 3):  # disjoint pairs, then fresh costs
                a, b = np.unravel_index(costs.argmin(), costs.shape)
                stats[a], kept[b] = stats[a] + stats[b], False
                costs[[a, b]] = costs[:, [a, b]] = np.inf
            stats = stats[kept]
        return stats


def component_order(
    weights: HostArray, components: HostArray, rough: HostArray | None
) -> HostArray:
    """Order by falling weight, or so that component j is nearest row j of `rough`, unless NaN."""
    if rough is None:
        return np.argsort(-weights, kind="stable")
    costs = np.nan_to_num(cdist(rough, components, "sqeuclidean"))
    return np.asarray(linear_sum_assignment(costs)[1])
