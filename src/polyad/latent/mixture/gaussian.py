"""A mixture of Gaussians with full, tied, diagonal or spherical covariances."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from polyad.algebra.cp import CP
from polyad.algebra.namespace import HostArray
from polyad.certificates.evidence import shortened
from polyad.data.columns import ALL
from polyad.data.samples import Samples
from polyad.distributions.collapse import TIES_SAMPLE
from polyad.distributions.gaussian import CovarianceType, Gaussians
from polyad.distributions.gaussian_families import GaussianFamily, gaussian_family
from polyad.distributions.spherical import SphericalFamily
from polyad.latent.base import Fitted, Fitting
from polyad.latent.mixture import round_moments
from polyad.latent.mixture.method import MixtureMethod
from polyad.latent.mixture.model import Mixture, incompleteness
from polyad.latent.mixture.starts import from_kmeans, moment_sample
from polyad.latent.mixture.streams import Stream, extended, fit_stream
from polyad.latent.selection import for_trials
from polyad.latent.spectral.orders import provable_order
from polyad.moments.sums import with_ones
from polyad.runtime.blocks import Rows

_COLUMNS_A_COMPONENT = 4
"""With this many, distances between rows are mostly noise, and moments start k-means better."""
_SMALL = 1e6
"""With fewer multiplications in a step of EM, the moments cost more than the whole search."""
_MOST_KMEANS = 64
"""With more round components, the search does as well from random rows, and k-means is slow."""
_ROWS_A_COLUMN = 2
"""With fewer rows for each column, "auto" does not try covariance matrices."""


@dataclass(frozen=True, eq=False)
class GaussianClusters(Mixture):
    """`complete` is the share of the rows that had no gap."""

    emission: Gaussians
    complete: float = 1.0

    def moment(self) -> CP:
        lifted = shortened(with_ones(self.coordinates(self)))
        return CP(self.weights, [lifted] * provable_order(len(lifted), len(self.weights)))

    def theorem(self) -> str | None:
        if self.proof_gap():
            return None
        return (
            "distinct Gaussian densities are linearly independent (Yakowitz and Spragins), so the "
            "distribution fixes the mixture"
        )

    def proof_gap(self) -> str | None:
        return incompleteness(self.complete, self.count)


@dataclass(frozen=True, eq=False, kw_only=True)
class GaussianMethod(MixtureMethod):
    """The BIC chooses among the `kinds` of covariance.

    Attributes
    ----------
    is_compared : bool
        Whether the fit is compared with one of another kind, and so must use the same columns.
    """

    kinds: tuple[CovarianceType, ...]
    is_compared: bool = False

    def family(self, data: Samples, k: int, like: Any = None) -> GaussianFamily:
        kind = like.kind if like else self.kinds[0]
        compares = (self.is_compared or len(self.kinds) > 1) and not data.is_wide
        groups = ALL if kind in ("full", "tied") or compares else None
        columns = data.columns(groups, like and like.kept)
        rows = _as_they_occur(data)
        family = gaussian_family(kind, rows, columns, data.count, data.has_gaps, self.on_ties)
        return SphericalFamily.of(family) if kind == "spherical" and not data.has_gaps else family

    def mixture(self, weights: HostArray, emission: Any, data: Samples) -> GaussianClusters:
        return GaussianClusters(weights, emission, data.complete_share, count=data.count)

    def fit(self, data: Any, k: int, run: Fitting) -> Fitted:
        if len(self.kinds) == 1:
            return super().fit(data, k, run)
        is_tall = data.count > _ROWS_A_COLUMN * data.width and not data.is_wide
        kinds = [kind for kind in self.kinds if is_tall or kind in ("diag", "spherical")]
        methods = [replace(self, kinds=(kind,), is_compared=True) for kind in kinds]
        trials = [for_trials(method, data.count).fit(data, k, run.inner()) for method in methods]
        best = min(trials, key=lambda trial: self.criteria(trial, data)["bic"])
        final = self.refit(data, best.model, run)
        return replace(best, model=final.model, stages=final.stages, unstable=final.unstable)

    def start(
        self, family: GaussianFamily, data: Samples, k: int, run: Fitting, given: HostArray | None
    ) -> HostArray | None:
        return gaussian_start(family, data, k, run) if given is None else given

    def criteria(self, fitted: Fitted, data: Any) -> dict[str, Any]:
        return super().criteria(fitted, data) | {"covariance_type": fitted.model.emission.kind}

    def add_batch(self, sums: Stream | None, data: Samples, k: int, run: Fitting) -> Stream:
        return extended(self, sums, data, k, run)

    def fit_sums(self, sums: Stream, k: int, run: Fitting) -> Fitted:
        return fit_stream(self, sums, k, run)

    def for_batches(self) -> Self:
        return self


def gaussian_start(family: GaussianFamily, data: Samples, k: int, run: Fitting) -> HostArray | None:
    """Return a start from moments or from k-means, or None if random rows will do."""
    if k == 1:
        return None
    if not isinstance(family, SphericalFamily):
        return from_kmeans(family, data, k, run.rng, lambda points: _moment_means(points, k, run))
    if data.rows.count * data.width * k >= _SMALL and round_moments.are_worthwhile(family, k):
        return round_moments.from_rows(family, moment_sample(data.rows, k, run.rng), k, run)
    return from_kmeans(family, data, k, run.rng) if k <= _MOST_KMEANS else None


def _moment_means(points: HostArray, k: int, run: Fitting) -> HostArray | None:
    """Return rough `(k, d)` means of the points, or None where moments would not pay."""
    data = Samples(Rows(points))
    if data.width < _COLUMNS_A_COMPONENT * k or data.is_wide:
        return None
    family = SphericalFamily.plain(data.columns(), data.count)
    if not round_moments.are_worthwhile(family, k):
        return None
    return family.distribution(round_moments.from_rows(family, data.rows, k, run)).means


def _as_they_occur(data: Samples) -> Rows:
    """Return rows in which tied values are as common as among the samples that they count."""
    if data.weights is None or not data.are_counts:
        return data.rows
    ends = np.cumsum(data.weights)
    size = int(np.clip(ends[-1], 1, TIES_SAMPLE))
    return Rows(data.rows.select(np.searchsorted(ends, (np.arange(size) + 0.5) * ends[-1] / size)))
