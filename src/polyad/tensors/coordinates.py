"""Entries that are listed by their coordinates, at a cost that follows their number."""

from collections.abc import Callable, Sequence

import numpy as np

from polyad.algebra.cp import CP
from polyad.algebra.namespace import Array, HostArray
from polyad.runtime.blocks import add_all
from polyad.runtime.padding import widened, zeros
from polyad.runtime.threads import map_threads
from polyad.tensors import listed_kernels as kernels
from polyad.tensors.weights import Gramian, Weights

ENTRY_COST = 30
"""What a listed entry costs a column, in the multiplications that BLAS does in that time."""

_SHARES, _LEAST_SHARE = 4, 20_000
"""Sums are split into up to this many runs of at least this many entries, for threads to share.

The split does not depend on the machine, so neither does the rounding.
"""


class Coordinates:
    """The places of some entries. The kernels see all factors stacked into one matrix."""

    def __init__(self, coords: Sequence[HostArray], shape: Sequence[int]) -> None:
        self.shape, self.count = tuple(shape), len(coords[0])
        self._ends = np.cumsum((0, *shape))
        # Unsigned indices save the kernels a test for negative ones.
        self.rows = np.empty((self.count, len(shape)), dtype=np.uint32)
        for mode, index in enumerate(coords):
            self.rows[:, mode] = index + self._ends[mode]
        # Each run adds into a copy of its own, which must stay small beside its entries.
        shares = np.clip(self.count // max(_LEAST_SHARE, 4 * sum(shape)), 1, _SHARES)
        cuts = np.linspace(0, self.count, shares + 1).astype(int)
        self._runs = list(map(slice, cuts[:-1], cuts[1:]))
        self._shared: dict[int, tuple[HostArray, HostArray]] = {}

    def index(self, mode: int) -> HostArray:
        """Return every entry's index along a mode."""
        return np.asarray(self.rows[:, mode] - self._ends[mode], dtype=np.intp)

    def indices(self) -> list[HostArray]:
        """Return `index` for every mode."""
        return [self.index(mode) for mode in range(len(self.shape))]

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

    def split(self, stacked: HostArray) -> list[HostArray]:
        """Undo the stacking of the factors."""
        return np.split(stacked, self._ends[1:-1])

    def model_values(self, cp: CP) -> HostArray:
        """Return a model's value at each entry."""
        stacked = stack([cp.factors[0] * cp.weights, *cp.factors[1:]])
        runs = map_threads(lambda run: kernels.model_values(self.rows[run], stacked), self._runs)
        return np.concatenate(runs)

    def mttkrp(self, values: HostArray, factors: Sequence[HostArray], mode: int) -> HostArray:
        """Return the MTTKRP of the tensor that has these values, and zeros elsewhere."""
        stacked, first = stack(factors).conj(), self._ends[mode]
        values = values.astype(stacked.dtype, copy=False)
        return self._total(
            lambda run: kernels.mttkrp(
                self.rows[run], values[run], stacked, mode, first, self.shape[mode]
            )
        )

    def gramian(self, weights: HostArray, factors: Sequence[HostArray]) -> Gramian:
        """Return JᵀWJ for these weights, and weights of 0 elsewhere."""
        stacked = stack(factors)

        def product(moves: Sequence[Array]) -> list[Array]:
            move = stack(moves)
            return self.split(
                self._total(
                    lambda run: kernels.gramian(self.rows[run], weights[run], stacked, move)
                )
            )

        return product

    def share_counts(
        self, counts: HostArray, factors: Sequence[HostArray]
    ) -> tuple[list[HostArray], float]:
        """Do `Tensor.share_counts` for these counts, and zeros elsewhere."""
        stacked, rank = widened(stack(factors)), factors[0].shape[1]

        def on_run(run: slice) -> tuple[HostArray, float]:
            (out,), rates = zeros(rank, len(stacked)), np.empty(len(counts[run]))
            kernels.share_counts(self.rows[run], counts[run], stacked, out, rates)
            return out, float(counts[run] @ np.log(rates, out=rates))

        shares, logs = add_all(map_threads(on_run, self._runs))
        return self.split(shares[:, :rank]), logs

    def _total(self, function: Callable[[slice], HostArray]) -> HostArray:
        return np.asarray(add_all(map_threads(function, self._runs)))


def listed_slices(
    coords: Sequence[HostArray], shape: Sequence[int], indices: HostArray, mode: int
) -> tuple[HostArray, list[HostArray], list[int]]:
    """Flag the listed entries that lie in some slices. Return their new places and shape too."""
    places = np.full(shape[mode], -1)
    places[indices] = np.arange(len(indices))
    kept = places[coords[mode]] >= 0
    moved = [places[index[kept]] if j == mode else index[kept] for j, index in enumerate(coords)]
    return kept, moved, [len(indices) if j == mode else n for j, n in enumerate(shape)]


def stack(factors: Sequence[HostArray]) -> HostArray:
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
