"""Escape local minima by fitting too many terms, then dropping or merging some.

Extra terms give the fit a way round. Under least squares a fading ridge also keeps terms from
cancelling, and lets them in one by one, the strongest first.
"""

import math
from dataclasses import replace

import numpy as np

from polyad.algebra.cp import CP, join_terms, placed_like, select_terms
from polyad.algebra.namespace import to_host
from polyad.solvers.base import Problem, Run
from polyad.solvers.constraints import feasible
from polyad.solvers.local.compiled import compiles, sweeps
from polyad.solvers.local.counts import CountDescent, merge_terms, random_rates, split_terms
from polyad.solvers.local.degeneracy import ROUND
from polyad.solvers.search.starts import LEAST_EXTRA, for_sweeps, random_start
from polyad.solvers.terms import prune, residual_terms

_EXTRA, _EXTRA_FOR_COUNTS = 0.2, 0.5
"""The share of extra terms. Counts have no ridge to help, and each of their local optima has merged
two true terms."""

_DEAD_SHARE = 1e-4
"""Under a ridge that matters, a term below this share of the largest is on its way to zero."""


def grow_and_prune(
    problem: Problem, run: Run, ridge: float, hold: int = 0, start: CP | None = None
) -> CP:
    """Return `problem.rank` terms, from random ones or from `start`. They need `obeying`.

    The ridge stays for `hold` sweeps before it fades.
    """
    if problem.loss.is_poisson:
        return _grow_and_merge(problem, run, start)
    free = for_sweeps(problem)
    width = problem.rank + max(LEAST_EXTRA, math.ceil(_EXTRA * problem.rank))
    cp = random_start(free, width, run) if start is None else _filled(free, start, width, run)
    if hold:
        rough = free if compiles(free, width) else in_single_precision(free)
        held = sweeps(rough, placed_like(cp, rough.tensor.prototype), run).hold(ridge, hold)
        cp = placed_like(held.model, free.tensor.prototype)
    cp = sweeps(free, cp, run).fade(ridge, is_brief=hold > 0).model
    return prune(free, cp, problem.rank)


def _grow_and_merge(problem: Problem, run: Run, start: CP | None) -> CP:
    """Merge the most alike terms, a third of the surplus between two steps."""
    extra = max(LEAST_EXTRA, math.ceil(_EXTRA_FOR_COUNTS * problem.rank))
    if start is None:
        cp, steps = random_rates(problem, problem.rank + extra, run), ROUND
    else:
        cp, steps = split_terms(problem, start, extra, run), ROUND // 2
    while cp.rank > problem.rank:
        cp = CountDescent(problem, cp, run, 0.0).advance(steps).model
        cp, steps = merge_terms(cp, math.ceil((cp.rank - problem.rank) / 3)), 1
    return cp


def in_single_precision(problem: Problem) -> Problem:
    """Return the problem in float32 where that is cheap: while the ridge is large it is enough."""
    return replace(problem, tensor=problem.tensor.in_single_precision())


def _filled(problem: Problem, cp: CP, width: int, run: Run) -> CP:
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
    return _filled(problem, alive, problem.rank, run)
