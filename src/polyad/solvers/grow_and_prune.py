"""Escape local minima by fitting too many terms under a fading ridge, then dropping the spares.

All three parts are needed. Spare terms give the fit a way round, the ridge keeps terms from
cancelling, and re-seeding brings back the weak or correlated terms that the ridge killed.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from polyad.algebra.cp import CP, join_terms, placed_like, select_terms
from polyad.algebra.namespace import cast, namespace, to_host
from polyad.solvers.als import random_start
from polyad.solvers.base import Problem, Run
from polyad.solvers.constraints import feasible
from polyad.solvers.levenberg_marquardt import Descent
from polyad.solvers.terms import prune, residual_terms
from polyad.tensors.dense import DenseTensor


class Schedule(NamedTuple):
    """The share of spare terms, the first ridge, a stage's steps, and a step's products."""

    spare: float
    ridge: float
    steps: int
    products: int


def grow_and_prune(problem: Problem, schedule: Schedule, run: Run, start: CP | None = None) -> CP:
    """Return at most `problem.rank` terms that are ready to be polished."""
    width = problem.rank + max(2, math.ceil(schedule.spare * problem.rank))
    rough, ridge = in_single_precision(problem), schedule.ridge
    cp = _first_terms(rough, width, run) if start is None else start
    for stage in range(40):
        current = rough if ridge > 2e-4 else problem
        cp = _reseed(current, placed_like(cp, current.tensor.prototype), width, run)
        opening = start is None and stage < 3
        descent = Descent(
            current,
            cp,
            run,
            tol=1e-3,
            ridge=ridge,
            damping=0.1 if stage == 0 and opening else ridge,
            products=schedule.products,
            vanishing=0.01 * _resting_length(problem, ridge),
        )
        cp = surviving_terms(
            problem, descent.advance(schedule.steps * (3 if opening else 1)).model, ridge
        )
        pull = ridge * problem.unit * math.sqrt(problem.rank)  # the residual that the ridge causes
        # If that is all the residual, the spare terms have nothing left to find. If it is hardly
        # any of it, a smaller ridge changes nothing.
        settled = cp.rank >= problem.rank and descent.rough_error < 3 * pull and ridge < 7e-3
        if settled or pull < 0.1 * descent.rough_error or ridge < 1e-5 or run.expired:
            break
        ridge *= 0.25
    cp = _reseed(problem, placed_like(cp, problem.tensor.prototype), problem.rank, run)
    return feasible(problem, prune(problem, cp, problem.rank))


def in_single_precision(problem: Problem) -> Problem:
    """Return the problem in float32 where that is cheap: while the ridge is large it is enough."""
    tensor = problem.tensor
    if type(tensor) is not DenseTensor or tensor.observed > 2**22 or not 1e-8 < problem.unit < 1e8:
        return problem
    single = namespace(tensor.data).float32
    return replace(problem, tensor=DenseTensor(cast(tensor.data, single), single))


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
    return 0.5 * math.pow(ridge, 1 / max(problem.tensor.order - 2, 1))


def _reseed(problem: Problem, cp: CP, width: int, run: Run) -> CP:
    """Fill the model up to `width` terms from its residual."""
    missing = width - cp.rank
    if missing <= 0:
        return cp
    weights, factors = residual_terms(problem, cp, missing, run)
    return feasible(problem, join_terms(cp, CP(weights / math.sqrt(missing), factors)))
