"""Baum-Welch for any family of emissions.

A chain is held as `(..., k, 1 + k + 1 + f)` statistics for each step of the data: each state's
first steps, its transitions, and then the statistics of what it emits.
"""

import itertools
from typing import Any

import numpy as np

from polyad.algebra.namespace import HostArray
from polyad.data.sequences import CHUNK, Sequences
from polyad.data.table import Table
from polyad.distributions.base import Family, shares, statistics
from polyad.latent.climbing import Climber
from polyad.latent.markov import kernels
from polyad.latent.markov.smoothing import smooth
from polyad.latent.mixture.em import EM
from polyad.latent.quasi_newton import Point, maximize
from polyad.runtime.threads import map_threads, serial_blas

_LEAST_TRANSITION = 1e-14
"""Of a state's transitions, so that none is quite impossible."""
_CACHED_VALUES = 2**15
"""Chains take a step together while their posteriors hold no more values than this."""
_COSTLY_PASS, _FIRST_LOOK = 3e8, 5
"""From this many multiplications a pass on, a race keeps two starts after so many steps. With so
many states, random starts never catch up with those from moments or clusters."""

_REOPENED = 0.1
"""The share of the changes of state that a split adds, at random."""
_NUDGE = 1e-4
"""The share of a move of EM over which a derivative is taken."""
_OVERTAKING = [(3, 1)] + [(9, 1)] * 5
"""The rounds in which a chain may pass another."""


def parts(stats: HostArray) -> tuple[HostArray, HostArray, HostArray]:
    """Return the statistics of the first steps, of the transitions and of the emissions."""
    k = stats.shape[-2]
    return stats[..., 0], stats[..., 1 : 1 + k], stats[..., 1 + k :]


def chain_statistics(
    transitions: HostArray, features: HostArray, mass: HostArray | None = None
) -> HostArray:
    """Return the statistics of a chain whose states have these mean features, and this `mass`."""
    mass = (stationary(transitions) if mass is None else mass) + 1e-12
    return np.column_stack([0 * mass, mass[:, None] * transitions, statistics(mass, features)])


def regrouped(stats: HostArray, groups: HostArray) -> HostArray:
    """Return a state for each row of `groups`, which has the share of each that it takes."""
    starts, moves, emissions = parts(stats)
    return np.asarray(groups @ np.column_stack([starts, moves @ groups.T, emissions]))


def transition_matrix(stats: HostArray) -> HostArray:
    """Return the `(..., k, k)` transition probabilities."""
    moves = parts(stats)[1]
    counts = moves + _LEAST_TRANSITION * moves.sum(axis=-1, keepdims=True) + 1e-200
    return np.asarray(counts / counts.sum(axis=-1, keepdims=True))


def start_probabilities(stats: HostArray, steps: float) -> HostArray:
    """Return the first states' shares, with one more start drawn from the whole chain.

    Without it, a single sequence would give its first state a probability of 1.
    """
    first, _, emissions = parts(stats)
    starts = first * steps + shares(emissions)
    return np.asarray(starts / starts.sum(axis=-1, keepdims=True))


def stationary(transitions: HostArray) -> HostArray:
    """Return a stationary distribution of a transition matrix."""
    k = len(transitions)
    solution = np.linalg.solve((np.eye(k) - (1 - 1e-12) * transitions + 1).T, np.ones(k))
    return np.asarray(np.abs(solution) / np.abs(solution).sum())


class BaumWelch(Climber):
    """EM on prepared sequences. `unordered` is that of a mixture on the same steps."""

    def __init__(self, family: Family, data: Sequences) -> None:
        self.family, self.data, self.rows, self.count = family, data, data.rows, data.steps
        self.unordered = EM(family, Table(data.rows))

    def emissions(self, states: HostArray) -> HostArray:
        return parts(states)[2]

    def positive_columns(self, states: HostArray) -> int:
        return super().positive_columns(states) or 1 + int(states.shape[-2])

    def regrouped(self, state: HostArray, groups: HostArray) -> HostArray:
        return regrouped(state, groups)

    def split(self, state: HostArray, owners: HostArray) -> HostArray:
        """Twins lead to each other no more often than their owner was left.

        Every transition is opened again, since EM is slow to raise one from near zero.
        """
        wider, origins = super().split(state, owners), np.r_[: len(state), owners]
        moves, staying = parts(wider)[1], np.diag(transition_matrix(state))[origins]
        stays = moves * (origins == origins[:, None]) * staying[:, None]
        moves += np.diag(stays.sum(axis=1)) - stays
        mass = moves.sum(axis=1)
        moves += _REOPENED * (mass @ (1 - staying)) * np.outer(mass, mass)
        return wider

    def seeds(
        self, state: HostArray, count: int, rng: np.random.Generator
    ) -> tuple[HostArray, HostArray]:
        return self.unordered.seeds(self.emissions(state), count, rng)

    def maximize(self, stats: HostArray, max_iter: int, tol: float) -> tuple[HostArray, int, bool]:
        """Return a chain at its maximum, the number of passes, and whether it converged."""
        with serial_blas():
            state, steps, converged = maximize(self._at, self._powered(stats, 0.5), max_iter, tol)
        return self._powered(state, 2), steps, converged

    def affordable(self, rounds: list[tuple[int, int]], k: int) -> list[tuple[int, int]]:
        """Return the rounds of a race among chains of k states, or fewer if a pass is costly."""
        is_costly = self.count * k**2 > _COSTLY_PASS
        return [(_FIRST_LOOK, 2), (rounds[1][0], 2)] if is_costly else rounds

    def nats(self, stats: HostArray) -> float:
        """Return the total score of one chain."""
        return float(self.climb(stats[None], 1, 0).scores[0] * self.count)

    def overtaking(self, starts: HostArray, target: float) -> HostArray | None:
        """Race chains while there is hope of passing `target` nats. Return the one that has."""
        result = self.race(starts, _OVERTAKING, 0.1 / self.count, 0, target / self.count)
        return result.states[0] if result.scores[0] * self.count > target else None

    def step(self, states: HostArray) -> tuple[HostArray, HostArray]:
        together = max(_CACHED_VALUES // (self.rows.count * states.shape[1]), 1)
        groups = [states[i : i + together] for i in range(0, len(states), together)]
        found = map_threads(self._pass, groups) if self.rows.in_memory else map(self._pass, groups)
        following, scores = map(np.concatenate, [*zip(*found, strict=True)][:2])
        return following / self.count, scores / self.count

    def path(self, stats: HostArray) -> HostArray:
        """Return the likeliest states of steps that are in memory."""
        densities, steps = self.family.densities(parts(stats[None])[2]), self.rows.count
        logs = self.rows.collect(lambda x: densities.logs(densities.read(x))[0].T, CHUNK)
        index, first = np.arange(steps, dtype=np.int32), self.data.boundaries.first(slice(0, steps))
        start, path = np.log(start_probabilities(stats, steps)), np.empty(steps, np.int64)
        moves = np.log(transition_matrix(stats))
        kernels.viterbi(np.ascontiguousarray(logs), index, first, start, moves, path)
        return path

    def stretch_scores(self, stats: HostArray, length: int) -> HostArray:
        """Return a row for each stretch of steps: where it begins, and its mean log-likelihood."""

        def means(place: slice, block: HostArray, scores: HostArray) -> list[HostArray]:
            scores = scores + self.family.deviation(parts(stats)[2], block)
            begins = np.arange(0, len(block), length)
            sizes = np.diff(begins, append=len(block))
            return [
                np.column_stack([place.start + begins, np.add.reduceat(scores, begins) / sizes])
            ]

        return np.concatenate(self._pass(stats[None], means)[2])

    def _powered(self, states: HostArray, power: float) -> HostArray:
        """Raise the columns that cannot be negative. They are extrapolated as square roots."""
        count = self.positive_columns(states)
        return np.concatenate([states[..., :count] ** power, states[..., count:]], axis=-1)

    def _at(self, state: HostArray) -> Point:
        """Make a pass from one powered chain.

        In an exponential family, the gradient by the statistics is the rate at which the natural
        parameters change along the move of EM.
        """
        is_root = np.arange(state.shape[1]) < self.positive_columns(state)
        following, scores = self.step(self._powered(state, 2)[None])
        roots = self._powered(following[0], 0.5)
        move = np.where(is_root, np.copysign(roots, state), roots) - state
        stats = self._powered(np.stack([state, state + _NUDGE * move]), 2)
        slopes, intercepts = self.family.coefficients(parts(stats)[2])
        column = intercepts[..., None]
        natural = np.concatenate([0 * column, np.log(transition_matrix(stats)), column, slopes], -1)
        gradient = (natural[1] - natural[0]) / _NUDGE * np.where(is_root, 2 * state, 1)
        return Point(state, float(scores[0]), move, gradient)

    def _pass(self, stats: HostArray, watch: Any = None) -> tuple[HostArray, HostArray, Any]:
        """Return the sums, the scores, and what `watch` makes of the steps' log-likelihoods."""
        emissions, bounds = parts(stats)[2], self.data.boundaries
        densities, matrices = self.family.densities(emissions), transition_matrix(stats)
        starts, resumes = start_probabilities(stats, self.count), shares(emissions)
        read = self.reader(densities, emissions.shape[-1])

        def on_block(place: slice, block: HostArray) -> tuple[Any, ...]:
            features, first = read(place, block), bounds.first(place)
            found = densities.likelihoods(features)
            chains = zip(found.tables, starts, resumes, matrices, strict=True)
            smoothed = [smooth(table, found.index, first, *own) for table, *own in chains]
            posteriors, counts, edges, scales = map(np.array, zip(*smoothed, strict=True))
            logs = np.log(scales) + found.offsets
            sums = [edges[:, 2, :, None], counts, densities.sums(features, posteriors.mT)]
            ends = first[0], edges[:, 0] / resumes, edges[:, 1]
            seen = watch and watch(place, block, logs[0])
            return np.concatenate(sums, axis=-1), logs.sum(axis=1), [ends], seen

        sums, scores, ends, seen = self.rows.total_by_place(on_block, CHUNK)
        # Blocks run side by side, each from the states' shares. Here they are joined again.
        for (_, _, last), (begins, evidence, _) in itertools.pairwise(ends):
            if not begins:
                joint = last[..., None] * matrices * evidence[:, None]
                total = joint.sum(axis=(1, 2))
                parts(sums)[1][...] += joint / total[:, None, None]
                scores += np.log(total)
        return sums, scores, seen
