"""Loops over listed entries. They are serial and release the GIL, so threads can share them.

`stacked` is all the factors, one below the other, and `rows[e]` are the rows of it that entry e
lies on, one for each mode.
"""

from typing import Any

import numpy as np

from polyad.algebra.namespace import HostArray
from polyad.runtime.kernels import inlined, kernel
from polyad.runtime.padding import WIDTH
from polyad.runtime.simd import load, store, total, zero
from polyad.tensors.dense import LEAST_RATE


@kernel()
def model_values(rows: HostArray, stacked: HostArray) -> HostArray:
    """Return the sum of the terms at each entry."""
    count, order = rows.shape
    rank = stacked.shape[1]
    out, term = np.zeros(count, stacked.dtype), np.empty(rank, stacked.dtype)
    for e in range(count):
        for r in range(rank):
            term[r] = stacked[rows[e, 0], r]
        for j in range(1, order):
            row = rows[e, j]
            for r in range(rank):
                term[r] *= stacked[row, r]
        for r in range(rank):
            out[e] += term[r]
    return out


@kernel()
def mttkrp(
    rows: HostArray, values: HostArray, stacked: HostArray, mode: int, first: int, length: int
) -> HostArray:
    """Return the MTTKRP of a mode, whose `length` rows of `stacked` begin at `first`."""
    count, order = rows.shape
    rank = stacked.shape[1]
    out, term = np.zeros((length, rank), stacked.dtype), np.empty(rank, stacked.dtype)
    for e in range(count):
        value = values[e]
        for r in range(rank):
            term[r] = value
        for j in range(order):
            if j != mode:
                row = rows[e, j]
                for r in range(rank):
                    term[r] *= stacked[row, r]
        row = rows[e, mode] - first
        for r in range(rank):
            out[row, r] += term[r]
    return out


@kernel()
def gramian(rows: HostArray, weights: HostArray, stacked: HostArray, move: HostArray) -> HostArray:
    """Return JᵀWJ times a move, both stacked like the factors."""
    count, order = rows.shape
    rank = stacked.shape[1]
    out = np.zeros_like(stacked)
    before = np.ones((order + 1, rank), stacked.dtype)  # the product over the modes before j
    running = np.empty(rank, stacked.dtype)
    for e in range(count):
        running[:] = 0
        for j in range(order):
            row = rows[e, j]
            for r in range(rank):
                running[r] = running[r] * stacked[row, r] + before[j, r] * move[row, r]
                before[j + 1, r] = before[j, r] * stacked[row, r]
        running[:] = weights[e] * running.sum()
        for j in range(order - 1, -1, -1):
            row = rows[e, j]
            for r in range(rank):
                out[row, r] += running[r] * np.conj(before[j, r])
                running[r] *= np.conj(stacked[row, r])
    return out


@kernel(allocates=False)
def share_counts(
    rows: HostArray, counts: HostArray, stacked: HostArray, out: HostArray, rates: HostArray
) -> None:
    """Add the terms' shares of the counts to the padded rows of `out`, and set the `rates`.

    Neighbours on one fibre of the last mode share the work of the other modes.
    """
    last, first = rows.shape[1] - 1, 0
    while first < len(rows):
        stop = _end_of_fibre(rows, first)
        for r in range(0, stacked.shape[1], WIDTH):
            product = _fibre_product(rows, first, stacked, r)
            for e in range(first, stop):
                part = total(product * load(stacked, rows[e, last], r))
                rates[e] = part + (rates[e] if r else LEAST_RATE)
        for r in range(0, stacked.shape[1], WIDTH):
            product, sums = _fibre_product(rows, first, stacked, r), zero()
            for e in range(first, stop):
                shares = product * load(stacked, rows[e, last], r) * (counts[e] / rates[e])
                store(out, rows[e, last], r, load(out, rows[e, last], r) + shares)
                sums += shares
            for j in range(last):
                store(out, rows[first, j], r, load(out, rows[first, j], r) + sums)
        first = stop


@inlined
def _end_of_fibre(rows: HostArray, first: int) -> int:
    for e in range(first + 1, len(rows)):
        for j in range(rows.shape[1] - 1):
            if rows[e, j] != rows[first, j]:
                return e
    return len(rows)


@inlined
def _fibre_product(rows: HostArray, e: int, stacked: HostArray, r: int) -> Any:
    product = load(stacked, rows[e, 0], r)
    for j in range(1, rows.shape[1] - 1):
        product *= load(stacked, rows[e, j], r)
    return product
