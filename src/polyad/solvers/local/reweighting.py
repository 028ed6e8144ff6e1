"""Iteratively reweighted least squares, for the Huber and Bernoulli losses."""

from collections.abc import Callable

from polyad.algebra.cp import CP
from polyad.solvers.base import SAFE_CURVATURE, Problem, Run
from polyad.solvers.local.iteration import DevianceIteration, Iteration

_LEAST_CURVATURE, _MOST_CURVATURE = 1e-6, 0.25
"""Limits on the floor under the weights. At the second, the squares bound the logistic loss."""

_RATIO = 10
"""How that floor rises after a step that did harm, and falls after one that did good."""

_ENTRY_COST = 600
"""Renewing the weight of an entry takes as long as BLAS does for this many multiplications."""

LeastSquares = Callable[[Problem, CP, float], Iteration]
"""Begins a descent on a least-squares problem, from a start and with a damping."""


class ReweightedDescent(DevianceIteration):
    """Each step is one of least squares, on the squares that approximate the loss at the model."""

    name = "reweight"

    def __init__(
        self, problem: Problem, start: CP, run: Run, inner: LeastSquares, tol: float, damping: float
    ) -> None:
        self.problem, self.run, self.tol = problem, run, tol
        self._inner, self.damping, self._curvature = inner, damping, SAFE_CURVATURE
        self._calm = 0
        self._move_to(start)

    @property
    def model(self) -> CP:
        return self._model

    def _move_to(self, cp: CP) -> None:
        self._model, self._adapted = cp, self.problem.adapted(cp)
        self.deviance = self._adapted.deviance(cp)

    def _step(self) -> None:
        problem, cp = self._adapted, self._model
        inner = self._inner(
            problem.as_least_squares(cp, self._curvature), cp, self.damping
        ).advance(1)
        self.run.work += _ENTRY_COST * problem.entries.values.size
        # A rejected step doubles the damping. A poor one that was taken raises it by less.
        is_stuck, self.damping = inner.damping >= 2 * self.damping > 0, inner.damping
        if is_stuck and not inner.converged:
            return
        trial = inner.model
        before = self.deviance + problem.penalty_of(cp)
        gain = before - problem.deviance(trial) - problem.penalty_of(trial)
        if gain > 0:
            self._move_to(trial)
            self._curvature = max(self._curvature / _RATIO, _LEAST_CURVATURE)
        else:
            self._curvature = min(self._curvature * _RATIO, _MOST_CURVATURE)
        is_idle = gain <= 0 and self._curvature == _MOST_CURVATURE
        self._calm = self._calm + 1 if is_idle or abs(gain) <= self.tol * before else 0
        self.converged = inner.converged or self._calm == 2
