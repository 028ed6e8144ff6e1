"""Sets that a single column can be held to: a known direction, smooth curves, sparse vectors.

Each set is a cone, so no term can evade it by moving its size to another mode.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.interpolate import BSpline
from scipy.optimize import nnls

from polyad.algebra.namespace import Array, HostArray, like, to_host
from polyad.solvers.base import Constraint

Projection = Callable[[HostArray, HostArray], HostArray]
"""From a column and a weight for each entry to the nearest column of a set."""

DEGREE = 3
"""That of the splines."""

_PASSES = 3
"""Passes over the columns in one update of a factor."""

_FAINT = 1e-6
"""A column that would vanish keeps this share of itself, since at zero it could never return. An
entry that nothing is observed of weighs this share of the heaviest."""


def free(is_nonnegative: bool) -> Projection:
    """Return the projection for a column that has no shape of its own."""
    return lambda column, _: np.maximum(column, 0) if is_nonnegative else column


def along(direction: HostArray) -> Projection:
    """Return the projection on the positive multiples of a known column."""

    def project(column: HostArray, weights: HostArray) -> HostArray:
        weighted = weights * direction
        return np.asarray(direction * max(weighted @ column / (weighted @ direction), 0))

    return project


def smooth(positions: HostArray, count: int, is_nonnegative: bool) -> Projection:
    """Return the projection on the sums of `count` evenly spaced cubic B-splines."""
    ends = float(positions.min()), float(positions.max())
    knots = np.pad(np.linspace(*ends, count - DEGREE + 1), DEGREE, "edge")
    basis = BSpline.design_matrix(positions, knots, DEGREE).toarray()

    def project(column: HostArray, weights: HostArray) -> HostArray:
        roots = np.sqrt(weights / weights.max())
        system = basis * roots[:, None], column * roots
        solution = nnls(*system, maxiter=30 * count) if is_nonnegative else np.linalg.lstsq(*system)
        return np.asarray(basis @ solution[0])

    return project


def sparse(share: float, is_nonnegative: bool) -> Projection:
    """Return the projection that clears the entries under a share of the largest."""

    def project(column: HostArray, weights: HostArray) -> HostArray:
        column = free(is_nonnegative)(column, weights)
        return np.where(np.abs(column) >= share * np.abs(column).max(), column, 0.0)

    return project


@dataclass(frozen=True)
class Columnwise(Constraint):
    """Column r of one mode's factor lies in the set of `projections[r]`."""

    name: ClassVar[str] = "known, smooth or sparse columns"
    keeps_signs = True
    alternates = True
    has_tangent = False
    projections: tuple[Projection, ...] = ()

    def project_factor(self, factor: Array) -> Array:
        return self._improved(np.eye(factor.shape[1]), factor, factor, 1)

    def refit_factor(self, normal: Array, product: Array, start: Array) -> Array:
        return self._improved(normal, product, start, _PASSES)

    def _improved(self, normal: Array, product: Array, start: Array, passes: int) -> Array:
        """Refit one column at a time with the others held (HALS)."""
        factor, targets = np.array(to_host(start), float), to_host(product)
        normals = np.broadcast_to(to_host(normal), (*factor.shape, factor.shape[1]))
        for r, project in [*enumerate(self.projections)] * passes:
            weights = np.maximum(normals[:, r, r], _FAINT * normals[:, r, r].max())
            step = (targets[:, r] - np.vecdot(normals[:, r], factor)) / weights
            column = project(factor[:, r] + step, weights)
            factor[:, r] = column if column.any() else _FAINT * factor[:, r]
        return like(factor, start)
