"""What factors must obey: signs, a single peak, ties between modes, fixed directions, a bound."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from polyad.algebra.cp import CP, normalized, on_host, placed_like
from polyad.algebra.namespace import (
    Array,
    cast,
    conj,
    like,
    namespace,
    positive_part,
    real,
    to_host,
)
from polyad.algebra.products import column_norms
from polyad.runtime.padding import WIDTH, widened, zeros
from polyad.solvers.base import Constraint, Operator, Problem
from polyad.solvers.layout import Layout
from polyad.solvers.sweep_rules import LEAST_ENTRY

_REVIVED = 0.01
"""A term that should be negative keeps this share of its weight: at zero it could never return."""

_AT_ZERO = 1e-9
"""Sweeps leave entries just above 0. A Gauss-Newton step takes one under this for 0."""

_PASSES = 2
"""Passes over the columns in one update of a factor. More hardly help the sweep that follows."""

_ON_THE_BOUND = 1 - 1e-6
"""A vector whose length is this share of the bound has been put there, but for rounding."""


@dataclass(frozen=True)
class Nonnegative(Constraint):
    """No entry of these modes' factors is negative."""

    name: ClassVar[str] = "nonnegative"
    keeps_signs = True
    alternates = True

    def project(self, cp: CP) -> CP:
        weights, factors = cp.weights, list(cp.factors)
        for mode in self.modes:
            # A free fit has arbitrary signs: turn each column so that clipping keeps most of it.
            signs = np.where((factors[mode] * np.abs(factors[mode])).sum(axis=0) < 0, -1.0, 1.0)
            weights = weights * signs
            factors[mode] = np.maximum(factors[mode] * signs, 0)
        return CP(weights, factors)

    def tangent(self, layout: Layout, point: Array, descent: Array) -> Operator:
        free = 1 - layout.flags(self.modes) * cast(
            (point <= _AT_ZERO) & (descent <= 0), point.dtype
        )
        return lambda move: move * free

    def retract(self, layout: Layout, point: Array) -> Array:
        return point + (0.5 * layout.flags(self.modes)) * (layout.xp.abs(point) - point)

    def project_factor(self, factor: Array) -> Array:
        return positive_part(factor)

    def refit_factor(self, normal: Array, product: Array, start: Array) -> Array:
        """Solve for each row. On a device, improve them one column at a time (HALS)."""
        xp = namespace(start)
        if xp is np:
            from polyad.solvers.kernels import rows as kernels  # loads Numba

            (n, rank), lower = start.shape, np.tri(start.shape[1], dtype=bool)
            packed, each = normal.reshape(-1, rank, rank)[:, lower].T, int(normal.size > rank**2)
            normals, rows = widened(packed if each else packed.repeat(WIDTH, 1)), widened(start.T)
            scratch = zeros(kernels.BLOCK, *kernels.scratch_rows(rank))
            kernels.improve_nonnegative(normals, each, widened(product.T), rows, n, *scratch)
            return rows[:, :n].T
        diagonal = xp.linalg.diagonal(normal)
        normal, target = normal / diagonal[..., None], (product / diagonal).T
        columns = xp.asarray(start.T + 0.0)
        floor = LEAST_ENTRY * xp.ones_like(target[0, :])
        for r in list(range(columns.shape[0])) * _PASSES:
            row = normal[..., r, :]
            image = row @ columns if row.ndim == 1 else xp.vecdot(row.T, columns, axis=-2)
            columns[r, :] = xp.maximum(columns[r, :] + (target[r, :] - image), floor)
        return columns.T


@dataclass(frozen=True)
class Unimodal(Constraint):
    """Each column of these modes rises to one peak and then falls. It goes with `Nonnegative`."""

    name: ClassVar[str] = "unimodal"
    keeps_signs = True
    alternates = True
    has_tangent = False

    def project_factor(self, factor: Array) -> Array:
        return self.refit_factor(np.eye(factor.shape[1]), factor, factor, passes=1)

    def refit_factor(
        self, normal: Array, product: Array, start: Array, passes: int = _PASSES
    ) -> Array:
        from polyad.solvers.kernels.unimodal import unimodal_columns  # loads Numba

        normal = normal[None, ...] if normal.ndim == 2 else normal
        matrices, products, rows = (
            np.ascontiguousarray(to_host(a), float) for a in (normal, product, start)
        )
        return like(unimodal_columns(matrices, products, rows, passes, LEAST_ENTRY), start)


@dataclass(frozen=True)
class Tied(Constraint):
    """These modes share one factor."""

    name: ClassVar[str] = "groups of symmetric modes"
    is_rotation_invariant = True
    ties_modes = True

    def project(self, cp: CP) -> CP:
        weights, factors = cp.weights, list(cp.factors)
        first, total = factors[self.modes[0]], 0.0
        for mode in self.modes:
            signs = np.where((first * factors[mode]).sum(axis=0) < 0, -1.0, 1.0)
            weights, total = weights * signs, total + factors[mode] * signs
        mean = total / len(self.modes)
        return CP(weights, [mean if j in self.modes else f for j, f in enumerate(factors)])

    def tangent(self, layout: Layout, point: Array, descent: Array) -> Operator:
        return lambda move: self.retract(layout, move)

    def retract(self, layout: Layout, point: Array) -> Array:
        inside = layout.flags(self.modes)
        signed = inside * (1 + layout.flags((layout.sign_mode,)) * (layout.signs - 1))
        mean = layout.xp.sum(signed * point, axis=0) / len(self.modes)
        return (1 - inside) * point + signed * mean

    def restore(self, layout: Layout, cp: CP) -> CP:
        shared = cp.factors[next(mode for mode in self.modes if mode != layout.sign_mode)]
        weights = cp.weights * layout.signs if layout.sign_mode in self.modes else cp.weights
        return CP(weights, [shared if j in self.modes else f for j, f in enumerate(cp.factors)])


@dataclass(frozen=True)
class Fixed(Constraint):
    """The columns of these modes keep the directions that they start with."""

    name: ClassVar[str] = "fixed_modes"
    keeps_signs = True
    alternates = True
    fixes_modes = True

    def tangent(self, layout: Layout, point: Array, descent: Array) -> Operator:
        fixed = layout.flags(self.modes)
        return lambda move: move + fixed * (_along(layout.directions, move) - move)

    def restore(self, layout: Layout, cp: CP) -> CP:
        weights, factors = cp.weights, list(cp.factors)
        for mode in self.modes:
            held = layout.directions[mode, : factors[mode].shape[0], :]
            weights = weights * layout.xp.vecdot(held, factors[mode], axis=-2)
            factors[mode] = held
        return CP(weights, factors)

    def refit_factor(self, normal: Array, product: Array, start: Array) -> Array:
        return start


@dataclass(frozen=True)
class Bounded(Constraint):
    """No vector is longer than `radius` when a term's weight is spread evenly over the modes."""

    name: ClassVar[str] = "bound"
    is_rotation_invariant = True
    radius: float = math.inf

    @property
    def bound(self) -> float:
        return self.radius

    def project(self, cp: CP) -> CP:
        weights, factors = normalized(cp)
        sizes = np.abs(weights) / self.radius ** len(factors)
        return CP(weights / np.maximum(sizes, 1), factors)

    def tangent(self, layout: Layout, point: Array, descent: Array) -> Operator:
        xp, radius = layout.xp, self._radius(layout)
        outward = real(xp.sum(conj(point) * descent, axis=(0, 1))) > 0
        pressed = outward & (column_norms(point[0, ...]) > radius * _ON_THE_BOUND)
        normal = point * (cast(pressed, point.dtype) / radius)
        return lambda move: move - normal * real(xp.vecdot(normal, move, axis=-2))[:, None, :]

    def retract(self, layout: Layout, point: Array) -> Array:
        point = layout.balance(point)
        excess = column_norms(point[0, ...]) / self._radius(layout)
        return point / layout.xp.maximum(excess, layout.xp.ones_like(excess))

    def _radius(self, layout: Layout) -> float:
        return self.radius / math.pow(layout.unit, 1 / len(layout.shape))


def _along(units: Array, move: Array) -> Array:
    return units * namespace(move).vecdot(units, move, axis=-2)[:, None, :]


def feasible(problem: Problem, cp: CP) -> CP:
    """Return a model near `cp` that obeys the problem's constraints."""
    if all(constraint.fixes_modes for constraint in problem.constraints):
        return cp
    near = normalized(on_host(cp))
    for constraint in problem.constraints:
        near = constraint.project(near)
    even = {mode for group in problem.groups if len(group) % 2 == 0 for mode in group}
    if problem.nonnegative and len({*problem.nonnegative, *even}) == problem.tensor.order:
        # No mode can take the sign of a negative weight.
        near = CP(np.where(near.weights < 0, -_REVIVED * near.weights, near.weights), near.factors)
    return placed_like(normalized(near), cp.weights)
