"""What mixtures and chains both do with an EM step: climb, race, and merge or split components."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from polyad.algebra.caching import cached_property
from polyad.algebra.namespace import HostArray
from polyad.distributions.base import Densities, Family
from polyad.latent.acceleration import Ascents, Climb
from polyad.latent.merging import collapse_penalty, has_spare, merge_groups
from polyad.runtime.blocks import Rows
from polyad.runtime.threads import serial_blas

CACHED_FEATURES = 2**21
"""The features of a block that fit the last cache. Longer blocks take up to half as long again."""


class Climber(ABC):
    """Accelerated EM from several starts at once. A state has a row for each component.

    Attributes
    ----------
    rows, count : Rows and float
        The prepared observations, and their total weight.
    """

    family: Family
    rows: Rows
    count: float

    @abstractmethod
    def step(self, states: HostArray) -> tuple[HostArray, HostArray]:
        """Return each start's next state, and its own mean log-likelihood."""

    @abstractmethod
    def seeds(
        self, state: HostArray, count: int, rng: np.random.Generator
    ) -> tuple[HostArray, HostArray]:
        """Return the features of rows at which to try new components, and those that hold them."""

    def emissions(self, states: HostArray) -> HostArray:
        """Return the columns that are the family's statistics."""
        return states

    def positive_columns(self, states: HostArray) -> int:
        """Return how many of the first columns cannot be negative."""
        return self.family.positive_columns(states.shape[-1])

    def regrouped(self, state: HostArray, groups: HostArray) -> HostArray:
        """Return a component for each row of `groups`, which says how much of each it takes."""
        return np.asarray(groups @ state)

    def merged(self, state: HostArray, k: int) -> HostArray:
        """Join the components that cost the least likelihood, until k are left."""
        return self.regrouped(state, merge_groups(self.family, self.emissions(state), k))

    def split(self, state: HostArray, owners: HostArray) -> HostArray:
        """Append a twin of each of the `owners`. Twins share their weight equally."""
        members = np.eye(len(state))[np.r_[: len(state), owners]]
        return self.regrouped(state, members / members.sum(axis=0))

    def seeded(self, state: HostArray, seeds: HostArray, owners: HostArray) -> HostArray:
        """Append components, each halfway between some `(m, f)` features and their owner."""
        wider = self.split(state, owners)
        twins = self.emissions(wider)[len(state) :]
        twins[:, 1:] = (twins[:, 1:] + twins[:, :1] * seeds) / 2
        return wider

    def has_spare(self, state: HostArray, apart: float = 0) -> bool:
        """Whether two components could be merged at little cost, as `merging.has_spare` says."""
        return has_spare(self.family, self.emissions(state), self.count, apart)

    def has_collapsed(self, state: HostArray) -> bool:
        """Whether a component has shrunk onto a few points or tied values."""
        return bool(self.family.collapsed(self.emissions(state)).any())

    def reader(self, densities: Densities, width: int) -> Callable[[slice, Any], Any]:
        """Return the map from a block to its features. Those of few, tall rows are kept."""
        rows = self.rows
        is_array = isinstance(rows.source, np.ndarray) and not rows.transforms
        is_small = is_array and width < rows.count < CACHED_FEATURES / width
        if not is_small or densities.slopes is None:
            return lambda _, block: densities.read(block)
        if (precision := densities.slopes.dtype) not in self._features:
            self._features[precision] = densities.read(rows.source)
        return lambda place, _: self._features[precision][place]

    @cached_property
    def _features(self) -> dict[Any, HostArray]:
        return {}

    def advanced(self, state: HostArray) -> tuple[HostArray, float]:
        """Take one step from one start."""
        following, scores = self.step(state[None])
        return following[0], float(scores[0])

    def climb(self, starts: HostArray, max_iter: int, tol: float) -> Climb:
        """Advance all starts, and keep their order. Collapse is charged to the scores."""
        ascents = Ascents.at(starts, self.positive_columns(starts), max_iter, tol)
        with serial_blas():  # its idle threads would spin against those of the passes
            result = ascents.finished(partial(self.move, ascents))
        penalty = collapse_penalty(self.family, self.emissions(result.states))
        return result._replace(scores=result.scores - penalty)

    def move(self, ascents: Ascents, active: HostArray) -> None:
        """Take one step or more from each of some starts."""
        ascents.stepped(self.step, active)

    def race(
        self,
        starts: HostArray,
        rounds: Sequence[tuple[int, int]],
        tol: float,
        slack: float = math.inf,
        target: float | None = None,
    ) -> Climb:
        """Climb in rounds of `(steps, survivors)`, and return all starts, the best first.

        A start also stops if its last pace would leave it over `slack` behind the leader. With a
        `target`, that is the leader, and the race ends once it is passed. `starts` is overwritten.
        """
        if len(starts) == len(rounds) == 1:
            return self.climb(starts, rounds[0][0], tol)
        states, scores = starts, np.full(len(starts), -np.inf)
        converged, active = np.zeros(len(starts), dtype=bool), np.arange(len(starts))
        taken, left = 0, sum(steps for steps, _ in rounds)
        for steps, survivors in rounds:
            result = self.climb(states[active], steps, tol)
            taken, left = taken + result.steps, left - steps
            pace = np.minimum(np.abs(result.scores - scores[active]) / steps, 1e100)
            states[active], scores[active], converged[active] = result[:3]
            leader = scores.max() if target is None else target
            has_hope = (result.scores + left * pace + slack >= leader) & (scores.max() <= leader)
            is_ahead = np.argsort(np.argsort(-result.scores, kind="stable")) < max(survivors, 1)
            if not len(active := active[has_hope & is_ahead & ~result.converged]):
                break
        order = np.argsort(-scores, kind="stable")
        return Climb(states[order], scores[order], converged[order], taken)


def distinct_optima(scores: HostArray, apart: float) -> list[int]:
    """Return a position for each optimum, from the best down. Their scores are so far `apart`."""
    kept: list[int] = []
    for start in np.argsort(-scores, kind="stable").tolist():
        if not kept or scores[kept[-1]] - scores[start] > apart:
            kept.append(start)
    return kept
