"""Sums of outer products of samples, which merge across blocks.

Each sample is shifted and given a leading 1, so one array holds every lower moment too, and a
change of shift or of coordinates is a product along each mode.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from polyad.algebra.monomials import (
    entry_monomials,
    monomial_count,
    monomial_positions,
    monomials,
    sorted_tuples,
)
from polyad.algebra.namespace import Array, HostArray, cast, namespace, take, to_host
from polyad.algebra.products import khatri_rao
from polyad.tensors.compression import project


@dataclass(frozen=True)
class Sums:
    """The sum over samples of `(1, x_1 - shifts[0]) ⊗ (1, x_2 - shifts[1]) ⊗ ...`, in float64."""

    total: HostArray
    shifts: tuple[HostArray, ...]

    @property
    def count(self) -> int:
        """The number of samples."""
        return round(self.total.flat[0])

    @property
    def means(self) -> tuple[HostArray, ...]:
        """The mean of each mode's samples."""
        return tuple(shift + self.moment(mode) for mode, shift in enumerate(self.shifts))

    def moment(self, *modes: int) -> HostArray:
        """Return the mean outer product, about the shifts, of the given modes."""
        index = tuple(slice(1, None) if j in modes else 0 for j in range(self.total.ndim))
        return np.asarray(self.total[index] / self.count)

    def about(self, shifts: Sequence[HostArray]) -> "Sums":
        """Return the same samples' sums about other points."""
        maps = [np.eye(len(shift) + 1) for shift in shifts]
        for matrix, old, new in zip(maps, self.shifts, shifts, strict=True):
            matrix[0, 1:] = old - new
        return Sums(project(self.total, maps), tuple(shifts))

    def mapped(self, matrices: Sequence[HostArray]) -> "Sums":
        """Return the sums of `(x_j - shifts[j]) @ matrices[j]`, about zero."""
        maps = [np.pad(matrix, ((1, 0), (1, 0))) for matrix in matrices]
        for matrix in maps:
            matrix[0, 0] = 1.0
        return Sums(project(self.total, maps), tuple(np.zeros(m.shape[1]) for m in matrices))

    def __add__(self, other: "Sums") -> "Sums":
        if self.total.shape != other.total.shape:
            shapes = [tuple(n - 1 for n in sums.total.shape) for sums in (self, other)]
            raise ValueError(f"cannot merge moments of shapes {shapes[0]} and {shapes[1]}")
        return Sums(self.total + other.about(self.shifts).total, self.shifts)


def with_ones(block: Array) -> Array:
    """Return the `(1 + d, n)` transpose of a block of samples, under a row of ones."""
    xp = namespace(block)
    if xp is np:
        variables = np.ones((block.shape[1] + 1, block.shape[0]), block.dtype)
        variables[1:] = block.T
        return variables
    return xp.concat([xp.ones_like(block[:, :1]).T, block.T], axis=0)


def cross_sums(views: Sequence[Array]) -> Array:
    """Return one block's part of `Sums.total`, from one matrix product."""
    variables, half = [with_ones(view) for view in views], len(views) // 2
    total = khatri_rao(variables[:half]) @ khatri_rao(variables[half:]).T
    xp = namespace(total)
    return cast(xp.reshape(total, tuple(v.shape[0] for v in variables)), xp.float64)


def packed_power_sums(block: Array, order: int) -> Array:
    """Return one block's distinct entries of `Sums.total`, at d^order/order! products a sample.

    A sorted tuple of indices is cut after its middle index m: those before are at most m and
    those after at least m, so for each m the sums are one matrix product.
    """
    xp, variables = namespace(block), with_ones(block)
    size, (before, after) = variables.shape[0], _halves(order)
    right = monomials(variables, after)
    left = monomials(xp.flip(variables, axis=0), before) if before > 1 else None
    parts = []
    for m in range(size):
        if left is None:
            lower = variables[: m + 1 if before else 1, :]
        else:
            lower = left[-monomial_count(m + 1, before) :, :]
        product = (lower * variables[m, :]) @ right[-monomial_count(size - m, after) :, :].T
        parts.append(xp.reshape(product, (-1,)))
    return cast(xp.concat(parts), xp.float64)


def unpack_power_sums(packed: Array, size: int, order: int) -> HostArray:
    """Turn the sum of `packed_power_sums` over blocks of `size` columns into `Sums.total`."""
    lexicographic = to_host(take(packed, _packed_order(size + 1, order)))
    return lexicographic[entry_monomials(size + 1, order)].reshape((size + 1,) * order)


def power_block(size: int, order: int) -> int:
    """Return the rows of a block whose monomials stay in cache."""
    return int(np.clip(2**19 // monomial_count(size + 1, _halves(order)[1]), 256, 4096))


def _halves(order: int) -> tuple[int, int]:
    return (order - 1) // 2, order // 2


@lru_cache(maxsize=8)
def _packed_order(size: int, order: int) -> HostArray:
    """Return where each monomial, in lexicographic order, is in `packed_power_sums`."""
    before, after = _halves(order)
    left, right, tuples = sorted_tuples(size, before), sorted_tuples(size, after), []
    for m in range(size):
        lower = size - 1 - left[-monomial_count(m + 1, before) :]
        lower = lower[::-1] if before == 1 else lower
        upper = right[-monomial_count(size - m, after) :]
        i, j = np.divmod(np.arange(len(lower) * len(upper)), len(upper))
        tuples.append(np.column_stack([lower[i], np.full(len(i), m), upper[j]]))
    return np.argsort(monomial_positions(np.vstack(tuples), size))


def symmetrized(tensor: HostArray) -> HostArray:
    """Return the mean of a tensor over all orders of its modes."""
    index = entry_monomials(len(tensor), tensor.ndim)
    return (np.bincount(index, tensor.ravel()) / np.bincount(index))[index].reshape(tensor.shape)


def column_slices(sizes: Sequence[int]) -> list[slice]:
    """Return the columns of each of several views that stand side by side."""
    return [slice(*ends) for ends in itertools.pairwise(itertools.accumulate(sizes, initial=0))]
