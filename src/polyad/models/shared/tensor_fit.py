"""Decompose a model's moment tensor, as carefully as its use warrants."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize_scalar

from polyad.algebra.cp import CP, normalized, on_host
from polyad.algebra.namespace import HostArray
from polyad.solvers import Auto
from polyad.solvers.auto import threads_for
from polyad.solvers.base import Fit, Problem, Run, solve
from polyad.solvers.grow_and_prune import in_single_precision
from polyad.solvers.levenberg_marquardt import Descent
from polyad.solvers.starts import cheap_start, greedy_terms
from polyad.solvers.terms import rank1_updates, reweighted
from polyad.tensors.dense import DenseTensor


def decompose_moment(
    moment: HostArray, rank: int, run: Run, *, symmetric: bool, rough: bool, start: CP | None = None
) -> CP:
    """Return `rank` terms with unit columns.

    A `rough` fit is only the start of a refinement: one short descent, under a ridge that keeps
    the noise from making terms diverge. The terms of `start` keep their places.
    """
    problem = Problem(DenseTensor(np.ascontiguousarray(moment)), rank, symmetric)
    quiet = run.quiet()
    run.say(f"decomposing a moment of shape {moment.shape}")
    if not problem.tensor.norm:
        return CP(np.zeros(rank), problem.tensor.starts(rank, run.rng))
    with threads_for(problem):
        if start is None and not rough:
            cp = solve(Auto(budget=0.5), problem, quiet).cp
            return greedy_terms(problem, quiet, cp)
        if start is None:  # the sweeps of an overcomplete start need few digits
            sweeps = rank > max(moment.shape)
            cp = on_host(cheap_start(in_single_precision(problem) if sweeps else problem, quiet))
        else:
            cp = _completed(problem, start, quiet)
        if not rough:
            return Descent(problem, cp, quiet, tol=1e-8, damping=0.01).advance(100).model
        return Descent(problem, cp, quiet, tol=1e-3, ridge=1e-3, damping=0.01).advance(12).model


def _completed(problem: Problem, start: CP, run: Run) -> CP:
    """Bring a start to the tensor's scale, and add the terms that it lacks from the residual."""
    weights, factors = normalized(start)
    overlap = problem.tensor.evaluate(factors) @ weights
    scale = overlap / max(weights @ problem.tensor.term_gram(factors) @ weights, 1e-300)
    cp = CP(weights * abs(scale), factors)
    return greedy_terms(problem, run, cp)


def decompose_family(
    moment_at: Callable[[float], HostArray],
    interval: tuple[float, float],
    rank: int,
    run: Run,
    start: CP | None,
) -> tuple[float, CP]:
    """Find the unknown of a symmetric moment at which `rank` terms fit it best, and those terms."""
    quiet = run.quiet()
    fits: dict[float, Fit] = {}

    def best() -> float:
        return min(fits, key=lambda value: fits[value].error)

    def squared_error(value: float, cp: CP | None = None) -> float:
        problem = Problem(DenseTensor(moment_at(value)), rank, True)
        with threads_for(problem):
            begin = _completed(problem, cp or fits[best()].cp, quiet)
            fit = Descent(problem, begin, quiet, tol=1e-7).advance(25).fit()
        fits[value] = min(fit, fits.get(value, fit), key=lambda found: found.error)
        return fit.error**2

    value, least = float(np.mean(interval)), np.inf
    options = {"xatol": 1e-4 * (interval[1] - interval[0])}
    for _ in range(1 if start else 3):  # a search at a better value may find better terms
        cp = decompose_moment(moment_at(value), rank, run, symmetric=True, rough=False, start=start)
        if squared_error(value, cp) > (0.99 * least) ** 2:
            break
        minimize_scalar(squared_error, bounds=interval, method="bounded", options=options)
        value = best()
        least = fits[value].error
    return best(), fits[best()].cp


def climbed(moment: HostArray, vectors: HostArray, steps: int) -> CP:
    """Move rough columns towards the components of a symmetric moment, by rank-1 updates."""
    problem = Problem(DenseTensor(moment), vectors.shape[1], True)
    return reweighted(problem, rank1_updates(problem.tensor, [vectors], steps, True).factors)
