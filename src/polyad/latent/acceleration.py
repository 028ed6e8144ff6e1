"""The EM loop, accelerated by squared extrapolation (Varadhan and Roland, 2008)."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from polyad.algebra.namespace import Array, HostArray, namespace, take, to_host, zeros

Step = Callable[[Array], tuple[Array, Array]]
"""Maps `(starts, ...)` states to their successors and their own mean log-likelihoods."""

_FIRST_REACH = 4
"""The longest first leap, in plain steps. It doubles after a success and falls to a quarter."""
_CYCLE_GAIN = 20
"""A cycle gains at most about this many times what one plain step does."""
_SHORT_LEAP = 1.1
"""A leap this short means that plain steps converge fast, so one small gain is the last."""
_ROUNDING = 0.1
"""A loss of less than this share of the tolerance may be rounding."""


class Climb(NamedTuple):
    """The starts' states, a lower bound on their mean log-likelihoods, and if they converged."""

    states: Array
    scores: HostArray
    converged: HostArray
    steps: int


def climb(step: Step, states: Array, max_iter: int, tol: float) -> Climb:
    """Advance each start until it gains under `tol` in a cycle of three steps.

    Until a start ends, the host reads only whether any has.
    """
    xp, count, tol = namespace(states), states.shape[0], float(tol)
    column = (-1,) + (1,) * (states.ndim - 1)
    one = zeros((count,), states) + 1
    safe, scores, reach, steps = states, -math.inf * one, _FIRST_REACH * one, 0
    active, ends = np.arange(count), {}

    def ended(flags: Array, last: Array, bounds: Array) -> HostArray:
        """Keep the starts that are flagged or out of steps. Return where the others are."""
        settled, bounds = to_host(flags), to_host(bounds)
        is_over = settled | (steps + 1 >= max_iter)
        for i in np.flatnonzero(is_over).tolist():
            ends[active[i]] = 1 * last[i, ...], bounds[i], settled[i]
        return np.flatnonzero(~is_over)

    while True:
        first, before = step(states)
        overshot = ~(before >= scores - max(1e-12, _ROUNDING * tol))
        first = xp.where(xp.reshape(overshot, column), safe, first)
        if steps + 1 >= max_iter:
            ended(one < 0, first, xp.where(overshot, scores, before))
            steps += 1
            break
        safe, after = step(first)
        gains = xp.minimum(after - scores, _CYCLE_GAIN * (after - before))
        scores, steps = after, steps + 2
        change = first - states
        curve = safe - first - change
        leaps = _norms(change) / (_norms(curve) + 1e-300)
        settled = (gains < tol) & (~overshot | (reach <= 1))
        longer = xp.where(leaps > reach, 2 * reach, reach)
        reach = xp.where(overshot, xp.maximum(reach / 4, one), longer)
        lengths = xp.where(overshot, one, xp.maximum(xp.minimum(leaps, reach), one))
        lengths = xp.reshape(lengths, column)
        states = states + lengths * (2 * change + lengths * curve)
        del first, change, curve  # the states of wide data may be the largest arrays of a fit
        if steps + 1 >= max_iter or xp.any(settled):
            if not len(going := ended(settled, safe, scores)):
                break
            active, parts = active[going], (states, safe, scores, reach, leaps, one)
            states, safe, scores, reach, leaps, one = (take(part, going, 0) for part in parts)
        states, reached = step(states)
        steps += 1
        if xp.all(settled := (xp.abs(reached - scores) < tol) & (leaps < _SHORT_LEAP)):
            ended(settled, states, reached)
            break
    last, bounds, flags = zip(*(ends[start] for start in range(count)), strict=True)
    return Climb(xp.stack(last), np.array(bounds), np.array(flags), steps)


def _norms(states: Array) -> Array:
    xp = namespace(states)
    flat = xp.reshape(states, (states.shape[0], -1))
    return xp.sqrt(xp.vecdot(flat, flat))
