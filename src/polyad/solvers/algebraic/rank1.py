"""Alternating rank-1 updates from many starts (Anandkumar, Ge and Janzamin, 2014)."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from polyad.algebra.cp import CP, join_terms, normalized
from polyad.algebra.namespace import Array, namespace
from polyad.algebra.products import random_factors, unit_columns
from polyad.solvers.base import Fit, Problem, Run, Solver, Status
from polyad.solvers.local.degeneracy import converge
from polyad.solvers.local.iteration import SWEEPS_A_STEP
from polyad.solvers.local.levenberg_marquardt import Descent
from polyad.solvers.terms import distinct_terms, rank1_updates, residual_terms, reweighted

_SAME_TERM = 0.5
"""Runs whose congruence is above this have climbed to the same component."""

_STARTS_A_TERM = 10
"""This many random starts for each term reach over 99% of nearly orthogonal ones."""

_ROUGH_STEPS = 12
"""Power steps that are enough where only a rough direction is wanted."""

_ROUGH, _EXACT = 1e-4, 1e-12
"""Runs are at rest when 1 - cosine between updates is below these: before a joint fit, or else."""


@dataclass(frozen=True, kw_only=True)
class Rank1(Solver):
    """Climb to single terms from many starts at once, cluster the runs, and fit them jointly.

    It suits nearly orthogonal components, of which there may be more than dimensions. With
    `init`, its terms are the starts, and they are not clustered.

    Parameters
    ----------
    n_starts : int or None
        The number of runs; None is ten times the rank.
    start : {"random", "svd"}
        "svd" starts from the top singular vectors of a random mixture of slices.
    max_iter : int
        The most updates of a run that is kept (the others get at most 12), and the most steps of
        the joint fit.
    refine : bool
        Whether to remove the error of the fixed points, about √rank/d, by Gauss-Newton steps.

    Examples
    --------
    >>> import polyad
    >>> tensor, _ = polyad.datasets.make_tensor((30, 30, 30), 35, random_state=0)
    >>> polyad.decompose(tensor, 35, solver="rank1", random_state=0).relative_error < 1e-12
    True
    """

    name: ClassVar[str] = "rank1"
    _features = frozenset({"symmetric", "init"})
    n_starts: int | None = None
    start: Literal["random", "svd"] = "random"
    max_iter: int = 200
    refine: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.start not in ("random", "svd"):
            raise ValueError(f"start must be 'random' or 'svd', not {self.start!r}")

    def _check(self, problem: Problem) -> None:
        super()._check(problem)
        if problem.init is not None and (self.n_starts or self.start != "random"):
            raise ValueError("solver 'rank1' takes its starts from init, or n_starts and start")

    def _solve(self, problem: Problem, run: Run) -> Fit:
        cp = normalized(problem.init) if problem.init else self._clustered_runs(problem, run)
        cp, status = self._climb(problem, cp, run)
        if problem.init is None:
            cp = distinct_terms(cp, problem.rank, _SAME_TERM)
        while cp.rank < problem.rank and not run.expired:
            cp = self._add_terms(problem, cp, run)
        fit = run.finish("rank1", problem, Fit(cp, problem.tensor.distance(cp), status))
        if not self.refine:
            return fit._replace(status=Status.TIME_LIMIT) if cp.rank < problem.rank else fit
        descent = Descent(problem, reweighted(problem, cp.factors), run, damping=1e-2)
        return run.finish("gauss_newton", problem, converge(descent, self.max_iter))

    def _clustered_runs(self, problem: Problem, run: Run) -> CP:
        count = self.n_starts or _STARTS_A_TERM * problem.rank
        if self.start == "svd":
            starts = _singular_starts(problem, count, run)
        else:
            starts = problem.tensor.starts(count, run.rng)
        for left in range(min(self.max_iter, _ROUGH_STEPS), 0, -SWEEPS_A_STEP):
            steps = min(left, SWEEPS_A_STEP)
            runs = rank1_updates(problem.tensor, starts, steps, problem.symmetric)
            starts = runs.factors
            if run.expired:
                break
        return distinct_terms(runs, min(count, 2 * problem.rank), _SAME_TERM)

    def _climb(self, problem: Problem, cp: CP, run: Run) -> tuple[CP, Status]:
        """Take runs to their fixed points: roughly, if a joint fit will follow."""
        xp = namespace(cp.weights)
        tolerance = max(_ROUGH if self.refine else _EXACT, 10 * problem.tensor.rounding)
        for _ in range(min(self.max_iter, _ROUGH_STEPS) if self.refine else self.max_iter):
            before = cp
            cp = rank1_updates(problem.tensor, cp.factors, 1, problem.symmetric)
            overlaps = xp.abs(xp.vecdot(before.factors[-1], cp.factors[-1], axis=-2))
            strongest = xp.argsort(-xp.abs(cp.weights))[: min(problem.rank, cp.rank)]
            if 1 - float(xp.min(xp.take(overlaps, strongest))) < tolerance:
                return cp, Status.CONVERGED
            if run.expired:
                return cp, Status.TIME_LIMIT
        return cp, Status.ITERATION_LIMIT

    def _add_terms(self, problem: Problem, cp: CP, run: Run) -> CP:
        """Look in the residual for the components that no run reached."""
        fitted = reweighted(problem, cp.factors)
        if self.refine:  # else the fixed points' own error would hide the weaker components
            cp = fitted = Descent(problem, fitted, run, tol=1e-3, damping=1e-2).advance(5).model
        missing = problem.rank - cp.rank
        runs = residual_terms(
            problem, fitted, 4 * missing + 8, run, min(self.max_iter, _ROUGH_STEPS)
        )
        return join_terms(cp, distinct_terms(runs, missing, _SAME_TERM))


def _singular_starts(problem: Problem, count: int, run: Run) -> list[Array]:
    """Find the top singular pair of T(I, I, θ) for a random θ a start, by power iteration."""
    tensor = problem.tensor
    factors = random_factors(tensor.shape, count, run.rng, tensor.prototype)
    for _ in range(_ROUGH_STEPS):
        for mode in (0, 1):
            factors[mode] = unit_columns(tensor.mttkrp(factors, mode))[0]
    for mode in range(2, tensor.order):
        factors[mode] = unit_columns(tensor.mttkrp(factors, mode))[0]
    return factors
