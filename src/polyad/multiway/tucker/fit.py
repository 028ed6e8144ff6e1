"""Fit a Tucker model of given ranks to any kind of tensor."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from polyad.algebra.namespace import HostArray
from polyad.multiway.momentum import FINE, MAX_SWEEPS, descend, restarted
from polyad.multiway.tucker import orthogonal
from polyad.multiway.tucker.alternating import TuckerSweeps, nonnegative_starts, normalized
from polyad.multiway.tucker.model import Tucker, attainable
from polyad.multiway.tucker.orthogonal import TuckerFit
from polyad.multiway.tucker.sources import Source, filled, model_source, slice_squares, source_of
from polyad.solvers.base import Run
from polyad.tensors.base import Tensor

_RESOLVED = 1e6
"""A squared error that is found as a difference of norms has enough digits if it is this many
roundings. A smaller one is summed entry by entry."""

_GROWTH_SWEEPS = 20
"""Sweeps at each of the lower ranks, after which the gaps are filled well enough to go on."""

_NONNEGATIVE = 1e-6
"""Nonnegative models are seldom unique, so their sweeps end in a long drift that gains nothing."""


def fit(tensor: Tensor, ranks: Sequence[int], nonnegative: bool, run: Run) -> TuckerFit:
    """Return the best fit that is found."""
    if tensor.is_weighted:
        found = _fit_with_gaps(tensor, ranks, run)
    else:
        found = orthogonal.fit(source_of(tensor), ranks, run)
    if nonnegative:
        found = _fit_nonnegative(tensor, found.model, run)
    return _finished(tensor, found, nonnegative)


def refit(tensor: Tensor, start: Tucker, nonnegative: bool, run: Run) -> TuckerFit:
    """Descend from a model of the tensor's shape."""
    if tensor.is_weighted or nonnegative:
        return _finished(tensor, _alternate(tensor, start, nonnegative, run), nonnegative)
    bases = [np.linalg.qr(factor)[0] for factor in start.factors]
    return _finished(tensor, orthogonal.refine(source_of(tensor), bases, run), nonnegative)


def score(tensor: Tensor, model: Tucker, mode: int, nonnegative: bool, run: Run) -> Tucker:
    """Return the model with the rows that fit new slices along a mode. All else stays."""
    factors = list(model.factors)
    factors[mode] = np.zeros((tensor.shape[mode], model.ranks[mode]))
    start = Tucker(model.core, factors)
    sweeps = TuckerSweeps(_completion(tensor), start, tensor.magnitude**2, nonnegative, [mode])
    return sweeps.model(descend(sweeps, sweeps.start(start), run).point)


def _finished(tensor: Tensor, found: TuckerFit, nonnegative: bool) -> TuckerFit:
    """Put a fit in its standard form, and make sure of its error."""
    model = (normalized if nonnegative else orthogonal.canonical)(found.model)
    error = found.relative_error
    if tensor.is_weighted or (error**2 < _RESOLVED * tensor.rounding and tensor.leading_entries()):
        error = math.sqrt(slice_squares(tensor, model, 0).sum()) / (tensor.magnitude or 1.0)
    spectra = (
        found.spectra
        or orthogonal.sweep(_completion(tensor)(model), orthogonal.canonical(model).factors)[1]
    )
    return TuckerFit(model, error, found.status, tensor.magnitude, spectra=spectra)


def _completion(tensor: Tensor) -> Callable[[Tucker], Source]:
    if tensor.is_weighted:
        return partial(filled, tensor)
    source = source_of(tensor)
    return lambda _: source


def _alternate(
    tensor: Tensor, start: Tucker, nonnegative: bool, run: Run, max_sweeps: int = MAX_SWEEPS
) -> TuckerFit:
    sweeps = TuckerSweeps(_completion(tensor), start, tensor.magnitude**2, nonnegative)
    # A sweep fills the gaps as if they were observed, which shortens its step by their share.
    tolerance = (_NONNEGATIVE if nonnegative else 10 * FINE) * observed_share(tensor)
    end = descend(sweeps, sweeps.start(start), run, tolerance, max_sweeps)
    return TuckerFit(sweeps.model(end.point), max(end.squares, 0.0) ** 0.5, end.status)


def observed_share(tensor: Tensor) -> float:
    """Return the share of the entries that are known."""
    return tensor.weights.total / math.prod(tensor.shape)


def _fit_with_gaps(tensor: Tensor, ranks: Sequence[int], run: Run) -> TuckerFit:
    """Raise the ranks by stages, since weak directions would at first fit the empty gaps."""
    model = Tucker(np.zeros((1,) * tensor.order), [np.zeros((n, 1)) for n in tensor.shape])
    for halvings in range((max(ranks) - 1).bit_length(), -1, -1):
        stage = attainable([-(-rank // 2**halvings) for rank in ranks], tensor.shape)
        # On average over random gaps, a residual that is scaled up like this is the whole one.
        source = filled(tensor, model, 1 / observed_share(tensor))
        if source.is_dense:
            model = orthogonal.fit(source, stage, run.quiet()).model
        else:
            bases = _listed_bases(tensor, stage, run.rng)
            model = Tucker(source.project(bases), bases)
        found = _alternate(tensor, model, False, run, _GROWTH_SWEEPS if halvings else MAX_SWEEPS)
        model = found.model
        run.record(f"ranks {stage}", found.relative_error)
    return found


def _listed_bases(
    tensor: Tensor, ranks: Sequence[int], rng: np.random.Generator
) -> list[HostArray]:
    """Return the directions that a list of few entries suggests."""
    starts = {rank: tensor.starts(rank, rng) for rank in sorted(set(ranks))}
    return [np.linalg.qr(starts[rank][mode])[0] for mode, rank in enumerate(ranks)]


def _fit_nonnegative(tensor: Tensor, free: Tucker, run: Run) -> TuckerFit:
    """Try some starts on a compression, and finish the best on the data."""
    free = orthogonal.canonical(free)
    source = _completion(tensor)(free)
    small = model_source(orthogonal.compress(source, free.ranks, run), source.squares)
    sweeps = TuckerSweeps(lambda _: small, free, tensor.magnitude**2, nonnegative=True)
    ends = restarted(sweeps, map(sweeps.start, nonnegative_starts(free, run.rng)), run)
    best = descend(sweeps, ends[0].point, run, _NONNEGATIVE)
    run.record("nonnegative search", max(best.squares, 0.0) ** 0.5)
    found = _alternate(tensor, sweeps.model(best.point), True, run)
    run.record("refinement", found.relative_error)
    return found
