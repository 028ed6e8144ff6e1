"""Escape local minima by fitting too many terms under a fading ridge, then dropping some.

All three parts are needed. Extra terms give the fit a way round, the ridge keeps terms from
cancelling, and re-seeding brings back the weak or correlated terms that the ridge killed.
"""

import itertools
import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from polyad.algebra.cp import CP, join_terms, placed_like, select_terms
from polyad.algebra.namespace import namespace, to_host
from polyad.solvers.base import Problem, Run
from polyad.solvers.constraints import feasible
from polyad.solvers.local.descent import descend
from polyad.solvers.search.starts import random_start
from polyad.solvers.terms import prune, residual_terms

_LEAST_EXTRA = 2
"""One extra term is too easily spent on patching another."""

_FADING, _LEAST_RIDGE = 0.25, 1e-5
"""The ridge's ratio from one stage to the next, and where it no longer matters."""

_SINGLE_RIDGE = 2e-4
"""Under a ridge above this, the rounding of single precision does no harm."""

_OPENING_STAGES, _OPENING_PATIENCE = 3, 3
"""Random terms find their places in the first stages, which get this many times the steps."""

_STAGE_TOLERANCE = 1e-3
"""The next stage moves the optimum anyway."""

_VANISHED = 0.01
"""A term below this share of the least length at which one can rest is set to zero."""

_DEAD_SHARE = 1e-4
"""Under a ridge that matters, a term below this share of the largest is on its way to zero."""

_IDLE_TERM = 1e-3
"""A term below this share of the residual would grow too slowly once the ridge is off."""

_SETTLED_RIDGE, _SETTLED_PULL, _IDLE_PULL = 7e-3, 3, 0.1
"""Below the first ridge, a residual within the second multiple of what the ridge causes leaves the
extra terms nothing to find. If the ridge causes less than the third share, it changes nothing."""


_STEADY_STAGES = ((0.02, 100), (0.002, 10))
"""The steady ridge with its most steps, and the same for the stage that takes it off."""

_STEADY_WEIGHT, _STEADY_TOLERANCE = 0.5, 1e-5
"""Terms of this share of a typical weight outlive the ridge. A step on a plateau gains more."""


class Schedule(NamedTuple):
    """The share of extra terms, the first ridge, a stage's steps, and a step's products."""

    extra: float
    ridge: float
    steps: int
    products: int


def grow_and_prune(problem: Problem, schedule: Schedule, run: Run, start: CP | None = None) -> CP:
    """Return at most `problem.rank` terms that are ready to be polished."""
    width = problem.rank + max(_LEAST_EXTRA, math.ceil(schedule.extra * problem.rank))
    rough, ridge = in_single_precision(problem), schedule.ridge
    cp = _first_terms(rough, width, run) if start is None else start
    for stage in itertools.count():
        current = rough if ridge > _SINGLE_RIDGE else problem
        cp = _reseed(current, placed_like(cp, current.tensor.prototype), width, run)
        opening = start is None and stage < _OPENING_STAGES
        descent = descend(
            current,
            cp,
            run,
            tol=_STAGE_TOLERANCE,
            ridge=ridge,
            damping=0.1 if stage == 0 and opening else ridge,
            products=schedule.products,
            vanishing=_VANISHED * _resting_length(problem, ridge),
        )
        descent.advance(schedule.steps * (_OPENING_PATIENCE if opening else 1))
        cp = surviving_terms(problem, descent.model, ridge)
        pull = ridge * problem.tensor.magnitude  # the residual that the ridge causes
        error = descent.rough_error
        settled = (
            cp.rank >= problem.rank and error < _SETTLED_PULL * pull and ridge < _SETTLED_RIDGE
        )
        if settled or pull < _IDLE_PULL * error or ridge < _LEAST_RIDGE or run.expired:
            break
        ridge *= _FADING
    sizes = np.abs(to_host(cp.weights))
    cp = select_terms(cp, np.flatnonzero(sizes >= min(_IDLE_TERM * error, sizes.max())))
    cp = placed_like(cp, problem.tensor.prototype)
    if cp.rank < problem.rank:
        # Without the ridge first: else the new terms would go to undo its pull on the others.
        cp = descend(problem, cp, run, damping=ridge).advance(schedule.steps).model
        cp = _reseed(problem, cp, problem.rank, run)
    return feasible(problem, prune(problem, cp, problem.rank))


def steady_start(problem: Problem, run: Run) -> CP:
    """Return a fit from random terms under a ridge that stays until it has settled.

    Structured tensors, such as those of matrix products, have approximations by diverging terms
    that draw in a search with extra terms. The ridge bars the way to them.
    """
    weights, factors = random_start(problem, problem.rank, run)
    cp = CP(weights * 0 + _STEADY_WEIGHT * problem.unit, factors)
    for ridge, steps in _STEADY_STAGES:
        descent = descend(problem, cp, run, tol=_STEADY_TOLERANCE, ridge=ridge, damping=ridge)
        cp = descent.advance(steps).model
    return cp


def in_single_precision(problem: Problem) -> Problem:
    """Return the problem in float32 where that is cheap: while the ridge is large it is enough."""
    return replace(problem, tensor=problem.tensor.in_single_precision())


def _first_terms(problem: Problem, width: int, run: Run) -> CP:
    cp = random_start(problem, width, run)
    if not problem.symmetric:
        return cp
    # The signs of symmetric terms do not change in a descent, so let the tensor choose them.
    values = problem.tensor.evaluate(cp.factors[:1] * problem.tensor.order)
    return CP(namespace(values).copysign(cp.weights, values), cp.factors[:1] * len(cp.factors))


def surviving_terms(problem: Problem, cp: CP, ridge: float) -> CP:
    """Drop the terms that are shorter than any term that can rest under this ridge."""
    order = problem.tensor.order
    lengths = (np.abs(to_host(cp.weights)).astype(float) / problem.unit) ** (1 / order)
    alive = lengths > _resting_length(problem, ridge)
    alive[lengths.argmax()] = True
    return select_terms(cp, np.flatnonzero(alive))


def _resting_length(problem: Problem, ridge: float) -> float:
    """Return half the least length at which the ridge and the data can balance on a term."""
    return 0.5 * math.pow(ridge, 1 / max(problem.tensor.order - 2, 1))


def _reseed(problem: Problem, cp: CP, width: int, run: Run) -> CP:
    """Fill the model up to `width` terms from its residual."""
    missing = width - cp.rank
    if missing <= 0:
        return cp
    weights, factors = residual_terms(problem, cp, missing, run)
    return feasible(problem, join_terms(cp, CP(weights / math.sqrt(missing), factors)))


def refilled(problem: Problem, cp: CP, run: Run) -> CP:
    """Replace the terms that have died by new ones from the residual."""
    sizes = np.abs(to_host(cp.weights))
    alive = select_terms(cp, np.flatnonzero(sizes >= _DEAD_SHARE * sizes.max()))
    return _reseed(problem, alive, problem.rank, run)
