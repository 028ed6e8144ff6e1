"""Counts that are independent Poisson draws, one for each column."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import gammaln, xlogy

from polyad.algebra.namespace import Array, HostArray
from polyad.distributions.base import Distribution, Family, per_observed

_LEAST_RATE = 1e-10
"""A rate of 0 would make one count in new data impossible."""
_LEAST_TESTED = 0.1
"""Under this rate, the counts are too rare for their variance to be checked."""


@dataclass(frozen=True, eq=False)
class Poissons(Distribution):
    """`(k, d)` rates."""

    rates: HostArray

    @property
    def means(self) -> HostArray:
        """The rates."""
        return self.rates

    @property
    def kept(self) -> HostArray:
        """The positions of all columns, since a silent one has a rate of zero."""
        return np.arange(self.rates.shape[1])

    @property
    def n_parameters(self) -> int:
        return self.rates.size

    def parameters(self) -> dict[str, Any]:
        return {"lambdas": self.rates}

    def log_densities(self, block: HostArray) -> HostArray:
        counts = np.nan_to_num(block.astype(float))
        logs = counts @ np.log(np.where(self.rates > 0, self.rates, 1)).T
        if not self.rates.all():
            logs[counts @ (self.rates == 0).T > 0] = -np.inf
        logs -= (block == block) @ self.rates.T
        return np.asarray(logs - gammaln(counts + 1).sum(axis=1, keepdims=True))

    def residuals(self, block: HostArray, labels: HostArray) -> HostArray:
        rates = self.rates[labels]
        return np.where(
            rates > _LEAST_TESTED, (block - rates) / np.sqrt(rates + _LEAST_RATE), np.nan
        )

    def sample(self, labels: HostArray, rng: np.random.Generator) -> HostArray:
        return rng.poisson(self.rates[labels])

    def coordinates(self, other: Self) -> HostArray:
        return 2 * np.sqrt(other.rates)  # the root of a count has a variance of a quarter


@dataclass(frozen=True, eq=False)
class PoissonFamily(Family):
    """The features are the counts, and with gaps the flags of the observed ones."""

    size: int
    has_gaps: bool

    positive = True

    def features(self, block: HostArray) -> HostArray:
        if not self.has_gaps:
            return block.astype(float, copy=False)
        return np.hstack([np.nan_to_num(block), block == block], dtype=float)

    def rates(self, stats: HostArray) -> HostArray:
        """Return the `(..., k, d)` rates."""
        return np.maximum(per_observed(stats, self.size, self.has_gaps), _LEAST_RATE)

    def coefficients(self, stats: Array) -> tuple[Array, Array]:
        rates = self.rates(stats)
        if self.has_gaps:
            return np.concatenate([np.log(rates), -rates], axis=-1), 0 * rates[..., 0]
        return np.log(rates), -rates.sum(axis=-1)

    def deviation(self, stats: HostArray, block: HostArray) -> HostArray:
        """Minus the log-density at rates that equal the counts, to the order of Stirling's rule."""
        counts = np.nan_to_num(block)
        return np.asarray((counts - xlogy(counts, counts)).sum(axis=1))

    def distribution(self, stats: HostArray) -> Poissons:
        return Poissons(self.rates(stats))

    def expected_features(self, distribution: Poissons) -> HostArray:
        return self.features(distribution.rates)


def require_counts(place: slice, block: HostArray) -> int:
    """Refuse a block with a value that is neither a count nor a gap. Return its length."""
    if (wrong := (block < 0) | (np.round(block) - block != 0) & (block == block)).any():
        row, column = np.argwhere(wrong)[0]
        raise ValueError(
            f"{'Negative values in data: ' * bool(block.min() < 0)}X must hold counts, but step "
            f"{place.start + row} has {block[row, column]:g} in column {column}"
        )
    return len(block)
