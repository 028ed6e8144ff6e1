"""Categorical items beside Gaussian ones, all independent within a component."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from polyad.algebra.namespace import Array, HostArray
from polyad.data.answers import as_floats, codes_of, one_hot
from polyad.data.columns import without_covariance
from polyad.distributions.base import Family, kept_if_small
from polyad.distributions.categorical import Items, ItemsFamily, draw_categories
from polyad.distributions.collapse import Ties
from polyad.distributions.gaussian import Gaussians
from polyad.distributions.gaussian_families import GaussianFamily, gaussian_family
from polyad.runtime.blocks import Rows


@dataclass(frozen=True, eq=False)
class MixedItems(Items):
    """Items, which may be none, and then measurements with `(k, d)` means and variances."""

    means: HostArray
    variances: HostArray

    @property
    def gaussians(self) -> Gaussians:
        """The law of the measurements."""
        return Gaussians(self.means, self.variances, "diag", np.arange(self.means.shape[1]))

    @property
    def chances(self) -> HostArray:
        return np.hstack([self.means[:, :0], *self.probabilities])

    @property
    def n_parameters(self) -> int:
        return super().n_parameters + 2 * self.means.size

    def parameters(self) -> dict[str, Any]:
        return super().parameters() | {"means": self.means, "variances": self.variances}

    def measurements(self, block: HostArray) -> HostArray:
        """Return a block's `(n, d)` measurements."""
        return block[:, len(self.probabilities) :][:, : self.means.shape[1]]

    def log_densities(self, block: HostArray) -> HostArray:
        measured = self.gaussians.log_densities(self.measurements(block))
        return np.asarray(super().log_densities(block) + measured)

    def residuals(self, block: HostArray, labels: HostArray) -> HostArray:
        return self.gaussians.residuals(self.measurements(block), labels)

    def sample(self, labels: HostArray, rng: np.random.Generator) -> HostArray:
        codes = [as_floats(draw_categories(labels, p, rng)) for p in self.probabilities]
        return np.column_stack([*codes, self.gaussians.sample(labels, rng)])

    def coordinates(self, other: Self) -> HostArray:
        return np.hstack([other.chances, self.gaussians.coordinates(other.gaussians)])


@dataclass(frozen=True, eq=False)
class MixedFamily(Family):
    """The features are the indicators, and then those of diagonal Gaussians."""

    items: ItemsFamily
    gaussians: GaussianFamily
    ties: Ties | None

    positive = True

    @classmethod
    def of(cls, levels: Sequence[int], size: int, rows: Rows, count: float, on_ties: bool) -> Self:
        """Return the family for rows that have `size` measurements after their codes."""
        measured = rows.map(lambda block: block[:, len(levels) :][:, :size])
        columns = without_covariance(measured)._replace(kept=np.arange(size))
        gaussians = gaussian_family("diag", measured, columns, count, True, on_ties)
        return cls(ItemsFamily(levels), gaussians, gaussians.ties)

    def prepared(self, rows: Rows) -> Rows:
        width = sum(self.items.levels) + 3 * self.gaussians.size
        return kept_if_small(rows.map(self._features), width)

    def _features(self, block: HostArray) -> HostArray:
        levels, gaussians = self.items.levels, self.gaussians
        measured = block[:, len(levels) :][:, : gaussians.size]
        features = gaussians.features((measured - gaussians.columns.mean) / gaussians.scale)
        return np.hstack([one_hot(codes_of(block, len(levels)), levels), features])

    def positive_columns(self, width: int) -> int:
        return 1 + sum(self.items.levels)

    def _parts(self, stats: HostArray) -> tuple[HostArray, HostArray]:
        """Return the statistics that each of the two families takes."""
        items, rest = np.split(stats, [1 + sum(self.items.levels)], axis=-1)
        return items, np.concatenate([stats[..., :1], rest], axis=-1)

    def coefficients(self, stats: Array) -> tuple[Array, Array]:
        items, gaussians = self._parts(stats)
        slopes, intercepts = self.gaussians.coefficients(gaussians)
        return np.concatenate([self.items.coefficients(items)[0], slopes], -1), intercepts

    def distribution(self, stats: HostArray) -> MixedItems:
        items, gaussians = self._parts(stats)
        law = self.gaussians.distribution(gaussians)
        return MixedItems(self.items.distribution(items).probabilities, law.means, law.covariances)

    def expected_features(self, distribution: MixedItems) -> HostArray:
        features = self.gaussians.expected_features(distribution.gaussians)
        return np.hstack([distribution.chances, features])

    def collapsed(self, stats: HostArray) -> HostArray:
        return self.gaussians.collapsed(self._parts(stats)[1])

    def on(self, rows: Rows, weights: HostArray | None) -> Self:
        return replace(self, gaussians=self.gaussians.on(rows, weights))
