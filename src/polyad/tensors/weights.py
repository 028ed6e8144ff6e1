"""How much each entry of a tensor counts: 1 by default, and 0 if it is missing.

Least squares needs of the weights W only the normal matrices JᵀWJ, where J is the Jacobian of the
model's entries by its factors. Each kind of weights computes them in its own cheapest way.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar

from polyad.algebra.caching import cached_property
from polyad.algebra.namespace import Array, conj, namespace
from polyad.algebra.products import grams, hadamard, pair_products, unpack_pairs

Gramian = Callable[[Sequence[Array]], list[Array]]
"""Maps an `(n_j, R)` move of each factor to its image under JᵀWJ."""


class Weights(ABC):
    """Nonnegative weights for the entries of a tensor of some `shape`."""

    is_unit: ClassVar[bool] = False
    shape: tuple[int, ...]
    count: int
    """The number of entries whose weight is not 0."""
    total: float
    """The sum of the weights."""
    work: int
    """Roughly the multiplications of `contract`, for each column."""

    @abstractmethod
    def contract(self, factors: Sequence[Array], mode: int) -> Array:
        """Return the MTTKRP of the weights: `(n_mode, R)`, or `(R,)` if all rows are the same."""

    @abstractmethod
    def gramian(self, factors: Sequence[Array]) -> Gramian:
        """Return JᵀWJ at these factors, as a function."""

    @cached_property
    def mask(self) -> "Weights":
        """Weights of 1 wherever these are not 0."""
        if self.total == self.count:
            return self
        return UnitWeights(self.shape) if self.count == math.prod(self.shape) else self._signs()

    def _signs(self) -> "Weights":
        """Return `mask`, for a kind that can hold other weights than 0 and 1."""
        raise NotImplementedError

    def row_gram(self, factors: Sequence[Array], mode: int) -> Array:
        """Return the `(n_mode, R, R)` normal matrices of a factor's rows, or one for them all."""
        packed = self.contract([pair_products(factor) for factor in factors], mode)
        return unpack_pairs(packed, factors[0].shape[1])

    def row_grams(self, factors: Sequence[Array]) -> list[Array]:
        """Return `row_gram` for every mode."""
        return [self.row_gram(factors, mode) for mode in range(len(self.shape))]

    def term_gram(self, factors: Sequence[Array]) -> Array:
        """Return the `(R, R)` weighted inner products of the rank-one terms."""
        mode = self.shape.index(min(self.shape))
        pairs = factors[mode][:, :, None] * conj(factors[mode])[:, None, :]
        return namespace(pairs).sum(self.row_gram(factors, mode) * pairs, axis=0)

    def lengthened(self, shape: Sequence[int]) -> "Weights":
        """Return these weights at a shape that is longer only in modes along which they repeat."""
        raise NotImplementedError

    def matrix(self, factors: Sequence[Array]) -> Array | None:
        """Return JᵀWJ as a matrix, indexed by mode, row and term, if this kind can form it."""
        return None


class UnitWeights(Weights):
    """Every entry is known and counts once, so the normal matrices come from Gram matrices."""

    is_unit = True

    def __init__(self, shape: Sequence[int]) -> None:
        self.shape = tuple(shape)
        self.total = self.count = math.prod(shape)
        self.work = sum(shape)

    def lengthened(self, shape: Sequence[int]) -> Weights:
        return UnitWeights(shape)

    def contract(self, factors: Sequence[Array], mode: int) -> Array:
        return hadamard([conj(f.sum(axis=0)) for j, f in enumerate(factors) if j != mode])

    def row_gram(self, factors: Sequence[Array], mode: int) -> Array:
        return hadamard(grams([f for j, f in enumerate(factors) if j != mode]))

    def term_gram(self, factors: Sequence[Array]) -> Array:
        return hadamard(grams(factors))

    def gramian(self, factors: Sequence[Array]) -> Gramian:
        gram, modes = grams(factors), range(len(factors))
        own = [hadamard(gram, a) for a in modes]
        pair = [[hadamard(gram, a, b) for b in modes] for a in modes]

        def product(moves: Sequence[Array]) -> list[Array]:
            overlap = [move.T @ conj(factor) for move, factor in zip(moves, factors, strict=True)]
            cross = [sum(pair[a][b] * overlap[b] for b in modes if b != a) for a in modes]
            return [moves[a] @ own[a] + factors[a] @ cross[a] for a in modes]

        return product


class WeightsWithGaps(Weights):
    """Weights that follow a cheap `pattern` but for a few `gaps`, which are taken away from it."""

    def __init__(self, pattern: Weights, gaps: Weights) -> None:
        self.pattern, self.gaps = pattern, gaps
        self.shape = pattern.shape
        self.count, self.total = pattern.count - gaps.count, pattern.total - gaps.total
        self.work = pattern.work + gaps.work

    def _signs(self) -> Weights:
        return WeightsWithGaps(self.pattern.mask, self.gaps.mask)

    def contract(self, factors: Sequence[Array], mode: int) -> Array:
        return self.pattern.contract(factors, mode) - self.gaps.contract(factors, mode)

    def row_gram(self, factors: Sequence[Array], mode: int) -> Array:
        return self.pattern.row_gram(factors, mode) - self.gaps.row_gram(factors, mode)

    def gramian(self, factors: Sequence[Array]) -> Gramian:
        whole, lost = self.pattern.gramian(factors), self.gaps.gramian(factors)
        return lambda moves: [a - b for a, b in zip(whole(moves), lost(moves), strict=True)]


def rows_times(rows: Array, normal: Array) -> Array:
    """Multiply `(n, R)` rows by one `(R, R)` matrix, or each by its own of `(n, R, R)`."""
    return rows @ normal if normal.ndim == 2 else (rows[:, None, :] @ normal)[:, 0, :]
