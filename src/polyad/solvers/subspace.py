"""The subspace power method, as a solver by name."""

from dataclasses import dataclass
from typing import ClassVar

from polyad.solvers.algebraic.subspace_iteration import subspace_limit, subspace_terms
from polyad.solvers.base import Fit, Problem, Run, Solver
from polyad.solvers.compressed import dense_core
from polyad.solvers.local.degeneracy import converge
from polyad.solvers.local.descent import MOST_STEPS
from polyad.solvers.local.levenberg_marquardt import Descent
from polyad.solvers.search.starts import greedy_terms


@dataclass(frozen=True, kw_only=True)
class Subspace(Solver):
    """For symmetric tensors of even order, up to a rank of d(d-1)/2 at order 4.

    Finds the vectors whose half powers lie in the range of the square flattening, fills any gaps
    from the residual, and polishes by Gauss-Newton. Weights may have either sign.

    Parameters
    ----------
    n_starts : int or None
        The number of runs; None is about eight times the rank.
    max_iter : int
        The power steps of each run.

    Examples
    --------
    >>> import polyad
    >>> tensor, _ = polyad.datasets.make_tensor((8,) * 4, 18, symmetric=True, random_state=0)
    >>> result = polyad.decompose(tensor, 18, solver="subspace", symmetric=True, random_state=0)
    >>> result.relative_error < 1e-12
    True
    """

    name: ClassVar[str] = "subspace"
    _features = frozenset({"symmetric"})
    n_starts: int | None = None
    max_iter: int = 80

    def _check(self, problem: Problem) -> None:
        super()._check(problem)
        size, order = problem.tensor.shape[0], problem.tensor.order
        if order % 2 or order < 4:
            raise self._refuse(f"needs an even order of 4 or more, not {order}")
        if problem.rank > (limit := subspace_limit(size, order)):
            raise self._refuse(f"reaches rank {limit} at this shape, not {problem.rank}")

    def _solve(self, problem: Problem, run: Run) -> Fit:
        problem = self._symmetric(problem)
        small, core = dense_core(self, problem, problem.rank + 4, run)
        cp = subspace_terms(small.problem, core, run, self.n_starts, self.max_iter)
        if cp.rank < problem.rank:  # a weak component shows only once the others fit well
            cp = Descent(small.problem, cp, run, tol=1e-3).advance(5).model
        cp = greedy_terms(small.problem, run, cp)
        run.record("subspace", small.problem.relative(core.distance(cp)))
        return run.finish(
            "polish", problem, converge(Descent(problem, small.expand(cp), run), MOST_STEPS)
        )
