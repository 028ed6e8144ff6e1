"""Correct Gauss-Newton steps by the gradients of the last few (L-BFGS).

Gauss-Newton leaves out the curvature that a residual adds. Measured data leaves a large residual,
and the steps then converge only linearly, often at a crawl.
"""

from collections import deque

from polyad.algebra.namespace import Array, inner, namespace
from polyad.algebra.products import column_norms
from polyad.solvers.layout import LEAST_LENGTH
from polyad.solvers.local.linearization import Solve, Step

_MEMORY = 6
"""Few directions are slow, and older steps describe the loss at another place."""


class Secants:
    """The last moves of a descent, and how much each lessened the downhill gradient."""

    def __init__(self) -> None:
        self._pairs: deque[tuple[Array, Array, float]] = deque(maxlen=_MEMORY)

    def __len__(self) -> int:
        return len(self._pairs)

    def clear(self) -> None:
        """Forget all moves."""
        self._pairs.clear()

    def add(self, move: Array, change: Array) -> None:
        """Remember a move, unless the loss was not convex along it."""
        if (curvature := inner(move, change)) > 0:
            self._pairs.append((move, change, curvature))

    def step(self, solve: Solve, rhs: Array, point: Array) -> Step:
        """Return the step for `rhs` by the two-loop recursion around the Gauss-Newton `solve`."""
        if not self._pairs:
            return solve(rhs)
        target, shares = rhs, []
        for move, change, curvature in reversed(self._pairs):
            shares.append(inner(move, target) / curvature)
            target = target - shares[-1] * change
        plain = solve(_without_rescaling(target, point))
        total = plain.move
        for (move, change, curvature), share in zip(self._pairs, reversed(shares), strict=True):
            total = total + (share - inner(change, total) / curvature) * move
        total = _without_rescaling(total, point)
        return plain._replace(move=total, predicted=0.5 * inner(total, rhs))


def _without_rescaling(target: Array, point: Array) -> Array:
    """Remove the moves that shift length between a term's vectors: only damping resists them."""
    xp = namespace(point)
    along = xp.vecdot(point, target, axis=-2)
    excess = (along - xp.sum(along, axis=0) / point.shape[0]) / (
        column_norms(point) ** 2 + LEAST_LENGTH
    )
    return target - point * excess[:, None, :]
