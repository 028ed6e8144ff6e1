"""A mixture of spherical Gaussians."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from polyad.algebra.cp import CP
from polyad.algebra.namespace import HostArray
from polyad.data.columns import ALL, with_covariance
from polyad.data.samples import Samples
from polyad.distributions.gaussian import Gaussians
from polyad.distributions.spherical import SphericalFamily
from polyad.latent.base import Fitted, Fitting
from polyad.latent.mixture.gaussian import gaussian_start
from polyad.latent.mixture.method import MixtureMethod
from polyad.latent.mixture.model import Mixture
from polyad.latent.mixture.round_moments import from_rows, from_sums, least_order
from polyad.latent.mixture.roundness import freer_shapes_fit_better
from polyad.latent.mixture.starts import moment_sample
from polyad.latent.spectral.batches import KEPT_WHOLE, SampleSums
from polyad.latent.spectral.gaussians import SPARE_DIRECTIONS, principal_frame
from polyad.latent.spectral.orders import provable_order, require_size
from polyad.moments.sums import with_ones
from polyad.runtime.blocks import Rows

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
        order = max(self.order or least_order(means.shape[1], k), provable_order(len(lifted), k))
        return CP(self.weights, [lifted] * order)


@dataclass(frozen=True, eq=False, kw_only=True)
class SphericalMethod(MixtureMethod):
    """`covariance` is "auto", "separate" or "shared", unless a number or matrix is `known`."""

    covariance: str = "auto"
    known: Any = None
    order: int | None = None

    def family(self, data: Samples, k: int, like: Any = None) -> SphericalFamily:
        needs_moments = not self.refine or self.order or np.ndim(self.known)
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
        return from_rows(family, data.rows, k, run, start, self.order, rough=False)

    def start(
        self, family: SphericalFamily, data: Samples, k: int, run: Fitting, given: HostArray | None
    ) -> HostArray | None:
        if self.order is None:
            return gaussian_start(family, data, k, run) if given is None else given
        return from_rows(family, moment_sample(data.rows, k, run.rng), k, run, given, self.order)

    def doubts(self, fitted: Fitted, data: Samples, run: Fitting) -> Iterable[str]:
        if self.known is None and self.refine and freer_shapes_fit_better(self, fitted, data, run):
            yield (
                "The clusters are not round: covariances of a freer shape fit far better. Use "
                "polyad.GaussianMixture(covariance_type='auto'), or --covariance auto."
            )

    def add_batch(self, sums: SampleSums | None, data: Samples, k: int, run: Fitting) -> SampleSums:
        size = min(data.width, k + SPARE_DIRECTIONS)
        order = self.order or least_order(size, k)
        require_size(size, order)
        while size < data.width - 1 and (size + 2) ** order <= KEPT_WHOLE:
            size += 1  # more directions make up for the few rows that choose them

        def leading(head: Rows) -> HostArray:
            family = self._family(with_covariance(head), head.count, k, False)
            principal = principal_frame(family.columns, family.forward, size - SPARE_DIRECTIONS)
            return family.columns.padded(np.dot(family.forward, principal.forward).T).T

        sketched = data.width > _WHOLE_COVARIANCE and not np.ndim(self.known)
        return (sums or SampleSums()).extended(data.rows, k, order, size, leading, sketched)

    def fit_sums(self, sums: SampleSums, k: int, run: Fitting) -> Fitted:
        family = self._family(columns := sums.columns(k - 1), sums.count, k, False)
        frame, given = sums.frame(columns), self.given(family)
        within = None if frame is None else np.dot(family.backward, frame)
        principal = principal_frame(columns, family.forward, k, within)
        along = sums.along(columns, np.dot(family.forward, principal.forward))
        stats = from_sums(family, along, principal, k, run, given, rough=False)
        return self.for_batches().fitted(family, self.ordered(family, stats, given), sums, run)

    def _family(self, columns: Any, count: float, k: int, refined: bool) -> SphericalFamily:
        is_shared = self._is_shared(len(columns.kept), k, refined)
        return SphericalFamily.plain(columns, count, is_shared, self.known)

    def _is_shared(self, size: int, k: int, refined: bool) -> bool:
        possible = refined or (k <= size and (self.order or least_order(size, k)) == 3)
        if self.covariance == "separate" and not possible:
            raise ValueError(
                "moments alone give separate variances only at order 3 with no more components "
                "than dimensions; use covariance='shared', or fit with refine=True"
            )
        return self.covariance == "shared" or self.known is not None or not possible
