"""The moment estimate of a mixture with three conditionally independent views (BCV 5.1).

Each view is centred, whitened and given a constant coordinate. The third cross-moment then holds
the lower ones, and its terms give lengths, signs and weights as well as directions.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from polyad.algebra.cp import CP
from polyad.algebra.namespace import Array, HostArray, cast, like, namespace, to_host
from polyad.data.columns import whitening
from polyad.latent.base import Fitting
from polyad.latent.spectral.decomposing import as_weights, decompose_moment, safe_divisor
from polyad.moments.base import block_rows
from polyad.moments.sums import Sums, column_slices, cross_sums, with_ones
from polyad.runtime.blocks import Rows
from polyad.runtime.limits import require_memory

MOST_MODES = 12
"""A certificate takes up to this many views as modes of their own, and joins more into three."""
BYTES_AN_ENTRY = 100.0
"""A moment's entry is held about a dozen times while the moment is decomposed."""

_CONSTANT, _LEAST_CONSTANT = 1.5, 0.1
"""The constant coordinate, in typical coordinates of a mean. One as long as a whole mean would
make the terms nearly parallel."""

Reader = Callable[[slice, Any], tuple[Array, Array | None]]
"""Maps a block and its place to the three views side by side, and the rows' counts if any."""


class ViewMoment(NamedTuple):
    """The moment in each view's coordinates `(1, (x - mean) @ forward)`, with the ways back."""

    tensor: HostArray
    means: list[HostArray]
    forward: list[HostArray]
    backward: list[HostArray]


def _frames(second: Sums, sizes: Sequence[int], k: int) -> tuple[list[HostArray], ...]:
    """Whiten each view, and keep the directions that the other views predict best."""
    views, mean, covariance = column_slices(sizes), second.means[0], second.covariance
    pairs = [whitening(covariance[view, view]) for view in views]
    forward, backward = [], []
    for view, (white, back) in zip(views, pairs, strict=True):
        others = [
            covariance[view, v] @ w for v, (w, _) in zip(views, pairs, strict=True) if v != view
        ]
        basis = np.eye(white.shape[1])
        if len(basis) > k + 1:
            basis = np.linalg.svd(white.T @ np.hstack(others), full_matrices=False)[0][:, : k + 1]
        forward.append(white @ basis)
        backward.append(basis.T @ back)
    return [mean[view] for view in views], forward, backward


def view_moment(rows: Rows, read: Reader, sizes: Sequence[int], k: int) -> ViewMoment:
    """Pass over the rows twice: for the frames, then for the moment in them."""
    entries = sum(sizes) ** 2 + np.prod(np.minimum(sizes, k + 1.0))
    require_memory(BYTES_AN_ENTRY * entries, "the moment", "use fewer columns or components")
    first = read(slice(0, 1), rows.select(np.zeros(1, dtype=int)))[0]
    origin = cast(first[0, :], namespace(first).float64)

    def second(place: slice, block: Any) -> Array:
        x, counts = read(place, block)
        z = with_ones(cast(x, origin.dtype) - origin)
        return z @ z.T if counts is None else (z * counts) @ z.T

    sums = to_host(rows.total_by_place(second, max(2**18 // sum(sizes), 512)))
    means, forward, backward = _frames(Sums(sums, (to_host(origin),) * 2), sizes, k)
    maps = [
        (view, like(m, origin), like(f, origin))
        for view, m, f in zip(column_slices(sizes), means, forward, strict=True)
    ]

    def third(place: slice, block: Any) -> Array:
        x, counts = read(place, block)
        white = ((cast(x[:, view], m.dtype) - m) @ f for view, m, f in maps)
        return cross_sums([cast(view, namespace(x).float32) for view in white], counts)

    width = (forward[1].shape[1] + 1) * (forward[2].shape[1] + 1)
    tensor = to_host(rows.total_by_place(third, max(block_rows(width // 2), 256)))
    return ViewMoment(tensor / sums[0, 0], means, forward, backward)


def view_moment_of_sums(second: Sums, third: Sums, k: int) -> ViewMoment:
    """Return what `view_moment` does, from sums of order 2 and sums across the views."""
    means, forward, backward = _frames(second, [len(shift) for shift in third.shifts], k)
    tensor = third.about(means).mapped(forward).total / third.count
    return ViewMoment(tensor, means, forward, backward)


def estimate_views(
    moment: ViewMoment,
    k: int,
    run: Fitting,
    rough: bool,
    start: tuple[HostArray, Sequence[HostArray]] | None = None,
) -> tuple[HostArray, list[HostArray]]:
    """Return the `(k,)` weights and each view's `(k, d_j)` means; `start` is such a pair too."""
    pair = np.linalg.norm(moment.tensor[0, 1:, 1:]) / np.sqrt(min(moment.tensor.shape[1:]))
    constant = float(np.clip(_CONSTANT * np.sqrt(pair), _LEAST_CONSTANT, 1.0))
    scales = [np.r_[constant, np.ones(n - 1)] for n in moment.tensor.shape]
    begin = None
    if start is not None:
        frames = zip(start[1], moment.means, moment.forward, scales, strict=True)
        begin = CP(start[0], [with_ones((m - mean) @ f) * s[:, None] for m, mean, f, s in frames])
    tensor = np.einsum("ijk,i,j,k->ijk", moment.tensor, *scales)
    weights, factors = decompose_moment(tensor, k, run, symmetric=False, rough=rough, start=begin)
    means = []
    for factor, mean, backward in zip(factors, moment.means, moment.backward, strict=True):
        lead = safe_divisor(factor[0] / constant)
        weights = weights * lead
        means.append(mean + (factor[1:] / lead).T @ backward)
    return as_weights(weights), means


def three_groups(sizes: Sequence[int] | HostArray) -> list[list[int]]:
    """Split consecutive items into three groups of about equal total size."""
    ends = np.cumsum(sizes)
    first = int(np.clip(np.abs(ends - ends[-1] / 3).argmin() + 1, 1, len(sizes) - 2))
    middle = (ends[first - 1] + ends[-1]) / 2
    second = int(np.clip(np.abs(ends - middle).argmin() + 1, first + 1, len(sizes) - 1))
    return [[*range(first)], [*range(first, second)], [*range(second, len(sizes))]]
