"""The family of round Gaussians on rows without gaps. It works on any device."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from polyad.algebra.namespace import Array, HostArray, namespace
from polyad.data.columns import Columns, standardized, whitening
from polyad.distributions.base import mean_features, shares, statistics
from polyad.distributions.gaussian import Gaussians
from polyad.distributions.gaussian_families import GaussianFamily, gaussian_family
from polyad.runtime.blocks import Rows


class RoundMixture(NamedTuple):
    """`(k,)` weights, `(k, d)` means and `(k,)` variances, in working coordinates."""

    weights: HostArray
    means: HostArray
    variances: HostArray

    def statistics(self) -> HostArray:
        """Return the statistics that `SphericalFamily` reads as this mixture."""
        features = with_squares(self.means)
        features[:, -1] += self.means.shape[1] * self.variances
        return statistics(self.weights, features)


@dataclass(frozen=True, eq=False, kw_only=True)
class SphericalFamily(GaussianFamily):
    """The features are x and |x|², for centred columns whose variances have a mean of 1.

    Attributes
    ----------
    forward, backward : array
        A number or a matrix: to those coordinates from the kept columns, and back.
    is_shared : bool
        Whether all components have one variance.
    known, variance : array and float, or None
        A given variance or covariance matrix, and the variance that it has in those coordinates.
    """

    forward: HostArray
    backward: HostArray
    is_shared: bool
    known: HostArray | None
    variance: float | None

    @classmethod
    def of(
        cls, general: GaussianFamily, is_shared: bool = False, known: HostArray | None = None
    ) -> Self:
        """Return the faster form of a family of the kind "spherical"."""
        columns, unit = general.columns, float(general.scale[0])
        forward = backward = np.array(1.0)
        variance = None if known is None else float(known.flat[0]) / unit**2
        if known is not None and known.ndim:
            forward, backward = whitening(known[np.ix_(columns.kept, columns.kept)])
            unit = math.sqrt(np.trace(forward.T @ columns.inner @ forward) / len(forward)) or 1.0
            variance = unit**-2
        return cls(
            **vars(general),
            forward=np.asarray(forward / unit),
            backward=np.asarray(backward * unit),
            is_shared=is_shared,
            known=known,
            variance=variance,
        )

    @classmethod
    def plain(
        cls, columns: Columns, count: float, is_shared: bool = False, known: HostArray | None = None
    ) -> Self:
        """Return the family for `count` rows in which tied values are not looked for."""
        return cls.of(gaussian_family("spherical", None, columns, count, False), is_shared, known)

    def standard_rows(self, rows: Rows) -> Rows:
        """Return the rows in the working coordinates, without their squares."""
        return standardized(rows, self.columns.mean, self.columns.kept, self.forward)

    def prepared(self, rows: Rows) -> Rows:
        return self.standard_rows(rows).map(with_squares)

    def locations(self, block: Array) -> Array:
        return block[:, :-1]

    def moments(
        self, stats: HostArray, harmful: bool = False
    ) -> tuple[HostArray, HostArray, HostArray]:
        """The variances have the shape `(..., k, 1)`."""
        features = mean_features(stats)
        means = features[..., :-1]
        variances = np.abs(features[..., -1:] - np.vecdot(means, means)[..., None]) / self.size
        if self.variance is not None:
            return means, 0 * variances + self.variance, variances[..., 0] < 0
        if self.is_shared:
            pooled = np.sum(shares(stats)[..., None] * variances, axis=-2, keepdims=True)
            variances = 0 * variances + pooled
        floor = self._floor(stats, means, variances, 2, harmful)
        floor = np.mean(floor, axis=-1, keepdims=True)
        floor = np.min(floor, axis=-2, keepdims=True) if self.is_shared else floor
        return means, np.maximum(variances, floor), (variances <= floor)[..., 0]

    def coefficients(self, stats: HostArray) -> tuple[HostArray, HostArray]:
        means, variances, _ = self.moments(stats)
        slopes = np.concat([means, 0 * variances - 0.5], axis=-1) / variances
        spread = self.size * np.log(2 * math.pi * variances[..., 0])
        return slopes, -0.5 * (np.vecdot(means, slopes[..., :-1]) + spread)

    def distribution(self, stats: HostArray) -> Gaussians:
        means, variances, _ = self.moments(stats)
        means = self.columns.mean + self.columns.extended(np.dot(means, self.backward))
        if self.known is not None and self.known.ndim:
            return Gaussians(means, self.known, "tied", self.columns.kept)
        return Gaussians(means, variances[:, 0] * self.backward**2, self.kind, self.columns.kept)

    def expected_features(self, distribution: Gaussians) -> HostArray:
        variances = self.variance or distribution.variances[:, 0] * self.forward**2
        means = np.dot((distribution.means - self.columns.mean)[:, self.columns.kept], self.forward)
        return RoundMixture(np.ones(len(means)), means, np.array(variances)).statistics()[:, 1:]


def with_squares(block: Array) -> Array:
    """Append each row's squared length."""
    xp = namespace(block)
    return xp.concat([block, xp.vecdot(block, block)[:, None]], axis=1)
