"""Get EM out of poor optima: fit too many components, merge, and re-seed where the fit is worst."""

import math
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from polyad.algebra.blocks import Rows
from polyad.algebra.namespace import Array, HostArray, to_host
from polyad.algebra.threads import serial_blas
from polyad.models.shared.mixture_em import (
    EM,
    Family,
    evaluate,
    mean_features,
    shares,
    statistics,
)
from polyad.solvers.base import Run


def spare_count(k: int) -> int:
    """Return how many components to fit beyond those asked for."""
    return math.ceil(0.3 * k) + 1 if k > 1 else 0


class MixtureSearch:
    """Looks for the best mixture of `k` components on a subsample that is kept in memory."""

    def __init__(self, family: Family, rows: Rows, k: int, run: Run, place: Array) -> None:
        self.k, self.run = k, run
        self.sample = rows.sample(max(100 * k, 20_000), run.rng)
        self.rows = Rows(self.sample)
        self.family = family.on(self.rows)
        self.em = EM(self.family, self.rows, place, rough=True)
        features, counts = self.family.features(self.sample)
        self.features = features if hasattr(features, "indptr") else to_host(features)
        self.counts = np.ones(self.rows.count) if counts is None else to_host(counts)
        self.average = self.counts @ self.features / self.counts.sum()
        self.tol = 0.02 / float(self.counts.sum())

    def best(self, start: HostArray | None) -> HostArray:
        """Return the best statistics found from a start with any number of components."""
        size = getattr(self.features, "nnz", None) or math.prod(self.features.shape)
        work = self.k * (size + 60 * self.rows.count + 30 * self.features.shape[1])
        affordable = min(int(6e7 / work), 48)
        width = self.k + spare_count(self.k)
        with serial_blas(work < 1e6):
            best = self._shrunk(self._grown(start, width))
            if self.k == 1:
                return best[0]
            if affordable < 8:
                # Less than a new component gains on noise alone is no sign of a better optimum.
                noise = 0.3 * best[0].shape[1] / self.counts.sum()
                return self._reseeded(*best, noise, patience=1 + bool(affordable))
            fresh = [self._shrunk(self._grown(None, width)) for _ in range(5)]
            agreed = max(abs(score - best[1]) for _, score in fresh) < 10 * self.tol
            if not agreed:  # re-seeding tends to merge back to where it began; new starts do not
                fresh += [self._shrunk(self._grown(None, width)) for _ in range(affordable // 2)]
            if work < 2e5 or not agreed:
                fresh.append(self._race(affordable, thorough=work < 2e5))
            best = max([best, *fresh], key=lambda pair: pair[1])
            return self._reseeded(*best, 50 * self.tol, patience=1 if agreed else 4)

    def _reseeded(self, stats: HostArray, score: float, noise: float, patience: int) -> HostArray:
        """Add components and merge again, until `patience` tries in a row gain only `noise`."""
        misses = 0
        for _ in range(40):
            self.run.say(f"search: log-likelihood {score:.5f} a sample")
            trial, reached = self._shrunk(
                self._grown(stats, self.k + max(spare_count(self.k) // 2, 2))
            )
            misses = 0 if reached - score > noise else misses + 1
            if not misses:  # where one component was missing, others are likely to be
                patience = max(patience, 3)
            stats, score = (trial, reached) if reached > score else (stats, score)
            if misses == patience:
                break
        return stats

    def _climb(self, stats: HostArray, steps: int) -> tuple[HostArray, float]:
        result = self.em.climb(stats[None], [(steps, 1)], self.tol * max(self.k - 8, 1))
        return result.states[0], float(result.scores[0])

    def _shrunk(self, stats: HostArray) -> tuple[HostArray, float]:
        """Let all components settle, merge down to k, and let those settle."""
        steps = int(np.clip(2e7 / (self.rows.count * self.k), 5, 60))
        stats = self._climb(stats, min(steps, 25))[0]
        return self._climb(self._merged(stats), steps if steps > 8 else 2)

    def _race(self, count: int, thorough: bool) -> tuple[HostArray, float]:
        starts = np.stack([self._grown(None, self.k) for _ in range(count)])
        rounds = (
            [(30, count // 2), (90, count // 6), (300, 1)]
            if thorough
            else [(12, count // 4), (30, 2), (90, 1)]
        )
        result = self.em.climb(starts, rounds, self.tol / (100 if thorough else 1))
        return result.states[0], float(result.scores[0])

    def _dense(self, positions: HostArray) -> Any:
        rows = self.features[positions]
        return rows.toarray() if hasattr(rows, "toarray") else rows

    def _grown(self, stats: HostArray | None, count: int) -> HostArray:
        """Add components, each between a poorly fitted sample and the component that holds it."""
        rng, odds = self.run.rng, self.counts / self.counts.sum()
        if stats is None:
            seeds = self._dense(
                rng.choice(len(odds), count, replace=bool(count > np.count_nonzero(odds)), p=odds)
            )
            return statistics(np.full(count, 1 / count), 0.6 * seeds + 0.4 * self.average)
        if (missing := count - len(stats)) <= 0:
            return stats
        picks, owners = self._poorly_fitted(stats, missing)
        portions = 1 / (1 + np.bincount(owners, minlength=len(stats)))
        means = 0.5 * (self._dense(picks) + mean_features(stats)[owners])
        seeds = statistics((shares(stats) * portions)[owners], means)
        return np.vstack([stats * portions[:, None], seeds])

    def _poorly_fitted(self, stats: HostArray, count: int) -> tuple[HostArray, HostArray]:
        """Pick samples and their components: from heavy or loose ones, outliers, and any."""

        def on_block(block: Any) -> HostArray:
            posterior, scores = map(to_host, evaluate(self.family, stats, block))
            return np.column_stack([posterior.argmax(axis=1), scores])

        rng, (owners, scores) = self.run.rng, self.rows.collect(on_block, 1024).T
        owners = owners.astype(int)
        scores = scores - np.log(shares(stats))[owners]  # rare is not the same as poorly fitted
        mass = np.bincount(owners, self.counts, len(stats))
        typical = np.bincount(owners, scores * self.counts, len(stats)) / (mass + 1e-300)
        loosest = np.argsort(np.where(mass > 1, typical, np.inf))[
            : min(count // 2, (mass > 1).sum())
        ]
        heaviest = np.argsort(-mass)[: min(count // 8 + 1, (mass > 0).sum())]
        members = [rng.choice(np.flatnonzero(owners == j)) for j in (*heaviest, *loosest)]
        chance = rng.choice(len(scores), count, p=self.counts / self.counts.sum())
        others = rng.permutation(np.r_[np.argsort(scores)[: 2 * count], chance])
        picks = np.r_[members, others].astype(int)[:count]
        return picks, owners[picks]

    def _merge_costs(self, stats: HostArray) -> HostArray:
        """Return about how much likelihood the merging of each pair would lose (Ward's rule)."""
        weights = shares(stats)
        means = 0.99 * mean_features(stats) + 0.01 * self.average  # off the boundary
        slopes, intercepts = self.family.coefficients(statistics(weights, means))
        fits = means @ slopes.T + (intercepts - np.log(weights))
        divergence = np.abs(np.diag(fits)[:, None] - fits)  # Kullback-Leibler, of row from column
        halfway = 0.5 * (divergence + divergence.T) / (1 / weights[:, None] + 1 / weights)
        # A tiny, narrow component is far from all others, yet costs little to absorb.
        absorbed = weights[:, None] * divergence
        costs = np.minimum(halfway, np.minimum(absorbed, absorbed.T))
        np.fill_diagonal(costs, np.inf)
        return np.asarray(costs)

    def _merged(self, stats: HostArray) -> HostArray:
        """Merge the pair that costs the least likelihood, until k are left."""
        while len(stats) > self.k:
            costs = self._merge_costs(stats)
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
