"""Samples that are sums of k fixed directions, with independent coefficients."""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from polyad.algebra.cp import CP
from polyad.algebra.monomials import monomial_count
from polyad.algebra.namespace import HostArray
from polyad.data.columns import whitening
from polyad.data.samples import Samples
from polyad.latent.base import Fault, Model
from polyad.runtime.blocks import Rows
from polyad.runtime.summaries import name_components

_REPLICATE_ROWS, _REPLICATE_ROWS_A_SOURCE = 30_000, 1000
"""A fourth cumulant needs this many rows for its error to fall as one over their root."""


@dataclass(frozen=True, eq=False)
class Sources(Model):
    """Unit `(d, k)` directions, each source's variance and excess kurtosis, and round noise.

    Attributes
    ----------
    kept : array
        The columns that were used.
    dimension : int
        That of the space in which the cumulant was decomposed.
    significance : array of shape (k,)
        Each source's weight in the cumulant, over the largest that noise would give.
    """

    mixing: HostArray
    variances: HostArray
    kurtosis: HostArray
    noise: float
    mean: HostArray
    kept: HostArray
    dimension: int
    significance: HostArray

    has_likelihood = False
    widest = 0.45  # a cosine of 0.9

    @abstractmethod
    def draw_sources(self, count: int, rng: np.random.Generator) -> HostArray:
        """Return `(count, k)` coefficients."""

    @abstractmethod
    def transform(self, rows: Rows) -> Any:
        """Return the `(n, k)` coefficients of some rows."""

    @property
    def shares(self) -> HostArray:
        return np.asarray(self.variances / self.variances.sum())

    @property
    def sizes(self) -> HostArray:
        return np.full(len(self.variances), self.count)  # every sample holds every source

    @property
    def strengths(self) -> HostArray:
        return np.asarray(np.log1p(self.significance))  # a kurtosis of heavy tails is not steady

    @property
    def rests_on_cumulant(self) -> bool:
        """Whether nothing but the cumulant identifies the directions."""
        return True

    @property
    def replicate_size(self) -> int:
        return max(_REPLICATE_ROWS, _REPLICATE_ROWS_A_SOURCE * len(self.variances))

    def parameters(self) -> dict[str, Any]:
        return {
            "kurtosis": self.kurtosis,
            "variances": self.variances,
            "noise_variance": self.noise,
            "mean": self.mean,
        }

    def matched(self, other: Self) -> dict[str, Any]:
        order = linear_sum_assignment(self.distances(other))[1]
        signs = np.sign(np.vecdot(self.coordinates(self), self.coordinates(other)[order]))
        mixing = other.mixing[:, order] * signs
        moved = replace(
            other, mixing=mixing, variances=other.variances[order], kurtosis=other.kurtosis[order]
        )
        return {name: value for name, value in moved.parameters().items() if name != "activity"}

    def coordinates(self, other: Self) -> HostArray:
        white = other.mixing[self.kept].T @ self._whitening
        return np.asarray(white / (np.linalg.norm(white, axis=1, keepdims=True) + 1e-300))

    def distances(self, other: Self) -> HostArray:
        own, others = self.coordinates(self), self.coordinates(other)
        return np.asarray(np.minimum(cdist(own, others), cdist(own, -others)))

    def congruences(self, other: Self, data: Samples) -> HostArray:
        return np.asarray(np.abs(self.coordinates(self) @ self.coordinates(other).T))

    def sample(self, count: int, rng: np.random.Generator) -> tuple[HostArray, HostArray]:
        """Return `(count, d)` samples and their `(count, k)` coefficients."""
        sources = self.draw_sources(count, rng)
        X = sources @ self.mixing.T + self.mean
        X[:, self.kept] += np.sqrt(self.noise) * rng.standard_normal((count, len(self.kept)))
        return X, sources

    def simulate(self, count: int, rng: np.random.Generator) -> Samples:
        return Samples(Rows(self.sample(count, rng)[0]))

    def moment(self) -> CP:
        return CP(
            self.kurtosis * self.variances**2, [self._whitening.T @ self.mixing[self.kept]] * 4
        )

    def faults(self) -> Iterable[str]:
        k, size = len(self.variances), self.dimension
        if self.rests_on_cumulant and k * size > monomial_count(size, 4):
            yield (
                f"The cumulant of {size} columns cannot identify {k} components. Use at most "
                f"{monomial_count(size, 4) // size}, or more columns."
            )
        weak = np.flatnonzero(self.significance < 1).tolist()
        # Whitening fixes the last direction of a square mixture.
        if self.rests_on_cumulant and len(weak) > (1 < k <= size):
            yield Fault(
                f"The sources of {name_components(weak)} cannot be told from Gaussian ones, so "
                "they cannot be identified. Use fewer components, or more samples.",
                weak,
            )

    @property
    def _whitening(self) -> HostArray:
        directions = self.mixing[self.kept]
        return whitening((directions * self.variances) @ directions.T)[0]
