"""A mixture of spherical Gaussians."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from polyad.algebra.cp import CP
from polyad.algebra.monomials import monomial_count
from polyad.algebra.namespace import HostArray, to_host
from polyad.data.columns import ALL, with_covariance
from polyad.data.samples import Samples
from polyad.data.table import Table
from polyad.distributions.base import mean_features, shares
from polyad.distributions.gaussian import Gaussians
from polyad.distributions.gaussian_families import gaussian_family
from polyad.distributions.spherical import RoundMixture, SphericalFamily
from polyad.latent.base import Fitted, Fitting
from polyad.latent.mixture.method import MixtureMethod
from polyad.latent.mixture.model import Mixture
from polyad.latent.mixture.search import with_extras
from polyad.latent.mixture.starts import from_kmeans, start_sample
from polyad.latent.spectral.batches import KEPT_WHOLE, SampleSums
from polyad.latent.spectral.decomposing import blended
from polyad.latent.spectral.gaussians import (
    SPARE_DIRECTIONS,
    Principal,
    estimate_gaussians,
    principal_frame,
)
from polyad.latent.spectral.orders import provable_order, require_size, symmetric_order
from polyad.moments.sums import Sums, with_ones
from polyad.runtime.blocks import Rows

_HIGHEST_START = 4
"""A moment of a higher order is too noisy to be a better start than k-means."""
_START_WORK, _START_ENTRIES = 1e8, 1e5
"""The most multiplications of a contraction, and distinct entries, of a moment for a start."""
_START_ROWS_A_COMPONENT = 50
_MOST_KMEANS = 64
"""With more components, the search does as well from random rows, and k-means is slow."""
_SMALL = 1e6
"""With fewer multiplications in a step of EM, the moments cost more than the whole search."""
_FARTHEST_MEAN = 3.0
"""In mean squared deviations. Noise can throw a weak term farther, where EM would never move it."""
_EVEN_WEIGHTS = 0.5
"""The share of even weights in a start, since a moment gives the weights least well."""
_WHOLE_COVARIANCE = 400
"""Between batches, the covariance of more columns than this is kept only as a sketch."""


@dataclass(frozen=True, eq=False)
class SphericalMixture(Mixture):
    """Round Gaussians, or "tied" ones with a known matrix, which is shown by its mean diagonal.

    Attributes
    ----------
    order : int or None
        That of the moment, if one was asked for.
    is_shared, is_known : bool
        Whether all components have one variance, and whether it was given.
    """

    emission: Gaussians
    order: int | None = None
    is_shared: bool = False
    is_known: bool = False

    @property
    def n_parameters(self) -> int:
        k = len(self.weights)
        variances = 0 if self.is_known else 1 if self.is_shared else k
        return k - 1 + k * len(self.emission.kept) + variances

    def parameters(self) -> dict[str, Any]:
        variances, means = self.emission.variances, self.emission.means
        shown = variances.mean(axis=1) if self.emission.kind == "tied" else variances[:, 0].copy()
        return {"weights": self.weights, "covariances": shown, "means": means}

    def moment(self) -> CP:
        means, k = self.emission.white_means(self.emission), len(self.weights)
        lifted = with_ones(means / (np.sqrt(np.mean(means**2)) or 1.0))
        order = max(self.order or _order(means.shape[1], k), provable_order(len(lifted), k))
        return CP(self.weights, [lifted] * order)


@dataclass(frozen=True, eq=False, kw_only=True)
class SphericalMethod(MixtureMethod):
    """`covariance` is "auto", "separate" or "shared", unless one is `known`."""

    covariance: str = "auto"
    known: HostArray | None = None
    order: int | None = None

    def family(self, data: Samples, k: int, like: Any = None) -> SphericalFamily:
        needs_moments = (
            not self.refine or self.order or (self.known is not None and self.known.ndim)
        )
        groups = ALL if needs_moments or not data.is_wide else None
        return self._family(data.columns(groups, like and like.kept), data.count, k, self.refine)

    def mixture(self, weights: HostArray, emission: Any, data: Any) -> SphericalMixture:
        is_shared = self._is_shared(len(emission.kept), len(weights), self.refine)
        is_known = self.known is not None
        return SphericalMixture(
            weights, emission, self.order, is_shared, is_known, count=data.count
        )

    def estimate(
        self, family: SphericalFamily, data: Samples, k: int, run: Fitting, start: HostArray | None
    ) -> HostArray:
        return self.from_rows(family, data.rows, k, run, start, rough=False)

    def start(
        self, family: SphericalFamily, data: Samples, k: int, run: Fitting, given: HostArray | None
    ) -> HostArray | None:
        if self.order is None and (given is not None or k == 1):
            return given
        is_small = data.rows.count * data.width * k < _SMALL
        if self.order is None and (is_small or not _moments_are_worthwhile(family, k)):
            if k > _MOST_KMEANS:
                return None
            sample = start_sample(data, k, run.rng)
            return from_kmeans(family, Table(family.prepared(sample.rows)), with_extras(k), run.rng)
        return self.from_rows(
            family, Rows(data.rows.sample(self.moment_rows(k), run.rng)), k, run, given, True
        )

    def add_batch(self, sums: SampleSums | None, data: Samples, k: int, run: Fitting) -> SampleSums:
        size = min(data.width, k + SPARE_DIRECTIONS)
        order = self.order or _order(size, k)
        require_size(size, order)
        while size < data.width - 1 and (size + 2) ** order <= KEPT_WHOLE:
            size += 1  # more directions make up for the few rows that choose them

        def leading(head: Rows) -> HostArray:
            family = self._family(with_covariance(head), head.count, k, False)
            principal = principal_frame(family.columns, family.forward, size - SPARE_DIRECTIONS)
            return family.columns.padded(np.dot(family.forward, principal.forward).T).T

        sketched = data.width > _WHOLE_COVARIANCE and (self.known is None or not self.known.ndim)
        return (sums or SampleSums()).extended(data.rows, k, order, size, leading, sketched)

    def fit_sums(self, sums: SampleSums, k: int, run: Fitting) -> Fitted:
        family = self._family(columns := sums.columns(k - 1), sums.count, k, False)
        frame, given = sums.frame(columns), self.given(family)
        within = None if frame is None else np.dot(family.backward, frame)
        principal = principal_frame(columns, family.forward, k, within)
        along = sums.along(columns, np.dot(family.forward, principal.forward))
        stats = _estimate(family, along, principal, k, run, given, rough=False)
        return self.for_batches().fitted(family, self.ordered(family, stats, given), sums, run)

    def _family(self, columns: Any, count: float, k: int, refined: bool) -> SphericalFamily:
        general = gaussian_family("spherical", None, columns, count, False)
        return SphericalFamily.of(general, self._is_shared(general.size, k, refined), self.known)

    def _is_shared(self, size: int, k: int, refined: bool) -> bool:
        possible = refined or (k <= size and (self.order or _order(size, k)) == 3)
        if self.covariance == "separate" and not possible:
            raise ValueError(
                "moments alone give separate variances only at order 3 with no more components "
                "than dimensions; use covariance='shared', or fit with refine=True"
            )
        return self.covariance == "shared" or self.known is not None or not possible

    def from_rows(
        self,
        family: SphericalFamily,
        rows: Rows,
        k: int,
        run: Fitting,
        start: HostArray | None,
        rough: bool,
    ) -> HostArray:
        """Return the statistics that the moments of some rows give."""
        principal = principal_frame(family.columns, family.forward, k)
        order = self.order or _order(len(principal.backward), k)
        sums = principal.sums(family.standard_rows(rows), order)
        return _estimate(family, sums, principal, k, run, start, rough)


def moment_means(data: Samples, k: int, run: Fitting) -> HostArray | None:
    """Return rough `(k, d)` means of rows in memory, or None where moments would not pay."""
    method = SphericalMethod(max_iter=1, tol=1.0)
    if data.is_wide or not _moments_are_worthwhile(family := method.family(data, k), k):
        return None
    return family.distribution(method.from_rows(family, data.rows, k, run, None, True)).means


def _order(size: int, k: int) -> int:
    return symmetric_order(size + 1, k + (k > size))


def _moments_are_worthwhile(family: SphericalFamily, k: int) -> bool:
    """Whether a moment start is likely to be better than k-means, at a price worth paying."""
    size = min(len(family.columns.kept), k + SPARE_DIRECTIONS)
    order = _order(size, k)
    cheap = (size + 1) ** order * k < _START_WORK and monomial_count(
        size + 1, order
    ) < _START_ENTRIES
    enough = family.count >= _START_ROWS_A_COMPONENT * k and family.columns.covariance is not None
    return k > 1 and order <= _HIGHEST_START and cheap and enough


def _estimate(
    family: SphericalFamily,
    sums: Sums,
    principal: Principal,
    k: int,
    run: Fitting,
    start: HostArray | None,
    rough: bool,
) -> HostArray:
    """Return the statistics that the sums along the principal directions give."""
    is_shared, begin = rough or family.is_shared, None
    variance = family.variance or (principal.noise if is_shared else None)
    if start is not None:
        means = to_host(mean_features(start))[:, :-1] @ principal.forward
        begin = RoundMixture(shares(start), means, np.ones(len(start)))
    weights, means, variances = estimate_gaussians(
        sums, k, run, variance=variance, separate=not is_shared, rough=rough, start=begin
    )
    means = means @ principal.backward
    if rough:
        reach = math.sqrt(_FARTHEST_MEAN * means.shape[1])
        means /= np.maximum(np.linalg.norm(means, axis=1, keepdims=True) / reach, 1)
        weights = blended(weights, _EVEN_WEIGHTS)
    return RoundMixture(weights, means, variances).statistics()
