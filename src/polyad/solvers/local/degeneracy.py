"""Terms that grow without bound while they cancel: the sign that no best fit exists."""

import math
from typing import Any

import numpy as np

from polyad.algebra.cp import CP
from polyad.algebra.namespace import HostArray, in_double, like
from polyad.solvers.base import Fit, Problem, Status
from polyad.solvers.layout import LEAST_LENGTH
from polyad.solvers.local.iteration import Iteration

CANCELLING = 0.3
"""Two terms of equal weight reach this at a congruence of -0.91."""

DIVERGED = 0.01
"""Past this, further steps only make the weights larger and less accurate."""

_NEAR = 0.6
"""Terms with a congruence above this, of either sign, are weighed as a group."""

ROUND = 8
"""Steps or sweeps between looks at how a descent is doing. A look costs about half a step."""

_LEAST_GAIN, _GROWING_GAIN, _GROWING = 3e-7, 1e-4, 0.99
"""Cancelling terms are followed while a round gains the first share of the error. It must gain the
second if it shrinks their sum, relative to their parts, by the third ratio."""


def cancellation(problem: Problem, cp: CP) -> float:
    """Return the least ratio of a group's sum to its parts, in norm. Unrelated terms give 1."""
    return float(cancellations(problem, cp).min())


def cancellations(problem: Problem, cp: CP) -> HostArray:
    """Return that ratio for each term with those that point nearly its way, and last for them all.

    The sums are over the observed entries, so a term that lies among the gaps has a low ratio too.
    """
    weights, squares = (
        in_double(cp.weights) / problem.unit,
        problem.tensor.complete_squares(cp.factors),
    )
    return group_ratios(observed_gram(problem, cp), weights, squares)


def group_ratios(gram: HostArray, weights: Any, squares: HostArray) -> HostArray:
    """Do `cancellations` for terms of any model, from their inner products and squared norms."""
    lengths = np.sqrt(np.abs(np.diag(gram)))
    near = np.abs(gram) >= _NEAR * np.outer(lengths, lengths)
    groups = np.vstack([near, np.ones(len(gram))]) * weights
    sums, parts = ((groups @ gram) * groups.conj()).sum(axis=1), np.abs(groups) ** 2 @ squares
    # Terms of weight 0 must not seem to cancel.
    return np.asarray(np.sqrt((np.abs(sums) + LEAST_LENGTH) / (parts + LEAST_LENGTH)))


def observed_gram(problem: Problem, cp: CP) -> HostArray:
    """Return the terms' inner products over the observed entries, scaled up to all entries.

    Weights play no part: where the noise grows with the signal, every term lies where they are low.
    """
    mask = problem.tensor.weights.mask
    factors = [like(factor, problem.tensor.prototype) for factor in cp.factors]
    return in_double(mask.term_gram(factors)) * (math.prod(mask.shape) / mask.total)


def with_degeneracy(problem: Problem, fit: Fit) -> Fit:
    """Mark a fit whose terms cancel, unless it came to rest that way."""
    if fit.status == Status.TIME_LIMIT or problem.bound:  # within a bound a best fit exists
        return fit
    at_rest = fit.status == Status.CONVERGED
    limit = (0.0 if problem.ridge else DIVERGED) if at_rest else CANCELLING
    degenerate = cancellation(problem, fit.cp) < limit
    return fit._replace(status=Status.DEGENERATE) if degenerate else fit


def converge(descent: Iteration, steps: int) -> Fit:
    """Descend until convergence, or until terms that cancel go on growing for next to no gain."""
    problem, share = descent.problem, math.nan
    may_diverge = not (problem.bound or problem.ridge)
    for done in range(0, steps, ROUND):
        before = descent.rough_error
        if descent.advance(min(ROUND, steps - done)).converged or descent.run.expired:
            break
        gain = 1 - descent.rough_error / (before or 1.0)
        earlier, share = share, cancellation(problem, descent.model)
        is_growing = may_diverge and share < _GROWING * earlier
        stalled = gain < (_GROWING_GAIN if is_growing else _LEAST_GAIN)
        if share < (CANCELLING if stalled else 2 * DIVERGED) and not problem.bound:
            break
    return with_degeneracy(problem, descent.fit())
