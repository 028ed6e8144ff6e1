"""A tensor of which only a list of entries is known, at a cost that follows their number."""

import math
from collections.abc import Sequence
from typing import Self

import numpy as np

from polyad.algebra.caching import cached_property
from polyad.algebra.cp import CP
from polyad.algebra.namespace import Array, HostArray, phases
from polyad.algebra.products import random_factors, unit_columns
from polyad.tensors.base import EntryLoss, Tensor
from polyad.tensors.coordinates import ENTRY_COST, Coordinates, ListedWeights, listed_slices
from polyad.tensors.weighted import WeightedTensor
from polyad.tensors.weights import Weights

_CLIPPED_DEVIATIONS = 2.0
"""For a start, entries are clipped at this many times their typical size, or a few would decide."""

_POWER_STEPS = 25
"""Rounds of orthogonal iteration. The eigenvalues that matter are barely clear of the rest."""


class ListedTensor(Tensor):
    """Values at some coordinates, and zeros elsewhere."""

    def __init__(self, places: Coordinates, values: HostArray) -> None:
        self.places, self.values, self.work = places, values, ENTRY_COST * places.count
        self.shape, self.prototype = places.shape, np.empty(0, values.dtype)

    @cached_property
    def norm(self) -> float:
        return float(np.linalg.norm(self.values))

    def mttkrp(self, factors: Sequence[Array], mode: int) -> Array:
        return self.places.mttkrp(self.values, factors, mode)

    def share_counts(self, factors: Sequence[HostArray]) -> tuple[list[HostArray], float]:
        return self.places.share_counts(self.values, factors)

    def starts(self, count: int, rng: np.random.Generator, model: CP | None = None) -> list[Array]:
        """Return random mixtures of each mode's leading directions.

        From random columns, so few entries give no hint of where the terms are.
        """
        limit = _CLIPPED_DEVIATIONS * self.norm / math.sqrt(len(self.values))
        clipped = phases(self.values) * np.minimum(np.abs(self.values), limit)
        bases = [self._leading_directions(clipped, j, count, rng) for j in range(self.order)]
        mixtures = random_factors([basis.shape[1] for basis in bases], count, rng, self.prototype)
        return [unit_columns(b @ m)[0] for b, m in zip(bases, mixtures, strict=True)]

    def _leading_directions(
        self, values: HostArray, mode: int, count: int, rng: np.random.Generator
    ) -> HostArray:
        """Return the top eigenvectors of an unfolding's Gram matrix, with its diagonal removed.

        The diagonal holds each entry's own square, which swamps the few pairs that share a fibre
        (Montanari and Sun, 2018).
        """
        from scipy.sparse import csr_array

        rows, columns = self.places.shared_fibres(mode)
        length = self.shape[mode]
        basis = random_factors([length], min(count, length), rng, self.prototype)[0]
        if not len(rows):
            return np.asarray(basis)
        index = self.places.index(mode)[rows]
        unfolding = csr_array((values[rows], (index, columns)), (length, columns.max() + 1))
        adjoint = unfolding.conj().T.tocsr()
        diagonal = np.bincount(index, np.abs(values[rows]) ** 2, length)[:, None]
        # The shift makes the positive eigenvalues the largest in size.
        shifted = diagonal - diagonal.mean() / 2
        for _ in range(_POWER_STEPS):
            basis = np.linalg.qr(unfolding @ (adjoint @ basis) - shifted * basis)[0]
        return np.asarray(basis)


class WeightedList(WeightedTensor):
    """Values and their weights at some distinct coordinates. Every other entry is missing."""

    has_spectral_starts = True

    def __init__(
        self,
        coordinates: Coordinates,
        values: HostArray,
        entry_weights: HostArray,
        precision: float = 0.0,
    ) -> None:
        self.coordinates, self.values, self.entry_weights = coordinates, values, entry_weights
        self.shape, self.prototype = coordinates.shape, np.empty(0, values.dtype)
        self.precision, self.work = max(precision, self.rounding), ENTRY_COST * coordinates.count

    @cached_property
    def weights(self) -> Weights:
        return ListedWeights(self.coordinates, self.entry_weights)

    def model_values(self, cp: CP) -> Array:
        return self.coordinates.model_values(cp)

    def with_entries(self, values: Array, entry_weights: Array) -> Self:
        return type(self)(self.coordinates, values, entry_weights, self.precision)

    def _holding(self, values: Array) -> Tensor:
        return ListedTensor(self.coordinates, values)

    def starts(self, count: int, rng: np.random.Generator, model: CP | None = None) -> list[Array]:
        return self._weighted_values.starts(count, rng)

    def folds(
        self, count: int, rng: np.random.Generator, groups: Sequence[Sequence[int]]
    ) -> HostArray:
        coords = np.array(self.coordinates.indices())
        for group in map(list, groups):
            coords[group] = np.sort(coords[group], axis=0)
        places = np.unique(coords, axis=1, return_inverse=True)[1] if groups else slice(None)
        return rng.permutation(self.coordinates.count)[places] % count

    def take(self, indices: HostArray, mode: int) -> Self:
        kept, coords, shape = listed_slices(self.coordinates.indices(), self.shape, indices, mode)
        places = Coordinates(coords, shape)
        return type(self)(places, self.values[kept], self.entry_weights[kept], self.precision)

    def slice_losses(self, loss: EntryLoss, cp: CP, mode: int) -> HostArray:
        return self.slice_sums(loss(self.values, self.model_values(cp)) * self.entry_weights, mode)

    def slice_sums(self, array: HostArray, mode: int) -> HostArray:
        return self.coordinates.slice_sums(array, mode)

    def change_under(self, axes: Sequence[int]) -> float:
        """Compare the entries whose mirror images are listed too."""
        coords, count = np.array(self.coordinates.indices()), self.coordinates.count
        both = np.hstack([coords, coords[list(axes)]])
        places = np.unique(both, axis=1, return_inverse=True)[1]
        _, own, mirror = np.intersect1d(places[:count], places[count:], return_indices=True)
        weights = np.sqrt(self.entry_weights[own] * self.entry_weights[mirror])
        squares = weights @ np.abs(self.values[own] - self.values[mirror]) ** 2
        return math.sqrt(squares) / (self.norm or 1.0)
