"""The EM loop, accelerated by squared extrapolation (Varadhan and Roland, 2008)."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from polyad.algebra.namespace import Array, HostArray, like, namespace, take, to_host

Step = Callable[[Array], tuple[Array, HostArray]]
"""Maps `(starts, ...)` states to their successors and their own mean log-likelihoods."""


class Climb(NamedTuple):
    """The states after a climb, and a lower bound on each one's mean log-likelihood."""

    states: Array
    scores: HostArray
    steps: int
    converged: bool


def climb(step: Step, states: Array, max_iter: int, tol: float) -> Climb:
    """Advance all starts together until none gains `tol` in a cycle of three steps."""
    xp, column = namespace(states), (-1,) + (1,) * (states.ndim - 1)
    safe, scores = states, np.full(states.shape[0], -np.inf)
    reach, steps = np.full(len(scores), 4.0), 0
    while True:
        first, before = step(states)
        overshot = ~(before >= scores - 1e-12)
        if overshot.any():
            first = xp.where(like(overshot.reshape(column), first) > 0, safe, first)
        if steps + 1 >= max_iter:
            return Climb(first, np.where(overshot, scores, before), steps + 1, False)
        (safe, after), steps = step(first), steps + 2
        gains = np.minimum(after - scores, 20 * (after - before))
        scores = after
        settled = (gains < tol) & (~overshot | (reach <= 1))
        if settled.all() or steps + 1 >= max_iter:
            return Climb(safe, scores, steps, bool(settled.all()))
        change = first - states
        curve = safe - first - change
        lengths = _norms(change) / (_norms(curve) + 1e-300)
        reach = np.where(
            overshot, np.maximum(reach / 4, 1), reach * np.where(lengths > reach, 2, 1)
        )
        lengths = like(np.where(overshot, 1, np.clip(lengths, 1, reach)).reshape(column), first)
        states, steps = step(states + 2 * lengths * change + lengths**2 * curve)[0], steps + 1


def race(step: Step, states: Array, rounds: Sequence[tuple[int, int]], tol: float) -> Climb:
    """Climb in rounds of `(steps, survivors)`, keeping the best starts after each."""
    for steps, survivors in rounds:
        result = climb(step, states, steps, tol)
        best = np.argsort(-result.scores, kind="stable")[:survivors]
        states = take(result.states, best, 0)
    return result._replace(states=states, scores=result.scores[best])


def _norms(states: Array) -> HostArray:
    flat = namespace(states).reshape(states, (states.shape[0], -1))
    return np.sqrt(to_host(namespace(states).vecdot(flat, flat)))
