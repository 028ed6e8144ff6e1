"""Sweeps that refit one factor at a time, with a dimension tree and extrapolation."""

import math

from polyad.algebra.cp import CP, from_factors
from polyad.algebra.namespace import Array, conj, eye, inner
from polyad.algebra.products import column_norms, definite_inverse, grams, hadamard
from polyad.solvers.base import CALL_COST, Problem, Run
from polyad.solvers.layout import balancing_scales
from polyad.solvers.local.iteration import Iteration
from polyad.tensors.weights import rows_times

FIRST_PUSH, PUSH_GROWTH, PUSH_CUT, CEILING_GROWTH = 0.4, 1.1, 1.5, 1.03
"""The extrapolation's parameters, near those that Ang, Cohen, Gillis and Hien recommend."""

_NEGLIGIBLE_RIDGE = 1e-8
"""Below this a ridge does not keep a singular system solvable, and a proximal term is used."""

_PROXIMAL, _LEAST_DIAGONAL = 1e-12, 1e-6
"""That term's share of the diagonal, and the diagonal that is assumed for a term that has died."""

_WELL_CONDITIONED, _LARGE_RANK = 1e-4, 64
"""From this ridge and this rank on, inverting by halves is both safe and faster."""

_SWEEPS = 5
"""The sweeps that gain and cost about what one Gauss-Newton step does."""


class Alternation:
    """Alternating least squares, in units of `problem.unit`.

    Each new factor is pushed further along its last move before the next is fitted, and the push
    is dropped when the objective rises (Ang, Cohen, Gillis and Hien, 2021). That costs no pass.
    """

    def __init__(self, problem: Problem, start: CP, run: Run) -> None:
        self.problem, self.run = problem, run
        layout = problem.layout(start)
        self.xp = layout.xp
        self.identity = eye(start.rank, start.weights)
        self.fitted = layout.factors(layout.start)
        self.pushed = list(self.fitted)
        self.current = list(self.fitted)
        self.grams = grams(self.pushed)
        self.push, self.ceiling = FIRST_PUSH, 1.0
        self.loss = self.objective = math.inf
        """The squared residual of `current`, without and with the penalty."""
        # Where a mode has several constraints, the later one is the stricter.
        self._constraints = {mode: c for c in problem.constraints for mode in c.modes}

    def sweep(self, ridge: float = 0.0, fading: float = 0.0) -> None:
        """Refit every factor once, under the sum of two ridges.

        The objective leaves out the `fading` one, whose fall would hide a push that overshoots.
        """
        problem, last = self.problem, self.problem.tensor.order - 1
        for mode, product in enumerate(problem.tensor.sweep(self.pushed)):
            normal = self._normal_matrix(mode)
            product = product / (problem.unit * problem.fraction)
            new = self._refit(mode, normal, product, ridge + fading)
            pushed = new + self.push * (new - self.fitted[mode])
            if mode in self._constraints:
                pushed = self._constraints[mode].project_factor(pushed)
            self.fitted[mode], self.pushed[mode] = new, pushed
            self.grams[mode] = pushed.T @ conj(pushed)
        self.current = [*self.pushed[:last], new]
        self.loss = problem.rank + inner(rows_times(new, normal) - 2 * product, new)
        self._adapt(self.loss + (ridge and ridge * sum(inner(f, f) for f in self.current)))
        rank, tensor = new.shape[1], problem.tensor
        normals = tensor.weights.work * rank**2 if tensor.is_weighted else 0
        self.run.work += 3 * tensor.work * rank + normals + 5 * CALL_COST

    def balance(self) -> None:
        """Give each term one length in every mode, which sweeps under a ridge approach slowly."""
        scales = balancing_scales(self.xp.stack([column_norms(f) for f in self.fitted]))
        for factors in (self.fitted, self.pushed):
            factors[:] = [factor * scales[mode, :] for mode, factor in enumerate(factors)]
        self.grams = grams(self.pushed)

    def model_of(self, factors: list[Array]) -> CP:
        """Return some factors as a model in the tensor's units."""
        weights, factors = from_factors(factors)
        return CP(weights * self.problem.unit, factors)

    def _normal_matrix(self, mode: int) -> Array:
        """Return one `(R, R)` matrix for all rows of a factor, or with weights one for each row."""
        tensor = self.problem.tensor
        if tensor.is_weighted:
            return tensor.weights.row_gram(self.pushed, mode) / self.problem.fraction
        return hadamard(self.grams, mode)

    def _refit(self, mode: int, normal: Array, product: Array, ridge: float) -> Array:
        xp = self.xp
        if ridge > _NEGLIGIBLE_RIDGE:
            normal = normal + ridge * self.identity
        else:  # unlike a ridge, this biases nothing
            proximal = _PROXIMAL * (xp.linalg.diagonal(normal) + _LEAST_DIAGONAL)
            normal = normal + proximal[..., None] * self.identity
            product = product + proximal * self.pushed[mode]
        if mode in self._constraints:
            return self._constraints[mode].refit_factor(normal, product, self.pushed[mode])
        if normal.ndim == 3:
            return xp.linalg.solve(normal.mT, product[..., None])[..., 0]
        if ridge > _WELL_CONDITIONED and normal.shape[0] > _LARGE_RANK:
            return product @ definite_inverse(normal)
        if product.shape[0] > 2 * product.shape[1]:
            return product @ xp.linalg.inv(normal)
        return xp.linalg.solve(normal.T, product.T).T

    def _adapt(self, objective: float) -> None:
        if objective > self.objective:
            self.pushed = list(self.fitted)
            self.grams = grams(self.fitted)
            self.push, self.ceiling = self.push / PUSH_CUT, self.push
        else:
            self.push = min(self.ceiling, PUSH_GROWTH * self.push)
            self.ceiling = min(1.0, CEILING_GROWTH * self.ceiling)
        self.objective = objective


class AlternatingDescent(Iteration):
    """Steps of a few sweeps each. The model is the best that any sweep has reached.

    `ridge` is added to the problem's own. It has converged once two steps in a row gain less than
    `tol` times the objective.
    """

    name = "als"

    def __init__(
        self,
        problem: Problem,
        start: CP,
        run: Run,
        *,
        tol: float,
        ridge: float = 0.0,
        sweeps: int = _SWEEPS,
    ) -> None:
        self.problem, self.run = problem, run
        self.tol, self.ridge, self.sweeps = tol, ridge + problem.ridge, sweeps
        self._alternation = Alternation(problem, start, run)
        self._best = factors = self._alternation.current
        product = problem.tensor.mttkrp(factors, 0) / problem.unit
        image = rows_times(factors[0], problem.tensor.weights.row_gram(factors, 0))
        self.loss = 0.5 * (problem.rank + inner(image - 2 * product, factors[0]) / problem.fraction)
        size = sum(inner(factor, factor) for factor in factors)
        self._objective = 2 * self.loss + self.ridge * size
        self._calm = 0

    @property
    def model(self) -> CP:
        return self._alternation.model_of(self._best)

    def _step(self) -> None:
        alternation, before = self._alternation, self._objective
        for _ in range(self.sweeps):
            alternation.sweep(self.ridge)
            if alternation.objective < self._objective + self._floor:
                self._best, self.loss = alternation.current, 0.5 * alternation.loss
                self._objective = alternation.objective
        if self.ridge:
            alternation.balance()
        # A sweep that overshoots gains nothing either, but is no sign of rest.
        change = max(before, alternation.objective) - self._objective
        self._calm = self._calm + 1 if change <= self.tol * self._objective + self._floor else 0
        self.converged = self._calm == 2
