"""EM accelerated by squared extrapolation (Varadhan and Roland, 2008).

A cycle takes two plain steps, leaps along them, and takes a third step from there. The rule does
not call the step but is told its outcome, so that a step in NumPy and a compiled one can share it.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from polyad.algebra.namespace import HostArray
from polyad.runtime.kernels import inner_kernel, kernel

Step = Callable[[HostArray], tuple[HostArray, HostArray]]
"""Maps `(starts, k, w)` states to their successors and their own mean log-likelihoods."""

_FIRST_REACH = 4.0
"""The longest first leap, in plain steps. It doubles after a success and falls to a quarter."""

_CYCLE_GAIN = 20
"""A cycle gains at most about this many times what one plain step does."""

_SHORT_LEAP = 1.1
"""A leap this short means that plain steps converge fast, so one small gain is the last."""

_ROUNDING = 0.1
"""A loss of less than this share of the tolerance may be rounding."""

_MARKS = np.dtype(
    [(name, float) for name in ("score", "before", "reach", "leap")]
    + [("steps", np.int64)]
    + [(name, bool) for name in ("overshot", "converged", "is_over")],
    align=True,
)


class Climb(NamedTuple):
    """The starts' states, a lower bound on their mean log-likelihoods, and if they converged."""

    states: HostArray
    scores: HostArray
    converged: HostArray
    steps: int


class Ascents(NamedTuple):
    """Starts on their way. Each goes on until it gains under `tol` in a cycle.

    Attributes
    ----------
    states : array of shape (starts, k, w)
        Where the next step is taken from, or where the climb has ended.
    base, last : arrays of that shape
        Where the cycle began, and the last plain step. Their first `positive` columns cannot be
        negative, and so are held and extrapolated as square roots.
    marks : array of records
    """

    states: HostArray
    base: HostArray
    last: HostArray
    marks: HostArray
    positive: int
    max_iter: int
    tol: float

    @classmethod
    def at(cls, starts: HostArray, positive: int, max_iter: int, tol: float) -> "Ascents":
        """Begin at `(starts, k, w)` states."""
        states, marks = np.array(starts, float, order="C"), np.zeros(len(starts), _MARKS)
        marks["score"], marks["reach"], base = -np.inf, _FIRST_REACH, states.copy()
        np.sqrt(base[..., :positive], out=base[..., :positive])
        return cls(states, base, base.copy(), marks, positive, int(max_iter), float(tol))

    def stepped(self, step: Step, active: HostArray) -> None:
        """Take one step from each of some starts."""
        following, scores = step(
            self.states[active] if self.marks["is_over"].any() else self.states
        )
        _advance_all(self, active, np.ascontiguousarray(following), np.array(scores, float))

    def finished(self, move: Callable[[HostArray], object]) -> Climb:
        """`move` the starts that have not ended, until all have."""
        marks = self.marks
        while len(active := np.flatnonzero(~marks["is_over"])):
            move(active)
        return Climb(self.states, marks["score"], marks["converged"], int(marks["steps"].max()))


@kernel(allocates=False)
def _advance_all(
    ascents: Ascents, active: HostArray, following: HostArray, scores: HostArray
) -> None:
    for i in range(len(active)):
        advance(ascents, active[i], following[i], scores[i])


@kernel(fastmath=False, allocates=False)
def advance(ascents: Ascents, start: int, following: HostArray, score: float) -> None:
    """Take note of a step from a start's state, and put the next state in its place."""
    state, base, last = ascents.states[start], ascents.base[start], ascents.last[start]
    marks, positive, tol = ascents.marks[start], ascents.positive, ascents.tol
    phase, marks["steps"] = marks["steps"] % 3, marks["steps"] + 1
    if phase == 0:
        marks["overshot"] = not score >= marks["score"] - max(1e-12, _ROUNDING * tol)
        marks["before"], marks["is_over"] = score, marks["steps"] >= ascents.max_iter
        if not marks["overshot"]:
            _rooted(following, positive, last)
            marks["score"] = score if marks["is_over"] else marks["score"]
        _squared(last, positive, state)
    elif phase == 1:
        gain = min(score - marks["score"], _CYCLE_GAIN * (score - marks["before"]))
        marks["converged"] = gain < tol and (not marks["overshot"] or marks["reach"] <= 1)
        marks["is_over"] = marks["converged"] or marks["steps"] + 1 >= ascents.max_iter
        _rooted(following, positive, state)
        marks["score"], marks["leap"] = score, _leap(base, last, state)
        if marks["overshot"]:
            marks["reach"] = max(marks["reach"] / 4, 1.0)
        elif marks["leap"] > marks["reach"]:
            marks["reach"] *= 2
        length = 1.0 if marks["overshot"] else max(min(marks["leap"], marks["reach"]), 1.0)
        _extrapolate(base, last, state, length)
        _squared(last if marks["is_over"] else base, positive, state)
    else:
        if abs(score - marks["score"]) < tol and marks["leap"] < _SHORT_LEAP:
            marks["score"], marks["converged"], marks["is_over"] = score, True, True
        _rooted(following, positive, base)
        _squared(base, positive, state)


@inner_kernel
def _rooted(state: HostArray, positive: int, out: HostArray) -> None:
    for i in range(len(state)):
        for j in range(state.shape[1]):
            out[i, j] = math.sqrt(state[i, j]) if j < positive else state[i, j]


@inner_kernel
def _squared(roots: HostArray, positive: int, out: HostArray) -> None:
    for i in range(len(roots)):
        for j in range(roots.shape[1]):
            out[i, j] = roots[i, j] * (roots[i, j] if j < positive else 1.0)


@inner_kernel
def _leap(base: HostArray, first: HostArray, second: HostArray) -> float:
    """Return the length of the first of two steps, over that of their difference."""
    change = curve = 0.0
    for i in range(len(base)):
        for j in range(base.shape[1]):
            change += (first[i, j] - base[i, j]) ** 2
            curve += (second[i, j] - 2 * first[i, j] + base[i, j]) ** 2
    return math.sqrt(change) / (math.sqrt(curve) + 1e-300)


@inner_kernel
def _extrapolate(base: HostArray, first: HostArray, second: HostArray, length: float) -> None:
    """Move `base` along the parabola through two steps, and `first` to the second."""
    for i in range(len(base)):
        for j in range(base.shape[1]):
            change = first[i, j] - base[i, j]
            base[i, j] += length * (2 * change + length * (second[i, j] - first[i, j] - change))
            first[i, j] = second[i, j]
