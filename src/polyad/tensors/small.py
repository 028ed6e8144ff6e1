"""A small real tensor, laid out for the compiled sweeps."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from polyad.algebra.namespace import Array, HostArray
from polyad.runtime.padding import widened


class Unfoldings(NamedTuple):
    """An array, arranged so that either of its two longest modes can be contracted first.

    What that leaves are fibres along the other of the two, one for each entry of the rest.
    """

    shape: HostArray
    ends: HostArray
    """The two longest modes, in increasing order."""
    matrices: tuple[HostArray, HostArray]
    """For each of the two, the unfolding along it. A row holds padded fibres along the other."""
    fibres: HostArray
    """Each fibre's index in every mode, with -1 in those two."""
    width: int
    """The length of the longer rows."""


class SmallCore(NamedTuple):
    """Weighted values, and weights that broadcast to them."""

    values: Unfoldings
    weights: Unfoldings
    bases: tuple[HostArray, HostArray]
    """The modes' bases as padded `(N, n, k)` and `(N, k, n)` arrays."""
    has_basis: HostArray


def small_core(values: Array, weights: HostArray | None = None) -> SmallCore | None:
    """Lay out an array and its weights, unless it is not NumPy's, real and in double precision."""
    if not (isinstance(values, np.ndarray) and values.dtype == np.float64):
        return None
    weights = np.ones((1,) * values.ndim) if weights is None else weights
    unused = np.zeros((values.ndim, 1, 1))
    flags = np.zeros(values.ndim, bool)
    return SmallCore(_unfoldings(values * weights), _unfoldings(weights), (unused, unused), flags)


def with_bases(core: SmallCore, bases: Sequence[HostArray | None]) -> SmallCore:
    """Give bases to a core, whose weights must not vary along those modes."""
    given = {mode: basis for mode, basis in enumerate(bases) if basis is not None}
    padded = np.zeros((len(bases), *np.max([basis.shape for basis in given.values()], axis=0)))
    for mode, basis in given.items():
        padded[mode, : len(basis), : basis.shape[1]] = basis
    flags = np.array([basis is not None for basis in bases])
    return core._replace(bases=(widened(padded), widened(padded.mT)), has_basis=flags)


def _unfoldings(array: HostArray) -> Unfoldings:
    shape = np.array(array.shape, np.int64)
    ends = np.sort(np.argsort(shape, kind="stable")[-2:])
    rest = [mode for mode in range(array.ndim) if mode not in ends]
    first, second = (
        widened(array.transpose(a, *rest, b)).reshape(shape[a], -1) for a, b in (ends, ends[::-1])
    )
    fibres = np.full((math.prod(shape[rest]), array.ndim), -1, np.int64)
    fibres[:, rest] = np.indices(tuple(shape[rest])).reshape(len(rest), len(fibres)).T
    return Unfoldings(shape, ends, (first, second), fibres, max(first.shape[1], second.shape[1]))
