"""Tensors whose entries count unequally, or not at all where they are missing."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Self

import numpy as np

from polyad.algebra.caching import cached_property
from polyad.algebra.cp import CP
from polyad.algebra.namespace import (
    Array,
    HostArray,
    in_c_order,
    inner,
    like,
    namespace,
    take,
    to_host,
)
from polyad.runtime.blocks import Rows
from polyad.tensors.array_weights import WORTH_A_PATTERN, DenseWeights, SharedWeights
from polyad.tensors.base import Compression, EntryLoss, Tensor, spread_sample
from polyad.tensors.compression import mode_basis, mode_product
from polyad.tensors.coordinates import Coordinates, ListedWeights
from polyad.tensors.dense import DenseTensor, array_slice_losses
from polyad.tensors.imputation import LEAST_SHRINKING, GappySlabs, compress_with_gaps
from polyad.tensors.small import SmallCore, small_core
from polyad.tensors.weights import UnitWeights, Weights, WeightsWithGaps

_FEW_GAPS = 0.03
"""A gap that is listed costs about thirty times what an entry of a dense mask does."""

_MOST_GAPS = 0.25
"""If this share of the gaps are whole fibres, fibres are lost as such and not by chance."""

_WORTH_IMPUTING, _SLAB = 2**17, 2**18
"""From the first number of entries on many gaps are imputed too, in slabs of the second."""


class WeightedTensor(Tensor):
    """Entries `values` with `entry_weights`, arrays of one layout. A missing value is held as 0.

    A loss other than least squares works entry by entry on these two and on `model_values`.
    """

    values: Array
    entry_weights: Array

    @abstractmethod
    def model_values(self, cp: CP) -> Array:
        """Return a model's entries, in the layout of `values`."""

    @abstractmethod
    def with_entries(self, values: Array, entry_weights: Array) -> Self:
        """Return a tensor of the same layout with other values and weights."""

    @abstractmethod
    def slice_sums(self, array: HostArray, mode: int) -> HostArray:
        """Return the sum in each slice along a mode of a NumPy array in the layout of `values`."""

    @abstractmethod
    def _holding(self, values: Array) -> Tensor:
        """Return the unweighted tensor that has these values, and zeros elsewhere."""

    @abstractmethod
    def folds(
        self, count: int, rng: np.random.Generator, groups: Sequence[Sequence[int]]
    ) -> HostArray:
        """Deal the entries into `count` folds, as numbers that broadcast to `values`.

        Entries that mirror each other in a group of symmetric modes go to one fold.
        """

    @cached_property
    def _products(self) -> Array:
        """The values times their weights; under a mere mask, the values themselves."""
        weights, xp = self.entry_weights, namespace(self.values)
        is_mask = weights.dtype == xp.bool or xp.all((weights == 0) | (weights == 1))
        return self.values if is_mask else self.values * weights

    @cached_property
    def _weighted_values(self) -> Tensor:
        return self._holding(self._products)

    @cached_property
    def norm(self) -> float:
        return math.sqrt(inner(self.values, self._products))

    def where_observed(self, array: HostArray) -> HostArray:
        """Return the observed entries of a NumPy array in the layout of `values`, as a vector."""
        return np.asarray(array[np.broadcast_to(self.entry_weights > 0, array.shape)])

    def some_values(self, count: int) -> Array:
        return spread_sample(self.values, count)

    def share_counts(self, factors: Sequence[HostArray]) -> tuple[list[HostArray], float]:
        return self._weighted_values.share_counts(factors)

    def mttkrp(self, factors: Sequence[Array], mode: int) -> Array:
        return self._weighted_values.mttkrp(factors, mode)

    def sweep(self, factors: list[Array]) -> Iterator[Array]:
        return self._weighted_values.sweep(factors)

    def minus(self, cp: CP) -> Tensor:
        return self._holding((self.values - self.model_values(cp)) * self.entry_weights)

    def distance(self, cp: CP) -> float:
        residual = self.model_values(cp)
        residual -= self.values
        return math.sqrt(inner(residual, residual * self.entry_weights))


class WeightedArray(WeightedTensor):
    """A C-ordered array in double precision, and real weights of its order that broadcast to it."""

    def __init__(self, values: Array, entry_weights: Array, precision: float = 0.0) -> None:
        self.values, self.entry_weights, self.xp = values, entry_weights, namespace(values)
        plain = DenseTensor(values, precision=precision)
        self.shape, self.prototype, self.precision = plain.shape, plain.prototype, plain.precision

    def model_values(self, cp: CP) -> Array:
        return cp.to_tensor()

    def with_entries(self, values: Array, entry_weights: Array) -> Self:
        return type(self)(values, entry_weights, self.precision)

    def _holding(self, values: Array) -> Tensor:
        return DenseTensor(values)

    @cached_property
    def array(self) -> Array | None:
        return None if self.is_weighted else self.values

    @cached_property
    def small_core(self) -> SmallCore | None:
        return small_core(self.values, self.entry_weights)

    def folds(
        self, count: int, rng: np.random.Generator, groups: Sequence[Sequence[int]]
    ) -> HostArray:
        """Where many gaps are whole fibres, so are the folds: they are what is to be predicted."""
        gaps, shape = np.asarray(self._full_weights == 0), list(self.shape)
        tied = {mode for group in groups for mode in group}
        in_fibres = {
            mode: self.shape[mode] * np.count_nonzero(gaps.all(axis=mode))
            for mode in range(self.order)
            if mode not in tied and self.order > 2 and self.shape[mode] > 1
        }
        if in_fibres and max(in_fibres.values()):
            mode = max(in_fibres, key=in_fibres.__getitem__)
            if in_fibres[mode] > _MOST_GAPS * np.count_nonzero(gaps):
                shape[mode] = 1
        coords = list(np.indices(shape, sparse=True))
        for group in groups:
            ordered = np.sort(np.broadcast_arrays(*(coords[mode] for mode in group)), axis=0)
            for mode, index in zip(group, ordered, strict=True):
                coords[mode] = index
        return np.asarray(rng.permutation(math.prod(shape)).reshape(shape)[tuple(coords)] % count)

    def take(self, indices: HostArray, mode: int) -> Self:
        weights = self.entry_weights
        if weights.shape[mode] > 1:
            weights = take(weights, indices, mode)
        return self.with_entries(take(self.values, indices, mode), weights)

    def slice_losses(self, loss: EntryLoss, cp: CP, mode: int) -> HostArray:
        return array_slice_losses(self.values, self._full_weights, loss, cp, mode)

    def slice_sums(self, array: HostArray, mode: int) -> HostArray:
        return np.asarray(array.sum(axis=tuple(j for j in range(self.order) if j != mode)))

    def leading_entries(self) -> tuple[Array, Array]:
        return self.values, self._full_weights

    @cached_property
    def _full_weights(self) -> Array:
        return self.xp.broadcast_to(self.entry_weights, self.shape)

    @cached_property
    def _pattern(self) -> tuple[int, Array, int] | None:
        """A mode along which the weights repeat but for a few gaps, one slice, and the gaps' count.

        The mode is the one that leaves the fewest entries to hold.
        """
        xp, size, weights = self.xp, math.prod(self.shape), self._full_weights
        constant = [j for j, n in enumerate(self.entry_weights.shape) if n < self.shape[j]]
        if constant and self.order > 2:
            mode = max(constant, key=lambda j: self.shape[j])
            return mode, xp.moveaxis(weights, mode, 0)[0, ...], 0
        if size < WORTH_A_PATTERN or self.order < 3:
            return None
        observed, found = int(xp.count_nonzero(weights)), []
        for mode, length in enumerate(self.shape):
            pattern = xp.max(weights, axis=mode, keepdims=True)
            gaps = length * int(xp.count_nonzero(pattern)) - observed
            pays = gaps / _FEW_GAPS + size / length < size and (xp is np or not gaps)
            if pays and xp.all((weights == pattern) | (weights == 0)):
                found.append((gaps + size / length, (mode, xp.squeeze(pattern, axis=mode), gaps)))
        return min(found, key=lambda pair: pair[0])[1] if found else None

    @cached_property
    def weights(self) -> Weights:
        xp = self.xp
        if math.prod(self.entry_weights.shape) == 1 and xp.all(self.entry_weights == 1):
            return UnitWeights(self.shape)
        if self._pattern is None:
            return DenseWeights(
                in_c_order(xp.astype(self._full_weights, self.values.dtype, copy=False))
            )
        mode, pattern, gaps = self._pattern
        shared: Weights = SharedWeights(
            in_c_order(xp.astype(pattern, self.values.dtype)), mode, self.shape[mode]
        )
        if not gaps:
            return shared
        lost = np.expand_dims(pattern, mode) - self._full_weights
        where = np.nonzero(lost)
        shared = UnitWeights(self.shape) if np.all(pattern == 1) else shared
        return WeightsWithGaps(shared, ListedWeights(Coordinates(where, self.shape), lost[where]))

    def compress(
        self, size: int, rng: np.random.Generator, *, symmetric: bool, thorough: bool
    ) -> Compression | None:
        """Shorten the mode along which the weights repeat. Gaps outside the pattern are imputed."""
        if not self.is_weighted:
            return self._weighted_values.compress(size, rng, symmetric=symmetric, thorough=thorough)
        if symmetric:
            return None
        if self._pattern is None or self.shape[self._pattern[0]] < LEAST_SHRINKING * size:
            is_mask = self.weights.total == self.observed
            if not (is_mask and math.prod(self.shape) >= _WORTH_IMPUTING):
                return None
            return self._compress_with_gaps(int(np.argmax(self.shape)), size, rng, thorough)
        xp, (mode, pattern, gaps) = self.xp, self._pattern
        if gaps:
            return self._compress_with_gaps(mode, size, rng, thorough)
        pattern = xp.expand_dims(pattern, axis=mode)
        scaled = self.values * xp.sqrt(pattern)
        basis = mode_basis(scaled, mode, size, rng)
        core = mode_product(scaled, basis, mode)
        discarded = DenseTensor(scaled).left_out_by(DenseTensor(core))
        bases = [basis if j == mode else None for j in range(self.order)]
        core = core / xp.sqrt(xp.where(pattern > 0, pattern, xp.ones_like(pattern)))
        return Compression(core, bases, pattern, discarded)

    def _compress_with_gaps(
        self, mode: int, size: int, rng: np.random.Generator, thorough: bool
    ) -> Compression | None:
        """Shorten a mode, and impute the gaps that its slices do not share."""
        if not (self.xp is np and self.values.dtype == np.float64):
            return None
        values, weights = (np.moveaxis(a, mode, 0) for a in (self.values, self._full_weights))
        pattern, flags = weights.max(axis=0), np.ascontiguousarray(weights > 0)
        scaled = Rows(np.multiply(values, np.sqrt(pattern), order="C"))
        total = partial(scaled.total_by_place, block=max(_SLAB // pattern.size, size))
        slabs = GappySlabs(values.shape, self.observed, pattern, flags.__getitem__, total)
        if (found := compress_with_gaps(slabs, size, rng, thorough)) is None:
            return None
        core, (first, *bases), shared = found[:3]
        bases.insert(mode, first)
        shared = None if shared is None else np.moveaxis(shared, 0, mode)
        core = in_c_order(np.moveaxis(core, 0, mode))
        gaps = len(flags) * np.count_nonzero(pattern) - self.observed
        is_imputed = bool(gaps > _FEW_GAPS * flags.size) or _has_mostly_gaps(flags, pattern > 0)
        return Compression(core, bases, shared, found.discarded, is_imputed)

    def change_under(self, axes: Sequence[int]) -> float:
        xp, weights = self.xp, self._full_weights
        both = xp.sqrt(weights * xp.permute_dims(weights, tuple(axes)))
        change = self.values - xp.permute_dims(self.values, tuple(axes))
        return math.sqrt(inner(change, change * both)) / (self.norm or 1.0)


def entrywise(tensor: Tensor) -> WeightedTensor:
    """Return a tensor as NumPy values with weights. Any other kind is formed in full."""
    if isinstance(tensor, WeightedTensor):
        if namespace(tensor.values) is np:
            return tensor
        return tensor.with_entries(to_host(tensor.values), to_host(tensor.entry_weights))
    values = to_host(tensor.entries() if tensor.array is None else tensor.array)
    values = np.ascontiguousarray(values, np.result_type(values, float))
    if tensor.is_weighted:  # a blocked one, with NaN in its gaps
        return WeightedArray(np.nan_to_num(values), 1.0 - np.isnan(values), tensor.precision)
    return WeightedArray(values, np.ones((1,) * tensor.order), tensor.precision)


def unweighted(tensor: Tensor) -> Tensor:
    """Return a tensor with the same gaps, in which each observed entry counts once."""
    if not isinstance(tensor, WeightedTensor) or tensor.weights.total == tensor.observed:
        return tensor
    weights = tensor.entry_weights
    return tensor.with_entries(tensor.values, namespace(weights).sign(weights))


def slice_counts(tensor: Tensor, mode: int) -> HostArray:
    """Return the number of observed entries in each slice along a mode."""
    length = tensor.shape[mode]
    if tensor.weights.mask.is_unit:
        return np.full(length, tensor.observed / length)
    ones = [like(np.ones((n, 1)), tensor.prototype) for n in tensor.shape]
    counts = to_host(tensor.weights.mask.contract(ones, mode)).real
    return np.broadcast_to(counts, (length, 1))[:, 0].round()


def median_weight(tensor: Tensor) -> float:
    """Return the weight of a typical observed entry."""
    weights = entrywise(tensor).entry_weights
    return float(np.median(weights[weights > 0]))


def _has_mostly_gaps(flags: HostArray, pattern: HostArray) -> bool:
    """Whether a slice of the first mode, or a fibre along it, lacks most of what `pattern` has."""
    in_slices, in_fibres = flags.reshape(len(flags), -1).sum(axis=1), flags.sum(axis=0)[pattern]
    return bool(2 * in_slices.min() < pattern.sum() or 2 * in_fibres.min() < len(flags))


def observed_slices(mask: Array, symmetric: bool = False) -> list[Array]:
    """Flag for each mode the slices with an observed entry; if symmetric, in any mode."""
    modes = range(mask.ndim)
    seen = [np.asarray(mask.any(axis=tuple(j for j in modes if j != mode))) for mode in modes]
    return [np.any(seen, axis=0)] * mask.ndim if symmetric else seen
