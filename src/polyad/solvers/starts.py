"""The cheapest start that suits a problem."""

from dataclasses import replace

from polyad.algebra.cp import CP, join_terms, normalized
from polyad.solvers.als import Alternation, random_start
from polyad.solvers.base import Problem, Run
from polyad.solvers.constraints import feasible
from polyad.solvers.jennrich import pencil_start
from polyad.solvers.subspace_iteration import subspace_terms, suits_subspace
from polyad.solvers.terms import distinct_terms, residual_terms, reweighted
from polyad.tensors.dense import DenseTensor
from polyad.tensors.incomplete import IncompleteTensor


def cheap_start(problem: Problem, run: Run) -> CP:
    """Return a model from which Gauss-Newton usually converges, and log how it was found."""
    free = replace(problem, symmetric=False, nonnegative=(), bound=None)
    tensor = problem.tensor
    if not isinstance(tensor, DenseTensor | IncompleteTensor):
        name, cp = "rank1", greedy_terms(problem, run)
    elif isinstance(tensor, DenseTensor) and suits_subspace(problem):
        name = "subspace"
        cp = greedy_terms(problem, run, subspace_terms(problem, tensor, run))
    elif isinstance(tensor, DenseTensor) and (found := pencil_start(tensor, free.rank, run.rng)):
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
        missing = problem.rank - (cp.rank if cp else 0)
        found = residual_terms(problem, cp, max(missing, 8), run, steps=3)
        found = distinct_terms(found, missing, 0.3)
        cp = feasible(
            problem, reweighted(problem, (join_terms(cp, found) if cp else found).factors)
        )
    return cp
