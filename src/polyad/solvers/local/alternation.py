"""Sweeps that refit one factor at a time, with a dimension tree and extrapolation."""

from abc import abstractmethod
from typing import Self

import numpy as np

from polyad.algebra.cp import CP, from_factors
from polyad.algebra.namespace import Array, HostArray, conj, eye, inner, namespace, real, to_host
from polyad.algebra.products import column_norms, definite_inverse, grams, hadamard
from polyad.solvers.base import CALL_COST, Problem, Run
from polyad.solvers.layout import balancing_scales
from polyad.solvers.local.degeneracy import ROUND
from polyad.solvers.local.iteration import SWEEPS_A_STEP, Iteration
from polyad.solvers.sweep_rules import (
    LEAST_DIAGONAL,
    MOST_SHRINKING,
    PROXIMAL,
    Progress,
    after_sweep,
)
from polyad.tensors.weights import rows_times

_FADING, _FADED = 0.91, 3e-5
"""A ridge's ratio from one sweep to the next: at 0.87 a third more of the starts go astray. Under
the second number it no longer steers a descent, nor keeps its systems well conditioned."""

_IDLE_PULL = 0.01
"""Nor does one under this share of the relative error."""


class Sweeps(Iteration):
    """Alternating least squares, in steps of `sweeps`. The model is the best that any has reached.

    Each new factor is pushed further along its last move before the next is fitted, and the push
    is dropped when the objective rises (Ang, Cohen, Gillis and Hien, 2021). That costs no pass.
    `ridge` is added to the problem's own. It has converged once two steps in a row gain less than
    `tol` times the objective.
    """

    name = "als"
    best: list[Array]

    def __init__(
        self,
        problem: Problem,
        start: CP,
        run: Run,
        *,
        tol: float = 0.0,
        ridge: float = 0.0,
        sweeps: int = SWEEPS_A_STEP,
    ) -> None:
        self.problem, self.run, self.loss = problem, run, np.inf
        self.tol, self.ridge, self.sweeps = tol, ridge + problem.ridge, sweeps
        layout, self._progress = problem.layout(start), Progress()
        self._begin(layout.factors(layout.start))

    @abstractmethod
    def _begin(self, factors: list[Array]) -> None:
        """Set up the state at these factors."""

    @abstractmethod
    def _sweep(self, fading: HostArray) -> None:
        """Sweep once under each of these further ridges, or until converged.

        The objective leaves them out, since their fall would hide a push that overshoots.
        """

    @property
    def model(self) -> CP:
        weights, factors = from_factors(self.best)
        return CP(weights * self.problem.unit, factors)

    def hold(self, ridge: float, count: int) -> Self:
        """Sweep so many times under a further ridge."""
        self._sweep(np.full(count, ridge))
        return self

    def fade(self, first: float, *, is_brief: bool = False) -> Self:
        """Sweep under a ridge that falls each time, until it no longer matters.

        If `is_brief`, stop once there are enough terms and only the ridge moves the error.
        From there Newton steps are quicker, though the best optimum may yet be another.
        """
        ridges = first * _FADING ** np.arange(np.log(_FADED / first) / np.log(_FADING))
        error = np.inf
        while len(ridges):
            # No look is needed while the ridge is above the error's share, which only falls.
            sure = 0 if is_brief else int(np.sum(ridges > _IDLE_PULL * min(error, 1)))
            self._sweep(part := ridges[: max(ROUND, sure)])
            ridges, ridge, before = ridges[len(part) :], float(part[-1]), error
            error = self.rough_error / self.problem.null_error
            is_settled = error < 2 * ridge or 0 < before - error < ridge
            if ridge < _IDLE_PULL * error or (is_brief and is_settled and self._is_full(ridge)):
                break
        return self

    def _note(self, progress: Progress) -> None:
        self._progress, self.loss, self.converged = (
            progress,
            0.5 * progress.loss,
            progress.calm == 2,
        )

    def _is_full(self, ridge: float) -> bool:
        """Whether enough terms are so long that the ridge takes less than half of each."""
        least = (self.ridge + ridge) ** (0.5 / (len(self.best) - 1))
        return bool(np.sum(to_host(column_norms(self.best[-1])) > least) >= self.problem.rank)

    def _step(self) -> None:
        self._sweep(np.zeros(self.sweeps))


class ArraySweeps(Sweeps):
    """Sweeps for any tensor, constraint that alternates, and array library."""

    def _begin(self, factors: list[Array]) -> None:
        self._xp, self._identity = namespace(factors[0]), eye(factors[0].shape[1], factors[0])
        self.best, self._fitted, self._pushed = factors, list(factors), list(factors)
        self._grams = grams(factors)
        # Where a mode has several constraints, the later one is the stricter.
        self._constraints = {mode: c for c in self.problem.constraints for mode in c.modes}

    def _sweep(self, fading: HostArray) -> None:
        for done, extra in enumerate(map(float, fading), start=1):
            loss, ends_step = self._sweep_once(extra), done % self.sweeps == 0
            current = [*self._pushed[:-1], self._fitted[-1]]
            objective = loss + (self.ridge and self.ridge * sum(inner(f, f) for f in current))
            progress, is_best, has_risen = after_sweep(
                self._progress, objective, loss, extra > 0, ends_step, self.tol, self._floor
            )
            self._note(progress)
            if is_best:
                self.best = current
            if has_risen:
                self._pushed, self._grams = list(self._fitted), grams(self._fitted)
            if ends_step and (self.ridge or extra):
                self._balance()
            if self.converged or self.run.expired:
                break

    def _sweep_once(self, fading: float) -> float:
        """Refit every factor, and return the squared residual."""
        problem, tensor = self.problem, self.problem.tensor
        for mode, product in enumerate(tensor.sweep(self._pushed)):
            normal = self._normal_matrix(mode)
            product = product / (problem.unit * problem.fraction)
            new = self._refit(mode, normal, product, fading)
            pushed = new + self._progress.push * (new - self._fitted[mode])
            if mode in self._constraints:
                pushed = self._constraints[mode].project_factor(pushed)
            self._fitted[mode], self._pushed[mode] = new, pushed
            self._grams[mode] = pushed.T @ conj(pushed)
        rank = new.shape[1]
        normals = tensor.weights.work * rank**2 if tensor.is_weighted else 0
        self.run.work += 3 * tensor.work * rank + normals + 9 * CALL_COST
        total = ((tensor.norm or tensor.magnitude) / problem.unit) ** 2 / problem.fraction
        return total + inner(rows_times(new, normal) - 2 * product, new)

    def _balance(self) -> None:
        """Give each term one length in every mode, which sweeps under a ridge approach slowly."""
        scales = balancing_scales(self._xp.stack([column_norms(f) for f in self._fitted]))
        for factors in (self._fitted, self._pushed):
            factors[:] = [factor * scales[mode, :] for mode, factor in enumerate(factors)]
        self._grams = grams(self._pushed)

    def _normal_matrix(self, mode: int) -> Array:
        """Return one `(R, R)` matrix for all rows of a factor, or with weights one for each row."""
        tensor = self.problem.tensor
        if tensor.is_weighted:
            return tensor.weights.row_gram(self._pushed, mode) / self.problem.fraction
        return hadamard(self._grams, mode)

    def _refit(self, mode: int, normal: Array, product: Array, fading: float) -> Array:
        xp, ridge = self._xp, self.ridge + fading
        diagonal = real(xp.linalg.diagonal(normal))
        proximal = PROXIMAL * (diagonal + LEAST_DIAGONAL)
        shift = xp.minimum(MOST_SHRINKING * diagonal, ridge + 0 * diagonal) if fading else ridge
        normal = normal + (proximal + shift)[..., None] * self._identity
        product = product + proximal * self._pushed[mode]
        if mode in self._constraints:
            return self._constraints[mode].refit_factor(normal, product, self._pushed[mode])
        if normal.ndim == 3:
            return xp.linalg.solve(normal.mT, product[..., None])[..., 0]
        if ridge > _FADED:
            return product @ definite_inverse(normal)
        if product.shape[0] > 2 * product.shape[1]:
            return product @ xp.linalg.inv(normal)
        return xp.linalg.solve(normal.T, product.T).T
