"""Several tensors that share a mode, seen as one.

The shared mode comes first. The other modes of the blocks are laid end to end, so that the blocks
lie on a diagonal, and what is off it is missing. A block of lower order gets modes of length 1.
A CP model of the whole is then one of each block, all with the same first factor.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from polyad.algebra.caching import cached_property
from polyad.algebra.cp import CP, normalized
from polyad.algebra.namespace import Array, HostArray
from polyad.algebra.products import column_norms
from polyad.tensors.base import EntryLoss, Tensor
from polyad.tensors.small import SmallCore, small_core
from polyad.tensors.weights import Gramian, Weights

_MOST_PADDING = 8
"""Small blocks are written out as one array if that has at most so many times their entries."""


class Placement:
    """Where one block lies in the whole: `offsets` are its first rows, by mode of the whole."""

    def __init__(self, shape: Sequence[int], shared: int, offsets: Sequence[int]) -> None:
        self._own = [shared, *(mode for mode in range(len(shape)) if mode != shared)]
        lengths = [shape[mode] for mode in self._own] + [1] * (len(offsets) - len(shape))
        self.rows = [slice(start, start + n) for start, n in zip(offsets, lengths, strict=True)]

    def factors(self, whole: Sequence[Array]) -> list[Array]:
        """Return the block's factors. Its last takes up the modes of length 1."""
        parts = [factor[rows] for factor, rows in zip(whole, self.rows, strict=True)]
        last = len(self._own) - 1
        parts = [*parts[:last], math.prod(parts[last:])]
        return [parts[self._own.index(mode)] for mode in range(len(parts))]

    def moves(self, whole: Sequence[Array], moves: Sequence[Array]) -> list[Array]:
        """Return the change of `factors`, to first order."""
        own, last = self.factors(moves), len(self._own) - 1
        own[self._own[last]] = sum(
            moves[mode][self.rows[mode]] * self._others(whole, mode)
            for mode in range(last, len(whole))
        )
        return own

    def own_mode(self, mode: int) -> int:
        """Return the block's mode that a mode of the whole is part of."""
        return self._own[min(mode, len(self._own) - 1)]

    def add(self, total: Array, product: Array, whole: Sequence[Array], mode: int) -> None:
        """Add the block's MTTKRP for `own_mode(mode)` to that of the whole."""
        if mode >= len(self._own) - 1:
            product = product * self._others(whole, mode)
        total[self.rows[mode]] += product if mode < len(self._own) else product.sum(axis=0)

    def _others(self, whole: Sequence[Array], mode: int) -> Array:
        """Return the product of the parts of the block's last factor, but for one."""
        folded = range(len(self._own) - 1, len(whole))
        return math.prod(whole[j][self.rows[j]] for j in folded if j != mode)


class CoupledWeights(Weights):
    """Those of the blocks on the diagonal, and 0 off it."""

    def __init__(self, blocks: Sequence[Weights], places: Sequence[Placement]) -> None:
        self._parts = list(zip(blocks, places, strict=True))
        self.shape = tuple(rows.stop for rows in places[-1].rows)
        self.count, self.total = sum(b.count for b in blocks), sum(b.total for b in blocks)
        self.work = sum(block.work for block in blocks)

    def contract(self, factors: Sequence[Array], mode: int) -> Array:
        total = np.zeros(factors[mode].shape)
        for block, place in self._parts:
            product = block.contract(place.factors(factors), place.own_mode(mode))
            place.add(total, product, factors, mode)
        return total

    def gramian(self, factors: Sequence[Array]) -> Gramian:
        gramians = [block.gramian(place.factors(factors)) for block, place in self._parts]

        def product(moves: Sequence[Array]) -> list[Array]:
            totals = [np.zeros(move.shape) for move in moves]
            for gramian, (_, place) in zip(gramians, self._parts, strict=True):
                images = gramian(place.moves(factors, moves))
                for mode, total in enumerate(totals):
                    place.add(total, images[place.own_mode(mode)], factors, mode)
            return totals

        return product


class CoupledTensor(Tensor):
    """Real NumPy `blocks`, each times its `scale`, whose modes `shared` are one and the same."""

    def __init__(
        self, blocks: Sequence[Tensor], shared: Sequence[int], scales: Sequence[float]
    ) -> None:
        self.blocks, self.shared, self.scales = list(blocks), list(shared), list(scales)
        self.prototype, self.places = np.empty(0), []
        offsets = [0] * max(block.order for block in blocks)
        for block, mode in zip(blocks, shared, strict=True):
            self.places.append(Placement(block.shape, mode, offsets))
            offsets = [0, *(rows.stop for rows in self.places[-1].rows[1:])]
        self.weights = CoupledWeights([block.weights for block in blocks], self.places)
        self.shape, self.work = self.weights.shape, sum(block.work for block in blocks)
        self.precision = max(block.precision for block in blocks)
        self.rounding = max(block.rounding for block in blocks)

    def _parts(self) -> Iterator[tuple[Tensor, Placement, float]]:
        return zip(self.blocks, self.places, self.scales, strict=True)

    @cached_property
    def norm(self) -> float:
        return math.hypot(*(block.magnitude * scale for block, _, scale in self._parts()))

    @cached_property
    def small_core(self) -> SmallCore | None:
        if math.prod(self.shape) > _MOST_PADDING * self.work:
            return None
        values, weights = np.zeros((2, *self.shape))
        for (block, place, scale), mode in zip(self._parts(), self.shared, strict=True):
            if (entries := block.leading_entries()) is None or entries[0].shape != block.shape:
                return None
            own = entries[0] * scale, np.ones(block.shape) if entries[1] is None else entries[1]
            for whole, part in zip((values, weights), own, strict=True):
                inside = whole[tuple(place.rows)]
                inside[...] = np.moveaxis(part, mode, 0).reshape(inside.shape)
        return small_core(values, weights)

    def mttkrp(self, factors: Sequence[Array], mode: int) -> Array:
        total = np.zeros(factors[mode].shape)
        for block, place, scale in self._parts():
            product = block.mttkrp(place.factors(factors), place.own_mode(mode))
            place.add(total, scale * product, factors, mode)
        return total

    def split(self, cp: CP) -> list[CP]:
        """Return a model of the whole as one of each block, with unit columns."""
        return [
            normalized(CP(cp.weights / scale, place.factors(cp.factors)))
            for _, place, scale in self._parts()
        ]

    def joined(self, parts: Sequence[CP]) -> CP:
        """Undo `split`. Each block's weights are spread evenly over its own modes of the whole."""
        whole = [np.ones((n, parts[0].rank)) for n in self.shape]
        whole[0] = parts[0].factors[self.shared[0]]
        for (block, place, scale), part in zip(self._parts(), parts, strict=True):
            size = (part.weights * scale) ** (1 / (len(whole) - 1))
            for mode in range(1, len(whole)):
                own = part.factors[place.own_mode(mode)] if mode < block.order else 1.0
                whole[mode][place.rows[mode]] = own * size
        return normalized(CP(np.ones(parts[0].rank), whole))

    def take(self, indices: HostArray, mode: int) -> Tensor:
        assert mode == 0, "only the shared mode has slices in every block"
        pairs = zip(self.blocks, self.shared, strict=True)
        return CoupledTensor([b.take(indices, j) for b, j in pairs], self.shared, self.scales)

    def slice_losses(self, loss: EntryLoss, cp: CP, mode: int) -> HostArray:
        """Only for squares, and along the shared mode."""
        parts = zip(self.blocks, self.split(cp), self.shared, self.scales, strict=True)
        return np.asarray(sum(b.slice_losses(loss, part, j) * s**2 for b, part, j, s in parts))

    def minus(self, cp: CP) -> Tensor:
        parts = zip(self.blocks, self.split(cp), strict=True)
        return CoupledTensor([block.minus(part) for block, part in parts], self.shared, self.scales)

    def distance(self, cp: CP) -> float:
        parts = zip(self.blocks, self.split(cp), self.scales, strict=True)
        return math.hypot(*(block.distance(part) * scale for block, part, scale in parts))

    def complete_squares(self, factors: Sequence[Array]) -> HostArray:
        squares = sum(
            math.prod(column_norms(f) ** 2 for f in place.factors(factors))
            * (block.weights.total / math.prod(block.shape))
            for block, place, _ in self._parts()
        )
        return np.asarray(squares * (math.prod(self.shape) / self.weights.total))
