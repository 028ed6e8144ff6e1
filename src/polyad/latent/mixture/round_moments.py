"""Round Gaussians from their moments: as an estimate, or roughly as a start."""

import math

import numpy as np

from polyad.algebra.monomials import monomial_count
from polyad.algebra.namespace import HostArray, to_host
from polyad.distributions.base import mean_features, shares
from polyad.distributions.spherical import RoundMixture, SphericalFamily
from polyad.latent.base import Fitting
from polyad.latent.spectral.decomposing import blended
from polyad.latent.spectral.gaussians import (
    SPARE_DIRECTIONS,
    Principal,
    estimate_gaussians,
    principal_frame,
)
from polyad.latent.spectral.orders import symmetric_order
from polyad.moments.sums import Sums
from polyad.runtime.blocks import Rows

_HIGHEST_START = 4
"""A moment of a higher order is too noisy to be a better start than k-means."""
_START_WORK, _START_ENTRIES = 1e8, 1e5
"""The most multiplications of a contraction, and distinct entries, of a moment for a start."""
_START_ROWS_A_COMPONENT = 50
_FARTHEST_MEAN = 3.0
"""In mean squared deviations. Noise can throw a weak term farther, where EM would never move it."""
_EVEN_WEIGHTS = 0.5
"""The share of even weights in a start, since a moment gives the weights least well."""


def least_order(size: int, k: int) -> int:
    """Return the order of the moment that suits k components in so many dimensions."""
    return symmetric_order(size + 1, k + (k > size))


def are_worthwhile(family: SphericalFamily, k: int) -> bool:
    """Whether a moment start is likely to be better than k-means, at a price worth paying."""
    size = min(family.size, k + SPARE_DIRECTIONS)
    if k == 1 or (order := least_order(size, k)) > _HIGHEST_START:
        return False
    work, entries = (size + 1) ** order * k, monomial_count(size + 1, order)
    enough = family.count >= _START_ROWS_A_COMPONENT * k and family.columns.covariance is not None
    return work < _START_WORK and entries < _START_ENTRIES and enough


def from_rows(
    family: SphericalFamily,
    rows: Rows,
    k: int,
    run: Fitting,
    start: HostArray | None = None,
    order: int | None = None,
    rough: bool = True,
) -> HostArray:
    """Return the statistics that the moments of some rows give."""
    principal = principal_frame(family.columns, family.forward, k)
    order = order or least_order(len(principal.backward), k)
    sums = principal.sums(family.standard_rows(rows), order)
    return from_sums(family, sums, principal, k, run, start, rough)


def from_sums(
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
