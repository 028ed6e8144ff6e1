"""A tensor that is given as a CP model, such as one with too many terms."""

import math
from collections.abc import Sequence

import numpy as np

from polyad.algebra.caching import cached_property
from polyad.algebra.cp import CP, squared_norm
from polyad.algebra.namespace import Array
from polyad.algebra.products import grams, hadamard, leading_eigenpairs
from polyad.tensors.base import CORE_LIMIT, Compression, Tensor, cp_mttkrp


class FactoredTensor(Tensor):
    """A NumPy model whose entries are never computed."""

    def __init__(self, cp: CP) -> None:
        self.cp, self.shape, self.prototype = cp, cp.shape, np.empty(0)
        self.work = cp.rank * sum(cp.shape)

    @cached_property
    def norm(self) -> float:
        return math.sqrt(squared_norm(self.cp))

    def mttkrp(self, factors: Sequence[Array], mode: int) -> Array:
        return cp_mttkrp(self.cp, factors, mode)

    def compress(
        self, size: int, rng: np.random.Generator, *, symmetric: bool, thorough: bool
    ) -> Compression | None:
        if math.prod(min(n, size, self.cp.rank) for n in self.shape) > CORE_LIMIT:
            return None
        gram, bases = grams(self.cp.factors), []
        for mode, factor in enumerate(self.cp.factors):
            span, scaled = np.linalg.qr(factor * self.cp.weights)
            bases.append(
                span @ leading_eigenpairs(scaled @ hadamard(gram, mode) @ scaled.T, size)[1]
            )
        bases = bases[:1] * self.order if symmetric else bases
        core = CP(self.cp.weights, [b.T @ f for b, f in zip(bases, self.cp.factors, strict=True)])
        return Compression(core.to_tensor(), bases)
