"""Baum-Welch for any family of emissions.

A chain is held as `(..., k, 1 + k + 1 + f)` statistics for each step of the data: each state's
first steps, its transitions, and then the statistics of what it emits.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from polyad.algebra.namespace import HostArray
from polyad.data.sequences import CHUNK, Sequences
from polyad.distributions.base import Family, shares, statistics
from polyad.latent.acceleration import Climb, climb, race
from polyad.latent.markov import kernels
from polyad.latent.merging import collapse_penalty
from polyad.latent.quasi_newton import Point, maximize
from polyad.runtime.threads import map_threads, serial_blas

_LEAST_TRANSITION = 1e-14
"""Of a state's transitions, so that none is quite impossible."""
_CACHED_VALUES = 2**15
"""Chains take a step together while their posteriors hold no more values than this."""
_COSTLY_PASS, _FIRST_LOOK = 3e8, 5
"""From this many multiplications a pass on, a race keeps two starts after so many steps. With so
many states, random starts never catch up with those from moments or clusters."""
_NUDGE = 1e-4
"""The share of a move of EM over which a derivative is taken."""
_ROUND, _HOPE = 9, 5
"""A chain is given up if so many more rounds, each of which gains like its last, would not do."""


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


def reordered(stats: HostArray, order: HostArray) -> HostArray:
    """Return the states that `order` lists."""
    starts, moves, emissions = parts(stats)
    return np.column_stack([starts[order], moves[np.ix_(order, order)], emissions[order]])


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


class BaumWelch:
    """Accelerated EM on prepared sequences, from several starts at once."""

    def __init__(self, family: Family, data: Sequences) -> None:
        self.family, self.data = family, data

    def climb(self, starts: HostArray, max_iter: int, tol: float) -> Climb:
        """Advance all starts, and keep their order. Collapse is charged to the scores."""

        def step(states: HostArray) -> tuple[HostArray, HostArray]:
            following, scores = self.step(self._powered(states, 2))
            return self._powered(following, 0.5), scores

        with serial_blas():
            result = climb(step, self._powered(starts, 0.5), max_iter, tol)
        stats = self._powered(result.states, 2)
        penalty = collapse_penalty(self.family, parts(stats)[2])
        return result._replace(states=stats, scores=result.scores - penalty)

    def maximize(self, stats: HostArray, max_iter: int, tol: float) -> tuple[HostArray, int, bool]:
        """Return a chain at its maximum, the number of passes, and whether it converged."""
        with serial_blas():
            state, steps, converged = maximize(self._at, self._powered(stats, 0.5), max_iter, tol)
        return self._powered(state, 2), steps, converged

    def race(self, starts: HostArray, rounds: Sequence[tuple[int, int]], tol: float) -> Climb:
        """Climb in rounds of `(steps, survivors)`, and return the best starts first."""
        if self.data.steps * starts.shape[1] ** 2 > _COSTLY_PASS:
            rounds = [(min(rounds[0][0], _FIRST_LOOK), 2), *((n, 2) for n, _ in rounds[1:2])]
        return race(lambda stats, steps: self.climb(stats, steps, tol), starts, rounds)

    def nats(self, stats: HostArray) -> float:
        """Return the total score of one chain."""
        return float(self.climb(stats[None], 1, 0).scores[0] * self.data.steps)

    def overtaking(self, stats: HostArray, target: float) -> HostArray | None:
        """Climb while there is hope of passing `target` nats, and return the chain that has."""
        steps, score = self.data.steps, self.nats(stats)
        while score < target:
            result = self.climb(stats[None], _ROUND, 0)
            gain, score = result.scores[0] * steps - score, result.scores[0] * steps
            if not score + _HOPE * gain > target:
                return None
            stats = result.states[0]
        return stats

    def step(self, stats: HostArray) -> tuple[HostArray, HostArray]:
        """Return each start's next statistics, and its own mean log-likelihood of a step."""
        together = max(_CACHED_VALUES // (self.data.steps * stats.shape[1]), 1)
        groups = [stats[i : i + together] for i in range(0, len(stats), together)]
        found = (
            map_threads(self._pass, groups) if self.data.rows.in_memory else map(self._pass, groups)
        )
        following, scores = map(np.concatenate, zip(*found, strict=True))
        return following / self.data.steps, scores / self.data.steps

    def path(self, stats: HostArray) -> HostArray:
        """Return the likeliest states of steps that are in memory."""
        densities, steps = self.family.densities(parts(stats[None])[2]), self.data.steps
        logs = self.data.rows.collect(lambda x: densities.logs(densities.read(x))[0].T, CHUNK)
        index, first = np.arange(steps, dtype=np.int32), self.data.boundaries.first(slice(0, steps))
        start, path = np.log(start_probabilities(stats, steps)), np.empty(steps, np.int64)
        moves = np.log(transition_matrix(stats))
        kernels.viterbi(np.ascontiguousarray(logs), index, first, start, moves, path)
        return path

    def stretch_scores(self, stats: HostArray, length: int) -> HostArray:
        """Return a row for each stretch of steps: where it begins, and its mean log-likelihood."""
        family, emissions, bounds = self.family, parts(stats)[2], self.data.boundaries
        densities, matrix = family.densities(emissions[None]), transition_matrix(stats)
        start, resume = start_probabilities(stats, self.data.steps), shares(emissions)

        def on_block(place: slice, block: HostArray) -> list[HostArray]:
            found, scales = densities.likelihoods(densities.read(block)), np.empty(len(block))
            unkept = np.empty((0, len(start)))
            kernels.forward(
                found.tables[0],
                found.index,
                bounds.first(place),
                start,
                resume,
                matrix,
                unkept,
                scales,
            )
            scores = np.log(scales) + family.deviation(emissions, block)
            scores += 0 if found.offsets is None else found.offsets[0]
            begins = np.arange(0, len(block), length)
            return [
                np.column_stack(
                    [
                        place.start + begins,
                        np.add.reduceat(scores, begins) / np.diff(begins, append=len(block)),
                    ]
                )
            ]

        return np.concatenate(self.data.rows.total_by_place(on_block, CHUNK))

    def _at(self, state: HostArray) -> Point:
        """Make a pass from one powered chain.

        In an exponential family, the gradient by the statistics is the rate at which the natural
        parameters change along the move of EM.
        """
        is_root = self.family.positive | (np.arange(state.shape[1]) <= len(state))
        following, scores = self.step(self._powered(state, 2)[None])
        roots = self._powered(following[0], 0.5)
        move = np.where(is_root, np.copysign(roots, state), roots) - state
        stats = self._powered(np.stack([state, state + _NUDGE * move]), 2)
        slopes, intercepts = self.family.coefficients(parts(stats)[2])
        column = intercepts[..., None]
        natural = np.concatenate([0 * column, np.log(transition_matrix(stats)), column, slopes], -1)
        gradient = (natural[1] - natural[0]) / _NUDGE * np.where(is_root, 2 * state, 1)
        return Point(state, float(scores[0]), move, gradient)

    def _powered(self, stats: HostArray, power: float) -> HostArray:
        """Raise the statistics that cannot be negative. They are extrapolated as square roots."""
        if self.family.positive:
            return stats**power
        k = stats.shape[-2]
        return np.concatenate([stats[..., : 1 + k] ** power, stats[..., 1 + k :]], axis=-1)

    def _pass(self, stats: HostArray) -> tuple[HostArray, HostArray]:
        emissions, bounds = parts(stats)[2], self.data.boundaries
        densities, matrices = self.family.densities(emissions), transition_matrix(stats)
        starts, resumes = start_probabilities(stats, self.data.steps), shares(emissions)

        def on_block(place: slice, block: HostArray) -> tuple[Any, ...]:
            features, first = densities.read(block), bounds.first(place)
            found = densities.likelihoods(features)
            filtered, posteriors, ahead = np.empty((3, len(starts), len(block), starts.shape[1]))
            scores = kernels.smooth(
                found.tables,
                found.index,
                first,
                starts,
                resumes,
                matrices,
                filtered,
                posteriors,
                ahead,
            )
            scores += 0 if found.offsets is None else found.offsets.sum(axis=1)
            begun, moves = posteriors[:, first].sum(axis=1), matrices * (filtered.mT @ ahead)
            sums = [begun[..., None], moves, densities.sums(features, posteriors.mT)]
            ends = first[0], posteriors[:, 0] / resumes, filtered[:, -1].copy()
            return np.concatenate(sums, axis=-1), scores, [ends]

        sums, scores, ends = self.data.rows.total_by_place(on_block, CHUNK)
        # Blocks run side by side, each from the states' shares. Here they are joined again.
        for (_, _, last), (begins, evidence, _) in itertools.pairwise(ends):
            if not begins:
                joint = last[..., None] * matrices * evidence[:, None]
                total = joint.sum(axis=(1, 2))
                parts(sums)[1][...] += joint / total[:, None, None]
                scores += np.log(total)
        return sums, scores
