"""Loops over listed entries. They are serial and release the GIL, so threads can share them.

Neighbours on one fibre of the last mode share the work of the other modes. Fibre f of a run holds
the entries `starts[f]:starts[f + 1]`, at `leaves` along the last mode. `rows[f]` are its other
indices, as rows of `stacked`: the factors, one below the other.
"""

from typing import Any

import numpy as np

from polyad.algebra.namespace import HostArray
from polyad.runtime.kernels import inlined, kernel
from polyad.runtime.padding import WIDTH
from polyad.runtime.simd import load, store, total, zero
from polyad.tensors.dense import LEAST_RATE


@kernel()
def model_values(
    run: tuple[HostArray, ...], stacked: HostArray, last: HostArray, out: HostArray
) -> None:
    """Add the terms at each entry to `out`. `last` is the factor of the last mode."""
    (starts, rows, leaves), rank = run, last.shape[1]
    term = np.empty(rank, last.dtype)
    for f in range(len(rows)):
        for r in range(rank):
            term[r] = stacked[rows[f, 0], r]
        for j in range(1, rows.shape[1]):
            row = rows[f, j]
            for r in range(rank):
                term[r] *= stacked[row, r]
        for p in range(starts[f], starts[f + 1]):
            leaf, value = leaves[p], out[p]
            for r in range(rank):
                value += term[r] * last[leaf, r]
            out[p] = value


@kernel()
def mttkrp(
    values: HostArray,
    stacked: HostArray,
    last: HostArray,
    mode: int,
    offset: int,
    run: tuple[HostArray, ...],
    out: HostArray,
) -> None:
    """Add to `out` the MTTKRP of a mode, whose rows of `stacked` begin at `offset`."""
    (starts, rows, leaves), rank = run, last.shape[1]
    term, inner = np.empty(rank, last.dtype), rows.shape[1]
    for f in range(len(rows)):
        if mode == inner:
            for r in range(rank):
                term[r] = stacked[rows[f, 0], r]
        else:
            leaf, value = leaves[starts[f]], values[starts[f]]
            for r in range(rank):
                term[r] = value * last[leaf, r]
            for p in range(starts[f] + 1, starts[f + 1]):
                leaf, value = leaves[p], values[p]
                for r in range(rank):
                    term[r] += value * last[leaf, r]
        for j in range(int(mode == inner), inner):
            if j != mode:
                row = rows[f, j]
                for r in range(rank):
                    term[r] *= stacked[row, r]
        if mode == inner:
            for p in range(starts[f], starts[f + 1]):
                leaf, value = leaves[p], values[p]
                for r in range(rank):
                    out[leaf, r] += value * term[r]
        else:
            row = rows[f, mode] - offset
            for r in range(rank):
                out[row, r] += term[r]


@kernel()
def gramian(
    weights: HostArray,
    stacked: HostArray,
    move: HostArray,
    offset: int,
    run: tuple[HostArray, ...],
    out: HostArray,
) -> None:
    """Add JᵀWJ times a move to `out`. All three are stacked, with the last mode from `offset`."""
    (starts, rows, leaves), rank = run, stacked.shape[1]
    last, last_move, last_out, inner = stacked[offset:], move[offset:], out[offset:], rows.shape[1]
    before = np.ones((inner + 1, rank), stacked.dtype)  # the product over the modes before j
    change, pull = np.empty(rank, stacked.dtype), np.empty(rank, stacked.dtype)
    for f in range(len(rows)):
        change[:], pull[:] = 0, 0
        for j in range(inner):
            row = rows[f, j]
            for r in range(rank):
                change[r] = change[r] * stacked[row, r] + before[j, r] * move[row, r]
                before[j + 1, r] = before[j, r] * stacked[row, r]
        for p in range(starts[f], starts[f + 1]):
            leaf, value = leaves[p], stacked.dtype.type(0)
            for r in range(rank):
                value += change[r] * last[leaf, r] + before[inner, r] * last_move[leaf, r]
            value *= weights[p]
            for r in range(rank):
                last_out[leaf, r] += value * np.conj(before[inner, r])
                pull[r] += value * np.conj(last[leaf, r])
        for j in range(inner - 1, -1, -1):
            row = rows[f, j]
            for r in range(rank):
                out[row, r] += pull[r] * np.conj(before[j, r])
                pull[r] *= np.conj(stacked[row, r])


@kernel(allocates=False)
def share_counts(
    counts: HostArray,
    stacked: HostArray,
    offset: int,
    run: tuple[HostArray, ...],
    out: HostArray,
    rates: HostArray,
) -> None:
    """Add the terms' shares of the counts to the padded rows of `out`, and set the `rates`."""
    starts, rows, leaves = run
    for f in range(len(rows)):
        for r in range(0, stacked.shape[1], WIDTH):
            product = _fibre_product(rows, f, stacked, r)
            for p in range(starts[f], starts[f + 1]):
                part = total(product * load(stacked, offset + leaves[p], r))
                rates[p] = part + (rates[p] if r else LEAST_RATE)
        for r in range(0, stacked.shape[1], WIDTH):
            product, sums = _fibre_product(rows, f, stacked, r), zero()
            for p in range(starts[f], starts[f + 1]):
                leaf = offset + leaves[p]
                shares = product * load(stacked, leaf, r) * (counts[p] / rates[p])
                store(out, leaf, r, load(out, leaf, r) + shares)
                sums += shares
            for j in range(rows.shape[1]):
                store(out, rows[f, j], r, load(out, rows[f, j], r) + sums)


@inlined
def _fibre_product(rows: HostArray, f: int, stacked: HostArray, r: int) -> Any:
    product = load(stacked, rows[f, 0], r)
    for j in range(1, rows.shape[1]):
        product *= load(stacked, rows[f, j], r)
    return product
