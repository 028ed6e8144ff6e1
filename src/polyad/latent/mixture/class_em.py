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
from polyad.latent.mixture.em import EM
from polyad.runtime.kernels import kernel
from polyad.runtime.threads import map_threads

_MOST_PATTERNS, _ROWS_A_PATTERN = 256, 6
"""A bundle's patterns stay in cache, and cost less than the rows that look them up."""

_LEAST_CHANCE = 1e-150
"""Of a row, so that the product of two is a normal number. Rows of hundreds of items are rarer."""

_STARTS_A_PASS = 32
_WORTH_A_THREAD = 5e5
"""In products of a pass."""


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


class ItemsEM(EM):
    """Rows that are streamed, labelled or watched take the general pass."""

    family: ItemsFamily

    def step(self, states: HostArray) -> tuple[HostArray, HostArray]:
        if self.watch or not (patterns := self._patterns):
            return super().step(states)
        count = -(-len(states) // _STARTS_A_PASS)
        if (is_large := patterns.leaves.size * states[..., 0].size > _WORTH_A_THREAD) or count > 1:
            groups = np.array_split(states, min(max(count, 1 + is_large), len(states)))
            found = map_threads(lambda group: _step(group.copy(), *patterns), groups)
            return tuple(map(np.concatenate, zip(*found, strict=True)))  # type: ignore[return-value]
        return _step(np.ascontiguousarray(states), *patterns)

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
            found, places = np.unique(nodes * width + answers, return_inverse=True)
            if len(found) > most:
                leaves.append(nodes)
                found, places = np.unique(answers, return_inverse=True)
            keys.append(found)
            nodes, count = count + places, count + len(found)
        leaves += [nodes] if leaves else [nodes, 0 * nodes]
        tree = (*np.divmod(np.concatenate(keys), width), np.column_stack(leaves))
        weights, ends = table.row_weights[order].astype(float), np.cumsum([1, *levels])
        return Patterns(*(part.astype(np.uint32) for part in tree), weights, ends)  # type: ignore[call-arg]


@kernel()
def _step(
    stats: HostArray,
    parents: HostArray,
    answers: HostArray,
    leaves: HostArray,
    weights: HostArray,
    ends: HostArray,
) -> tuple[HostArray, HostArray]:
    """Return what `EM.step` does. The inner loops run over all classes of all starts."""
    starts, k, width = stats.shape
    size, scores = k * starts, np.zeros(starts)
    chances, values = np.empty((width, size)), np.empty((len(parents), size))
    counts, sums = np.zeros((width, size)), np.zeros((len(parents), size))
    for s in range(starts):
        mass = 0.0
        for j in range(k):
            mass += stats[s, j, 0] + TINY
        for j in range(k):
            place, prior = j * starts + s, PSEUDOCOUNT * stats[s, j, 0] + EMPTY
            chances[0, place] = values[0, place] = 1.0
            values[1, place] = (stats[s, j, 0] + TINY) / mass
            for item in range(len(ends) - 1):
                total = 0.0
                for c in range(ends[item], ends[item + 1]):
                    total += stats[s, j, c] + prior
                for c in range(ends[item], ends[item + 1]):
                    chances[c, place] = (stats[s, j, c] + prior) / total
    for node in range(2, len(parents)):
        parent, answer = parents[node], answers[node]
        for m in range(size):
            values[node, m] = values[parent, m] * chances[answer, m]
    _add_rows(values, leaves, weights, sums, scores)
    for node in range(len(parents) - 1, 1, -1):
        parent, answer = parents[node], answers[node]
        for m in range(size):
            sums[parent, m] += sums[node, m]
            counts[answer, m] += sums[node, m]
    following = np.empty((starts, k, width))
    for s in range(starts):
        people = 0.0
        for j in range(k):
            people += sums[1, j * starts + s]
        for j in range(k):
            for c in range(width):
                following[s, j, c] = counts[c, j * starts + s] / people
            following[s, j, 0] = sums[1, j * starts + s] / people
        scores[s] /= people
    return following, scores


@kernel()
def _add_rows(
    values: HostArray, leaves: HostArray, weights: HostArray, sums: HostArray, scores: HostArray
) -> None:
    """Add each row's posteriors to the `sums` of its leaves, and its log-likelihood to `scores`."""
    starts, size = len(scores), values.shape[1]
    k = size // starts
    odds, totals, products = np.empty(size), np.empty(starts), np.empty(starts)
    by_class = odds.reshape((k, starts))
    for s in range(starts):
        products[s] = 1.0
    for i in range(len(leaves)):
        first, second, weight = leaves[i, 0], leaves[i, 1], weights[i]
        for m in range(size):
            odds[m] = values[first, m] * values[second, m]
        for b in range(2, leaves.shape[1]):
            leaf = leaves[i, b]
            for m in range(size):
                odds[m] *= values[leaf, m]
        small = 0
        if starts == 1:
            total = _LEAST_CHANCE
            for m in range(size):
                total += odds[m]
            products[0] *= total
            small, scale = products[0] < _LEAST_CHANCE, weight / total
            for m in range(size):
                odds[m] *= scale
        else:
            for s in range(starts):
                totals[s] = _LEAST_CHANCE + by_class[0, s]
            for j in range(1, k):
                for s in range(starts):
                    totals[s] += by_class[j, s]
            for s in range(starts):
                products[s] *= totals[s]
                small += products[s] < _LEAST_CHANCE
                totals[s] = weight / totals[s]
            for j in range(k):
                for s in range(starts):
                    by_class[j, s] *= totals[s]
        for b in range(leaves.shape[1]):
            leaf = leaves[i, b]
            for m in range(size):
                sums[leaf, m] += odds[m]
        if small or i + 1 == len(leaves) or weights[i + 1] != weight:
            for s in range(starts):
                scores[s] += weight * math.log(products[s])
                products[s] = 1.0
