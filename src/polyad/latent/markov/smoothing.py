"""The forward-backward pass of a fit. Its loops are serial and release the GIL.

A long block is cut into lanes that advance together, so that a step is one matrix product. The
lanes' first steps are then done again, each from the end of the lane before, until the chain has
forgotten the difference. If it never does, the block is taken in one run. A fit keeps every
transition possible, so these loops may scale plain probabilities.
"""

from typing import NamedTuple

import numpy as np

from polyad.algebra.namespace import HostArray
from polyad.runtime.kernels import inner_kernel, kernel

_MOST_LANES, _FEWEST_LANES, _SHORTEST_LANE = 32, 16, 500

_FORGOTTEN = 1e-6
"""Probabilities that differ by less than this share are the same."""

_LEAST = 1e-35
"""Memory limits the speed of the lanes, so what they store is a normal number in float32."""


class Steps(NamedTuple):
    """A block of n steps under one chain, and the room for its results.

    Attributes
    ----------
    table, index : arrays of shapes (m, k) and (n,)
        Step t has the likelihoods `table[index[t]]`.
    first : array of shape (n,)
        Flags the steps at which a sequence begins, from `start`. The block begins from `resume`.
    moves : array of shape (k, k)
    posteriors, counts : arrays of shapes (m, k) and (k, k)
        Step t adds its posteriors to row `index[t]`, and its transition counts over `moves`.
    edges : array of shape (3, k)
        Gets the posteriors of the block's first step, of its last, and of all that are `first`.
    scales : array of shape (n,)
        Gets each step's likelihood, given the earlier ones.
    """

    table: HostArray
    index: HostArray  # type: ignore[assignment]
    first: HostArray
    start: HostArray
    resume: HostArray
    moves: HostArray
    posteriors: HostArray
    counts: HostArray
    edges: HostArray
    scales: HostArray


def smooth(steps: Steps) -> None:
    """Fill in the results."""
    size, k = len(steps.index), len(steps.moves)
    lanes = min(size // _SHORTEST_LANE // _FEWEST_LANES * _FEWEST_LANES, _MOST_LANES)
    if lanes:
        length = -(-size // lanes) | 1  # odd, so that the lanes do not share the cache's sets
        filtered, scales = np.empty((length, k, lanes), np.float32), np.empty((length, lanes))
        priors, seen = np.repeat(steps.resume[:, None], lanes, axis=1), np.zeros((k, lanes))
        _forward(steps, priors, filtered, scales, length, False)
        priors = np.column_stack([steps.resume, priors[:, :-1]])
        if memory := _forward(steps, priors, filtered, scales, length // 2, True):
            # Over the steps in which a chain forgets its past, it also forgets its future.
            _backward(steps, seen, filtered, scales, memory, False)
            seen = np.column_stack([seen[:, 1:], np.zeros(k)])
            _backward(steps, seen, filtered, scales, length, True)
            steps.scales[:] = scales.T.ravel()[:size]
            return
    _one_run(steps, past := np.empty((size, k)), ahead := np.empty((size, k)))
    steps.counts[...] += past.T @ ahead


@kernel()
def _one_run(steps: Steps, filtered: HostArray, ahead: HostArray) -> None:
    """The transition counts are `moves * (filtered.T @ ahead)`."""
    table, index, first, start, resume, moves, posteriors, _, edges, scales = steps
    size, k = filtered.shape
    vector, joint, reverse = resume.copy(), np.empty(k), moves.T.copy()
    for t in range(size):
        row, scale = index[t], 1e-300
        for j in range(k):
            joint[j] = (start[j] if first[t] else vector[j]) * table[row, j]
            scale += joint[j]
        scales[t], scale = scale, 1 / scale
        for j in range(k):
            inflow = 0.0
            for i in range(k):
                inflow += joint[i] * reverse[j, i]
            vector[j], filtered[t, j] = inflow * scale, joint[j] * scale
    for t in range(size - 1, -1, -1):
        if t + 1 == size or first[t + 1]:
            for j in range(k):
                ahead[t, j], vector[j] = 0.0, 1.0
        else:
            row, scale = index[t + 1], 1 / scales[t + 1]
            for j in range(k):
                joint[j] = ahead[t, j] = table[row, j] * vector[j] * scale
            for i in range(k):
                outflow = 0.0
                for j in range(k):
                    outflow += moves[i, j] * joint[j]
                vector[i] = outflow
        row = index[t]
        for j in range(k):
            posteriors[row, j] += filtered[t, j] * vector[j]
        for j in range(k if first[t] or t == 0 or t + 1 == size else 0):
            _add_edge(edges, j, filtered[t, j] * vector[j], t == 0, t + 1 == size, first[t])


@inner_kernel
def _add_edge(
    edges: HostArray, j: int, chance: float, opens: bool, closes: bool, begins: bool
) -> None:
    edges[0, j] += chance * opens
    edges[1, j] += chance * closes
    edges[2, j] += chance * begins


@kernel()
def _forward(
    steps: Steps, priors: HostArray, filtered: HostArray, scales: HostArray, stop: int, again: bool
) -> int:
    """Filter the lanes up to `stop`. Done `again`, return the steps that changed, or 0 if all."""
    table, index, first, start, _, moves, _, _, _, _ = steps
    length, k, lanes = filtered.shape
    rows, inverses, reverse = np.empty(lanes, np.uint32), np.empty(lanes), moves.T.copy()
    joint = np.empty((k, lanes))
    for t in range(stop):
        for lane in range(lanes):
            step = min(lane * length + t, len(index) - 1)
            rows[lane], inverses[lane] = index[step] + len(table) * (index[step] < 0), 1e-300
            for j in range(k if first[step] or step < lane * length + t else 0):
                priors[j, lane] = start[j]
        for j in range(k):
            for lane in range(lanes):
                priors[j, lane] *= table[rows[lane], j]
                inverses[lane] += priors[j, lane]
        for lane in range(lanes):
            scales[t, lane], inverses[lane] = inverses[lane], 1 / inverses[lane]
        changed = 0
        for j in range(k if again else 0):
            for lane in range(lanes):
                old = filtered[t, j, lane]
                changed += abs(priors[j, lane] * inverses[lane] + _LEAST - old) > _FORGOTTEN * old
        for j in range(k):
            for lane in range(lanes):
                filtered[t, j, lane] = joint[j, lane] = priors[j, lane] * inverses[lane] + _LEAST
        if again and not changed:
            return t + 1
        np.dot(reverse, joint, priors)
    return 0


@kernel()
def _backward(
    steps: Steps, seen: HostArray, filtered: HostArray, scales: HostArray, stop: int, keeps: bool
) -> None:
    """Go back through the lanes from `stop`, and fill in the results if it `keeps` them.

    A column of `seen` is what the later steps say of the next state, or zero at a sequence's end.
    """
    table, index, first, _, _, moves, posteriors, counts, edges, _ = steps
    length, k, lanes = filtered.shape
    future, joint, pairs = np.empty((k, lanes)), np.empty((k, lanes)), np.empty((k, k))
    rows, inverses = np.empty(lanes, np.uint32), np.empty(lanes)
    for t in range(stop - 1, -1, -1):
        np.dot(moves, seen, future)
        for j in range(k):
            for lane in range(lanes):
                joint[j, lane] = filtered[t, j, lane]
        np.dot(joint, seen.T, pairs)
        for i in range(k * keeps):
            for j in range(k):
                counts[i, j] += pairs[i, j]
        for lane in range(lanes):
            step = min(lane * length + t, len(index) - 1)
            is_inside, is_last = step == lane * length + t, step + 1 == len(index)
            rows[lane] = index[step] + len(table) * (index[step] < 0)
            inverses[lane] = 1 / scales[t, lane] if is_inside and not first[step] else 0.0
            for j in range(k if future[0, lane] == 0 else 0):
                future[j, lane] = 1.0 * is_inside
            for j in range(k if keeps and (first[step] or step == 0 or is_last) else 0):
                chance = joint[j, lane] * future[j, lane]
                _add_edge(edges, j, chance, step == 0, is_last, first[step])
        for j in range(k):
            for lane in range(lanes):
                seen[j, lane] = table[rows[lane], j] * future[j, lane] * inverses[lane]
                joint[j, lane] *= future[j, lane]
        for lane in range(lanes * keeps):
            row = rows[lane]
            for j in range(k):
                posteriors[row, j] += joint[j, lane]
