"""Loops over listed entries. They are serial and release the GIL, so threads can share them.

`stacked` is all the factors, one below the other, and `rows[e]` are the rows of it that entry e
lies on, one for each mode.
"""

import numpy as np

from polyad.algebra.namespace import HostArray
from polyad.runtime.kernels import kernel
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
    rows: HostArray,
    counts: HostArray,
    stacked: HostArray,
    fibre: HostArray,
    out: HostArray,
    rates: HostArray,
) -> None:
    """Add the terms' shares of the counts to the rows of `out`, and set the entries' `rates`.

    Neighbours on one fibre of the last mode share the work of the other modes: the two rows of
    `fibre` are their product and their shares so far. All rows are padded.
    """
    (count, order), width, e = rows.shape, stacked.shape[1], 0
    while e < count:
        first, is_on_fibre = e, True
        for r in range(0, width, WIDTH):
            product = load(stacked, rows[first, 0], r)
            for j in range(1, order - 1):
                product *= load(stacked, rows[first, j], r)
            store(fibre, 0, r, product)
            store(fibre, 1, r, 0.0)
        while is_on_fibre:
            row, terms = rows[e, order - 1], zero()
            for r in range(0, width, WIDTH):
                terms += load(fibre, 0, r) * load(stacked, row, r)
            rates[e] = total(terms) + LEAST_RATE
            for r in range(0, width, WIDTH):
                shares = load(fibre, 0, r) * load(stacked, row, r) * (counts[e] / rates[e])
                store(out, row, r, load(out, row, r) + shares)
                store(fibre, 1, r, load(fibre, 1, r) + shares)
            e += 1
            is_on_fibre = e < count
            for j in range(order - 1):
                is_on_fibre = is_on_fibre and rows[e, j] == rows[first, j]
        for r in range(0, width, WIDTH):
            for j in range(order - 1):
                store(out, rows[first, j], r, load(out, rows[first, j], r) + load(fibre, 1, r))
