"""Find a small core that stays within a given error."""

import math
from collections.abc import Sequence

import numpy as np

from polyad.algebra.namespace import HostArray
from polyad.multiway.tucker import orthogonal
from polyad.multiway.tucker.fit import fit, refit
from polyad.multiway.tucker.model import Tucker, attainable, corner
from polyad.multiway.tucker.orthogonal import TuckerFit
from polyad.multiway.tucker.sources import source_of
from polyad.runtime.limits import require_memory
from polyad.solvers.base import Run
from polyad.tensors.base import Tensor
from polyad.tensors.compression import project, unfold

_FIRST_RANK = 2

_CORE_COPIES = 6

_ROOM = 1.5
"""The ranks are chosen inside a model that is at least this many times as wide, or complete."""


def smallest_fit(tensor: Tensor, max_error: float, run: Run) -> TuckerFit:
    """Widen a model until it is within the error, then cut it down as far as that allows.

    The model's core stands in for the data meanwhile, since what it leaves out is known.
    """
    total, sizes = tensor.magnitude**2, attainable([_FIRST_RANK] * tensor.order, tensor.shape)
    while True:
        wide = _wide_fit(tensor, sizes, run)
        run.record(f"ranks {wide.model.ranks}", wide.relative_error)
        spare = (max_error**2 - wide.relative_error**2) * total
        ranks = _cheapest_truncation(wide.model.core, spare) if spare >= 0 else sizes
        doubled = [2 * n if _ROOM * r > n else n for r, n in zip(ranks, sizes, strict=True)]
        wanted = attainable(doubled, tensor.shape)
        is_enough = spare >= 0 and tensor.is_weighted  # a wider model would only fit more noise
        if run.expired or is_enough or wanted == sizes:
            break
        sizes = wanted
    start = _shrunk(wide.model, spare, run.quiet()) if spare >= 0 else wide.model
    found = refit(tensor, start, False, run)
    while smaller := _one_smaller(tensor, found.model, max_error, run):
        found = smaller
    run.record(f"ranks {found.model.ranks}", found.relative_error)
    return found


def _wide_fit(tensor: Tensor, sizes: Sequence[int], run: Run) -> TuckerFit:
    what = f"a core of shape {tuple(sizes)}"
    require_memory(_CORE_COPIES * 8.0 * math.prod(sizes), what, "raise max_error")
    if tensor.is_weighted:
        return fit(tensor, sizes, False, run.quiet())
    bases = orthogonal.random_bases(tensor.shape, sizes, run.rng)
    found = orthogonal.refine(source_of(tensor), bases, run, max_sweeps=2)
    return TuckerFit(orthogonal.canonical(found.model), found.relative_error, found.status)


def _cheapest_truncation(core: HostArray, spare: float) -> tuple[int, ...]:
    """Return the shape of the smallest corner that leaves out a squared norm of at most `spare`."""
    kept = core**2
    for mode in range(core.ndim):
        kept = kept.cumsum(axis=mode)
    ranks = np.ix_(*(np.arange(1, n + 1) for n in core.shape))
    cost = np.where(kept.flat[-1] - kept <= spare, math.prod(ranks), np.inf)
    best = np.where(cost == cost.min(), kept, -np.inf).argmax()
    return attainable(np.add(np.unravel_index(best, core.shape), 1).tolist(), core.shape)


def _shrunk(wide: Tucker, spare: float, run: Run) -> Tucker:
    """Choose a corner of the core, turn the core so that it holds the most, and choose again."""
    core, factors = wide
    ranks, entries = _cheapest_truncation(core, spare), math.inf
    while math.prod(ranks) < entries:
        entries = math.prod(ranks)
        units = [np.eye(n) for n in core.shape]
        best = orthogonal.fit_core(Tucker(core, units), float(np.vdot(core, core)), ranks, run)
        turns = [_completed(core, best.model.factors, mode) for mode in range(core.ndim)]
        core, factors = project(core, turns), [f @ t for f, t in zip(factors, turns, strict=True)]
        ranks = _cheapest_truncation(core, spare)
    return corner(Tucker(core, factors), ranks)


def _completed(core: HostArray, factors: list[HostArray], mode: int) -> HostArray:
    """Return all directions of a mode, in the order of their use beside the other factors."""
    part = unfold(project(core, [None if j == mode else f for j, f in enumerate(factors)]), mode)
    return np.linalg.eigh(part @ part.T)[1][:, ::-1]


def _one_smaller(tensor: Tensor, model: Tucker, max_error: float, run: Run) -> TuckerFit | None:
    """Refit with one rank less in some mode. The wide core overstates what a cut costs."""
    if run.expired:
        return None
    for mode in np.argsort([np.linalg.norm(model.core.take(-1, j)) for j in range(tensor.order)]):
        ranks = attainable([r - int(j == mode) for j, r in enumerate(model.ranks)], tensor.shape)
        if ranks != model.ranks:
            found = refit(tensor, corner(model, ranks), False, run)
            if found.relative_error <= max_error:
                return found
    return None
