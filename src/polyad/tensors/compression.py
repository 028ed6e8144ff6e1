"""Project an array on the leading singular directions of its modes.

For a tensor within ε of rank R, keeping R directions a mode costs O(ε) (Bhaskara, Charikar and
Vijayaraghavan, section 4).
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from polyad.algebra.namespace import Array, cast, conj, is_complex, like, namespace
from polyad.algebra.products import leading_eigenpairs
from polyad.runtime.threads import serial_blas
from polyad.tensors.base import Compression

Projector = Callable[[Sequence[Array | None]], Array]
"""Makes a pass over a tensor, to do what `project` does for an array."""

_SKETCH = 8
"""Random mixtures of slices from which the first, quick bases are taken."""

_THOROUGH_ROUNDS = 3
"""Rounds of orthogonal iteration after which the bases of measured data hardly move."""

_WIDE = 3
"""A sketch needs this many times as many columns as directions, to hold them all well."""

_SERIAL_PRODUCT, _SERIAL_EIGH, _SERIAL_QR = 5e6, 300, 50_000
"""Below these multiplications, rows and entries, BLAS threads cost more than they save."""


def compress_by_projection(
    projected: Projector,
    shape: Sequence[int],
    size: int,
    rng: np.random.Generator,
    symmetric: bool,
    thorough: bool,
) -> Compression:
    """Keep `size` directions of each mode, in two passes over the data, or six if `thorough`."""
    fibres = math.prod(sorted(min(length, size) for length in shape)[:-2])
    mixtures = max(size if thorough else _SKETCH, _WIDE * size // fibres)
    # Where one mode alone is shortened, no round can improve on the first.
    rounds = _THOROUGH_ROUNDS if thorough and sorted(shape)[-2] > size else 1
    return compress_modes(projected, shape, [size] * len(shape), mixtures, rounds, rng, symmetric)


def compress_modes(
    projected: Projector,
    shape: Sequence[int],
    sizes: Sequence[int],
    mixtures: int,
    rounds: int,
    rng: np.random.Generator,
    symmetric: bool = False,
) -> Compression:
    """Keep at most `sizes[j]` directions of mode j. Each round makes two passes over the data.

    A few random mixtures of the slices along the longest mode hold every term, so they give the
    bases of the other modes, and the projection on those gives the longest mode's. Repeating
    with that basis in place of the mixtures is the higher-order orthogonal iteration.
    """
    order, longest = len(shape), int(np.argmax(shape))
    others = [mode for mode in range(order) if mode != longest]
    lead = rng.standard_normal((shape[longest], mixtures)) if shape[longest] > mixtures else None
    for _ in range(rounds):
        sketch = projected([lead if mode == longest else None for mode in range(order)])
        bases: list[Array | None] = [None] * order
        for mode in others[:1] if symmetric else others:
            bases[mode] = mode_basis(sketch, mode, sizes[mode], rng)
            sketch = mode_product(sketch, bases[mode], mode)
        if symmetric:
            bases = [None] + [bases[1]] * (order - 1)
        partial = projected(bases)
        lead = mode_basis(partial, longest, sizes[longest], rng)
    bases[longest] = bases[1] if symmetric else lead
    return Compression(mode_product(partial, bases[longest], longest), bases)


def project(data: Array, bases: Sequence[Array | None]) -> Array:
    """Multiply each mode by the adjoint of its basis, if it has one, and go to double precision."""
    if isinstance(data, np.ndarray) and np.isfortran(data):  # reshaping it would copy it
        return np.ascontiguousarray(project(data.T, bases[::-1]).T)
    shrinkage = {j: b.shape[1] / b.shape[0] for j, b in enumerate(bases) if b is not None}
    # Shrink most first; on a tie take an end mode, which needs a single matrix product.
    for mode in sorted(shrinkage, key=lambda j: (shrinkage[j], 0 < j < len(bases) - 1)):
        data = mode_product(data, like(bases[mode], data), mode)
    return cast(data, np.complex128 if is_complex(data) else namespace(data).float64)


def mode_product(data: Array, basis: Array, mode: int) -> Array:
    """Replace a mode of length n by its k coordinates in an `(n, k)` basis."""
    xp, shape, basis = namespace(data), tuple(data.shape), conj(basis)
    if mode == len(shape) - 1:
        product = xp.reshape(data, (-1, shape[mode])) @ basis
    else:
        product = basis.T @ xp.reshape(data, (math.prod(shape[:mode]), shape[mode], -1))
    return xp.reshape(product, (*shape[:mode], basis.shape[1], *shape[mode + 1 :]))


def unfold(data: Array, mode: int) -> Array:
    """Return the matrix whose rows are the slices along a mode."""
    xp = namespace(data)
    if mode == data.ndim - 1:
        return xp.reshape(data, (-1, data.shape[mode])).T
    return xp.reshape(xp.moveaxis(data, mode, 0), (data.shape[mode], -1))


def mode_basis(data: Array, mode: int, size: int, rng: np.random.Generator) -> Array:
    """Return up to `size` leading left singular vectors of a mode's unfolding."""
    matrix = unfold(data, mode)
    rows, columns = matrix.shape
    size = min(size, rows, columns)
    with serial_blas(rows * columns * size < _SERIAL_PRODUCT):
        if rows > _WIDE * size:
            return _randomised_basis(matrix, size, rng)
        gram = matrix @ conj(matrix).T
        with serial_blas(rows < _SERIAL_EIGH):
            return leading_eigenpairs(gram, size)[1]


def _randomised_basis(matrix: Array, size: int, rng: np.random.Generator) -> Array:
    """Return nearly the leading left singular vectors: a range finder with one power step."""
    xp, (rows, columns) = namespace(matrix), matrix.shape
    basis = matrix @ like(rng.standard_normal((columns, size)), matrix)
    small = rows * size < _SERIAL_QR
    with serial_blas(small):
        basis = xp.linalg.qr(basis)[0]
    basis = matrix @ conj(matrix.T @ conj(basis))
    with serial_blas(small):
        basis = xp.linalg.qr(basis)[0]
    coordinates = conj(basis).T @ matrix
    return basis @ leading_eigenpairs(coordinates @ conj(coordinates).T, size)[1]
