"""Sparse codes by greedy forward selection, then backward elimination.

All the work is on the atoms' Gram matrix and their products with a row (Rubinstein, Zibulevsky and
Elad, 2008), in the precision of the rows.
"""

import math
from typing import NamedTuple

import numpy as np

from polyad.algebra.namespace import HostArray
from polyad.runtime.kernels import kernel

ATOM_ERROR = 1e-5
"""The atoms are not exact, and this share of a row's energy must not be taken for a code."""
_DEPENDENT = {4: 1e-3, 8: 1e-8}
"""By the bytes of a number: an atom this near the span of those chosen adds only rounding."""


class Codes(NamedTuple):
    """The `(n, most)` atoms and coefficients of some rows, and what each code amounts to.

    `counts` are the numbers of atoms, and `left` is the energy of each residual. A place that is
    not used has a coefficient of zero.
    """

    supports: HostArray
    values: HostArray
    counts: HostArray
    left: HostArray

    def dense(self, k: int) -> HostArray:
        """Return the `(n, k)` codes."""
        codes, (rows, places) = np.zeros((len(self.values), k)), np.nonzero(self.values)
        codes[rows, self.supports[rows, places]] = self.values[rows, places]
        return codes

    def sums(self, X: HostArray, k: int, most: int) -> tuple[HostArray, HostArray]:
        """Return CᵀC and CᵀX, over the rows whose code has at most `most` atoms."""
        gram, crossed = np.zeros((k, k), X.dtype), np.zeros((k, X.shape[1]), X.dtype)
        _add_products(self.supports, self.values, X, most, gram, crossed)
        return gram.astype(float), crossed.astype(float)


def sparse_codes(
    X: HostArray,
    atoms: HostArray,
    threshold: float,
    most: int | None = None,
    relative: float = ATOM_ERROR,
    enough: float = math.inf,
    banned: HostArray | None = None,
) -> Codes:
    """Code `(n, d)` rows with up to `most` unit `(k, d)` atoms.

    Each must gain `threshold` plus a `relative` share of the row's energy, unless the code would
    else leave more energy than `enough`. Row i may not use the atom `banned[i]`.
    """
    atoms, most = atoms.astype(X.dtype), min(*atoms.shape, most or len(atoms))
    codes = Codes(
        np.zeros((len(X), most), np.int32),
        np.zeros((len(X), most), X.dtype),
        np.zeros(len(X), np.int64),
        np.vecdot(X, X),
    )
    gains = np.empty(len(atoms), X.dtype)
    _pursue(
        X @ atoms.T,
        atoms @ atoms.T,
        threshold + relative * codes.left.astype(float),
        min(enough, 1e300) + relative * codes.left.astype(float),
        np.full(len(X), -1) if banned is None else banned.astype(np.int64),
        X.dtype.type(_DEPENDENT[X.itemsize]),
        gains,
        gains.view(f"i{X.itemsize}"),
        *codes,
    )
    return codes


@kernel()
def _pursue(
    overlaps: HostArray,
    gram: HostArray,
    thresholds: HostArray,
    enough: HostArray,
    banned: HostArray,
    dependent: float,
    gains: HostArray,
    bits: HostArray,
    supports: HostArray,
    values: HostArray,
    counts: HostArray,
    left: HostArray,
) -> None:
    k, most = len(gram), supports.shape[1]
    basis, remaining = np.empty((most, k), gram.dtype), np.empty(k, gram.dtype)
    work, coordinates = np.empty((2, most, most)), np.empty(most, gram.dtype)
    for i in range(len(overlaps)):
        overlap, support, threshold, size = overlaps[i], supports[i], thresholds[i], 0
        remaining[:] = 1.0  # each atom's squared distance from the span of those chosen
        if banned[i] >= 0:
            remaining[banned[i]] = 0.0
        while size < most and left[i] > min(threshold, enough[i]):
            for j in range(k):
                gain = overlap[j] * overlap[j] / max(remaining[j], dependent)
                gains[j] = gain if remaining[j] > dependent else dependent - dependent
            best = _position_of_largest(bits)
            if gains[best] <= (threshold if left[i] <= enough[i] else dependent * left[i]):
                break
            scale, row = remaining[best] / remaining[best] / np.sqrt(remaining[best]), basis[size]
            for j in range(k):
                row[j] = gram[best, j] * scale
            for t in range(size):
                part = basis[t, best] * scale
                for j in range(k):
                    row[j] -= part * basis[t, j]
            coordinate = overlap[best] * scale
            for j in range(k):
                overlap[j] -= coordinate * row[j]
                remaining[j] -= row[j] * row[j]
            left[i] -= coordinate * coordinate
            support[size], coordinates[size], size = best, coordinate, size + 1
        spare = enough[i] - left[i]
        lost = _eliminate(basis, coordinates, support, size, threshold, spare, work, values[i])
        left[i] = max(left[i] + lost, 0.0)
        for place in range(size):
            counts[i] += values[i, place] != 0


@kernel()
def _position_of_largest(bits: HostArray) -> int:
    """Take the bits of numbers that are not negative. As integers, their maximum vectorises."""
    largest = bits[0]
    for j in range(len(bits)):
        largest = max(largest, bits[j])
    position = len(bits)
    for j in range(len(bits)):
        position = min(position, j if bits[j] == largest else len(bits))
    return position


@kernel()
def _add_products(
    supports: HostArray,
    values: HostArray,
    X: HostArray,
    most: int,
    gram: HostArray,
    crossed: HostArray,
) -> None:
    places = np.empty(supports.shape[1], np.int64)
    for i in range(len(X)):
        count = 0
        for place in range(len(places)):
            if values[i, place] != 0:
                places[count], count = place, count + 1
        for a in range(count if count <= most else 0):
            atom, value = supports[i, places[a]], values[i, places[a]]
            for b in range(count):
                gram[atom, supports[i, places[b]]] += value * values[i, places[b]]
            for j in range(X.shape[1]):
                crossed[atom, j] += value * X[i, j]


@kernel()
def _eliminate(
    basis: HostArray,
    coordinates: HostArray,
    support: HostArray,
    size: int,
    threshold: float,
    spare: float,
    work: HostArray,
    code: HostArray,
) -> float:
    """Solve for the code, then drop the picks that later ones made needless. Return the loss."""
    root, inverse, lost = work[0], work[1], 0.0
    variances = inverse[0]
    for b in range(size):  # the inverse of the lower triangle basis[a, support[b]], row by row
        row, pivot = root[b], basis[b, support[b]]
        row[b], variances[b] = 1 / pivot, 0.0
        row[:b] = 0.0
        for t in range(b):
            part = basis[t, support[b]] / pivot
            for a in range(t + 1):
                row[a] -= part * root[t, a]
        for a in range(b + 1):
            code[a] += row[a] * coordinates[b]
            variances[a] += row[a] * row[a]
    needless = 0
    for a in range(size):
        needless += code[a] * code[a] < threshold * variances[a]
    if not needless or spare <= 0:
        return lost
    inverse[:size, :size] = 0.0
    for t in range(size):  # its transpose times itself is the inverse Gram matrix
        for a in range(t + 1):
            part = root[t, a]
            for b in range(t + 1):
                inverse[a, b] += part * root[t, b]
    while True:
        weakest, least = -1, threshold
        for a in range(size):
            if code[a] != 0 and code[a] * code[a] < least * inverse[a, a]:
                weakest, least = a, code[a] * code[a] / inverse[a, a]
        if weakest < 0 or lost + least > spare:
            return lost
        lost += least
        for a in range(size):
            if a != weakest and code[a] != 0:
                part = inverse[a, weakest] / inverse[weakest, weakest]
                code[a] -= part * code[weakest]
                for b in range(size):
                    inverse[a, b] -= part * inverse[weakest, b]
        code[weakest] = 0.0
