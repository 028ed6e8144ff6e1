"""Decide whether a fit can be the best one, or a search should go on."""

import math
from enum import IntEnum

import numpy as np

from polyad.algebra.namespace import in_double, to_host
from polyad.solvers.base import Fit, Problem, Run, Status
from polyad.solvers.local.degeneracy import cancellation
from polyad.solvers.search.race import MANY_TERMS
from polyad.solvers.terms import (
    CLIMBS,
    cheapest_merge,
    contributions,
    has_spare_parameters,
    multilinear_rank,
    residual_terms,
)

_EXACT = 1e-10
"""A relative error that double precision does not reliably go below."""

_CANCELLING = 0.5
"""Terms that cancel to this share of their size are more often a swamp than the truth."""

_LEAST_FREEDOM, _AMPLE_FREEDOM = 0.01, 0.6
"""Shares of the equations that are left once the parameters are fitted. With less than the second,
a wrong fit leaves what looks like noise too."""

_FAR_BELOW = 0.05
"""A whole residual under this share of the weakest term has no room for a missed one."""

_COMPARABLE, _NEGLIGIBLE = 0.3, 0.02
"""Shares of the weakest term from which a term of the residual competes with it, and under which it
says the fit is right however little freedom there is."""

_NOISE_SLACK = 1.1
"""The strongest term of pure noise stays within this multiple of its expected size."""


def is_exact(problem: Problem, fit: Fit) -> bool:
    """Whether the residual is rounding error, and not merely small because terms diverge."""
    level = max(2 * problem.tensor.precision, _EXACT)
    return problem.relative(fit.error) <= level and fit.status != Status.DEGENERATE


class Judgement(IntEnum):
    """How sure it is that no other fit is better."""

    DOUBTFUL = 0
    PLAUSIBLE = 1
    """The residual holds nothing near the weakest term in size, but it may not be noise."""
    PASSED = 2
    """The residual test: the residual is rounding, far below the weakest term, or like noise."""


def judge(problem: Problem, fit: Fit, run: Run, whole: Problem) -> Judgement:
    """Look for a sign that a term of the fit is wrong. `problem` may be a core of `whole`."""
    if is_exact(problem, fit):
        return Judgement.PASSED
    if fit.status != Status.CONVERGED or cancellation(problem, fit.cp) < _CANCELLING:
        return Judgement.DOUBTFUL
    if problem.loss.is_reweighted:
        problem = whole = problem.as_least_squares(fit.cp)
        fit = fit._replace(error=problem.error_of(fit.cp))
    elif not problem.loss.is_least_squares:
        return Judgement.PLAUSIBLE  # the noise of counts has no one size to test against
    weakest = min(contributions(problem, fit.cp).min(), cheapest_merge(fit.cp))
    # The fit absorbs its share of any error, so scale up to what would be there without it.
    freedom = max(1 - whole.parameters / whole.equations, _LEAST_FREEDOM)
    hidden = math.sqrt((fit.error**2 + problem.discarded) / (freedom * problem.fraction))
    if hidden < _FAR_BELOW * weakest:
        return Judgement.DOUBTFUL if _fewer_terms_may_do(problem, fit, hidden) else Judgement.PASSED
    found = residual_terms(problem, fit.cp, CLIMBS, run)
    sizes = np.abs(to_host(found.weights))
    if hidden < _COMPARABLE * weakest and problem.tensor.is_weighted:
        # No term is missing. Among few entries a climb ends on a single one: count what is seen.
        seen = np.diag(in_double(problem.tensor.term_gram(found.factors))).real / problem.fraction
        sizes = sizes / np.sqrt(np.maximum(seen, 1))
    strongest = sizes.max()
    if strongest > _COMPARABLE * weakest:
        return Judgement.DOUBTFUL
    deviation = hidden / math.sqrt(whole.tensor.observed)
    noise_peak = deviation * sum(math.sqrt(n) for n in whole.tensor.shape)
    telling = freedom > _AMPLE_FREEDOM or strongest < _NEGLIGIBLE * weakest
    return (
        Judgement.PASSED
        if telling and strongest < _NOISE_SLACK * noise_peak
        else Judgement.PLAUSIBLE
    )


def _fewer_terms_may_do(problem: Problem, fit: Fit, noise: float) -> bool:
    """Whether the terms crowd into so few directions that they cannot all be needed."""
    rank = fit.cp.rank
    # Among many terms, one that is spare does not crowd all the others.
    if rank > MANY_TERMS or has_spare_parameters(problem.tensor.shape, rank):
        return False
    return has_spare_parameters(multilinear_rank(problem, fit.cp, noise), rank)
