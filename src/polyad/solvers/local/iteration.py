"""What the local methods have in common: they can be advanced, inspected and resumed."""

import math
from abc import ABC, abstractmethod
from typing import ClassVar, Self

from polyad.algebra.cp import CP
from polyad.solvers.base import Fit, Problem, Run, Status

SWEEPS_A_STEP = 5
"""The sweeps of ALS or EM that gain and cost about what one Gauss-Newton step does."""

_ROUNDINGS = 4
"""The loss is a difference of squared norms, and has about this many roundings for each term."""

_RESOLVED = 1e6
"""A loss of this many times its rounding error gives the norm of the residual to six digits."""


class Iteration(ABC):
    """A descent on |T - model|²/2 + ridge·|factors|²/2, in units of `problem.unit`."""

    name: ClassVar[str]
    """What a result's stages call the method."""
    problem: Problem
    run: Run
    loss: float
    """Half the squared residual, scaled up to what the complete tensor would give."""
    converged: bool = False
    damping: float = 0.0
    """That of the next step, for a method that has any."""

    @property
    @abstractmethod
    def model(self) -> CP:
        """The current model."""

    @abstractmethod
    def _step(self) -> None:
        """Move once, and set `converged` if no more is to be gained."""

    def advance(self, steps: int) -> Self:
        """Take up to `steps` more steps."""
        for _ in range(steps):
            if self.converged or self.run.expired:
                break
            self._step()
        return self

    def advance_while_falling(self, steps: int, ratio: float) -> Self:
        """Take rounds of steps for as long as each cuts the error to `ratio` of what it was."""
        before = self.rough_error
        while not self.advance(steps).converged and self.rough_error < ratio * before:
            before = self.rough_error
        return self

    @property
    def rough_error(self) -> float:
        """The norm of the residual, good to half the digits."""
        return math.sqrt(2 * max(self.loss, 0) * self.problem.fraction) * self.problem.unit

    @property
    def rough_cost(self) -> float:
        """As `rough_error`, but relative, and with the problem's penalty."""
        model = self.model if self.problem.objective.penalty else None
        return self.problem.cost(self.rough_error, model)

    def fit(self) -> Fit:
        """Return the current model with an accurate error."""
        cp, tensor = self.model, self.problem.tensor
        reliable = tensor.norm is not None and _RESOLVED * self._floor < self.loss < math.inf
        error = self.rough_error if reliable else tensor.distance(cp)
        return Fit(cp, error, self._status)

    @property
    def _status(self) -> Status:
        if self.converged:
            return Status.CONVERGED
        return Status.TIME_LIMIT if self.run.expired else Status.ITERATION_LIMIT

    @property
    def _floor(self) -> float:
        """The rounding error of the loss."""
        return _ROUNDINGS * self.problem.tensor.rounding * self.problem.rank


class DevianceIteration(Iteration):
    """A descent on a loss other than least squares. Its error is the root of the deviance."""

    deviance: float

    @property
    def rough_error(self) -> float:
        return math.sqrt(self.deviance)

    def fit(self) -> Fit:
        return Fit(self.model, self.rough_error, self._status)
