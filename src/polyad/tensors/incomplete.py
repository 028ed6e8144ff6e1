"""A dense tensor of which only some entries are known."""

import itertools
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from polyad.algebra.cp import CP
from polyad.algebra.namespace import Array, HostArray, eye, inner, namespace
from polyad.algebra.products import khatri_rao, pair_products, unpack_pairs
from polyad.tensors.base import Tensor
from polyad.tensors.dense import DenseTensor


class IncompleteTensor(Tensor):
    """`filled` holds zeros where `mask`, a tensor of ones and zeros, does."""

    def __init__(self, filled: DenseTensor, mask: DenseTensor) -> None:
        self.filled, self.mask = filled, mask
        self.shape, self.prototype = filled.shape, filled.prototype

    @property
    def norm(self) -> float:
        return self.filled.norm

    @cached_property
    def observed(self) -> int:
        return round(self.mask.norm**2)

    @property
    def precision(self) -> float:
        return self.filled.precision

    def mttkrp(self, factors: Sequence[Array], mode: int) -> Array:
        return self.filled.mttkrp(factors, mode)

    def sweep(self, factors: list[Array]) -> Iterator[Array]:
        return self.filled.sweep(factors)

    def row_grams(self, factors: Sequence[Array]) -> list[Array]:
        """Return for each mode the `(n, R, R)` normal matrices of the rows of its factor."""
        packed = self.mask.mttkrps([pair_products(factor) for factor in factors])
        return [unpack_pairs(rows, factors[0].shape[1]) for rows in packed]

    def row_gram(self, factors: Sequence[Array], mode: int) -> Array:
        """Return `row_grams` for one mode."""
        packed = self.mask.mttkrp([pair_products(factor) for factor in factors], mode)
        return unpack_pairs(packed, factors[0].shape[1])

    def gramian(self, factors: Sequence[Array]) -> Array:
        """Return JᵀJ over the observed entries, indexed by mode, then row, then term."""
        xp, rank = namespace(factors[0]), factors[0].shape[1]
        pairs = [pair_products(factor) for factor in factors]
        blocks: dict[tuple[int, int], Array] = {}
        for a, rows in enumerate(self.row_grams(factors)):
            blocks[a, a] = eye(self.shape[a], rows)[:, None, :, None] * rows[:, :, None, :]
        for a, b in itertools.combinations(range(self.order), 2):
            others = [mode for mode in range(self.order) if mode not in (a, b)]
            rest = khatri_rao([xp.ones_like(pairs[0][:1, :]), *(pairs[mode] for mode in others)])
            mask = xp.permute_dims(self.mask.data, (a, b, *others))
            mask = xp.reshape(mask, (self.shape[a], self.shape[b], -1))
            shared = xp.permute_dims(unpack_pairs(mask @ rest, rank), (0, 2, 1, 3))
            blocks[a, b] = shared * factors[a][:, None, None, :] * factors[b].T[None, :, :, None]
            blocks[b, a] = xp.permute_dims(blocks[a, b], (2, 3, 0, 1))
        modes = list(enumerate(self.shape))
        strips = [[xp.reshape(blocks[a, b], (n * rank, -1)) for b, _ in modes] for a, n in modes]
        return xp.concat([xp.concat(strip, axis=1) for strip in strips], axis=0)

    def term_gram(self, factors: Sequence[Array]) -> Array:
        packed = self.mask.evaluate([pair_products(factor) for factor in factors])
        return unpack_pairs(packed, factors[0].shape[1])

    def masked(self, cp: CP) -> Array:
        """Return a model's tensor with zeros at the entries that were not observed."""
        values = cp.to_tensor()
        values *= self.mask.data
        return values

    def minus(self, cp: CP) -> DenseTensor:
        return DenseTensor(self.filled.data - self.masked(cp))

    def asymmetry(self) -> float:
        xp = namespace(self.filled.data)
        data = self.filled.data
        mask = self.mask.data
        modes, worst = tuple(range(self.order)), 0.0
        for axes in ((1, 0, *modes[2:]), (*modes[1:], 0)):
            change = (data - xp.permute_dims(data, axes)) * mask * xp.permute_dims(mask, axes)
            worst = max(worst, inner(change, change))
        return float(np.sqrt(worst) / (self.norm or 1.0))

    def masked_derivative(self, factors: Sequence[Array], moves: Sequence[Array]) -> DenseTensor:
        """Return the first-order change of a model's observed entries as its factors move."""
        xp = namespace(factors[0])
        rest, change = factors[-1], moves[-1]
        for factor, move in zip(factors[-2:0:-1], moves[-2:0:-1], strict=True):
            change = khatri_rao([move, rest]) + khatri_rao([factor, change])
            rest = khatri_rao([factor, rest])
        values = xp.concat([moves[0], factors[0]], axis=1) @ xp.concat([rest, change], axis=1).T
        values = xp.reshape(values, self.shape)
        values *= self.mask.data
        return DenseTensor(values)


def observed_slices(mask: HostArray, symmetric: bool) -> list[HostArray]:
    """Flag for each mode the slices with an observed entry; if symmetric, in any mode."""
    modes = range(mask.ndim)
    seen = [np.asarray(mask.any(axis=tuple(j for j in modes if j != mode))) for mode in modes]
    return [np.any(seen, axis=0)] * mask.ndim if symmetric else seen
