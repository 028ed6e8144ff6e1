"""Decide whether a fit can be the best one, or a search should go on."""

import math
from enum import IntEnum

import numpy as np

from polyad.algebra.namespace import to_host
from polyad.solvers.base import Fit, Problem, Run, Status
from polyad.solvers.degeneracy import cancellation
from polyad.solvers.terms import cheapest_merge, contributions, residual_terms


def is_exact(problem: Problem, fit: Fit) -> bool:
    """Whether the residual is rounding error, and not merely small because terms diverge."""
    level = max(2 * problem.tensor.precision, 1e-10)
    return problem.relative(fit.error) <= level and fit.status != Status.DEGENERATE


class Judgement(IntEnum):
    """How sure it is that no other fit is better."""

    DOUBTFUL = 0
    PLAUSIBLE = 1
    """The residual holds nothing near the weakest term in size, but it may not be noise."""
    CONVINCING = 2


def judge(problem: Problem, fit: Fit, run: Run, whole: Problem) -> Judgement:
    """Look for a sign that a term of the fit is wrong. `problem` may be a core of `whole`."""
    if is_exact(problem, fit):
        return Judgement.CONVINCING
    if fit.status != Status.CONVERGED or cancellation(problem, fit.cp) < 0.5:
        return Judgement.DOUBTFUL
    weakest = min(contributions(problem, fit.cp).min(), cheapest_merge(fit.cp))
    # The fit absorbs its share of any error, so scale up to what would be there without it.
    spare = max(1 - whole.parameters / whole.equations, 0.01)
    hidden = math.sqrt((fit.error**2 + problem.discarded) / (spare * problem.fraction))
    if hidden < 0.05 * weakest:
        return Judgement.CONVINCING
    strongest = np.abs(to_host(residual_terms(problem, fit.cp, 6, run).weights)).max()
    if strongest > 0.3 * weakest:
        return Judgement.DOUBTFUL
    deviation = hidden / math.sqrt(whole.tensor.observed)
    noise_peak = deviation * sum(math.sqrt(n) for n in whole.tensor.shape)
    # With few equations to spare, a wrong fit leaves what looks like noise too.
    telling = spare > 0.6 or strongest < 0.02 * weakest
    return Judgement.CONVINCING if telling and strongest < 1.1 * noise_peak else Judgement.PLAUSIBLE
