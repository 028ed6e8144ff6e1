"""Choose the local method that suits a problem's loss and constraints."""

import numpy as np

from polyad.algebra.cp import CP
from polyad.algebra.namespace import namespace
from polyad.solvers.base import Fit, Problem, Run, Status
from polyad.solvers.local.compiled import sweeps
from polyad.solvers.local.counts import CountDescent
from polyad.solvers.local.degeneracy import converge
from polyad.solvers.local.iteration import Iteration
from polyad.solvers.local.levenberg_marquardt import Descent
from polyad.solvers.local.reweighting import ReweightedDescent

MOST_STEPS = 500
"""A descent that has not converged after this many steps is crawling, and the caller is told."""

SEARCH_TOLERANCE = 1e-7
"""Fits that have converged this far can be compared. It is also as far as sweeps go quickly."""

FULL_TOLERANCE = 1e-10
"""A gain of this share of the squared error moves the factors by far less than the noise does."""

_LARGE = 1e5
"""With this many entries, steps under signs are dear and converge slowly, so they stop at the
tolerance of the search. What is left is less than the noise in one parameter causes."""

_REWEIGHTED_PRODUCTS = 20
"""Conjugate-gradient steps for squares that are used once, and so cannot adapt their number."""


def alternates(problem: Problem) -> bool:
    """Whether sweeps are the better method: they change many signs at once, and a step only few."""
    constraints = problem.constraints
    if not problem.has_tangents:
        return True
    signs = set(problem.nonnegative) - set(problem.fixed_modes)
    possible = not problem.symmetric and all(constraint.alternates for constraint in constraints)
    return bool(signs) and possible and namespace(problem.tensor.prototype) is np


def descend(
    problem: Problem,
    start: CP,
    run: Run,
    *,
    tol: float = SEARCH_TOLERANCE,
    ridge: float = 0.0,
    damping: float = 1e-3,
    products: int = 12,
) -> Iteration:
    """Begin a descent of moderate accuracy from a feasible start. The options are `Descent`'s."""
    if problem.loss.is_reweighted:

        def on_squares(squares: Problem, cp: CP, damping: float) -> Iteration:
            return descend(
                squares, cp, run, tol=0.0, damping=damping, products=_REWEIGHTED_PRODUCTS
            )

        return ReweightedDescent(problem, start, run, on_squares, tol, damping)
    if problem.loss.is_poisson:
        # EM converges linearly, and a smaller gain is far inside the counting noise.
        return CountDescent(problem, start, run, max(tol, SEARCH_TOLERANCE))
    if alternates(problem):
        return sweeps(problem, start, run, tol=tol, ridge=ridge)
    return Descent(problem, start, run, tol=tol, ridge=ridge, damping=damping, products=products)


def descend_fully(
    problem: Problem,
    start: CP,
    run: Run,
    *,
    tol: float = FULL_TOLERANCE,
    steps: int = MOST_STEPS,
    damping: float = 1e-3,
    products: int = 12,
    logged: bool = False,
    has_its_zeros: bool = False,
) -> Fit:
    """Converge to full accuracy. Where sweeps find the zeros, Gauss-Newton steps finish.

    If `logged`, each method that runs is a stage. A start that `has_its_zeros` needs few sweeps.
    """

    def converged(descent: Iteration, steps: int = steps) -> Fit:
        fit = converge(descent, steps)
        return run.finish(descent.name, problem, fit) if logged else fit

    if not problem.loss.is_least_squares:
        return converged(descend(problem, start, run, tol=tol, damping=damping))
    if alternates(problem):
        finishes = problem.has_tangents
        rough = max(tol, SEARCH_TOLERANCE) if finishes else tol
        fit = converged(
            sweeps(problem, start, run, tol=rough), 1 if finishes and has_its_zeros else steps
        )
        if not finishes or fit.status == Status.TIME_LIMIT:
            return fit
        start = fit.cp
        tol = rough if problem.equations > _LARGE else tol
    return converged(Descent(problem, start, run, tol=tol, damping=damping, products=products))
