"""Tucker with orthonormal factors, of a complete tensor: higher-order orthogonal iteration.

The tensor is compressed with a margin, the iteration converges on that small core, and a sweep or
two on the data recover what the margin lacked.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from polyad.algebra.namespace import HostArray
from polyad.multiway.momentum import EXACT, FINE, ROUNDING, SweptFit
from polyad.multiway.tucker.model import Tucker, attainable, times
from polyad.multiway.tucker.sources import Source
from polyad.runtime.threads import serial_blas
from polyad.solvers.base import Run, Status
from polyad.tensors.compression import compress_modes, mode_basis, mode_product, project, unfold

_MOST_SWEEPS, _MOST_STARTS = 500, 8

_SMALL = 20_000
"""With fewer entries a sweep costs little more than its calls, so it pays to be thorough: to
converge finely, and to try other starts until the best fit recurs."""

_ON_CORE, _ON_DATA = 1e-5, 1e-3
"""Sweeps over more entries end at a gain of this share of the squared error, or of what is
explained if that is less. Those on the data begin near the optimum, and each gains a fraction
of what the one before it did."""

_SERIAL_EIGH = 300
"""Below this many rows, BLAS threads cost more than they save."""


@dataclass(frozen=True, eq=False)
class TuckerFit(SweptFit[Tucker]):
    """A fit, and each mode's singular values once the others are projected on their subspaces."""

    spectra: Sequence[HostArray] = ()


def fit(source: Source, ranks: Sequence[int], run: Run) -> TuckerFit:
    """Return the best fit that is found at these ranks."""
    compressed = compress(source, ranks, run)
    found = fit_core(compressed, source.squares, ranks, run)
    run.record("compressed core", found.relative_error)
    if compressed.ranks == source.shape:
        return found
    found = refine(source, found.model.factors, run, found.relative_error**2, max_sweeps=2)
    if found.status == Status.ITERATION_LIMIT:  # noise hid some directions from the compression
        compressed = refine(source, compressed.factors, run).model
        again = fit_core(canonical(compressed), source.squares, ranks, run)
        found = min(found, again, key=lambda own: own.relative_error)
        found = refine(source, found.model.factors, run, found.relative_error**2, _ON_DATA / 10)
    run.record("refinement", found.relative_error)
    return found


def compress(source: Source, ranks: Sequence[int], run: Run) -> Tucker:
    """Project on more directions than `ranks`, so that the best ones lie nearly among them."""
    if not source.is_dense:  # a sweep costs the product of the sizes, so the margin is small
        sizes = attainable([rank + rank // 2 + 1 for rank in ranks], source.shape)
        factors = random_bases(source.shape, sizes, run.rng)
        return refine(source, factors, run, max_sweeps=3).model
    if math.prod(source.shape) <= _SMALL:
        whole = compress_modes(source.project, source.shape, source.shape, _SMALL, 1, run.rng)
        return Tucker(whole.core, whole.bases)
    sizes = tuple(2 * rank + 2 for rank in ranks)
    # A narrow compression finds the longest mode's directions. In those the tensor fits in memory,
    # and shows the other modes far better than random mixtures of its slices do.
    longest = int(np.argmax(source.shape))
    narrow = [sizes[j] if j == longest else rank + 2 for j, rank in enumerate(ranks)]
    mixtures = ranks[longest] + 2
    bases = compress_modes(source.project, source.shape, narrow, mixtures, 1, run.rng).bases
    core = source.project([basis if j == longest else None for j, basis in enumerate(bases)])
    for mode in (j for j in range(core.ndim) if j != longest):
        bases[mode] = mode_basis(core, mode, sizes[mode], run.rng)
        core = mode_product(core, bases[mode], mode)
    return Tucker(core, bases)


def fit_core(compressed: Tucker, squares: float, ranks: Sequence[int], run: Run) -> TuckerFit:
    """Fit the compression of a tensor of that squared norm, from its leading directions first."""
    core, bases = compressed
    source = Source(partial(project, core), core.shape, squares)
    tolerance = FINE if core.size <= _SMALL else _ON_CORE
    start = [np.eye(n, rank) for n, rank in zip(core.shape, ranks, strict=True)]
    with serial_blas(max(core.shape) < _SERIAL_EIGH):
        fits, hits = [refine(source, start, run, tolerance=tolerance)], 1
        while core.size <= _SMALL and hits < 3 and len(fits) < _MOST_STARTS and not run.expired:
            start = random_bases(core.shape, ranks, run.rng)
            fits.append(refine(source, start, run, tolerance=tolerance))
            fits.sort(key=lambda own: own.relative_error)
            limit = (1 + _ON_CORE) * fits[0].relative_error ** 2 + EXACT
            hits = sum(own.relative_error**2 <= limit for own in fits)
    best = fits[0]
    factors = [basis @ own for basis, own in zip(bases, best.model.factors, strict=True)]
    return replace(best, model=Tucker(best.model.core, factors))


def refine(
    source: Source,
    factors: Sequence[HostArray],
    run: Run,
    squares: float = math.inf,
    tolerance: float | None = None,
    max_sweeps: int = _MOST_SWEEPS,
) -> TuckerFit:
    """Sweep from some factors, whose squared relative error may be known."""
    tolerance = tolerance or (FINE if math.prod(source.shape) <= _SMALL else _ON_DATA)
    status = Status.ITERATION_LIMIT
    for _ in range(max_sweeps):
        model, spectra = sweep(source, factors)
        core, factors = model
        earlier, squares = squares, 1 - float(np.vdot(core, core)) / (source.squares or math.inf)
        if earlier - squares <= tolerance * min(squares, 1 - squares) + ROUNDING:
            status = Status.CONVERGED
            break
        if run.expired:
            status = Status.TIME_LIMIT
            break
    error = max(squares, 0.0) ** 0.5 if source.squares else 0.0
    return TuckerFit(model, error, status, source.squares**0.5, spectra=spectra)


def sweep(source: Source, start: Sequence[HostArray]) -> tuple[Tucker, list[HostArray]]:
    """Give each mode in turn the leading directions of the projection on the others.

    A dense tensor is read twice: once for the mode that shrinks most, and once for all the others.
    """
    order, factors, spectra = len(start), list(start), [np.empty(0)] * len(start)
    last = min(range(order), key=lambda j: factors[j].shape[1] / source.shape[j])
    only_last = [factor if j == last else None for j, factor in enumerate(factors)]
    shared = source.project(only_last) if source.is_dense else None
    for mode in (*(j for j in range(order) if j != last), last):
        if shared is None or mode == last:
            part = source.project([None if j == mode else f for j, f in enumerate(factors)])
        else:
            part = project(
                shared, [None if j in (mode, last) else f for j, f in enumerate(factors)]
            )
        factors[mode], spectra[mode] = _svd(unfold(part, mode), factors[mode].shape[1])
    return Tucker(mode_product(part, factors[last], last), factors), spectra


def _svd(matrix: HostArray, count: int) -> tuple[HostArray, HostArray]:
    """Return the leading left singular vectors and all values, through the smaller Gram matrix."""
    is_wide = matrix.shape[0] <= matrix.shape[1]
    gram = matrix @ matrix.T if is_wide else matrix.T @ matrix
    with serial_blas(len(gram) < _SERIAL_EIGH):
        values, vectors = np.linalg.eigh(gram)
        vectors = vectors[:, : -count - 1 : -1]
        leading = np.ascontiguousarray(vectors) if is_wide else np.linalg.qr(matrix @ vectors)[0]
    return leading, np.sqrt(np.maximum(values[::-1], 0))


def canonical(model: Tucker) -> Tucker:
    """Return the same tensor with orthonormal factors and orthogonal slices, the largest first."""
    bases, triangles = zip(*map(np.linalg.qr, model.factors), strict=True)
    core = times(model.core, triangles)
    turns = [_svd(unfold(core, j), rank)[0] for j, rank in enumerate(core.shape)]
    for basis, turn in zip(bases, turns, strict=True):
        columns = (basis @ turn).T
        turn *= np.where(np.vecdot(columns, np.abs(columns)) < 0, -1, 1)
    return Tucker(project(core, turns), [b @ turn for b, turn in zip(bases, turns, strict=True)])


def random_bases(
    shape: Sequence[int], ranks: Sequence[int], rng: np.random.Generator
) -> list[HostArray]:
    return [np.linalg.qr(rng.standard_normal(size))[0] for size in zip(shape, ranks, strict=True)]
