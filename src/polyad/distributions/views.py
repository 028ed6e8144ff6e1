"""Gaussians with one covariance matrix for each view. Without gaps they work on any device."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import scipy.linalg

from polyad.algebra.namespace import HostArray, like, to_host
from polyad.data.columns import Columns, standardized
from polyad.distributions.base import Family, mean_features, shares
from polyad.distributions.collapse import blur, spread_sample
from polyad.distributions.gaussian import Gaussians
from polyad.distributions.gaussian_families import FullFamily, above
from polyad.moments.base import block_rows
from polyad.moments.sums import column_slices
from polyad.runtime.blocks import Rows

_LEAST_NOISE = 1e-9
"""Added to each standardised variance, so that a view without noise still has a density."""


@dataclass(frozen=True, eq=False)
class GaussianViews(Gaussians):
    """Tied Gaussians whose matrix has a block for each of the `views`, and zeros elsewhere."""

    views: Sequence[slice]

    @classmethod
    def of(cls, means: list[HostArray], noise: list[HostArray], kept: HostArray) -> Self:
        """Join each view's `(k, d_j)` means and `(d_j, d_j)` noise."""
        views = column_slices([len(matrix) for matrix in noise])
        return cls(np.hstack(means), scipy.linalg.block_diag(*noise), "tied", kept, views)

    @property
    def n_parameters(self) -> int:
        noise = sum(n * (n + 1) // 2 for n in kept_sizes(self.kept, self.views))
        return len(self.means) * len(self.kept) + noise

    def parameters(self) -> dict[str, Any]:
        return {
            "means": [self.means[:, view] for view in self.views],
            "covariances": [self.covariances[view, view] for view in self.views],
        }

    def coordinates(self, other: Self) -> HostArray:
        return self.white_means(other)

    def sample(self, labels: HostArray, rng: np.random.Generator) -> HostArray:
        """A view that was set by hand may have no noise."""
        noise = [
            rng.multivariate_normal(0 * matrix[0], matrix, len(labels), check_valid="ignore")
            for matrix in self.parameters()["covariances"]
        ]
        return np.asarray(self.means[labels] + np.hstack(noise))


@dataclass(frozen=True, eq=False)
class ViewsFamily(Family):
    """The features are the columns over their `scale`, whose second moment is `second`.

    That includes each column's `blur`, as if it were noise. `blocks` is 1 for each two columns of
    one view, and 0 for the others.
    """

    columns: Columns
    views: list[slice]
    scale: HostArray
    blur: HostArray
    second: HostArray
    blocks: HostArray

    @classmethod
    def of(cls, columns: Columns, views: list[slice], rows: Rows | None = None) -> "ViewsFamily":
        """Return the family for these columns. The `rows` show which are mostly one value."""
        scale, blurs = _scale_and_blur(columns, rows)
        second = columns.inner / scale / scale[:, None] + np.diag(blurs)
        return cls(columns, views, scale, blurs, second, _blocks(columns, views))

    def on(self, rows: Rows, weights: HostArray | None) -> Self:
        counts = np.ones(rows.count) if weights is None else weights
        second = rows.total_by_place(
            lambda place, x: (x.T * like(counts[place], x)) @ x, block_rows(len(self.blocks))
        )
        return replace(self, second=to_host(second) / counts.sum() + np.diag(self.blur))

    def prepared(self, rows: Rows) -> Rows:
        return standardized(rows, self.columns.mean, self.columns.kept, 1 / self.scale)

    def standard_means(self, means: HostArray) -> HostArray:
        """Return `(k, d)` means in the working coordinates."""
        centred = (means - self.columns.mean)[:, self.columns.kept]
        return np.asarray(centred / self.scale)

    def noise(self, stats: HostArray) -> HostArray:
        """Return the `(..., d, d)` covariance that the means leave, with no negative direction."""
        means = mean_features(stats)
        left = self.second - means.mT @ (means * shares(stats)[..., None])
        values, vectors = np.linalg.eigh(left * self.blocks)
        return np.asarray((vectors * (np.abs(values) + _LEAST_NOISE)[..., None, :]) @ vectors.mT)

    def coefficients(self, stats: HostArray) -> tuple[HostArray, HostArray]:
        """The quadratic term is the same for all components, so it enters as its mean."""
        means, noise = mean_features(stats), self.noise(stats)
        slopes = means @ (precision := np.linalg.inv(noise))
        common = np.sum(precision * self.second, axis=(-2, -1))
        common += np.linalg.slogdet(2 * math.pi * noise).logabsdet
        return slopes, -0.5 * (np.vecdot(slopes, means) + common[..., None])

    def deviation(self, stats: HostArray, block: HostArray) -> HostArray:
        return np.asarray(-0.5 * np.vecdot(block @ np.linalg.inv(self.noise(stats)), block))

    def distribution(self, stats: HostArray) -> GaussianViews:
        columns, views, scale = self.columns, self.views, self.scale
        means = columns.mean + columns.extended(mean_features(stats) * scale, views)
        noise = columns.extended_matrix(self.noise(stats) * scale * scale[:, None], views)
        return GaussianViews(means, noise, "tied", columns.kept, views)

    def expected_features(self, distribution: GaussianViews) -> HostArray:
        return self.standard_means(distribution.means)


@dataclass(frozen=True, eq=False, kw_only=True)
class GappyViewsFamily(FullFamily):
    """The same law for rows with gaps, whose second moment EM must estimate too."""

    views: list[slice]
    blur: HostArray

    @classmethod
    def of(cls, columns: Columns, views: list[slice], rows: Rows, count: float) -> Self:
        """Return the family for `count` of these rows."""
        scale, blurs = _scale_and_blur(columns, rows)
        return cls(
            kind="tied",
            columns=columns,
            scale=scale,
            count=count,
            has_gaps=True,
            views=views,
            blur=blurs,
        )

    def moments(
        self, stats: HostArray, harmful: bool = False
    ) -> tuple[HostArray, HostArray, HostArray]:
        means, matrices, _ = super().moments(stats)
        noise = matrices[..., :1, :, :] * _blocks(self.columns, self.views)
        noise = above(noise, np.broadcast_to(self.blur + _LEAST_NOISE, noise.shape[:-1]))[0]
        return means, np.broadcast_to(noise, matrices.shape), np.zeros(means.shape[:-1], bool)

    def distribution(self, stats: HostArray) -> GaussianViews:
        return GaussianViews(**vars(super().distribution(stats)), views=self.views)


def kept_sizes(kept: HostArray, views: Sequence[slice]) -> list[int]:
    """Return how many columns of each view are kept."""
    return list(np.diff(np.searchsorted(kept, [view.stop for view in views]), prepend=0).tolist())


def _scale_and_blur(columns: Columns, rows: Rows | None) -> tuple[HostArray, HostArray]:
    """Return what the kept columns are divided by, and their `blur` after that."""
    blurs = 0 * columns.deviations if rows is None else blur(spread_sample(rows, columns.kept))
    variances = columns.deviations**2 + blurs
    return np.sqrt(variances), blurs / variances


def _blocks(columns: Columns, views: list[slice]) -> HostArray:
    view = np.searchsorted([view.stop for view in views], columns.kept, side="right")
    return np.asarray(np.equal.outer(view, view), float)
