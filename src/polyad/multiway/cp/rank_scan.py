"""Fit a tensor at many ranks, each fit starting from its neighbour."""

import math
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from polyad.algebra.cp import CP, join_terms, normalized, on_host, placed_like
from polyad.multiway.cp.study import align, search
from polyad.runtime.limits import MAX_RANK
from polyad.solvers.auto import threads_for
from polyad.solvers.base import Fit, Problem, Run
from polyad.solvers.constraints import feasible
from polyad.solvers.local.degeneracy import converge, observed_gram
from polyad.solvers.local.descent import alternates, descend
from polyad.solvers.search.judge import is_exact
from polyad.solvers.search.starts import cheap_start
from polyad.solvers.terms import (
    distinct_terms,
    has_spare_parameters,
    multilinear_rank,
    prune,
    residual_terms,
)
from polyad.tensors.factored import FactoredTensor

CLEAR_DROP = 3
"""The gains of terms that fit only noise are within a factor of two of each other, so a term that
gains this many times what any later one does is not one of them."""

_ROUNDING = 1e-10
"""A relative error that double precision does not reliably go below."""

_NOISE_SLACK = 1.3
"""The best term of pure noise gains up to this multiple of the expected amount."""

_MOST_LOAD = 0.6
"""Past this share of parameters to equations, a descent from the rank below seldom succeeds."""

_CHEAP_WORK, _MOST_WORK, _WORK_AN_ENTRY = 3e10, 6e10, 3e4
"""Multiplications: a second's worth, which is spent even on what looks like noise; and the limit of
a scan, which for a large tensor allows some ten thousand contractions with one column."""

_RANKS_A_STEP = 6
"""The step to the next rank is a sixth of the rank, so the scan's cost is a few fits at the top."""

_EXTRA_CLIMBS, _DISTINCT = 5, 0.5
"""Further starts in the residual, and the congruence up to which two are different terms."""

_TOLERANCE, _ROUND, _FALL = 1e-5, 6, 0.97
"""Ranks differ by percents, so a descent stops once a round of steps gains less than 3%."""

_SLOW_STEPS = 25
"""Sweeps and EM steps gain little at a time, and get this many more."""


class Trial(NamedTuple):
    """The best fit at a rank, and the least congruence of its terms with another start's."""

    fit: Fit
    agreement: float


class RankScan:
    """The fits so far, by rank, and the statistics that compare them. `problem` has rank 1."""

    def __init__(self, problem: Problem, run: Run) -> None:
        self.problem, self.run = problem, run.quiet()
        self.report = run.report
        self.trials: dict[int, Trial] = {}
        self.offered: Sequence[int] = range(1, MAX_RANK + 1)
        """The ranks to choose from. One below may be fitted too, to measure a last term's gain."""
        self.independent = problem
        """A problem whose shape and number of entries are those of the independent entries."""

    def at(self, rank: int) -> Problem:
        """Return the problem at a rank."""
        return replace(self.problem, rank=rank)

    def deviance(self, rank: int) -> float:
        """Return the deviance or residual sum of squares, with all rounding counted as equal."""
        norm = self.problem.null_error
        error = self.trials[rank].fit.error if rank else norm
        floor = max(2 * self.problem.tensor.precision, _ROUNDING) * norm
        return max(max(error, floor) ** 2, sys.float_info.min)

    def _mean_deviance(self, rank: int) -> float:
        problem = replace(self.independent, rank=rank)
        return self.deviance(rank) / max(problem.equations - problem.parameters, 1)

    @property
    def _least_variance(self) -> float:
        """Counts and answers vary at least as their laws say, however small the deviance is."""
        degree = self.problem.loss.degree
        return self.problem.least_count if degree == 1 else float(degree == 0)

    def variance(self, rank: int) -> float:
        """Return the noise variance or dispersion, if the residual at this rank is noise."""
        return max(self._mean_deviance(rank), self._least_variance)

    def criterion(self, rank: int) -> float:
        """Return the BIC, with the variance estimate that allows for the fitted parameters."""

        def misfit(rank: int) -> float:
            return math.log(self.variance(rank)) + self._mean_deviance(rank) / self.variance(rank)

        count = self.independent.equations
        # A sparse tensor of counts has as many observations as events.
        is_counts = self.problem.loss.degree == 1
        events = self.problem.mean / self._least_variance if is_counts else 1.0
        price = math.log(max(count * min(events, 1), math.e))
        return count * (misfit(rank) - misfit(0)) + rank * self.independent.parameters * price

    def gain(self, rank: int) -> float:
        """Return what each term has gained since the next lower rank that was fitted."""
        lower = max((other for other in self.trials if other < rank), default=0)
        return (self.deviance(lower) - self.deviance(rank)) / (rank - lower)

    def is_noise(self, rank: int) -> bool:
        """Whether the last term gains no more than the best term of pure noise would."""
        peak = sum(math.sqrt(n) for n in self.problem.tensor.shape) ** 2
        return self.gain(rank) < _NOISE_SLACK * peak * self.variance(rank)

    def drop(self, rank: int) -> float:
        """Return the ratio of the last term's gain to that of any later term; NaN at the end."""
        if is_exact(self.problem, self.trials[rank].fit):
            return math.inf
        later = [self.gain(other) for other in self.trials if other > rank]
        return self.gain(rank) / max(*later, sys.float_info.min) if later else math.nan

    @property
    def best(self) -> int:
        """The rank with the least criterion, 0 included; or a higher one that noise follows.

        The criterion prices each term dearly, and so misses many like terms in a small tensor.
        """
        least = min([0, *sorted(self.trials)], key=self.criterion)
        last = max((rank for rank in self.trials if not self.is_noise(rank)), default=0)
        return last if last > least and self.drop(last) > CLEAR_DROP else least

    @property
    def is_listed(self) -> bool:
        """Whether the caller gave the ranks, which may then all be too low."""
        return len(self.offered) < MAX_RANK

    @property
    def ranks(self) -> list[int]:
        """The ranks that were offered and fitted, in order."""
        return [rank for rank in sorted(self.trials) if rank in self.offered]

    def fit_below(self, rank: int) -> bool:
        """Fit one term fewer, so that the gain at a rank is its last term's. False if it was."""
        if is_lacking := rank > 1 and rank - 1 not in self.trials:
            self._shrink(rank - 1)
        return is_lacking

    def discount_dependent_entries(self) -> None:
        """Count only independent entries, where the best fit shows that some repeat others.

        Slices that were interpolated or repeated hold the noise of a smaller tensor. The error then
        drops once there is a parameter for each entry of that one, and such a fit says nothing.
        """
        if not (best := self.best):
            return
        shape, core = self.problem.tensor.shape, self.core_shape(best)
        # No core needs more terms than it has fibres. Such a fit has terms that the noise hides.
        is_overcomplete = sorted(core)[-2] < best <= math.prod(core) // max(core)
        if not (is_overcomplete and has_spare_parameters(core, best)) or tuple(core) == shape:
            return
        blank = FactoredTensor(CP(np.ones(1), [np.ones((n, 1)) for n in core]))
        self.independent = replace(self.problem, tensor=blank)
        most = max(self._most_terms(), min(self.trials))
        self.trials = {rank: trial for rank, trial in self.trials.items() if rank <= most}

    def core_shape(self, rank: int) -> list[int]:
        """Return the number of directions above the noise that a fit spans in each mode."""
        problem = self.at(rank)
        peak = sum(map(math.sqrt, problem.tensor.shape))
        noise = peak * math.sqrt(self.variance(rank) / problem.fraction)
        cp = on_host(self.trials[rank].fit.cp)
        seen = np.sqrt(np.abs(np.diag(observed_gram(problem, cp))))  # one may be vast in the gaps
        return multilinear_rank(problem, CP(cp.weights * seen, cp.factors), noise)

    def _most_terms(self) -> int:
        most = int(_MOST_LOAD * self.independent.equations / self.independent.parameters)
        return min(max(most, 1), MAX_RANK)

    def improve(self, rank: int) -> float:
        """Search at a rank, keep the better fit, and return its relative error."""
        problem, trial = self.at(rank), self.trials[rank]
        fits = trial.fit, search(problem, self.run)
        best = min(fits, key=lambda fit: problem.cost(fit.error, fit.cp))
        placed = placed_like(best.cp, problem.tensor.prototype)
        self.trials[rank] = trial._replace(fit=best._replace(cp=placed))
        return problem.relative(best.error)

    def fit_listed(self, ranks: Sequence[int]) -> None:
        """Fit the given ranks upwards, then try each again from the one above."""
        self.offered = ranks
        for rank in ranks:
            if not (self.trials and self.run.expired):
                self._grow(rank)
        for rank in sorted(self.trials, reverse=True)[1:]:
            self._shrink(rank)

    def explore(self) -> None:
        """Go up until more terms fit only noise, then close in on the best rank from above.

        Below an overcomplete rank every term gains little, and the residual can pass for noise.
        So a small tensor is followed on.
        """
        cheap = self.run.work + _CHEAP_WORK
        budget = self.run.work + _MOST_WORK + _WORK_AN_ENTRY * self.problem.tensor.work
        most, rank, idle = self._most_terms(), 0, 0
        while rank < most and not (rank and (self.run.expired or self.run.work > budget)):
            rank = min(rank + max(rank // _RANKS_A_STEP, 1), most)
            self._grow(rank)
            idle = idle + 1 if self.is_noise(rank) else 0
            found = self.best and self.drop(self.best) > CLEAR_DROP
            if is_exact(self.problem, self.trials[rank].fit) or (
                idle > 1 and (found or self.run.work > cheap)
            ):
                break
        tried = set()
        while (rank := self.best - 1) > 0 and rank not in tried and not self.run.expired:
            tried.add(rank)
            self._shrink(rank)

    def _grow(self, rank: int) -> None:
        problem, lower = self.at(rank), max(self.trials, default=0)
        with threads_for(problem):
            cp = self.trials[lower].fit.cp if lower else None
            squares = problem.as_least_squares(cp)
            while cp is None or cp.rank < rank:
                missing = rank - (cp.rank if cp else 0)
                climbs = residual_terms(squares, cp, missing + _EXTRA_CLIMBS, self.run)
                found = distinct_terms(climbs, missing, _DISTINCT)
                cp = join_terms(cp, found) if cp else found
            self._enter(rank, cp)

    def _shrink(self, rank: int) -> None:
        problem = self.at(rank)
        higher = self.trials[min(other for other in self.trials if other > rank)].fit.cp
        with threads_for(problem):
            self._enter(rank, prune(problem.as_least_squares(higher), higher, rank))

    def _enter(self, rank: int, start: CP) -> None:
        """Descend from a start, and compare with the earlier fit at this rank or a fresh one."""
        problem = self.at(rank)
        fits = [self._descend(problem, start)]
        if known := self.trials.get(rank):
            fits.append(known.fit)
        elif problem.loss.is_least_squares:
            fits.append(self._descend(problem, cheap_start(problem, self.run)))
        else:  # no cheap start is good enough for the other losses
            fits.append(search(problem, self.run))
        first, second = (normalized(on_host(fit.cp)) for fit in fits)
        best = min(fits, key=lambda fit: problem.cost(fit.error, fit.cp))
        self.trials[rank] = Trial(best, float(align(second, first).congruence.min()))
        if self.report:
            self.report(f"rank {rank}: relative error {problem.relative(best.error):.4g}")

    def _descend(self, problem: Problem, start: CP) -> Fit:
        descent = descend(problem, feasible(problem, start), self.run, tol=_TOLERANCE, damping=1e-2)
        is_slow = alternates(problem) or not problem.loss.is_least_squares
        return converge(descent.advance_while_falling(_ROUND, _FALL), _SLOW_STEPS * is_slow)
