"""Draws from finite sets: answers to several items, or one symbol a step."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from polyad.algebra.namespace import Array, HostArray
from polyad.data.answers import codes_of, one_hot
from polyad.distributions.base import Densities, Distribution, Family, Likelihoods, kept_if_small
from polyad.moments.sums import column_slices
from polyad.runtime.blocks import Rows

PSEUDOCOUNT = 1e-12
"""Added to each count, as a share of its component's, so that no probability is quite zero."""
EMPTY = 1e-200
"""The same for a component without any count."""


@dataclass(frozen=True, eq=False)
class Items(Distribution):
    """Independent items, each with `(k, levels)` probabilities. A block is `(n, items)` codes."""

    probabilities: list[HostArray]

    @property
    def levels(self) -> list[int]:
        """Each item's number of categories."""
        return [table.shape[1] for table in self.probabilities]

    @property
    def chances(self) -> HostArray:
        """The items' probabilities side by side."""
        return np.hstack(self.probabilities)

    @property
    def n_parameters(self) -> int:
        return len(self.chances) * (sum(self.levels) - len(self.levels))

    def parameters(self) -> dict[str, Any]:
        return {"probabilities": self.probabilities}

    def log_densities(self, block: HostArray) -> HostArray:
        logs = np.log(np.maximum(self.chances, EMPTY))
        return np.asarray(one_hot(codes_of(block, len(self.levels)), self.levels) @ logs.T)

    def sample(self, labels: HostArray, rng: np.random.Generator) -> HostArray:
        return np.column_stack([draw_categories(labels, p, rng) for p in self.probabilities])

    def coordinates(self, other: Self) -> HostArray:
        return other.chances


@dataclass(frozen=True, eq=False)
class ItemsFamily(Family):
    """The features are the indicators of the answers."""

    levels: Sequence[int]

    positive = True

    def prepared(self, rows: Rows) -> Rows:
        return kept_if_small(rows.map(self._indicators), sum(self.levels))

    def _indicators(self, block: HostArray) -> HostArray:
        return one_hot(codes_of(block, len(self.levels)), self.levels)

    def probabilities(self, stats: HostArray) -> HostArray:
        """Return the items' probabilities side by side, each among those who answered it."""
        counts = stats[..., 1:] + PSEUDOCOUNT * stats[..., :1] + EMPTY
        if not self.levels:
            return np.asarray(counts)
        totals = np.add.reduceat(counts, np.cumsum([0, *self.levels[:-1]]), axis=-1)
        return np.asarray(counts / np.repeat(totals, self.levels, axis=-1))

    def coefficients(self, stats: Array) -> tuple[Array, Array]:
        return np.log(self.probabilities(stats)), np.zeros(stats.shape[:-1])

    def distribution(self, stats: HostArray) -> Items:
        joined = self.probabilities(stats)
        return Items([joined[:, item] for item in column_slices(self.levels)])

    def expected_features(self, distribution: Items) -> HostArray:
        return distribution.chances


@dataclass(frozen=True, eq=False)
class Symbols(Distribution):
    """`(k, m)` probabilities of m `symbols`. A block is `(n,)` codes; a gap favours no state."""

    probabilities: HostArray
    symbols: HostArray

    @property
    def means(self) -> HostArray:
        """Those of the symbols' indicators."""
        return self.probabilities

    @property
    def n_parameters(self) -> int:
        return self.probabilities.size - len(self.probabilities)

    def parameters(self) -> dict[str, Any]:
        return {"emissionprob": self.probabilities}

    def log_densities(self, block: HostArray) -> HostArray:
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(_with_gap(self.probabilities))[block])

    def sample(self, labels: HostArray, rng: np.random.Generator) -> HostArray:
        return draw_categories(labels, self.probabilities, rng)

    def coordinates(self, other: Self) -> HostArray:
        return np.sqrt(other.probabilities)


@dataclass(frozen=True, eq=False)
class SymbolsFamily(Family):
    """One item, whose indicators are never formed in a pass, since it may have many symbols."""

    symbols: HostArray

    positive = True

    @property
    def size(self) -> int:
        """The number of symbols."""
        return len(self.symbols)

    def features(self, block: HostArray) -> HostArray:
        return one_hot(block[:, None], [self.size])

    def block_sums(self, block: HostArray, length: int) -> HostArray:
        count, codes = len(block) // length, self.size + 1  # a gap has the code -1
        keys = np.arange(len(block)) // length * codes + block + 1
        return np.bincount(keys, minlength=count * codes).reshape(count, codes)[:, 1:]

    def probabilities(self, stats: HostArray) -> HostArray:
        """Return the `(..., k, symbols)` probabilities."""
        counts = stats[..., 1:] + PSEUDOCOUNT / self.size * stats[..., :1] + EMPTY
        return np.asarray(counts / counts.sum(axis=-1, keepdims=True))

    def coefficients(self, stats: Array) -> tuple[Array, Array]:
        return np.log(self.probabilities(stats)), np.zeros(stats.shape[:-1])

    def densities(self, stats: Array, offsets: Array = 0.0, rough: bool = False) -> Densities:
        return _LookUp(self, _with_gap(self.probabilities(stats)), 0 * stats[..., 0] + offsets)

    def distribution(self, stats: HostArray) -> Symbols:
        return Symbols(self.probabilities(stats), self.symbols)

    def expected_features(self, distribution: Symbols) -> HostArray:
        return distribution.probabilities


@dataclass(frozen=True)
class _LookUp(Densities):
    """An E-step on codes. `slopes` holds the `(chains, symbols + 1, k)` probabilities."""

    def read(self, block: HostArray) -> HostArray:
        return block

    def logs(self, features: HostArray) -> HostArray:
        return np.asarray(np.log(self.slopes)[..., features, :].mT + self.intercepts[..., None])

    def likelihoods(self, features: HostArray) -> Likelihoods:
        return Likelihoods(self.slopes, features)

    def sums(self, features: HostArray, posteriors: HostArray) -> HostArray:
        """The `posteriors` are already summed by code, as the chain's recursions leave them."""
        return np.concatenate([posteriors.sum(axis=-1, keepdims=True), posteriors[..., :-1]], -1)


def _with_gap(probabilities: HostArray) -> HostArray:
    """Return `(..., symbols + 1, k)` probabilities, ending with the 1 that the code -1 looks up."""
    *chains, k, symbols = probabilities.shape
    table = np.ones((*chains, symbols + 1, k))
    table[..., :-1, :] = probabilities.mT
    return table


def draw_categories(labels: HostArray, table: HostArray, rng: np.random.Generator) -> HostArray:
    """Return one draw from the row of `table` that each label names."""
    codes = np.empty(len(labels), dtype=np.int32)
    for label, chances in enumerate(table):
        chosen = labels == label
        codes[chosen] = rng.choice(len(chances), np.count_nonzero(chosen), p=chances)
    return codes
