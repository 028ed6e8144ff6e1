"""Find states that last long. Single steps hardly show them, but averages of blocks do.

Noise cancels in the covariance of neighbouring blocks' averages, so its leading directions span the
states' means. A chain of the blocks is far cheaper than one of the steps, and sees all the data.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from polyad.algebra.namespace import Array, HostArray
from polyad.data.sequences import CHUNK, Sequences
from polyad.data.table import Table
from polyad.distributions.base import Distribution, Family, statistics
from polyad.latent.kmeans import kmeans
from polyad.latent.markov.baum_welch import BaumWelch, parts
from polyad.latent.markov.vector_search import labelled_chain
from polyad.latent.merging import merge_costs
from polyad.latent.mixture.em import EM
from polyad.latent.search import Search, with_extras
from polyad.runtime.blocks import Rows

_RUNG = 4
"""Each length of the blocks is this many times the one before."""
_MOST_BLOCKS, _MOST_VALUES = 2**15, 2**23
"""Of the shortest blocks that are formed, and of their features in all."""
_BLOCKS_A_FEATURE, _MOST_FEATURES = 5, 200
"""The covariance is that of the most persistent features, as many as the blocks can measure."""
_STEPS, _SETTLED = 15, 0.1
"""A climb on blocks ends after this many passes, or at a gain of this many nats."""
_HIDDEN = 2.0
"""With no spare state, one is split only if its blocks lie this many deviations above chance."""
_SPLITS = 3
"""The states that are tried. Decoding errors also make a state's blocks alike."""
_MERGES = 6
"""The merges that race after a split. Their cost is that of the emissions alone, so it may err."""
_STRETCH, _MOST_STRETCHES = 128, 16
"""The steps over which the fit is averaged, and how many of the worst stretches join the excerpt.
A regime shows in so many steps, and a lone outlier hardly."""
_POOR = 4.0
"""A stretch is poorly fitted if it scores this many robust deviations below the median."""
_NORMAL_MAD = 0.6745


@dataclass(frozen=True, eq=False)
class Averages(Family):
    """The law of the mean features of `length` steps in one state. Its statistics are a step's."""

    step: Family
    length: int

    @property
    def positive(self) -> bool:  # type: ignore[override]
        return self.step.positive

    def coefficients(self, stats: Array) -> tuple[Array, Array]:
        slopes, intercepts = self.step.coefficients(stats)
        return self.length * slopes, self.length * intercepts

    def distribution(self, stats: HostArray) -> Distribution:
        return self.step.distribution(stats)

    def expected_features(self, distribution: Any) -> HostArray:
        return self.step.expected_features(distribution)


def slow_chain(
    family: Family, data: Sequences, k: int, is_overfitted: bool, rng: np.random.Generator
) -> HostArray | None:
    """Return a chain of the steps from those of ever shorter blocks, if neighbours are alike.

    If a fit `is_overfitted`, any likeness is worth a try, even one that chance could give.
    """
    best, best_length = None, 1
    for length, averages in reversed([*_ladder(family, data, 2 * with_extras(k))]):
        points, _ = _slow_coordinates(averages, k, is_overfitted)
        if not points.size:
            continue
        blocks = Sequences(Rows(averages), np.array([0, len(averages)]))
        engine, tol = BaumWelch(Averages(family, length), blocks), _SETTLED / len(averages)
        labels = kmeans(points, blocks.row_weights, with_extras(k), rng)
        wide = labelled_chain(engine.unordered, labels, with_extras(k), stay=0.5)
        starts = [engine.merged(engine.climb(wide[None], _STEPS, tol).states[0], k)]
        if best is not None:
            starts.append(_slowed(best, best_length // length))
        best, best_length = engine.race(np.stack(starts), [(_STEPS, 1)], tol).states[0], length
    return None if best is None else _slowed(best, best_length)


def with_split_state(engine: BaumWelch, part: BaumWelch, stats: HostArray) -> HostArray | None:
    """Return a better chain, if one state hides two that last, and two others can be joined.

    Such a state is looked for in a `part` of the steps that is in memory.
    """
    if not (splits := _splits(part, stats)[:_SPLITS]):
        return None
    before, tol = engine.nats(stats), _SETTLED / engine.count
    for wide in splits:
        settled = engine.climb(wide[None], _STEPS, tol)
        # On noise, a state gains about half a nat for each of its statistics.
        if settled.scores[0] * engine.count > before + stats.shape[1] / 2:
            return engine.overtaking(_cheapest_merges(engine, settled.states[0]), before + 1)
    return None


def with_missed_state(
    whole: BaumWelch, search: Search[BaumWelch], stats: HostArray, tol: float
) -> HostArray | None:
    """Return a better chain, if the worst stretches of all steps repay a state of their own."""
    family, emissions = whole.family, parts(stats)[2]
    begins, scores = whole.stretch_scores(stats, _STRETCH).T
    deviation = np.median(np.abs(scores - np.median(scores))) / _NORMAL_MAD
    shortfalls = np.maximum(np.median(scores) - _POOR * deviation - scores, 0)
    if shortfalls.mean() <= merge_costs(family, emissions).min():
        return None
    worst = np.argsort(-shortfalls)[: min(_MOST_STRETCHES, np.count_nonzero(shortfalls))]
    begins = begins[worst].astype(int)
    poor = whole.data.stretches(begins, np.minimum(begins + _STRETCH, whole.data.steps))
    first = EM(family, Table(poor.rows).select(np.arange(poor.bounds[1])))
    seed, owner = first.average[:, 1:], first.likeliest(emissions)[0][:1]
    joined = Search(BaumWelch(family, search.climber.data.joined(poor)), search.k, search.run)
    if (found := joined.with_seeds(stats, seed, owner)) is None:
        return None
    result = whole.climb(np.stack([stats, found]), 2, tol)
    return result.states[1] if result.scores[1] > result.scores[0] + tol else None


def _cheapest_merges(engine: BaumWelch, stats: HostArray) -> HostArray:
    """Return chains of one state fewer, in which two that emit nearly alike are joined."""
    costs, pairs = merge_costs(engine.family, parts(stats)[2]), np.triu_indices(len(stats), 1)
    units, cheapest = np.eye(len(stats)), np.column_stack(pairs)[np.argsort(costs[pairs])[:_MERGES]]
    groups = [np.delete(units + np.outer(units[a], units[b]), b, axis=0) for a, b in cheapest]
    return np.stack([engine.regrouped(stats, joined) for joined in groups])


def _splits(engine: BaumWelch, stats: HostArray) -> list[HostArray]:
    """Return a wider chain for each state whose own blocks are alike, the surest first."""
    family, data, path, found = engine.family, engine.data, engine.path(stats), []
    is_overfitted = engine.has_spare(stats)
    for state in np.unique(path):
        steps = data.rows.source[path == state]
        own = Sequences(Rows(steps), np.array([0, len(steps)]))
        ladder = _ladder(family, own, _BLOCKS_A_FEATURE * _RUNG)
        rungs = [
            (*_slow_coordinates(averages, 2, is_overfitted), averages) for _, averages in ladder
        ]
        for points, excess, averages in sorted(rungs, key=lambda rung: -rung[1])[:1]:
            if points.size and (is_overfitted or excess > _HIDDEN):
                # Each block goes by its neighbours, so that its own noise does not choose.
                ordered = averages[1:-1][np.argsort(points[:-2, 0] + points[2:, 0])]
                halves = np.array([half.mean(axis=0) for half in np.array_split(ordered, 2)])
                emissions = parts(wide := engine.split(stats, state[None]))[2]
                emissions[[state, -1]] = statistics(emissions[[state, -1], 0], halves)
                found.append((excess, wide))
    return [wide for _, wide in sorted(found, key=lambda pair: -pair[0])]


def _ladder(family: Family, data: Sequences, fewest: int) -> Iterator[tuple[int, HostArray]]:
    """Yield rising lengths, each with the `(blocks, f)` mean features of such blocks."""
    width = family.features(data.rows.select(np.zeros(1, dtype=int))).shape[1]
    length = _RUNG
    while data.steps > length * min(_MOST_BLOCKS, _MOST_VALUES / width):
        length *= _RUNG

    def on_block(block: HostArray) -> HostArray:
        return family.block_sums(block[: len(block) // length * length], length) / length

    if data.steps >= fewest * length:
        averages = data.rows.collect(on_block, max(CHUNK // _RUNG, length))
        while len(averages) >= fewest:
            yield length, averages
            count, length = len(averages) // _RUNG, length * _RUNG
            averages = averages[: count * _RUNG].reshape(count, _RUNG, width).mean(axis=1)


def _slow_coordinates(averages: HostArray, k: int, any_likeness: bool) -> tuple[HostArray, float]:
    """Return up to k - 1 coordinates in which neighbouring blocks are more alike than by chance.

    They are those of time-lagged ICA (Molgedey and Schuster, 1994). The number says by how many
    deviations the slowest exceeds chance.
    """
    count, centred = len(averages), averages - averages.mean(axis=0)
    centred = centred / (np.linalg.norm(centred, axis=0) + 1e-12)
    order = np.argsort(-np.vecdot(centred[1:].T, centred[:-1].T))
    centred = centred[:, order[: min(count // _BLOCKS_A_FEATURE, _MOST_FEATURES)]]
    variances, axes = np.linalg.eigh(centred.T @ centred)
    white = centred @ (axes[:, variances > 1e-9] / np.sqrt(variances[variances > 1e-9]))
    lagged = white[1:].T @ white[:-1]
    correlations, directions = np.linalg.eigh(0.5 * (lagged + lagged.T))
    # The edge of the semicircle that independent blocks give, and a deviation to spare.
    by_chance = (math.sqrt(2 * white.shape[1]) + 1) / math.sqrt(count)
    slow = np.flatnonzero(correlations > (0 if any_likeness else by_chance))[1 - k :]
    # In these units the noise is the same in every direction.
    points = white @ directions[:, slow] * np.sqrt(correlations[slow] / (1 - correlations[slow]))
    return points, float((correlations.max(initial=0) - by_chance) * math.sqrt(count))


def _slowed(stats: HostArray, times: int) -> HostArray:
    """Return the same chain, in steps that are so many times shorter."""
    first, moves, emissions = parts(stats)
    moves = (moves + (times - 1) * np.diag(moves.sum(axis=1))) / times
    return np.column_stack([first / times, moves, emissions])
