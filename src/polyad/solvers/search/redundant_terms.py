"""Notice that an exact fit needs fewer terms than it was given."""

from dataclasses import replace

import numpy as np

from polyad.algebra.cp import CP, select_terms
from polyad.algebra.namespace import to_host
from polyad.solvers.base import Fit, Problem, Run
from polyad.solvers.local.degeneracy import ROUND
from polyad.solvers.local.descent import descend, descend_fully
from polyad.solvers.local.levenberg_marquardt import Descent
from polyad.solvers.search.judge import is_exact
from polyad.solvers.search.starts import cheap_start
from polyad.solvers.terms import has_spare_parameters, multilinear_rank

_NEARLY_EXACT = 1e-5
"""A relative error from which a few more steps make a fit exact."""

_RIDGES = (0.02, 3e-4)
"""The second keeps weak terms that the first would kill."""

_AT_REST = 1e-4
"""Terms slide together until their size falls by less than this share in a few steps."""


def without_redundant_terms(problem: Problem, fit: Fit, run: Run) -> Fit:
    """Return an exact fit with fewer terms if one turns up, else `fit`."""
    is_near = problem.relative(fit.error) <= max(_NEARLY_EXACT, 10 * problem.tensor.precision)
    if not (is_near and problem.loss.is_least_squares):
        return fit
    spans = multilinear_rank(problem, fit.cp)
    least, best, quiet = max(spans), fit, run.quiet()
    if least < fit.cp.rank and has_spare_parameters(spans, fit.cp.rank):
        lower = replace(problem, rank=least)
        best = _exact(lower, cheap_start(lower, quiet), quiet) or best
    for ridge in _RIDGES:
        if best.cp.rank <= least or run.expired:
            break
        thinned = _thinned(problem, best.cp, ridge, quiet)
        if thinned.rank == best.cp.rank:
            break
        best = _exact(replace(problem, rank=thinned.rank), thinned, quiet) or best
    return fit if best is fit else run.finish("drop redundant terms", problem, best)


def _thinned(problem: Problem, cp: CP, ridge: float, run: Run) -> CP:
    """Slide along the exact fits under a ridge, which merges terms where it can."""
    method = Descent if problem.has_tangents else descend  # sweeps slide slowly
    descent = method(problem, cp, run, tol=1e-8, ridge=ridge, damping=ridge, products=8)
    before, size = np.inf, _size(descent.advance(2).model)
    while size < (1 - _AT_REST) * before:
        before, size = size, _size(descent.advance(3).model)
    cp, order = descent.model, problem.tensor.order
    lengths = (np.abs(to_host(cp.weights)) / problem.unit) ** (1 / order)
    # This is half the least length at which the ridge and the data can balance on a term.
    least = min(0.5 * ridge ** (1 / max(order - 2, 1)), lengths.max())
    return select_terms(cp, np.flatnonzero(lengths >= least))


def _size(cp: CP) -> float:
    """Return what a ridge penalises, up to a constant factor."""
    return float(np.sum(np.abs(to_host(cp.weights)) ** (2 / len(cp.factors))))


def _exact(problem: Problem, start: CP, run: Run) -> Fit | None:
    descent = descend(problem, start, run).advance_while_falling(ROUND, 0.5)
    if descent.rough_error > _NEARLY_EXACT * problem.unit:
        return None
    fit = descend_fully(problem, descent.model, run, damping=1e-7)
    return fit if is_exact(problem, fit) else None
