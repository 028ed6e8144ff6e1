"""Gauss-Newton from one start, as a solver by name."""

from dataclasses import dataclass
from typing import ClassVar

from polyad.solvers.base import LEAST_SQUARES_FEATURES, Fit, Problem, Run, Solver
from polyad.solvers.local.degeneracy import converge
from polyad.solvers.local.levenberg_marquardt import Descent
from polyad.solvers.search.starts import cheap_start, given_start


@dataclass(frozen=True, kw_only=True)
class GaussNewton(Solver):
    """Damped Gauss-Newton steps from `init` or one cheap start, with no search.

    Parameters
    ----------
    max_iter : int
        The most steps.
    tol : float
        Stop when the gain still to come is less than this share of the squared error.

    Examples
    --------
    >>> import polyad
    >>> tensor, _ = polyad.datasets.make_tensor((6, 7, 8), 9, random_state=0)
    >>> solver = polyad.solvers.GaussNewton(max_iter=200)
    >>> polyad.decompose(tensor, 9, solver=solver, random_state=0).relative_error < 1e-12
    True
    """

    name: ClassVar[str] = "gauss_newton"
    _features = LEAST_SQUARES_FEATURES | {"symmetric", "groups of symmetric modes", "bound"}
    max_iter: int = 500
    tol: float = 1e-10

    def _solve(self, problem: Problem, run: Run) -> Fit:
        start = (
            given_start(problem, problem.init, run) if problem.init else cheap_start(problem, run)
        )
        fit = converge(Descent(problem, start, run, tol=self.tol), self.max_iter)
        return run.finish("gauss_newton", problem, fit)
