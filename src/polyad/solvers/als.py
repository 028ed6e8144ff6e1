"""Alternating least squares from one start, as a solver by name."""

from dataclasses import dataclass
from typing import ClassVar

from polyad.solvers.base import LEAST_SQUARES_FEATURES, Fit, Problem, Run, Solver
from polyad.solvers.constraints import feasible
from polyad.solvers.local.alternation import ArraySweeps
from polyad.solvers.local.degeneracy import with_degeneracy
from polyad.solvers.search.starts import random_start


@dataclass(frozen=True, kw_only=True)
class ALS(Solver):
    """Alternating least squares from one start, with extrapolation; HALS for nonnegative modes.

    Parameters
    ----------
    max_iter : int
        The most sweeps.
    tol : float
        Stop when two sweeps in a row change the squared error by less than this share of it.

    Examples
    --------
    >>> import polyad
    >>> tensor, _ = polyad.datasets.make_tensor((6, 7, 8), 2, random_state=0)
    >>> polyad.decompose(tensor, 2, solver=polyad.solvers.ALS(max_iter=500), random_state=0).status
    <Status.CONVERGED: 'converged'>
    """

    name: ClassVar[str] = "als"
    _features = LEAST_SQUARES_FEATURES | {"unimodal"}
    max_iter: int = 2000
    tol: float = 1e-10

    def _check(self, problem: Problem) -> None:
        super()._check(problem)
        if len(problem.fixed_modes) == problem.tensor.order:
            raise self._refuse("needs a mode that is not in fixed_modes")

    def _solve(self, problem: Problem, run: Run) -> Fit:
        start = feasible(problem, problem.init or random_start(problem, problem.rank, run))
        descent = ArraySweeps(problem, start, run, tol=self.tol, sweeps=1)
        fit = descent.advance(self.max_iter).fit()
        return run.finish("als", problem, with_degeneracy(problem, fit))
