"""The cheapest start that suits a problem."""

import math
from dataclasses import replace

import numpy as np

from polyad.algebra.cp import CP, join_terms, normalized, select_terms
from polyad.algebra.namespace import namespace, to_host
from polyad.solvers.algebraic.jennrich import pencil_start
from polyad.solvers.base import Problem, Run
from polyad.solvers.compressed import Compressed
from polyad.solvers.constraints import feasible
from polyad.solvers.local.alternation import ArraySweeps
from polyad.solvers.local.compiled import sweeps
from polyad.solvers.local.counts import random_rates
from polyad.solvers.local.descent import FULL_TOLERANCE, descend
from polyad.solvers.terms import (
    CLIMBS,
    congruences,
    distinct_terms,
    prune,
    residual_terms,
    reweighted,
)

_PENCILS = 3
"""About one noisy pencil in thirty leads a descent astray, at the cost of dozens of pencils."""

_DISTINCT = 0.3
"""Terms with a greater congruence are taken for the same one."""

STRONG_RIDGE, MILD_RIDGE = 0.2, 0.02
"""Random terms open under the first, which lets in only the strongest terms of the tensor. Under
the second a start keeps what it has found."""

LEAST_EXTRA = 4
"""Extra terms that give a descent a way round. Fewer are too easily spent on patching another."""

_TIDYING_SWEEPS = 3
"""Sweeps that take the roughness from a start."""

_FAR = 0.5
"""A given start with a relative error above this is taken to have the wrong weights."""

_WEAK = 0.01
"""A round drops the terms that it found under this share of the strongest."""


def random_start(problem: Problem, count: int, run: Run) -> CP:
    """Return random terms of a typical weight that obey the problem's constraints."""
    factors = problem.tensor.starts(count, run.rng)
    xp = namespace(factors[0])
    factors = [xp.abs(f) if j in problem.nonnegative else f for j, f in enumerate(factors)]
    weights = xp.ones_like(factors[0][0, :]) * problem.unit
    return feasible(problem, CP(weights, factors))


def cheap_start(problem: Problem, run: Run, core: Compressed | None = None) -> CP:
    """Return a model from which a descent usually converges, and log how it was found.

    It is found without the constraints: on `core`, if that is given.
    """
    if problem.loss.is_poisson:
        return random_rates(problem, problem.rank, run)
    problem = problem.as_least_squares()
    name, cp = _free_start(core.problem if core else problem, run)
    cp = obeying(problem, core.expand(cp) if core else cp)
    if problem.nonnegative and not problem.symmetric:
        cp = feasible(problem, sweeps(for_sweeps(problem), cp, run).advance(2).model)
    run.record(name, problem.relative(problem.tensor.distance(cp)))
    return cp


def obeying(problem: Problem, cp: CP) -> CP:
    """Return a feasible model near one that was fitted without the symmetry or constraints."""
    if problem.loss.is_poisson:
        return feasible(problem, cp)
    if problem.tied_modes:
        problem = problem.as_least_squares(cp)
    if problem.symmetric:
        cp = reweighted(problem, [normalized(cp).factors[0]] * problem.tensor.order)
    cp = feasible(problem, cp)
    return feasible(problem, reweighted(problem, cp.factors)) if problem.groups else cp


def _free_start(problem: Problem, run: Run) -> tuple[str, CP]:
    free = replace(problem, symmetric=False, constraints=())
    tensor = problem.tensor
    if tensor.array is None and not tensor.is_weighted:
        return "rank1", greedy_terms(problem, run)
    if tensor.array is not None and (found := pencil_start(tensor, free.rank, run.rng, _PENCILS)):
        return "jennrich", _tidied(free, found, run)
    descent = sweeps(free, random_start(free, free.rank + LEAST_EXTRA, run), run)
    # Among very few entries the start is spectral, and a strong ridge would wipe that out.
    ridge = math.sqrt(MILD_RIDGE * STRONG_RIDGE) if tensor.has_spectral_starts else STRONG_RIDGE
    return "als", prune(free, descent.fade(ridge, is_brief=True).model, free.rank)


def given_start(problem: Problem, init: CP, run: Run) -> CP:
    """Return the caller's start, brought to the tensor's scale if it is far from it."""
    cp = feasible(problem, init)
    if not problem.loss.is_least_squares:
        return cp
    error = problem.tensor.distance(cp)
    if problem.relative(error) < _FAR:
        return cp
    scaled = feasible(problem, reweighted(problem, cp.factors))
    if not problem.symmetric and len(problem.fixed_modes) < problem.tensor.order:
        scaled = feasible(problem, _tidied(problem, scaled, run))
    better = problem.cost(problem.tensor.distance(scaled), scaled) < problem.cost(error, cp)
    return scaled if better else cp


def for_sweeps(problem: Problem) -> Problem:
    """Return the problem with those constraints that sweeps can keep."""
    kept = tuple(constraint for constraint in problem.constraints if constraint.alternates)
    return replace(problem, symmetric=False, constraints=kept)


def _tidied(problem: Problem, start: CP, run: Run) -> CP:
    """Sweep a few times: too few to be worth loading Numba, which an easy fit never needs."""
    return ArraySweeps(for_sweeps(problem), start, run, sweeps=_TIDYING_SWEEPS).advance(1).model


def greedy_terms(problem: Problem, run: Run, cp: CP | None = None) -> CP:
    """Fill a model with the distinct best rank-one terms of what it leaves, round by round."""
    while cp is None or (cp.rank < problem.rank and not run.expired):
        found = _next_terms(problem, cp, run)
        if cp and congruences(cp, found).max() > _DISTINCT:
            # Such a term patches an error in an earlier one, and would take a weak term's place.
            cp = descend(problem, cp, run, tol=FULL_TOLERANCE, damping=1e-4).advance(3).model
            found = _next_terms(problem, cp, run)
        cp = feasible(
            problem, reweighted(problem, (join_terms(cp, found) if cp else found).factors)
        )
    return cp


def _next_terms(problem: Problem, cp: CP | None, run: Run) -> CP:
    missing = problem.rank - (cp.rank if cp else 0)
    found = residual_terms(problem, cp, max(missing, CLIMBS), run, steps=3)
    strength = np.abs(to_host(found.weights))
    found = select_terms(found, np.flatnonzero(strength >= _WEAK * strength.max()))
    return distinct_terms(found, missing, _DISTINCT)
