"""A tensor that is zero but for listed entries, stored as fibres along its last mode."""

import math
from collections.abc import Sequence

import numpy as np

from polyad.algebra.caching import cached_property
from polyad.algebra.cp import CP
from polyad.algebra.namespace import Array, HostArray
from polyad.algebra.products import grams, hadamard
from polyad.runtime.limits import require_memory
from polyad.runtime.threads import map_threads, worker_count
from polyad.tensors.base import EntryLoss, Tensor, spread_sample
from polyad.tensors.coordinates import Coordinates, listed_slices
from polyad.tensors.sparse_kernels import fibre_mttkrp

_NONZERO_COST, _ROW_COST = 12, 20
"""What a nonzero and a factor's row cost a column, in multiplications at the speed of BLAS."""

_LEAST_SHARE = 50_000
"""Fewer nonzeros than this are not worth a thread."""

_CANDIDATES = 50
"""Nonzeros that are drawn for each start, so that some lie where the model is poor."""


class SparseTensor(Tensor):
    """Nonzeros at `coords`, one index array a mode. Repeated coordinates are summed."""

    def __init__(
        self,
        coords: Sequence[HostArray],
        values: HostArray,
        shape: Sequence[int],
        precision: float = 0.0,
    ) -> None:
        self.shape, self.prototype = tuple(shape), np.empty(0, np.result_type(values, float))
        self._precision = max(precision, self.rounding)
        values = values.astype(self.prototype.dtype, copy=False)
        coords, self.values = sorted_and_summed(coords, values, shape)
        first = np.flatnonzero(_changes(coords[:-1]))
        self._offsets = np.cumsum((0, *self.shape[:-1]))
        self._starts = np.append(first, len(self.values))
        # Unsigned indices save the kernel a test for negative ones.
        self._rows = np.empty((len(first), self.order - 1), dtype=np.uint32)
        for mode, index in enumerate(coords[:-1]):
            self._rows[:, mode] = index[first] + self._offsets[mode]
        self._leaves = coords[-1].astype(np.uint32)

    @cached_property
    def norm(self) -> float:
        return float(np.linalg.norm(self.values))

    @property
    def precision(self) -> float:
        return self._precision

    @property
    def work(self) -> int:
        return _NONZERO_COST * (len(self.values) + self._rows.size) + _ROW_COST * sum(self.shape)

    def mttkrp(self, factors: Sequence[Array], mode: int) -> Array:
        stacked = np.ascontiguousarray(np.concatenate(factors[:-1])).conj()
        last = np.ascontiguousarray(factors[-1]).conj()

        def share(fibres: HostArray) -> HostArray:
            out = np.zeros((self.shape[mode], last.shape[1]), last.dtype)
            starts = self._starts[fibres[0] : fibres[1] + 1]
            rows = self._rows[slice(*fibres)]
            offset = int(self._offsets[mode])
            fibre_mttkrp(starts, rows, self._leaves, self.values, stacked, last, mode, offset, out)
            return out

        # Each thread adds into a copy of its own, which must stay small beside its nonzeros.
        count = len(self.values)
        threads = max(min(worker_count(), count // max(_LEAST_SHARE, 4 * self.shape[mode])), 1)
        cuts = np.searchsorted(self._starts, np.linspace(0, count, threads + 1).astype(int))
        first, *others = map_threads(share, list(np.column_stack([cuts[:-1], cuts[1:]])))
        for other in others:
            first += other
        return first

    def starts(self, count: int, rng: np.random.Generator, model: CP | None = None) -> list[Array]:
        """Start at nonzeros that the model misses, from where one update gives their fibres."""
        picks = np.searchsorted(self._chances, rng.random(_CANDIDATES * count) * self._chances[-1])
        coords, values = self._coordinates(picks), self.values[picks]
        missed = sizes = np.abs(values) ** 2
        if model is not None:
            rows = math.prod(f[index] for f, index in zip(model.factors, coords, strict=True))
            missed = np.minimum(np.abs(values - rows @ model.weights) ** 2, sizes)
        odds = missed / (sizes + self._mean_square) + 1e-30
        chosen = rng.choice(len(picks), count, replace=False, p=odds / odds.sum())
        factors = [np.zeros((n, count), self.values.dtype) for n in self.shape]
        for factor, index in zip(factors, coords, strict=True):
            factor[index[chosen], range(count)] = 1.0
        return factors

    def take(self, indices: HostArray, mode: int) -> Tensor:
        coords = self._coordinates(np.arange(len(self.values)))
        kept, coords, shape = listed_slices(coords, self.shape, indices, mode)
        return SparseTensor(coords, self.values[kept], shape, self.precision)

    def slice_losses(self, loss: EntryLoss, cp: CP, mode: int) -> HostArray:
        """At a zero the loss must be a·model + b·model², as those of counts and of squares are."""
        coords, zero = self._coordinates(np.arange(len(self.values))), np.zeros(len(self.values))
        model = np.zeros_like(self.values)
        for r, weight in enumerate(cp.weights):
            model += weight * math.prod(f[i, r] for f, i in zip(cp.factors, coords, strict=True))
        excess = loss(self.values, model) - loss(zero, model)
        at_one, at_two = loss(np.zeros(2), np.array([1.0, 2.0]))
        rows = cp.factors[mode] * cp.weights
        sums = rows @ hadamard([factor.sum(axis=0) for factor in cp.factors], mode)
        squares = np.vecdot(rows, rows @ hadamard(grams(cp.factors), mode))
        at_zeros = (2 * at_one - at_two / 2) * sums + (at_two / 2 - at_one) * squares
        return np.asarray(np.bincount(coords[mode], excess, self.shape[mode]) + at_zeros.real)

    def some_values(self, count: int) -> Array:
        return spread_sample(self.values, count)

    def share_counts(self, factors: Sequence[HostArray]) -> tuple[list[HostArray], float]:
        return self._places.share_counts(self.values, factors)

    def entries(self) -> Array:
        size = self.values.itemsize * math.prod(self.shape)
        require_memory(size, f"every entry of shape {self.shape}", "give ridge a number")
        array = np.zeros(self.shape, self.values.dtype)
        array[tuple(self._coordinates(np.arange(len(self.values))))] = self.values
        return array

    @cached_property
    def _places(self) -> Coordinates:
        return Coordinates(self._coordinates(np.arange(len(self.values))), self.shape)

    @cached_property
    def _mean_square(self) -> float:
        return self.norm**2 / len(self.values) or 1.0

    @cached_property
    def _chances(self) -> HostArray:
        """Half of the draws go by a nonzero's square, and half evenly, which meets weak terms."""
        return np.cumsum(np.abs(self.values) ** 2 + self._mean_square)

    def _coordinates(self, nonzeros: HostArray) -> list[HostArray]:
        fibres = np.searchsorted(self._starts, nonzeros, side="right") - 1
        return [*(self._rows[fibres] - self._offsets[:-1]).T, self._leaves[nonzeros]]


def _changes(coords: Sequence[HostArray]) -> HostArray:
    """Flag the entries whose coordinates differ from those of the entry before."""
    changed = np.zeros(len(coords[0]), dtype=bool)
    changed[:1] = True
    for index in coords:
        changed[1:] |= index[1:] != index[:-1]
    return changed


def sorted_and_summed(
    coords: Sequence[HostArray], values: HostArray, shape: Sequence[int]
) -> tuple[list[HostArray], HostArray]:
    """Return listed entries in lexicographic order, with those at one place added up."""
    if math.prod(shape) < 2**63:
        keys = np.ravel_multi_index(tuple(coords), shape)
        if (keys[1:] > keys[:-1]).all():
            return list(coords), np.require(values, requirements=["C", "W"])
        order = np.argsort(keys)
    else:
        order = np.lexsort(coords[::-1])
    ordered = [index[order] for index in coords]
    first = np.flatnonzero(_changes(ordered))
    return [index[first] for index in ordered], np.add.reduceat(values[order], first)
