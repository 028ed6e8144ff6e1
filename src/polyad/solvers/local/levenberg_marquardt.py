"""Damped Gauss-Newton steps, with constraints as projections."""

import functools
import math

from polyad.algebra.cp import CP
from polyad.algebra.namespace import Array, inner
from polyad.solvers.base import CALL_COST, ROUNDINGS, Fit, Operator, Problem, Run
from polyad.solvers.local.iteration import Iteration
from polyad.solvers.local.linearization import Step, linearize
from polyad.solvers.local.secants import Secants

_LEAST_DAMPING = 1e-13
"""Keeps the system solvable along the moves that only rescale a term's columns."""

_GOOD_STEP = 0.75
"""A step that gains this share of what was predicted deserves a more accurate solve next time."""

_MORE_PRODUCTS, _MOST_PRODUCTS = 4, 80
"""How the limit on conjugate-gradient steps then grows, and how far."""

_STALLED_RATE, _MOST_STALLS = 0.9, 3
"""Below rounding, stop after this many steps that each predict this share of the last one."""

_FAST_RATE = 0.1
"""Predicted gains that shrink by this ratio show quadratic convergence: worth finishing."""

_MARGIN = 1e4
"""Stop within this multiple of the gain that rounding alone predicts."""

_SLOW, _UNDAMPED = 1e-4, 0.9
"""Steps that gain less than the first share of the loss are corrected for the residual's curvature,
unless it is damping that holds them back, to under the second share of the undamped gain."""

_SECANT_DAMPING = 1e-7
"""Secants hold a little of the moves that only rescale, which less damping would blow up."""

_MOST_USES = 12
"""Slow steps move the point so little that a system is still good after this many."""

_ASSUMED_LOSS = 1e-4
"""The loss of each term where the tensor's norm is unknown: that of a moment's typical noise."""


class Descent(Iteration):
    """A Levenberg-Marquardt iteration.

    It has converged once the gain still to come is under `tol` times the loss. `ridge` is added to
    the problem's own. `products` is the number of conjugate-gradient steps, which grows by itself
    unless a ridge is added.
    """

    name = "gauss_newton"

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
    ) -> None:
        self.problem, self.run, self.tol = problem, run, tol
        self.ridge, self._is_rough = ridge + problem.ridge, ridge > 0
        self.damping, self.products = damping, products
        self.layout = problem.layout(start)
        self.point = self._first_point = self._retract(self.layout.start)
        self.here = linearize(problem, self.layout, self.point)
        self.loss = self._first_loss = self.here.loss
        self._growth = 2.0
        self._last_predicted = 0.0
        self._stalls = 0
        self._secants, self._uses, self._retries = Secants(), 0, False

    @property
    def model(self) -> CP:
        return self._model_at(self.point)

    def fit(self) -> Fit:
        """Return the current model with an accurate error, or the start if that was better.

        Steps that are too small for the loss to show are taken on trust, and in single precision
        that can be many. So a descent that has no clear gain is checked against its start.
        """
        fit = super().fit()
        unclear = self._first_loss - self.loss < ROUNDINGS * self._floor
        if self.ridge or not unclear or self.problem.tensor.norm is None:
            return fit
        start = self._model_at(self._first_point)
        error = self.problem.tensor.distance(start)
        return Fit(start, error, fit.status) if error < fit.error else fit

    def _model_at(self, point: Array) -> CP:
        cp = self.layout.model(point)
        for constraint in self.problem.constraints:
            cp = constraint.restore(self.layout, cp)
        return cp

    def _retract(self, point: Array) -> Array:
        """Return a feasible, balanced point near the given one."""
        for constraint in self.problem.constraints:
            point = constraint.retract(self.layout, point)
        return self.layout.balance(point)

    def _tangent(self, descent: Array) -> Operator | None:
        """Return the projection on the moves that the active constraints allow."""
        steps = [c.tangent(self.layout, self.point, descent) for c in self.problem.constraints]
        if not steps:
            return None
        return lambda move: functools.reduce(lambda moved, step: step(moved), steps, move)

    def _step(self) -> None:
        rhs = self.here.descent - self.ridge * self.point if self.ridge else self.here.descent
        if self._last_predicted < self._floor:
            # Along moves that leave the model as it is, the gradient is only rounding noise. Less
            # damping would turn that into long steps.
            rounding = self.problem.tensor.rounding
            least = math.sqrt(rounding) / 10 if self._last_predicted else ROUNDINGS * rounding
            self.damping = max(self.damping, least)
        restrict = self._tangent(rhs)
        step = self._proposal(rhs, restrict)
        self.run.work += step.work + 3 * self.problem.tensor.work * rhs.shape[2] + 8 * CALL_COST
        predicted = step.predicted + 0.5 * self.damping * inner(step.move, step.move)
        trial = self._retract(self.point + step.move)
        relief = (
            0.5 * self.ridge * inner(self.point - trial, self.point + trial) if self.ridge else 0
        )
        if self._secants and predicted <= 0:
            self._secants.clear()
            return
        if self._is_last(predicted):
            if restrict is None:  # the model is trusted this close in: save a pass over the data
                self.point, self.loss = trial, self.loss - (predicted - relief)
            self.converged = True
            return
        there = linearize(self.problem, self.layout, trial)
        gain = self.loss - there.loss + relief
        # Under the floor the gain is rounding noise, though the gradient still points the way.
        quality = 1.0 if predicted < self._floor and gain > -self._floor else gain / predicted
        is_slow = ROUNDINGS * self._floor < gain < _SLOW * self.loss and not self._is_rough
        is_linear = 0 < _FAST_RATE * self._last_predicted < _UNDAMPED * predicted < step.predicted
        is_slow = is_slow and (is_linear or bool(self._secants))
        # A corrected step that overshoots shows by how much, so it gets a second try.
        self._retries = quality <= 0 and bool(self._secants) and not self._retries
        if is_slow or self._retries:
            change = rhs - there.descent + self.ridge * trial
            self._secants.add(trial - self.point, restrict(change) if restrict else change)
        else:
            self._secants.clear()
        if quality > 0:
            self.point, self.here, self.loss = trial, there, there.loss
            self._last_predicted = predicted
        if not self._retries:
            self._adapt_damping(quality, step)

    def _adapt_damping(self, quality: float, step: Step) -> None:
        """Follow Nielsen's rule, given the share of the predicted gain that a step made."""
        if quality > 0:
            shrinkage = max(1 / 3, 1 - (2 * min(quality, 1) - 1) ** 3)
            self.damping, self._growth = max(self.damping * shrinkage, _LEAST_DAMPING), 2.0
            if step.iterations == self.products and quality > _GOOD_STEP and not self._is_rough:
                self.products = min(self.products + _MORE_PRODUCTS, _MOST_PRODUCTS)
        else:
            self.damping, self._growth = self.damping * self._growth, 2 * self._growth
            self._last_predicted = 0.0

    def _proposal(self, rhs: Array, restrict: Operator | None) -> Step:
        """Return the next step. While secants correct it, one linear system serves several."""
        self._uses += 1
        if restrict or len(self._secants) < 2 or self._uses > _MOST_USES:
            damping = max(self.damping, _SECANT_DAMPING if self._secants else 0.0)
            self._solve = self.here.solver(damping + self.ridge, self.products, restrict)
            self._solved_at, self._uses = self.point, 1
        if not (restrict and self._secants):
            return self._secants.step(self._solve, rhs, self._solved_at)
        step = self._secants.step(self._solve, restrict(rhs), self.point)
        return step._replace(move=restrict(step.move))

    def _is_last(self, predicted: float) -> bool:
        """Whether what remains after this step is negligible, going by the rate so far."""
        tensor = self.problem.tensor
        rate = predicted / self._last_predicted if self._last_predicted else 1.0
        if predicted < self._floor:
            self._stalls += rate > _STALLED_RATE
            rounding = tensor.rounding * self._floor  # the gain that rounding alone would predict
            if self._stalls > _MOST_STALLS or not predicted > _MARGIN * rounding:
                return True
        level = self.loss - ROUNDINGS * self._floor
        if tensor.norm is None:
            level = _ASSUMED_LOSS * self.problem.rank
        remaining = predicted * min(2 * rate, 1.0)
        return remaining < self.tol * level and predicted < math.sqrt(self.tol) * level
