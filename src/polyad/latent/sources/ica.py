"""Independent component analysis with any number of sources."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.optimize import brentq
from scipy.special import gammaln

from polyad.algebra.cp import CP
from polyad.algebra.monomials import monomial_count
from polyad.algebra.namespace import Array, HostArray, like, namespace
from polyad.algebra.products import unit_columns
from polyad.data.columns import Columns, standardized, whitening
from polyad.data.samples import Samples
from polyad.latent.base import Fitted, Fitting
from polyad.latent.sources.counting import count_sources
from polyad.latent.sources.directions import Directions, hides_noise
from polyad.latent.sources.lines import along_lines, keeping_lines
from polyad.latent.sources.method import SourcesMethod
from polyad.latent.sources.model import Sources
from polyad.latent.sources.outliers import without_outliers
from polyad.latent.sources.square import refine_square, without_surplus
from polyad.runtime.blocks import Rows

_MISFIT, _UNSTABLE = 0.15, 0.3
"""Sources that miss a direction's variance by the first share leave noise, or have errors in their
own variances. If they give less than the second, an exact solution is unstable in either case."""
_REWEIGHTINGS, _LEAST_WEIGHT = 25, 1e-6
_UNIFORM, _COIN, _HEAVIEST = -1.2, -2.0, 1e3
"""The excess kurtosis of those two laws, and the most that is drawn."""


@dataclass(frozen=True, eq=False)
class IndependentSources(Sources):
    """Sources, and how they are estimated from rows.

    Attributes
    ----------
    whitener : array
        Maps the kept columns to white ones.
    sparse : bool
        Asks for the MAP estimate, where there are more sources than sensors.
    noisy : bool
        Whether the sources leave so much of the covariance that an exact solution would amplify it.
    on_lines : bool
        Whether loud samples lie along the directions.
    """

    whitener: HostArray
    sparse: bool
    noisy: bool
    on_lines: bool

    def parameters(self) -> dict[str, Any]:
        return {"mixing": self.mixing, **super().parameters()}

    def transform(self, rows: Rows) -> Array:
        deviations = np.sqrt(self.variances)
        white = (self.whitener.T @ self.mixing[self.kept]) * deviations
        sparse = self.sparse and white.shape[1] > len(white)
        # In white coordinates the least mean squared error, Aᵀ C⁻¹ x, needs no inverse.
        inverse = white if self.noisy else np.linalg.pinv(white).T
        values, vectors = np.linalg.eigh(white @ white.T)
        noise = self.noisy * (vectors * np.maximum(1 - values, 0)) @ vectors.T

        def on_block(block: Array) -> Array:
            sources = block @ like(inverse, block)
            if sparse:
                sources = _least_l1(block, sources, like(white, block), like(noise, block))
            return sources * like(deviations, block)

        white_rows = standardized(rows, self.mean, self.kept, self.whitener)
        return white_rows.collect(on_block, max(2**19 // white.size, 64))

    def draw_sources(self, count: int, rng: np.random.Generator) -> HostArray:
        columns = [_with_kurtosis(kurtosis, count, rng) for kurtosis in self.kurtosis]
        return np.asarray(np.column_stack(columns) * np.sqrt(self.variances))

    @property
    def rests_on_cumulant(self) -> bool:
        return not self.on_lines

    def moment(self) -> CP:
        cp, order = super().moment(), 4
        size, k = cp.factors[0].shape
        # Lines show in moments of every order, so take the first that has enough entries.
        while self.on_lines and size > 1 and k * size > monomial_count(size, order):
            order += 2
        return CP(cp.weights, [cp.factors[0]] * order)

    def theorem(self) -> str | None:
        if not self.on_lines:
            return None
        return (
            "loud samples lie along these directions, and independent sources that are not "
            "Gaussian fix their directions (Eriksson and Koivunen, 2004); variances_ and kurtosis_ "
            "are fitted to the moments, and have no such proof"
        )

    def proof_gap(self) -> str | None:
        directions = unit_columns(self.whitener.T @ self.mixing[self.kept])[0]
        if not hides_noise(directions, self.whitener.T @ self.whitener, self.count):
            return None
        return (
            "with these directions round noise looks like more variance in the sources, so "
            "noise_variance_ is taken to be 0, and kurtosis_ and variances_ rest on that"
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class ICAMethod(SourcesMethod):
    """`sparse` is passed on to the model. `on_lines` is set for a refit of a model that is."""

    sparse: bool = False
    on_lines: bool = False

    def refit(self, data: Samples, start: Sources, run: Fitting) -> Fitted:
        method = replace(self, on_lines=not start.rests_on_cumulant)
        return SourcesMethod.refit(method, data, start, run)

    def choose(self, data: Samples, run: Fitting) -> tuple[int, list[dict[str, Any]]]:
        return count_sources(without_outliers(data), run)

    def model(
        self, found: Directions, fields: dict[str, Any], columns: Columns, data: Any, run: Fitting
    ) -> IndependentSources:
        return IndependentSources(
            **fields,
            whitener=whitening(columns.inner)[0],
            sparse=self.sparse,
            noisy=_is_noisy(found),
            on_lines=found.on_lines,
        )

    def refined(self, found: Directions, run: Fitting) -> Directions:
        (size, k), limits = found.vectors.shape, (self.max_iter, self.tol, run)
        if size == 1:
            return found
        if self.on_lines:
            return keeping_lines(found, *limits)
        if k > size:
            return along_lines(found, *limits) or without_surplus(found, *limits)
        return refine_square(found, *limits)


def _is_noisy(found: Directions) -> bool:
    """Whether to solve x = A s exactly would do much worse than the least mean squared error."""
    size, k = found.vectors.shape
    variances, noise = found.variances()
    # The share of the data's variance that the sources give, in each direction that they span.
    factor = found.vectors * np.sqrt(variances) if k > size else found.vectors
    left, values, _ = np.linalg.svd(factor, full_matrices=False)
    chance = min(2 * (min(k, size) / found.count) ** 0.5, _UNSTABLE)
    if found.correlated or np.abs(values**2 - 1).max() < _MISFIT + chance:
        return False
    amplified = noise * np.linalg.norm(found.forward @ left / values.clip(1e-9), 2) ** 2
    return bool(k <= size or values[-1] ** 2 < _UNSTABLE or amplified > _MISFIT)


def _least_l1(block: Array, sources: Array, mixing: Array, noise: Array) -> Array:
    """Move sources to the least absolute sum that gives each row, to within Gaussian noise.

    This is reweighted least squares.
    """
    xp = namespace(block)
    floor = _LEAST_WEIGHT * xp.max(xp.abs(sources), axis=1, keepdims=True) + 1e-30
    for _ in range(_REWEIGHTINGS):
        weighted = mixing * (xp.abs(sources) + floor)[:, None, :]
        covariance = weighted @ mixing.T + noise
        sources = (weighted.mT @ xp.linalg.solve(covariance, block[..., None]))[..., 0]
    return sources


def _with_kurtosis(kurtosis: float, count: int, rng: np.random.Generator) -> HostArray:
    """Draw from the unit-variance exponential power law of this excess kurtosis, or nearest it."""
    signs = rng.choice([-1.0, 1.0], count)
    if kurtosis < _UNIFORM + 0.01:  # flatter than uniform: blend in a coin
        share = np.clip((_UNIFORM - kurtosis) / (_UNIFORM - _COIN), 0, 1)
        sizes = np.where(rng.random(count) < share, 1.0, rng.uniform(0, 3**0.5, count))
        return np.asarray(signs * sizes)

    def log_moment(power: int, h: float) -> float:
        return float(gammaln((power + 1) * h) - gammaln(h))

    target = math.log(3 + min(kurtosis, _HEAVIEST))
    h = brentq(lambda h: log_moment(4, h) - 2 * log_moment(2, h) - target, 0.01, 6.0)
    return np.asarray(signs * rng.gamma(h, size=count) ** h / math.exp(log_moment(2, h) / 2))
