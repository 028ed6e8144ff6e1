"""The two forms of an emission law.

A `Distribution` holds the parameters of k components in the data's own units. It is what a fitted
model keeps. A `Family` is the same law as EM sees it: in standardised coordinates, with each
component held as its expected sufficient statistics. These `(k, 1 + f)` numbers are a component's
weight, and then its weight times its mean features, so merging two components is adding two rows.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from polyad.algebra.namespace import Array, HostArray, cast, like, namespace, to_host
from polyad.distributions.collapse import Ties
from polyad.runtime.blocks import Rows

TINY = 1e-30
"""Added to a mass before dividing by it. It is still a normal number in float32."""

_KEPT_VALUES = 2e7

SINGLE_PRECISION_LIMIT = 2e3
"""Larger coefficients cancel in a log-density, and would leave float32 under three digits of it."""


class Distribution(ABC):
    """The emission laws of k components."""

    @property
    @abstractmethod
    def n_parameters(self) -> int:
        """The number of free parameters."""

    @abstractmethod
    def parameters(self) -> dict[str, Any]:
        """Return the estimated arrays by name."""

    @property
    def shared(self) -> tuple[str, ...]:
        """The names of the parameters that do not have a row for each component."""
        return ()

    def in_order(self, order: HostArray) -> dict[str, Any]:
        """Return the other parameters, with the components in another order."""
        return {
            name: [part[order] for part in value] if isinstance(value, list) else value[order]
            for name, value in self.parameters().items()
            if name not in self.shared
        }

    @abstractmethod
    def log_densities(self, block: Any) -> Array:
        """Return the `(n, k)` log-densities of a block of observations. Gaps are integrated out."""

    @abstractmethod
    def sample(self, labels: HostArray, rng: np.random.Generator) -> Any:
        """Return one observation from each of the given components."""

    @abstractmethod
    def coordinates(self, other: Self) -> HostArray:
        """Return a row for each component of `other`, on the scale of this law's own noise.

        Distances between such rows say how different two components are.
        """

    def residuals(self, block: HostArray, labels: HostArray) -> HostArray:
        """Return each row's departures from its component, which have unit variance under it."""
        raise NotImplementedError


@dataclass(frozen=True)
class Likelihoods:
    """For chain c, step t has the densities `tables[c, index[t]] * exp(offsets[c, t])`."""

    tables: HostArray
    index: HostArray
    offsets: HostArray | float = 0.0

    FLOOR: ClassVar[float] = -200.0
    """The least relative log-density, so that products with transitions stay normal numbers. It is
    far below the cost of a fit's least likely detour through another state, so it moves nothing."""

    @classmethod
    def of(cls, logs: HostArray) -> "Likelihoods":
        """Exponentiate `(chains, k, n)` log-densities, which are overwritten."""
        top = logs.max(axis=1)
        logs -= top[:, None]
        np.exp(np.maximum(logs, cls.FLOOR, out=logs), out=logs)
        return cls(logs.mT, np.arange(logs.shape[2], dtype=np.int32), top)


class Family(ABC):
    """An exponential family: each log-density is linear in some features of an observation.

    Statistics may have leading axes, for several starts at once.
    """

    positive: ClassVar[bool] = False
    """Whether no statistic can be negative. They are then best extrapolated as square roots."""

    expands: ClassVar[bool] = False
    """Whether a row has far more features than columns, so that blocks should be short."""

    ties: Ties | None = None
    """The data's tied values, if a component could shrink onto some."""

    def positive_columns(self, width: int) -> int:
        """Return how many of the first of `width` statistics cannot be negative."""
        return width if self.positive else 0

    def prepared(self, rows: Rows) -> Rows:
        """Return observations in the working coordinates, in which the other methods take them."""
        return rows

    def features(self, block: Any) -> Any:
        """Return a block's `(n, f)` features, dense or sparse."""
        return block

    def block_sums(self, block: HostArray, length: int) -> HostArray:
        """Return the `(n / length, f)` sums of the features of every `length` rows in turn."""
        features = self.features(block)
        return np.asarray(features.reshape(-1, length, features.shape[1]).sum(axis=1))

    def sums(self, block: Any, counts: HostArray) -> HostArray:
        """Return the `(k, 1 + f)` statistics of rows that count `(k, n)` times."""
        return np.column_stack([counts.sum(axis=1), (self.features(block).T @ counts.T).T])

    def locations(self, block: Any) -> Any:
        """Return the coordinates of prepared rows in which nearness to a mean is measured."""
        return block

    @abstractmethod
    def coefficients(self, stats: HostArray) -> tuple[HostArray, HostArray]:
        """Return the `(..., k, f)` slopes and `(..., k)` intercepts of the log-densities.

        A term that is the same for all parameters may be left out.
        """

    @abstractmethod
    def distribution(self, stats: HostArray) -> Distribution:
        """Return the parameters of greatest likelihood for `(k, 1 + f)` statistics."""

    @abstractmethod
    def expected_features(self, distribution: Any) -> HostArray:
        """Return the `(k, f)` mean features of given components. This undoes `distribution`."""

    def densities(self, stats: HostArray, offsets: Any = 0.0, rough: bool = False) -> "Densities":
        """Prepare an E-step, with `offsets` added to the log-densities.

        A `rough` one is in single precision where that is safe, which is twice as fast.
        """
        slopes, intercepts = self.coefficients(stats)
        intercepts = intercepts + offsets
        if rough and max(np.abs(slopes).max(), np.abs(intercepts).max()) < SINGLE_PRECISION_LIMIT:
            slopes, intercepts = slopes.astype(np.float32), intercepts.astype(np.float32)
        return Densities(self, slopes, intercepts)

    def deviation(self, stats: HostArray, block: Any) -> Any:
        """Return what `coefficients` leaves out of each row's log-density, less a constant."""
        return 0.0

    def collapsed(self, stats: HostArray) -> HostArray:
        """Flag the `(..., k)` components that have shrunk onto a few points or tied values."""
        return np.zeros(stats.shape[:-1], dtype=bool)

    def on(self, rows: Rows, weights: HostArray | None) -> Self:
        """Return the family for a subsample of the prepared rows, if it depends on them."""
        return self


@dataclass(frozen=True)
class Densities:
    """The work of an E-step on a block: one matrix product each way, on the block's device."""

    family: Family
    slopes: Any
    intercepts: HostArray

    def read(self, block: Any) -> Any:
        """Return a block in the form that the other methods take."""
        features, dtype = self.family.features(block), self.slopes.dtype
        if is_sparse(features):
            return features.astype(dtype, copy=False)
        return cast(features, getattr(namespace(features), dtype.name))

    def logs(self, features: Any) -> Array:
        """Return the `(..., k, n)` log-densities."""
        flat = self.slopes.reshape(-1, self.slopes.shape[-1])
        if is_sparse(features):
            logs = np.ascontiguousarray((features @ flat.T).T)
        else:
            logs = like(flat, features) @ features.T
        logs = namespace(logs).reshape(logs, (*self.intercepts.shape, -1))
        logs += like(self.intercepts[..., None], logs)
        return logs

    def likelihoods(self, features: Any) -> Likelihoods:
        """Return the densities in the form that the chain's recursions take."""
        return Likelihoods.of(self.logs(features))

    def sums(self, features: Any, posteriors: Array) -> HostArray:
        """Return the `(..., k, 1 + f)` float64 statistics under `(..., k, n)` posteriors."""
        xp = namespace(posteriors)
        flat = xp.reshape(posteriors, (-1, posteriors.shape[-1]))
        sums = (features.T @ flat.T).T if is_sparse(features) else flat @ features
        mass = flat @ xp.ones_like(flat[:1, :]).T  # a sum is slow where the rows interleave
        joined = to_host(xp.concat([mass, sums], axis=1))
        return joined.astype(float, copy=False).reshape(*posteriors.shape[:-1], -1)


def kept_if_small(rows: Rows, width: int) -> Rows:
    """Return transformed rows of this width as an array, so that no pass works them out again."""
    is_small = rows.in_memory and rows.count * width < _KEPT_VALUES
    return Rows(rows.collect(np.asarray, rows.count)) if is_small else rows


def is_sparse(block: Any) -> bool:
    """Whether a block is a compressed sparse matrix."""
    return hasattr(block, "indptr")


def shares(stats: Array) -> Array:
    """Return the `(..., k)` weights, which an extrapolation may have left at or below zero."""
    mass = abs(stats[..., 0]) + TINY
    return mass / summed(mass, -1)


def summed(values: Array, axis: int) -> Array:
    """Sum along an axis, and keep it. NumPy's function costs a small array twice its method."""
    if isinstance(values, np.ndarray):
        return np.add.reduce(values, axis, keepdims=True)
    return namespace(values).sum(values, axis=axis, keepdims=True)


def mean_features(stats: Array) -> Array:
    """Return each component's `(..., k, f)` mean features."""
    return stats[..., 1:] / (abs(stats[..., :1]) + TINY)


def statistics(weights: HostArray, means: HostArray) -> HostArray:
    """Return the statistics of components with these weights and mean features."""
    return np.concatenate([weights[:, None], means * weights[:, None]], axis=1, dtype=float)


def per_observed(stats: HostArray, width: int, has_gaps: bool) -> HostArray:
    """Return the mean features of independent columns, each among the rows that have it.

    The features come in groups of `width`. With gaps, the last group flags the observed values.
    """
    if not has_gaps:
        return np.asarray(mean_features(stats))
    groups = stats[..., 1:].reshape(*stats.shape[:-1], -1, width)
    means = groups[..., :-1, :] / (np.abs(groups[..., -1:, :]) + TINY)
    return np.asarray(means.reshape(*stats.shape[:-1], -1))
