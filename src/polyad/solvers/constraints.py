"""Nonnegative modes, fixed modes and bounded vectors, as projections."""

import numpy as np

from polyad.algebra.cp import CP, normalized, on_host, placed_like
from polyad.algebra.namespace import Array, cast, like
from polyad.algebra.products import column_norms
from polyad.solvers.base import Problem
from polyad.solvers.layout import Layout
from polyad.solvers.linearization import Operator


class Constraints:
    """The feasible set of a problem, in the coordinates of a layout."""

    def __init__(self, problem: Problem, layout: Layout) -> None:
        self.problem = problem
        self.layout = layout
        self.xp = layout.xp
        self.nonnegative = self._flags(problem.nonnegative)
        self.fixed = self._flags(problem.fixed_modes)
        order = problem.tensor.order
        self.radius = problem.bound and problem.bound / layout.unit ** (1 / order)

    def _flags(self, modes: tuple[int, ...]) -> Array:
        """Return a `(blocks, 1, 1)` array of ones for the given modes and zeros elsewhere."""
        if not modes:
            return None
        blocks = range(self.layout.start.shape[0])
        return like(np.isin(blocks, modes)[:, None, None], self.layout.start)

    def tangent(self, point: Array, descent: Array) -> Operator | None:
        """Return the projection on the moves that the active constraints allow."""
        xp = self.xp
        steps: list[Operator] = []
        if self.nonnegative is not None:
            free = 1 - self.nonnegative * cast((point <= 0) & (descent <= 0), point.dtype)
            steps.append(lambda v: v * free)
        if self.fixed is not None:
            held = self.layout.directions
            steps.append(lambda v: v + self.fixed * (self._along(held, v) - v))
        if self.radius:
            outward = xp.sum(point * descent, axis=(0, 1)) > 0
            pressed = outward & (column_norms(point[0, ...]) > self.radius * (1 - 1e-6))
            normal = point * (cast(pressed, point.dtype) / self.radius)
            steps.append(lambda v: v - self._along(normal, v))

        def project(v: Array) -> Array:
            for step in steps:
                v = step(v)
            return v

        return project if steps else None

    def _along(self, units: Array, v: Array) -> Array:
        return units * self.xp.vecdot(units, v, axis=-2)[:, None, :]

    def retract(self, point: Array) -> Array:
        """Return a feasible, balanced point near the given one."""
        if self.nonnegative is not None:
            point = point + (0.5 * self.nonnegative) * (self.xp.abs(point) - point)
        point = self.layout.balance(point)
        if self.radius:
            excess = column_norms(point[0, ...]) / self.radius
            point = point / self.xp.maximum(excess, self.xp.ones_like(excess))
        return point

    def model(self, point: Array) -> CP:
        """Return the model at a point, with the fixed modes exactly as they started."""
        weights, factors = self.layout.model(point)
        for mode in self.problem.fixed_modes:
            held = self.layout.directions[mode, : factors[mode].shape[0], :]
            weights = weights * self.xp.vecdot(held, factors[mode], axis=-2)
            factors[mode] = held
        return CP(weights, factors)


def feasible(problem: Problem, cp: CP) -> CP:
    """Return a model near `cp` that obeys the problem's signs and bound."""
    if not problem.nonnegative and problem.bound is None:
        return cp
    weights, factors = normalized(on_host(cp))
    for mode in problem.nonnegative:
        # A free fit has arbitrary signs: turn each column so that clipping keeps most of it.
        signs = np.where((factors[mode] * np.abs(factors[mode])).sum(axis=0) < 0, -1.0, 1.0)
        weights = weights * signs
        factors[mode] = np.maximum(factors[mode] * signs, 0)
    if len(problem.nonnegative) == len(factors):
        weights = np.where(weights < 0, -0.01 * weights, weights)  # at zero it could never return
    weights, factors = normalized(CP(weights, factors))
    if problem.bound is not None:
        largest = problem.bound ** len(factors)
        weights = np.clip(weights, -largest, largest)
    return placed_like(CP(weights, factors), cp.weights)
