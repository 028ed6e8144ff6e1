"""The Poisson loss: a model of counts is a mixture over events, which EM fits.

One pass over the nonzeros divides each count among the terms, and gives the events that each term
is expected to have in each slice of every mode. The zeros enter only through sums of the factors.
"""

import math
from functools import reduce

import numpy as np

from polyad.algebra.cp import CP, from_factors, join_terms, normalized
from polyad.algebra.namespace import HostArray
from polyad.algebra.products import column_norms
from polyad.solvers.base import CALL_COST, Fit, Problem, Run
from polyad.solvers.constraints import feasible
from polyad.solvers.layout import balancing_scales
from polyad.solvers.local.iteration import SWEEPS_A_STEP, DevianceIteration

_PRIOR_COUNT, _PRIOR_EVENTS = 0.01, 1.0
"""Imagined events of each term in each slice, but at most the second in all the slices of a mode.

They keep every rate above zero, so that no held-out event is impossible.
"""

_LOG_COST = 8
"""The logarithm and the division at each nonzero take as long as this many more terms."""

_PUSH_STEP, _MOST_PUSH = 0.2, 0.97
"""The momentum grows by this share of what it lacks of its limit, each time that a pass gains."""

_LEAST_ENTRY = 1e-8
"""A start's zeros are lifted to this share of their column's mean, since EM multiplies."""

_SEED_SHARE = 0.3
"""An extra term beside a fitted model starts with this share of an average term's events."""

_SHORTLIST = 3
"""The exact cost of a merge is computed for this many pairs for each term."""


class CountDescent(DevianceIteration):
    """EM with momentum in the logarithms of the factors, which is dropped when the deviance rises.

    `deviance` is that before the last update, so it lags a little until `fit` is called.
    """

    name = "em"

    def __init__(self, problem: Problem, start: CP, run: Run, tol: float) -> None:
        self.problem, self.run, self.tol = problem, run, tol
        tied = {mode for group in problem.tied_modes for mode in group}
        singles = [
            (j,) for j in range(len(start.factors)) if j not in {*tied, *problem.fixed_modes}
        ]
        self._blocks = [*singles, *problem.tied_modes]
        self._shapes = {j: c for c in problem.constraints if not c.has_tangent for j in c.modes}
        weights, factors = normalized(start)
        lengths = np.maximum(np.abs(weights), _LEAST_ENTRY * problem.unit) ** (1 / len(factors))
        self._factors = self._previous = [
            lengths * (f if j in problem.fixed_modes else np.maximum(f, _LEAST_ENTRY / len(f)))
            for j, f in enumerate(factors)
        ]
        self._push, self._calm = 0.0, 0
        self.deviance = self._objective = math.inf

    @property
    def model(self) -> CP:
        return from_factors(self._factors)

    def fit(self) -> Fit:
        self.deviance = self._expect(self._factors)[1]
        return super().fit()

    def _step(self) -> None:
        before = self._objective
        for _ in range(SWEEPS_A_STEP):
            self._pass()
        is_calm = abs(before - self._objective) <= self.tol * self._objective + self._floor
        self._calm = self._calm + 1 if is_calm else 0
        self.converged = self._calm == 2

    @property
    def _floor(self) -> float:
        return self.problem.tensor.rounding * (abs(self.problem.saturated) + self.problem.unit)

    def _pass(self) -> None:
        trial = self._factors
        if self._push:
            trial = [
                f if j in self.problem.fixed_modes else f * (f / old) ** self._push
                for j, (f, old) in enumerate(zip(trial, self._previous, strict=True))
            ]
        events, deviance = self._expect(trial)
        objective = deviance + self.problem.objective.penalty * sum(np.vdot(f, f) for f in trial)
        if self._push and not objective < self._objective:
            self._push = 0.0
            return
        self.deviance, self._objective = deviance, objective
        self._previous, self._factors = self._factors, self._maximise(trial, events)
        self._push += _PUSH_STEP * (_MOST_PUSH - self._push)

    def _expect(self, factors: list[HostArray]) -> tuple[list[HostArray], float]:
        """Return each term's expected events in each slice, and the deviance."""
        tensor = self.problem.tensor
        events, log_rates = tensor.share_counts(factors)
        self.run.work += 2 * tensor.work * (factors[0].shape[1] + _LOG_COST) + 2 * CALL_COST
        total_rate = float((tensor.weights.contract(factors, 0) * factors[0]).sum())
        return events, max(2 * (self.problem.saturated - log_rates + total_rate), 0.0)

    def _maximise(self, factors: list[HostArray], events: list[HostArray]) -> list[HostArray]:
        """Refit each factor in turn to the expected events (iterative proportional fitting)."""
        factors, weights = list(factors), self.problem.tensor.weights
        for modes in self._blocks:
            old = factors[modes[0]]
            counts = reduce(np.add, (events[mode] for mode in modes))
            exposure = reduce(np.add, (weights.contract(factors, mode) for mode in modes))
            new = self._best_factor(modes, old, counts, exposure)
            if len(modes) > 1:  # the rate holds this factor, and so its step, several times
                new = old * (new / old) ** (1 / len(modes))
            if shape := self._shapes.get(modes[0]):
                normal = np.atleast_2d(exposure)[..., None] * np.eye(new.shape[1])
                new = shape.refit_factor(normal, new * exposure, new)
            for mode in modes:
                factors[mode] = new
        if not self._blocks:
            rates = (weights.contract(factors, 0) * factors[0]).sum(axis=0)
            factors[0] = factors[0] * (events[0].sum(axis=0) / rates)
        if self.problem.objective.penalty:
            scales = balancing_scales(np.stack([column_norms(f) for f in factors]))
            factors = [factor * scale for factor, scale in zip(factors, scales, strict=True)]
        return factors

    def _best_factor(
        self, modes: tuple[int, ...], old: HostArray, counts: HostArray, exposure: HostArray
    ) -> HostArray:
        """Maximise counts·log(x) - exposure·x - penalty·x²/2, with a prior at the column's mean."""
        prior = self.problem.least_count * min(_PRIOR_COUNT, _PRIOR_EVENTS / len(old))
        counts, exposure = counts + prior, exposure + prior / old.mean(axis=0)
        if penalty := self.problem.objective.penalty * len(modes):
            return np.asarray(2 * counts / (exposure + np.sqrt(exposure**2 + 4 * penalty * counts)))
        return np.asarray(counts / exposure)


def random_rates(problem: Problem, count: int, run: Run) -> CP:
    """Return nearly flat terms that have, together, as many events as the tensor."""
    factors = [run.rng.random((n, count)) + 0.5 for n in problem.tensor.shape]
    factors = [factor / factor.mean(axis=0) for factor in factors]
    return feasible(problem, normalized(CP(np.full(count, problem.mean / count), factors)))


def split_terms(problem: Problem, cp: CP, count: int, run: Run) -> CP:
    """Add terms that are each a fitted term, roughened, so that it can split in two."""
    events = cp.weights * math.prod(factor.sum(axis=0) for factor in cp.factors)
    parents = run.rng.choice(cp.rank, count, p=events / events.sum())
    factors = [
        (f[:, parents] + f[:, parents].mean(axis=0)) * run.rng.exponential(size=(len(f), count))
        for f in cp.factors
    ]
    weights = np.full(count, _SEED_SHARE * events.mean())
    seeds = normalized(CP(weights, [factor / factor.sum(axis=0) for factor in factors]))
    return feasible(problem, join_terms(cp, seeds))


def merge_terms(cp: CP, count: int) -> CP:
    """Merge up to `count` disjoint pairs of nonnegative terms: those that lose least likelihood."""
    events = cp.weights * math.prod(factor.sum(axis=0) for factor in cp.factors)
    profiles = [factor / factor.sum(axis=0) for factor in cp.factors]
    first, second = _candidate_pairs(events, profiles)
    by_slice = [profile * events for profile in profiles]
    costs = []
    for counts in by_slice:
        apart = _entropy(counts)
        costs.append(_entropy(counts[:, first] + counts[:, second]) - apart[first] - apart[second])
    kept = np.ones(cp.rank, dtype=bool)
    used: set[int] = set()
    for pair in np.argsort(_but_the_largest(costs)):
        r, s = first[pair], second[pair]
        if len(used) < 2 * count and not used & {r, s}:
            for counts in by_slice:
                counts[:, r] += counts[:, s]
            kept[s], used = False, used | {r, s}
    events = by_slice[0][:, kept].sum(axis=0)
    return normalized(CP(events, [counts[:, kept] / events for counts in by_slice]))


def _candidate_pairs(events: HostArray, profiles: list[HostArray]) -> tuple[HostArray, HostArray]:
    """Return the pairs that are cheapest by Hellinger distance, which one matrix product gives."""
    first, second = np.triu_indices(len(events), 1)
    distances = [1 - (root.T @ root)[first, second] for root in map(np.sqrt, profiles)]
    costs = _but_the_largest(distances) / (1 / events[first] + 1 / events[second])
    best = np.argsort(costs)[: _SHORTLIST * len(events)]
    return first[best], second[best]


def _but_the_largest(by_mode: list[HostArray]) -> HostArray:
    """Add up over the modes but one: terms that differ in a single mode are exactly one term."""
    return np.asarray(np.sum(by_mode, axis=0) - np.max(by_mode, axis=0))


def _entropy(counts: HostArray) -> HostArray:
    """Return the nats that it takes to say in which slice each event of each column lies."""
    shares = counts / counts.sum(axis=0)
    return np.asarray(-(counts * np.log(shares + np.finfo(float).smallest_normal)).sum(axis=0))
