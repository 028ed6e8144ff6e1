"""The cheapest start that suits a problem."""

from dataclasses import replace

import numpy as np

from polyad.algebra.cp import CP, join_terms, normalized, select_terms
from polyad.algebra.namespace import to_host
from polyad.algebra.products import hadamard
from polyad.solvers.als import Alternation, random_start
from polyad.solvers.base import Problem, Run
from polyad.solvers.constraints import feasible
from polyad.solvers.jennrich import pencil_start
from polyad.solvers.levenberg_marquardt import Descent
from polyad.solvers.subspace_iteration import subspace_terms, suits_subspace
from polyad.solvers.terms import distinct_terms, residual_terms, reweighted
from polyad.tensors.dense import DenseTensor
from polyad.tensors.incomplete import IncompleteTensor

_PENCILS = 3
"""About one noisy pencil in thirty leads a descent astray, at the cost of dozens of pencils."""

_DISTINCT = 0.3
"""Terms with a greater congruence are taken for the same one."""


def cheap_start(problem: Problem, run: Run) -> CP:
    """Return a model from which Gauss-Newton usually converges, and log how it was found."""
    free = replace(problem, symmetric=False, nonnegative=(), bound=None)
    tensor = problem.tensor
    if not isinstance(tensor, DenseTensor | IncompleteTensor):
        name, cp = "rank1", greedy_terms(problem, run)
    elif isinstance(tensor, DenseTensor) and suits_subspace(problem):
        name = "subspace"
        cp = greedy_terms(problem, run, subspace_terms(problem, tensor, run))
    elif isinstance(tensor, DenseTensor) and (
        found := pencil_start(tensor, free.rank, run.rng, _PENCILS)
    ):
        name, cp = "jennrich", _alternate(free, found, run, 3)
    else:
        name = "als"
        cp = _alternate(free, random_start(free, free.rank, run), run, 60, ridge=0.05)
    if problem.symmetric:
        cp = reweighted(problem, [normalized(cp).factors[0]] * tensor.order)
    cp = feasible(problem, cp)
    if problem.nonnegative and not problem.symmetric:
        cp = feasible(problem, _alternate(problem, cp, run, 10))
    run.record(name, problem.relative(tensor.distance(cp)))
    return cp


def given_start(problem: Problem, init: CP, run: Run) -> CP:
    """Return the caller's start, brought to the tensor's scale if it is far from it."""
    cp = feasible(problem, init)
    if problem.relative(problem.tensor.distance(cp)) < 0.5:
        return cp
    cp = feasible(problem, reweighted(problem, cp.factors))
    if problem.symmetric or len(problem.fixed_modes) == problem.tensor.order:
        return cp
    return feasible(problem, _alternate(problem, cp, run, 3))


def _alternate(problem: Problem, start: CP, run: Run, sweeps: int, ridge: float = 0.0) -> CP:
    """Sweep under a fading ridge, until the fit is close enough for Newton steps to be quicker."""
    alternation = Alternation(problem, start, run)
    for sweep in range(sweeps):
        before = alternation.loss
        # Random terms overlap the tensor so little that a ridge from the outset would kill them.
        alternation.sweep(ridge * 0.8**sweep if sweep > 1 else 0.0)
        flat = ridge * 0.8**sweep < 1e-4 and abs(before - alternation.loss) < 1e-3 * before
        if run.expired or flat or alternation.loss < 1e-4 * problem.rank:
            break
    return alternation.model


def greedy_terms(problem: Problem, run: Run, cp: CP | None = None) -> CP:
    """Fill a model with the distinct best rank-one terms of what it leaves, round by round."""
    while cp is None or (cp.rank < problem.rank and not run.expired):
        found = _next_terms(problem, cp, run)
        if cp and _overlap(cp, found) > _DISTINCT:
            # Such a term patches an error in an earlier one, and would take a weak term's place.
            cp = Descent(problem, cp, run, damping=1e-4).advance(3).model
            found = _next_terms(problem, cp, run)
        cp = feasible(
            problem, reweighted(problem, (join_terms(cp, found) if cp else found).factors)
        )
    return cp


def _next_terms(problem: Problem, cp: CP | None, run: Run) -> CP:
    missing = problem.rank - (cp.rank if cp else 0)
    found = residual_terms(problem, cp, max(missing, 8), run, steps=3)
    strength = np.abs(to_host(found.weights))
    found = select_terms(found, np.flatnonzero(strength >= 0.01 * strength.max()))
    return distinct_terms(found, missing, _DISTINCT)


def _overlap(one: CP, other: CP) -> float:
    """Return the greatest congruence of a term of one model with a term of the other."""
    cosines = [a.T @ b for a, b in zip(one.factors, other.factors, strict=True)]
    return float(np.abs(to_host(hadamard(cosines))).max())
