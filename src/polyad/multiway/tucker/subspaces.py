"""How firmly the data fixes each subspace of a Tucker model, which is all that it can fix."""

import numpy as np

from polyad.algebra.namespace import HostArray
from polyad.multiway.momentum import EXACT
from polyad.multiway.tucker.model import Tucker, times
from polyad.tensors.compression import unfold


def noise_sine(values: HostArray, rank: int, length: int, variance: float) -> float:
    """Return about how far independent noise turns a subspace's weakest direction: a sine.

    `values` are the mode's singular values. To first order, noise mixes the direction with each one
    that is left out, in inverse proportion to the gap between their squares.
    """
    if rank == length:
        return 0.0
    squares = np.pad(values**2, (0, length - len(values)))
    gaps = squares[rank - 1] - squares[rank:]
    if gaps[0] <= EXACT * squares[0]:
        return 1.0
    return float(min(np.sqrt(variance * np.sum((squares[rank - 1] + squares[rank:]) / gaps**2)), 1))


def least_cosines(first: Tucker, second: Tucker, along: int) -> HostArray:
    """Return for each mode the cosine of the largest principal angle between two subspaces.

    The models have orthonormal factors, and may be of different samples along one mode. That mode's
    subspace is then the span of the slices that its directions stand for.
    """
    pairs = enumerate(zip(first.factors, second.factors, strict=True))
    overlaps = [None if mode == along else a.T @ b for mode, (a, b) in pairs]
    own, other = (_with_orthonormal_slices(model.core, along) for model in (first, second))
    overlaps[along] = unfold(own, along) @ unfold(times(other, overlaps), along).T
    return np.array([_least_cosine(overlap) for overlap in overlaps if overlap is not None])


def _with_orthonormal_slices(core: HostArray, mode: int) -> HostArray:
    rows = np.linalg.qr(unfold(core, mode).T)[0].T
    return np.moveaxis(rows.reshape(-1, *np.delete(core.shape, mode)), 0, mode)


def _least_cosine(overlap: HostArray) -> float:
    is_square = overlap.shape[0] == overlap.shape[1]
    return float(min(np.linalg.svdvals(overlap)[-1], 1.0)) if is_square else 0.0
