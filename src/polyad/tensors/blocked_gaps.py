"""A tensor with gaps that is too large for memory. Only its mask is kept, as one bit an entry."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from polyad.algebra.caching import cached_property
from polyad.algebra.cp import CP
from polyad.algebra.namespace import Array, HostArray
from polyad.runtime.blocks import Rows
from polyad.tensors.array_weights import DenseWeights, SharedWeights, model_change
from polyad.tensors.base import Compression, Tensor
from polyad.tensors.blocked import (
    BlockedTensor,
    along,
    along_each,
    of_rows,
    slab_length,
    slab_model,
)
from polyad.tensors.coordinates import Coordinates, ListedWeights
from polyad.tensors.dense import DenseTensor
from polyad.tensors.imputation import GappySlabs, compress_with_gaps
from polyad.tensors.weighted import WeightedArray, observed_slices
from polyad.tensors.weights import Gramian, Weights, WeightsWithGaps

_FEW_GAPS = 0.01
"""Up to this share of the entries, a list of the gaps outside the pattern is quick and small."""


class PackedMask(Weights):
    """Weights of 0 and 1. `bits` has a row for each slice of the first mode."""

    def __init__(self, bits: HostArray, shape: Sequence[int]) -> None:
        self.bits, self.shape = bits, tuple(shape)
        self.total = self.count = int(self._total(lambda _, flags: np.count_nonzero(flags)))
        self.work = math.prod(shape)

    @staticmethod
    def packed(flags: HostArray) -> HostArray:
        """Return the `bits` of a slab."""
        return np.packbits(flags.reshape(len(flags), -1), axis=1)

    def flags(self, rows: slice) -> HostArray:
        """Return the boolean mask of a slab."""
        flat = np.unpackbits(self.bits[rows], axis=1, count=math.prod(self.shape[1:]))
        return flat.view(bool).reshape(-1, *self.shape[1:])

    @cached_property
    def pattern(self) -> HostArray:
        """One slice, which flags the entries that any slice has observed."""
        bits = np.bitwise_or.reduce(self.bits, axis=0, keepdims=True)
        return np.asarray(PackedMask(bits, (1, *self.shape[1:])).flags(slice(None))[0])

    def observed_slices(self) -> list[HostArray]:
        """Flag for each mode the slices that have an observed entry."""
        return [np.asarray(self.bits.any(axis=1)), *observed_slices(self.pattern)]

    def take(self, indices: HostArray, mode: int) -> "PackedMask":
        """Return the mask of some slices along a mode."""
        shape = [len(indices) if j == mode else n for j, n in enumerate(self.shape)]
        if mode == 0:
            return PackedMask(self.bits[indices], shape)
        bits = along(0, self._total, lambda _, flags: self.packed(flags.take(indices, mode)))
        return PackedMask(bits, shape)

    def cheapest(self) -> Weights:
        """Return the same weights as a pattern and a list of gaps, if that is short."""
        pattern = self.pattern
        scattered = self.shape[0] * np.count_nonzero(pattern) - self.count
        if scattered > _FEW_GAPS * self.work or pattern.ndim < 2:
            return self
        shared = SharedWeights(pattern.astype(float), 0, self.shape[0])
        if not scattered:
            return shared
        places = along(
            0, self._total, lambda rows, x: rows.start * pattern.size + np.flatnonzero(pattern & ~x)
        )
        gaps = Coordinates(np.unravel_index(places, self.shape), self.shape)
        return WeightsWithGaps(shared, ListedWeights(gaps, np.ones(len(places))))

    def contract(self, factors: Sequence[Array], mode: int) -> Array:
        def on_slab(rows: slice, flags: HostArray) -> Array:
            return DenseTensor(flags.astype(float)).mttkrp(of_rows(factors, rows), mode)

        return along(mode, self._total, on_slab)

    def row_grams(self, factors: Sequence[Array]) -> list[Array]:
        def on_slab(rows: slice, flags: HostArray) -> list[Array]:
            return DenseWeights(flags.astype(float)).row_grams(of_rows(factors, rows))

        return along_each(self._total, on_slab)

    def gramian(self, factors: Sequence[Array]) -> Gramian:
        def on_slab(moves: Sequence[Array], rows: slice, flags: HostArray) -> list[Array]:
            change = model_change(of_rows(factors, rows), of_rows(moves, rows))
            change *= flags
            return DenseTensor(change).mttkrps(of_rows(factors, rows))

        return lambda moves: along_each(self._total, partial(on_slab, moves))

    def _total(self, function: Callable[[slice, HostArray], Any]) -> Any:
        return Rows(self.bits).total_by_place(
            lambda rows, _: function(rows, self.flags(rows)), slab_length(self.shape)
        )


class BlockedWithGaps(BlockedTensor):
    """A blocked tensor whose entries count only where `mask` has them."""

    def __init__(
        self, data: Any, mask: PackedMask, scale: float, kept: Sequence[HostArray] | None
    ) -> None:
        def masked(rows: slice, slab: HostArray) -> Tensor:
            flags = mask.flags(rows)
            return WeightedArray(np.where(flags, slab, 0.0), flags)

        super().__init__(data, scale, kept, masked)
        self.mask = mask

    @cached_property
    def weights(self) -> Weights:
        return self.mask.cheapest()

    def minus(self, cp: CP) -> Tensor:
        piece = self.piece
        return BlockedTensor(
            self.data,
            self.scale,
            self.kept,
            lambda rows, slab: piece(rows, slab).minus(slab_model(cp, rows)),
        )

    def take(self, indices: HostArray, mode: int) -> Tensor:
        kept = self._kept_among(indices, mode)
        return BlockedWithGaps(self.data, self.mask.take(indices, mode), self.scale, kept)

    def entries(self) -> Array:
        """Return all entries, with NaN in the gaps."""
        return np.where(self.mask.flags(slice(None)), super().entries(), np.nan)

    def leading_entries(self) -> tuple[Array, Array]:
        slab = super().leading_entries()[0]
        flags = self.mask.flags(slice(len(slab)))
        return np.where(flags, slab, 0.0), flags.astype(float)

    def compress(
        self, size: int, rng: np.random.Generator, *, symmetric: bool, thorough: bool
    ) -> Compression | None:
        slabs = GappySlabs(
            self.shape, self.mask.count, self.mask.pattern, self.mask.flags, self.total
        )
        return compress_with_gaps(slabs, size, rng, thorough)
