"""Hidden Markov models of vectors. The past, the present and the future are three views."""

import math
from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from polyad.algebra.namespace import HostArray
from polyad.data.sequences import Sequences
from polyad.distributions.base import Family, statistics
from polyad.latent.base import Effort, Fault, Fitted, Fitting, closest_pair
from polyad.latent.markov.baum_welch import BaumWelch, chain_statistics
from polyad.latent.markov.method import (
    ChainMethod,
    ChainSums,
    Extent,
    SequenceBatch,
    after_batch,
)
from polyad.latent.markov.model import Chain
from polyad.latent.markov.vector_search import search_chain
from polyad.latent.search import Search
from polyad.latent.spectral.batches import Framed, add_views, moment_of_views
from polyad.latent.spectral.decomposing import blended
from polyad.latent.spectral.symbols import simplex_regression
from polyad.latent.spectral.views import ViewMoment, estimate_views, view_moment
from polyad.runtime.blocks import Rows

_ROOM, _LONGEST_HALF_WINDOW = 1.3, 20
"""The past should have this many coordinates for each state, within this many steps."""
_START_STEPS, _START_STEPS_A_STATE = 2**18, 50
"""The most steps of a moment start, and the fewest for each state."""
_LARGEST_PRESENT = 1000
"""With more features of one step, a moment start costs more than the search that it would help."""
_EVEN_MOVES = 0.1
_ALIKE = 1e-3
"""Emissions that are closer than this, in deviations of their noise, are the same."""


@dataclass(frozen=True, eq=False)
class VectorChain(Chain):
    """A chain whose emission law has identifiable mixtures, and says which columns are `kept`."""

    @property
    def signatures(self) -> HostArray:
        return np.column_stack(
            [np.ones(len(self.transmat)), self.emission.coordinates(self.emission)]
        )

    @property
    def half_window(self) -> int:
        return _half_window(len(self.transmat), len(self.emission.kept))

    def theorem(self) -> str | None:
        if self.run < 2 and len(self.transmat) > 1:
            return None
        return (
            "the states' densities differ, so they are linearly independent (Teicher; Yakowitz and "
            "Spragins), and the distribution of two steps in a row fixes the chain"
        )

    def faults(self) -> Iterable[str]:
        signatures = self.signatures
        distance, pair = closest_pair(np.abs(signatures[:, None] - signatures).max(axis=2))
        if distance < _ALIKE:
            yield Fault(
                f"States {pair[0]} and {pair[1]} emit alike, so they may not be identified. Use "
                "fewer states.",
                pair,
            )
        yield from super().faults()


@dataclass(frozen=True, eq=False, kw_only=True)
class VectorsMethod(ChainMethod):
    """Its families have a `size` and `has_gaps`, and their features begin with the columns."""

    least_effort = Effort.ROUGH

    @abstractmethod
    def columns(self, data: Sequences, like: Any = None) -> Any:
        """Return what the family needs to know of the columns."""

    @abstractmethod
    def family_of(self, columns: Any, count: float, data: Sequences | None = None) -> Any:
        """Return the family for this many steps with these columns, and for their gaps if any."""

    @abstractmethod
    def plausible(self, family: Any, features: HostArray, rough: bool) -> HostArray:
        """Return `(k, f)` mean features that some components have, from noisy estimates."""

    def clustering(self, family: Family, excerpt: Sequences) -> tuple[Family, Rows]:
        """Return the family and the rows of the mixtures that start the search."""
        return family, excerpt.rows

    def family(self, data: Sequences, like: Any = None) -> Any:
        return self.family_of(self.columns(data, like), data.count, data)

    def estimate(self, family: Any, data: Sequences, k: int, run: Fitting, start: Any) -> HostArray:
        return self._estimate(family, self._moment(family, data, k), k, run, False, start)

    def search(self, family: Any, data: Sequences, k: int, run: Fitting) -> Search[BaumWelch]:
        starts, q = [], self._half_window(k, family.size)
        pays = (
            k < data.count / _START_STEPS_A_STATE and _view_sizes(family, q)[1] <= _LARGEST_PRESENT
        )
        if k > 1 and (self.window or pays):
            steps = data.excerpt(_START_STEPS)
            if steps.runs[2 * q + 1] > 1:
                starts.append(
                    self._estimate(family, self._moment(family, steps, k), k, run, True, None)
                )
            else:
                self.unused_window(run)
        return search_chain(family, data, k, starts, self.clustering, run, self.effort)

    def add_batch(
        self, sums: ChainSums | None, data: SequenceBatch, k: int, run: Fitting
    ) -> ChainSums:
        steps = data.data.loaded()
        steps = steps.after(sums.tail) if sums and data.continues else steps
        columns = sums.columns if sums else self.columns(steps)
        family, framed = self.family_of(columns, steps.count), sums.sums if sums else Framed()
        q = self._half_window(k, family.size)
        if sums is None:
            _require_window(steps, q)
        if steps.runs[2 * q + 1]:
            windows = replace(steps, rows=family.prepared(steps.rows)).windows(2 * q + 1)
            whole = steps.boundaries.whole(slice(0, windows.count), 2 * q + 1)
            chosen = windows.select(np.flatnonzero(whole))
            rows = Rows(chosen[~np.isnan(chosen).any(axis=(1, 2))]).map(
                lambda block: _views(family, block)
            )
            framed = add_views(framed, rows, _view_sizes(family, q), k)
        return after_batch(sums, steps, framed, 2 * q + 1, columns)

    def fit_sums(self, sums: ChainSums, k: int, run: Fitting) -> Fitted:
        count = sums.sums.sums[0].count
        family = self.family_of(sums.columns, count)
        moment = moment_of_views(
            sums.sums, _view_sizes(family, self._half_window(k, family.size)), k
        )
        stats = self._estimate(family, moment, k, run, False, None)
        return self.fitted(family, stats, 1, Extent(sums.lengths, sums.run, count), run)

    def faults(self, model: VectorChain) -> Iterable[str]:
        k, size = model.n_components, len(model.emission.kept)
        yield from model.faults()
        if not self.refine and k > self._half_window(k, size) * size + 1:
            yield f"The window is too short for moments to identify {k} states. Use a longer one."

    def _half_window(self, k: int, size: int) -> int:
        return self.window // 2 if self.window else _half_window(k, size)

    def _moment(self, family: Any, data: Sequences, k: int) -> ViewMoment:
        q, bounds = self._half_window(k, family.size), data.boundaries
        plain = replace(family, has_gaps=False)
        _require_window(data, q)

        def read(place: slice, block: HostArray) -> tuple[HostArray, HostArray]:
            whole = bounds.whole(place, 2 * q + 1)
            if family.has_gaps:
                whole, block = whole & ~np.isnan(block).any(axis=(1, 2)), np.nan_to_num(block)
            return _views(plain, block), whole.astype(float)

        return view_moment(data.windows(2 * q + 1), read, _view_sizes(plain, q), k)

    def _estimate(
        self, family: Any, moment: ViewMoment, k: int, run: Fitting, rough: bool, start: Any
    ) -> HostArray:
        plain, size, begin = replace(family, has_gaps=False), family.size, None
        if start is not None:
            features = plain.expected_features(start.emission)
            matrix, mass = start.transmat, start.shares
            powers = range(1, self._half_window(k, size) + 1)
            past, future = (
                np.hstack([np.linalg.matrix_power(moves, n) @ features[:, :size] for n in powers])
                for moves in (matrix.T * mass / mass[:, None], matrix)
            )
            begin = mass, [past, features, future]
        _, present, future = estimate_views(moment, k, run, rough, begin)[1]
        # One transition takes each state's means now, next, ... to its means next, after that, ...
        moves = simplex_regression(np.hstack([present[:, :size], future[:, :-size]]), future)
        features = self.plausible(plain, present, rough)
        if family.has_gaps:
            features = family.expected_features(
                plain.distribution(statistics(np.ones(k), features))
            )
        return chain_statistics(blended(moves, _EVEN_MOVES * rough), features)


def _half_window(k: int, size: int) -> int:
    return 1 if k <= size else min(math.ceil(_ROOM * k / size), _LONGEST_HALF_WINDOW)


def _view_sizes(family: Any, q: int) -> list[int]:
    return [q * family.size, family.features(np.zeros((1, family.size))).shape[1], q * family.size]


def _views(family: Family, windows: HostArray) -> HostArray:
    """Return the past, the present's features and the future, each from the nearest step."""
    count, q = len(windows), windows.shape[1] // 2
    past = windows[:, q - 1 :: -1].reshape(count, -1)
    future = windows[:, q + 1 :].reshape(count, -1)
    return np.hstack([past, family.features(windows[:, q]), future])


def _require_window(data: Sequences, q: int) -> None:
    if not data.runs[2 * q + 1]:
        raise ValueError(f"no sequence has {2 * q + 1} steps without a gap, which the moments need")
