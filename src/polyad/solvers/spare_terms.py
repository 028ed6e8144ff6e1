"""Notice that an exact fit needs fewer terms than it was given."""

from dataclasses import replace

import numpy as np

from polyad.algebra.namespace import to_host
from polyad.algebra.products import grams, hadamard
from polyad.solvers.base import Fit, Problem, Run
from polyad.solvers.constraints import feasible
from polyad.solvers.degeneracy import converge
from polyad.solvers.grow_and_prune import Schedule, grow_and_prune
from polyad.solvers.judge import is_exact
from polyad.solvers.levenberg_marquardt import Descent
from polyad.solvers.starts import cheap_start
from polyad.solvers.terms import contributions, prune


def without_spare_terms(problem: Problem, fit: Fit, run: Run) -> Fit:
    """Return an exact fit with fewer terms if one turns up, else `fit`."""
    if problem.relative(fit.error) > max(1e-5, 10 * problem.tensor.precision):
        return fit
    least = _flattening_rank(problem, fit)
    if least >= fit.cp.rank or not _is_redundant(problem, fit):
        return fit
    quiet = replace(run, stages=[], report=None)
    lower = replace(problem, rank=least)
    if found := _exact(lower, Descent(lower, cheap_start(lower, quiet), quiet)):
        return run.finish("drop spare terms", problem, found)
    best, step = fit, fit.cp.rank - least
    while step and not run.expired:  # a bisection that only ever moves to an exact fit
        step = min((step + 1) // 2, best.cp.rank - least)
        found = step and _shrink(replace(problem, rank=best.cp.rank - step), best, quiet)
        best, step = (found, 2 * step) if found else (best, step if step > 1 else 0)
    return fit if best is fit else run.finish("drop spare terms", problem, best)


def _shrink(lower: Problem, fit: Fit, run: Run) -> Fit | None:
    pruned = feasible(lower, prune(lower, fit.cp, lower.rank))
    if found := _exact(lower, Descent(lower, pruned, run)):
        return found
    regrown = grow_and_prune(
        lower, Schedule(spare=0.1, ridge=0.03, steps=6, products=8), run, pruned
    )
    return _exact(lower, Descent(lower, regrown, run))


def _exact(problem: Problem, descent: Descent) -> Fit | None:
    fit = converge(descent, 50, patience=0.1)
    return fit if is_exact(problem, fit) else None


def _flattening_rank(problem: Problem, fit: Fit) -> int:
    """Return the largest rank among the model's unfoldings: no exact fit has fewer terms."""
    weights = to_host(fit.cp.weights) / problem.unit
    gram, ranks = [to_host(g) for g in grams(fit.cp.factors)], [1]
    for mode, factor in enumerate(fit.cp.factors):
        scaled = np.linalg.qr(to_host(factor), mode="r") * weights
        values = np.linalg.eigvalsh(scaled @ hadamard(gram, mode) @ scaled.T)
        ranks.append(int((values > 1e-11 * values[-1]).sum()))
    return max(ranks)


def _is_redundant(problem: Problem, fit: Fit) -> bool:
    """Whether the terms look looser than those of a shortest decomposition."""
    gram = [to_host(g) for g in grams(fit.cp.factors)]
    spans = [int(np.linalg.matrix_rank(g, tol=1e-8, hermitian=True)) for g in gram]
    if fit.cp.rank * (1 + sum(spans) - len(spans)) > np.prod(spans, dtype=float):
        return True  # more parameters than the entries that the factors reach
    loosest = min(np.linalg.eigvalsh(hadamard(gram, mode))[0] for mode in range(len(gram)))
    return bool(loosest < 1e-4 or contributions(problem, fit.cp).min() < 1e-4 * problem.unit)
