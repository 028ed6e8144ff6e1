"""The moment estimate of an HMM (BCV 5.3): past, present and future are three views."""

from typing import Any

import numpy as np
import scipy.sparse
from scipy.optimize import nnls

from polyad.algebra.cp import CP
from polyad.algebra.namespace import HostArray
from polyad.algebra.products import khatri_rao
from polyad.data.categories import distinct_rows
from polyad.data.sequences import Sequences
from polyad.latent.base import Fitting
from polyad.latent.spectral.decomposing import as_weights
from polyad.latent.spectral.views import estimate_views, view_moment
from polyad.moments.base import leading_directions
from polyad.runtime.blocks import Rows

_DENSE_TABLE = 2**20
"""The most cells of a table of windows that is held as an array."""
_ROOM = 1.5
"""Runs of several symbols overlap, so there should be this many kinds of run for each state."""
_SMALL_ALPHABET = 40
"""A view with no more values than this, or than k and the spare directions, is not projected."""
_SPARE_DIRECTIONS = 10
_SUM_WEIGHT = 100
"""The weight of the equation that makes a row add up to 1, beside the largest of the others."""


def half_window(k: int, symbols: int) -> int:
    """Return the least q at which q symbols have room to tell k states apart."""
    q = 1
    while symbols > 1 and symbols**q < (k if q == 1 else _ROOM * k):
        q += 1
    return q


def count_windows(data: Sequences, symbols: int, width: int) -> tuple[HostArray, HostArray]:
    """Return the distinct windows inside the sequences, as `(m, width)` codes, and their counts."""
    bounds, dense = data.boundaries, symbols**width <= _DENSE_TABLE
    if data.steps < width:
        return np.zeros((0, width), dtype=int), np.zeros(0)

    def distinct(place: slice, block: HostArray) -> list[Any]:
        return [distinct_rows(block[bounds.whole(place, width) & (block >= 0).all(axis=1)], None)]

    def table(place: slice, block: HostArray) -> HostArray:
        keys, whole = np.zeros(len(block), dtype=np.int32), bounds.whole(place, width)
        for column in block.T:
            keys *= symbols
            keys += column
            whole &= column >= 0
        return np.bincount(keys[whole], minlength=symbols**width)

    total: Any = data.windows(width).total_by_place(table if dense else distinct, 2**18)
    if not dense:
        return distinct_rows(*(np.concatenate(part) for part in zip(*total, strict=True)))
    keys = np.flatnonzero(total)
    return np.column_stack(np.unravel_index(keys, (symbols,) * width)), total[keys].astype(float)


def window_table(windows: HostArray, counts: HostArray, symbols: int) -> HostArray:
    """Return the windows' shares as an array with a mode for each position."""
    shape = (symbols,) * windows.shape[1]
    return np.bincount(
        np.ravel_multi_index(tuple(windows.T), shape), counts / counts.sum(), symbols ** len(shape)
    ).reshape(shape)


def window_factors(
    begin: HostArray, transitions: HostArray, emissions: HostArray, q: int, shorten: Any = None
) -> CP:
    """Return the shares of the middle state, with P(past | it), P(symbol | it) and P(future | it).

    `begin` is the distribution of a window's first state. The nearest symbol varies slowest.
    """
    past, future, mass = begin[None], np.ones((1, len(begin))), begin
    for _ in range(q):
        past = khatri_rao([emissions.T, past]) @ transitions
        future = khatri_rao([emissions.T, future]) @ transitions.T
        past, future = (shorten(past), shorten(future)) if shorten else (past, future)
        mass = mass @ transitions
    return CP(mass, [past / (mass + 1e-300), emissions.T, future])


def estimate_chain(
    windows: HostArray,
    counts: HostArray,
    symbols: int,
    k: int,
    run: Fitting,
    rough: bool,
    start: CP | None,
) -> tuple[HostArray, HostArray]:
    """Return `(k, k)` transitions and `(k, symbols)` emissions from windows of 2q + 1 symbols.

    A `start` is what `window_factors` returns.
    """
    q = windows.shape[1] // 2
    shape = (symbols,) * q
    past, future = (
        np.ravel_multi_index(tuple(part.T), shape)
        for part in (windows[:, q - 1 :: -1], windows[:, q + 1 :])
    )
    views = np.column_stack([past, windows[:, q], future])
    sizes = [symbols**q, symbols, symbols**q]
    pairs = [_embedding(views, counts, sizes, j, k, run) for j in range(3)]
    embeddings = [pair[0] for pair in pairs]

    def read(_: slice, block: HostArray) -> tuple[HostArray, HostArray]:
        codes = block[:, 1:].astype(np.int64).T
        return np.hstack([e[c] for e, c in zip(embeddings, codes, strict=True)]), block[:, 0]

    moment = view_moment(
        Rows(np.column_stack([counts, views])), read, [e.shape[1] for e in embeddings], k
    )
    begin = None
    if start is not None:
        begin = start.weights, [f.T @ e for f, e in zip(start.factors, embeddings, strict=True)]
    means = estimate_views(moment, k, run, rough, begin)[1]
    emissions = as_weights(means[1] @ pairs[1][1])
    ahead = means[2] @ pairs[2][1]
    # The future's factor is (emissions ⊙ itself, one symbol shorter) times the transitions.
    shorter = ahead.reshape(k, -1, symbols).sum(axis=2)
    known = khatri_rao([emissions.T, shorter.T])
    return simplex_regression(known.T @ embeddings[2], means[2]), emissions


def _embedding(
    views: HostArray, counts: HostArray, sizes: list[int], view: int, k: int, run: Fitting
) -> tuple[HostArray, HostArray]:
    """Return a vector for each value of a view, and the map from mean vectors to probabilities.

    A large alphabet is projected on the directions that the other views predict.
    """
    size = sizes[view]
    if size <= max(k + _SPARE_DIRECTIONS, _SMALL_ALPHABET):
        return np.eye(size), np.eye(size)
    roots = [np.sqrt(np.bincount(views[:, j], counts, n) + 1e-12) for j, n in enumerate(sizes)]
    pairs = []
    for j in {0, 1, 2} - {view}:
        own, other = views[:, view], views[:, j]
        scaled = counts / roots[view][own] / roots[j][other]
        pairs.append(scipy.sparse.csr_array((scaled, (own, other)), (size, sizes[j])))
    start = run.rng.standard_normal((size, k + _SPARE_DIRECTIONS))
    _, basis = leading_directions(lambda v: sum(p @ (p.T @ v) for p in pairs), start, k + 1)
    return basis / roots[view][:, None], basis.T * roots[view]


def simplex_regression(known: HostArray, target: HostArray) -> HostArray:
    """Return the `(k, k)` matrix with probabilities for rows that best maps `known` to `target`."""
    heavy = _SUM_WEIGHT * np.abs(known).max() + 1e-300
    design = np.vstack([known.T, np.full(len(known), heavy)])
    return as_weights(
        np.array([nnls(design, np.r_[row, heavy], maxiter=100 * len(known))[0] for row in target])
    )
