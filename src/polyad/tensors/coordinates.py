"""Entries that are listed by their coordinates, at a cost that follows their number.

The kernels are imported where they are used, since they load Numba.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import pairwise
from operator import iadd

import numpy as np

from polyad.algebra.cp import CP
from polyad.algebra.namespace import Array, HostArray
from polyad.runtime.blocks import add_all
from polyad.runtime.padding import widened, zeros
from polyad.runtime.threads import map_threads
from polyad.tensors.weights import Gramian, Weights

ENTRY_COST = 30
"""What a listed entry costs a column, in the multiplications that BLAS does in that time."""

_SHARES, _LEAST_SHARE = 4, 20_000
"""Sums are split into up to this many runs of at least this many entries, for threads to share.

The split does not depend on the machine, so neither does the rounding.
"""


Run = tuple[HostArray, HostArray, HostArray]
"""The `starts`, `rows` and `leaves` of some fibres, as the kernels take them."""


class Coordinates:
    """The places of some entries, held as fibres along the last mode. Sorted ones need fewest."""

    def __init__(self, coords: Sequence[HostArray], shape: Sequence[int]) -> None:
        self.shape, self.count = tuple(shape), len(coords[0])
        self._offsets = np.cumsum((0, *shape[:-1]))
        first = np.flatnonzero(_changes(coords[:-1]))
        self._starts = np.append(first, self.count)
        # Unsigned indices save the kernels a test for negative ones.
        self._rows = np.empty((len(first), len(shape) - 1), dtype=np.uint32)
        for mode, index in enumerate(coords[:-1]):
            self._rows[:, mode] = index[first] + self._offsets[mode]
        self._leaves = coords[-1].astype(np.uint32)
        self.stored = self._rows.size + self.count
        self._runs = self.runs(_SHARES, sum(shape))
        self._shared: dict[int, tuple[HostArray, HostArray]] = {}

    def runs(self, most: int, rows: int) -> list[Run]:
        """Cut the fibres into runs. Each adds into `rows` of its own, which must stay few."""
        shares = max(min(most, self.count // max(_LEAST_SHARE, 4 * rows)), 1)
        cuts = np.searchsorted(self._starts, np.linspace(0, self.count, shares + 1).astype(int))
        return [(self._starts[a : b + 1], self._rows[a:b], self._leaves) for a, b in pairwise(cuts)]

    def index(self, mode: int) -> HostArray:
        """Return every entry's index along a mode."""
        if mode == len(self.shape) - 1:
            return self._leaves.astype(np.intp)
        return np.repeat(self._rows[:, mode] - self._offsets[mode], np.diff(self._starts))

    def indices(self, entries: HostArray | None = None) -> list[HostArray]:
        """Return `index` for every mode: of all entries, or of some."""
        if entries is None:
            return [self.index(mode) for mode in range(len(self.shape))]
        fibres = np.searchsorted(self._starts, entries, side="right") - 1
        return [*(self._rows[fibres] - self._offsets[:-1]).T, self._leaves[entries]]

    def slice_sums(self, values: HostArray, mode: int) -> HostArray:
        """Add up a value for each entry, within each slice along a mode."""
        return np.bincount(self.index(mode), values, self.shape[mode])

    def shared_fibres(self, mode: int) -> tuple[HostArray, HostArray]:
        """Return the entries that share a fibre along a mode with another, and their fibres."""
        if mode not in self._shared:
            fibres, bound = np.zeros(self.count, dtype=np.int64), 1
            for j in (j for j in range(len(self.shape)) if j != mode):
                if bound * self.shape[j] > np.iinfo(np.int64).max:
                    fibres, bound = np.unique(fibres, return_inverse=True)[1], self.count
                fibres, bound = fibres * self.shape[j] + self.index(j), bound * self.shape[j]
            _, fibres, sizes = np.unique(fibres, return_inverse=True, return_counts=True)
            entries = np.flatnonzero(sizes[fibres] > 1)
            self._shared[mode] = entries, (np.cumsum(sizes > 1) - 1)[fibres[entries]]
        return self._shared[mode]

    def model_values(self, cp: CP) -> HostArray:
        """Return a model's value at each entry."""
        from polyad.tensors.listed_kernels import model_values

        stacked = _stacked([cp.factors[0] * cp.weights, *cp.factors[1:]])
        last, values = stacked[self._offsets[-1] :], np.zeros(self.count, stacked.dtype)
        map_threads(lambda run: model_values(run, stacked, last, values), self._runs)
        return values

    def mttkrp(
        self, values: HostArray, factors: Sequence[HostArray], mode: int, runs: Sequence[Run] = ()
    ) -> HostArray:
        """Return the MTTKRP of the tensor that has these values, and zeros elsewhere."""
        from polyad.tensors.listed_kernels import mttkrp

        stacked, last = _stacked(factors[:-1]).conj(), np.ascontiguousarray(factors[-1]).conj()
        add = partial(mttkrp, values, stacked, last, mode, self._offsets[mode])
        like = np.broadcast_to(last[0], (self.shape[mode], last.shape[1]))
        return _total(add, runs or self._runs, like)

    def gramian(self, weights: HostArray, factors: Sequence[HostArray]) -> Gramian:
        """Return JᵀWJ for these weights, and weights of 0 elsewhere."""
        from polyad.tensors.listed_kernels import gramian

        stacked = _stacked(factors)

        def product(moves: Sequence[Array]) -> list[Array]:
            add = partial(gramian, weights, stacked, _stacked(moves), self._offsets[-1])
            return np.split(_total(add, self._runs, stacked), self._offsets[1:])

        return product

    def share_counts(
        self, counts: HostArray, factors: Sequence[HostArray]
    ) -> tuple[list[HostArray], float]:
        """Do `Tensor.share_counts` for these counts, and zeros elsewhere."""
        from polyad.tensors.listed_kernels import share_counts

        stacked, rank, rates = widened(_stacked(factors)), factors[0].shape[1], np.empty(self.count)

        def on_run(run: Run) -> tuple[HostArray, float]:
            (out,), own = zeros(rank, len(stacked)), slice(run[0][0], run[0][-1])
            share_counts(counts, stacked, self._offsets[-1], run, out, rates)
            return out, float(counts[own] @ np.log(rates[own], out=rates[own]))

        shares, logs = add_all(map_threads(on_run, self._runs))
        return np.split(shares[:, :rank], self._offsets[1:]), logs


def _total(
    add: Callable[[Run, HostArray], None], runs: Sequence[Run], like: HostArray
) -> HostArray:
    """Let each run add into zeros of its own, shaped `like` an array, and return their sum."""

    def on_run(run: Run) -> HostArray:
        add(run, out := np.zeros(like.shape, like.dtype))
        return out

    return reduce(iadd, map_threads(on_run, runs))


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


def listed_slices(
    coords: Sequence[HostArray], shape: Sequence[int], indices: HostArray, mode: int
) -> tuple[HostArray, list[HostArray], list[int]]:
    """Flag the listed entries that lie in some slices. Return their new places and shape too."""
    places = np.full(shape[mode] + 1, -1)  # index -1 stands for an empty slice
    places[indices] = np.arange(len(indices))
    kept = places[coords[mode]] >= 0
    moved = [places[index[kept]] if j == mode else index[kept] for j, index in enumerate(coords)]
    return kept, moved, [len(indices) if j == mode else n for j, n in enumerate(shape)]


def _stacked(factors: Sequence[HostArray]) -> HostArray:
    """Return the factors one below the other, in C order."""
    return np.ascontiguousarray(np.concatenate(factors))


class ListedWeights(Weights):
    """Weights at some coordinates, and 0 elsewhere."""

    def __init__(self, coordinates: Coordinates, values: HostArray) -> None:
        self.coordinates, self.values = coordinates, values
        self.shape = coordinates.shape
        self.count, self.total = int(np.count_nonzero(values)), float(values.sum())
        self.work = ENTRY_COST * coordinates.count

    def _signs(self) -> Weights:
        return ListedWeights(self.coordinates, np.sign(self.values))

    def contract(self, factors: Sequence[Array], mode: int) -> Array:
        return self.coordinates.mttkrp(self.values, factors, mode)

    def gramian(self, factors: Sequence[Array]) -> Gramian:
        return self.coordinates.gramian(self.values, factors)
