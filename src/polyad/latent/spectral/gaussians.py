"""The moment estimate of a spherical Gaussian mixture (BCV 5.4), from sums of centred samples."""

import math
from typing import NamedTuple

import numpy as np

from polyad.algebra.cp import CP
from polyad.algebra.namespace import HostArray
from polyad.algebra.products import leading_eigenpairs
from polyad.data.columns import Columns, in_single_precision, projected
from polyad.distributions.spherical import RoundMixture
from polyad.latent.base import Fitting
from polyad.latent.spectral.decomposing import (
    as_weights,
    decompose_family,
    decompose_moment,
    safe_divisor,
)
from polyad.latent.spectral.orders import require_size
from polyad.moments.hermite import hermite_tensor
from polyad.moments.sums import Sums, power_sums, symmetrized, with_ones
from polyad.runtime.blocks import Rows
from polyad.solvers.base import Problem
from polyad.solvers.terms import reweighted
from polyad.tensors.dense import DenseTensor

SPARE_DIRECTIONS = 4
"""The principal directions beyond k that a moment is taken in."""

_LEAST_OVERLAP = 0.3
"""A direction of the means that a frame holds less of than this cannot be restored from it."""
_FEW_DIMENSIONS = 4
_CONSTANT, _CONSTANT_IN_FEW = 0.7, 1.0
"""The constant coordinate, in deviations. A larger one makes the terms more nearly parallel."""
_CONSTANT_BESIDE_MEANS = 0.5
"""At an even order only the constant tells a mean from its opposite, so it must not be small."""
_GUESSED_NOISE = 0.8
"""The share of the least principal variance that a rough estimate takes to be noise."""
_LEAST_VARIANCE = 1e-3
"""Of the pooled variance. Noise can make a component's own estimate negative."""


class Principal(NamedTuple):
    """Orthonormal `(d, m)` directions, the way back for a mean, and the noise's variance."""

    forward: HostArray
    backward: HostArray
    noise: float | None
    """None where the means may fill every direction."""

    def sums(self, rows: Rows, order: int) -> Sums:
        """Return the sums of the coordinates of centred rows, about zero."""
        count = self.forward.shape[1]
        require_size(count, order)
        coordinates = in_single_precision(projected(rows, self.forward))
        return power_sums(coordinates, order).unpacked().about([np.zeros(count)] * order)


def principal_frame(
    columns: Columns, forward: HostArray, k: int, within: HostArray | None = None
) -> Principal:
    """Return the directions that hold k means, for the columns times `forward`.

    They are chosen in the span of `within`, if it is given. That tilts them a little away from the
    means, which span k - 1 principal directions, and `backward` undoes the tilt.
    """
    covariance = np.dot(np.dot(forward.T, columns.inner), forward)
    spectrum, basis = leading_eigenpairs(covariance, len(covariance))
    noise = float(spectrum[k - 1 :].mean()) if k <= len(spectrum) else None
    if within is None:
        leading = basis[:, : k + SPARE_DIRECTIONS]
        return Principal(leading, leading.T, noise)
    span, signal = np.linalg.qr(within)[0], basis[:, : k - 1]
    leading = span @ leading_eigenpairs(span.T @ covariance @ span, k + SPARE_DIRECTIONS)[1]
    return Principal(leading, np.linalg.pinv(signal.T @ leading, _LEAST_OVERLAP) @ signal.T, noise)


def estimate_gaussians(
    sums: Sums,
    k: int,
    run: Fitting,
    *,
    variance: float | None,
    separate: bool,
    rough: bool,
    start: RoundMixture | None = None,
) -> RoundMixture:
    """Decompose the Hermite moment of `(c, x)`, for principal components x of mean variance 1.

    The constant c shows a mean at the origin. `separate` variances need k ≤ d.
    """
    order, size = sums.total.ndim, len(sums.shifts[0])
    spectrum = np.diag(sums.moment(0, 1))
    constant = _CONSTANT if size > _FEW_DIMENSIONS else _CONSTANT_IN_FEW
    if order % 2 == 0:
        constant = max(constant, _CONSTANT_BESIDE_MEANS * math.sqrt(spectrum.max()))
    lifted = _with_constant(sums, constant)
    begin = start and CP(start.weights, [_lift(start.means, constant)] * order)

    def moment(value: float, degree: int = order) -> HostArray:
        return hermite_tensor(lifted, np.diag(np.r_[0, np.full(size, value)]), degree)

    spread = None
    if variance is None and k <= size:
        variance = float(spectrum[k - 1 :].mean())  # the means span only k - 1 directions
        if separate and order == 3:
            spread = np.einsum("ijj->i", lifted.moment(0, 1, 2)[:, k:, k:]) / (size - k + 1)
    if variance is None and not rough:
        variance, cp = decompose_family(moment, (0.0, float(spectrum.min())), k, run, begin)
    else:
        variance = _GUESSED_NOISE * float(spectrum.min()) if variance is None else variance
        tensor = moment(variance) if spread is None else _with_own_variances(lifted, spread)
        cp = decompose_moment(tensor, k, run, symmetric=True, rough=rough, start=begin)
    lead = safe_divisor(cp.factors[0][0] / constant)
    means = (cp.factors[0][1:] / lead).T
    weights = (
        cp.weights * lead**order
        if rough
        else _weights_from_two_orders(cp, moment(variance, order - 1))
    )
    weights, variances = as_weights(weights), np.full(k, variance)
    if spread is not None:  # it is the sum of weight × variance × (c, mean)
        variances = np.linalg.lstsq(_lift(means, constant) * weights, spread)[0]
    return RoundMixture(
        weights,
        means,
        np.clip(variances, _LEAST_VARIANCE * variance + 1e-12, spectrum.sum() + 1e-12),
    )


def _lift(means: HostArray, constant: float) -> HostArray:
    lifted = with_ones(means)
    lifted[0] = constant
    return np.asarray(lifted)


def _with_constant(sums: Sums, constant: float) -> Sums:
    """Return the sums of `(constant, x)`."""
    size, order = len(sums.total), sums.total.ndim
    index = np.r_[0, :size]
    scale = np.r_[1, constant, np.ones(size - 1)]
    total = sums.total[np.ix_(*[index] * order)] * math.prod(np.ix_(*[scale] * order))
    return Sums(total, (np.zeros(size),) * order)


def _with_own_variances(lifted: Sums, spread: HostArray) -> HostArray:
    """Hsu and Kakade's correction of the third moment, for one variance a component."""
    noise = np.diag(np.r_[0, np.ones(len(spread) - 1)])
    return np.asarray(lifted.moment(0, 1, 2) - 3 * symmetrized(np.multiply.outer(spread, noise)))


def _weights_from_two_orders(cp: CP, lower: HostArray) -> HostArray:
    """Lemma 5.7, corrected: w = (|u·v|/|v|²)^(l(l-1)), for v = w^(1/l) μ, u = w^(1/(l-1)) μ."""
    order = len(cp.factors)
    fitted = reweighted(Problem(DenseTensor(lower), cp.rank), cp.factors[1:])
    u = np.abs(fitted.weights) ** (1 / (order - 1))
    v = np.abs(cp.weights) ** (1 / order)
    return np.asarray(np.minimum(u / (v + 1e-30), 1.0) ** (order * (order - 1)))
