"""Checks of whether a CP model suits a tensor, each with what to do if it does not."""

import math
from collections.abc import Iterator

from polyad.certificates.residual import CORRELATED, HEAVY_TAILED, STRUCTURED, UNEVEN
from polyad.multiway.cp.core_consistency import CONSISTENT, core_consistency
from polyad.multiway.cp.evidence import tests_of_residual
from polyad.solvers.base import Fit, Problem
from polyad.solvers.local.degeneracy import CANCELLING, cancellation
from polyad.validation.report import Check

_TESTED_ENTRIES = 2**16
"""Along each mode. More would only make effects significant that are too small to matter."""

_OVERDISPERSED = 1.5
"""The usual mark for counts that vary too much for Poisson's law."""

_RESIDUAL_CHECKS = {
    STRUCTURED: (
        "residual structure",
        "The residual's strongest pattern, in multiples of the variance of noise. If it is high, a "
        "component is missing, or the data is not quite multilinear.",
    ),
    CORRELATED: (
        "residual correlation",
        "One plus the correlation of neighbouring residuals. If it is high, entries are not "
        "independent.",
    ),
    UNEVEN: (
        "even noise",
        "The residual's variance where the model is large, over its mean. If it is high, pass "
        "weights, or loss='poisson' for counts.",
    ),
    HEAVY_TAILED: (
        "light tails",
        "The residual's kurtosis, over that of Gaussian noise. If it is high, a few entries steer "
        "the fit: mask them, or pass loss='huber'.",
    ),
}


def checks_of_fit(problem: Problem, fit: Fit) -> Iterator[Check]:
    """Yield the checks that apply to a fit. Of a test along each mode, the worst counts."""
    tests = list(tests_of_residual(problem, fit, _TESTED_ENTRIES, quick=False))
    for finding, (name, meaning) in _RESIDUAL_CHECKS.items():
        if own := [test for test in tests if test.finding == finding]:
            worst = max(own, key=lambda test: (not test.passed, test.inflation))
            yield Check(
                name, worst.inflation, min(len(own) * worst.p_value, 1), worst.passed, meaning
            )
    if problem.loss.name == "poisson":
        yield _dispersion(problem, fit)
    if not math.isnan(percent := core_consistency(problem, fit.cp)):
        meaning = (
            "How far, in percent, the components do without interactions. If it is under "
            f"{CONSISTENT:.0f}, the rank may be too high, or the components much alike."
        )
        yield Check("core consistency", percent, math.nan, percent >= CONSISTENT, meaning)
    share = cancellation(problem, fit.cp)
    meaning = (
        "The least size of a group of terms, over that of its parts. If it is low, the terms "
        "cancel and mean nothing alone: lower the rank, or constrain the factors."
    )
    yield Check("no cancellation", share, math.nan, share >= CANCELLING, meaning)


def _dispersion(problem: Problem, fit: Fit) -> Check:
    """Compare the squared residuals of counts with what Poisson's law gives: the total rate."""
    totals = [
        float(problem.tensor.slice_losses(loss, fit.cp, 0).sum())
        for loss in (lambda counts, rates: (counts - rates) ** 2, lambda _, rates: 1.0 * rates)
    ]
    ratio = totals[0] / totals[1] * problem.scale
    meaning = (
        "The variance of the counts about their rates, over that of Poisson's law. If it is high, "
        "events come in bursts, or a component is missing."
    )
    return Check("dispersion", ratio, math.nan, ratio < _OVERDISPERSED, meaning)
