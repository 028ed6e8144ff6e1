"""Alternating least squares on a small core: many sweeps in one call, without the GIL.

A factor is held transposed, as in `rows.py`, and those of all modes are padded to one array. The
normal matrices are the MTTKRP of the weights with the products of each pair of columns, so one pair
of contractions serves values and weights, and complete tensors are those with a single weight.

Numba's cache watches only this file. After a change to a module that it imports, touch this one.
"""

import math
import sys
from typing import NamedTuple

from polyad.algebra.namespace import HostArray
from polyad.runtime.kernels import inlined, inner_kernel, kernel
from polyad.solvers.kernels.rows import improve_nonnegative, packed, solve_rows
from polyad.solvers.sweep_rules import (
    FIRST_PUSH,
    LEAST_DIAGONAL,
    MOST_SHRINKING,
    PROXIMAL,
    adapted_push,
)
from polyad.tensors.small import SmallCore, Unfoldings

_adapted_push = inner_kernel(adapted_push)


class Arrays(NamedTuple):
    """The factors of a descent and its scratch space. P is R(R+1)/2, and n the longest mode."""

    fitted: HostArray
    """`(N, R, n)`: each factor as it was last fitted."""
    pushed: HostArray
    """The same, pushed further along its last move."""
    best: HostArray
    """The factors with the least objective so far."""
    small: HostArray
    """The coordinates of `pushed` in the core's bases."""
    pairs: HostArray
    """`(N, P, ·)`: products of the columns of `pushed`, summed where the weights repeat."""
    partial_values: HostArray
    partial_weights: HostArray
    """`(R, ·)` and `(P, ·)`: the core and its weights with one mode contracted."""
    rows: HostArray
    """`(3, R, n)`: an MTTKRP in the bases, the same outside them, and the new factor."""
    normal: HostArray
    """`(2, P, ·)`: the normal matrices, and a copy with the ridge."""
    scratch: HostArray
    lengths: HostArray
    is_nonnegative: HostArray
    """For each mode, the rows of its factor and whether they are constrained."""


class Progress(NamedTuple):
    """What a descent carries from one call to the next, besides its factors."""

    push: float = FIRST_PUSH
    ceiling: float = 1.0
    objective: float = sys.float_info.max
    least: float = sys.float_info.max
    loss: float = sys.float_info.max
    """The last objective; the least so far, and its squared residual."""
    calm: int = 0
    """The steps in a row that have gained too little."""


@kernel()
def descend(
    core: SmallCore,
    arrays: Arrays,
    progress: Progress,
    fading: HostArray,
    ridge: float,
    period: int,
    limits: tuple[float, float],
    scales: tuple[float, float, float],
) -> tuple[Progress, int]:
    """Do `Sweeps._sweep` in steps of `period` sweeps, and return how many sweeps it took.

    `limits` are the relative and absolute gains of a calm step. `scales` are the multipliers of
    the values and of the weights, and the squared norm of the tensor in those units.
    """
    push, ceiling, objective, least, least_loss, calm = progress
    order, done, before, is_stale = len(arrays.lengths), 0, least, True
    while done < len(fading) and calm < 2:
        extra, previous, done = fading[done], objective, done + 1
        for mode in range(order * is_stale):
            _refresh(core, arrays, mode)
        objective = loss = _sweep(core, arrays, scales, push, ridge, extra)
        for mode in range(order):
            factor = arrays.pushed[mode] if mode < order - 1 else arrays.fitted[mode]
            for r in range(len(factor) * (ridge > 0)):
                objective += ridge * _square(factor, r, arrays.lengths[mode])
        is_best, is_stale = objective < least + limits[1] or extra > 0, objective > previous
        if is_best:
            least, least_loss = objective, loss
        for mode in range(order):
            if is_best:
                _copy(
                    arrays.best, arrays.pushed if mode < order - 1 else arrays.fitted, arrays, mode
                )
            if is_stale:
                _copy(arrays.pushed, arrays.fitted, arrays, mode)
        push, ceiling = _adapted_push(push, ceiling, is_stale)
        if done % period == 0:
            if ridge or extra:
                _balance(arrays)
                is_stale = True
            is_calm = max(before, objective) - least <= limits[0] * least + limits[1] and not extra
            before, calm = least, calm + 1 if is_calm else 0
    return Progress(push, ceiling, objective, least, least_loss, calm), done


@inlined
def _sweep(
    core: SmallCore,
    arrays: Arrays,
    scales: tuple[float, float, float],
    push: float,
    ridge: float,
    fading: float,
) -> float:
    """Refit every factor once, and return the squared residual."""
    order, rank = len(arrays.lengths), arrays.rows.shape[1]
    product, new, normal = arrays.rows[1], arrays.rows[2], arrays.normal[0]
    for mode in range(order):
        n, count = arrays.lengths[mode], core.weights.shape[mode]
        inside = arrays.rows[0] if core.has_basis[mode] else product
        _mttkrp(core.values, arrays.small, mode, scales[0], arrays.partial_values, inside)
        if core.has_basis[mode]:
            _multiply(inside, core.bases[1][mode], core.values.shape[mode], n, product)
        _mttkrp(core.weights, arrays.pairs, mode, scales[1], arrays.partial_weights, normal)
        _refit(arrays, mode, count, ridge, fading)
        for r in range(rank):
            least = 0.0 if arrays.is_nonnegative[mode] else -1e300
            for i in range(n):
                move = new[r, i] - arrays.fitted[mode, r, i]
                arrays.fitted[mode, r, i] = new[r, i]
                arrays.pushed[mode, r, i] = max(new[r, i] + push * move, least)
        _refresh(core, arrays, mode)
    loss = scales[2]
    for r in range(rank):
        for i in range(n):
            loss -= 2 * product[r, i] * new[r, i]
        for s in range(r + 1):
            total = 0.0
            for i in range(n):
                total += normal[packed(r, s), min(i, count - 1)] * new[r, i] * new[s, i]
            loss += total if s == r else 2 * total
    return loss


@inlined
def _refit(arrays: Arrays, mode: int, count: int, ridge: float, fading: float) -> None:
    """Solve for the new factor, under the ridge and a proximal term that keeps that possible."""
    n, product, new = arrays.lengths[mode], arrays.rows[1], arrays.rows[2]
    normal, shifted, target = arrays.normal[0], arrays.normal[1], arrays.rows[0]
    for entry in range(len(normal)):
        for i in range(count):
            shifted[entry, i] = normal[entry, i]
    for r in range(len(new)):
        for i in range(n):
            diagonal = normal[packed(r, r), min(i, count - 1)]
            proximal = PROXIMAL * (diagonal + LEAST_DIAGONAL)
            shift = min(ridge + fading, MOST_SHRINKING * diagonal) if fading else ridge
            shifted[packed(r, r), min(i, count - 1)] = diagonal + proximal + shift
            target[r, i] = product[r, i] + proximal * arrays.pushed[mode, r, i]
            new[r, i] = arrays.pushed[mode, r, i] if arrays.is_nonnegative[mode] else target[r, i]
    if arrays.is_nonnegative[mode]:
        improve_nonnegative(shifted, count, target, new, n, arrays.scratch)
    else:
        solve_rows(shifted, count, new, n)


@inner_kernel
def _refresh(core: SmallCore, arrays: Arrays, mode: int) -> None:
    """Renew what is kept of a pushed factor: its coordinates, and the products of its columns."""
    factor, n, pairs = arrays.pushed[mode], arrays.lengths[mode], arrays.pairs[mode]
    if core.has_basis[mode]:
        _multiply(factor, core.bases[0][mode], n, core.values.shape[mode], arrays.small[mode])
    else:
        _copy(arrays.small, arrays.pushed, arrays, mode)
    for r in range(len(factor)):
        for s in range(r + 1):
            if core.weights.shape[mode] == 1:
                total = 0.0
                for i in range(n):
                    total += factor[r, i] * factor[s, i]
                pairs[packed(r, s), 0] = total
            else:
                for i in range(n):
                    pairs[packed(r, s), i] = factor[r, i] * factor[s, i]


@inner_kernel
def _mttkrp(
    tensor: Unfoldings,
    factors: HostArray,
    mode: int,
    scale: float,
    partial: HostArray,
    out: HostArray,
) -> None:
    """Contract all modes but one. In a sweep's order, `partial` serves several modes."""
    side = 1 if mode < tensor.ends[1] else 0
    first, last, matrix = tensor.ends[side], tensor.ends[1 - side], tensor.matrices[side]
    if mode == 0 or mode == tensor.ends[1]:
        _multiply(factors[first], matrix, len(matrix), matrix.shape[1], partial)
    length = tensor.shape[last]
    for r in range(len(out)):
        for i in range(tensor.shape[mode]):
            out[r, i] = 0.0
        for f in range(len(tensor.fibres)):
            weight, fibre = scale, partial[r, f * length : (f + 1) * length]
            for j in range(len(factors)):
                if j != mode and tensor.fibres[f, j] >= 0:
                    weight *= factors[j, r, tensor.fibres[f, j]]
            if mode == last:
                for i in range(length):
                    out[r, i] += weight * fibre[i]
            else:
                total = 0.0
                for i in range(length):
                    total += fibre[i] * factors[last, r, i]
                out[r, tensor.fibres[f, mode]] += weight * total


@inner_kernel
def _multiply(left: HostArray, right: HostArray, inner: int, n: int, out: HostArray) -> None:
    """Set `out[:, :n]` to `left[:, :inner] @ right[:inner, :n]`.

    Four rows of `right` meet two of `left` at a time, since loads bound the loop and not products.
    """
    for r in range(len(left)):
        for i in range(n):
            out[r, i] = 0.0
    for k in range(0, inner - 3, 4):
        w, x, y, z = right[k], right[k + 1], right[k + 2], right[k + 3]
        for r in range(1, len(left), 2):
            a, b, c, d = left[r - 1, k], left[r - 1, k + 1], left[r - 1, k + 2], left[r - 1, k + 3]
            e, f, g, h = left[r, k], left[r, k + 1], left[r, k + 2], left[r, k + 3]
            upper, lower = out[r - 1], out[r]
            for i in range(n):
                s, t, u, v = w[i], x[i], y[i], z[i]
                upper[i] += a * s + b * t + c * u + d * v
                lower[i] += e * s + f * t + g * u + h * v
        for r in range(len(left) - len(left) % 2, len(left)):
            a, b, c, d = left[r, k], left[r, k + 1], left[r, k + 2], left[r, k + 3]
            for i in range(n):
                out[r, i] += a * w[i] + b * x[i] + c * y[i] + d * z[i]
    for k in range(inner - inner % 4, inner):
        w = right[k]
        for r in range(len(left)):
            a = left[r, k]
            for i in range(n):
                out[r, i] += a * w[i]


@inner_kernel
def _balance(arrays: Arrays) -> None:
    """Give each term one length in every mode."""
    order = len(arrays.lengths)
    for r in range(arrays.fitted.shape[1]):
        mean = 1.0
        for mode in range(order):
            mean *= _square(arrays.fitted[mode], r, arrays.lengths[mode]) ** (1 / order)
        for mode in range(order * (mean > 0)):
            scale = math.sqrt(mean / _square(arrays.fitted[mode], r, arrays.lengths[mode]))
            for i in range(arrays.lengths[mode]):
                arrays.fitted[mode, r, i] *= scale
                arrays.pushed[mode, r, i] *= scale


@inner_kernel
def _square(factor: HostArray, r: int, n: int) -> float:
    total = 0.0
    for i in range(n):
        total += factor[r, i] ** 2
    return total


@inner_kernel
def _copy(out: HostArray, factors: HostArray, arrays: Arrays, mode: int) -> None:
    for r in range(factors.shape[1]):
        for i in range(arrays.lengths[mode]):
            out[mode, r, i] = factors[mode, r, i]
