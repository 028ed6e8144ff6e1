"""EM for categorical items, in one compiled pass without a logarithm or exponential for each row.

Neighbouring items form a bundle, whose patterns of answers are the leaves of a tree. A pattern's
chance is worked out once, and a row's is the product of those of its few patterns.
"""

import math
from typing import NamedTuple

import numpy as np

from polyad.algebra.caching import cached_property
from polyad.algebra.namespace import HostArray
from polyad.distributions.base import TINY
from polyad.distributions.categorical import EMPTY, PSEUDOCOUNT, ItemsFamily
from polyad.latent.acceleration import Ascents, advance
from polyad.latent.mixture.em import EM
from polyad.runtime.kernels import inlined, inner_kernel, kernel
from polyad.runtime.padding import WIDTH, zeros
from polyad.runtime.simd import load, store, total, zero
from polyad.runtime.threads import map_threads, worker_count

_MOST_PATTERNS, _ROWS_A_PATTERN = 256, 6
"""A bundle's patterns stay in cache, and cost less than the rows that look them up."""

_LEAST_CHANCE = 1e-150
"""Of a row, so that the product of two is a normal number. Rows of hundreds of items are rarer."""

_STEPS_A_CALL = 300
"""Between calls of the kernel, Ctrl-C is heard."""


class Patterns(NamedTuple):
    """Rows as paths in trees. Node 1 is the root of the first tree, and node 0 of the others.

    Attributes
    ----------
    parents, answers : arrays of shape (nodes,)
        An answer is the column of its category's statistic, or 0 for a gap.
    leaves : array of shape (n, bundles)
    weights : array of shape (n,)
        In rising order, so that equal ones share a logarithm.
    ends : array of shape (items + 1,)
        The column at which each item's statistics begin, and then their number.
    """

    parents: HostArray
    answers: HostArray
    leaves: HostArray
    weights: HostArray
    ends: HostArray


class Room(NamedTuple):
    """What a step works in. The classes lie along padded rows.

    Attributes
    ----------
    chances, counts : arrays with a row for each statistic
    values, sums : arrays with a row for each node
        The chance of its answers so far, and the posteriors of the rows that gave them.
    odds : array with one row
    """

    chances: HostArray
    counts: HostArray
    values: HostArray
    sums: HostArray
    odds: HostArray


class ItemsEM(EM):
    """Rows that are streamed, labelled or watched take the general pass."""

    family: ItemsFamily

    def move(self, ascents: Ascents, active: HostArray) -> None:
        if self.watch or not (patterns := self._patterns):
            return super().move(ascents, active)
        (k, width), nodes = ascents.states.shape[1:], len(patterns.parents)

        def climb(starts: HostArray) -> None:
            room = Room(*zeros(k, width, width, nodes, nodes, 1))
            _climb(ascents, starts.copy(), patterns, room, np.empty((k, width)))

        groups = min(worker_count(), len(active))
        map_threads(climb, [active[i::groups] for i in range(groups)])
        return None

    @cached_property
    def _patterns(self) -> Patterns | None:
        table, levels = self.table, self.family.levels
        is_short = np.log(levels).sum() < -math.log(_LEAST_CHANCE) / 2
        if table.labels is not None or table.rows.transforms or not is_short:
            return None
        order, width = np.argsort(table.row_weights), 1 + sum(levels)
        columns = np.repeat(np.eye(len(levels)), levels, axis=0).T * np.arange(1, width)
        most = min(_MOST_PATTERNS, len(order) / _ROWS_A_PATTERN)
        keys, leaves, nodes, count = [np.zeros(2, int)], [], np.ones(len(order), int), 2
        for answers in (columns @ table.rows.source.T)[:, order].astype(int):
            found, places = _numbered(nodes * width + answers)
            if len(found) > most:
                leaves.append(nodes)
                found, places = _numbered(answers)
            keys.append(found)
            nodes, count = count + places, count + len(found)
        leaves += [nodes] if leaves else [nodes, 0 * nodes]
        tree = (*np.divmod(np.concatenate(keys), width), np.column_stack(leaves))
        weights, ends = table.row_weights[order].astype(float), np.cumsum([1, *levels])
        return Patterns(*(part.astype(np.uint32) for part in tree), weights, ends)  # type: ignore[call-arg]


def _numbered(keys: HostArray) -> tuple[HostArray, HostArray]:
    """Do `np.unique` with its inverse, without a sort, for keys that lie close together."""
    least = keys.min()
    is_present = np.bincount(keys - least) > 0
    return least + np.flatnonzero(is_present), (np.cumsum(is_present) - 1)[keys - least]


@kernel(allocates=False)
def _climb(
    ascents: Ascents, starts: HostArray, patterns: Patterns, room: Room, following: HostArray
) -> None:
    for start in starts:
        for _ in range(_STEPS_A_CALL):
            if not ascents.marks[start]["is_over"]:
                score = _step(ascents.states[start], patterns, room, following)
                advance(ascents, start, following, score)


@inner_kernel
def _step(stats: HostArray, patterns: Patterns, room: Room, following: HostArray) -> float:
    """Do `EM.step` for one start."""
    (chances, counts, values, sums, _), parents, answers = room, patterns.parents, patterns.answers
    _maximise(stats, patterns.ends, room)
    for j in range(0, values.shape[1], WIDTH):
        for node in range(2, len(parents)):
            store(values, node, j, load(values, parents[node], j) * load(chances, answers[node], j))
        for node in range(len(parents)):
            store(sums, node, j, 0.0)
    score = _add_rows(patterns, room)
    for j in range(0, values.shape[1], WIDTH):
        for node in range(len(parents) - 1, 1, -1):
            parent, answer, own = parents[node], answers[node], load(sums, node, j)
            store(sums, parent, j, load(sums, parent, j) + own)
            store(counts, answer, j, load(counts, answer, j) + own)
    people = 0.0
    for j in range(len(stats)):
        people, counts[0, j] = people + sums[1, j], sums[1, j]
    for j in range(len(stats)):
        for c in range(len(counts)):
            following[j, c], counts[c, j] = counts[c, j] / people, 0.0
    return score / people


@inlined
def _maximise(stats: HostArray, ends: HostArray, room: Room) -> None:
    """Set the chances of the answers, and the values of the two roots."""
    mass = 0.0
    for j in range(len(stats)):
        mass += stats[j, 0] + TINY
    for j in range(len(stats)):
        prior = PSEUDOCOUNT * stats[j, 0] + EMPTY
        room.chances[0, j] = room.values[0, j] = 1.0
        room.values[1, j] = (stats[j, 0] + TINY) / mass
        for item in range(len(ends) - 1):
            answered = 0.0
            for c in range(ends[item], ends[item + 1]):
                answered += stats[j, c] + prior
            for c in range(ends[item], ends[item + 1]):
                room.chances[c, j] = (stats[j, c] + prior) / answered


@inlined
def _add_rows(patterns: Patterns, room: Room) -> float:
    """Add each row's posteriors to the sums of its leaves, and return the log-likelihood."""
    leaves, weights, (_, _, values, sums, odds) = patterns.leaves, patterns.weights, room
    score, product = 0.0, 1.0
    for i in range(len(leaves)):
        joints = zero()
        for j in range(0, values.shape[1], WIDTH):
            joint = load(values, leaves[i, 0], j) * load(values, leaves[i, 1], j)
            for b in range(2, leaves.shape[1]):
                joint *= load(values, leaves[i, b], j)
            store(odds, 0, j, joint)
            joints += joint
        chance = total(joints) + _LEAST_CHANCE
        for j in range(0, values.shape[1], WIDTH):
            posterior = load(odds, 0, j) * (weights[i] / chance)
            for b in range(leaves.shape[1]):
                store(sums, leaves[i, b], j, load(sums, leaves[i, b], j) + posterior)
        product *= chance
        if product < _LEAST_CHANCE or i + 1 == len(leaves) or weights[i + 1] != weights[i]:
            score, product = score + weights[i] * math.log(product), 1.0
    return score
