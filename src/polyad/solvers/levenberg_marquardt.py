"""Damped Gauss-Newton steps on the loss |T - model|²/2 + ridge·|factors|²/2."""

import math

from polyad.algebra.cp import CP
from polyad.algebra.namespace import Array, cast, inner
from polyad.algebra.products import column_norms
from polyad.solvers.base import Fit, Problem, Run, Status
from polyad.solvers.constraints import Constraints
from polyad.solvers.layout import Layout
from polyad.solvers.linearization import CALL_COST, linearize


class Descent:
    """A Levenberg-Marquardt iteration that can be advanced, inspected and resumed.

    It has converged once the gain still to come is under `tol` times the loss. `products` is the
    number of conjugate-gradient steps, which grows by itself where there is no ridge. A term whose
    length falls under `vanishing` times the longest becomes zero, and stays so.
    """

    def __init__(
        self,
        problem: Problem,
        start: CP,
        run: Run,
        *,
        tol: float = 1e-10,
        ridge: float = 0.0,
        damping: float = 1e-3,
        products: int = 12,
        vanishing: float = 0.0,
    ) -> None:
        self.problem = problem
        self.run = run
        self.tol = tol
        self.ridge = ridge
        self.vanishing = vanishing
        self.damping, self.products = damping, products
        self.layout = Layout(problem, start)
        self.constraints = Constraints(problem, self.layout)
        self.point = self.constraints.retract(self.layout.start)
        self.here = linearize(problem, self.layout, self.point)
        self.loss = self.here.loss
        self.converged = False
        self._growth = 2.0
        self._last_predicted = 0.0
        self._stalls = 0

    def advance(self, steps: int) -> "Descent":
        """Take up to `steps` more steps."""
        for _ in range(steps):
            if self.converged or self.run.expired:
                break
            self._step()
        return self

    def advance_while_falling(self, steps: int, ratio: float) -> "Descent":
        """Take rounds of steps for as long as each cuts the error to `ratio` of what it was."""
        before = self.rough_error
        while not self.advance(steps).converged and self.rough_error < ratio * before:
            before = self.rough_error
        return self

    @property
    def model(self) -> CP:
        """The current model."""
        return self.constraints.model(self.point)

    @property
    def rough_error(self) -> float:
        """The norm of the residual, good to half the digits."""
        return math.sqrt(2 * max(self.loss, 0) * self.problem.fraction) * self.layout.unit

    def fit(self) -> Fit:
        """Return the current model with an accurate error."""
        cp, tensor = self.model, self.problem.tensor
        reliable = tensor.norm is not None and self.loss > 1e6 * self._floor
        stopped = Status.TIME_LIMIT if self.run.expired else Status.ITERATION_LIMIT
        error = self.rough_error if reliable else tensor.distance(cp)
        return Fit(cp, error, Status.CONVERGED if self.converged else stopped)

    @property
    def _floor(self) -> float:
        """The rounding error of the loss, which is a difference of squared norms."""
        return 4 * self.problem.tensor.rounding * self.problem.rank

    def _step(self) -> None:
        rhs = self.here.descent - self.ridge * self.point if self.ridge else self.here.descent
        if 0 < self._last_predicted < self._floor:
            # Where the fit is not unique, less would turn rounding noise into long steps.
            self.damping = max(self.damping, 1e-9)
        restrict = self.constraints.tangent(self.point, rhs)
        step = self.here.step(rhs, self.damping + self.ridge, self.products, restrict)
        self.run.work += step.work + 3 * self.problem.tensor.work * rhs.shape[2] + 8 * CALL_COST
        predicted = step.predicted + 0.5 * self.damping * inner(step.move, step.move)
        trial = self._without_vanishing(self.constraints.retract(self.point + step.move))
        if self._is_last(predicted):
            if restrict is None:  # the model is trusted this close in: save a pass over the data
                self.point, self.loss = trial, self.loss - predicted
            self.converged = True
            return
        there = linearize(self.problem, self.layout, trial)
        gain = self.loss - there.loss
        if self.ridge:
            gain += 0.5 * self.ridge * inner(self.point - trial, self.point + trial)
        # Under the floor the gain is rounding noise, though the gradient still points the way.
        quality = 1.0 if predicted < self._floor and gain > -self._floor else gain / predicted
        if quality > 0:
            self.point, self.here, self.loss = trial, there, there.loss
            self.damping = max(self.damping * max(1 / 3, 1 - (2 * min(quality, 1) - 1) ** 3), 1e-13)
            self._growth, self._last_predicted = 2.0, predicted
            if step.iterations == self.products and quality > 0.75 and not self.ridge:
                self.products = min(self.products + 4, 80)
        else:
            self.damping = self.damping * self._growth
            self._growth = 2 * self._growth
            self._last_predicted = 0.0

    def _without_vanishing(self, point: Array) -> Array:
        """Zero the dying terms. Their products would be subnormal, and ten times as slow."""
        if not self.vanishing:
            return point
        lengths = column_norms(point[0, ...])
        return point * cast(lengths >= self.vanishing * self.layout.xp.max(lengths), point.dtype)

    def _is_last(self, predicted: float) -> bool:
        """Whether what remains after this step is negligible, going by the rate so far."""
        tensor = self.problem.tensor
        rate = predicted / self._last_predicted if self._last_predicted else 1.0
        if predicted < self._floor:
            self._stalls += rate > 0.9
            rounding = tensor.rounding * self._floor  # the gain that rounding alone would predict
            if self._stalls > 3 or not predicted > (1e7 if rate > 0.1 else 1e4) * rounding:
                return True
        level = (
            self.loss - 100 * self._floor if tensor.norm is not None else 1e-4 * self.problem.rank
        )
        remaining = predicted * min(2 * rate, 1.0)
        return remaining < self.tol * level and predicted < math.sqrt(self.tol) * level
