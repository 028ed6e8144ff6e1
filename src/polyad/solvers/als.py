"""Alternating least squares, with a dimension tree and extrapolation."""

import math
from dataclasses import dataclass
from typing import ClassVar

from polyad.algebra.cp import CP, from_factors
from polyad.algebra.namespace import Array, eye, inner, namespace
from polyad.algebra.products import definite_inverse, grams, hadamard
from polyad.solvers.base import Fit, Problem, Run, Solver, Status
from polyad.solvers.constraints import feasible
from polyad.solvers.degeneracy import with_degeneracy
from polyad.solvers.layout import Layout
from polyad.tensors.incomplete import IncompleteTensor


class Alternation:
    """Sweeps that refit one factor at a time, in units of `problem.unit`.

    Each new factor is pushed further along its last move before the next is fitted, and the push
    is dropped when the loss rises (Ang, Cohen, Gillis and Hien, 2021). That costs no extra pass.
    """

    def __init__(self, problem: Problem, start: CP, run: Run) -> None:
        self.problem = problem
        self.run = run
        self.unit = problem.unit
        layout = Layout(problem, start)
        self.xp = layout.xp
        self.identity = eye(start.rank, start.weights)
        self.fitted = layout.factors(layout.start)
        self.pushed = list(self.fitted)
        self.best = list(self.fitted)
        self.grams = grams(self.pushed)
        self.push, self.ceiling = 0.4, 1.0
        self.loss = math.inf
        """The squared residual of `best`, in units of `problem.unit`."""

    def sweep(self, ridge: float = 0.0) -> None:
        """Refit every free factor once."""
        problem, last = self.problem, self.problem.tensor.order - 1
        for mode, product in enumerate(problem.tensor.sweep(self.pushed)):
            normal = self._normal_matrix(mode)
            product = product / (self.unit * problem.fraction)
            if mode in problem.fixed_modes:
                continue
            new = self._refit(mode, normal, product, ridge)
            pushed = new + self.push * (new - self.fitted[mode])
            if mode in problem.nonnegative:
                pushed = 0.5 * (pushed + self.xp.abs(pushed))
            self.fitted[mode] = new
            self.pushed[mode] = pushed
            self.grams[mode] = pushed.T @ pushed
        factor = self.fitted[last]
        image = factor @ normal if normal.ndim == 2 else (normal @ factor[..., None])[..., 0]
        self.best = [*self.pushed[:last], factor]
        self._adapt(problem.rank + inner(image - 2 * product, factor))
        self.run.work += 3 * problem.tensor.work * factor.shape[1] + 3e6

    @property
    def model(self) -> CP:
        """The model whose loss is `loss`."""
        weights, factors = from_factors(self.best)
        return CP(weights * self.unit, factors)

    def _normal_matrix(self, mode: int) -> Array:
        """Return one `(R, R)` matrix for all rows of a factor, or with gaps one for each row."""
        tensor = self.problem.tensor
        if isinstance(tensor, IncompleteTensor):
            return tensor.row_gram(self.pushed, mode) / self.problem.fraction
        return hadamard(self.grams, mode)

    def _refit(self, mode: int, normal: Array, product: Array, ridge: float) -> Array:
        if ridge > 1e-8:
            normal = normal + ridge * self.identity
        else:  # a small proximal term keeps a singular system solvable, and biases nothing
            proximal = 1e-12 * (self.xp.linalg.diagonal(normal) + 1e-6)
            normal = normal + proximal[..., None] * self.identity
            product = product + proximal * self.pushed[mode]
        if mode in self.problem.nonnegative:
            return _nonnegative_rows(normal, product, self.pushed[mode])
        if normal.ndim == 3:
            return self.xp.linalg.solve(normal, product[..., None])[..., 0]
        if ridge > 1e-4 and normal.shape[0] > 64:
            return product @ definite_inverse(normal)
        if product.shape[0] > 2 * product.shape[1]:
            return product @ self.xp.linalg.inv(normal)
        return self.xp.linalg.solve(normal, product.T).T

    def _adapt(self, loss: float) -> None:
        if loss > self.loss:
            self.pushed = list(self.fitted)
            self.grams = grams(self.fitted)
            self.push, self.ceiling = self.push / 1.5, self.push
        else:
            self.push = min(self.ceiling, 1.1 * self.push)
            self.ceiling = min(1.0, 1.03 * self.ceiling)
        self.loss = loss


def _nonnegative_rows(normal: Array, product: Array, start: Array) -> Array:
    """Improve `(n, R)` nonnegative least-squares rows one column at a time (HALS)."""
    xp = namespace(start)
    diagonal = xp.linalg.diagonal(normal)
    normal, target = normal / diagonal[..., None], (product / diagonal).T
    columns = xp.asarray(start.T + 0.0)
    floor = 1e-12 * xp.ones_like(target[0, :])  # a column that is all zero could never return
    for _ in range(2):
        for r in range(columns.shape[0]):
            row = normal[..., r, :]
            image = row @ columns if row.ndim == 1 else xp.vecdot(row.T, columns, axis=-2)
            columns[r, :] = xp.maximum(columns[r, :] + (target[r, :] - image), floor)
    return columns.T


def random_start(problem: Problem, count: int, run: Run) -> CP:
    """Return small random terms that obey the problem's constraints."""
    factors = problem.tensor.starts(count, run.rng)
    xp = namespace(factors[0])
    factors = [xp.abs(f) if j in problem.nonnegative else f for j, f in enumerate(factors)]
    weights = xp.ones_like(factors[0][0, :]) * (0.125 * problem.unit)
    return feasible(problem, CP(weights, factors))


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
    _features = frozenset({"nonnegative", "fixed_modes", "init", "missing values"})
    max_iter: int = 2000
    tol: float = 1e-10

    def _check(self, problem: Problem) -> None:
        super()._check(problem)
        if len(problem.fixed_modes) == problem.tensor.order:
            raise self._refuse("needs a mode that is not in fixed_modes")

    def _solve(self, problem: Problem, run: Run) -> Fit:
        start = problem.init or random_start(problem, problem.rank, run)
        alternation = Alternation(problem, feasible(problem, start), run)
        floor = 4 * problem.tensor.rounding * problem.rank
        status, calm = Status.ITERATION_LIMIT, 0
        for _ in range(self.max_iter):
            if run.expired:
                status = Status.TIME_LIMIT
                break
            before = alternation.loss
            alternation.sweep()
            small = abs(before - alternation.loss) <= self.tol * abs(alternation.loss) + floor
            calm = calm + 1 if small else 0
            if calm == 2:
                status = Status.CONVERGED
                break
        cp = alternation.model
        fit = Fit(cp, problem.tensor.distance(cp), status)
        return run.finish("als", problem, with_degeneracy(problem, fit))
