"""A tensor that lies in a few directions of its modes, kept as its coordinates there."""

import math
from collections.abc import Iterator, Sequence

from polyad.algebra.caching import cached_property
from polyad.algebra.cp import CP
from polyad.algebra.namespace import Array, conj, inner
from polyad.tensors.base import Tensor
from polyad.tensors.small import SmallCore, with_bases
from polyad.tensors.weights import Weights

Bases = Sequence[Array | None]
"""Orthonormal `(n_j, k_j)` columns for each mode, or None for a mode that is left as it is."""


def into_bases(factors: Sequence[Array], bases: Bases) -> list[Array]:
    """Return the coordinates of each factor's projection."""
    return [f if b is None else conj(b).T @ f for f, b in zip(factors, bases, strict=True)]


def out_of_bases(factors: Sequence[Array], bases: Bases) -> list[Array]:
    """Return the factors that have these coordinates."""
    return [f if b is None else b @ f for f, b in zip(factors, bases, strict=True)]


class ProjectedTensor(Tensor):
    """A core with the bases of its modes, and the weights of the tensor at its full shape.

    Contractions cost what the core's do, but the factors keep their own coordinates, which is
    where constraints such as nonnegativity are stated.
    """

    def __init__(self, core: Tensor, bases: Bases, weights: Weights) -> None:
        self.core, self.bases, self.weights = core, bases, weights
        self.shape, self.prototype, self.precision = weights.shape, core.prototype, core.precision
        self.work = core.work + sum(math.prod(b.shape) for b in bases if b is not None)

    @property
    def norm(self) -> float | None:
        return self.core.norm

    @cached_property
    def small_core(self) -> SmallCore | None:
        return self.core.small_core and with_bases(self.core.small_core, self.bases)

    def mttkrp(self, factors: Sequence[Array], mode: int) -> Array:
        product = self.core.mttkrp(into_bases(factors, self.bases), mode)
        return out_of_bases([product], [self.bases[mode]])[0]

    def sweep(self, factors: list[Array]) -> Iterator[Array]:
        small = into_bases(factors, self.bases)
        for mode, product in enumerate(self.core.sweep(small)):
            yield out_of_bases([product], [self.bases[mode]])[0]
            small[mode] = into_bases([factors[mode]], [self.bases[mode]])[0]

    def minus(self, cp: CP) -> Tensor:
        """Return the part of the residual that lies in the bases."""
        residual = self.core.minus(CP(cp.weights, into_bases(cp.factors, self.bases)))
        return ProjectedTensor(residual, self.bases, self.weights)

    def distance(self, cp: CP) -> float:
        small = CP(cp.weights, into_bases(cp.factors, self.bases))
        squared = self.core.distance(small) ** 2
        # What the bases lack is split by the first mode in which it lies outside them.
        inside = out_of_bases(small.factors, self.bases)
        for mode, basis in enumerate(self.bases):
            if basis is not None:
                part = [*inside[:mode], cp.factors[mode] - inside[mode], *cp.factors[mode + 1 :]]
                squared += max(inner(cp.weights, cp.weights @ self.term_gram(part)), 0.0)
        return math.sqrt(squared)
