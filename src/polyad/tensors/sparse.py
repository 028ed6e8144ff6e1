"""A tensor that is zero but for listed entries."""

import math
from collections.abc import Sequence

import numpy as np

from polyad.algebra.caching import cached_property
from polyad.algebra.cp import CP
from polyad.algebra.namespace import Array, HostArray, cast
from polyad.algebra.products import grams, hadamard
from polyad.runtime.limits import require_memory
from polyad.runtime.threads import worker_count
from polyad.tensors.base import EntryLoss, Tensor, spread_sample
from polyad.tensors.coordinates import Coordinates, listed_slices, sorted_and_summed
from polyad.tensors.listed import ListedTensor

_NONZERO_COST, _ROW_COST = 12, 20
"""What a nonzero and a factor's row cost a column, in multiplications at the speed of BLAS."""

_CANDIDATES = 50
"""Nonzeros that are drawn for each start, so that some lie where the model is poor."""


class SparseTensor(ListedTensor):
    """Nonzeros at `coords`, one index array a mode. Repeated coordinates are summed."""

    def __init__(
        self,
        coords: Sequence[HostArray],
        values: HostArray,
        shape: Sequence[int],
        precision: float = 0.0,
    ) -> None:
        coords, values = sorted_and_summed(
            coords, cast(values, np.result_type(values, float)), shape
        )
        super().__init__(Coordinates(coords, shape), values)
        self.precision = max(precision, self.rounding)
        self.work = _NONZERO_COST * self.places.stored + _ROW_COST * sum(shape)

    def mttkrp(self, factors: Sequence[Array], mode: int) -> Array:
        runs = self.places.runs(worker_count(), self.shape[mode])
        return self.places.mttkrp(self.values, factors, mode, runs)

    def starts(self, count: int, rng: np.random.Generator, model: CP | None = None) -> list[Array]:
        """Start at nonzeros that the model misses, from where one update gives their fibres."""
        picks = np.searchsorted(self._chances, rng.random(_CANDIDATES * count) * self._chances[-1])
        coords, values = self.places.indices(picks), self.values[picks]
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
        kept, coords, shape = listed_slices(self.places.indices(), self.shape, indices, mode)
        return SparseTensor(coords, self.values[kept], shape, self.precision)

    def slice_losses(self, loss: EntryLoss, cp: CP, mode: int) -> HostArray:
        """At a zero the loss must be a·model + b·model², as those of counts and of squares are."""
        model = self.places.model_values(cp)
        excess = loss(self.values, model) - loss(np.zeros(len(model)), model)
        at_one, at_two = loss(np.zeros(2), np.array([1.0, 2.0]))
        rows = cp.factors[mode] * cp.weights
        sums = rows @ hadamard([factor.sum(axis=0) for factor in cp.factors], mode)
        squares = np.vecdot(rows, rows @ hadamard(grams(cp.factors), mode))
        at_zeros = (2 * at_one - at_two / 2) * sums + (at_two / 2 - at_one) * squares
        return np.asarray(self.places.slice_sums(excess, mode) + at_zeros.real)

    def some_values(self, count: int) -> Array:
        return spread_sample(self.values, count)

    def entries(self) -> Array:
        size = self.values.itemsize * math.prod(self.shape)
        require_memory(size, f"every entry of shape {self.shape}", "give ridge a number")
        array = np.zeros(self.shape, self.values.dtype)
        array[tuple(self.places.indices())] = self.values
        return array

    @cached_property
    def _mean_square(self) -> float:
        return self.norm**2 / len(self.values) or 1.0

    @cached_property
    def _chances(self) -> HostArray:
        """Half of the draws go by a nonzero's square, and half evenly, which meets weak terms."""
        return np.cumsum(np.abs(self.values) ** 2 + self._mean_square)
