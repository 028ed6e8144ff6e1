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
from polyad.algebra.namespace import Array, HostArray, cast, namespace, to_host
from polyad.algebra.products import khatri_rao
from polyad.runtime.blocks import Rows
from polyad.tensors.compression import project


@dataclass(frozen=True)
class Sums:
    """The sum over samples of `(1, x_1 - shifts[0]) ⊗ (1, x_2 - shifts[1]) ⊗ ...`, in float64."""

    total: HostArray
    shifts: tuple[HostArray, ...]

    @property
    def count(self) -> int:
        """The number of samples."""
        return round(float(self.total.flat[0]))

    @property
    def means(self) -> tuple[HostArray, ...]:
        """The mean of each mode's samples."""
        return tuple(shift + self.moment(mode) for mode, shift in enumerate(self.shifts))

    @property
    def covariance(self) -> HostArray:
        """That of the first mode's samples with the second's."""
        return np.asarray(self.moment(0, 1) - np.outer(self.moment(0), self.moment(1)))

    def moment(self, *modes: int) -> HostArray:
        """Return the mean outer product, about the shifts, of the given modes."""
        index = tuple(slice(1, None) if j in modes else 0 for j in range(self.total.ndim))
        return np.asarray(self.total[index] / self.total.flat[0])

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


@dataclass(frozen=True)
class PackedSums:
    """Sums whose modes are all alike, as their distinct entries alone."""

    values: HostArray
    shift: HostArray
    order: int

    @classmethod
    def of(cls, sums: Sums) -> "PackedSums":
        """Pack sums that are symmetric."""
        size, order = len(sums.total), sums.total.ndim
        values = np.empty(monomial_count(size, order))
        values[entry_monomials(size, order)] = sums.total.ravel()
        return cls(values, sums.shifts[0], order)

    def unpacked(self) -> Sums:
        """Return every entry."""
        size = len(self.shift) + 1
        total = self.values[entry_monomials(size, self.order)].reshape((size,) * self.order)
        return Sums(total, (self.shift,) * self.order)

    def __add__(self, other: "PackedSums") -> "PackedSums":
        return PackedSums.of(self.unpacked() + other.unpacked())


def with_ones(block: Array) -> Array:
    """Return the `(1 + d, n)` transpose of a block of samples, under a row of ones."""
    xp = namespace(block)
    if xp is np:
        variables = np.ones((block.shape[1] + 1, block.shape[0]), block.dtype)
        variables[1:] = block.T
        return variables
    return xp.concat([xp.ones_like(block[:, :1]).T, block.T], axis=0)


def cross_sums(views: Sequence[Array], counts: Array | None = None) -> Array:
    """Return one block's part of `Sums.total`, from one matrix product."""
    variables = [with_ones(view) for view in views]
    if counts is not None:
        variables[0] *= cast(counts, variables[0].dtype)
    half = len(views) // 2
    total = khatri_rao(variables[:half]) @ khatri_rao(variables[half:]).T
    xp = namespace(total)
    return cast(xp.reshape(total, tuple(v.shape[0] for v in variables)), xp.float64)


def power_sums(rows: Rows, order: int) -> PackedSums:
    """Return the sums of the rows' outer powers, about a point near their mean."""
    head = rows.select(np.arange(min(rows.count, 64)))
    centre, size = namespace(head).mean(head, axis=0), head.shape[1] + 1
    in_cache = int(np.clip(2**19 // monomial_count(size, (order + 1) // 2), 512, 4096))
    total = to_host(rows.total(lambda block: _block_power_sums(block - centre, order), in_cache))
    return PackedSums(total[_packed_order(size, order)], to_host(centre).astype(float), order)


def _block_power_sums(block: Array, order: int) -> Array:
    """Return one block's distinct entries of `Sums.total`, at about d^order/order! a sample.

    A sorted tuple of indices is cut in the middle, at index m: those before are at most m and
    those after at least m. So the sums for a few neighbouring m are one matrix product.
    """
    xp, variables = namespace(block), with_ones(block)
    left = monomials(xp.flip(variables, axis=0), (order + 1) // 2)
    right = monomials(variables, order // 2)
    products = [
        left[rows, :] @ right[columns, :].T for rows, columns in _tiles(variables.shape[0], order)
    ]
    return cast(xp.concat([xp.reshape(product, (-1,)) for product in products]), xp.float64)


def _tiles(size: int, order: int) -> list[tuple[slice, slice]]:
    """Return the monomials on the left and on the right for each run of middle indices."""
    before, after = (order + 1) // 2, order // 2
    cuts = np.unique(np.linspace(0, size, max(size // 8, 3) + 1).astype(int)).tolist()
    lefts = monomial_count(size, before)
    rights = monomial_count(size, after)
    return [
        (
            slice(lefts - monomial_count(stop, before), lefts - monomial_count(start, before)),
            slice(rights - monomial_count(size - start, after), rights),
        )
        for start, stop in itertools.pairwise(cuts)
    ]


@lru_cache(maxsize=8)
def _packed_order(size: int, order: int) -> HostArray:
    """Return where each monomial, in lexicographic order, is in `_block_power_sums`."""
    left = size - 1 - sorted_tuples(size, (order + 1) // 2)
    right = sorted_tuples(size, order // 2)
    tuples = []
    for rows, columns in _tiles(size, order):
        first, second = left[rows], right[columns]
        tuples.append(np.c_[np.repeat(first, len(second), 0), np.tile(second, (len(first), 1))])
    return np.unique(monomial_positions(np.vstack(tuples), size), return_index=True)[1]


def symmetrized(tensor: HostArray) -> HostArray:
    """Return the mean of a tensor over all orders of its modes."""
    index = entry_monomials(len(tensor), tensor.ndim)
    return (np.bincount(index, tensor.ravel()) / np.bincount(index))[index].reshape(tensor.shape)


def column_slices(sizes: Sequence[int]) -> list[slice]:
    """Return the columns of each of several views that stand side by side."""
    return [slice(*ends) for ends in itertools.pairwise(itertools.accumulate(sizes, initial=0))]
