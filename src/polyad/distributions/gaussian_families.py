"""The families of `Gaussians`: with independent columns, or with full covariance matrices."""

import math
from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from polyad.algebra.monomials import entry_monomials, monomial_count, monomials, sorted_tuples
from polyad.algebra.namespace import Array, HostArray
from polyad.data.columns import Columns, standardized
from polyad.distributions.base import (
    Densities,
    Family,
    kept_if_small,
    mean_features,
    per_observed,
    shares,
    summed,
)
from polyad.distributions.collapse import (
    ROUNDING_FLOOR,
    Ties,
    blur,
    few_points_floor,
    find_ties,
    spread_sample,
)
from polyad.distributions.gaussian import CovarianceType, Factored, Gaussians
from polyad.distributions.gaussian_kernels import natural_parameters
from polyad.runtime.blocks import Rows
from polyad.runtime.limits import require_memory

_BYTES_A_PAIR = 2000.0
"""For each pair of columns, in all the matrices that a search holds."""
_PAIRS_A_COMPONENT = 60
"""With more products of two columns for each component, whitening the rows costs less."""


@dataclass(frozen=True, eq=False, kw_only=True)
class GaussianFamily(Family):
    """Gaussians on standardised columns. The features begin with the columns themselves.

    Attributes
    ----------
    count : float
        The number of rows, which says how few a light component has.
    scale : array
        What the kept columns are divided by.
    as_matrices : bool
        Whether diagonal covariances are published as whole matrices.
    """

    kind: CovarianceType
    columns: Columns
    scale: HostArray
    count: float
    has_gaps: bool
    ties: Ties | None = None
    as_matrices: bool = False

    @property
    def size(self) -> int:
        """The number of kept columns."""
        return len(self.scale)

    def on(self, rows: Rows, weights: HostArray | None) -> Self:
        return replace(self, count=rows.count if weights is None else float(weights.sum()))

    def prepared(self, rows: Rows) -> Rows:
        scaled = standardized(rows, self.columns.mean, self.columns.kept, 1 / self.scale)
        return kept_if_small(scaled, self.size)

    @abstractmethod
    def distribution(self, stats: HostArray) -> Gaussians: ...

    @abstractmethod
    def moments(
        self, stats: HostArray, harmful: bool = False
    ) -> tuple[HostArray, HostArray, HostArray]:
        """Return the means, the covariances after their floor, and flags for where it acted.

        If only a `harmful` narrowness is asked for, harmless ties count as spread.
        """

    def collapsed(self, stats: HostArray) -> HostArray:
        means, covariances, floored = self.moments(stats, harmful=True)
        if not self.ties:
            return floored
        if covariances.ndim > means.ndim:
            covariances = np.diagonal(covariances, axis1=-2, axis2=-1)
        return np.asarray(floored | self.ties.hold(means, covariances, shares(stats)))

    def _floor(
        self, stats: HostArray, means: HostArray, variances: HostArray, needed: int, harmful: bool
    ) -> Any:
        """Return the `(..., k, d)` least variances. A covariance takes `needed` rows."""
        weights = shares(stats)
        pooled = summed(weights[..., None] * variances, -2)
        counts = self.count * (1 + 0 * weights if self.kind == "tied" else weights)
        floor = few_points_floor(pooled, counts[..., None], needed)
        floor = floor + ROUNDING_FLOOR * (1 + means**2)
        if not self.ties:
            return floor
        rounding, harmless = self.ties.floor(means, variances, weights)
        return floor + rounding - 2 * harmful * harmless

    def _gaussians(self, means: HostArray, covariances: HostArray) -> Gaussians:
        means = self.columns.mean + self.columns.extended(means * self.scale)
        return Gaussians(means, covariances, self.kind, self.columns.kept)

    def _in_units(self, matrices: HostArray) -> HostArray:
        """Return `(k, kept, kept)` standardised covariances as those of all the columns."""
        extension = self.columns.extended(np.diag(self.scale))
        return np.asarray(extension.T @ matrices @ extension)

    def _standard_means(self, distribution: Gaussians) -> HostArray:
        return np.asarray(
            (distribution.means - self.columns.mean)[:, self.columns.kept] / self.scale
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class DiagonalFamily(GaussianFamily):
    """The features are x and x², and with gaps the flags of the observed values."""

    def features(self, block: HostArray) -> HostArray:
        if not self.has_gaps:
            return np.hstack([block, block * block])
        filled = np.nan_to_num(block)
        return np.hstack([filled, filled * filled, block == block])

    def moments(
        self, stats: HostArray, harmful: bool = False
    ) -> tuple[HostArray, HostArray, HostArray]:
        means, squares = np.split(per_observed(stats, self.size, self.has_gaps), 2, axis=-1)
        variances = np.abs(squares - means**2)
        floor = self._floor(stats, means, variances, 2, harmful)
        if self.kind == "spherical":
            seen = np.abs(stats[..., -self.size :]) + ROUNDING_FLOOR if self.has_gaps else None
            variances = np.average(variances, -1, seen, keepdims=True) + 0 * means
            floor = floor.mean(axis=-1, keepdims=True)
        return means, np.maximum(variances, floor), (variances <= floor).any(axis=-1)

    def coefficients(self, stats: Array) -> tuple[Array, Array]:
        means, variances, _ = self.moments(stats)
        slopes = [means / variances, -0.5 / variances]
        constants = -0.5 * (means * slopes[0] + np.log(2 * math.pi * variances))
        if self.has_gaps:
            return np.concatenate([*slopes, constants], axis=-1), 0 * constants[..., 0]
        return np.concatenate(slopes, axis=-1), constants.sum(axis=-1)

    def distribution(self, stats: HostArray) -> Gaussians:
        means, variances, _ = self.moments(stats)
        if self.as_matrices:
            return self._gaussians(means, self._in_units(variances[..., None] * np.eye(self.size)))
        if self.kind == "spherical":
            return self._gaussians(means, variances[:, 0] * self.scale[0] ** 2)
        if self.columns.covariance is None:
            return self._gaussians(means, self.columns.padded(variances * self.scale**2))
        return self._gaussians(means, variances @ self.columns.extended(np.diag(self.scale)) ** 2)

    def expected_features(self, distribution: Gaussians) -> HostArray:
        means = self._standard_means(distribution)
        variances = distribution.variances[:, self.columns.kept] / self.scale**2
        return np.hstack([means, means**2 + variances] + [np.ones_like(means)] * self.has_gaps)


@dataclass(frozen=True, eq=False, kw_only=True)
class FullFamily(GaussianFamily):
    """The features are x and the products of every two of its entries."""

    expands = True

    def features(self, block: HostArray) -> HostArray:
        """A gap counts as the column's mean. `densities` does not rely on that."""
        variables = np.ascontiguousarray((np.nan_to_num(block) if self.has_gaps else block).T)
        return np.vstack([variables, monomials(variables, 2)]).T

    def sums(self, block: HostArray, counts: HostArray) -> HostArray:
        """A gap has the mean and the variance of its column."""
        if not self.has_gaps and self.size**2 < _PAIRS_A_COMPONENT * len(counts):
            return super().sums(block, counts)
        standard = Factored.of(np.zeros((len(counts), self.size)), np.eye(self.size)[None])
        return standard.sums(block, counts)

    def moments(
        self, stats: HostArray, harmful: bool = False
    ) -> tuple[HostArray, HostArray, HostArray]:
        features = mean_features(stats)
        means, products = features[..., : self.size], features[..., self.size :]
        places = entry_monomials(self.size, 2).reshape(self.size, -1)
        matrices = products[..., places] - means[..., None] * means[..., None, :]
        variances = np.abs(matrices.diagonal(0, -2, -1))
        floor = self._floor(stats, means, variances, self.size + 1, harmful)
        if self.kind != "tied":
            return means, *above(matrices, floor)
        weights = shares(stats)[..., None]
        pooled, floored = above(
            np.sum(weights[..., None] * matrices, axis=-3, keepdims=True),
            np.sum(weights * floor, axis=-2, keepdims=True),
        )
        return means, np.broadcast_to(pooled, matrices.shape), floored

    def coefficients(self, stats: Array) -> tuple[Array, Array]:
        means, covariances, _ = self.moments(stats)
        out, size = np.empty(stats.shape), self.size
        flat = means.reshape(-1, size).copy(), covariances.reshape(-1, size, size).copy()
        natural_parameters(*flat, out.reshape(-1, stats.shape[-1]))
        return out[..., 1:], out[..., 0]

    def densities(self, stats: Array, offsets: Array = 0.0, rough: bool = False) -> Densities:
        components = stats[..., 0].size
        if not self.has_gaps and stats.shape[-1] < _PAIRS_A_COMPONENT * components:
            return super().densities(stats, offsets, rough)
        means, covariances, _ = self.moments(stats)
        factored = Factored.of(
            means.reshape(components, -1), covariances.reshape(components, self.size, -1)
        )
        return _Whitened(self, None, 0 * stats[..., 0] + offsets, factored, rough)

    def distribution(self, stats: HostArray) -> Gaussians:
        means, covariances, _ = self.moments(stats)
        shown = covariances[0] if self.kind == "tied" else covariances
        return self._gaussians(means, self._in_units(shown))

    def expected_features(self, distribution: Gaussians) -> HostArray:
        features = self.features(self._standard_means(distribution))
        rows, columns = sorted_tuples(self.size, 2).T
        inner = replace(distribution, kept=self.columns.kept).matrices[:, rows, columns]
        features[:, self.size :] += inner / self.scale[rows] / self.scale[columns]
        return features


@dataclass(frozen=True)
class _Whitened(Densities):
    """An E-step that takes one component at a time, and so can integrate gaps out."""

    factored: Factored
    rough: bool

    def read(self, block: HostArray) -> HostArray:
        return block

    def logs(self, features: HostArray) -> HostArray:
        logs = self.factored.logs(features, self.rough).reshape(*self.intercepts.shape, -1)
        return np.asarray(logs + self.intercepts[..., None])

    def sums(self, features: HostArray, posteriors: HostArray) -> HostArray:
        stats = self.factored.sums(features, posteriors.reshape(-1, len(features)))
        return stats.reshape(*posteriors.shape[:-1], -1)


def above(matrices: HostArray, floor: HostArray) -> tuple[HostArray, HostArray]:
    """Raise `(..., d, d)` matrices above a diagonal `(..., d)` floor, and flag those that rose."""
    least = floor[..., None] * np.eye(floor.shape[-1])
    try:
        np.linalg.cholesky(matrices - least)
    except np.linalg.LinAlgError:
        scale = np.sqrt(np.abs(matrices.diagonal(0, -2, -1)) + np.abs(floor))[..., None]
        values, vectors = np.linalg.eigh((matrices - least) / scale / scale.mT)
        vectors = vectors * scale
        excess = (vectors * np.maximum(values, 0)[..., None, :]) @ vectors.mT
        return least + excess, values[..., 0] <= 0
    return matrices, np.zeros(matrices.shape[:-2], dtype=bool)


def gaussian_family(
    kind: CovarianceType,
    rows: Rows | None,
    columns: Columns,
    count: float,
    has_gaps: bool,
    on_ties: bool = False,
) -> GaussianFamily:
    """Return the family for `count` samples with these columns. The `rows` show tied values.

    With `on_ties`, components that sit on tied values are as good as any.
    """
    kept, scale = columns.kept, columns.deviations
    sample = (
        np.empty((0, len(kept))) if rows is None else spread_sample(rows, kept) - columns.mean[kept]
    )
    blurs = blur(sample)
    # A column is nearly constant if its blur is wider than the column itself. If all are, there
    # are no other clusters to protect.
    is_nearly_constant = blurs > scale**2
    blurs *= is_nearly_constant & (not on_ties and not is_nearly_constant.all())
    scale = np.sqrt(scale**2 + blurs)
    if kind == "spherical":
        scale = np.full(len(scale), math.sqrt(np.mean(scale**2)))
    is_diagonal = kind in ("diag", "spherical")
    if not is_diagonal:
        size = _BYTES_A_PAIR * monomial_count(len(scale), 2)
        require_memory(size, f"a {kind} covariance of {len(scale):,} columns", "use 'diag'")
    return (DiagonalFamily if is_diagonal else FullFamily)(
        kind=kind,
        columns=columns,
        scale=scale,
        count=count,
        ties=find_ties(sample / scale, blurs / scale**2, on_ties),
        has_gaps=has_gaps,
    )
