"""Find the terms of a crowded tensor by Langevin dynamics.

With nearly as many parameters as entries, descents end in local minima that have no term right.
Thermal motion leaves those, and the true terms then lock in together, as a crystal forms. A step
costs one gradient, which is about a tenth of a Gauss-Newton step.
"""

import math

from polyad.algebra.cp import CP
from polyad.algebra.namespace import Array, like
from polyad.algebra.products import column_norms
from polyad.solvers.base import CALL_COST, Problem, Run
from polyad.solvers.local.linearization import linearize
from polyad.solvers.search.grow_and_prune import in_single_precision
from polyad.solvers.search.starts import random_start
from polyad.solvers.terms import congruences

_HEAT = 0.04
"""The share of the sum of squares that thermal motion leaves unexplained. At a third of this the
terms freeze in wrong places, and at three times this the right ones melt."""

_RIDGE, _SPRING = 0.08, 0.2
"""The pulls on the length of each column: to zero, and to that of a typical term."""

_FIRST_STEP, _UNSTABLE = 0.4, 4
"""A step that is stable among random terms. Correlated ones need a shorter one, which shows when
the loss passes the second number for each term. It starts near 1."""

_KICK_INTERVAL, _KEPT_SPEED = 4, 0.92
"""Steps between two random kicks, and the share of the velocity that outlasts one."""

_KICKS_A_ROUND = 50
"""The mean position over so many has lost most of the thermal motion."""

_LOCKED = 0.96
"""The mean congruence of the terms with those of the round before, once they have locked in."""


class Langevin:
    """Underdamped dynamics from random terms, for least squares on a real tensor."""

    def __init__(self, problem: Problem, run: Run) -> None:
        self.problem, self.run = in_single_precision(problem), run
        self.layout = self.problem.layout(random_start(self.problem, problem.rank, run))
        self.point = self.layout.directions
        self.velocity, self.step = 0 * self.point, _FIRST_STEP
        temperature = _HEAT * problem.rank / problem.parameters
        self.kick = math.sqrt(temperature * (1 - _KEPT_SPEED**2))

    def settle(self, rounds: int) -> CP:
        """Move on until the terms lock in, or for at most so many rounds. Return the mean model."""
        mean = self.layout.model(self.point)
        for _ in range(rounds):
            before, start = mean, self.point
            if (position := self._mean_position()) is None:
                self.point, self.velocity, self.step = start, 0 * start, self.step / 2
                continue
            mean = self.layout.model(position)
            if self.run.expired or congruences(before, mean).diagonal().mean() > _LOCKED:
                break
        return mean

    def _mean_position(self) -> Array | None:
        """Move for one round. Return None if the step proves unstable."""
        total = 0 * self.point
        for _ in range(_KICKS_A_ROUND):
            self.velocity = _KEPT_SPEED * self.velocity + self.kick * self._noise()
            for _ in range(_KICK_INTERVAL):
                if not self._leap() < _UNSTABLE * self.problem.rank:
                    return None
            total += self.point
        return total / _KICKS_A_ROUND

    def _leap(self) -> float:
        """Take one leapfrog step, and return the loss before it."""
        here = linearize(self.problem, self.layout, self.point)
        stretch = column_norms(self.point)[:, None, :] ** 2 - 1
        force = here.descent - (_RIDGE + _SPRING * stretch) * self.point
        self.velocity = self.velocity + self.step * force
        self.point = self.point + self.step * self.velocity
        blocks, rows, rank = self.point.shape
        self.run.work += 2 * rank * (self.problem.tensor.work + blocks * rows * rank) + CALL_COST
        return here.loss

    def _noise(self) -> Array:
        blocks = self.layout.blocks(self.point)
        return self.layout.stack([like(self.run.rng.standard_normal(b.shape), b) for b in blocks])
