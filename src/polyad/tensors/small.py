"""A small real tensor, laid out for the compiled sweeps."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from polyad.algebra.namespace import Array, HostArray
from polyad.runtime.padding import WIDTH, widened, zeros


class Panels(NamedTuple):
    """Some matrices, each cut into panels one vector wide, which a product reads in order."""

    vectors: HostArray
    """The rows of all panels, one after another."""
    spans: HostArray
    """For each panel, where it begins and the range of its rows that gaps have not made zero."""
    firsts: HostArray
    """Each matrix's first panel, and then their number."""


class Unfoldings(NamedTuple):
    """An array, arranged so that either of its two longest modes can be contracted first.

    What that leaves are fibres along the other of the two, one for each entry of the rest.
    """

    shape: HostArray
    ends: HostArray
    """The two longest modes, in increasing order."""
    matrices: Panels
    """For each of the two, the unfolding along it. A row holds padded fibres along the other."""
    fibres: HostArray
    """Each fibre's index in every mode, with -1 in those two."""
    width: int
    """The length of the longer rows."""


class SmallCore(NamedTuple):
    """Weighted values, and weights that broadcast to them."""

    values: Unfoldings
    weights: Unfoldings
    bases: Panels
    """Each mode's `(n, k)` basis, and then its transpose."""
    has_basis: HostArray


def small_core(values: Array, weights: HostArray | None = None) -> SmallCore | None:
    """Lay out an array and its weights, unless it is not NumPy's, real and in double precision."""
    if not (isinstance(values, np.ndarray) and values.dtype == np.float64):
        return None
    weights = np.ones((1,) * values.ndim) if weights is None else weights
    own, flags = _unfoldings(values * weights), np.zeros(values.ndim, bool)
    return SmallCore(own, _unfoldings(weights), own.matrices, flags)


def with_bases(core: SmallCore, bases: Sequence[HostArray | None]) -> SmallCore:
    """Give bases to a core, whose weights must not vary along those modes."""
    given = [np.zeros((1, 1)) if basis is None else basis for basis in bases]
    matrices = _panels([widened(matrix) for basis in given for matrix in (basis, basis.T)])
    return core._replace(bases=matrices, has_basis=np.array([basis is not None for basis in bases]))


def _panels(matrices: Sequence[HostArray]) -> Panels:
    """Cut matrices whose rows are padded."""
    (vectors,), spans, begin = zeros(WIDTH, sum(m.size for m in matrices) // WIDTH), [], 0
    for matrix in matrices:
        inner, count = len(matrix), matrix.shape[1] // WIDTH
        panels = vectors[begin : begin + count * inner].reshape(count, inner, WIDTH)
        panels[...] = matrix.reshape(inner, count, WIDTH).swapaxes(0, 1)
        used = (panels != 0).view(np.uint64)[..., 0] > 0  # the eight flags of a vector at once
        stops = (inner - used[:, ::-1].argmax(axis=1)) * used.any(axis=1)
        spans.append([begin + inner * np.arange(count), used.argmax(axis=1), stops])
        begin += count * inner
    firsts = np.cumsum([0, *(len(span[0]) for span in spans)])
    return Panels(vectors, np.hstack(spans).T.copy(), firsts)


def _unfoldings(array: HostArray) -> Unfoldings:
    shape = np.array(array.shape, np.int64)
    ends = np.sort(np.argsort(shape, kind="stable")[-2:])
    rest = [mode for mode in range(array.ndim) if mode not in ends]
    first, second = (
        widened(array.transpose(a, *rest, b)).reshape(shape[a], -1) for a, b in (ends, ends[::-1])
    )
    fibres = np.full((math.prod(shape[rest]), array.ndim), -1, np.int64)
    fibres[:, rest] = np.indices(tuple(shape[rest])).reshape(len(rest), len(fibres)).T
    width = max(first.shape[1], second.shape[1])
    return Unfoldings(shape, ends, _panels([first, second]), fibres, width)
