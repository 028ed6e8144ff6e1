"""Notice that an exact fit needs fewer terms than it was given."""

from dataclasses import replace

import numpy as np

from polyad.algebra.cp import CP, parameter_count, placed_like
from polyad.algebra.namespace import inner, to_host
from polyad.algebra.products import grams, hadamard
from polyad.solvers.base import Fit, Problem, Run
from polyad.solvers.degeneracy import converge
from polyad.solvers.grow_and_prune import in_single_precision, surviving_terms
from polyad.solvers.judge import is_exact
from polyad.solvers.levenberg_marquardt import Descent
from polyad.solvers.starts import cheap_start


def without_spare_terms(problem: Problem, fit: Fit, run: Run) -> Fit:
    """Return an exact fit with fewer terms if one turns up, else `fit`."""
    if problem.relative(fit.error) > max(1e-5, 10 * problem.tensor.precision):
        return fit
    spans = _multilinear_rank(problem, fit.cp)
    least, best, quiet = max(spans), fit, run.quiet()
    if least < fit.cp.rank and parameter_count(spans, fit.cp.rank) > np.prod(spans, dtype=float):
        lower = replace(problem, rank=least)
        best = _exact(lower, cheap_start(lower, quiet), quiet) or best
    for ridge in (0.02, 3e-4):  # the second spares weak terms that the first would kill
        if best.cp.rank <= least or run.expired:
            break
        thinned = _thinned(problem, best.cp, ridge, quiet)
        if thinned.rank == best.cp.rank:
            break
        best = _exact(replace(problem, rank=thinned.rank), thinned, quiet) or best
    return fit if best is fit else run.finish("drop spare terms", problem, best)


def _thinned(problem: Problem, cp: CP, ridge: float, run: Run) -> CP:
    """Slide along the exact fits under a ridge, which merges terms where it can."""
    rough = in_single_precision(problem) if ridge > 0.01 else problem
    cp = placed_like(cp, rough.tensor.prototype)
    descent = Descent(rough, cp, run, tol=1e-8, ridge=ridge, damping=ridge, products=8)
    descent.advance(2)
    for _ in range(20):
        before = inner(descent.point, descent.point)
        if before - inner(descent.advance(3).point, descent.point) < 1e-4 * before:
            break
    return surviving_terms(problem, placed_like(descent.model, problem.tensor.prototype), ridge)


def _exact(problem: Problem, start: CP, run: Run) -> Fit | None:
    descent = Descent(problem, start, run)
    descent.advance_while_falling(10, 0.5)
    fit = converge(descent, 25 * (descent.rough_error < 1e-5 * problem.unit))
    return fit if is_exact(problem, fit) else None


def _multilinear_rank(problem: Problem, cp: CP) -> list[int]:
    """Return the rank of each unfolding of the model. No exact fit has fewer terms than any."""
    weights = to_host(cp.weights) / problem.unit
    gram = [to_host(g) for g in grams(cp.factors)]
    ranks = []
    for mode, factor in enumerate(cp.factors):
        scaled = np.linalg.qr(to_host(factor), mode="r") * weights
        values = np.linalg.eigvalsh(scaled @ hadamard(gram, mode) @ scaled.T)
        ranks.append(max(int((values > 1e-11 * values[-1]).sum()), 1))
    return ranks
