"""Compress a tensor with scattered gaps, by imputing them from its leading directions."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from polyad.algebra.namespace import HostArray
from polyad.tensors.base import Compression
from polyad.tensors.blocked import Total
from polyad.tensors.dense import DenseTensor

_MOST_IMPUTED = 0.5
"""With a larger share of scattered gaps, imputation converges too slowly to be worth its passes."""

_COOLING = 0.55
"""Only directions above a threshold fill the gaps, since weaker ones would fit the errors there and
keep them for good. Each pass lowers it by this factor, which is slower than those errors fall."""

_CLEAR = 2
"""The threshold stops at this multiple of the weakest direction, which is noise or such errors."""

_OWN_DIRECTION = 0.5
"""A slice that makes up this share of a direction would only fill its gaps with its own errors."""

_MOST_PASSES, _SETTLED = 30, 0.9
"""From there the passes end when one leaves this share of the error that the one before it left."""

LEAST_SHRINKING = 2
"""The core is held in memory, so it must be this many times smaller than the tensor."""

_NO_DIRECTION = 1e-9
"""A singular value under this share of the largest is rounding."""


class GappySlabs(NamedTuple):
    """A real NumPy tensor, in slabs along its first mode."""

    shape: tuple[int, ...]
    observed: int
    pattern: HostArray
    """One slice of weights, with 0 where no slice is observed. The slabs hold the values times
    their roots."""
    flags: Callable[[slice], HostArray]
    """Gives the boolean mask of a slab."""
    total: Total


def compress_with_gaps(
    slabs: GappySlabs, size: int, rng: np.random.Generator, thorough: bool
) -> Compression | None:
    """Shorten the first mode. Gaps that all its slices share stay, and the others are imputed."""
    length, pattern = slabs.shape[0], slabs.pattern
    share = 1 - slabs.observed / (length * int(np.count_nonzero(pattern)))
    is_long = length >= LEAST_SHRINKING * size and pattern.ndim > 1 and pattern.size >= size
    if not is_long or share > _MOST_IMPUTED:
        return None
    basis, core, discarded = _leading_part(slabs, size, rng, has_gaps=share > 0)
    whole = DenseTensor(core.reshape(-1, *pattern.shape))
    if not (pattern == 1).all():
        bases, weights = [basis, *[None] * pattern.ndim], pattern[None].astype(float)
        core = whole.array / np.sqrt(np.where(weights > 0, weights, 1))
        return Compression(core, bases, weights, discarded, share > 0)
    small, bases, *_ = whole.compress(size, rng, symmetric=False, thorough=thorough)
    discarded += whole.left_out_by(DenseTensor(small))
    return Compression(small, [basis @ bases[0], *bases[1:]], None, discarded, share > 0)


def _leading_part(
    slabs: GappySlabs, size: int, rng: np.random.Generator, has_gaps: bool
) -> tuple[HostArray, HostArray, float]:
    """Repeat `_imputing_pass` under a falling threshold on the singular values."""
    empty = np.empty((slabs.shape[0], 0)), np.empty((0, slabs.pattern.size))
    basis, core, discarded = _imputing_pass(slabs, *empty, size, rng)
    threshold = np.linalg.norm(core[0]) * has_gaps
    for _ in range(_MOST_PASSES):
        values = np.maximum(np.linalg.norm(core, axis=1), 1e-300)
        floor, before = _CLEAR * values.min(), discarded
        threshold = max(_COOLING * threshold, floor)
        shrinkage = 1 - np.minimum(threshold / values, 1) ** 2
        filling = basis * shrinkage * (basis**2 < _OWN_DIRECTION)
        basis, core, discarded = _imputing_pass(slabs, filling, core, size, rng)
        is_exact = len(core) < size
        if is_exact or (threshold == floor and discarded >= _SETTLED**2 * before):
            break
    return basis, core, discarded


def _imputing_pass(
    slabs: GappySlabs, basis: HostArray, core: HostArray, width: int, rng: np.random.Generator
) -> tuple[HostArray, HostArray, float]:
    """Fill the unfolding's gaps from `basis @ core`, and take a step of subspace iteration.

    Returns the new basis and core, and the squared norm that they leave out of what was filled.
    """
    flags = slabs.flags
    fresh = rng.standard_normal((width - len(core), core.shape[1])) * (slabs.pattern.ravel() > 0)
    directions = _orthonormal(np.vstack([core, fresh]))

    def on_slab(rows: slice, slab: HostArray) -> tuple[Any, ...]:
        filled = basis[rows] @ core
        np.copyto(filled.reshape(slab.shape), slab, where=flags(rows))
        scores = filled @ directions.T
        return [scores], scores.T @ filled, float(np.vdot(filled, filled))

    scores, products, square = slabs.total(on_slab)
    left, values, right = np.linalg.svd(np.concatenate(scores), full_matrices=False)
    count = max(np.count_nonzero(values > _NO_DIRECTION * values[0]), 1)
    found = right[:count] / np.maximum(values[:count, None], 1e-300) @ products
    return left[:, :count], found, max(square - float(np.vdot(found, found)), 0.0)


def _orthonormal(rows: HostArray) -> HostArray:
    """Return nearly orthonormal rows with the same span. A QR of so long a matrix is slow."""
    rows = rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-300)
    values, vectors = np.linalg.eigh(rows @ rows.T)
    return np.asarray((vectors / np.sqrt(np.maximum(values, _NO_DIRECTION))).T @ rows)
