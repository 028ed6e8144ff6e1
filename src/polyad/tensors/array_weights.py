"""Weights that are held as an array: one for each entry, or the same for all samples."""

import itertools
import math
from collections.abc import Sequence

from polyad.algebra.caching import cached_property
from polyad.algebra.namespace import Array, conj, eye, in_c_order, is_complex, namespace, real
from polyad.algebra.products import khatri_rao, pair_products, unpack_pairs
from polyad.tensors.dense import DenseTensor
from polyad.tensors.weights import Gramian, Weights, rows_times

_ENTRYWISE = 4
"""An entrywise product costs about this many of the multiplications in a matrix product."""

WORTH_A_PATTERN = 20_000
"""With fewer entries than this, array calls cost more than the arithmetic that a pattern saves."""

_MOST_COUPLINGS = 2**22
"""The blocks of JᵀWJ are formed up to this many entries, beyond which they leave the cache."""


class DenseWeights(Weights):
    """A C-ordered array of the tensor's shape, in the dtype of the factors."""

    def __init__(self, array: Array) -> None:
        self.array, self._tensor, xp = array, DenseTensor(array), namespace(array)
        self.shape = self._tensor.shape
        self.count, self.total = int(xp.count_nonzero(array)), float(xp.sum(real(array)))
        self.work = math.prod(self.shape)

    def contract(self, factors: Sequence[Array], mode: int) -> Array:
        return self._tensor.mttkrp(factors, mode)

    def _signs(self) -> Weights:
        return DenseWeights(namespace(self.array).sign(self.array))

    def row_grams(self, factors: Sequence[Array]) -> list[Array]:
        packed = self._tensor.mttkrps([pair_products(factor) for factor in factors])
        return [unpack_pairs(rows, factors[0].shape[1]) for rows in packed]

    def gramian(self, factors: Sequence[Array]) -> Gramian:
        if self.shared:
            return self.shared.gramian(factors)
        rank = factors[0].shape[1]
        size = rank**2 * sum(a * b for a, b in itertools.combinations(self.shape, 2))
        if size < min(_MOST_COUPLINGS, rank * self.work) and not is_complex(factors[0]):
            return _block_product(*self._blocks(factors))

        def product(moves: Sequence[Array]) -> list[Array]:
            change = model_change(factors, moves)
            change *= self.array
            return DenseTensor(change).mttkrps(factors)

        return product

    @cached_property
    def shared(self) -> "SharedWeights | None":
        """The same weights in their cheaper form, if they repeat along a mode."""
        xp = namespace(self.array)
        for mode, length in enumerate(self.shape if len(self.shape) > 2 else ()):
            slices = xp.moveaxis(self.array, mode, 0)
            first = slices[0, ...]
            if xp.all(slices[-1, ...] == first) and length > 1 and xp.all(slices == first):
                return SharedWeights(in_c_order(first), mode, length)
        return None

    def matrix(self, factors: Sequence[Array]) -> Array | None:
        xp, (normals, blocks) = namespace(factors[0]), self._blocks(factors)
        blocks |= {(b, a): conj(block).T for (a, b), block in blocks.items()}
        for a, rows in enumerate(normals):
            own = eye(self.shape[a], rows)[:, None, :, None] * rows[:, :, None, :]
            blocks[a, a] = xp.reshape(own, (self.shape[a] * rows.shape[1], -1))
        modes = range(len(self.shape))
        return xp.concat([xp.concat([blocks[a, b] for b in modes], axis=1) for a in modes], axis=0)

    def _blocks(self, factors: Sequence[Array]) -> tuple[list[Array], dict[tuple[int, int], Array]]:
        """Return JᵀWJ as each row's normal matrix, and an `(n_a·R, n_b·R)` block for a < b."""
        xp, rank, order = namespace(factors[0]), factors[0].shape[1], len(self.shape)
        pairs = [pair_products(factor) for factor in factors]
        normals, couplings = {}, {}
        for a, b in itertools.combinations(range(order), 2):
            packed = self._contract_but(pairs, a, b)
            if a not in normals:
                normals[a] = xp.sum(packed * pairs[b], axis=1)
            if b not in normals:
                normals[b] = xp.sum(packed * pairs[a][:, None, :], axis=0)
            block = xp.permute_dims(unpack_pairs(packed, rank), (0, 2, 1, 3))
            block = xp.reshape(block, (self.shape[a], rank, -1))
            block *= xp.reshape(xp.tile(factors[a], (1, self.shape[b])), (self.shape[a], 1, -1))
            block *= xp.repeat(conj(factors[b]).T, rank, axis=1)
            couplings[a, b] = xp.reshape(block, (self.shape[a] * rank, -1))
        return [unpack_pairs(normals[a], rank) for a in range(order)], couplings

    def _contract_but(self, pairs: Sequence[Array], a: int, b: int) -> Array:
        """Contract every mode but two with the columns of `pairs`: `(n_a, n_b, columns)`."""
        xp = namespace(self.array)
        others = [mode for mode in range(len(self.shape)) if mode not in (a, b)]
        rest = khatri_rao([pairs[mode] for mode in others] or [xp.ones_like(pairs[0][:1, :])])
        weights = xp.reshape(xp.permute_dims(self.array, (a, b, *others)), (-1, rest.shape[0]))
        return xp.reshape(weights @ rest, (self.shape[a], self.shape[b], -1))


class SharedWeights(Weights):
    """Weights that are the same in every slice along `mode`, such as a mask that samples share.

    `pattern` is one slice, of two or more modes. Nothing here costs more than that slice does.
    """

    def __init__(self, pattern: Array, mode: int, length: int) -> None:
        self.mode, self._slice = mode, DenseWeights(pattern)
        self.shape = (*self._slice.shape[:mode], length, *self._slice.shape[mode:])
        self.count, self.total = length * self._slice.count, length * self._slice.total
        self.work = _ENTRYWISE * self._slice.work + length

    def lengthened(self, shape: Sequence[int]) -> Weights:
        return SharedWeights(self._slice.array, self.mode, shape[self.mode])

    def _signs(self) -> Weights:
        pattern = self._slice.array
        return SharedWeights(namespace(pattern).sign(pattern), self.mode, self.shape[self.mode])

    def _split(self, factors: Sequence[Array]) -> tuple[Array, list[Array]]:
        return factors[self.mode], [f for j, f in enumerate(factors) if j != self.mode]

    def contract(self, factors: Sequence[Array], mode: int) -> Array:
        samples, rest = self._split(factors)
        xp = namespace(samples)
        if mode == self.mode:
            return xp.vecdot(rest[0], self._slice.contract(rest, 0), axis=-2)
        return self._slice.contract(rest, mode - (mode > self.mode)) * conj(xp.sum(samples, axis=0))

    def row_gram(self, factors: Sequence[Array], mode: int) -> Array:
        samples, rest = self._split(factors)
        if mode == self.mode:
            return self._slice.term_gram(rest)
        return self._slice.row_gram(rest, mode - (mode > self.mode)) * (samples.T @ conj(samples))

    def gramian(self, factors: Sequence[Array]) -> Gramian:
        # The model is a matrix, samples · patterns, whose patterns are the terms of one slice.
        samples, rest = self._split(factors)
        xp, shape = namespace(samples), self._slice.shape
        weights = xp.reshape(self._slice.array, (1, -1))
        columns = [_along(factor, j, len(rest)) for j, factor in enumerate(rest)]
        others = [math.prod(columns[:j] + columns[j + 1 :]) for j in range(len(rest))]
        patterns = xp.reshape(others[0] * columns[0], (samples.shape[1], -1))
        weighted = conj(patterns * weights).T
        pattern_gram, sample_gram = patterns @ weighted, samples.T @ conj(samples)

        def product(moves: Sequence[Array]) -> list[Array]:
            sample_move, rest_moves = self._split(moves)
            parts = [_along(move, j, len(rest)) * others[j] for j, move in enumerate(rest_moves)]
            change = xp.reshape(sum(parts[1:], parts[0]), patterns.shape)
            field = sample_gram.T @ change + (conj(samples).T @ sample_move) @ patterns
            field = xp.reshape(field * weights, (-1, *shape))
            images = [_contract_others(field, conj(other), j) for j, other in enumerate(others)]
            images.insert(self.mode, sample_move @ pattern_gram + samples @ (change @ weighted))
            return images

        return product

    def matrix(self, factors: Sequence[Array]) -> Array | None:
        return self._whole.matrix(factors) if math.prod(self.shape) < WORTH_A_PATTERN else None

    @cached_property
    def _whole(self) -> DenseWeights:
        xp = namespace(self._slice.array)
        pattern = xp.expand_dims(self._slice.array, axis=self.mode)
        return DenseWeights(in_c_order(xp.broadcast_to(pattern, self.shape)))


def _block_product(normals: list[Array], couplings: dict[tuple[int, int], Array]) -> Gramian:
    """Return JᵀWJ from its blocks, so that a product needs no pass over the weights."""
    xp = namespace(normals[0])

    def product(moves: Sequence[Array]) -> list[Array]:
        flat = [xp.reshape(move, (-1,)) for move in moves]
        images = list(map(rows_times, moves, normals))
        for (a, b), block in couplings.items():
            images[a] += xp.reshape(block @ flat[b], moves[a].shape)
            images[b] += xp.reshape(flat[a] @ block, moves[b].shape)
        return images

    return product


def _along(factor: Array, mode: int, order: int) -> Array:
    """Return an `(n, R)` factor as an `(R, 1, ..., n, ..., 1)` array that varies along a mode."""
    shape = [factor.shape[0] if j == mode else 1 for j in range(order)]
    return namespace(factor).reshape(factor.T, (factor.shape[1], *shape))


def _contract_others(field: Array, other: Array, mode: int) -> Array:
    """Sum `field * other`, both `(R, ...)`, over every mode but one: `(n_mode, R)`."""
    xp, rank = namespace(field), field.shape[0]
    rows = xp.reshape(xp.moveaxis(field, mode + 1, 1), (rank, field.shape[mode + 1], -1))
    return (rows @ xp.reshape(other, (rank, -1, 1)))[:, :, 0].T


def model_change(factors: Sequence[Array], moves: Sequence[Array]) -> Array:
    """Return the first-order change of a model's entries as its factors move."""
    xp = namespace(factors[0])
    rest, change = factors[-1], moves[-1]
    for factor, move in zip(factors[-2:0:-1], moves[-2:0:-1], strict=True):
        change = khatri_rao([move, rest]) + khatri_rao([factor, change])
        rest = khatri_rao([factor, rest])
    values = xp.concat([moves[0], factors[0]], axis=1) @ xp.concat([rest, change], axis=1).T
    return xp.reshape(values, tuple(factor.shape[0] for factor in factors))
