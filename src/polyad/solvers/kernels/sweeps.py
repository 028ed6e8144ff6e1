"""Alternating least squares on a small core: many sweeps in one call, without the GIL.

A factor is held transposed, as in `rows.py`, and those of all modes are padded to one array. The
normal matrices are the MTTKRP of the weights with the products of each pair of columns, so one pair
of contractions serves values and weights, and complete tensors are those with a single weight.

Numba's cache watches only this file. After a change to a module that it imports, touch this one.
"""

import math
from typing import NamedTuple

from polyad.algebra.namespace import HostArray
from polyad.runtime.kernels import inlined, inner_kernel, kernel
from polyad.runtime.padding import WIDTH, padded
from polyad.runtime.simd import entry, load, maximum, minimum, store, total, zero
from polyad.solvers.kernels.rows import improve_nonnegative, packed, solve_rows
from polyad.solvers.sweep_rules import (
    LEAST_DIAGONAL,
    MOST_SHRINKING,
    PROXIMAL,
    Progress,
    after_sweep,
)
from polyad.tensors.small import Panels, SmallCore, Unfoldings

_after_sweep, _padded = inner_kernel(after_sweep), inner_kernel(padded)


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
    masked: HostArray
    optimum: HostArray
    lengths: HostArray
    is_nonnegative: HostArray
    """For each mode, the rows of its factor and whether they are constrained."""


@kernel(allocates=False)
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
    order, done, is_stale = len(arrays.lengths), 0, True
    while done < len(fading) and progress.calm < 2:
        extra, done = fading[done], done + 1
        for mode in range(order * is_stale):
            _refresh(core, arrays, mode)
        objective = loss = _sweep(core, arrays, scales, progress.push, ridge, extra)
        for mode in range(order):
            factor = arrays.pushed[mode] if mode < order - 1 else arrays.fitted[mode]
            for r in range(len(factor) * (ridge > 0)):
                objective += ridge * _square(factor, r, arrays.lengths[mode])
        progress, is_best, is_stale = _after_sweep(
            progress, objective, loss, extra > 0, done % period == 0, *limits
        )
        for mode in range(order):
            if is_best:
                _copy(
                    arrays.best, arrays.pushed if mode < order - 1 else arrays.fitted, arrays, mode
                )
            if is_stale:
                _copy(arrays.pushed, arrays.fitted, arrays, mode)
        if done % period == 0 and (ridge or extra):
            _balance(arrays)
            is_stale = True
    return progress, done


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
        n, each = arrays.lengths[mode], int(core.weights.shape[mode] > 1)
        inside = arrays.rows[0] if core.has_basis[mode] else product
        _mttkrp(core.values, arrays.small, mode, scales[0], arrays.partial_values, inside)
        if core.has_basis[mode]:
            _multiply(inside, core.bases, 2 * mode + 1, product)
        _mttkrp(core.weights, arrays.pairs, mode, scales[1], arrays.partial_weights, normal)
        for pair in range(len(normal) * (1 - each)):
            store(normal, pair, 0, entry(normal, pair, 0))
        _refit(arrays, mode, each, ridge, fading)
        fitted, pushed = arrays.fitted[mode], arrays.pushed[mode]
        least = 0.0 if arrays.is_nonnegative[mode] else -1e300
        for r in range(rank):
            for i in range(n, _padded(n)):  # the padding has been raised to the least entry
                new[r, i] = 0.0
            for i in range(0, n, WIDTH):
                own = load(new, r, i)
                store(pushed, r, i, maximum(own + push * (own - load(fitted, r, i)), least))
                store(fitted, r, i, own)
        _refresh(core, arrays, mode)
    losses = zero()
    for r in range(rank):
        for i in range(0, n, WIDTH):
            half = 0.5 * load(normal, packed(r, r), i * each) * load(new, r, i) - load(
                product, r, i
            )
            for s in range(r):
                half += load(normal, packed(r, s), i * each) * load(new, s, i)
            losses += half * load(new, r, i)
    return scales[2] + 2 * float(total(losses))


@inlined
def _refit(arrays: Arrays, mode: int, each: int, ridge: float, fading: float) -> None:
    """Solve for the new factor, under the ridge and a proximal term that keeps that possible."""
    n, product, new = arrays.lengths[mode], arrays.rows[1], arrays.rows[2]
    normal, shifted, target = arrays.normal[0], arrays.normal[1], arrays.rows[0]
    for pair in range(len(normal)):
        for i in range(0, n if each else 1, WIDTH):
            store(shifted, pair, i, load(normal, pair, i))
    pushed, is_nonnegative = arrays.pushed[mode], arrays.is_nonnegative[mode]
    for r in range(len(new)):
        for i in range(0, n, WIDTH):
            diagonal, old = load(normal, packed(r, r), i * each), load(pushed, r, i)
            proximal, shift = PROXIMAL * (diagonal + LEAST_DIAGONAL), zero() + (ridge + fading)
            shift = minimum(shift, MOST_SHRINKING * diagonal) if fading else shift
            store(shifted, packed(r, r), i * each, diagonal + proximal + shift)
            right = load(product, r, i) + proximal * old
            store(target, r, i, right)
            store(new, r, i, old if is_nonnegative else right)
    if is_nonnegative:
        improve_nonnegative(shifted, each, target, new, n, arrays.masked, arrays.optimum)
    else:
        solve_rows(shifted, each, new, n)


@inner_kernel
def _refresh(core: SmallCore, arrays: Arrays, mode: int) -> None:
    """Renew what is kept of a pushed factor: its coordinates, and the products of its columns."""
    factor, n, pairs = arrays.pushed[mode], arrays.lengths[mode], arrays.pairs[mode]
    if core.has_basis[mode]:
        _multiply(factor, core.bases, 2 * mode, arrays.small[mode])
    else:
        _copy(arrays.small, arrays.pushed, arrays, mode)
    each = int(core.weights.shape[mode] > 1)
    for r in range(len(factor)):
        for s in range(r + 1):
            sums = zero()
            for i in range(0, n, WIDTH):
                products = load(factor, r, i) * load(factor, s, i)
                sums += products
                store(pairs, packed(r, s), i * each, products)
            if not each:
                store(pairs, packed(r, s), 0, total(sums))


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
    first, last = tensor.ends[side], tensor.ends[1 - side]
    if mode == 0 or mode == tensor.ends[1]:
        _multiply(factors[first], tensor.matrices, side, partial)
    length, along = _padded(tensor.shape[last]), factors[last]
    for r in range(len(out)):
        for i in range(0, tensor.shape[mode], WIDTH):
            store(out, r, i, 0.0)
    for f in range(len(tensor.fibres)):
        for r in range(len(out)):
            weight, sums = scale, zero()
            for j in range(len(factors)):
                if j != mode and j != first and j != last:
                    weight *= entry(factors[j], r, tensor.fibres[f, j])
            for i in range(0, length, WIDTH):
                fibre = load(partial, r, f * length + i)
                if mode == last:
                    store(out, r, i, load(out, r, i) + weight * fibre)
                else:
                    sums += fibre * load(along, r, i)
            if mode != last:
                out[r, tensor.fibres[f, mode]] += weight * total(sums)


@inner_kernel
def _multiply(left: HostArray, right: Panels, which: int, out: HostArray) -> None:
    """Set the first columns of `out` to the product of those of `left` with one of the matrices.

    Six rows at a time fill the registers of most processors. The last row stands in for any more.
    """
    last = len(left) - 1
    for panel in range(right.firsts[which], right.firsts[which + 1]):
        i, spans = (panel - right.firsts[which]) * WIDTH, right.spans[panel]
        for r in range(0, len(left), 6):
            s, t, u = min(r + 1, last), min(r + 2, last), min(r + 3, last)
            v, w = min(r + 4, last), min(r + 5, last)
            a = b = c = d = e = f = zero()
            for k in range(spans[1], spans[2]):
                x = load(right.vectors, spans[0] + k, 0)
                a, b = a + entry(left, r, k) * x, b + entry(left, s, k) * x
                c, d = c + entry(left, t, k) * x, d + entry(left, u, k) * x
                e, f = e + entry(left, v, k) * x, f + entry(left, w, k) * x
            store(out, r, i, a)
            store(out, s, i, b)
            store(out, t, i, c)
            store(out, u, i, d)
            store(out, v, i, e)
            store(out, w, i, f)


@inner_kernel
def _balance(arrays: Arrays) -> None:
    """Give each term one length in every mode."""
    order = len(arrays.lengths)
    for r in range(arrays.fitted.shape[1]):
        mean = 1.0
        for mode in range(order):
            mean *= _square(arrays.fitted[mode], r, arrays.lengths[mode]) ** (1 / order)
        for mode in range(order * (mean > 0)):
            fitted, pushed, n = arrays.fitted[mode], arrays.pushed[mode], arrays.lengths[mode]
            scale = math.sqrt(mean / _square(fitted, r, n))
            for i in range(0, n, WIDTH):
                store(fitted, r, i, scale * load(fitted, r, i))
                store(pushed, r, i, scale * load(pushed, r, i))


@inner_kernel
def _square(factor: HostArray, r: int, n: int) -> float:
    squares = zero()
    for i in range(0, n, WIDTH):
        squares += load(factor, r, i) * load(factor, r, i)
    return float(total(squares))


@inner_kernel
def _copy(out: HostArray, factors: HostArray, arrays: Arrays, mode: int) -> None:
    for r in range(factors.shape[1]):
        for i in range(0, arrays.lengths[mode], WIDTH):
            store(out[mode], r, i, load(factors[mode], r, i))
