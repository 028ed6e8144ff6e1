"""A dense tensor that is too large for memory, read in slabs along its first mode."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from polyad.algebra.caching import cached_property
from polyad.algebra.cp import CP
from polyad.algebra.namespace import Array, HostArray
from polyad.runtime.blocks import rows_of
from polyad.runtime.limits import require_memory
from polyad.tensors.base import Compression, EntryLoss, Tensor
from polyad.tensors.compression import compress_by_projection, project
from polyad.tensors.dense import DenseTensor

SLAB = 2**22
"""Entries that one thread reads at a time."""

Piece = Callable[[slice, HostArray], Tensor]
"""Makes a tensor of a slab. It is sent to Dask's workers, so it must not hold the data."""

Total = Callable[[Callable[[slice, Any], Any]], Any]
"""Sums a function of each slab's place and content. Lists add up by joining, in order."""


class BlockedTensor(Tensor):
    """A Dask or memory-mapped array, divided by `scale`. Only small partial results are kept.

    `kept` lists the slices of each mode that belong to the tensor, if not all do.
    """

    def __init__(
        self,
        data: Any,
        scale: float = 1.0,
        kept: Sequence[HostArray] | None = None,
        piece: Piece = lambda _, slab: DenseTensor(slab),
    ) -> None:
        self.data, self.scale, self.piece = data, scale, piece
        self.kept = kept or [np.arange(n) for n in data.shape]
        self.shape, self.prototype = tuple(map(len, self.kept)), np.empty(0)
        if data.dtype.kind == "f":
            self.precision = max(float(np.finfo(data.dtype).eps), self.rounding)
        self._slabs, self._step = rows_of(data), slab_length(data.shape)

    def total(self, function: Callable[[slice, HostArray], Any]) -> Any:
        """Return the sum over the slabs of a function of their place and their entries."""
        scale, kept = self.scale, self.kept

        def on_slab(place: slice, slab: HostArray) -> Any:
            start, stop = np.searchsorted(kept[0], [place.start, place.stop]).tolist()
            if start == stop:
                return None
            entries = _selected(slab, [kept[0][start:stop] - place.start, *kept[1:]])
            return function(slice(start, stop), entries if scale == 1 else entries / scale)

        return self._slabs.total_by_place(on_slab, self._step)

    def over_pieces(self, function: Callable[[slice, Tensor], Any]) -> Any:
        """As `total`, for a function that takes each slab as a tensor."""
        piece = self.piece
        return self.total(lambda rows, slab: function(rows, piece(rows, slab)))

    @cached_property
    def norm(self) -> float:
        return math.sqrt(self.over_pieces(lambda _, piece: piece.magnitude**2))

    def mttkrp(self, factors: Sequence[Array], mode: int) -> Array:
        return along(mode, self.over_pieces, lambda rows, t: t.mttkrp(of_rows(factors, rows), mode))

    def mttkrps(self, factors: Sequence[Array]) -> list[Array]:
        return along_each(self.over_pieces, lambda rows, t: t.mttkrps(of_rows(factors, rows)))

    def distance(self, cp: CP) -> float:
        return math.sqrt(self.over_pieces(lambda rows, t: t.distance(slab_model(cp, rows)) ** 2))

    def take(self, indices: HostArray, mode: int) -> Tensor:
        return BlockedTensor(self.data, self.scale, self._kept_among(indices, mode))

    def _kept_among(self, indices: HostArray, mode: int) -> list[HostArray]:
        return [rows[indices] if j == mode else rows for j, rows in enumerate(self.kept)]

    def slice_losses(self, loss: EntryLoss, cp: CP, mode: int) -> HostArray:
        return along(
            mode, self.over_pieces, lambda rows, t: t.slice_losses(loss, slab_model(cp, rows), mode)
        )

    def entries(self) -> Array:
        size = 8.0 * math.prod(self.shape)
        require_memory(size, f"every entry of shape {self.shape}", "give ridge a number")
        return along(0, self.total, lambda _, slab: slab)

    def leading_entries(self) -> tuple[Array, Array | None]:
        slab = np.asarray(self.data[self.kept[0][: self._step]])
        return _selected(slab, [np.arange(len(slab)), *self.kept[1:]]) / self.scale, None

    def compress(
        self, size: int, rng: np.random.Generator, *, symmetric: bool, thorough: bool
    ) -> Compression | None:
        return compress_by_projection(self.project, self.shape, size, rng, symmetric, thorough)

    def project(self, bases: Sequence[Array | None]) -> HostArray:
        """Do `compression.project`, for a tensor without gaps."""
        first, *others = bases
        if first is None:
            return along(0, self.over_pieces, lambda _, t: project(t.array, bases))
        return np.asarray(
            self.over_pieces(lambda rows, t: project(t.array, [first[rows], *others]))
        )


def slab_length(shape: Sequence[int]) -> int:
    """Return how many slices of the first mode make a slab."""
    return max(SLAB // math.prod(shape[1:]), 1)


def of_rows(factors: Sequence[Array], rows: slice) -> list[Array]:
    """Return the factors of a slab."""
    return [factors[0][rows], *factors[1:]]


def slab_model(cp: CP, rows: slice) -> CP:
    """Return the model of a slab."""
    return CP(cp.weights, of_rows(cp.factors, rows))


def along(mode: int, total: Total, function: Callable[[slice, Any], Array]) -> HostArray:
    """Return a row for each slice along a mode: the slabs' results stacked, or else added."""
    if mode:
        return np.asarray(total(function))
    return np.concatenate(total(lambda *slab: [function(*slab)]))


def along_each(total: Total, function: Callable[[slice, Any], list[Array]]) -> list[Array]:
    """Do `along` in one pass, for a function that has a result for each mode."""

    def on_slab(*slab: Any) -> tuple[Any, ...]:
        first, *others = function(*slab)
        return [first], *others

    firsts, *others = total(on_slab)
    return [np.concatenate(firsts), *others]


def _selected(slab: HostArray, kept: Sequence[HostArray]) -> HostArray:
    for mode, rows in enumerate(kept):
        slab = slab.take(rows, mode) if len(rows) < slab.shape[mode] else slab
    return np.ascontiguousarray(slab, dtype=float)
