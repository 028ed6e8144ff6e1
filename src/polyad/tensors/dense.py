"""A tensor held as one array."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from polyad.algebra.caching import cached_property
from polyad.algebra.cp import CP, balanced_split
from polyad.algebra.namespace import (
    Array,
    HostArray,
    cast,
    conj,
    epsilon,
    inner,
    is_complex,
    namespace,
    take,
    to_host,
    zeros,
)
from polyad.algebra.products import khatri_rao
from polyad.tensors.base import Compression, EntryLoss, Residual, Tensor
from polyad.tensors.compression import compress_by_projection, project
from polyad.tensors.small import SmallCore, small_core

BLOCK = 2**19
"""Entries of a temporary array that is small enough to ignore, and to stay in cache."""

CHEAP_COPY = 2**22
"""Up to this many entries, a copy in another dtype or order costs less than doing without it."""

LEAST_RATE = 1e-200
"""Added to a rate of counts, so that its logarithm is finite where every term has underflowed."""

_SINGLE_RANGE = 1e8
"""A norm within this factor of 1 leaves float32 room for the squares that a solver forms."""


class DenseTensor(Tensor):
    """A C-ordered floating-point array, which is never written to or copied whole.

    Contractions run in the array's dtype. `dtype` is the one that solvers work in, and
    `precision` that of the data, where the array is a wider copy of it.
    """

    array: Array

    def __init__(self, data: Array, dtype: object = None, precision: float = 0.0) -> None:
        self.array, self.xp = data, namespace(data)
        self.shape = tuple(int(n) for n in data.shape)
        double = np.complex128 if is_complex(data) else self.xp.float64
        self.prototype = cast(zeros((0,), data), dtype or double)
        self.rounding = epsilon(data)
        self.precision = max(precision, self.rounding)
        # A sweep takes two matrix products. One contracts the modes from `_suffix` on and serves
        # those before; the other contracts those before `_prefix` and serves the rest. Forming a
        # Khatri-Rao product costs more than reading a partial result of its size.
        self._suffix = balanced_split(self.shape, right_cost=2.0)
        self._prefix = min(balanced_split(self.shape, right_cost=0.5), self._suffix)
        size = math.prod(self.shape)
        lefts = [math.prod(self.shape[:cut]) for cut in (self._prefix, self._suffix)]
        self._columns = max(max(size // 8, 8 * BLOCK) // max(lefts[1], size // lefts[0]), 1)

    @cached_property
    def norm(self) -> float:
        flat = self.xp.reshape(self.array, (-1,))
        size = flat.shape[0]
        step = size if self.array.dtype == self.prototype.dtype else BLOCK // 8
        blocks = (  # long float32 sums drift
            cast(flat[start : min(start + step, size)], self.prototype.dtype)
            for start in range(0, size, step)
        )
        return math.sqrt(sum(inner(block, block) for block in blocks))

    @cached_property
    def small_core(self) -> SmallCore | None:
        return small_core(self.array)

    def mttkrp(self, factors: Sequence[Array], mode: int) -> Array:
        rank, parts = factors[0].shape[1], []
        for start in range(0, rank, self._columns):
            block = [factor[:, start : min(start + self._columns, rank)] for factor in factors]
            parts.append(self._finish(self._partial(block, mode), block, mode))
        return parts[0] if len(parts) == 1 else self.xp.concat(parts, axis=1)

    def sweep(self, factors: list[Array], step: int = 1) -> Iterator[Array]:
        """As for any tensor; with a `step` of -1, from the last mode to the first."""
        if factors[0].shape[1] > self._columns:
            yield from (self.mttkrp(factors, mode) for mode in range(self.order)[::step])
            return
        for modes in (range(self._suffix), range(self._suffix, self.order))[::step]:
            partial = self._partial(factors, modes[0])
            for mode in modes[::step]:
                yield self._finish(partial, factors, mode)
            del partial

    def _partial(self, factors: Sequence[Array], mode: int) -> Array:
        """Contract the end of the tensor that `mode` is not in: `(R, product of the rest)`."""
        leading = mode < self._suffix
        ends = factors[self._suffix :] if leading else factors[: self._prefix]
        product = cast(conj(khatri_rao(ends)), self.array.dtype)
        if leading:
            return product.T @ self.xp.reshape(self.array, (-1, product.shape[0])).T
        return product.T @ self.xp.reshape(self.array, (product.shape[0], -1))

    def _finish(self, partial: Array, factors: Sequence[Array], mode: int) -> Array:
        """Contract what is left in a partial result, but for `mode`."""
        first, stop = (0, self._suffix) if mode < self._suffix else (self._prefix, self.order)
        xp, rank = self.xp, partial.shape[0]
        if after := factors[mode + 1 : stop]:
            vectors = cast(conj(khatri_rao(after)), partial.dtype).T[:, :, None]
            partial = xp.reshape(partial, (rank, -1, vectors.shape[1])) @ vectors
        if before := factors[first:mode]:
            vectors = cast(conj(khatri_rao(before)), partial.dtype).T[:, None, :]
            partial = vectors @ xp.reshape(partial, (rank, -1, self.shape[mode]))
        return cast(xp.reshape(partial, (rank, -1)).T, factors[0].dtype)

    def compress(
        self, size: int, rng: np.random.Generator, *, symmetric: bool, thorough: bool
    ) -> Compression:
        return compress_by_projection(
            lambda bases: project(self.array, bases), self.shape, size, rng, symmetric, thorough
        )

    def in_single_precision(self) -> Tensor:
        if self.observed > CHEAP_COPY or not 1 / _SINGLE_RANGE < self.norm < _SINGLE_RANGE:
            return self
        single = np.complex64 if is_complex(self.array) else self.xp.float32
        return DenseTensor(cast(self.array, single), single)

    def take(self, indices: HostArray, mode: int) -> "DenseTensor":
        return DenseTensor(take(self.array, indices, mode), self.prototype.dtype, self.precision)

    def slice_losses(self, loss: EntryLoss, cp: CP, mode: int) -> HostArray:
        return array_slice_losses(self.array, None, loss, cp, mode)

    def share_counts(self, factors: Sequence[HostArray]) -> tuple[list[HostArray], float]:
        rates = CP(np.ones(factors[0].shape[1]), list(factors)).to_tensor()
        rates += LEAST_RATE
        log_rates = inner(self.array, np.log(rates))
        products = DenseTensor(np.divide(self.array, rates, out=rates)).mttkrps(factors)
        return [f * product for f, product in zip(factors, products, strict=True)], log_rates

    def minus(self, cp: CP) -> Tensor:
        if self.observed > BLOCK:
            return Residual(self, cp)
        return DenseTensor(
            self.array - cast(cp.to_tensor(), self.array.dtype), self.prototype.dtype
        )

    def distance(self, cp: CP) -> float:
        left = khatri_rao(cp.factors[: self._suffix]) * cp.weights
        right = khatri_rao(cp.factors[self._suffix :])
        rows, total = left.shape[0], 0.0
        matrix = self.xp.reshape(self.array, (rows, -1))
        step = max(BLOCK // 4 // right.shape[0], 1)
        for start in range(0, rows, step):
            block = slice(start, min(start + step, rows))
            residual = left[block, :] @ right.T
            residual -= matrix[block, :]
            total += inner(residual, residual)
        return math.sqrt(total)


class ReversedTensor(Tensor):
    """A tensor with its modes in reverse order: a Fortran-ordered array, without a copy."""

    def __init__(self, tensor: DenseTensor) -> None:
        self.tensor, self.array, self.shape = tensor, tensor.array.T, tensor.shape[::-1]
        self.prototype = tensor.prototype
        self.precision, self.rounding = tensor.precision, tensor.rounding

    @property
    def norm(self) -> float:
        return self.tensor.norm

    def mttkrp(self, factors: Sequence[Array], mode: int) -> Array:
        return self.tensor.mttkrp(factors[::-1], self.order - 1 - mode)

    def sweep(self, factors: list[Array]) -> Iterator[Array]:
        backwards = factors[::-1]
        for mode, product in enumerate(self.tensor.sweep(backwards, step=-1)):
            yield product
            backwards[-1 - mode] = factors[mode]

    def compress(
        self, size: int, rng: np.random.Generator, *, symmetric: bool, thorough: bool
    ) -> Compression:
        core, bases, *_ = self.tensor.compress(size, rng, symmetric=symmetric, thorough=thorough)
        return Compression(np.ascontiguousarray(core.T), bases[::-1])

    def distance(self, cp: CP) -> float:
        return self.tensor.distance(CP(cp.weights, cp.factors[::-1]))

    def take(self, indices: HostArray, mode: int) -> Tensor:
        return ReversedTensor(self.tensor.take(indices, self.order - 1 - mode))

    def slice_losses(self, loss: EntryLoss, cp: CP, mode: int) -> HostArray:
        backwards = CP(cp.weights, cp.factors[::-1])
        return self.tensor.slice_losses(loss, backwards, self.order - 1 - mode)


def array_slice_losses(
    values: Array, weights: Array | None, loss: EntryLoss, cp: CP, mode: int
) -> HostArray:
    """Do `Tensor.slice_losses` for an array, and weights of its shape, a few rows at a time."""
    length, others = values.shape[0], tuple(j for j in range(values.ndim) if j != mode)
    step, sums = max(BLOCK // math.prod(values.shape[1:]), 1), []
    for start in range(0, length, step):
        rows = slice(start, min(start + step, length))
        model = CP(cp.weights, [cp.factors[0][rows], *cp.factors[1:]]).to_tensor()
        losses = loss(to_host(values[rows, ...]), model)
        if weights is not None:
            losses *= to_host(weights[rows, ...])
        sums.append(losses.sum(axis=others))
    return np.sum(sums, axis=0) if mode else np.concatenate(sums)
