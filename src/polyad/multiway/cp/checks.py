"""Checks of whether a CP model suits a tensor, each with what to do if it does not."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from polyad.algebra.cp import CP
from polyad.certificates.residual import (
    CORRELATED,
    HEAVY_TAILED,
    STRUCTURED,
    UNEVEN,
    Fibres,
    ResidualTest,
    fibres_along,
    listed_fibres,
    residual_tests,
)
from polyad.multiway.cp.core_consistency import CONSISTENT, core_consistency
from polyad.multiway.cp.other_models import better_model
from polyad.solvers.base import Fit, Problem
from polyad.solvers.local.degeneracy import CANCELLING, cancellation
from polyad.solvers.search.judge import is_exact
from polyad.tensors.labelled import Axis
from polyad.trust.study import Check

_QUICK_ENTRIES, _TESTED_ENTRIES = 2**12, 2**16
"""Along each mode. The first show the departures from noise that matter, at little cost to any fit.
More than the second would only make effects significant that are too small to matter."""

_MOST_ENTRIES = 2**18
"""With gaps, more entries are read to find as many that were observed, but no more than these."""

_ON_THE_BOUND = 0.999
"""A weight this near to the bound is held by it."""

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
        "The residual's variance where the model is large, over its mean. If it is high, give "
        "`weights`, or loss='poisson' for counts.",
    ),
    HEAVY_TAILED: (
        "light tails",
        "The residual's kurtosis, over that of Gaussian noise. If it is high, a few entries steer "
        "the fit: give them `weights` of 0, or use loss='huber'.",
    ),
}


def checks_of_fit(problem: Problem, fit: Fit, axes: Sequence[Axis]) -> Iterator[Check]:
    """Yield the checks that apply to a fit. Of a test along each mode, the worst counts."""
    tests = list(tests_of_residual(problem, fit, quick=False))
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
    if advice := better_model(problem, fit, axes):
        yield Check("choice of model", math.nan, math.nan, False, advice)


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


def tests_of_residual(problem: Problem, fit: Fit, quick: bool) -> Iterator[ResidualTest]:
    """Yield the tests along each mode in turn, unless there is no residual or no array to read."""
    tensor, spare = problem.tensor, 1 - problem.parameters / problem.equations
    if spare <= 0 or not problem.loss.is_least_squares or is_exact(problem, fit):
        return
    for fibres in _fibres(problem, fit.cp, _QUICK_ENTRIES if quick else _TESTED_ENTRIES):
        yield from residual_tests(fibres, fit.error**2 / (spare * tensor.observed), quick)


def _fibres(problem: Problem, cp: CP, entries: int) -> Iterator[Fibres]:
    tensor, groups = problem.tensor, problem.tied_modes
    if leading := tensor.leading_entries():
        entries = min(entries * math.prod(tensor.shape) // tensor.observed, _MOST_ENTRIES)
        yield from (fibres_along(j, *leading, cp, entries, groups) for j in range(tensor.order))
    elif places := getattr(tensor, "coordinates", None):
        scale, coords = np.sqrt(problem.entries.entry_weights), places.indices()
        fitted = scale * places.model_values(cp)
        residual = scale * problem.entries.values - fitted
        for mode in range(tensor.order):
            yield listed_fibres(mode, coords, residual, fitted, entries, groups)


def noise_caveat(problem: Problem, fit: Fit) -> str:
    """Say why bars for independent noise would be too short for this fit, if they would."""
    largest = (problem.bound or math.inf) ** problem.tensor.order
    if problem.objective.penalty or np.abs(fit.cp.weights).max() > _ON_THE_BOUND * largest:
        return "the ridge or the bound shrinks the terms by more than the error bars allow for"
    finding = "" if is_exact(problem, fit) else "the residual could not be tested"
    for test in tests_of_residual(problem, fit, quick=True):
        if finding := "" if test.passed else test.finding:
            break
    return finding and (
        f"{finding}, while the error bars assume independent noise. For bars that hold, give "
        "sample_mode: the mode whose slices are independent samples"
    )
