"""EM to its end, by L-BFGS with the EM step as its preconditioner (Jamshidian and Jennrich, 1997).

Where many directions are slow, it takes half the passes of squared extrapolation.
"""

from collections import deque
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from polyad.algebra.namespace import HostArray

_MEMORY = 30
_WINDOW, _SUDDEN = 5, 50
"""The gain still to come is taken to be that of so many passes, or so many times the last one's."""
_BACKTRACKS = 3


class Point(NamedTuple):
    """A state, with its log-likelihood, the move that EM makes from it, and the gradient."""

    state: HostArray
    score: float
    move: HostArray
    gradient: HostArray


class _Secant(NamedTuple):
    """A step, and by how much it lessened the gradient and the move of EM."""

    step: HostArray
    gradient: HostArray
    move: HostArray


def maximize(
    at: Callable[[HostArray], Point], state: HostArray, max_iter: int, tol: float
) -> tuple[HostArray, int, bool]:
    """Return the last state, the number of passes, and whether under `tol` was left to gain."""
    here, secants = at(state), deque[_Secant](maxlen=_MEMORY)
    scores, failures, length = [here.score], 0, 1.0
    while len(scores) < max_iter:
        direction = length * _direction(here, secants)
        if not (slope := np.vdot(direction, here.gradient)) > 0 or failures == _BACKTRACKS:
            secants.clear()  # a floor on a variance can spoil the gradient, but never EM
            direction, failures = here.move, _BACKTRACKS
        there = at(here.state + direction)
        gain = there.score - here.score
        if not gain >= 0 and failures < _BACKTRACKS:
            # Back to the top of the parabola.
            length *= max(0.5 * slope / (slope - gain), 0.1) if np.isfinite(gain) else 0.1
            scores, failures = [*scores, here.score], failures + 1
            continue
        secant = _Secant(direction, here.gradient - there.gradient, here.move - there.move)
        is_concave = min(np.vdot(secant.gradient, part) for part in (direction, secant.move)) > 0
        if is_concave:
            secants.append(secant)
        length = 1.0 if is_concave or failures else 2 * length  # away from a saddle, go faster
        here, scores, failures = there, [*scores, there.score], 0
        recent = scores[-1] - scores[-1 - _WINDOW] if len(scores) > _WINDOW else np.inf
        if min(recent, _SUDDEN * gain) < tol:
            return here.state + here.move, len(scores), True
    return here.state + here.move, len(scores), False


def _direction(here: Point, secants: Iterable[_Secant]) -> HostArray:
    """Run the two loops of L-BFGS. The moves are the gradients after the preconditioner."""
    pairs = [(secant, np.vdot(secant.step, secant.gradient)) for secant in secants]
    gradient, direction, shares = here.gradient, here.move, []
    for secant, curvature in pairs[::-1]:
        shares.append(np.vdot(secant.step, gradient) / curvature)
        gradient = gradient - shares[-1] * secant.gradient
        direction = direction - shares[-1] * secant.move
    for secant, curvature in pairs[-1:]:
        direction = direction * max(curvature / np.vdot(secant.gradient, secant.move), 1)
    for (secant, curvature), share in zip(pairs, shares[::-1], strict=True):
        direction = (
            direction + (share - np.vdot(secant.gradient, direction) / curvature) * secant.step
        )
    return direction
