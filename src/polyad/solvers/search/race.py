"""Advance many starts together, and drop those that meet another or fall hopelessly behind."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from polyad.algebra.cp import CP
from polyad.algebra.namespace import HostArray, is_complex, namespace
from polyad.algebra.products import grams
from polyad.solvers.base import Fit, Problem, Run
from polyad.solvers.local.batch import Batch
from polyad.solvers.search.starts import random_start

STARTS = 12
"""With this many, an optimum that one start in five reaches is missed once in fifteen races."""

_MOST_RANK, _MOST_WORK = 12, 5e6
"""Beyond this rank, or this work for a contraction, a dozen starts cost more than they save."""

_RIDGES, _LAST_RIDGE, _OPENING_SWEEPS = (0.003, 0.01, 0.03), 3e-5, 24
"""The starts take turns at these first ridges, which fade to the last over so many sweeps."""

_FREE_SWEEPS, _BALANCING = 2, 4
"""New terms get so many sweeps without the ridge, which would kill them before they overlap the
tensor. Lengths are balanced every so many."""

_DEAD, _SEED_LENGTH = 0.02, 0.1
"""A term whose vectors are shorter than the first is replaced by a random one of the second."""

_ROUND, _ROUNDS, _CONSTRAINED_ROUNDS = 10, 6, 20
"""Sweeps between looks at the field, and the most looks. Without constraints, Gauss-Newton steps
finish a slow race sooner."""

_HORIZON, _RIVAL_HORIZON = 12, 100
"""A start is dropped if the first number of rounds like its last would not put it in the lead. It
is taken for another optimum only if the second would not."""

_LEVEL, _AT_REST = 1e-3, 1e-5
"""A start within the first share of the winner's error has found as good a fit. One whose last
round gained less than the second is at an optimum."""

_PARALLEL, _SPLIT_VOTES = 0.999, 3
"""Two terms with this cosine in all modes but two may be one term, split. Where the rank is too
high every start may end so. Only so many of them count, which leaves regrowing to mend the fit."""

_MET = 0.97
"""Two starts have met if each term of one has at least this congruence with one of the other."""


class Outcome(NamedTuple):
    """The best model of a race, the starts that came to it, and the fits that were dropped."""

    winner: CP
    votes: int = 1
    starts: int = 1
    others: Sequence[Fit] = ()


def suits_race(problem: Problem) -> bool:
    """Whether sweeps can serve a problem, and are so short that batches of them pay."""
    tensor = problem.tensor
    is_plain = all(
        c.alternates and c.has_tangent and not c.fixes_modes for c in problem.constraints
    )
    in_numpy = namespace(tensor.prototype) is np and not is_complex(tensor.prototype)
    work = max(tensor.work, tensor.weights.work) * problem.rank
    is_small = problem.rank <= _MOST_RANK and work <= _MOST_WORK and tensor.norm is not None
    return (
        is_plain
        and in_numpy
        and is_small
        and problem.loss.is_least_squares
        and not problem.symmetric
    )


def race(problem: Problem, run: Run) -> Outcome:
    """Race random starts, each of which opens under a fading ridge."""
    batch = Batch(problem, [random_start(problem, problem.rank, run) for _ in range(STARTS)], run)
    first = np.resize(_RIDGES, (STARTS, 1))
    fresh = np.ones((STARTS, problem.rank), dtype=bool)
    for sweep in range(_OPENING_SWEEPS):
        phase = sweep % (2 * _BALANCING)
        if sweep and not phase:
            fresh = _reseed(batch, batch.lengths()[0] < _DEAD)
        ridge = first * (_LAST_RIDGE / first) ** (sweep / _OPENING_SWEEPS) + problem.ridge
        batch.sweep(ridge * ~fresh if phase < _FREE_SWEEPS else ridge)
        if sweep % _BALANCING == _FREE_SWEEPS - 1:
            batch.balance()
        if run.expired:
            break
    return _heats(batch)


def _reseed(batch: Batch, flags: HostArray) -> HostArray:
    if flags.any():
        seeds = [batch.run.rng.standard_normal(f.shape) / math.sqrt(len(f)) for f in batch.fitted]
        signs = batch.problem.nonnegative
        seeds = [np.abs(seed) if j in signs else seed for j, seed in enumerate(seeds)]
        batch.replace_terms(flags, [_SEED_LENGTH * seed for seed in seeds])
    return flags


def _heats(batch: Batch) -> Outcome:
    problem, run = batch.problem, batch.run
    votes, others = np.ones(len(batch.objective), dtype=int), []
    starts = len(votes)
    for _ in range(_CONSTRAINED_ROUNDS if problem.constraints else _ROUNDS):
        before = batch.objective
        for _ in range(_ROUND):
            batch.sweep(problem.ridge)
        if problem.ridge:
            batch.balance()
        order = np.argsort(batch.objective)
        fall = np.abs(before - batch.objective)[order]
        batch.keep(order)
        votes, leaders = votes[order], _first_met(batch.congruences())
        for start in reversed(range(len(votes))):
            votes[leaders[start]] += votes[start] * (leaders[start] != start)
        is_own = leaders == np.arange(len(votes))
        is_behind = batch.objective - _HORIZON * fall > batch.objective[0]
        is_stuck = batch.objective - _RIVAL_HORIZON * fall > batch.objective[0]
        others += batch.fits(np.flatnonzero(is_own & is_stuck))
        batch.keep(kept := np.flatnonzero(is_own & ~is_behind))
        votes = votes[kept]
        if len(kept) == 1 or run.expired:
            break
    winner, *rest = fits = batch.fits(np.arange(len(votes)))
    costs = np.array([problem.cost(fit.error, fit.cp) for fit in fits])
    is_level = costs < (1 + _LEVEL) * costs[0]
    # One that is still on its way is no other optimum.
    at_rest = fall[kept] < _AT_REST * batch.objective
    others += itertools.compress(rest, at_rest[1:])
    most = _SPLIT_VOTES if _has_split_term(winner.cp) else starts
    agreeing = int(np.clip(votes[is_level].sum(), 1, most))
    return Outcome(winner.cp, agreeing, starts, others)


def _has_split_term(cp: CP) -> bool:
    cosines = np.sort([np.abs(np.triu(gram, 1)) for gram in grams(cp.factors)], axis=0)
    return bool(cosines[min(2, len(cosines) - 1)].max() > _PARALLEL)


def _first_met(congruences: HostArray) -> HostArray:
    """Return for each start the first that has the same terms, which may be itself."""
    worst = np.abs(congruences).max(axis=3).min(axis=1)
    same = (np.minimum(worst, worst.T) > _MET) | np.eye(len(worst), dtype=bool)
    return np.asarray(same.argmax(axis=1))
