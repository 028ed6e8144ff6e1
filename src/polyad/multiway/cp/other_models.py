"""Signs in a CP fit that the data wants another model: shifting profiles, or parallel columns."""

import math
from collections.abc import Sequence
from itertools import permutations

import numpy as np

from polyad.algebra.cp import CP, on_host
from polyad.algebra.namespace import HostArray, is_complex, to_host
from polyad.algebra.products import grams, hadamard
from polyad.solvers.base import Fit, Problem
from polyad.tensors.labelled import Axis

_PARALLEL = 0.99
"""Only columns with a higher cosine are held against the noise."""

_WITHIN_NOISE, _ABOVE_NOISE = 10, 10
"""Columns are parallel if their squared sine is within the first multiple of what noise gives it.
Their terms must stand out from noise by the second, since a spare term may point anywhere."""

_SHORTEST_PROFILE, _SMOOTH = 12, 0.7
"""A profile that can shift has this many entries, and this correlation between neighbours."""

_MOST_SAMPLES, _MOST_CHANNELS, _MOST_ENTRIES = 24, 64, 2**17
"""So much of the tensor shows a shift."""

_FREED = 1.3
"""A residual variance is lower than another if they are in this ratio."""

_DROP = 3
"""Squared singular values of noise are much closer to each other than this ratio."""


def better_model(problem: Problem, fit: Fit, axes: Sequence[Axis]) -> str:
    """Name the model to try and say why, or return nothing."""
    is_plain = problem.loss.is_least_squares and not (problem.tied_modes or problem.fixed_modes)
    if problem.tensor.order != 3 or not is_plain or is_complex(fit.cp.factors[0]):
        return ""
    cp = on_host(fit.cp)
    if shift := _shift(problem, cp):
        (samples, rows, _), ratio = shift
        return (
            f"The profiles along {axes[rows].name} seem to shift between the slices of "
            f"{axes[samples].name}: left free in each, they leave {ratio:,.1f} times less squared "
            "error. Try PARAFAC2: polyad.decompose_parafac2, or --model parafac2."
        )
    variance = fit.error**2 / problem.freedom / problem.fraction
    if blocks := _blocks(cp, variance):
        mode, sizes = blocks
        order = ",".join(map(str, [*sorted({0, 1, 2} - {mode}), mode]))
        place, flag = f", with {axes[mode].name} as the last mode", f" --modes {order}"
        place, flag = ("", "") if mode == 2 else (place, flag)
        return (
            f"Some components have parallel columns in {axes[mode].name}, so only their sums are "
            f"determined. Try block terms of the sizes {sizes}{place}: "
            f"polyad.decompose_block_terms, or --model block-terms{flag}."
        )
    return ""


def _blocks(cp: CP, variance: float) -> tuple[int, list[int]] | None:
    """Return the one mode in which groups of terms are parallel, and the sizes of all groups."""
    cosines = grams(cp.factors)
    near = [np.abs(own) > _PARALLEL for own in cosines]
    if sum(np.count_nonzero(own) for own in near) <= 3 * cp.rank:
        return None
    floor = _ABOVE_NOISE * variance * sum(map(math.sqrt, cp.shape)) ** 2
    live = np.flatnonzero(cp.weights**2 > floor)
    for mode, length in enumerate(cp.shape):
        among = np.ix_(live, live)
        normal = hadamard(cosines, mode)[among] * np.outer(cp.weights[live], cp.weights[live])
        noise = variance * (length - 1) * np.diag(np.linalg.pinv(normal, hermitian=True))
        allowed = _WITHIN_NOISE * (noise + noise[:, None]) + 1e-12
        same = near[mode][among] & (1 - cosines[mode][among] ** 2 <= allowed)
        same &= ~np.any([own[among] for j, own in enumerate(near) if j != mode], axis=0)
        if same.any() and length > 1:
            from scipy.sparse.csgraph import connected_components

            return mode, sorted(np.bincount(connected_components(same)[1]).tolist())
    return None


def _shift(problem: Problem, cp: CP) -> tuple[tuple[int, ...], float] | None:
    """Return the modes of samples, rows and channels under which the profiles shift, if any.

    With any profiles in each sample, the slices stacked are a matrix of the model's rank. CP of a
    higher rank can look like that too, but then the rows have no higher rank than the channels.
    """
    smooth = [mode for mode, factor in enumerate(cp.factors) if _is_smooth(factor * cp.weights)]
    if not smooth or not (entries := problem.tensor.leading_entries()):
        return None
    found = []
    for samples, rows, channels in permutations(range(3)):
        if rows in smooth and (part := _part(entries, cp, (samples, rows, channels))):
            filled, residual, share = part
            if not _is_smooth(np.moveaxis(residual, 1, 0)):
                continue
            spare = share * filled.size - cp.rank * (sum(filled.shape) - 2)
            variance = float(np.vdot(residual, residual)) / max(spare, 1)
            values, freed = _tails(filled, 2, share)
            if variance <= _FREED * freed[cp.rank]:
                continue
            other = _tails(filled, 1, share)[1]
            ranks = np.arange(cp.rank, min(2 * cp.rank + 4, len(freed) // 2 + 1, len(other)))
            last = max(ranks[values[ranks - 1] > _DROP * values[ranks]], default=cp.rank)
            if other[last] > _FREED * freed[last]:
                found.append((variance / freed[cp.rank], (samples, rows, channels)))
    return max(found)[::-1] if found else None


def _is_smooth(array: HostArray) -> bool:
    """Whether neighbours along the first axis are alike."""
    if len(array) < _SHORTEST_PROFILE:
        return False
    centred = array - array.mean(axis=0)
    return bool(np.vdot(centred[1:], centred[:-1]) > _SMOOTH * np.vdot(centred, centred))


def _part(
    entries: tuple[HostArray, HostArray | None], cp: CP, modes: tuple[int, ...]
) -> tuple[HostArray, HostArray, float] | None:
    """Return some samples and channels with their gaps filled, the residual, and the share seen."""
    values, weights = entries
    samples, rows, channels = (values.shape[mode] for mode in modes)
    if min(channels, rows) < 2 * cp.rank + 2 or samples < 2:
        return None
    most = min(samples, _MOST_SAMPLES), rows, min(channels, max(_MOST_CHANNELS, 4 * cp.rank))
    thinning = min(-(-math.prod(most) // _MOST_ENTRIES), rows // (2 * cp.rank + 2))
    steps = [-(-samples // most[0]), thinning, channels // most[2]]
    place = tuple(slice(0, values.shape[j], steps[modes.index(j)]) for j in range(3))
    model = CP(cp.weights, [f[own] for f, own in zip(cp.factors, place, strict=True)]).to_tensor()
    seen = np.ones(1, bool) if weights is None else to_host(weights[place]) > 0
    residual = (to_host(values[place]) - model) * seen
    return (model + residual).transpose(modes), residual.transpose(modes), float(seen.mean())


def _tails(array: HostArray, mode: int, share: float) -> tuple[HostArray, HostArray]:
    """Return an unfolding's squared singular values, and the variance that each rank leaves."""
    matrix = np.moveaxis(array, mode, 0).reshape(array.shape[mode], -1)
    gram = matrix @ matrix.T if len(matrix) <= matrix.shape[1] else matrix.T @ matrix
    values = np.maximum(np.linalg.eigvalsh(gram), 1e-12 * np.trace(gram) + 1e-300)
    ranks = np.arange(len(values))
    spare = np.maximum(share * matrix.size - ranks * (sum(matrix.shape) - ranks), 1)
    return values[::-1], values.cumsum()[::-1] / spare
