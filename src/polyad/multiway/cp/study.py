"""Refit a problem to some of its samples, which are the slices along one mode."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import stdtrit

from polyad.algebra.cp import CP, normalized, on_host, placed_like, select_terms
from polyad.algebra.namespace import HostArray, phases
from polyad.runtime.threads import map_threads
from polyad.solvers.auto import Auto, threads_for
from polyad.solvers.base import Fit, Problem, Run, solve
from polyad.solvers.constraints import Bounded
from polyad.solvers.local.descent import descend_fully

S = TypeVar("S")
T = TypeVar("T")

_TOLERANCE, _STEPS = 1e-7, 150
"""A refit is needed only to a small share of its distance from the whole fit."""

_COLD_BUDGET = 0.5
"""A refit from scratch has the warm one to fall back on, so it searches half as long."""

_THREADED_WORK = 2**16, 2**23
"""Between these sizes refits share the cores. A smaller one spends its time in Python, and a larger
one keeps BLAS busy by itself and should not be copied once for each core."""

_TIE_LEVEL = 0.025
"""Unless a rival is worse at this level, one new set of samples in twelve or more prefers it."""

_ABSENT_SHARE, _ABSENT_ERROR = 0.05, 1.01
"""Some samples lack a term if their mean squared score is under the first share of that of all
samples, and leaving the term out raises their error by less than the second ratio."""


class Alignment(NamedTuple):
    """A model's terms in the order of another's, with columns turned to point the same way."""

    cp: CP
    congruence: HostArray
    """For each term, the product of the cosines in the modes that were compared."""


def align(cp: CP, reference: CP, skip: int | None = None) -> Alignment:
    """Match two NumPy models with unit columns, in all modes but `skip`.

    A term of `reference` that has no partner gets a zero term.
    """
    modes = [mode for mode in range(len(cp.factors)) if mode != skip]
    missing = max(reference.rank - cp.rank, 0)
    weights = np.pad(cp.weights, (0, missing))
    factors = [np.pad(factor, ((0, 0), (0, missing))) for factor in cp.factors]
    cosines = np.array([reference.factors[mode].conj().T @ factors[mode] for mode in modes])
    congruence = np.minimum(np.abs(cosines.prod(axis=0)), 1) * (weights != 0)
    terms, partners = linear_sum_assignment(congruence, maximize=True)
    weights, factors = weights[partners], [factor[:, partners] for factor in factors]
    for mode, turns in zip(modes, phases(cosines[:, terms, partners]), strict=True):
        factors[mode], weights = factors[mode] / turns, weights * turns
    if skip is not None:
        turns = phases(weights) / phases(reference.weights)
        factors[skip], weights = factors[skip] * turns, weights / turns
    return Alignment(CP(weights, factors), congruence[terms, partners])


def rows_of(cp: CP, rows: HostArray, mode: int) -> CP:
    """Return a NumPy model of some slices along a mode, with unit columns."""
    factors = [factor[rows] if j == mode else factor for j, factor in enumerate(cp.factors)]
    return normalized(CP(cp.weights, factors))


@dataclass(frozen=True)
class Samples:
    """A problem whose slices along `mode` are independent draws. Models are NumPy's."""

    problem: Problem
    mode: int

    @property
    def count(self) -> int:
        """The number of samples."""
        return self.problem.tensor.shape[self.mode]

    def subset(self, rows: HostArray) -> "Samples":
        """Return some of the samples, with a ridge and a bound that act as they do on all."""
        problem, share = self.problem, len(rows) / self.count
        length = share ** (0.5 / problem.tensor.order)  # of a vector, as the weights shrink
        constraints = [
            replace(c, radius=c.radius * length) if isinstance(c, Bounded) else c
            for c in problem.constraints
        ]
        penalty = problem.objective.penalty * share / length**2
        smaller = replace(
            problem,
            tensor=problem.tensor.take(rows, self.mode),
            constraints=tuple(constraints),
            objective=problem.objective._replace(penalty=penalty),
            init=None,
        )
        return Samples(smaller, self.mode)

    def part(self, cp: CP, rows: HostArray) -> tuple["Samples", CP]:
        """Return a subset, and those terms of a model with unit columns that the subset holds.

        A term may come from one contaminated sample. Without that sample it would be a spare, and
        would split a sound term in two.
        """
        subset, start = self.subset(rows).problem, rows_of(cp, rows, self.mode)

        def error_of(terms: HostArray) -> float:
            model = placed_like(select_terms(start, terms), subset.tensor.prototype)
            return subset.error_of(model)

        shares = np.sum(np.abs(cp.factors[self.mode][rows]) ** 2, axis=0) * self.count / len(rows)
        held, faint = np.arange(cp.rank), np.flatnonzero(shares < _ABSENT_SHARE)
        limit = _ABSENT_ERROR * error_of(held) if len(faint) else 0.0
        for term in faint:
            others = held[held != term]
            if len(others) and error_of(others) <= limit:
                held = others
        return Samples(replace(subset, rank=len(held)), self.mode), select_terms(start, held)

    def halves(self, rng: np.random.Generator) -> tuple[HostArray, HostArray]:
        """Split the samples at random."""
        order = rng.permutation(self.count)
        return np.sort(order[::2]), np.sort(order[1::2])

    def losses(self, cp: CP) -> HostArray:
        """Return each sample's deviance from a model."""
        return self.problem.loss.slice_deviances(self.problem.tensor, cp, self.mode)

    def may_prefer(self, rival: CP, cp: CP) -> bool:
        """Whether other samples may well be fitted better by the rival (Vuong's test)."""
        adapted = replace(self, problem=self.problem.adapted(cp))
        excess = adapted.losses(rival) - adapted.losses(cp)
        penalty = self.problem.penalty_of(rival) - self.problem.penalty_of(cp)
        if self.count < 2:
            return bool(excess.sum() + penalty <= 0)
        spread = excess.std(ddof=1) * math.sqrt(self.count)
        return bool(excess.sum() + penalty <= stdtrit(self.count - 1, 1 - _TIE_LEVEL) * spread)


def refit(problem: Problem, start: CP, run: Run) -> Fit:
    """Descend from a NumPy model to the nearest optimum, which is returned in NumPy too."""
    problem = replace(problem, rank=start.rank)
    # A term that none of these samples holds would have no gradient to grow by.
    factors = [np.where(f.any(axis=0), f, len(f) ** -0.5) for f in start.factors]
    weights = np.where(start.weights == 0, _TOLERANCE * problem.unit, start.weights)
    start = placed_like(CP(weights, factors), problem.tensor.prototype)
    with threads_for(problem):
        fit = descend_fully(problem, start, run, tol=_TOLERANCE, steps=_STEPS, damping=1e-5)
    return fit._replace(cp=normalized(on_host(fit.cp)))


def search(problem: Problem, run: Run) -> Fit:
    """Fit from scratch, which may reach an optimum that no warm start does."""
    fit = solve(Auto(budget=_COLD_BUDGET), problem, run)
    return fit._replace(cp=normalized(on_host(fit.cp)))


def each(
    job: Callable[[S, Run], T], items: Sequence[S], whole: Problem, run: Run, title: str
) -> list[T]:
    """Run a job on each item, with random numbers of its own, so that threads change nothing."""
    generators, done = run.rng.spawn(len(items)), []

    def one(number: int) -> T:
        answer = job(items[number], replace(run.quiet(), rng=generators[number]))
        done.append(number)
        run.say(f"{title} {len(done)} of {len(items)}")
        return answer

    least, most = _THREADED_WORK
    numbers = range(len(items))
    return map_threads(one, numbers) if least < whole.tensor.work < most else [*map(one, numbers)]
