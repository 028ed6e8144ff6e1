"""Decompose a model's moment tensor, as carefully as its use warrants."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize_scalar

from polyad.algebra.cp import CP, normalized, on_host
from polyad.algebra.namespace import HostArray
from polyad.latent.base import FitStage, Fitting
from polyad.solvers import Auto
from polyad.solvers.auto import threads_for
from polyad.solvers.base import Fit, Problem, Run, Status, solve
from polyad.solvers.local.levenberg_marquardt import Descent
from polyad.solvers.search.grow_and_prune import in_single_precision
from polyad.solvers.search.starts import cheap_start, greedy_terms
from polyad.solvers.terms import rank1_updates, reweighted
from polyad.tensors.dense import DenseTensor

_BUDGET = 0.5
"""A moment's residual is never as small as independent noise, so the search spends all it gets."""
_DAMPING = 0.01
"""The first damping of a descent. Its start is rougher than that of a polish."""
_ROUGH_STEPS, _ROUGH_TOLERANCE, _ROUGH_RIDGE = 12, 1e-3, 1e-3
"""A start for the likelihood needs only the basin. The ridge keeps noise terms from diverging."""
_FINAL_STEPS, _FINAL_TOLERANCE = 300, 1e-8
_FAMILY_STEPS, _FAMILY_TOLERANCE = 25, 1e-7
"""Each member of a family starts from the best fit so far, and so needs few steps."""
_FAMILY_ACCURACY = 1e-4
"""The share of the interval to which the unknown is found, which is below its sampling error."""
_FAMILY_SEARCHES, _WORTHWHILE = 3, 0.99
"""A search at a better value may find better terms. It counts if it cuts the error to this."""
_LEAST_LEAD = 1e-3
"""The constant coordinate of a noise term is kept this far from zero, since it is divided by."""
_LEAST_SHARE = 1e-9


def decompose_moment(
    moment: HostArray,
    rank: int,
    run: Fitting,
    *,
    symmetric: bool,
    rough: bool,
    start: CP | None = None,
) -> CP:
    """Return `rank` terms with unit columns. The terms of `start` keep their places.

    A `rough` fit is only the start of a refinement, and is one short descent.
    """
    problem = Problem(DenseTensor(np.ascontiguousarray(moment)), rank, symmetric)
    inner = Run(run.rng)
    run.say(f"decomposing a moment of shape {moment.shape}")
    if not problem.tensor.norm:
        return CP(np.zeros(rank), problem.tensor.starts(rank, run.rng))
    with threads_for(problem):
        if start is None and not rough:
            fit = solve(Auto(budget=_BUDGET), problem, inner)
            return greedy_terms(problem, inner, logged(fit, run))
        if start is None:  # the sweeps of an overcomplete start need few digits
            sweeps = rank > max(moment.shape)
            cp = on_host(cheap_start(in_single_precision(problem) if sweeps else problem, inner))
        else:
            cp = _completed(problem, start, inner)
        if rough:
            descent = Descent(
                problem, cp, inner, tol=_ROUGH_TOLERANCE, ridge=_ROUGH_RIDGE, damping=_DAMPING
            )
            run.stages.append(FitStage("rough decomposition"))
            return descent.advance(_ROUGH_STEPS).model
        descent = Descent(problem, cp, inner, tol=_FINAL_TOLERANCE, damping=_DAMPING)
        return logged(descent.advance(_FINAL_STEPS).fit(), run)


def logged(fit: Fit, run: Fitting) -> CP:
    """Log how the decomposition of a moment ended, and return its terms."""
    trouble = (
        f"The decomposition of the moment ended as {str(fit.status)!r}, so the moment may not hold "
        "this many components. Use fewer components, or more samples."
    )
    run.stages.append(FitStage("decomposition", fit.status == Status.CONVERGED, trouble=trouble))
    return fit.cp


def _completed(problem: Problem, start: CP, run: Run) -> CP:
    """Bring a start to the tensor's scale, and add the terms that it lacks from the residual."""
    weights, factors = normalized(start)
    overlap = problem.tensor.evaluate(factors) @ weights
    scale = overlap / max(weights @ problem.tensor.term_gram(factors) @ weights, 1e-300)
    return greedy_terms(problem, run, CP(weights * abs(scale), factors))


def decompose_family(
    moment_at: Callable[[float], HostArray],
    interval: tuple[float, float],
    rank: int,
    run: Fitting,
    start: CP | None,
) -> tuple[float, CP]:
    """Find the unknown of a symmetric moment at which `rank` terms fit it best, and those terms."""
    inner = Run(run.rng)
    fits: dict[float, Fit] = {}

    def best() -> float:
        return min(fits, key=lambda value: fits[value].error)

    def squared_error(value: float, cp: CP | None = None) -> float:
        problem = Problem(DenseTensor(moment_at(value)), rank, True)
        with threads_for(problem):
            begin = _completed(problem, cp or fits[best()].cp, inner)
            fit = Descent(problem, begin, inner, tol=_FAMILY_TOLERANCE).advance(_FAMILY_STEPS).fit()
        fits[value] = min(fit, fits.get(value, fit), key=lambda found: found.error)
        return fit.error**2

    value, least = float(np.mean(interval)), np.inf
    options = {"xatol": _FAMILY_ACCURACY * (interval[1] - interval[0])}
    for _ in range(_FAMILY_SEARCHES):
        cp = decompose_moment(moment_at(value), rank, run, symmetric=True, rough=False, start=start)
        if squared_error(value, cp) > (_WORTHWHILE * least) ** 2:
            break
        minimize_scalar(squared_error, bounds=interval, method="bounded", options=options)
        value = best()
        least = fits[value].error
    terms = fits[value := best()].cp
    return value, decompose_moment(
        moment_at(value), rank, run, symmetric=True, rough=False, start=terms
    )


def sharpened(moment: HostArray, vectors: HostArray, steps: int) -> CP:
    """Move rough columns towards the components of a symmetric moment, by rank-1 updates."""
    problem = Problem(DenseTensor(moment), vectors.shape[1], True)
    return reweighted(problem, rank1_updates(problem.tensor, [vectors], steps, True).factors)


def safe_divisor(values: HostArray) -> HostArray:
    """Keep the constant coordinate of a noise term from being zero."""
    return np.asarray(np.copysign(np.maximum(np.abs(values), _LEAST_LEAD), values))


def as_weights(values: HostArray) -> HostArray:
    """Return probabilities along the last axis, none quite zero, from noisy estimates of them."""
    kept = np.maximum(np.nan_to_num(values), 0)
    kept = kept + _LEAST_SHARE * kept.sum(axis=-1, keepdims=True) + 1e-300
    return np.asarray(kept / kept.sum(axis=-1, keepdims=True))


def blended(
    probabilities: HostArray, share: float, background: HostArray | None = None
) -> HostArray:
    """Mix in a share of a background, or of even chances. EM cannot leave a probability of 0."""
    even = 1 / probabilities.shape[-1]
    return (1 - share) * probabilities + share * (even if background is None else background)
